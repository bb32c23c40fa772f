"""All that least squares on bags needs of a part: one row a bag, in place of k."""

import numpy as np

from fastagg._kernels.means import add_offsets
from fastagg._models.passes import Part, PartSummary
from fastagg._models.problem import Provenance, Settings
from fastagg._models.target import Target
from fastagg._utils.threads import parallel_map, serial_blas
from fastagg._utils.types import FloatArray


def needs_only_centroids(settings: Settings, provenance: Provenance) -> bool:
    """Whether the rows can be dropped. Choosing alpha and weighing releases both need them.

    With no `alpha` the fit may still turn out to need them, and then raises `NeedsRows`.
    """
    settings = provenance.settled(settings)
    is_plain = not (provenance.pooled or isinstance(settings.alpha, str))
    return is_plain and settings.family == "gaussian" and settings.loss != "instance"


@serial_blas()
def condensed(part: Part) -> Part:
    if not isinstance(part.design.X, np.ndarray) or part.bags.n_bags == len(part.bags.ids):
        return part
    summary = part.summary()
    return _Centroids(part, summary, part.centroids(summary.columns.medians))


@serial_blas()
def condensed_columns(columns: list[list[FloatArray]], target: Target, threads: int) -> Part:
    """`condensed`, straight from columns that are each in chunks."""
    bags = target.bags
    if bags.n_bags == len(bags.ids):
        return Part(np.column_stack(list(map(np.concatenate, columns))), target, threads)
    step, sums = len(bags.ids) // 255 + 1, np.zeros((len(columns), bags.n_bags))
    sample = Part(np.column_stack([_every(step, each) for each in columns]), target, threads)
    summary = sample.summary()

    def add(column: int) -> None:
        first, origin = 0, summary.columns.medians[column]
        for values in columns[column]:
            add_offsets(
                values, origin, bags.ids[first : (first := first + len(values))], sums[column]
            )

    parallel_map(add, range(len(columns)), threads)
    return _Centroids(
        sample, summary, np.divide(sums.T, bags.sizes[:, None].astype(float), order="C")
    )


def _every(step: int, chunks: list[FloatArray]) -> FloatArray:
    firsts = np.cumsum([0, *map(len, chunks[:-1])])
    return np.concatenate(
        [each[-first % step :: step] for each, first in zip(chunks, firsts, strict=True)]
    )


class _Centroids(Part):
    """`offsets` are the centroids less the medians in `summary`."""

    def __init__(self, part: Part, summary: PartSummary, offsets: FloatArray) -> None:
        self._summary, self._offsets = summary._replace(has_rows=False), offsets
        super().__init__(offsets, part.target, part.threads)

    def summary(self) -> PartSummary:
        return self._summary

    def centroids(self, origin: FloatArray) -> FloatArray:
        return self._offsets + (self._summary.columns.medians - origin)
