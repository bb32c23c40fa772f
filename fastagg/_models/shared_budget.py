"""What is known of one label of a release whose several labels shared a guarantee."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastagg._labels.noise import share_of
from fastagg._models.problem import Provenance
from fastagg._utils.types import FloatArray, IndexArray


@dataclass(frozen=True)
class SharedProvenance(Provenance):
    """`privacy` has this label's bounds, and the ε and δ of all `n_labels`."""

    n_labels: int = 1

    def noise(self, sizes: IndexArray) -> FloatArray:
        if self.privacy is None or self.n_labels == 1:
            return super().noise(sizes)
        share = partial(share_of, self.privacy, self.n_labels)
        alone = partial(Provenance, "llp", classes=self.classes)
        if self.mode == "llp":
            return alone(privacy=share()).noise(sizes)
        distinct, places = np.unique(sizes, return_inverse=True)
        drawn = [alone(privacy=share(k)).noise(np.ones(1, np.int64)) for k in distinct.tolist()]
        return np.concatenate(drawn)[places]
