"""The search for a penalty, by how well each predicts the labels of held-out bags.

A penalty that is chosen on few, noisy bags is itself noisy, and too little costs far more than too
much. So the search walks down from the constant model, stops once held-out bags get worse, and
takes the largest penalty that is within a standard error of the best, or more on few bags.

A penalty stands for a prior, which is worth a fixed number of bags. So a fold or a sample of the
bags gets the same ridge as the whole would, and not the same share of its loss.
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller

import numpy as np

from fastagg._design.blocks import Blocks
from fastagg._models.block_passes import BlockPart
from fastagg._models.fitter import Fitter
from fastagg._models.iterative import Axes, by_lbfgs
from fastagg._models.passes import Part, at_hand
from fastagg._models.problem import NeedsRows
from fastagg._utils.threads import available_cores, parallel_map
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import BoolArray, FloatArray

FEWEST_BAGS = 10
"""With fewer bags than this, none can be held out."""

_N_FOLDS, _N_TICKETS = 5, 2**20
_FEW, _ENOUGH_HELD_OUT = 40, 10_000  # Bags.
_SLACK = 0.05
"""Bags that are noisy, or fewer than the dense columns, cannot show that a GLM is too sure of
single rows. So it forgoes this share of its gain."""
_TOLERANCE = 0.03  # Of what one parameter explains of pure noise.

_Losses = Callable[[float], FloatArray]
"""From alpha to each bag's loss when it is held out."""


