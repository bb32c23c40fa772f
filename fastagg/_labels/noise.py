"""Several labels of one row, which share its guarantee in equal parts.

Under MIR they come from one secret draw. That draw amplifies their joint guarantee, not each one's,
so the amplified ε₀ and δ₀ are what is shared.
"""

from dataclasses import replace

from fastagg._labels.calibration import amplified, noise_scale
from fastagg._labels.privacy import Privacy


def share_of(privacy: Privacy, n_labels: int, hidden_among: int = 1) -> Privacy:
    """The guarantee for one of the labels of a row that is drawn from `hidden_among`."""
    noise_scale(privacy, hidden_among)  # It refuses a δ that is too large for such a bag.
    epsilon = amplified(privacy.epsilon, hidden_among)
    part = (1 - 1e-12) / n_labels
    return replace(privacy, epsilon=epsilon * part, delta=hidden_among * privacy.delta * part)
