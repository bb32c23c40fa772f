"""A block: up to 63 neighbouring bags, which one thread improves while all others stay put.

Bags are runs of `order`. No bag has fewer than k rows, so the one that starts at place p of
`order` can keep its start, size and centroid in slot p // k of the other arrays, and a block can
make or dissolve bags without asking any other block for room.
"""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import kernel, subkernel
from fastagg._kernels.points import AHEAD, add_difference, copy_point, fetch, squared_distance
from fastagg._kernels.vectors import NARROW, WIDE, narrow, narrow_of, prefetch, store, total
from fastagg._utils.types import IndexArray, Out, SingleArray

MOST_BAGS = WIDE - 1


class Partition(NamedTuple):
    """All bags. An empty slot has size 0."""

    order: IndexArray
    starts: IndexArray
    sizes: IndexArray
    centroids: SingleArray


class Block(NamedTuple):
    """A thread's copy of some bags. A *member* is a position in `rows` and `bags`."""

    rows: IndexArray
    bags: IndexArray
    sizes: IndexArray
    centres: SingleArray
    cursors: IndexArray


@subkernel
def measure_bag(points: SingleArray, rows: IndexArray, centres: SingleArray, bag: int) -> float:
    """Put the mean of `rows` in `centres[bag]`, and return their squared distances from it."""
    cost = 0.0
    for column in range(0, points.shape[1], NARROW):
        # Sums about a member stay exact for equal rows, and accurate far from the origin.
        pivot, sums, squares = narrow(points, rows[0], column), narrow_of(0.0), narrow_of(0.0)
        for member in range(1, len(rows)):
            gap = narrow(points, rows[member], column) - pivot
            sums, squares = sums + gap, squares + gap * gap
        shift = sums * (1.0 / len(rows))
        store(centres, bag, column, pivot + shift)
        cost += total(squares - sums * shift)
    return cost


@subkernel
def open_block(
    points: SingleArray, source: Partition, slots: IndexArray, rows: IndexArray, block: Block
) -> float:
    """List the rows of the bags in `slots` in `rows`, measure the bags, and return their cost."""
    for slot in slots:
        prefetch(source.order, source.starts[slot], 0)
    n_rows = 0
    for bag in range(WIDE):
        block.sizes[bag] = source.sizes[slots[bag]] if bag < len(slots) else 0
        for member in range(block.sizes[bag]):
            rows[n_rows] = source.order[source.starts[slots[bag]] + member]
            n_rows += 1
    cost, start, fetched = 0.0, 0, 0
    for bag in range(len(slots)):
        stop = start + block.sizes[bag]
        while fetched < min(stop + 2 * AHEAD, n_rows):
            fetch(points, rows[fetched])
            fetched += 1
        cost += measure_bag(points, rows[start:stop], block.centres, bag)
        start = stop
    return cost


@subkernel
def close_block(
    points: SingleArray,
    block: Block,
    source: Partition,
    slots: IndexArray,
    place: int,
    n_rows: int,
    ceiling: float,
    k: int,
    target: Partition,
) -> float:
    """Write the block's bags to `target` from `place` on, and return their cost.

    If that cost is above `ceiling`, write the bags that the block began with instead.
    """
    for attempt in range(0 if ceiling > 0.0 else 1, 2):
        start = place
        for bag in range(WIDE):
            if attempt:
                block.sizes[bag] = source.sizes[slots[bag]] if bag < len(slots) else 0
                for member in range(block.sizes[bag]):
                    target.order[start + member] = source.order[source.starts[slots[bag]] + member]
            block.cursors[bag] = start
            start += block.sizes[bag]
        for member in range(0 if attempt else n_rows):
            bag = block.bags[member]
            target.order[block.cursors[bag]] = block.rows[member]
            block.cursors[bag] += 1
        for slot in range(place // k, (place + n_rows) // k):
            target.sizes[slot] = 0
        cost, start = 0.0, place
        for bag in range(WIDE):
            size, slot = block.sizes[bag], start // k
            if size:
                target.starts[slot], target.sizes[slot] = start, size
                rows = target.order[start : start + size]
                cost += measure_bag(points, rows, target.centroids, slot)
                start += size
        if cost <= ceiling:
            break
    return cost


@kernel
def measure_bags(points: SingleArray, slots: IndexArray, bags: Out[Partition]) -> float:
    """Set the centroids of the bags in `slots`, and return their cost."""
    cost = 0.0
    for slot in slots:
        start, stop = bags.starts[slot], bags.starts[slot] + bags.sizes[slot]
        for place in range(start + AHEAD, min(stop + AHEAD, len(bags.order))):
            fetch(points, bags.order[place])
        cost += measure_bag(points, bags.order[start:stop], bags.centroids, slot)
    return cost


@subkernel
def move_change(points: SingleArray, block: Block, member: int, to: int) -> float:
    """What moving `member` to the bag `to` would add to the cost, centroids' shifts included."""
    row, home = block.rows[member], block.bags[member]
    size, other_size = block.sizes[home], block.sizes[to]
    joining = squared_distance(points, row, block.centres, to) * other_size / (other_size + 1)
    return joining - squared_distance(points, row, block.centres, home) * size / max(size - 1, 1)


@subkernel
def move(points: SingleArray, block: Block, member: int, to: int) -> None:
    row, home, centres = block.rows[member], block.bags[member], block.centres
    block.bags[member] = to
    block.sizes[home] -= 1
    block.sizes[to] += 1
    if block.sizes[home]:
        add_difference(centres, home, -1.0 / block.sizes[home], points, row, centres, home)
    if block.sizes[to] == 1:
        copy_point(centres, to, points, row)
    else:
        add_difference(centres, to, 1.0 / block.sizes[to], points, row, centres, to)


@subkernel
def swap_change(points: SingleArray, block: Block, member: int, other: int) -> float:
    """What trading the bags of two members would add to the cost, centroids' shifts included."""
    bag, other_bag = block.bags[member], block.bags[other]
    size, other_size = np.float32(block.sizes[bag]), np.float32(block.sizes[other_bag])
    shift = (size + other_size) / (size * other_size)
    row, other_row, terms = block.rows[member], block.rows[other], narrow_of(0.0)
    for column in range(0, points.shape[1], NARROW):
        gap = narrow(points, row, column) - narrow(points, other_row, column)
        apart = narrow(block.centres, bag, column) - narrow(block.centres, other_bag, column)
        terms = terms + gap * (apart + apart - gap * shift)
    return total(terms)
