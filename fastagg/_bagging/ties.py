"""Rows that tie are bagged at random.

A search breaks ties by a row's place. Inputs are often sorted by their label, so such bags would
hold equal labels, and give them away through any noise.
"""

from collections.abc import Callable

import numpy as np

from fastagg._bagging.request import Request
from fastagg._bags.orders import shuffled
from fastagg._design.blocks import Blocks, Features
from fastagg._design.dense import sample_rows
from fastagg._kernels.hashing import absorb
from fastagg._utils.types import IndexArray

_SAMPLED_ROWS, _COMPARED_COLUMNS = 1000, 2


def may_tie(X: Features) -> bool:
    """False only if some column is continuous and no two rows are equal, which spares a copy."""
    if isinstance(X, Blocks) and X.width > _SAMPLED_ROWS:
        return True
    sample = np.sort(sample_rows(X, _SAMPLED_ROWS), axis=0)
    n_repeats = (sample[1:] == sample[:-1]).sum(axis=0)
    if n_repeats.min() > len(sample) / 20:
        return True
    hashes = np.zeros(len(X), np.uint64)
    for column in np.argsort(n_repeats)[:_COMPARED_COLUMNS]:
        values = X @ np.eye(1, X.width, column)[0] if isinstance(X, Blocks) else X[:, column]
        absorb((values.astype(np.float64) + 0.0).view(np.uint64), hashes)  # -0.0 is 0.0.
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def in_random_order(strategy: Callable[[Request], IndexArray], request: Request) -> IndexArray:
    """Each row's bag, from a strategy that is shown the rows shuffled."""
    rows = shuffled(request.n_rows, request.rng.random)
    ids = np.empty_like(rows)
    ids[rows] = strategy(request.of_rows(rows))
    return ids
