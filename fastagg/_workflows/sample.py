"""A made-up table to try the commands on."""

import numpy as np
import pyarrow as pa

from fastagg._io.releases import remove_manifest
from fastagg._io.write import save_tables
from fastagg._utils.options import takes
from fastagg._utils.storage import is_vacant, would_be_lost
from fastagg._workflows.specs import SampleSpec


@takes(SampleSpec)
def sample_table(spec: SampleSpec) -> pa.Table:
    """Make up 2,000 people to try fastagg on.

    Returns
    -------
    pyarrow.Table
        An id, numbers with gaps, text, a boolean and a date, and the label `spend`, from 0 to 200.
    """
    table, output = _people(2000), spec.saving.output
    if output is not None:
        if not (spec.saving.overwrite or is_vacant(output)):
            raise would_be_lost(output, "no file that a sample replaces")
        save_tables([table], output)
        remove_manifest(output)
    return table


def _people(n_rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    age, member = rng.integers(18, 80, n_rows), rng.random(n_rows) < 0.4
    income = rng.normal(50_000, 9000, n_rows).round(2)
    city = rng.choice(["Zürich", "Oslo", "São Paulo"], n_rows, p=[0.5, 0.3, 0.2])
    spend = age + income / 2000 + 30 * (city == "Oslo") + 10 * member + rng.normal(0, 15, n_rows)
    return pa.table(
        {
            "id": rng.permutation(n_rows) + 1,
            "age": age,
            "income": pa.array(income, mask=rng.random(n_rows) < 0.04),
            "city": city,
            "member": member,
            "joined": np.datetime64("2020-01-01") + rng.integers(0, 900, n_rows),
            "spend": spend.clip(0, 200).round(2),
        }
    )
