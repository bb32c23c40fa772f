"""What the bounds of a private release did to a label. It is for the owner only."""

from dataclasses import dataclass

import numpy as np

from fastagg._utils.errors import counted, quoted
from fastagg._utils.types import FloatArray

_UNIT = 2.0**64  # Sums in this unit hold the largest floats.


@dataclass(frozen=True)
class Clipping:
    label: str
    bounds: tuple[float, float]
    n_rows: int
    n_clipped: int
    share_of_total: float
    """How far the labels were moved in all, over the sum of their sizes."""

    def __str__(self) -> str:
        return (
            f"{self.n_clipped:,} of {counted(self.n_rows, 'row')} of {quoted(self.label)} were "
            f"clipped to [{self.bounds[0]:g}, {self.bounds[1]:g}], which changed it by "
            f"{self.share_of_total:.1%} of its total."
        )


def clipping_sums(y: FloatArray, bounds: tuple[float, float]) -> FloatArray:
    """The rows, those that are clipped, how far they move and their total. Partitions' add up."""
    outside = y[(y < bounds[0]) | (y > bounds[1])]
    moved = np.abs(outside / _UNIT - np.clip(outside, *bounds) / _UNIT).sum()
    return np.array([len(y), len(outside), moved, np.abs(y / _UNIT).sum()])


def clipping(label: str, bounds: tuple[float, float], sums: FloatArray) -> Clipping:
    n_rows, n_clipped, moved, total = sums.tolist()
    share = moved / total if total else float(moved > 0)
    return Clipping(label, bounds, int(n_rows), int(n_clipped), share)
