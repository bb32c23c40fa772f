"""A ledger that an earlier version wrote still knows its rows and its finished nights.

Each night below went into tests/formats/ledger-1-nights, and left out rows above `max_rows`. If
its options or its keys were told in another way now, running it again would release those rows.
Never change a night or regenerate the ledger.
"""

import shutil
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa

pytestmark = pytest.mark.usefixtures("quiet")
STORED = Path(__file__).parents[1] / "formats" / "ledger-1-nights"
UUIDS = [uuid.UUID(int=0xABCDEF * 10**30 + row) for row in range(12)]
MOMENTS = [datetime(2024, 3, 1, 10, 0, 0, 100_000) + timedelta(hours=row) for row in range(12)]
USUAL = {"min_size": 2, "ledger": "book", "key": "id", "person": "user", "max_rows": 1}
FLAGS = "-k 2 --ledger book --key id --person user --max-rows 1"
NIGHTS = {
    "plain": (pa.array(range(100, 112)), {"label": "y"}),
    "capitals": (
        pa.array([str(each).upper() for each in UUIDS]),
        {"label": "y", "epsilon": 1, "bounds": (0, 9), "drop": ["kind", "z"], "seed": 3},
    ),
    "zoned": (
        pa.array(MOMENTS, pa.timestamp("ms", "Asia/Tokyo")),
        {"label": "y", "privacy": fa.Privacy(2, (0, 9), 1e-6), "mode": "mir", "features": "x"},
    ),
    "decimals": (
        pa.array([Decimal(row) / 10**8 for row in range(12)], pa.decimal128(38, 9)),
        {"label": ["y", "z"], "epsilon": 2.5, "bounds": {"y": (0, 9)}, "missing_labels": 0},
    ),
    "instants": (
        pa.array([each + timedelta(days=9) for each in MOMENTS], pa.timestamp("us")),
        {"label": "z", "epsilon": 1, "strategy": "random", "effort": "fast", "ignore": "x"},
    ),
    "flags": (
        pa.array(range(200, 212)),
        "--label kind --positive a --epsilon 1 --publish x,id --small-groups hold --keep-order",
    ),
    "several": (
        pa.array(range(300, 312)),
        "--label y --label z --label kind --epsilon 3 --delta 1e-6 --bounds 0 1 --bounds-of y=0,9 "
        "--classes kind=a,b --missing-labels y=1 --categorical x",
    ),
    "shared": (
        pa.array(range(400, 412)),
        "--label y --label z --epsilon 3 --bounds 0 9 --positive z=true --within kind --dates dmy",
    ),
}


def rows(keys):
    places = range(len(keys))
    columns = {"id": keys, "user": [f"u{row // 2}" for row in places]}
    columns |= {"x": [row % 5 / 4 for row in places], "kind": ["ab"[row > 5] for row in places]}
    return pa.table(columns | {"y": [1 + row / 2 for row in places], "z": [True, False] * 6})


def run(name, cli):
    """How many rows the night releases."""
    (keys, options), output = NIGHTS[name], Path(f"{name}.parquet")
    if isinstance(options, str):
        pq.write_table(rows(keys), "in.parquet")
        cli(f"release in.parquet {FLAGS} {options} -o {output}")
    else:
        fa.release_table(rows(keys), **USUAL, **options).save(output)
    return pq.read_metadata(output).num_rows if output.exists() else 0


@pytest.mark.parametrize("name", NIGHTS)
def test_a_finished_night_releases_nothing(name, cli):
    shutil.copytree(STORED, "book")
    assert run(name, cli) == 0
