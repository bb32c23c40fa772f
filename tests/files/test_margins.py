"""What stands round the rows of a CSV file: notes, lines of totals, and floods of blanks."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from fastagg._io.read import opened_path
from fastagg._io.write import typed
from tests.notices import allowing, only_notice


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text):
    Path("in.csv").write_bytes(text.encode())
    with opened_path("in.csv") as source:
        return typed(source.whole().table).to_pydict()


def shops(n=40, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"shop": [f"A{n}" for n in range(n)], "visits": rng.poisson(20, n)})
    return table.assign(sales=(3 * table.visits + rng.normal(40, 10, n)).round(2))


def csv(table, **options):
    return table.to_csv(index=False, **options)


def total(table, name="Total"):
    return f"{name},{table.visits.sum()},{table.sales.sum():.2f}\n"


def cells(table):
    return table.to_dict("list")


NOTES = [
    '"---"\n"Dataset: Made up, 1999-2020"\n"Query Parameters:"\n"---"\nCaveats:\n"1. Few."\n',
    "Source: a survey\n",
    "Source: a survey, 2021, table 3",
    "Source: a survey,,\nLast updated: 01/02/2024,,\n",
    ",,\n,,\nData from database: Made up,,\nLast Updated: 06/01/2017,,\n" + ",,\n" * 70_000,
    "\nFigures are rounded, and may not add up, in places.\n",
    ',,\n"Figures are rounded, and so may not add up.",,\n',
    '\nNotes\n1,"Two\nlines"\n\n2,Provisional\n',
    "\nFlags in use\n:,not available\np,provisional\n",
    "* Provisional figures\n",
    "© Statistisches Amt 2024,,\n",
    "(40 rows)\n",
]


@pytest.mark.parametrize("notes", NOTES, ids=lambda notes: notes[:20])
@pytest.mark.parametrize(("n_rows", "ending"), [(2, "\n"), (40, "\r\n"), (12_000, "\n")])
def test_notes_are_passed_over(notes, n_rows, ending):
    table = shops(n_rows)
    with only_notice("notes-skipped", "notes"):
        assert read((csv(table) + notes).replace("\n", ending)) == cells(table)


@pytest.mark.parametrize(
    ("end", "line"),
    [
        ("A41", 42),
        ("A41\n", 42),
        ("\nA41", 43),
        ("\nA41,17", 43),
        ("The Corner Shop on the Hill", 42),
        ("A41,17\nSource: a survey\n", 42),
        ("A41\nSource: a survey\n", 42),
        ("Source: a survey\nA41,17,90.5\n", 42),
        ("---\nA41,17", 42),
        ("---\nA41,NA,NA\n", 42),
        ('"Source: a sur', 42),
        ('"A41,17,90.5\n\nSource: a survey\n', 42),
    ],
)
@allowing("notes-skipped")
def test_damage_is_not_taken_for_notes(end, line):
    with pytest.raises(fa.InputError, match=f"line {line} "):
        read(csv(shops()) + end)


def test_every_cut_of_the_rows_is_refused_or_loses_none():
    text = csv(shops(6).assign(shop=lambda t: "Shop number " + t.shop)).replace("\n", "\n\n")
    for end in range(text.index("A3"), len(text)):
        lines = text[:end].split("\n\n")
        if lines[-1].count(",") == 2 or not lines[-1]:
            assert len(read(text[:end])["shop"]) == len([*filter(None, lines)]) - 1
        else:
            with pytest.raises(fa.InputError, match="cut off"):
                read(text[:end])


@pytest.mark.parametrize(
    "end", ["Mary Ann,,\n", "\nMary Ann,,\n", "Source: web,3,4.5\n", '"x\n\nSource: y",3,4.5\n']
)
def test_a_sparse_or_odd_last_row_is_a_row(end):
    assert len(read(csv(shops()) + end)["shop"]) == 41


@pytest.mark.parametrize(
    "name", ["Total", "Grand total:", "SUM", "All", "All shops", "Insgesamt", "合计", "", "Europe"]
)
@pytest.mark.parametrize("is_first", [False, True])
def test_a_line_of_totals_is_left_out(name, is_first):
    table = shops()
    header, body = csv(table).split("\n", 1)
    body = total(table, name) + body if is_first else body + total(table, name)
    with only_notice("total-row", "left out 1 row", f"line {2 if is_first else 42}"):
        assert read(f"{header}\n{body}") == cells(table)


@pytest.mark.parametrize("name", ["Subtotal", "East Total", ""])
@pytest.mark.parametrize("is_above", [False, True])
def test_subtotals_are_left_out(name, is_above):
    table = shops()
    lines = [
        [csv(part, header=False), total(part, name)][:: -1 if is_above else 1]
        for part in (table[:3], table[3:4], table[4:20], table[20:22], table[22:])
    ]
    text = "shop,visits,sales\n" + "".join(map("".join, lines)) + total(table)
    with only_notice("total-row", "left out 6 rows"):
        assert read(text) == cells(table)


def test_a_level_that_sums_the_other_levels():
    men, women = shops(seed=1).assign(sex="M"), shops(seed=2).assign(sex="F")
    both = men.assign(sex="Total", visits=men.visits + women.visits, sales=men.sales + women.sales)
    with only_notice("total-row", "left out 40 rows"):
        assert read(csv(pd.concat([both, men, women]))) == cells(pd.concat([men, women]))


def test_a_total_in_a_column_of_numbers_with_grouping_and_a_mean():
    table = shops(90).assign(shop=range(1900, 1990))
    line = f"Total;{table.visits.sum():,};".replace(",", ".") + "99,5\n"
    with only_notice("total-row", "left out"):
        assert read(csv(table, sep=";", decimal=",") + line) == cells(table)


@pytest.mark.parametrize("seed", range(8))
def test_harmless_rows_called_total_stay(seed):
    table, rng = shops(60, seed), np.random.default_rng(seed)
    table["visits"] = rng.integers(0, 3, 60)
    table.loc[rng.random(60) < [0.03, 0.3][seed % 2], "shop"] = ["Total", "All"][seed % 2]
    table.loc[0, "shop"], table.loc[59, "shop"] = "Total", "Total Wine"
    assert read(csv(table)) == cells(table)
    with only_notice("total-row", "left out 1 row"):
        assert read(csv(table) + total(table, "Grand total")) == cells(table)


def test_a_total_that_does_not_add_up_is_refused():
    with pytest.raises(fa.InputError, match=r"line 32 .* not the sum"):
        read(csv(shops()[:30]) + total(shops()))


@allowing("total-row")
def test_errors_name_the_lines_of_the_file():
    table = shops().astype({"visits": object})
    text = csv(table[:20]) + total(table[:20]) + "B,oops,1\n" + csv(table[20:], header=False)
    Path("in.csv").write_text(text)
    with pytest.raises(fa.InputError, match='"oops" on line 23'):
        fa.release_table("in.csv", label="sales", min_size=5, drop="shop")


@allowing("total-row")
def test_true_labels_do_not_decide_which_rows_are_released():
    table = shops()
    private = {"label": "sales", "min_size": 5, "epsilon": 1, "bounds": (0, 1e4), "drop": ()}

    def n_released(line):
        Path("in.csv").write_text(csv(table.assign(shop=["a", "b"] * 20)) + line)
        return fa.release_table("in.csv", **private).manifest["n_rows"]

    for label in table.sales.sum(), 90:
        assert n_released(f"Total,{table.visits.sum()},{label}\n") == 40
        assert n_released(f"Total,20,{label}\n") == 41
        with pytest.raises(fa.InputError, match=r"line 42 .* private label"):
            n_released(f"Total,,{label}\n")


@pytest.mark.usefixtures("quiet")
def test_an_audit_leaves_the_total_out_too_and_predict_keeps_it(cli):
    Path("in.csv").write_text(csv(shops()) + total(shops()) + "\nSource: a survey\n")
    cli("release in.csv --label sales -k 5 -o out.csv")
    cli("audit out.csv --original in.csv")
    cli("fit out.csv -o m.json")
    predicted = pd.read_csv(io.StringIO(cli("predict m.json in.csv -o -").stdout))
    assert (len(pd.read_csv("out.csv")), len(predicted)) == (40, 41)


@pytest.mark.parametrize("names", [[" a", "b "], ["a\xa0", "\ta"], ["a", " a"], [' "a"', " =b"]])
@allowing("label-in-columns")
def test_outer_spaces_of_names_survive_a_csv_release(rng, names):
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=names)
    table["y"] = table.to_numpy() @ [3, 1]
    fa.release_table(table, label="y", min_size=5, publish=names).save("out.csv")
    model = fa.fit_table("out.csv")
    assert (model.feature_names, model.coef) == ((*names,), pytest.approx([3, 1]))


@pytest.mark.parametrize(("width", "limit"), [(4100, "4,000"), (20_001, "20,000")])
def test_too_many_columns_are_refused_by_the_first_rows(rng, width, limit):
    header = ",".join([*(f"x{column}" for column in range(width)), "y"])
    np.savetxt("in.csv", rng.integers(0, 5, (8, width + 1)), "%d", ",", header=header, comments="")
    with pytest.raises(fa.InputError, match=limit):
        fa.release_table("in.csv", label="y", min_size=2)


@pytest.mark.parametrize("blank", [b"\n", b"\r", b" ,,\r\n", "\n".encode("utf-16-le")])
def test_a_flood_of_blank_lines_is_refused_before_it_is_unpacked(blank):
    Path("in.csv.gz").write_bytes(gzip.compress(blank * 2**21, 1) * 3 + b"never reached")
    with pytest.raises(fa.InputError, match="blank lines"):
        fa.release_table("in.csv.gz", label="y", min_size=2)


def test_batches_of_long_cells_are_small():
    Path("in.csv").write_text("text,x\n" + f"{'a' * 10**6},1\n" * 20)
    with opened_path("in.csv", room=0) as source:
        assert max(table.nbytes for table in source.tables) < 6e6
