"""Fits to totals by group that were made elsewhere."""

import re
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, softmax

import fastagg as fa
import fastagg.dask
from fastagg._workflows.totals.matching import respelt
from tests.notices import by_code

USUAL = {"on": "zip", "total": "buyers", "count": "people"}


def fitted(rows, totals, fit=fa.fit_table, **options):
    """The model, and all that was said, by code."""
    with warnings.catch_warnings(record=True, action="always") as notices:
        model = fit(rows, totals=totals, **USUAL | options)
    assert all(issubclass(each.category, fa.FastaggWarning) for each in notices)
    return model, by_code(notices)


def carries(text, *parts):
    return all(part in text for part in parts)


def parameters(model):
    return np.append(model.intercept, model.coef)


def towns(rng, n_groups=60, spread=1.0, sizes=(20, 60)):
    zips = np.repeat(np.arange(n_groups), rng.integers(*sizes, n_groups))
    x = (rng.normal(size=n_groups)[zips] + spread * rng.normal(size=len(zips))).round(3)
    rows = pd.DataFrame({"zip": zips, "x": x}).sample(frac=1, random_state=0, ignore_index=True)
    buys = pd.Series(rng.random(len(rows)) < expit(rows.x - 2))
    return rows, buys.groupby(rows.zip).agg(buyers="sum", people="size").reset_index()


@pytest.fixture
def case(rng):
    rows, totals = towns(rng)
    return rows, totals, pytest.approx(parameters(fitted(rows, totals)[0]), abs=1e-7)


def test_groups_of_like_rows_equal_a_binomial_regression(rng):
    rows, totals = towns(rng, spread=0)
    outcomes = np.column_stack([totals.buyers, totals.people - totals.buyers])
    X = sm.add_constant(rows.groupby("zip").x.first())
    theirs = sm.GLM(outcomes, X, sm.families.Binomial()).fit().params.to_numpy()
    model, told = fitted(rows, totals)
    assert (model.feature_names, parameters(model)) == (("x",), pytest.approx(theirs))
    assert "binomial" in told["totals-read"]
    assert "others-groups" in told
    assert " ".join(told["others-groups"].split()) in " ".join(model.summary().split())
    assert parameters(fitted(rows, totals, weights="equal")[0]) != pytest.approx(theirs)


def test_the_count_is_the_true_size(case):
    rows, totals, wanted = case
    model, told = fitted(rows, totals.assign(buyers=totals.buyers * 10, people=totals.people * 10))
    assert parameters(model) == wanted
    assert carries(told["counts-differ"], '"people"', "60 of 60")
    assert parameters(fitted(rows, totals, count=None)[0]) == wanted


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (int, float),
        (int, "{:05}".format),
        ("{:03}".format, int),
        (lambda n: n / 4, "{0}".format),
        ("Town {}".format, " TOWN  {} ".format),
        (lambda n: pd.Timestamp("2024-01-01") + pd.Timedelta(days=n), "%d/%m/%Y"),
        (lambda n: f"z{n}" if n else None, lambda n: f"z{n}" if n else "NA"),
    ],
)
def test_keys_match_however_they_are_typed(case, ours, theirs):
    rows, totals, wanted = case
    if theirs == "%d/%m/%Y":
        keys = totals.zip.map(ours).dt.strftime(theirs)
    else:
        keys = (
            totals.zip.map(ours).map("{:.3f}".format) if ours(1) == 0.25 else totals.zip.map(theirs)
        )
    model, told = fitted(rows.assign(zip=rows.zip.map(ours)), totals.assign(zip=keys))
    assert parameters(model) == wanted
    assert not {"rows-left-out", "lines-left-out"} & set(told)


def test_one_line_may_spell_a_value_unlike_the_others():
    ours = [("Lyon", "1"), ("Lyon", "2"), ("7", "1")]
    theirs = [("LYON", "1"), ("Lyon", "2"), ("7", "1"), ("007", "1")]
    assert respelt(theirs, ours, None) == [*ours, ("007", "1")]


