"""`fit`: from a release to a model, with everything that should be said about the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastagg._bags import GIVEN
from fastagg._design.blocks import Blocks, Features, as_features
from fastagg._design.dense import sample_rows
from fastagg._design.novelty import SAMPLED_ROWS
from fastagg._models.block_passes import new_part
from fastagg._models.covariance import covariance_root
from fastagg._models.iterative import IterativeSolver
from fastagg._models.model import Model
from fastagg._models.passes import Part, Parts
from fastagg._models.problem import Problem, Settings
from fastagg._models.solver import Solution, Solver
from fastagg._privacy.guarantee import Privacy
from fastagg._release import Release, as_release
from fastagg._utils.choices import STRATEGIES, sorts_labels
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, Message, counted, listed, warn
from fastagg._utils.pairing import column_names, shared_index
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FeaturesLike, FloatArray, IndexArray
from fastagg._utils.validation import as_threads, require_rows

_NOT_CONVERGED = "the fit did not converge. Raise `alpha`, use more bags, or drop columns."


@dataclass(frozen=True)
class Provenance:
    """What is known of how a release was made."""

    mode: str
    strategy: str = GIVEN
    from_labels: bool = False
    privacy: Privacy | None = None

    @classmethod
    def of(cls, release: Release) -> "Provenance":
        bags = release.bags
        return cls(release.mode, bags.strategy, bags._depend_on_labels, release.privacy)


@documented
def fit(
    X: FeaturesLike,
    release: Release,
    *,
    loss: str = "auto",
    family: str = "gaussian",
    alpha: float = 0.0,
    intercept: bool = True,
    weights: str = "equal",
    threads: int | None = None,
) -> Model:
    """Minimise the mean deviance of the bag labels plus `alpha * ‖coef‖²`.

    A linear fit is in closed form and a GLM takes one pass a step, at O(n d²) or less a pass.
    X is read a chunk at a time and never copied whole. A sparse X stays sparse: past about 1,000
    columns it is fitted by L-BFGS, with a penalty if the bags cannot determine them all.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (n_rows, n_features)
        The features of the release's rows, in the order of `release.bags.ids`.

    Returns
    -------
    Model
        A model of single rows.

    Warns
    -----
    FastaggWarning
        On a loss that does not suit the bags, indexes that disagree, too few bags, rank
        deficiency, separation or non-convergence.

    Examples
    --------
    >>> from fastagg import Bags
    >>> model = fit([0, 2, 4, 6], Release(Bags.from_ids([0, 0, 1, 1]), [3, 11]))
    >>> model.predict([10]).round(6).tolist()
    [21.0]
    """
    settings = Settings(loss, family, alpha, intercept, weights)
    release, threads, features = as_release(release), as_threads(threads), as_features(X)
    part = whole(features, release, threads)
    shared_index(bags=release.bags, X=X)
    names = column_names(X)
    names = names if names and len(set(names)) == features.shape[1] else None
    model = fit_parts(part.alone, settings, Provenance.of(release), names)
    if not isinstance(features, Blocks):
        sample = sample_rows(features, SAMPLED_ROWS)
        model = replace(model, _ranges=np.stack([sample.min(axis=0), sample.max(axis=0)]))
    return warn_about(model)


def whole(X: Features, release: Release, threads: int) -> Part:
    require_rows("X", len(X), "the release", len(release.bags.ids))
    return new_part(X, release.bags, release.labels, threads)


def warn_about(model: Model) -> Model:
    for caution in model.cautions:
        warn(caution)
    return model


def fit_parts(
    parts: Parts,
    settings: Settings,
    source: Provenance,
    names: Sequence[str] | None = None,
    units: FloatArray | None = None,
) -> Model:
    """`fit`, with cautions recorded but not issued. The penalty is on `coef * units`."""
    if settings.loss == "auto":
        settings = replace(settings, loss="instance" if sorts_labels(source.strategy) else "bag")
    with serial_blas():
        problem = Problem.of(parts, settings, source.privacy)
        if problem.is_wide or (problem.is_underdetermined and not settings.alpha):
            estimate = _iterated(problem, settings.alpha, units)
        else:
            estimate = _factorised(problem, settings.alpha, units, names)

    origin, is_aggregated = problem.objective.origin, problem.n_bags < problem.n_rows
    coef = estimate.theta[: len(origin)]
    return Model(
        coef=coef,
        intercept=float(estimate.theta[-1] - origin @ coef) if settings.intercept else 0.0,
        stderr=estimate.stderr[: len(coef)],
        intercept_stderr=float(estimate.stderr[-1]) if settings.intercept else 0.0,
        family=settings.family,
        loss=settings.loss,
        mode=source.mode,
        alpha=float(estimate.alpha),
        n_rows=problem.n_rows,
        n_bags=problem.n_bags,
        converged=estimate.converged,
        feature_names=None if names is None else tuple(names),
        cautions=_messages(
            *(_pairing_cautions(settings.loss, source.strategy) if is_aggregated else ()),
            *estimate.cautions,
        ),
        _doubt=_doubt(settings, source, estimate, is_aggregated),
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
    cautions: list[str]
    no_stderr: str | None
    """Why `stderr` is NaN, if it is."""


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


def _iterated(problem: Problem, alpha: float, units: FloatArray | None) -> _Estimate:
    solver, start, cautions = (
        IterativeSolver(problem.parts, problem.objective, problem.start),
        None,
        [],
    )
    if not np.isfinite(solver.variances).all():
        list(problem.parts(lambda part: part.design.require_finite()))
        raise InputError("X has values too large to square. Rescale its columns.")
    if not alpha and problem.is_underdetermined:
        alpha, start = solver.search(problem.penalties(1.0, units))
        cautions.append(
            f"{counted(problem.n_bags, 'bag')} cannot determine each of {problem.n_sparse:,} "
            f"levels, so a penalty was chosen on held-out bags: alpha = {alpha:.3g}. "
            "`alpha=` overrides this."
        )
    theta, converged = solver.solve(problem.penalties(alpha, units), start)
    cautions += [] if converged else [_NOT_CONVERGED]
    no_stderr = f"they would take a matrix of all pairs of the {len(theta):,} parameters"
    stderr = np.full(len(theta), np.nan)
    return _Estimate(
        theta, stderr, alpha, converged, cautions, no_stderr if problem.is_wide else None
    )


def _messages(*texts: str) -> tuple[str, ...]:
    return tuple(map(Message, texts))


def _pairing_cautions(loss: str, strategy: str) -> list[str]:
    if sorts_labels(strategy) and loss != "instance":
        return [
            f'the {loss} loss is badly biased on bags sorted on labels (strategy "{strategy}"). '
            'Use `loss=instance`, which is what "auto" picks.'
        ]
    if strategy in STRATEGIES and not sorts_labels(strategy) and loss == "instance":
        return [
            f"the instance loss shrinks the coefficients towards 0 on bags that are not sorted on "
            f'labels (strategy "{strategy}"). Use `loss=bag`, which is what "auto" picks.'
        ]
    return []


def _size_cautions(solver: Solver, n_bags: int) -> list[str]:
    """With p parameters and m bags, the fit adds p / (m − p) times the variance of the noise."""
    freedom = solver.degrees_of_freedom
    n_parameters, rank = solver.basis.shape
    if freedom < 5 or n_bags >= 2 * freedom or rank == n_bags < n_parameters:
        return []  # In the last case the caution about rank says it.
    return [
        f"there are only {n_bags:,} bags for {freedom:.0f} effective parameters, so the fit may "
        "predict worse than the mean does. Use more bags, drop columns, or raise `alpha`."
    ]


def _solver_cautions(
    solution: Solution, names: Sequence[str] | None, n_coef: int, n_bags: int
) -> list[str]:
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
            f"the fit has rank {rank} for {n_parameters} parameters{few}: the data does not "
            f"determine {named(solution.undetermined)}. This is the minimum-norm solution. "
            "Drop redundant columns, use more bags, or set `alpha` above 0."
        )
    if len(solution.divergent):
        cautions.append(
            f"separation: the loss keeps falling as the coefficients of "
            f"{named(solution.divergent)} grow, so the fit has not converged and those are "
            "arbitrary. Set `alpha` above 0, and check that the labels are not all equal."
        )
    elif not solution.converged:
        cautions.append(_NOT_CONVERGED)
    return cautions


def _doubt(settings: Settings, source: Provenance, fit: _Estimate, aggregated: bool) -> str | None:
    """Why standard errors would be false precision, if they would."""
    loss = settings.loss
    reasons = {
        "the fit has not converged": not fit.converged,
        fit.no_stderr: fit.no_stderr is not None,
        "the bags depend on the labels": source.from_labels and aggregated,
        "the instance loss is biased on bags of several rows": loss == "instance" and aggregated,
        "the aggregate loss is biased for a GLM; the bag loss is not": (
            loss == "aggregate" and settings.family != "gaussian" and aggregated
        ),
        "alpha makes the fit biased towards 0": fit.alpha > 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
