"""The passes of a stable sample sort. NumPy sorts the buckets between them."""

import numpy as np
from numpy.typing import NDArray

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._kernels.vectors import prefetch
from fastagg._utils.types import FloatArray, IndexArray, Out, WordArray

BucketArray = NDArray[np.uint16]
PlaceArray = NDArray[np.uint32]

N_CELLS = 2**16
_CELL_BITS = 11  # Each doubling of the distance from the centre has two to this power of cells.
_AHEAD = 16  # The CPU itself foresees neither hundreds of buckets nor random places.


@subkernel
def _cell(value: float, centre: float, unit: float) -> np.uint64:
    """A number that never falls as `value` grows: even near `centre`, logarithmic far off."""
    steps = np.float64(abs(value - centre) + unit).view(np.int64) - np.float64(unit).view(np.int64)
    away = min(signed(steps) >> (52 - _CELL_BITS), N_CELLS // 2 - 1)
    return np.uint64(N_CELLS // 2 + (away ^ -signed(value < centre)))


@kernel
def index_splitters(
    splitters: FloatArray, centre: float, unit: float, firsts: Out[BucketArray]
) -> None:
    """Make each of the zeroed `firsts` the number of splitters in the cells before it."""
    for splitter in splitters[:-1]:
        firsts[_cell(splitter, centre, unit) + np.uint64(1)] += 1
    for cell in range(N_CELLS):
        firsts[cell + 1] += firsts[cell]


@kernel
def classify(
    values: FloatArray,
    splitters: FloatArray,
    centre: float,
    unit: float,
    firsts: BucketArray,
    buckets: Out[BucketArray],
    counts: Out[IndexArray],
) -> None:
    """Find and count the buckets: a value's is the number of `splitters` that are no greater.

    They ascend, and end in infinity. Only a cell with several of them needs a search.
    """
    one = np.uint64(1)
    for row in range(len(values)):
        value = values[row]
        cell = _cell(value, centre, unit)
        bucket = np.uint64(firsts[cell])
        width = np.uint64(firsts[cell + one]) - bucket
        while width > one:
            half = width >> one
            bucket += half * np.uint64(value >= splitters[bucket + half])
            width -= half
        bucket += np.uint64(value >= splitters[bucket])
        buckets[row] = bucket
        counts[bucket] += 1


@kernel
def deal(
    values: FloatArray, buckets: BucketArray, cursors: Out[WordArray], dealt: Out[FloatArray]
) -> None:
    """Append each value to its bucket, which `cursors` points into."""
    for row in range(len(values)):
        bucket = buckets[row]
        place = cursors[bucket]
        prefetch(dealt, signed(place) + _AHEAD, 0)
        dealt[place] = values[row]
        cursors[bucket] = place + np.uint64(1)


@kernel
def collect(
    dealt: IndexArray, buckets: BucketArray, cursors: Out[WordArray], results: Out[IndexArray]
) -> None:
    """Undo `deal`: bring one result for each dealt value back to that value's row."""
    for row in range(len(results)):
        bucket = buckets[row]
        place = cursors[bucket]
        prefetch(dealt, signed(place) + _AHEAD, 0)
        results[row] = dealt[place]
        cursors[bucket] = place + np.uint64(1)


@subkernel
def _ordered(bits: int) -> int:
    """An integer that sorts as the float with these bits does."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@kernel
def pack(bits: IndexArray, place_bits: int, words: Out[WordArray]) -> None:
    """Make words that hold as much of each value as fits, above its place.

    Keys are taken from the least value, so the digits that all values share cost no room.
    """
    low = high = _ordered(bits[0])
    for place in range(len(bits)):
        key = _ordered(bits[place])
        low, high = min(low, key), max(high, key)
    shift = np.uint64(0)
    while (np.uint64(high - low) >> shift) >> np.uint64(64 - place_bits):
        shift += np.uint64(1)
    for place in range(len(bits)):
        prefix = np.uint64(_ordered(bits[place]) - low) >> shift
        words[place] = (prefix << np.uint64(place_bits)) | np.uint64(place)


@kernel
def unpack(
    words: WordArray,
    place_bits: int,
    values: FloatArray,
    places: Out[PlaceArray],
    ordered: Out[FloatArray],
) -> None:
    """Read the places out of sorted words, and the values in that order."""
    mask = np.uint64((1 << place_bits) - 1)
    for rank in range(len(words)):
        place = words[rank] & mask
        places[rank] = place
        ordered[rank] = values[place]


@kernel
def number_runs(
    begins: NDArray[np.bool_], run: int, places: PlaceArray, dealt: Out[IndexArray]
) -> None:
    """Give each sorted value its run's number, at its place. `run` is the one before the first."""
    for rank in range(len(places)):
        run += begins[rank]
        dealt[places[rank]] = run


@kernel
def counting_order(
    ids: IndexArray, first: int, cursors: Out[IndexArray], order: Out[IndexArray]
) -> None:
    """Append rows `first`, `first` + 1, ... to the part of `order` that their id's cursor is in."""
    for row in range(len(ids)):
        if row + 2 * _AHEAD < len(ids):
            prefetch(cursors, ids[row + 2 * _AHEAD], 0)
            prefetch(order, cursors[ids[row + _AHEAD]], 0)
        place = cursors[ids[row]]
        order[place] = first + row
        cursors[ids[row]] = place + 1


@kernel
def shuffle(uniform: FloatArray, first: int, order: Out[IndexArray]) -> None:
    """Insert rows `first`, `first` + 1, ... at random into the shuffled rows before them."""
    for step in range(len(uniform)):
        row = first + step
        if step + 2 * _AHEAD < len(uniform):
            prefetch(order, signed(uniform[step + 2 * _AHEAD] * (row + 2 * _AHEAD + 1)), 0)
        place = np.uint64(uniform[step] * (row + 1))
        order[row] = order[place]
        order[place] = row
