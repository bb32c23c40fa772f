"""`fastagg release`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from fastagg._cli import options as shared
from fastagg._cli.cluster import connected
from fastagg._cli.console import progress_bar, say
from fastagg._cli.options import choices, reads_text
from fastagg._files.options import ReadOptions
from fastagg._utils.choices import MODES, PRIORBOOST, SMALL_GROUPS, STRATEGIES

_STRATEGY_HELP = f"One of {', '.join([*STRATEGIES, PRIORBOOST])}."


@reads_text
def release(
    reading: ReadOptions,
    source: shared.Input,
    label: shared.Label,
    min_size: shared.MinSize,
    output: shared.Output,
    strategy: Annotated[str, Option(metavar="S", help=_STRATEGY_HELP)] = "whitened",
    mode: Annotated[
        str, Option(metavar=choices(MODES), help="A bag's mean, or one row's label.")
    ] = "llp",
    effort: shared.Effort = "normal",
    seed: shared.Seed = None,
    keep_order: Annotated[bool, Option("--keep-order", help="Write rows in input order.")] = False,
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    dates: shared.Dates = None,
    positive: shared.Positive = None,
    missing_labels: shared.MissingLabels = "error",
    within: shared.Within = None,
    small_groups: Annotated[
        str, Option(metavar=choices(SMALL_GROUPS), help="For groups below K.")
    ] = "error",
    bags_from: Annotated[
        str | None, Option(metavar="COL", help="This column fixes the bags.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(metavar="E", help="Add noise for label privacy.")
    ] = None,
    bounds: shared.Bounds = None,
    delta: Annotated[
        float | None, Option(metavar="D", help="Use Gaussian noise, for (E, D).")
    ] = None,
    memory_limit: shared.MemoryLimit = None,
    scheduler: shared.Scheduler = None,
    threads: shared.Threads = None,
) -> None:
    """Replace a table's labels by one label a bag."""
    from fastagg._files.manifest import manifest_path
    from fastagg._files.read import opened
    from fastagg._files.stamp import Stamp
    from fastagg._files.write import kind_of, require_separate
    from fastagg._tables.memory import Budget
    from fastagg._tables.release.api import release_options
    from fastagg._tables.release.pipeline import release_file
    from fastagg._tables.release.result import summary
    from fastagg._utils.storage import shown

    options = release_options(
        label=label,
        min_size=min_size,
        strategy=strategy,
        mode=mode,
        effort=effort,
        seed=seed,
        keep_order=keep_order,
        features=features,
        ignore=ignore,
        drop=drop,
        categorical=categorical,
        dates=dates,
        positive=positive,
        missing_labels=missing_labels,
        within=within,
        small_groups=small_groups,
        bags_from=bags_from,
        epsilon=epsilon,
        bounds=bounds,
        delta=delta,
        threads=threads,
    )
    require_separate([output, manifest_path(output)], [source])
    if scheduler is None:
        kind_of(output)
        budget = Budget.of(memory_limit)
        if options.privacy is not None:
            reading = replace(reading, private_label=label, withheld=tuple(drop or ()))
        with opened(source, reading, budget.cache) as table, progress_bar("Bagging") as progress:
            manifest, audit = release_file(table, output, options, budget, reading.escape, progress)
    else:
        with connected(scheduler, source):
            from fastagg import dask

            stamp, frame = Stamp(source), dask.read_parquet(source)
            released = dask.release(frame, memory_limit=memory_limit or "2GB", **vars(options))
            stamp.check()
            released.save(output)
            manifest, audit = released.manifest, released.audit
    print(f"Wrote {shown(output)}: {summary(manifest)}.")
    say(audit.digest())
