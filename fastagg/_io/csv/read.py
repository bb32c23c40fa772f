"""Reading CSV and its kin, with every cell kept as text."""

import csv
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastagg._columns import cells
from fastagg._columns.coding import LONGEST_LEVEL, coded, decoded
from fastagg._columns.textual import Numerals
from fastagg._io.csv.dialect import Dialect
from fastagg._io.csv.notation import NumberReader
from fastagg._io.csv.notes import last_bytes
from fastagg._io.csv.records import LONGEST_LINE
from fastagg._io.csv.sums import SumFinder, is_named_total, without_rows
from fastagg._io.csv.write import unescaped
from fastagg._io.reading import ReadPlan
from fastagg._io.table import Replay, Table
from fastagg._utils.errors import InputError, counted, printable, warn
from fastagg._utils.names import columns_among
from fastagg._utils.threads import read_ahead

_HEAD_ROWS = 2000
_IS_ORDINARY = np.isin(np.arange(256), [*range(33, 128)]) & (np.arange(256) != ord("'"))
"""Whether a cell that begins and ends in such bytes needs no tidying."""


class _Survey:
    """One pass over a table's text, which keeps that text if there is room."""

    def __init__(
        self,
        read: Callable[[], Iterable[pa.Table]],
        dialect: Dialect,
        options: ReadPlan,
        room: float,
    ) -> None:
        self.read, self.raw = read, Replay(lambda: _with_codes(read(), options.uncoded), room)
        self.reader = NumberReader(dialect.columns, dialect.delimiter, options)
        self.sums = SumFinder(_hidden(dialect.columns, options))
        self.n_rows, self.has_breaks, self.ends_in_total = 0, False, False
        last = None
        for table in filter(len, read_ahead(self.raw)):
            self.reader.see(table, self.n_rows)
            texts = {name for name, its in self.reader.evidence.items() if not its.is_plain}
            if options.unused is not None:  # Else each row is wanted, as it is by `predict`.
                self.sums.see(table, texts)
            self.n_rows += len(table)
            self.has_breaks = self.has_breaks or any(_has_line_break(table[n]) for n in texts)
            last = table[-1:]
        self.schema = None if last is None else last.schema
        if last is not None:
            self.ends_in_total = is_named_total(decoded(last).column(0), alone=True)[0]


def _with_codes(tables: Iterable[pa.Table], uncoded: tuple[str, ...] | None) -> Iterator[pa.Table]:
    """Code the columns whose first cells repeat, unless those cells are plain numbers."""
    names = None
    for table in filter(len, tables):
        if names is None:
            barred = columns_among(uncoded or (), table.column_names)
            heads = ((name, table[name][:_HEAD_ROWS]) for name in table.column_names)
            names = [name for name, head in heads if name not in barred and _repeats(head)]
        yield coded(table, names)


def _repeats(head: pa.ChunkedArray) -> bool:
    values = pc.unique(head)
    is_short = (pc.max(pc.binary_length(values)).as_py() or 0) <= LONGEST_LEVEL
    return 4 * len(values) <= len(head) and is_short and Numerals.of_plain(values) is None


def _hidden(columns: list[str], options: ReadPlan) -> set[str]:
    """In a private release, only the columns that go out may decide which rows do."""
    if not options.private_labels:
        return set()
    shown = columns if options.published is None else columns_among(options.published, columns)
    withheld = columns_among((*options.private_labels, *options.withheld), columns)
    return withheld | set(columns).difference(shown)


def _surveyed(
    dialect: Dialect, options: ReadPlan, room: float, scratch: Callable[[], Path]
) -> tuple[_Survey, Callable[[int], str]]:
    """The survey of the rows that are no totals, and the line that each of those is on."""

    def survey(parsed: Dialect) -> _Survey:
        return _Survey(partial(_text_tables, parsed, options.escape, room), dialect, options, room)

    found = None
    if not (dialect.padded_quotes or dialect.backslashed):
        with suppress(_Unparsed):
            found = survey(dialect)
    # The slow parser names a ragged row, and passes over a short one that is blank.
    found = found or survey(_requoted(dialect, scratch()))
    # PyArrow lets an unclosed quote swallow the rows after it, or end a cut-off file.
    if found.has_breaks or last_bytes(dialect)[1].rstrip().rpartition(b"\n")[2].count(b'"') % 2:
        dialect.check_rows()
    sums = found.sums.found(found.raw, dialect.locate)
    if found.ends_in_total and found.n_rows - 1 not in sums and not options.is_own:
        warn(
            "total-row",
            f"the last row of {dialect.name} is named like a total, but is read as data.",
        )
    if not sums:
        return found, dialect.locate
    warn(
        "total-row",
        f"left out {counted(len(sums), 'row')} of {dialect.name} whose numbers are the sums of "
        f"other rows{', the first' * (len(sums) > 1)} {dialect.locate(sums[0])}.",
    )
    read, kept_above = found.read, [row - place for place, row in enumerate(sums)]
    del found  # Its rows may fill the room.
    found = _Survey(lambda: without_rows(read(), sums), dialect, options, room)
    return found, lambda row: dialect.locate(row + bisect_right(kept_above, row))


