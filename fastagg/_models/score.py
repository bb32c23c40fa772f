"""How much of a release's bag labels some predictions explain."""

from collections.abc import Iterable
from typing import Any, Self, TypeAlias

import numpy as np

from fastagg._utils.html import Displayed
from fastagg._utils.types import FloatArray, IndexArray

ScoredBags: TypeAlias = tuple[Any, IndexArray, FloatArray, FloatArray, FloatArray]
"""A release's bags: their keys, sizes, labels, mean predictions and variances of noise."""


class Score(Displayed, float):
    """The share of the bag labels' variance that a model explains, with privacy noise taken out.

    It is a float. It tells how well bags' means are predicted, and not how well single rows are.

    Parameters
    ----------
    value : float
        1 is all, and 0 is what the mean label explains.
    interval : (float, float)
        A 95% interval, for other bags like these.
    """

    interval: tuple[float, float]

    def __new__(cls, value: float, interval: tuple[float, float] = (np.nan, np.nan)) -> Self:
        score = super().__new__(cls, value)
        score.interval = interval
        return score

    def __repr__(self) -> str:
        return f"{self:.4f} (95% from {self.interval[0]:.4f} to {self.interval[1]:.4f})"


def stacked_for_score(labels: FloatArray, means: FloatArray, noise: FloatArray) -> FloatArray:
    return np.stack([labels, means, np.broadcast_to(noise, labels.T.shape).T])


def explained(found: Iterable[FloatArray]) -> Score:
    """From arrays (3, m) of bags' labels, mean predictions and variances of noise.

    A further axis holds classes, over which squared errors are added.
    """
    labels, predictions, noise = np.hstack(list(found))
    unit = float(np.ptp(labels)) or 1.0
    missed, total = (((labels - each) / unit) ** 2 for each in (predictions, labels.mean(axis=0)))
    noise = noise / unit / unit
    missed, total = missed - noise, total - noise * (1 - 1 / len(labels))
    missed, total = (each.reshape(len(labels), -1).sum(axis=1) for each in (missed, total))
    if total.mean() <= 2 * total.std() / len(total) ** 0.5 * noise.any() or len(labels) < 3:
        return Score(np.nan)
    ratio = float(missed.mean() / total.mean())
    margin = float(1.96 * np.std(missed - ratio * total, ddof=1) / total.mean() / len(total) ** 0.5)
    return Score(1 - ratio, (1 - ratio - margin, 1 - ratio + margin))
