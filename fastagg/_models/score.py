"""How much of a release's bag labels some predictions explain, and their calibration."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastagg._labels.classes import Classes
from fastagg._models.calibration import calibration, calibration_table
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
    from_labels: bool
    """Whether the labels had a say in the bags."""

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
        return cls(
            bags.keys, bags.sizes, target.labels, means, noise, exposure, bags._depend_on_labels
        )


class Score(Displayed, float):
    """The share of the bag labels' variance that a model explains, with privacy noise taken out.

    It is a float. It tells how well bags' means are predicted, and not how well single rows are.

    Parameters
    ----------
    value : float
        1 is all, and 0 is what a constant explains: the mean label, or with an exposure one rate.
    interval : (float, float)
        A 95% interval, for other bags like these.
    calibration : list of dict
        The mean prediction against the mean label: for all bags, and then for each tenth of the
        rows, from the bags with the lowest mean prediction to those with the highest. The keys are
        "class" (or None), "tenth" (1 to 10, or None for all bags), "bags", "rows",
        "mean_prediction", "mean_label" and "interval". That is a 95% interval for the mean label,
        which allows for any noise. Where the model is calibrated, it holds the mean prediction.

        Bags with equal predictions share a tenth, so some tenths may be absent. Bags that were
        made from labels have no tenths, because even the true model would seem wrong in them.
    """

    interval: tuple[float, float]
    calibration: list[dict[str, Any]]

    def __new__(
        cls,
        value: float,
        interval: tuple[float, float] = (np.nan, np.nan),
        calibration: Sequence[dict[str, Any]] = (),
    ) -> Self:
        score = super().__new__(cls, value)
        score.interval, score.calibration = interval, list(calibration)
        return score

    def __repr__(self) -> str:
        return f"{self:.4f} (95% from {self.interval[0]:.4f} to {self.interval[1]:.4f})"

    def summary(self) -> str:
        """Describe the score and the calibration.

        Returns
        -------
        str
            A sentence and a table, as `fastagg score` prints them.
        """
        sentence = f"Share of the bag labels' variance explained: {self}."
        return "\n\n".join([sentence, *calibration_table(self.calibration)])


def explained(
    found: Sequence[ScoredBags],
    family: str = "gaussian",
    classes: Classes | None = None,
    power: float | None = None,
) -> Score:
    """The score of these releases together, for a model of this family, classes and power."""
    columns = map(np.concatenate, zip(*(each[1:6] for each in found), strict=True))
    sizes, labels, predictions, noise, exposure = (each.reshape(len(each), -1) for each in columns)
    n_groups = 0 if any(each.from_labels for each in found) else 10
    lines = [
        {"class": name} | line
        for name, y, m in zip(classes or [None], labels.T, predictions.T, strict=False)
        for line in calibration(sizes[:, 0], y, m, noise[:, 0], n_groups, family, power)
    ]
    return Score(*_share(labels, predictions, noise, exposure), lines)


def _share(
    labels: FloatArray, predictions: FloatArray, noise: FloatArray, exposure: FloatArray
) -> tuple[float, tuple[float, float]]:
    """Against one mean for all rows, or one rate. Squared errors are added over classes."""
    unit, constant = float(np.ptp(labels)) or 1.0, labels.mean(axis=0) * exposure / exposure.mean()
    missed, total = (((labels - each) / unit) ** 2 for each in (predictions, constant))
    noise = noise / unit / unit
    missed, total = missed - noise, total - noise * (1 - 1 / len(labels))
    missed, total = (each.sum(axis=1) for each in (missed, total))
    if total.mean() <= 2 * total.std() / len(total) ** 0.5 * noise.any() or len(labels) < 3:
        return np.nan, (np.nan, np.nan)
    ratio = float(missed.mean() / total.mean())
    margin = float(1.96 * np.std(missed - ratio * total, ddof=1) / total.mean() / len(total) ** 0.5)
    return 1 - ratio, (1 - ratio - margin, 1 - ratio + margin)
