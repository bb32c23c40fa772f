import json
from pathlib import Path

import numpy as np
import pytest

import fastagg as fa
from fastagg._columns.frames import Batch
from fastagg._evaluation.compare.result import _FIGURES
from fastagg._evaluation.compare.trials import Cell, score

X, Y, COEF = fa.make_isotropic(2000, 3, signal=4, rng=0)


def compared(**options):
    return fa.compare(
        X, Y, **{"min_sizes": [10], "repeats": 2, "rng": 0, "effort": "fast", **options}
    )


def test_the_default_grid(seeded_noise):
    result = compared(modes=("llp", "mir"), epsilons=[None, 2], coef=COEF, intercept=False)
    table = result.table.to_pandas().set_index(["strategy", "mode", "loss"])
    assert len(table) == (6 * 2 + 1) * 2 * 2
    assert table.failure.isna().all()
    plain = table[table.epsilon.isna()]
    assert plain.reveals_labels["labels"].all()
    assert plain.predicted_error["labels"].isna().all()
    assert (
        plain.score_lost["whitened", "llp", "bag"]
        < 0.005
        < plain.score_lost["random", "llp", "instance"]
    )
    cell = plain.loc["random", "llp", "instance"]
    assert cell.predicted_error == pytest.approx(cell.parameter_error, rel=0.1)
    assert result.recommendation.warning is None
    assert max(map(len, str(result).splitlines())) <= 100
    assert "owner only" in json.loads(result.to_json())["notice"]
    assert list(result.plots()) == ["k", "epsilon", "disclosure"]


def test_a_revealing_recommendation_carries_a_warning():
    assert "gives labels away" in compared(strategies=["labels"]).recommendation.warning
    assert compared(strategies=["labels", "random"]).recommendation.strategy == "random"


def test_own_strategies_see_training_rows_once_and_failures_stay_local():
    seen = []

    def by_first_column(X, min_size):
        seen.append(len(X))
        return np.argsort(np.argsort(X[:, 0])) * (len(X) // min_size) // len(X)

    result = compared(
        strategies=[by_first_column, lambda X: 1 / 0, lambda y: np.arange(len(y)), "priorboost"],
        min_sizes=[10, 700],
        modes=["llp", "mir"],
    )
    assert seen == [1500] * 4
    failures = {
        (row["strategy"], row["min_size"], row["loss"]): row["failure"] for row in result.rows
    }
    assert failures["by_first_column", 10, "bag"] is failures["priorboost", 10, "bag"] is None
    assert "too few bags" in failures["by_first_column", 700, "bag"]
    assert "ZeroDivisionError" in str(result)
    assert "at least 10" in str(result)


def test_the_encoder_is_learned_from_training_rows(people, quiet, monkeypatch):
    used = []
    standardised = "fastagg._columns.encoder.Encoder.standardised"
    monkeypatch.setattr(
        standardised, lambda self, table: used.append(self) or self.matrix(Batch(table))
    )
    fa.compare_table(people, label="spend", min_sizes=10, strategies=["random"], repeats=1, rng=0)
    train = np.random.default_rng(0).spawn(1)[0].permutation(600)[150:]
    assert [encoder.columns[0].mean for encoder in used] == pytest.approx(
        [people.age[train].mean()] * 2
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_scores_match_scikit_learn(family):
    from sklearn.metrics import d2_log_loss_score, d2_tweedie_score

    X, y, coef = fa.make_isotropic(500, 3, family=family, rng=0)
    means = 1 / (1 + np.exp(-X @ coef))
    expected = (
        d2_log_loss_score(y, means) if family == "binomial" else d2_tweedie_score(y, means, power=1)
    )
    assert score(family, y, means) == pytest.approx(expected)
    assert (
        len(fa.compare(X, y, min_sizes=5, strategies=["random"], family=family, repeats=1).rows)
        == 3
    )


def test_users_text_stays_text(tmp_path):
    name = r"_<script>$\bad{$"
    result = compared(strategies={name: "random"})
    result.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "http://" not in page
    assert result.plots()["k"].legends[0].get_texts()[0].get_text() == name


def test_from_the_command_line(cli, people):
    people.to_csv("in.csv", index=False)
    result = cli(
        "compare in.csv --label spend -k 5,20 --strategies random --epsilons 1 "
        "--repeats 2 --json -o r.html"
    )
    assert len(json.loads(result.stdout)["result"]["rows"]) == 8
    assert Path("r.html").read_text().count("<img") == 3
    assert "error" in cli("compare -k 10 --strategies random --rows 2000 --repeats 1").stdout


@pytest.mark.parametrize("make", [fa.make_isotropic, fa.make_independent, fa.make_correlated])
def test_generators(make):
    X, y, coef = make(20_000, 8, rng=0)
    assert np.linalg.norm(X, axis=1) == pytest.approx(1)
    assert (coef.sum(), np.std(y - X @ coef)) == pytest.approx((1, 0.5), rel=0.02)


def test_each_learner_is_set_against_itself_on_all_labels(rng, tmp_path):
    X = rng.uniform(-2, 2, size=(1500, 2))
    y = rng.normal(np.abs(X[:, 0]), 0.5)
    grid = {"min_sizes": 5, "strategies": "whitened", "losses": "bag", "repeats": 1, "rng": 0}
    result = fa.compare(X, y, learners=("linear", "trees"), **grid)
    linear, trees = result.rows
    assert linear["full_score"] < 0.05 < 0.45 < trees["score"] < trees["full_score"] + 0.03
    assert result.recommendation.learner == "trees"
    assert "With all labels (trees)" in str(result)
    assert [text.get_text() for text in result.plots()["k"].legends[0].texts] == [
        "whitened, linear",
        "whitened, trees",
    ]


def test_the_recommendation_converged_and_is_the_more_private_of_near_ties():
    def trials(scores, converged=True):
        blank = dict.fromkeys(_FIGURES, 0.0) | {"reveals_labels": False, "converged": converged}
        return [blank | {"score": score} for score in scores]

    outcomes = {
        Cell("a", "llp", "bag", 50, 1.0, "linear"): trials([0.9, 0.9, 0.9], converged=False),
        Cell("b", "llp", "bag", 5, None, "linear"): trials([0.80, 0.70, 0.75]),
        Cell("c", "llp", "bag", 5, 4.0, "linear"): trials([0.78, 0.71, 0.74]),
        Cell("d", "llp", "bag", 5, 2.0, "linear"): trials([0.79, 0.69, 0.74]),
    }
    assert fa.Comparison._of(outcomes, "gaussian", 99, 3, "").recommendation.strategy == "c"
