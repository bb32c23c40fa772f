"""NumPy twins of the intrinsics in `vectors.py`, for NUMBA_DISABLE_JIT=1. A vector is an array."""

from functools import partial
from typing import Any

import numpy as np


def _lanes(count: int, matrix: Any, row: Any, column: Any) -> Any:
    return (matrix[row, column:] if matrix.ndim == 2 else matrix[row:])[:count]


def _as_set(mask: Any) -> Any:
    return (mask.astype(np.int64) << np.arange(len(mask))).sum()


def _choose(lanes: Any, inside: Any, outside: Any) -> Any:
    chosen = lanes >> np.arange(len(outside)) & 1
    return np.where(chosen, inside, outside).astype(outside.dtype)


def twins(wide: int, narrow: int) -> dict[str, Any]:
    """By name, for vectors of these lengths."""
    return {
        "wide": lambda *place: _lanes(wide, *place).copy(),
        "narrow": lambda *place: _lanes(narrow, *place).copy(),
        "wide_of": partial(np.full, wide, dtype=np.float32),
        "narrow_of": partial(np.full, narrow, dtype=np.float32),
        "store": lambda matrix, row, column, vector: np.copyto(
            _lanes(len(vector), matrix, row, column), vector, "unsafe"
        ),
        "total": np.sum,
        "smallest": np.min,
        "less_product": lambda number, left, right: number - left * right,
        "below": lambda left, right: _as_set(left < right),
        "at_most": lambda left, right: _as_set(left <= right),
        "choose": _choose,
        "first_lane": lambda lanes: (lanes >> np.arange(65) & 1 | (np.arange(65) == 64)).argmax(),
        "prefetch": lambda *place: None,
    }
