"""What a released table gives away, measured against its true labels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS, typed_days
from fastagg._columns.frames import Batch, take
from fastagg._columns.hashing import cell_words
from fastagg._design.blocks import Features
from fastagg._evaluation.disclosure import Audit, audit_bags, most_revealing
from fastagg._evaluation.disguise import revealing_columns, revealing_together, sample_step
from fastagg._labels.aggregation import as_columns
from fastagg._labels.label import BAG, Label
from fastagg._labels.release import Release
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray
from fastagg._workflows.bag_columns import bag_labels

_MOST_ROWS = 30_000


def audited(
    table: pa.Table, labels: Sequence[Label], mode: str, truths: Sequence[FloatArray], X: Features
) -> Audit:
    """Audit the label that is given away most. `X` holds the features of the table's rows."""
    audits = [
        audit_bags(X, y, release_of(table, label, mode))
        for label, y in zip(labels, truths, strict=True)
    ]
    return most_revealing([label.name for label in labels], audits)


def release_of(table: pa.Table, label: Label, mode: str) -> Release:
    return Release._of(label, *bag_labels(table, BAG, label.columns), mode)


def disguises(table: pa.Table, truths: Sequence[FloatArray]) -> tuple[str, ...]:
    """The columns that each all but give a label away."""
    names = [field.name for field in table.schema if cells.is_readable(field)]
    rows = np.arange(0, len(table), sample_step(len(table), len(names)))
    sample = take(table.select(names), rows)
    columns = [(name, _in_order(sample, name)) for name in names]
    return tuple(
        dict.fromkeys(name for y in truths for name in revealing_columns(columns, y[rows]))
    )


def _in_order(table: pa.Table, name: str) -> FloatArray:
    """Numbers that sort as a column's cells do."""
    field = table.field(name)
    if pa.types.is_temporal(field.type):
        return typed_days(table[name])
    if cells.is_numeric(field) and cells.mark(field) != cells.MOSTLY_NUMBERS:
        return table[name].cast(pa.float64(), safe=False).to_numpy()
    return pc.rank(cells.texts(table, name), tiebreaker="min").to_numpy().astype(np.float64)


def adding_up(
    table: pa.Table, kinds: Mapping[str, str], labels: Sequence[Label], truths: Sequence[FloatArray]
) -> tuple[str, ...]:
    """The columns that give a label away together. `kinds` says what the features' text holds."""
    rows = np.arange(0, len(table), 1 + len(table) // _MOST_ROWS)
    table, numbers, codes = take(table, rows), {}, {}
    for name in (each.name for each in table.schema if cells.is_readable(each)):
        if pa.types.is_temporal(table.field(name).type) or kinds.get(name) in DATE_KINDS:
            numbers[name] = cell_words(table, name, kinds.get(name)).view(np.float64)
            continue
        with suppress(InputError):
            if kinds.get(name) != "category":
                numbers[name] = cells.numbers(Batch(table), name, finite=False)
                continue
        codes[name] = cells.keys(table, name).dictionary_encode().indices.to_numpy()
    wanted = np.hstack(
        [as_columns(label, y[rows]) for label, y in zip(labels, truths, strict=True)]
    )
    return revealing_together(numbers, codes, wanted)
