"""Reading bags and their labels from a released table's columns."""

import zlib

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._release import one_label_a_bag
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray, IndexArray


def bags_of(table: pa.Table, column: str) -> Bags:
    if pa.types.is_integer(table.field(column).type) and not table[column].null_count:
        return Bags.from_ids(table[column].to_numpy())
    return Bags.from_ids(cells.texts(table, column).dictionary_encode().indices.to_numpy())


def bag_labels(table: pa.Table, bag: str, label: str) -> tuple[Bags, FloatArray]:
    bags = bags_of(table, bag)
    labels, differing = one_label_a_bag(cells.numbers(Batch(table), label), bags)
    if len(differing):
        raise InputError(
            f"bag {quoted(table[bag][differing[0]].as_py())} has more than one value in "
            f"{quoted(label)}. Every row must carry its bag's label: check `bag=` and `label=`."
        )
    return bags, labels


def hashed(table: pa.Table, column: str) -> IndexArray:
    """A number for each row's value that is the same in every batch."""
    if pa.types.is_integer(table.field(column).type):
        words = table[column].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return (words >> np.uint64(32)).astype(np.int64)
    encoded = cells.texts(table, column).dictionary_encode()
    hashes = [zlib.crc32(key) for key in encoded.dictionary.cast(pa.large_binary()).to_pylist()]
    return np.array(hashes, np.int64)[encoded.indices.to_numpy()]
