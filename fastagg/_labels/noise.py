"""The noise on one label: what draws it, how large it is, and what a manifest calls it.

The labels of one row share its guarantee in equal parts. Under MIR they come from one secret draw.
That draw amplifies their joint guarantee, not each one's, so the amplified ε₀ and δ₀ are what is
shared.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastagg._bags import Bags
from fastagg._labels.calibration import amplified, mechanism, noise_scale, noise_variances
from fastagg._labels.class_mechanisms import class_mechanism, class_noise_variances, noisy_shares
from fastagg._labels.entropy import Entropy
from fastagg._labels.mechanisms import noisy_bag_labels
from fastagg._labels.privacy import Privacy
from fastagg._utils.types import FloatArray, IndexArray


@dataclass(frozen=True)
class Noise:
    privacy: Privacy
    """This label's bounds, with the ε and δ of all of one row's labels."""
    n_classes: int = 0
    n_labels: int = 1
    is_on_rows: bool = False
    """Whether each row's label got it before the bags were made, so that bags need no more."""

    def name(self, size: int, mode: str) -> str:
        """The name of the mechanism for a bag of this size."""
        size = 1 if self.is_on_rows else size
        if self.n_labels > 1 and mode == "mir":
            return self._alone(size).name(1, "llp")
        if self.n_classes:
            return class_mechanism(self._alone().privacy, size, mode, self.n_classes).name
        return mechanism(self._alone().privacy, size, mode).name

    def variances(self, sizes: IndexArray, mode: str) -> FloatArray:
        """What it adds to the label of a bag of each size; for classes, on average to a share."""
        if self.n_labels > 1 and mode == "mir":
            distinct, places = np.unique(sizes, return_inverse=True)
            one = np.ones(1, np.int64)
            found = [self._alone(size).variances(one, "llp") for size in distinct.tolist()]
            return np.concatenate(found)[places]
        if self.n_classes:
            return class_noise_variances(self._alone().privacy, sizes, mode, self.n_classes)
        return noise_variances(self._alone().privacy, sizes, mode, self.is_on_rows)

    def on_bags(self, y: FloatArray, bags: Bags, mode: str, entropy: Entropy) -> FloatArray:
        """Noisy labels (n_bags, n_columns). Under MIR it draws the rows, so it must be alone."""
        privacy = self._alone().privacy
        if self.n_classes:
            return noisy_shares(y.astype(np.int64), self.n_classes, bags, mode, privacy, entropy)
        return noisy_bag_labels(y, bags, mode, privacy, entropy)[:, None]

    def on_drawn(self, y: FloatArray, sizes: IndexArray, entropy: Entropy) -> FloatArray:
        """`on_bags` for one of several labels, of rows that were drawn from bags of these sizes."""
        noisy = np.empty((len(y), self.n_classes or 1))
        for size in np.unique(sizes).tolist():
            rows = np.flatnonzero(sizes == size)
            each = Bags.from_ids(np.arange(len(rows)))
            noisy[rows] = self._alone(size).on_bags(y[rows], each, "llp", entropy)
        return noisy

    def _alone(self, hidden_among: int = 1) -> "Noise":
        """The noise for this label's own share of the guarantee."""
        if self.n_labels == 1:
            return self
        return Noise(share_of(self.privacy, self.n_labels, hidden_among), self.n_classes)


def share_of(privacy: Privacy, n_labels: int, hidden_among: int = 1) -> Privacy:
    """The guarantee for one of the labels of a row that is drawn from `hidden_among`."""
    noise_scale(privacy, hidden_among)  # It refuses a δ that is too large for such a bag.
    epsilon = amplified(privacy.epsilon, hidden_among)
    part = (1 - 1e-12) / n_labels
    return replace(privacy, epsilon=epsilon * part, delta=hidden_among * privacy.delta * part)
