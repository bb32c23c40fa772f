"""k-means on `Blocks` as given: on a dense sketch first, and then by true distances."""

import numpy as np

from fastagg._bagging.kmeans.points import aligned
from fastagg._bagging.kmeans.strategies import cluster, kmeans_bags
from fastagg._bagging.mixed.columns import split_numbers
from fastagg._bagging.mixed.levels import entries_of
from fastagg._bagging.mixed.search import Search, schedule
from fastagg._bagging.request import Request
from fastagg._bags.orders import ids_of_runs
from fastagg._design.blocks import Blocks
from fastagg._design.whitening import extent
from fastagg._utils.threads import row_chunks
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import IndexArray

_SKETCH = 32


def sparse_kmeans_bags(request: Request) -> IndexArray:
    from scipy.sparse import csr_array

    X = request.X
    assert isinstance(X, Blocks)
    if X.width <= min(
        thresholds().most_dense_features,
        max(thresholds().dense_kmeans_values // len(X), len(X.places) + _SKETCH),
    ):
        return kmeans_bags(request)
    rows, categories = np.nonzero(X.codes > 0)
    flags = X.firsts[categories] + X.codes[rows, categories] - 1
    sparse = csr_array((np.ones(len(rows)), (rows, flags)), X.shape)
    numbers, sparse = split_numbers(sparse if X.sparse is None else sparse + X.sparse)
    numbers = np.hstack([X.numbers, numbers])
    if numbers.size:
        numbers -= extent(numbers, request.threads)[0]
    if request.min_size == 1:
        return np.arange(len(X))
    # The largest value goes to 2²⁰, which leaves float32 room for squares above and below.
    largest = max(np.abs(numbers).max(initial=0), np.abs(sparse.data).max(initial=1e-290))
    numbers = (numbers / largest * 2.0**20).astype(np.float32)
    sparse.data = sparse.data / largest * 2.0**20

    n_numbers, width = numbers.shape[1], sparse.shape[1]
    signs = request.rng.integers(2, size=(width, _SKETCH), dtype=np.int8).astype(np.float32)
    signs = (2 * signs - 1) / _SKETCH**0.5
    sketch = aligned(len(X), n_numbers + _SKETCH)
    sketch[:, :n_numbers] = numbers
    for some in row_chunks(len(X), 1):
        sketch[some, n_numbers : n_numbers + _SKETCH] = sparse[some].astype(np.float32) @ signs
    start = cluster(sketch, request, lambda share: request.progress(share / 2)).snapshot()
    del sketch

    pinned = np.zeros(len(X), np.bool_)
    search = Search(numbers, entries_of(sparse), width, start, pinned, request)
    weights, heats = np.ones(width + n_numbers), schedule(request.effort, numbers.size + sparse.nnz)
    for done, heat in enumerate(heats):
        request.progress((1 + done / len(heats)) / 2)
        search.improve(weights, search.survey(weights)[1] if done % 3 else None, heat)
    return ids_of_runs(*search.snapshot())
