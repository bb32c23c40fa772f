"""Positive values, ambiguous numbers, and what the bounds clip."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from tests.notices import notice

STORED = Path(__file__).parents[1] / "formats" / "release-3-positives.csv"
ONE_BAG = "release in.tsv --label y -k 40 -o out.csv"


def write(labels, **others):
    """Forty rows, with these labels over and over."""
    columns = {"x": np.sin(np.arange(40)).round(2), "y": np.resize(labels, 40)}
    pd.DataFrame(columns | others).to_csv("in.tsv", sep="\t", index=False)


def mean():
    return pd.read_csv("out.csv").bag_label[0]


@pytest.mark.parametrize("noise", ["", "--epsilon 1e6"])
@pytest.mark.parametrize(
    ("labels", "positives", "share"),
    [
        (["yes", "Yes", " YES ", "yes.", "no"], ["yes"], 0.8),
        (["yes", "no", "yes..", "y.es", "yes sir"], [" YES. "], 0.2),
        ([">50K", ">50K.", "<=50K", "<=50K."], [">50k"], 0.5),
        (["ÉTÉ", "été", "hiver", "ete"], ["Été"], 0.5),
        (["won", "Paid", "lost", "open"], ["WON", "paid"], 0.5),
        (["won", "lost", "lost", "lost"], ["won", "Won.", "won"], 0.25),
        ([1, 2, 3, 4, 5], ["4", "5.0"], 0.4),
        (["True", "false", "TRUE", "False"], ["true."], 0.5),
    ],
)
def test_positive_values(cli, labels, positives, share, noise):
    write(labels)
    cli(f"{ONE_BAG} {noise}", *(word for each in positives for word in ("--positive", each)))
    assert mean() == pytest.approx(share, abs=1e-4)
    cli("audit out.csv --original in.tsv")


def test_a_mistyped_one_of_several_positive_values_is_refused(cli):
    write(["won", "paid", "lost"])
    assert "payed" in cli(f"{ONE_BAG} --positive won --positive payed", code=2).stderr


def test_each_label_has_its_own_positive_values(cli):
    write(["a", "b", "c", "d"], z=np.resize(["a", "b", "c", "d", "e"], 40))
    cli(f"{ONE_BAG} --label z --positive y=A --positive y=b --positive z=c")
    assert pd.read_csv("out.csv").filter(like="bag_label").iloc[0].tolist() == [0.5, 0.2]


@pytest.mark.parametrize(("positive", "version"), [("won", 1), (["won"], 1), (["won", "paid"], 3)])
def test_only_several_positive_values_need_version_3(positive, version):
    write(["won", "paid", "lost"])
    released = fa.release_table("in.tsv", label="y", min_size=40, positive=positive)
    assert released.manifest["version"] == version


def test_a_stored_release_of_several_positive_values_opens():
    """Never regenerate that file."""
    released = fa.TableRelease.load(STORED)
    assert (released.manifest["version"], released.manifest["label"]["positive"]) == (
        3,
        ["paid", "won"],
    )
    assert released.table["bag_label"].to_pylist() == [0.25] * 4 + [0.75] * 4
    assert not fa.audit_table(STORED).violations
    assert fa.fit_table(STORED).predict(pd.DataFrame({"x": [0.0, 1.0]})) == pytest.approx(
        [0.25, 0.75], abs=0.01
    )


@pytest.mark.parametrize("others", ["7", "1,234,567", "2,5"])
@pytest.mark.parametrize("cell", ["58,967", "-1,000"])
def test_an_ambiguous_private_number_is_never_guessed(cli, cell, others):
    write([cell, *[others] * 39], x=np.arange(40) % 3)
    assert '"y"' in cli(f"{ONE_BAG} --epsilon 1 --bounds 0 99000", code=2).stderr
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("cell", "flags", "value"),
    [
        ("58,967", "--thousands ,", 58_967),
        ("58,967", "--decimal ,", 58.967),
        ("58,96", "", 58.96),
        ("0,967", "", 0.967),
        ("58,967.5", "", 58_967.5),
        ("58.967", "", 58.967),
    ],
)
def test_a_private_number_with_one_reading_is_read(cli, cell, flags, value):
    write([cell], x=np.arange(40) % 3)
    cli(f"{ONE_BAG} --epsilon 1e6 --bounds 0 {2 * value} {flags}")
    assert mean() == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("limit", ["", "--memory-limit 200KB"])
def test_the_owner_alone_is_told_what_was_clipped(cli, rng, limit):
    rows = pd.DataFrame(
        {"x": rng.random(500), "y": rng.normal(size=500), "z": rng.gamma(1, 9, 500)}
    )
    rows.to_parquet("in.parquet")
    bounds = {"y": (-1, 2), "z": (0, 10)}
    line = "release in.parquet --label y --label z -k 10 --epsilon 1 --bounds -1 2"
    done = cli(f"{line} --bounds-of z=0,10 -o out.csv --json {limit or '--strict'}")
    told = json.loads(done.stdout)["result"]["audit"]["clipping"]
    assert [each["label"] for each in told] == ["y", "z"]
    for each, (name, (low, high)) in zip(told, bounds.items(), strict=True):
        moved = np.abs(rows[name] - np.clip(rows[name], low, high))
        assert (each["n_rows"], each["n_clipped"]) == (500, np.count_nonzero(moved))
        assert each["share_of_total"] == pytest.approx(moved.sum() / rows[name].abs().sum())
    assert "clip" not in Path("out.csv.manifest.json").read_text()


def test_clipping_is_a_notice_in_python(rng, recwarn):
    rows, options = pd.DataFrame({"x": rng.random(40), "y": rng.random(40)}), {"min_size": 5}
    fa.release_table(rows, label="y", epsilon=1, bounds=(0, 1), **options)
    assert not recwarn
    with notice("clipped"):
        fa.release_table(rows, label="y", epsilon=1, bounds=(0, 0.5), **options)


@pytest.mark.parametrize("noise", ["", "--epsilon 1 --bounds 0 9"])
@pytest.mark.parametrize("withheld", ["--publish x", "--drop line", "--key line"])
def test_an_unpublished_column_does_not_choose_the_decimal_mark(cli, withheld, noise):
    for book, start in enumerate(["10000", "1.000.0"]):
        write([1, 2, 4], x=["1.125", "2.750"] * 20, line=[f"{start}{n}" for n in range(10, 50)])
        fa.create_ledger(f"book{book}")
        ledger = f"--ledger book{book}" * ("key" in withheld)
        cli(f"{ONE_BAG} {withheld} {ledger} {noise} --overwrite")
        table = pd.read_csv("out.csv")
        assert (list(table), set(table.x)) == (["x", "bag", "bag_label"], {1.125, 2.75})


def test_join_and_compare_take_several_positive_values(cli):
    write(["won", "Paid", "lost"])
    cli("pick in.tsv -k 1 --ignore y -o ask.csv --plan plan.parquet")
    cli("join plan.parquet ask.csv --label y --positive won --positive paid -o out.csv")
    assert pd.read_csv("out.csv").bag_label.sum() == 27
    line = "compare in.tsv --label y -k 2 --strategies random --repeats 1 --positive"
    assert "payed" in cli(f"{line} payed --positive won", code=2).stderr


def test_bounds_are_not_repeated_by_position(cli):
    write([1, 2, 4], z=np.arange(40) % 7)
    line = f"{ONE_BAG} --label z --epsilon 1 --bounds 0 4"
    cli(f"{line} --bounds 0 7", code=2)
    cli(f"{line} --bounds-of z=0,7")
