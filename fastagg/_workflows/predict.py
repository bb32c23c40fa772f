"""Predicting the rows of a table, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._columns.kinds import Quantity
from fastagg._columns.raw import raw_matrix
from fastagg._design.dense import float_rows
from fastagg._design.novelty import report_novelty
from fastagg._io.inputs import opened
from fastagg._io.reading import Reading, ReadPlan
from fastagg._io.table import Table
from fastagg._models.exposure import as_exposure, no_exposure
from fastagg._models.predictor import Predictor
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import columns_among, find_columns
from fastagg._utils.pairing import are_numbered, shared_index
from fastagg._utils.types import FloatArray
from fastagg._workflows.bag_columns import exposure_column, read_exposure
from fastagg._workflows.executors.memory import Memory


@dataclass(frozen=True)
class TablePredictor:
    model: Predictor
    own_encoder: Encoder | None
    """None if the model was fitted on an array."""

    def read_plan(self, reading: Reading) -> ReadPlan:
        """The plan for a text file, whose columns are read as they were for the fit."""
        plan, encoder = ReadPlan.of(reading), self.own_encoder
        if encoder is None:
            return plan
        exposure = {} if self.model.exposure is None else {self.model.exposure: "number"}
        return plan.obeying(encoder.kinds | exposure, encoder.spellings)

    def predict(self, given: Any, exposure: Any = None) -> FloatArray:
        if np.ndim(exposure):
            shared_index(X=given, exposure=exposure)
            rates = self.predict(given, 1.0)
            return np.multiply(rates, cast(FloatArray, as_exposure(exposure, len(rates))))
        with opened(given, self.read_plan(Reading())) as table:
            exposure = self.exposure_for(table.columns, exposure)
            encoder = self.encoder_for(table.columns, exposure)
            return self.means(encoder, table.batches(max(2, 2**22 // encoder.row_width)), exposure)

    def means(
        self, encoder: Encoder, batches: Iterable[Batch], exposure: str | float | None = None
    ) -> FloatArray:
        found = (means for _, means in self.each(encoder, batches, exposure))
        return np.concatenate([np.empty((0, *np.shape(self.model.intercept))), *found])

    def each(
        self, encoder: Encoder, batches: Iterable[Batch], exposure: str | float | None
    ) -> Iterator[tuple[Batch, FloatArray]]:
        """Each batch with its predictions, and at the end one notice of what was new in them."""
        model, n_rows, far, unseen = self.model, 0, set[str](), dict[str, set[str]]()
        has_trees = model.learner == "trees"
        for batch in batches:
            X = raw_matrix(encoder, batch, unseen) if has_trees else encoder.matrix(batch, unseen)
            takes_gaps = self.own_encoder is not None or has_trees
            if not takes_gaps and (gaps := np.isnan(float_rows(X, slice(None))).any(axis=1)).any():
                raise InputError(
                    f"a feature is empty {batch.where(gaps.argmax())}, and a model fitted on an "
                    "array cannot fill gaps. Give that cell a value."
                )
            means = model._respond(X)
            factor = read_exposure(batch, exposure) if isinstance(exposure, str) else exposure
            yield batch, means if factor is None else means * factor
            n_rows, far = n_rows + len(X), far.union(model._far_columns(X))
        encoder.report(unseen, n_rows)
        report_novelty(sorted(far))

    def appended(
        self, table: Table, column: str, dates: str | None, memory: Memory, exposure: Any
    ) -> Iterator[pa.Table]:
        """The table's columns, in its order, and then `column`."""
        names = table.columns
        nothing = self._new_columns(column, np.empty((0, *np.shape(self.model.intercept))))
        for name in (name for name in nothing if name in names):
            raise InputError(
                f"the input already has a column {quoted(name)}. Name the new one with `column=`."
            )
        exposure = self.exposure_for(names, exposure)
        encoder = self.encoder_for(names, exposure)
        encoder = encoder if dates is None else encoder.reading_dates(dates)
        find_columns(encoder.kinds, names, "the model")
        yield _with(table.schema.empty_table(), nothing)
        width = encoder.row_width + 2 * (len(nothing) - 1)
        rows = min(memory.rows(16 * len(names), width), 2**22 // width, 2**18)
        for batch, means in self.each(encoder, table.batches(max(2, rows)), exposure):
            yield _with(batch.table, self._new_columns(column, means))

    def exposure_for(self, columns: list[str], given: Any) -> str | float | None:
        """The column of exposures, or one for all rows."""
        self.model._require_use_for(given)
        is_here = self.model.exposure and columns_among([self.model.exposure], columns)
        if given is None and self.model.uses_exposure and not is_here:
            raise no_exposure(self.model.exposure)
        given = self.model.exposure if given is None else given
        if given is None or isinstance(given, str):
            return exposure_column(given, columns, (), ())
        as_exposure(given, 1)
        return float(given)

    def encoder_for(self, columns: list[str], exposure: object = None) -> Encoder:
        """The model's encoder. A model of an array takes its named features, or all in order."""
        if self.own_encoder is not None:
            return self.own_encoder
        columns = [name for name in columns if name != exposure]
        names = self.model.feature_names or columns
        if are_numbered(names) and set(names).isdisjoint(columns):
            names = columns
        if len(names) != self.model._width:
            raise InputError(
                f"the model was fitted on {self.model._width} unnamed columns, and the input has "
                f"{len(names)}. Give just those columns, in the same order."
            )
        return Encoder(tuple(Quantity(name, "number", np.nan, 1.0, 0.0) for name in names))

    def _new_columns(self, column: str, predictions: FloatArray) -> dict[str, pa.Array]:
        """For classes, the chance of each and then the likeliest."""
        if self.model.classes is None:
            return {column: pa.array(predictions)}
        names = [str(name) for name in self.model.classes]
        chances = {f"{column}_{n}": pa.array(p) for n, p in zip(names, predictions.T, strict=True)}
        return chances | {column: pa.array(names).take(predictions.argmax(axis=1))}


def _with(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    for name, values in columns.items():
        table = table.append_column(name, values)
    return table
