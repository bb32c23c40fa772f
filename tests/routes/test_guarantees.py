"""One guarantee is one test, and `route` runs it on frames, files, streams and clusters."""

import random

import numpy as np
import pandas as pd
import pytest

N = 300
ADDED = {"bag", "bag_label"}
PRIVATE = {"epsilon": 1, "bounds": (-5, 5)}


@pytest.fixture
def rows(rng):
    """Harmless as it is. Each row has its own `a`, by which a test finds it in a release."""
    a, b = rng.permutation(N) / 128 + 1 / 256, rng.normal(size=N).round(3)
    return pd.DataFrame({"a": a, "b": b, "y": (b + rng.normal(size=N)).round(3)})


def with_truth(saved, rows):
    return saved.table[["a", "bag"]].join(rows.set_index("a"), on="a")


# Bags and their labels


def test_every_row_goes_out_once_in_a_bag_of_the_size_asked_for(route, rows):
    table, manifest, _ = route(rows, min_size=7)
    assert table[["a", "b"]].sort_values("a").to_numpy().tolist() == sorted(
        rows[["a", "b"]].to_numpy().tolist()
    )
    assert table.bag.value_counts().between(7, 13).all()
    assert (manifest["n_rows"], manifest["n_bags"]) == (N, table.bag.nunique())
    assert (manifest["n_partitions"] > 1) == (route.name in ("partitions", "dask", "spark"))


def test_rows_that_are_left_out_are_counted(route, rows):
    rows["shop"] = np.repeat(["north", "south", "tiny"], [200, 96, 4])
    rows.loc[:8, "y"] = np.nan
    table, manifest, _ = route(rows, within="shop", small_groups="drop", missing_labels="drop")
    assert sorted(table.a) == sorted(rows.a[9:-4])
    assert table.groupby("bag").shop.nunique().max() == 1
    assert manifest["n_input_rows"] == N
    assert sorted(filter(None, manifest["left_out"].values())) == [4, 9]


def test_bag_labels_are_true_means_and_shares(route, rows, rng):
    rows["party"] = rng.choice(["red", "green", "blue"], N)
    saved = route(rows, label=["y", "party"], min_size=20)
    truth = pd.get_dummies(with_truth(saved, rows), columns=["party"], dtype=float)
    means = truth.groupby("bag").transform("mean")
    for name in "y", "party_red", "party_green", "party_blue":
        (column,) = (each for each in saved.table if each.endswith("_" + name.split("_")[-1]))
        np.testing.assert_allclose(saved.table[column], means[name], atol=1e-12)


def test_a_mir_label_is_that_of_one_row_of_its_bag(route, rows):
    saved = route(rows, mode="mir")
    truth = with_truth(saved, rows)
    assert (truth.y == saved.table.bag_label).groupby(truth.bag).any().all()
    assert saved.table.groupby("bag").bag_label.nunique().max() == 1


def test_positive_values_match_in_any_spelling(route, rows, rng):
    is_positive = rng.random(N) < 0.5
    ones = rng.choice(["yes", "YES", " Yes ", "yes.", "Maybe."], N)
    rows["y"] = np.where(is_positive, ones, rng.choice(["no", "yesterday", "yes!"], N))
    saved = route(rows, positive=["Yes", "maybe"], min_size=30)
    truth = with_truth(saved, rows.assign(y=is_positive))
    np.testing.assert_allclose(saved.table.bag_label, truth.groupby("bag").y.transform("mean"))


def test_an_ambiguous_private_number_is_no_label(route):
    rows = pd.DataFrame({"x": np.arange(N) % 7, "y": [*map(str, range(1, N)), "58,967"]})
    assert '"y"' in route.refusal(rows, epsilon=1, bounds=(0, 99_000))


# What may go out


@pytest.fixture
def with_ids(rows, rng):
    tokens = [rng.bytes(8).hex() + "z" for _ in range(N)]
    return rows.assign(line=np.arange(N), order_id=rng.permutation(N) * 977, token=tokens)


def test_ids_stay_behind_with_a_notice(route, with_ids):
    saved = route(with_ids)
    assert set(saved.table) == set(saved.manifest["columns"]) == {"a", "b", *ADDED}
    names = ["line", "order_id", "token"]
    assert all(f'"{name}"' in saved.notices["ids-withheld"] for name in names)
    assert "ids-withheld" not in route(with_ids, drop=names).notices


def test_a_counter_stays_behind_even_as_the_only_column(route, with_ids):
    assert set(route(with_ids[["line", "y"]], strategy="random").table) == ADDED


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"publish": ["a", "line"]}, {"a", "line"}),
        ({"ignore": "token", "drop": "b"}, {"a", "token"}),
        ({"features": ["a", "order_id"]}, {"a", "b", "order_id"}),
    ],
    ids=["publish", "ignore", "features"],
)
def test_an_id_goes_out_if_it_is_named(route, with_ids, options, expected):
    table = route(with_ids, **options).table
    assert set(table) == expected | ADDED
    names = sorted(expected)
    assert sorted(table[names].to_numpy().tolist()) == sorted(with_ids[names].to_numpy().tolist())


