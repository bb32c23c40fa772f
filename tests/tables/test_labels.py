"""Tables whose label is a class, or that have several labels."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special

import fastagg as fa
import fastagg.dask
from fastagg._labels.noise import share_of
from fastagg._models.problem import Provenance
from tests.notices import allowing, notice

SEVERAL = {"label": ["click", "spend", "party"], "min_size": 5, "ignore": "id"}


@pytest.fixture
def voters():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(3000), "age": rng.normal(size=3000).round(4)})
    frame["town"] = rng.choice(["a", "b", "c"], 3000)
    scores = np.outer(frame.age, [-1, 0, 1]) + np.outer(frame.town == "b", [0, 1, 0])
    codes = (rng.random((3000, 1)) > special.softmax(scores, axis=1).cumsum(axis=1)).sum(axis=1)
    frame["party"] = np.array(["green", "red", "teal"])[codes]
    frame["click"] = np.where(rng.normal(frame.age) > 0, "yes", "no")
    return frame.assign(spend=rng.normal(5 + frame.age).round(2))


def released_by(route, cli, frame, flags, **options):
    options["allow"] = "exact-labels"
    if route == "frame":
        return fa.release_table(frame, **options)
    if route == "dask":
        fastagg.dask.release(dd.from_pandas(frame, 3), partition_rows=900, **options).save("out")
        return fa.TableRelease.load("out")
    frame.to_csv("in.csv", index=False)
    limit = "--memory-limit 1MB" if route == "streamed" else ""
    cli(f"release in.csv -k 5 --ignore id --allow exact-labels -o out.csv {flags} {limit}")
    return fa.TableRelease.load("out.csv")


def joined(released, frame):
    table = pa.table(released.table).to_pandas()
    return table.merge(frame.drop(columns=["age", "town"]), on="id")


@allowing("memory-limit")
@pytest.mark.parametrize("route", ["frame", "file", "streamed", "dask"])
def test_text_of_three_values_goes_out_as_shares_and_is_fitted(cli, voters, route):
    frame = voters.drop(columns=["click", "spend"])
    options = {"label": "party", "min_size": 5, "ignore": "id"}
    released = released_by(route, cli, frame, "--label party", **options)
    assert released.manifest["label"]["classes"] == ["green", "red", "teal"]
    assert released.manifest["version"] == 2
    rows = joined(released, frame)
    shares = rows.filter(like="bag_label_").to_numpy()
    np.testing.assert_allclose(
        shares, pd.get_dummies(rows.party).groupby(rows.bag).transform("mean")
    )

    X, bags = (
        np.column_stack([rows.age, rows.town == "b", rows.town == "c"]),
        fa.Bags.from_ids(rows.bag),
    )
    expected = fa.fit(X, fa.release(rows.party, bags)).predict(X)
    fitted = {
        "streamed": lambda: fa.fit_table("out.csv", memory_limit="1MB"),
        "dask": lambda: fastagg.dask.fit("out"),
    }.get(route, lambda: fa.fit_table(released))()
    np.testing.assert_allclose(fitted.predict(rows), expected, atol=1e-6)
    with notice("scored-on-training"):
        assert fitted.score(released) > 0.3
    audit = fa.audit_table(released, frame)
    pure = (shares == 1).any(axis=1)
    assert (audit.violations, audit.worst_case.n_fixed) == ((), pure.sum())
    assert audit.disclosure.homogeneous_by_class["red"] == pure[rows.party == "red"].mean()
    assert audit.disclosure.guess_accuracy > audit.disclosure.baseline_accuracy
    assert '"red"' in str(audit)


def test_names_stay_text_and_an_empty_class_keeps_its_column(cli, voters):
    names = ["=left", "NA", "$5", "007", "unseen"]
    frame = voters[["age", "town"]].assign(y=np.array(names)[np.digitize(voters.spend, [4, 5, 6])])
    frame.to_csv("in.csv", index=False)
    for privacy in "", "--epsilon 1e6":
        cli(
            f"release in.csv --label y -k 5 --mode mir -o r.csv {privacy}",
            "--classes",
            ",".join(names),
        )
        drawn = fa.TableRelease.load("r.csv").table.to_pandas().iloc[:, 3:].round()
        assert list(drawn) == [f"bag_label_{name}" for name in names]
        assert (drawn.sum(axis=1) == 1).all()
        assert drawn.any().tolist() == [True, True, True, True, False]
    cli("fit r.csv -o m.json --learner trees --param n_estimators=9")
    cli("predict m.json in.csv -o p.parquet")
    written = pd.read_parquet("p.parquet")
    chances = written[[f"prediction_{name}" for name in names]].to_numpy()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert written.prediction.tolist() == [names[place] for place in chances.argmax(axis=1)]


def test_classes_match_however_cells_are_typed_and_gaps_get_one():
    for cells in [1, 10, 2, None], [1.0, 10.0, 2.0, np.nan], ["1", "10.0", " 2", ""]:
        table = pa.table({"x": [0.1, 0.2, 0.3, 0.5], "y": cells})
        options = {"label": "y", "min_size": 3, "strategy": "random"}
        found = fa.release_table(table, classes="auto", missing_labels="drop", **options)
        assert found.manifest["label"]["classes"] == ["1", "2", "10"]
        filled = fa.release_table(table, classes=[10, 2, 1], missing_labels=2, **options)
        assert [column[0].as_py() for column in filled.table.columns[2:]] == [0.25, 0.5, 0.25]
        assert filled.manifest["label"]["missing"] == "2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 1}, "list of its classes"),
        ({"epsilon": 1, "bounds": (0, 1)}, "list the classes"),
        ({"epsilon": 1, "classes": "auto"}, "List them"),
        ({"classes": ["red", "green"]}, 'has "teal" in row'),
        ({"classes": [1, "1.0"]}, "more than once"),
        ({"classes": "auto", "positive": "red"}, "Leave one"),
        ({"classes": "auto", "label": "spend"}, "more than 200"),
        ({"exposure": "spend"}, "is for counts"),
        ({"strategy": "joint"}, "no distances"),
        ({"strategy": "priorboost"}, "no distances"),
        ({"strategy": "labels", "epsilon": 1, "classes": "red,green,teal"}, "noisy numbers"),
        ({"label": ["spend", "party"], "strategy": "labels"}, "follows one label"),
        ({"label": ["spend", "party"], "within": "party"}, "give every label away"),
        ({"label": ["spend", "party"], "features": "party"}, "cannot be a feature"),
        ({"label": ["spend", "Spend"]}, "two labels would go out"),
        ({"label": ["spend", "age"], "epsilon": 1, "bounds": {"age": (0, 1)}}, 'for "spend"'),
        ({"label": ["spend", "age"], "positive": {"click": "yes"}}, "among the labels"),
    ],
)
def test_what_cannot_work_is_refused(voters, options, message):
    with pytest.raises(fa.InputError, match=message):
        fa.release_table(voters, **{"label": "party", "min_size": 5, "ignore": "id"} | options)


def test_classes_that_differ_only_in_case_are_pointed_out():
    table = pa.table({"x": [0.1, 0.2, 0.3], "y": ["yes", "no", "Yes"]})
    with notice("similar-values", '"Yes", "yes"', '"y"'):
        fa.release_table(table, label="y", min_size=3)


def test_sorting_on_classes_says_what_it_does(voters):
    with notice("classes-unordered"):
        released = fa.release_table(voters, label="party", min_size=5, strategy="labels", drop="id")
    assert (released.table.filter(like="bag_label_").max(axis=1) < 1).sum() < 20


@pytest.mark.parametrize("route", ["frame", "file", "streamed", "dask"])
def test_several_labels_share_bags_and_none_is_a_feature(cli, voters, route):
    voters.loc[:9, "spend"], voters.loc[5:14, "party"] = np.nan, None
    flags = "--label click --label spend --label party --positive click=yes --missing-labels drop"
    options = SEVERAL | {"positive": {"click": "yes"}, "missing_labels": "drop"}
    released = released_by(route, cli, voters, flags, **options)
    assert released.manifest["left_out"] == {"missing label": 15}
    rows = joined(released, voters)
    for column, truth in {
        "click": rows.click == "yes",
        "spend": rows.spend,
        "party_red": rows.party == "red",
    }.items():
        np.testing.assert_allclose(
            rows[f"bag_label_{column}"], truth.groupby(rows.bag).transform("mean")
        )
    with pytest.raises(fa.InputError, match=r'"click", "spend", "party"\. Choose one'):
        fa.fit_table(released)
    for label, family in ("click", "binomial"), ("spend", "gaussian"), ("party", "multinomial"):
        model = fa.fit_table(released, label=label)
        assert (model.family, model.label, len(model.feature_names)) == (family, label, 3)
        with notice("scored-on-training"):
            assert model.score(released) > 0.3
    bare = fa.fit_table(released.table, label="bag_label_spend", ignore="id")
    assert len(bare.feature_names) == 3
    audit = fa.audit_table(released, voters)
    assert audit.disclosure.label in SEVERAL["label"]
    assert audit.worst_case.n_fixed >= rows.bag_label_click.isin([0, 1]).sum()


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 1e7, "bounds": (-3000, 3000)}])
def test_several_labels_come_from_one_drawn_row(voters, privacy):
    frame = voters[["age"]].assign(up=voters.id, down=-voters.id)
    table = fa.release_table(frame, label=["up", "down"], min_size=5, mode="mir", **privacy).table
    np.testing.assert_allclose(table.bag_label_up, -table.bag_label_down, atol=0.4)


@pytest.mark.parametrize("mode", ["llp", "mir"])
def test_several_labels_share_epsilon(cli, mode):
    frame = pd.DataFrame({"shop": np.arange(24_000) // 4, "a": 1.0, "b": 20.0})
    frame.to_parquet("in.parquet")
    flags = f"--mode {mode} --epsilon 1 --bounds 0 2 --bounds-of b=0,50 --bags-from shop"
    cli(f"release in.parquet --label a --label b -k 4 {flags} -o r.parquet")
    split = [
        each["privacy"]
        for each in json.loads(Path("r.parquet.manifest.json").read_text())["labels"]
    ]
    assert [(each["epsilon"], each["bounds"]) for each in split] == [(0.5, [0, 2]), (0.5, [0, 50])]
    noise = (pd.read_parquet("r.parquet").groupby("bag").first().iloc[:, 1:] - [1, 20]) / [2, 50]
    scale = 2 / np.log(1 + 4 * (np.e - 1)) if mode == "mir" else 2 / 4
    np.testing.assert_allclose(noise.abs().mean(), scale, rtol=0.07)
    assert abs(noise.corr().iloc[0, 1]) < 0.07
    source = Provenance(mode, privacy=fa.Privacy(1, (0, 1)), n_labels=2)
    assert source.noise(np.array([4])) == pytest.approx(2 * scale**2, rel=1e-4)


def test_one_draw_of_two_labels_spends_epsilon_and_no_more():
    scale = 1 / share_of(fa.Privacy(0.7, (0, 1)), 2, 3).epsilon
    outputs = np.stack(np.meshgrid(*[np.linspace(-1, 2, 13)] * 2), axis=-1)[..., None, :]
    bags = np.array([*np.ndindex(*[2] * 6)]).reshape(-1, 3, 2)
    densities = np.array(
        [np.exp(-np.abs(outputs - rows).sum(-1) / scale).mean(-1) for rows in bags]
    )
    alike_but_first = np.log(densities).reshape(4, 16, -1)
    assert 0.6999 < np.ptp(alike_but_first, axis=0).max() <= 0.7


def test_answers_may_be_classes(voters):
    plan = fa.pick(voters[["id", "age"]], min_size=5, id="id", ignore="id", rng=0)
    answers = voters.loc[plan.ask.id, ["id", "party"]]
    rows = fa.join(plan, answers, label="party").table.merge(answers)
    np.testing.assert_array_equal(rows.filter(like="bag_label_"), pd.get_dummies(rows.party))


def test_classes_are_compared(voters):
    options = {"min_sizes": 10, "repeats": 2, "losses": "bag", "epsilons": [None, 1], "rng": 0}
    options["strategies"] = ["whitened", "joint"]
    for result in (
        fa.compare_table(voters[["age", "party"]], label="party", **options),
        fa.compare(voters[["age"]], voters.party, **options),
    ):
        assert (result.family, result.recommendation.strategy) == ("multinomial", "whitened")
        (row,) = (r for r in result.rows if r["strategy"] == "whitened" and not r["epsilon"])
        assert row["score"] == pytest.approx(row["full_score"], abs=0.01)
        assert row["score"] > 0.1
        assert "no distances" in str(result)


@pytest.mark.parametrize("command", ["compare in.csv", "fit r.csv -o m.json", "score m.json r.csv"])
def test_a_command_of_one_label_refuses_two(cli, command):
    message = "of one --label" if "compare" in command else "--label is given more than once"
    assert message in cli(f"{command} --label a --label=b", code=2).stderr
