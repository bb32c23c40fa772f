"""`fastagg pick` and `fastagg join`."""

from typing import Annotated

from typer import Argument, Option

from fastagg._cli import options as shared
from fastagg._cli.console import Result, progress_bar
from fastagg._cli.options import reads_text
from fastagg._io.reading import ReadOptions


@reads_text
def pick(
    reading: ReadOptions,
    source: shared.Input,
    min_size: shared.MinSize,
    output: Annotated[str, Option("-o", "--output", metavar="ASK.csv", help="The rows to label.")],
    plan: Annotated[str, Option(metavar="PLAN.parquet", help="Keep this for fastagg join.")],
    id: Annotated[
        str | None, Option(metavar="COL", help="The id column. By default row_id is added.")
    ] = None,
    strategy: Annotated[str, Option(metavar="S", help="Any that reads no labels.")] = "whitened",
    effort: shared.Effort = "normal",
    seed: shared.Seed = None,
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    dates: shared.Dates = None,
    within: shared.Within = None,
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
) -> Result:
    """Bag unlabelled rows, and draw one row a bag to be labelled."""
    from fastagg._io.read import opened
    from fastagg._io.write import kind_of, require_separate, write_tables
    from fastagg._utils.storage import exclusively, is_vacant, replacing, shown, would_be_lost
    from fastagg._workflows.annotate import api

    require_separate([output, plan], [source])
    kind_of(output)
    kind_of(plan)
    for path in (path for path in (output, plan) if not (overwrite or is_vacant(path))):
        raise would_be_lost(path, "no file that can be made again")
    reading = reading.choosing(api.PickOptions(**api.PickOptions.among(locals())))
    with opened(source, reading) as table, progress_bar("Bagging") as progress:
        picked = api.pick(table.whole(), **api.PickOptions.among(locals() | {"progress": progress}))
    # Questions appear only once their plan is safe.
    with exclusively(plan), replacing(output) as draft:
        write_tables([picked.ask], draft, output, reading.escape)
        picked.save(plan, overwrite=overwrite)
    print(f"Wrote {shown(output)}: {len(picked.ask):,} of {len(picked.table):,} rows to label.")
    return {"output": output, "plan": plan, "n_rows": len(picked.table), "n_asked": len(picked.ask)}


@reads_text
def join(
    reading: ReadOptions,
    plan: Annotated[str, Argument(metavar="PLAN.parquet", help="From fastagg pick.")],
    answers: Annotated[str, Argument(metavar="ANSWERS.csv", help="The ids and their labels.")],
    label: shared.Label,
    output: shared.Output,
    positive: shared.Positive = None,
    classes: shared.Classes = None,
    overwrite: shared.Overwrite = False,
) -> Result:
    """Check the answers to a pick, and write an MIR release of the answered bags."""
    from fastagg._io.manifest import manifest_path, require_replaceable_release
    from fastagg._io.read import opened
    from fastagg._io.write import require_separate
    from fastagg._utils.storage import shown
    from fastagg._workflows.annotate import api
    from fastagg._workflows.annotate.plan import Plan
    from fastagg._workflows.release.result import summary

    require_separate([output, manifest_path(output)], [plan, answers])
    if not overwrite:
        require_replaceable_release(output)
    picked = Plan.load(plan)
    given: Result = {"label": label, "positive": positive, "classes": classes}
    with opened(answers, api.answer_options(picked, api.JoinOptions(**given), reading)) as table:
        released = api.join(picked, table.whole(), **given)
    released.save(output, escape=reading.escape, overwrite=overwrite)
    unanswered = released.manifest["unanswered_bags"]
    print(f"Wrote {shown(output)}: {summary(released.manifest)}. Unanswered bags: {unanswered:,}.")
    return {"output": output, "manifest": released.manifest}
