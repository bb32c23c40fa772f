"""Exported models predict what `predict` does, in LightGBM, DuckDB and SQLite."""

import json
import sqlite3
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot

import fastagg as fa
from tests.notices import notice

pytestmark = pytest.mark.filterwarnings("ignore::fastagg.FastaggWarning")

FORMATS = Path(__file__).parent / "formats"
DIALECTS = "bigquery databricks duckdb mysql postgres redshift snowflake spark sqlite trino tsql"
ODD = 'it\'s "é", {a}=`b`] \\ --/*'
TOWNS = ["a", "A", "é", "x'); DROP TABLE rows; --", "back\\", "two\nlines", "${env:HOME}", None]
SMALL = {"num_iterations": 12, "num_leaves": 12, "learning_rate": 0.3, "feature_fraction": 0.9}
SMALL |= {"min_data_in_leaf": 5, "min_data_per_group": 5}
FAMILIES = ["gaussian", "binomial", "poisson", "tweedie", "gamma", "classes"]


def rows(n, seed):
    """A table with a column of every kind, and a score that depends on each."""
    rng = np.random.default_rng(seed)
    x, days, vectors = rng.normal(3, 1, (2, n)), rng.uniform(0, 99, n), rng.normal(1, 1, (n, 2))
    town, shop, (flag, gap, void, unset, bare) = (
        *rng.integers(0, 8, (2, n)),
        rng.random((5, n)) < 0.3,
    )
    frame = pd.DataFrame({ODD: x[0], "gappy x": np.where(gap, np.nan, x[1]), "gappy_x": x[1] ** 2})
    frame["town"], frame["shop_id"] = np.array(TOWNS)[town], np.where(shop, shop * 10, np.nan)
    frame["flag"], frame["void"] = flag, np.where(void, np.nan, 7.0)
    frame["tag"] = np.where(unset, None, "set")
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((days * 86400).round(), "s")
    frame["v"] = [None if none else each for none, each in zip(bare, vectors.tolist(), strict=True)]
    score = x[0] + gap + town % 2 + (shop % 3 == 0) + flag + void + unset + days / 40
    return frame, (score + vectors[:, 0] + bare - 8) / 2


def new_rows():
    """With gaps where training had none, unknown levels, and values out of range."""
    frame = rows(200, 1)[0].astype({"flag": "boolean"}).assign(years=np.linspace(0.5, 2, 200))
    for place, name in enumerate([ODD, "day", "flag", "gappy_x"]):
        frame.loc[place::9, name] = None
    frame.loc[::7, "town"], frame.loc[1::7, "shop_id"], frame.loc[2::7, "void"] = "new", 5, -3
    frame.loc[3::7, "day"] += pd.Timedelta(days=400)
    frame.loc[4::7, "day"] -= pd.Timedelta(days=400)
    return frame


def fitted(family, **options):
    frame, score = rows(1200, 0)
    released = {"label": "y", "min_size": 2, "allow": "exact-labels", "seed": 0}
    y = {"gaussian": score, "binomial": score > 0}.get(family, np.exp(score))
    if family == "classes":
        y = np.array(["lo", "it's", "z"])[np.digitize(score, [-0.3, 0.3])]
        released["classes"] = ["lo", "it's", "z"]
    elif family == "poisson":
        frame["years"], released["exposure"], y = 1 + frame.index % 3, "years", np.round(y)
    elif family in ("tweedie", "gamma"):
        options |= {"family": "tweedie", "power": 2 if family == "gamma" else 1.5}
    release = fa.release_table(frame.assign(y=y), publish=list(frame), **released)
    return fa.fit_table(release, seed=0, **options)


def for_lightgbm(frame, model):
    """Follows the instructions."""
    frame = frame.assign(day=(frame.day - pd.Timestamp(0)) / pd.Timedelta(days=1))
    frame[["v[0]", "v[1]"]] = [each or [np.nan] * 2 for each in frame.v]
    categories = dict.fromkeys(["town", "shop_id", "flag", "tag"], "category")
    return frame[list(model.feature_names)].astype(categories)


