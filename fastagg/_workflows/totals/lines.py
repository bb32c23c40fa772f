"""The lines of a table of totals that have rows, with an account of all that is left out."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._io.csv.sums import is_named_total
from fastagg._io.reading import ReadPlan
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.names import find_column, find_columns
from fastagg._utils.types import FloatArray
from fastagg._workflows.specs import Totals
from fastagg._workflows.totals.figures import read_figures
from fastagg._workflows.totals.matching import Key, RowGroups, keys_of, respelt


class Lines:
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
        self.keys = respelt(keys_of(batch.table, on), rows.keys, dates)
        place_of = {key: place for place, key in enumerate(rows.keys)}
        self.places = np.array([place_of.get(key, -1) for key in self.keys])
        self.lines = np.arange(len(self.keys))
        figures = read_figures(batch, self.names, self.count, reading, self.places >= 0)
        self.is_percent = any(figures[name].is_percent for name in self.names)
        self.low = np.column_stack([figures[name].low for name in self.names])
        self.high = np.column_stack([figures[name].high for name in self.names])
        self.counts = np.full(len(self.low), np.nan)
        if self.count:
            low, high, _ = figures[self.count]
            self.counts = np.where(low == high, low, np.nan)

    def leave_out_the_unusable(self) -> None:
        self.leave_out(self._are_sums_of_lines(), "that sum up other lines")
        if (self.places < 0).all():
            raise InputError(
                f"no row is in a group of the totals. The rows have {_named(self.rows.keys)}, and "
                f"the totals {_named(self.keys)}. Check `on=`, and spell the keys alike."
            )
        self.leave_out(self.places < 0, "with no rows")
        self._keep(np.argsort(self.places, kind="stable"))
        if len(twice := np.flatnonzero(self.places[1:] == self.places[:-1])):
            raise InputError(
                f"the totals have {self.group(twice[0])} and again "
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
            cell = self.cell(line, int(np.isnan(self.low[line]).argmax()))
            self.leave_out(is_withheld, f"whose total is withheld, as by {cell}")
        self._settle_counts()
        if len(self.places) < 2:
            raise InputError(
                f"only {counted(len(self.places), 'group')} has both rows and a total, and a fit "
                "needs several. Check `on=` and `total=`."
            )

    def _are_sums_of_lines(self) -> Any:
        """Lines named as totals that have no rows, and a nameless one as large as all others."""
        keys = [self.keys[line] for line in self.lines]
        parts = (pa.array(part, pa.large_string()) for part in zip(*keys, strict=True))
        is_named = np.any([*map(is_named_total, parts)], axis=0)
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
                f"the count is below 0 for {self.group(is_negative.argmax())}. Correct it."
            )
        sizes = self.rows.sizes[self.places]
        differs = (self.counts != sizes) & ~np.isnan(self.counts)
        self.report_disagreement(differs, self.counts, quoted(self.count))
        self.has_count = ~np.isnan(self.counts)
        if differs.any():
            self.leave_out(~(self.counts > 0), "with no count above 0")
            self.has_count = self.counts > 0
        else:
            self.counts = sizes.astype(float)

    def report_disagreement(self, differs: Any, counts: FloatArray, source: str) -> None:
        if differs.any():
            line = int(differs.argmax())
            warn(
                "counts-differ",
                f"the rows disagree with {source} in {differs.sum():,} of "
                f"{counted(len(differs), 'group')}: {self.group(line)} has "
                f"{counted(int(self.rows.sizes[self.places[line]]), 'row')} for "
                f"{counts[line]:,.10g}. The fit takes a group's rows for a fair sample of it.",
            )

    def leave_out(self, unusable: Any, reason: str) -> None:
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

    def group(self, line: Any) -> str:
        row = self.lines[line]
        return f"group {_named([self.keys[row]])} {self.batch.where(row)}"

    def cell(self, line: Any, column: int = 0) -> str:
        return quoted(cells.texts(self.batch.table, self.names[column])[self.lines[line]].as_py())


def _named(keys: list[Key]) -> str:
    return listed((", ".join(key) for key in keys), most=3)
