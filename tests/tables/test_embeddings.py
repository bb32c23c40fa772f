"""Columns of lists of numbers."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
from tests.notices import allowing, notice
from tests.strategies.test_guided import hidden

USUAL = {"label": "y", "min_size": 10, "rng": 0}


def embeddings(n_rows=3000, width=48, rank=4, seed=0):
    """A few strong directions and weak noise in all, with a label from the strong ones."""
    rng = np.random.default_rng(seed)
    strong, axes = rng.normal(size=(n_rows, rank)), np.linalg.qr(rng.normal(size=(width, rank)))[0]
    vectors = strong @ axes.T + rng.normal(0, 0.03, (n_rows, width))
    return vectors.astype(np.float32), strong[:, 0] + rng.normal(0, 0.1, n_rows)


def as_lists(vectors):
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])


def matrix(table, name="v"):
    return np.array(pa.table(table)[name].to_pylist())


def lost(vectors, ids):
    means = pd.DataFrame(vectors).groupby(np.asarray(ids)).transform("mean").to_numpy()
    return np.sum((vectors - means) ** 2) / np.sum((vectors - vectors.mean(axis=0)) ** 2)


@pytest.mark.parametrize("kind", ["arrow", "pandas", "polars", "parquet", "partitions"])
def test_release_fit_and_predict(kind, tmp_path, set_thresholds):
    vectors, y = embeddings()
    table = pa.table({"v": as_lists(vectors).cast(pa.list_(pa.float32())), "y": y})
    pq.write_table(table, path := tmp_path / "in.parquet")
    if kind == "partitions":
        set_thresholds(
            quickest_partition_rows=1000, fewest_partition_bags=10, vector_part_cells=40_000
        )
    given = {"arrow": table, "pandas": table.to_pandas(), "polars": pl.from_arrow(table)}
    released = fa.release_table(given.get(kind, path), **USUAL)
    out = pa.table(released.table)
    assert released.manifest["feature_kinds"] == {"v": "vector"}
    assert np.array_equal(np.sort(matrix(out), axis=0), np.sort(vectors, axis=0))
    best = lost(vectors, fa.make_bags(vectors, min_size=10, strategy="kmeans", rng=0).ids)
    assert lost(matrix(out), out["bag"]) < 1.2 * best

    means = (
        pd.DataFrame(matrix(out)).assign(y=out["bag_label"]).groupby(np.array(out["bag"])).mean()
    )
    exact = np.linalg.lstsq(means.assign(y=1), means.y)[0]
    model = fa.fit_table(released, alpha=0, weights="equal")
    assert [*model.coef, model.intercept] == pytest.approx(exact, abs=1e-4)
    model.save(tmp_path / "model.json")
    predicted = fa.Model.load(tmp_path / "model.json").predict(given.get(kind, path))
    assert predicted == pytest.approx(vectors @ model.coef + model.intercept, abs=1e-6)


def test_parts_that_are_encoded_in_each_pass_give_the_same_glm(set_thresholds):
    vectors, y = embeddings(width=12)
    released = fa.release_table(
        pa.table({"v": as_lists(vectors), "y": y > 0}), allow="exact-labels", **USUAL
    )
    whole = fa.fit_table(released, alpha=0.01)
    set_thresholds(vector_part_cells=9000)
    assert fa.fit_table(released, alpha=0.01).coef == pytest.approx(whole.coef, abs=1e-5)


@pytest.mark.parametrize("n_levels", [3, 30])
def test_it_neither_drowns_other_columns_nor_is_drowned(n_levels, rng):
    vectors, y = embeddings(6000, width=200)
    others = {"age": rng.normal(40, 9, 6000), "shop": rng.integers(0, n_levels, 6000).astype(str)}
    table = pa.table({"v": as_lists(1000 * vectors), "y": y, **others})
    released = fa.release_table(table, categorical="shop", **USUAL)
    out = released.table
    assert hidden(out["age"], out["bag"]) < 0.3
    assert lost(matrix(out), out["bag"]) < 0.6
    assert hidden(np.array(out["shop"]) == "1", out["bag"]) < 0.1
    assert np.corrcoef(fa.fit_table(released).predict(table), y)[0, 1] > 0.95


@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_empty_cells_are_gaps(learner):
    vectors, y = embeddings(1200, width=6, rank=2)
    cells = vectors.tolist()
    cells[:200], y[:200] = [None, []] * 100, y[:200] / 9 + 5
    table = pa.table({"v": cells, "y": y})
    params = {"num_leaves": 8, "learning_rate": 0.3, "feature_fraction": 1, "num_iterations": 40}
    with allowing("trees-no-better"):
        model = fa.fit_table(
            fa.release_table(table, **USUAL),
            learner=learner,
            params=params if learner == "trees" else None,
        )
    assert np.mean((model.predict(table)[200:] - y[200:]) ** 2) < 0.6
    if learner == "linear":
        assert model.feature_names[-1] == "v is missing"
        assert model.predict(table)[:2] == pytest.approx([5, 5], abs=2.5)


def test_lists_of_unequal_length_are_carried(rng):
    table = pa.table(
        {"v": [[1.0], [1.0, 2.0]] * 50, "x": rng.normal(size=100), "y": rng.normal(size=100)}
    )
    with notice("unused-column", '"v"'):
        released = fa.release_table(table, **USUAL)
    assert (released.manifest["features"], "v" in released.table.column_names) == (["x"], True)


def test_bad_lists_are_named():
    vectors, y = embeddings(300, width=5)
    model = fa.fit_table(fa.release_table(pa.table({"v": as_lists(vectors), "y": y}), **USUAL))
    for cells, said in (
        ([[1.0] * 4], "list of 4"),
        (["[1, 2]"], "lists of numbers"),
        ([[np.inf] * 5], "infinite"),
    ):
        with pytest.raises(fa.InputError, match=said):
            model.predict(pa.table({"v": cells}))


def test_make_bags_pick_compare_and_audit():
    vectors, y = embeddings(1500)
    table = pa.table({"v": as_lists(vectors), "y": y})
    best = lost(vectors, fa.make_bags(vectors, min_size=10, strategy="kmeans", rng=0).ids)
    for column in table["v"], table.to_pandas().v, pl.from_arrow(table)["v"], table.select(["v"]):
        assert lost(vectors, fa.make_bags(column, min_size=10, rng=0).ids) < 1.1 * best
    plan = fa.pick(table.select(["v"]), min_size=10, rng=0)
    assert lost(matrix(plan.table), plan.table["bag"]) < 1.1 * best
    options = {"min_sizes": [10], "strategies": ["whitened", "guided"], "repeats": 1, "rng": 0}
    for result in (
        fa.compare_table(table, label="y", **options),
        fa.compare(table["v"], y, **options),
    ):
        assert min(row["score"] for row in result.rows) > 0.9
    assert not fa.audit_table(fa.release_table(table, **USUAL), table).violations


def test_several_releases_are_fitted_together():
    vectors, y = embeddings(width=8)
    table = pa.table({"v": as_lists(vectors), "y": y})
    model = fa.fit_table([fa.release_table(half, **USUAL) for half in (table[:1500], table[1500:])])
    assert np.corrcoef(model.predict(table), y)[0, 1] > 0.98


def test_it_is_never_all_held_as_float64(set_thresholds):
    vectors, y = embeddings(60_000, width=256)
    table = pa.table({"v": as_lists(vectors), "y": y > 0})
    set_thresholds(vector_part_cells=2**20, search_cells=2**19)
    tracemalloc.start()
    try:
        fa.fit_table(fa.release_table(table, allow="exact-labels", **USUAL), alpha=1.0).predict(
            table
        )
        assert tracemalloc.get_traced_memory()[1] < 2 * vectors.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", ["low rank", "round", "clumps"])
def test_wide_kmeans_loses_little_in_its_leading_directions(shape, rng, monkeypatch):
    X = rng.normal(size=(6000, 96))
    if shape == "low rank":
        X = embeddings(6000, 96, rank=12)[0]
    elif shape == "clumps":
        X += 30 * rng.normal(size=(12, 96))[rng.integers(0, 12, 6000)]
    cost = lost(X, fa.make_bags(X, min_size=10, strategy="kmeans", rng=0).ids)
    monkeypatch.setattr("fastagg._bagging.kmeans.strategies._WIDE", 10**6)
    assert cost < 1.02 * lost(X, fa.make_bags(X, min_size=10, strategy="kmeans", rng=0).ids)
