"""`predict_table` and `score_table`: a model's methods, with every option for reading a file."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from fastagg._io.inputs import opened, paths_among
from fastagg._io.releases import remove_manifest, stored_manifest
from fastagg._io.write import kind_of, require_predictions, require_separate, save_tables, typed
from fastagg._models.score import Score
from fastagg._utils.options import takes
from fastagg._utils.storage import would_be_lost
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.model import Model
from fastagg._workflows.predict import TablePredictor
from fastagg._workflows.score import scored
from fastagg._workflows.specs import PredictSpec, ScoreSpec


@takes(PredictSpec)
def predict_table(model: Any, table: Any, spec: PredictSpec) -> Any:
    """Add a prediction to each row of a table.

    Parameters
    ----------
    model : Model or path-like
        A fitted model, or a saved one.

    Returns
    -------
    DataFrame or None
        The table's columns in their order, and then `column`; for classes, the chance of each
        first. With an `output` the rows are streamed there instead, and "-" is standard output.

    Examples
    --------
    >>> import pyarrow as pa, fastagg as fa
    >>> model = fa.fit([0, 2, 4, 6], fa.Release(fa.Bags.from_ids([0, 0, 1, 1]), [3, 11]))
    >>> predict_table(model, pa.table({"x": [10]})).column_names
    ['x', 'prediction']
    """
    if (output := spec.saving.output) is not None:
        require_separate([output], paths_among(model, table))
        kind_of(output)
        if not spec.saving.overwrite and output != "-":
            require_predictions(output, spec.column)
            if stored_manifest(output):
                raise would_be_lost(output, "a release")
    predictor, memory = _predictor(model), Memory.of(spec.running.memory_limit)
    with opened(table, predictor.read_plan(spec.reading), memory.cache) as rows:
        exposure = spec.exposure
        if isinstance(exposure, str) and exposure not in rows.columns:
            with suppress(ValueError):
                exposure = float(exposure)
        tables = predictor.appended(rows, spec.column, spec.dates, memory, exposure)
        if output is None:
            return rows.kind.of(typed(pa.concat_tables(tables)))
        save_tables(tables, output, spec.reading.escape)
        remove_manifest(output)
    return None


@takes(ScoreSpec)
def score_table(model: Any, released: Any, spec: ScoreSpec) -> Score:
    """Measure how much of a release's bag labels a model explains.

    Parameters
    ----------
    model : Model or path-like
        A fitted model, or a saved one.
    released : TableRelease, path-like, DataFrame or list
        One or more releases that it was not fitted on, or a table made elsewhere.

    Returns
    -------
    Score
        As from `Model.score`.
    """
    return scored(_predictor(model), released, spec)


def _predictor(model: Any) -> TablePredictor:
    fitted = model if isinstance(model, Model) else Model.load(model)
    return TablePredictor(fitted, fitted._encoder)
