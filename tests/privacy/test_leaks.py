"""Ways other than the noisy values by which labels could reach a receiver."""

import io
import random
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
import fastagg.dask
from fastagg._utils.choices import STRATEGIES
from tests.notices import allowing, only_notice

PRIVATE = {"label": "y", "min_size": 5, "epsilon": 1, "bounds": (-4, 4)}
FLAGS = "--label y -k 5 --epsilon 1 --bounds -4 4"
BLIND = [name for name, strategy in STRATEGIES.items() if "y" not in strategy.reads]
EXPECTED = "ids-withheld", "clipped", "by-partition"


def made(n_rows, seed=0):
    """Sorted by its label."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=n_rows).round(4), "b": rng.integers(9, size=n_rows)})
    frame["user"] = [f"a long name {number:015x}" for number in rng.integers(2**59, size=n_rows)]
    frame["y"] = (frame.a + rng.normal(size=n_rows)).round(3)
    return frame.sort_values("y", ignore_index=True)


def bags_of(table):
    return set(table.groupby("bag").user.apply(frozenset))


@pytest.fixture(autouse=True)
def _ids_are_expected():
    with allowing(*EXPECTED):
        yield


@pytest.fixture
def fix_noise(monkeypatch):
    """Each call starts the source of secrets again."""
    return lambda: monkeypatch.setattr("secrets.token_bytes", random.Random(0).randbytes)


@pytest.mark.parametrize(
    ("index", "kept"),
    [
        (lambda frame: frame.y.rename("score"), []),
        (lambda frame: frame.user.to_numpy(), []),
        (lambda frame: (frame.y * 2).rename("Y"), []),
        (lambda frame: [frame.b.rename("shop"), frame.y], ["shop"]),
    ],
)
@allowing(*EXPECTED, "index-withheld")
def test_an_index_that_repeats_a_withheld_column_is_left_out(index, kept):
    frame = made(200)
    indexed = frame.set_index(index(frame))
    table = fa.release_table(indexed, drop="user", ignore=kept, **PRIVATE).table
    assert list(table) == ["a", "b", "bag", "bag_label"]
    assert table.index.names == (kept or [None])
    assert kept or table.index.equals(pd.RangeIndex(200))


def test_an_innocent_index_comes_back_if_named():
    frame = made(200).set_index("user")
    table = fa.release_table(frame, ignore="user", **PRIVATE).table
    assert table.a.equals(frame.a[table.index])
    assert fa.release_table(frame, drop=iter(["user"]), **PRIVATE).table.index.name is None
    assert fa.pick(frame, min_size=5, drop=iter(["y"])).ask.index.isin(frame.index).all()


@pytest.mark.parametrize(
    "index",
    [lambda frame: frame.y, lambda frame: frame.user.to_numpy(), lambda frame: frame.index**2],
)
def test_a_saved_index_is_held_to_the_same(cli, index):
    frame = made(200)
    frame.set_index(index(frame)).to_parquet("in.parquet")
    cli(f"release in.parquet {FLAGS} --drop user -o out.parquet")
    cli("pick in.parquet -k 5 --drop user,y -o ask.parquet --plan plan.parquet")
    assert pq.read_schema("out.parquet").names == ["a", "b", "bag", "bag_label"]
    assert pq.read_schema("ask.parquet").names == ["a", "b", "row_id"]


def test_metadata_stays_with_the_owner(cli):
    frame, note = made(200), {"note": "SECRET"}
    frame.attrs = note
    nested = pa.struct([pa.field("inner", pa.dictionary(pa.int8(), pa.string()), metadata=note)])
    table = pa.Table.from_pandas(frame).append_column(
        pa.field("nested", nested, metadata=note), pa.array([{"inner": "x"}] * 200, nested)
    )
    table = table.replace_schema_metadata(table.schema.metadata | note)
    pq.write_table(table, "in.parquet")
    cli(f"release in.parquet {FLAGS} --features a -o file.arrow")
    assert b"SECRET" not in Path("file.arrow").read_bytes()
    for result in (
        fa.release_table(table, features="a", **PRIVATE).table,
        fa.pick(table, min_size=5, features="a", drop="y").ask,
    ):
        assert b"SECRET" not in result.schema.serialize().to_pybytes()
    assert not fa.release_table(frame, **PRIVATE).table.attrs
    assert not fastagg.dask.release(dd.from_pandas(frame, 2), **PRIVATE).table.compute().attrs


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("route", ["pandas", "arrow", "polars", "file", "streamed", "dask"])
def test_categories_keep_neither_the_inputs_order_nor_rows_left_out(cli, route, ordered):
    frame = made(3000)
    frame["user"] = pd.Categorical(frame.user, [*frame.user, "left out"], ordered=ordered)
    frame["size"] = pd.Categorical.from_codes(frame.b % 2, ["small", "large"], ordered=True)
    frame.to_parquet("in.parquet")
    with allowing(*EXPECTED, "categories-sorted"):
        if route in ("file", "streamed"):
            limit = "--memory-limit 1MB" if route == "streamed" else ""
            cli(f"release in.parquet {FLAGS} --ignore user -o out.parquet {limit}")
        elif route == "dask":
            fastagg.dask.release(dd.from_pandas(frame, 2), ignore="user", **PRIVATE).save(
                "out.parquet"
            )
        else:
            convert = {"pandas": pd.DataFrame, "arrow": pa.table, "polars": pl.from_pandas}[route]
            fa.release_table(convert(frame), ignore="user", **PRIVATE).save("out.parquet")
    table = pq.read_table("out.parquet")
    for chunk in table["user"].chunks:
        assert chunk.dictionary.to_pylist() == sorted(chunk.to_pylist())
    if route != "polars":
        assert table["size"].chunk(0).dictionary.to_pylist() == ["small", "large"]


@allowing(*EXPECTED, "unused-id")
def test_polars_text_buffers_hold_only_published_rows():
    frame = made(200)
    ask = fa.pick(pl.from_pandas(frame), min_size=5, drop="y").ask
    ask.write_ipc(written := io.BytesIO())
    assert {user for user in frame.user if user.encode() in written.getvalue()} == set(ask["user"])


@pytest.mark.parametrize("noise", ["", "--epsilon 1 --bounds -4 4"])
@pytest.mark.parametrize("limit", ["", "--memory-limit 1MB"])
@pytest.mark.parametrize("strategy", ["random", "whitened", "variance"])
def test_seeded_bags_do_not_depend_on_the_inputs_order(cli, strategy, limit, noise):
    frame, bags = made(3000), []
    for each in frame, frame.sample(frac=1, random_state=0):
        each.to_csv("in.csv", index=False)
        flags = f"--seed 4 --strategy {strategy} --ignore user --overwrite {limit} {noise}"
        cli(f"release in.csv --label y -k 5 -o r.csv {flags}")
        bags.append(bags_of(pd.read_csv("r.csv")))
    assert bags[0] == bags[1]


@pytest.mark.parametrize("limit", ["", "--memory-limit 1MB"])
def test_a_seed_does_not_tell_where_twins_were(cli, limit):
    """A receiver who knows the seed and the features' order replays the job on row numbers."""
    n_rows, results = 6000, []
    frame = pd.DataFrame({"a": np.arange(n_rows) % 3})
    for labels in np.arange(n_rows) ** 1.001, np.arange(n_rows) ** 1.001, np.arange(n_rows):
        frame.assign(y=labels).to_csv("in.csv", index=False)
        cli(f"release in.csv --label y -k 2 --seed 42 --strategy random -o r.csv {limit}")
        results.append(pd.read_csv("r.csv").groupby("bag").bag_label.first())
    released, again, replayed = results
    assert released.equals(again)
    assert abs(released.corr(replayed)) < 0.1