def test_an_index_stays_behind_unless_it_is_named(route, rows, rng):
    if route.name in ("polars", "spark"):
        pytest.skip("the route takes no index")
    unnamed = rows.set_axis(rng.permutation(3 * N)[:N])
    assert set(route(unnamed).table) == {"a", "b", *ADDED}
    if route.name not in ("csv", "command"):  # In CSV a named index is a column like any other.
        named = unnamed.rename_axis("place")
        assert set(route(named).table) == {"a", "b", *ADDED}
        table = route(named, ignore="place").table.reset_index()
        assert dict(zip(table.place, table.a, strict=True)) == named.a.to_dict()


def test_columns_that_only_resemble_ids_go_out(route, rows, rng):
    rows = rows.assign(shop_id=rng.integers(5, size=N), pay=rng.permutation(10**5)[:N])
    rows["day"] = (np.datetime64("2024-01-01") + rng.permutation(N)).astype(str)
    assert set(route(rows).table) == {"a", "b", "shop_id", "pay", "day", *ADDED}


def test_the_order_of_the_input_does_not_go_out(route, rows):
    rows = rows.assign(b=0.5, y=np.sort(rows.y), place=np.arange(N))
    saved = route(rows.drop(columns="place"), features="b", strategy="random")
    truth = with_truth(saved, rows)
    assert abs(np.corrcoef(truth.place, np.arange(N))[0, 1]) < 0.3
    assert truth.groupby("bag").place.std().mean() > 60  # Chance gives 84.


# Labels that can be read off


def shop_labels(rows, n_shops):
    """Thirty shops of ten rows. In the first `n_shops` of them all labels are equal."""
    shops = np.arange(N) // 10
    y = np.where(shops < n_shops, shops - 2.5, rows.y)
    return rows.assign(y=y, shop=[f"s{each}" for each in shops])


def with_first_shop(rows, first, others):
    """Only the first shop's labels are all equal."""
    y = np.concatenate([np.full(10, first), np.resize(others, N - 10)])
    return shop_labels(rows, 0).assign(y=y)


READABLE = {
    "all 0": (lambda rows: with_first_shop(rows, 0, [0, 1]), {}),
    "all the greater of two": (lambda rows: with_first_shop(rows, 5, [-2, 5]), {}),
    "none negative": (lambda rows: with_first_shop(rows, 0.0, rows.y.abs()), {}),
    "one class": (lambda rows: with_first_shop(rows, "red", ["red", "blue", "tan"]), {}),
    "second label": (
        lambda rows: with_first_shop(rows, 1, [0, 1]).assign(z=rows.y),
        {"label": ["z", "y"]},
    ),
    "equal bags": (lambda rows: shop_labels(rows, 7), {}),
    "equal bags under mir": (lambda rows: shop_labels(rows, 7), {"mode": "mir"}),
}
UNREADABLE = {
    "a fifth in equal bags": (lambda rows: shop_labels(rows, 6), {}),
    "0 among negatives": (lambda rows: with_first_shop(rows, 0.0, rows.y), {}),
    "two values under mir": (
        lambda rows: shop_labels(rows, 0).assign(
            y=(np.arange(N) % 7 == 0) * (rows.index > 150) * 1
        ),
        {"mode": "mir"},
    ),
}


@pytest.mark.parametrize("case", READABLE)
def test_labels_that_can_be_read_off_need_consent(route, rows, case):
    make, options = READABLE[case]
    rows, options = make(rows), options | {"bags_from": "shop"}
    message = route.refusal(rows, **options)
    assert "allow" in message
    assert "epsilon" in message
    manifest = route(rows, allow="exact-labels", **options).manifest
    assert (manifest["n_rows"], manifest["allowed"]) == (N, ["exact-labels"])


@pytest.mark.parametrize("case", UNREADABLE)
def test_labels_that_cannot_be_read_off_need_none(route, rows, case):
    make, options = UNREADABLE[case]
    manifest = route(make(rows), bags_from="shop", **options).manifest
    assert (manifest["n_rows"], manifest.get("allowed", [])) == (N, [])


def test_a_rare_label_goes_out_with_noise_or_by_the_owners_choice_of_bags(route, rows):
    rows["y"] = (np.arange(N) % 50 == 0) * 1
    assert "allow" in route.refusal(rows, allow=["repeated-persons", "new-label"])
    assert not route(rows, epsilon=1, positive=1).manifest.get("allowed")
    for choice in {"min_size": 1}, {"strategy": "labels"}:
        assert route(rows, **choice).manifest["allowed"] == ["exact-labels"]


# Columns that give the label away


