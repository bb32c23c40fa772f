from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from fastagg._io.spill import spilling, split

WORDS = pa.array(["a", None, "a word too long to lie in a view"] * 100)
COLUMNS = {
    "text": WORDS,
    "flags": WORDS.is_null(),
    "nulls": pa.nulls(300),
    "money": pa.array(map(Decimal, range(300))),
    "levels": WORDS.dictionary_encode(),
    "lists of levels": pa.ListArray.from_arrays(range(301), WORDS.dictionary_encode()),
}


@pytest.mark.parametrize("n_kept", [0, 1, 2])
@pytest.mark.parametrize("name", COLUMNS)
def test_rows_come_back_by_partition_as_they_were(rng, name, n_kept):
    table = pa.table({name: COLUMNS[name], "x": rng.random(300)}, metadata={"of": "the table"})
    parts = rng.integers(5, size=300)
    batches = [[*split(table[rows], parts[rows])] for rows in (slice(101), slice(101, None))]
    room = sum(pieces[0][1].get_total_buffer_size() for pieces in batches[:n_kept])
    with spilling(5, room) as spill:
        for pieces in *batches, []:
            spill.add(pieces)
        assert bool(spill._files) == (n_kept < 2)
        for part in range(5):
            found = spill.read([part])
            assert found.schema.equals(table.schema, check_metadata=True)
            assert found.to_pylist() == table.filter(parts == part).to_pylist()


def test_objects_go_to_disk_once_their_room_is_full(rng):
    arrays = [rng.random((100, 10)).T for _ in range(5)]
    with spilling(room=3.5 * arrays[0].nbytes) as spill:
        loads = [spill.shelve({"X": each}) for each in arrays]
        assert spill._files[None].tell() // arrays[0].nbytes == 2
        for load, each in 2 * list(zip(loads, arrays, strict=True)):
            assert np.array_equal(load()["X"], each)


def test_partitions_give_up_their_room_as_they_are_read():
    def open_files():
        return [file for file in spill._files.values() if not file.closed]

    with spilling(100) as spill:
        spill.add([*split(pa.table({"x": range(1000)}), np.arange(1000) % 100)])
        assert len(open_files()) == 16
        assert len(spill.read(range(50))) == 500
        assert len(open_files()) == 8
        assert spill.read([99])["x"].to_pylist() == list(range(99, 1000, 100))
    assert not open_files()
