"""Auditing a released table: does it keep its manifest's word, and what does it give away?"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import as_fractions, cell_words
from fastagg._columns.survey import Survey
from fastagg._columns.vectors import VECTOR
from fastagg._evaluation.disclosure import Audit
from fastagg._evaluation.readable import Readable
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.inputs import (
    each_release,
    opened,
    opened_release,
    required_manifest,
)
from fastagg._io.manifest import Manifest
from fastagg._io.reading import Reading, ReadPlan
from fastagg._io.table import Table
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import BAG, Label
from fastagg._labels.privacy import Privacy
from fastagg._utils.choices import EXACT_LABELS, asks_for_exact_labels
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.html import Displayed
from fastagg._utils.names import find_column, find_columns
from fastagg._utils.options import takes
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.audit.disclosure import audited, disguises
from fastagg._workflows.audit.spec import AuditSpec
from fastagg._workflows.audit.worst_case import Opened, given_away, subgroup_values
from fastagg._workflows.bag_columns import bag_labels, bags_of
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.groups import count_keys, group_keys
from fastagg._workflows.labels import LabelColumns, LabelReader

_SHORT_FLOATS = pa.float16(), pa.float32()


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
            with opened(original, _as_it_was_read(table, manifest, spec.reading), np.inf) as rows:
                labelled = rows.whole()
        return _audit(table, manifest, labelled, spec)


def _as_it_was_read(released: Table, manifest: Manifest, reading: Reading) -> ReadPlan:
    """For the input of a release."""
    labels, kinds = manifest.described, manifest.feature_kinds
    # A column that was published as text has to be matched as text.
    texts = [
        field.name
        for field in released.schema
        if not cells.is_numeric(field) and kinds.get(field.name) != "number"
    ]
    numbers = {name: manifest.spellings.get(name) for name in kinds if kinds[name] == "number"}
    missing = {word for each in manifest.spellings.values() for word in each.missing}
    return ReadPlan.of(
        reading,
        text=(*texts, *(label.name for label in labels if label.classes)),
        numbers=numbers,
        known_missing=tuple(sorted(missing)),
        private_labels=tuple(label.name for label in labels if manifest.privacy),
        two_valued=tuple(label.name for label in labels if label.positive),
    )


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
        disclosure, rows, truth = _disclosure(table, manifest, original)
        result = replace(result, disclosure=disclosure)
        groups |= {c: subgroup_values(original.table, c)[rows] for c in by if c not in columns}
    with ExitStack() as stack:
        releases = [Opened(released.name, released, manifest)]
        for place, each in enumerate(each_release(spec.previous), 1):
            other = stack.enter_context(opened_release(each, name=f"previous release {place}"))
            releases.append(Opened(other.name, other, required_manifest(other, each)))
        worst = given_away(releases, spec.key, groups, truth)
    return replace(result, worst_case=worst, violations=_leaks(table, manifest, truth, worst))


def _leaks(
    table: pa.Table, manifest: Manifest, truths: list[FloatArray] | None, worst: WorstCase
) -> tuple[str, ...]:
    """The labels that can be read off, unless the owner allowed that."""
    is_implied = asks_for_exact_labels(manifest.strategy, manifest.min_size)
    if manifest.privacy or is_implied or EXACT_LABELS in manifest.allowed:
        return ()
    found = []
    for label, y in zip_longest(manifest.described, truths or ()):
        readable = Readable.of(label, *bag_labels(table, BAG, label.columns), y)
        found.append(readable.leak(label, manifest.mode, 0 if y is None else len(np.unique(y))))
    if more := worst.n_fixed - worst.n_fixed_alone:
        found.append(f"the previous releases let a receiver work out {counted(more, 'more label')}")
    return tuple(f"{each}, and the owner did not allow that" for each in found if each)


def _checked(table: pa.Table, columns: list[str], manifest: Manifest) -> TableAudit:
    privacy, description = manifest.stated, counted(len(table), "row")
    violations = _column_violations(columns, len(table), manifest)
    if {BAG, *manifest.added} <= set(table.column_names) and len(table):
        bags = bags_of(table, BAG)
        description += (
            f" in {counted(bags.n_bags, 'bag')} of {bags.sizes.min():,} to "
            f"{bags.sizes.max():,} rows, {manifest.mode.upper()}, "
            f"strategy {quoted(manifest.strategy)}."
        )
        violations += _bag_violations(table, bags, manifest)
    result, stored = TableAudit(description, privacy, tuple(violations), None), manifest.privacy
    if stored is None or stored.max_rows is None:
        return result
    if stored.person in table.column_names and len(table):
        persons = count_keys(group_keys(table, [stored.person or ""]))
        if persons["rows"].to_numpy().max() > stored.max_rows:
            violations.append(f"a person has more than {counted(stored.max_rows, 'row')}")
    return replace(result, violations=tuple(violations), unit=stored.unit, max_rows=stored.max_rows)


def _column_violations(columns: list[str], n_rows: int, manifest: Manifest) -> list[str]:
    found, promised, violations = set(columns), {*manifest.columns, BAG, *manifest.added}, []
    if found != promised:
        violations.append(
            f"the columns differ from the manifest's in {listed(sorted(found ^ promised))}"
        )
    if n_rows != manifest.n_rows:
        violations.append(f"the manifest says {counted(manifest.n_rows, 'row')}")
    if manifest.privacy and manifest.saw_labels:
        violations.append("a guarantee is claimed for bags that saw true labels")
    return violations


def _bag_violations(table: pa.Table, bags: Bags, manifest: Manifest) -> list[str]:
    def among(rows: Any) -> str:
        count, example = len(np.unique(bags.ids[rows])), table[BAG][rows[0]].as_py()
        return f"{counted(count, 'bag')}, such as {quoted(example)}"

    k = manifest.min_size
    too_large = (bags.sizes >= 2 * k) & (not manifest.bags_from)
    faults = {
        f"fewer than {k} rows": np.flatnonzero((bags.sizes < k)[bags.ids]),
        f"more than {2 * k - 1} rows": np.flatnonzero(too_large[bags.ids]),
        "no single label": np.concatenate(
            [one_label_a_bag(cells.numbers(Batch(table), c), bags)[1] for c in manifest.added]
        ),
    }
    violations = []
    columns = [
        name
        for name in [*manifest.within, manifest.bags_from]
        if name and name in table.column_names
    ]
    if columns:
        groups = group_keys(table, columns).dictionary_encode().indices.to_numpy()
        pooled = np.bincount(groups)[groups] < k
        if pooled.sum() > manifest.pooled_rows:
            violations.append(
                f"more rows are in groups below {k} than the manifest says were pooled"
            )
        faults["mixed groups"] = one_label_a_bag(np.where(pooled, -1, groups), bags)[1]
        if manifest.pooled_rows and len(columns) < len(manifest.within):
            del faults["mixed groups"]  # The pool cannot be told without the dropped columns.
    if bags.n_bags != manifest.n_bags:
        violations.append(f"the manifest says {counted(manifest.n_bags, 'bag')}")
    return [f"{fault} in {among(rows)}" for fault, rows in faults.items() if len(rows)] + violations


def _disclosure(
    table: pa.Table, manifest: Manifest, original: Batch
) -> tuple[Audit, IndexArray, list[FloatArray]]:
    """The audit, and each released row's place in the original and its labels there."""
    labels, kinds, names = manifest.described, manifest.feature_kinds, original.table.column_names
    truths = LabelColumns.named([_reader_of(each, names) for each in labels]).read_whole(original)[
        1
    ]
    bags, means = bag_labels(table, BAG, labels[0].columns)
    means = means @ np.arange(means.shape[1]) if labels[0].classes else means
    published = table.drop_columns([BAG, *manifest.added])
    rows = _original_rows(published, means[bags.ids], original.table, truths[0], kinds)
    truths = [each[rows] for each in truths]
    X = Survey.of(Batch(table), kinds).encoder(list(kinds), None).standardised(table)
    audit = audited(table, labels, manifest.mode, truths, X, with_trees=True)
    return replace(audit, revealing_columns=disguises(published, truths)), rows, truths


