"""Several CSV files as one, so that what a column holds is decided from all of them."""

import csv
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastagg._io.csv.dialect import Dialect, sniff
from fastagg._io.csv.read import text_source
from fastagg._io.reading import ReadPlan
from fastagg._io.table import Table
from fastagg._utils.errors import InputError, listed


def text_parts(
    files: dict[str, Path],
    keys: list[dict[str, Any]],
    name: str,
    options: ReadPlan,
    room: float,
    scratch: Callable[[], Path],
) -> Table:
    """`files` are UTF-8 text, by their names. They have the same columns, in any order."""
    # The largest part shows best how all are written.
    largest = max(files, key=lambda part: files[part].stat().st_size)
    model = sniff(files[largest], largest, options)
    options = replace(options, delimiter=model.delimiter)
    dialects = [model if part == largest else sniff(files[part], part, options) for part in files]
    added = list(dict.fromkeys(key for row in keys for key in row if key not in model.columns))
    joined, starts = scratch(), [0]
    with joined.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=model.delimiter)
        for dialect, values in zip(dialects, keys, strict=True):
            order, tail = _order(dialect, model), [values.get(key) for key in added]
            dialect.check_rows()
            starts.append(starts[-1])
            for row in dialect.rows():
                writer.writerow([*(row.cells[place] for place in order), *tail])
                starts[-1] += 1

    def locate(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return f"{dialects[part].locate(row - starts[part])} of {dialects[part].name}"

    codes = [key for key in added if any(isinstance(row.get(key), str) for row in keys)]
    columns = [*model.columns[: model.n_named], *added]
    whole = Dialect(
        joined,
        name,
        model.delimiter,
        columns=columns,
        n_named=len(columns),
        has_index=model.has_index,
    )
    object.__setattr__(whole, "locate", locate)
    return text_source(whole, replace(options, text=(*options.text, *codes)), room, scratch)


def _order(part: Dialect, model: Dialect) -> list[int]:
    """Where each of the model's columns is in the part."""
    if differing := set(part.columns[: part.n_named]) ^ set(model.columns[: model.n_named]):
        raise InputError(
            f"the columns of {part.name} and {model.name} differ in {listed(sorted(differing))}. "
            "Name only the table's own files, with a glob. If they have no header, pass "
            "`header=False` or `names=A,B,...`."
        )
    return [part.columns.index(column) for column in model.columns[: model.n_named]]
