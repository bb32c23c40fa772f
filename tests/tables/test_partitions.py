import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from distributed import Client, LocalCluster

import fastagg as fa
import fastagg.dask
from fastagg._io.read import opened_path
from fastagg._utils.choices import STRATEGIES
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.routing import Router
from tests.notices import allowing, allowing_everywhere
from tests.oracles import within_share

usual_notices = allowing_everywhere("unused-id")
N = 30_000
SMALL = "--memory-limit 8MB"
RELEASE = "release in.parquet --label y --publish id,a,b,c,shop"


@pytest.fixture
def frame(rng):
    """Sorted by its label, as files often are."""
    frame = pd.DataFrame(rng.normal(size=(N, 3)), columns=list("abc"))
    frame["shop"] = np.where(rng.random(N) < 0.7, "big", rng.integers(0, 90, N).astype(str))
    frame["y"] = frame.a - frame.b + rng.normal(size=N)
    return frame.sort_values("y", ignore_index=True).rename_axis("id").reset_index()


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def assert_whole(table, frame, min_size=10, private=False):
    table = table.sort_values("id", ignore_index=True)
    assert table.id.tolist() == frame.id.tolist()
    np.testing.assert_allclose(table.a.to_numpy(float), frame.a)
    assert (
        min_size <= table.bag.value_counts().min() <= table.bag.value_counts().max() < 2 * min_size
    )
    if not private:
        means = frame.y.groupby(table.bag).transform("mean")
        np.testing.assert_allclose(table.bag_label.to_numpy(float), means, atol=1e-12)
    return table


@pytest.mark.parametrize("strategy", [*STRATEGIES, "priorboost"])
def test_streamed_releases_are_whole(cli, frame, strategy):
    frame.to_parquet("in.parquet")
    cli(
        f"{RELEASE} -k 10 -o r.parquet --effort fast {SMALL} --strategy",
        strategy,
    )
    assert_whole(pd.read_parquet("r.parquet"), frame)
    cli("audit r.parquet")


@pytest.mark.parametrize(
    "options", ["--strategy labels", "--strategy joint --mode mir", "--keep-order"]
)
def test_streamed_private_groups(cli, frame, options):
    frame.to_csv("in.csv", index=False)
    cli(
        f"release in.csv --label y -k 10 -o r.csv {SMALL} --within shop --publish id,a,b,c,shop "
        f"--epsilon 2 --bounds -4 4 {options}"
    )
    table = pd.read_csv("r.csv")
    assert_whole(table, frame, private=True)
    assert table.id.is_monotonic_increasing == (options == "--keep-order")
    assert table.groupby("bag").shop.nunique().max() == 1
    cli("audit r.csv --original in.csv")


@pytest.mark.parametrize("options", ["", "--strategy labels", "--keep-order"])
def test_batches_in_which_every_row_is_dropped(cli, frame, options):
    frame = frame.astype({"shop": "category"}).assign(y=frame.y.where(frame.id >= 9000))
    frame.assign(tags=[[row] for row in range(N)]).to_parquet("in.parquet")
    cli(
        f"release in.parquet --label y -k 10 -o r.parquet {SMALL} --missing-labels drop "
        f"--effort fast --features a,b --publish id,a,b,c,shop,tags {options}"
    )
    assert_whole(pd.read_parquet("r.parquet"), frame[9000:].reset_index(drop=True))


def test_a_large_table_is_partitioned_in_memory(cli, frame, rng, monkeypatch, set_thresholds):
    frame = frame.assign(**{f"e{n}": rng.lognormal(size=N) for n in range(9)})
    frame.to_parquet("in.parquet")
    line = f"release in.parquet --label y -k 2 --publish {','.join(frame.drop(columns='y'))}"
    cli(f"{line} -o whole.parquet --effort fast")
    set_thresholds(quickest_partition_rows=8000, fewest_partition_bags=1)
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    cli(f"{line} -o parts.parquet --effort fast")
    assert fa.TableRelease.load("parts.parquet").manifest["n_partitions"] == 8
    X = frame.drop(columns=["id", "shop", "y"]).apply(lambda column: column / column.std())
    whole, parts = (
        within_share(X.to_numpy(), assert_whole(pd.read_parquet(name), frame, 2).bag.to_numpy())
        for name in ("whole.parquet", "parts.parquet")
    )
    assert parts < 1.3 * whole


