"""A short tour that needs only pandas and pytest. CI also takes it with the oldest libraries."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

import fastagg as fa
from fastagg._cli import app


def run(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *more, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["result"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=2000), "city": rng.choice(["Köln", "Oslo"], 2000)})
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 2000), "D")
    return rows.assign(y=2 * rows.x + (rows.city == "Oslo") + rng.normal(size=2000))


def error_of(predictions, rows):
    return np.sqrt(np.mean((predictions - 2 * rows.x - (rows.city == "Oslo")) ** 2))


@pytest.mark.parametrize("flags", ["", "--memory-limit 1MB", "--epsilon 9 --bounds -8 8"])
@pytest.mark.parametrize("suffix", ["csv.gz", "parquet"])
def test_files(rows, suffix, flags):
    if suffix == "parquet":
        rows.to_parquet("in.parquet")
    else:
        rows.to_csv("in.csv.gz", sep=";", decimal=",", index=False)
    run(f"release in.{suffix} --label y -k 10 --seed 0 -o out.{suffix} {flags}")
    assert not run(f"audit out.{suffix} --original in.{suffix}")["violations"]
    run(f"fit out.{suffix} -o model.json")
    run(f"predict model.json in.{suffix} -o p.csv")
    assert error_of(pd.read_csv("p.csv").prediction, rows) < 0.2


def test_a_frame(rows):
    released = fa.release_table(rows.astype({"city": "category"}), label="y", min_size=10, rng=0)
    assert released.table.bag_label.sum() == pytest.approx(rows.y.sum())
    assert error_of(fa.fit_table(released).predict(rows), rows) < 0.2


def test_text_as_polars_hands_it_over(rows):
    table = pa.table({"city": pa.array(list(rows.city), pa.string_view()), "y": rows.y})
    fa.release_table(table, label="y", min_size=10).save("out.parquet")
    assert sorted(pd.read_parquet("out.parquet").city) == sorted(rows.city)


@pytest.mark.skipif("FASTAGG_DATA" not in os.environ, reason="FASTAGG_DATA is not set")
def test_housing(tmp_path):
    source, output = Path(os.environ["FASTAGG_DATA"], "housing.csv"), tmp_path / "out.parquet"
    run("release --label median_house_value -k 10 -o", str(output), str(source))
    total = pd.read_csv(source).median_house_value.sum()
    assert pd.read_parquet(output).bag_label.sum() == pytest.approx(total)
