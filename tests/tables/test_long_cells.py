"""Memory is bounded by what cells take once decoded, wherever the long ones lie."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastagg as fa
from fastagg._columns.sizes import SHORT_BYTES, excess
from fastagg._io.read import opened_path
from fastagg._io.spill import Spill
from tests.notices import allowing_everywhere

usual_notices = allowing_everywhere("memory-limit", "by-partition", "labels-in-bags", "clipped")
N, N_LONG, LONG = 3000, 300, 20_000
KINDS = {
    "text": pa.string(),
    "view": pa.string_view(),
    "bytes": pa.large_binary(),
    "category": pa.dictionary(pa.int32(), pa.string()),
    "scale": pa.dictionary(pa.int32(), pa.string(), ordered=True),
    "floats": pa.list_(pa.float32()),
    "texts": pa.large_list(pa.string()),
    "pair": pa.list_(pa.string(), 2),
    "struct": pa.struct({"n": pa.int8(), "note": pa.string()}),
    "map": pa.map_(pa.string(), pa.string()),
}


def cells_of(kind, texts):
    made = {
        "floats": lambda text: np.ones(len(text) // 4, "f4"),
        "texts": lambda text: [text, None],
        "pair": lambda text: [text, ""],
        "struct": lambda text: {"n": 1, "note": text},
        "map": lambda text: [("k", text)],
    }.get(kind, str)
    return pa.array([text and made(text) for text in texts], KINDS[kind])


def late_texts(n_values=7):
    long = [f"{value:04}" * (LONG // 4) for value in range(n_values)]
    short = ["a", "b", None] * ((N - N_LONG) // 3)
    return short + [long[row % n_values] for row in range(N_LONG)]


def are_same(found, wanted):
    kind = pa.string() if pa.types.is_dictionary(wanted.type) else wanted.type
    return found.cast(kind).equals(wanted.cast(kind))


@pytest.fixture
def small(set_thresholds):
    set_thresholds(excess_bytes=200_000, parquet_batch_bytes=200_000)


@pytest.mark.parametrize("kind", KINDS)
def test_the_excess_of_a_cell_is_its_decoded_length(kind, rng):
    texts = ["x" * length or None for length in rng.choice([0, 4, 200, 4000], 60)]
    cells = cells_of(kind, texts)
    found = excess(pa.chunked_array([cells[5:20], cells[:0], cells[20:]]))
    wanted = [max(0, len(text or "") - SHORT_BYTES) for text in texts[5:]]
    assert found == pytest.approx(wanted, abs=8)
    assert excess(pa.chunked_array([cells_of(kind, ["short", None])])) is None


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "view"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_late_long_cells_are_read_a_few_at_a_time(tmp_path, kind, use_dictionary):
    texts = [text or "c" for text in late_texts()] if kind == "pair" else late_texts()
    table = pa.table({"cell": cells_of(kind, texts)})
    pq.write_table(table, tmp_path / "in.parquet", use_dictionary=use_dictionary)
    with opened_path(tmp_path / "in.parquet", room=0) as source:
        assert max(each.nbytes for each in source.tables) < 600_000
        batches = [batch.table for batch in source.batches(N)]
    long_so_far = np.maximum(np.cumsum([0, *map(len, batches)]) - (N - N_LONG), 0)
    assert np.diff(long_so_far).max() <= 20
    assert are_same(pa.concat_tables(batches)["cell"], table["cell"])


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("text", "category", "scale", "floats", "struct")),
        ("text", {"keep_order": True}),
        ("text", {"within": "shop"}),
        ("text", {"strategy": "labels"}),
        ("text", {"strategy": "random", "memory_limit": "1MB"}),
        ("category", {"features": ["x", "cell"], "ignore": "row", "memory_limit": "1MB"}),
    ],
)
def test_long_cells_that_lie_together_are_never_all_in_memory(
    tmp_path, monkeypatch, rng, kind, options
):
    x = np.sort(rng.normal(size=N))  # So the long cells are those of like rows.
    y = np.where(np.arange(N) % 50, x + rng.normal(size=N), np.nan)
    cells, shop = cells_of(kind, late_texts()), rng.choice(["p", "q"], N)
    table = pa.table({"row": np.arange(N), "x": x, "shop": shop, "cell": cells, "y": y})
    pq.write_table(table, tmp_path / "in.parquet")
    held, read = [], Spill.read

    def watched(spill, parts):
        rows = read(spill, parts)
        held.append(rows.get_total_buffer_size())
        return rows

    monkeypatch.setattr(Spill, "read", watched)
    usual = {"ignore": ["row", "cell"], "memory_limit": "16MB", "missing_labels": "drop"}
    output = tmp_path / "out.parquet"
    fa.release_table(
        tmp_path / "in.parquet", label="y", min_size=5, rng=0, output=output, **usual | options
    )
    assert max(held, default=0) < N_LONG * LONG / 3
    assert held or "keep_order" in options
    out = pq.read_table(output)
    rows = out["row"].to_numpy()
    assert np.array_equal(np.sort(rows), np.flatnonzero(~np.isnan(y)))
    assert (np.diff(rows) > 0).all() == ("keep_order" in options)
    assert are_same(out["cell"], table["cell"].take(rows))
    bags = pd.Series(y[rows]).groupby(out["bag"].to_numpy())
    assert bags.size().min() >= 5
    assert np.allclose(bags.transform("mean"), out["bag_label"])
    if kind == "scale":
        assert out["cell"].chunk(0).dictionary.equals(cells.dictionary)
    if "within" in options:
        assert pd.Series(shop[rows]).groupby(out["bag"].to_numpy()).nunique().max() == 1


def test_long_levels_are_abridged_and_stay_apart(tmp_path, rng):
    codes = rng.integers(0, 3, 600)
    notes = [f"{'é' * 5000}{code}" for code in codes]
    table = pa.table({"note": notes, "y": 10.0 * codes + rng.normal(0, 1, 600)})
    released = fa.release_table(table, label="y", min_size=5, publish="note", rng=0)
    fa.fit_table(released).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 5000
    assert fa.Model.load(tmp_path / "model.json").predict(table) == pytest.approx(10 * codes, abs=1)
