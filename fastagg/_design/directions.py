"""The few directions in which most of the distances between wide rows lie."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastagg._utils.threads import chunks, parallel_map
from fastagg._utils.types import FloatArray, Matrix

SAMPLE_ROWS = 4096
_STEP = 16
_LEFT_OUT = 0.2
_TILE_CELLS = 2**16


class Directions(NamedTuple):
    """The principal axes of some rows, strongest first. `variances` are in `unit`s squared."""

    origin: FloatArray
    unit: float
    axes: FloatArray
    variances: FloatArray

    @classmethod
    def of(cls, sample: FloatArray) -> "Directions":
        origin = np.sum(sample / len(sample), axis=0)
        unit = float(np.abs(sample - origin).max()) or 1.0
        centred = ((sample - origin) / unit).astype(np.float32)
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(sample))
        return cls(origin, unit, axes[:, ::-1], np.maximum(variances[::-1], 0.0))

    def needed(self, n_bags: int) -> int:
        """How many of them matter to so many bags.

        The best bags narrow every strong direction to the same variance, and leave weaker ones
        alone (reverse water-filling). What a direction then adds to the differences between
        distances goes as the square of its variance within bags.
        """
        logs = np.log(np.maximum(self.variances, 1e-30))
        levels = (logs.cumsum() - 2 * np.log(max(n_bags, 2))) / np.arange(1, len(logs) + 1)
        squares = np.cumsum(np.exp(np.minimum(logs, levels.max())) ** 2)
        count = 1 + int(np.searchsorted(squares, (1 - _LEFT_OUT) * squares[-1]))
        return min(len(logs), -(-count // _STEP) * _STEP)

    def project(
        self, read: Callable[[slice], Matrix], points: Matrix, threads: int, scale: float = 1.0
    ) -> None:
        """Fill `points` with the rows' places along the first axes, in `unit`s times `scale`."""
        axes = self.axes[:, : points.shape[1]] * (scale / self.unit)

        @np.errstate(all="ignore")  # The caller checks the result.
        def fill(rows: slice) -> None:
            tile = read(rows)
            is_single = tile.dtype == np.float32 and 1e-15 < self.unit < 1e15
            kind = np.float32 if is_single else np.float64
            points[rows] = (tile - self.origin.astype(kind)) @ axes.astype(kind)

        parallel_map(fill, chunks(len(points), 1 + _TILE_CELLS // len(axes)), threads)
