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
    codecs = {
        name: "snappy" if name in repetitive or _shrinks(column) else "none"
        for name, column in sample.items()
    }
    # Arrow would want a codec for each leaf of a nested column.
    is_flat = not any(getattr(kind, "storage_type", kind).num_fields for kind in table.schema.types)
    return {
        "use_dictionary": repetitive,
        "compression": codecs if is_flat else "snappy",
        "write_batch_size": 2**13,
    }


def _is_repetitive(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Short runs, as of a bag's label, are left to the codec."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return True
    numbers = column.cast(pa.float64(), safe=False)
    n_runs = 1 + np.count_nonzero(np.diff(numbers.to_numpy().view(np.int64)))
    return len(pc.unique(numbers)) < max(n_runs / 2, len(numbers) / 50)


def _shrinks(numbers: pa.ChunkedArray) -> bool:
    """Floats that use all their digits do not. A few rows are no evidence."""
    if len(numbers) < _SAMPLE_ROWS or numbers.null_count:
        return True
    values = numbers.to_numpy()
    return len(pa.compress(values, "snappy")) < 0.99 * values.nbytes
