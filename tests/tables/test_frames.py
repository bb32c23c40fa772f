import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
from fastagg._utils.choices import STRATEGIES
from tests.notices import allowing, allowing_everywhere, notice

usual_notices = allowing_everywhere("ids-withheld")
KINDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def released(table, **options):
    return fa.release_table(table, **{"label": "spend", "min_size": 10, "rng": 0, **options})


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_kind_comes_back_and_fits(people, kind, tmp_path):
    people["city"] = people.city.astype("category")
    table = KINDS[kind](people)
    with notice("ids-withheld", '"id"'):
        released(table)
    result = released(table, ignore="id")
    assert type(result.table) is type(table)
    frame = result.table if kind == "pandas" else result.table.to_pandas()
    assert frame.id.tolist() != people.id.tolist()
    frame = frame.sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(
        frame.iloc[:, :-2], people.drop(columns="spend"), check_categorical=False
    )
    assert frame.bag_label.to_numpy() == pytest.approx(
        people.spend.groupby(frame.bag).transform("mean")
    )

    model = fa.fit_table(result)
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    assert (coef["age"], coef["city = Oslo"]) == pytest.approx((2, 30), rel=0.02)
    for name in "r.csv", "r.parquet", "r.arrow":
        result.save(tmp_path / name)
        fa.fit_table(fa.TableRelease.load(tmp_path / name)).save(tmp_path / "m.json")
        shuffled = KINDS[kind](people.iloc[:, ::-1].rename(columns=str.upper))
        assert fa.Model.load(tmp_path / "m.json").predict(shuffled) == pytest.approx(
            model.predict(table)
        )


@pytest.mark.parametrize("is_huge", [False, True])
@pytest.mark.usefixtures("quiet")
def test_odd_types_pass_through(cli, set_thresholds, is_huge):
    if is_huge:
        set_thresholds(chunk_bytes=8)
    columns = {
        "list": [[1], [], None, [2]],
        "bytes": [b"\xff", b"", None, b"a"],
        "decimal": [decimal.Decimal(text) for text in ("1.10", "2.25", "7.00", "9.99")],
        "time": [datetime.time(hour) for hour in (1, 5, 3, 9)],
        "zoned": pa.array([1, 5, 9, 2], pa.timestamp("ms", "Asia/Tokyo")),
        "text": pa.chunked_array([["one", None], ["two", "one"]]),
        "view": pa.array(list("abab"), pa.string_view()),
        "null": pa.nulls(4),
        "big": pa.array([2**64 - 1, 5, None, 7], pa.uint64()),
    }
    table = pa.table({**columns, "spend": [1, 2, 3, 4]})
    pq.write_table(table, "in.parquet")
    released(table, min_size=2, keep_order=True).save("frame.parquet")
    cli("release in.parquet --label spend -k 2 --keep-order -o file.parquet")
    for name in "frame.parquet", "file.parquet":
        assert fa.TableRelease.load(name).table.select(list(columns)).equals(pa.table(columns))
    with pytest.raises(fa.InputError, match="CSV cannot"):
        released(table, min_size=2).save("r.csv")


def test_a_wide_table_is_encoded_as_pandas_would(rng, set_thresholds):
    set_thresholds(encoder_task_cells=1)
    frame = pd.DataFrame(rng.normal(size=(2500, 60))).add_prefix("x")
    frame = frame.assign(x7=rng.choice(list("abc"), 2500), x30=rng.choice(list("de"), 2500))
    X, y = pd.get_dummies(frame).to_numpy(float), rng.normal(size=2500)
    model = fa.fit_table(frame.assign(bag=range(2500), bag_label=y), loss="bag", alpha=0)
    assert model.predict(frame) == pytest.approx(X @ np.linalg.lstsq(X, y)[0])


def test_gaps_and_new_categories_at_prediction(people):
    model = fa.fit_table(released(people))
    rows = people[:3].assign(city=["Lima", "Rome", "Oslo"], age=np.nan)
    with notice("unfamiliar-rows", "Lima") as notices:
        predictions = model.predict(rows)
    assert len(notices) == 1
    assert predictions[:2] == pytest.approx(people.spend.mean(), abs=2)
    with pytest.raises(fa.InputError, match='no column "age"'):
        model.predict(people.drop(columns="age"))


