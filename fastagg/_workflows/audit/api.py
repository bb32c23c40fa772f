"""Auditing a released table: does it keep its manifest's word, and what does it give away?"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.frames import Batch, as_batch, find_column, find_columns
from fastagg._columns.hashing import cell_words
from fastagg._columns.survey import Survey
from fastagg._evaluation.disclosure import Audit, audit_bags, most_revealing
from fastagg._evaluation.readable import Readable
from fastagg._evaluation.tree_outsider import tree_guess_error_ratio
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.inputs import in_memory, is_path
from fastagg._io.manifest import Manifest, ManifestRecord
from fastagg._io.many import each_release, opened_any
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._labels.label import BAG
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release, one_label_a_bag
from fastagg._utils.choices import EXACT_LABELS, asks_for_exact_labels
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.html import Displayed
from fastagg._utils.options import InputOptions, takes
from fastagg._utils.storage import shown
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.audit.worst_case import Opened, given_away, subgroup_values
from fastagg._workflows.bag_columns import bag_labels, bags_of
from fastagg._workflows.groups import count_keys, group_keys
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.release.findings import disguises
from fastagg._workflows.release.result import TableRelease, no_manifest
from fastagg._workflows.several import SeveralReader
from fastagg._workflows.specs import Names, as_names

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


@dataclass(frozen=True, kw_only=True)
class AuditOptions(InputOptions):
    """
    Parameters
    ----------
    by : str or list of str, optional
        Columns of the release or the original. The worst case is given for each one's subgroups.
    previous : TableRelease, path-like or list of them, optional
        Other releases that a receiver has, or a glob of them.
    key : str or list of str, optional
        The columns that recognise a row in `previous`. By default all that the releases share.
    """

    by: Names = None
    previous: Any = None
    key: Names = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key and not self.previous:
            raise InputError("`key=` recognises rows in `previous=`. Add that, or leave it out.")


# Type checkers cannot follow `takes` past an optional input.
_reading: Callable[[Any], Callable[..., TableAudit]] = takes(AuditOptions)


@_reading
def audit_table(released: Any, original: Any = None, options: Any = None) -> TableAudit:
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
    with _opened(released, "the release") as (name, source, stored):
        labelled = in_memory(original, options, partial(original_options, source, stored))
        batch = None if original is None else as_batch(labelled)
        return audit_file(source, stored, batch, options, name)


@contextmanager
def _opened(released: Any, name: str) -> Iterator[tuple[str, Table, Manifest]]:
    """What to call a release, its rows and its manifest."""
    if not (isinstance(released, TableRelease) or is_path(released)):
        raise InputError("an audit needs the manifest. Pass a TableRelease, or a release's path.")
    with opened_any(released, ReadOptions(), 0) as (source, stored):
        if stored is None:
            raise no_manifest(released)
        ManifestRecord.of(stored, "the manifest")
        yield shown(released) if is_path(released) else name, source, stored


def original_options(released: Table, stored: Manifest, reading: ReadOptions) -> ReadOptions:
    """For reading the input of a release as it was read then."""
    manifest = ManifestRecord.of(stored)
    labels, kinds = manifest.described, manifest.feature_kinds
    # A column that was published as text has to be matched as text.
    texts = [
        field.name
        for field in released.schema
        if not cells.is_numeric(field) and kinds.get(field.name) != "number"
    ]
    numbers = {name: manifest.spellings.get(name) for name in kinds if kinds[name] == "number"}
    missing = {word for each in manifest.spellings.values() for word in each.missing}
    return replace(
        reading,
        text=(*texts, *(label.name for label in labels if label.classes)),
        numbers=numbers,
        missing=(*reading.missing, *sorted(missing)),
        private_labels=tuple(label.name for label in labels if manifest.privacy),
        two_valued=tuple(label.name for label in labels if label.positive),
    )


def audit_file(
    released: Table, stored: Manifest, original: Batch | None, options: AuditOptions, name: str
) -> TableAudit:
    """Without an `original`, only the columns of bags, labels and groups are gathered."""
    manifest = ManifestRecord.of(stored)
    columns = kept = released.schema.names
    unpublished = [] if original is None else original.table.column_names
    by = find_columns(options.by, list(dict.fromkeys([*columns, *unpublished])), "`by`")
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
        releases = [Opened(name, released, manifest)]
        for place, each in enumerate(each_release(options.previous), 1):
            called, source, other = stack.enter_context(_opened(each, f"previous release {place}"))
            releases.append(Opened(called, source, ManifestRecord.of(other)))
        worst = given_away(releases, as_names(options.key), groups, truth)
    return replace(result, worst_case=worst, violations=_leaks(table, manifest, truth, worst))


def _leaks(
    table: pa.Table, manifest: ManifestRecord, truths: list[FloatArray] | None, worst: WorstCase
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


def _checked(table: pa.Table, columns: list[str], manifest: ManifestRecord) -> TableAudit:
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


def _column_violations(columns: list[str], n_rows: int, manifest: ManifestRecord) -> list[str]:
    found, promised, violations = set(columns), set(manifest.columns), []
    if found != promised:
        violations.append(
            f"the columns differ from the manifest's in {listed(sorted(found ^ promised))}"
        )
    if n_rows != manifest.n_rows:
        violations.append(f"the manifest says {counted(manifest.n_rows, 'row')}")
    if manifest.privacy and manifest.saw_labels:
        violations.append("a guarantee is claimed for bags that saw true labels")
    return violations


def _bag_violations(table: pa.Table, bags: Bags, manifest: ManifestRecord) -> list[str]:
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
    table: pa.Table, manifest: ManifestRecord, original: Batch
) -> tuple[Audit, IndexArray, list[FloatArray]]:
    """The audit, and each released row's place in the original and its labels there."""
    labels, readers, kinds = manifest.described, [], manifest.feature_kinds
    for label in labels:
        missing = "drop" if label.missing == "error" else label.missing
        given = label.name, original.table.column_names, label.positive or None, missing
        reader = LabelReader.of(*given, classes=label.classes or None)
        readers.append(replace(reader, is_private=manifest.privacy is not None))
    truths = SeveralReader.joining(readers).read_whole(original)[0].read_each(original)
    releases = [
        Release(
            *bag_labels(table, BAG, label.columns),
            manifest.mode,
            manifest.guarantee_for(label),
            label.classes or None,
        )
        for label in labels
    ]
    first = releases[0]
    means = first.labels @ np.arange(len(first.classes)) if first.classes else first.labels
    shared = table.drop_columns([BAG, *manifest.added])
    rows = _original_rows(shared, means[first.bags.ids], original.table, truths[0], kinds)
    truths, audits = [each[rows] for each in truths], []
    X = Survey.of(Batch(table), kinds).encoder(list(kinds), None).standardised(table)
    for y, release in zip(truths, releases, strict=True):
        by_trees = None if release.classes else tree_guess_error_ratio(X, y, release)
        audits.append(replace(audit_bags(X, y, release), tree_guess_error_ratio=by_trees))
    audit = most_revealing([label.name for label in labels], audits)
    return replace(audit, revealing_columns=disguises(table, truths, manifest.added)), rows, truths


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
        if not cells.is_readable(table.field(name)):
            continue
        if kinds.get(name) == "number":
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
