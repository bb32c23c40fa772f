"""Conversion of users' arguments, and the errors that it raises."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastagg._utils.errors import InputError, choose_from, quoted
from fastagg._utils.threads import available_cores, row_chunks
from fastagg._utils.types import FloatArray, IndexArray, Matrix, Seed


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    """`values` as a real array, not copied if it is one already."""
    if hasattr(values, "tocsr"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise InputError(f"{name} is masked in row {row}. Fill or drop masked entries first.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has rows of different lengths. Pass a full table.") from error
    if array.dtype.names:
        array = np.column_stack([array[field] for field in array.dtype.names])
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "OUS" and array.ndim:
        for place, cell in enumerate(array.flat):
            if isinstance(cell, str | bytes | np.ndarray) or not hasattr(cell, "__float__"):
                row = np.unravel_index(place, array.shape)[0]
                raise InputError(
                    f"{name} must hold numbers, but row {row} holds {quoted(cell)}. Convert it, "
                    "or use release_table and fit_table, which encode text, dates and gaps."
                )
        return array.astype(np.float64)
    raise InputError(f"{name} must be an array of real numbers, not {array.dtype}. Convert it.")


def as_vector(values: ArrayLike, name: str) -> FloatArray:
    """A finite, contiguous float64 vector. One column counts as a vector."""
    array = as_numbers(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}. Pass one value for each row.")
    vector = np.require(array, np.float64, ("C", "A"))
    require_finite(vector, name)
    return vector


def as_matrix(values: ArrayLike, name: str = "X") -> Matrix:
    """A real matrix, in its own dtype and layout. Whoever reads it checks that it is finite."""
    array = as_numbers(values, name)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} has shape {array.shape}. Pass rows of at least one feature.")
    return array


def require_finite(values: NDArray[Any], name: str) -> None:
    for rows in row_chunks(len(values), values[:1].size):
        finite = np.isfinite(values[rows])
        if not finite.all():
            row, *column = np.argwhere(~finite)[0]
            where = f"row {rows.start + row}" + "".join(f", column {c}" for c in column)
            raise InputError(
                f"{name} is {values[rows][~finite][0]} in {where}. "
                "Drop that row or give it a finite value."
            )


def require_rows(name: str, found: int, other: str, expected: int) -> None:
    if found != expected:
        raise InputError(
            f"{name} has {found:,} rows but {other} has {expected:,}. "
            "Pass the same rows, in the same order, in both."
        )


def _option(name: str) -> str:
    return f"`{name}`" if name.isidentifier() and name.islower() else name


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{_option(name)} is {value!r}. Give a whole number of at least 1.")
    return int(value)


def as_real(value: object, name: str, least: float = -math.inf) -> float:
    if isinstance(value, Real) and math.isfinite(value) and float(value) >= least:
        return float(value)
    bound = f" of at least {least:g}" if math.isfinite(least) else ""
    raise InputError(f"{_option(name)} is {value!r}. Give a finite number{bound}.")


def as_choice(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {quoted(value)}. {choose_from(value, choices)}")
    return value


def as_threads(threads: int | None) -> int:
    return available_cores() if threads is None else as_count(threads, "threads")


def as_generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the seed, `rng`, is {rng!r}. Give a whole number of at least 0."
        ) from error


def as_codes(values: ArrayLike, name: str) -> tuple[NDArray[Any], IndexArray]:
    """The distinct values of a column, sorted, and each row's place among them.

    Missing values (None, NaN) share one last key, None.
    """
    array = np.asarray(values, dtype=object if _mixes_text(values) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} has shape {array.shape}. Pass one value for each row.")
    missing = _missing(array)
    if isinstance(values, np.ma.MaskedArray):
        missing |= np.ma.getmaskarray(values).ravel()
    keys, present = _distinct(array[~missing] if missing.any() else array, name)
    if not missing.any():
        return keys, present
    codes = np.full(len(array), len(keys))
    codes[~missing] = present
    return np.append(keys.astype(object), np.array([None])), codes


def _mixes_text(values: Any) -> bool:
    """Whether NumPy would turn some items of a list into text, merging 1 with "1"."""
    return isinstance(values, list | tuple) and len({isinstance(v, str) for v in values}) > 1


def _missing(array: NDArray[Any]) -> NDArray[np.bool_]:
    if array.dtype.kind != "O":
        return array != array
    # pandas' NA is neither equal nor unequal to itself.
    return np.fromiter((v is None or str(v == v) != "True" for v in array), np.bool_, len(array))


def _distinct(array: NDArray[Any], name: str) -> tuple[NDArray[Any], IndexArray]:
    if array.dtype.kind == "i" and len(array):
        low = int(array.min())
        if int(array.max()) - low < 4 * len(array):  # Dense integers need no sort.
            offsets = np.subtract(array, low, dtype=np.int64)
            used = np.zeros(int(offsets.max()) + 1, np.bool_)
            used[offsets] = True
            codes = offsets if used.all() else (used.cumsum() - 1)[offsets]
            return (np.flatnonzero(used) + low).astype(array.dtype), codes
    try:
        if array.dtype.kind != "O":
            return np.unique(array, return_inverse=True)
        places = {key: place for place, key in enumerate(sorted(set(array)))}
    except TypeError as error:
        raise InputError(f"{name} mixes types. Use all integers or all strings.") from error
    codes = np.fromiter(map(places.__getitem__, array), np.int64, len(array))
    return np.fromiter(places, object, len(places)), codes


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