def test_small_groups(people):
    people.loc[:3, "city"] = "Rome"
    people.loc[4:10, "city"] = "Lima"
    people.loc[11:30, "city"] = None
    with pytest.raises(fa.InputError, match=r'"Lima".* 7 rows.*small_groups="drop"'):
        released(people, within="city")
    dropped = released(people, within="city", small_groups="drop")
    assert (len(dropped.table), dropped.manifest["left_out"]) == (589, {"small group": 11})
    assert dropped.table.groupby("bag").city.nunique(dropna=False).max() == 1
    pooled = released(people, within=["city"], small_groups="pool")
    assert (len(pooled.table), pooled.manifest["pooled_rows"]) == (600, 11)
    assert not fa.audit_table(pooled).violations
    with pytest.raises(fa.InputError, match="only 11 rows together"):
        released(people, within="city", small_groups="pool", min_size=12)
    both = released(people, within="city,member", small_groups="drop").table
    assert both.groupby("bag")[["city", "member"]].nunique(dropna=False).max().max() == 1


def test_missing_labels(people):
    people.loc[[7, 9], "spend"] = np.nan
    with pytest.raises(fa.InputError, match="2 rows, first in row 7"):
        released(people)
    assert released(people, missing_labels="drop").manifest["left_out"] == {"missing label": 2}
    assert released(people, missing_labels=5).table.bag_label.sum() == pytest.approx(
        people.spend.sum() + 10
    )
    with pytest.raises(fa.InputError, match="NUMBER"):
        released(people, missing_labels="drop", epsilon=1, bounds=(0, 9))


@pytest.mark.usefixtures("quiet")
def test_labels_known_to_be_0_or_1_default_to_binomial(people):
    high = people.spend + np.random.default_rng(0).normal(0, 40, 600) > 100
    for labels, options, family in [
        (high, {}, "binomial"),
        (np.where(high, ">50K", "<=50K"), {}, "binomial"),
        (high * 1, {"epsilon": 9, "bounds": (0, 1)}, "gaussian"),
        (high, {"epsilon": 9, "bounds": (0, 1)}, "binomial"),
        (high, {"epsilon": 9, "positive": True}, "binomial"),
    ]:
        model = fa.fit_table(released(people.assign(spend=labels), allow="exact-labels", **options))
        assert model.family == family
        assert model.predict(people).mean() == pytest.approx(high.mean(), abs=0.05)
    with pytest.raises(fa.InputError, match=r'matches no row.*"<=50K\.", ">50K\."'):
        released(people.assign(spend=np.where(high, ">50K.", "<=50K.")), positive=">60K")


def test_bags_from_a_column(people):
    result = released(people, bags_from="city", epsilon=1, bounds=(0, 200))
    assert (result.manifest["n_bags"], result.manifest["saw_labels_according_to"]) == (
        3,
        "the owner",
    )
    assert not fa.audit_table(result).violations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "spent"}, 'Did you mean "spend"'),
        ({"features": "age,spend"}, "cannot be a feature"),
        ({"within": "spend"}, "give every label away"),
        ({"bags_from": "spend"}, "give every label away"),
        ({"bags_from": "age", "min_size": 15}, "fewer than the minimum"),
        ({"min_size": 601}, "600 rows cannot fill"),
        ({"bounds": (0, 1)}, "without epsilon="),
        ({"stratgy": "random"}, 'Did you mean "strategy"'),
    ],
)
def test_bad_options(people, options, message):
    with pytest.raises(fa.InputError, match=message):
        released(people, **options)


def test_limits_and_taken_names(people, set_thresholds):
    with pytest.raises(fa.InputError, match='already has a column "bag"'):
        released(people.assign(bag=1))
    with pytest.raises(fa.InputError, match="limit is 4,000"):
        released(pd.DataFrame(np.arange(20.0)[:, None] ** 0.5 * np.ones(4001)).assign(spend=1.0))
    set_thresholds(most_levels=100)
    with pytest.raises(fa.InputError, match="more than 100 categories"):
        released(people.assign(city=[f"w{row % 150}" for row in range(600)]))


def test_ambiguous_dates_are_not_guessed(people):
    people["joined"] = [f"0{1 + row % 5}/0{1 + row % 7}/2024" for row in range(600)]
    with pytest.raises(fa.InputError, match='dates="dmy"'):
        released(people)
    assert released(people, dates="mdy").manifest["feature_kinds"]["joined"] == "mdy"


def test_an_order_that_training_did_not_show_is_not_guessed(people):
    model = fa.fit_table(released(people.assign(joined=people.joined.astype(str))))
    row = people[:1].assign(joined=pd.Timestamp("2021-02-24"))
    assert model.predict(row.assign(joined="2/24/2021")) == pytest.approx(model.predict(row))
    with pytest.raises(fa.InputError, match="another order"):
        model.predict(row.assign(joined="2/3/2021"))


def test_accents_and_spaces_have_one_spelling(people):
    model, row = fa.fit_table(released(people)), people[:1].assign(city="São Paulo")
    assert model.predict(row.assign(city=" Sa\u0303o\u00a0Paulo")) == model.predict(row)


