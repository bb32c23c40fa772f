"""Predicting a file a batch at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.encoder import Encoder, Quantity
from fastagg._columns.frames import appended, find_columns
from fastagg._files.options import ReadOptions
from fastagg._files.source import Source
from fastagg._models.model import Model
from fastagg._tables.memory import Budget
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.pairing import are_numbered
from fastagg._utils.validation import as_choice


def reading_for(model: Model, reading: ReadOptions) -> ReadOptions:
    """For a text file of rows to predict."""
    if model._encoder is None:
        return reading
    return reading.obeying(model._encoder.kinds, model._encoder.spellings)


def with_predictions(
    model: Model, source: Source, column: str, dates: str | None, budget: Budget
) -> Iterator[pa.Table]:
    """The input's columns, in its order, and then `column`."""
    names = source.schema.names
    if column in names:
        raise InputError(
            f"the input already has a column {quoted(column)}. Name the new one with `column=`."
        )
    encoder = encoder_for(model, names)
    if dates is not None:
        encoder = encoder.reading_dates(as_choice(dates, "date order", ORDERS))
    find_columns(encoder.kinds, names, "the model")
    yield appended(source.schema.empty_table(), {column: np.empty(0)})
    rows = min(budget.rows(16 * len(names), encoder.row_width), 2**22 // encoder.row_width, 2**18)
    for batch, predictions in model._predict_batches(source.batches(max(2, rows)), encoder):
        yield appended(batch.table, {column: predictions})


def encoder_for(model: Model, columns: list[str]) -> Encoder:
    """Its own. One fitted on an array takes its named features, or else all columns in order."""
    if model._encoder is not None:
        return model._encoder
    names = model.feature_names or columns
    if are_numbered(names) and set(names).isdisjoint(columns):
        names = columns
    if len(names) != model._width:
        raise InputError(
            f"the model was fitted on {model._width} unnamed columns, and the input has "
            f"{len(names)}. Give just those columns, in the same order."
        )
    return Encoder(tuple(Quantity(name, "number", np.nan, 1.0, 0.0) for name in names))
