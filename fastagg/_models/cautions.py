"""What a fit has to say about itself."""

from collections.abc import Sequence

from fastagg._models.fitter import Estimate
from fastagg._models.problem import Problem, Provenance
from fastagg._models.solver import Solution
from fastagg._utils.choices import STRATEGIES, sorts_labels
from fastagg._utils.errors import Message, counted, listed
from fastagg._utils.types import IndexArray

USELESS = Message(
    "this model is no better than a constant: the bags show no effect of the features that "
    "stands out from their noise. It takes more bags, less noise or other features.",
    "no-better-than-constant",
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


def linear_cautions(
    problem: Problem, fit: Estimate, was_chosen: bool, names: Sequence[str] | None
) -> list[Message]:
    cautions, solution, n_bags = [], fit.solution, problem.n_bags
    if was_chosen and fit.alpha:
        cautions.append(
            Message(
                f"{counted(n_bags, 'bag')} cannot determine all {fit.theta.size:,} parameters "
                f"well, so the fit has a penalty: alpha = {fit.alpha:.3g}. `alpha=0` forces none.",
                "penalty-chosen",
            )
        )
    if solution is not None:
        cautions += _rank_cautions(solution, names, len(problem.objective.origin), n_bags)
        if problem.n_terms == n_bags and not was_chosen:
            cautions += _size_cautions(solution, fit.freedom, n_bags)
    if not fit.converged and not (solution is not None and len(solution.divergent)):
        cautions.append(
            Message(
                "the fit did not converge. Raise `alpha` or leave it out, or drop columns.",
                "not-converged",
            )
        )
    return cautions


def _size_cautions(solution: Solution, freedom: float, n_bags: int) -> list[Message]:
    """With p parameters and m bags, the fit adds p / (m − p) times the variance of the noise."""
    n_parameters, rank = solution.basis.shape
    if freedom < 5 or n_bags >= 2 * freedom or rank == n_bags < n_parameters:
        return []  # In the last case the caution about rank says it.
    return [
        Message(
            f"there are only {n_bags:,} bags for {freedom:.0f} effective parameters, so the fit "
            "may predict worse than the mean does. Use more bags, drop columns, or raise `alpha`.",
            "few-bags",
        )
    ]


def _rank_cautions(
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
                "arbitrary. Leave `alpha` out, and check that the labels are not all equal.",
                "separation",
            )
        )
    return cautions


def doubt(problem: Problem, family: str, provenance: Provenance, fit: Estimate) -> str | None:
    """Why standard errors would be false precision, if they would."""
    loss, aggregated = problem.objective.loss, problem.n_bags < problem.n_rows
    rank = 0 if fit.solution is None else fit.solution.basis.shape[1]
    reasons = {
        "the fit has not converged": not fit.converged,
        f"they would take a matrix of all pairs of the {fit.theta.size:,} parameters": (
            fit.root is None and (problem.is_wide or not fit.alpha)
        ),
        "there are no more bags than parameters": problem.n_bags <= rank,
        "the bags depend on the labels": provenance.from_labels and aggregated,
        "the instance loss is biased on bags of several rows": loss == "instance" and aggregated,
        "the aggregate loss is biased for a GLM; the bag loss is not": (
            loss == "aggregate" and family != "gaussian" and aggregated
        ),
        "alpha makes the fit biased towards 0": fit.alpha > 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