@pytest.mark.parametrize("twin", ["OSLO", "Oslo.", "Ｏｓｌｏ"])
def test_categories_that_look_like_slips_are_named(people, twin):
    people.loc[:9, "city"] = twin
    with notice("similar-values", '"city"', f'"{twin}"'):
        model = fa.fit_table(released(people))
    assert f"city = {twin}" in model.feature_names


@allowing("unused-id")
def test_a_bare_table_needs_its_loss(people):
    result = released(people, ignore="id")
    with pytest.raises(fa.InputError, match="name the loss"):
        fa.fit_table(result.table)
    assert fa.fit_table(result.table, loss="bag").coef == pytest.approx(fa.fit_table(result).coef)
    with pytest.raises(fa.InputError, match="more than one value"):
        fa.fit_table(people, bag="city", label="spend")


@pytest.mark.parametrize("mode", ["llp", "mir"])
@pytest.mark.parametrize("strategy", [*STRATEGIES, "priorboost"])
@pytest.mark.usefixtures("quiet")
def test_any_strategy_can_be_private(people, strategy, mode):
    columns = list(people.drop(columns="spend"))  # The second label follows from "age".
    first, second = (
        released(table, strategy=strategy, mode=mode, publish=columns, epsilon=1, bounds=(0, 200))
        for table in (people, people.assign(spend=people.age > 40))
    )
    assert not fa.audit_table(first, people).violations
    assert first.manifest | {"release_id": 0, "n_bags": 0} == second.manifest | {
        "release_id": 0,
        "n_bags": 0,
    }
    assert first.table.id.tolist() != second.table.id.tolist()
    if strategy in STRATEGIES and "y" not in STRATEGIES[strategy].reads:
        assert first.manifest["n_bags"] == second.manifest["n_bags"]
        assert (
            first.table.sort_values("id").bag.tolist()
            == second.table.sort_values("id").bag.tolist()
        )


def test_a_file_sorted_by_label_does_not_leak_through_ties():
    table = pd.DataFrame({"x": np.arange(2000) % 2 * 1.0, "spend": np.arange(2000) >= 1000})
    result = released(table).table
    assert result.bag_label.isin([0, 1]).mean() < 0.05
    assert result.index.tolist() == list(range(2000))


def test_audit_finds_each_violation(people):
    result = released(people, within="city")
    frame, first = result.table, result.table.index == 0
    for table, message in [
        (frame.assign(bag=frame.bag.mask(first, 9999)), "fewer than 10 rows"),
        (frame.assign(bag_label=frame.bag_label + first), "no single label"),
        (frame.assign(city=frame.city[::-1].to_numpy()), "mixed groups"),
        (frame.assign(spend=1), 'differ from the manifest\'s in "spend"'),
        (frame[frame.bag != 3], "manifest says 600 rows"),
    ]:
        assert message in " ".join(
            fa.audit_table(fa.TableRelease(table, result.manifest)).violations
        )


@pytest.mark.usefixtures("quiet")
def test_audit_matches_shuffled_rows_to_the_original(people):
    sorted_bags = fa.audit_table(
        released(people.assign(spend=people.spend % 1), strategy="labels"),
        people.assign(spend=people.spend % 1),
    )
    assert sorted_bags.disclosure.guess_error_ratio < 0.05
    assert fa.audit_table(released(people), people).disclosure.guess_error_ratio > 0.9
    with pytest.raises(fa.InputError, match="no match for 5 rows"):
        fa.audit_table(released(people), people[5:])


def test_pick_and_join(people):
    plan = fa.pick(people.drop(columns="spend"), min_size=10, id="id", ignore="id", rng=0)
    answers = people[people.id.isin(plan.ask.id)][["id", "spend"]]
    result = fa.join(plan, pd.concat([answers[3:], answers[3:5]]), label="spend")
    assert (result.manifest["mode"], result.manifest["unanswered_bags"]) == ("mir", 3)
    assert len(result.table) + result.manifest["left_out"]["unanswered bag"] == 600
    assert result.table.merge(answers, on="id").eval("spend == bag_label").all()
    assert not fa.audit_table(result).violations
    for bad, message in [
        (pd.concat([answers, answers[:1].assign(spend=0)]), "different answers"),
        (people, "was not asked about"),
        (answers.assign(spend=np.nan), "has an answer"),
    ]:
        with pytest.raises(fa.InputError, match=message):
            fa.join(plan, bad, label="spend")
    with pytest.raises(fa.InputError, match="repeats a value"):
        fa.pick(people, min_size=10, id="age")
