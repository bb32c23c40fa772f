"""Reading the table that a release was made from, and matching its rows to the release's."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import as_fractions, cell_words
from fastagg._columns.survey import Survey
from fastagg._columns.vectors import VECTOR
from fastagg._evaluation.clipping import clipping, clipping_sums
from fastagg._evaluation.disclosure import Audit, audit_bags
from fastagg._evaluation.tree_outsider import tree_guess_error_ratio
from fastagg._io.manifest import Manifest
from fastagg._io.reading import Reading, ReadPlan
from fastagg._io.table import Table
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import BAG, Label
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._utils.names import columns_among, find_column
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.audit.disclosure import disguises, release_of
from fastagg._workflows.bag_columns import bag_labels
from fastagg._workflows.labels import LabelColumns, LabelReader

_SHORT_FLOATS = pa.float16(), pa.float32()


def as_it_was_read(released: Table, manifest: Manifest, reading: Reading) -> ReadPlan:
    """How to read the original so that its cells match those of the release."""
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


def measured(
    table: pa.Table, manifest: Manifest, original: Batch
) -> tuple[tuple[Audit, ...], IndexArray, list[FloatArray]]:
    """An audit of each label, and each released row's place in the original and labels there."""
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
    audits = []
    for label, y in zip(labels, truths, strict=True):
        release, privacy = release_of(table, label, manifest.mode), label.privacy
        audit = replace(audit_bags(X, y, release), revealing_columns=disguises(published, [y]))
        if not label.classes:
            audit = replace(audit, tree_guess_error_ratio=tree_guess_error_ratio(X, y, release))
        if not label.classes and privacy is not None:
            clipped = clipping(label.name, privacy.bounds, clipping_sums(y, privacy.bounds))
            audit = replace(audit, clipping=(clipped,))
        audits.append(audit)
    return tuple(audits), rows, truths


def _reader_of(label: Label, columns: list[str]) -> LabelReader:
    """A row with no label cannot be one that was released."""
    missing = "drop" if label.missing == "error" else label.missing
    if not columns_among([label.name], columns):
        raise InputError(
            f"the `original` has no column {quoted(label.name)}, which is the release's label. "
            "Give the labelled table that the release was made from."
        )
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
