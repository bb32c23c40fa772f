"""Counts with an exposure, from a table's release to its predictions."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import mean_poisson_deviance

import fastagg as fa
import fastagg.dask

USUAL = {"label": "claims", "exposure": "years", "min_size": 5, "seed": 0, "allow": "exact-labels"}


@pytest.fixture
def policies(rng):
    n = 2000
    frame = pd.DataFrame({"age": rng.normal(size=n).round(3), "area": rng.choice([*"abc"], n)})
    frame["years"] = np.exp(frame.age / 2 + rng.normal(size=n) / 2).round(3)
    rates = np.exp(-0.5 * frame.age + 0.7 * (frame.area == "b"))
    return frame.assign(claims=rng.poisson(frame.years * rates))


def test_bags_of_one_row_equal_statsmodels(policies, quiet):
    theirs = smf.poisson("claims ~ age + area", policies, exposure=policies.years).fit(disp=0)
    released = fa.release_table(policies, **USUAL | {"min_size": 1})
    assert (released.manifest["version"], released.manifest["exposure"]) == (2, "years")
    assert released.manifest["features"] == ["age", "area"]
    assert fa.fit_table(released).predict(policies) == pytest.approx(theirs.predict())


def test_counts_or_rates(policies):
    model = fa.fit_table(fa.release_table(policies, **USUAL))
    counts, years = model.predict(policies), policies.years.to_numpy()
    assert model.predict(policies, exposure=1) == pytest.approx(counts / years)
    assert model.predict(policies, exposure=2 * years) == pytest.approx(2 * counts)
    renamed = policies.rename(columns={"years": "term"})
    assert model.predict(renamed, exposure="term") == pytest.approx(counts)
    with pytest.raises(fa.InputError, match=r'no column "years".*exposure=1'):
        model.predict(renamed)


def test_every_route_gives_one_model(policies, cli, quiet):
    policies.to_csv("in.csv", sep=";", decimal=",", index=False)
    cli("release in.csv --label claims --exposure years -k 5 --allow exact-labels -o out.csv")
    released = fa.TableRelease.load("out.csv")
    released.save("out.parquet")
    counts = fa.fit_table(released).predict(policies)
    bare = fa.fit_table(released.table, loss="bag", exposure="years")
    for model in (
        bare,
        fa.fit_table("out.csv", memory_limit="200KB"),
        fastagg.dask.fit("out.parquet"),
    ):
        assert model.predict(policies) == pytest.approx(counts)
    cli("fit out.csv -o model.json")
    for flags, wanted in ("", counts), ("--exposure 1", counts / policies.years):
        cli(f"predict model.json in.csv -o new.parquet {flags}")
        assert pd.read_parquet("new.parquet").prediction.to_numpy() == pytest.approx(wanted)
    rows = released.table.to_pandas()
    bags = rows.assign(mean=bare.predict(rows)).groupby("bag").mean(numeric_only=True)
    flat = bags.years * bags.bag_label.mean() / bags.years.mean()
    share = 1 - ((bags["mean"] - bags.bag_label) ** 2).sum() / ((flat - bags.bag_label) ** 2).sum()
    told = json.loads(cli("score model.json out.csv --json").stdout)["result"]
    assert told["score"] == pytest.approx(share)
    on_dask = fastagg.dask.release(dd.from_pandas(policies, 2), **USUAL)
    assert fastagg.dask.fit(on_dask).predict(policies) == pytest.approx(counts, rel=0.1)


def test_of_several_labels_only_counts_take_the_exposure(policies):
    labels = {"label": ["area", "claims", "any"]}
    released = fa.release_table(policies.assign(any=policies.claims > 0), **USUAL | labels)
    fits = {"label": "claims"}, {"label": "area"}, {"label": "any", "family": "binomial"}
    assert [fa.fit_table(released, alpha=0, **each).exposure for each in fits] == [
        "years",
        None,
        None,
    ]


def test_compare_scores_against_one_rate_for_all(policies):
    rates = np.exp(-0.5 * policies.age + 0.7 * (policies.area == "b"))
    best, null = (
        mean_poisson_deviance(policies.claims, policies.years * each)
        for each in (rates, policies.claims.sum() / policies.years.sum())
    )
    quick = {"min_sizes": 5, "strategies": ["whitened"], "losses": "bag", "repeats": 3, "seed": 0}
    result = fa.compare_table(policies, label="claims", exposure="years", **quick)
    assert result.family == "poisson"
    assert result.rows[0]["score"] == pytest.approx(1 - best / null, abs=0.04)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"features": ["age", "years"]}, "Take it out of features="),
        ({"drop": "years"}, "Let it go out"),
        ({"publish": ["age"]}, "Let it go out"),
        ({"label": "area"}, "holds classes"),
        ({"exposure": "claims"}, "is a label"),
        ({"exposure": "year"}, 'Did you mean "years"'),
    ],
)
def test_a_column_that_cannot_be_the_exposure(policies, options, remedy):
    with pytest.raises(fa.InputError, match=remedy):
        fa.release_table(policies, **USUAL | options)


@pytest.mark.parametrize("bad", [0, -2, None])
def test_a_bad_exposure_is_found_by_its_line(policies, cli, bad):
    policies.loc[40, "years"] = bad
    policies.to_csv("in.csv", index=False)
    result = cli("release in.csv --label claims --exposure years -k 5 -o out.csv", code=2)
    assert "on line 42" in result.output
