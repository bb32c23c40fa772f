"""`fastagg demo`."""

import json
import os
from typing import Annotated

from typer import Option

from fastagg._cli.console import Result, progress_bar
from fastagg._utils.errors import InputError


def demo(
    sample: Annotated[
        str | None,
        Option(metavar="OUT", help="Only write a made-up table to try the other commands on."),
    ] = None,
) -> Result:
    """Compare a few strategies on made-up data."""
    if sample is not None:
        _write_sample(sample)
        return {"output": sample}
    from fastagg._evaluation.compare.run import CompareOptions, compare_synthetic

    with progress_bar("Comparing") as progress:
        strategies = ["random", "labels", "whitened"]
        options = CompareOptions(
            min_sizes=10, strategies=strategies, repeats=3, rng=0, progress=progress
        )
        result = compare_synthetic("isotropic", 10_000, 8, 8.0, options)
    print("Each model below saw one label for every 10 rows, and predicts single rows.\n")
    print(result)
    print("\nOn your own file: fastagg compare FILE --label COLUMN -k 10,50")
    return json.loads(result.to_json())


def _write_sample(path: str) -> None:
    from fastagg._files.write import save_tables
    from fastagg._tables.sample import people
    from fastagg._utils.storage import shown

    if os.path.lexists(path):
        raise InputError(f"{shown(path)} exists, and a sample replaces nothing. Name a new file.")
    save_tables([people()], path)
    if path != "-":
        print(f'Wrote {shown(path)}: made-up people, whose label is "spend".')
