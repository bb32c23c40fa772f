"""The flags for a job that nobody watches."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

import fastagg as fa
from tests.notices import allowing

RELEASE = "release in.csv --label spend -k 5 -o out.csv"
PRIVATE = "--epsilon 1 --bounds 0 200"


@pytest.fixture(autouse=True)
def table(cli, people):
    people.to_csv("in.csv", index=False)


def told(cli, line, code=0):
    document = json.loads(cli(line, "--json", code=code).stdout, parse_constant=pytest.fail)
    assert (document["command"], document["exit_code"]) == (line.split()[0], code)
    return document


def test_each_command_gives_one_document(cli):
    document = told(cli, RELEASE)
    assert document["result"]["manifest"] == json.loads(Path("out.csv.manifest.json").read_text())
    assert document["notice_codes"][0] == "ids-withheld"
    assert "--ignore" in document["notices"][0]
    assert document["text"].startswith("Wrote out.csv")
    assert told(cli, "fit out.csv -o m.json")["result"]["n_rows"] == 600
    assert told(cli, "predict m.json in.csv -o p.csv")["result"]["output"] == "p.csv"
    assert told(cli, "audit out.csv --original in.csv")["result"]["disclosure"]["n_rows"] == 600
    picked = told(cli, "pick in.csv -k 5 --drop spend -o ask.csv --plan plan.parquet")
    ask = pd.read_csv("ask.csv")
    assert picked["result"]["n_asked"] == len(ask)
    ask.assign(y=range(len(ask))).to_csv("ask.csv", index=False)
    assert told(cli, "join plan.parquet ask.csv --label y -o j.csv")["result"]["manifest"]
    compared = told(cli, "compare --rows 400 -k 5 --strategies random --repeats 2")
    assert "rows" not in compared
    assert {row["strategy"] for row in compared["result"]["rows"]} == {"random"}


def test_failures_give_a_document_too(cli):
    assert "--label" in told(cli, RELEASE.replace("spend", "spent"), 2)["error"]
    assert "--nonsense" in told(cli, f"{RELEASE} --nonsense", 2)["error"]
    assert "standard output" in told(cli, "predict m.json in.csv -o -", 2)["error"]
    assert told(cli, f"{RELEASE} --strict", 1)["notice_codes"] == ["ids-withheld"]
    cli(RELEASE)
    Path("out.csv").write_text("bag,bag_label\n")
    assert told(cli, "audit out.csv", 1)["result"]["violations"]


def test_strict_writes_nothing_after_a_notice(cli, people):
    for flags in "", PRIVATE:
        cli(f"{RELEASE} --strict {flags}", code=1)
    people.assign(copy=people.spend).to_csv("late.csv", index=False)
    cli(f"{RELEASE} --strict --drop id".replace("in.csv", "late.csv"), code=2)
    assert sorted(os.listdir()) == ["in.csv", "late.csv"]
    cli(f"{RELEASE} --strict --publish city,income")
    cli("fit out.csv -o m.json")
    assert len(cli("predict m.json in.csv -o - --strict").stdout.splitlines()) == 601
    people.assign(city="Lima").to_csv("new.csv", index=False)
    assert not cli("predict m.json new.csv -o - --strict", code=1).stdout


@pytest.mark.parametrize(
    ("text", "flags", "code"),
    [
        ("y,x\n" + "no,1\nno,2\nno,4\n" * 9, "--positive yes", "positive-unmatched"),
        ("y,x\n" + "é,1\nno,2\nno,4\n" * 9, "--positive no", "encoding-guessed"),
        ("y,x\n" + "a,1\nno,2\nno,4\n" * 9 + "Total,3\n", "--positive no", "total-row"),
        (
            "y,x\n" + "".join(f"{n / 7},{n / 7}\n" for n in range(300)),
            "--bounds 0 50 --publish x",
            "label-in-columns",
        ),
    ],
    ids=["no positive", "encoding", "total", "disguise"],
)
def test_labels_cannot_fail_a_strict_private_release(cli, text, flags, code):
    Path("in.csv").write_bytes(text.encode("cp1252"))
    line = f"release in.csv --label y -k 5 -o out.csv --strict --epsilon 1 {flags}"
    assert code in told(cli, line)["notice_codes"]
    assert Path("out.csv").exists()


def test_an_ambiguous_private_number_is_not_guessed(cli):
    Path("in.csv").write_text("y;x\n" + "1,234;1\n1,234;2\n1,234;4\n" * 9)
    line = "release in.csv --label y -k 5 -o out.csv --strict --epsilon 1 --bounds 0 2"
    assert "--decimal" in told(cli, line, 2)["error"]
    assert not Path("out.csv").exists()
    cli(f"{line} --decimal ,")


def test_a_dry_run_tells_what_the_real_one_writes(cli):
    line = f"{RELEASE} {PRIVATE} --publish age,city --seed 1"
    dry = told(cli, f"{line} --dry-run")["result"]
    assert os.listdir() == ["in.csv"]
    assert set(dry) == {"output", "manifest", "withheld", "audit"}
    assert dry["withheld"] == ["id", "income", "member", "joined", "spend"]
    real = told(cli, line)["result"]["manifest"]
    for name in "columns", "features", "n_rows", "n_bags", "privacy":
        assert dry["manifest"][name] == real[name]
    assert list(pd.read_csv("out.csv")) == real["columns"] == ["age", "city", "bag", "bag_label"]


@pytest.mark.parametrize(
    "flags", ["--publish age,spend", "--publish age --drop age", "--publish age --features city"]
)
def test_publish_refuses_a_contradiction(cli, flags):
    assert "--publish" in cli(f"{RELEASE} {flags}", code=2).stderr


@allowing("unused-index")
@pytest.mark.parametrize(("publish", "index"), [(["income"], None), (["income", "id"], "id")])
def test_publish_covers_a_pandas_index(people, publish, index):
    frame = people.set_index(["id", "city"])
    table = fa.release_table(frame, label="spend", min_size=5, publish=publish).table
    assert (list(table), table.index.names) == (["income", "bag", "bag_label"], [index])


def test_an_unpublished_column_has_no_say_in_a_private_release(cli):
    """It may follow from the label, so its decimal mark must not settle another column's."""
    for refund in "1,5", "1.5":
        rows = "".join(f"{n % 7 + 1},234;{refund};{n % 2}\n" for n in range(30))
        Path("in.csv").write_text(f"x;refund;spend\n{rows}")
        assert "--decimal" in cli(f"{RELEASE} {PRIVATE} --publish x", code=2).stderr
