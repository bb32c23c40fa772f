"""Notes and credits below a text table, told from its last rows and from a row that was cut off.

Notes need two signs. Their first line must announce them, and no line after it may look like a row.
"""

import csv
import re
from collections import Counter
from typing import NamedTuple

from fastagg._columns.cells import MISSING
from fastagg._io.csv.records import NUMERAL, Text

_TAIL = 2**17
"""Notes are sought in this many bytes at the end of a file."""
_RULE = re.compile(r"([-=_*~—–])\1{2,}")
_WORDS = (
    "(data )?sources?|(foot)?notes?|n\\.?b\\.?|caveats|credits?|(suggested )?citation|legend|key"
    "|licen[cs]e|last updated?|data from database|quellen?|anmerkung(en)?|hinweise?|fuentes?|notas?"
    "|font[ei]|bron|källa|kilde|lähde|źródło|zdroj|источник|出典|资料来源|注"
)
_HEADING = re.compile(rf"(?i)({_WORDS})( ?\(s\)| \d+)?\s*[:：]|©|copyright\b|\(\d+ rows?\b")
_FOOTNOTE = re.compile(rf"(?i)({_WORDS})$|(\*+|#+|[†‡]|[(\[]\w{{1,2}}[)\]])\s*\w+\s+\w")


class Notes(NamedTuple):
    start: int
    """The byte at which they begin."""
    first: str
    n_lines: int


class _Line(NamedTuple):
    start: int
    cells: list[str]
    is_apart: bool
    """Whether a blank line stands above it."""

    @property
    def first(self) -> str:
        return self.cells[0].strip()

    @property
    def rest(self) -> list[str]:
        return [cell for cell in self.cells[1:] if cell.strip()]

    @property
    def is_prose(self) -> bool:
        """Whether a space follows each delimiter, as it does a comma in a sentence."""
        return all(cell.startswith(" ") for cell in self.rest)


def find_notes(text: Text, is_first_private: bool = False) -> Notes | None:
    """If the first column is a private label, its text has no say in whether a row is kept."""
    start, tail = last_bytes(text)
    lines = _lines(tail, start, text.delimiter)
    full = [line for line in lines if line.rest]
    likely = [line for line in full if not line.is_prose and _has_figures(line)] or full
    if not likely:
        return None
    width = Counter(len(line.cells) for line in likely).most_common(1)[0][0]
    table = _Table([line for line in likely if len(line.cells) == width])
    last = next((n for n in reversed(range(len(lines))) if table.has_row(lines[n])), len(lines))
    for place in range(last + 1, len(lines)):
        line, below = lines[place], tail[lines[place].start - start :]
        if is_first_private and len(line.cells) == width:
            is_start = line.is_apart and not line.rest
        else:
            is_start = table.is_ended_by(line, lines[:place], below.endswith((b"\n", b"\r")))
        if is_start and not below.count(b'"') % 2:  # Else it is inside a cell, or was cut off.
            return Notes(line.start, line.first, len(lines) - place)
    return None


def last_bytes(text: Text) -> tuple[int, bytes]:
    """The end of the text and where that starts, less the empty rows that Excel may add."""
    end, blank = text.size, b" \t\r\n" + text.delimiter.encode()
    with text.path.open("rb") as file:
        while True:
            file.seek(start := max(0, end - _TAIL))
            tail = file.read(end - start)
            n_blank = len(tail) - len(tail.rstrip(blank))
            if not start or n_blank <= _TAIL // 2:
                return start, tail
            end -= n_blank - _TAIL // 4


def _lines(tail: bytes, start: int, delimiter: str) -> list[_Line]:
    """Each is parsed by itself, since the tail may begin inside a quoted cell."""
    found, is_apart, place = [], False, start
    for line in tail.splitlines(keepends=True):
        cells = next(
            csv.reader([line.decode(errors="replace").rstrip("\r\n")], delimiter=delimiter)
        )
        is_blank = not any(map(str.strip, cells))
        if not is_blank and (place > start or not start):
            found.append(_Line(place, cells, is_apart))
        is_apart, place = is_blank, place + len(line)
    return found


def _has_figures(line: _Line) -> bool:
    cells = map(str.strip, line.rest)
    return any(NUMERAL.fullmatch(cell.strip("$€£% ")) or cell.lower() in MISSING for cell in cells)


class _Table:
    """What the rows near the end of a file look like."""

    def __init__(self, rows: list[_Line]) -> None:
        self.width = len(rows[0].cells)
        self.is_spaced = 2 * sum(row.is_prose for row in rows) > len(rows)
        self.has_figures = 2 * sum(map(_has_figures, rows)) >= len(rows)

    def has_row(self, line: _Line) -> bool:
        """Whether the line may be a row, whole or damaged."""
        if not line.rest:
            return NUMERAL.fullmatch(line.first) is not None
        if line.is_prose and not self.is_spaced:
            is_whole = len(line.cells) == self.width and not _HEADING.match(line.first)
            return is_whole and _has_figures(line)
        is_pair = self.has_figures and not any(map(str.strip, line.cells[2:]))  # p,provisional
        return _has_figures(line) or (len(line.cells) >= self.width and not is_pair)

    def is_ended_by(self, line: _Line, above: list[_Line], has_line_end: bool) -> bool:
        """Whether the line announces notes, in a way that no row above it does."""
        rows = [each for each in above if len(each.cells) == self.width]
        rows = rows[1:] or rows  # The first may be the header.
        if not rows:
            return False
        most_words = max(len(row.first.split()) for row in rows)
        is_apart = line.is_apart and not any(row.is_apart for row in rows[1:])
        for sign in _RULE.fullmatch, _HEADING.match, _FOOTNOTE.match:
            if sign(line.first) and not any(sign(row.first) for row in rows):
                is_short = len(line.cells) < self.width and has_line_end
                is_sure = sign == _RULE.fullmatch or (sign == _HEADING.match and most_words < 5)
                return line.is_apart or is_short or is_sure
        if not (line.is_apart and line.is_prose):
            return False
        has_names = any(re.search(r"[^\W\d]", row.first) for row in rows)
        n_words = len(" ".join(line.cells).split())
        is_unlike = n_words > (most_words + 2 if has_names else 1)
        if len(line.cells) == self.width:
            return is_unlike
        return is_apart and (is_unlike or (has_line_end and n_words > 1))