def in_duckdb(model, frame):
    with duckdb.connect() as connection:
        connection.register("rows", pa.table(frame) if isinstance(frame, pd.DataFrame) else frame)
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        return connection.sql(model.to_sql()).df()


def in_sqlite(model, frame):
    connection = sqlite3.connect(":memory:")
    lists = {"v": frame.v.map(json.dumps, na_action="ignore")} if "v" in frame else {}
    frame.assign(**lists).to_sql("rows", connection, index=False)
    found = pd.read_sql(model.to_sql(dialect="sqlite"), connection)
    connection.close()
    return found


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def assert_same_in_sql(model, frame, engines=(in_duckdb, in_sqlite)):
    expected = fa.predict_table(model, frame)
    for engine in engines:
        found = engine(model, frame)
        assert list(found) == list(expected)
        for name in expected.columns[frame.shape[1] :]:
            if model.classes and name == "prediction":
                assert found[name].tolist() == expected[name].tolist()
            else:
                assert_close(found[name], expected[name])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_booster_predicts_the_same(family):
    model, frame = fitted(family, learner="trees", params=SMALL), new_rows()
    with notice("prepare-columns", '"day"', '"v"'):
        booster = model.to_lightgbm()
    exposure = frame.years if family == "poisson" else 1.0
    assert_close(booster.predict(for_lightgbm(frame, model)) * exposure, model.predict(frame))
    assert ("exposure" in booster.instructions[-1]) == (family == "poisson")
    dumped = booster.dump_model()
    names = {"gaussian": "regression", "binomial": "binary", "classes": "multiclass"}
    assert dumped["objective"].split()[0] == names.get(family, family)
    assert dumped["feature_names"][:3] == ["it's__é_,_{a}=`b`]___--/*", "gappy_x_", "gappy_x"]
    if family == "gaussian":
        assert (model.importances > 0)[[0, 1, 3, 4, 5, 6, 7, 8, 9]].all()


@pytest.mark.parametrize("more", [{}, {"linear_tree": True}, {"zero_as_missing": True}])
def test_trees_of_an_array_fill_gaps_or_say_how(more):
    X = np.random.default_rng(0).normal(1, 1, (400, 2))
    release = fa.release(X[:, 0] * X[:, 1], fa.Bags.from_ids(np.arange(400)))
    model = fa.fit(X, release, learner="trees", params=SMALL | more, rng=0)
    booster, X[::3, 0], X[1::3, 0] = model.to_lightgbm(), np.nan, 0.0
    given = X.copy()
    if more:
        assert booster.instructions[1].startswith('Replace each gap in "x0" with')
        given[::3, 0] = float(booster.instructions[1].split()[-1].rstrip("."))
    assert_close(booster.predict(given), model.predict(X))


def test_stored_trees_that_tell_a_gap_from_an_unknown_level_say_so(tmp_path):
    stored = json.loads((FORMATS / "model-2-trees.json").read_text())
    frame = pd.DataFrame({"x": [1, 8, np.nan, 8], "kind": ["a", "b", "new", None]})
    for level in "a", "":
        stored["encoder"][1]["levels"][0] = level
        (tmp_path / "m.json").write_text(json.dumps(stored))
        model = fa.Model.load(tmp_path / "m.json")
        booster = model.to_lightgbm()
        assert ('with the text ""' in booster.instructions[-1]) == (level == "")
        given = frame if level else frame.fillna({"kind": ""})
        assert_close(booster.predict(given.astype({"kind": "category"})), model.predict(frame))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_query_predicts_the_same(family):
    model, frame = fitted(family), new_rows()
    frame.loc[5::11, "town"], frame.loc[6::11, "town"] = " e\u0301\t", ""
    frame.at[0, "v"], frame.at[1, "v"] = [None, 1.0], []
    assert_same_in_sql(model, frame)


