"""`fastagg predict`."""

from typing import Annotated

from typer import Argument, Option

from fastagg._cli import options as shared
from fastagg._cli.console import Result
from fastagg._cli.options import reads_text, typed_value
from fastagg._io.reading import ReadOptions


@reads_text
def predict(
    reading: ReadOptions,
    model: Annotated[str, Argument(metavar="MODEL.json", help="From fastagg fit.")],
    source: shared.Input,
    output: shared.Output,
    column: Annotated[
        str, Option(metavar="NAME", help="What to call the new column.")
    ] = "prediction",
    exposure: Annotated[
        str | None,
        Option(metavar="COL|NUMBER", help="By default the model's own column. 1 gives rates."),
    ] = None,
    dates: shared.Dates = None,
    memory_limit: shared.MemoryLimit = None,
    overwrite: shared.Overwrite = False,
) -> Result:
    """Write a table with a prediction for each row. With -o - it goes to standard output."""
    from fastagg._io.manifest import stored_manifest
    from fastagg._io.read import opened
    from fastagg._io.write import kind_of, require_predictions, require_separate, save_tables
    from fastagg._utils.storage import shown, would_be_lost
    from fastagg._workflows.executors.memory import Memory
    from fastagg._workflows.model import Model
    from fastagg._workflows.predict import reading_for, with_predictions

    require_separate([output], [source, model])
    kind_of(output)
    if not overwrite:
        require_predictions(output, column)
        if output != "-" and stored_manifest(output):
            raise would_be_lost(output, "a release")
    fitted, memory = Model.load(model), Memory.of(memory_limit)
    with opened(source, reading_for(fitted, reading), memory.cache) as table:
        is_named = exposure is None or exposure in table.schema.names
        given = exposure if is_named else typed_value(str(exposure))
        tables = with_predictions(fitted, table, column, dates, memory, given)
        save_tables(tables, output, reading.escape)
    if output != "-":
        print(f"Wrote {shown(output)}.")
    return {"output": output, "column": column}
