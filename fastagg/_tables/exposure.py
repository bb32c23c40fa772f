"""A table's column of exposures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastagg._columns import cells
from fastagg._columns.frames import Batch, find_column, find_columns
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray


def exposure_column(
    name: object, columns: Sequence[str], features: Any, withheld: Sequence[str]
) -> str | None:
    """Its exact name, if there is one. It may be neither a chosen feature nor `withheld`."""
    if name is None:
        return None
    if not isinstance(name, str | int):
        raise InputError("for a table, `exposure` is the name of a column. Add it as one.")
    column = find_column(name, columns, "the exposure (`exposure=`)")
    if column in find_columns(features, columns, "`features`"):
        raise InputError(
            f"column {quoted(column)} is the exposure, so it cannot be a feature. "
            "Take it out of `features=`."
        )
    if column in withheld:
        raise InputError(
            f"column {quoted(column)} is a label or is not published, but a fit must read "
            "the exposure. Let it go out, or name another with `exposure=`."
        )
    return column


def read_exposure(batch: Batch, column: str) -> FloatArray:
    exposure = cells.numbers(batch, column)
    if not (exposure > 0).all():
        row = int(np.argmin(exposure > 0))
        value = "empty" if np.isnan(exposure[row]) else f"{exposure[row]:g}"
        raise InputError(
            f"the exposure {quoted(column)} is {value} {batch.where(row)}. Give every row an "
            "exposure above 0, or leave out the rows that had none."
        )
    return exposure
