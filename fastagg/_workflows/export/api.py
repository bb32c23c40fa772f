"""`export_model`: writing a model as a file that needs no fastagg."""

import os
from typing import Any

from fastagg._utils.errors import InputError
from fastagg._utils.options import takes
from fastagg._utils.storage import replacing, require_no_input, require_own_kind, shown
from fastagg._workflows.export.booster import BOOSTER_START, booster_text
from fastagg._workflows.export.spec import ExportSpec
from fastagg._workflows.export.sql import QUERY_START
from fastagg._workflows.model import Model

_STARTS = {".txt": BOOSTER_START, ".sql": QUERY_START}


@takes(ExportSpec)
def export_model(model: Any, spec: ExportSpec) -> tuple[str, ...]:
    """Write a model of trees as a LightGBM file, or a linear model as a SQL query.

    The file is written whole or not at all. It may replace an earlier export.

    Parameters
    ----------
    model : Model or path-like
        A fitted model, or a saved one.

    Returns
    -------
    tuple of str
        Instructions for whoever uses the file.

    Warns
    -----
    FastaggWarning
        If a column needs preparing first.
    """
    suffix = os.path.splitext(spec.output)[1].lower()
    if suffix not in _STARTS:
        raise InputError(
            f"it is not clear what to write to {shown(spec.output)}. End its name in .txt for a "
            "model of trees, or in .sql for a linear model."
        )
    fitted = model if isinstance(model, Model) else Model.load(model)
    require_no_input(spec.output, fitted._inputs if fitted is model else [model])
    if not spec.overwrite:
        require_own_kind(spec.output, "an exported model", _STARTS[suffix])
    if suffix == ".txt":
        text, instructions = booster_text(fitted, fitted._encoder)
    else:
        text = fitted.to_sql(spec.table, spec.dialect, column=spec.column) + "\n"
        instructions = (f"Run it in {spec.dialect}. It returns the table with its predictions.",)
    with replacing(spec.output) as draft:
        draft.write_bytes(text.encode())
    return instructions
