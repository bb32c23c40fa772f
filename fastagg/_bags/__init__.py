"""Which rows share a bag."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastagg._bags.orders import bounds_of, order_by
from fastagg._utils.choices import GIVEN
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.pairing import remember_index, shared_index
from fastagg._utils.types import IndexArray
from fastagg._utils.validation import as_codes, read_only


@dataclass(frozen=True, eq=False, repr=False)
class Bags(Displayed):
    """A partition of rows into bags. Get one from `make_bags` or `Bags.from_ids`.

    Parameters
    ----------
    ids : ndarray of shape (n_rows,)
        Each row's bag, from 0 to `n_bags - 1`, in the input's order.
    strategy : str
        The name of the strategy that made the bags, or "given".
    saw_labels : bool
        Whether true labels had a say in them.
    _keys, _noise_id : optional
        Private: the `keys`, and the name of any `privatize`d labels that had a say in the bags.
    """

    ids: IndexArray
    strategy: str
    saw_labels: bool
    _keys: NDArray[Any] | None = field(default=None, kw_only=True)
    _noise_id: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        read_only(self.ids)

    @classmethod
    def from_ids(cls, ids: ArrayLike, *, saw_labels: bool = False) -> "Bags":
        """Wrap bags that were fixed elsewhere.

        Parameters
        ----------
        ids : array_like of shape (n_rows,)
            An integer or string for each row.
        saw_labels : bool
            The caller's word on whether true labels had a say in them.

        Returns
        -------
        Bags
            Numbered in the order of their sorted ids.

        Examples
        --------
        >>> bags = Bags.from_ids(["b", "a", "b"])
        >>> bags.ids.tolist(), bags.keys.tolist(), bags.sizes.tolist()
        ([1, 0, 1], ['a', 'b'], [1, 2])
        """
        if (sizes := _dense_sizes(ids)) is not None:
            bags = cls(np.array(ids), GIVEN, bool(saw_labels))
            bags.__dict__["sizes"] = read_only(sizes)
            return bags
        keys, codes = as_codes(ids, "ids")
        if not len(codes):
            raise InputError("ids is empty. Give each row the id of its bag.")
        if keys[-1] is None:
            row = np.argmax(codes == len(keys) - 1)
            raise InputError(f"ids is missing in row {row}. Give every row a bag, or drop it.")
        bags = cls(codes, GIVEN, bool(saw_labels), _keys=read_only(keys))
        remember_index(bags, shared_index(ids=ids))
        return bags

    @cached_property
    def sizes(self) -> IndexArray:
        """The number of rows in each bag."""
        return read_only(np.bincount(self.ids))

    @property
    def n_bags(self) -> int:
        """The number of bags."""
        return len(self.sizes)

    @property
    def keys(self) -> NDArray[Any]:
        """The id that each bag was given under, sorted. Bag j is `keys[j]`."""
        return read_only(np.arange(self.n_bags)) if self._keys is None else self._keys

    @property
    def shape(self) -> tuple[int]:
        """(n_rows,), by which scikit-learn knows to cut the bags into folds."""
        return (len(self.ids),)

    def __getitem__(self, rows: Any) -> "Bags":
        return self._of_rows(rows)[0]

    @property
    def _depend_on_labels(self) -> bool:
        return self.saw_labels or self._noise_id is not None

    def _of_rows(self, rows: NDArray[Any]) -> tuple["Bags", IndexArray]:
        """The bags of some rows, with their keys, and which of these bags they are."""
        kept, ids = as_codes(self.ids[rows], "rows")
        return replace(self, ids=ids, _keys=self.keys[kept]), kept

    def _folds(self, n_folds: int) -> IndexArray:
        """An even share of the bags for each fold. It goes by whole-number keys, if there are any,
        so that it is the same however a release is cut into parts."""
        keys = self.keys if self.keys.dtype.kind in "iu" else np.arange(self.n_bags)
        spread = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        return (spread * np.uint64(n_folds) >> np.uint64(32)).astype(np.int64)

    @cached_property
    def _bounds(self) -> IndexArray:
        return bounds_of(self.sizes)

    @cached_property
    def _order(self) -> IndexArray:
        """Bag j's rows are `_order[_bounds[j] : _bounds[j + 1]]`."""
        return order_by(self.ids, self._bounds)

    def __repr__(self) -> str:
        return (
            f"Bags({len(self.ids):,} rows in {self.n_bags:,} bags of {self.sizes.min():,} to "
            f"{self.sizes.max():,}, strategy={self.strategy!r}, saw_labels={self.saw_labels})"
        )


def _dense_sizes(ids: Any) -> IndexArray | None:
    """The bags' sizes, if `ids` already numbers them from 0 with no gap."""
    is_plain = type(ids) is np.ndarray and ids.dtype == np.int64 and ids.ndim == 1 and len(ids)
    if not is_plain or ids.view(np.uint64).max() >= len(ids):  # A negative id looks huge.
        return None
    sizes = np.bincount(ids)
    return sizes if sizes.all() else None


def as_bags(bags: object) -> Bags:
    if not isinstance(bags, Bags):
        raise InputError(
            f"bags is a {type(bags).__name__}. Pass the result of make_bags or Bags.from_ids."
        )
    return bags