def kept_shares(table):
    """For each column, the share of its squares that lies between bags."""
    X = table.drop(columns="bag_label")
    return X.groupby("bag").transform("mean").var() / X.drop(columns="bag").var()


@allowing("memory-limit")
def test_partitions_lose_little_against_the_whole_table(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(60_000, 13)), columns=[*"abcdefghijkl", "y"])
    frame.to_parquet(path := tmp_path / "in.parquet")
    usual = {"label": "y", "min_size": 10, "rng": 0}
    parts = fa.release_table(path, memory_limit="12MB", **usual)
    assert parts.manifest["n_partitions"] > 12
    whole, cut = kept_shares(fa.release_table(frame, **usual).table), parts.table.to_pandas()
    assert kept_shares(cut).mean() > whole.mean() - 0.008
    assert kept_shares(cut).min() > whole.min() - 0.03


@allowing("memory-limit")
@pytest.mark.parametrize("kind", ["flag", "gap", "text"])
@pytest.mark.parametrize("options", [{}, {"rng": 0}, {"within": "half"}])
def test_rare_rows_meet_in_one_partition(rng, tmp_path, kind, options):
    frame = pd.DataFrame(rng.normal(size=(N, 15)), columns=[*"abcdefghijklmn", "y"])
    is_rare = np.arange(N) % (N // 40) == 0
    usual, rare = {"flag": (0.0, 1.0), "gap": (frame.a**2, np.nan), "text": ("a", "b")}[kind]
    frame = frame.assign(
        odd=np.where(is_rare, rare, usual), rare=is_rare, half=np.arange(N) < N / 2
    )
    frame.to_parquet(path := tmp_path / "in.parquet")
    released = fa.release_table(
        path, label="y", min_size=10, ignore=["rare"], memory_limit="12MB", **options
    )
    table = released.table.to_pandas()
    assert released.manifest["n_partitions"] > 8
    assert sorted(table.a) == sorted(frame.a)
    assert table.bag.value_counts().between(10, 19).all()
    assert table.groupby("bag").rare.transform("mean")[table.rare].mean() > 0.8


@allowing("label-in-columns")
def test_partitions_side_by_side_repeat_on_any_number_of_threads(frame, tmp_path, set_thresholds):
    set_thresholds(quickest_partition_rows=4000, fewest_partition_bags=1)
    frame.drop(columns="shop").to_parquet(path := tmp_path / "in.parquet")
    shares, usual = [], {"label": "y", "min_size": 10, "rng": 0, "publish": "id,a,b,c"}
    one, many = (fa.release_table(path, **usual, threads=n, progress=shares.append) for n in (1, 5))
    assert one.table.equals(many.table)
    assert shares == 2 * [done / 8 for done in range(1, 9)]
    assert_whole(many.table.to_pandas(), frame)


@allowing("memory-limit")
@pytest.mark.parametrize("options", [{}, {"loss": "aggregate", "family": "poisson"}])
@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_partitions_are_written_by_bag_and_fitted_with_no_shuffle(
    cli, frame, monkeypatch, suffix, options
):
    frame.drop(columns="shop").assign(y=np.exp(frame.y / 4)).to_parquet("in.parquet")
    flags = f"--publish id,a,b,c --effort fast {SMALL}"
    cli(f"release in.parquet --label y -k 7 -o r{suffix} {flags}")
    table = (pd.read_csv if suffix == ".csv" else pd.read_parquet)(f"r{suffix}")
    assert table.bag.is_monotonic_increasing
    assert abs(np.corrcoef(table.id[:3000], np.arange(3000))[0, 1]) < 0.2
    means = table.groupby("bag").mean()
    if options:
        oracle = sm.GLM(means.bag_label, sm.add_constant(means[[*"abc"]]), sm.families.Poisson())
    else:
        oracle = sm.OLS(means.bag_label, sm.add_constant(means[[*"abc"]]))
    monkeypatch.setattr("fastagg._io.spill.Spill.add", None)
    model = fa.fit_table(f"r{suffix}", memory_limit="8MB", **options)
    assert model.n_bags == len(means)
    assert model.coef == pytest.approx(oracle.fit().params[1:], abs=1e-7)


@allowing("memory-limit")
def test_a_bag_longer_than_a_batch_stays_whole(cli, rng):
    bags = np.repeat(np.arange(40), rng.choice([1, 30, 5000], 40))
    table = pd.DataFrame({"x": rng.normal(bags), "bag": bags, "bag_label": np.sin(bags)})
    table.to_parquet("r.parquet")
    model = fa.fit_table("r.parquet", loss="bag", alpha=0, weights="equal", memory_limit="8MB")
    means = table.groupby("bag")
    assert model.n_bags == 40
    assert model.coef[0] == pytest.approx(np.polyfit(means.x.mean(), np.sin(range(40)), 1)[0])


@allowing("memory-limit", "label-in-columns")
def test_batches_in_pairs_give_the_same_release_and_the_first_error(
    frame, tmp_path, set_thresholds
):
    def released(snug):
        set_thresholds(least_room_for_pairs=snug)
        usual = {"label": "y", "min_size": 10, "rng": 0, "publish": "id,a,b,c,shop"}
        return fa.release_table(path, **usual, memory_limit="8MB", threads=4)

    frame.to_parquet(path := tmp_path / "in.parquet")
    assert released(0).table.equals(released(np.inf).table)
    frame.assign(a=frame.a.mask(frame.id >= 9000, np.inf)).to_parquet(path)
    with pytest.raises(fa.InputError, match="infinite in row 9,001"):
        released(0)


def test_a_full_scratch_disk_is_named(cli, frame):
    frame.to_parquet("in.parquet")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    line = f"release in.parquet --label y -k 10 -o r.parquet {SMALL} --strategy random"
    result = subprocess.run(
        [sys.executable, "-m", "fastagg", *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1])),
    )
    assert result.returncode == 2
    assert "Set TMPDIR" in result.stderr
    assert os.listdir() == ["in.parquet"]


