import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import fastagg as fa
from fastagg._bagging.kmeans.clustering import Clustering
from fastagg._bagging.kmeans.points import aligned, whitened_points
from fastagg._bagging.kmeans.splits import fan_out, sort_into_leaves
from fastagg._bagging.request import Groups, Request
from fastagg._design.whitening import Space
from fastagg._kernels.kmeans import fan
from fastagg._kernels.kmeans.block import Partition, measure_bags
from tests.oracles import assert_sizes, centroids, full_r2, r2, within_share

CASC = {
    "census": ([5.6922, 9.0884, 14.1559], [4.963, 7.587, 11.617]),
    "tarragona": ([16.9326, 22.4619, 33.1929], [14.698, 20.186, 30.571]),
    "eia": ([0.4829, 1.6667, 3.8397], [0.408, 0.820, 2.293]),
}


def kmeans_share(X, min_size, **options):
    bags = fa.make_bags(X, min_size=min_size, strategy="kmeans", rng=0, **options)
    assert_sizes(bags, len(X), min_size)
    return within_share(X, bags.ids)


def clustering_of(X, min_size):
    points, groups = aligned(*X.shape), Groups.checked(None, len(X), min_size)
    points[:, : X.shape[1]] = X
    request = Request(
        X, np.empty(0), min_size, groups, "normal", np.random.default_rng(0), 2, print
    )
    return Clustering(points, request)


@pytest.mark.parametrize("min_size", [2, 10, 100])
def test_no_round_raises_the_cost(rng, min_size):
    X = rng.standard_t(3, size=(3001, 5))
    clustering = clustering_of(X, min_size)
    shares = [within_share(X, clustering.ids())]
    for boldness in 1, 1, 3, 0.5, 0, 0, 1:
        clustering.lloyd_round(boldness, dissolve=True)
        shares.append(within_share(X, clustering.ids()))
    assert np.all(np.diff(shares) <= 1e-7)
    assert shares[-1] < 0.95 * shares[0]
    assert clustering.cost == pytest.approx(shares[-1] * len(X) * X.var(axis=0).sum(), rel=1e-4)


