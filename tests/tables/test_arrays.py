"""`TableRelease.arrays` hands any learner what `fit_table` fits."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastagg as fa
from tests.notices import notice

pytestmark = pytest.mark.usefixtures("quiet", "seeded_noise")
PRIVATE = {"epsilon": 4.0, "bounds": (0, 200)}
KINDS = {
    "number": {"label": "spend"},
    "mir": {"label": "spend", "mode": "mir", "allow": "exact-labels"},
    "private": {"label": "spend", **PRIVATE},
    "sorted": {"label": "spend", "strategy": "labels"},
    "sorted on noise": {"label": "spend", "strategy": "labels", **PRIVATE},
    "flags": {"label": "bought", "allow": "exact-labels"},
    "private flags": {"label": "size", "positive": "L", "epsilon": 2.0},
    "classes": {"label": "size", "classes": ["S", "M", "L"], "epsilon": 4.0},
    "exposure": {"label": "visits", "exposure": "years"},
    "several": {"label": ["visits", "spend"], **PRIVATE},
    "several by mir": {"label": ["visits", "spend"], "mode": "mir", **PRIVATE},
}


@pytest.fixture
def table(people, rng):
    years = rng.uniform(0.5, 3, len(people))
    return people.assign(
        street=rng.choice([f"street {n}" for n in range(14)], len(people)),
        bought=(rng.random(len(people)) < people.age / 100).astype(int),
        size=rng.choice(["S", "M", "L"], len(people)),
        years=years,
        visits=rng.poisson(years * people.age / 20),
    )


def release_of(table, **options):
    features = ["age", "income", "city", "member", "joined", "street"]
    return fa.release_table(table, min_size=5, features=features, seed=0, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_to_the_arrays_is_the_fit_to_the_table(table, kind):
    released = release_of(table, **KINDS[kind])
    label = "spend" if kind.startswith("several") else None
    X, release = released.arrays(label=label)
    assert (type(X), X.dtype) == (np.ndarray, np.float64)
    assert (release.privacy is not None) == ("epsilon" in KINDS[kind])
    ours, theirs = fa.fit(X, release, alpha=0), fa.fit_table(released, label=label, alpha=0)
    for name in "family", "loss", "mode", "epsilon", "release_id", "uses_exposure", "classes":
        assert getattr(ours, name) == getattr(theirs, name), name
    assert released.feature_names == theirs.feature_names
    assert_allclose(
        ours.predict(
            released.features(table), exposure=table.years if kind == "exposure" else None
        ),
        theirs.predict(table),
        rtol=1e-4,
        atol=1e-5,
    )
    # A score takes out the noise, so it shows whether the release knows how much there is.
    found, wanted = ours.score(X, release), fa.score_table(theirs, released, label=label)
    assert_allclose(found, wanted, rtol=1e-3)
    for line, other in zip(found.calibration, wanted.calibration, strict=True):
        assert_allclose(line["interval"], other["interval"], rtol=1e-3, atol=1e-4)
    assert fa.BagLoss(release).loss == theirs.loss
    assert (fa.BagLoss(release).family == "poisson") == (kind == "exposure")


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_a_saved_release_gives_the_same_arrays(table, tmp_path, name):
    released, path = release_of(table, label="visits", exposure="years"), tmp_path / name
    released.save(path)
    loaded = fa.TableRelease.load(path)
    (X, release), rows = loaded.arrays(), loaded.table.to_pandas()
    assert_array_equal(X[:, loaded.feature_names.index("age")], rows.age)
    assert_array_equal(X[:, loaded.feature_names.index("income is missing")], rows.income.isna())
    assert_array_equal(release.labels[release.bags.ids], rows.bag_label)
    assert_array_equal(release.exposure, rows.years)
    assert_allclose(released.arrays()[0], X)
    table.to_csv(tmp_path / "new.csv", index=False)
    assert_allclose(loaded.features(tmp_path / "new.csv"), released.features(table))


@pytest.mark.parametrize(
    "path",
    sorted(e for e in Path(__file__).parents[1].glob("formats/release-*") if e.suffix != ".json"),
    ids=lambda path: path.name,
)
def test_every_stored_release_gives_arrays(path):
    released = fa.TableRelease.load(path)
    label = released.manifest["label"]["name"]
    X, release = released.arrays(label=label)
    ours, theirs = fa.fit(X, release), fa.fit_table(path, label=label)
    assert released.feature_names == theirs.feature_names
    assert (ours.family, ours.release_id) == (theirs.family, theirs.release_id)


def test_new_rows_take_the_release_s_means_and_shares(table):
    released = release_of(table, label="spend")
    new = table[:3].assign(city=["Oslo", "Lima", "Zürich"], age=[np.nan, 30, 40])
    with notice("unfamiliar-rows", "Lima"):
        X = pd.DataFrame(released.features(new.iloc[:, ::-1]), columns=released.feature_names)
    assert_allclose(X["age"], [table.age.mean(), 30, 40])
    assert_allclose(X["city = Oslo"], [1, (table.city == "Oslo").mean(), 0])
    assert released.features(table[:0]).shape == (0, X.shape[1])
    with pytest.raises(fa.InputError, match="income"):
        released.features(table.drop(columns="income"))


def test_an_embedding_stays_in_single_precision(rng):
    vectors = rng.normal(size=(20_000, 256)).astype(np.float32)
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 256)
    table = pa.table({"e": lists, "x": vectors[:, 0] * 2.0, "y": rng.random(20_000)})
    released = fa.release_table(table, label="y", min_size=50, strategy="random")
    assert_array_equal(released.features(table)[:, :256], vectors)
    tracemalloc.start()
    X, _ = released.arrays()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (X.dtype, X.shape) == (np.float32, (20_000, 257))
    assert peak < 2 * X.nbytes
    with pytest.raises(fa.InputError, match="float32"):
        released.features(pa.table({"e": [[1e60] * 256], "x": [0.0]}))


def test_many_levels_give_a_sparse_array(rng):
    shops = [f"shop {n}" for n in rng.permutation(16_000) % 3000]
    table = pd.DataFrame({"x": rng.random(16_000), "shop": shops, "y": rng.random(16_000)})
    released = fa.release_table(
        table, label="y", min_size=10, strategy="random", features=["x", "shop"]
    )
    X, names = released.arrays()[0], np.array(released.feature_names)
    assert isinstance(X, sparse.csr_array)
    assert_array_equal(X[:, [0]].toarray()[:, 0], released.table.x)
    rows, columns = X[:, 1:].nonzero()
    assert len(rows) >= 15_994
    assert_array_equal(names[1:][columns], "shop = " + released.table.shop.iloc[rows])
    assert (released.features(released.table[:7]) != X[:7]).nnz == 0
    assert released.features(table[:0]).shape == (0, 3000)
    with notice("unfamiliar-rows", "new shop", "no flag"):
        assert released.features(table[:2].assign(shop="new shop"))[:, 1:].nnz == 0


def test_what_cannot_be_arrays_is_refused(table):
    with pytest.raises(fa.InputError, match="Choose one with label="):
        release_of(table, **KINDS["several"]).arrays()
    with pytest.raises(fa.InputError, match="dry run"):
        release_of(table, label="spend", dry_run=True).arrays()
    released = release_of(table, label="spend")
    with pytest.raises(fa.InputError, match="whole bags"):
        fa.TableRelease(released.table[::2], released.manifest).arrays()
