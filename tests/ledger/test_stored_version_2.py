"""A ledger of version 2 still opens, and knows its rows and its finished nights.

The nights below went into tests/formats/ledger-2 in their order, under a budget of 4. Each left
out rows above `max_rows`, which would go out if it were taken for another night. The last holds two
rows back. Never change a night or regenerate the ledger.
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
STORED = Path(__file__).parents[1] / "formats" / "ledger-2"
MOMENTS = [datetime(2024, 3, 1, 10, 0, 0, 100_000) + timedelta(hours=row) for row in range(12)]
USUAL = {"label": "y", "min_size": 3, "ledger": "book", "key": "id", "person": "user"}
USUAL |= {"max_rows": 1, "epsilon": 1, "bounds": (0, 9)}
FLAGS = "--label y -k 3 --ledger book --key id --person user --max-rows 1 --epsilon 1 --bounds 0 9"
NIGHTS = {
    "uuids": (pa.array(str(uuid.UUID(int=0xABCDEF * 10**30 + row)) for row in range(12)), {}),
    "zoned": (
        pa.array(MOMENTS, pa.timestamp("ms", "Asia/Tokyo")),
        {"delta": 1e-6, "mode": "mir", "features": "x", "seed": 3},
    ),
    "decimals": (
        pa.array([Decimal(row) / 10**8 for row in range(12)], pa.decimal128(38, 9)),
        {"strategy": "random", "drop": "kind"},
    ),
    "held": (pa.array(range(100, 112)), "--within kind --small-groups hold --publish x,kind"),
}


def rows(name, keys):
    places = range(len(keys))
    columns = {"id": keys, "user": [f"{name}{row // 2}" for row in places]}
    columns |= {"x": [row % 5 / 4 for row in places], "kind": ["ab"[row > 7] for row in places]}
    return pa.table(columns | {"y": [1 + row / 2 for row in places]})


def run(name, cli, table=None):
    """How many rows the night releases."""
    (keys, options), output = NIGHTS[name], Path(f"{name}.parquet")
    table = rows(name, keys) if table is None else table
    if isinstance(options, str):
        pq.write_table(table, "in.parquet")
        cli(f"release in.parquet {FLAGS} {options} -o {output}")
    else:
        fa.release_table(table, **USUAL, **options).save(output)
    return pq.read_metadata(output).num_rows if output.exists() else 0


@pytest.fixture
def book(cli):
    return fa.Ledger(shutil.copytree(STORED, "book"))


def test_it_opens_whole(book):
    facts = book.statement()
    assert (facts["version"], facts["key"], facts["budget"]) == (2, "id", 4)
    assert [each["output"] for each in facts["releases"]] == [f"{name}.parquet" for name in NIGHTS]
    assert (facts["rows_released"], facts["rows_held"]) == (22, 2)
    assert facts["epsilon_spent"] == {"row": 1, "person": 1}


@pytest.mark.parametrize("name", NIGHTS)
def test_a_finished_night_releases_nothing(book, name, cli):
    before = book.statement()
    assert run(name, cli) == 0
    assert book.statement() == before


@pytest.mark.parametrize("name", ["uuids", "zoned", "decimals"])
def test_it_knows_the_rows_that_went_out(book, name):
    table = rows(name, NIGHTS[name][0])
    left_out = fa.release_table(table, **USUAL, effort="fast").manifest["left_out"]
    assert left_out == {"already released": 6}


def test_its_held_rows_go_out_once_their_bag_fills(book, cli):
    assert run("held", cli, rows("later", pa.array(range(200, 212)))[-1:]) == 3
    assert book.statement()["rows_held"] == 0