def test_all_that_is_left_out_is_counted(case):
    rows, totals, _ = case
    sizes, edited = totals.people, totals.astype(str).drop(index=[0, 1])
    edited.loc[2, "buyers"] = "*"
    edited.loc[70], edited.loc[71] = ["99", "1", "5"], ["Total", "400", "2400"]
    model, told = fitted(rows, edited)
    assert carries(told["rows-left-out"], f" {sizes[0] + sizes[1]} rows", " 2 groups")
    lines = told["lines-left-out"].splitlines()
    assert len(lines) == 3
    for parts in ['"99"'], ['"Total"', "sum"], ['"*"', f" {sizes[2]} rows"]:
        assert any(carries(line, " 1 line", *parts) for line in lines)
    assert parameters(model) == pytest.approx(parameters(fitted(rows[rows.zip > 2], totals)[0]))


def test_a_sum_with_no_name_is_not_the_group_of_rows_with_no_key(case):
    rows, totals, wanted = case
    rows = pd.concat([rows, pd.DataFrame({"zip": [np.nan] * 3, "x": 0.0})])
    model, told = fitted(rows, pd.concat([totals, totals[["buyers", "people"]].sum().to_frame().T]))
    assert (parameters(model), "sum" in told["lines-left-out"]) == (wanted, True)


@pytest.mark.parametrize(
    ("edit", "options", "error"),
    [
        (lambda t: pd.concat([t, t[3:4]]), {}, 'group "3" in row 3 and again in row 60'),
        (lambda t: t.assign(zip=t.zip + 100), {}, "no row is in a group"),
        (lambda t: t.assign(buyers="5 or so"), {}, '"5 or so" in row 0'),
        (lambda t: t.assign(buyers=t.people + 1), {"family": "binomial"}, "cannot give"),
        (lambda t: t.assign(people=-t.people), {}, "below 0"),
        (lambda t: t.assign(rest=1), {"total": ["buyers", "rest"]}, "a column for the rest"),
        (lambda t: t.assign(buyers="<20"), {}, "all overlap"),
        (lambda t: t, {"on": None}, "Name them with on="),
        (lambda t: t, {"label": "x"}, "plain rows"),
        (lambda t: None, {}, "Give it with totals="),
    ],
)
def test_refusals(rng, edit, options, error):
    rows, totals = towns(rng)
    with pytest.raises(fa.InputError, match=re.escape(error)):
        fitted(rows, edit(totals), **options)


def test_large_figures_as_text(case):
    rows, totals, _ = case
    large = (totals[["buyers", "people"]] * 10**6).map("{:,}".format).assign(zip=totals.zip)
    large.loc[0, "buyers"] = "under 1,000,000"
    model, told = fitted(rows, large)
    assert (model.family, "999999" in told["intervals"]) == ("binomial", True)


def test_shares_and_percentages(case):
    rows, totals, wanted = case
    shares = totals.buyers / totals.people
    for column, values, options in [
        ("part", shares, {}),
        ("part", (100 * shares).map("{:.9f} %".format), {}),
        ("pct", 100 * shares, {}),
        ("part", 100 * shares, {"total_is": "percent"}),
    ]:
        model = fitted(rows, totals.assign(**{column: values}), total=column, **options)[0]
        assert (model.family, parameters(model)) == ("binomial", wanted)


