"""A table's numbers, less what its categories say about them, and whitened.

Whitening the whole table would do the same. A price that its product all but fixes still needs
bags that keep the little that is left of it.
"""

from dataclasses import dataclass

import numpy as np

from fastagg._bagging.kmeans.points import aligned
from fastagg._bagging.mixed.columns import Columns
from fastagg._bagging.request import Request
from fastagg._design.whitening import Space
from fastagg._utils.threads import parallel_map, row_chunks
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, SingleArray

_SAMPLE_ROWS, _ROWS_A_LEVEL = 2**16, 200
_SWEEPS = 4
_LEAST_VARIANCE = 1e-3  # A residual below this share may only be what the sweeps left undone.


@dataclass(frozen=True)
class Numbers:
    """A row's point is `(values - origin) @ whitener`, less the `effects` of its `codes`."""

    values: FloatArray
    origin: FloatArray
    whitener: FloatArray
    codes: list[CodeArray]
    effects: list[FloatArray]

    @property
    def rank(self) -> int:
        return int(self.whitener.shape[1])

    @classmethod
    def of(cls, columns: Columns, prior: float, request: Request) -> "Numbers":
        """Any embeddings stay as they are."""
        values, extra = columns.numbers, request.n_embedded
        own = cls._whitened(columns._replace(numbers=values[:, : -extra or None]), prior, request)
        if not extra:
            return own
        origin, whitener = np.zeros(values.shape[1]), np.zeros((values.shape[1], own.rank + extra))
        origin[: len(own.origin)], whitener[: len(own.origin), : own.rank] = (
            own.origin,
            own.whitener,
        )
        whitener[-extra:, own.rank :] = np.eye(extra)
        effects = [np.pad(each, ((0, 0), (0, extra))) for each in own.effects]
        return cls(values, origin, whitener, own.codes, effects)

    @classmethod
    def _whitened(cls, columns: Columns, prior: float, request: Request) -> "Numbers":
        values, n_rows = columns.numbers, request.n_rows
        if not values.size or not (space := Space.of(values, request.threads)).rank:
            return cls(values[:, :0], np.empty(0), np.empty((0, 0)), [], [])
        n_levels = [int(levels.max()) + 1 for levels in columns.codes]
        wanted = int(np.clip(_ROWS_A_LEVEL * sum(n_levels), _SAMPLE_ROWS // 4, _SAMPLE_ROWS))
        rows = np.sort(request.rng.choice(n_rows, min(n_rows, wanted), replace=False))
        sample = (values[rows] - space.origin) @ space.whitener
        residuals = np.array((sample - sample.mean(axis=0)).T, order="C")
        effects = [np.zeros((count, space.rank)) for count in n_levels]
        # A sample can miss a column's few large values, so what it lacks counts as unexplained.
        variances, axes = np.linalg.eigh(residuals @ residuals.T / len(rows))
        missed = (axes * (variances < 0.5) * (1 - variances)) @ axes.T
        _backfit(residuals, [levels[rows] for levels in columns.codes], effects, 1 + prior)
        variances, axes = np.linalg.eigh(residuals @ residuals.T / len(rows) + missed)
        rescale = axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
        effects = [effect @ rescale for effect in effects]
        return cls(values, space.origin, space.whitener @ rescale, columns.codes, effects)

    def points(self, rows: IndexArray, threads: int, in_cells: bool) -> SingleArray:
        """Rows that are only compared `in_cells` have the same effects, which can then stay."""
        points = aligned(len(rows), self.rank)
        categories = [] if in_cells else list(zip(self.codes, self.effects, strict=True))

        def fill(some: slice) -> None:
            tile = (self.values.take(rows[some], axis=0) - self.origin) @ self.whitener
            for levels, effect in categories:
                tile -= effect.take(levels[rows[some]], axis=0)
            points[some, : self.rank] = tile

        parallel_map(fill, row_chunks(len(rows), self.values.shape[1]), threads)
        return points


def _backfit(
    residuals: FloatArray, codes: list[CodeArray], effects: list[FloatArray], penalty: float
) -> None:
    """Move an additive ridge fit from `residuals` (q, n) to `effects`, a category at a time."""
    for _ in range(_SWEEPS):
        for levels, effect in zip(codes, effects, strict=True):
            places = levels.astype(np.intp)
            weights = np.bincount(places, minlength=len(effect)) + penalty
            for residual, known in zip(residuals, effect.T, strict=True):
                step = (np.bincount(places, residual, len(effect)) - penalty * known) / weights
                known += step
                residual -= step[places]
