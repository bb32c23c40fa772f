"""Whether a fit has a penalty, when its user has not named one."""

from typing import NamedTuple

from fastagg._models.evidence import Evidence
from fastagg._models.fitter import Estimate, Fitter
from fastagg._models.tuning import FEWEST_BAGS, Search
from fastagg._utils.errors import InputError


class Outcome(NamedTuple):
    estimate: Estimate
    is_useless: bool = False
    """Whether it was found to be no better than a constant."""


def fitted(fitter: Fitter, alpha: float | str | None, is_averaged: bool) -> Outcome:
    """`is_averaged` says that a label is the mean of its bag's rows."""
    problem = fitter.problem
    if not (alpha is None or isinstance(alpha, str)):
        return Outcome(fitter.solve(float(alpha)))
    can_hold_out = problem.n_bags >= FEWEST_BAGS
    if alpha is not None and not can_hold_out:
        raise InputError(
            f"`alpha=auto` needs at least {FEWEST_BAGS} bags to hold some out. Give a number."
        )
    if problem.is_at_an_end:  # The labels show no event to learn from.
        return Outcome(Estimate(fitter.start, Search(fitter).strongest, True), True)
    if alpha is None and (exact := _exact(fitter, can_hold_out, is_averaged)) is not None:
        return exact
    search = Search(fitter)
    alpha = search.best() if can_hold_out else search.without_holding_out()
    while not (estimate := fitter.solve(alpha, needs_errors=False)).converged:
        if alpha >= search.strongest:
            return Outcome(Estimate(fitter.start, alpha, True), True)
        alpha *= 10
    return Outcome(estimate, alpha >= search.strongest)


def _exact(fitter: Fitter, can_hold_out: bool, is_averaged: bool) -> Outcome | None:
    """The unpenalised fit, if the bags determine it well. Most others are seen after one pass."""
    problem = fitter.problem
    if fitter.has_rare_levels:
        return None
    evidence = Evidence(fitter, is_averaged)
    # A handful of exact bags are too few to judge by, so they only have to be enough.
    is_judged = can_hold_out or problem.mean_noise > 0
    is_enough = problem.n_terms >= len(fitter.start) or problem.n_terms > evidence.rank
    if not (evidence.supports() if is_judged else is_enough):
        return None
    estimate = fitter.solve(0.0, is_hopeful=evidence.supports if is_judged else lambda _: True)
    if not estimate.converged:
        return None
    return Outcome(estimate, is_judged and not evidence.beats_constant)