@pytest.mark.parametrize(("width", "extra"), [(3, 0), (15, 2), (32, 0), (33, 0)])
def test_many_points_are_whitened_as_by_a_matrix_product(rng, width, extra):
    X = 1e6 + rng.normal(size=(2**20 // width + 3, width)) @ rng.normal(size=(width, width))
    X[:, 0] = 7
    space = Space.of(X, 2)
    points = whitened_points(X, space, 2, extra)
    assert np.allclose(points[:, : width - 1], (X - space.origin) @ space.whitener, atol=1e-6)
    assert points.shape[1] >= width - 1 + extra
    assert not points[:, width - 1 :].any()


@pytest.mark.parametrize(("n_rows", "width", "n_cells"), [(1, 8, 1), (64, 8, 10), (999, 40, 63)])
def test_rows_sort_by_their_nearest_centre_and_their_distance_from_it(rng, n_rows, width, n_cells):
    points, origin, centres = aligned(n_rows, width), aligned(1, width), aligned(64, width)
    points[:], origin[:] = 1e4 + rng.normal(size=points.shape), 1e4
    centres[:] = rng.normal(size=centres.shape)
    rows, words = rng.permutation(n_rows), np.empty(n_rows, np.int64)
    tile = aligned(width + fan.LANE_ROWS, 64)
    fan.find_cells(points, rows, fan.Cells(origin, centres, n_cells), tile, words)
    gaps = cdist(points - origin, centres[:n_cells])[np.sort(words) % 2**32]
    assert np.array_equal(words % 2**32, rows)
    assert np.all(np.diff(100 * gaps.argmin(axis=1) + gaps.min(axis=1)) > -1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_wide_cuts_fall_between_leaves_and_keep_each_row_in_its_group(seed):
    rng = np.random.default_rng(seed)
    bounds = np.append(0, rng.integers(1, 30, 3000).cumsum())
    points, rows, firsts = aligned(bounds[-1], 16), np.arange(bounds[-1]), [0, 7, 2000, 3000]
    points[:] = rng.standard_t(3, points.shape)
    edges = fan_out(points, rows, bounds, np.array(firsts), rng, 2).edges
    assert set(firsts) < set(edges)
    assert np.all(np.diff(edges) > 0)
    for start, stop in pairwise(bounds[firsts]):
        assert np.array_equal(np.sort(rows[start:stop]), np.arange(start, stop))
    cells = np.repeat(np.arange(len(edges) - 1), np.diff(bounds[edges]))
    assert within_share(points[rows], cells) < 0.65


@pytest.mark.parametrize("kind", ["gaussian", "clusters", "repeats"])
def test_wide_cuts_lower_the_cost_and_keep_sizes_groups_and_seeds(rng, set_thresholds, kind):
    centres = rng.normal(size=(2000, 20))[rng.integers(2000, size=60_007)]
    X = {"gaussian": 1, "clusters": 0.1, "repeats": 0}[kind] * rng.normal(size=centres.shape)
    X, within = X + centres * (kind != "gaussian"), np.arange(len(X)) % 7 == 0
    one, two = (fa.make_bags(X, min_size=10, within=within, rng=0, threads=t) for t in (1, 2))
    assert np.array_equal(one.ids, two.ids)
    assert one.n_bags == sum(np.bincount(within) // 10)
    assert one.sizes.min() == 10
    assert set(np.bincount(one.ids, within) % one.sizes) == {0}
    set_thresholds(fewest_rows_to_fan=10**9)
    halved = fa.make_bags(X, min_size=10, within=within, rng=0)
    assert within_share(X, one.ids) < within_share(X, halved.ids)


def test_a_round_is_at_least_an_optimal_assignment(rng):
    X = rng.normal(size=(400, 6))
    clustering = clustering_of(X, 8)
    slots = np.repeat(centroids(X, clustering.ids()), 8, axis=0)
    hungarian = linear_sum_assignment(((X[:, None] - slots) ** 2).sum(axis=2))[1] // 8
    clustering.lloyd_round(0)
    assert within_share(X, clustering.ids()) <= within_share(X, hungarian)


@pytest.mark.parametrize(("n_columns", "reference"), [(8, 0.177), (32, 0.595)])
def test_as_good_as_min_cost_flow_kmeans(n_columns, reference):
    X = fa.make_isotropic(5000, n_columns, rng=0).X
    assert kmeans_share(X, 10) < reference < kmeans_share(X, 10, effort="fast")


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-4, 0), (1e7, 0), (1, 1e9), (1e-200, 0), (1e200, 0)]
)
@pytest.mark.parametrize("strategy", ["kmeans", "whitened"])
def test_scale_and_offset_do_not_matter(rng, strategy, scale, offset):
    X = rng.normal(size=(2000, 4))
    plain, moved = (
        fa.make_bags(Z, min_size=5, strategy=strategy, rng=0) for Z in (X, X * scale + offset)
    )
    assert within_share(X, moved.ids) == pytest.approx(within_share(X, plain.ids), rel=0.03)


def test_whitened_ignores_the_columns_units(rng):
    X = rng.normal(size=(2000, 3))
    ids = fa.make_bags(X * [1e9, 1, 1e-6] + [1.7e12, 0, 0], min_size=5, rng=0).ids
    assert within_share(X, ids) < 1.05 * kmeans_share(X, 5)


def test_an_outlier_does_not_blur_the_rest(rng):
    X = rng.normal(size=(2000, 3))
    ids = fa.make_bags(np.vstack([X, [1e12, 0, 0]]), min_size=5, strategy="kmeans", rng=0).ids
    assert within_share(X, ids[:-1]) < 1.2 * kmeans_share(X, 5)


@pytest.mark.parametrize("effort", ["fast", "normal", "thorough"])
@pytest.mark.parametrize("strategy", ["kmeans", "whitened"])
def test_repeated_rows_cost_nothing(rng, strategy, effort):
    options = {"min_size": 3, "strategy": strategy, "effort": effort, "rng": 0}
    X = rng.permutation([[1, 1]] * 6 + [[2, 2]] * 3)
    assert len(set(zip(X[:, 0], fa.make_bags(X, **options).ids, strict=True))) == 3
    assert fa.make_bags(np.ones((30, 2)), **options).n_bags == 10


def test_bags_dissolve_where_clusters_are_not_multiples_of_k(rng):
    X = np.repeat(rng.normal(size=(40, 3)), 15, axis=0)
    assert kmeans_share(X, 10) < 0.01


def test_offsets_beyond_32_bits(rng):
    """Untouched zeros take no memory, so only the last rows of these 2³¹ cells are real."""
    near, far = aligned(300, 1024), aligned(2**21 + 300, 1024)
    near[:, :4] = far[-300:, :4] = rng.normal(size=(300, 4))
    orders = np.arange(300), 2**21 + np.arange(300)
    costs = []
    for points, order in zip((near, far), orders, strict=True):
        bounds = np.arange(0, 301, 10)
        sort_into_leaves(points, order, bounds, np.array([0, 30]), np.random.default_rng(0), 1)
        bags = Partition(order, bounds[:-1].copy(), np.diff(bounds), aligned(30, 1024))
        costs.append(measure_bags(points, np.arange(30), bags))
    assert np.array_equal(orders[0] + 2**21, orders[1])
    assert costs[0] == costs[1] > 0


def test_memory_is_linear(rng):
    X = rng.normal(size=(100_000, 32))
    fa.make_bags(X[:999], min_size=10)
    tracemalloc.start()
    fa.make_bags(X, min_size=10, effort="fast", threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("min_size", [2, 4, 40, 150])
def test_thorough_keeps_sizes_and_groups(rng, min_size):
    X, groups = rng.normal(size=(331, 2)) ** 3, np.arange(331) % 2
    assert kmeans_share(X, min_size, effort="thorough", within=groups) <= 1.001 * kmeans_share(
        X, min_size, within=groups
    )


@pytest.mark.parametrize("name", CASC)
def test_casc_files(data, name):
    frame = pd.read_csv(data / f"casc_{name}.csv")
    X = frame.drop(columns=["UTILNAME", "STATE", "YEAR", "MONTH"], errors="ignore").to_numpy(float)
    X, (mdav, annealed) = (X - X.mean(axis=0)) / X.std(axis=0), CASC[name]
    assert all(
        100 * kmeans_share(X, k) < figure for k, figure in zip((3, 5, 10), mdav, strict=True)
    )
    assert 100 * kmeans_share(X, 5, effort="thorough") < 1.02 * annealed[1]


@pytest.mark.parametrize(
    ("name", "label"), [("winequality-white", "quality"), ("housing", "median_house_value")]
)
def test_default_bags_lose_little_on_real_data(data, name, label):
    frame = (
        pd.read_csv(data / f"{name}.csv", sep=None, engine="python")
        .select_dtypes("number")
        .dropna()
    )
    y, X = frame.pop(label).to_numpy(float), frame.to_numpy()

    def lost(strategy, seed):
        bags = fa.make_bags(X, min_size=10, strategy=strategy, rng=seed)
        return full_r2(X, y) - r2(y, fa.fit(X, fa.release(y, bags)).predict(X))

    ours, random = (
        [lost(strategy, seed) for seed in range(5)] for strategy in ("whitened", "random")
    )
    assert max(ours) < 0.005
    assert np.mean(ours) < np.mean(random)
