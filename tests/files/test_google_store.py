"""Google Cloud Storage, on a stand-in that these tests start on the loopback address."""

import io
import os
from multiprocessing import get_context

import deltalake
import pandas as pd
import pyarrow as pa
import pytest

import fastagg as fa
import fastagg.dask
from fastagg._io.read import opened_path
from tests.google_store import Apart

RELEASE = "release --label y -k 4 --strategy random --publish x"
ROWS = pd.DataFrame({"x": [n / 8 for n in range(80)], "y": [n / 4 + 1 for n in range(80)]})


@pytest.fixture(scope="module")
def server():
    with Apart(ctx=get_context("spawn")) as process, pytest.MonkeyPatch.context() as patch:
        store = process.GoogleStore()
        patch.setenv("STORAGE_EMULATOR_HOST", store.serve())
        patch.setenv("no_proxy", "127.0.0.1")
        yield store


@pytest.fixture
def lake(server):
    server.reset()
    return server


def read(path):
    with opened_path(path) as source:
        return source.whole().table.to_pandas()


@pytest.mark.parametrize("glob", ["", "/", "/*/*/*.parquet", "/**/*.parquet", "/day=*"])
def test_folders_count_with_or_without_a_marker(lake, glob):
    for marker in "in/day=a/", "in/day=a/shop=p/", "in/day=c/shop=q/", "in/day=empty/":
        lake.put(marker, b"")
    folders = [(day, shop) for day in "abc" for shop in "pq"]
    for day, shop in folders:
        lake.put(f"in/day={day}/shop={shop}/0.parquet", ROWS.to_parquet())
    lake.put("in/_temporary/0.parquet", ROWS.to_parquet())
    lake.put("input/0.parquet", ROWS.to_parquet())
    sizes = read(f"gs://lake/in{glob}").groupby(["day", "shop"]).size()
    assert sizes.to_dict() == dict.fromkeys(folders, 80)


def test_a_delta_table(lake, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table(ROWS))
    deltalake.DeltaTable(tmp_path).delete("x < 2")
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        lake.put(f"t/{file.relative_to(tmp_path).as_posix()}", file.read_bytes())
    assert sorted(read("gs://lake/t").x) == ROWS.x[16:].tolist()


@pytest.mark.parametrize("prefix", ["", "team/"])
def test_a_job_needs_rights_only_to_its_prefix(lake, cli, prefix):
    lake.put("team/in/0.parquet", ROWS.to_parquet())
    lake.limit_to(prefix)
    assert len(read("gs://lake/team")) == 80
    for _ in range(2):
        cli(f"{RELEASE} gs://lake/team/in -o gs://lake/team/out.csv")
    cli("fit gs://lake/team/out.csv -o gs://lake/team/model.json")
    names = {"in/0.parquet", "out.csv", "out.csv.manifest.json", "model.json"}
    assert set(lake.contents()) == {f"team/{name}" for name in names}
    assert pd.read_csv(io.BytesIO(lake.contents()["team/out.csv"])).bag_label.sum() == ROWS.y.sum()
    assert fa.Model.load("gs://lake/team/model.json").coef == pytest.approx([2])


def test_a_cluster_writes_a_folder_but_over_no_other(lake, quiet):
    lake.put("team/in.parquet", ROWS.to_parquet())
    lake.put("team/theirs/day=a/0.parquet", ROWS.to_parquet())
    lake.limit_to("team/")
    options = {"label": "y", "min_size": 4, "strategy": "random", "publish": "x"}
    released = fastagg.dask.release("gs://lake/team/in.parquet", partition_rows=40, **options)
    with pytest.raises(fa.InputError, match="not a folder that fastagg released"):
        released.save("gs://lake/team/theirs")
    released.save("gs://lake/team/out")
    assert not [name for name in lake.contents() if "/." in name]
    assert fa.fit_table("gs://lake/team/out").coef == pytest.approx([2])


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("gs://lake/team/absent.csv", "out.csv", "cannot read gs://lake/team/absent.csv"),
        ("gs://lake/other/in.csv", "out.csv", "cannot read gs://lake/other/in.csv"),
        ("gs://lake/team/in.parquet", "gs://absent/out.csv", "does not exist"),
        ("gs://lake/team/in.parquet", "gs://lake/other/out.csv", "cannot write gs://lake/other"),
    ],
)
def test_mistakes_are_named(lake, cli, source, output, cause):
    lake.put("team/in.parquet", ROWS.to_parquet())
    lake.limit_to("team/")
    assert cause in cli(RELEASE, source, "-o", output, code=2).stderr
