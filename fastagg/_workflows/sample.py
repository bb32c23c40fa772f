"""A made-up table to try the commands on."""

import numpy as np
import pyarrow as pa


def people(n_rows: int = 2000) -> pa.Table:
    """An id, numbers with gaps, text, a boolean and a date, and `spend`, between 0 and 200."""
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
