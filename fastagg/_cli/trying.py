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

_DEMO_TEXT = """\
Here are a few of 2,000 made-up people. What each of them spent is private.

{rows_in}

fastagg puts similar people in bags of 4, and gives out only each bag's mean.

{rows_out}

A model then predicts what a new person spends. Of the differences between people, it explains
  {full:.0%} if it learns from what each person spent,
  {plain:.0%} if it learns only from the bags' means,
  {noisy:.0%} if random noise is added to those means, for a formal guarantee of privacy.

On your own file: fastagg compare FILE --label COLUMN"""
_DEMO_COMPARISON: dict[str, Any] = {
    "label": "spend",
    "min_sizes": 4,
    "strategies": "whitened",
    "learners": "linear",
    "losses": "bag",
    "epsilons": [None, 1],
    "bounds": (0, 200),
    "repeats": 3,
    "seed": 0,
}


def demo(sample: str | None, output: str | None, overwrite: bool) -> Result:
    """Hide the labels of a made-up table, and show how much a model can still learn."""
    if sample is not None:
        if output is not None:
            raise InputError("`sample` only writes a table. Leave `output` out.")
        fa.sample_table(output=sample, overwrite=overwrite)
        if sample != "-":
            print(f'Wrote {printable(sample)}: made-up people, whose label is "spend".')
        return {"output": sample}
    people = fa.sample_table().select(["age", "city", "member", "spend"])
    with progress_bar("Comparing") as progress:
        result = fa.compare_table(
            people, output=output, overwrite=overwrite, progress=progress, **_DEMO_COMPARISON
        )
    released = fa.release_table(people, label="spend", min_size=4, keep_order=True, seed=0).table
    bags = released["bag"].to_pylist()
    shown = [row for bag in (bags[0], bags[-1]) for row, its in enumerate(bags) if its == bag]
    plain, noisy = result.rows[:2]
    print(
        _DEMO_TEXT.format(
            rows_in=_listing(people.take(shown).to_pylist()),
            rows_out=_listing(released.take(shown).to_pylist()),
            full=plain["full_score"],
            plain=plain["score"],
            noisy=noisy["score"],
        )
    )
    if output is not None:
        say(f"Wrote {printable(output)}.")
    return json.loads(result.to_json())


def _listing(rows: list[dict[str, Any]]) -> str:
    lines = [[*rows[0]], *(row.values() for row in rows)]
    return "\n".join(
        "".join(
            format(cell, "11.2f") if isinstance(cell, float) else f"{cell!s:>11}" for cell in line
        )
        for line in lines
    )


def compare(table: str | None, generator: str, rows: int, **given: Any) -> Result:
    """Measure strategies, bag sizes and privacy budgets on held-out rows, and recommend one.

    It prints the release command to run. Without IN and --label it makes up its data.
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
        result = _synthetic(generator, rows, **for_spec(CompareSpec, given))
    if "output" in given:
        say(f"Wrote {printable(given['output'])}.")
    print(result)
    return json.loads(result.to_json())


def _synthetic(generator: str, n_rows: int, seed: int | None = None, **given: Any) -> Any:
    make, rng = getattr(fa, f"make_{generator}"), as_generator(seed)
    given = {"family": "gaussian", "intercept": False} | given  # The generators have no intercept.
    X, y, coef = make(n_rows, 32, family=given["family"], rng=rng)
    title = f"Synthetic data, 32 {generator} features"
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
_OUTPUT = Option(["-o", "--output"], metavar="OUT", help="Also save the results, as compare does.")
_COMPARED = [
    Argument(["table"], metavar="[IN]", required=False),
    Option(
        ["--generator"], type=Choice(GENERATORS), default="correlated", help="Without IN: the data."
    ),
    Option(["--rows"], type=int, metavar="N", default=20_000, help="Without IN: how many rows."),
]
COMMANDS = [
    Command(demo, [_SAMPLE, _OUTPUT, OVERWRITE_FLAG]),
    Command(compare, _COMPARED, TableCompareSpec, optional=["label"]),
    Command(compile_command, []),
]
