"""No parameter, damaged model or fork takes the process down, and gaps are not taken for 0."""

import hashlib
import json
import multiprocessing
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastagg as fa

pytestmark = pytest.mark.usefixtures("quiet")
QUICK = {"num_iterations": 8, "num_leaves": 6, "learning_rate": 0.3, "feature_fraction": 1.0}


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "shop": rng.choice(list("abc"), 600)})
    table["y"] = rng.normal(table.x + 2 * (table.shop == "b"), 0.2)
    return table, fa.release_table(table, label="y", min_size=5, seed=0)


def fitted(shops, params):
    return fa.fit_table(shops[1], learner="trees", params=QUICK | params, seed=0, threads=1)


@pytest.mark.parametrize(
    ("params", "same"),
    [
        ({"monotone_constraints_method": "advanced"}, {}),
        ({"force_row_wise": True}, {}),
        ({"force_row_wise": "true", "device": "cpu", "ignore_column": "name:x"}, {}),
        (dict.fromkeys(["seed", "n_estimators", "objective", "mc", "min_data", "machines"]), {}),
        ({"eta": 0.9, "n_estimators": 1}, {}),
        ({"min_child_samples": 200, "min_data": 90}, {"min_data_in_leaf": 90}),
        ({"num_iterations": "3", "max_depth": np.int8(2)}, {"num_iterations": 3, "max_depth": 2}),
        ({"mc": "-1,0"}, {"monotone_constraints": {"x": -1}}),
        ({"mc": np.array([-1.0, 0.0])}, {"monotone_constraints": pd.Series({"shop": 0, "x": -1})}),
        ({"interaction_constraints": "[0],[1]"}, {"interaction_constraints": [(0,), (1,)]}),
        ({"num_leaves": 131_072}, {"num_leaves": 100}),
    ],
)
def test_params_are_read_as_lightgbm_reads_them(shops, params, same):
    ours, plain = (fitted(shops, each).predict(shops[0]) for each in (params, same))
    assert ours == pytest.approx(plain)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("monotone_constraints", {"shop": 1}),
        ("monotone_constraints", [1]),
        ("monotone_constraints", [[0, 9]]),
        ("interaction_constraints", [[0, 9]]),
        ("interaction_constraints", "["),
        ("feature_contri", [np.nan, 1]),
        ("max_bin_by_feature", {"x": 3}),
        ("max_delta_step", np.nan),
        ("num_iterations", 0),
        ("boosting", "gbdt num_class=3"),
        ("bagging_by_query", True),
        ("device_type", "gpu"),
        ("forced_splits", "splits.json"),
        ("num_machines", 2),
    ],
)
def test_params_that_lightgbm_cannot_use_are_refused_by_name(shops, name, value, monkeypatch):
    monkeypatch.setattr("lightgbm.Dataset", None)
    with pytest.raises(fa.InputError, match=name):
        fitted(shops, {name: value})


def resealed(model, path, pattern="", replacement="", **fields):
    model.save(path)
    record = json.loads(path.read_text())
    trees = record["trees"] = record["trees"] | fields
    trees["texts"][0] = re.sub(pattern, replacement, trees["texts"][0], count=1)
    trees["sha256"] = hashlib.sha256("".join(trees["texts"]).encode()).hexdigest()
    path.write_text(json.dumps(record))
    return fa.Model.load(path)


@pytest.fixture(scope="module")
def model(shops):
    with warnings.catch_warnings(action="ignore", category=fa.FastaggWarning):
        return fitted(shops, {"linear_tree": True})


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"left_child=\S+", "left_child=0"),
        (r"right_child=\S+", "right_child=-999"),
        (r"split_feature=\d", "split_feature=99999999"),
        (r"num_leaves=\d+", "num_leaves=-3"),
        (r"num_tree_per_iteration=1", "num_tree_per_iteration=0"),
        (r"max_feature_idx=1", "max_feature_idx=0"),
        (r"num_cat=[1-9]", "num_cat=0"),
        (r"cat_boundaries=0", "cat_boundaries=-99999"),
        (r"leaf_features= *\d", "leaf_features=99999999"),
        (r"leaf_value=\S+", "leaf_value=nan"),
        (r"split_gain=\S+", "split_gain=x"),
        (r"(?s)Tree=1.*?(?=Tree=2)", ""),
        (r"(?s)leaf_weight.*", ""),
    ],
)
def test_damage_under_a_matching_checksum_is_refused(shops, model, tmp_path, pattern, replacement):
    with pytest.raises(fa.InputError, match="damaged"):
        resealed(model, tmp_path / "m.json", pattern, replacement).predict(shops[0])


def test_a_models_parts_must_agree_with_its_trees(shops, model, tmp_path):
    for fields in {"importances": [1.0]}, {"fills": [0.0] * 3}:
        with pytest.raises(fa.InputError, match="do not agree"):
            resealed(model, tmp_path / "m.json", **fields)
    harmless = resealed(model, tmp_path / "m.json", r"\[boosting: gbdt\]", "boosting")
    assert np.array_equal(harmless.predict(shops[0]), model.predict(shops[0]))


def _loaded_predictions(path, table):
    return fa.Model.load(path).predict(table)


def test_a_model_loads_and_predicts_after_a_fork(shops, tmp_path):
    model = fa.fit_table(shops[1], learner="trees", params=QUICK, seed=0, threads=8)
    model.save(path := tmp_path / "m.json")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(_loaded_predictions, (path, shops[0])).get(30)
    assert np.array_equal(found, model.predict(shops[0]))


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_a_gap_that_training_never_saw_takes_the_mean(rng, tmp_path, kind):
    X = rng.uniform(1950, 2020, (1000, 2))
    release = fa.release(X[:, 0] - 1950, fa.make_bags(X, min_size=5, rng=0))
    model = fa.fit(kind(X), release, learner="trees", params=QUICK, rng=0)
    expected, rows = model.predict([[X[:, 0].mean(), 2000]]), np.array([[np.nan, 2000]])
    model.save(path := tmp_path / "m.json")
    pd.DataFrame(rows, columns=["a", "b"]).to_parquet(table := tmp_path / "rows.parquet")
    for each in model, fa.Model.load(path), pickle.loads(pickle.dumps(model)):
        assert each.predict(rows) == each.predict(table) == expected == pytest.approx(35, abs=8)
    assert np.isnan(rows[0, 0])


def test_a_gap_that_training_saw_stays_a_gap(rng):
    x, is_gap = rng.normal(size=1000), np.arange(1000) < 200
    release = fa.release(10.0 * is_gap, fa.Bags.from_ids(np.arange(1000) // 5))
    model = fa.fit(np.where(is_gap, np.nan, x)[:, None], release, learner="trees", params=QUICK)
    assert model.predict([[np.nan], [0.0]]) == pytest.approx([10, 0], abs=1)
