"""Auditing a released table: does it keep its manifest's word, and what does it give away?"""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._evaluation.disclosure import Audit, most_revealing
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.inputs import (
    each_release,
    opened,
    opened_release,
    paths_among,
)
from fastagg._io.manifest import Manifest
from fastagg._io.releases import manifest_path
from fastagg._io.table import Table
from fastagg._labels.label import BAG
from fastagg._labels.privacy import Privacy
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import (
    InputError,
    MismatchError,
    collecting_notices,
    counted,
    quoted,
    reissue,
)
from fastagg._utils.html import Displayed
from fastagg._utils.names import find_columns
from fastagg._utils.options import takes
from fastagg._utils.storage import shown
from fastagg._utils.stores import PathLike
from fastagg._workflows.audit.checks import bag_violations, column_violations, leaks
from fastagg._workflows.audit.facts import Facts
from fastagg._workflows.audit.original import as_it_was_read, measured
from fastagg._workflows.audit.page import require_page, write_page
from fastagg._workflows.audit.spec import AuditSpec
from fastagg._workflows.audit.worst_case import Opened, count_unique, given_away, subgroup_values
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
    _facts, _inputs : optional
        For `save`: what the page tells, and the files that it must not replace.
    """

    description: str
    privacy: Privacy | None
    violations: tuple[str, ...]
    disclosure: Audit | None
    worst_case: WorstCase | None = None
    unit: str = "row"
    max_rows: int | None = None
    _facts: Facts | None = field(default=None, repr=False, compare=False)
    _inputs: tuple[PathLike, ...] = field(default=(), repr=False, compare=False)

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the audit as one self-contained web page, for a privacy officer to read.

        The name must end in .html, and it may replace the page of another audit. If the audit had
        the original table, the page comes from true labels and is for the owner only.
        """
        require_page(path, self._inputs, overwrite)
        write_page(self._facts or Facts("the release", self.violations), path)

    def to_dict(self) -> dict[str, Any]:
        """Give the audit's public fields as plain values.

        Returns
        -------
        dict
            What the command prints as its result under ``--json``.
        """
        fields = asdict(replace(self, _facts=None, _inputs=()))
        return {name: value for name, value in fields.items() if not name.startswith("_")}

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
        Violations and disclosure. A file that was changed since its release is a violation.

    Examples
    --------
    >>> import pyarrow as pa, fastagg as fa
    >>> table = pa.table({"x": [0.1, 0.2, 0.8, 0.9], "y": [1, 2, 3, 4]})
    >>> audit_table(fa.release_table(table, label="y", min_size=2)).violations
    ()
    """
    inputs, output = _paths(released, original, spec.previous), spec.saving.output
    if output is not None:
        require_page(output, inputs, spec.saving.overwrite)
    try:
        with collecting_notices() as notices:
            result, facts = _read_and_audit(released, original, spec)
    finally:
        for notice in notices:
            reissue(notice)
    facts = replace(facts, notices=tuple(dict.fromkeys(map(str, notices))))
    result = replace(result, _facts=facts, _inputs=inputs)
    if output is not None:
        result.save(output, overwrite=spec.saving.overwrite)
    return result


def _paths(released: Any, original: Any, previous: Any) -> tuple[PathLike, ...]:
    """The files that the audit reads, and those that the releases in hand were made from."""
    releases = released, *(previous if isinstance(previous, list | tuple) else [previous])
    sources = (path for each in releases for path in getattr(each, "_inputs", ()))
    paths = paths_among(*releases)
    return *paths, *map(manifest_path, paths), *paths_among(original), *sources


def _read_and_audit(released: Any, original: Any, spec: AuditSpec) -> tuple[TableAudit, Facts]:
    with ExitStack() as stack:
        try:
            table = stack.enter_context(opened_release(released, room=Memory.of(None).cache))
        except MismatchError:
            violation = (
                "the file does not match its manifest. One of them was changed, or they are from "
                "different releases"
            )
            result = TableAudit(f"{shown(released)} was not read.", None, (violation,), None)
            return result, Facts(shown(released), result.violations)
        manifest, labelled = _manifest_of(table), None
        if original is None:
            spec.reading.require_none()
        else:
            with opened(original, as_it_was_read(table, manifest, spec.reading), np.inf) as rows:
                labelled = rows.whole()
        return _audit(table, manifest, labelled, spec)


def _manifest_of(table: Table) -> Manifest:
    if table.manifest is None:
        raise InputError(
            f"{table.name} has no manifest, so it cannot be audited. Give a release, with its "
            ".manifest.json file beside it. The labelled table goes in `original=`."
        )
    return table.manifest


def _audit(
    released: Table, manifest: Manifest, original: Batch | None, spec: AuditSpec
) -> tuple[TableAudit, Facts]:
    """Without an `original`, only the columns of bags, labels and groups are held in memory."""
    columns = kept = released.schema.names
    unpublished = [] if original is None else original.table.column_names
    by = find_columns(spec.by, list(dict.fromkeys([*columns, *unpublished])), "`by`")
    if original is None:
        person = manifest.privacy and manifest.privacy.person
        checked = BAG, *manifest.added, *manifest.within, manifest.bags_from, person, *by
        kept = [each for each in columns if each in checked]
    table = released.whole(kept).table
    result, truth = _checked(table, columns, manifest), None
    facts = Facts(released.name, result.violations, manifest, tuple(columns))
    if result.violations:
        return result, facts
    groups = {each: subgroup_values(table, each) for each in by if each in columns}
    if original is not None:
        audits, rows, truth = measured(table, manifest, original)
        withheld = tuple(each for each in unpublished if each not in manifest.columns)
        facts = replace(facts, audits=audits, withheld=withheld)
        result = replace(result, disclosure=_worst_of(audits, manifest))
        groups |= {c: subgroup_values(original.table, c)[rows] for c in by if c not in columns}
    with ExitStack() as stack:
        releases = [Opened(released.name, released, manifest)]
        for place, each in enumerate(each_release(spec.previous), 1):
            other = stack.enter_context(opened_release(each, name=f"previous release {place}"))
            releases.append(Opened(other.name, other, _manifest_of(other)))
        worst = given_away(releases, spec.key, groups, truth)
    violations = leaks(table, manifest, truth, worst)
    facts = replace(
        facts,
        violations=violations,
        worst_case=worst,
        n_unique=count_unique(released, manifest),
        previous=tuple((each.name, each.manifest) for each in releases[1:]),
    )
    return replace(result, worst_case=worst, violations=violations), facts


def _worst_of(audits: tuple[Audit, ...], manifest: Manifest) -> Audit:
    """The audit of the label that is given away most, with the columns that give any away."""
    revealing = dict.fromkeys(name for each in audits for name in each.revealing_columns)
    worst = most_revealing([label.name for label in manifest.described], audits)
    return replace(worst, revealing_columns=tuple(revealing), clipping=())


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
