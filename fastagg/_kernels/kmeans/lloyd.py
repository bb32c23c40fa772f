"""One round of size-constrained Lloyd's k-means in each block, with local search on top.

The assignment step is a minimum-cost flow, solved by cancelling negative cycles in a graph with
one node a bag. The edge from bag a to bag b costs the least extra distance at which a member of
a could go to b. One more node, `_SPARE`, leads to every bag that can spare a row and from every
bag with room for one, so a cycle through it is a chain of moves that changes sizes. Unlike an
auction this has no step size to tune and no price war between equal rows.

A node's edges are one wide vector, and a set of nodes is one integer. Large bags are treated in
*slices* of a few members from each, so the time a row takes does not grow with k.
"""

from typing import NamedTuple

import numpy as np

from fastagg._kernels.compiler import kernel, signed, subkernel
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
from fastagg._kernels.kmeans.distances import Product, measure_distances
from fastagg._kernels.points import draw, scramble
from fastagg._kernels.vectors import (
    below,
    choose,
    first_lane,
    smallest,
    store,
    wide,
    wide_of,
)
from fastagg._utils.types import FloatArray, IndexArray, Out, SingleArray

SLICE = 32
"""A slice takes up to this many members from a bag of the minimum size."""

_SPARE = MOST_BAGS
# The rows of `Graph.lanes`.
LANE_ROWS = 4
_NORMS, _PRICES, _PARENTS, _INBOUND = range(LANE_ROWS)


class Graph(NamedTuple):
    """The work space for one slice. Members count from the slice's first."""

    distances: SingleArray  # From each member to each bag's centre as the step began.
    heads: IndexArray  # Each bag's members are a linked list that ends in -1.
    links: IndexArray
    edges: SingleArray
    movers: SingleArray  # The member behind each edge.
    lanes: SingleArray
    path: IndexArray


@subkernel
def _connect(block: Block, graph: Graph, bag: int, k: int) -> None:
    """Work out the edges that leave `bag`, and the one to it from `_SPARE`."""
    edges, movers, member = wide_of(np.inf), wide_of(-1.0), graph.heads[bag]
    while member >= 0:
        extra = wide(graph.distances, member, 0) - graph.distances[member, bag]
        better = below(extra, edges)
        edges, movers = choose(better, extra, edges), choose(better, member, movers)
        member = graph.links[member]
    store(graph.edges, bag, 0, edges)
    store(graph.movers, bag, 0, movers)
    graph.edges[bag, bag] = np.inf
    graph.edges[bag, _SPARE] = 0.0 if 0 < block.sizes[bag] < 2 * k - 1 else np.inf
    graph.edges[_SPARE, bag] = 0.0 if block.sizes[bag] > k else np.inf


@subkernel
def _transfer(points: SingleArray, block: Block, graph: Graph, member: int, to: int) -> None:
    home, links = block.bags[member], graph.links
    before = graph.heads[home]
    if before == member:
        graph.heads[home] = links[member]
    else:
        while links[before] != member:
            before = links[before]
        links[before] = links[member]
    links[member], graph.heads[to] = graph.heads[to], member
    move(points, block, member, to)


@subkernel
def _assign(
    points: SingleArray, block: Block, graph: Graph, waiting: int, k: int, slack: float
) -> None:
    """Cancel negative cycles, found by Bellman-Ford from the nodes `waiting`, while any last.

    A price falls only by more than `slack`.
    """
    lanes, edges, path = graph.lanes, graph.edges, graph.path
    store(lanes, _PRICES, 0, wide_of(0.0))
    store(lanes, _PARENTS, 0, wide_of(-1.0))
    node = 0
    # Rounding can keep prices falling for ever. Exact arithmetic needs far fewer scans.
    for _ in range(16 * len(block.rows) + 256):
        if not waiting:
            break
        later = waiting & (-2 << node)
        node = first_lane(later if later else waiting)
        waiting &= ~(1 << node)
        offers, prices = wide(edges, node, 0) + lanes[_PRICES, node], wide(lanes, _PRICES, 0)
        improved = below(offers + slack, prices)
        if not improved:
            continue
        # Improving an ancestor closes a cycle.
        length, ancestor = 0, node
        while ancestor >= 0 and not (improved >> ancestor) & 1:
            path[length], length = ancestor, length + 1
            ancestor = signed(lanes[_PARENTS, ancestor])
        if ancestor < 0:
            store(lanes, _PRICES, 0, choose(improved, offers, prices))
            store(lanes, _PARENTS, 0, choose(improved, node, wide(lanes, _PARENTS, 0)))
            waiting |= improved
            continue
        path[length], path[length + 1] = ancestor, node
        change = 0.0
        for step in range(length + 1):
            change += edges[path[step + 1], path[step]]
        waiting |= 1 << node
        if change >= 0.0:  # Only rounding made it look negative.
            edges[node, ancestor] = np.inf
            continue
        for step in range(length + 1):
            source, to = path[step + 1], path[step]
            if source != _SPARE and to != _SPARE:
                _transfer(points, block, graph, signed(graph.movers[source, to]), to)
        parents = wide(lanes, _PARENTS, 0)
        for step in range(length + 1):
            bag = path[step]
            waiting |= 1 << bag
            parents = choose(below(parents, bag + 0.5) & ~below(parents, bag - 0.5), -1.0, parents)
            if bag != _SPARE:
                _connect(block, graph, bag, k)
        store(lanes, _PARENTS, 0, parents)


