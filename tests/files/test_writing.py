import errno
import itertools
import os
import pathlib
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
from fastagg._io.write import save_tables


@pytest.fixture
def two_releases(people, quiet):
    return [fa.release_table(people, label="spend", min_size=k, strategy="random") for k in (5, 7)]


def save_with_fault(released, path, step, fault):
    """Save, with `fault` in place of the step-th call that syncs or renames."""
    calls = iter(range(99))

    def guarded(function):
        return lambda *arguments: fault() if next(calls) == step else function(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pathlib.Path, "replace", guarded(pathlib.Path.replace))
        patch.setattr(os, "fsync", guarded(os.fsync))
        released.save(path)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("step", range(6))
def test_a_kill_at_any_step_leaves_a_matching_pair(two_releases, tmp_path, name, step):
    old, new = two_releases
    old.save(tmp_path / name)
    if (child := os.fork()) == 0:
        try:
            save_with_fault(new, tmp_path / name, step, lambda: os._exit(9))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    found = fa.TableRelease.load(tmp_path / name)
    assert found.manifest["release_id"] == (new if step == 5 else old).manifest["release_id"]
    assert not fa.audit_table(found).violations


@pytest.mark.parametrize("step", range(5))
def test_a_full_disk_changes_nothing(two_releases, tmp_path, step):
    def full():
        raise OSError(errno.ENOSPC, "full")

    two_releases[0].save(tmp_path / "out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(fa.InputError, match="no space left"):
        save_with_fault(two_releases[1], tmp_path / "out.csv", step, full)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow"])
def test_another_releases_manifest_is_refused(two_releases, tmp_path, suffix):
    for released, name in zip(two_releases, "ab", strict=True):
        released.save(tmp_path / f"{name}.{suffix}")
    (tmp_path / f"b.{suffix}").replace(tmp_path / f"a.{suffix}")
    with pytest.raises(fa.InputError, match="does not match its manifest"):
        fa.TableRelease.load(tmp_path / f"a.{suffix}")


@pytest.fixture
def small_pieces(cli, people, rng, set_thresholds):
    """An input that is written in several pieces, with the disk synced between them."""
    set_thresholds(piece_bytes=1, sync_bytes=1)
    frame = people.sample(5000, replace=True, random_state=0).assign(id=range(5000))
    frame["spend"] += rng.normal(size=5000)  # Or else a label's copies would tell their age.
    frame.astype({"city": "category"}).to_parquet("in.parquet", index=False)
    return frame


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.arrow"])
def test_pieces_are_written_in_order(cli, small_pieces, name):
    flags = "--strategy random --keep-order --ignore id"
    cli(f"release in.parquet --label spend -k 5 {flags} -o {name}")
    table = fa.TableRelease.load(name).table.to_pandas()
    assert table.id.tolist() == list(range(5000))
    assert table.city.tolist() == small_pieces.city.tolist()
    means = small_pieces.spend.groupby(table.bag.to_numpy()).transform("mean")
    assert table.bag_label.to_numpy() == pytest.approx(means)


@pytest.mark.parametrize("step", ["os.fsync", "pyarrow.parquet.ParquetWriter.write_table"])
@pytest.mark.usefixtures("small_pieces")
def test_a_failure_in_the_background_is_not_lost(cli, monkeypatch, step):
    calls = itertools.count()

    def second_fails(*_):
        if next(calls) == 1:
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(step, second_fails)
    result = cli("release in.parquet --label spend -k 5 --strategy random -o out.parquet", code=2)
    assert "no space left" in result.stderr
    assert os.listdir() == ["in.parquet"]


def test_writers_to_one_output_take_turns(two_releases, tmp_path):
    def write_often(released):
        for _ in range(40):
            released.save(tmp_path / "out.csv")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_often, two_releases))
    assert not fa.audit_table(fa.TableRelease.load(tmp_path / "out.csv")).violations
    assert sorted(os.listdir(tmp_path)) == ["out.csv", "out.csv.manifest.json"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_parquet_is_packed_only_where_that_pays(rng, tmp_path, is_nested):
    n, path = 30_000, tmp_path / "t.parquet"
    columns = {
        "full.digits": rng.normal(size=n),
        "rising": np.arange(n) + rng.random(n),
        "single": rng.normal(size=n).astype(np.float32).astype(float),
        "gaps": pa.array(rng.normal(size=n), mask=rng.random(n) < 0.1),
        "runs": rng.normal(size=n // 10).repeat(10),
        "levels": rng.integers(3000, size=n),
        "constant": np.ones(n),
        "text": rng.choice(["a", "b"], n),
    }
    table = pa.table(columns | ({"list": [[1.0]] * n} if is_nested else {}))
    save_tables([table], path)
    chunks = pq.read_metadata(path).row_group(0).to_dict()["columns"]
    plain = [each["path_in_schema"] for each in chunks if each["compression"] != "SNAPPY"]
    coded = [each["path_in_schema"] for each in chunks if each["has_dictionary_page"]]
    assert plain == ([] if is_nested else ["full.digits"])
    assert plain == [each["path_in_schema"] for each in chunks if not each["is_stats_set"]]
    assert coded == ["levels", "constant", "text"]
    assert pl.read_parquet(path).equals(pl.from_arrow(table))
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pydict() == table.to_pydict()
