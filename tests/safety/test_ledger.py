"""No row goes out twice: whatever the path, the label's name, the key's type or the crash."""

import itertools
import json
import os
import shutil
import sys
import threading
import uuid
import warnings
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
from tests.notices import notice

STORED = Path(__file__).parents[1] / "formats" / "ledger-1-nights"
PRIVATE = {"epsilon": 1, "bounds": (0, 1)}
NIGHT = "release in.parquet --label y -k 3 --ledger book --key id --ignore id"
OUTPUTS = (f"night{number}.parquet" for number in itertools.count())


def rows(keys, **others):
    x, y = np.random.default_rng(0).random((2, len(keys)))
    return pa.table({"id": keys, "x": x, "y": y} | others)


def shops(first, **others):
    """Eight rows, of which the last two cannot fill a bag."""
    return rows(range(first, first + 8), shop=["big"] * 6 + ["small"] * 2, **others)


def night(table, **options):
    """What goes out, once it is saved."""
    options = {"label": "y", "min_size": 3, "ledger": "book", "key": "id"} | options
    released = fa.release_table(table, **options)
    released.save(next(OUTPUTS))
    return released.table


@pytest.fixture
def book():
    fa.create_ledger("book")


@pytest.fixture
def refused(files):
    """Checks that a night names `word` in its refusal, and changes no file."""

    def check(table, word=None, **options):
        before = files()
        with pytest.raises(fa.InputError, match=word):
            night(table, **options)
        assert files() == before

    return check


# Making a ledger, and its budget


@pytest.mark.parametrize("exists", [False, True])
def test_a_release_never_makes_a_ledger(cli, refused, exists):
    pq.write_table(rows(range(9)), "in.parquet")
    if exists:
        Path("book").mkdir()
    refused(rows(range(9)), "create")
    for line in f"{NIGHT} -o out.csv", f"{NIGHT} -o out.csv --dry-run", "ledger book --budget 1":
        assert "--create" in cli(line, code=2).stderr
    assert sorted(map(str, Path().rglob("*"))) == ["book"] * exists + ["in.parquet"]


def test_a_ledger_is_made_once_and_only_in_an_empty_folder(cli, files):
    cli("ledger book --create --budget 4")
    night(rows(range(9)), **PRIVATE)
    before = files()
    for line in "book", "book --overwrite", ".", "new --budget 0", "new --budget nan":
        cli(f"ledger --create {line}", code=2)
    assert files() == before
    facts = json.loads(cli("ledger book --json").stdout)["result"]
    assert (facts["budget"], facts["rows_released"]) == (4, 9)


@pytest.mark.parametrize("told", ["create", "command", "first night"])
def test_later_nights_obey_the_budget(cli, refused, told):
    fa.create_ledger("book", budget=1.5 if told == "create" else None)
    if told == "command":
        cli("ledger book --budget 1.5")
    night(rows(range(9)), **PRIVATE, **({"budget": 1.5} if told == "first night" else {}))
    assert len(night(rows(range(9, 18)), **PRIVATE)) == 9
    refused(rows(range(20, 29)), "epsilon")
    other = rows(range(9)).rename_columns({"y": "z"})
    with pytest.raises(fa.BudgetError):
        night(other, label="z", allow="new-label", **PRIVATE)
    assert len(night(other, label="z", allow="new-label", epsilon=0.5, bounds=(0, 1))) == 9


def test_only_the_ledgers_own_command_raises_its_budget(cli):
    fa.create_ledger("book", budget=0.5)
    with pytest.raises(fa.BudgetError):
        night(rows(range(9)), budget=9, **PRIVATE)
    cli("ledger book --budget 1")
    assert len(night(rows(range(9)), **PRIVATE)) == 9


def test_a_persons_budget_is_not_escaped_by_leaving_out_the_person(refused):
    fa.create_ledger("book", budget=1)
    night(rows(range(9), who=range(9)), person="who", max_rows=1, **PRIVATE)
    refused(rows(range(9, 18), who=range(9)), "person", **PRIVATE)


