"""From a table of totals to a label for each group of rows, with an account of all that is left."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._io.reading import ReadPlan
from fastagg._models.censoring import Intervals
from fastagg._models.families import MULTINOMIAL
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.names import find_column, find_columns
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.specs import Totals
from fastagg._workflows.totals.figures import read_figures
from fastagg._workflows.totals.matching import Key, RowGroups, keys_of, respelt

_TOTAL = re.compile(r"(?i)(grand |sub-? ?)?(totals?|sum|all|overall)\b.*|.*\b(sub)?totals?:?")
_PERCENT = re.compile(r"(?i)%|pct|per ?cent")
_SHARE = re.compile(r"(?i)share|rate|prop|frac")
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
    lines = _Lines(rows, batch, reading, options, dates)
    lines.leave_out_the_unusable()
    kind = lines.kind() if options.total_is == "auto" else options.total_is
    if len(lines.names) > 1:
        return Groups(lines.places, lines.class_shares(kind, family), lines.names)
    totals = lines.one_column(kind, family, options.total_is == "auto")
    return Groups(lines.places, totals, [])


class _Lines:
    """The lines of the totals that are still in use, each with its group of rows."""

    def __init__(
        self,
        rows: RowGroups,
        batch: Batch,
        reading: ReadPlan,
        options: Totals,
        dates: str | None,
    ) -> None:
        columns, self.rows, self.batch = batch.table.column_names, rows, batch
        on = find_columns(options.on, columns, "`on`, in the totals")
        self.names = find_columns(options.total, columns, "`total`, in the totals")
        self.count = options.count and find_column(options.count, columns, "`count`, in the totals")
        for name, times in Counter([*on, *self.names, self.count]).items():
            if times > 1:
                raise InputError(
                    f"column {quoted(name)} is more than one of `on`, `total` and `count`. "
                    "Give it one part."
                )
        if not len(batch.table):
            raise InputError("the totals have no lines. Give one for each group.")
        figures = read_figures(batch, self.names, self.count, reading)
        self.is_percent = any(figures[name].is_percent for name in self.names)
        self.low = np.column_stack([figures[name].low for name in self.names])
        self.high = np.column_stack([figures[name].high for name in self.names])
        self.counts = np.full(len(self.low), np.nan)
        if self.count:
            low, high, _ = figures[self.count]
            self.counts = np.where(low == high, low, np.nan)
        self.keys = respelt(keys_of(batch.table, on), rows.keys, dates)
        place_of = {key: place for place, key in enumerate(rows.keys)}
        self.places = np.array([place_of.get(key, -1) for key in self.keys])
        self.lines = np.arange(len(self.keys))

    def leave_out_the_unusable(self) -> None:
        self._leave_out(self._are_sums_of_lines(), "that sum up other lines")
        if (self.places < 0).all():
            raise InputError(
                f"no row is in a group of the totals. The rows have {_named(self.rows.keys)}, and "
                f"the totals {_named(self.keys)}. Check `on=`, and spell the keys alike."
            )
        self._leave_out(self.places < 0, "with no rows")
        self._keep(np.argsort(self.places, kind="stable"))
        if len(twice := np.flatnonzero(self.places[1:] == self.places[:-1])):
            raise InputError(
                f"the totals have {self._group(twice[0])} and again "
                f"{self.batch.where(self.lines[twice[0] + 1])}. Keep one line for each group, or "
                "add the column that tells them apart to `on=`."
            )
        if len(lacking := np.setdiff1d(np.arange(len(self.rows.keys)), self.places)):
            warn(
                "rows-left-out",
                f"left out {counted(int(self.rows.sizes[lacking].sum()), 'row')} in "
                f"{counted(len(lacking), 'group')} with no line in the totals: "
                f"{_named([self.rows.keys[place] for place in lacking])}.",
            )
        is_withheld = np.isnan(self.low).any(axis=1)
        if is_withheld.any():
            line = is_withheld.argmax()
            cell = self._cell(line, int(np.isnan(self.low[line]).argmax()))
            self._leave_out(is_withheld, f"whose total is withheld, as by {cell}")
        self._settle_counts()
        if len(self.places) < 2:
            raise InputError(
                f"only {counted(len(self.places), 'group')} has both rows and a total, and a fit "
                "needs several. Check `on=` and `total=`."
            )

    def _are_sums_of_lines(self) -> Any:
        """Those so named that have no rows, and one with no name that is as large as all others."""
        keys = [self.keys[line] for line in self.lines]
        is_named = np.array([any(map(_TOTAL.fullmatch, key)) for key in keys])
        is_blank = np.array([not any(key) for key in keys])
        sizes = self.counts if self.count else np.maximum(self.low, 0).sum(axis=1)
        others = ~is_named & ~is_blank
        is_all = (sizes >= np.nansum(sizes[others]) * (1 - 1e-9)) & (sizes > 0) & (others.sum() > 1)
        has_own_rows = self.rows.sizes[self.places] >= self.rows.sizes.sum() / 2
        is_all &= ~has_own_rows | (self.places < 0)
        return (is_named & (self.places < 0)) | ((is_named | is_blank) & is_all)

    def _settle_counts(self) -> None:
        """A count that is not given is the number of rows, unless the rows are only a sample."""
        if (is_negative := self.counts < 0).any():
            raise InputError(
                f"the count is below 0 for {self._group(is_negative.argmax())}. Correct it."
            )
        sizes = self.rows.sizes[self.places]
        differs = (self.counts != sizes) & ~np.isnan(self.counts)
        self._report_disagreement(differs, self.counts, quoted(self.count))
        self.has_count = ~np.isnan(self.counts)
        if differs.any():
            self._leave_out(~(self.counts > 0), "with no count above 0")
            self.has_count = self.counts > 0
        else:
            self.counts = sizes.astype(float)

    def _report_disagreement(self, differs: Any, counts: FloatArray, source: str) -> None:
        if differs.any():
            line = int(differs.argmax())
            warn(
                "counts-differ",
                f"the rows disagree with {source} in {differs.sum():,} of "
                f"{counted(len(differs), 'group')}: {self._group(line)} has "
                f"{counted(int(self.rows.sizes[self.places[line]]), 'row')} for "
                f"{counts[line]:,.10g}. The fit takes a group's rows for a fair sample of it.",
            )

    def _leave_out(self, unusable: Any, reason: str) -> None:
        if unusable.any():
            places = self.places[unusable]
            n_rows = int(self.rows.sizes[places[places >= 0]].sum())
            rows = f", and their {counted(n_rows, 'row')}" if n_rows else ""
            keys = [self.keys[line] for line in self.lines[unusable]]
            warn(
                "lines-left-out",
                f"left out {counted(len(keys), 'line')} of the totals {reason}{rows}: "
                f"{_named(keys)}.",
            )
            self._keep(~unusable)

    def _keep(self, some: Any) -> None:
        for name in "low", "high", "counts", "places", "lines":
            setattr(self, name, getattr(self, name)[some])

    def _group(self, line: Any) -> str:
        row = self.lines[line]
        return f"group {_named([self.keys[row]])} {self.batch.where(row)}"

    def _cell(self, line: Any, column: int = 0) -> str:
        return quoted(cells.texts(self.batch.table, self.names[column])[self.lines[line]].as_py())

    @property
    def _figures(self) -> FloatArray:
        """All the numbers that were written."""
        ends = np.append(self.low, self.high)
        ends = ends[np.isfinite(ends)]
        is_just_off = np.isclose(
            ends, ends.round(), rtol=1e-15, atol=1e-300
        )  # As the end of "<5" is.
        return np.where(is_just_off, ends.round(), ends)

    def kind(self) -> str:
        figures, name = self._figures, " ".join(self.names)
        if self.is_percent:
            return "percent"
        if figures.min() < 0 or figures.max() > 100:
            return "sum"
        if figures.max() <= 1 and ((figures % 1).any() or _SHARE.search(name)):
            return "share"
        is_exact = (self.low == self.high).all(axis=1)
        sums = self.low[is_exact].sum(axis=1)
        make_100 = len(self.names) > 1 and len(sums) and (np.abs(sums - 100) <= 2).all()
        are_counts = (sums == self.counts[is_exact]).all()
        return "percent" if _PERCENT.search(name) or (make_100 and not are_counts) else "sum"

    def _intervals(self, kind: str) -> tuple[FloatArray, FloatArray]:
        """Of sums. Where a table shows its zeros, "<5" is not one of them."""
        low, high, figures = self.low, self.high, self._figures
        is_interval, is_whole = low < high, kind == "sum" and not (figures % 1).any()
        if figures.min() >= 0:
            least = 1.0 if is_whole and ((low == 0) & (high == 0)).any() else 0.0
            low = np.where(np.isinf(low), np.where(high >= least, least, 0.0), low)
        if is_whole:
            low, high = np.ceil(low), np.floor(high)
        if (is_empty := (low > high).any(axis=1)).any():
            raise InputError(
                f"no total fits the cell of {self._group(is_empty.argmax())}. Correct it."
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
                f"{self._cell(line, column)} for {low[line, column]:g} to {high[line, column]:g}.",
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
            family = "binomial" if fits else "gaussian"
            why = "whole and between 0 and the counts" if kind == "sum" else "parts of a whole"
            told.append(
                f"the totals are {why}, so the family is binomial (`family=` overrides this)"
                if fits
                else "the family is gaussian (for counts of events, use `family=poisson`)"
            )
        is_bad = {"binomial": is_outside, "poisson": high < 0}.get(family, low > high)
        if is_bad.any():
            line = int(is_bad.argmax())
            raise InputError(
                f"{name} is {self._cell(line)} for {self._group(line)}, of {counts[line, 0]:,.10g} "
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

    def class_shares(self, kind: str, family: str | None) -> Intervals:
        if family not in (None, MULTINOMIAL):
            raise InputError(
                "totals with a column for each class are fitted by softmax. Leave out `family=` "
                "and `exposure=`, or name one column in `total=`."
            )
        if (is_negative := (self.high < 0).any(axis=1)).any():
            raise InputError(
                f"a class is below 0 in {self._group(is_negative.argmax())}. Correct it."
            )
        is_closed = self.has_count | (kind != "sum")
        if kind == "sum" and not is_closed.all():
            self._leave_out(~self.high.any(axis=1), "with no one in any class")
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
                f"the classes make {least[line] / self.counts[line]:.1%} of {self._group(line)}. "
                "Give everyone one class, with a column for the rest if need be, or check "
                "`count=` and `total_is=`."
            )
        self._report_disagreement(is_off, least, "the classes' sum")
        counts = np.where(is_closed | ~is_off.any(), self.counts, np.nan)
        return Intervals(low, np.maximum(high, low), counts, MULTINOMIAL)


def _named(keys: list[Key]) -> str:
    return listed((", ".join(key) for key in keys), most=3)
