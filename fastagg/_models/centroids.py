"""All that least squares on bags needs of a part: one row a bag, in place of k."""

import numpy as np

from fastagg._models.passes import Part, PartSummary
from fastagg._models.problem import Provenance, Settings
from fastagg._utils.types import FloatArray


def needs_only_centroids(settings: Settings, source: Provenance) -> bool:
    """Choosing alpha and weighing releases both go back to the rows."""
    settings = source.settled(settings)
    is_plain = not (source.pooled or isinstance(settings.alpha, str))
    return is_plain and settings.family == "gaussian" and settings.loss != "instance"


def condensed(part: Part) -> Part:
    is_smaller = isinstance(part.design.X, np.ndarray) and part.bags.n_bags < len(part.bags.ids)
    return _Centroids(part) if is_smaller else part


class _Centroids(Part):
    def __init__(self, part: Part) -> None:
        self._summary = part.summary()
        self._offsets = part.centroids(self._summary.columns.medians)
        super().__init__(self._offsets, part.bags, part.labels, part.threads)

    def summary(self) -> PartSummary:
        return self._summary

    def centroids(self, origin: FloatArray) -> FloatArray:
        return self._offsets + (self._summary.columns.medians - origin)
