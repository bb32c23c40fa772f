"""`fastagg compare`."""

import json
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastagg._cli import options as shared
from fastagg._cli.console import Result, progress_bar, say
from fastagg._cli.options import choices, reads_text, typed_value
from fastagg._io.reading import ReadOptions
from fastagg._utils.choices import GENERATORS
from fastagg._utils.errors import InputError, quoted


@reads_text
def compare(
    reading: ReadOptions,
    source: Annotated[
        str | None, Argument(metavar="[IN]", help="By default, synthetic data.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COL", help="The label column of IN.")] = None,
    min_sizes: Annotated[
        str, Option("-k", "--min-sizes", metavar="K,K", help="Bag sizes.")
    ] = "10,50",
    strategies: Annotated[
        str | None, Option(metavar="A,B", help="By default the main ones.")
    ] = None,
    modes: Annotated[
        str, Option("--modes", "--mode", metavar="llp,mir", help="Kinds of bag label.")
    ] = "llp",
    losses: Annotated[
        str | None, Option("--losses", "--loss", metavar="A,B", help="By default all that differ.")
    ] = None,
    epsilons: Annotated[
        str | None,
        Option("--epsilons", "--epsilon", metavar="E,E", help="Budgets to try beside no noise."),
    ] = None,
    bounds: shared.Bounds = None,
    family: shared.Family = None,
    exposure: shared.Exposure = None,
    alpha: shared.Alpha = "0",
    learners: Annotated[
        str | None, Option(metavar="linear,trees", help="Naming them also tunes alpha.")
    ] = None,
    repeats: Annotated[int, Option(metavar="N", help="Random splits to average over.")] = 5,
    effort: shared.Effort = "normal",
    seed: shared.Seed = None,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="REPORT.html", help="Also write a report with plots."),
    ] = None,
    generator: Annotated[
        str, Option(metavar=choices(GENERATORS), help="Without IN: the data.")
    ] = "correlated",
    rows: Annotated[int, Option(metavar="N", help="Without IN: how many rows.")] = 20_000,
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    dates: shared.Dates = None,
    positive: shared.Positive = None,
    classes: shared.Classes = None,
    missing_labels: shared.MissingLabels = "error",
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
) -> Result:
    """Measure strategies, bag sizes and privacy budgets on held-out rows, and recommend one."""
    from fastagg._evaluation.compare.report import require_report
    from fastagg._evaluation.compare.run import CompareOptions, compare_synthetic
    from fastagg._io.read import opened
    from fastagg._io.write import require_separate
    from fastagg._utils.storage import shown
    from fastagg._workflows.compare import TableCompareOptions, compare_table

    if (source is None) != (label is None):
        raise InputError("give a file together with --label, or neither to use synthetic data.")
    if output is not None:
        require_separate([output], [source or "-"])
        if not overwrite:
            require_report(output)
        import_module("fastagg._evaluation.compare.plots")  # Fail now if Matplotlib is missing.
    grid = {
        "min_sizes": _split(min_sizes, int, "-k"),
        "strategies": strategies and _split(strategies, str, "--strategies"),
        "learners": learners and _split(learners, str, "--learners"),
        "alpha": typed_value(alpha),
        "modes": _split(modes, str, "--modes"),
        "losses": losses and _split(losses, str, "--losses"),
        "epsilons": epsilons
        and [None, *_split(epsilons.replace("none", "inf"), float, "--epsilons")],
    }
    with progress_bar("Comparing") as progress:
        given = locals() | grid | {"progress": progress}
        if source is None:
            options = CompareOptions(**CompareOptions.among(given))
            result = compare_synthetic(generator, rows, 32, 1.0, options)
        else:
            given["title"] = f"{Path(source).name}, label {quoted(label)}"
            given = TableCompareOptions.among(given)
            with opened(source, reading.choosing(TableCompareOptions(**given))) as table:
                result = compare_table(table.whole(), **given)
    if output is not None:
        result.save(output, overwrite=overwrite)
        say(f"Wrote {shown(output)}.")
    print(result)
    return json.loads(result.to_json())


def _split(text: str, convert: Callable[[str], Any], flag: str) -> list[Any]:
    try:
        return [convert(item.strip()) for item in text.split(",")]
    except ValueError:
        raise InputError(
            f"{flag} is {quoted(text)}. Give numbers with commas between, as in 10,50."
        ) from None
