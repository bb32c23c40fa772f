"""A label's type, and never its values, may promise that it is 0 or 1."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastagg as fa
import fastagg.dask

PLAIN, BINARY = fa.Privacy(1.0, (0, 1)), fa.Privacy(1.0, binary=True)
CLICKS = np.arange(200) % 3 == 0
PRIVATE = {"label": "y", "min_size": 5, "mode": "mir", "epsilon": 1.0, "strategy": "random"}


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"x": rng.normal(size=200), "y": CLICKS})


def is_randomised_response(labels):
    return len(np.unique(labels)) == 2


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (CLICKS, BINARY),
        (pd.Series(CLICKS, dtype="boolean"), BINARY),
        (pl.Series(CLICKS), BINARY),
        (pa.array(CLICKS), BINARY),
        (CLICKS.tolist(), PLAIN),
        (CLICKS.astype(object), PLAIN),
        (CLICKS.astype(int), PLAIN),
    ],
)
def test_arrays_go_by_their_type(y, expected):
    bags = fa.Bags.from_ids(np.arange(200) // 5)
    noisy = fa.privatize(y, PLAIN)
    for labels in y, noisy:
        released = fa.release(labels, bags, mode="mir", privacy=PLAIN)
        assert released.privacy == expected
        assert is_randomised_response(released.labels) == expected.binary
    assert not fa.privatize(y, fa.Privacy(1.0, (0, 2))).privacy.binary


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_boolean_column_takes_less_noise_on_every_route(frame, bounds, tmp_path):
    options, keyed = PRIVATE | {"bounds": bounds}, frame.assign(id=np.arange(200))
    frame.to_parquet(tmp_path / "in.parquet")
    fa.create_ledger(tmp_path / "ledger")
    nightly = {"ledger": tmp_path / "ledger", "key": "id", "person": "id", "max_rows": 1}
    for released in (
        fa.release_table(frame, **options),
        fa.release_table(tmp_path / "in.parquet", **options),
        fa.release_table(keyed, **options, **nightly),
        fastagg.dask.release(dd.from_pandas(frame, 1), **options),
    ):
        assert released.manifest["privacy"]["binary"]
        assert is_randomised_response(np.asarray(released.table["bag_label"]))


def test_text_and_objects_promise_nothing(frame, tmp_path):
    frame.to_csv(tmp_path / "in.csv", index=False)
    for table in frame.astype({"y": object}), frame.astype({"y": "category"}), tmp_path / "in.csv":
        released = fa.release_table(table, **PRIVATE, bounds=(0, 1))
        assert not is_randomised_response(released.table["bag_label"])
        with pytest.raises(fa.InputError, match='needs bounds for "y"'):
            fa.release_table(table, **PRIVATE)


def test_a_gap_filled_between_0_and_1_is_no_promise(frame):
    released = fa.release_table(frame, **PRIVATE, missing_labels=0.5)
    assert not is_randomised_response(released.table["bag_label"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--bounds 0 9", [[0, 1], [0, 9], [0, 9]]),
        ("--bounds 0 9 --bounds-of b=2,3", [[0, 1], [0, 9], [2, 3]]),
        ("--bounds-of y=0,2 --bounds-of a=-1,9 --bounds-of b=2,3", [[0, 2], [-1, 9], [2, 3]]),
    ],
)
def test_each_of_several_labels_gets_its_own_bounds(cli, frame, flags, expected):
    frame.assign(a=1.0, b=2.0).to_parquet("in.parquet")
    cli(f"release in.parquet --label y --label a --label b -k 5 --epsilon 1 {flags} -o r.csv")
    found = [
        each["privacy"] for each in json.loads(Path("r.csv.manifest.json").read_text())["labels"]
    ]
    assert [each["bounds"] for each in found] == expected
    assert [each.get("binary", False) for each in found] == [each == [0, 1] for each in expected]


def test_the_command_points_to_less_noise(cli, frame):
    frame.astype({"y": int}).to_csv("in.csv", index=False)
    line = "release in.csv --label y -k 5 --epsilon 1 --strict --overwrite -o r.csv"
    assert "--positive 1 gives less noise" in cli(f"{line} --bounds 0 1").stdout
    for flags in "--bounds 0 2", "--positive 1", "--positive y=1":
        assert "less noise" not in cli(f"{line} {flags}").stdout
    assert json.loads(Path("r.csv.manifest.json").read_text())["label"]["positive"] == "1"
    assert "--bounds-of" in cli(f"{line} --bounds 0 1 --bounds 0 2", code=2).stderr
