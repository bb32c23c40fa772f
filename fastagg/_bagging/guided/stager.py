"""`guided`, and the stages in which it releases the rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bagging.guided.guide import Guide
from fastagg._bagging.make import built_in_bags
from fastagg._bagging.request import Request
from fastagg._bagging.sorted import random_bags
from fastagg._bagging.stages import Stage, staged_release
from fastagg._design.blocks import has_lists
from fastagg._labels.label import Label
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release
from fastagg._utils.choices import GUIDED
from fastagg._utils.docstrings import documented
from fastagg._utils.pairing import column_names
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FeaturesLike, IndexArray, Progress, Seed

_EARLY_SHARES = np.array([0.15, 0.4])
"""How much has gone out when each of the first two stages ends."""
_PILOTS_IN_A_LARGE_TABLE = 8


@documented
def guided(
    X: FeaturesLike,
    y: ArrayLike,
    *,
    min_size: int,
    mode: str = "llp",
    privacy: Privacy | None = None,
    within: ArrayLike | None = None,
    effort: str = "normal",
    rng: Seed = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Release:
    """Release labels in bags that suit trees and other models that are not linear.

    The rows go out in three stages. The labels that one stage has released show which columns
    matter, and the next is bagged mostly on those. Only released labels are read for that, so it
    costs no ε. Where it would gain little, the bags are those of `make_bags`.

    Parameters
    ----------
    within : array_like of shape (n_rows,), optional
        A group for each row. No bag mixes groups.

    Returns
    -------
    Release
        The bags of all stages, and their labels. Its `favoured` says which columns they follow.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(4000, 10))
    >>> released = guided(X, np.sin(3 * X[:, 7]), min_size=10, rng=0)
    >>> list(released.favoured)
    [7]
    """
    stagers: list[Guided] = []

    def stager_for(label: Label, mode: str) -> Guided:
        stagers.append(Guided(label, mode))
        return stagers[0]

    asked = {"min_size": min_size, "within": within, "effort": effort, "progress": progress}
    released = staged_release(
        GUIDED, stager_for, X, y, mode, privacy, rng=rng, threads=threads, **asked
    )
    names = None if has_lists(X) else column_names(X)
    released.__dict__["favoured"] = stagers[0].favoured(names or [])
    return released


@dataclass
class Guided:
    """A `Stager` that keeps its latest `guide`.

    A small table is dealt into stages in whole default bags. So without a guide it ends up in just
    those. A large one has early stages of a fixed size, and its other rows are bagged only once.
    """

    label: Label
    mode: str
    guide: Guide | None = None
    is_settled: bool = False
    """Whether a pilot has decided on the guide, so that these rows need no stages."""

    def deal(self, request: Request) -> tuple[IndexArray, IndexArray]:
        if self.is_settled:
            return self._bags(request), np.zeros(request.n_rows // request.min_size, np.int64)
        ids = random_bags(request) if _is_large(request) else built_in_bags(request, "whitened")
        n_bags = ids.max() + 1
        ends = _EARLY_SHARES * min(n_bags, pilot_rows(1))
        return ids, np.searchsorted(ends, request.rng.permutation(n_bags), "right")

    def bag(
        self, request: Request, rows: IndexArray, dealt: IndexArray, earlier: Sequence[Stage]
    ) -> IndexArray:
        is_large = _is_large(request)
        if earlier and request.min_size > 1:
            usual = (earlier[0].rows, earlier[0].bags.ids) if is_large else (rows, dealt)
            self.guide = Guide.of(request, earlier, *usual, _is_large(request, request.scale))
        if self.is_settled or (self.guide is None and not is_large):
            return dealt
        return self._bags(request.of_rows(rows))

    def settled(self) -> "Guided":
        """For the other partitions of a table, once this one has been its pilot."""
        return replace(self, is_settled=True)

    def favoured(self, names: Sequence[object]) -> dict[Any, float]:
        """The columns that make up 1% or more of the guide, and their shares, greatest first.

        `names` has one for each feature, and its last stands for any beyond it.
        """
        shares = defaultdict[Any, float](float)
        for place, share in ({} if self.guide is None else self.guide.favoured).items():
            shares[names[min(place, len(names) - 1)] if names else place] += share
        ranked = sorted(shares.items(), key=lambda each: -each[1])
        return {name: round(share, 2) for name, share in ranked if share >= 0.01}

    def _bags(self, request: Request) -> IndexArray:
        return (
            built_in_bags(request, "whitened") if self.guide is None else self.guide.bags(request)
        )


def pilot_rows(min_size: int) -> float:
    """The number of rows that fill the early stages. More would not improve the guide."""
    return min_size * thresholds().pilot_bags / _EARLY_SHARES[-1]


def _is_large(request: Request, scale: float = 1.0) -> bool:
    return request.n_rows * scale > _PILOTS_IN_A_LARGE_TABLE * pilot_rows(request.min_size)
