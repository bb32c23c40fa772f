"""From a release's parts to a linear model, with all that should be said about the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastagg._models.covariance import covariance_root
from fastagg._models.iterative import IterativeSolver
from fastagg._models.passes import Parts
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Problem, Provenance, Settings
from fastagg._models.softmax import SoftmaxSolver
from fastagg._models.solver import Solution, Solver
from fastagg._models.tuning import best_alpha
from fastagg._utils.choices import STRATEGIES, sorts_labels
from fastagg._utils.errors import InputError, Message, counted, listed
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FloatArray, IndexArray

_NOT_CONVERGED = Message(
    "the fit did not converge. Raise `alpha`, use more bags, or drop columns.", "not-converged"
)


def fit_parts(
    parts: Parts,
    settings: Settings,
    provenance: Provenance,
    names: Sequence[str] | None = None,
    units: FloatArray | None = None,
) -> Predictor:
    """A linear `fit`, with cautions recorded but not issued. The penalty is on `coef * units`."""
    settings = provenance.settled(settings)
    with serial_blas():
        estimator = _one_label if provenance.classes is None else _softmax
        problem, estimate = estimator(parts, settings, provenance, names, units)

    origin, is_aggregated = problem.objective.origin, problem.n_bags < problem.n_rows
    coef, zero = estimate.theta[: len(origin)], np.zeros_like(estimate.theta[0])
    plain: Any = float if provenance.classes is None else np.array
    return Predictor(
        coef=coef,
        intercept=plain(estimate.theta[-1] - origin @ coef if settings.intercept else zero),
        stderr=estimate.stderr[: len(coef)],
        intercept_stderr=plain(estimate.stderr[-1] if settings.intercept else zero),
        family=settings.family,
        loss=settings.loss,
        mode=provenance.mode,
        alpha=float(estimate.alpha),
        n_rows=problem.n_rows,
        n_bags=problem.n_bags,
        converged=estimate.converged,
        feature_names=None if names is None else tuple(names),
        cautions=(
            *(pairing_cautions(settings.loss, provenance.strategy) if is_aggregated else ()),
            *estimate.cautions,
        ),
        epsilon=provenance.epsilon,
        release_id=f"{problem.fingerprint:016x}",
        classes=provenance.classes,
        _doubt=_doubt(settings, provenance, estimate, is_aggregated),
    )


def coefficients(problem: Problem, alpha: float, units: FloatArray | None) -> FloatArray:
    """Just those, by whichever solver suits."""
    penalties = problem.penalties(alpha, units)
    if problem.is_wide:
        theta = IterativeSolver(problem.parts, problem.objective, problem.start).solve(penalties)[0]
    else:
        theta = Solver(problem, penalties).solve().theta
    return theta[: len(penalties)]


class _Estimate(NamedTuple):
    theta: FloatArray
    stderr: FloatArray
    """Of the coefficients, and then of any intercept at 0."""
    alpha: float
    converged: bool
    cautions: list[Message]
    no_stderr: str | None
    """Why `stderr` is NaN, if it is."""


def _one_label(
    parts: Parts,
    settings: Settings,
    provenance: Provenance,
    names: Sequence[str] | None,
    units: FloatArray | None,
) -> tuple[Problem, _Estimate]:
    problem, alpha = Problem.of(parts, settings, provenance.privacy), settings.alpha
    if problem.is_wide or (problem.is_underdetermined and alpha in (0, "auto")):
        return problem, _iterated(problem, alpha, units)
    alpha = best_alpha(problem, provenance, units) if isinstance(alpha, str) else alpha
    return problem, _factorised(problem, alpha, units, names)


def _softmax(
    parts: Parts,
    settings: Settings,
    provenance: Provenance,
    names: Sequence[str] | None,
    units: FloatArray | None,
) -> tuple[Problem, _Estimate]:
    solver, start, cautions = SoftmaxSolver(parts, settings, provenance, units), None, []
    problem, alpha = solver.problem, settings.alpha
    if isinstance(alpha, str):
        alpha, start = solver.search()
    elif not alpha and solver.is_underdetermined and problem.n_bags >= 10:
        alpha, start = solver.search()
        cautions.append(_chosen_penalty(problem, alpha))
    theta, stderr, converged, solution = solver.solve(alpha, start)
    no_stderr = None if solver.is_direct else f"there are as many as {theta.size:,} parameters"
    if solution is not None:
        solution = replace(solution, converged=converged)
        cautions += _solver_cautions(solution, names, len(problem.objective.origin), problem.n_bags)
        if problem.n_bags <= solution.basis.shape[1]:
            no_stderr = "there are no more bags than parameters"
    elif not converged:
        cautions.append(_NOT_CONVERGED)
    return problem, _Estimate(theta, stderr, alpha, converged, cautions, no_stderr)


def _chosen_penalty(problem: Problem, alpha: float) -> Message:
    return Message(
        f"{counted(problem.n_bags, 'bag')} cannot determine each of {problem.n_sparse:,} "
        f"levels, so a penalty was chosen on held-out bags: alpha = {alpha:.3g}. "
        "`alpha=` overrides this.",
        "penalty-chosen",
    )


def _factorised(
    problem: Problem, alpha: float, units: FloatArray | None, names: Sequence[str] | None
) -> _Estimate:
    solver = Solver(problem, problem.penalties(alpha, units))
    solution, objective, n_bags = solver.solve(), problem.objective, problem.n_bags
    rank, root = solution.basis.shape[1], covariance_root(solver, solution)
    root *= np.sqrt(n_bags / (n_bags - rank)) if n_bags > rank else np.nan
    if objective.intercept:
        root[-1] -= objective.origin @ root[:-1]
    cautions = _solver_cautions(solution, names, len(objective.origin), n_bags)
    if objective.loss != "instance" or n_bags == problem.n_rows:
        cautions += _size_cautions(solver, n_bags)
    no_stderr = None if n_bags > rank else "there are no more bags than parameters"
    stderr = np.hypot.reduce(root, axis=1)
    return _Estimate(solution.theta, stderr, alpha, solution.converged, cautions, no_stderr)


def _iterated(problem: Problem, alpha: float | str, units: FloatArray | None) -> _Estimate:
    solver, start, cautions = (
        IterativeSolver(problem.parts, problem.objective, problem.start),
        None,
        [],
    )
    if not np.isfinite(solver.variances).all():
        list(problem.parts(lambda part: part.design.require_finite()))
        raise InputError("X has values too large to square. Rescale its columns.")
    if isinstance(alpha, str):
        alpha, start = solver.search(problem.penalties(1.0, units))
    elif not alpha and problem.is_underdetermined:
        alpha, start = solver.search(problem.penalties(1.0, units))
        cautions.append(_chosen_penalty(problem, alpha))
    theta, converged = solver.solve(problem.penalties(alpha, units), start)
    cautions += [] if converged else [_NOT_CONVERGED]
    no_stderr = f"they would take a matrix of all pairs of the {len(theta):,} parameters"
    stderr = np.full(len(theta), np.nan)
    return _Estimate(
        theta, stderr, alpha, converged, cautions, no_stderr if problem.is_wide else None
    )


def pairing_cautions(loss: str, strategy: str) -> list[Message]:
    if sorts_labels(strategy) and loss != "instance":
        return [
            Message(
                f"the {loss} loss is badly biased on bags sorted on labels (strategy "
                f'"{strategy}"). Use `loss=instance`, which is what "auto" picks.',
                "unsuited-loss",
            )
        ]
    if strategy in STRATEGIES and not sorts_labels(strategy) and loss == "instance":
        return [
            Message(
                f"the instance loss shrinks the coefficients towards 0 on bags that are not sorted "
                f'on labels (strategy "{strategy}"). Use `loss=bag`, which is what "auto" picks.',
                "unsuited-loss",
            )
        ]
    return []


def _size_cautions(solver: Solver, n_bags: int) -> list[Message]:
    """With p parameters and m bags, the fit adds p / (m − p) times the variance of the noise."""
    freedom = solver.degrees_of_freedom
    n_parameters, rank = solver.basis.shape
    if freedom < 5 or n_bags >= 2 * freedom or rank == n_bags < n_parameters:
        return []  # In the last case the caution about rank says it.
    return [
        Message(
            f"there are only {n_bags:,} bags for {freedom:.0f} effective parameters, so the fit "
            "may predict worse than the mean does. Use more bags, drop columns, or raise `alpha`.",
            "few-bags",
        )
    ]


def _solver_cautions(
    solution: Solution, names: Sequence[str] | None, n_coef: int, n_bags: int
) -> list[Message]:
    def named(parameters: IndexArray) -> str:
        columns = parameters[parameters < n_coef].tolist()
        shown = (
            listed(columns).replace('"', "") if names is None else listed(names[c] for c in columns)
        )
        if not columns:
            return "the intercept"
        intercept = " and the intercept" if len(columns) < len(parameters) else ""
        return f"{'columns' if len(columns) > 1 else 'column'} {shown}{intercept}"

    cautions = []
    n_parameters, rank = solution.basis.shape
    if rank < n_parameters:
        few = f" (there are only {counted(n_bags, 'bag')})" if n_bags < n_parameters else ""
        cautions.append(
            Message(
                f"the fit has rank {rank} for {n_parameters} parameters{few}: the data does not "
                f"determine {named(solution.undetermined)}. This is the minimum-norm solution. "
                "Drop redundant columns, use more bags, or set `alpha` above 0.",
                "rank-deficient",
            )
        )
    if len(solution.divergent):
        cautions.append(
            Message(
                f"separation: the loss keeps falling as the coefficients of "
                f"{named(solution.divergent)} grow, so the fit has not converged and those are "
                "arbitrary. Set `alpha` above 0, and check that the labels are not all equal.",
                "separation",
            )
        )
    elif not solution.converged:
        cautions.append(_NOT_CONVERGED)
    return cautions


def _doubt(
    settings: Settings, provenance: Provenance, fit: _Estimate, aggregated: bool
) -> str | None:
    """Why standard errors would be false precision, if they would."""
    loss = settings.loss
    reasons = {
        "the fit has not converged": not fit.converged,
        fit.no_stderr: fit.no_stderr is not None,
        "the bags depend on the labels": provenance.from_labels and aggregated,
        "the instance loss is biased on bags of several rows": loss == "instance" and aggregated,
        "the aggregate loss is biased for a GLM; the bag loss is not": (
            loss == "aggregate" and settings.family != "gaussian" and aggregated
        ),
        "alpha makes the fit biased towards 0": fit.alpha > 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
