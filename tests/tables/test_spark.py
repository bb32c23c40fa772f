"""Releases on a real local Spark."""

import os
import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from fastagg.spark import release
from tests.notices import allowing, notice
from tests.oracles import within_share

pytestmark = pytest.mark.usefixtures("spark")
USUAL = {"label": "y", "min_size": 10, "row_key": "id", "ignore": "id"}
PRIVATE = {"epsilon": 1.0, "bounds": (-5, 5)}


@pytest.fixture
def rows(rng):
    rows = pd.DataFrame(rng.normal(size=(6000, 3)), columns=list("abc"))
    rows["shop"] = np.where(rng.random(6000) < 0.7, "big", rng.integers(0, 99, 6000).astype(str))
    rows["y"] = rows.a - rows.b + rng.normal(size=6000)
    return rows.rename_axis("id").reset_index()


@pytest.fixture
def frame(spark, rows, tmp_path):
    rows.sort_values("y", ignore_index=True).to_parquet(tmp_path / "events")
    return spark.read.parquet(str(tmp_path / "events"))


def by_id(path):
    return pd.read_parquet(path).sort_values("id", ignore_index=True)


def test_a_release_is_whole_and_as_good_as_dasks(cli, frame, rows):
    import dask.dataframe as dd

    import fastagg.dask

    options = {"partition_rows": 2000, "features": list("abc"), "seed": 0}
    released = release(frame.repartition(9), **USUAL, **options)
    released.save("out")
    table = by_id("out")
    assert table[["id", "a"]].equals(rows[["id", "a"]])
    assert 10 <= table.bag.value_counts().min() <= table.bag.value_counts().max() < 20
    assert table.bag_label.to_numpy() == pytest.approx(rows.y.groupby(table.bag).transform("mean"))
    assert released.manifest["n_partitions"] == 3
    assert fa.TableRelease.load("out").manifest == released.manifest | {"sha256": None}
    cli("audit out --original events")
    cli("fit out -o model.json")
    assert fa.Model.load("model.json").coef == pytest.approx([1, -1, 0], abs=0.1)
    other = fastagg.dask.release(
        dd.from_pandas(rows, 3), label="y", min_size=10, ignore="id", **options
    )
    theirs, X = other.table.compute().sort_values("id"), rows[list("abc")].to_numpy()
    assert within_share(X, table.bag.to_numpy()) < 1.05 * within_share(X, theirs.bag.to_numpy())
    release(frame.orderBy("c"), **USUAL, **options).save("again")
    assert by_id("again").equals(table)


@allowing("by-partition", "clipped")
@pytest.mark.parametrize("strategy", ["whitened", "labels"])
def test_noise_is_drawn_once_and_a_changed_input_is_refused(cli, spark, rows, strategy):
    rows.to_csv("in.csv", index=False, float_format="%+.4f")
    frame = spark.read.csv(os.path.abspath("in.csv"), header=True, inferSchema=True)
    released = release(
        frame, **USUAL | {"ignore": "id,shop"}, **PRIVATE, partition_rows=3000, strategy=strategy
    )
    released.save("first")
    released.unpersist()
    released.save("second")
    assert by_id("first").equals(by_id("second"))
    shown = released.table.toPandas().sort_values("id")
    assert shown.bag_label.tolist() == by_id("first").bag_label.tolist()
    rows.assign(y=-rows.y).to_csv("in.csv", index=False, float_format="%+.4f")
    with pytest.raises(fa.InputError, match="changed"):
        released.save("third")
    assert not [name for name in os.listdir() if "third" in name]


def test_a_boolean_label_takes_less_noise_and_each_release_draws_its_own(frame):
    clicks = frame.selectExpr("id", "a", "y > 0 as y")
    options = {"mode": "mir", "epsilon": 1.0, "strategy": "random", "min_size": 1}
    first, second = (release(clicks, **USUAL | options) for _ in range(2))
    labels = [each.table.toPandas().sort_values("id").bag_label for each in (first, second)]
    assert first.manifest["privacy"]["binary"]
    assert labels[0].nunique() == 2
    assert labels[0].tolist() != labels[1].tolist()


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("label", ["y", "kind"])
def test_one_changed_label_changes_only_noisy_values(spark, rows, tmp_path, monkeypatch, label):
    """The changed row is far out of bounds, or the only one of its class."""
    rows = rows.assign(kind=np.where(rows.y > 0, "1", "2"))[["id", "a", "b", label]]
    changed = rows.copy()
    changed.loc[77, label] = 1.7e308 if label == "y" else "rare"
    noise = PRIVATE if label == "y" else {"epsilon": 1.0, "classes": ["1", "2", "rare"]}
    seen = []
    for place, each in enumerate([rows, changed]):
        monkeypatch.setattr("secrets.token_bytes", random.Random(0).randbytes)
        each.to_parquet(path := str(tmp_path / f"in{place}"))
        options = USUAL | noise | {"label": label, "partition_rows": 3000}
        released = release(spark.read.parquet(path), **options)
        table = released.table.toPandas()
        published = table[["id", "a", "b", "bag"]].to_dict("list")
        seen.append((list(table), published, released.manifest | {"release_id": 0}))
    assert seen[0] == seen[1]


