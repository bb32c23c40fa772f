"""Finding a text table's delimiter and header, and the lines that its rows are on."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns.cells import MISSING
from fastagg._columns.dates import spelt_days
from fastagg._columns.numerals import undecorated
from fastagg._io.csv.write import unescaped_name
from fastagg._io.reading import ReadPlan
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._utils.names import told_apart

NUMERAL = re.compile(r"[+\-−]?[\d.,]*\d([eE][+-]?\d+)?")
_REMEDY = "Pass `header=False` or `names=A,B,...`, or `header=True` if those are the names."
LONGEST_LINE = 2**22
_DELIMITERS = "\t;|,"  # A tie goes to the first, since commas also stand in numbers and prose.


def check_header(first: list[str], below: list[list[str]], where: str, delimiter: str) -> None:
    """Refuse a row with a number or a date over every column of those, and doubt one of text."""
    rows = [[cell.strip() for cell in row[: len(first)]] for row in (first, *below)]
    grid = np.array([row for row in rows if len(row) == len(first)], object)
    filled = np.array([[cell.lower() not in MISSING for cell in row] for row in grid])
    numerals = _are_numerals(grid[:, filled[0]])
    is_numeric = 2 * numerals[1:].sum(axis=0) > filled[1:, filled[0]].sum(axis=0)
    if not numerals[0, is_numeric].all():
        return
    tops = grid[0, filled[0]][is_numeric].tolist()
    if len(tops) > 2 and tops == [str(place) for place in range(len(tops))]:  # As pandas has it.
        if all(cell.isdigit() for cell in grid[:, filled[0]][:, is_numeric].ravel() if cell):
            warn(
                "doubtful-header",
                f"{where} is taken for a header, though it may be data. {_REMEDY}",
            )
    elif tops:
        commas = " If its commas are decimal marks, pass `delimiter=;`." * (delimiter == ",")
        raise InputError(
            f"{where} holds numbers or dates where column names should be. {_REMEDY}{commas}"
        )
    elif like := next((top for top, *rest in grid.T[filled[0]] if _is_like(top, rest)), None):
        warn(
            "doubtful-header",
            f"{where} is taken for a header, though {quoted(like)} looks like data. {_REMEDY}",
        )


def _are_numerals(grid: np.typing.NDArray[np.object_]) -> np.typing.NDArray[np.bool_]:
    cells = pa.array(grid.ravel(), pa.large_string())
    found = np.array([bool(NUMERAL.fullmatch(each)) for each in undecorated(cells)[0].to_pylist()])
    found = found.astype(bool)
    if len(others := np.flatnonzero(~found)):
        found[others] = ~np.isnan(np.fmax.reduce([*spelt_days(cells.take(others)).values()]))
    return found.reshape(grid.shape)


def _is_like(top: str, cells: list[str]) -> bool:
    """Whether a would-be name recurs below, or has the cells' own pattern of digits or @."""

    def shape(cell: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell))

    is_patterned = re.search(r"[\d@]", top) is not None
    alike = sum(shape(cell) == shape(top) for cell in cells) if is_patterned else 0
    return top in cells or 2 * alike > len(cells)


class Record(NamedTuple):
    line: int
    """Where it starts, counting from 1."""
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    path: Path
    name: str
    delimiter: str
    columns: list[str]
    skipped: int
    """Lines above the first row of data."""
    padded_quotes: bool
    """Whether spaces stand before opening quotes, which PyArrow would take for text."""
    n_named: int
    """How many columns the header covers. Any others come of delimiters at the ends of rows."""
    has_index: bool
    """Whether the header begins with a gap, as it does over a saved index."""
    backslashed: bool
    """Whether a quote inside quotes has a backslash before it, and is not doubled."""

    def rows(self, strict: bool = False) -> Iterator[Record]:
        return _records(
            self.path, self.name, self.delimiter, self.skipped, strict, self.backslashed
        )

    def locate(self, row: int) -> str:
        return next((f"on line {found.line:,}" for found in islice(self.rows(), row, None)), "")

    def check_rows(self) -> None:
        """Name the first line that is not a whole row. It is slow, so it awaits a suspicion."""
        for line, _, cells in self.rows(strict=not self.padded_quotes):
            if len(cells) < self.n_named or any(map(str.strip, cells[self.n_named :])):
                raise InputError(
                    f"line {line:,} of {self.name} has {counted(len(cells), 'cell')}, not "
                    f"{self.n_named}. The file may be cut off, or a cell that contains "
                    f"{quoted(self.delimiter)} may need quotes. Correct it, or set `delimiter=`."
                )


