"""The mean prediction against the mean label, in groups of bags.

A group's interval comes from how its bags' labels scatter about their predictions, which includes
any privacy noise. Rare events need more: a group that had few by chance also shows too little
scatter. So, as in Wilson's interval, the variance grows with the mean that is being considered.
"""

from itertools import groupby
from typing import Any

import numpy as np

from fastagg._utils.errors import printable
from fastagg._utils.types import FloatArray, IndexArray

_CHANCES = "binomial", "multinomial"


def calibration(
    sizes: FloatArray,
    labels: FloatArray,
    predictions: FloatArray,
    noise: FloatArray,
    n_groups: int,
    family: str,
    power: float | None,
) -> list[dict[str, Any]]:
    """A line for all the bags, and one for each group that has any. Bags weigh by their rows."""
    given = sizes, labels, predictions, noise, family, power
    lines = [{"tenth": None} | line for line in _lines(np.zeros(len(sizes), np.int64), *given)]
    if n_groups:
        numbers, groups = np.unique(_groups(sizes, predictions, n_groups), return_inverse=True)
        pairs = zip(numbers.tolist(), _lines(groups, *given), strict=True)
        lines += [{"tenth": number + 1} | line for number, line in pairs]
    return lines


@np.errstate(all="ignore")
def _groups(sizes: FloatArray, predictions: FloatArray, n_groups: int) -> IndexArray:
    """Equal shares of the rows. Predictions that differ only by rounding stay together."""
    fractions, exponents = np.frexp(predictions)
    _, ranks = np.unique(np.ldexp(fractions.round(12), exponents), return_inverse=True)
    rows = np.bincount(ranks, sizes)
    return ((rows.cumsum() - rows / 2) * n_groups / rows.sum()).astype(np.int64)[ranks]


@np.errstate(all="ignore")
def _lines(
    groups: IndexArray,
    sizes: FloatArray,
    labels: FloatArray,
    predictions: FloatArray,
    noise: FloatArray,
    family: str,
    power: float | None,
) -> list[dict[str, Any]]:
    from scipy.special import stdtrit

    n_bags, n_rows = np.bincount(groups), np.bincount(groups, sizes)
    shares = sizes / n_rows[groups]
    observed, predicted = (np.bincount(groups, shares * each) for each in (labels, predictions))
    misses = labels - predictions - (observed - predicted)[groups]
    scatter = np.bincount(groups, (shares * misses) ** 2 / (1 - shares))
    known = np.bincount(groups, shares**2 * noise)
    variances = np.where(n_bags > 1, np.maximum(scatter, known), np.nan)
    t = stdtrit(np.maximum(1 / np.bincount(groups, shares**2) - 1, 1), 0.975)
    growths = _growths(variances - known, n_rows, observed, predicted, family, power)
    # Each margin d solves d² = t² (variance + growth · d).
    below, above = (t**2 * g / 2 + np.hypot(t**2 * g / 2, t * variances**0.5) for g in growths)
    if family != "gaussian" and not noise.any():  # Only noise takes labels out of their range.
        below = np.minimum(below, np.abs(observed))
        above = np.minimum(above, np.abs(1 - observed)) if family in _CHANCES else above
    return [
        {
            "bags": int(n_bags[group]),
            "rows": int(n_rows[group]),
            "mean_prediction": float(predicted[group]),
            "mean_label": float(mean),
            "interval": (float(mean - below[group]), float(mean + above[group])),
        }
        for group, mean in enumerate(observed)
    ]


def _growths(
    variances: FloatArray,
    n_rows: Any,
    observed: Any,
    predicted: Any,
    family: str,
    power: float | None,
) -> tuple[Any, Any]:
    """How fast the variance of each group's mean label grows as that mean falls, and as it rises.

    The family gives the variance's form, and all the groups together give its scale.
    """
    if family == "gaussian":
        return 0.0, 0.0
    level, room = np.maximum(observed, predicted), 1.0
    if is_chance := family in _CHANCES:
        level, room = np.minimum(level, 1), np.clip(1 - np.minimum(observed, predicted), 0, 1)
    rising = level ** ((power or 1) - 1) * room
    scale = np.nansum(variances * n_rows**2) / np.sum(n_rows * level * rising)
    scale = max(scale if np.isfinite(scale) else 0.0, 0.0 if power else 1.0)
    return is_chance * scale * level / n_rows, scale * rising / n_rows


def calibration_table(lines: list[dict[str, Any]]) -> list[str]:
    """The calibration as paragraphs of text, one for each class."""
    paragraphs = []
    for name, some in groupby(lines, lambda line: line["class"]):
        title = "Calibration" if name is None else f"Calibration of {printable(str(name))}"
        text = [
            f"{title}, with the bags in tenths by their mean prediction:",
            _row("tenth", "bags", "predicted", "mean label", "95% from", "to"),
        ]
        for line in some:
            predicted, (low, high) = line["mean_prediction"], line["interval"]
            numbers = (f"{each:.5g}" for each in (predicted, line["mean_label"], low, high))
            verdict = "  too high" if predicted > high else "  too low" if predicted < low else ""
            text.append(_row(line["tenth"] or "all", f"{line['bags']:,}", *numbers) + verdict)
        paragraphs.append("\n".join(text))
    if lines and not any(line["tenth"] for line in lines):
        paragraphs.append("There are no tenths, because these bags were made from labels.")
    return paragraphs


def _row(first: object, *cells: str) -> str:
    return f"{first:<5}" + "".join(cell.rjust(12) for cell in cells)