def _reader_of(label: Label, columns: list[str]) -> LabelReader:
    """A row with no label cannot be one that was released."""
    missing = "drop" if label.missing == "error" else label.missing
    given = label.name, columns, label.positive or None, missing, label.classes or None
    return replace(LabelReader.of(*given), noise=label.noise)


def _original_rows(
    table: pa.Table,
    released: FloatArray,
    original: pa.Table,
    truth: FloatArray,
    kinds: dict[str, str],
) -> IndexArray:
    """The original row of each released one, by the values of their shared columns.

    Rows that are alike in all of those are paired in the order of their labels, which is the
    pairing that discloses most.
    """
    classes = np.zeros(len(released) + len(original), np.int64)
    for name in table.column_names:
        pair = (table, name), (original, find_column(name, original.column_names, "the release"))
        if kinds.get(name) == VECTOR:
            parts = [as_fractions(cell_words(each, column, VECTOR)) for each, column in pair]
        elif not cells.is_readable(table.field(name)):
            continue
        elif kinds.get(name) == "number":
            parts = [cells.numbers(Batch(each), column) for each, column in pair]
        elif kinds.get(name) in DATE_KINDS:
            parts = [cell_words(each, column, kinds[name]).view(float) for each, column in pair]
            parts = [(part * 86_400e3).round() for part in parts]
        elif all(
            cells.is_numeric(each.field(column))
            and cells.mark(each.field(column)) != cells.MOSTLY_NUMBERS
            for each, column in pair
        ):
            parts = [cells.floats(each[column]) for each, column in pair]
        else:
            text = pa.concat_arrays([cells.keys(each, column) for each, column in pair])
            parts = [text.dictionary_encode().indices.to_numpy().astype(float)]
        if len(parts) > 1 and any(
            each.field(column).type in _SHORT_FLOATS for each, column in pair
        ):
            parts = [part.astype(np.float32) for part in parts]  # CSV has only their digits.
        codes = np.unique(np.concatenate(parts), return_inverse=True)[1]
        classes = np.unique(classes * (int(codes.max()) + 1) + codes, return_inverse=True)[1]

    ours, theirs = classes[: len(released)], classes[len(released) :]
    needed, present = (
        np.bincount(each, minlength=classes.max() + 1) for each in (ours, theirs[~np.isnan(truth)])
    )
    if lacking := np.maximum(needed - present, 0).sum():
        raise InputError(
            f"the original has no match for {counted(lacking, 'row')} of the release. "
            "Give the file that the release was made from, with the same reading options."
        )
    order, their_order = np.lexsort((released, ours)), np.lexsort((truth, theirs))
    wanted = ours[order]
    shift = np.searchsorted(theirs[their_order], wanted) - np.searchsorted(wanted, wanted)
    rows = np.empty(len(ours), np.int64)
    rows[order] = their_order[np.arange(len(ours)) + shift]
    uncertain = np.isin(ours, ours[one_label_a_bag(truth[rows], Bags.from_ids(ours))[1]]).mean()
    if uncertain > 0.01:
        warn(
            "look-alikes",
            f"{uncertain:.0%} of rows have twins with other labels, and were matched in the way "
            "that discloses most. Carry an id column for exact figures.",
        )
    return rows
