"""Finding a text table's delimiter and header, and the lines that its rows are on."""

import re
from collections import Counter, deque
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from fastagg._columns.cells import MISSING
from fastagg._columns.survey import require_few
from fastagg._io.csv.decoding import BlankLines
from fastagg._io.csv.header import check_header
from fastagg._io.csv.notes import find_notes
from fastagg._io.csv.records import LONGEST_LINE, NUMERAL, Record, Text
from fastagg._io.csv.write import unescaped_name
from fastagg._io.reading import ReadPlan
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._utils.names import columns_among, told_apart
from fastagg._utils.thresholds import thresholds

_DELIMITERS = "\t;|,"  # A tie goes to the first, since commas also stand in numbers and prose.
_MOST_COLUMNS = 20_000


@dataclass(frozen=True, kw_only=True)
class Dialect(Text):
    columns: list[str]
    n_named: int
    """How many columns the header covers. Any others come of delimiters at the ends of rows."""
    has_index: bool
    """Whether the header begins with a gap, as it does over a saved index."""
    padded_quotes: bool = False
    """Whether spaces stand before opening quotes, which PyArrow would take for text."""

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
    has_backslash = _scan(path, name)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(2**16)
    text = _delimited(path, name, head, options)
    text = replace(text, backslashed=has_backslash and _is_backslashed(text))
    delimiter, records = text.delimiter, text.sample(trimmed=not options.is_own)
    if not records:
        raise InputError(f"{name} is empty. Give a file with a header and rows.")
    if (width := _usual_width(records)[0]) > _MOST_COLUMNS and not options.is_own:
        raise InputError(
            f"{name} has {width:,} columns, and the limit for a CSV file is {_MOST_COLUMNS:,}. "
            "If its rows run across, transpose it. Otherwise save only the columns that you need."
        )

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
    columns = list(names) if options.is_own else columns  # The manifest has any outer spaces too.
    columns = told_apart([unescaped_name(each) if options.escape else each for each in columns])
    if options.no_features and len(columns) > thresholds().most_dense_features:
        _require_few_features(columns, below, options.no_features)
    is_first_private = columns[0] in columns_among(options.private_labels, columns)
    if notes := None if options.is_own else find_notes(replace(text, end=None), is_first_private):
        warn(
            "notes-skipped",
            f"skipped {counted(notes.n_lines, 'line')} of notes below the table in {name}, "
            f"from {quoted(notes.first)} on.",
        )
    return Dialect(
        path,
        name,
        delimiter,
        skipped=first.last_line if has_header else first.line - 1,
        end=notes.start if notes else None,
        backslashed=text.backslashed,
        columns=columns,
        n_named=n_named,
        has_index=has_header and len(names) > 1 and not names[0].strip(),
        padded_quotes=re.search(f'(^|{re.escape(delimiter)}) +"', head, re.MULTILINE) is not None,
    )


def _scan(path: Path, name: str) -> bool:
    """Refuse a flood of blank lines, and say whether a backslash stands before any quote."""
    blank, has_backslash = BlankLines(name), False
    with path.open("rb") as file:
        while block := file.read(2**18) + file.readline(LONGEST_LINE):
            blank.see(block)
            has_backslash = has_backslash or (b"\\" in block and b'\\"' in block)
    return has_backslash


def _delimited(path: Path, name: str, head: str, options: ReadPlan) -> Text:
    """Choose the delimiter that cuts the rows most evenly. Notes below them have no say."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*$', head.partition("\n")[0], re.IGNORECASE)
    skipped = int(declared is not None) if options.skip_lines is None else options.skip_lines
    given = _given_delimiter(options.delimiter) or (declared and declared[1])
    unquoted = re.sub(r'"[^"]*"', "", head.replace('\\"', "")) + head.partition('"')[0]
    evenness = {}
    for delimiter in given or [each for each in _DELIMITERS if each in unquoted] or ";":
        text = Text(path, name, delimiter, skipped)
        if not options.is_own and (notes := find_notes(text)):
            text = replace(text, end=notes.start)
        evenness[text] = 1.0 if given else _evenness(text.sample())
    text = max(evenness, key=evenness.__getitem__)
    if evenness[text]:
        return text
    unused = next((each for each in _DELIMITERS if each not in head), text.delimiter)
    return Text(path, name, unused, skipped)  # One column, and no delimiter.


def _require_few_features(
    columns: list[str], rows: list[list[str]], others: tuple[str, ...]
) -> None:
    """Refuse too wide a table by its first rows.

    A column that varies is a feature, unless it may hold ids: distinct text or whole numbers.
    """
    unused, n_features = columns_among(others, columns), 0
    whole_rows = (row for row in rows if len(row) >= len(columns))
    for name, *cells in zip(columns, *whole_rows, strict=False):
        filled = [cell for cell in map(str.strip, cells) if cell.lower() not in MISSING]
        values = set(filled)
        if all(map(NUMERAL.fullmatch, values)):
            may_be_ids = len(values) == len(filled) and all(map(str.isdigit, values))
        else:
            may_be_ids = 2 * len(values) > len(filled)
        n_features += name not in unused and len(values) > 1 and not may_be_ids
    require_few(n_features)


def _is_backslashed(text: Text) -> bool:
    """Whether the file parses only if a backslash before a quote is an escape."""

    def parses(backslashed: bool) -> bool:
        try:
            deque(replace(text, backslashed=backslashed).rows(strict=True), 0)
        except InputError:
            return False
        return True

    if parses(False):
        return False
    name = text.name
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