@pytest.mark.usefixtures("book")
def test_known_keys_under_a_new_label_need_consent(refused):
    def renamed(keys, name="z"):
        return rows(keys).rename_columns({"y": name})

    night(rows(range(9)))
    assert len(night(renamed(range(9), " Y"), label=" Y")) == 0
    assert len(night(renamed(range(20, 29)), label="z")) == 9
    refused(renamed(range(8, 17)), "allow", label="z")
    refused(renamed(range(8, 17)), "allow", label="z", allow="exact-labels")
    assert len(night(renamed(range(8, 17)), label="z", allow="new-label")) == 9
    refused(renamed(range(9), "w"), "allow", label="w")


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize("naming", [None, "publish", "ignore", "features"])
def test_the_key_stays_behind_unless_it_is_named(naming):
    table = rows([0.5, 1.5, 7.25] * 3, part=[1, 1, 1, 2, 2, 2, 3, 3, 3])  # Neither is id-like.
    with nullcontext() if naming else notice("ids-withheld", '"id"', '"part"'):
        named = {naming: ["id", "x"]} if naming else {}
        went = night(table, key=["id", "part"], strategy="random", **named)
    assert {"id", "part"} & set(went.column_names) == ({"id"} if naming else set())


# One value, however it is typed

UUIDS = [uuid.UUID(int=0xABCDEF * 10**30 + row) for row in range(12)]
MOMENTS = [datetime(2024, 3, 1, 10, 0, 0, 100_000, UTC) + timedelta(hours=row) for row in range(12)]
MIDNIGHTS = [datetime(2024, 2, 25) + timedelta(days=row) for row in range(12)]
SMALL = [Decimal(row) / 10**8 for row in range(12)]
INDIA = timezone(timedelta(hours=5, minutes=30))
SPELLINGS = {
    "uuid": {
        "text": pa.array(map(str, UUIDS)),
        "capitals": pa.array(str(each).upper() for each in UUIDS),
        "braces": pa.array(f"{{{each}}}" for each in UUIDS),
        "hex": pa.array(each.hex for each in UUIDS),
        "typed": pa.array([each.bytes for each in UUIDS], pa.uuid()),
        "bytes": pa.array([each.bytes for each in UUIDS], pa.binary(16)),
    },
    "instant": {
        "us": pa.array(MOMENTS, pa.timestamp("us")),
        "ms in Tokyo": pa.array(MOMENTS, pa.timestamp("ms", "Asia/Tokyo")),
        "ns in UTC": pa.array(MOMENTS, pa.timestamp("ns", "UTC")),
        "iso": pa.array(each.astimezone(INDIA).isoformat() for each in MOMENTS),
        "zulu": pa.array(f"{each:%Y-%m-%dT%H:%M:%S}.1Z" for each in MOMENTS),
    },
    "day": {
        "date": pa.array(each.date() for each in MIDNIGHTS),
        "seconds": pa.array(MIDNIGHTS, pa.timestamp("s")),
        "text": pa.array(each.isoformat() for each in MIDNIGHTS),
    },
    "whole": {
        "int": pa.array(range(0, 120, 10)),
        "decimal": pa.array(map(Decimal, range(0, 120, 10)), pa.decimal128(38, 9)),
        "float": pa.array(range(0, 120, 10), pa.float64()),
        "text": pa.array(f"{each}.00" for each in range(0, 120, 10)),
    },
    "fraction": {
        "9 places": pa.array(SMALL, pa.decimal128(38, 9)),
        "20 places": pa.array(SMALL, pa.decimal256(50, 20)),
        "text": pa.array(f"{each:.10f}" for each in SMALL),
    },
}
PAIRS = pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(next(iter(each.values())), each[name], id=f"{kind}-{name}")
        for kind, each in SPELLINGS.items()
        for name in list(each)[1:]
    ],
)


@PAIRS
@pytest.mark.usefixtures("book")
def test_a_key_is_one_however_it_is_typed(first, second):
    assert len(night(rows(first[:4]))) == 4
    assert len(night(rows(second[:8]))) == 4
    assert len(night(rows(first))) == 4