def test_a_ledger_is_refused(frame, tmp_path):
    fa.create_ledger(tmp_path / "book")
    with pytest.raises(fa.InputError, match="one machine"):
        release(frame, **USUAL, ledger=tmp_path / "book", key="id")


def test_a_spark_that_forbids_persist_is_named(frame, monkeypatch):
    from pyspark.errors import AnalysisException

    def forbidden(*_):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported.")

    monkeypatch.setattr(type(frame), "persist", forbidden)
    with pytest.raises(fa.InputError, match=r"not allow persist.*SERVERLESS.*release_table"):
        release(frame, **USUAL)


def test_groups_are_counted_over_the_whole_table(frame, rows):
    options = {"within": "shop", "small_groups": "drop", "partition_rows": 2000, "min_size": 18}
    released = release(frame.repartition(8), **USUAL | options, publish=["id", "a", "shop"])
    table, kept = released.table.toPandas(), rows[rows.groupby("shop").id.transform("size") >= 18]
    assert sorted(table.id) == kept.id.tolist()
    assert list(table) == ["id", "a", "shop", "bag", "bag_label"]
    assert released.manifest["left_out"] == {"small group": len(rows) - len(kept)}
    assert table.groupby("bag").shop.nunique().max() == 1


def test_errors_and_notices_reach_the_driver(frame):
    worded = frame.selectExpr("id", "a", "if(y > 0, 'yes', 'no') as y")
    for bad, options, message in [
        (worded, {"positive": "Yse"}, "matches no row"),
        (frame, {"row_key": "shop"}, 'repeats the value "big"'),
        (frame, {"row_key": "y"}, "is the label"),
        (frame.selectExpr("id", "a", "if(id = 77, null, y) as y"), {}, '"id" is "77"'),
        (frame.limit(0), {}, "no rows"),
        (pd.DataFrame(), {}, "PySpark DataFrame"),
    ]:
        with pytest.raises(fa.InputError, match=message):
            release(bad, **USUAL | options)
    with notice("bags-unspanned"):  # A task gives this one.
        release(frame.where("id < 20").drop("shop"), **USUAL, strategy="condition")


def test_types_and_odd_names_survive(cli, spark, quiet):
    schema = "id string, `a.b c` double, t timestamp, d date, m decimal(9,2), l array<int>, "
    schema += "s struct<p:string>, q map<string,int>, y int"
    moment = datetime(1500, 1, 1, tzinfo=UTC)
    data = [
        (f"r{n}", n % 7 / 2, moment, date(2020, 1, 1 + n), Decimal(n), [n], ("x",), {"k": n}, n % 3)
        for n in range(20)
    ]
    frame = spark.createDataFrame(data, schema)
    released = release(frame, **USUAL | {"ignore": "id,m"})
    released.save("out")
    reader = spark.read.option("datetimeRebaseMode", "CORRECTED")  # The default from Spark 4 on.
    for table in released.table, reader.parquet(os.path.abspath("out")):
        assert sorted(table.drop("bag", "bag_label").collect()) == sorted(frame.drop("y").collect())


def test_the_examples_in_the_docs(cli, spark, rows, quiet):
    rows.rename(columns={"y": "spend"}).to_parquet("events")
    page = (Path(__file__).parents[2] / "docs" / "scale.md").read_text()
    code = "".join(re.findall(r"```python spark\n(.*?)```", page, re.DOTALL))
    # The JVM keeps the folder that it started in.
    code = code.replace('"events"', repr(os.path.abspath("events")))
    exec(code, {"spark": spark})
    table = pd.read_parquet("released")
    assert ("id" in table, len(table)) == (False, len(rows))
    table = table.merge(rows[["a", "y"]], on="a", validate="1:1")
    assert len(table) == len(rows)
    means = table.y.groupby(table.bag).transform("mean")
    assert table.bag_label.to_numpy() == pytest.approx(means)
