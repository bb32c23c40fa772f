"""Whether a receiver can read labels off one release that has no noise.

`release` refuses by this rule and `audit` fails by it, so the two always agree.
"""

from dataclasses import astuple, dataclass

import numpy as np

from fastagg._bags import Bags
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import Label
from fastagg._utils.errors import counted, quoted
from fastagg._utils.types import FloatArray

_MOST_IN_EQUAL_BAGS = 0.2
_FEW_VALUES = 20


@dataclass(frozen=True)
class Readable:
    """Counts of rows, by what their bags are like. Those of partitions add up."""

    n_rows: int = 0
    n_at_an_end: int = 0
    """Their mean is the least or the greatest value that the label is known to have."""
    n_at_zero: int = 0
    n_below_zero: int = 0
    n_equal: int = 0

    @classmethod
    def of(cls, label: Label, bags: Bags, values: FloatArray, y: FloatArray | None) -> "Readable":
        """`values` are the bags' labels, and `y` the rows' true ones if they are known."""
        values, is_equal = values.reshape(bags.n_bags, -1), np.full(bags.n_bags, y is not None)
        if y is not None:
            is_equal[bags.ids[one_label_a_bag(y, bags)[1]]] = False
        is_at_an_end = np.isin(values, [1.0] if label.classes else label.ends).any(axis=1)
        kinds = is_at_an_end, values[:, 0] == 0, values[:, 0] < 0, is_equal
        return cls(len(bags.ids), *(int(bags.sizes[each].sum()) for each in kinds))

    def __add__(self, other: "Readable") -> "Readable":
        return Readable(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def leak(self, label: Label, mode: str, n_values: int) -> str | None:
        """What a receiver could read off, if anything. The label has `n_values` different ones."""
        name = quoted(label.name)
        if mode == "llp" and self.n_at_an_end:
            return self._told(self.n_at_an_end, f"whose mean shows that all have the same {name}")
        if mode == "llp" and label.kind == "number" and self.n_at_zero and not self.n_below_zero:
            return self._told(self.n_at_zero, f"in which {name} is 0 throughout")
        # Among a few values one row's says little of the others', even where it is theirs.
        is_telling = mode == "llp" or (n_values > _FEW_VALUES and not label.classes)
        if is_telling and self.n_equal > _MOST_IN_EQUAL_BAGS * self.n_rows:
            return self._told(self.n_equal, f"in which all have the same {name}")
        return None

    def _told(self, count: int, bags: str) -> str:
        return (
            f"{count:,} of {counted(self.n_rows, 'row')} ({count / self.n_rows:.1%}) are in bags "
            f"{bags}, so a receiver could read their labels off"
        )
