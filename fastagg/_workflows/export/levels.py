"""The other ways to write a category's levels. Outside fastagg, each must be listed to match."""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from fastagg._columns.cells import with_points
from fastagg._columns.frames import Batch
from fastagg._columns.kinds import Category, Column

ABRIDGED = re.compile(r".{24}\.\.\.[0-9a-f]{20}", re.DOTALL)
"""A level that stands for a long text; see `abridged`."""
DAY = re.compile(r"\d{4}-\d\d-\d\d")
_WHOLE, _FRACTION = re.compile(r"-?\d{1,19}", re.ASCII), re.compile(r"-?\d*\.\d+|-?\d\.?\d*e.\d+")
_MOST_SPACED = 1000
_TRUTHS = ["true", "True", "TRUE", "false", "False", "FALSE"]


def gap_words(column: Column) -> tuple[str, ...]:
    """The owner's own words for a gap, in lower case."""
    return with_points(column.spelling.missing) if column.spelling else ()


def other_texts(category: Category) -> dict[str, int]:
    """Other spellings that people use, each with its level's code."""
    return _codes(category, _TRUTHS + [normalize("NFD", level) for level in category.levels])


def spaced_texts(category: Category) -> dict[str, int]:
    """A file with a space after each comma gives pandas values such as " Private"."""
    common = category.levels[:_MOST_SPACED]
    return _codes(category, [form for level in common for form in (f" {level}", f"{level} ")])


def engine_texts(category: Category) -> dict[str, int]:
    """What SQL engines make of a number, a boolean or a date when they cast it to text."""
    levels = category.levels
    texts = [each + end for each in levels if _WHOLE.fullmatch(each) for end in (".0", ".00")]
    texts += [each + "0" for each in levels if re.fullmatch(r"-?\d+\.\d", each)]
    texts += [each + " 00:00:00" for each in levels if DAY.fullmatch(each)]
    codes = _codes(category, [*texts, "0", "1", "0.0", "1.0"])
    for code, each in enumerate(levels):
        if re.fullmatch(r"[1-9][0-9]{7,14}", each):  # As Spark writes a large float.
            codes[f"{each[0]}.{each[1:].rstrip('0') or 0}E{len(each) - 1}"] = code
    if "" in levels and all(_WHOLE.fullmatch(e) or _FRACTION.fullmatch(e) for e in levels if e):
        codes |= dict.fromkeys(["nan", "-nan", "NaN"], levels.index(""))
    return codes


def typed_values(category: Category) -> dict[Any, int]:
    """The numbers and booleans that a data frame may hold for the levels."""
    levels = category.levels
    wholes = [int(each) for each in levels if _WHOLE.fullmatch(each) and abs(int(each)) < 2**63]
    fractions = [float(each) for each in levels if _FRACTION.fullmatch(each)]
    truths = [each == "true" for each in levels if each in ("true", "false")]
    return _codes(category, wholes) | _codes(category, fractions) | _codes(category, truths)


def _codes(category: Category, values: Sequence[Any]) -> dict[Any, int]:
    """Codes for the `values` that `predict` reads as a level, though they are spelt otherwise."""
    levels = set(category.levels)
    if not (values := [each for each in values if each not in levels]):
        return {}
    batch = Batch(pa.table({category.column: values}))
    codes = category.codes(batch, category.column, None).tolist()
    return {value: code for value, code in zip(values, codes, strict=True) if code >= 0}
