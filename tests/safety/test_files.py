"""No output replaces an input, or a file that cannot be made again."""

import json
import os
import shutil
import warnings
from contextlib import chdir
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
import fastagg.dask

USUAL = {"label": "y", "min_size": 5}
COMPARED = {"label": "y", "min_sizes": 5, "strategies": ["random"], "repeats": 1}
EXISTING = [
    "table",
    "text",
    "predictions",
    "model",
    "report",
    "plan",
    "release",
    "private",
    "night",
]

# Each command's line, its output's suffix, and the kinds of file that it may replace.
COMMANDS = {
    "release": ("release {rows} --label y -k 5 -o", ".parquet", ["release"]),
    "night": ("release {rows} --label y -k 5 --ledger book --key id -o", ".csv", ["release"]),
    "waiting": ("ledger waiting --save", ".parquet", ["release"]),
    "join": ("join plan.parquet {answers} --label y -o", ".csv", ["release"]),
    "fit": ("fit {release} -o", ".json", ["model"]),
    "predict": ("predict model.json {rows} -o", ".csv", ["predictions"]),
    "predict parquet": ("predict model.json {rows} -o", ".parquet", ["predictions"]),
    "compare": (
        "compare {rows} --label y -k 5 --strategies random --repeats 1 -o",
        ".html",
        ["report"],
    ),
    "questions": ("pick {rows} -k 5 --drop y --plan new.parquet -o", ".csv", []),
    "plan": ("pick {rows} -k 5 --drop y -o new.csv --plan", ".parquet", []),
    "sample": ("demo --sample", ".csv", []),
}
INPUTS = {"rows": "rows.csv", "answers": "answers.csv", "release": "release.csv"}