def test_partitions_ignore_the_files_order(cli, frame):
    frame.to_parquet("in.parquet")
    cli(f"{RELEASE} -k 10 -o r.parquet {SMALL} --strategy random --seed 0")
    assert fa.TableRelease.load("r.parquet").manifest["n_partitions"] > 3
    table = pd.read_parquet("r.parquet")
    assert table.bag_label.var() == pytest.approx(frame.y.var() / 10, rel=0.1)
    assert abs(np.corrcoef(table.id, np.arange(N))[0, 1]) < 0.03


def test_streamed_label_bags_are_exact_while_the_column_fits(cli, frame):
    frame.to_parquet("in.parquet")
    best = within_share(frame[["y"]], fa.make_bags(y=frame.y, min_size=10, strategy="labels").ids)
    for limit, slack in ("8MB", 1e-9), ("2MB", 0.01):
        result = cli(
            f"{RELEASE} -k 10 -o r.parquet --strategy labels --json --memory-limit",
            limit,
        )
        assert ("by-partition" in json.loads(result.stdout)["notice_codes"]) == (limit == "2MB")
        ids = assert_whole(pd.read_parquet("r.parquet"), frame).bag
        assert within_share(frame[["y"]], ids) == pytest.approx(best, rel=slack)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--loss instance --alpha 0.1",
        "--family poisson",
        "--family poisson --loss aggregate --weights size",
    ],
)
def test_streamed_fits_equal_those_in_memory(cli, frame, options):
    frame.assign(y=frame.y.abs(), a=frame.a.where(frame.c < 2)).to_parquet("in.parquet")
    cli("release in.parquet --label y -k 10 -o r.parquet --ignore shop")
    cli(f"fit r.parquet -o whole.json {options}")
    cli(f"fit r.parquet -o streamed.json {SMALL} {options}")
    whole, streamed = fa.Model.load("whole.json"), fa.Model.load("streamed.json")
    assert streamed.coef == pytest.approx(whole.coef, abs=1e-8)
    assert streamed.stderr == pytest.approx(whole.stderr, abs=1e-8)
    cli(f"predict whole.json in.parquet -o p.parquet {SMALL}")
    assert pd.read_parquet("p.parquet").prediction.to_numpy() == pytest.approx(
        whole.predict(pd.read_parquet("in.parquet"))
    )


