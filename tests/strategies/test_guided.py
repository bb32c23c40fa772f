import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._labels.noise import Noise
from tests.notices import allowing_everywhere

_clipped = allowing_everywhere("clipped")


def waves(n_rows=6000, seed=0):
    """Of ten columns, one matters, and not as a line."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return X, np.sin(3 * X[:, 7]) + rng.normal(0, 0.2, n_rows)


def as_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def hidden(values, ids):
    """The share of the variance that lies within bags."""
    values = pd.Series(np.asarray(values))
    return (values - values.groupby(np.asarray(ids)).transform("mean")).var() / values.var()


def test_bags_follow_the_column_that_matters():
    X, y = waves()
    released = fa.guided(X, y, min_size=10, rng=0)
    assert released.favoured[7] > 0.9
    assert hidden(y, released.bags.ids) < 0.45 * hidden(y, fa.make_bags(X, min_size=10, rng=0).ids)
    assert released.labels == pytest.approx(pd.Series(y).groupby(released.bags.ids).mean())
    assert 10 <= released.bags.sizes.min() <= released.bags.sizes.max() < 20
    assert not released.bags.saw_labels
    again = fa.guided(X, y, min_size=10, rng=0, threads=1)
    assert np.array_equal(again.bags.ids, released.bags.ids)


def test_two_columns_that_act_together_are_both_favoured():
    X, _ = waves()
    y = np.sin(2 * X[:, 2]) * (1 + 2 * (X[:, 5] > 0))
    assert list(fa.guided(as_table(X, 0).drop(columns="y"), y, min_size=10, rng=0).favoured)[
        :2
    ] == ["x2", "x5"]


def test_a_linear_label_gets_the_default_bags():
    X, _ = waves()
    y = X @ np.arange(10) + np.random.default_rng(1).normal(0, 10, len(X))
    released = fa.guided(X, y, min_size=10, rng=0)
    pairs = set(zip(released.bags.ids, fa.make_bags(X, min_size=10, rng=0).ids, strict=True))
    assert (len(pairs), released.favoured) == (released.bags.n_bags, {})


@pytest.mark.parametrize("on_table", [False, True])
def test_private_bags_depend_on_labels_only_through_what_is_released(monkeypatch, on_table):
    """If other labels happen to give the same noisy values, they get the very same bags."""
    (X, y), seen, draw = waves(3000), [], Noise.on_bags

    def bags(labels):
        options = {"min_size": 10, "privacy": fa.Privacy(8, (-2, 2)), "rng": 0}
        if not on_table:
            return fa.guided(X, labels, **options).bags.ids
        table = fa.release_table(as_table(X, labels), label="y", strategy="guided", **options).table
        return table.sort_values("x0").bag.to_numpy()

    others = np.cos(2 * X[:, 1]) + np.random.default_rng(1).normal(0, 0.3, len(y))
    monkeypatch.setattr(Noise, "on_bags", lambda *given: seen.append(draw(*given)) or seen[-1])
    first = bags(y)
    replayed = iter(seen)
    monkeypatch.setattr(Noise, "on_bags", lambda *_: next(replayed))
    assert np.array_equal(bags(others), first)
    monkeypatch.undo()
    assert not np.array_equal(bags(others), first)


def test_every_stage_has_the_noise_of_the_whole_guarantee():
    X, _ = waves(8000)
    released = fa.guided(X, np.zeros(len(X)), min_size=10, privacy=fa.Privacy(1, (-1, 1)), rng=0)
    noise = released.labels * released.bags.sizes
    assert [np.abs(each).mean() for each in np.split(noise, [120, 320])] == pytest.approx(
        [2] * 3, rel=0.35
    )


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("route", ["frame", "large frame", "partitions"])
def test_tables_with_groups_and_many_levels(route, mode, set_thresholds, tmp_path):
    X, y = waves(12_000)
    rng = np.random.default_rng(2)
    shops = np.char.add(
        "shop ", rng.integers(0, 12 if route == "large frame" else 300, len(y)).astype(str)
    )
    given = table = as_table(X, y).assign(
        shop=shops, region=rng.choice(["a", "b"], len(y), p=[0.9, 0.1])
    )
    if route == "large frame":
        set_thresholds(pilot_bags=59)
    options = {"label": "y", "min_size": 10, "within": "region", "mode": mode, "rng": 0}
    if route == "partitions":
        set_thresholds(pilot_bags=150, quickest_partition_rows=5000, fewest_partition_bags=10)
        table.to_parquet(given := tmp_path / "in.parquet")
    released = fa.release_table(given, strategy="guided", **options)
    out, manifest = pa.table(released.table).to_pandas(), released.manifest
    assert (manifest["n_partitions"] > 1) == (route == "partitions")
    assert sorted(out.x0) == sorted(table.x0)
    assert out.groupby("bag").size().min() >= 10
    assert out.groupby("bag").region.nunique().max() == 1
    assert not manifest["saw_labels"]
    if mode == "llp":
        assert next(iter(manifest["favoured"])) == "x7"
        assert "favouring x7" in released.summary()
        assert hidden(np.sin(3 * out.x7), out.bag) < 0.45


def test_it_is_no_consent_to_exact_labels():
    X, y = waves(2000)
    with pytest.raises(fa.InputError, match="exact-labels"):
        fa.release_table(as_table(X, y > 1.3), label="y", min_size=10, strategy="guided")


def test_a_night_of_a_ledger(tmp_path):
    table = as_table(*waves(3000)).assign(order=[f"o{n}" for n in range(3000)])
    fa.create_ledger(tmp_path / "ledger", budget=None)
    options = {"label": "y", "min_size": 10, "ledger": tmp_path / "ledger", "key": "order"}
    options |= {"strategy": "guided", "drop": "order", "output": tmp_path / "out.parquet"}
    assert "x7" in fa.release_table(table, **options).manifest["favoured"]


@pytest.mark.parametrize("n_rows", [3, 7, 70])
def test_tiny_tables_and_equal_labels(n_rows):
    X, y = waves(n_rows)
    for labels in y, np.ones(n_rows):
        assert fa.guided(X, labels, min_size=3, rng=0).bags.sizes.min() >= 3


def test_classes_and_make_bags_are_refused_with_a_remedy():
    X, _ = waves(90)
    with pytest.raises(fa.InputError, match=r"fastagg\.guided"):
        fa.make_bags(X, min_size=5, strategy="guided")
    with pytest.raises(fa.InputError, match="classes"):
        fa.release_table(
            as_table(X, ["a", "b", "c"] * 30), label="y", min_size=5, strategy="guided"
        )
