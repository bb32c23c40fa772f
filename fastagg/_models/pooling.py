"""Weights for bags whose labels have different amounts of noise.

A bag's label strays from its prediction by σ²/k + v, where k rows are averaged and v is the known
variance of its noise. So it counts for σ²/(σ² + kv) of a bag with none. σ² comes from a first fit.
The losses for classes and for the Tweedie family allow for noise by themselves.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastagg._models.linear import fit_parts
from fastagg._models.passes import Part, Parts, retargeted
from fastagg._models.predictor import Predictor
from fastagg._models.problem import NeedsRows, Problem, Provenance, Settings
from fastagg._models.target import Target
from fastagg._utils.types import FloatArray

_MOST_FITS = 3


def weighed(
    parts: Parts, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> Parts:
    """The same parts, with the weights that suit their noise."""
    if provenance.classes is not None or not settings.distribution.is_canonical:
        return parts
    settings = provenance.settled(settings)
    if not provenance.pooled:
        if provenance.privacy is None or provenance.noises_rows or settings.weights != "auto":
            return parts
        if not (problem := Problem.of(parts, settings, provenance.privacy)).is_uneven:
            return parts
        if not problem.has_rows:
            raise NeedsRows
    if (least := min(parts(_least_noise))) == np.inf:
        return parts
    spread = least
    for _ in range(_MOST_FITS):  # A fit with poor weights has noise of its own, which inflates σ².
        used = spread
        model = fit_parts(
            retargeted(parts, partial(_trusted, used)), settings, provenance, units=units
        )
        for _ in range(3):
            weight, total, squares = np.sum([*parts(partial(_moments, model, spread))], axis=0)
            # An estimate within its standard error of 0 would count the noisier bags for nothing.
            spread = max(total / weight, squares**0.5 / weight, 1e-6 * least)
        if spread > used / 3:
            break
    return retargeted(parts, partial(_trusted, spread))


def weighed_for_trees(
    part: Part, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> FloatArray | None:
    """Each bag's trust, by a first fit that is linear."""
    parts = weighed(part.alone, settings.linear, provenance, units)
    return next(iter(parts(lambda each: each.target.trust)))


def _least_noise(part: Part) -> float:
    noise = part.target.row_noise
    return float(noise.min(initial=np.inf, where=noise > 0))


def _trusted(spread: float, target: Target) -> Target:
    return replace(target, trust=spread / (spread + target.row_noise))


def _moments(model: Predictor, spread: float, part: Part) -> tuple[float, float, float]:
    """Σu, Σue and Σ(ue)², where e is a bag's own estimate of σ² and u its precision."""
    target, noise = part.target, part.target.row_noise
    misses = target.labels - target.mean_predictions(model._respond(part.design.X))
    precisions = (spread / (spread + noise)) ** 2
    terms = precisions * (misses**2 * (part.bags.sizes if target.mode == "llp" else 1) - noise)
    return float(precisions.sum()), float(terms.sum()), float(terms @ terms)
