"""`fit_table`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from fastagg._io.inputs import each_release, paths_among
from fastagg._io.releases import manifest_path
from fastagg._io.write import require_separate
from fastagg._utils.options import takes
from fastagg._workflows.executors.local import Executor, LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.pipeline import fit_release, settings_of
from fastagg._workflows.fit.releases import Stated, opened_releases, reads_only_totals
from fastagg._workflows.model import Model, require_model
from fastagg._workflows.specs import FitSpec
from fastagg._workflows.totals.fit import fit_totals


@takes(FitSpec)
def fit_table(released: Any, spec: FitSpec) -> Model:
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
    return fitted(released, spec, _on_this_machine(released, spec))


def fitted(
    given: Any, spec: FitSpec, opening: AbstractContextManager[tuple[Executor, Stated | None]]
) -> Model:
    """Every fit to a table. `opening` gives its rows, wherever they are worked on."""
    settings_of(spec.fitting, spec.fitting.family or "gaussian")  # It checks them.
    named = given if isinstance(given, list | tuple) else [given]
    inputs = paths_among(*named, *each_release(given), spec.totals.totals)
    inputs = *inputs, *map(manifest_path, inputs)
    if (output := spec.saving.output) is not None:
        require_separate([output], inputs)
        if not spec.saving.overwrite:
            require_model(output)
    with opening as (executor, stated):
        if spec.totals.totals is None:
            model = fit_release(executor, stated, spec)
        else:
            model = fit_totals(executor, stated is not None, spec, reads_only_totals(given, spec))
    model = replace(model, _inputs=inputs)
    if output is not None:
        model.save(output, overwrite=spec.saving.overwrite)
    return model


@contextmanager
def _on_this_machine(given: Any, spec: FitSpec) -> Iterator[tuple[Executor, Stated | None]]:
    memory = Memory.of(spec.running.memory_limit)
    with opened_releases(given, spec, memory.cache) as (table, stated):
        yield LocalExecutor.of(table, memory), stated
