"""The loss for classes, from raw scores f (n, C), whose softmax p is each row's chances.

A term compares some rows' mean chances m with shares y, by w Σ_c [m_c − (y_c + s) log(m_c + s)].
With s = 0 that is the cross-entropy plus a constant. Noise can make a share negative, and then the
cross-entropy has no floor. A shift s, the variance of the noise for each row, gives it one and
leaves its minimum in expectation where it was.
"""

import numpy as np

from fastagg._models.families import softmax
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray, IndexArray

_TINY = 1e-140


class ClassTerms:
    """The loss's terms on rows that lie in `ids`' bags, and its gradient in their scores.

    Under the instance loss each row is a term, and under the aggregate loss each bag's mean score.
    """

    def __init__(
        self,
        loss: str,
        scores: FloatArray,
        ids: IndexArray,
        sizes: IndexArray,
        labels: FloatArray,
        shifts: FloatArray,
        weights: FloatArray,
    ) -> None:
        self.loss, self.ids, self.sizes = loss, ids, sizes
        shifts, weights = shifts[:, None] + _TINY, weights[:, None]
        self.chances = self.means = softmax(
            self.averaged(scores) if loss == "aggregate" else scores
        )
        if loss == "instance":
            labels, shifts, weights = labels[ids], shifts[ids], (weights / sizes[:, None])[ids]
        elif loss == "bag":
            self.means = self.averaged(self.chances)
        variances = self.means + shifts
        self.values = -np.sum(weights * (labels + shifts) * np.log(variances), axis=1)
        self.fisher = weights / variances
        self.excess = (labels - self.means) / variances
        """The second derivative in the means is `fisher * (1 + excess)`."""
        slopes = -weights * self.excess
        slopes = (slopes / sizes[:, None])[ids] if loss == "bag" else slopes
        self.slopes = self.chances * (slopes - np.sum(self.chances * slopes, axis=1)[:, None])
        """The gradient in the scores that `chances` came from."""

    def averaged(self, values: FloatArray) -> FloatArray:
        return mean_rows(values, self.ids, self.sizes)

    @property
    def gradient(self) -> FloatArray:
        """In each row's scores."""
        is_shared = self.loss == "aggregate"
        return (self.slopes / self.sizes[:, None])[self.ids] if is_shared else self.slopes

    @property
    def by_bag(self) -> FloatArray:
        is_by_row = self.loss == "instance"
        return np.asarray(np.bincount(self.ids, self.values), float) if is_by_row else self.values

    @property
    def curvature(self) -> FloatArray:
        """For trees: p(1 − p) for each row and class, less what noise takes from it."""
        trust = self.fisher * self.means
        trust = trust if self.loss == "instance" else (trust / self.sizes[:, None])[self.ids]
        chances = self.chances[self.ids] if self.loss == "aggregate" else self.chances
        return chances * (1 - chances) * trust


def mean_rows(values: FloatArray, ids: IndexArray, sizes: IndexArray) -> FloatArray:
    """Each bag's mean of the rows of `values` (n, C)."""
    from scipy.sparse import csc_array

    members = csc_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)), (len(sizes), len(ids)))
    return members @ values / sizes[:, None]


def require_shares(means: FloatArray, is_private: bool) -> None:
    """`means` holds each class's mean label."""
    if not is_private and abs(means.sum() - 1) > 0.25:
        raise InputError(
            f"a bag's shares of the classes add up to {means.sum():g} on average. Give shares that "
            "add up to 1: divide counts by their bag's size, and percentages by 100."
        )
