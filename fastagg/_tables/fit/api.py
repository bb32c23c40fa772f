"""Fitting a released table in memory, or from disk under a memory limit."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastagg._columns.frames import Batch, to_arrow
from fastagg._files.manifest import Manifest
from fastagg._files.source import Source
from fastagg._files.spill import spilling
from fastagg._models.model import Model
from fastagg._models.passes import Part
from fastagg._tables.bag_columns import hashed
from fastagg._tables.fit.pipeline import FitOptions, Fitting, Layout
from fastagg._tables.memory import Budget, batch_rows
from fastagg._tables.options import Names
from fastagg._tables.release.result import TableRelease
from fastagg._utils.threads import using_threads
from fastagg._utils.validation import as_threads

_Result = TypeVar("_Result")


def fit_table(
    released: Any,
    *,
    loss: str = "auto",
    family: str | None = None,
    alpha: float = 0.0,
    intercept: bool = True,
    weights: str = "equal",
    bag: str | None = None,
    label: str | None = None,
    mode: str | None = None,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    dates: str | None = None,
    threads: int | None = None,
) -> Model:
    """Fit a model to a released table. It predicts on tables of raw rows, by column name.

    Parameters
    ----------
    released : a `TableRelease`, or a bare table with its `loss` or its columns named.
    loss, alpha, intercept, weights, threads : as in `fit`. `alpha` acts on standardised numbers,
        and coefficients are reported in the columns' own units.
    family : by default "binomial" for a two-valued label and otherwise "gaussian".
    bag, label, mode : for a table made elsewhere: its bag id column, the column with each row's
        bag label, and "llp" or "mir".
    features, ignore, categorical, dates : as in `release_table`. The default is the manifest's.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"x": [0.5, 1.5, 4.5, 5.5], "shop": list("aabb"), "mean": [2, 2, 10, 10]})
    >>> model = fit_table(table, bag="shop", label="mean", loss="bag")
    >>> model.predict(pa.table({"x": [3]})).round(6).tolist()
    [6.0]
    """
    options = FitOptions(
        loss=loss,
        family=family,
        alpha=alpha,
        intercept=intercept,
        weights=weights,
        bag=bag,
        label=label,
        mode=mode,
        features=features,
        ignore=ignore,
        categorical=categorical,
        dates=dates,
        threads=threads,
    )
    has_manifest = isinstance(released, TableRelease)
    batch = Batch(to_arrow(released.table if has_manifest else released))
    layout = Layout.of(
        options, batch.table.column_names, released.manifest if has_manifest else None
    )
    with using_threads(as_threads(threads)):
        fitting = Fitting.of(layout, [layout.census(batch)])
        return fitting.model(fitting.part(batch.table).alone)


def fit_file(
    source: Source, manifest: Manifest | None, options: FitOptions, budget: Budget
) -> Model:
    layout = Layout.of(options, source.schema.names, manifest)
    censuses = [layout.census(batch) for batch in source.batches()]
    n_rows, n_bytes = sum(each.n_rows for each in censuses), sum(each.n_bytes for each in censuses)
    fitting = Fitting.of(layout, censuses)
    capacity = budget.rows(n_bytes / n_rows, len(fitting.encoder.names))
    if n_rows <= capacity:
        return fitting.model(fitting.part(source.whole().table).alone)

    with spilling(-(-n_rows // capacity)) as spill:
        for batch in source.batches(batch_rows(capacity)):
            table = batch.table.select(fitting.columns)
            spill.add(table, hashed(table, layout.bag) % len(spill.counts))

        def parts(task: Callable[[Part], _Result], /) -> Iterator[_Result]:
            for part in np.flatnonzero(spill.counts).tolist():
                yield task(fitting.part(spill.read([part])))

        return fitting.model(parts)