# The same for each `save`.
SAVES = {
    "release": (lambda: fa.release_table("rows.csv", **USUAL), ".csv", ["release"]),
    "loaded": (lambda: fa.TableRelease.load("release.csv"), ".parquet", ["release"]),
    "night": (
        lambda: fa.release_table("rows.csv", ledger="book", key="id", **USUAL),
        ".parquet",
        ["release"],
    ),
    "model": (lambda: fa.fit_table("release.csv"), ".json", ["model"]),
    "report": (lambda: fa.compare_table("rows.csv", **COMPARED), ".html", ["report"]),
    "plan": (lambda: fa.pick("rows.csv", min_size=5, drop="y"), ".parquet", []),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with a file of every kind, an empty ledger, and one in which a release waits."""
    folder, (x, y) = tmp_path_factory.mktemp("made"), np.random.default_rng(0).random((2, 60))
    rows = pd.DataFrame({"id": np.arange(60), "x": x, "y": x + y})
    with chdir(folder), warnings.catch_warnings(action="ignore", category=fa.FastaggWarning):
        for name in "book", "other", "waiting":
            fa.create_ledger(name)
        fa.release_table(rows, ledger="waiting", key="id", **USUAL)
        releases = {
            "release": fa.release_table(rows, **USUAL),
            "private": fa.release_table(rows, epsilon=1, bounds=(0, 2), **USUAL),
            "night": fa.release_table(rows, ledger="other", key="id", **USUAL),
        }
        for suffix in "csv", "parquet":
            for name, released in releases.items():
                released.save(f"{name}.{suffix}")
            for name, table in ("rows", rows), ("predictions", rows.assign(prediction=0.5)):
                getattr(table, f"to_{suffix}")(f"{name}.{suffix}", index=False)
            shutil.copy(f"rows.{suffix}", f"table.{suffix}")
        fa.fit_table(releases["release"], alpha=1).save("model.json")
        fa.compare_table(rows[:50], **COMPARED).save("report.html")
        plan = fa.pick(rows, min_size=5, id="id", drop="y")
        plan.save("plan.parquet")
        plan.ask.merge(rows).to_csv("answers.csv", index=False)
        Path("text.txt").write_text('{"notes": "a model, a report and a prediction"}\n')
    return folder


@pytest.fixture
def put(made):
    """Copies those files here. `put(kind, suffix)` gives the name of one more of that kind."""
    shutil.copytree(made, ".", dirs_exist_ok=True)

    def put(kind, suffix):
        alike = Path(kind + suffix)
        source = alike if alike.exists() else min(Path().glob(f"{kind}.*"))
        for end in "", ".manifest.json":
            if Path(f"{source}{end}").exists():
                shutil.copy(f"{source}{end}", f"old-{kind}{suffix}{end}")
        return Path(f"old-{kind}{suffix}")

    return put


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_refuses_other_files_before_its_work_starts(cli, put, files, command):
    """The input cannot be read, so a command that had begun would complain of that."""
    line, suffix, replaceable = COMMANDS[command]
    Path("broken.parquet").write_text("broken")
    line = line.format_map(dict.fromkeys(INPUTS, "broken.parquet"))
    outputs = [put(kind, suffix) for kind in EXISTING if kind not in replaceable]
    before = files()
    for output in outputs:
        assert "--overwrite" in cli(line, output, code=2).stderr, output
    assert files() == before


@pytest.mark.parametrize(
    ("command", "kind", "flag"),
    [(name, kind, "") for name, (*_, kinds) in COMMANDS.items() for kind in kinds]
    + [(name, "private", "--overwrite") for name in COMMANDS],
)
def test_a_command_replaces_its_own_kind_and_with_overwrite_any(cli, put, command, kind, flag):
    line, suffix, _ = COMMANDS[command]
    before = (output := put(kind, suffix)).read_bytes()
    cli(f"{line.format_map(INPUTS)} {output} {flag}")
    assert output.read_bytes() != before
    if command in ("release", "night", "waiting", "join"):
        assert not fa.audit_table(output).violations
    elif suffix in (".csv", ".parquet"):  # The old manifest must not describe the new table.
        with pytest.raises(fa.InputError):
            fa.TableRelease.load(output)


@pytest.mark.parametrize("saved", SAVES)
def test_save_replaces_its_own_kind_and_with_overwrite_any(put, files, saved):
    make, suffix, replaceable = SAVES[saved]
    result = make()
    for kind in EXISTING:
        output, before = put(kind, suffix), files()
        if kind in replaceable:
            result.save(output)
        else:
            with pytest.raises(fa.InputError, match="overwrite"):
                result.save(output)
            assert files() == before, kind
    result.save(output := put("text", suffix), overwrite=True)
    assert output.read_bytes() != Path("text.txt").read_bytes()


@pytest.mark.parametrize("suffix", [".csv.gz", ".tsv", ".arrow"])
def test_other_formats_are_told_apart_too(cli, put, suffix):
    release, predict = "release rows.csv --label y -k 5", "predict model.json rows.csv"
    for _ in range(2):
        cli(f"{release} -o r{suffix}")
        cli(f"{predict} -o p{suffix}")
    cli(f"{release} -o p{suffix}", code=2)
    cli(f"{predict} -o r{suffix}", code=2)
    cli(f"{predict} --column other -o p{suffix}", code=2)


@pytest.mark.parametrize("name", ["private.csv", "private.parquet", "night.csv", "night.parquet"])
def test_a_release_that_lost_its_manifest_is_not_replaced(cli, put, name):
    Path(f"{name}.manifest.json").unlink()
    assert "--overwrite" in cli("release rows.csv --label y -k 5 -o", name, code=2).stderr


def test_a_file_that_took_a_releases_place_is_not_replaced(cli, put):
    shutil.copy("table.csv", "release.csv")
    assert "--overwrite" in cli("release rows.csv --label y -k 5 -o release.csv", code=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "release rows.csv --label y -k 5 -o rows.csv",
        "release rows.csv --label y -k 5 -o book/../rows.csv",
        "release rows.csv --label y -k 5 -o link.csv",
        "release row*.parquet --label y -k 5 -o rows2.parquet",
        "release rows.csv --label y -k 5 --ledger book --key id -o book/out.csv",
        "fit release.csv -o release.csv",
        "fit release.csv -o release.csv.manifest.json",
        "fit rows.csv --totals table.csv --on id --total y -o table.csv",
        "predict model.json predictions.csv -o predictions.csv",
        "compare rows.csv --label y -o rows.csv",
        "pick rows.csv -k 5 -o rows.csv --plan new.parquet",
        "pick rows.parquet -k 5 -o new.csv --plan rows.parquet",
        "pick rows.csv -k 5 -o new.parquet --plan new.parquet",
        "join plan.parquet answers.csv --label y -o answers.csv",
        "join plan.parquet answers.csv --label y -o plan.parquet",
    ],
)
def test_no_command_replaces_an_input_even_with_overwrite(cli, put, files, line):
    os.link("rows.csv", "link.csv")
    before = files()
    cli(f"{line} --overwrite", code=2)
    assert files() == before


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (SAVES["release"][0], "rows.csv"),
        (SAVES["night"][0], "rows.csv"),
        (SAVES["model"][0], "release.csv"),
        (SAVES["model"][0], "release.csv.manifest.json"),
        (lambda: fa.fit_table(["release.csv"]), "release.csv"),
        (lambda: fa.fit_table("rows.csv", totals="table.csv", on="id", total="y"), "table.csv"),
        (SAVES["report"][0], "rows.csv"),
        (lambda: fa.pick("rows.parquet", min_size=5), "rows.parquet"),
        (lambda: fa.join("plan.parquet", "answers.csv", label="y"), "answers.csv"),
        (lambda: fa.join(fa.Plan.load("plan.parquet"), "answers.csv", label="y"), "plan.parquet"),
        (lambda: fastagg.dask.release("rows.parquet", **USUAL), "rows.parquet"),
    ],
)
def test_no_save_replaces_an_input_even_with_overwrite(put, files, make, source):
    with dask.config.set(scheduler="synchronous"):
        result = make()
    before = files()
    with chdir("book"), pytest.raises(fa.InputError):
        result.save(Path("..", source), overwrite=True)
    assert files() == before


@pytest.mark.parametrize("flags", ["", "--epsilon 1 --bounds 0 2", "--overwrite"])
def test_a_finished_night_runs_again_and_changes_nothing(cli, put, files, flags):
    line = f"release rows.csv --label y -k 5 --ledger book --key id {flags} -o out.csv --json"
    cli(line)
    before = files()
    assert json.loads(cli(line).stdout)["result"]["output"] is None
    fa.release_table("rows.csv", ledger="book", key="id", **USUAL).save("out.csv")
    assert files() == before


def test_another_night_does_not_replace_a_finished_one(cli, put, files):
    line = "release rows.csv --label y -k 5 --ledger book --key id -o out.csv"
    cli(line)
    pd.read_csv("rows.csv").eval("id = id + 30").to_csv("rows.csv", index=False)
    before = files()
    assert "--overwrite" in cli(line, code=2).stderr
    assert files() == before


@pytest.mark.parametrize("part", ["", "day=1"])
@pytest.mark.parametrize(
    ("marks", "released"),
    [
        ({}, "abc"),
        ({"_started_1": None, "_started_2": None, "_committed_2": ("bc", "")}, "bc"),
        ({"_started_2": None, "_committed_1": ("a", "")}, "a"),
        ({"_committed_1": ("a", ""), "_committed_2": ("b", "")}, "ab"),
        ({"_committed_1": ("a", ""), "_committed_2": ("bc", "a")}, "bc"),
        ({"_started_1": None, "_started_2": None}, None),
        ({"_started_2": None, "_committed_2": None}, None),
    ],
    ids=["no marks", "failed", "running", "failed task", "replaced", "none", "damaged"],
)
def test_only_files_that_databricks_committed_are_released(rng, marks, released, part):
    """Job 1 wrote the file a, and job 2 the files b and c."""
    (folder := Path("events", part)).mkdir(parents=True)
    jobs = {"a": 1, "b": 2, "c": 2}
    names = {
        each: f"part-00000-tid-{job}-{each}-1-c000.snappy.parquet" for each, job in jobs.items()
    }
    for each, name in names.items():
        table = pa.table({"file": [each] * 9, "x": rng.random(9), "y": rng.random(9)})
        pq.write_table(table, folder / name)
    for mark, lists in marks.items():
        added, removed = ([names[each] for each in some] for some in lists or ("", ""))
        (folder / mark).write_text(
            json.dumps({"added": added, "removed": removed}) if lists else ""
        )
    for source in "events", f"{folder}/*.parquet":
        if released is None:
            with pytest.raises(fa.InputError):
                fa.release_table(source, **USUAL)
        else:
            table = fa.release_table(source, **USUAL).table
            assert sorted(table["file"].to_pylist()) == sorted(released * 9)