@pytest.mark.parametrize("dialect", DIALECTS.split())
def test_names_and_values_stay_text(dialect):
    model = fa.Model.load(FORMATS / "model-1-table.json")
    number, category, day = model._encoder.columns
    category = replace(category, column=ODD, levels=TOWNS[3:5])
    model = replace(model, _encoder=replace(model._encoder, columns=(number, category, day)))
    (parsed,) = sqlglot.parse(model.to_sql(f"main.{ODD}", dialect), dialect)
    assert [(each.db, each.name) for each in parsed.find_all(sqlglot.exp.Table)] == [("main", ODD)]
    assert ODD in {each.name for each in parsed.find_all(sqlglot.exp.Column)}
    texts = parsed.find_all(sqlglot.exp.Literal, sqlglot.exp.National)
    assert {each.name for each in texts} >= set(TOWNS[3:5])


@pytest.mark.parametrize("name", ["1-array", "1-table", "3-classes", "3-exposure", "4-embedding"])
def test_stored_linear_models(name):
    frame = pd.DataFrame({"x": [0.3, 2, None], "kind": ["a", "new", None], "years": [1, 2, 0.5]})
    frame["day"], frame["v"] = ["2024-02-01T10:00:00+02:00", "2030-01-01", "NA"], [[1, 2.5]] * 3
    frame = frame[:2][["x"]].set_axis(["x0"], axis=1) if "array" in name else frame
    assert_same_in_sql(fa.Model.load(FORMATS / f"model-{name}.json"), frame)


def test_nan_zones_and_words_for_a_gap(tmp_path):
    frame, score = rows(200, 0)
    frame = frame[["gappy x", "town", "day"]].fillna({"gappy x": -999, "town": "Unknown"})
    frame.assign(bag=frame.index, bag_label=score).to_csv(tmp_path / "r.csv", index=False)
    model = fa.fit_table(
        tmp_path / "r.csv", label="bag_label", missing=["-999", "unknown", "(no |x"]
    )
    with warnings.catch_warnings(action="error"):
        model.to_sql()  # ISO dates need no preparing.
    assert_same_in_sql(model, frame)
    table = pa.table(frame.assign(day=frame.day.dt.tz_localize("America/Lima")))
    table = table.set_column(0, "gappy x", pa.array(np.resize([np.nan, -np.nan, 1], 200)))
    assert_close(in_duckdb(model, table).prediction, model.predict(table))


@pytest.mark.parametrize("engine", [in_duckdb, in_sqlite])
def test_huge_scores_and_rows_that_predict_refuses(engine):
    classes, counts = (
        fa.Model.load(FORMATS / f"model-3-{n}.json") for n in ("classes", "exposure")
    )
    assert_same_in_sql(classes, pd.DataFrame({"x": [1e5, -1e5]}), [engine])
    found = engine(counts, pd.DataFrame({"x": [1e5, -1e5, 1, 1], "years": [1, 1, 0, None]}))
    assert 1e300 < found.prediction[0] < np.inf
    assert found.prediction[1] < 1e-300
    assert found.prediction[2:].isna().all()
    array = replace(fa.Model.load(FORMATS / "model-1-array.json"), family="binomial")
    assert engine(array, pd.DataFrame({"x0": [None, 1e5]})).prediction.fillna(-1).tolist() == [
        -1,
        1,
    ]


def test_sqlite_takes_no_text_for_zero():
    frame = pd.DataFrame({"x0": ["2", "1,200", "abc"]})
    found = in_sqlite(fa.Model.load(FORMATS / "model-1-array.json"), frame).prediction
    assert_close(found, [7, np.nan, np.nan])


def test_many_columns_and_levels():
    rng, model = np.random.default_rng(0), fa.Model.load(FORMATS / "model-1-table.json")
    number, category, _ = model._encoder.columns
    category = replace(category, levels=[f"l{n}" for n in range(2500)], shares=[4e-4] * 2500)
    columns = (*(replace(number, column=f"x{n}") for n in range(1050)), category)
    encoder = replace(model._encoder, columns=columns)
    model = replace(model, _encoder=encoder, coef=rng.normal(size=encoder.width))
    frame = pd.DataFrame(rng.normal(size=(3, 1050))).add_prefix("x")
    assert_same_in_sql(model, frame.assign(kind=["l0", "l2499", "new"]))


