"""`fastagg demo`."""

import json
from typing import Annotated

from typer import Option

from fastagg._cli.console import Result, progress_bar
from fastagg._cli.options import Overwrite


def demo(
    sample: Annotated[
        str | None,
        Option(metavar="OUT", help="Only write a made-up table to try the other commands on."),
    ] = None,
    overwrite: Overwrite = False,
) -> Result:
    """Compare a few strategies on made-up data."""
    if sample is not None:
        _write_sample(sample, overwrite)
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


def _write_sample(path: str, overwrite: bool) -> None:
    from fastagg._io.write import save_tables
    from fastagg._utils.storage import is_vacant, shown, would_be_lost
    from fastagg._workflows.sample import people

    if not (overwrite or is_vacant(path)):
        raise would_be_lost(path, "no file that a sample replaces")
    save_tables([people()], path)
    if path != "-":
        print(f'Wrote {shown(path)}: made-up people, whose label is "spend".')
