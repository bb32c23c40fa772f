"""PriorBoost (Javanmard, Fahrbach and Mirrokni, 2024): bags from earlier slices' releases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bagging.request import Request
from fastagg._bagging.sorted import exact_bags, random_bags
from fastagg._bagging.stages import Stage, staged_release
from fastagg._design.blocks import Blocks
from fastagg._design.dense import times
from fastagg._labels.label import Label
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release
from fastagg._models.block_passes import new_part
from fastagg._models.glm import GlmFitter
from fastagg._models.problem import Problem, Settings
from fastagg._models.target import Target
from fastagg._utils.choices import PRIORBOOST
from fastagg._utils.docstrings import documented
from fastagg._utils.types import FeaturesLike, IndexArray, Seed
from fastagg._utils.validation import as_count

_ALPHA = 1e-4  # On standardised columns. It only keeps a small slice's fit finite.


@documented
def priorboost(
    X: FeaturesLike,
    y: ArrayLike,
    *,
    min_size: int,
    rounds: int = 10,
    mode: str = "llp",
    family: str = "gaussian",
    privacy: Privacy | None = None,
    rng: Seed = None,
    within: ArrayLike | None = None,
    threads: int | None = None,
) -> Release:
    """Release the rows in `rounds` random slices, each bagged on what the one before revealed.

    The first slice gets random bags. Each later one gets the exact 1-D bags of the predictions of
    a model fitted, by the instance loss, to the last slice's release. Models see only released
    labels and slices are disjoint, so under `privacy` each slice has all of ε.

    Parameters
    ----------
    rounds : int
        How many slices. There are fewer if there are fewer bags.
    within : array_like of shape (n_rows,), optional
        A group for each row. No bag mixes groups.

    Returns
    -------
    Release
        The bags of all slices, and their labels.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> priorboost(X, X[:, 0], min_size=10, rng=0).bags.strategy
    'priorboost'
    """
    stager = partial(PriorBoost, family=family, rounds=as_count(rounds, "rounds"))
    asked = {"min_size": min_size, "within": within, "rng": rng, "threads": threads}
    return staged_release(PRIORBOOST, stager, X, y, mode, privacy, **asked)


@dataclass(frozen=True)
class PriorBoost:
    """A `Stager`."""

    label: Label
    mode: str
    family: str | None = None
    rounds: int = 10

    def deal(self, request: Request) -> tuple[IndexArray, IndexArray]:
        ids = random_bags(request)
        return ids, np.arange(ids.max() + 1) % self.rounds

    def bag(
        self, request: Request, rows: IndexArray, dealt: IndexArray, earlier: Sequence[Stage]
    ) -> IndexArray:
        if not earlier:
            return dealt
        last, X = earlier[-1], request.X[earlier[-1].rows]
        family = self.family or ("binomial" if self.label.values == (0, 1) else "gaussian")
        if family == "tweedie":  # Only the rows' order is wanted, and Poisson has the same link.
            family = "poisson"
        part = new_part(X, Target(last.bags, last.labels, self.mode), request.threads)
        problem = Problem.of(part.alone, Settings("instance", family, _ALPHA), self.label.privacy)
        units = None if isinstance(X, Blocks) else X.std(axis=0, dtype=np.float64)
        coef = GlmFitter(problem, units).solve(_ALPHA, needs_errors=False).theta[:-1, 0]
        stage = request.of_rows(rows)
        return exact_bags(times(stage.X, coef), stage)
