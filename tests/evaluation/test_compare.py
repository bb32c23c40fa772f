import io
import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from fastagg._columns.frames import Batch

X, Y, COEF = fa.make_isotropic(2000, 3, signal=4, rng=0)


def compared(**options):
    return fa.compare(
        X, Y, **{"min_sizes": [10], "repeats": 2, "rng": 0, "effort": "fast", **options}
    )


def test_the_default_grid(seeded_noise):
    result = compared(modes=("llp", "mir"), epsilons=[None, 2], coef=COEF, intercept=False)
    table = result.table.to_pandas().set_index(["strategy", "mode", "loss"])
    assert len(table) == (7 * 2 + 1) * 2 * 2 + 1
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
    assert [encoder.columns[0].mean for encoder in used[:2]] == pytest.approx(
        [people.age[train].mean()] * 2
    )


@pytest.mark.parametrize(
    ("family", "power"), [("gaussian", 0), ("binomial", None), ("poisson", 1), ("tweedie", 1.3)]
)
def test_scores_match_scikit_learn(family, power):
    from sklearn.metrics import d2_log_loss_score, d2_tweedie_score

    X, y, _ = fa.make_isotropic(500, 3, family=family.replace("tweedie", "poisson"), rng=0)
    options = {"min_sizes": 5, "strategies": "random", "repeats": 1, "rng": 0, "family": family}
    options["power"] = power if family == "tweedie" else None
    metric = d2_log_loss_score if power is None else partial(d2_tweedie_score, power=power)
    ours, theirs = (fa.compare(X, y, metric=each, **options) for each in (None, metric))
    assert len(ours.rows) == (2 if family == "gaussian" else 3)
    assert ours.table["score"].to_pylist() == pytest.approx(theirs.table["score"].to_pylist())
    assert theirs.metric in str(theirs).splitlines()[2]
    assert theirs.metric.startswith("d2_")


def test_a_users_learner_sees_only_releases_and_fails_alone():
    from sklearn.linear_model import LinearRegression

    seen = []

    def least_squares(X, release):
        seen.append((type(X), X.shape, release.bags.n_bags, release.privacy))
        return LinearRegression().fit(X, release.labels[release.bags.ids])

    learners = {
        "linear": "linear",
        "mine": least_squares,
        "raises": lambda X, release: 1 / 0,
        "no model": lambda X, release: None,
        "short": lambda X, release: SimpleNamespace(predict=lambda X: [1.0]),
        "nan": lambda X, release: SimpleNamespace(predict=lambda X: X[:, 0] * np.nan),
    }
    noise = {"epsilons": [None, 2], "delta": 1e-5, "bounds": (-9, 9)}
    result = compared(strategies="whitened", losses="instance", learners=learners, alpha=0, **noise)
    privacy = fa.Privacy(2, (-9, 9), 1e-5)
    each_repeat = [(1500, None), (150, None), (150, privacy), (1500, privacy)]
    assert seen == [(np.ndarray, (1500, 3), *each) for each in each_repeat] * 2
    linear, mine, *failed = result.rows[:6]
    assert (mine["score"], mine["full_score"]) == pytest.approx(
        (linear["score"], linear["full_score"])
    )
    causes = "ZeroDivisionError", "predict", "shape", "NaN"
    assert all(cause in row["failure"] for cause, row in zip(causes, failed, strict=True))
    runs = result.runs.to_pandas()
    assert len(runs) == 2 * len(result.rows)
    assert list(runs.repeat[:2]) == [0, 1]
    assert runs.score[:2].mean() == pytest.approx(linear["score"])
    assert result.plots()["k"].axes


@pytest.mark.parametrize("kind", ["classes", "exposure"])
def test_fit_as_a_users_learner_scores_as_the_built_in_one(kind, rng):
    exposure = rng.uniform(0.5, 3, len(X)) if kind == "exposure" else None
    classes = np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 1])]
    y = classes if exposure is None else rng.poisson(exposure * np.exp(X[:, 0]))
    learners = [
        "linear",
        lambda X, release: fa.fit(X, release, exposure=release.exposure, alpha=1e-3),
    ]
    options = {"min_sizes": 5, "strategies": "whitened", "losses": "bag", "repeats": 1, "rng": 0}
    linear, own = fa.compare(X, y, exposure=exposure, learners=learners, alpha=1e-3, **options).rows
    assert own["score"] == pytest.approx(linear["score"], abs=1e-4)


def test_a_users_metric_may_have_any_scale_or_fail():
    def error_in_millions(y, predicted):
        return -1e6 * np.abs(y - predicted).mean()

    options = {"strategies": ["random", "whitened"], "losses": "instance"}
    for metric in error_in_millions, lambda y, predicted: np.corrcoef(y, predicted)[0, 1]:
        assert compared(metric=metric, **options).recommendation.strategy == "whitened"
    for metric in lambda y, predicted: y - predicted, lambda y, predicted: 1 / 0:
        result = compared(metric=metric, **options)
        assert all("the metric" in row["failure"] for row in result.rows)
        assert result.recommendation is None


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"metric": "r2"}, "Pass a function"),
        ({"learners": [SimpleNamespace(fit=None)]}, "not a model"),
        ({"delta": 1e-5}, "epsilons"),
        ({"power": 1.5}, "tweedie"),
        ({"output": "table.xlsx", "strategies": [lambda X: pytest.fail("It ran.")]}, r"\.tex"),
    ],
)
def test_bad_options_are_refused(options, remedy):
    with pytest.raises(fa.InputError, match=remedy):
        compared(**options)


def test_each_suffix_gives_its_own_format_and_replaces_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastagg._evaluation.compare.plots", None)
    name = r"=1+1|<b>*a*_&%$\input{x}"
    result = compared(strategies={name: "random"}, output=tmp_path / "t.csv")
    texts = {}
    for suffix in "csv", "json", "md", "tex":
        path = tmp_path / f"t.{suffix}"
        result.save(path)
        result.save(path)
        texts[suffix] = path.read_text(encoding="utf-8")
        path.write_text("precious")
        with pytest.raises(fa.InputError, match="overwrite"):
            result.save(path)
    table = pd.read_csv(io.StringIO(texts["csv"]))
    assert list(table.strategy) == [f"'{name}"] * 2
    assert list(table.score) == pytest.approx([row["score"] for row in result.rows])
    assert json.loads(texts["json"])["rows"] == result.rows
    assert r"| =1+1\|&lt;b&gt;\*a\*\_&amp;%\$\\input{x} | bag |" in texts["md"]
    assert r"a{*}\_\&\%\$\textbackslash{}input\{x\} & bag &" in texts["tex"]


def test_a_strategy_looks_the_same_in_every_plot_and_the_recommended_size_is_shown(seeded_noise):
    looks = set()
    for strategies in ["random", "whitened"], ["whitened"]:
        result = compared(strategies=strategies, min_sizes=[5, 40], epsilons=[1, 2], repeats=1)
        plots = result.plots()
        assert plots["epsilon"].get_suptitle() == f"k = {result.recommendation.min_size}"
        for figure in plots.values():
            assert [axes.get_title() for axes in figure.axes] == [
                "LLP, instance loss",
                "LLP, bag loss",
            ]
            (legend,) = figure.legends
            line = legend.legend_handles[[t.get_text() for t in legend.texts].index("whitened")]
            looks.add((line.get_color(), line.get_marker()))
    assert len(looks) == 1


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
    assert len(json.loads(result.stdout)["result"]["rows"]) == 9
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
