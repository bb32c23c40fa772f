"""Which of Parquet's ways of packing a column are worth their time, judged by its first rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE_ROWS = 20_000


def encodings(table: pa.Table) -> dict[str, Any]:
    """Arguments for `ParquetWriter`."""
    sample = dict(zip(table.column_names, table[:_SAMPLE_ROWS].columns, strict=True))
    repetitive = [name for name, column in sample.items() if _is_repetitive(column)]
    found = {"use_dictionary": repetitive, "write_batch_size": 2**13}
    # Arrow would want the other two for each leaf of a nested column.
    if any(getattr(kind, "storage_type", kind).num_fields for kind in table.schema.types):
        return found
    usual = [name for name in sample if name in repetitive or not _is_noise(sample[name])]
    codecs = dict.fromkeys(sample, "none") | dict.fromkeys(usual, "snappy")
    return found | {"compression": codecs, "write_statistics": usual}


def _is_repetitive(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Short runs, as of a bag's label, are left to the codec."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return True
    numbers = column.cast(pa.float64(), safe=False)
    n_runs = 1 + np.count_nonzero(np.diff(numbers.to_numpy().view(np.int64)))
    return len(pc.unique(numbers)) < max(n_runs / 2, len(numbers) / 50)


def _is_noise(numbers: pa.ChunkedArray) -> bool:
    """Floats in no order that use all their digits: no codec shrinks them, and every row group has
    about the same range. A few rows are no evidence.
    """
    if len(numbers) < _SAMPLE_ROWS or numbers.null_count or not pa.types.is_floating(numbers.type):
        return False
    values = numbers.to_numpy()
    early, late = values[:1000], values[-1000:]
    is_level = early.min() < late.max() and late.min() < early.max()
    return is_level and len(pa.compress(values, "snappy")) >= 0.99 * values.nbytes
