"""Options that several commands share."""

import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from fastagg._io.reading import ReadOptions
from fastagg._utils.choices import EFFORTS, FAMILIES


def choices(names: Iterable[str]) -> str:
    return "|".join(names)


def typed_value(text: str) -> Any:
    """A number, a list or a mapping if the text is JSON for one, and else the text."""
    for parse in json.loads, float:
        with suppress(ValueError):
            return parse(text)
    return text


def _columns(flag: str, text: str) -> Any:
    return Option(flag, metavar="A,B", help=text)


Input = Annotated[
    str,
    Argument(
        metavar="IN", help="CSV, Parquet or Arrow; a Parquet folder; or - for standard input."
    ),
]
Output = Annotated[
    str,
    Option(
        "-o", "--output", metavar="OUT", help="Ends in .csv, .tsv, .csv.gz, .parquet or .arrow."
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace a file of another kind, or one that cannot be made again."),
]
Label = Annotated[str, Option("--label", metavar="COL", help="The label column.")]
MinSize = Annotated[int, Option("-k", "--min-size", metavar="K", help="The fewest rows in a bag.")]
Effort = Annotated[
    str, Option("--effort", metavar=choices(EFFORTS), help="How long to search for good bags.")
]
Seed = Annotated[
    int | None, Option("--seed", metavar="N", help="Repeats the result. It never seeds noise.")
]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="By default one for each core.")
]
Features = Annotated[
    list[str] | None, _columns("--features", "Use only these columns. By default all but ids.")
]
Ignore = Annotated[
    list[str] | None, _columns("--ignore", "Carry these columns without using them.")
]
Drop = Annotated[list[str] | None, _columns("--drop", "Remove these columns.")]
Categorical = Annotated[
    list[str] | None, _columns("--categorical", "Treat these columns as categories.")
]
Within = Annotated[
    list[str] | None, _columns("--within", "No bag mixes the groups of these columns.")
]
Dates = Annotated[str | None, Option("--dates", metavar="dmy|mdy", help="How to read 01/02/2024.")]
Positive = Annotated[
    list[str] | None,
    Option("--positive", metavar="VALUE", help="A label that counts as 1; all others are 0."),
]
Classes = Annotated[
    str | None,
    Option(
        "--classes", metavar="A,B,C|auto", help="The label's classes. Privacy needs them listed."
    ),
]
MissingLabels = Annotated[
    str, Option("--missing-labels", metavar="error|drop|NUMBER", help="For rows with no label.")
]
Bounds = Annotated[
    tuple[float, float] | None,
    Option("--bounds", metavar="LO HI", help="Under privacy, labels are clipped to these."),
]
Family = Annotated[
    str | None,
    Option(
        "--family",
        metavar=choices(FAMILIES),
        help="By default binomial for a two-valued label, else gaussian.",
    ),
]
Exposure = Annotated[
    str | None,
    Option("--exposure", metavar="COL", help="For counts: each row's time at risk, or the like."),
]
Alpha = Annotated[
    str,
    Option("--alpha", metavar="A|auto", help="The ridge penalty, on standardised numbers."),
]
MemoryLimit = Annotated[
    str | None,
    Option("--memory-limit", metavar="SIZE", help="Such as 2GB. By default half of the machine's."),
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, on Parquet."),
]


def _reading(
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help='Between cells, or "tab".')
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None,
    thousands: Annotated[str | None, Option(metavar="CHAR", help="The thousands mark.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as utf-8 or cp1250.")] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Without one, columns are column1, column2, ..."),
    ] = None,
    names: Annotated[
        str | None, Option(metavar="A,B", help="Names for a file with no header.")
    ] = None,
    skip_lines: Annotated[
        int | None, Option(metavar="N", min=0, help="Lines above the header.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Another spelling of a gap.")
    ] = None,
    escape: Annotated[bool, Option(help="In CSV, guard text that a spreadsheet would run.")] = True,
) -> ReadOptions:
    split = None if names is None else tuple(names.split(","))
    return ReadOptions(
        delimiter,
        decimal,
        thousands,
        encoding,
        header,
        split,
        skip_lines,
        tuple(missing or ()),
        escape,
    )


def reads_text(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the flags for reading CSV, in place of its `reading` parameter."""
    flags, own = inspect.signature(_reading).parameters, inspect.signature(command).parameters

    @wraps(command)
    def run(**arguments: Any) -> Any:
        return command(
            reading=_reading(**{name: arguments.pop(name) for name in flags}), **arguments
        )

    shown = [each for each in (*own.values(), *flags.values()) if each.name != "reading"]
    run.__dict__["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run
