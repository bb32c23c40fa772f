"""From a table of totals to a label for each group of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastagg._columns.frames import Batch
from fastagg._io.reading import ReadPlan
from fastagg._models.censoring import Intervals
from fastagg._models.families import MULTINOMIAL
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.specs import Totals
from fastagg._workflows.totals.lines import Lines
from fastagg._workflows.totals.matching import RowGroups
from fastagg._workflows.totals.meaning import FEW, kind_of_classes, kind_of_column

_ROUNDING = 0.006  # Of one class's share, as when percentages are whole.
_AS = {"sum": "sums", "mean": "means", "share": "shares", "percent": "percentages"}


@dataclass(frozen=True)
class Groups:
    places: IndexArray
    """Which of the rows' groups have a total."""
    totals: Intervals
    classes: list[str]
    """The columns of totals, if there are several."""


def labelled_groups(
    rows: RowGroups,
    batch: Batch,
    reading: ReadPlan,
    options: Totals,
    family: str | None,
    dates: str | None,
) -> Groups:
    lines = _Meant(rows, batch, reading, options, dates)
    lines.leave_out_the_unusable()
    kind = lines.kind(family) if options.total_is == "auto" else options.total_is
    if len(lines.names) > 1:
        return Groups(lines.places, lines.class_shares(kind, family), lines.names)
    totals = lines.one_column(kind, family, options.total_is == "auto")
    return Groups(lines.places, totals, [])


