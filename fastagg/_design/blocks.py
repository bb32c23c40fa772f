"""Features that are mostly zeros: numbers beside category codes, or a sparse matrix."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from fastagg._kernels.blocks import Rows, add_rows, product
from fastagg._utils.errors import InputError
from fastagg._utils.pairing import column_names
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Matrix
from fastagg._utils.validation import as_matrix, require_finite

MOST_FEATURES = 5_000_000


def _no_places() -> IndexArray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A matrix X (n, width) that takes memory for each of its table's cells, not for each level."""

    width: int
    numbers: FloatArray
    """(n, q): the columns `places` of X."""
    codes: CodeArray
    """(n, c): each row's level of each category, from 0 to `n_levels[j] - 1`.

    Level 0 has no column, and level l is a 1 in column `firsts[j] + l - 1`. Only rows to be
    predicted have -1, an unknown level, which is `shares` in each of its category's columns.
    """
    places: IndexArray = field(default_factory=_no_places)
    firsts: IndexArray = field(default_factory=_no_places)
    n_levels: IndexArray = field(default_factory=_no_places)
    shares: FloatArray | None = None
    sparse: Any = None
    """A CSR array (n, width), with sorted 32-bit columns, that is added to the other blocks."""

    ndim, dtype = 2, np.dtype(np.float64)

    @classmethod
    def of_numbers(cls, X: FloatArray) -> "Blocks":
        return cls(X.shape[1], X, np.empty((len(X), 0), np.int32), np.arange(X.shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | IndexArray) -> "Blocks":
        sparse = None if self.sparse is None else self.sparse[rows]
        if isinstance(rows, slice):
            return replace(self, numbers=self.numbers[rows], codes=self.codes[rows], sparse=sparse)
        # `take` copies whole rows, three times as fast as indexing does.
        numbers, codes = self.numbers.take(rows, axis=0), self.codes.take(rows, axis=0)
        return replace(self, numbers=numbers, codes=codes, sparse=sparse)

    def __matmul__(self, coef: FloatArray) -> FloatArray:
        scores = np.empty(len(self))
        product(self.centred(), 0, np.append(coef, 0.0), scores)
        for rows, columns, shares in self._unknown():
            scores[rows] += shares @ coef[columns]
        return scores

    def column_sums(self, weights: FloatArray) -> FloatArray:
        """out[j] = Σᵢ weights[i] X[i, j]."""
        sums = np.zeros(self.width + 1)
        add_rows(self.centred(), 0, weights, sums)
        return sums[:-1]

    def toarray(self) -> FloatArray:
        """X itself. This is for a few rows at a time."""
        X = np.zeros(self.shape) if self.sparse is None else self.sparse.toarray()
        X[:, self.places] = self.numbers
        rows, categories = np.nonzero(self.codes > 0)
        X[rows, self.firsts[categories] + self.codes[rows, categories] - 1] = 1.0
        for rows, columns, shares in self._unknown():
            X[rows, columns] = shares
        return X

    def to_sparse(self) -> Any:
        """X as a SciPy CSR array."""
        from scipy.sparse import csr_array

        rows, categories = np.nonzero(self.codes > 0)
        columns = np.append(
            self.firsts[categories] + self.codes[rows, categories] - 1,
            np.tile(self.places, len(self)),
        )
        values = np.append(np.ones(len(rows)), self.numbers)
        rows = np.append(rows, np.repeat(np.arange(len(self)), len(self.places)))
        return (
            csr_array((values, (rows, columns)), self.shape) if self.sparse is None else self.sparse
        )

    def centred(self, origin: FloatArray | None = None) -> Rows:
        """For kernels. `origin` must be 0 outside the dense block."""
        centre = np.zeros(len(self.places)) if origin is None else origin[self.places]
        csr = [np.empty(0, kind) for kind in (np.int64, np.int32, np.float64)]
        if self.sparse is not None:
            csr = [self.sparse.indptr.astype(np.int64), self.sparse.indices, self.sparse.data]
            csr[1] = csr[1].astype(np.int32, copy=False)
        arrays = self.numbers, self.places, centre, self.codes, self.firsts, *csr
        views: Any = [np.ascontiguousarray(array).view() for array in arrays]
        for view in views:
            view.flags.writeable = False
        return Rows._make([*views, int(self.width)])

    def _unknown(self) -> list[tuple[IndexArray, slice, FloatArray]]:
        """For each category with unknown levels: their rows, its columns, and its shares."""
        found = []
        if self.shares is not None and self.codes.min(initial=0) < 0:
            for codes, first, count in zip(self.codes.T, self.firsts, self.n_levels, strict=True):
                columns = slice(first, first + count - 1)
                found.append((np.flatnonzero(codes < 0), columns, self.shares[columns]))
        return found


Features: TypeAlias = Matrix | Blocks


def n_columns(X: Features) -> int:
    """The number of columns, with each category counted once."""
    if isinstance(X, Blocks) and X.sparse is None:
        return len(X.places) + len(X.firsts)
    return int(X.shape[1])


def has_lists(X: Any) -> bool:
    """Whether X is a column whose cells are lists, or a frame with such a column."""
    if hasattr(X, "iloc"):
        first = [] if not len(X) else X.iloc[0] if X.ndim == 2 else [X.iloc[0]]
        return any(isinstance(cell, list | tuple | np.ndarray) for cell in first)
    if isinstance(X, np.ndarray):
        return X.dtype == object and X.ndim == 1 and any(np.ndim(cell) for cell in X[:1])
    schema = getattr(X, "schema", None)  # Of Arrow or Polars.
    kinds = getattr(X, "dtypes", None) or getattr(schema, "types", None)
    kinds = kinds or [getattr(X, "dtype", None) or getattr(X, "type", None)]
    return any(hasattr(kind, "inner") or hasattr(kind, "value_field") for kind in kinds)


def as_features(X: Any) -> Features:
    """`as_matrix`, which also takes a SciPy sparse matrix or array and keeps it sparse.

    A column of lists is a matrix too.
    """
    if isinstance(X, Blocks):
        return X
    if column_names(X) is None and has_lists(X):
        from fastagg._design.lists import split_lists

        return split_lists(X)[1][0].read(slice(None))
    if not hasattr(X, "tocsr"):
        return as_matrix(X)
    from scipy.sparse import csr_array

    if X.ndim != 2 or not 0 < X.shape[1] <= MOST_FEATURES or X.dtype.kind not in "biuf":
        raise InputError(
            f"X is sparse, with shape {X.shape} and type {X.dtype}. Pass rows of 1 to "
            f"{MOST_FEATURES:,} real features."
        )
    sparse = csr_array(X, dtype=np.float64)
    if not sparse.has_canonical_format:
        sparse = sparse.copy()
        sparse.sum_duplicates()
    if (odd := np.flatnonzero(~np.isfinite(sparse.data))).size:
        row = np.searchsorted(sparse.indptr, odd[0], "right") - 1
        raise InputError(
            f"X is {sparse.data[odd[0]]} in row {row}, column {sparse.indices[odd[0]]}. "
            "Drop that row or give it a finite value."
        )
    empty = X.shape[0], 0
    return Blocks(X.shape[1], np.empty(empty), np.empty(empty, np.int32), sparse=sparse)


def require_finite_features(X: Features) -> None:
    require_finite(X.numbers if isinstance(X, Blocks) else X, "X")


def require_narrow(X: Features, job: str, remedy: str) -> None:
    """Refuse at once a job that needs a d × d matrix, if X has too many columns for one."""
    if isinstance(X, Blocks) and X.width > thresholds().most_dense_features:
        raise InputError(
            f"{job} needs a matrix of all pairs of features, and there are {X.width:,}, above its "
            f"limit of {thresholds().most_dense_features:,}. {remedy}"
        )
