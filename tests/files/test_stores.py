"""Object stores, on an S3 server that these tests start on the loopback address."""

import io
import os
import threading
from functools import partial
from itertools import count
from unittest import mock

import boto3
import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3 import s3_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

import fastagg as fa
import fastagg.dask
from fastagg._io.read import opened_path
from fastagg._utils.storage import replacing
from fastagg._utils.stores import Remote

RELEASE = "release --label y -k 4 --strategy random"
ROWS = pd.DataFrame({"x": [n / 8 for n in range(80)], "y": [n / 4 + 1 for n in range(80)]})


class Gate:
    """Stands before the server. `answer(request)` may give a response in its place."""

    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)

    def answer(self, request):
        return None

    def __call__(self, environ, start):
        if (response := self.answer(request := Request(environ))) is not None:
            request.get_data()
        return (response or self.app)(environ, start)


GATE = Gate()
DENIED = Response("<Error><Code>AccessDenied</Code><Message>No.</Message></Error>", 403)


def answering(answer):
    return mock.patch.object(GATE, "answer", answer)


@pytest.fixture(scope="module")
def server():
    server = make_server("127.0.0.1", 0, GATE, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    endpoint = f"http://127.0.0.1:{server.port}"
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
    server.shutdown()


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


@pytest.mark.parametrize("hides_absence", [False, True])
def test_a_job_needs_rights_only_to_its_prefix(lake, cli, quiet, hides_absence):
    """Without the right to list the whole bucket, S3 may deny a missing key rather than say so."""
    lake.put_object(Key="team/in/0.parquet", Body=ROWS.to_parquet())
    keys = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].buckets["lake"].keys

    def answer(request):
        key = request.path.removeprefix("/lake").removeprefix("/")
        is_hidden = hides_absence and request.method == "HEAD" and key not in keys
        is_ours = request.args.get("prefix", key).startswith("team/") or "delete" in request.args
        return None if is_ours and not is_hidden else DENIED

    with answering(answer):
        with opened_path("s3://lake/team") as source:
            assert len(source.whole().table) == 80
        for _ in range(2):
            cli(f"{RELEASE} --publish x s3://lake/team/in -o s3://lake/team/out.csv")
        options = {"label": "y", "min_size": 4, "strategy": "random", "publish": "x"}
        fastagg.dask.release("s3://lake/team/in", **options).save("s3://lake/team/parts")
        for name in "out.csv", "parts":
            assert fa.fit_table(f"s3://lake/team/{name}").coef == pytest.approx([2])
        refusal = cli(f"{RELEASE} absent.csv -o s3://lake/other/out.csv", code=2).stderr
    assert "cannot write s3://lake/other/out.csv" in refusal
    assert not [key for key in contents(lake) if "/." in key]


def test_a_bucket_in_another_region(server, cli):
    server.create_bucket(Bucket="far").put_object(Key="in.parquet", Body=ROWS.to_parquet())
    moved = Response(status=301, headers={"x-amz-bucket-region": "eu-west-3"})
    with answering(
        lambda asked: None if "/eu-west-3/" in asked.headers["Authorization"] else moved
    ):
        cli(f"{RELEASE} --publish x s3://far/in.parquet -o s3://far/out.csv")
        assert fa.fit_table("s3://far/out.csv").coef == pytest.approx([2])


def test_outputs_too_large_to_copy(lake, cli, monkeypatch, quiet):
    monkeypatch.setattr("fastagg._utils.stores._LARGEST_S3_COPY", 100)
    options = {"label": "y", "min_size": 4, "strategy": "random", "publish": "x"}
    with answering(lambda request: DENIED if "x-amz-copy-source" in request.headers else None):
        for _ in range(2):
            cli(f"{RELEASE} --publish x s3://lake/in.parquet -o s3://lake/out.csv")
        fastagg.dask.release("s3://lake/in.parquet", **options).save("s3://lake/parts")
    for name in "out.csv", "parts":
        assert fa.fit_table(f"s3://lake/{name}").coef == pytest.approx([2])
    assert not [key for key in contents(lake) if key.startswith(".")]


@pytest.mark.parametrize("part", "12")
def test_a_large_upload_that_breaks_off_changes_nothing(lake, monkeypatch, part):
    monkeypatch.setattr("fastagg._utils.stores._LARGEST_S3_COPY", 100)
    before = contents(lake)
    with (
        answering(lambda request: DENIED if request.args.get("partNumber") == part else None),
        pytest.raises(fa.InputError, match="Nothing was changed"),
        replacing("s3://lake/in.parquet") as draft,
    ):
        draft.write_bytes(bytes(11 * 2**20))
    assert contents(lake) == before


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_nothing_was_changed_is_said_only_if_so(lake, cli, method):
    """The store refuses every write of one kind, from each step of a replacement on."""
    line = f"{RELEASE} --publish x s3://lake/in.parquet -o s3://lake/out.csv"
    cli(f"{line} --seed 0")
    before, said = contents(lake), set()
    for step in range(4):
        seen = count()

        def answer(request, seen=seen, step=step):
            is_marker = request.path.endswith("/")
            is_write = request.method == method and not is_marker
            return DENIED if is_write and next(seen) >= step else None

        with answering(answer):
            refusal = cli(f"{line} --seed 1", code=2).stderr
        said.add(is_said := "Nothing was changed" in " ".join(refusal.split()))
        assert not is_said or contents(lake) == before
        assert fa.TableRelease.load("s3://lake/out.csv").manifest["n_rows"] == 80
        lake.objects.delete()
        for key, content in before.items():
            lake.put_object(Key=key, Body=content)
    assert said == {False, method == "PUT"}


@pytest.mark.parametrize("start", ["s3://lake/", "s3a://lake/", "/", "../"])
def test_a_shallow_clone_in_a_store(lake, tmp_path, start):
    deltalake.write_deltalake(tmp_path, pa.table(ROWS))
    lake.put_object(Key="my source/part", Body=(part := next(tmp_path.glob("part*"))).read_bytes())
    log = (tmp_path / f"_delta_log/{0:020}.json").read_text()
    log = log.replace(part.name, f"{start}my%20source/part")
    lake.put_object(Key=f"clone/_delta_log/{0:020}.json", Body=log.encode())
    with opened_path("s3://lake/clone") as source:
        assert source.whole().table["x"].to_pylist() == ROWS.x.tolist()