def test_a_seed_does_not_tell_which_row_was_drawn(rng):
    y, bags = rng.permutation(5000), fa.Bags.from_ids(np.arange(5000) // 5)
    released, again, replayed = (
        fa.release(labels, bags, mode="mir", rng=42).labels for labels in (y, y, np.arange(5000))
    )
    assert np.array_equal(released, again)
    assert np.mean(y[replayed.astype(int)] == released) == pytest.approx(1 / 5, abs=0.05)


def test_a_dask_frame_that_changes_between_passes_is_refused():
    frame = dd.from_pandas(made(200), 2)
    fresh = np.random.default_rng
    shifting = frame.map_partitions(lambda part: part.assign(y=fresh().random(len(part))))
    with pytest.raises(fa.InputError, match="changed between passes"):
        fastagg.dask.release(shifting, **PRIVATE)


@pytest.mark.parametrize(
    ("cell", "value"),
    [("2,5", 2.5), ("2.5", 2.5), ("007", 7), ("1e999", 9), ("-inf", 0), ("9" * 30, 9), ("true", 1)],
)
def test_a_private_label_is_read_from_its_own_cell(cli, cell, value):
    lines = [f"{1 + row % 9}.{100 + row}\t{1.5 if row else cell}\n" for row in range(100)]
    Path("in.tsv").write_text("pay\ty\n" + "".join(lines))
    cli("release in.tsv --label y -k 100 --epsilon 1e6 --bounds 0 9 -o out.csv")
    table = pd.read_csv("out.csv")
    assert table.pay.max() < 10
    assert table.bag_label[0] == pytest.approx((99 * 1.5 + value) / 100, abs=1e-4)


def test_no_valid_label_stops_a_private_release():
    frame, options = made(100), PRIVATE | {"epsilon": 1e6, "min_size": 100}
    odd = pd.Series([10**400, "2", True, np.inf, *[0] * 96], dtype=object)
    released = fa.release_table(frame.assign(y=odd), **options)
    assert released.table.bag_label[0] == pytest.approx(0.11, abs=1e-4)
    assert (
        fa.audit_table(released, frame.assign(y=[1e308, *[0] * 99])).disclosure.clipped_share
        == 0.01
    )
    with only_notice("positive-unmatched"):
        nobody = fa.release_table(frame.assign(y="no"), positive="yes", **options)
    assert nobody.manifest["label"]["kind"] == "binary"


def private_release(cli, frame, route, suffix, strategy, mode, seed):
    """All that a receiver sees, as its table, the sizes of its parts, and its manifest."""
    options = PRIVATE | {"strategy": strategy, "mode": mode, "effort": "fast", "seed": seed}
    output, has_ids = f"out.{suffix}", "user" in frame
    options["ignore"] = ["user"] * has_ids
    if route == "dask":
        fastagg.dask.release(dd.from_pandas(frame, 3), partition_rows=700, **options).save(
            "parts", overwrite=True
        )
        output = "parts"
    elif route == "frame":
        fa.release_table(frame, **options).save(output, overwrite=True)
    else:
        source = f"in.{suffix}"
        {"csv": frame.to_csv, "parquet": frame.to_parquet, "arrow": frame.to_feather}[suffix](
            source
        )
        flags = f"--strategy {strategy} --mode {mode} --effort fast" + f" --seed {seed}" * bool(
            seed
        )
        limit = "--memory-limit 1MB" if route == "streamed" else ""
        cli(
            f"release {source} {FLAGS} {flags} -o {output} --overwrite {limit}",
            *["--ignore", "user"] * has_ids,
            *["--drop", "column1"] * (suffix == "csv"),
        )
    released = fa.TableRelease.load(output)
    parts = [len(chunk) for chunk in released.table["a"].chunks]
    return released.table.to_pandas(), parts, released.manifest | {"release_id": 0, "sha256": 0}


@pytest.mark.parametrize("route", ["frame", "file", "streamed", "dask"])
@pytest.mark.parametrize("strategy", [*STRATEGIES, "priorboost"])
def test_one_changed_label_changes_only_noisy_values(cli, fix_noise, monkeypatch, strategy, route):
    chance = random.Random(f"{strategy} {route}")
    frame = made(2000, chance.randrange(99))
    if chance.random() < 0.4:
        frame = frame.assign(a=frame.a.round(), user="same").drop(columns="user")  # Many twins.
    changed = frame.copy()
    changed.loc[chance.randrange(2000), "y"] = chance.choice([0.0, -1.23456789012345, 1.7e308])
    case = chance.choice(["csv", "parquet", "arrow"]), strategy, chance.choice(["llp", "mir"])
    seed = chance.choice([None, 7])
    if strategy not in BLIND:
        # These bags follow from noisy labels, so hold those still. Whatever differs then has
        # reached the release by some other way.
        monkeypatch.setattr(
            "fastagg._labels.mechanisms._on_grid", lambda y, *_: np.zeros(len(y), int)
        )
        monkeypatch.setattr("fastagg._labels.entropy.Entropy.bound_to", lambda self, *_: self)
    seen = []
    for each in frame, changed:
        fix_noise()
        table, parts, manifest = private_release(cli, each, route, *case, seed)
        seen.append((table.drop(columns="bag_label").to_dict("list"), parts, manifest))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("route", ["frame", "file", "streamed", "dask"])
@pytest.mark.parametrize("labels", [["kind"], ["y", "kind"]])
def test_one_changed_class_changes_only_noisy_values(cli, fix_noise, monkeypatch, labels, route):
    """The changed row is the only one of its class, and the only one that is no plain number."""
    chance, classes = random.Random(f"{labels} {route}"), ["1", "2", "03", "rare"]
    frame = made(2000, chance.randrange(99))
    frame = frame.assign(kind=np.array(classes)[(frame.y > 0) * 1])[["a", "b", "user", *labels]]
    changed = frame.copy()
    changed.loc[chance.randrange(2000), "kind"] = chance.choice(classes[2:])
    owner = "kind=" if labels[1:] else ""
    flags = f"{' '.join(f'--label {name}' for name in labels)} -k 5 --epsilon 1 --bounds -4 4"
    monkeypatch.setitem(globals(), "FLAGS", f"{flags} --classes {owner}{','.join(classes)}")
    given = {"label": labels, "classes": {"kind": classes}}
    monkeypatch.setitem(globals(), "PRIVATE", PRIVATE | given)
    case = chance.choice(["csv", "parquet"]), chance.choice(BLIND), chance.choice(["llp", "mir"])
    seed, seen = chance.choice([None, 7]), []
    for each in frame, changed:
        fix_noise()
        table, parts, manifest = private_release(cli, each, route, *case, seed)
        assert table.filter(like="bag_label").shape[1] == 3 + len(labels)
        seen.append(
            (list(table), table[["a", "b", "user", "bag"]].to_dict("list"), parts, manifest)
        )
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    ("label", "disguise"),
    [
        (lambda y: y > 2, lambda y, rng: (y > 2) * rng.lognormal(size=len(y))),
        (lambda y: y > 0, lambda y, rng: np.where(y > 0, rng.normal(size=len(y)), np.nan)),
        (lambda y: y > 0, lambda y, rng: (y > 0) ^ (rng.random(len(y)) < 0.01)),
        (
            lambda y: y > 1,
            lambda y, _: [f"{'won' if v > 1 else 'lost'} {n}" for n, v in enumerate(y)],
        ),
        (np.positive, lambda y, _: np.exp(y).round(3)),
        (np.positive, lambda y, _: y**2),
        (np.positive, lambda y, _: pd.qcut(y, 5).astype(str)),
        (np.positive, lambda y, _: np.arange(len(y))),
    ],
)
def test_a_label_in_disguise_is_named(rng, label, disguise):
    frame = made(2000)
    frame = frame.assign(y=label(frame.y), late=disguise(frame.y, rng))
    options = {"label": "y", "min_size": 5, "features": "a", "allow": "exact-labels"}
    with pytest.raises(fa.InputError, match=r'column "late" all but .* drop='):
        fa.release_table(frame, ignore="late", **options)
    with only_notice("label-in-columns", 'column "late"', "drop="):
        released = fa.release_table(frame, publish="a,b,late", **options)
    assert fa.audit_table(released, frame).disclosure.revealing_columns == ("late",)


def test_strong_predictors_raise_no_alarm(rng):
    X = rng.normal(size=(5000, 2))
    bags = fa.make_bags(X, min_size=5, strategy="random")
    for y in rng.normal(X[:, 0], 0.1), rng.normal(X[:, 0], 0.2) > 0, rng.poisson(np.exp(X[:, 0])):
        audit = fa.audit(X, y, fa.release(y, bags))
        assert (audit.revealing_columns, audit.features_suffice) == ((), False)
    assert "together" in str(fa.audit(X, X.sum(axis=1), fa.release(X.sum(axis=1), bags)))