@PAIRS
def test_a_person_is_one_however_they_are_typed(first, second):
    fa.create_ledger("book", budget=1)
    options = {"person": "who", "max_rows": 1, **PRIVATE}
    assert len(night(rows(range(8), who=first[:8]), **options)) == 8
    assert len(night(rows(range(20, 32), who=second), **options)) == 4


@PAIRS
def test_totals_find_their_rows_however_the_group_is_typed(first, second):
    x = np.arange(12) % 5 + 0.5
    members = pa.table({"group": pa.concat_arrays([first] * 2), "x": [*x - 0.25, *x + 0.25]})
    totals = pa.table({"group": second, "total": 2 * (3 * x + 1)})
    model = fa.fit_table(members, totals=totals, on="group", total="total", total_is="sum")
    assert (model.n_bags, *model.coef, model.intercept) == pytest.approx((12, 3, 1))


@pytest.mark.parametrize("option", ["within", "bags_from"])
@pytest.mark.parametrize("kind", ["uuid", "instant"])
def test_a_group_is_one_however_it_is_typed(kind, option):
    texts = [each for each in SPELLINGS[kind].values() if each.type == pa.string()][:2]
    table = rows(pa.concat_arrays(texts), number=[*range(12)] * 2)
    released = fa.release_table(table, label="y", min_size=2, **{option: "id"})
    bags = released.table.to_pandas().groupby("bag").number
    assert (bags.ngroups, bags.nunique().max()) == (12, 1)
    released.save("out.csv")
    assert not fa.audit_table("out.csv").violations


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize(
    "keys",
    [
        ["7", "07", "007"],
        ["abc", "ABC", "Abc"],
        ["1e5", "100000", "1E5"],
        [f"2024-03-01T10:00:00{end}" for end in ("Z", "+01:00", ".000000001Z")],
        [f"{10**30 + row}.5" for row in range(3)],
        [Decimal(10**30 + row) for row in range(3)],
    ],
    ids=str,
)
def test_different_keys_stay_different(keys):
    assert len(night(rows(keys))) == 3


@pytest.mark.parametrize("spelling", ["text", "typed", "bytes"])
def test_a_uuid_stays_behind_however_it_is_typed(spelling):
    released = fa.release_table(rows(SPELLINGS["uuid"][spelling]), label="y", min_size=3)
    assert released.table.column_names == ["x", "bag", "bag_label"]


@pytest.mark.parametrize("ledger", ["", "--ledger book --key id"])
@pytest.mark.usefixtures("book")
def test_a_uuid_is_written_to_csv(cli, ledger):
    pq.write_table(rows(SPELLINGS["uuid"]["typed"]), "in.parquet")
    cli(f"release in.parquet --label y -k 3 --ignore id {ledger} -o out.csv")
    assert sorted(pd.read_csv("out.csv").id) == sorted(map(str, UUIDS))