def test_every_route_gives_one_model(case, cli):
    rows, totals, wanted = case
    rows = rows.assign(side=rows.zip % 2 == 0, zip=rows.zip // 2)
    totals = totals.assign(side=1 - totals.zip % 2, zip=totals.zip // 2)
    options = {"on": ["zip", "side"], "features": "x"}
    rows.to_csv("rows.csv", index=False)
    with open("totals.csv", "w", encoding="cp1252") as file:
        file.write("Käufer 2024\n\nZip;Side;Buyers;People\n")
        for line in totals.itertuples():
            line = f"{line.zip:03};{line.side};{line.buyers * 100:,};{line.people * 100:,}\n"
            file.write(line.replace(",", "."))
        file.write("Total;;1;1\n")
    cli(
        "fit rows.csv --totals totals.csv --on zip,side --total buyers --count people",
        *("--features", "x", "-o", "m.json"),
    )
    for model in [
        fa.Model.load("m.json"),
        fitted("rows.csv", totals.set_index(["zip", "side"]), memory_limit="100KB", **options)[0],
        fitted(dd.from_pandas(rows, 3), "totals.csv", fastagg.dask.fit, **options)[0],
    ]:
        assert parameters(model) == wanted


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_intervals_reach_the_maximum_of_the_censored_likelihood(rng, family):
    rows, totals = towns(rng, 150, spread=0, sizes=(30, 31))
    x, n, found = rows.groupby("zip").x.first().to_numpy(), 30, totals.buyers.to_numpy()
    found = found + (rng.random(len(x)) if family == "gaussian" else 0)
    is_small, is_large = found < 5, found > 12
    cells = np.where(is_small, "<5", np.where(is_large, ">12", found.astype(str)))

    def deviance(theta):
        scores = theta[0] + theta[1] * x
        if family == "gaussian":
            law = stats.norm(n * scores, np.exp(theta[2]))
            exact, small = law.logpdf(found), np.log(law.cdf(5) - law.cdf(0))
        else:
            law = (
                stats.binom(n, expit(scores))
                if family == "binomial"
                else stats.poisson(n * np.exp(scores))
            )
            exact, small = law.logpmf(found), law.logcdf(4)
        return -np.where(is_small, small, np.where(is_large, law.logsf(12), exact)).sum()

    model, told = fitted(rows, totals.assign(buyers=cells), family=family)
    best = minimize(deviance, [*parameters(model) * 1.05, 1.0], method="Nelder-Mead").x
    assert parameters(model) == pytest.approx(best[:2], rel=0.004)
    assert f" {(is_small | is_large).sum()} totals" in told["intervals"]
    assert "No standard errors" in model.summary()


def test_dropping_small_cells_is_biased_and_intervals_are_not(rng):
    rows, totals = towns(rng, 600)
    is_hidden = totals.buyers.between(1, 4)
    mean = totals.buyers.sum() / len(rows)
    kept, told = fitted(rows, totals.assign(buyers=totals.buyers.astype(str).mask(is_hidden, "<5")))
    dropped = fitted(rows, totals[totals.buyers >= 5])[0]
    assert carries(told["intervals"], '"<5"', "1 to 4")
    assert parameters(kept) == pytest.approx([-2, 1], abs=0.07)
    assert kept.predict(rows).mean() == pytest.approx(mean, rel=0.01)
    assert dropped.predict(rows).mean() > 1.08 * mean


def test_one_column_a_class(rng):
    rows = towns(rng, 80, spread=0)[0]
    chances = softmax(np.outer(rows.x, [0, 1, -1]) + np.array([0, -1, -1]), axis=1)
    party = (rng.random((len(rows), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    totals = pd.crosstab(rows.zip, np.array([*"abc"])[party])
    theirs = smf.mnlogit("party ~ x", rows.assign(party=party)).fit(disp=0).predict()
    options = {"total": [*"abc"], "count": None}
    for given in totals, 100 * totals.div(totals.sum(axis=1), axis=0):
        model = fitted(rows, given, **options)[0]
        assert (model.classes, model.predict(rows)) == ((*"abc",), pytest.approx(theirs, abs=1e-6))
    hidden = totals.astype(str).mask(totals < 5, "<5")
    assert fitted(rows, hidden, **options)[0].predict(rows) == pytest.approx(theirs, abs=0.02)


def test_few_groups_get_a_penalty(rng):
    rows, totals = towns(rng, 30)
    rows = rows.assign(**{f"noise{j}": rng.normal(size=len(rows)) for j in range(25)})
    (model, told), free = fitted(rows, totals), fitted(rows, totals, alpha=1e-9)[0]
    assert f"alpha = {model.alpha:.3g}" in told["penalty-chosen"]
    errors = [np.abs(each.predict(rows) - expit(rows.x - 2)).mean() for each in (model, free)]
    assert errors[0] < errors[1] / 2


def test_trees_with_an_exposure_and_intervals(rng):
    rows = towns(rng, 300, sizes=(5, 10))[0]
    rows["years"], rates = rng.uniform(1, 20, len(rows)), np.where(rows.x > 0, 0.3, 0.05)
    claims = pd.Series(rng.poisson(rows.years * rates)).groupby(rows.zip).sum()
    totals = claims.astype(str).mask(claims < 5, "<5").rename("buyers")
    quick = {"num_leaves": 3, "learning_rate": 0.3, "feature_fraction": 1, "num_iterations": 30}
    options = {"count": None, "exposure": "years", "learner": "trees", "params": quick, "seed": 0}
    counts = fitted(rows, totals, **options)[0].predict(rows)
    assert np.median(np.abs(counts / (rows.years * rates) - 1)) < 0.15
