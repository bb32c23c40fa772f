"""From a release's parts to a linear model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastagg._models.cautions import USELESS, doubt, linear_cautions, pairing_cautions
from fastagg._models.fitter import Estimate
from fastagg._models.glm import GlmFitter
from fastagg._models.passes import Parts
from fastagg._models.penalty import Outcome, fitted
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Problem, Provenance, Settings
from fastagg._models.softmax import ClassCensus, SoftmaxFitter
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FloatArray


@serial_blas()
def fit_parts(
    parts: Parts,
    settings: Settings,
    provenance: Provenance,
    names: Sequence[str] | None = None,
    units: FloatArray | None = None,
) -> Predictor:
    """A linear `fit`, with cautions recorded but not issued. The penalty is on `coef * units`."""
    settings = provenance.settled(settings)
    fit = _one_label if provenance.classes is None else _classes
    problem, (estimate, is_useless) = fit(parts, settings, provenance, units)
    cautions = [USELESS] * is_useless
    if problem.n_bags < problem.n_rows:
        cautions += pairing_cautions(settings.loss, provenance.strategy)
    cautions += linear_cautions(problem, estimate, settings.alpha is None, names)
    reason = doubt(problem, settings.family, provenance, estimate)
    return Predictor(
        **_numbers(problem, estimate, provenance.classes is not None, reason is None),
        family=settings.family,
        power=settings.distribution.power,
        loss=settings.loss,
        mode=provenance.mode,
        alpha=float(estimate.alpha),
        n_rows=problem.n_rows,
        n_bags=problem.n_bags,
        converged=estimate.converged,
        feature_names=None if names is None else tuple(names),
        cautions=tuple(cautions),
        epsilon=provenance.epsilon,
        release_id=f"{problem.fingerprint:016x}",
        classes=provenance.classes,
        clipped_to=provenance.clipped_to,
        _doubt=reason,
        _is_useless=is_useless,
    )


def _one_label(
    parts: Parts, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> tuple[Problem, Outcome]:
    problem = Problem.of(parts, settings, provenance.privacy)
    return problem, fitted(GlmFitter(problem, units), settings.alpha, provenance.mode == "llp")


def _classes(
    parts: Parts, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> tuple[Problem, Outcome]:
    census, alpha = ClassCensus.of(parts, settings, provenance.privacy is not None), settings.alpha
    if len(census.present) == 2:
        # Each of the two has half of the difference between them, so half of its ridge in all.
        half = alpha if alpha is None or isinstance(alpha, str) else alpha / 2
        binomial = replace(settings, family="binomial", alpha=half)
        estimate, is_useless = _one_label(census.as_binomial(), binomial, provenance, units)[1]
        root = None if estimate.root is None else np.insert(estimate.root, 0, 0.0, axis=1)
        theta = np.insert(estimate.theta, 0, 0.0, axis=1)
        estimate = estimate._replace(theta=theta, root=root, alpha=2 * estimate.alpha)
    else:
        estimate, is_useless = fitted(SoftmaxFitter(census, units), alpha, provenance.mode == "llp")
    return census.problem, Outcome(census.for_all(estimate), is_useless)


@np.errstate(all="ignore")
def _numbers(problem: Problem, fit: Estimate, has_classes: bool, are_valid: bool) -> dict[str, Any]:
    """The coefficients, the intercept at 0, and their errors."""
    origin = problem.objective.origin
    spare = problem.n_bags - (0 if fit.solution is None else fit.solution.basis.shape[1])

    def split(values: FloatArray) -> tuple[FloatArray, FloatArray]:
        values = values if has_classes else values[:, 0]
        if not problem.objective.intercept:
            return values, np.zeros_like(values[0])
        return values[:-1], values[-1] - np.tensordot(origin, values[:-1], 1)

    unknown = np.full((*fit.theta.shape, 1), np.nan)
    coef, intercept = split(fit.theta)
    root, of_intercept = split(unknown if fit.root is None or spare <= 0 else fit.root)
    plain: Any = np.array if has_classes else float
    flat = root.reshape(coef.size, root.shape[-1])
    return {
        "coef": coef.copy(),
        "intercept": plain(intercept),
        "stderr": np.hypot.reduce(root, axis=-1),
        "intercept_stderr": plain(np.hypot.reduce(of_intercept, axis=-1)),
        "covariance": flat @ flat.T if are_valid else None,
        "_spare_bags": spare,
    }
