"""Arrays whose rows do not straddle more cache lines than they must."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LINE = 64


def aligned_zeros(n_rows: int, n_columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """A zeroed matrix that starts on a cache line."""
    memory = np.zeros(n_rows * n_columns + _LINE, dtype)
    skip = -memory.__array_interface__["data"][0] % _LINE // memory.itemsize
    return memory[skip : skip + n_rows * n_columns].reshape(n_rows, n_columns)
