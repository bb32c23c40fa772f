"""Pairing arguments up: columns by their names, and rows with an eye on pandas indexes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from fastagg._utils.errors import InputError, listed
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_vector

_INDEXES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""The index of the rows that some bags were made from. Kept apart, it is never pickled."""


def column_names(X: Any) -> list[str] | None:
    """The names of the columns of a frame, an Arrow table or a structured array."""
    if hasattr(X, "iloc"):  # pandas would look other attributes up among the columns.
        names = X.columns if X.ndim == 2 else None
    else:
        fields = getattr(getattr(X, "dtype", None), "names", None)
        names = fields or getattr(X, "column_names", None) or getattr(X, "columns", None)
    return None if names is None else [str(name) for name in names]


def places_of(names: Sequence[str] | None, given: list[str] | None, owner: str) -> list[int] | None:
    """Where each of `names` is among `given`; None if either side has no names to go by."""
    if names is None or given is None or list(names) == given:
        return None
    counts, places = Counter(given), {name: place for place, name in enumerate(given)}
    if counts.keys().isdisjoint(names) and (are_numbered(names) or are_numbered(given)):
        return None
    if lacking := [name for name in names if counts[name] != 1]:
        raise InputError(
            f"{owner} lacks or repeats {listed(lacking)}. Named columns are matched by name: "
            "give each just once, or pass a plain array to match them by place."
        )
    return [places[name] for name in names]


def are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the labels that pandas gives when it is given none."""
    return all(name == str(place) for place, name in enumerate(names))


def select_columns(X: Any, names: Sequence[str] | None) -> Any:
    places = places_of(names, column_names(X), "X")
    if names is None or places is None:
        return X
    if hasattr(X, "iloc"):
        return X.iloc[:, places]
    return X.select(list(names)) if hasattr(X, "select") else X[list(names)]


def as_coefficients(values: Any, name: str, X: Any, n_columns: int) -> FloatArray:
    """One number for each column of X. A Series is matched to them by name."""
    vector = as_vector(values, name)
    if len(vector) != n_columns:
        raise InputError(f"{name} has {len(vector)} values for {n_columns} columns. Give one each.")
    labels = [str(label) for label in values.index] if hasattr(values, "iloc") else None
    places = places_of(column_names(X), labels, name)
    return vector if places is None else vector[places]


def shared_index(**arguments: Any) -> Any:
    """The first pandas index among arguments whose rows are paired. No other may differ."""
    indexes = [(name, _index_of(value)) for name, value in arguments.items()]
    indexes = [(name, index) for name, index in indexes if index is not None]
    if not indexes:
        return None
    first, index = indexes[0]
    for name, other in indexes[1:]:
        if len(other) == len(index) and not other.equals(index):
            raise InputError(
                f"the index of {name} differs from that of {first}, so their rows may not belong "
                "together. Align them with .loc, or pass .to_numpy() if their order is right."
            )
    return index


def remember_index(bags: object, index: Any) -> None:
    if index is not None:
        _INDEXES[bags] = index


def _index_of(value: Any) -> Any:
    if hasattr(value, "iloc"):
        return value.index
    return _INDEXES[value] if isinstance(value, Hashable) and value in _INDEXES else None