@subkernel
def _swap(points: SingleArray, block: Block, graph: Graph, n_bags: int, k: int) -> None:
    """Make the swaps and moves that pay once the centroids follow, which `_assign` cannot see."""
    distances = graph.distances
    store(graph.lanes, _INBOUND, 0, wide_of(np.inf))
    for bag in range(n_bags):
        for other in range(n_bags):
            graph.lanes[_INBOUND, other] = graph.edges[other, bag]
        following = graph.heads[bag]
        while following >= 0:
            member, following = following, graph.links[following]
            there, here = wide(distances, member, 0), distances[member, bag]
            # A swap gains about (here + there) / k more than the distances alone say.
            change_bounds = there * (1.0 - 1.0 / k) - here * (1.0 + 1.0 / k)
            candidates = below(change_bounds + wide(graph.lanes, _INBOUND, 0), 0.0)
            if block.sizes[bag] > k:
                candidates |= below(change_bounds, 0.0) & ~(1 << bag)
            while candidates:
                other = first_lane(candidates)
                candidates &= candidates - 1
                partner = signed(graph.movers[other, bag])
                if (
                    block.sizes[bag] > k
                    and block.sizes[other] < 2 * k - 1
                    and move_change(points, block, member, other) < 0.0
                ):
                    partner = -1
                elif partner < 0 or swap_change(points, block, member, partner) >= 0.0:
                    continue
                _transfer(points, block, graph, member, other)
                if partner >= 0:
                    _transfer(points, block, graph, partner, bag)
                _connect(block, graph, other, k)
                _connect(block, graph, bag, k)
                graph.lanes[_INBOUND, other] = graph.edges[other, bag]
                break


@subkernel
def _dissolve(points: SingleArray, block: Block, graph: Graph, n_bags: int, k: int) -> None:
    """Share a bag's members among the others wherever that lowers the cost."""
    room = 0
    for bag in range(n_bags):
        room |= signed(block.sizes[bag] < 2 * k - 1) << bag
    for bag in range(n_bags):
        change_bound, member, size = 0.0, graph.heads[bag], block.sizes[bag]
        while member >= 0:
            nearest = smallest(
                choose(room & ~(1 << bag), wide(graph.distances, member, 0), wide_of(np.inf))
            )
            change_bound += nearest * (k / (k + 1)) - graph.distances[member, bag]
            member = graph.links[member]
        if not change_bound < 0.0:
            continue
        change, moved, left = 0.0, 0, room & ~(1 << bag)
        while moved < size and left:
            member = graph.heads[bag]
            there = choose(left, wide(graph.distances, member, 0), wide_of(np.inf))
            to = first_lane(left & ~below(wide_of(smallest(there)), there))
            change += move_change(points, block, member, to)
            _transfer(points, block, graph, member, to)
            left &= ~(signed(block.sizes[to] == 2 * k - 1) << to)
            graph.path[moved], moved = member, moved + 1
        if moved == size and change < 0.0:
            room = left
        else:
            for step in range(moved):
                _transfer(points, block, graph, graph.path[step], bag)


@kernel
def improve_blocks(
    points: SingleArray,
    source: Partition,
    slots: IndexArray,
    cuts: IndexArray,
    places: IndexArray,
    k: int,
    seed: int,
    push: float,
    slack: float,
    dissolve: bool,
    target: Out[Partition],
    block: Out[Block],
    graph: Out[Graph],
    product: Out[Product],
    costs: Out[FloatArray],
) -> None:
    """Improve each block `slots[cuts[b] : cuts[b + 1]]`, and write it to `target` at `places[b]`.

    `costs[b]` gets the block's cost before, and after, which is no higher. A row's distance from
    its own centroid counts `push` times: at 1 the assignment is Lloyd's, and above 1 it offsets
    the pull of each row on that centroid, which holds small bags in poor local minima.
    `slack` is a share of the block's cost a row.
    """
    n_slices = -(-k // SLICE)
    for index in range(len(costs)):
        bags, place = slots[cuts[index] : cuts[index + 1]], places[index]
        rows = target.order[place : places[index + 1]]
        before = open_block(points, source, bags, rows, block)
        state = scramble(seed + place)
        stop = 0
        for turn in range(n_slices if before > 0.0 and len(bags) > 1 else 0):
            start, first = stop, 0
            for bag in range(len(bags)):
                size = source.sizes[bags[bag]]
                # A random turn of each bag's list lets new members meet in each round.
                offset = draw(scramble(scramble(state + bag) ^ state), size)
                graph.heads[bag] = -1
                for rank in range(size * turn // n_slices, size * (turn + 1) // n_slices):
                    rank += offset - (size if rank + offset >= size else 0)
                    block.rows[stop], block.bags[stop] = rows[first + rank], bag
                    graph.links[stop - start], graph.heads[bag] = graph.heads[bag], stop - start
                    stop += 1
                first += size
            part = Block(
                block.rows[start:stop],
                block.bags[start:stop],
                block.sizes,
                block.centres,
                block.cursors,
            )
            measure_distances(
                points,
                part.rows,
                part.centres,
                part.sizes,
                len(bags) // 2,
                product,
                graph.distances,
            )
            for member in range(stop - start):
                graph.distances[member, part.bags[member]] *= push
            store(graph.edges, _SPARE, 0, wide_of(np.inf))
            for bag in range(len(bags)):
                _connect(part, graph, bag, k)
            _assign(
                points,
                part,
                graph,
                (1 << len(bags)) - 1 | signed(1) << _SPARE,
                k,
                slack * before / len(rows),
            )
            _swap(points, part, graph, len(bags), k)
            if dissolve and n_slices == 1:
                _dissolve(points, part, graph, len(bags), k)
        ceiling = before if stop else -1.0
        costs[index, 0] = before
        costs[index, 1] = close_block(
            points, block, source, bags, place, len(rows), ceiling, k, target
        )
