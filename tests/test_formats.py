"""Files of every released format version still open. Never regenerate them: add new ones."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import fastagg as fa
from tests.notices import notice

FORMATS = Path(__file__).parent / "formats"
ROWS = pa.table({"x": [2.0, None], "kind": ["a", "b"], "day": ["2024-01-05", "2024-02-20"]})


@pytest.mark.parametrize(
    "name", ["release-1.csv", "release-1.parquet", "release-1.arrow", "release-1-folder"]
)
def test_releases(name):
    released = fa.TableRelease.load(FORMATS / name)
    assert released.table.column_names == ["id", "x", "kind", "day", "bag", "bag_label"]
    assert not fa.audit_table(released).violations
    assert fa.fit_table(released).predict(ROWS)[0] == pytest.approx(7)


def test_a_private_release():
    audit = fa.audit_table(fa.TableRelease.load(FORMATS / "release-1-private.csv"))
    assert (audit.privacy, audit.violations) == (fa.Privacy(2, (0, 30), 1e-6), ())


def test_models():
    assert fa.Model.load(FORMATS / "model-1-array.json").predict([[2.0]]) == pytest.approx([7])
    assert fa.Model.load(FORMATS / "model-1-table.json").predict(ROWS) == pytest.approx([7, 16])


def test_a_model_of_trees():
    rows = pa.table({"x": [2.0, 7.0], "kind": ["a", "b"]})
    assert fa.Model.load(FORMATS / "model-2-trees.json").predict(rows) == pytest.approx(
        [0, 15], abs=0.5
    )


def test_an_exposure():
    rows = pa.table({"x": [1], "years": [3.0]})
    fitted = fa.fit_table(FORMATS / "release-2-exposure.csv")
    for model in fitted, fa.Model.load(FORMATS / "model-3-exposure.json"):
        assert model.predict(rows) == pytest.approx([12])


def test_classes_and_several_labels():
    path, rows = FORMATS / "release-2-labels.csv", pa.table({"x": [0.0, 1.0]})
    assert fa.fit_table(path, label="spend").predict(rows) == pytest.approx([1, 3])
    for model in fa.fit_table(path, label="party"), fa.Model.load(FORMATS / "model-3-classes.json"):
        assert model.classes == ("a", "b", "c")
        assert model.predict(rows).ravel() == pytest.approx([0.5, 0.25, 0.25, 0.25, 0.25, 0.5])


def test_a_plan():
    plan = fa.Plan.load(FORMATS / "plan-1.parquet")
    answers = plan.ask.append_column("y", pa.array(range(12)))
    with notice("ids-withheld", '"id"'):
        assert fa.join(plan, answers, label="y").manifest["n_rows"] == 24


def test_an_embedding():
    rows = pa.table({"v": [[1.0, 2.0], [3.0, 0.0]]})
    fitted = fa.fit_table(FORMATS / "release-4-embedding.parquet", alpha=0)
    for model in fitted, fa.Model.load(FORMATS / "model-4-embedding.json"):
        assert model.predict(rows) == pytest.approx([5, 3])
    plan = fa.Plan.load(FORMATS / "plan-2.parquet")
    answers = plan.ask.append_column("y", pa.array(range(8)))
    assert fa.join(plan, answers, label="y").manifest["feature_kinds"] == {"v": "vector"}


def test_a_manifest_keeps_unknown_fields_and_refuses_bad_ones(tmp_path):
    path = Path(shutil.copy(FORMATS / "release-1.csv", tmp_path))
    good = json.loads((FORMATS / "release-1.csv.manifest.json").read_text())

    def load(**changes):
        Path(f"{path}.manifest.json").write_text(json.dumps(good | changes))
        return fa.TableRelease.load(path)

    assert load(note="mine").manifest["note"] == "mine"
    for fault in {"n_rows": "24"}, {"mode": "x"}, {"features": []}, {"label": {}}, {"format": 1}:
        with pytest.raises(fa.InputError, match=r"damaged.*Copy it again"):
            load(**fault)
    with pytest.raises(fa.InputError, match=r"version 99.*Upgrade"):
        load(version=99, n_rows="24")


def test_a_tweedie_model():
    model = fa.Model.load(FORMATS / "model-4-tweedie.json")
    assert (model.family, model.power) == ("tweedie", 1.25)
    assert model.predict(pa.table({"x": [0.0, 2.0]})) == pytest.approx([10, 40])
