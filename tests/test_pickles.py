"""Pickles made by version 0.1 load and work as they did. Never regenerate them."""

import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import fastagg as fa

PICKLES = Path(__file__).parent / "formats" / "pickles-0.1"
X = (np.arange(48.0) % 17 + np.arange(48) / 50)[:, None]
y = 1 + 3 * X[:, 0]
ROW = pa.table({"x": [2.0], "kind": ["a"]})
PRIVACY = fa.Privacy(2, (0, 60))


def load(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


def test_bags_and_releases():
    bags, release = load("bags"), load("release")
    assert np.array_equal(fa.release(y, bags).labels, release.labels)
    assert fa.fit(X, release).predict([[2.0]]) == pytest.approx([7])


def test_private_releases_and_labels():
    release, labels = load("private_release"), load("private_labels")
    assert release.privacy == PRIVACY
    assert fa.fit(X, release).n_bags == release.bags.n_bags
    bags = fa.make_bags(y=labels, min_size=2, strategy="labels")
    assert fa.release(labels, bags).privacy == PRIVACY


@pytest.mark.parametrize(("name", "rows"), [("array_model", [[2.0]]), ("table_model", ROW)])
def test_models(tmp_path, name, rows):
    load(name).save(tmp_path / "model.json")
    for model in load(name), fa.Model.load(tmp_path / "model.json"):
        assert model.predict(rows) == pytest.approx([7])
        assert "48 rows" in model.summary()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators():
    assert load("regressor").predict([[2.0]]) == pytest.approx([7])
    assert load("classifier").predict_proba([[2.0]])[0, 1] == pytest.approx(0.179053824)


def test_a_table_release_and_a_plan():
    assert fa.fit_table(load("table_release")).predict(ROW) == pytest.approx([7])
    plan = load("plan")
    answers = plan.ask.append_column("y", pa.array(range(len(plan.ask))))
    assert fa.join(plan, answers, label="y").manifest["n_rows"] == 48


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("audit", "Audit"),
        ("table_audit", "TableAudit"),
        ("bag_report", "BagReport"),
        ("comparison", "Comparison"),
        ("synthetic", "Synthetic"),
    ],
)
def test_results_load_and_print(name, kind):
    assert type(load(name)) is getattr(fa, kind)
    assert str(load(name))
