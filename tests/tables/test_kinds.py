"""What a column is, is decided once: every later read obeys it, in any format."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest

import fastagg as fa
from fastagg._columns import cells
from fastagg._columns.dates import spelt_days
from tests.notices import notice

pytestmark = pytest.mark.usefixtures("quiet")
RELEASE = "--label y -k 2 --strategy random --keep-order"


@pytest.fixture
def frame(rng):
    x = rng.normal(size=60).round(2)
    return pd.DataFrame({"x": x, "y": (x + rng.normal(size=60)).round(2)})


def fitted(cli, source, options=""):
    cli(f"release {source} {RELEASE} {options} -o release.csv")
    cli("fit release.csv -o model.json")
    return fa.Model.load("model.json")


def predicted(cli, text, options=""):
    Path("new.csv").write_text(text)
    cli(f"predict model.json new.csv {options} -o out.parquet")
    return pd.read_parquet("out.parquet").prediction.to_numpy()


def kinds(path="release.csv"):
    return json.loads(Path(f"{path}.manifest.json").read_text())["feature_kinds"]


@pytest.mark.parametrize("codes", [["NA", "EU", "-"], ["007", "7", "07"], ["1.1", "1.10", "5E1"]])
def test_a_code_alone_is_the_code_that_was_fitted(cli, frame, codes):
    frame.assign(code=codes * 20).to_csv("in.csv", index=False)
    model = fitted(cli, "in.csv", "--categorical CODE")
    expected = model.predict(pd.DataFrame({"x": 0.5, "code": codes}))
    assert len(set(expected)) == 3
    alone = [predicted(cli, f"x,code\n0.5,{code}\n")[0] for code in codes]
    assert alone == pytest.approx(expected)


def test_the_decimal_mark_and_words_for_gaps_reach_the_model(cli, frame):
    frame.loc[::7, "x"] = -999
    frame.to_csv("in.csv", index=False, sep=";", decimal=",", float_format="%g")
    model = fitted(cli, "in.csv", "--missing -999")
    expected = model.predict(pd.DataFrame({"x": [1234, 1.234, np.nan, -999]}))
    assert expected[2] == expected[3]
    alone = [predicted(cli, f"a;x\nb;{cell}\n")[0] for cell in ("1.234", "1,234", "", "-999")]
    assert alone == pytest.approx(expected)
    assert predicted(cli, "a,x\nb,1.234\n") == pytest.approx(expected[1])
    assert predicted(cli, "a;x\nb;1.234\n", "--decimal .") == pytest.approx(expected[1])
    cli("audit release.csv --original in.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\tday\n1.234\t2024-01-05\n2,5\t2024-01-05\n", "another decimal mark"),
        ("x,day\n12%,2024-01-05\n", "without %"),
        ("x,day\n1,45296\n", "serial date"),
    ],
)
def test_a_cell_that_would_be_read_in_another_way_is_refused(cli, frame, text, message):
    frame.assign(day=pd.date_range("2024-01-01", periods=60)).to_parquet("in.parquet")
    fitted(cli, "in.parquet")
    Path("new.csv").write_text(text)
    assert message in cli("predict model.json new.csv -o out.csv", code=2).stderr


@pytest.mark.parametrize(
    "typings",
    [
        [[7, 10**12], ["7", str(10**12)], [7.0, 1e12], ["7.0", "1000000000000.0"]],
        [[Decimal("7.00"), Decimal("1.50")], [7.0, 1.5], ["7.00", "1.50"]],
        [[True, False], ["True", "FALSE"], [1, 0]],
        [[dt.date(2024, 1, 1), dt.date(2024, 1, 2)], pd.date_range("2024-01-01", periods=2)],
    ],
)
def test_one_value_is_one_category_however_it_is_typed(frame, typings):
    for trained in typings:
        table = frame.assign(kind=list(trained) * 30)
        released = fa.release_table(table, label="y", min_size=2, categorical="kind", rng=0)
        model = fa.fit_table(released)
        found = [model.predict(pd.DataFrame({"x": 0.0, "kind": each})) for each in typings]
        assert found[0][0] != found[0][1]
        assert np.ptp(found, axis=0).max() == 0


def test_groups_join_spellings_of_a_value_but_not_codes():
    table = pa.table({"g": ["7", "7.0", "007", "007", "true", "True"], "y": range(6)})
    released = fa.release_table(table, label="y", min_size=2, bags_from="g", keep_order=True)
    assert released.table["bag_label"].to_pylist() == [0.5, 0.5, 2.5, 2.5, 4.5, 4.5]


def test_a_model_without_spellings_finds_its_levels_in_plain_numbers(cli, frame):
    frame.assign(size=[1.5, 2.5, np.nan] * 20).to_parquet("in.parquet")
    model = fitted(cli, "in.parquet", "--categorical size")
    stored = json.loads(Path("model.json").read_text())
    for column in stored["encoder"]:
        del column["spelling"]
    Path("model.json").write_text(json.dumps(stored))
    expected = model.predict(pd.DataFrame({"x": 0.0, "size": [1.5, np.nan]}))
    assert predicted(cli, "x;size\n0;1,5\n0;NA\n") == pytest.approx(expected)


def test_a_stored_model_keeps_levels_that_now_count_as_one():
    table = pa.table({"c": ["7.0", "7", "8.0", "07"]})
    encoded, places = cells.places_among(pa.array(["7", "7.0", "8"], "large_string"), table, "c")
    assert places.take(encoded.indices).to_pylist() == [1, 0, 2, None]


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("form", ["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f}%"])
def test_numbers_as_text_fit_as_the_numbers_do(cli, frame, rng, source, form):
    amounts = (rng.random(60) * 1100).round(2)
    frame.assign(cost=amounts).to_csv("plain.csv", index=False)
    expected = fitted(cli, "plain.csv", "--seed 1")
    text = frame.assign(cost=[form.format(each) for each in amounts])
    text.to_csv("in.csv", index=False)
    text.to_parquet("in.parquet")
    model = fitted(cli, source, "--seed 1")
    assert model.coef == pytest.approx(expected.coef)
    assert model.predict(text) == pytest.approx(expected.predict(frame.assign(cost=amounts)))
    assert predicted(cli, text.to_csv(index=False)) == pytest.approx(model.predict(text))
    cli(f"audit release.csv --original {source}")


@pytest.mark.parametrize(
    ("values", "reason"),
    [(["$5", "€6"], "mixes"), (["5 kg", "6 kg"], "not a number"), (["12E3", "50"], "a code")],
)
def test_text_that_is_nearly_numbers_says_why_it_is_not(frame, values, reason):
    with notice("numbers-as-text", '"c"', reason):
        fa.release_table(frame.assign(c=values * 30), label="y", min_size=2)


@pytest.mark.parametrize("name", ["", "Unnamed: 0"])
def test_a_saved_index_is_no_feature(cli, frame, name):
    frame.set_axis(np.arange(60) // 2 * 9).to_csv("in.csv", index_label=name)
    cli(f"release in.csv {RELEASE} -o release.csv")
    assert list(kinds()) == ["x"]


def test_whole_numbers_that_all_differ_are_pointed_out(frame, rng):
    table = frame.assign(policy=rng.choice(10**7, 60, replace=False).astype(float))
    with notice("doubtful-id", '"policy"'):
        fa.release_table(table, label="y", min_size=2)
    named = fa.release_table(table.rename(columns={"policy": "IDpol"}), label="y", min_size=2)
    assert named.manifest["features"] == ["x"]


def test_repeated_names_are_told_apart_unless_one_is_named(cli, frame):
    table = pd.concat([frame, frame.x**2], axis=1)
    table.to_csv("in.csv", index=False)
    assert fitted(cli, "in.csv").feature_names == ("x (1)", "x (2)")
    assert "two columns" in cli(f"release in.csv {RELEASE} --drop x -o o.csv", code=2).stderr
    released = fa.release_table(table, label="y", min_size=2, keep_order=True)
    assert released.table["x (2)"].tolist() == (frame.x**2).tolist()


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_spelt_as_pandas_reads_them(rng, unit):
    ticks = rng.integers(-(10**9), 10**9, 40) // 10 ** rng.integers(0, 10, 40)
    column = pa.array(ticks, pa.duration(unit))
    spans = column.to_pandas()
    days = (spans / pd.Timedelta(days=1)).tolist()
    for text in cells.spelt(column), pa.array(map(str, spans), "large_string"):
        assert spelt_days(text)["date"] == pytest.approx(days, rel=1e-9, abs=1e-14)


COUNTS = [1, 2, 3, None, 50, 700]
WORDS = pa.array(["a", "b", None, "c", "a", "long enough to lie outside a view"])
SINGLE = {
    "uuid": pa.array([bytes([each] * 16) for each in range(6)], pa.uuid()),
    "duration": pa.array(COUNTS, pa.duration("ms")),
    "time": pa.array(COUNTS, pa.time32("s")),
    "zoned": pa.array(COUNTS, pa.timestamp("ms", "Europe/Oslo")),
    "date64": pa.array(COUNTS, pa.int32()).cast(pa.date32()).cast(pa.date64()),
    "decimal": pa.array([each and Decimal(each) / 100 for each in COUNTS], pa.decimal256(40, 2)),
    "float32": pa.array([0.1, 0.2, 0.3, None, 1e-3, 7.7], pa.float32()),
    "float16": pa.array(np.array([0.1, 0.2, 0.3, 4, 5, 7.7], np.float16)),
    "view": WORDS.cast(pa.string_view()),
    "dictionary": WORDS.dictionary_encode(),
    "runs": pa.compute.run_end_encode(WORDS),
    "null": pa.nulls(6),
}
COMPOSITE = {
    "bytes": WORDS.cast(pa.binary()),
    "list": pa.array([["a"], [], None] * 2, pa.list_(pa.string_view())),
    "list view": pa.array([[1], [], None] * 2, pa.list_view(pa.int8())),
    "struct": pa.StructArray.from_arrays([WORDS.cast(pa.string_view())], ["a"]),
    "map": pa.array([[("k", 1)]] * 6, pa.map_(pa.string(), pa.int8())),
    "interval": pa.array([(1, 2, 3)] * 6, pa.month_day_nano_interval()),
    "union": pa.UnionArray.from_sparse(pa.array([0, 1] * 3, "int8"), [pa.array(COUNTS), WORDS]),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow"])
@pytest.mark.parametrize("name", [*SINGLE, *COMPOSITE])
def test_every_type_survives_a_release_or_is_refused_by_name(cli, frame, name, suffix):
    table = pa.table(frame[:6]).append_column("odd", column := (SINGLE | COMPOSITE)[name])
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table)
    line = f"release in.arrow {RELEASE} -o out.{suffix}"
    if name in {"csv": COMPOSITE, "parquet": ["interval", "union"], "arrow": ["union"]}[suffix]:
        assert 'column "odd"' in cli(line, code=2).stderr
        return
    cli(line)
    released = fa.TableRelease.load(f"out.{suffix}")
    if suffix != "csv":
        assert released.table["odd"].to_pylist() == column.to_pylist()
    assert fa.fit_table(released, alpha=1.0).feature_names[0] == "x"
    assert (kinds(f"out.{suffix}").get("odd") is None) == (name in COMPOSITE or name == "null")
    cli(f"audit out.{suffix} --original in.arrow")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow"])
def test_binned_and_sparse_columns(frame, tmp_path, suffix):
    table = frame.assign(band=pd.cut(frame.x, 3), flag=pd.arrays.SparseArray([0.0, 1.0] * 30))
    released = fa.release_table(table, label="y", min_size=2)
    released.save(tmp_path / f"out.{suffix}")
    model = fa.fit_table(fa.TableRelease.load(tmp_path / f"out.{suffix}"))
    assert len(model.coef) == 4
    assert model.predict(table) == pytest.approx(fa.fit_table(released).predict(table))


def test_polars_and_pandas_read_categories_that_were_written_in_pieces(cli, set_thresholds):
    set_thresholds(piece_bytes=1)
    words = [f"w{row // 10}" for row in range(3000)]
    table = pl.DataFrame({"kind": pl.Series(words, dtype=pl.Categorical), "y": range(3000)})
    table.with_columns(tags=pl.lit(["new"])).write_ipc("in.arrow")
    cli(f"release in.arrow {RELEASE} --publish kind,tags -o out.arrow")
    assert pl.read_ipc("out.arrow")["kind"].to_list() == words
    assert pd.read_feather("out.arrow")["kind"].tolist() == words


def test_answers_find_their_ids_however_they_are_typed(cli, frame):
    frame.assign(no=range(100, 160)).drop(columns="y").to_csv("in.csv", index=False)
    cli("pick in.csv -k 2 --strategy random --id no -o ask.csv --plan plan.parquet")
    pd.read_csv("ask.csv").astype({"no": float}).assign(y=1.5).to_csv("answers.csv", index=False)
    assert "60 of 60" in cli("join plan.parquet answers.csv --label y -o out.csv").stdout
