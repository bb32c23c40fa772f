"""Each Python name that a command calls gives what that command gives."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import fastagg as fa

pytestmark = pytest.mark.usefixtures("quiet")
RELEASE = "release in.csv --label spend -k 5 --seed 1 --drop id"
USUAL = {"label": "spend", "min_size": 5, "seed": 1, "drop": "id"}


@pytest.fixture
def result(cli, people):
    people.to_csv("in.csv", index=False)
    return lambda line: json.loads(cli(line, "--json").stdout)["result"]


def as_json(value):
    return json.loads(json.dumps(value))


def same_bytes(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def test_output_and_audit(result):
    told = result(f"{RELEASE} -o command.csv")
    released = fa.release_table("in.csv", **USUAL, output="python.csv")
    assert same_bytes("python.csv", "command.csv")
    stored = json.loads(Path("python.csv.manifest.json").read_text())
    assert released.manifest == stored == told["manifest"] | {"release_id": stored["release_id"]}
    assert as_json(asdict(released.audit)) == told["audit"]
    assert released.audit.n_rows == len(released.table) == 600


def test_overwrite(result, cli):
    for name in "command.csv", "python.csv":
        Path(name).write_text("my,own\n1,2\n")
    cli(f"{RELEASE} -o command.csv", code=2)
    with pytest.raises(fa.InputError, match="overwrite"):
        fa.release_table("in.csv", **USUAL, output="python.csv")
    assert Path("python.csv").read_text() == "my,own\n1,2\n"
    result(f"{RELEASE} -o command.csv --overwrite")
    fa.release_table("in.csv", **USUAL, output="python.csv", overwrite=True)
    assert same_bytes("python.csv", "command.csv")


def test_dry_run(result):
    told = result(f"{RELEASE} -o out.csv --dry-run")
    dry = fa.release_table("in.csv", **USUAL, output="out.csv", dry_run=True)
    assert dry.manifest | {"release_id": None} == told["manifest"]
    assert (dry.table, list(dry.withheld)) == (None, told["withheld"])
    with pytest.raises(fa.InputError, match="dry run"):
        dry.save("out.csv")
    assert os.listdir() == ["in.csv"]


def test_a_dry_run_gives_its_audit(result):
    dry = fa.release_table("in.csv", **USUAL, dry_run=True)
    assert dry.audit == fa.release_table("in.csv", **USUAL).audit
    assert result(f"{RELEASE} -o out.csv --dry-run")["audit"] == as_json(asdict(dry.audit))


def test_a_ledger(result, cli):
    book = fa.create_ledger("python", budget=2)
    assert book.statement() == result("ledger command --create --budget 2")
    book.set_budget(3)
    assert book.statement() == result("ledger command --budget 3")
    drawn = fa.release_table("in.csv", **USUAL, ledger=book, key="id", epsilon=1, bounds=(0, 200))
    shutil.copytree("python", "copy")
    fa.Ledger("python").save("python.csv")
    assert result("ledger copy --save command.csv")["rows_released"] == 600
    assert same_bytes("python.csv", "command.csv")
    assert fa.TableRelease.load("python.csv").manifest["release_id"] == drawn.manifest["release_id"]
    assert (book.statement(), f"{book}\n") == (result("ledger python"), cli("ledger python").stdout)


def test_predict_and_score(result, people):
    result(f"{RELEASE} -o r.csv")
    result("fit r.csv -o m.json")
    result("predict m.json in.csv -o command.csv --column guess")
    assert fa.predict_table("m.json", "in.csv", output="python.csv", column="guess") is None
    assert same_bytes("python.csv", "command.csv")
    predicted = fa.predict_table(fa.Model.load("m.json"), people, column="guess")
    assert list(predicted) == [*people, "guess"]
    assert predicted.guess.to_numpy() == pytest.approx(pd.read_csv("command.csv").guess)
    score, told = fa.score_table("m.json", "r.csv"), result("score m.json r.csv")
    assert (float(score), list(score.interval)) == (told["score"], told["interval"])


def test_sample(cli):
    cli("demo --sample command.parquet")
    assert fa.sample_table().equals(pq.read_table("command.parquet"))
    fa.sample_table(output="python.parquet")
    assert same_bytes("python.parquet", "command.parquet")
