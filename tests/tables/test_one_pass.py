import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fastagg as fa
from fastagg._io.table import Table
from tests.notices import allowing_everywhere, notice

usual_notices = allowing_everywhere("memory-limit", "unused-id", "unused-index", "unused-column")
N = 20_000


@pytest.fixture(autouse=True, params=[np.inf, 0], ids=["in turn", "in pairs"])
def snug(request, set_thresholds):
    set_thresholds(least_room_for_pairs=request.param)


@pytest.fixture
def passes(monkeypatch):
    started, batches = [], Table.batches
    monkeypatch.setattr(Table, "batches", lambda *given: started.append(1) or batches(*given))
    return started


def by_bag(rng, min_size=7):
    frame = pd.DataFrame({"a": rng.normal(1e9, 1, N), "b": rng.integers(0, 9, N)})
    frame = frame.assign(c=rng.lognormal(size=N).astype(np.float32))
    frame["y"] = frame.a - 1e9 + frame.b - frame.c + rng.normal(size=N)
    released = fa.release_table(frame, label="y", min_size=min_size, effort="fast", rng=0)
    return released.table.sort_values("bag", ignore_index=True), released.manifest


def streamed(table, manifest, folder, **options):
    fa.TableRelease(table, manifest).save(path := folder / "r.parquet")
    return fa.fit_table(path, memory_limit="8MB", **options)


@pytest.mark.parametrize("min_size", [1, 7, 3000])
@pytest.mark.parametrize("weights", ["equal", "size"])
def test_numbers_that_come_by_bag_are_read_once(rng, tmp_path, passes, min_size, weights):
    table, manifest = by_bag(rng, min_size)
    passes.clear()
    model = streamed(table, manifest, tmp_path, weights=weights)
    assert len(passes) == 1
    bags = table.assign(a=table.a - 1e9).astype(float).groupby("bag")
    means, by = bags.mean(), bags.size() if weights == "size" else 1.0
    oracle = sm.WLS(means.bag_label, sm.add_constant(means[[*"abc"]]), by).fit(cov_type="HC3")
    assert model.coef == pytest.approx(oracle.params[1:], rel=1e-8)
    assert model.stderr == pytest.approx(oracle.bse[1:], rel=1e-6)
    shuffled = fa.fit_table(fa.TableRelease(table.sample(frac=1, random_state=0), manifest))
    assert (model.release_id, model.n_rows) == (shuffled.release_id, N)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(c=table.c.mask(table.index > N - 30)),
        lambda table: table.assign(c=1.0),
        lambda table: pd.concat([table[3:], table[:3]], ignore_index=True),
    ],
    ids=["late gaps", "constant", "late disorder"],
)
def test_a_wrong_guess_changes_nothing(rng, tmp_path, change):
    table, manifest = by_bag(rng)
    table = change(table)
    model = streamed(table, manifest, tmp_path, alpha=0.01)
    shuffled = fa.TableRelease(table.sample(frac=1, random_state=0), manifest)
    oracle = fa.fit_table(shuffled, alpha=0.01)
    assert model.feature_names == oracle.feature_names
    assert model.coef == pytest.approx(oracle.coef, rel=1e-6)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_rounded_copy_of_a_column_is_found_as_on_arrays(rng, tmp_path, is_sorted):
    frame = pd.DataFrame({"a": rng.normal(50, 1, N), "b": rng.normal(size=N)})
    frame = frame.assign(
        copy=(frame.a * 1.8 + 32).astype(np.float32), y=frame.a + rng.normal(size=N)
    )
    released = fa.release_table(frame, label="y", min_size=5, effort="fast", rng=0)
    table = released.table.sort_values("bag") if is_sorted else released.table
    with notice("rank-deficient", '"a", "copy"'):
        model = streamed(table, released.manifest, tmp_path)
    assert model.coef @ [1, 0, 1.8] == pytest.approx(1, abs=0.03)
    assert np.abs(model.coef).max() < 1
