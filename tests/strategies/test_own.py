"""A user's function as the strategy."""

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from tests.notices import notice


def by_first_column(X, min_size):
    return np.minimum(X[:, 0].argsort().argsort() // min_size, len(X) // min_size - 1)


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {"a": rng.normal(size=103), "b": rng.normal(size=103), "y": rng.normal(size=103)}
    )


def test_on_arrays_it_is_called_for_each_group(table):
    X, groups = table[["a", "b"]].to_numpy(), np.arange(103) % 2
    bags = fa.make_bags(X, min_size=10, strategy=by_first_column)
    assert (bags.ids.tolist(), bags.strategy) == (by_first_column(X, 10).tolist(), "own")
    ids = fa.make_bags(X, min_size=10, strategy=by_first_column, within=groups).ids
    assert ids[groups == 1].tolist() == (5 + by_first_column(X[groups == 1], 10)).tolist()


@pytest.mark.parametrize("as_file", [False, True])
def test_on_a_table(table, as_file, tmp_path):
    table.to_parquet(path := tmp_path / "in.parquet")
    released = fa.release_table(
        path if as_file else table, label="y", min_size=10, strategy=by_first_column
    )
    out = pd.DataFrame(released.table.to_pandas() if as_file else released.table).sort_values("a")
    expected = (
        table.sort_values("a").y.groupby(np.minimum(np.arange(103) // 10, 9)).transform("mean")
    )
    assert out.bag_label.to_numpy() == pytest.approx(expected.to_numpy())
    assert released.manifest["strategy"] == "own"
    assert len(fa.pick(table[["a", "b"]], min_size=10, strategy=by_first_column).ask) == 10


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda X: np.arange(len(X)) // 10, "bag of 3 rows"),
        (lambda X: np.zeros(5), "5 bag ids"),
        (lambda X: 1 / 0, "ZeroDivisionError"),
        (lambda X, depth: X, "depth"),
    ],
)
def test_its_bags_are_checked(table, function, said):
    with pytest.raises(fa.InputError, match=said):
        fa.make_bags(table, min_size=10, strategy=function)
    with pytest.raises(fa.InputError, match=said):
        fa.release_table(table, label="y", min_size=10, strategy=function)


def test_under_privacy_it_sees_only_noisy_labels(table):
    seen = []

    def by_label(y, min_size):
        seen.append(np.array(y))
        return by_first_column(y[:, None], min_size)

    options = {"label": "y", "min_size": 10, "strategy": by_label}
    released = fa.release_table(table, epsilon=1, bounds=(-9, 9), **options)
    assert not np.isin(seen[0], table.y).any()
    assert released.table.bag_label.mean() == pytest.approx(seen[0].mean())
    with notice("labels-in-bags"):
        assert fa.release_table(table, allow="exact-labels", **options).manifest["saw_labels"]
    assert fa.make_bags(y=table.y, min_size=10, strategy=by_label).saw_labels


def test_bags_from_labels_that_it_was_not_given_are_refused(table):
    def peeking(min_size):
        return fa.make_bags(y=table.y, min_size=min_size, strategy="labels")

    with pytest.raises(fa.InputError, match="did not give"):
        fa.release_table(table, label="y", min_size=10, strategy=peeking, epsilon=1, bounds=(-9, 9))
