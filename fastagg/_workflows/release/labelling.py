"""Bag labels for a table's label, or for several that share the bags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastagg._bags import Bags
from fastagg._labels.entropy import Entropy
from fastagg._labels.label import Label
from fastagg._labels.mechanisms import secret_draw
from fastagg._labels.noise import share_of
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import release_classes, release_with
from fastagg._utils.types import FloatArray


class Labelled(NamedTuple):
    bags: Bags
    labels: FloatArray
    """A row for each bag, and a column for each that the release adds."""


def labelled(
    labels: Sequence[Label],
    truths: Sequence[FloatArray],
    guarantees: Sequence[Privacy | None],
    bags: Bags,
    mode: str,
    rng: np.random.Generator,
    entropy: Entropy,
) -> Labelled:
    """Each of `guarantees` has its label's bounds, and the ε and δ of them all."""

    def of(place: int, y: FloatArray, bags: Bags, mode: str, privacy: Privacy | None) -> FloatArray:
        if classes := labels[place].classes:
            codes = y.astype(np.int64)
            return release_classes(codes, classes, bags, mode, privacy, rng, entropy).labels
        return release_with(y, bags, mode, privacy, rng, entropy).labels[:, None]

    if len(labels) == 1:
        return Labelled(bags, of(0, truths[0], bags, mode, guarantees[0]))
    if guarantees[0] is None:  # Replaying the draw then takes the seed and every label.
        entropy = Entropy.keyed(rng.bytes(32), b"")
    entropy = entropy.bound_to(*truths, bags.ids)
    drawn = secret_draw(bags, entropy) if mode == "mir" else None
    columns = []
    for place, (y, privacy) in enumerate(zip(truths, guarantees, strict=True)):
        if drawn is None:
            columns.append(of(place, y, bags, mode, privacy and share_of(privacy, len(labels))))
            continue
        columns.append(np.empty((bags.n_bags, len(labels[place].columns))))
        for size in np.unique(bags.sizes).tolist():
            rows, share = (
                drawn[bags.sizes == size],
                privacy and share_of(privacy, len(labels), size),
            )
            alone = Bags.from_ids(np.arange(len(rows)))
            columns[-1][bags.sizes == size] = of(place, y[rows], alone, "llp", share)
    return Labelled(bags, np.hstack(columns))
