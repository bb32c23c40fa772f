"""Inputs are often sorted by their label, so neither a row's place nor a seed may tell."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastagg as fa

N, K = 600, 10
BLIND = ["random", "projection", "kmeans", "whitened", "condition", "variance"]


@pytest.fixture
def X(rng):
    """Six different rows, a hundred times each."""
    return rng.integers(0, [2, 3], (N, 2)).astype(float)


def share_of_place(bags, ties=None):
    """How much of the variance of the rows' places, among rows that tie, their bags explain."""
    places = pd.Series(np.arange(N, dtype=float))
    if ties is not None:
        places -= places.groupby(ties).transform("mean")
    return places.groupby(bags.ids).transform("mean").var() / places.var()  # Chance gives 1 / K.


@pytest.mark.parametrize("form", ["dense", "sparse", "frame", "within", "one column"])
@pytest.mark.parametrize("strategy", BLIND)
def test_rows_that_tie_are_bagged_at_random(X, strategy, form):
    X = {"sparse": sparse.csr_array(X), "frame": pd.DataFrame(X), "one column": X[:, :1]}.get(
        form, X
    )
    within = np.arange(N) % 2 if form == "within" else None
    bags = fa.make_bags(X, min_size=K, strategy=strategy, within=within, effort="fast", rng=1)
    assert share_of_place(bags) < 0.25
    assert within is None or pd.Series(within).groupby(bags.ids).nunique().max() == 1


@pytest.mark.parametrize("strategy", ["projection", "kmeans", "whitened"])
def test_a_few_ties_among_continuous_rows_are_bagged_at_random(rng, strategy):
    X = rng.normal(size=(4000, 2))
    X[(tied := np.arange(0, 4000, 25))] = 0.0
    ids = fa.make_bags(X, min_size=K, strategy=strategy, effort="fast", rng=1).ids
    assert pd.Series(tied).groupby(ids[tied]).std().median() > 800  # Chance gives 1,100.


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.parametrize("strategy", ["labels", "superbags", "joint"])
def test_labels_that_tie_are_bagged_at_random(X, strategy, is_private):
    y = np.arange(N) >= N // 2
    y = fa.privatize(y, fa.Privacy(1, binary=True)) if is_private else y * 1.0
    bags = fa.make_bags(X, y, min_size=K, strategy=strategy, effort="fast", rng=1)
    assert share_of_place(bags, np.asarray(y)) < 0.25


@pytest.mark.parametrize("privacy", [None, fa.Privacy(1, (0, 1))])
def test_priorboost_bags_ties_at_random(X, privacy):
    y = np.linspace(0, 1, N)
    released = fa.priorboost(X, y, min_size=K, rounds=3, privacy=privacy, rng=1)
    assert share_of_place(released.bags) < 0.25


def test_a_seed_still_repeats_the_bags(X):
    first, again, other = (fa.make_bags(X, min_size=K, rng=seed).ids for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.fixture
def rows(rng):
    return pd.DataFrame({"id": np.arange(N), "x": rng.normal(size=N), "y": rng.normal(size=N)})


def test_a_seed_repeats_the_bags_of_pick_but_not_its_draw(rows):
    first, again = (fa.pick(rows, min_size=K, id="id", drop="y", seed=42) for _ in range(2))
    bags = [set(each.table.groupby("bag").id.apply(frozenset)) for each in (first, again)]
    assert bags[0] == bags[1]
    assert first.ask.id.isin(again.ask.id).mean() < 0.4


@pytest.mark.parametrize(
    ("options", "question", "published"),
    [({}, "row_id", []), ({"id": "id"}, "id", []), ({"id": "id", "ignore": "id"}, "id", ["id"])],
)
def test_questions_keep_their_id_and_the_release_does_not(rows, options, question, published):
    plan = fa.pick(rows.drop(columns="y"), min_size=K, **options)
    answers = plan.ask.merge(rows)[[question, "y"]]
    table = fa.join(plan, answers, label="y").table
    assert list(table) == [*published, "x", "bag", "bag_label"]
    assert table.index.equals(pd.RangeIndex(N))
    truth = table.merge(rows)
    assert (truth.y == truth.bag_label).groupby(truth.bag).sum().tolist() == [1] * len(plan.ask)
    assert abs(np.corrcoef(truth.id, np.arange(N))[0, 1]) < 0.3


@pytest.mark.parametrize("case", ["feature", "renamed", "capitals", "within", "renamed text"])
def test_join_refuses_bags_that_were_made_from_the_label(rows, case):
    if case in ("within", "renamed text"):
        rows["y"] = np.where(rows.y > 0, "yes", "no")
    plan = fa.pick(
        rows, min_size=K, **({"within": "y", "features": "x"} if case == "within" else {})
    )
    label = {"renamed": "answer", "renamed text": "answer", "capitals": "Y"}.get(case, "y")
    with pytest.raises(fa.InputError, match='"y"'):
        fa.join(plan, plan.ask.rename(columns={"y": label}), label=label)


def test_join_takes_a_label_that_pick_only_carried_and_leaves_it_behind(cli, rows):
    rows.to_csv("in.csv", index=False)
    cli("pick in.csv -k 10 --id id --ignore y -o ask.csv --plan plan.parquet")
    cli("join plan.parquet ask.csv --label y -o out.csv")
    assert list(pd.read_csv("out.csv")) == ["x", "bag", "bag_label"]
