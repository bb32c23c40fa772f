"""Exposure: how long, or how widely, each row was at risk. A mean count is e · exp(score)."""

from typing import Any

import numpy as np

from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_vector, require_rows


def implied_family(asked: str | None, has_exposure: bool) -> str | None:
    """What was asked for, or Poisson if there is an exposure and nothing was."""
    if has_exposure and asked not in (None, "poisson", "tweedie"):
        raise InputError(
            f"an exposure is for counts and amounts, so it cannot go with the {asked} family. "
            "Use `family=poisson` or `family=tweedie`, or leave `family` out."
        )
    return asked or ("poisson" if has_exposure else None)


def as_exposure(values: Any, n_rows: int) -> FloatArray | None:
    """One for each row. A single number stands for all of them."""
    if values is None:
        return None
    if isinstance(values, str):
        raise InputError("`exposure` can name a column only of a table. Pass a number a row.")
    exposure = as_vector(np.full(n_rows, values) if np.ndim(values) == 0 else values, "exposure")
    require_rows("exposure", len(exposure), "the data", n_rows)
    if (exposure <= 0).any():
        row = int(np.argmax(exposure <= 0))
        raise InputError(
            f"`exposure` is {exposure[row]:g} in row {row}. Give every row an exposure above 0, "
            "or leave out the rows that had none."
        )
    return exposure


def no_exposure(column: str | None) -> InputError:
    lacking = "none was given" if column is None else f"there is no column {quoted(column)}"
    return InputError(
        f"the model needs each row's exposure to predict a count, but {lacking}. "
        "Pass `exposure=`, or ask for rates with `exposure=1`."
    )


def of_rows(exposure: FloatArray | None, rows: Any) -> FloatArray | None:
    return None if exposure is None else exposure[rows]
