"""A person as the unit of the guarantee, and budgets."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from fastagg._io.manifest import Manifest
from fastagg._labels.privacy import for_each_row
from tests.notices import allowing, allowing_everywhere, notice

usual_notices = allowing_everywhere("ids-withheld", "few-persons")
PERSONS = {"label": "y", "min_size": 4, "person": "user", "max_rows": 3}


@pytest.fixture
def visits(rng):
    frame = pd.DataFrame({"id": np.arange(400), "user": rng.geometric(0.02, 400)})
    return frame.assign(x=rng.normal(size=400), y=rng.integers(0, 2, 400))


@pytest.mark.parametrize(("epsilon", "rows"), [(0.5, 2), (1, 5), (6, 3), (900, 2)])
def test_delta_for_a_person(epsilon, rows):
    row = for_each_row(fa.Privacy(epsilon, (0, 1), 1e-6), rows)
    delta = sum(row.delta * math.exp(step * row.epsilon) for step in range(rows))
    assert (rows * row.epsilon, delta) == pytest.approx((epsilon, 1e-6), rel=1e-12, abs=0)


@allowing("order-published")
def test_a_persons_epsilon_by_enumeration():
    """Each person has two bags of one row. All their outcomes are counted, for all their labels."""
    n, labels = 20_000, np.array(list(product([0, 1], repeat=2)))
    y = np.repeat(labels, n, axis=0).ravel()
    table = pd.DataFrame({"user": np.arange(8 * n) // 2, "y": y})
    options = {
        "min_size": 1,
        "max_rows": 2,
        "mode": "mir",
        "strategy": "random",
        "positive": 1,
        "drop": "user",
    }
    released = fa.release_table(table, **PERSONS | options, epsilon=1, keep_order=True)
    outcomes = (released.table.bag_label.to_numpy() > 0.5).reshape(4, n, 2) @ [2, 1]
    chances = np.array([np.bincount(each) / n for each in outcomes])
    assert released.table.bag_label.nunique() == 2
    assert np.log(chances.max(axis=0) / chances.min(axis=0)) == pytest.approx([1] * 4, abs=0.12)


@pytest.mark.parametrize("route", ["frame", "path", "ledger"])
def test_rows_above_the_cap_go_without_regard_to_labels_or_order(visits, tmp_path, route):
    def kept(frame, name):
        frame.to_csv(path := tmp_path / "in.csv", index=False)
        more = {"ignore": "id"}
        if route == "ledger":
            fa.create_ledger(tmp_path / name)
            more |= {"ledger": tmp_path / name, "key": "id"}
        table = path if route == "path" else frame
        released = fa.release_table(table, **PERSONS, **more, epsilon=1, bounds=(0, 1), seed=3)
        found = pd.DataFrame({name: np.array(released.table[name]) for name in ("id", "user")})
        assert (found.user.to_numpy() == visits.user[found.id]).all()
        assert found.user.value_counts().max() == 3
        assert released.manifest["left_out"] == {"above max rows": 400 - len(found)}
        return sorted(found.id)

    first = kept(visits, "one")
    assert len(first) == visits.user.value_counts().clip(upper=3).sum()
    assert kept(visits.assign(y=1 - visits.y).sort_values("y"), "two") == first


@pytest.mark.parametrize("by", ["person", "key"])
def test_twins_are_chosen_by_chance_and_not_by_place(tmp_path, by):
    table = pd.DataFrame({"user": np.tile(np.arange(2000), 2), "y": np.repeat([0.0, 1.0], 2000)})
    fa.create_ledger(tmp_path / "book")
    more = {"max_rows": 1} if by == "person" else {"ledger": tmp_path / "book"}
    more |= {by: "user", "epsilon": 50, "bounds": (0, 1), "strategy": "random", "seed": 0}
    released = fa.release_table(table, label="y", min_size=4, **more)
    assert released.table.bag_label.mean() == pytest.approx(0.5, abs=0.06)


def test_the_unit_is_stated(visits, cli):
    visits.to_csv("in.csv", index=False)
    line = "release in.csv --label y -k 4 --epsilon 3 --bounds 0 1 -o out.csv"
    assert "for a person of up to 3 rows" in cli(f"{line} --person user --max-rows 3").stdout
    manifest, audit = fa.TableRelease.load("out.csv").manifest, fa.audit_table("out.csv", "in.csv")
    assert (manifest["version"], manifest["privacy"]["unit"]) == (2, "person")
    assert (audit.unit, audit.max_rows, audit.privacy.epsilon) == ("person", 3, 3)
    assert Manifest.of(manifest).guarantee.epsilon == 1
    assert "guarantee: a person" in cli("audit out.csv").stdout
    released = fa.TableRelease.load("out.csv")
    released.manifest["privacy"]["max_rows"] = 2
    assert fa.audit_table(released).violations == ("a person has more than 2 rows",)
    cli(f"{line} --allow repeated-persons --overwrite")
    assert "guarantee: a row" in cli("audit out.csv").stdout


def test_the_owner_hears_of_bags_with_few_persons(visits):
    visits = visits.drop(columns="id")
    with notice("few-persons", "4 persons") as heard:
        released = fa.release_table(
            visits.assign(x=visits.user % 50), **PERSONS, allow="exact-labels"
        )
    persons = released.table.groupby("bag").user.nunique()
    assert str(heard[-1].message).startswith(f"{(persons < 4).sum()} of {len(persons)} bags")


def test_a_budget_caps_each_persons_total(visits, cli):
    cli("ledger book --create")
    line = "release in.csv --label y -k 4 --ledger book --key id --person user --max-rows 3"
    line += " --epsilon 0.1 --bounds 0 1 --budget 0.3 --ignore user --json"

    def night(day, users, code=0, flags=""):
        rows = visits[: len(users)].assign(id=np.arange(len(users)) + 1000 * day, user=users)
        rows.to_csv("in.csv", index=False)
        return json.loads(cli(f"{line} {flags} -o {day}.csv", code=code).stdout)

    for day in range(3):
        night(day, np.arange(100) // 5)
    assert "Nothing new" in night(2, np.arange(100) // 5)["text"]  # Though rows were left out.
    assert night(3, np.arange(30))["result"]["manifest"]["left_out"] == {"over budget": 20}
    assert sorted(pd.read_csv("3.csv").user) == list(range(20, 30))
    for flags in "", "--dry-run":
        assert "budget of 0.3 is spent" in night(4, np.arange(22), 3, flags)["error"]
    spent = json.loads(cli("ledger book --json").stdout)["result"]["epsilon_spent"]
    assert spent == pytest.approx({"person": 0.3, "row": 0.1 / 3})


def test_a_budget_caps_each_rows_total_over_labels(visits, tmp_path):
    def release(label, rows, **more):
        table = rows.rename(columns={"y": label})
        usual = {"label": label, "min_size": 4, "ledger": tmp_path / "book", "key": "id"}
        usual["allow"] = ["new-label", "exact-labels", "repeated-persons"]
        (released := fa.release_table(table, **usual, **more)).save(tmp_path / f"{label}.csv")
        return released.manifest

    fa.create_ledger(tmp_path / "book")
    noise = {"epsilon": 1, "bounds": (0, 1), "budget": 2.5}
    release("bare", visits[:10])
    assert release("a", visits[:100], **noise)["left_out"] == {"over budget": 10}
    release("b", visits[50:100], **noise)
    assert release("c", visits[:200], **noise)["left_out"] == {"over budget": 60}
    with pytest.raises(fa.BudgetError):
        release("d", visits[:100], **noise)
    with pytest.raises(fa.InputError, match="no person's total is known"):
        release("e", visits, person="user", max_rows=1, **noise)


def test_a_release_of_version_2():
    audit = fa.audit_table(Path(__file__).parents[1] / "formats" / "release-2-persons.csv")
    assert (audit.unit, audit.max_rows, audit.violations) == ("person", 1, ())
