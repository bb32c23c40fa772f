"""Auditing a released table: does it keep its manifest's word, and what does it give away?"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._evaluation.disclosure import Audit
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.inputs import (
    each_release,
    opened,
    opened_release,
    required_manifest,
)
from fastagg._io.manifest import Manifest
from fastagg._io.table import Table
from fastagg._labels.label import BAG
from fastagg._labels.privacy import Privacy
from fastagg._utils.errors import counted, quoted
from fastagg._utils.html import Displayed
from fastagg._utils.names import find_columns
from fastagg._utils.options import takes
from fastagg._workflows.audit.checks import bag_violations, column_violations, leaks
from fastagg._workflows.audit.original import as_it_was_read, measured
from fastagg._workflows.audit.spec import AuditSpec
from fastagg._workflows.audit.worst_case import Opened, given_away, subgroup_values
from fastagg._workflows.bag_columns import bags_of
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.groups import count_keys, group_keys


@dataclass(frozen=True)
class TableAudit(Displayed):
    """The result of `audit_table`.

    Parameters
    ----------
    description : str
        The release in one line.
    privacy : Privacy or None
        The guarantee that its manifest states.
    violations : tuple of str
        Empty if the release is sound.
    disclosure : Audit or None
        What it gives away, if the original table was given.
    worst_case : WorstCase or None
        Unless it differs from its manifest: the rows whose label is fixed exactly, as `n_fixed`,
        and its `subgroups`.
    unit : {"row", "person"}
        Whose labels `privacy` is for.
    max_rows : int or None
        The most rows that a person has in the release, if that is the unit.
    """

    description: str
    privacy: Privacy | None
    violations: tuple[str, ...]
    disclosure: Audit | None
    worst_case: WorstCase | None = None
    unit: str = "row"
    max_rows: int | None = None

    def __str__(self) -> str:
        disclosure = self.disclosure and replace(self.disclosure, privacy=self.privacy)
        lines = [self.description, str(disclosure or f"Guarantee: {self.privacy or 'none'}.")]
        lines += [] if self.worst_case is None else [str(self.worst_case)]
        if self.max_rows is not None:
            most = counted(self.max_rows, "row")
            lines.append(f"Unit of the guarantee: a person, with up to {most} in this release.")
        elif self.privacy is not None:
            lines.append("Unit of the guarantee: a row.")
        lines += [f"Violation: {violation}." for violation in self.violations]
        sound = "Passed: bag sizes, one label a bag, groups and counts agree with the manifest."
        return "\n".join(lines if self.violations else [*lines, sound])


@takes(AuditSpec)
def audit_table(released: Any, original: Any = None, spec: Any = None) -> TableAudit:
    """Check a release against its manifest and, given the `original` table, measure disclosure.

    Parameters
    ----------
    released : TableRelease or path-like
        The release.
    original : DataFrame or path-like, optional
        The labelled table that it was made from. The options for reading CSV are for this one.

    Returns
    -------
    TableAudit
        Violations and disclosure.

    Examples
    --------
    >>> import pyarrow as pa, fastagg as fa
    >>> table = pa.table({"x": [0.1, 0.2, 0.8, 0.9], "y": [1, 2, 3, 4]})
    >>> audit_table(fa.release_table(table, label="y", min_size=2)).violations
    ()
    """
    with opened_release(released, room=Memory.of(None).cache) as table:
        manifest, labelled = required_manifest(table, released), None
        if original is None:
            spec.reading.require_none()
        else:
            with opened(original, as_it_was_read(table, manifest, spec.reading), np.inf) as rows:
                labelled = rows.whole()
        return _audit(table, manifest, labelled, spec)


def _audit(
    released: Table, manifest: Manifest, original: Batch | None, spec: AuditSpec
) -> TableAudit:
    """Without an `original`, only the columns of bags, labels and groups are gathered."""
    columns = kept = released.schema.names
    unpublished = [] if original is None else original.table.column_names
    by = find_columns(spec.by, list(dict.fromkeys([*columns, *unpublished])), "`by`")
    if original is None:
        person = manifest.privacy and manifest.privacy.person
        checked = BAG, *manifest.added, *manifest.within, manifest.bags_from, person, *by
        kept = [each for each in columns if each in checked]
    table = released.whole(kept).table
    result, truth = _checked(table, columns, manifest), None
    if result.violations:
        return result
    groups = {each: subgroup_values(table, each) for each in by if each in columns}
    if original is not None:
        disclosure, rows, truth = measured(table, manifest, original)
        result = replace(result, disclosure=disclosure)
        groups |= {c: subgroup_values(original.table, c)[rows] for c in by if c not in columns}
    with ExitStack() as stack:
        releases = [Opened(released.name, released, manifest)]
        for place, each in enumerate(each_release(spec.previous), 1):
            other = stack.enter_context(opened_release(each, name=f"previous release {place}"))
            releases.append(Opened(other.name, other, required_manifest(other, each)))
        worst = given_away(releases, spec.key, groups, truth)
    return replace(result, worst_case=worst, violations=leaks(table, manifest, truth, worst))


def _checked(table: pa.Table, columns: list[str], manifest: Manifest) -> TableAudit:
    privacy, description = manifest.stated, counted(len(table), "row")
    violations = column_violations(columns, len(table), manifest)
    if {BAG, *manifest.added} <= set(table.column_names) and len(table):
        bags = bags_of(table, BAG)
        description += (
            f" in {counted(bags.n_bags, 'bag')} of {bags.sizes.min():,} to "
            f"{bags.sizes.max():,} rows, {manifest.mode.upper()}, "
            f"strategy {quoted(manifest.strategy)}."
        )
        violations += bag_violations(table, bags, manifest)
    result, stored = TableAudit(description, privacy, tuple(violations), None), manifest.privacy
    if stored is None or stored.max_rows is None:
        return result
    if stored.person in table.column_names and len(table):
        persons = count_keys(group_keys(table, [stored.person or ""]))
        if persons["rows"].to_numpy().max() > stored.max_rows:
            violations.append(f"a person has more than {counted(stored.max_rows, 'row')}")
    return replace(result, violations=tuple(violations), unit=stored.unit, max_rows=stored.max_rows)
