"""Folders, globs and Delta tables, as the tools themselves write them."""

import datetime
import json
import os
import shutil
from pathlib import Path
from urllib.parse import quote

import dask.dataframe as dd
import deltalake
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg.dask
from fastagg import InputError, release_table
from fastagg._io.read import opened_path
from fastagg._io.write import typed
from tests.notices import notice

CODES = ["007", "7", "12E3", "NA", "a b/c=d%", None]
ROWS = pa.table(
    {"id": range(24), "x": [n / 4 for n in range(24)], "code": CODES * 4, "year": [2023, 2024] * 12}
)
KEYS = ["year", "code"]


@pytest.fixture(autouse=True)
def below_a_false_key(tmp_path, monkeypatch):
    (tmp_path / "run=1").mkdir()
    monkeypatch.chdir(tmp_path / "run=1")


def read(path):
    with opened_path(os.path.abspath(path)) as source:
        return typed(source.whole().table)


def rows(table):
    return table.sort_by("id").to_pylist()


def put(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def by_duckdb(kind):
    with duckdb.connect() as connection:
        connection.register("t", ROWS)
        connection.execute(f"copy t to 'in' (format {kind}, partition_by (year, code))")


WRITERS = {
    "arrow": lambda: pq.write_to_dataset(ROWS, "in", KEYS),
    "polars": lambda: pl.from_arrow(ROWS).write_parquet("in", partition_by=KEYS),
    "duckdb": lambda: by_duckdb("parquet"),
    "duckdb csv": lambda: by_duckdb("csv"),
    "dask": lambda: dd.from_pandas(ROWS.to_pandas(), 3).to_parquet(
        "in", partition_on=["year"], write_index=False, write_metadata_file=True
    ),
    "delta": lambda: deltalake.write_deltalake("in", ROWS, partition_by=KEYS),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_partitioned_folder_holds_what_was_written(writer):
    WRITERS[writer]()
    assert rows(read("in")) == rows(ROWS)


def test_folders_that_spark_wrote(spark):
    from pyspark.sql import functions

    frame = spark.createDataFrame(ROWS)
    frame.write.partitionBy(KEYS).csv(os.path.abspath("text"), header=True, compression="gzip")
    frame = frame.withColumn("until", functions.expr("timestamp'9999-12-30 00:00:00Z'"))
    frame.write.partitionBy(KEYS).parquet(os.path.abspath("in"))
    assert rows(read("text")) == rows(read("in").drop_columns("until")) == rows(ROWS)
    assert read("in")["until"][0].as_py() == datetime.datetime(9999, 12, 30)


def test_hidden_and_temporary_files_are_no_parts():
    for name in "_temporary/0/p", ".hive-staging/p", "p.crc", "p._COPYING_", "p.tmp", "tmp_000_0":
        put(f"in/{name}", id=[-1])
    put("in/000_0", id=[0])
    put("in/_day=3/p", id=[1])
    Path("in/001_0").touch()
    with notice("files-skipped", "1 empty file"):
        assert rows(read("in")) == [{"id": 0, "_day": None}, {"id": 1, "_day": 3}]


def test_parts_may_differ_in_types_categories_and_columns():
    day, words = datetime.datetime(2024, 1, 2), [f"{n}" for n in range(200)]
    os.mkdir("in")
    for part in range(2):
        frame = pd.DataFrame({"word": pd.Categorical(words[part::2]), "n": [1, 1.5][part]})
        frame = frame.assign(id=range(part, 200, 2), day=[day.date(), day][part])
        frame.assign(note=[float("nan"), "late"][part], **{f"only{part}": True}).to_parquet(
            f"in/{part}"
        )
    with notice("types-clash", '"note"', "double"):
        table = read("in").unify_dictionaries().sort_by("id")
    assert table["word"].to_pylist() == words
    assert table.select(["n", "day", "note", "only0", "only1"])[:2].to_pylist() == [
        {"n": 1.0, "day": day, "note": None, "only0": True, "only1": None},
        {"n": 1.5, "day": day, "note": "late", "only0": None, "only1": True},
    ]


def test_parts_that_cannot_be_one_table_are_named():
    put("in/a", x=[1])
    put("in/b", x=[[1]])
    with pytest.raises(InputError, match=r'"x" holds int64 and list'):
        read("in")
    Path("in/b").write_text("Read me")
    with pytest.raises(InputError, match=r"mixes Parquet .*in/b.* glob"):
        read("in")


def test_globs():
    pq.write_to_dataset(ROWS, "in", KEYS)
    Path("in/README").write_text("Read me")
    assert rows(read("in/**/*.parquet")) == rows(read("in/year=*")) == rows(ROWS)
    assert rows(read("in/*4/*/*")) == rows(ROWS)[1::2]
    put("in[1].parquet", id=[5])
    assert rows(read("in[1].parquet")) == [{"id": 5}]
    with pytest.raises(InputError, match="no files"):
        read("in/*.csv")


def test_csv_parts_are_judged_together_and_faults_are_placed(cli):
    Path("a.csv").write_text("id;x\n0;1,234\n")
    Path("b.csv").write_text("x;id\n1,5;1\n" + "2;2\n" * 30)
    assert read("*.csv")["x"][:2].to_pylist() == [1.234, 1.5]
    Path("c.csv").write_text("id;x\n3;1\n4;\n")
    assert "line 3 of c.csv" in cli("release *.csv --label x -k 2 -o o.arrow", code=2).stderr
    Path("c.csv").write_text("id;z\n3;1\n")
    with pytest.raises(InputError, match='differ in "x", "z"'):
        read("*.csv")


def test_a_delta_table_is_read_through_its_log():
    options = {"configuration": {"delta.enableDeletionVectors": "true"}}
    deltalake.write_deltalake("in", ROWS, partition_by=["year"], **options)
    deltalake.DeltaTable("in").delete("id < 5")
    deltalake.DeltaTable("in").create_checkpoint()
    later = ROWS[:1].append_column("new", pa.array([True]))
    deltalake.write_deltalake("in", later, mode="append", schema_mode="merge")
    assert rows(read("in")) == rows(later) + [row | {"new": None} for row in rows(ROWS)[5:]]
    for path in ".", "in/year=2023", "in/*/*.parquet", next(Path("in").glob("year*/*.parquet")):
        with pytest.raises(InputError, match=r"Delta table.* Name .*in itself"):
            read(path)


def test_delta_features_that_change_rows_are_refused():
    deltalake.write_deltalake("mapped", ROWS, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="column mapping"):
        read("mapped")
    deltalake.write_deltalake("in", ROWS, configuration={"delta.enableDeletionVectors": "true"})
    log = Path("in/_delta_log", f"{0:020}.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "sizeInBytes": 34, "cardinality": 1}
    next(each["add"] for each in actions if "add" in each)["deletionVector"] = vector
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="deletion vectors"):
        read("in")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-3f2a-9c.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_other_table_formats_are_refused(log, kind):
    put("in/data/day=1/part.parquet", id=[1])
    put(f"in/{log}", id=[1])
    for path in ".", "in", "in/data", "in/data/day=1", "in/data/*/*.parquet":
        with pytest.raises(InputError, match=kind):
            read(path)


def test_old_timestamps_keep_their_century():
    moments = [datetime.datetime(1600, 3, 1), datetime.datetime(9999, 12, 31, 0, 0, 0, 5)]
    pq.write_table(pa.table({"t": moments}), "in", use_deprecated_int96_timestamps=True)
    assert read("in")["t"].to_pylist() == moments


def test_a_part_that_fails_its_checksum_is_named():
    os.mkdir("in")
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": ["sound"]}), "in/a", write_page_checksum=True, **plain)
    Path("in/b").write_bytes(Path("in/a").read_bytes().replace(b"sound", b"round"))
    with pytest.raises(InputError, match="in/b, which may be damaged"):
        read("in")


def test_a_cluster_reads_the_table_that_one_machine_reads(set_thresholds, quiet):
    set_thresholds(dask_part_bytes=1)
    large = [2**60 + 1, None] * 12
    table = ROWS.append_column("y", ROWS["x"]).append_column("large", pa.array(large))
    frame = pl.from_arrow(table).with_columns(kind=pl.col("code").cast(pl.Categorical), tags=[1])
    frame.write_parquet("in", partition_by="year", row_group_size=5)
    later = pd.DataFrame({"id": [30, 31, 32], "y": 1.0, "new": "late"}, index=[9, 4, 7])
    later.to_parquet("in/year=2024/later")
    put("in/_temporary/0/part", id=[-1])
    options = {"label": "y", "min_size": 3, "strategy": "random", "features": "x"}
    options["publish"] = "id,x,code,year,large,kind,tags,new"
    fastagg.dask.release(os.path.abspath("in"), **options).save("cluster")
    release_table("in", **options).save("local.parquet")
    here, there = (
        read(path).drop_columns(["bag", "bag_label"]) for path in ("local.parquet", "cluster")
    )
    assert there.column_names == ["id", "x", "code", "year", "large", "kind", "tags", "new"]
    assert rows(there) == rows(here)
    assert [row["large"] for row in rows(there)] == [*large, None, None, None]
    assert len(pq.read_table("cluster")) == len(pd.read_parquet("cluster")) == 27


def test_a_release_has_checksums_and_no_row_numbers_from_dask(quiet):
    dd.from_pandas(ROWS.to_pandas(), 2).to_parquet("in")
    release_table("in", label="x", min_size=3, strategy="random", publish="id,code,year").save(
        "out.parquet"
    )
    assert read("out.parquet").column_names == ["id", "code", "year", "bag", "bag_label"]
    stored = Path("out.parquet").read_bytes()
    Path("out.parquet").write_bytes(stored.replace(b"12E3", b"12E4", 1))
    with pytest.raises(InputError, match="checksum"):
        read("out.parquet")


def shallow_clone(address_of):
    """Of a table with names that need escapes. It has since gained a row of its own."""
    rows = pa.table({"x": [1, 2, 3], "city": ["São Paulo", "50%20 a/b", "Oslo"]})
    deltalake.write_deltalake("my source", rows, partition_by="city")
    shutil.copytree("my source/_delta_log", "clone/_delta_log")
    log = Path(f"clone/_delta_log/{0:020}.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for add in filter(None, (action.get("add") for action in actions)):
        add["path"] = address_of(f"{quote(os.path.abspath('my source'))}/{add['path']}")
    log.write_text("\n".join(map(json.dumps, actions)))
    deltalake.write_deltalake("clone", pa.table({"x": [4], "city": ["a:b"]}), mode="append")


@pytest.mark.parametrize("start", ["file:", "file://", "file://localhost", ""])
def test_a_shallow_clone_reads_the_files_of_its_source(start):
    shallow_clone(lambda path: start + path)
    for _ in "from commits", "from a checkpoint":
        with opened_path("clone") as source:
            found = source.whole().table.sort_by("x").to_pydict()
        assert found == {"x": [1, 2, 3, 4], "city": ["São Paulo", "50%20 a/b", "Oslo", "a:b"]}
        deltalake.DeltaTable("clone").create_checkpoint()


@pytest.mark.parametrize(
    ("start", "cause"), [("dbfs:", "make a deep clone"), ("file:/vacuumed", "/vacuumed/")]
)
def test_a_shallow_clone_whose_source_is_out_of_reach(start, cause):
    shallow_clone(lambda path: start + path)
    with pytest.raises(InputError, match=cause), opened_path("clone") as source:
        source.whole()
