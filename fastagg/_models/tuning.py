"""Choosing the ridge penalty from bag labels alone, by how well it predicts held-out bags."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastagg._models.bag_loss import BagLoss
from fastagg._models.block_passes import new_part
from fastagg._models.exposure import of_rows
from fastagg._models.passes import Part
from fastagg._models.problem import Problem, Provenance, Settings
from fastagg._models.solver import Solver
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray

_N_FOLDS, _N_TICKETS = 5, 5000
_MOST_BAGS, _MOST_CELLS = 30_000, 2**24  # A larger release is sampled.
_TIE = 0.5  # Standard errors of the difference in loss, within which a larger alpha wins.

_Losses = Callable[[float], FloatArray]
"""From alpha to each bag's loss when it is held out."""


def best_alpha(problem: Problem, provenance: Provenance, units: FloatArray | None) -> float:
    if problem.n_bags < 2 * _N_FOLDS:
        raise InputError("`alpha=auto` needs at least 10 bags to hold some out. Give a number.")
    width = len(problem.objective.origin)
    stored = width * problem.n_rows if problem.counts is None else problem.counts.sum()
    share = min(1.0, max(_MOST_BAGS, 50 * width) / problem.n_bags, _MOST_CELLS / stored)
    sample = [part for found in problem.parts(partial(_sample, share)) for part in found]
    share = sum(part.bags.n_bags for part in sample) / problem.n_bags
    spreads = problem.columns.deviations / (1.0 if units is None else units)
    spreads = spreads[spreads > 0] if spreads.any() else np.ones(1)
    high, low = 30 * spreads.max() ** 2, 1e-7 * np.quantile(spreads, 0.1) ** 2
    exponents = np.arange(np.ceil(np.log10(high)), np.log10(max(low, 1e-30 * high)), -1.0)
    if problem.objective.family == "gaussian" and problem.objective.loss != "instance":
        losses = _leaving_one_out(sample, problem, units)
        tried = {e: losses(10**e) for whole in exponents for e in whole - np.arange(4) / 4}
    else:
        tried = _descending(_by_folds(sample, problem, provenance, units), exponents)
        share *= 1 - 1 / _N_FOLDS
    best = min(tried, key=lambda exponent: tried[exponent].sum())
    ties = [e for e in tried if e <= best + 0.5 and not _is_worse(tried[e], tried[best], _TIE)]
    # A prior is worth a fixed number of bags, so more bags want less alpha.
    return share * 10 ** float(max(ties, default=best))


def _is_worse(losses: FloatArray, best: FloatArray, errors: float) -> bool:
    excess = losses - best
    return not excess.sum() <= errors * excess.std() * len(excess) ** 0.5


def _descending(losses: _Losses, exponents: FloatArray) -> dict[float, FloatArray]:
    """By powers of ten until two are clearly worse than the best, and then by halves about it."""
    tried: dict[float, FloatArray] = {}
    for exponent in exponents:
        tried[exponent] = losses(10**exponent)
        best = min(tried, key=lambda each: tried[each].sum())
        if sum(e < best and _is_worse(tried[e], tried[best], 1.0) for e in tried) >= 2:
            break
    return tried | {best + step: losses(10 ** (best + step)) for step in (0.5, -0.5)}


def _sample(share: float, part: Part) -> list[Part]:
    return _some(part, part.bags._folds(_N_TICKETS) < share * _N_TICKETS)


def _some(part: Part, is_kept: np.typing.NDArray[np.bool_]) -> list[Part]:
    """A part of just these bags, if there are any."""
    if is_kept.all() or not is_kept.any():
        return [part] if is_kept.any() else []
    rows = np.flatnonzero(is_kept[part.bags.ids])
    X, bags = part.design.X[rows], part.bags._of_rows(rows)[0]
    return [new_part(X, bags, part.labels[is_kept], part.threads, of_rows(part.exposure, rows))]


def _leaving_one_out(sample: list[Part], problem: Problem, units: FloatArray | None) -> _Losses:
    """In closed form: a bag's residual, over 1 less its leverage."""
    objective = problem.objective
    tiles = [(part, tile) for part in sample for tile in part.bag_tiles()]
    centroids = np.vstack([part.centroids_of(objective.origin, tile) for part, tile in tiles])
    labels = np.concatenate([part.labels for part in sample])
    weights = np.concatenate([part.bags._weights(objective.by_size) for part in sample])
    weights /= weights.sum()
    if objective.intercept:
        centroids, labels = centroids - weights @ centroids, labels - weights @ labels
    roots = np.sqrt(weights)
    left, singular, _ = np.linalg.svd(
        centroids * roots[:, None] / (1.0 if units is None else units), full_matrices=False
    )
    labels, squares = labels * roots / (np.abs(labels).max() or 1.0), left**2

    def losses(alpha: float) -> FloatArray:
        kept = singular**2 / (singular**2 + alpha)
        leverages = squares @ kept + weights * objective.intercept
        return ((labels - left @ (kept * (labels @ left))) / np.maximum(1 - leverages, 1e-12)) ** 2

    return losses


def _by_folds(
    sample: list[Part], problem: Problem, provenance: Provenance, units: FloatArray | None
) -> _Losses:
    objective, folds = problem.objective, []
    settings = Settings(objective.loss, objective.family, intercept=objective.intercept)
    settings = replace(settings, weights="size" if objective.by_size else "equal")
    for fold in range(_N_FOLDS):
        masks = [(part, part.bags._folds(_N_TICKETS) % _N_FOLDS == fold) for part in sample]
        training = [some for part, mask in masks for some in _some(part, ~mask)]
        held = [some for part, mask in masks for some in _some(part, mask)]
        if training and held:
            trained = Problem.of(partial(_each, training), settings, provenance.privacy)
            folds.append((trained, [(part, _loss_of(part, settings, provenance)) for part in held]))

    def losses(alpha: float) -> FloatArray:
        found = []
        for trained, held in folds:
            theta = Solver(trained, trained.penalties(alpha, units)).solve().theta
            origin = trained.objective.origin
            found += [loss._by_bag(part.design.product(origin, theta)) for part, loss in held]
        return np.concatenate(found)

    return losses


def _each(parts: list[Part], task: Callable[[Part], Any]) -> list[Any]:
    return [task(part) for part in parts]


def _loss_of(part: Part, settings: Settings, provenance: Provenance) -> BagLoss:
    release = provenance.release(part.bags, part.labels)
    return BagLoss(release, settings.family, settings.loss, exposure=part.exposure)
