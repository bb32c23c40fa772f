"""The labels that releases fix exactly, against brute force and exact linear algebra."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.optimize import linprog

import fastagg as fa
from fastagg._evaluation.worst_case import Range, Seen, fixed_rows
from tests.notices import only_notice

EXACT = {"label": "y", "allow": "exact-labels"}


def nights(rng, y, n_nights, k, modes=("llp",)):
    """The first night has all rows, and the others most."""
    seen = []
    for night in range(n_nights):
        rows = rng.permutation(len(y))[: len(y) - (rng.integers(3) if night else 0)]
        rows = rows if night else np.arange(len(y))
        bags = fa.Bags.from_ids(rng.permutation(len(rows)) // k)
        seen.append(Seen(fa.release(y[rows], bags, mode=str(rng.choice(modes)), rng=0), rows))
    return seen


def incidence(seen, n_rows):
    return [
        (np.isin(np.arange(n_rows), rows[release.bags.ids == bag]), release, label)
        for release, rows in seen
        for bag, label in enumerate(release.labels)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_binary_labels_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(12) < rng.uniform(0.1, 0.6)).astype(float)
    seen = nights(rng, y, rng.integers(1, 5), rng.integers(2, 6), ["llp", "llp", "mir"])
    worlds = np.array(list(itertools.product((0, 1), repeat=12)))
    for members, release, label in incidence(seen, 12):
        inside = worlds[:, members]
        fits = (inside == label).any(1) if release.mode == "mir" else inside.mean(1) == label
        worlds = worlds[fits]
    found = fixed_rows(seen, Range(0, 1, True))[1]
    assert found.tolist() == (np.ptp(worlds, axis=0) == 0).tolist()


@pytest.mark.parametrize("seed", range(40))
def test_any_numbers_match_the_null_space(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=rng.integers(10, 60)) * 10.0 ** rng.integers(-9, 9)
    k = rng.integers(2, 5)
    seen = nights(rng, y, rng.integers(2, k + 3), k)
    free = null_space(np.array([row for row, *_ in incidence(seen, len(y))], float))
    assert fixed_rows(seen, Range())[1].tolist() == (np.abs(free).sum(axis=1) < 1e-9).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_amounts_that_are_often_zero_are_fixed_only_if_a_linear_programme_agrees(seed):
    rng = np.random.default_rng(seed)
    y = rng.exponential(size=30) * (rng.random(30) < 0.25)
    seen = nights(rng, y, 2, 4)
    matrix = np.array([row for row, *_ in incidence(seen, 30)], float)
    alone, together = fixed_rows(seen, Range(0.0))
    assert together.sum() > alone.sum()
    for row in np.flatnonzero(together):
        for sign in 1, -1:
            extreme = linprog(sign * np.eye(30)[row], A_eq=matrix, b_eq=matrix @ y).x[row]
            assert extreme == pytest.approx(y[row], abs=1e-6)


def test_two_large_nights_of_binary_labels_match_a_linear_programme():
    rng = np.random.default_rng(0)
    y = (rng.random(1500) < 0.1).astype(float)
    seen = nights(rng, y, 2, 10)
    matrix, moved = (
        np.array([row for row, *_ in incidence(seen, len(y))], float),
        np.zeros(len(y), bool),
    )
    while True:  # Move as many more labels as can be moved. The vertices are whole numbers.
        other = linprog((2 * y - 1) * ~moved, A_eq=matrix, b_eq=matrix @ y, bounds=(0, 1)).x
        if not (more := (np.abs(other - y) > 1e-6) & ~moved).any():
            break
        moved |= more
    assert fixed_rows(seen, Range(0, 1, True))[1].tolist() == (~moved).tolist()


def test_a_number_drawn_twice_fixes_the_row_that_both_bags_share():
    rng = np.random.default_rng(0)
    y = rng.normal(size=1000)
    first, second = (
        fa.release(y, fa.Bags.from_ids(ids), mode="mir", rng=0)
        for ids in (np.arange(1000) // 4, np.arange(1000) % 250)
    )
    twice = np.isin(y, first.labels) & np.isin(y, second.labels)
    worst = fa.audit(None, y, first, previous=second, by=twice).worst_case
    assert (worst.n_fixed_alone, worst.n_fixed) == (0, twice.sum())
    assert worst.subgroups[0].n_fixed == worst.subgroups[0].n_rows > 20


def test_a_system_past_the_limit_and_changed_labels_are_noticed(set_thresholds):
    rng = np.random.default_rng(0)
    seen = nights(rng, y := rng.normal(size=40), 5, 3)
    with only_notice("releases-disagree"):
        fixed_rows([*seen, *nights(rng, y + 1, 1, 3)], Range())
    set_thresholds(most_solved_bags=5)
    with only_notice("audit-limit"):
        fixed_rows(seen, Range())


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    age = rng.choice(["young", "old"], 660)
    clicked = rng.random(660) < np.where(age == "young", 0.02, 0.4)
    ids = [f"u{row:04}" for row in range(660)]
    return pd.DataFrame({"id": ids, "x": rng.normal(size=660), "age": age, "y": clicked * 1})


def test_subgroups_are_counted_with_or_without_the_original(people):
    released = fa.release_table(people, **EXACT, ignore="id", min_size=10, rng=0)
    table = released.table
    expected = table.bag_label.isin([0, 1]).groupby(table.age).agg(["size", "sum"])
    worst = fa.audit_table(released, by=["age", "x"]).worst_case
    found = [(each.value, each.n_rows, each.n_fixed) for each in worst.subgroups]
    assert found[:2] == [(age, *expected.loc[age]) for age in ("young", "old")]
    assert [size for _, size, _ in found[2:]] == [66] * 10
    hidden = fa.release_table(people, **EXACT, ignore="id", min_size=10, drop="age", rng=0)
    assert fa.audit_table(hidden, people, by="age").worst_case.subgroups[0].value == "young"
    noisy = fa.release_table(people, label="y", min_size=10, ignore="id", positive=1, epsilon=9)
    assert fa.audit_table(noisy).worst_case.n_fixed == 0


def test_rows_are_recognised_across_files_of_any_format(people, cli, tmp_path):
    made = [
        fa.release_table(
            people[start:][:600], **EXACT, ignore="id", min_size=5, strategy="random", rng=start
        )
        for start in (0, 30, 60)
    ]
    for each, name in zip(made, ["old-1.csv", "old-2.parquet", "new.csv"], strict=True):
        each.save(tmp_path / name)
    seen = [
        Seen(
            fa.Release(fa.Bags.from_ids(t.bag.to_numpy()), t.groupby("bag").bag_label.first()),
            t.id.str[1:].astype(int).to_numpy(),
        )
        for t in (each.table for each in made[::-1])
    ]
    alone, together = fixed_rows(seen, Range(0, 1, True)).sum(axis=1)
    assert alone < together
    for flags in "--previous old-1.csv --previous old-2.parquet", "--previous old-* --key id":
        worst = json.loads(cli(f"audit new.csv --json {flags}").stdout)["result"]["worst_case"]
        assert (worst["n_fixed_alone"], worst["n_fixed"], worst["n_shared"]) == (
            alone,
            together,
            570,
        )
    with pytest.raises(fa.InputError, match=r"new\.csv.* is the same release"):
        fa.audit_table(made[2], previous=tmp_path / "new.csv")
    other = fa.release_table(people, label="x", ignore="id", min_size=5)
    with pytest.raises(fa.InputError, match="another label"):
        fa.audit_table(made[2], previous=[other])


def test_rows_that_look_alike_are_not_paired_by_guess(people):
    first, second = (
        fa.release_table(people[["age", "y"]], **EXACT, min_size=5, strategy="random", rng=seed)
        for seed in (0, 1)
    )
    with only_notice("look-alikes", "660 rows"):
        worst = fa.audit_table(first, previous=second).worst_case
    assert (worst.n_shared, worst.n_fixed) == (0, worst.n_fixed_alone)
