"""`fastagg score`."""

from typing import Annotated

from typer import Argument, Option

from fastagg._cli import options as shared
from fastagg._cli.console import Result
from fastagg._cli.options import reads_text
from fastagg._io.reading import ReadOptions


@reads_text
def score(
    reading: ReadOptions,
    model: Annotated[str, Argument(metavar="MODEL.json", help="From fastagg fit.")],
    sources: Annotated[
        list[str], Argument(metavar="RELEASE...", help="Releases that it was not fitted on.")
    ],
    fail_below: Annotated[
        float | None, Option(metavar="SHARE", help="Exit 1 if the score is lower.")
    ] = None,
    bag: Annotated[
        str | None, Option(metavar="COL", help="For a file made elsewhere: its bag ids.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COL", help="And each row's bag label.")] = None,
    exposure: shared.Exposure = None,
    memory_limit: shared.MemoryLimit = None,
    threads: shared.Threads = None,
) -> Result:
    """Measure how much of a release's bag labels a model explains."""
    from fastagg._utils.validation import as_real
    from fastagg._workflows.executors.memory import Memory
    from fastagg._workflows.model import Model
    from fastagg._workflows.score import score_table

    least = None if fail_below is None else as_real(fail_below, "fail_below")
    fitted, memory = Model.load(model), Memory.of(memory_limit)
    found = score_table(fitted, sources, exposure, reading, memory, bag, label)
    print(f"Share of the bag labels' variance explained: {found}.")
    violations = [] if least is None or found >= least else [f"the score is not {least:g} or more"]
    for violation in violations:
        print(f"Violation: {violation}.")
    return {"score": float(found), "interval": found.interval, "violations": violations}
