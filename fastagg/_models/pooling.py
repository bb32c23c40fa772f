"""Weights for bags that come from releases with different amounts of noise.

A bag's label strays from its prediction by σ²/k + v, where k rows are averaged and v is the known
variance of its noise. So it counts for σ²/(σ² + kv) of a bag with none. σ² comes from a first fit.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastagg._bags import Bags
from fastagg._labels.aggregation import bag_means
from fastagg._models.linear import fit_parts
from fastagg._models.passes import Part, Parts
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Provenance, Settings
from fastagg._utils.types import FloatArray

RELEASE_SHIFT = 40
"""A pooled bag's key is its release's number, shifted by so many bits, plus its own id."""

_MOST_FITS = 3


def with_noise(bags: Bags, provenances: Sequence[Provenance], unit: float) -> Bags:
    """Pooled bags that know their noise, for labels that have been divided by `unit`."""
    starts = np.searchsorted(bags.keys >> RELEASE_SHIFT, np.arange(1, len(provenances)))
    pieces = zip(provenances, np.split(bags.sizes, starts), strict=True)
    noise = np.concatenate([provenance.noise(sizes) for provenance, sizes in pieces if len(sizes)])
    return replace(bags, _noise=noise / unit**2)


def weighed(
    parts: Parts, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> Parts:
    """Parts whose bags know their noise, with the weights that suit it."""
    if (
        not provenance.pooled or provenance.classes is not None
    ):  # The loss for classes allows for noise.
        return parts
    if (least := min(parts(partial(_least_noise, provenance.mode)))) == np.inf:
        return parts
    spread = least
    for _ in range(_MOST_FITS):  # A fit with poor weights has noise of its own, which inflates σ².
        used = spread
        model = fit_parts(
            partial(_run, parts, provenance.mode, used), settings, provenance, units=units
        )
        for _ in range(3):
            weight, total, squares = np.sum([*parts(partial(_moments, model, spread))], axis=0)
            # An estimate within its standard error of 0 would count the noisier bags for nothing.
            spread = max(total / weight, squares**0.5 / weight, 1e-6 * least)
        if spread > used / 3:
            break
    return partial(_run, parts, provenance.mode, spread)


def weighed_bags(
    part: Part, bags: Bags, settings: Settings, provenance: Provenance, units: FloatArray | None
) -> Bags:
    """For trees, by a first fit that is linear."""
    parts = weighed(part.alone, Settings(settings.loss, settings.family), provenance, units)
    return next(iter(parts(lambda each: replace(bags, _trust=each.bags._trust))))


def _averaged(bags: Bags, mode: str) -> Any:
    return bags.sizes if mode == "llp" else 1


def _row_noise(bags: Bags, mode: str) -> FloatArray:
    """kv for each bag."""
    return np.asarray(bags._noise * _averaged(bags, mode))


def _least_noise(mode: str, part: Part) -> float:
    noise = _row_noise(part.bags, mode)
    return float(noise.min(initial=np.inf, where=noise > 0))


def _run(parts: Parts, mode: str, spread: float, task: Callable[[Part], Any]) -> Any:
    return parts(partial(_with_trust, mode, spread, task))


def _with_trust(mode: str, spread: float, task: Callable[[Part], Any], part: Part) -> Any:
    part.bags = copy(part.bags)  # Which, unlike `replace`, keeps the order of its rows.
    part.bags.__dict__["_trust"] = spread / (spread + _row_noise(part.bags, mode))
    return task(part)


def _moments(model: Predictor, spread: float, part: Part) -> tuple[float, float, float]:
    """Σu, Σue and Σ(ue)², where e is a bag's own estimate of σ² and u its precision."""
    bags, predictions = part.bags, model._respond(part.design.X)
    means = bag_means(predictions if part.exposure is None else predictions * part.exposure, bags)
    noise = _row_noise(bags, model.mode)
    precisions = (spread / (spread + noise)) ** 2
    terms = precisions * ((part.labels - means) ** 2 * _averaged(bags, model.mode) - noise)
    return float(precisions.sum()), float(terms.sum()), float(terms @ terms)
