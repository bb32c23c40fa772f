"""Cells that look like numbers and are none: codes for a gap, and bottom codes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
import fastagg.dask
from tests.notices import allowing

USUAL = {"label": "y", "min_size": 10, "rng": 0}


def incomes(*codes, dtype="int64"):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"income": rng.normal(60_000, 900, 600).round().astype(dtype)})
    table["y"] = (table.income.astype(float) / 1000 + rng.normal(0, 0.1, 600)).round(3)
    for start, code in enumerate(codes):
        table.loc[start::50, "income"] = np.dtype(dtype).type(code)
    return table


def as_kind(table, kind, folder):
    if kind in ("csv", "parquet"):
        getattr(table, f"to_{kind}")(path := folder / f"in.{kind}", index=False)
        return path
    return {"pandas": table, "polars": pl.from_pandas(table), "arrow": pa.table(table)}[kind]


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "polars", "arrow"])
@pytest.mark.parametrize("codes", [[-999999], [9999999], [-666666666, -222222222]])
def test_a_code_is_refused_until_it_is_named(kind, codes, tmp_path):
    table = incomes(*codes)
    given = as_kind(table, kind, tmp_path)
    with pytest.raises(fa.InputError, match=rf"{codes[0]}.*missing="):
        fa.release_table(given, **USUAL)
    released = fa.release_table(given, missing=codes, **USUAL)
    assert pa.table(released.table)["income"].null_count == table.income.isin(codes).sum()
    model = fa.fit_table(released)
    assert model.coef[0] == pytest.approx(1e-3, rel=0.05)
    with_gaps = table.assign(income=table.income.mask(table.income.isin(codes)))
    assert model.predict(table) == pytest.approx(model.predict(with_gaps))


def test_a_code_that_single_precision_has_rounded():
    table = incomes(-666666666, dtype="float32")
    with pytest.raises(fa.InputError, match=r"missing=.*-6666666"):
        fa.release_table(table, **USUAL)
    assert fa.release_table(table, missing=-666666666, **USUAL).table.income.isna().sum() == 12


@pytest.mark.parametrize("values", [[0, 1500, 41310, 99999], [0, 0, 0, 999], [1, 2, 3, 111]])
def test_a_run_near_the_other_values_is_a_number(values):
    table = pd.DataFrame({"x": np.resize(values, 200), "y": np.arange(200.0)})
    assert sorted(fa.release_table(table, **USUAL).table.x) == sorted(table.x)


def test_a_code_is_found_whichever_rows_share_its_batch(tmp_path):
    table = incomes().assign(income=lambda t: t.income.mask(t.index >= 500, -999999))
    (tmp_path / "parts").mkdir()
    for part in range(6):
        pq.write_table(pa.table(table[100 * part :][:100]), tmp_path / f"parts/{part}.parquet")
    with pytest.raises(fa.InputError, match="-999999"):
        fa.release_table(tmp_path / "parts", **USUAL)


def test_a_code_among_labels_is_refused_but_a_private_one_is_clipped():
    table = incomes()
    table.loc[7, "y"] = -9999
    with pytest.raises(fa.InputError, match="-9999"):
        fa.release_table(table, **USUAL)
    kept = fa.release_table(table, missing="-9999", missing_labels="drop", **USUAL)
    assert kept.manifest["n_rows"] == 599
    with allowing("clipped"):
        assert len(fa.release_table(table, epsilon=1, bounds=(50, 70), **USUAL).table) == 600


def test_a_code_that_training_never_saw_is_not_predicted_from():
    model = fa.fit_table(fa.release_table(incomes(), **USUAL))
    with pytest.raises(fa.InputError, match="-999999"):
        model.predict(incomes(-999999))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_receiver_can_name_a_code_that_went_out(suffix, tmp_path):
    path = tmp_path / f"out.{suffix}"
    fa.release_table(incomes(-999999), ignore="income", strategy="random", output=path, **USUAL)
    with pytest.raises(fa.InputError, match="-999999"):
        fa.fit_table(path, features="income")
    model = fa.fit_table(path, features="income", missing="-999999")
    assert model.coef[0] == pytest.approx(1e-3, rel=0.1)


def written(folder, cells, column="x"):
    years = np.arange(100) % 9 + 3000.0
    table = pd.DataFrame({"x": years, "y": years + np.arange(100) % 7}).astype(str)
    table.loc[: len(cells) - 1, column] = cells
    table.to_csv(path := folder / "in.csv", index=False)
    return path


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("cell", ["1939-", "2,500-", "10.0-"])
def test_a_bottom_code_is_no_negative_number(cell, column, tmp_path):
    with pytest.raises(fa.InputError, match=f"{cell}.*that much or less"):
        fa.release_table(written(tmp_path, [cell] * 5, column), **USUAL)


@pytest.mark.parametrize("cells", [["12.50-"], ["3-", "40-"]])
def test_an_accountants_minus_is_a_sign(cells, tmp_path):
    path = written(tmp_path, cells)
    with allowing("text-as-numbers"):
        released = fa.release_table(path, **USUAL)
    assert min(map(float, released.table["x"].to_pylist())) == -float(cells[-1][:-1])
    predicted = fa.fit_table(released).predict(pa.table({"x": cells[-1:]}))
    assert predicted == fa.fit_table(released).predict(pa.table({"x": [-float(cells[-1][:-1])]}))


def test_a_model_refuses_a_last_minus_that_it_never_saw(tmp_path):
    model = fa.fit_table(fa.release_table(written(tmp_path, []), **USUAL))
    with pytest.raises(fa.InputError, match="1939-"):
        model.predict(pa.table({"x": ["1939-", "1980"]}))


def test_a_class_called_na():
    table = pd.DataFrame({"x": np.arange(90.0) / 7, "y": ["NA", "EU", "AS"] * 30})
    with pytest.raises(fa.InputError, match=r'"NA".*classes='):
        fa.release_table(table, **USUAL)
    released = fa.release_table(table, classes=["NA", "EU", "AS"], **USUAL)
    assert released.table.bag_label_NA.sum() == pytest.approx(30)


@pytest.mark.parametrize("kind", ["parquet", "pandas"])
@pytest.mark.parametrize("scale", [1, -0.01])
def test_a_row_of_totals_in_a_typed_table_is_refused(kind, scale, tmp_path):
    table = incomes() * scale
    table = pd.concat([table, table.sum().to_frame().T], ignore_index=True)
    with pytest.raises(fa.InputError, match="sum of all the others"):
        fa.release_table(as_kind(table, kind, tmp_path), **USUAL)
    table.loc[600, "income"] += 1
    table["y"] = np.arange(601) % 23
    assert (
        len(fa.release_table(table, allow="exact-labels", publish="income", **USUAL).table) == 601
    )


def test_a_cluster_takes_words_for_gaps():
    import dask.dataframe as dd

    frame = dd.from_pandas(incomes(-999999).assign(x=np.arange(600) / 7 % 1), npartitions=3)
    with pytest.raises(fa.InputError, match="-999999"):
        fastagg.dask.release(frame, **USUAL)
    released = fastagg.dask.release(frame, missing=-999999, **USUAL)
    assert released.table.compute().income.isna().sum() == 12
    assert released.table.dtypes.astype(str).tolist() == ["Int64", "float64", "int64", "float64"]


def test_a_private_label_must_have_the_files_decimal_mark(tmp_path):
    """Else 58,967 could be read in one way because of how another label is written."""
    lines = [f'{n}.25,"58,967"' for n in range(30)] + ['0.5,"2,5"']
    (path := tmp_path / "in.csv").write_text("\n".join(["x,y", *lines]))
    with pytest.raises(fa.InputError, match="2,5"):
        fa.release_table(path, epsilon=1, bounds=(0, 1e5), **USUAL)


def test_an_id_has_no_say_in_the_decimal_mark(tmp_path):
    lines = [f"1.000.{n:03};{n % 7 + 1},{n:03};{n}" for n in range(40)]
    (path := tmp_path / "in.csv").write_text("\n".join(["order_id;x;y", *lines]))
    with pytest.raises(fa.InputError, match="decimal or a thousands mark"):
        fa.release_table(path, **USUAL)
