"""`fit`: from a release to a model, with everything that should be said about the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags import GIVEN
from fastagg._design.dense import sample_rows
from fastagg._design.novelty import SAMPLED_ROWS
from fastagg._models.covariance import covariance_root
from fastagg._models.families import FAMILY
from fastagg._models.model import Model
from fastagg._models.passes import Objective, Part, Parts
from fastagg._models.solver import Solution, Solver
from fastagg._privacy.guarantee import Privacy
from fastagg._release import Release, as_release
from fastagg._utils.choices import FAMILIES, LOSSES, STRATEGIES, WEIGHTS, sorts_labels
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, Message, counted, listed, warn
from fastagg._utils.pairing import column_names, shared_index
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_choice, as_matrix, as_real, as_threads, require_rows


@dataclass(frozen=True)
class Settings:
    """The choices of whoever fits."""

    loss: str = "auto"
    family: str = "gaussian"
    alpha: float = 0.0
    intercept: bool = True
    weights: str = "equal"

    def __post_init__(self) -> None:
        as_choice(self.loss, "loss", ("auto", *LOSSES))
        as_choice(self.family, "family", FAMILIES)
        as_choice(self.weights, "weights", WEIGHTS)
        as_real(self.alpha, "alpha", least=0.0)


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
    X: ArrayLike,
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
    X is read a chunk at a time and never copied whole.

    Parameters
    ----------
    X : array_like of shape (n_rows, n_features)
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
    release, threads, features = as_release(release), as_threads(threads), as_matrix(X)
    part = whole(features, release, threads)
    shared_index(bags=release.bags, X=X)
    names = column_names(X)
    names = names if names and len(set(names)) == features.shape[1] else None
    model = fit_parts(part.alone, settings, Provenance.of(release), names)
    sample = sample_rows(features, SAMPLED_ROWS)
    return warn_about(replace(model, _ranges=np.stack([sample.min(axis=0), sample.max(axis=0)])))


def whole(X: ArrayLike, release: Release, threads: int) -> Part:
    features = as_matrix(X)
    require_rows("X", len(features), "the release", len(release.bags.ids))
    return Part(features, release.bags, release.labels, threads)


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
    loss = settings.loss
    if loss == "auto":
        loss = "instance" if sorts_labels(source.strategy) else "bag"
    with serial_blas():
        solver, n_rows, n_bags = make_solver(parts, settings, loss, source.privacy, units)
        solution = solver.solve()
        root, origin = covariance_root(solver, solution), solver.objective.origin

    coef, rank = solution.theta[: len(origin)], solution.basis.shape[1]
    root = root * (np.sqrt(n_bags / (n_bags - rank)) if n_bags > rank else np.nan)
    intercept = intercept_stderr = 0.0
    if settings.intercept:
        intercept = float(solution.theta[-1] - origin @ coef)
        intercept_stderr = float(np.hypot.reduce(root[-1] - origin @ root[:-1]))
    aggregated = n_bags < n_rows
    return Model(
        coef=coef,
        intercept=intercept,
        stderr=np.hypot.reduce(root[: len(coef)], axis=1),
        intercept_stderr=intercept_stderr,
        family=settings.family,
        loss=loss,
        mode=source.mode,
        alpha=float(settings.alpha),
        n_rows=n_rows,
        n_bags=n_bags,
        converged=solution.converged,
        feature_names=None if names is None else tuple(names),
        cautions=_messages(
            *(_pairing_cautions(loss, source.strategy) if aggregated else ()),
            *_solver_cautions(solution, names, len(coef), n_bags),
            *(() if loss == "instance" and aggregated else _size_cautions(solver, n_bags)),
        ),
        _doubt=_doubt(settings, loss, source, solution, aggregated, n_bags > rank),
    )


def make_solver(
    parts: Parts,
    settings: Settings,
    loss: str,
    privacy: Privacy | None = None,
    units: FloatArray | None = None,
) -> tuple[Solver, int, int]:
    """The solver for `loss`, and the numbers of rows and of bags."""
    summaries = list(parts(Part.summary))
    n_rows, n_bags, by_row, by_bag = map(sum, zip(*(each[:4] for each in summaries), strict=True))
    by_size = loss == "instance" or settings.weights == "size"
    weight, mean_label = (n_rows, by_row / n_rows) if by_size else (n_bags, by_bag / n_bags)
    low, high = FAMILY[settings.family].limits
    if privacy is None and not low - 0.5 <= mean_label <= high + 0.5:
        raise InputError(
            f"the bag labels average {mean_label:g}, but {settings.family} labels lie between "
            f"{low} and {high}. Rescale them, or use `family=gaussian`."
        )

    columns = max(summaries, key=lambda summary: summary.n_rows).columns
    origin = columns.medians if settings.intercept else np.zeros_like(columns.medians)
    objective = Objective(loss, settings.family, by_size, bool(settings.intercept), origin)
    penalties = np.zeros(objective.n_parameters)
    if settings.alpha:
        penalties[: len(origin)] = settings.alpha * weight * (1.0 if units is None else units**2)
    solver = Solver(parts, objective, penalties, weight, mean_label, columns, n_rows / n_bags)
    return solver, n_rows, n_bags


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
        cautions.append("the fit did not converge. Raise `alpha`, use more bags, or drop columns.")
    return cautions


def _doubt(
    settings: Settings,
    loss: str,
    source: Provenance,
    solution: Solution,
    aggregated: bool,
    enough_bags: bool,
) -> str | None:
    """Why standard errors would be false precision, if they would."""
    reasons = {
        "the fit has not converged": not solution.converged,
        "there are no more bags than parameters": not enough_bags,
        "the bags depend on the labels": source.from_labels and aggregated,
        "the instance loss is biased on bags of several rows": loss == "instance" and aggregated,
        "the aggregate loss is biased for a GLM; the bag loss is not": (
            loss == "aggregate" and settings.family != "gaussian" and aggregated
        ),
        "alpha makes the fit biased towards 0": settings.alpha > 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
