"""`release` refuses, and `audit` fails, just where a receiver could read labels off."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa

GIVEN = {"label": "y", "min_size": 2, "bags_from": "shop"}
LABELS = {
    "0 or 1": lambda rng, n: rng.integers(2, size=n),
    "two values": lambda rng, n: rng.choice([-0.1, 0.7], n),
    "counts": lambda rng, n: rng.poisson(1.5, n),
    "signed": lambda rng, n: rng.integers(-3, 3, n),
    "classes": lambda rng, n: rng.choice(["red", "green", "blue"], n),
}


@pytest.fixture
def rare(rng):
    return pd.DataFrame({"x": rng.normal(size=200), "y": (np.arange(200) % 40 == 0) * 1})


def without_consent(released):
    return fa.TableRelease(released.table, released.manifest | {"allowed": []})


def n_fixed(rows):
    """The rows in bags whose mean can be made in one way only."""
    bags = rows.groupby("shop").y
    is_equal = bags.transform("nunique") == 1
    if rows.y.nunique() == 2 or not pd.api.types.is_numeric_dtype(rows.y):
        return is_equal.sum()
    means = bags.transform("mean")
    return (means == 0).sum() if means.min() >= 0 else 0


@pytest.mark.parametrize("kind", LABELS)
def test_a_release_is_refused_just_if_labels_are_fixed_or_too_many_are_equal(kind, rng):
    outcomes = set()
    for _ in range(8):
        shops = np.repeat(np.arange(6), rng.integers(3, 7, 6))
        y = LABELS[kind](rng, len(shops))
        for shop in np.flatnonzero(rng.random(6) < 0.15):
            y[shops == shop] = y[shops == shop][0]
        rows = pd.DataFrame({"x": rng.normal(size=len(y)), "shop": shops, "y": y})
        allowed = fa.release_table(rows, allow="exact-labels", **GIVEN)
        assert fa.audit_table(allowed).worst_case.n_fixed == n_fixed(rows)
        equal_share = (rows.groupby("shop").y.transform("nunique") == 1).mean()
        leaks = bool(n_fixed(rows) or equal_share > 0.2)
        assert bool(fa.audit_table(without_consent(allowed), rows).violations) == leaks
        if leaks:
            with pytest.raises(fa.InputError, match="allow"):
                fa.release_table(rows, **GIVEN)
        else:
            assert not fa.audit_table(fa.release_table(rows, **GIVEN), rows).violations
        outcomes.add(leaks)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "flags",
    [
        "-k 10 --allow exact-labels",
        "-k 1",
        "-k 10 --strategy labels",
        "-k 10 --strategy superbags",
        "-k 10 --strategy joint",
    ],
)
def test_audit_passes_what_the_owner_consented_to(cli, rare, flags):
    rare.to_csv("in.csv", index=False)
    cli(f"release in.csv --label y {flags} -o out.csv")
    cli("audit out.csv")
    cli("audit out.csv --original in.csv")
    assert fa.audit_table("out.csv").worst_case.n_fixed >= 100


def test_audit_fails_a_release_whose_manifest_records_no_consent(cli, rare):
    fa.release_table(rare, label="y", min_size=10, allow="exact-labels").save("out.csv")
    path = Path("out.csv.manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"allowed": []}))
    cli("audit out.csv", code=1)


@pytest.mark.parametrize("flags", ["--strategy priorboost", "--dry-run", "--strategy random"])
def test_other_choices_are_no_consent(cli, rare, flags):
    rare.to_csv("in.csv", index=False)
    assert "--allow" in cli(f"release in.csv --label y -k 10 {flags} -o out.csv", code=2).stderr


def test_a_mistyped_consent_is_refused(rare):
    with pytest.raises(fa.InputError, match="exact-labels"):
        fa.release_table(rare, label="y", min_size=10, epsilon=1, positive=1, allow="exact")


@pytest.mark.parametrize("n_values", [2, 3])
def test_means_that_rounding_moves_off_an_end_are_still_read(n_values):
    """Three times 0.1, over three, is not 0.1."""
    y = np.array([0.1, 0.1, 0.1, *[0.1, 0.7, 0.7] * 9]) if n_values == 2 else np.arange(30) % 3
    y[:3] = y[0]
    rows = pd.DataFrame({"x": np.sin(np.arange(30)), "shop": np.arange(30) // 3, "y": y})
    with pytest.raises(fa.InputError, match="allow"):
        fa.release_table(rows, **GIVEN)


def test_arrays_and_comparisons_are_not_refused(rare):
    X, y = rare[["x"]].to_numpy(), rare.y.to_numpy()
    assert (fa.release(y, fa.make_bags(X, min_size=10)).labels == 0).mean() > 0.5
    assert fa.compare_table(rare, label="y", min_sizes=5, strategies=["random"], repeats=1).rows


def test_a_join_is_not_refused_and_passes_its_audit(rare):
    plan = fa.pick(rare[["x"]], min_size=10)
    released = fa.join(plan, plan.ask.assign(y=(np.arange(len(plan.ask)) == 0) * 1), label="y")
    assert (released.table.bag_label == 0).sum() > 180
    assert not fa.audit_table(released).violations


@pytest.mark.parametrize(
    "name", ["user", "Customer No.", "patient_key", "userId", "CUSTOMERID", "member id", "client"]
)
def test_names_of_persons(rare, name):
    rows, options = rare.assign(**{name: np.arange(200) % 50}), {"label": "y", "min_size": 50}
    with pytest.raises(fa.InputError, match=name):
        fa.release_table(rows, epsilon=1, positive=1, **options)
    assert len(fa.release_table(rows, allow="exact-labels", **options).table) == 200


def test_gaps_are_not_a_repeated_person(rare):
    rows = rare.assign(user=[f"u{row}" if row % 2 else None for row in range(200)])
    assert len(fa.release_table(rows, label="y", min_size=50, epsilon=1, positive=1).table) == 200


@pytest.mark.parametrize(
    "disguise",
    [
        lambda y, x: {"code": np.where(y > 0, "B20", "Z00"), "y": (y > 0) * 1},
        lambda y, x: {"code": np.where(y > 0, x, np.nan), "y": (y > 0) * 1},
        lambda y, x: {"code": np.digitize(y, [-0.5, 0.5]), "y": pd.cut(y, [-9, -0.5, 0.5, 9])},
        lambda y, x: {"code": 1e9 + y - 3 * x},
        lambda y, x: {"code": np.where(x > 1, np.nan, y - 3 * x)},
        lambda y, x: {"code": np.where(y > 0, "north", "south"), "y": x + (y > 0)},
        lambda y, x: {"code": pd.Timestamp("2024-01-01") + pd.to_timedelta(y - 3 * x, "D")},
    ],
    ids=["text", "gaps", "class", "far from 0", "sum with gaps", "sum with a category", "date"],
)
def test_columns_of_any_kind_can_give_the_label_away(rng, disguise):
    y, x = rng.normal(size=(2, 400))
    rows = pd.DataFrame({"x": x, "y": y} | disguise(y, x))
    rows["y"] = rows.y if pd.api.types.is_numeric_dtype(rows.y) else rows.y.astype(str)
    with pytest.raises(fa.InputError, match='"code"'):
        fa.release_table(rows, label="y", min_size=10, allow="exact-labels")


@pytest.mark.parametrize("option", ["within", "bags_from"])
def test_dropping_a_disguise_that_still_makes_the_bags_is_no_remedy(rare, option):
    """Every bag would hold equal labels, and its mean would show them through the noise."""
    rows = rare.assign(y=(rare.index % 2), code=["Z00", "B20"] * 100)
    options = {"label": "y", "min_size": 20, "epsilon": 1, "positive": 1, option: "code"}
    for remedy in {}, {"drop": "code"}:
        with pytest.raises(fa.InputError, match='"code"'):
            fa.release_table(rows, **options, **remedy)


def test_many_columns_of_few_rows_do_not_add_up_by_chance(rng):
    rows = pd.DataFrame(rng.normal(size=(40, 60))).add_prefix("x").assign(y=rng.normal(size=40))
    assert fa.release_table(rows, label="y", min_size=5, strategy="random").table.shape == (40, 62)


def test_real_tables_go_out_unless_their_columns_add_up_to_the_label(cli, data):
    cli("demo --sample people.csv")
    for source, label in [
        ("people.csv", "spend"),
        (data / "housing.csv", "median_house_value"),
        (data / "winequality-white.csv", "quality"),
    ]:
        cli(f"release --label {label} -k 10 -o out.csv", source)
    message = cli("release --label cnt -k 10 -o out.csv", data / "hour.csv", code=2).stderr
    assert '"casual"' in message
    assert '"registered"' in message
