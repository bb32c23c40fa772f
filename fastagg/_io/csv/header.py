"""Whether the first row of a text table can be its header."""

import re

import numpy as np
import pyarrow as pa

from fastagg._columns.cells import MISSING
from fastagg._columns.dates import spelt_days
from fastagg._columns.numerals import undecorated
from fastagg._io.csv.records import NUMERAL
from fastagg._utils.errors import InputError, quoted, warn

_REMEDY = "Pass `header=False` or `names=A,B,...`, or `header=True` if those are the names."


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
