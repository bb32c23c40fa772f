"""Totals as agencies publish them: means, codes, footnote marks, extra lines and notes."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastagg as fa
from tests.tables.test_totals import fitted, parameters, towns


@pytest.fixture
def case(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, totals = towns(rng)
    return rows, totals, pytest.approx(parameters(fitted(rows, totals)[0]), abs=1e-7)


def with_cells(totals, cell, lines=(7,)):
    totals = totals.astype({"buyers": object})
    totals.loc[list(lines), "buyers"] = cell
    totals.to_csv("totals.csv", index=False)
    return "totals.csv"


def incomes(rng, sizes=(20, 60)):
    """Income is 1000 + 50 x."""
    rows = towns(rng, sizes=sizes)[0]
    return rows, (1000 + 50 * rows.x).groupby(rows.zip)


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("mean", "mean_income"),
        ("mean", "AvgIncome"),
        ("mean", "Total income per head"),
        ("sum", "income"),
        ("sum", "means_tested_income"),
    ],
)
def test_what_is_plain_is_guessed(rng, how, name):
    rows, groups = incomes(rng)
    model, told = fitted(rows, groups.agg(how).rename(name), total=name, count=None)
    assert parameters(model) == pytest.approx([1000, 50])
    assert f"as {how}s" in told["totals-read"]


@pytest.mark.parametrize(
    ("name", "sizes", "scale", "digits"),
    [
        ("income", (20, 60), 1, 2),
        ("income", (30, 31), 1, 0),
        ("total_income", (20, 60), 1, 0),
        ("median_income", (20, 60), 1, 0),
        ("Crude Rate", (20, 60), 1, 1),
        ("age", (60, 200), 0.04, 0),
        ("pct", (20, 60), 0.0005, 3),
    ],
)
def test_what_is_not_plain_is_asked(rng, name, sizes, scale, digits):
    rows, groups = incomes(rng, sizes)
    means = (groups.mean() * scale).round(digits).rename(name)
    with pytest.raises(fa.InputError, match="total_is="):
        fitted(rows, means, total=name, count=None)
    model = fitted(rows, means, total=name, count=None, total_is="mean")[0]
    assert parameters(model) / scale == pytest.approx([1000, 50], rel=0.1)


@pytest.mark.parametrize(("cell", "lines"), [(99, [7]), (2.5, [7]), (-1, range(7, 37))])
def test_an_impossible_total_is_named(case, cell, lines):
    rows, totals, _ = case
    with pytest.raises(fa.InputError, match=r'group "(7" on line 9|10" on line 12)'):
        fitted(rows, with_cells(totals, cell, lines))
    assert fitted(rows, "totals.csv", family="gaussian", total_is="sum")[0].family == "gaussian"


@pytest.mark.parametrize(("name", "scale"), [("share", 1), ("pct", 100)])
def test_an_impossible_share_is_named(case, name, scale):
    rows, totals, _ = case
    totals[name] = scale * (totals.buyers / totals.people).mask(totals.zip == 7, 1.2)
    with pytest.raises(fa.InputError, match='group "7"'):
        fitted(rows, totals, total=name)


@pytest.mark.parametrize("kind", ["csv", "grouped", "parquet", "frame"])
def test_a_code_is_refused_until_it_is_named(case, kind):
    rows, totals, _ = case
    given = coded = totals.assign(buyers=totals.buyers.mask(totals.zip < 3, -999_999))
    if kind == "parquet":
        coded.to_parquet(given := "totals.parquet")
    elif kind != "frame":
        given = with_cells(totals, "-999,999.0" if kind == "grouped" else -999_999, range(3))
    with pytest.raises(fa.InputError, match=r"missing=.?-999999"):
        fitted(rows, given)
    wanted = parameters(fitted(rows, totals[3:])[0])
    assert parameters(fitted(rows, given, missing="-999999")[0]) == pytest.approx(wanted)


def test_footnote_marks_are_dropped(case):
    rows, totals, wanted = case
    marks = [" p", "p", " bep", "*", " **", " (r)", " [x]", "†", " [note 3]", "[2]", " E", " (p)*"]
    marked = (totals.buyers * 1001).map("{:,}".format) + np.resize(marks, 60).astype(object)
    people = (totals.people * 1001).map("{:,} (Unreliable)".format)
    model = fitted(rows, totals.assign(buyers=marked, people=people))[0]
    assert parameters(model) == wanted
    for cell in "<5*", "<5 (r)", "0-4 p":
        marked = parameters(fitted(rows, with_cells(totals, cell))[0])
        plain = parameters(fitted(rows, with_cells(totals, re.match(r".*\d", cell)[0]))[0])
        assert marked == pytest.approx(plain)


@pytest.mark.parametrize(
    "cell",
    ["12 k", "3 M", "3m", "3b", "3 B", "3 bn", "3 cr", "3 (k)", "3 [m]", "3 (2)", "4 sep", "5-"],
)
def test_other_letters_are_not_dropped(rng, cell):
    rows, totals = towns(rng, 10)
    totals["buyers"] = totals.buyers.astype(str).mask(totals.zip == 7, cell)
    with pytest.raises(fa.InputError, match=re.escape(f'"{cell}"')):
        fitted(rows, totals)


def test_lines_of_no_group_may_hold_anything(case):
    rows, totals, wanted = case
    header, body = totals.to_csv(index=False).split("\n", 1)
    others = 'Area,% aged 18 to 24,All 2020\nAbroad,"1,234",-999999\n'
    Path("totals.csv").write_text(f"{header}\n{others}{body}")
    model, told = fitted(rows, "totals.csv")
    assert (parameters(model), "2 lines" in told["lines-left-out"]) == (wanted, True)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_an_export_with_a_column_of_notes_a_total_and_notes_below(case, delimiter):
    rows, totals, wanted = case
    lines = ['"Notes"|"Zip"|Buyers|People|Crude Rate']
    lines += [
        f'|"{each.zip:02}"|{each.buyers}|{each.people}|Unreliable' for each in totals.itertuples()
    ]
    lines += [f'"Total"||{totals.buyers.sum()}|{totals.people.sum()}|12.5', '"---"']
    lines += ['"Dataset: Made up, 1999-2020"', '"Group By: Zip; Year"', '"---"', "Caveats:"] * 30
    Path("totals.txt").write_text("\r\n".join(lines).replace("|", delimiter), newline="")
    model, told = fitted(rows, "totals.txt")
    assert (parameters(model), "121 lines" in told["notes-skipped"]) == (wanted, True)
