"""The rows of a text file as Python's own parser reads them: slowly, but with their lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fastagg._utils.errors import InputError

NUMERAL = re.compile(r"[+\-−]?[\d.,]*\d([eE][+-]?\d+)?")
LONGEST_LINE = 2**22
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 2**21


class Record(NamedTuple):
    line: int
    """Where it starts, counting from 1."""
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Text:
    """The rows in a UTF-8 file, and how they are written."""

    path: Path
    name: str
    delimiter: str
    skipped: int = 0
    """Lines above the first row."""
    end: int | None = None
    """The byte at which notes begin, if there are any below the rows."""
    backslashed: bool = False
    """Whether a quote inside quotes has a backslash before it, and is not doubled."""

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.end is None else self.end

    def stream(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path)).get_stream(0, self.size)

    def rows(self, strict: bool = False, trimmed: bool = True) -> Iterator[Record]:
        """The rows that are not blank. If `trimmed`, a cell loses the spaces at its start."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        with io.TextIOWrapper(self.stream(), "utf-8-sig", newline="") as file:
            lines = self._below_skipped(iter(lambda: file.readline(LONGEST_LINE), ""))
            reader = csv.reader(
                map(_with_doubled_quotes, lines) if self.backslashed else lines,
                delimiter=self.delimiter,
                strict=strict,
                skipinitialspace=trimmed and self.delimiter != " ",
            )
            line = self.skipped + 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield Record(line, self.skipped + reader.line_num, cells)
                    line = self.skipped + reader.line_num + 1
            except csv.Error as error:
                if strict:
                    raise InputError(
                        f"the row on line {line:,} of {self.name} has a quote that is not closed "
                        "properly. The file may be cut off. Correct that line."
                    ) from error

    def sample(self, trimmed: bool = True) -> list[Record]:
        """The first rows, and fewer of them if they are long."""
        found, size = [], 0
        for record in self.rows(trimmed=trimmed):
            found.append(record)
            size += len(record.cells) + sum(map(len, record.cells))
            if len(found) == _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(found) > 7):
                break
        return found

    def _below_skipped(self, lines: Iterable[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if len(line) >= LONGEST_LINE:
                raise InputError(
                    f"line {number:,} of {self.name} is longer than the limit of "
                    f"{LONGEST_LINE >> 20} MiB. Check its line ends, or use Parquet."
                )
            if number > self.skipped:
                yield line


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\])', lambda found: found[1].replace('"', '""'), line)
