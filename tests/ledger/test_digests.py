"""Keys become digests that outlast a change of type, and are found again among stored ones."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from fastagg import InputError
from fastagg._columns.frames import Batch
from fastagg._columns.identities import Distinct, digests_of, filled_identities
from fastagg._io.ledger.segments import Finder, write_segment

# From `openssl mac SIPHASH`, under the key 00 01 ... 0f.
SIPHASH = {
    "": "a3817f04ba25a8e66df67214c7550293",
    "7": "0b9736fd32caf915898086f8dcb7f8c6",
    "1234567": "edd2ca8109ca8bf74376f435c80826e0",
    "12345678": "86da31e21d1241e0e933a215f9e2faae",
    "123456789": "ce94828373303d1ab5fc781744ad71ce",
    "Zürich, sixteen": "d8ae5350d57cf33f22f44229e0b9d752",
    "a key of over three words!": "38091d6a24f765dae76870a200133fbe",
}


def spelt(values, kind=None):
    return filled_identities(
        Batch(pa.table({"id": pa.array(values, kind)})), "id", "key"
    ).to_pylist()


def test_digests_are_siphash():
    texts = pa.array(["skipped", *SIPHASH], pa.large_string())[1:]
    found = digests_of(texts, bytes(range(16))).T
    assert [each.astype("<u8").tobytes().hex() for each in found] == list(SIPHASH.values())


@pytest.mark.parametrize("number", [0, 7, -7, 100_000, 10**15, 1_234_567_890_123_456])
def test_a_number_is_one_key_however_it_is_typed(number):
    texts = [f"{number}", f" {number} ", f"{number}.0", f"{number}.00", f"{number:.15e}"]
    found = [*spelt(texts), *spelt([number]), *spelt([float(number)])]
    found += spelt([Decimal(number)], pa.decimal128(20, 2))
    found += spelt(pa.array([float(number)]).dictionary_encode())
    assert set(found) == {str(number)}


def test_other_keys():
    different = [
        "7",
        "007",
        "7.5",
        "1.2.0",
        "1.2",
        "12e3",
        "12000",
        "a.0",
        "a",
        "A",
        str(2**63 + 1),
    ]
    assert spelt(different) == different
    assert spelt([date(2024, 5, 1)]) == spelt([datetime(2024, 5, 1)]) == ["2024-05-01"]
    assert spelt(["e\u0301"]) == spelt(["é"])
    for gap in [1, None], [1.0, np.nan], ["a", " "], ["a", "NULL"]:
        with pytest.raises(InputError, match="empty in row 1"):
            spelt(gap)
    for value, kind in (2.0**53, pa.float64()), (2.0**24, pa.float32()):
        with pytest.raises(InputError, match="integers or text"):
            spelt([value], kind)


def test_digests_that_share_a_half_are_told_apart(rng, tmp_path, set_thresholds):
    set_thresholds(digest_group_rows=50)
    halves = np.array([0, 2**64 - 1, *rng.integers(0, 2**64, 18, np.uint64)], np.uint64)
    drawn = rng.choice(halves, (2, 300))
    ours, theirs = Distinct.of(drawn), Distinct.of(rng.choice(halves, (2, 300)))
    pairs = list(zip(*ours.digests.tolist(), strict=True))
    assert pairs == sorted(set(zip(*drawn.tolist(), strict=True)))
    assert (ours.digests[:, ours.ids] == drawn).all()
    write_segment(theirs.digests, tmp_path / "keys")
    found = Finder(ours.digests).places(tmp_path / "keys", len(theirs))
    stored = set(zip(*theirs.digests.tolist(), strict=True))
    assert sorted(found) == [place for place, pair in enumerate(pairs) if pair in stored]


def test_digests_are_found_among_many(rng, tmp_path):
    digests = Distinct.of(rng.integers(0, 2**64, (2, 300_000), np.uint64)).digests
    for our_share, their_share in (0.5, 0.6), (0.9, 0.001), (0.0001, 0.9), (0, 0.1):
        is_ours, is_theirs = rng.random((2, 300_000)) < [[our_share], [their_share]]
        write_segment(digests.compress(is_theirs, 1), tmp_path / "keys")
        found = Finder(digests.compress(is_ours, 1)).places(tmp_path / "keys", is_theirs.sum())
        assert np.array_equal(found, np.flatnonzero(is_theirs[is_ours]))
