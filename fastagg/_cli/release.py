"""`fastagg release`."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated

from typer import Option

from fastagg._cli import labels
from fastagg._cli import options as shared
from fastagg._cli.cluster import connected
from fastagg._cli.console import Result, progress_bar, say
from fastagg._cli.ledger import counts, nothing_new, released_night
from fastagg._cli.options import choices, reads_text
from fastagg._io.reading import ReadOptions
from fastagg._utils.choices import CONSENTS, MODES, RELEASE_STRATEGIES, SMALL_GROUPS
from fastagg._utils.errors import listed, steered_by_labels

_STRATEGY_HELP = f"One of {', '.join(RELEASE_STRATEGIES)}."


@reads_text
def release(
    reading: ReadOptions,
    source: shared.Input,
    label: labels.Labels,
    min_size: shared.MinSize,
    output: shared.Output,
    strategy: Annotated[str, Option(metavar="S", help=_STRATEGY_HELP)] = "whitened",
    mode: Annotated[
        str, Option(metavar=choices(MODES), help="A bag's mean, or one row's label.")
    ] = "llp",
    effort: shared.Effort = "normal",
    label_weight: Annotated[
        float | None, Option(metavar="W", help="For the joint strategy: how much labels count.")
    ] = None,
    exposure: shared.Exposure = None,
    seed: shared.Seed = None,
    keep_order: Annotated[bool, Option("--keep-order", help="Write rows in input order.")] = False,
    features: shared.Features = None,
    ignore: shared.Ignore = None,
    drop: shared.Drop = None,
    publish: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only these columns go out.")
    ] = None,
    categorical: shared.Categorical = None,
    dates: shared.Dates = None,
    positive: labels.Positives = None,
    classes: labels.Classes = None,
    missing_labels: labels.Missing = None,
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
    bounds_of: labels.BoundsOf = None,
    delta: Annotated[
        float | None, Option(metavar="D", help="Use Gaussian noise, for (E, D).")
    ] = None,
    ledger: Annotated[
        str | None, Option(metavar="DIR", help="Remember here which rows went out.")
    ] = None,
    key: Annotated[
        list[str] | None, Option(metavar="A,B", help="For the ledger: what tells rows apart.")
    ] = None,
    person: Annotated[
        str | None, Option(metavar="COL", help="Make E hold for all of a person's labels.")
    ] = None,
    max_rows: Annotated[
        int | None, Option(metavar="N", help="The most rows of one person.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="EPSILON", help="Cap a person's or a row's total E.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar=choices(CONSENTS), help="Consent to what is otherwise refused."),
    ] = None,
    overwrite: shared.Overwrite = False,
    memory_limit: shared.MemoryLimit = None,
    scheduler: shared.Scheduler = None,
    threads: shared.Threads = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would go out, and write nothing.")
    ] = False,
) -> Result:
    """Replace a table's labels by one label a bag."""
    from fastagg._io.ledger.store import Ledger
    from fastagg._io.listing import Stamp
    from fastagg._io.manifest import manifest_path, require_replaceable_release
    from fastagg._io.read import opened
    from fastagg._io.write import kind_of, require_separate
    from fastagg._utils.storage import shown
    from fastagg._workflows.executors.local import LocalExecutor
    from fastagg._workflows.executors.memory import Memory
    from fastagg._workflows.release.night import Night
    from fastagg._workflows.release.persons import file_release
    from fastagg._workflows.release.result import summary
    from fastagg._workflows.release.spec import ReleaseOptions

    options = ReleaseOptions(**ReleaseOptions.among(locals() | labels.label_options(locals())))
    require_separate([output, manifest_path(output), *filter(None, [ledger])], [source])
    if scheduler is None:
        kind_of(output)
        memory, reading = Memory.of(memory_limit), reading.choosing(options)
        with ExitStack() as stack:
            kept = None if ledger is None else stack.enter_context(Ledger.locked(ledger, dry_run))
            if not (overwrite or (kept and kept.has_written(output))):
                require_replaceable_release(output)
            with steered_by_labels():  # How a text file is read is guessed from all of its cells.
                table = stack.enter_context(opened(source, reading, memory.cache))
            progress = stack.enter_context(progress_bar("Bagging"))
            executor = LocalExecutor(table, memory)
            if kept is not None:
                night = Night(kept, executor, options, progress)
                if not dry_run:
                    return released_night(night, output, reading.escape, overwrite)
                if (planned := night.rehearse()) is None:
                    return nothing_new(night)
                return _rehearsed(planned, table.schema.names, output) | {"ledger": counts(night)}
            job = file_release(executor, options, progress)
            if dry_run:
                return _rehearsed(job.rehearse(), table.schema.names, output)
            manifest, audit = job.save(output, reading.escape, overwrite)
    else:
        from fastagg._workflows.release.cluster import require_replaceable_folder

        options.require_one_machine()
        require_replaceable_folder(output, overwrite)
        with ExitStack() as stack:
            with steered_by_labels():  # The parts' types of the label may differ.
                stack.enter_context(connected(scheduler, source))
                from fastagg import dask

                stamp, frame = Stamp(source), dask.read_parquet(source)
            released = dask.release(frame, memory_limit=memory_limit or "2GB", **vars(options))
            stamp.check()
            if dry_run:
                return _rehearsed(released.manifest, list(frame.columns), output)
            released.save(output, overwrite=overwrite)
            manifest, audit = released.manifest, released.audit
    print(f"Wrote {shown(output)}: {summary(manifest)}.")
    labels.suggest_less_noise(manifest)
    say(audit.digest())
    return {"output": output, "manifest": manifest, "audit": asdict(audit)}


def _rehearsed(manifest: Result, input_columns: list[str], output: str) -> Result:
    """Say what a release would hold, but none of its cells."""
    from fastagg._utils.storage import shown
    from fastagg._workflows.release.result import summary

    withheld = [name for name in input_columns if name not in manifest["columns"]]
    print(f"Would write {shown(output)}: {summary(manifest)}.")
    labels.suggest_less_noise(manifest)
    for title, names in [
        ("Published", manifest["columns"]),
        ("Features", manifest["features"]),
        ("Withheld", withheld),
    ]:
        print(f"{title}: {listed(names, len(names)) or 'none'}.")
    return {"output": None, "manifest": manifest | {"release_id": None}, "withheld": withheld}
