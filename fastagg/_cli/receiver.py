"""The commands of whoever has a release: fit, predict, score and export."""

from dataclasses import replace
from typing import Any

from click import Argument, Option

import fastagg as fa
from fastagg._cli.command import Command
from fastagg._cli.console import Result, progress_bar
from fastagg._cli.flags import SCHEDULER_FLAG, for_spec
from fastagg._utils.errors import printable
from fastagg._utils.validation import as_real
from fastagg._workflows.export.spec import ExportSpec
from fastagg._workflows.specs import DaskFitSpec, FitSpec, PredictSpec, ScoreSpec


def fit(releases: tuple[str, ...], scheduler: str | None, **given: Any) -> Result:
    """Fit a model of single rows, save it as JSON, and print its summary.

    RELEASE is one or more releases, any file of bag labels, or the rows for --totals.
    """
    released = releases[0] if len(releases) == 1 else releases
    if scheduler is None:
        with progress_bar("Fitting") as progress:
            model = fa.fit_table(released, progress=progress, **given)
    else:
        import fastagg.dask

        model = fastagg.dask.fit(released, scheduler=scheduler, **for_spec(DaskFitSpec, given))
    print(replace(model, cautions=()).summary())  # The cautions have been given as notices.
    told = "learner", "family", "loss", "mode", "alpha", "n_rows", "n_bags", "converged"
    return {"output": given["output"]} | {name: getattr(model, name) for name in told}


def predict(model: str, table: str, **given: Any) -> Result:
    """Write a table with a prediction for each row. With -o - it goes to standard output."""
    fa.predict_table(model, table, **given)
    if given["output"] != "-":
        print(f"Wrote {printable(given['output'])}.")
    return {"output": given["output"], "column": given.get("column", PredictSpec.column)}


def score(model: str, releases: tuple[str, ...], fail_below: float | None, **given: Any) -> Result:
    """Measure how much of a release's bag labels a model explains."""
    least = None if fail_below is None else as_real(fail_below, "fail_below")
    found = fa.score_table(model, releases, **given)
    print(found.summary())
    violations = [] if least is None or found >= least else [f"the score is not {least:g} or more"]
    for violation in violations:
        print(f"Violation: {violation}.")
    return {
        "score": float(found),
        "interval": found.interval,
        "calibration": found.calibration,
        "violations": violations,
    }


def export(model: str, **given: Any) -> Result:
    """Write a model for use without fastagg: trees for LightGBM, or a linear model as SQL."""
    instructions = fa.export_model(model, **given)
    print(f"Wrote {printable(given['output'])}.", *instructions, sep="\n")
    return {"output": given["output"], "instructions": instructions}


_MODEL = Argument(["model"], metavar="MODEL.json")
_RELEASES = Argument(["releases"], metavar="RELEASE...", nargs=-1, required=True)
_FAIL_BELOW = Option(
    ["--fail-below"], type=float, metavar="SHARE", help="Exit 1 if the score is lower."
)
COMMANDS = [
    Command(fit, [_RELEASES, SCHEDULER_FLAG], FitSpec, required=["output"]),
    Command(predict, [_MODEL, Argument(["table"], metavar="IN")], PredictSpec, required=["output"]),
    Command(score, [_MODEL, _RELEASES, _FAIL_BELOW], ScoreSpec),
    Command(export, [_MODEL], ExportSpec),
]
