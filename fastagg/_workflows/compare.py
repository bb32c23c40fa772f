"""`compare` on a raw table, with the encoder learned from training rows alone."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastagg._columns.frames import Batch, as_batch, take
from fastagg._columns.survey import Survey
from fastagg._design.blocks import Features
from fastagg._evaluation.compare.result import Comparison
from fastagg._evaluation.compare.run import CompareOptions, compare_splits
from fastagg._io.inputs import in_memory, paths_among
from fastagg._labels.privacy import Privacy
from fastagg._models.exposure import implied_family
from fastagg._utils.errors import FastaggWarning, InputError, counted, warn
from fastagg._utils.options import InputOptions, takes
from fastagg._utils.types import IndexArray
from fastagg._workflows.bag_columns import exposure_column, read_exposure
from fastagg._workflows.census import NO_ROWS
from fastagg._workflows.specs import ColumnOptions, LabelOptions


@dataclass(frozen=True, kw_only=True)
class TableCompareOptions(InputOptions, CompareOptions, ColumnOptions, LabelOptions):
    """
    Parameters
    ----------
    family : str, optional
        By default the one that `fit_table` would choose.
    exposure : str, optional
        For counts, the column of each row's time at risk.
    """


@takes(TableCompareOptions)
def compare_table(table: Any, options: TableCompareOptions) -> Comparison:
    """Run `compare` on a table of raw rows, whose columns are chosen as in `release_table`.

    Returns
    -------
    Comparison
        For the owner only. Parameter errors are in standardised units.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"x": np.arange(400) / 7 % 1, "y": np.arange(400) / 7 % 1 * 3})
    >>> len(compare_table(table, label="y", min_sizes=[5], strategies=["random"]).rows)
    2
    """
    batch = as_batch(in_memory(table, options))
    if not len(batch.table):
        raise InputError(NO_ROWS)
    names, bounds = batch.table.column_names, options.bounds
    if len(options.labels) > 1:
        raise InputError("a comparison is of one `label`. Name one, and `drop=` the others.")
    reader, y = options.reader(names).read_whole(batch)
    column = exposure_column(options.exposure, names, options.features, [reader.name])
    family, (zero, one) = reader.family(implied_family(options.family, column is not None))
    if bounds is not None:
        low, high = ((bound - zero) / (one - zero) for bound in Privacy(1, bounds).bounds)
        bounds = low, high
    kept = np.flatnonzero(~np.isnan(y))
    if len(kept) < len(y):
        warn("rows-left-out", f"left out {counted(len(y) - len(kept), 'row')} with no label.")

    # The whole table settles only which columns are features and how their cells are spelt.
    roles = options.roles(batch.table, [reader.name], [] if column is None else [column])
    kinds = Survey.of(batch, roles.candidates).encoder(roles.chosen, options.dates).required().kinds
    used = batch.table.select(list(kinds))

    def encode(train: IndexArray, held: IndexArray) -> tuple[Features, Features]:
        training = take(used, kept[train])
        with warnings.catch_warnings(action="ignore", category=FastaggWarning):
            encoder = Survey.of(Batch(training), kinds).encoder(list(kinds), None)
        return encoder.standardised(training), encoder.standardised(take(used, kept[held]))

    y = (y[kept] - zero) / (one - zero)
    exposure = None if column is None else read_exposure(batch, column)[kept]
    options = replace(options, family=family, bounds=bounds, exposure=exposure)
    options = replace(options, classes=reader.classes or None)
    result = replace(compare_splits(encode, y, options), _inputs=paths_among(table))
    private = any(row["epsilon"] for row in result.rows)
    if private and result.family == "binomial" and options.positive is None:
        note = "under privacy, name the positive value in the release to get this noise and model"
        return replace(result, heading=f"{result.heading} ({note})")
    return result
