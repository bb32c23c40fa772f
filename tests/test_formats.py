"""Files of every released format version still open. Never regenerate them: add new ones."""

from pathlib import Path

import pyarrow as pa
import pytest

import fastagg as fa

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


def test_a_plan():
    plan = fa.Plan.load(FORMATS / "plan-1.parquet")
    answers = plan.ask.append_column("y", pa.array(range(12)))
    assert fa.join(plan, answers, label="y").manifest["n_rows"] == 24
