"""Whether a column of totals holds sums, means, shares or percentages, where that is plain."""

import re

import numpy as np

from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import BoolArray, FloatArray

FEW = 0.25
"""Up to this share of the totals, those that are unlike the rest are taken for mistakes."""
_NAMES = {
    "percent": r"%|pct|per ?cent|percentage|prozent",
    "other": r"median|index|ratio|std|sd|max|min|per (?!capita|head|person)\w+",
    "mean": r"mean|avg|average|per (capita|head|person)|mittelwert|moyenne|promedio",
    "share": r"shares?|rates?|prop|proportions?|frac|fractions?",
    "sum": r"sums?|totals?|counts?|n|num|number",
}
"""The first that a name has among its words decides, so `mean_total` is a mean."""


def _named(name: str) -> str | None:
    words = " ".join(re.findall(r"%|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    found = (kind for kind in _NAMES if re.search(rf"(?i)(^| )({_NAMES[kind]})( |$)", words))
    return next(found, None)


def kind_of_classes(
    names: list[str], figures: FloatArray, sums: FloatArray, counts: FloatArray
) -> str:
    """`sums` and `counts` are of the lines with no intervals. A wrong guess fails later."""
    named = set(map(_named, names))
    if figures.min() < 0 or figures.max() > 100:
        return "sum"
    if figures.max() <= 1 and ((figures % 1).any() or "share" in named):
        return "share"
    make_100 = (np.abs(sums - 100) <= 2).all() and not (sums == counts).all()
    return "percent" if "percent" in named or make_100 else "sum"


def kind_of_column(
    name: str, values: FloatArray, counts: FloatArray, hides_small: bool, family: str | None
) -> str:
    """`values` has a figure for each group. `hides_small` is whether some are cells such as <5."""

    def mostly(holds: BoolArray) -> bool:
        return bool(holds.mean() >= 1 - FEW)

    named, is_whole, growth = _named(name), values % 1 == 0, _growth(values, counts)
    is_unit = (values >= 0) & (values <= 1)
    if named == "percent":
        if mostly((values >= 0) & (values <= 100)) and values.max() > 1:
            return "percent"
    elif named == "share" and mostly(is_unit):
        return "share"
    elif is_unit.all() and not is_whole.all():
        if named in (None, "mean") and growth != "grows":
            return "share"
    elif named == "mean":
        if growth != "grows":
            return "mean"
    elif named in (None, "sum"):
        are_events = mostly(is_whole) and family == "poisson"
        are_cases = mostly(is_whole & (values <= counts)) and mostly(values >= -counts)
        is_likely = named == "sum" or are_cases or (counts == 1).all()  # One row is its own mean.
        if growth == "grows" or are_events or hides_small or (is_likely and growth != "flat"):
            return "sum"
    elif growth == "grows":  # A name such as `shares` or `sales_per_town` misleads.
        return "sum"
    why = ", and they do not grow with the size of the group as sums do" * (growth == "flat")
    raise InputError(
        f"it is not plain what {quoted(name)} holds: its figures run from {values.min():,.6g} to "
        f"{values.max():,.6g}{why}. Say which with `total_is=sum`, `total_is=mean`, "
        "`total_is=share` or `total_is=percent`. Divide a rate per 1,000 by 1,000 first."
    )


def _growth(values: FloatArray, counts: FloatArray) -> str | None:
    """Sums grow in step with the size of their group and means do not, if sizes differ enough.

    With both in units of their means, the slope of one on the other is near 1 or near 0.
    """
    if len(values) < 5 or not np.ptp(counts) or not values.mean():
        return None
    x, y = counts / counts.mean() - 1, values / values.mean() - 1
    slope = x @ y / (x @ x)
    residuals = y - slope * x
    plain, robust = (
        residuals @ residuals / (x @ x),
        np.mean((x * residuals) ** 2) * (len(x) / (x @ x)) ** 2,
    )
    error = np.sqrt(max(plain, robust) / (len(x) - 2))
    if slope > 0.6 and slope - 2 * error > 0.25:
        return "grows"
    return "flat" if slope < 0.3 and slope + 4 * error < 1 else None
