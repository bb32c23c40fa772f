"""`python -m bench labels_totals [equal|voters|adult|claims]...`: exposure, and others' totals."""

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

import fastagg as fa
from bench.common import data_file, markdown


def policies() -> pd.DataFrame:
    return pd.read_parquet(data_file("freMTPL2freq.parquet")).drop(columns="IDpol")


def equal() -> str:
    """With bags of one row, the fit is an ordinary Poisson regression with an offset."""
    frame = policies()
    X = frame[["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]].to_numpy(float)
    y, years = frame.ClaimNb.to_numpy(float), frame.Exposure.to_numpy()
    ours = fa.fit(X, fa.release(y, fa.Bags.from_ids(np.arange(len(y)))), exposure=years)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), exposure=years).fit(tol=1e-12)
    gap = np.abs(np.append(ours.intercept, ours.coef) / theirs.params - 1).max()
    return markdown(["freMTPL2", "Largest relative gap to statsmodels"], [["k = 1", f"{gap:.0e}"]])


def claims() -> str:
    frame = policies()
    held = frame.sample(frac=0.25, random_state=0)
    training = frame.drop(held.index)
    rate = training.ClaimNb.sum() / training.Exposure.sum()
    null = mean_poisson_deviance(held.ClaimNb, rate * held.Exposure)

    def explained(released: object, **options: object) -> float:
        counts = fa.fit_table(released, seed=0, **options).predict(held)
        share = 1 - mean_poisson_deviance(held.ClaimNb, counts) / null
        print(options, share, file=sys.stderr, flush=True)
        return float(share)

    released = fa.release_table(
        training, label="ClaimNb", exposure="Exposure", min_size=10, seed=0, allow="exact-labels"
    )
    single = training.assign(row=range(len(training)))
    own = {"bag": "row", "label": "ClaimNb", "exposure": "Exposure"}
    rows = []
    for learner in "linear", "trees":
        bagged, full = (
            explained(released, learner=learner),
            explained(single, learner=learner, **own),
        )
        rows.append([learner, f"{bagged:.4f}", f"{full:.4f}", f"{bagged / full:.2f}"])
    return markdown(["freMTPL2, deviance explained", "k = 10", "All labels", "Ratio"], rows)


def voters() -> str:
    """The nine shares of party by race, from each precinct's totals by party."""
    frame = pd.read_parquet(data_file("senc_voters.parquet"))
    totals, truth = pd.crosstab(frame.bag, frame.party), pd.crosstab(frame.race, frame.party)
    truth, parties = truth.div(truth.sum(axis=1), axis=0), list(totals.columns)
    races = pd.crosstab(frame.bag, frame.race, normalize="index")
    found = {
        "Goodman's regression": np.linalg.lstsq(races, totals.div(totals.sum(axis=1), axis=0))[0]
    }
    rows = frame.drop(columns="party")
    for name, features in ("Softmax on race", ["race"]), ("Softmax on every column", None):
        model = fa.fit_table(rows, totals=totals, on="bag", total=parties, features=features)
        found[name] = pd.DataFrame(model.predict(rows)).groupby(rows.race.to_numpy()).mean()
    errors = [
        [name, f"{np.abs(np.asarray(each) - truth).mean(axis=None):.3f}"]
        for name, each in found.items()
    ]
    return markdown(["senc_voters", "Mean absolute error"], errors)


def adult() -> str:
    training, held = (
        pd.read_csv(
            data_file(name), header=None, skiprows=skipped, skipinitialspace=True
        ).add_prefix("c")
        for name, skipped in (("adult.data.gz", 0), ("adult.test.gz", 1))
    )
    on, is_rich = ["c3", "c6"], training.pop("c14") == ">50K"
    totals = is_rich.groupby([training[name] for name in on]).agg(rich="sum", people="size")
    is_small = totals.rich.between(1, 4)
    rows = []
    for name, given in [
        (f"all {len(totals)}", totals),
        (
            f'{is_small.sum()} of them "<5"',
            totals.astype(str).assign(rich=totals.rich.astype(str).mask(is_small, "<5")),
        ),
    ]:
        model = fa.fit_table(training, totals=given, on=on, total="rich", count="people")
        rows.append([name, f"{roc_auc_score(held.c14 == '>50K.', model.predict(held)):.3f}"])
    return markdown(["Adult, totals by education and occupation", "AUC"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fa.FastaggWarning)
    parts = {part.__name__: part for part in (equal, voters, adult, claims)}
    for name in sys.argv[1:] or parts:
        print(parts[name](), flush=True)
