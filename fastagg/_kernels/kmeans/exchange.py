"""Swaps and moves in blocks of bags whose rows are mostly zeros, at a cost for each stored value.

The squares within bags fall as Σᵦ |Sᵦ|² / mᵦ rises, where Sᵦ is the sum of a bag's mᵦ rows. A block
numbers the columns that it meets, and keeps one wide vector for each: its sum in every bag. So
a row's distances to all of the block's bags take one vector operation for each of its values.
Distances only propose. A change is kept if it lowers the squares once the centroids follow.
"""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import inlined, kernel, signed, subkernel
from fastagg._kernels.kmeans.entries import Entries, Seating, value_of
from fastagg._kernels.vectors import (
    at_most,
    below,
    choose,
    first_lane,
    prefetch,
    smallest,
    store,
    wide,
    wide_of,
)
from fastagg._utils.types import BoolArray, CodeArray, FloatArray, IndexArray, Out, SingleArray

SLICE = 16
"""Large bags offer about this many members at a time, so a row's time does not grow with k."""
LANE_ROWS = 4
_SLOPES, _OFFSETS, _FACTORS, _INBOUND = range(LANE_ROWS)
_TRIES = 3
_LEAST_GAIN = 1e-5  # As a share of a row's squared length. Less may be rounding.


class Desk(NamedTuple):
    """A thread's copy of a block. A *member* is a position in `rows`."""

    rows: IndexArray
    starts: IndexArray  # With `columns` and `values`, the members as a scaled CSR matrix.
    columns: CodeArray
    values: SingleArray
    squares: FloatArray  # Each member's squared length.
    costs: FloatArray  # What each member adds to the squares within its bag.
    pinned: BoolArray
    local: CodeArray  # Each of the table's columns in the block's numbering, or -1.
    seats: IndexArray  # Each bag's members.
    sizes: IndexArray
    sums: SingleArray  # (columns, WIDE)
    norms: FloatArray  # |Sᵦ|²
    changes: SingleArray  # For each member, about what its going to each bag would cost.
    edges: SingleArray  # The least of those in each bag's slice,
    movers: SingleArray  # and the seat that it comes from.
    lanes: SingleArray


@subkernel
def _open(
    points: SingleArray,
    entries: Entries,
    scales: FloatArray,
    bags: Seating,
    block: IndexArray,
    desk: Desk,
) -> int:
    """Copy the bags `block` to `desk`, and return how many rows they have."""
    n_numbers, width, n_rows = points.shape[1], len(desk.local), 0
    for bag in range(len(block)):
        desk.sizes[bag], desk.norms[bag] = bags.sizes[block[bag]], 0.0
        for seat in range(desk.sizes[bag]):
            row = bags.members[block[bag], seat]
            prefetch(entries.starts, row, 0)
            prefetch(points, row, 0)
            desk.rows[n_rows], desk.seats[bag, seat] = row, n_rows
            n_rows += 1
    for member in range(n_rows):
        prefetch(entries.columns, entries.starts[desk.rows[member]], 0)
    for column in range(n_numbers):
        store(desk.sums, column, 0, wide_of(0.0))
    n_columns, end = n_numbers, 0
    for member in range(n_rows):
        row = desk.rows[member]
        for column in range(n_numbers):  # From the first row, so that they keep their digits.
            gap = points[row, column] - points[desk.rows[0], column]
            desk.columns[end], desk.values[end] = column, gap * scales[width + column]
            end += 1
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            column = entries.columns[entry]
            if desk.local[column] < 0:
                store(desk.sums, n_columns, 0, wide_of(0.0))
                desk.local[column], n_columns = n_columns, n_columns + 1
            desk.columns[end] = desk.local[column]
            desk.values[end], end = value_of(entries, entry) * scales[column], end + 1
        desk.starts[member + 1] = end
    for bag in range(len(block)):
        for member in desk.seats[bag, : desk.sizes[bag]]:
            squares = 0.0
            for entry in range(desk.starts[member], desk.starts[member + 1]):
                value, column = np.float64(desk.values[entry]), desk.columns[entry]
                desk.norms[bag] += value * (2 * desk.sums[column, bag] + value)
                desk.sums[column, bag] += value
                squares += value * value
            desk.squares[member] = squares
    return n_rows


@inlined
def _move(desk: Desk, member: int, home: int, to: int) -> float:
    """Move a member's share of the sums, and return what the squares within bags fall by."""
    norms, sizes = desk.norms, desk.sizes
    before, here, there = norms[home] / sizes[home] + norms[to] / sizes[to], 0.0, 0.0
    for entry in range(desk.starts[member], desk.starts[member + 1]):
        value, column = desk.values[entry], desk.columns[entry]
        here += np.float64(value) * desk.sums[column, home]
        there += np.float64(value) * desk.sums[column, to]
        desk.sums[column, home] -= value
        desk.sums[column, to] += value
    norms[home] += desk.squares[member] - 2 * here
    norms[to] += desk.squares[member] + 2 * there
    sizes[home] -= 1
    sizes[to] += 1
    return float(norms[home] / sizes[home] + norms[to] / sizes[to] - before)


@inlined
def _describe(desk: Desk, bag: int) -> None:
    """Set what turns a row's product with Sᵦ into the cost of its replacing one of the bag."""
    size = desk.sizes[bag]
    desk.lanes[_SLOPES, bag], desk.lanes[_OFFSETS, bag] = -2 / size, desk.norms[bag] / size**2
    desk.lanes[_FACTORS, bag] = (size - 1) / size


