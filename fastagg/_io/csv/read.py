"""Reading CSV and its kin, with every cell kept as text."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastagg._columns import cells
from fastagg._columns.survey import require_few
from fastagg._io.csv.dialect import LONGEST_LINE, Dialect
from fastagg._io.csv.notation import NumberReader
from fastagg._io.csv.write import unescaped
from fastagg._io.reading import ReadPlan
from fastagg._io.table import Replay, Table
from fastagg._utils.errors import InputError, printable, warn
from fastagg._utils.names import columns_among
from fastagg._utils.threads import map_columns
from fastagg._utils.thresholds import thresholds

_TOTAL = re.compile(rb'[\s",;|]*(grand )?(totals?|sum)[\s":]*[,;|\t]', re.IGNORECASE)


def text_source(
    dialect: Dialect, options: ReadPlan, room: float, scratch: Callable[[], Path]
) -> Table:
    def survey(parsed: Dialect) -> tuple[Replay, NumberReader, int, bool]:
        raw = Replay(lambda: _text_tables(parsed, options.escape), room)
        reader = NumberReader(dialect.columns, dialect.delimiter, options)
        n_rows, has_breaks = 0, False
        for table in raw:
            reader.see(table, n_rows)
            if (
                not n_rows
                and options.no_features
                and table.num_columns > thresholds().most_dense_features
            ):
                _require_few_numbers(table, reader, options.no_features)
            n_rows += len(table)
            has_breaks = has_breaks or any(map(_has_line_break, table.columns))
        return raw, reader, n_rows, has_breaks

    found = None
    if not (dialect.padded_quotes or dialect.backslashed):
        with suppress(_Unparsed):
            found = survey(dialect)
    # The slow parser names a ragged row, and passes over a short one that is blank.
    raw, reader, n_rows, has_breaks = found or survey(_requoted(dialect, scratch()))
    # PyArrow lets an unclosed quote swallow the rows after it, or end a cut-off file.
    last_line = _last_line(dialect.path)
    if has_breaks or last_line.count(b'"') % 2:
        dialect.check_rows()
    if _TOTAL.match(last_line) and options.thousands != "":  # Our own files have no total.
        warn(
            "total-row", f"the last row of {dialect.name} looks like a total, but is read as data."
        )
    reader.settle(dialect.locate)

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
        if not dialect.has_index:
            return table
        index = table.field(0)
        marked = index.with_metadata((index.metadata or {}) | {cells.INDEX: b""})
        return table.set_column(0, marked, table[0])

    def tables() -> Iterator[pa.Table]:
        yield from map(rewritten, raw)
        raw.kept, raw.room = None, 0  # From now on it is these that are kept.

    empty = pa.schema([(name, pa.large_string()) for name in columns]).empty_table()
    return Table(rewritten(empty).schema, Replay(tables, room), dialect.locate)


def _require_few_numbers(head: pa.Table, reader: NumberReader, others: tuple[str, ...]) -> None:
    """Refuse too wide a table by its first rows. A column of fractions that vary is a feature."""
    names = set(head.column_names) - columns_among(others, head.column_names)
    evidence = ((name, reader.evidence[name]) for name in names)
    fractions = [name for name, each in evidence if not (each.is_whole or each.strays)]
    require_few(sum(pc.count_distinct(head[name]).as_py() > 2 for name in fractions))


class _Unparsed(InputError):
    pass


def _text_tables(dialect: Dialect, unescape: bool) -> Iterator[pa.Table]:
    """Trimmed text with null for empty cells, and without blank rows.

    Arrow gets no Python handler for bad rows: its threads may let go of one while Python is
    shutting down, which aborts the process.
    """
    if next(dialect.rows(), None) is None:
        return
    try:
        for batch in pyarrow.csv.open_csv(
            pa.OSFile(str(dialect.path)),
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
        ):
            columns = map_columns(partial(_tidied, unescape), batch.columns, len(batch))
            table = pa.table(columns, dialect.columns)
            blank = reduce(pc.and_, map(pc.is_null, columns))
            yield table.filter(pc.invert(blank)) if blank.true_count else table
    except pa.ArrowInvalid as error:
        raise _Unparsed(
            f"cannot read {dialect.name} as a table ({printable(str(error))[:200]}). "
            f"Check its quotes, and that no row is over {LONGEST_LINE >> 20} MiB."
        ) from error


def _tidied(unescape: bool, column: pa.Array) -> pa.Array:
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
    return replace(dialect, path=copy, skipped=0, backslashed=False)


def _has_line_break(column: pa.ChunkedArray) -> bool:
    buffers = (chunk.buffers()[2] for chunk in column.chunks)
    return any(
        b"\n" in text or b"\r" in text for text in (each.to_pybytes() for each in buffers if each)
    )


def _last_line(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16))
        return file.read().rstrip().rpartition(b"\n")[2]
