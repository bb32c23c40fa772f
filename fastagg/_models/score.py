"""How much of a release's bag labels some predictions explain."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from fastagg._models.target import Target
from fastagg._utils.html import Displayed
from fastagg._utils.types import FloatArray, IndexArray


class ScoredBags(NamedTuple):
    """Some bags of a release. Labels and predictions may have a second axis, for classes."""

    keys: Any
    sizes: IndexArray
    labels: FloatArray
    predictions: FloatArray
    noise: FloatArray
    exposure: FloatArray
    """The mean of each bag's rows, or 1."""

    @classmethod
    def of(cls, target: Target, predictions: FloatArray) -> "ScoredBags":
        """From the rows' predictions, which are rates if there is an exposure."""
        bags, means, ones = (
            target.bags,
            target.mean_predictions(predictions),
            np.ones(len(target.labels)),
        )
        noise = 0 * ones if target.noise is None else target.noise
        exposure = ones if target.bag_exposure is None else target.bag_exposure
        return cls(bags.keys, bags.sizes, target.labels, means, noise, exposure)


class Score(Displayed, float):
    """The share of the bag labels' variance that a model explains, with privacy noise taken out.

    It is a float. It tells how well bags' means are predicted, and not how well single rows are.

    Parameters
    ----------
    value : float
        1 is all, and 0 is what a constant explains: the mean label, or with an exposure one rate.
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


def explained(found: Iterable[ScoredBags]) -> Score:
    """Against one mean for all rows, or one rate. Squared errors are added over classes."""
    columns = map(np.concatenate, zip(*(each[2:] for each in found), strict=True))
    labels, predictions, noise, exposure = (each.reshape(len(each), -1) for each in columns)
    unit, constant = float(np.ptp(labels)) or 1.0, labels.mean(axis=0) * exposure / exposure.mean()
    missed, total = (((labels - each) / unit) ** 2 for each in (predictions, constant))
    noise = noise / unit / unit
    missed, total = missed - noise, total - noise * (1 - 1 / len(labels))
    missed, total = (each.sum(axis=1) for each in (missed, total))
    if total.mean() <= 2 * total.std() / len(total) ** 0.5 * noise.any() or len(labels) < 3:
        return Score(np.nan)
    ratio = float(missed.mean() / total.mean())
    margin = float(1.96 * np.std(missed - ratio * total, ddof=1) / total.mean() / len(total) ** 0.5)
    return Score(1 - ratio, (1 - ratio - margin, 1 - ratio + margin))
