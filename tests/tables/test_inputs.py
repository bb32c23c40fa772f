"""Paths, queries and streams, wherever Python takes a table."""

import gc
import pickle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._workflows.release.result import OnDisk
from tests.notices import allowing, allowing_everywhere

# The label is an exact sum of the features, so these must be named to go out.
usual_notices = allowing_everywhere("label-in-columns")
RELEASE = {"label": "y", "min_size": 5, "strategy": "random", "seed": 0, "publish": "x,shop"}


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, shop = rng.normal(size=400).round(4), rng.choice(["a", "b"], 400)
    return pa.table({"x": x, "shop": shop, "y": (2 * x + (shop == "a")).round(4)})


def as_csv(table):
    table.to_pandas().to_csv("in.csv", index=False)
    return "in.csv"


def as_folder(table):
    pl.from_arrow(table).write_parquet("in", partition_by="shop")
    return Path("in")


KINDS = {
    "csv": as_csv,
    "folder": as_folder,
    "lazy frame": lambda table: pl.from_arrow(table).lazy(),
    "relation": lambda table: duckdb.connect().from_arrow(table),
    "one-shot stream": lambda table: table.to_reader(64),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_lazy_table_is_released_fitted_and_audited(table, kind):
    lazy = KINDS[kind]
    released = fa.release_table(lazy(table), **RELEASE)
    assert fa.fit_table(released).predict(table) == pytest.approx(table["y"].to_numpy(), abs=1e-3)
    audited = fa.audit_table(released, original=lazy(table))
    assert (audited.violations, audited.disclosure is None) == ((), False)
    assert isinstance(rows := vars(released)["table"], OnDisk)
    assert "loaded" not in vars(rows)
    assert isinstance(released.table, pl.DataFrame if kind == "lazy frame" else pa.Table)
    frame = released.table.to_pandas()
    assert sorted(frame.x) == sorted(table["x"].to_pylist())
    means = (2 * frame.x + (frame.shop == "a")).groupby(frame.bag).transform("mean")
    assert np.allclose(frame.bag_label, means)
    bare = fa.fit_table(lazy(pa.table(frame)), loss="bag", features=["x", "shop"])
    assert bare.predict(table) == pytest.approx(table["y"].to_numpy(), abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lazy_table_is_compared_picked_from_and_joined(table, kind):
    lazy = KINDS[kind]
    grid = {"label": "y", "min_sizes": 5, "strategies": "random", "losses": "bag", "repeats": 1}
    assert fa.compare_table(lazy(table), **grid).rows[0]["score"] == pytest.approx(1)
    fa.pick(lazy(table), min_size=5, strategy="random", ignore="y").save("plan.parquet")
    asked = fa.Plan.load("plan.parquet").ask
    joined = fa.join("plan.parquet", lazy(asked), label="y").table
    assert len(joined) == 400
    assert set(joined["bag_label"].to_pylist()) == set(asked["y"].to_pylist())


@allowing("memory-limit")
def test_a_path_streams_as_on_the_command_line(table, cli):
    as_csv(pa.concat_tables([table] * 10))
    flags = "--strategy random --seed 0 --publish x,shop --memory-limit 1MB"
    cli(f"release in.csv --label y -k 5 {flags} -o cli.csv")
    released = fa.release_table("in.csv", memory_limit="1MB", **RELEASE)
    released.save("python.csv")
    assert released.manifest["n_partitions"] > 1
    assert Path("python.csv").read_bytes() == Path("cli.csv").read_bytes()
    assert fa.fit_table("python.csv", memory_limit="1MB").n_rows == 4000
    assert not fa.audit_table("python.csv").violations


def test_saving_twice_draws_no_new_noise(table, quiet):
    released = fa.release_table(as_csv(table), epsilon=1, bounds=(-9, 9), **RELEASE)
    released.save("a.parquet")
    released.save("b.csv")
    copy, kept = pickle.loads(pickle.dumps(released)), vars(released)["table"].path
    assert kept.exists()
    del released
    gc.collect()
    assert not kept.exists()
    labels = pd.read_parquet("a.parquet").bag_label.tolist()
    assert labels == pd.read_csv("b.csv").bag_label.tolist()
    assert labels == copy.table["bag_label"].to_pylist()


def test_a_frame_that_was_edited_is_saved_as_it_is(table):
    released = fa.release_table(pl.from_arrow(table).lazy(), **RELEASE)
    released.table.drop_in_place("shop")
    released.save("out.parquet")
    assert "shop" not in pd.read_parquet("out.parquet")


def test_reading_options_are_keywords(table):
    table.to_pandas().to_csv("in.csv", index=False, header=False, sep="~", decimal=",")
    reading = {"delimiter": "~", "decimal": ",", "names": ["x", "shop", "y"]}
    released = fa.release_table("in.csv", **reading, **RELEASE)
    assert sorted(released.table["x"].to_pylist()) == sorted(table["x"].to_pylist())
    assert fa.audit_table(released, "in.csv", **reading).disclosure
    with pytest.raises(fa.InputError, match="delimiter= is for reading a CSV file"):
        fa.release_table(table, **reading, **RELEASE)


def test_a_stream_that_breaks_off_is_an_error(table):
    def batches():
        yield from table.to_batches()
        raise OSError("the line went dead")

    with pytest.raises(fa.InputError, match="went dead"):
        fa.release_table(pa.RecordBatchReader.from_batches(table.schema, batches()), **RELEASE)