@subkernel
def _rate(desk: Desk, bag: int, turn: int, n_turns: int) -> None:
    """Work out `changes`, `edges` and `movers` for one slice of a bag."""
    lanes, size = desk.lanes, desk.sizes[bag]
    edges, movers = wide_of(np.inf), wide_of(0.0)
    for seat in range(turn, size, n_turns):
        member, products = desk.seats[bag, seat], wide_of(0.0)
        if desk.pinned[member]:
            store(desk.changes, member, 0, wide_of(np.inf))
            continue
        for entry in range(desk.starts[member], desk.starts[member + 1]):
            products = products + wide(desk.sums, desk.columns[entry], 0) * desk.values[entry]
        distances = products * wide(lanes, _SLOPES, 0) + wide(lanes, _OFFSETS, 0)
        distances = distances + desk.squares[member]
        store(desk.changes, member, 0, distances)
        leaving = desk.changes[member, bag] * size / (size - 1)
        desk.costs[member] = leaving
        changes = distances * wide(lanes, _FACTORS, 0) - leaving
        store(desk.changes, member, 0, changes)
        better = below(changes, edges)
        edges, movers = choose(better, changes, edges), choose(better, seat, movers)
    store(desk.edges, bag, 0, edges)
    store(desk.movers, bag, 0, movers)


@inlined
def _offer(desk: Desk, bag: int, seat: int, to: int, k: int, heat: float) -> bool:
    """Move a member to `to`, or else swap it for the keenest one there, if either pays."""
    seats, sizes = desk.seats, desk.sizes
    member, other_seat = seats[bag, seat], signed(desk.movers[to, bag])
    partner = seats[to, other_seat]
    least = _LEAST_GAIN * (desk.squares[member] + desk.squares[partner])
    least -= heat * min(desk.costs[member], desk.costs[partner])
    gain = _move(desk, member, bag, to)
    if gain > least and sizes[bag] >= k and sizes[to] < 2 * k:
        seats[to, sizes[to] - 1], seats[bag, seat] = member, seats[bag, sizes[bag]]
        return True
    gain += _move(desk, partner, to, bag)
    if gain > least and not desk.pinned[partner]:
        seats[bag, seat], seats[to, other_seat] = partner, member
        return True
    _move(desk, partner, bag, to)
    _move(desk, member, to, bag)
    return False


@subkernel
def _improve(desk: Desk, n_bags: int, turn: int, n_turns: int, k: int, heat: float) -> None:
    """Offer each member of one slice to the bags that promise most."""
    lanes = desk.lanes
    for bag in range(n_bags):
        _rate(desk, bag, turn, n_turns)
    for bag in range(n_bags):
        seat, stale = turn, True
        while seat < desk.sizes[bag]:
            if stale:
                store(lanes, _INBOUND, 0, wide_of(np.inf))
                for other in range(n_bags):
                    can_move = desk.sizes[bag] > k and desk.sizes[other] < 2 * k - 1
                    lanes[_INBOUND, other] = min(desk.edges[other, bag], 0 if can_move else np.inf)
                lanes[_INBOUND, bag], stale = np.inf, False
            member = desk.seats[bag, seat]
            hopes = wide(desk.changes, member, 0) + wide(lanes, _INBOUND, 0)
            for _ in range(_TRIES):
                best = smallest(hopes)
                if not best < heat * desk.costs[member] - _LEAST_GAIN * desk.squares[member]:
                    break
                to = first_lane(at_most(hopes, wide_of(best)))
                if _offer(desk, bag, seat, to, k, heat):
                    _describe(desk, bag)
                    _describe(desk, to)
                    _rate(desk, bag, turn, n_turns)
                    _rate(desk, to, turn, n_turns)
                    stale = True
                    break
                hopes = choose(signed(1) << to, wide_of(np.inf), hopes)
            seat += n_turns


@kernel
def exchange_rows(
    points: SingleArray,
    entries: Entries,
    pinned: BoolArray,
    scales: FloatArray,
    order: IndexArray,
    cuts: IndexArray,
    k: int,
    heat: float,
    bags: Out[Seating],
    desk: Out[Desk],
) -> None:
    """Improve each block `order[cuts[b] : cuts[b + 1]]` of fewer than WIDE bags.

    `scales` (width + q) multiply the columns of `entries`, then those of `points` (n, q). A change
    may raise the squares by `heat` times its rows' own cost, which gets out of shallow minima.
    """
    n_turns = -(-k // SLICE)
    for index in range(len(cuts) - 1):
        block = order[cuts[index] : cuts[index + 1]]
        n_rows = _open(points, entries, scales, bags, block, desk)
        for member in range(n_rows):
            desk.pinned[member] = pinned[desk.rows[member]]
        for bag in range(len(block)):
            _describe(desk, bag)
        for turn in range(n_turns):
            _improve(desk, len(block), turn, n_turns, k, heat)
        for bag in range(len(block)):
            bags.sizes[block[bag]] = desk.sizes[bag]
            for seat in range(desk.sizes[bag]):
                bags.members[block[bag], seat] = desk.rows[desk.seats[bag, seat]]
        for row in desk.rows[:n_rows]:
            for entry in range(entries.starts[row], entries.starts[row + 1]):
                desk.local[entries.columns[entry]] = -1
