import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fastagg as fa
from bench import peers
from bench.common import data_file, gaussian, within_share


def ours(X, y=None, min_size=10, **options):
    return lambda: fa.make_bags(X, y, min_size=min_size, rng=0, **options).ids


def cost(X):
    return lambda ids: f"cost {within_share(X, ids):.4f}"


@pytest.mark.parametrize("entrant", ["fastagg", "KMeans, then Hungarian", "k-means-constrained"])
@pytest.mark.parametrize("n_columns", [8, 32])
def test_against_peers(race, n_columns, entrant):
    X = fa.make_isotropic(5000, n_columns, rng=0).X
    call, rounds = {
        "fastagg": (ours(X, strategy="kmeans"), 9),
        "KMeans, then Hungarian": (lambda: peers.kmeans_then_hungarian(X, 10), 2),
        "k-means-constrained": (lambda: peers.k_means_constrained(X, 10), 1),
    }[entrant]
    race(f"`kmeans`, 5,000 × {n_columns}, k = 10", entrant, call, rounds, cost(X))


@pytest.mark.parametrize("entrant", ["fastagg", "SuperKMeans, training alone"])
def test_many_rows_against_a_peer(race, entrant):
    X, title = gaussian(10**6, 32).astype(np.float32), "`kmeans`, 1M × 32, k = 10"
    if entrant == "fastagg":
        race(title, entrant, ours(X, strategy="kmeans"), 5, cost(X))
    else:
        race(title, entrant, lambda: peers.superkmeans_training(X, 10))


@pytest.mark.parametrize("n_rows", [10**5, 10**6, 10**7])
def test_growth(race, n_rows):
    X, rounds = gaussian(n_rows, 32), {10**5: 5, 10**6: 3}.get(n_rows, 1)
    race(
        "`whitened`, d = 32 (256 B a row), by rows", f"{n_rows:,}", ours(X), rounds, cost(X), n_rows
    )


@pytest.mark.parametrize("entrant", ["2 threads", "1 thread", "effort fast"])
def test_settings(race, entrant):
    X = gaussian(10**6, 32)
    options = {
        "2 threads": {"threads": 2},
        "1 thread": {"threads": 1},
        "effort fast": {"effort": "fast"},
    }[entrant]
    race("`whitened`, 1M × 32", entrant, ours(X, **options), 7, cost(X))


@pytest.mark.parametrize("n_groups", [1, 100_000])
@pytest.mark.parametrize("strategy", ["whitened", "labels"])
def test_groups(race, strategy, n_groups):
    X = gaussian(3 * 10**6, 8)
    within = np.random.default_rng(0).permutation(len(X)) % n_groups
    call = ours(X, X[:, 0], strategy=strategy, within=within)
    race(f"`{strategy}`, 3M × 8, by groups in `within`", f"{n_groups:,}", call, 1)


@pytest.mark.parametrize("min_size", [10, 2, 100, 1000, 10_000])
def test_by_size(race, min_size):
    race(
        "`whitened`, 200,000 × 32, by k",
        f"{min_size:,}",
        ours(gaussian(200_000, 32), min_size=min_size),
        2,
    )


@pytest.mark.parametrize("n_columns", [32, 1, 2, 8, 128, 500])
def test_by_width(race, n_columns):
    race("`whitened`, 200,000 rows, by d", str(n_columns), ours(gaussian(200_000, n_columns)), 2)


@pytest.mark.parametrize("entrant", ["Gaussian", "real"])
@pytest.mark.parametrize("name", ["Adult, one-hot", "randhie, mostly repeats"])
def test_awkward_tables(race, name, entrant):
    if "Adult" in name:
        frame = pd.get_dummies(
            pd.read_csv(data_file("adult.data.gz"), header=None).drop(columns=14)
        )
    else:
        frame = sm.datasets.randhie.load_pandas().exog
    X = frame.to_numpy(float) if entrant == "real" else gaussian(*frame.shape)
    race(f"`whitened`, {name}, {len(X):,} × {X.shape[1]}", entrant, ours(X))


@pytest.mark.parametrize("strategy", ["whitened", "condition", "variance", "joint"])
@pytest.mark.parametrize("n_rows", [10**5, 10**6])
def test_strategies(race, n_rows, strategy):
    X, y, _ = fa.make_correlated(n_rows, 32, rng=0)
    race(f"correlated, {n_rows:,} × 32", f"`{strategy}`", ours(X, y, strategy=strategy), 5)
