"""`compare` on a raw table, with the encoder learned from training rows alone."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from fastagg._columns.frames import Batch, as_batch, find_column, take
from fastagg._columns.survey import Survey
from fastagg._evaluation.compare.result import Comparison
from fastagg._evaluation.compare.run import compare_splits
from fastagg._models.families import family_for
from fastagg._privacy.guarantee import Privacy
from fastagg._tables.labels import LabelReader
from fastagg._tables.options import ColumnOptions, Names
from fastagg._utils.errors import FastaggWarning, InputError, counted, warn
from fastagg._utils.types import FloatArray, IndexArray


def compare_table(
    table: Any,
    *,
    label: str,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    dates: str | None = None,
    positive: Any = None,
    missing_labels: str | float = "error",
    **options: Any,
) -> Comparison:
    """`compare` for a table of raw rows. Its columns are chosen as in `release_table`.

    `options` are those of `compare`, of which `min_sizes` is required. Parameter errors are in
    standardised units. The family is by default the one that `fit_table` would choose.

    >>> import pyarrow as pa
    >>> table = pa.table({"x": np.arange(400) / 7 % 1, "y": np.arange(400) / 7 % 1 * 3})
    >>> len(compare_table(table, label="y", min_sizes=[5], strategies=["random"]).rows)
    2
    """
    batch = as_batch(table)
    columns = batch.table.column_names
    reader = LabelReader.checked(
        find_column(label, columns, "`label`"), positive, missing_labels, False
    )
    reader = reader.settled(reader.tally(batch)[0])
    options["family"], (zero, one) = family_for(reader.values, options.get("family"))
    y = (reader.read(batch) - zero) / (one - zero)
    if options.get("bounds") is not None:
        bounds = Privacy(1, options["bounds"]).bounds
        options["bounds"] = tuple((bound - zero) / (one - zero) for bound in bounds)
    kept = np.flatnonzero(~np.isnan(y))
    if len(kept) < len(y):
        warn(f"left out {counted(len(y) - len(kept), 'row')} with no label.")

    chosen = ColumnOptions(features=features, ignore=ignore, categorical=categorical, dates=dates)
    survey = Survey.of(batch, chosen.candidates(columns, [reader.name]))
    # The whole table settles only which columns are features and how their cells are spelt.
    kinds = survey.encoder(chosen.chosen(columns), dates).kinds
    if not kinds:
        raise InputError("no column is usable as a feature. Name some with `features=`.")
    used = batch.table.select(list(kinds))

    def encode(train: IndexArray, held: IndexArray) -> tuple[FloatArray, FloatArray]:
        training = take(used, kept[train])
        with warnings.catch_warnings(action="ignore", category=FastaggWarning):
            encoder = Survey.of(Batch(training), kinds).encoder(list(kinds), None)
        return encoder.standardised(training), encoder.standardised(take(used, kept[held]))

    result = compare_splits(encode, y[kept], **options)
    private = any(row["epsilon"] for row in result.rows)
    if private and result.family == "binomial" and positive is None:
        note = "under privacy, release with `positive=` for fit to choose this model"
        return replace(result, heading=f"{result.heading} ({note})")
    return result
