"""Columns go by name, and rows that may be out of step are noticed."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastagg as fa
from fastagg.sklearn import AggregateRegressor

KINDS = [
    pd.DataFrame,
    pa.table,
    pa.RecordBatch.from_pandas,
    lambda frame: pl.DataFrame(frame.to_dict("list")),
    lambda frame: frame.to_records(index=False),
]
BAGS = fa.Bags.from_ids(np.arange(200) // 4)


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(200, 3)), columns=["u", "v", "w"])


@pytest.mark.parametrize("fitted", KINDS)
@pytest.mark.parametrize("given", KINDS)
def test_columns_are_found_by_name(X, fitted, given):
    model = fa.fit(fitted(X), fa.release(X.u - 2 * X.w, BAGS))
    shuffled = X.assign(more=1.0)[["w", "more", "u", "v"]]
    assert model.predict(given(shuffled)) == pytest.approx(X.u - 2 * X.w)
    with pytest.raises(fa.InputError, match='lacks or repeats "v"'):
        model.predict(given(shuffled.drop(columns="v")))


def test_integer_labels_are_names_too(X):
    numbered = pd.DataFrame(X.to_numpy())
    model = fa.fit(numbered, fa.release(X.u, BAGS))
    assert model.predict(numbered[[2, 0, 1]]) == pytest.approx(X.u)
    assert model.predict(X) == pytest.approx(X.u)


def test_a_series_of_coefficients_is_matched_by_name(X):
    named, plain = pd.Series({"w": 3.0, "u": 1.0, "v": 0.0}), [1, 0, 3]
    for call in (
        lambda coef: fa.expected_error(X, BAGS, mode="mir", loss="bag", sigma=1, coef=coef),
        lambda coef: fa.make_bags(X, min_size=4, strategy="projection", direction=coef).ids,
    ):
        assert np.array_equal(call(named), call(plain))


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, bags: fa.make_bags(X, y, min_size=4),
        lambda X, y, bags: fa.make_bags(X, min_size=4, within=y > 0),
        lambda X, y, bags: fa.release(y, bags),
        lambda X, y, bags: fa.release(y, fa.Bags.from_ids(X.v > 0)),
        lambda X, y, bags: fa.fit(y, fa.release(X.u, bags)),
        lambda X, y, bags: fa.audit(X, y, fa.release(X.u, bags)),
        lambda X, y, bags: fa.compare(X, y, min_sizes=4, strategies=["random"], repeats=1),
        lambda X, y, bags: fa.priorboost(X, y, min_size=4),
        lambda X, y, bags: fa.describe_bags(bags, y=y),
        lambda X, y, bags: fa.expected_error(y, bags, mode="llp", loss="bag", sigma=1),
        lambda X, y, bags: AggregateRegressor().fit(X, y),
    ],
)
def test_indexes_that_disagree_are_refused(X, call):
    bags = fa.make_bags(X, min_size=4)
    call(X, X.u, bags)
    with pytest.raises(fa.InputError, match=r"index of .* differs.*\.loc"):
        call(X, X.u[::-1], bags)


def test_bags_do_not_carry_the_index_away(X):
    X.index = [f"secret {row}" for row in X.index]
    assert b"secret" not in pickle.dumps(fa.release(X.u, fa.make_bags(X, min_size=4)))


def test_bag_labels_may_not_be_one_a_row(X):
    for labels in X.u, X.u.to_dict(), X.u.set_axis(BAGS.ids)[1:]:
        with pytest.raises(fa.InputError, match=r"one a row.*release\(y, bags\)"):
            fa.Release(BAGS, labels)
    assert fa.Release(BAGS, X.u[:60].to_dict()).labels == pytest.approx(X.u[:50])