def text_source(
    dialect: Dialect, options: ReadPlan, room: float, scratch: Callable[[], Path]
) -> Table:
    survey, locate = _surveyed(dialect, options, room, scratch)
    raw, reader, n_rows = survey.raw, survey.reader, survey.n_rows
    reader.settle(locate)

    columns = list(dialect.columns)
    while (
        len(columns) > 1
        and columns[-1] == f"column{len(columns)}"
        and n_rows
        and not reader.evidence[columns[-1]].filled
    ):
        columns.pop()  # Every line ends in a delimiter.
    if len(columns) > dialect.n_named:
        dialect.check_rows()

    def rewritten(table: pa.Table) -> pa.Table:
        table = reader.rewrite(table.select(columns))
        table = decoded(table) if options.uncoded is None else table
        if not dialect.has_index:
            return table
        index = table.field(0)
        marked = index.with_metadata((index.metadata or {}) | {cells.INDEX: b""})
        return table.set_column(0, marked, table[0])

    def tables() -> Iterator[pa.Table]:
        yield from map(rewritten, raw)
        raw.kept, raw.room = None, 0  # From now on it is these that are kept.

    empty = (
        survey.schema or pa.schema([(name, pa.large_string()) for name in columns])
    ).empty_table()
    return Table(rewritten(empty).schema, Replay(tables, room), locate)


class _Unparsed(InputError):
    pass


def _text_tables(dialect: Dialect, unescape: bool, room: float) -> Iterator[pa.Table]:
    """Trimmed text with null for empty cells, and without blank rows.

    Arrow gets no Python handler for bad rows: its threads may let go of one while Python is
    shutting down, which aborts the process.
    """
    if next(dialect.rows(), None) is None:
        return
    n_blocks = int(np.clip(room / (8 * LONGEST_LINE), 1, 4))  # Each batch costs some time.
    try:
        batches = pyarrow.csv.open_csv(
            dialect.stream(),
            pyarrow.csv.ReadOptions(
                column_names=dialect.columns,
                skip_rows=dialect.skipped,
                block_size=LONGEST_LINE,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(dialect.columns, pa.large_string())
            ),
        )
        while some := list(islice(batches, n_blocks)):
            table = pa.Table.from_batches(some).combine_chunks()
            columns = [_tidied(unescape, column.chunk(0)) for column in table.columns]
            table = pa.table(columns, dialect.columns)
            if all(column.null_count for column in columns):
                table = table.filter(pc.invert(reduce(pc.and_, map(pc.is_null, columns))))
            yield table
    except pa.ArrowInvalid as error:
        raise _Unparsed(
            f"cannot read {dialect.name} as a table ({printable(str(error))[:200]}). "
            f"Check its quotes, and that no row is over {LONGEST_LINE >> 20} MiB."
        ) from error


def _tidied(unescape: bool, column: pa.Array) -> pa.Array:
    edges, text = cells.layout(column)
    is_filled = (edges[1:] > edges[:-1]).all()
    if is_filled and all(_IS_ORDINARY[text[ends]].all() for ends in (edges[:-1], edges[1:] - 1)):
        return column
    column = pc.utf8_trim_whitespace(column)
    empty = pc.equal(pc.binary_length(column), 0)
    column = pc.if_else(empty, None, column) if empty.true_count else column
    return unescaped(column) if unescape else column


def _requoted(dialect: Dialect, copy: Path) -> Dialect:
    dialect.check_rows()
    with copy.open("w", encoding="utf-8", newline="") as file:
        width = len(dialect.columns)
        rows = ((row.cells + [""] * width)[:width] for row in dialect.rows())
        csv.writer(file, delimiter=dialect.delimiter).writerows(rows)
    return replace(dialect, path=copy, skipped=0, end=None, backslashed=False)


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (cells.joined_bytes(getattr(each, "dictionary", each)) for each in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)
