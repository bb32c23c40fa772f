"""Fits and predictions that are allowed, but not in silence."""

import json

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from tests.notices import allowing, only_notice


@pytest.fixture
def table(rng):
    x, z = rng.normal(size=(2, 400))
    kind = rng.choice(["a", "b", ""], 400)
    return pd.DataFrame({"x": x, "z": np.where(z > 1, np.nan, z), "kind": kind, "y": x + z})


def test_few_bags_are_a_caution_until_ridge_shrinks_the_fit(rng):
    X = rng.normal(size=(200, 29))
    released = fa.release(X[:, 0], fa.Bags.from_ids(np.arange(200) // 5))
    with only_notice("few-bags", "40 bags for 30"):
        fa.fit(X, released, alpha=0)
    fa.fit(X, released, alpha=1)
    fa.fit(X, released, loss="instance", alpha=0)
    fa.fit(X[:, :18], released)


@allowing("label-in-columns")
def test_all_that_is_new_makes_one_notice(table, cli):
    model = fa.fit_table(fa.release_table(table, label="y", min_size=4, publish="x,z,kind"))
    odd = table.assign(x=table.x * 100, z=np.nan, kind="c")
    with only_notice("unfamiliar-rows", '"kind": "c"', '"z"', '"x"') as caught:
        model.predict(odd)
    assert len(caught) == 1
    model.save("model.json")
    odd.to_csv("odd.csv", index=False)
    assert str(caught[0].message) in cli("predict model.json odd.csv -o out.csv").stderr


@allowing("label-in-columns")
def test_gaps_that_training_had_are_no_surprise(table):
    model = fa.fit_table(fa.release_table(table, label="y", min_size=4, publish="x,z,kind"))
    model.predict(table[:0])
    model.predict(table[:1].assign(z=np.nan, kind=""))
    with only_notice("unfamiliar-rows", 'empty in "kind"'):
        model.predict(table.assign(kind=""))


@pytest.mark.parametrize("n_rows", [100, 50_000])
def test_an_array_model_keeps_its_ranges(rng, cli, n_rows):
    X = pd.DataFrame({"tail": rng.pareto(1, n_rows), "x": rng.random(n_rows)})
    fa.fit(X, fa.release(X.x, fa.Bags.from_ids(np.arange(n_rows) // 4))).save("model.json")
    model = fa.Model.load("model.json")
    model.predict(X.assign(x=X.x + 2))
    with only_notice("unfamiliar-rows", '"x"'):
        model.predict(X.assign(x=X.x - 5))
    X.assign(x=X.x - 5).to_csv("far.csv", index=False)
    told = json.loads(cli("predict model.json far.csv -o out.csv --json").stdout)
    assert told["notice_codes"] == ["unfamiliar-rows"]
    assert '"x"' in told["notices"][0]


def test_compare_can_treat_any_two_values_as_0_and_1(table):
    options = {"label": "y", "min_sizes": 4, "strategies": "random", "repeats": 1, "rng": 0}
    plain, moved = (table.assign(y=np.where(table.y > 0, *pair)) for pair in ((1, 0), (5, -3)))
    plain, chances = fa.compare_table(plain, **options), options | {"family": "binomial"}
    result = fa.compare_table(moved, **chances)
    assert plain.family == "binomial"
    assert [row["score"] for row in result.rows] == [row["score"] for row in plain.rows]
    assert fa.compare_table(moved, **options).family == "gaussian"
    assert "positive" in str(fa.compare_table(moved, epsilons=[4], bounds=(-3, 5), **chances))
