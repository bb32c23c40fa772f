"""Predicting a file a batch at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.encoder import Encoder, Quantity
from fastagg._columns.frames import appended, find_columns
from fastagg._files.manifest import Manifest, ManifestRecord
from fastagg._files.options import ReadOptions
from fastagg._files.source import Source
from fastagg._models.model import Model
from fastagg._tables.memory import Budget
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.pairing import are_numbered
from fastagg._utils.validation import as_choice


def spelt_as_released(model: Model, stored: Manifest | None) -> Model:
    """The model, for rows that are written as the input of its release was."""
    if stored is None or model._encoder is None:
        return model
    return replace(model, _encoder=model._encoder.spelt_as(ManifestRecord.of(stored).spellings))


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
    encoder = model._encoder or _plain_encoder(model, names)
    if dates is not None:
        encoder = encoder.reading_dates(as_choice(dates, "date order", ORDERS))
    find_columns(encoder.kinds, names, "the model")
    yield appended(source.schema.empty_table(), {column: np.empty(0)})
    rows = min(budget.rows(16 * len(names), encoder.row_width), 2**22 // encoder.row_width, 2**18)
    for batch, predictions in model._predict_batches(source.batches(max(2, rows)), encoder):
        yield appended(batch.table, {column: predictions})


def _plain_encoder(model: Model, columns: list[str]) -> Encoder:
    """For a model fitted on an array: its named features, or else all columns in order."""
    names = model.feature_names or columns
    if are_numbered(names) and set(names).isdisjoint(columns):
        names = columns
    if len(names) != len(model.coef):
        raise InputError(
            f"the model was fitted on {len(model.coef)} unnamed columns, and the input has "
            f"{len(names)}. Give just those columns, in the same order."
        )
    return Encoder(tuple(Quantity(name, "number", np.nan, 1.0, 0.0) for name in names))