@pytest.mark.usefixtures("book")
def test_a_key_of_several_columns_in_either_order(cli, refused):
    def lines(n_rows):
        return rows([row // 3 for row in range(n_rows)], line=[row % 3 for row in range(n_rows)])

    assert len(night(lines(6), key=["id", "line"])) == 6
    assert len(night(lines(9).select(["line", "y", "x", "id"]), key=["line", "id"])) == 3
    for n_rows, flags in (12, "--key line,id"), (15, "--key id --key line"):
        pq.write_table(lines(n_rows), "in.parquet")
        cli(f"release in.parquet --label y -k 3 --ledger book {flags} -o {n_rows}.csv")
        assert len(pd.read_csv(f"{n_rows}.csv")) == 3
    refused(lines(18), "key", key="id")
    refused(lines(18), "key", key=["id", "line", "x"])


@pytest.mark.usefixtures("book")
def test_the_parts_of_a_key_do_not_run_together():
    table = rows(["1", "12", "23", "a,b", "a"], line=["23", "3", "1", "c", "b,c"])
    assert len(night(table, key=["id", "line"])) == 5


STORED_KEYS = {
    "whole": {name: pa.array(range(100, 112)).cast(name) for name in ("int16", "string", "double")},
    "uuid": SPELLINGS["uuid"],
    # It knows these two kinds only as they were written.
    "instant": {"ms in Tokyo": SPELLINGS["instant"]["ms in Tokyo"]},
    "fraction": {"9 places": SPELLINGS["fraction"]["9 places"]},
}


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param(keys, id=f"{kind}-{name}")
        for kind, each in STORED_KEYS.items()
        for name, keys in each.items()
    ],
)
def test_a_ledger_of_version_1_knows_its_rows_under_other_spellings(keys):
    """Each of its nights released one row of each pair, 6 of these 12."""
    shutil.copytree(STORED, "book")
    went = night(rows(keys, pair=[row // 2 for row in range(12)]))
    assert sorted(went["pair"].to_pylist()) == [*range(6)]
    assert len(night(rows(keys), seed=1)) == 0


# An index that is not the ledger's own


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize(
    "edit",
    [
        lambda index: index["releases"].clear(),
        lambda index: index["releases"][0].update(labels=["z"]),
        lambda index: index["releases"][0].update(epsilon=0.01),
        lambda index: index.update(budget=None),
        lambda index: index.update(key="x"),
        lambda index: index.update(budget=99, signature=None),
        lambda index: index.update(budget=99, version=1, signature=None, n_commits=0),
    ],
    ids=["emptied", "label", "epsilon", "budget", "key", "unsigned", "as version 1"],
)
def test_an_edited_index_is_refused(cli, refused, edit):
    cli("ledger book --budget 2")
    night(rows(range(9)), **PRIVATE)
    index = json.loads((path := Path("book/ledger.json")).read_text())
    edit(index)
    path.write_text(json.dumps(index))
    refused(rows(range(18)), **PRIVATE)
    cli("ledger book", code=2)


SINCE_THE_BACKUP = {
    "a night": lambda: night(rows(range(9, 18))),
    "two nights": lambda: [night(rows(range(first, first + 9))) for first in (9, 18)],
    "an unsaved night": lambda: fa.release_table(
        rows(range(9, 18)), label="y", min_size=3, ledger="book", key="id"
    ),
    "held rows": lambda: night(rows([50, 51]), small_groups="hold"),
}


@pytest.mark.parametrize("since", SINCE_THE_BACKUP)
@pytest.mark.parametrize("start", ["empty", "one night", "version 1"])
def test_a_backup_copied_over_a_newer_ledger_is_refused(cli, files, refused, start, since):
    shutil.copytree(STORED, "book") if start == "version 1" else fa.create_ledger("book")
    if start == "one night":
        night(rows(range(9)))
    shutil.copytree("book", "backup")
    SINCE_THE_BACKUP[since]()
    shutil.copytree("backup", "book", dirs_exist_ok=True)
    refused(rows(range(40)))
    before = files()
    cli("ledger book --budget 9", code=2)
    assert files() == before


@pytest.mark.usefixtures("book")
def test_a_backup_that_is_up_to_date_serves():
    night(rows(range(9)))
    shutil.copytree("book", "backup")
    shutil.copytree("backup", "book", dirs_exist_ok=True)
    assert len(night(rows(range(12)))) == len(night(rows(range(12)), ledger="backup")) == 3


def states_during(cli, line, folder):
    """Copies of `folder` as a crash before each of the command's changes to a file would leave it.

    The command runs in a child, because an audit hook cannot be taken out again.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if child := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
            return sorted(Path("states").iterdir())
    steps, copying = itertools.count(), threading.Lock()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove")) and not copying.locked():
            with copying:
                shutil.copytree(folder, f"states/{next(steps):03}")

    try:
        sys.addaudithook(watch)
        cli(line)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_retry_works_after_a_crash_at_any_step(cli):
    Path("job").mkdir()
    fa.create_ledger("job/book")
    line = "release in.parquet --label y -k 3 --epsilon 1 --bounds 0 1 --threads 1"
    line += " --ledger job/book --key id --ignore id --within shop --small-groups hold -o"
    pq.write_table(shops(0), "in.parquet")
    cli(line, "job/first.csv")
    pq.write_table(pa.concat_tables([shops(0)[:6], shops(8)]), "in.parquet")
    output, was_written = Path("job/second.csv"), set()
    for state in states_during(cli, f"{line} {output}", "job"):
        shutil.rmtree("job")
        state.rename("job")
        seen = output.read_bytes() if output.exists() else None
        cli(line, output)
        assert seen in (None, output.read_bytes())
        assert sorted(fa.TableRelease.load(output).table["id"].to_pylist()) == [*range(6, 16)]
        assert len(list(Path("job/book").glob("*.parquet"))) == 2  # Each night's keys.
        was_written.add(seen is not None)
    assert was_written == {False, True}


# Held rows

HOLD = {"within": "shop", "small_groups": "hold"}


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize(
    ("name", "cell", "options"),
    [
        ("y", "n/k", PRIVATE),
        ("y", "n/k", {}),
        ("y", "58,967", PRIVATE),
        ("y", None, {}),
        ("y", np.inf, {}),
        ("x", np.inf, {}),
    ],
)
def test_held_rows_are_checked_on_their_own_night(refused, name, cell, options):
    cells = [*(map(str, range(7)) if isinstance(cell, str) else np.arange(7) / 9), cell]
    refused(shops(0, **{name: cells}), f'"{name}"', **HOLD, **options)


@pytest.mark.usefixtures("book")
def test_a_held_class_must_be_among_the_listed_ones(refused):
    table = shops(0, y=[*"abababa", "c"])
    refused(table, '"y"', classes=["a", "b"], epsilon=1, **HOLD)


@pytest.mark.usefixtures("book")
def test_held_rows_keep_their_types_and_cells():
    columns = {
        "flag": [True, False] * 4,
        "count": pa.array([2**53 + 1, None] * 4),
        "zip": ["007", "010"] * 4,
        "price": [Decimal("1.10"), Decimal("2.25")] * 4,
        "at": SPELLINGS["instant"]["ms in Tokyo"][:8],
        "token": SPELLINGS["uuid"]["typed"][:8],
        "tags": [["a"], []] * 4,
    }
    options = HOLD | {"ignore": ["id", *columns]}
    nights = shops(0, **columns), shops(8, **columns)
    went = pa.concat_tables(night(each, **options) for each in nights)
    expected = pa.concat_tables(nights).drop_columns("y")
    assert went.drop_columns(["bag", "bag_label"]).sort_by("id").equals(expected)


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize("suffixes", [("csv", "parquet"), ("parquet", "csv")])
def test_held_rows_join_a_night_of_another_format(suffixes):
    for first, suffix in zip((0, 8), suffixes, strict=True):
        frame = shops(first, flag=[True, False] * 4, count=[3, 4] * 4).to_pandas()
        getattr(frame, f"to_{suffix}")(f"in.{suffix}", index=False)
        went = night(f"in.{suffix}", **HOLD)
    small = went.to_pandas().query("shop == 'small'")
    assert (
        sorted(zip(small.flag, small["count"], strict=True)) == [(False, 4)] * 2 + [(True, 3)] * 2
    )


@pytest.mark.usefixtures("book")
@pytest.mark.parametrize(
    "change",
    [lambda table: table.rename_columns({"x": "x2"}), lambda table: table.drop_columns("x")],
    ids=["renamed", "gone"],
)
def test_held_rows_do_not_lose_a_column(refused, change):
    night(shops(0, w=[1, 2] * 4), **HOLD)
    refused(change(shops(8, w=[1, 2] * 4)), '"x"', **HOLD)
    assert len(night(shops(8, w=[1, 2] * 4), **HOLD)) == 10


@pytest.mark.usefixtures("book")
def test_a_refused_night_holds_nothing(refused):
    refused(shops(0, y=[0, 0, 0, 0, 0, 0, 1, 0]), "allow", **HOLD)
