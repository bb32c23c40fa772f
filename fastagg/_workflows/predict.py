"""Predicting a file a batch at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.encoder import Encoder, Quantity
from fastagg._columns.frames import Batch, columns_among, find_columns
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._models.exposure import as_exposure
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.pairing import are_numbered
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_choice
from fastagg._workflows.bag_columns import exposure_column, read_exposure
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.model import Model


def reading_for(model: Model, reading: ReadOptions) -> ReadOptions:
    """For a text file of rows to predict."""
    if model._encoder is None:
        return reading
    exposure = {} if model.exposure is None else {model.exposure: "number"}
    return reading.obeying(model._encoder.kinds | exposure, model._encoder.spellings)


def with_predictions(
    model: Model,
    source: Table,
    column: str,
    dates: str | None,
    memory: Memory,
    exposure: str | float | None = None,
) -> Iterator[pa.Table]:
    """The input's columns, in its order, and then `column`."""
    names = source.schema.names
    nothing = _new_columns(model, column, np.empty((0, *np.shape(model.intercept))))
    for name in (name for name in nothing if name in names):
        raise InputError(
            f"the input already has a column {quoted(name)}. Name the new one with `column=`."
        )
    exposure = exposure_for(model, names, exposure)
    encoder = encoder_for(model, names, exposure)
    if dates is not None:
        encoder = encoder.reading_dates(as_choice(dates, "date order", ORDERS))
    find_columns(encoder.kinds, names, "the model")
    yield _with(source.schema.empty_table(), nothing)
    width = encoder.row_width + 2 * (len(nothing) - 1)
    rows = min(memory.rows(16 * len(names), width), 2**22 // width, 2**18)
    for batch, predictions in predicted(model, encoder, source.batches(max(2, rows)), exposure):
        yield _with(batch.table, _new_columns(model, column, predictions))


def _new_columns(model: Model, column: str, predictions: FloatArray) -> dict[str, pa.Array]:
    """For classes, the chance of each and then the likeliest."""
    if model.classes is None:
        return {column: pa.array(predictions)}
    names = [str(name) for name in model.classes]
    chances = {f"{column}_{n}": pa.array(p) for n, p in zip(names, predictions.T, strict=True)}
    return chances | {column: pa.array(names).take(predictions.argmax(axis=1))}


def _with(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    for name, values in columns.items():
        table = table.append_column(name, values)
    return table


def exposure_for(model: Model, columns: list[str], given: Any) -> str | float | None:
    """The column of exposures, or one for all rows. With neither, predictions are rates."""
    model._require_use_for(given)
    if given is None and model.exposure and not columns_among([model.exposure], columns):
        warn(
            "rates",
            f"there is no column {quoted(model.exposure)}, so these are rates for each unit of it, "
            "not counts. Name another with `exposure=`, or ask for rates with `exposure=1`.",
        )
        return None
    given = model.exposure if given is None else given
    if given is None or isinstance(given, str):
        return exposure_column(given, columns, (), ())
    as_exposure(given, 1)
    return float(given)


def predicted(
    model: Model, encoder: Encoder, batches: Iterable[Batch], exposure: str | float | None
) -> Iterator[tuple[Batch, FloatArray]]:
    for batch, means in model._predict_batches(batches, encoder):
        factor = read_exposure(batch, exposure) if isinstance(exposure, str) else exposure
        yield batch, means if factor is None else means * factor


def encoder_for(model: Model, columns: list[str], exposure: object = None) -> Encoder:
    """Its own. One fitted on an array takes its named features, or else all columns in order."""
    if model._encoder is not None:
        return model._encoder
    columns = [name for name in columns if name != exposure]
    names = model.feature_names or columns
    if are_numbered(names) and set(names).isdisjoint(columns):
        names = columns
    if len(names) != model._width:
        raise InputError(
            f"the model was fitted on {model._width} unnamed columns, and the input has "
            f"{len(names)}. Give just those columns, in the same order."
        )
    return Encoder(tuple(Quantity(name, "number", np.nan, 1.0, 0.0) for name in names))