class _Meant(Lines):
    """Those lines, with what their figures say of each group's labels."""

    @property
    def _figures(self) -> FloatArray:
        """All the numbers that were written."""
        ends = np.append(self.low, self.high)
        return _as_written(ends[np.isfinite(ends)])

    @property
    def _values(self) -> FloatArray:
        """A figure for each line of a single column: its number, or an end of its interval."""
        return _as_written(np.where(np.isinf(self.low), self.high, self.low)[:, 0])

    def kind(self, family: str | None) -> str:
        if self.is_percent:
            return "percent"
        if len(self.names) == 1:
            hides_small = bool(((self.low < self.high) & (self.high <= 20) & (self.high > 1)).any())
            return kind_of_column(self.names[0], self._values, self.counts, hides_small, family)
        is_exact = (self.low == self.high).all(axis=1)
        sums = self.low[is_exact].sum(axis=1)
        return kind_of_classes(self.names, self._figures, sums, self.counts[is_exact])

    def _intervals(self, kind: str) -> tuple[FloatArray, FloatArray]:
        """The intervals of the sums. Where a table shows its zeros, "<5" is not one of them."""
        low, high, figures = self.low, self.high, self._figures
        is_interval, is_whole = low < high, kind == "sum" and not (figures % 1).any()
        if figures.min() >= 0:
            least = 1.0 if is_whole and ((low == 0) & (high == 0)).any() else 0.0
            low = np.where(np.isinf(low), np.where(high >= least, least, 0.0), low)
        if is_whole:
            low, high = np.ceil(low), np.floor(high)
        if (is_empty := (low > high).any(axis=1)).any():
            raise InputError(
                f"no total fits the cell of {self.group(is_empty.argmax())}. Correct it."
            )
        if is_interval.all() and (low.max(axis=0) <= high.min(axis=0)).all():
            raise InputError(
                "every total is an interval and they all overlap, so they tell no group from "
                "another. Use totals of larger groups."
            )
        if is_interval.any():
            line, column = np.argwhere(is_interval)[0]
            warn(
                "intervals",
                f"took {counted(int(is_interval.sum()), 'total')} as intervals, such as "
                f"{self.cell(line, column)} for {low[line, column]:g} to {high[line, column]:g}.",
            )
        factors = {"sum": 1.0, "percent": self.counts[:, None] / 100}.get(
            kind, self.counts[:, None]
        )
        return low * factors, high * factors

    def one_column(self, kind: str, family: str | None, is_guess: bool) -> Intervals:
        (low, high), counts = self._intervals(kind), self.counts[:, None]
        is_whole, name = not (self._figures % 1).any(), quoted(self.names[0])
        is_outside = (high < 0) | (low > counts * (1 + 1e-9))
        fits = not is_outside.any() and (is_whole if kind == "sum" else kind != "mean")
        told = [f"{name} is read as {_AS[kind]} (`total_is=` overrides this)"] if is_guess else []
        if kind == "sum" and not self.count:
            told.append("each group is taken to have all of its rows (else pass `count=`)")
        if family is None:
            if not fits and kind != "mean":
                self._require_no_odd_ones(is_outside[:, 0], kind)
            family = "binomial" if fits else "gaussian"
            why = "whole and between 0 and the counts" if kind == "sum" else "parts of a whole"
            told.append(
                f"the totals are {why}, so the family is binomial (`family=` overrides this)"
                if fits
                else "the family is gaussian (for counts of events, use `family=poisson`)"
            )
        impossible = {"binomial": is_outside, "poisson": high < 0, "tweedie": high < 0}
        is_bad = impossible.get(family, low > high)
        if is_bad.any():
            line = int(is_bad.argmax())
            raise InputError(
                f"{name} is {self.cell(line)} for {self.group(line)}, of {counts[line, 0]:,.10g} "
                f"in all, which the {family} family cannot give. Correct it, or check `count=`, "
                "`total_is=` and `family=`."
            )
        if told:
            warn("totals-read", "; ".join(told) + ".")
        if family != "gaussian":
            low = np.maximum(low, 0)
        if family == "binomial":
            low, high = np.minimum(low, counts), np.minimum(high, counts)
        return Intervals(low, high, self.counts, family)

    def _require_no_odd_ones(self, is_outside: Any, kind: str) -> None:
        """A few mistakes, or one code such as -1, must not change the family of all the rest."""
        values = self._values
        is_odd = is_outside | ((values % 1 != 0) & (kind == "sum"))
        is_one_code = len(set(values[is_odd])) == 1 and values.min() < 0 and not is_odd.all()
        if is_odd.any() and (is_odd.sum() <= max(1, FEW * len(values)) or is_one_code):
            line = int(is_odd.argmax())
            raise InputError(
                f"{quoted(self.names[0])} is {self.cell(line)} for {self.group(line)}, of "
                f"{self.counts[line]:,.10g} in all. That cannot be a part of the group, as the "
                f"totals of {counted(int((~is_odd).sum()), 'other group')} are. Correct it, name "
                "it with `missing=` if it stands for a withheld total, or choose `family=poisson` "
                "or `family=gaussian`."
            )

    def class_shares(self, kind: str, family: str | None) -> Intervals:
        if family not in (None, MULTINOMIAL):
            raise InputError(
                "totals with a column for each class are fitted by softmax. Leave out `family=` "
                "and `exposure=`, or name one column in `total=`."
            )
        if (is_negative := (self.high < 0).any(axis=1)).any():
            raise InputError(
                f"a class is below 0 in {self.group(is_negative.argmax())}. Correct it."
            )
        is_closed = self.has_count | (kind != "sum")
        if kind == "sum" and not is_closed.all():
            self.leave_out(~self.high.any(axis=1), "with no one in any class")
            is_closed = np.full(len(self.low), is_closed.all())
        low, high = self._intervals(kind)
        low, high = (
            np.maximum(low, 0),
            np.minimum(high, np.where(is_closed, self.counts, np.inf)[:, None]),
        )
        least, most = low.sum(axis=1), np.maximum(high, low).sum(axis=1)
        slack = self.counts * (1e-9 if kind == "sum" else _ROUNDING * len(self.names))
        is_off = (least > self.counts + slack) | (most < self.counts - slack)
        if (is_off & is_closed).any():
            line = int((is_off & is_closed).argmax())
            raise InputError(
                f"the classes make {least[line] / self.counts[line]:.1%} of {self.group(line)}. "
                "Give everyone one class, with a column for the rest if need be, or check "
                "`count=` and `total_is=`."
            )
        self.report_disagreement(is_off, least, "the classes' sum")
        counts = np.where(is_closed | ~is_off.any(), self.counts, np.nan)
        return Intervals(low, np.maximum(high, low), counts, MULTINOMIAL)


def _as_written(ends: FloatArray) -> FloatArray:
    """The end of "<5" lies just below 5, and is 5 again here."""
    is_just_off = np.isclose(ends, ends.round(), rtol=1e-15, atol=1e-300)
    return np.where(is_just_off, ends.round(), ends)
