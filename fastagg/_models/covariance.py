"""The robust (sandwich) covariance H⁻¹ (Σ gᵦgᵦᵀ) H⁻¹, in which each bag is a cluster.

A fit leans towards each bag by that bag's leverage h, so its residual is divided by 1 − h (HC3).
Where there are very many bags, or their rows are the terms, the mean leverage serves (HC1).
"""

from functools import partial

import numpy as np

from fastagg._design.dense import gram_of
from fastagg._design.matrix import fused_bag_sums
from fastagg._models.block_passes import BlockPart
from fastagg._models.passes import Objective, Part, row_tiles
from fastagg._models.solver import Solution, Solver
from fastagg._utils.threads import parallel_sum
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray


@np.errstate(all="ignore")
def covariance_root(solver: Solver, solution: Solution) -> FloatArray:
    """R (p, rank), such that R Rᵀ is the parameters' covariance."""
    basis, in_basis = solution.basis, solution.in_basis
    problem, rank = solver.problem, basis.shape[1]
    is_small = problem.n_bags * len(basis) <= thresholds().leverage_cells
    if is_small and problem.n_terms == problem.n_bags:
        found = solver.parts(partial(_corrected_squares, solver.objective, solution))
        middle, unseen, squares = (np.sum(each, axis=0) for each in zip(*found, strict=True))
        middle = middle + unseen * squares / max(problem.n_bags - rank, 1)
    else:
        task = partial(
            _gradient_gram, solver.objective, solution.theta, basis if in_basis else None
        )
        middle = np.sum(list(solver.parts(task)), axis=0) * widening(problem.n_bags, rank)
        middle = middle if in_basis else basis.T @ middle @ basis
    if not np.isfinite(middle).all():
        return np.full_like(basis, np.nan)
    values, vectors = np.linalg.eigh(middle)
    return basis @ solution.inverse_hessian @ (vectors * np.sqrt(np.maximum(values, 0)))


def widening(n_bags: int, rank: int) -> float:
    """1 / (1 − h) at the mean leverage."""
    return n_bags / max(n_bags - rank, 1)


@np.errstate(all="ignore")
def _corrected_squares(
    objective: Objective, solution: Solution, part: Part
) -> tuple[FloatArray, FloatArray, float]:
    """Σ gᵦgᵦᵀ in the basis; the same at residuals of 1 for bags that the fit passes through,
    whose own say nothing; and the sum of the squared residuals."""
    terms, tiles = part.terms(objective, solution.theta)
    rows = np.vstack([terms(tile)[0] for tile in tiles])
    slopes, residuals = rows[:, :-1] @ solution.basis, rows[:, -1]
    spare = 1 - np.sum((slopes @ solution.inverse_hessian) * slopes, axis=1)
    is_seen = spare > 1e-6
    gradients, others = (
        slopes * np.where(is_seen, residuals / spare, 0.0)[:, None],
        slopes[~is_seen],
    )
    return gradients.T @ gradients, others.T @ others, float(residuals @ residuals)


def _gradient_gram(
    objective: Objective, theta: FloatArray, basis: FloatArray | None, part: Part
) -> FloatArray:
    """Σ gᵦgᵦᵀ over the bags' gradients, (p, p): the middle term of the robust covariance."""
    if isinstance(part, BlockPart):
        return part.gradient_gram(objective, theta, basis)
    terms, tiles = part.terms(objective, theta, gradients=True)
    sums, bags, code = None, part.bags, objective.family.code
    is_by_row = objective.loss == "instance" and bags.n_bags < len(bags.ids)
    is_weighed = part.target.exposure is not None or part.target.trust is not None
    if is_by_row and (is_weighed or not objective.family.is_canonical):
        sums = np.zeros((bags.n_bags, len(theta) + 1))
        for tile in tiles:
            np.add.at(sums, bags.ids[tile], terms(tile)[0])
        tiles = row_tiles(*sums.shape)
    elif is_by_row:
        # These errors describe a biased fit, and are not worth a second full pass over X.
        shift = max(0, (bags.n_bags // thresholds().covariance_bags).bit_length() - 1)
        sums = fused_bag_sums(
            part.design,
            objective.origin,
            part.target.labels,
            bags,
            part.threads,
            theta,
            code,
            shift,
        )
        sums *= np.sqrt(bags.n_bags / len(sums))
        tiles = row_tiles(*sums.shape)

    @np.errstate(all="ignore")
    def task(tile: slice) -> FloatArray:
        gradients = terms(tile)[0] if sums is None else sums[tile]
        if basis is None:
            return gram_of(gradients)[: len(theta), : len(theta)]
        return gram_of(gradients[:, : len(theta)] @ basis)

    return parallel_sum(task, tiles, part.threads)
