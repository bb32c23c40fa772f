"""Names for the array types used throughout."""

from collections.abc import Callable
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray: TypeAlias = NDArray[np.float64]
SingleArray: TypeAlias = NDArray[np.float32]
IndexArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
CodeArray: TypeAlias = NDArray[np.int32]
WordArray: TypeAlias = NDArray[np.uint64]
ByteArray: TypeAlias = NDArray[np.uint8]
Matrix: TypeAlias = NDArray[Any]
"""A user's features: any real dtype and layout, so only ever read a chunk at a time."""


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


FeaturesLike: TypeAlias = ArrayLike | Shaped
"""An array, a data frame or a SciPy sparse matrix."""

Seed: TypeAlias = Any
"""Whatever `numpy.random.default_rng` takes."""

Progress: TypeAlias = Callable[[float], object]
"""Called with the share of the work that is done, from 0 to 1."""

_Array = TypeVar("_Array")
Out = Annotated[_Array, "written"]
"""Marks a kernel's argument as written to. All its other arrays are read-only."""
Strided = Annotated[_Array, "strided"]
"""Marks a kernel's argument as a view with any strides. All its other arrays are contiguous."""