def test_long_repeated_text_is_read_in_small_batches(tmp_path):
    notes = pa.chunked_array([["short"] * 20_000, ["long" * 1000] * 20_000])
    pq.write_table(pa.table({"note": notes}), tmp_path / "in.parquet", row_group_size=20_000)
    with opened_path(tmp_path / "in.parquet", room=0) as source:
        tables = [batch.table for batch in source.batches(2**18)]
    assert sum(map(len, tables)) == 40_000
    assert max(table.nbytes for table in tables) < 52e6


@pytest.mark.parametrize("reader_bytes", [1, 200_000])
def test_a_wide_file_is_read_in_bands(frame, tmp_path, set_thresholds, reader_bytes):
    set_thresholds(parquet_reader_bytes=reader_bytes, parquet_batch_bytes=200_000)
    table = pa.Table.from_pandas(frame.astype({"shop": "category"}).rename(columns={"a": "n.b"}))
    table = table.append_column("n", pa.array([{"b": [row]} for row in range(N)]))
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=11_000)
    with opened_path(tmp_path / "in.parquet", room=0) as source:
        assert source.whole().table.to_pydict() == table.to_pydict()


@pytest.mark.usefixtures("quiet")
def test_partitions_below_the_minimum_size_are_merged(frame, monkeypatch):
    def lopsided(router, table):
        return np.minimum(table["__fastagg_row"].to_numpy() // 4, 2) * 2

    monkeypatch.setattr(Router, "parts", lopsided)
    released = fastagg.dask.release(
        dd.from_pandas(frame, 3),
        label="y",
        min_size=10,
        partition_rows=5000,
        strategy="random",
        publish="id,a,b,c,shop",
    )
    assert released.manifest["n_partitions"] == 1
    assert_whole(released.table.compute(), frame)


@pytest.mark.usefixtures("quiet")
def test_ranges_split_ties(frame):
    table = dd.from_pandas(frame.assign(y=frame.y > frame.y.quantile(0.97)), 4)
    released = fastagg.dask.release(
        table, label="y", min_size=10, strategy="labels", partition_rows=5000, rng=0
    )
    assert released.table.map_partitions(len).compute().max() < 6000


@pytest.mark.parametrize("n_values", [2, 10**6])
def test_feature_partitions_are_even_and_apart(frame, n_values):
    frame = frame.assign(a=frame.a.rank(pct=True).mul(n_values - 1).round() + 1e9)[["a", "y"]]
    released = fastagg.dask.release(
        dd.from_pandas(frame, 4), label="y", min_size=10, partition_rows=N // 7 + 1, features="a"
    )
    parts = [part.compute().a for part in released.table.partitions]
    assert [len(part) for part in parts] == pytest.approx([N / 7] * 7, rel=0.1)
    edges = np.ravel(sorted((part.min(), part.max()) for part in parts))
    assert (np.diff(edges) >= 0).all()


@pytest.mark.usefixtures("quiet")
def test_a_retry_gives_identical_bytes(frame, monkeypatch):
    bag, retried, keys = Job.bag, [], set()

    def twice(job, table, *arguments):
        reordered = table.take(np.random.default_rng(0).permutation(len(table)))
        first, second = bag(job, table, *arguments), bag(job, reordered, *arguments)
        retried.append(table["id"].take(first.rows) == reordered["id"].take(second.rows))
        retried.append(first.labels["bag_label"].tobytes() == second.labels["bag_label"].tobytes())
        assert job.randomness.key.hex() not in repr(job)
        keys.add(job.randomness.key.hex())
        return first

    monkeypatch.setattr(Job, "bag", twice)
    options = {
        "mode": "mir",
        "epsilon": 1,
        "bounds": (-4, 4),
        "partition_rows": 9000,
        "effort": "fast",
        "publish": "id,a,b,c,shop",
    }
    released = fastagg.dask.release(dd.from_pandas(frame, 3), label="y", min_size=10, **options)
    assert retried == [True] * 8
    assert not any(key in str(released.manifest) for key in keys)


def test_a_cluster_from_the_command_line(cli, frame, client):
    dd.from_pandas(frame.assign(y=frame.y.abs()), 3).to_parquet("in", write_index=False)
    scheduler = f"--scheduler {client.scheduler.address}"
    for _ in range(2):  # The second run replaces the first.
        flags = f"--within shop --publish id,a,b,c,shop --memory-limit 60MB {scheduler}"
        cli(f"release in --label y -k 10 -o out {flags}")
    assert_whole(pd.read_parquet("out"), frame.assign(y=frame.y.abs()))
    cli("audit out --original in")
    cli(f"fit out -o cluster.json --family poisson {scheduler}")
    cli("fit out -o local.json --family poisson")
    assert fa.Model.load("cluster.json").coef == pytest.approx(
        fa.Model.load("local.json").coef, abs=1e-8
    )
    assert (
        "not a folder that fastagg released"
        in cli(f"release out --label a -k 10 --drop bag,bag_label -o in {scheduler}", code=2).stderr
    )


@pytest.mark.usefixtures("quiet")
def test_a_killed_worker_loses_nothing(frame, client, tmp_path):
    def die_on_the_fifth_read(part):
        with (tmp_path / "reads").open("a") as log:
            log.write("x" * int(len(part) > 0 and part.id.iloc[0] == 0))
        on_a_worker = multiprocessing.parent_process() is not None
        if (
            on_a_worker
            and (tmp_path / "reads").stat().st_size == 4
            and not (tmp_path / "died").exists()
        ):
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    table = dd.from_pandas(frame, 4).map_partitions(die_on_the_fifth_read, meta=frame[:0])
    with client.as_current():
        released = fastagg.dask.release(
            table,
            label="y",
            min_size=10,
            strategy="labels",
            partition_rows=8000,
            publish="id,a,b,c,shop",
        )
        released.save(tmp_path / "out")
        model = fastagg.dask.fit(released)
    assert (tmp_path / "died").exists()
    ids = assert_whole(pd.read_parquet(tmp_path / "out"), frame).bag
    best = within_share(frame[["y"]], fa.make_bags(y=frame.y, min_size=10, strategy="labels").ids)
    assert within_share(frame[["y"]], pd.factorize(ids)[0]) < 1.01 * best
    assert model.coef == pytest.approx(
        fa.fit_table(fa.TableRelease.load(tmp_path / "out")).coef, abs=1e-8
    )


@pytest.mark.usefixtures("quiet")
def test_a_failed_job_leaves_nothing(frame, tmp_path, monkeypatch):
    released = fastagg.dask.release(
        dd.from_pandas(frame, 2), label="y", min_size=10, strategy="random"
    )
    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        released.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("quiet")
def test_what_a_kill_leaves_does_not_block_the_next_save(frame, tmp_path):
    released = fastagg.dask.release(
        dd.from_pandas(frame, 2), label="y", min_size=10, strategy="random"
    )
    released.save(tmp_path / "out")
    (tmp_path / "out" / ".part-00000.parquet.1234abcd.partial").touch()
    (tmp_path / "out.manifest.json").unlink()
    released.save(tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["part-00000.parquet"]


@pytest.mark.parametrize("strategy", ["random", "labels"])
@pytest.mark.parametrize("change", ["replace", "append", "add a part"])
def test_an_input_that_changes_between_passes_is_refused(cli, frame, monkeypatch, change, strategy):
    def alter():
        if change == "replace":
            frame[::-1].to_csv("in", index=False)
        elif change == "append":
            frame.to_csv("in", index=False, header=False, mode="a")
        else:
            frame.to_parquet("in/second.parquet")

    if change == "add a part":
        os.mkdir("in")
        frame.to_parquet("in/first.parquet")
    else:
        frame.to_csv("in", index=False)
    monkeypatch.setattr("fastagg._workflows.release.job.advise", lambda *_: alter())
    result = cli(f"release in --label y -k 10 -o r.csv {SMALL} --strategy {strategy}", code=2)
    assert "changed while it was being read" in result.stderr
    assert os.listdir() == ["in"]
