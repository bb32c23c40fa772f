"""Bags whose totals are known only to lie in intervals, fitted by expectation-maximisation.

The E step gives each such bag its expected total within its interval, at the model's mean for that
bag. The M step is an ordinary fit. A fixed point is a maximum of the censored likelihood.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastagg._models.families import MULTINOMIAL
from fastagg._utils.types import FloatArray

_POINTS, _REACH = 96, 6.0
_FARTHEST = 300.0  # Standard deviations. Beyond it a density loses its digits.
_MEMORY, _TOLERANCE = 5, 1e-3


class Intervals(NamedTuple):
    """Each bag's least and greatest total, (m, 1), or (m, C) for classes."""

    low: FloatArray
    high: FloatArray
    counts: FloatArray
    """What the totals are out of, (m,). For classes NaN means their sum, whatever that is."""
    family: str
    power: float | None = None
    """The Tweedie family's."""

    @property
    def is_open(self) -> np.typing.NDArray[np.bool_]:
        return self.low < self.high

    def start(self) -> FloatArray:
        """Totals in the middle of the intervals, or at their one end."""
        low = np.where(np.isinf(self.low), self.high, self.low)
        return self._balanced((low + np.where(np.isinf(self.high), low, self.high)) / 2)

    def labels(self, totals: FloatArray) -> FloatArray:
        if self.family == MULTINOMIAL:
            return totals / totals.sum(axis=1, keepdims=True)
        return totals / self.counts[:, None]

    def expected(self, means: FloatArray, totals: FloatArray) -> FloatArray:
        """The totals to expect at these mean predictions, after a fit to `totals`."""
        counts = np.where(np.isnan(self.counts), totals.sum(axis=1), self.counts)
        counts, is_open = np.broadcast_to(counts[:, None], means.shape), self.is_open
        centres, found = counts * means, totals.copy()
        ends = self.low[is_open], self.high[is_open], counts[is_open], centres[is_open]
        if self.family != "gaussian" and self.power is None:
            found[is_open] = _whole_means(*ends, self.family == "binomial")
            return self._balanced(found)
        if self.power is not None:  # A total is taken as normal, with the Tweedie variance.
            counts = counts * np.maximum(means / means.mean(), 1e-12) ** self.power
            ends = ends[0], ends[1], counts[is_open], ends[3]
        squares = (totals - centres) ** 2 / counts
        for _ in range(30):  # The variance of one row is estimated along with the totals.
            found[is_open], squares[is_open] = _normal_moments(*ends, squares.mean())
        return found

    def _balanced(self, totals: FloatArray) -> FloatArray:
        """Scale a bag's open classes, within their intervals, to fill its count."""
        if self.family != MULTINOMIAL or not self.is_open.any():
            return totals
        totals, under = np.maximum(totals, 1e-9), np.full((len(totals), 1), -40.0)
        for step in 40.0 / 2.0 ** np.arange(50):
            sums = np.clip(totals * np.exp(under + step), self.low, self.high).sum(axis=1)
            under += step * (sums <= self.counts)[:, None]
        under[np.isnan(self.counts)] = 0.0
        return np.clip(totals * np.exp(under), self.low, self.high)


def _whole_means(
    low: FloatArray, high: FloatArray, counts: FloatArray, centres: FloatArray, is_binomial: bool
) -> FloatArray:
    """E[T | low ≤ T ≤ high], summed over the likely totals, or over an even sample of many."""
    from scipy.special import gammaln, softmax

    centres = np.clip(centres, 1e-12, counts * (1 - 1e-12) if is_binomial else 1e15)
    variances = centres * (1 - centres / counts) if is_binomial else centres
    nearest, reach = np.clip(centres, low, high), _REACH * (np.sqrt(variances) + 2)
    first = np.ceil(np.maximum(low, nearest - reach))
    last = np.floor(np.minimum(high, nearest + reach))
    steps = np.maximum(1, np.ceil((last - first + 1) / _POINTS))
    points = first[:, None] + steps[:, None] * np.arange(_POINTS)
    is_beyond, points = points > np.maximum(first, last)[:, None], np.minimum(points, high[:, None])
    logs = points * np.log(centres)[:, None] - gammaln(points + 1)
    if is_binomial:
        rest = counts[:, None] - points
        logs += rest * np.log(counts - centres)[:, None] - gammaln(rest + 1)
    means = np.sum(softmax(np.where(is_beyond, -np.inf, logs), axis=1) * points, axis=1)
    return np.where(first > last, nearest, means)


def _normal_moments(
    low: FloatArray, high: FloatArray, counts: FloatArray, centres: FloatArray, variance: float
) -> tuple[FloatArray, FloatArray]:
    """E[T] and E[(T − centre)²] / count within each interval."""
    from scipy.stats import truncnorm  # Its `stats` loops in Python, so the moments are by hand.

    deviations = np.sqrt(max(variance, 1e-200) * counts)
    nearest = np.clip(centres, low, high)
    near = np.clip((nearest - centres) / deviations, -_FARTHEST, _FARTHEST)
    ends = near + np.clip((np.array([low, high]) - nearest) / deviations, -_FARTHEST, _FARTHEST)
    ends[1] = np.maximum(ends[1], ends[0] + 1e-6)
    heights = truncnorm.pdf(ends, *ends)
    mean, moments = np.clip(heights[0] - heights[1], *ends), ends * heights
    spread = np.clip(1 + moments[0] - moments[1] - mean**2, 0, (ends[1] - ends[0]) ** 2 / 4)
    totals = np.clip(nearest + deviations * (mean - near), low, high)
    return totals, ((totals - centres) ** 2 + deviations**2 * spread) / counts


def settle(
    intervals: Intervals,
    means: Callable[[], FloatArray],
    refit: Callable[[FloatArray], None],
    most_fits: int,
) -> bool:
    """From a fit to the intervals' `start`, `refit` to new labels until the totals stop moving.

    `means` gives the last fit's mean prediction for each bag. Returns whether they stopped.
    Anderson's mixing of the last few steps saves most of the fits.
    """
    totals, is_open = intervals.start(), intervals.is_open
    targets, moves = deque[FloatArray](maxlen=_MEMORY), deque[FloatArray](maxlen=_MEMORY)
    for _ in range(most_fits - 1):
        target = intervals.expected(means(), totals)[is_open]
        move = target - totals[is_open]
        if np.linalg.norm(move) <= _TOLERANCE * np.linalg.norm(target):
            return True
        if moves and np.linalg.norm(move) > np.linalg.norm(moves[-1]):
            targets.clear()
            moves.clear()
        targets.append(target)
        moves.append(move)
        if len(moves) > 2:
            shares = np.linalg.lstsq(np.diff(moves, axis=0).T, move, rcond=1e-6)[0]
            target = target - shares @ np.diff(targets, axis=0)
        totals[is_open] = np.clip(target, intervals.low[is_open], intervals.high[is_open])
        refit(intervals.labels(totals))
    return False
