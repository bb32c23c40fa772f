"""A table's column of classes: their names as text, and each cell's place among them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._columns.numerals import NUMBER, matches
from fastagg._labels.classes import as_classes
from fastagg._utils.errors import InputError, listed, quoted

GAPS = tuple(sorted(set(cells.MISSING) - {"none", "nil", "-"}))
"""The spellings of a missing label. "none" can be a class of its own."""


def class_keys(names: Iterable[object]) -> list[str]:
    """Each name as `cells.keys` spells a cell that holds it, so that 7, "7" and 7.0 are alike."""
    table = pa.table({"class": pa.array([str(name) for name in names], pa.string())})
    return cells.keys(table, "class").to_pylist()


def listed_classes(classes: Any) -> tuple[str, ...]:
    """From a list, or from one text with commas between them."""
    if isinstance(classes, str):
        classes = classes.split(",")
    names = tuple(str(name).strip() for name in as_classes(classes))
    if "" in as_classes(class_keys(names)):
        raise InputError("one of the `classes` is empty. Give each a name.")
    return names


def found_classes(values: Iterable[str | float]) -> tuple[str, ...]:
    """From a label's distinct values: sorted, and as numbers if they all are."""
    names = set(class_keys(values))
    numerals = matches(pa.array(names, pa.string()), NUMBER)
    return as_classes(sorted(sorted(names), key=float if pc.all(numerals).as_py() else str))


def are_words(values: Iterable[str | float]) -> bool:
    """Whether most are no numbers. A few words among numbers are mistakes, not classes."""
    numerals = cells.flags(matches(pa.array(map(str, values), pa.string()), NUMBER))
    return bool(np.mean(numerals) < 0.5)


def class_places(batch: Batch, name: str, classes: tuple[str, ...]) -> pa.Array:
    """Each row's place among `classes`, as float64, and null where it has no label."""
    keys = cells.keys(batch.table, name)
    places = pc.index_in(keys, pa.array(class_keys(classes), keys.type))
    is_stray = pc.and_(places.is_null(), cells.without_missing(keys, ("", *GAPS)).is_valid())
    if (stray := cells.flags(is_stray)).any():
        row = int(stray.argmax())
        raise InputError(
            f"label column {quoted(name)} has {quoted(keys[row].as_py())} {batch.where(row)}, "
            f"which is none of {listed(classes)}. Correct that cell, or add it to `classes=`."
        )
    return places.cast(pa.float64())
