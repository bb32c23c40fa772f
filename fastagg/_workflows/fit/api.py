"""`fit_table`."""

from dataclasses import dataclass, replace
from typing import Any

from fastagg._columns.frames import as_batch
from fastagg._io.inputs import is_path, paths_among, read_options
from fastagg._io.manifest import Manifest, manifest_path
from fastagg._io.many import each_release
from fastagg._utils.options import StreamOptions, takes
from fastagg._workflows.executors.local import Executor, LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.pipeline import FitOptions, fit_release
from fastagg._workflows.fit.releases import opened_releases
from fastagg._workflows.model import Model
from fastagg._workflows.release.result import TableRelease, is_unread
from fastagg._workflows.totals.figures import TotalsFile
from fastagg._workflows.totals.fit import fit_totals


@dataclass(frozen=True, kw_only=True)
class TableFitOptions(StreamOptions, FitOptions):
    """A fit's options, and those for reading its release."""


@takes(TableFitOptions)
def fit_table(released: Any, options: TableFitOptions) -> Model:
    """Fit a model to a released table, or to rows and their groups' totals.

    Parameters
    ----------
    released : TableRelease, path-like, DataFrame or list
        A release, a saved one, or a bare table, query or stream, which needs its `loss` or its
        columns named. With `totals`, the rows. A list, a glob or a folder of releases gives one
        model of all, in which the noisier weigh less.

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
    inputs = [*(released if isinstance(released, list | tuple) else [released])]
    inputs = [*paths_among(*inputs, *each_release(released), options.totals)]
    return replace(_fitted(released, options), _inputs=(*inputs, *map(manifest_path, inputs)))


def _fitted(released: Any, options: TableFitOptions) -> Model:
    is_for_totals = is_path(options.totals) and not is_path(released)
    reading = read_options(options, options.totals if is_for_totals else released)
    memory = Memory.of(options.memory_limit)
    if is_path(options.totals):
        options = replace(options, totals=TotalsFile.of(options.totals, reading, is_for_totals))
    if is_unread(released) or isinstance(released, list | tuple):
        with opened_releases(released, reading, memory.cache, options) as (source, stored):
            return fit_on(LocalExecutor(source, memory), stored, options)
    is_bare = not isinstance(released, TableRelease)
    table, manifest = (released, None) if is_bare else (released.table, released.manifest)
    return fit_on(LocalExecutor.of(as_batch(table)), manifest, options)


def fit_on(executor: Executor, manifest: Manifest | None, options: FitOptions) -> Model:
    if options.totals is None:
        return fit_release(executor, manifest, options)
    return fit_totals(executor, manifest is not None, options)