def test_large_codes_match_as_floats():
    frame = pd.DataFrame({"shop_id": [1e7, 12345670.0, np.nan] * 9, "bag": range(27)})
    model = fa.fit_table(frame.assign(y=[1.0, 5, 9] * 9), label="y")
    assert_same_in_sql(model, frame)
    assert all(text in model.to_sql(dialect="spark") for text in ("'1.0E7'", "'1.234567E7'"))


def test_long_values():
    frame = pd.DataFrame({"note": ["é" * 99 + "a", "é" * 99 + "b", "c"] * 9, "bag": range(27)})
    model = fa.fit_table(frame.assign(y=[1.0, 5, 9] * 9), label="y")
    assert_same_in_sql(model, frame, [in_duckdb])
    with pytest.raises(fa.InputError, match="another dialect"):
        model.to_sql(dialect="sqlite")


def test_the_command_replaces_only_its_own_files(cli):
    trees, linear = FORMATS / "model-2-trees.json", FORMATS / "model-1-table.json"
    for model, name in (trees, "m.txt"), (linear, "m.sql"):
        Path(name).write_text("SELECT 1")
        assert "--overwrite" in cli("export -o", name, model, code=2).stderr
        assert Path(name).read_text() == "SELECT 1"
        cli("export --overwrite -o", name, model)
        printed = cli("export --table a.b --dialect postgres -o", name, model).stdout
        assert ('["x", "kind"]' in printed) == (model == trees)
    assert '# Give these columns the pandas type "category"' in Path("m.txt").read_text()
    assert lightgbm.Booster(model_file="m.txt").pandas_categorical[0][:2] == ["a", "b"]
    assert Path("m.sql").read_text() == fa.Model.load(linear).to_sql("a.b", "postgres") + "\n"
    assert ".txt" in cli("export -o n.sql", trees, code=2).stderr
    assert ".sql" in cli("export -o n.txt", linear, code=2).stderr
    assert ".sql" in cli("export -o n.csv", linear, code=2).stderr
    assert "snowflake" in cli("export -o n.sql --dialect oracle", linear, code=2).stderr
    assert "--column" in cli("export -o n.sql --column X", linear, code=2).stderr
    assert not [*Path().glob("*n.*")]


WITHOUT_FASTAGG = """
import sys
sys.modules["fastagg"] = None
import lightgbm, numpy, pandas
booster = lightgbm.Booster(model_file="m.txt")
frame = pandas.read_parquet("held.parquet")[booster.feature_name()]
frame = frame.astype({name: "category" for name in frame.select_dtypes(exclude="number")})
numpy.save("found.npy", booster.predict(frame, num_threads=1))
"""


@pytest.mark.parametrize("name", ["housing", "adult"])
def test_real_tables(name, data, tmp_path):
    if name == "housing":
        frame = pd.read_csv(data / "housing.csv").rename(columns={"median_house_value": "y"})
    else:
        reading = {"header": None, "skipinitialspace": True, "na_values": "?"}
        frame = pd.read_csv(data / "adult.data.gz", **reading).add_prefix("c")
        frame["y"] = frame.pop("c14") == ">50K"
    frame = frame.sample(6000, random_state=0).reset_index(drop=True)
    release = fa.release_table(frame[:5000], label="y", min_size=5, allow="exact-labels", seed=0)
    held = frame[5000:].drop(columns="y").reset_index(drop=True)
    held = held.mask(np.random.default_rng(0).random(held.shape) < 0.05)
    held.loc[::10, list(held.select_dtypes(exclude="number"))] = "unseen"
    assert_same_in_sql(fa.fit_table(release), held)
    trees = fa.fit_table(release, learner="trees", params=SMALL, seed=0)
    assert len(fa.export_model(trees, output=tmp_path / "m.txt")) == 2  # No further steps.
    held.to_parquet(tmp_path / "held.parquet")
    subprocess.run([sys.executable, "-c", WITHOUT_FASTAGG], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "found.npy"), trees.predict(held))