def test_a_column_that_is_the_label_in_disguise_needs_publish(route, rows):
    rows["late"] = np.exp(rows.y).round(4)
    for options in {"allow": "exact-labels"}, {"ignore": "late", **PRIVATE}:
        assert '"late"' in route.refusal(rows, **options)
    named, dropped = route(rows, publish=["a", "b", "late"]), route(rows, drop="late")
    assert set(named.table) - set(dropped.table) == {"late"}
    assert '"late"' in named.notices["label-in-columns"]
    assert "label-in-columns" not in dropped.notices


def test_columns_that_add_up_to_a_label_need_publish(route, rows, rng):
    rows = rows.assign(cash=rng.integers(90, size=N), card=rng.integers(90, size=N))
    rows["total"] = rows.cash + rows.card
    for options in {"label": "total"}, {"label": ["y", "total"], "ignore": "card"}:
        message = route.refusal(rows, **options)
        assert [f'"{name}"' in message for name in ("cash", "card", "a")] == [True, True, False]
    assert "card" in route(rows, label="total", publish=["cash", "card"]).table


def test_strong_predictors_go_out(route, rows, rng):
    rows["near"] = rows.y + rng.normal(size=N) * 0.15  # R² is 0.99.
    rows["rest"] = rows.y - 3 * rows.b + rng.normal(size=N) * 0.04  # With b it is 0.999.
    assert set(route(rows).table) == {"a", "b", "near", "rest", *ADDED}


# Persons


def test_repeated_persons_under_noise_need_consent(route, rows):
    rows["patient"] = [f"p{row % 50}" for row in range(N)]
    for options in {}, {"drop": "patient"}, {"publish": "a", "allow": "exact-labels"}:
        assert '"patient"' in route.refusal(rows, **PRIVATE, **options)
    manifest = route(rows, allow="repeated-persons", **PRIVATE).manifest
    assert (manifest["n_rows"], manifest["allowed"]) == (N, ["repeated-persons"])


def test_one_repeat_in_the_last_row_counts(route, rows):
    assert '"userId"' in route.refusal(rows.assign(userId=np.arange(N) % (N - 1)), **PRIVATE)


def test_naming_the_person_protects_them(route, rows):
    rows["patient"] = [f"p{row % 50}" for row in range(N)]
    options = {"person": "patient", "max_rows": 2, **PRIVATE}
    if route.name in ("dask", "spark"):  # A cluster cannot, and must not pretend to.
        assert "person" in route.refusal(rows, **options)
        return
    saved = route(rows, **options)
    assert with_truth(saved, rows).patient.value_counts().tolist() == [2] * 50
    assert saved.manifest["privacy"]["unit"] == "person"


def test_columns_that_only_resemble_persons_pass(route, rows):
    places = np.arange(N)
    rows = rows.assign(customer_type=places % 60, user_agent=places % 70, user=places % 49)
    assert route(rows.assign(patient_id=places), **PRIVATE).manifest["n_rows"] == N


# What has no say


def what_is_seen(saved):
    manifest = saved.manifest | {"release_id": None, "sha256": None}
    return saved.table.to_dict("list"), manifest


@pytest.fixture
def fix_secrets(monkeypatch):
    """Each call starts the source of secrets again."""
    return lambda: monkeypatch.setattr("secrets.token_bytes", random.Random(0).randbytes)


@pytest.mark.parametrize("options", [{"publish": ["a", "b"]}, {"drop": "note", **PRIVATE}], ids=str)
def test_an_unpublished_column_changes_nothing(route, rows, fix_secrets, options):
    rows["b"] = [f"1.{100 + row % 97}" for row in range(N)]
    seen = []
    for note in "3", ["1,5", "x" * 999, "13/01/2024"] * (N // 3):
        fix_secrets()
        seen.append(what_is_seen(route(rows.assign(note=note), seed=1, **options)))
    assert seen[0] == seen[1]


def test_nothing_but_the_noise_depends_on_a_label(route, rows, fix_secrets):
    """Equal labels far out of bounds would stop a release that had no noise."""
    seen = []
    for y in rows.y, np.where(np.arange(N) == 7, 1e300, 0.0):
        fix_secrets()
        table, manifest = what_is_seen(route(rows.assign(y=y), **PRIVATE))
        seen.append((table | {"bag_label": None}, manifest))
    assert seen[0] == seen[1]


# Files


def test_only_a_release_that_can_be_made_again_is_replaced(route, rows):
    route(rows, output="out")
    if route.name == "ledger":
        assert "overwrite" in route.refusal(rows, output="out")
    noisy = route(rows, output="out", overwrite=route.name == "ledger", **PRIVATE)
    assert noisy.manifest["privacy"]
    for options in {}, PRIVATE:
        assert "overwrite" in route.refusal(rows, output="out", **options)
    assert route(rows, output="out", overwrite=True).manifest["privacy"] is None


def test_somebody_elses_file_is_not_replaced(route, rows):
    route.path("out").write_text("a,b\n1,2\n")
    route.refusal(rows, output="out")