def sniff(path: Path, name: str, options: ReadPlan) -> Dialect:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(2**16)
    declared = re.match(r'"?sep=(.)"?[,;\t]*$', head.partition("\n")[0], re.IGNORECASE)
    skipped = int(declared is not None) if options.skip_lines is None else options.skip_lines
    given = _given_delimiter(options.delimiter) or (declared and declared[1])
    unquoted = re.sub(r'"[^"]*"', "", head.replace('\\"', "")) + head.partition('"')[0]
    samples = {
        delimiter: list(islice(_records(path, name, delimiter, skipped), 200))
        for delimiter in given or [each for each in _DELIMITERS if each in unquoted] or ";"
    }
    delimiter = max(samples, key=lambda each: _evenness(samples[each]))
    if not given and not _evenness(samples[delimiter]):  # One column, and no delimiter.
        delimiter = next((each for each in _DELIMITERS if each not in head), delimiter)
    backslashed = _is_backslashed(path, name, delimiter, skipped)
    records = list(islice(_records(path, name, delimiter, skipped, False, backslashed), 200))
    if not records:
        raise InputError(f"{name} is empty. Give a file with a header and rows.")

    titles = 0 if options.skip_lines is not None else _count_titles(records)
    first = records[titles]
    has_header = options.names is None if options.header is None else options.header
    below = [record.cells for record in records[titles + 1 :]]
    if options.header is None and has_header:
        check_header(first.cells, below, f"line {first.line} of {name}", delimiter)
    if titles:
        warn(
            "title-skipped",
            f"skipped {counted(titles, 'title line')} of {name}. `skip_lines=` overrides this.",
        )

    names = options.names or (first.cells if has_header else [""] * len(first.cells))
    if len(names) != len(first.cells):
        raise InputError(
            f"`names` has {len(names)} names for {len(first.cells)} columns. Give one each."
        )
    n_named, width = len(names), _usual_width(records[titles + 1 :])[0]
    # Delimiters may end just the rows, or just the header.
    if below and width > n_named and not any("".join(row[n_named:]).strip() for row in below):
        names = [*names, *[""] * (width - n_named)]
    elif below and not "".join(names[width:]).strip():
        names, n_named = names[:width], min(width, n_named)
    columns = [cell.strip() or f"column{place}" for place, cell in enumerate(names, 1)]
    columns = told_apart([unescaped_name(each) if options.escape else each for each in columns])
    padded = re.search(f'(^|{re.escape(delimiter)}) +"', head, re.MULTILINE) is not None
    skipped = first.last_line if has_header else first.line - 1
    has_index = has_header and len(names) > 1 and not names[0].strip()
    return Dialect(path, name, delimiter, columns, skipped, padded, n_named, has_index, backslashed)


def _is_backslashed(path: Path, name: str, delimiter: str, skipped: int) -> bool:
    """Whether the file has a backslash before a quote, and parses only if that is an escape."""

    def parses(backslashed: bool) -> bool:
        try:
            deque(_records(path, name, delimiter, skipped, True, backslashed), 0)
        except InputError:
            return False
        return True

    with path.open("rb") as file:
        blocks = iter(lambda: file.read(2**20) + file.readline(LONGEST_LINE), b"")
        is_suspect = any(b"\\" in block and b'\\"' in block for block in blocks)
    if not is_suspect or parses(False):
        return False
    if is_escape := parses(True):
        warn(
            "backslash",
            f"in {name}, a backslash before a quote or a backslash is read as an escape.",
        )
    else:
        warn("backslash", f"{name} has a backslash before a quote, which is not read as an escape.")
    return is_escape


def _given_delimiter(given: str | None) -> str | None:
    delimiter = {"tab": "\t", "\\t": "\t"}.get(given or "", given)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f'the delimiter is {quoted(given)}. Give one ASCII character, or "tab".')
    return delimiter


def _records(
    path: Path,
    name: str,
    delimiter: str,
    skipped: int,
    strict: bool = False,
    backslashed: bool = False,
) -> Iterator[Record]:
    """The rows that are not blank, after `skipped` lines."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = islice(_bounded(iter(lambda: file.readline(LONGEST_LINE), ""), name), skipped, None)
        reader = csv.reader(
            map(_with_doubled_quotes, lines) if backslashed else lines,
            delimiter=delimiter,
            strict=strict,
            skipinitialspace=delimiter != " ",
        )
        line = skipped + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield Record(line, skipped + reader.line_num, cells)
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"the row on line {line:,} of {name} has a quote that is not closed properly. "
                    "The file may be cut off. Correct that line."
                ) from error


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\])', lambda found: found[1].replace('"', '""'), line)


def _bounded(lines: Iterable[str], name: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) >= LONGEST_LINE:
            raise InputError(
                f"line {number:,} of {name} is longer than the limit of {LONGEST_LINE >> 20} MiB. "
                "Check its line ends, or use Parquet."
            )
        yield line


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _evenness(records: list[Record]) -> float:
    """The share of rows that a delimiter cuts alike, or 0 if it leaves most of them whole."""
    width, count = _usual_width(records)
    return count / len(records) if width > 1 else 0.0


def _count_titles(records: list[Record]) -> int:
    """How many rows at the top fill only a few cells at their left, and are not sparse data."""
    width = _usual_width(records)[0]
    for place, (_, _, cells) in enumerate(records[:-1]):
        reach = max(column for column, cell in enumerate(cells, 1) if cell.strip())
        if 2 * reach > width or (len(cells) == width and NUMERAL.fullmatch(cells[0].strip())):
            return place
    return 0
