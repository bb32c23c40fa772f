"""What a fit is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastagg._bags import Bags
from fastagg._kernels.hashing import absorb
from fastagg._labels.aggregation import bag_means
from fastagg._utils.types import BoolArray, FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class Target:
    """Some whole bags, their labels, and how far each label can be trusted."""

    bags: Bags
    labels: FloatArray
    """(m,), or (m, C) for classes."""
    mode: str = "llp"
    noise: FloatArray | None = None
    """The variance that privacy added to each bag's label."""
    exposure: FloatArray | None = None
    """Each row's."""
    trust: FloatArray | None = None
    """A factor on each bag's weight."""

    def weights(self, by_size: bool, some: slice | IndexArray = slice(None)) -> FloatArray:
        """How much `some` bags count in a loss."""
        sizes = self.bags.sizes
        count = len(sizes[some] if isinstance(some, slice) else some)
        weights = sizes[some].astype(np.float64) if by_size else np.ones(count)
        return weights if self.trust is None else weights * self.trust[some]

    @cached_property
    def row_noise(self) -> FloatArray:
        """The noise as if each row behind a label had brought its own."""
        if self.noise is None:
            return np.zeros(self.bags.n_bags)
        return self.noise * self.bags.sizes if self.mode == "llp" else self.noise

    @property
    def least_exact(self) -> float:
        """The least of the labels that have no noise, or infinity."""
        exact = self.labels if self.noise is None else self.labels[self.noise == 0]
        return float(exact.min(initial=np.inf))

    @cached_property
    def bag_exposure(self) -> FloatArray | None:
        """The mean of each bag's rows."""
        return None if self.exposure is None else bag_means(self.exposure, self.bags)

    @property
    def fingerprint(self) -> int:
        return fingerprint(self.bags.keys, self.bags.sizes, self.labels)

    def mean_predictions(self, predictions: FloatArray) -> FloatArray:
        """What the rows' predictions, which are rates under an exposure, say of the labels."""
        counts = predictions if self.exposure is None else predictions * self.exposure
        return bag_means(counts, self.bags)

    def of_rows(self, rows: Any) -> "Target":
        """For these rows, in their order, which must make whole bags."""
        bags, kept = self.bags._of_rows(rows)
        noise, trust = (None if each is None else each[kept] for each in (self.noise, self.trust))
        exposure = None if self.exposure is None else self.exposure[rows]
        return Target(bags, self.labels[kept], self.mode, noise, exposure, trust)

    def only(self, is_counted: BoolArray) -> "Target":
        """The same target with no weight on the bags that are not counted."""
        return replace(self, trust=self.weights(False) * is_counted)

    def with_noise(self, variance: float) -> "Target":
        """For noise that no guarantee declares."""
        return replace(self, noise=np.full(self.bags.n_bags, variance)) if variance else self


def fingerprint(keys: Any, sizes: IndexArray, labels: FloatArray) -> int:
    """A hash of what was published of some bags. Those of a release's parts add up, modulo 2⁶⁴."""
    hashes = np.zeros(len(sizes), np.uint64)
    numbers = [keys.astype(np.int64)] if keys.dtype.kind in "iu" else []
    for words in *numbers, sizes, *np.atleast_2d(np.add(labels.T, 0.0, order="C")):
        absorb(words.view(np.uint64), hashes)
    return int(hashes.sum())
