from functools import cache

import numpy as np
import polars as pl
import pytest

import fastagg as fa
from bench import peers
from bench.common import gaussian


@cache
def linear():
    X = gaussian(2_000_000, 32)
    return X, fa.release(
        X[:, 0] + X[::-1, 1], fa.make_bags(X, min_size=10, strategy="random", rng=0)
    )


@cache
def logistic():
    X = gaussian(500_000, 32)
    y = np.random.default_rng(1).random(len(X)) < 1 / (1 + np.exp(-X @ np.full(32, 0.25)))
    released = fa.release(y, fa.Bags.from_ids(np.arange(len(X))))
    return X, released, peers.statsmodels_logistic(X, released.labels)


def ours(X, released, **options):
    """From bare ids, as the peers start, and with standard errors, which they skip."""
    return lambda: (
        fa.fit(X, fa.Release(fa.Bags.from_ids(released.bags.ids), released.labels), **options).coef
    )


@pytest.mark.parametrize("entrant", ["fastagg", "pandas groupby + LinearRegression"])
def test_bag_loss(race, entrant):
    X, released = linear()
    arguments = X, released.bags.ids, released.labels
    call = (
        ours(X, released)
        if entrant == "fastagg"
        else lambda: peers.groupby_then_regression(*arguments)
    )
    race("bag loss, 2M × 32, k = 10", entrant, call, 7)


@pytest.mark.parametrize("entrant", ["fastagg", "LinearRegression"])
def test_instance_loss(race, entrant):
    X, released = linear()
    released = fa.Release(fa.Bags.from_ids(released.bags.ids), released.labels)
    y = released.labels[released.bags.ids]
    call = (
        (lambda: fa.fit(X, released, loss="instance"))
        if entrant == "fastagg"
        else lambda: peers.linear_regression(X, y)
    )
    race("instance loss, 2M × 32, k = 10", entrant, call, 5)


@pytest.mark.parametrize("entrant", ["fastagg", "polars-ds", "glum", "statsmodels"])
def test_logistic(race, entrant):
    X, released, exact = logistic()
    frame = pl.DataFrame(np.column_stack([X, released.labels]))
    call = {
        "fastagg": ours(X, released, family="binomial"),
        "polars-ds": lambda: peers.polars_ds_logistic(frame),
        "glum": lambda: peers.glum_logistic(X, released.labels),
        "statsmodels": lambda: peers.statsmodels_logistic(X, released.labels),
    }[entrant]
    race(
        "logistic, 500,000 × 32",
        entrant,
        call,
        3,
        lambda coef: f"within {np.abs(coef - exact).max():.0e} of statsmodels",
    )
