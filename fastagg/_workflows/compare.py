"""`compare` on a raw table, with the encoder learned from training rows alone."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fastagg._columns.frames import Batch, take
from fastagg._columns.survey import Survey
from fastagg._design.blocks import Features
from fastagg._design.embedded import Embedded
from fastagg._evaluation.compare.result import Comparison
from fastagg._evaluation.compare.run import compare_splits, require_output, saved
from fastagg._io.inputs import opened, paths_among
from fastagg._io.write import require_separate
from fastagg._labels.privacy import Privacy
from fastagg._models.exposure import implied_family
from fastagg._utils.errors import FastaggWarning, InputError, counted, quoted, warn
from fastagg._utils.options import takes
from fastagg._utils.types import IndexArray
from fastagg._workflows.bag_columns import exposure_column, read_exposure
from fastagg._workflows.census import NO_ROWS, Roles
from fastagg._workflows.labels import LabelColumns
from fastagg._workflows.recipe import TableRecipe
from fastagg._workflows.specs import TableCompareSpec


@takes(TableCompareSpec)
def compare_table(table: Any, spec: TableCompareSpec) -> Comparison:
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
    inputs, options, asked = paths_among(table), spec.comparing, spec.columns
    require_separate(filter(None, [spec.saving.output]), inputs)
    require_output(spec.saving)
    plan = asked.read_plan(spec.reading, codes=spec.labels.having("classes"))
    with opened(table, plan, np.inf) as rows:
        batch = rows.whole()
    is_file = isinstance(table, str | PathLike) and table != "-" and not Path(table).is_fifo()
    can_reread = is_file or rows.frame is not None
    if not len(batch.table):
        raise InputError(NO_ROWS)
    names, bounds = batch.table.column_names, options.bounds
    labels, (y,) = LabelColumns.of(spec.labels, names).read_whole(batch)
    (reader,) = labels.each
    column = exposure_column(options.exposure, names, asked.features, [reader.name])
    family, (zero, one) = reader.family(implied_family(options.family, column is not None))
    if bounds is not None:
        low, high = ((bound - zero) / (one - zero) for bound in Privacy(1, bounds).bounds)
        bounds = low, high
    kept = np.flatnonzero(~np.isnan(y))
    if len(kept) < len(y):
        warn("rows-left-out", f"left out {counted(len(y) - len(kept), 'row')} with no label.")

    # The whole table settles only which columns are features and how their cells are spelt.
    roles = Roles.of(asked, batch.table, [reader.name], [] if column is None else [column])
    kinds = Survey.of(batch, roles.candidates).encoder(roles.chosen, asked.dates).required().kinds
    used = batch.table.select(list(kinds))

    def encode(train: IndexArray, held: IndexArray) -> tuple[Features, Features, Embedded | None]:
        training = take(used, kept[train])
        with warnings.catch_warnings(action="ignore", category=FastaggWarning):
            encoder = Survey.of(Batch(training), kinds).encoder(list(kinds), None)
        X, held_X = (encoder.standardised(each) for each in (training, take(used, kept[held])))
        return X, held_X, encoder.for_bags(training) if encoder.vectors else None

    y = (y[kept] - zero) / (one - zero)
    exposure = None if column is None else read_exposure(batch, column)[kept]
    options = replace(options, family=family, bounds=bounds, exposure=exposure)
    title = f"{Path(inputs[0]).name}, label {quoted(reader.name)}" if inputs else ""
    options = replace(options, classes=reader.classes or None, title=options.title or title)
    recipe = TableRecipe(table, table if can_reread else batch.table, spec, reader, column)
    result = compare_splits(encode, y, options, spec.running, recipe)
    return saved(replace(result, _inputs=inputs), spec.saving)
