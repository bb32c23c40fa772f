"""Tables of many levels, and wide ones, on every route."""

import json
import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
import fastagg.dask
from tests.notices import allowing, allowing_everywhere, notice

usual_notices = allowing_everywhere("penalty-chosen")


@pytest.fixture
def log(rng):
    """Its `campaign_id` is a number that stands for a thing."""
    campaigns, sites = rng.zipf(1.2, (2, 24_000)) % np.array([[300], [5000]])
    frame = pd.DataFrame({"campaign_id": campaigns, "site": [f"s{site}" for site in sites]})
    frame["x"] = rng.normal(size=len(frame))
    frame["y"] = rng.normal(
        rng.normal(size=300)[campaigns] + rng.normal(size=5000)[sites] + frame.x
    )
    return frame[:18_000], frame[18_000:]


def explained(model, held):
    with notice("unfamiliar-rows", '"site"'):
        return 1 - np.mean((model.predict(held) - held.y) ** 2) / held.y.var()


def test_every_route_keeps_most_of_what_all_labels_explain(cli, log):
    training, held = log
    whole = fa.fit_table(training.assign(row=range(len(training))), bag="row", label="y")
    released = fa.release_table(training, label="y", min_size=10, seed=0)
    assert released.manifest["feature_kinds"]["campaign_id"] == "category"
    training.to_parquet("in.parquet")
    cli("release in.parquet --label y -k 10 --seed 0 --memory-limit 8MB -o out.parquet")
    done = cli("fit out.parquet --memory-limit 8MB -o model.json --json")
    assert "penalty-chosen" in json.loads(done.stdout)["notice_codes"]
    streamed = fa.Model.load("model.json")
    assert streamed.coef == pytest.approx(fa.fit_table("out.parquet").coef, abs=1e-3)
    on_dask = fastagg.dask.release(
        dd.from_pandas(training, 3), label="y", min_size=10, partition_rows=7000, seed=0
    )
    for model in fa.fit_table(released), streamed, fastagg.dask.fit(on_dask, alpha=streamed.alpha):
        assert explained(model, held) > 0.9 * explained(whole, held)


def test_the_other_workflows_take_many_levels(log):
    training = log[0][:6000]
    assert len(fa.pick(training, min_size=10, drop="y").ask) == pytest.approx(600, rel=0.15)
    released = fa.release_table(training, label="y", min_size=10)
    assert not fa.audit_table(released, training).disclosure.reveals_labels
    grid = {"min_sizes": 10, "strategies": ["random", "whitened"], "losses": "bag", "repeats": 1}
    random, whitened = fa.compare_table(training, label="y", seed=0, **grid).rows
    assert whitened["score"] > random["score"]


def test_an_unknown_level_counts_as_the_average_one(log):
    training = log[0][:4000].drop(columns="campaign_id")
    model = fa.fit_table(fa.release_table(training, label="y", min_size=10), alpha=1e-3)
    with notice("unfamiliar-rows", '"site"'):
        unknown = model.predict(training[:1].assign(site="new", x=0.0))
    assert unknown == pytest.approx(model.predict(training.assign(x=0.0)).mean())


@pytest.mark.skipif(sys.platform != "linux", reason="reads a process's peak from /proc")
def test_the_memory_limit_holds_on_a_wide_table(rng, tmp_path):
    columns = list(rng.random((1200, 16_000), np.float32))
    pq.write_table(
        pa.table(columns, [*map("x{}".format, range(1199)), "y"]), tmp_path / "in.parquet"
    )
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    for line in (
        "release in.parquet --label y -k 5 --effort fast -o out.parquet",
        "fit out.parquet -o model.json",
    ):
        code = f"{peak}; from fastagg._cli import main; main()"
        command = [sys.executable, "-c", code, *line.split(), "--memory-limit", "850MB"]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
            env=os.environ | {"PYTHONPATH": os.path.dirname(fa.__path__[0])},
        )
        assert 1024 * int(done.stdout.split("VmHWM:")[1].split()[0]) < 850e6


@allowing("memory-limit")
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("limit", ["6MB", "1GB"])
def test_text_comes_out_of_a_file_just_as_it_went_in(rng, tmp_path, kind, limit):
    words = np.array([None, "", " pad ", "pad", "É", "7.0", "7", *"abcdefghijklmnopqrst"])
    text = pa.array(np.sort(rng.choice(len(words), 30_000)).tolist())
    text = pa.array(words, kind).take(text)
    table = pa.table({"x": rng.normal(size=30_000), "text": text, "y": rng.normal(size=30_000)})
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=7000)
    released = fa.release_table(path, label="y", min_size=5, memory_limit=limit).table
    assert released.select(["x", "text"]).sort_by("x").equals(table.drop("y").sort_by("x"))


@pytest.mark.parametrize("null_level", [False, True])
def test_a_dictionary_counts_as_its_text(rng, null_level):
    chunks = []
    for first in 0, 100:
        levels = [f"shop {first + n}" for n in range(120)] + [None if null_level else "unused"]
        codes = pa.array(rng.integers(0, 120 + null_level, 4000), mask=rng.random(4000) < 0.05)
        chunks.append(pa.DictionaryArray.from_arrays(codes.cast(pa.int8()), levels))
    rows = {"bag": np.arange(8000) // 2, "bag_label": np.repeat(rng.normal(size=4000), 2)}
    coded = pa.table(rows | {"shop": pa.chunked_array(chunks)})
    plain = pa.table(rows | {"shop": coded["shop"].cast(pa.string())})
    ours, oracle = (fa.fit_table(each, loss="bag", alpha=0.1) for each in (coded, plain))
    assert ours.feature_names == oracle.feature_names
    assert ours.predict(coded) == pytest.approx(oracle.predict(plain))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_too_wide_a_table_is_refused_by_its_first_rows(
    cli, rng, monkeypatch, set_thresholds, suffix
):
    set_thresholds(most_dense_features=5)
    frame = pd.DataFrame(rng.normal(size=(50, 7)), columns=[*"abcdef", "y"]).assign(same=0.5)
    frame.to_csv("in.csv", index=False) if suffix == ".csv" else frame.to_parquet("in.parquet")
    line = f"release in{suffix} --label y -k 5 -o r.csv"
    for fewer in "--ignore a", "--drop a", "--features a,b", "--publish a,b":
        cli(f"{line} {fewer}")
    later = "_io.csv.notation.NumberReader.settle", "_columns.survey.Survey.encoder"
    monkeypatch.setattr(f"fastagg.{later[suffix != '.csv']}", None)
    assert "at least 6 values a row" in cli(line, code=2).output
