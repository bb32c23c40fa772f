"""The passes of a stable sample sort. NumPy sorts the buckets between them."""

import numpy as np
from numpy.typing import NDArray

from fastagg._kernels.compiler import kernel, subkernel
from fastagg._types import FloatArray, IndexArray, Out, WordArray

BucketArray = NDArray[np.uint16]
PlaceArray = NDArray[np.uint32]

_BATCH = 256


@kernel
def classify(
    values: FloatArray, splitters: FloatArray, buckets: Out[BucketArray], counts: Out[IndexArray]
) -> None:
    """Find each value's bucket, and count the buckets. `splitters` is a search tree in heap order.

    A batch descends a level at a time, so that no comparison waits for the one before.
    """
    n_buckets = len(splitters)
    for start in range(0, len(values), _BATCH):
        batch, nodes = values[start : start + _BATCH], buckets[start : start + _BATCH]
        for row in range(len(batch)):
            nodes[row] = 1
        width = 1
        while width < n_buckets:
            for row in range(len(batch)):
                node = nodes[row]
                nodes[row] = node + node + np.uint16(batch[row] >= splitters[node])
            width *= 2
        for row in range(len(batch)):
            nodes[row] -= n_buckets
            counts[nodes[row]] += 1


@kernel
def deal(
    values: FloatArray, buckets: BucketArray, cursors: Out[WordArray], dealt: Out[FloatArray]
) -> None:
    """Append each value to its bucket, which `cursors` points into."""
    for row in range(len(values)):
        bucket = buckets[row]
        place = cursors[bucket]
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
        place = cursors[ids[row]]
        order[place] = first + row
        cursors[ids[row]] = place + 1


@kernel
def shuffle(uniform: FloatArray, first: int, order: Out[IndexArray]) -> None:
    """Insert rows `first`, `first` + 1, ... at random into the shuffled rows before them."""
    for step in range(len(uniform)):
        row = first + step
        place = np.uint64(uniform[step] * (row + 1))
        order[row] = order[place]
        order[place] = row
