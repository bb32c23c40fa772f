"""What comes with a table's cells: pandas' notes, Spark's notes, and manifests."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pyarrow import feather

import fastagg as fa
from fastagg._cli import app

pytestmark = pytest.mark.usefixtures("quiet")
NOON = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
WRONG = None, -1, 1.5, "x", [], [[]], {}


@pytest.fixture
def table(rng, cli):
    frame = pd.DataFrame(rng.random((60, 3)), columns=list("xyz"))
    table = pa.Table.from_pandas(frame.assign(c=pd.Categorical(rng.choice(["a", "b"], 60))))
    pq.write_table(table, "in.parquet")
    return table


def with_a_wrong_value(document, rng):
    if not isinstance(document, dict | list) or not document or rng.random() < 0.1:
        return WRONG[rng.integers(len(WRONG))]
    keys = list(document) if isinstance(document, dict) else range(len(document))
    key, copy = keys[rng.integers(len(keys))], document.copy()
    copy[key] = with_a_wrong_value(document[key], rng)
    return copy


def damaged(text, rng, times):
    for place in rng.integers(len(text), size=times):
        yield json.dumps(with_a_wrong_value(json.loads(text), rng)).encode()
        yield text[:place] + bytes([text[place] ^ 1 << rng.integers(8)]) + text[place + 1 :]
    yield text[:place]


def exit_code(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code


def test_damaged_pandas_metadata_is_refused_or_harmless(table, rng):
    Path("parts").mkdir()
    pq.write_table(table, "parts/a.parquet")
    codes = set()
    for notes in damaged(table.schema.metadata[b"pandas"], rng, 8):
        feather.write_feather(bad := table.replace_schema_metadata({b"pandas": notes}), "in.arrow")
        pq.write_table(bad, "parts/b.parquet")
        for name in "in.arrow", "parts":
            codes.add(exit_code(f"release {name} --label y -k 5 --overwrite -o out.parquet"))
    assert codes == {0, 2}


@pytest.mark.parametrize("notes", [b"", b"\xff", b"[1]", b'{"columns": 1, "index_columns": []}'])
def test_damaged_pandas_metadata_is_named(table, notes):
    pq.write_table(bad := table.replace_schema_metadata({b"pandas": notes}), "in.parquet")
    for given in bad, "in.parquet":
        with pytest.raises(fa.InputError, match=r"pandas metadata of .* is damaged"):
            fa.release_table(given, label="y", min_size=5)


def test_a_damaged_manifest_gives_no_traceback(table, rng, cli):
    cli("release in.parquet --label y --label z -k 5 -o out.csv")
    beside, codes = Path("out.csv.manifest.json"), set()
    sound = beside.read_bytes()
    for text in damaged(sound, rng, 8):
        beside.write_bytes(text)
        codes.add(exit_code("fit out.csv --label y --overwrite -o model.json"))
        codes.add(exit_code("audit out.csv"))
    assert {2} <= codes <= {0, 1, 2}
    beside.write_bytes(sound.replace(b'"name": "z"', b'"name": "w"'))
    assert "bag_label_w" in cli("audit out.csv --original in.parquet", code=1).output


def test_a_file_whose_own_manifest_is_empty_is_not_replaced(table, cli):
    pq.write_table(table.replace_schema_metadata({"fastagg.manifest": ""}), "out.parquet")
    assert "not a release" in cli("release in.parquet --label y -k 5 -o out.parquet", code=2).output


@pytest.mark.parametrize(
    "line",
    [
        "predict model.json in.parquet -o out.parquet",
        "demo --sample out.parquet",
        "pick in.parquet -k 5 -o out.parquet --plan plan.parquet",
        "pick in.parquet -k 5 -o ask.csv --plan out.parquet",
    ],
)
def test_a_manifest_goes_with_the_release_that_is_replaced(table, cli, line):
    cli("release in.parquet --label y -k 5 -o out.parquet")
    cli("fit out.parquet -o model.json")
    cli(line, "--overwrite")
    beside = Path("out.parquet.manifest.json")
    assert not beside.exists()
    beside.write_text("{}")
    cli(line, "--overwrite")
    assert beside.exists()


def assert_zones(source, output):
    fa.release_table(source, label="y", min_size=5, strategy="random", output=output)
    wall = NOON.replace(tzinfo=None)
    row = pq.read_table(output, columns=["wall", "at", "times", "both"]).to_pylist()[0]
    assert row == {"wall": wall, "at": NOON, "times": [NOON], "both": {"wall": wall, "at": NOON}}


def test_timestamps_that_spark_wrote_stay_instants(spark, tmp_path):
    at, wall = "timestamp'2024-01-01 12:00:00Z'", "timestamp_ntz'2024-01-01 12:00:00'"
    spark.sql(
        f"select rand(1) y, {wall} wall, {at} at, array({at}) times, "
        f"named_struct('wall', {wall}, 'at', {at}) both from range(40)"
    ).write.parquet(str(tmp_path / "in"))
    assert_zones(tmp_path / "in", tmp_path / "out.parquet")


@pytest.mark.parametrize("is_sparks", [True, False])
def test_only_sparks_int96_gets_a_zone(tmp_path, is_sparks):
    table = pa.table({"y": np.arange(40.0), "at": [NOON] * 40, "times": [[NOON]] * 40})
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(source, table.schema, **as_spark) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "4.0.0"} if is_sparks else {})
    fa.release_table(source, label="y", min_size=5, strategy="random", output=output)
    row, wanted = (
        pq.read_table(output).to_pylist()[0],
        NOON if is_sparks else NOON.replace(tzinfo=None),
    )
    assert (row["at"], row["times"]) == (wanted, [wanted])


def test_the_file_that_a_polars_query_reads_is_not_replaced(table):
    query = pl.scan_parquet("in.parquet").filter(pl.col("x") > 0.1)
    with pytest.raises(fa.InputError, match="input"):
        fa.release_table(query, label="y", min_size=5).save("in.parquet", overwrite=True)
    assert pq.read_schema("in.parquet").names == table.column_names
