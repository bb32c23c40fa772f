"""Under a ledger every row goes out once for each label, whatever happens to the job."""

import json
import os
import pickle
import shutil
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import fastagg as fa
from fastagg._cli import app
from tests.notices import allowing, notice

NIGHT = "release in.parquet --label y -k 5 --ledger book --key id --ignore id"
USUAL = {"label": "y", "min_size": 5, "ledger": "book", "key": "id", "ignore": "id"}
forks = pytest.mark.skipif(sys.platform != "linux", reason="forking a used process needs Linux")


@pytest.fixture
def events(rng, cli):
    fa.create_ledger("book")
    frame = pd.DataFrame({"id": np.arange(3000) + 7_000_000, "a": rng.normal(size=3000)})
    frame["b"], frame["shop"] = rng.normal(size=3000), rng.choice(["north", "south"], 3000)
    return frame.assign(y=1 + 2 * frame.a - frame.b + rng.normal(size=3000))


@pytest.fixture
def night(cli):
    def run(frame, output, flags="", code=0):
        frame.to_parquet("in.parquet", index=False)
        return json.loads(cli(f"{NIGHT} -o {output} {flags} --json", code=code).stdout)

    return run


def ids(*paths):
    return sorted(int(each) for path in paths for each in pd.read_parquet(path).id)


def files(folder="."):
    found = (each for each in Path(folder).rglob("*") if each.is_file())
    return {each: each.read_bytes() for each in found if each.name not in ("in.parquet", ".lock")}


def shown(cli):
    return json.loads(cli("ledger book --json").stdout)["result"]


