"""Object stores, on an S3 server that these tests start on the loopback address."""

import io
import os
from functools import partial

import boto3
import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import fastagg as fa
import fastagg.dask
from fastagg._io.read import opened_path
from fastagg._utils.stores import Remote

RELEASE = "release --label y -k 4 --strategy random"
ROWS = pd.DataFrame({"x": [n / 8 for n in range(80)], "y": [n / 4 + 1 for n in range(80)]})


@pytest.fixture(scope="module")
def server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        yield boto3.resource("s3", endpoint_url=endpoint, region_name="us-east-1")
    server.stop()


@pytest.fixture
def lake(server):
    bucket = server.create_bucket(Bucket="lake")
    bucket.put_object(Key="in.parquet", Body=ROWS.to_parquet())
    yield bucket
    bucket.objects.delete()


def contents(bucket):
    found = (each for each in bucket.objects.all() if not each.key.endswith("/"))
    return {each.key: each.get()["Body"].read() for each in found}


@pytest.mark.parametrize("output", ["out.parquet", "out.csv.gz"])
def test_a_whole_job_runs_in_a_store(lake, cli, output):
    for code in "07", "7":
        lake.put_object(Key=f"in/code={code}/part", Body=ROWS.to_parquet())
    lake.put_object(Key="in/_temporary/part", Body=ROWS.to_parquet())
    for source in "s3://lake/in/*/part", "s3://lake/in/":
        cli(f"{RELEASE} --publish x,code", source, "-o", f"s3://lake/a/{output}")
    cli(f"audit s3://lake/a/{output} --original s3://lake/in")
    cli(f"fit s3://lake/a/{output} --features x -o s3://lake/a/model.json")
    cli("predict s3://lake/a/model.json s3://lake/in -o s3://lake/a/new.csv")
    stored = contents(lake)
    written = {key[2:] for key in stored if key.startswith("a/")}
    assert written == {output, f"{output}.manifest.json", "model.json", "new.csv"}
    predicted = pd.read_csv(io.BytesIO(stored["a/new.csv"]), dtype={"code": str})
    assert predicted.code.tolist() == ["07"] * 80 + ["7"] * 80
    assert predicted.prediction.tolist() == pytest.approx(predicted.y.tolist())
    assert not os.listdir()


def test_plans_go_through_a_store(lake, cli):
    cli(
        "pick s3://lake/in.parquet -k 4 --strategy random --ignore y -o s3://lake/ask.csv --plan",
        "s3://lake/plan.parquet",
    )
    cli("join s3://lake/plan.parquet s3://lake/ask.csv --label y -o s3://lake/out.arrow")
    assert fa.TableRelease.load("s3://lake/out.arrow").manifest["n_bags"] == 20


def test_an_upload_that_breaks_off_changes_nothing(lake, cli, monkeypatch):
    line = f"{RELEASE} --publish x s3://lake/in.parquet -o s3://lake/out.csv"
    cli(line)
    before, upload = contents(lake), Remote.upload

    def half(self, file):
        if "manifest" in self.name:
            return upload(self, file)
        lake.put_object(Key=self.name, Body=file.read_bytes()[:99])
        raise OSError("the line went dead")

    monkeypatch.setattr(Remote, "upload", half)
    assert "went dead" in cli(line, code=2).stderr
    assert contents(lake) == before


def test_an_object_that_changes_between_passes_is_refused(lake):
    text = ROWS.to_csv().encode()
    lake.put_object(Key="in/a.csv", Body=text)
    with opened_path("s3://lake/in") as source:
        lake.put_object(Key="in/a.csv", Body=text.replace(b"7", b"8"))
        with pytest.raises(fa.InputError, match="changed while"):
            source.whole()


def test_a_delta_table_in_a_store(lake, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table(ROWS))
    deltalake.DeltaTable(tmp_path).delete("x < 1")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    deltalake.DeltaTable(tmp_path).delete("x < 2")
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        lake.put_object(Key=f"t/{file.relative_to(tmp_path)}", Body=file.read_bytes())
    with opened_path("s3://lake/t") as source:
        assert sorted(source.whole().table["x"].to_pylist()) == ROWS.x[16:].tolist()
    with pytest.raises(fa.InputError, match="Delta"), opened_path("s3://lake/t/*.parquet"):
        pass


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("s3://lake/absent.csv", "out.csv", "cannot read s3://lake/absent.csv"),
        ("s3://lake/in.parquet", "s3://absent/out.csv", "s3://absent/out.csv"),
        ("s3://lake/in.parquet", "s3a://lake/in.parquet", "would replace"),
        ("s3://lake/*.parquet", "s3://lake/out.parquet", "would replace or change"),
        ("odd://lake/in.parquet", "out.csv", "no address that fastagg opens"),
    ],
)
def test_mistakes_are_named(lake, cli, source, output, cause):
    assert cause in cli(RELEASE, source, "-o", output, code=2).stderr


def test_a_cluster_replaces_a_folder_in_a_store_whole_or_unreadably(lake, monkeypatch, quiet):
    release = partial(fastagg.dask.release, label="y", min_size=4, strategy="random", publish="x")
    release("s3://lake/in.parquet", partition_rows=20).save("s3://lake/out")
    released, move = release("s3://lake/in.parquet", partition_rows=40), Remote.replace

    def stop_at_the_second_part(self, target):
        if target.key == "lake/out/part-00001.parquet":
            raise OSError("the line went dead")
        return move(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "replace", stop_at_the_second_part)
        with pytest.raises(fa.InputError, match="went dead"):
            released.save("s3://lake/out")
    with pytest.raises(fa.InputError, match="still being written"):
        fa.fit_table("s3://lake/out")
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table("lake/out", filesystem=Remote("s3", "lake").system)
    released.save("s3://lake/out")
    parts = {f"out/part-{n:05}.parquet" for n in range(released.manifest["n_partitions"])}
    assert set(contents(lake)) == {"in.parquet", "out.manifest.json", *parts}
    assert fastagg.dask.fit("s3://lake/out").coef == pytest.approx([2])
