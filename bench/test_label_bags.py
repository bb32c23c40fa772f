import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from bench import peers
from bench.common import gaussian

N = 10_000_000


def ours(y, min_size=10):
    return lambda: fa.make_bags(y=y, min_size=min_size, strategy="labels")


@pytest.mark.parametrize("entrant", ["fastagg", "np.argsort alone", "microagg1d"])
@pytest.mark.parametrize("min_size", [3, 10, 100, 1000])
def test_against_peers(race, min_size, entrant):
    y = gaussian(N, 1)[:, 0]
    peers.microagg1d(y[:5000], min_size)
    call, rounds = {
        "fastagg": (ours(y, min_size), 5),
        "np.argsort alone": (y.argsort, 3),
        "microagg1d": (lambda: peers.microagg1d(y, min_size), 1),
    }[entrant]
    race(f"`labels`, 10M rows, k = {min_size:,}", entrant, call, rounds)


@pytest.mark.parametrize(
    "shape", ["normal", "lognormal", "0 or 1", "1,000 values", "sorted", "one of -1e15"]
)
def test_awkward_labels(race, shape):
    y = gaussian(N, 1)[:, 0]
    y = {
        "normal": lambda: y,
        "lognormal": lambda: np.exp(3 * y),
        "0 or 1": lambda: (y > 1) * 1.0,
        "1,000 values": lambda: np.round(100 * y),
        "sorted": lambda: np.sort(y),
        "one of -1e15": lambda: np.append(y[1:], -1e15),
    }[shape]()
    race("`labels`, 10M rows, k = 10, by input", shape, ours(y))


@pytest.mark.parametrize("millions", [5, 50])
def test_growth(race, millions):
    y = gaussian(millions * 10**6, 1)[:, 0]
    race("`labels`, k = 10, by rows", f"{millions}M", ours(y), 7, peak_per=len(y))


@pytest.mark.parametrize("entrant", ["fastagg", "pandas groupby"])
def test_release(race, entrant):
    y = gaussian(N, 1)[:, 0]
    ids = ours(y)().ids
    call = {
        "fastagg": lambda: fa.release(y, fa.Bags.from_ids(ids)),
        "pandas groupby": lambda: pd.Series(y).groupby(ids).mean(),
    }[entrant]
    race("bag means, 10M rows, k = 10", entrant, call, 5)
