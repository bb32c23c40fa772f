"""`fastagg fit`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from fastagg._cli import options as shared
from fastagg._cli.cluster import connected
from fastagg._cli.console import Result, progress_bar
from fastagg._cli.options import choices, reads_text, typed_value
from fastagg._io.reading import ReadOptions
from fastagg._utils.choices import LEARNERS, LOSSES, MODES, WEIGHTS


@reads_text
def fit(
    reading: ReadOptions,
    sources: Annotated[
        list[str],
        Argument(
            metavar="RELEASE...", help="Releases, any file of bag labels, or rows for --totals."
        ),
    ],
    output: Annotated[
        str, Option("-o", "--output", metavar="MODEL.json", help="Where to save the model.")
    ],
    loss: Annotated[
        str, Option(metavar=choices(LOSSES), help="By default the one that suits the bags.")
    ] = "auto",
    family: shared.Family = None,
    exposure: shared.Exposure = None,
    alpha: shared.Alpha = "0",
    learner: Annotated[
        str, Option(metavar=choices(LEARNERS), help="A linear model, or boosted trees.")
    ] = "linear",
    param: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="For trees: one of LightGBM's own.")
    ] = None,
    seed: shared.Seed = None,
    intercept: Annotated[bool, Option(help="Fit an intercept.")] = True,
    weights: Annotated[
        str | None, Option(metavar=choices(WEIGHTS), help="By default equal, or size for totals.")
    ] = None,
    bag: Annotated[
        str | None, Option(metavar="COL", help="For a file made elsewhere: its bag ids.")
    ] = None,
    label: Annotated[
        str | None,
        Option(metavar="COL", help="And its bag labels; or which of a release's labels."),
    ] = None,
    mode: Annotated[str | None, Option(metavar=choices(MODES), help="And what those are.")] = None,
    totals: Annotated[
        str | None, Option(metavar="FILE", help="Totals by group, for rows that have no labels.")
    ] = None,
    on: Annotated[
        list[str] | None, Option(metavar="A,B", help="The columns that name a group in both.")
    ] = None,
    total: Annotated[
        list[str] | None, Option(metavar="COL", help="Each group's total, or one column a class.")
    ] = None,
    count: Annotated[str | None, Option(metavar="COL", help="Each group's true size.")] = None,
    total_is: Annotated[
        str, Option(metavar="sum|mean|share|percent", help="By default read from the cells.")
    ] = "auto",
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    categorical: shared.Categorical = None,
    dates: shared.Dates = None,
    memory_limit: shared.MemoryLimit = None,
    scheduler: shared.Scheduler = None,
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
) -> Result:
    """Fit a model of single rows to releases, and print its summary."""
    from fastagg._io.manifest import manifest_path
    from fastagg._io.many import each_release
    from fastagg._io.write import require_separate
    from fastagg._workflows.executors.local import LocalExecutor
    from fastagg._workflows.executors.memory import Memory
    from fastagg._workflows.fit.api import fit_on
    from fastagg._workflows.fit.pipeline import FitOptions
    from fastagg._workflows.fit.releases import opened_releases
    from fastagg._workflows.model import require_model
    from fastagg._workflows.totals.figures import TotalsFile

    pairs = [each.partition("=") for each in param or ()]
    params = {name: typed_value(value) for name, _, value in pairs} or None
    given: Result = {"alpha": typed_value(alpha)}
    given["totals"] = totals and TotalsFile.of(totals, reading, is_only_file=False)
    options = FitOptions(**FitOptions.among(locals() | given))
    inputs = [*sources, *each_release(sources)]
    source = sources[0] if len(sources) == 1 else sources
    require_separate([output], [*inputs, *map(manifest_path, inputs), *filter(None, [totals])])
    if not overwrite:
        require_model(output)
    if scheduler is None:
        memory, reading = Memory.of(memory_limit), reading.choosing(options)
        with (
            opened_releases(source, reading, memory.cache, options) as (table, manifest),
            progress_bar("Fitting") as progress,
        ):
            options = replace(options, progress=progress)
            model = fit_on(LocalExecutor(table, memory), manifest, options)
    else:
        with connected(scheduler, str(each_release(sources)[0])):
            from fastagg import dask

            model = dask.fit(source, **vars(options))
    model.save(output, overwrite=overwrite)
    print(replace(model, cautions=()).summary())  # The cautions have been given as notices.
    told = "learner", "family", "loss", "mode", "alpha", "n_rows", "n_bags", "converged"
    return {"output": output} | {name: getattr(model, name) for name in told}
