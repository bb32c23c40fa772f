"""A balanced tree that cuts points along their leading principal direction.

The leaves' sizes are fixed beforehand by `bounds`, so the tree only has to order the points. Each
point is a word, with its projection in the high half and its row in the low half. Words are
distinct, so ties cost nothing and every CPU breaks them alike.
"""

import numpy as np

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._kernels.points import AHEAD, add_difference, copy_point, draw, fetch, scramble
from fastagg._kernels.vectors import NARROW, narrow, narrow_of, store, total
from fastagg._utils.types import IndexArray, Out, SingleArray

ROW_MASK = 2**32 - 1
WORK_ROWS = 3
_MEAN, _DIRECTION, _NEXT = range(WORK_ROWS)


@subkernel
def _projection(points: SingleArray, row: int, work: SingleArray) -> float:
    products = narrow_of(0.0)
    for column in range(0, points.shape[1], NARROW):
        centred = narrow(points, row, column) - narrow(work, _MEAN, column)
        products = products + centred * narrow(work, _DIRECTION, column)
    return total(products)


@subkernel
def _find_direction(
    points: SingleArray, words: IndexArray, state: int, most: int, work: SingleArray
) -> None:
    """Take a few power steps on a random sample of up to `most` points, moved to the front."""
    n_samples = min(len(words), most, 8 + len(words) // 12)
    mean, direction, following = signed(_MEAN), signed(_DIRECTION), signed(_NEXT)
    for sample in range(n_samples):
        state = scramble(state)
        other = sample + draw(state, len(words) - sample)
        words[sample], words[other] = words[other], words[sample]
        fetch(points, words[sample] & ROW_MASK)
    copy_point(work, mean, points, words[0] & ROW_MASK)
    for sample in range(1, n_samples):
        add_difference(work, mean, 1.0 / (sample + 1), points, words[sample] & ROW_MASK, work, mean)
    for step in range(2 if n_samples < 48 else 4):
        for column in range(0, points.shape[1], NARROW):
            store(work, following, column, narrow_of(0.0))
        for sample in range(n_samples):
            row = words[sample] & ROW_MASK
            state = scramble(state)
            weight = _projection(points, row, work) if step else (state >> 32) * 2.0**-31
            add_difference(work, following, weight, points, row, work, mean)
        largest = 0.0
        for column in range(points.shape[1]):
            largest = max(largest, abs(work[following, column]))
        if largest > 1e-30:
            for column in range(0, points.shape[1], NARROW):
                store(work, direction, column, narrow(work, following, column) * (1.0 / largest))
        else:  # The sample is one repeated point, but the node may hold others.
            for column in range(points.shape[1]):
                state = scramble(state)
                work[direction, column] = (state >> 32) * 2.0**-31


@subkernel
def _select(words: IndexArray, cut: int, state: int) -> None:
    """Move the `cut` least words to the front: quickselect, with no branch in its inner loop."""
    low, high = 0, len(words)
    while low < cut < high:
        part = words[low:high]
        # The median of three words from different thirds is never the least, so parts shrink.
        state, third = scramble(state), len(part) // 3
        offset = draw(state, third)
        one, two, three = part[offset], part[offset + max(third, 1)], part[offset + 2 * third]
        pivot = max(min(one, two), min(max(one, two), three)) if third else max(one, two)
        lesser = np.uint64(0)
        for place in range(len(part)):
            word = part[place]
            part[place] = part[lesser]
            part[lesser] = word
            lesser += np.uint64(word < pivot)
        if low + signed(lesser) <= cut:
            low += signed(lesser)
        else:
            high = low + signed(lesser)


@kernel
def grow(
    points: SingleArray,
    bounds: IndexArray,
    nodes: IndexArray,
    whole: bool,
    seed: int,
    samples: int,
    words: Out[IndexArray],
    work: Out[SingleArray],
    stack: Out[IndexArray],
) -> None:
    """Halve each node, a row (first leaf, end leaf) of `nodes`; if `whole`, down to its leaves.

    Leaf j is `words[bounds[j] : bounds[j + 1]]`. A node's random draws depend on `seed` and its
    place alone, so it does not matter which thread takes it.
    """
    for node in range(len(nodes)):
        stack[0, 0], stack[0, 1], depth = nodes[node, 0], nodes[node, 1], 1
        while depth:
            depth -= 1
            first, end = stack[depth, 0], stack[depth, 1]
            if end - first < 2:
                continue
            middle = (first + end) // 2
            part = words[bounds[first] : bounds[end]]
            state = scramble(scramble(seed + first) ^ (end << 20))
            _find_direction(points, part, state, samples, work)
            for place in range(len(part)):
                if place + AHEAD < len(part):
                    fetch(points, part[place + AHEAD] & ROW_MASK)
                row = part[place] & ROW_MASK
                bits = signed(np.float32(_projection(points, row, work)).view(np.int32))
                part[place] = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) | row
            _select(part, bounds[middle] - bounds[first], state)
            if whole:
                stack[depth, 0], stack[depth + 1, 0], stack[depth + 1, 1] = middle, first, middle
                depth += 2