class Search:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter, problem = fitter, fitter.problem
        if not problem.has_rows:
            raise NeedsRows
        width = len(problem.objective.origin)
        stored = width * problem.n_rows if problem.counts is None else problem.counts.sum()
        share = max(thresholds().search_cells / max(stored, 1), 5 * FEWEST_BAGS / problem.n_bags)
        self.n_tickets = int(np.ceil(min(share, 1.0) * _N_TICKETS))
        self.sample = [each for each in fitter.parts(partial(_sample, self.n_tickets)) if each]
        self.n_bags = sum(part.bags.n_bags for part in self.sample)
        self.geometry, self.penalties = fitter.geometry(at_hand(self.sample)), fitter.penalties(1.0)
        self.columns = Axes.of_columns(problem, self.geometry, self.penalties)
        used = (self.columns.data > 0) & (self.penalties > 0)
        strengths = self.columns.data[used] / self.penalties[used] * fitter.curvatures.mean()
        self.strengths = strengths if used.any() else np.ones(1)
        """For each column, the alpha that would halve its coefficient."""

    @property
    def strongest(self) -> float:
        """The power of ten that leaves a constant model."""
        total = 100 * self.strengths.sum() * _N_TICKETS / self.n_tickets
        return float(10 ** np.ceil(np.log10(total)))

    def without_holding_out(self) -> float:
        """A prior that is worth as many bags as there are columns."""
        alpha = np.median(self.strengths) * len(self.strengths) / self.n_bags
        return float(10 ** (np.round(2 * np.log10(alpha)) / 2))

    def best(self) -> float:
        problem, objective = self.fitter.problem, self.fitter.problem.objective
        work = self.n_bags * objective.n_parameters**2
        is_gaussian = objective.is_linear and self.fitter.start.shape[1] == 1
        is_linear = is_gaussian and objective.loss != "instance" and not problem.is_wide
        is_closed = is_linear and work <= thresholds().most_closed_form_work
        losses = self._leaving_one_out() if is_closed else self._by_folds()
        first = np.ceil(np.log10(3 * self.strengths.max()))
        weak = np.quantile(self.strengths, 0.1)
        exponents = np.arange(
            first, max(np.log10(1e-7 * weak), first - 30), -1 / (2 + 2 * is_closed)
        )

        tried = {self.strongest: losses(self.strongest)}
        best, misses = self.strongest, 0
        is_short = problem.counts is None and objective.n_parameters > problem.n_bags
        is_blind = problem.mean_noise > 0 or is_short
        slack = _SLACK * (is_blind and not is_gaussian)
        for alpha in (10**exponents).tolist():
            tried[alpha] = losses(alpha)
            found, least = tried[alpha], tried[best]
            if found.sum() < least.sum():
                best, misses = alpha, 0
                gain = tried[self.strongest].sum() - found.sum()
                if (
                    alpha < weak
                    and least.sum() - found.sum() < 1e-3 * least.std() + slack * gain / 8
                ):
                    break
            # While the penalty still holds most columns at 0, a worse loss may come from a
            # single column of pure noise, so only a much worse one ends the search.
            elif alpha < np.median(self.strengths):
                misses += 1 + _is_worse(found, least, 1.0)
            else:
                misses += 4 * _is_worse(found, least, 4.0)
            if misses >= 3 and not is_closed:
                break
        # On few bags the best of many tries is partly luck, so the margin is wider. If only a
        # sample was judged, it is narrowed to what all the bags would give.
        n_judged = len(tried[best])
        errors = (1 + (_FEW / n_judged) ** 0.5) * (n_judged / problem.n_bags) ** 0.5
        enough = tried[best].sum() + slack * (tried[self.strongest].sum() - tried[best].sum())
        return max(
            alpha
            for alpha, found in tried.items()
            if found.sum() <= enough or not _is_worse(found, tried[best], errors)
        )

    def _leaving_one_out(self) -> _Losses:
        """In closed form: a bag's residual, over 1 less its leverage."""
        objective, targets = self.fitter.problem.objective, [part.target for part in self.sample]
        tiles = [(part, tile) for part in self.sample for tile in part.bag_tiles()]
        centroids = np.vstack([part.centroids_of(objective.origin, tile) for part, tile in tiles])
        labels = np.concatenate([target.labels for target in targets])
        weights = np.concatenate([target.weights(objective.by_size) for target in targets])
        shares = weights / weights.sum() * objective.intercept
        centroids, labels = centroids - shares @ centroids, labels - shares @ labels
        roots, scales = np.sqrt(weights), np.sqrt(self.penalties[: centroids.shape[1]])
        left, singular, _ = np.linalg.svd(centroids * roots[:, None] / scales, full_matrices=False)
        labels, squares = labels * roots / (np.abs(labels).max() or 1.0), left**2

        def losses(alpha: float) -> FloatArray:
            kept = singular**2 / (singular**2 + alpha)
            spare = np.maximum(1 - squares @ kept - shares, 1e-12)
            return ((labels - left @ (kept * (labels @ left))) / spare) ** 2

        return losses

    def _by_folds(self) -> _Losses:
        """Each fold's fit starts where it ended at the last alpha."""
        fitter, axes = self.fitter, self._axes()
        folds = [part.bags._folds(_N_TICKETS) * _N_FOLDS // self.n_tickets for part in self.sample]
        n_judges = min(_N_FOLDS, -(-_ENOUGH_HELD_OUT * _N_FOLDS // self.n_bags))
        thetas = [fitter.start] * n_judges
        tolerance = _TOLERANCE * fitter.scatter()[0] / fitter.problem.n_bags
        for part in self.sample:
            part.threads = max(1, available_cores() // n_judges)

        def judged(alpha: float, fold: int) -> FloatArray:
            pairs: list[tuple[Part, BoolArray]] = [
                (part, each == fold) for part, each in zip(self.sample, folds, strict=True)
            ]
            training = at_hand(
                [part.aimed_at(fitter.to_train_on(part.target).only(~held)) for part, held in pairs]
            )
            theta = thetas[fold] = by_lbfgs(fitter, training, axes, alpha, thetas[fold], tolerance)[
                0
            ]
            return np.concatenate([fitter.passes.by_bag(theta, part)[held] for part, held in pairs])

        def losses(alpha: float) -> FloatArray:
            found = parallel_map(partial(judged, alpha), range(n_judges), available_cores())
            return np.concatenate(found)

        return losses

    def _axes(self) -> Axes:
        problem = self.fitter.problem
        if problem.is_wide:
            return self.columns
        alpha = float(np.median(self.strengths) / self.fitter.curvatures.mean())
        gram = sum(self.geometry(methodcaller("gram", problem.objective, problem.start, None)))
        hessian = np.asarray(gram)[:-1, :-1] + np.diag(alpha * self.penalties)
        scales = np.sqrt(hessian.diagonal())
        values, vectors = np.linalg.eigh(hessian / np.outer(scales, scales))
        basis = vectors / np.sqrt(np.maximum(values, 1e-14)) / scales[:, None]
        return Axes.of_basis(basis, self.penalties, alpha)


@np.errstate(all="ignore")
def _is_worse(losses: FloatArray, best: FloatArray, errors: float) -> bool:
    """By so many standard errors of the difference."""
    excess = losses - best
    return not excess.sum() <= errors * excess.std() * len(excess) ** 0.5 < np.inf


def _sample(n_tickets: int, part: Part) -> Part | None:
    """The bags that hold the first tickets, which are the same however the rows are ordered."""
    bags, X = part.bags, part.design.X
    is_kept = bags._folds(_N_TICKETS) < n_tickets
    if not is_kept.any():
        return None
    if isinstance(X, Blocks) and is_kept.all():
        return BlockPart(X, part.target, part.threads)
    rows = bags._order[np.repeat(is_kept, bags.sizes)]
    blocks = X[rows] if isinstance(X, Blocks) else Blocks.of_numbers(part.design.rows(rows))
    return BlockPart(blocks, part.target.of_rows(rows), part.threads)
