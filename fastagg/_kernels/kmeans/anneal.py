"""Simulated annealing in each block, with bags that dissolve and form."""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import kernel, subkernel
from fastagg._kernels.kmeans.block import (
    MOST_BAGS,
    Block,
    Partition,
    close_block,
    move,
    move_change,
    open_block,
    swap_change,
)
from fastagg._kernels.points import draw, scramble, squared_distance
from fastagg._utils.types import FloatArray, IndexArray, Out, SingleArray

NEIGHBOURS = 6


class Roster(NamedTuple):
    """Who is in each bag and who is near it, for drawing proposals in constant time."""

    members: IndexArray  # A row for each bag.
    seats: IndexArray  # Each member's column in `members`.
    near: IndexArray  # The bags nearest to each member, nearest first.
    gaps: FloatArray
    scales: FloatArray  # Each bag's cost a row: temperatures are multiples of it.


@subkernel
def _cheapest_move(points: SingleArray, block: Block, n_rows: int, to: int, least_size: int) -> int:
    """The member that goes to `to` most cheaply from a bag of more than `least_size`."""
    best, chosen = np.inf, -1
    for member in range(n_rows):
        if block.bags[member] != to and block.sizes[block.bags[member]] > least_size:
            change = move_change(points, block, member, to)
            if change < best:
                best, chosen = change, member
    return chosen


@subkernel
def _reshape(
    points: SingleArray, block: Block, n_bags: int, n_rows: int, k: int, state: int
) -> int:
    """At random dissolve a bag, form one, do both or do neither. Return the bag numbers in use."""
    live, choice = n_bags, draw(state, 4)
    if choice & 1 and (n_bags - 1) * (2 * k - 1) >= n_rows:
        doomed, live = draw(scramble(state), n_bags), live - 1
        for member in range(n_rows):
            if block.bags[member] == doomed:
                best, chosen = np.inf, -1
                for bag in range(n_bags):
                    if bag != doomed and block.sizes[bag] < 2 * k - 1:
                        change = move_change(points, block, member, bag)
                        if change < best:
                            best, chosen = change, bag
                move(points, block, member, chosen)
    if not choice & 2 or (live + 1) * k > n_rows or n_bags == MOST_BAGS:
        return n_bags
    move(points, block, draw(scramble(scramble(state)), n_rows), n_bags)
    for bag in range(n_bags, -1, -1):
        # The new bag takes its nearest rows. Bags that it leaves short refill from spare ones.
        while 0 < block.sizes[bag] < k:
            donor_size = 1 if bag == n_bags else k
            move(points, block, _cheapest_move(points, block, n_rows, bag, donor_size), bag)
    return n_bags + 1


@subkernel
def _enrol(points: SingleArray, block: Block, roster: Roster, n_bags: int, n_rows: int) -> int:
    """Fill in `roster`, and return how many near bags each member has."""
    found = 0
    for bag in range(n_bags):
        block.cursors[bag], roster.scales[bag] = 0, 0.0
    for member in range(n_rows):
        home, near, found = block.bags[member], roster.near[member], 0
        roster.members[home, block.cursors[home]] = member
        roster.seats[member] = block.cursors[home]
        block.cursors[home] += 1
        for bag in range(n_bags):
            if not block.sizes[bag]:
                continue
            gap = squared_distance(points, block.rows[member], block.centres, bag)
            if bag == home:
                roster.scales[bag] += gap / block.sizes[bag]
            place = found
            while place and roster.gaps[place - 1] > gap:
                roster.gaps[place], near[place] = roster.gaps[place - 1], near[place - 1]
                place -= 1
            roster.gaps[place], near[place] = gap, bag
            found = min(found + 1, NEIGHBOURS)
    return found


@subkernel
def _sweep(
    points: SingleArray,
    block: Block,
    roster: Roster,
    n_rows: int,
    n_near: int,
    k: int,
    heat: float,
    state: int,
) -> int:
    """Offer each member one move or swap, to a near bag. Return the random state."""
    members, seats, sizes = roster.members, roster.seats, block.sizes
    for member in range(n_rows):
        home, state = block.bags[member], scramble(state)
        to = roster.near[member, draw(state, n_near)]
        if to == home:
            continue
        state = scramble(state)
        can_move = sizes[home] > k and sizes[to] < 2 * k - 1
        seat = draw(state, sizes[to] + (k if can_move else 0))
        partner = members[to, seat] if seat < sizes[to] else -1
        if partner < 0:
            change = move_change(points, block, member, to)
        else:
            change = swap_change(points, block, member, partner)
        if change >= 0.0:
            temperature = heat * (roster.scales[home] + roster.scales[to])
            if change >= 8.0 * temperature:
                continue
            state = scramble(state)
            if draw(state, 2**30) >= 2**30 * np.exp(-change / temperature):
                continue
        if partner < 0:
            partner, seat = members[home, sizes[home] - 1], sizes[to]
        else:
            move(points, block, partner, home)
        move(points, block, member, to)
        members[home, seats[member]], seats[partner] = partner, seats[member]
        members[to, seat], seats[member] = member, seat
    return state


@kernel
def anneal_blocks(
    points: SingleArray,
    source: Partition,
    slots: IndexArray,
    cuts: IndexArray,
    places: IndexArray,
    k: int,
    seed: int,
    heats: FloatArray,
    trial: bool,
    target: Out[Partition],
    block: Out[Block],
    roster: Out[Roster],
    costs: Out[FloatArray],
) -> None:
    """Sweep each block once at each of `heats`. Blocks are as in `lloyd.improve_blocks`.

    A `trial` first reshapes the block, and is kept only if the cost fell. Anything else is kept.
    """
    for index in range(len(costs)):
        bags, place = slots[cuts[index] : cuts[index + 1]], places[index]
        before = open_block(points, source, bags, block.rows, block)
        n_bags, n_rows, state = len(bags), 0, scramble(scramble(seed + place) ^ seed)
        for bag in range(n_bags):
            for _ in range(block.sizes[bag]):
                block.bags[n_rows], n_rows = bag, n_rows + 1
        if before > 0.0:
            if trial:
                n_bags = _reshape(points, block, n_bags, n_rows, k, state)
            n_near = _enrol(points, block, roster, n_bags, n_rows)
            for heat in heats:
                state = _sweep(points, block, roster, n_rows, n_near, k, heat, state)
        ceiling = before if trial else np.inf
        costs[index, 0] = before
        costs[index, 1] = close_block(
            points, block, source, bags, place, n_rows, ceiling, k, target
        )
