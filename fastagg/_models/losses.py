"""The definition of the losses, of which the kernels in `_kernels/losses.py` are a fast path.

With raw scores f, a bag's mean prediction m is the mean of g(fᵢ + offsetᵢ) over its rows, and the
loss is Σ w ℓ(ȳ, m) over bags, where ℓ is half the family's deviance less a constant. The instance
and aggregate losses are the case of bags of one: each row, or each centroid, with its bag's label.
The offset is the logarithm of a row's exposure, and a centroid has its bag's mean exposure.
"""

import numpy as np

from fastagg._models.families import Family
from fastagg._utils.types import FloatArray


class MeanLoss:
    """The loss and its derivatives in the bags' mean predictions."""

    def __init__(
        self,
        family: Family,
        labels: FloatArray,
        weights: FloatArray,
        means: FloatArray,
        complements: FloatArray,
        shifts: FloatArray | float = 0.0,
    ) -> None:
        """`shifts` are the family's `fitting_shift` for each label's noise."""
        self._family, self._given = family, (labels, weights, means, complements)
        self.residuals = family.residual(labels, means, complements)
        self._means = means + shifts
        self._variances = family.variance(self._means, complements)
        self.value = float(np.sum(weights * family.loss(labels + shifts, self._means, complements)))
        self.fisher = weights / self._variances
        self.gradient = -self.fisher * self.residuals

    def floored(self, noise: FloatArray) -> FloatArray:
        """Each term, with the variance of the noise added to the family's.

        Noise can take a label outside the family's range, where the plain loss rewards a mean
        of 0 without limit. This one has a floor, so it is the fairer judge of held-out bags. But it
        hardly minds a mean of 0 that is wrong, and linear fits to it do far worse on single rows.
        """
        (labels, weights, means, complements), shifts = self._given, self._family.shift(noise)
        labels = self._family.shifted(labels, shifts)
        return weights * self._family.loss(labels, means + shifts, complements + shifts)

    @property
    def excess(self) -> FloatArray:
        """The exact second derivative is `fisher * (1 + excess)`."""
        return self.residuals * self._family.variance_slope(self._means) / self._variances
