"""The commands for trying fastagg out and setting it up: demo, compare and compile."""

import json
from typing import Any

from click import Argument, Choice, Option

import fastagg as fa
from fastagg._cli.command import Command
from fastagg._cli.console import Result, progress_bar, say
from fastagg._cli.flags import OVERWRITE_FLAG, for_spec
from fastagg._evaluation.compare.spec import CompareSpec
from fastagg._utils.choices import GENERATORS
from fastagg._utils.errors import InputError, counted, printable
from fastagg._utils.validation import as_generator
from fastagg._workflows.specs import TableCompareSpec


def demo(sample: str | None, overwrite: bool) -> Result:
    """Compare a few strategies on made-up data."""
    if sample is not None:
        fa.sample_table(output=sample, overwrite=overwrite)
        if sample != "-":
            print(f'Wrote {printable(sample)}: made-up people, whose label is "spend".')
        return {"output": sample}
    grid = {"min_sizes": 10, "strategies": ["random", "labels", "whitened"], "repeats": 3}
    result = _synthetic("isotropic", 10_000, 8, 8.0, seed=0, **grid)
    print("Each model below saw one label for every 10 rows, and predicts single rows.\n")
    print(result)
    print("\nOn your own file: fastagg compare FILE --label COLUMN -k 10,50")
    return json.loads(result.to_json())


def compare(table: str | None, generator: str, rows: int, **given: Any) -> Result:
    """Measure strategies, bag sizes and privacy budgets on held-out rows, and recommend one.

    Without IN and --label it makes up its data. With -o it also writes an HTML report.
    """
    if (table is None) != ("label" not in given):
        raise InputError("give a file together with --label, or neither to use synthetic data.")
    if table is not None:
        with progress_bar("Comparing") as progress:
            result = fa.compare_table(table, progress=progress, **given)
    elif named := sorted({"exposure", "classes"} & set(given)):
        raise InputError(
            f"synthetic data has no {named[0]}. Name a table, or leave `{named[0]}` out."
        )
    else:
        result = _synthetic(generator, rows, 32, 1.0, **for_spec(CompareSpec, given))
    if "output" in given:
        say(f"Wrote {printable(given['output'])}.")
    print(result)
    return json.loads(result.to_json())


def _synthetic(
    generator: str,
    n_rows: int,
    n_features: int,
    signal: float,
    seed: int | None = None,
    **given: Any,
) -> Any:
    """The generators' models have no intercept."""
    make, rng = getattr(fa, f"make_{generator}"), as_generator(seed)
    given = {"family": "gaussian", "intercept": False} | given
    X, y, coef = make(n_rows, n_features, family=given["family"], signal=signal, rng=rng)
    title = f"Synthetic data, {n_features} {generator} features"
    with progress_bar("Comparing") as progress:
        return fa.compare(X, y, coef=coef, rng=rng, title=title, progress=progress, **given)


def compile_command() -> Result:
    """Compile every kernel now, as when building an image, so that no later run has to."""
    files = fa.compile_kernels()
    folders = sorted({str(file.parent) for file in files.values()})
    print(
        f"{counted(len(files), 'kernel')} compiled for this CPU in {printable(', '.join(folders))}."
    )
    return {"kernels": sorted(files), "folders": folders}


_SAMPLE = Option(
    ["--sample"], metavar="OUT", help="Only write a made-up table to try the other commands on."
)
_COMPARED = [
    Argument(["table"], metavar="[IN]", required=False),
    Option(
        ["--generator"], type=Choice(GENERATORS), default="correlated", help="Without IN: the data."
    ),
    Option(["--rows"], type=int, metavar="N", default=20_000, help="Without IN: how many rows."),
]
COMMANDS = [
    Command(demo, [_SAMPLE, OVERWRITE_FLAG]),
    Command(compare, _COMPARED, TableCompareSpec, optional=["label"]),
    Command(compile_command, []),
]
