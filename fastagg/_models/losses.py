"""The definition of the losses, of which the kernels in `_kernels/losses.py` are a fast path.

With raw scores f, a bag's mean prediction m is the mean of g(fᵢ + offsetᵢ) over its rows, and the
loss is Σ w ℓ(ȳ, m) over bags, where ℓ is half the family's deviance less a constant. The instance
and aggregate losses are the case of bags of one: each row, or each centroid, with its bag's label.
The offset is the logarithm of a row's exposure, and a centroid has its bag's mean exposure.

Noise can take a label outside the family's range, where that loss has no floor. So its variance is
added to the family's. The loss then has a floor, and its minimum in expectation is where it was.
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
        noise: FloatArray | None = None,
    ) -> None:
        self._family, self._means = family, means
        self.residuals = family.residual(labels, means, complements)
        if noise is not None:
            shifts = family.shift(noise)
            labels = family.shifted(labels, shifts)
            means, complements = means + shifts, complements + shifts
        self._variances = family.variance(means, complements)
        self.values = weights * family.loss(labels, means, complements)
        self.value = float(np.sum(self.values))
        self.fisher = weights / self._variances
        self.gradient = -self.fisher * self.residuals

    @property
    def excess(self) -> FloatArray:
        """The exact second derivative is `fisher * (1 + excess)`."""
        return self.residuals * self._family.variance_slope(self._means) / self._variances
