"""`fit_table`."""

from typing import Any

from fastagg._columns.frames import as_batch
from fastagg._models.model import Model
from fastagg._tables.executor import LocalExecutor
from fastagg._tables.fit.pipeline import FitOptions, fit_release
from fastagg._tables.release.result import TableRelease
from fastagg._utils.options import takes


@takes(FitOptions)
def fit_table(released: Any, options: FitOptions) -> Model:
    """Fit a model to a released table.

    Parameters
    ----------
    released : TableRelease or DataFrame
        A bare table needs its `loss` or its columns named.

    Returns
    -------
    Model
        It predicts on tables of raw rows, by column name.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"x": [0.5, 1.5, 4.5, 5.5], "shop": list("aabb"), "mean": [2, 2, 10, 10]})
    >>> model = fit_table(table, bag="shop", label="mean", loss="bag")
    >>> model.predict(pa.table({"x": [3]})).round(6).tolist()
    [6.0]
    """
    is_bare = not isinstance(released, TableRelease)
    table, manifest = (released, None) if is_bare else (released.table, released.manifest)
    return fit_release(LocalExecutor.of(as_batch(table)), manifest, options)