def forked(line, last_step=None):
    """Start a command that is killed just before its `last_step`th change to a file or folder."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if child := os.fork():
            return child
    steps = iter(range(1, 10**9))

    def watch(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.chmod")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (changes or writes) and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        os._exit(CliRunner().invoke(app, line.split()).exit_code)
    finally:
        os._exit(99)


def ended(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@forks
def test_thirty_overlapping_nights_with_kills(events, cli, rng):
    noise = {"epsilon": 8, "bounds": (-8, 10), "features": ["a", "b"], "effort": "fast"}
    with notice("clipped", "1 of 3,000"):
        at_once = fa.release_table(events.drop(columns="id"), label="y", min_size=5, **noise)
    whole = fa.fit_table(at_once)
    events.loc[rng.choice(2500, 60, replace=False), "shop"] = "rare"
    events.loc[2990:, "shop"] = "rare"
    seen, killed = {}, []
    fa.create_ledger("trial")
    # Children find the kernels and the modules loaded.
    fa.release_table(events[:50], **USUAL | {"ledger": "trial"}).save("trial.parquet")
    fa.release_table(events[:50], **USUAL | {"ledger": "trial"})
    for day, last_step in enumerate(rng.permutation(30) + 2):
        window = events[max(0, 100 * day - 200) : 100 * day + 100].sample(frac=1, random_state=day)
        window.astype({"id": (int, str, float)[day % 3]}).to_parquet("in.parquet", index=False)
        output = Path(f"out-{day}.parquet")
        line = f"{NIGHT} --epsilon 8 --bounds -8 10 --features a,b --effort fast -o {output}"
        line += " --within shop --small-groups hold"
        code = ended(forked(line, last_step))
        assert code in (0, -signal.SIGKILL)
        killed.append((code != 0, output.exists()))
        if output.exists():
            seen[output] = output.read_bytes()
        if day % 7 != 3:  # Some nights are not run again, and are left to the next.
            cli(line)
    assert {(True, False), (True, True)} <= set(killed)
    outputs = sorted(Path().glob("out-*.parquet"))
    assert ids(*outputs) == list(events.id)
    assert all(path.read_bytes() == content for path, content in seen.items())
    assert all(fa.TableRelease.load(path).manifest["privacy"] for path in outputs)
    assert (shown(cli)["rows_released"], shown(cli)["rows_held"]) == (3000, 0)
    assert len(list(Path("book").glob("*.parquet"))) == len(outputs)

    model = fa.fit_table(outputs)
    assert (abs(model.coef - whole.coef) < 4 * np.hypot(model.stderr, whole.stderr)).all()
    assert (model.stderr < 1.5 * whole.stderr).all()


@forks
def test_jobs_at_once_take_turns(events):
    fa.release_table(events[:50], label="y", min_size=5, person="id", ignore="id")  # Loads kernels.
    for job in range(3):
        events[100 * job : 100 * job + 300].to_parquet(f"in{job}.parquet", index=False)
    lines = [f"{NIGHT.replace('in.', f'in{job}.')} -o out{job}.parquet" for job in range(3)]
    assert [ended(child) for child in [*map(forked, lines)]] == [0, 0, 0]
    assert ids(*Path().glob("out*.parquet")) == list(events.id[:500])


def test_repeats_are_counted_and_a_finished_night_changes_nothing(events, night, cli):
    first = night(events[:100], "1.parquet")
    assert not first["notices"]
    assert first["result"]["manifest"]["version"] == 1
    assert "id" not in first["result"]["manifest"]["features"]
    tonight = pd.concat([events[50:150].assign(y=lambda rows: -rows.y), events[140:150]])
    second = night(tonight, "2.parquet", "--strict")["result"]["manifest"]
    assert second["left_out"] == {"already released": 50, "repeated key": 10}
    assert (second["n_input_rows"], ids("2.parquet")) == (110, list(events.id[100:150]))
    before = files()
    for rows in tonight, events[20:70], events[:0]:
        assert "Nothing new" in night(rows, "2.parquet", "--strict")["text"]
    assert "would be lost" in night(events[:200], "2.parquet", code=2)["error"]
    assert night(events[:200], "3.parquet", "--dry-run")["result"]["manifest"]["n_rows"] == 50
    assert files() == before
    events[:100].rename(columns={"y": "z"}).to_csv("in.csv", index=False)
    line = "release in.csv --label z -k 5 --ledger book --key id --allow new-label -o z.csv"
    assert "100 of 100" in cli(line).stdout
    assert "3 releases of 250 rows" in cli("ledger book").stdout


def test_a_new_ledger_is_not_started_by_a_strict_job_or_a_rehearsal(events, night):
    shutil.rmtree("book")
    for flags in "--strict", "--dry-run":
        assert "no ledger in book" in night(events[:50], "1.parquet", flags, code=2)["error"]
    assert os.listdir() == ["in.parquet"]


def test_rows_that_were_left_out_may_go_later(events, night):
    rows = events[:100].assign(shop=["few"] * 3 + ["many"] * 97)
    early = rows.assign(y=rows.y.where(rows.index < 90))
    flags = "--missing-labels drop --within shop --small-groups drop"
    left_out = night(early, "1.parquet", flags)["result"]["manifest"]["left_out"]
    assert left_out == {"missing label": 10, "small group": 3}
    night(rows, "2.parquet")
    assert ids("2.parquet") == [*rows.id[:3], *rows.id[90:]]


def test_held_rows_wait_sealed_until_their_bag_fills(events, night, cli):
    rows = events.assign(id=[f"event-{n}" for n in range(3000)], a=np.arange(3000), mail="x@y.z")
    rows.loc[3, "a"] = np.nan
    rows[:3].astype({"a": int}).to_csv("in.csv", index=False)
    flags = "--small-groups hold --drop mail --keep-order"
    assert "holds 3 rows" in cli(f"{NIGHT.replace('parquet', 'csv')} {flags} -o 1.csv").stdout
    assert night(rows[2:4], "2.parquet", flags)["result"]["ledger"]["rows_held"] == 4
    assert shown(cli)["rows_held"] == 4
    for path, content in files("book").items():
        assert b"event-" not in content
        assert rows.y[0].tobytes() not in content
        assert not path.stat().st_mode & 0o077
    assert not Path("book").stat().st_mode & 0o077
    night(rows[4:6].assign(new=1.5), "3.parquet", flags)
    released = pd.read_parquet("3.parquet").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(released[["id", "a", "b"]], rows[["id", "a", "b"]][:6])
    assert released.new.isna().sum() == 4
    assert released.bag_label[0] == pytest.approx(rows.y[:6].mean())
    assert shown(cli)["rows_held"] == 0


def test_an_empty_night_can_pool_what_is_held(events, night, cli):
    events[:0].to_csv("empty.csv", index=False)
    line = f"{NIGHT.replace('in.parquet', 'empty.csv')} --within shop --small-groups pool --strict"
    for start in 0, 6:
        rows = events[start : start + 6].assign(shop=list("aabbcc"))
        night(rows, "none.parquet", "--within shop --small-groups hold")
        cli(f"{line} -o {start}.parquet")
        assert ids(f"{start}.parquet") == list(rows.id)


def test_a_streamed_night(events, night):
    night(events[:1000], "1.parquet")
    for start, flags in (2000, "--strategy labels"), (3000, "--strategy random --keep-order"):
        found = night(events[:start], f"{start}.parquet", f"--memory-limit 200KB {flags}")
        assert ids(f"{start}.parquet") == list(events.id[start - 1000 : start])
    assert found["result"]["manifest"]["n_partitions"] > 1
    assert not fa.audit_table("3000.parquet", events).violations


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table, "path"])
@allowing("clipped")
def test_in_python_a_release_waits_until_it_is_saved(events, cli, kind):
    def release(rows, **more):
        rows.to_parquet("in.parquet")
        table = "in.parquet" if kind == "path" else kind(rows)
        released = fa.release_table(table, epsilon=1, bounds=(0, 1), **USUAL | more)
        assert type(released.table) is (pa.Table if kind == "path" else type(table))
        return released

    first, again = release(events[:100]), release(events[:100])
    assert first.manifest == again.manifest
    assert first.table.equals(again.table)
    again.save("1.parquet")
    assert pickle.loads(pickle.dumps(first)).manifest == first.manifest
    before, empty = files(), release(events[:100])
    empty.save("1.parquet")
    assert (len(empty.table), files()) == (0, before)
    assert "0 of 100 rows" in repr(empty)
    with pytest.raises(fa.InputError, match="would be lost"):
        release(events[:150]).save("1.parquet")
    with notice("unsaved-release"):
        assert not len(release(events[:150], drop="b").table)
    cli("ledger book --save 2.parquet")
    assert ids("1.parquet", "2.parquet") == list(events.id[:150])


def test_a_release_that_cannot_be_written_is_kept(events, night):
    Path("1.parquet").mkdir()
    assert "waits in the ledger" in night(events[:50], "1.parquet", code=2)["error"]
    night(events[:50], "2.parquet")
    assert ids("2.parquet") == list(events.id[:50])
    assert "CSV cannot" in night(events[:99].assign(c=[[1]] * 99), "3.csv", code=2)["error"]
    assert night(events[:99], "3.csv")["result"]["manifest"]["n_rows"] == 49


@pytest.mark.parametrize("name", ["ledger.json", "secret", "*.keys.parquet", "*.held.parquet"])
def test_a_damaged_ledger_is_refused(events, night, name):
    flags = "--within shop --small-groups hold"
    night(events[:100].assign(shop=["few"] + ["many"] * 99), "1.parquet", flags)
    (path,) = Path("book").glob(name)
    content = bytearray(path.read_bytes())
    content[min(200, len(content) // 2) if name != "ledger.json" else 0] ^= 1
    for damage in lambda: path.write_bytes(content), path.unlink:
        damage()
        assert "backup" in night(events[:200], "2.parquet", flags, code=2)["error"]


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"key": None}, "key="),
        ({"ledger": None}, "ledger="),
        ({"ledger": None, "key": None, "small_groups": "hold"}, "ledger="),
        ({"ledger": "s3://bucket/book"}, "on a disk"),
        ({"ledger": "."}, "no ledger"),
        ({"key": "a"}, "go out again"),
        ({"person": "y"}, "is the label"),
        ({"budget": 1}, "epsilon="),
        ({"max_rows": 1}, "person="),
        ({"person": "shop", "epsilon": 1, "bounds": (0, 1)}, "max_rows="),
        ({}, 'small_groups="hold"'),
    ],
)
def test_refusals(events, changes, remedy):
    fa.release_table(events[:50], **USUAL).save("1.csv")
    with pytest.raises(fa.InputError, match=remedy):
        fa.release_table(events[:52], **USUAL | changes)


def test_clusters_refuse(cli):
    assert "one machine" in cli(f"{NIGHT} --scheduler none -o out", code=2).stderr


def test_a_ledger_of_version_1(cli):
    shutil.copytree(Path(__file__).parents[1] / "formats" / "ledger-1", "book")
    rows = pa.table({"id": range(5, 16), "user": range(5, 16), "x": range(11), "y": [1] * 11})
    rows = rows.append_column("shop", pa.array(["north"] * 11))
    noise = {"epsilon": 1, "bounds": (0, 1), "person": "user", "max_rows": 1, "budget": 1}
    released = fa.release_table(rows, **USUAL | noise)
    assert sorted(released.table["id"].to_pylist()) == [*range(10, 16), 100, 101]


def test_a_row_goes_out_once_for_each_of_several_labels(events, cli):
    events.assign(z=events.a > 0, kind=events.shop).drop(columns="shop").to_csv(
        "in.csv", index=False
    )
    rows = pd.read_csv("in.csv")

    def night(some, flags, output):
        some.to_csv("in.csv", index=False)
        line = (
            f"release in.csv -k 5 --ledger book --key id --publish id,b --small-groups hold "
            f"--allow new-label --allow exact-labels {flags}"
        )
        return json.loads(cli(f"{line} -o {output} --json").stdout)["result"]

    night(rows[:20], "--label y", "1.parquet")
    noise = "--epsilon 2 --bounds 0 1 --person id --max-rows 2"
    assert night(rows[:23], f"--label y --label z {noise}", "2.parquet")["ledger"]["rows_held"] == 3
    both = night(rows[23:40], f"--label z --label y {noise}", "2.parquet")["manifest"]
    assert ids("2.parquet") == list(rows.id[20:40])
    assert (both["privacy"]["epsilon"], fa.audit_table("2.parquet").unit) == (2, "person")
    assert night(rows[:60], "--label z", "3.parquet")["manifest"]["n_rows"] == 40
    for _ in range(2):
        night(rows[:60], "--label kind --classes north,south", "4.parquet")
    assert ids("4.parquet") == list(rows.id[:60])
    empty = fa.release_table(rows[:40], **USUAL | {"label": ["y", "z"]})
    assert (len(empty.table), empty.table.columns[-1]) == (0, "bag_label_z")
    assert "0 of 40 rows" in repr(empty)
