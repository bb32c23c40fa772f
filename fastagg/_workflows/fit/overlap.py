"""Whether releases that are fitted together share rows, which would make errors look too small.

Rows that are alike are as common across two releases as within one, unless they are the same rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastagg._columns.frames import Batch
from fastagg._columns.hashing import as_fractions, row_hashes
from fastagg._labels.label import BAG
from fastagg._models.predictor import Predictor
from fastagg._models.problem import RELEASE_SHIFT
from fastagg._utils.errors import Message
from fastagg._utils.types import IndexArray
from fastagg._workflows.executors.local import Executor
from fastagg._workflows.fit.releases import Stated

_SAMPLED_ROWS = 2**18
_SHARED = Message(
    "the releases seem to share rows, which count once for each, so there are no standard errors. "
    "Fit one of them, or have the owner keep a ledger.",
    "shared-rows",
)


def with_honest_errors(
    model: Predictor, executor: Executor, stated: Stated, features: dict[str, str]
) -> Predictor:
    if len(stated.manifests) == 1 or all(each.has_ledger for each in stated.manifests):
        return model
    found = executor.map(partial(_sample, features, _SAMPLED_ROWS / stated.n_rows), 2**20)
    if not _are_shared(np.hstack(list(found))):
        return model
    return replace(
        model,
        stderr=model.stderr * np.nan,
        intercept_stderr=model.intercept_stderr * np.nan,
        covariance=None,
        cautions=(*model.cautions, _SHARED),
        _doubt="the releases share rows",
    )


def _sample(features: dict[str, str], share: float, batch: Batch) -> IndexArray:
    """Hashes, releases and counts (3, n). A row is sampled together with all that are like it."""
    hashes = row_hashes(batch.table, list(features), features)
    kept = as_fractions(hashes) < share
    pairs = [hashes[kept].view(np.int64), batch.table[BAG].to_numpy()[kept] >> RELEASE_SHIFT]
    return np.vstack(np.unique(pairs, axis=1, return_counts=True))


def _are_shared(sample: IndexArray) -> bool:
    cells, places = np.unique(sample[:2], axis=1, return_inverse=True)
    counts = np.bincount(places.ravel(), sample[2])
    alike = np.bincount(np.unique(cells[0], return_inverse=True)[1], counts)
    sizes, n_rows = np.bincount(cells[1], counts), counts.sum()
    within, across = counts @ counts - n_rows, alike @ alike - counts @ counts
    expected = within * (n_rows**2 - sizes @ sizes) / max(sizes @ sizes - n_rows, 1)
    # Pairs were counted both ways. Under one row in a hundred makes no difference.
    return bool(across > 2 * expected + 8 * np.sqrt(expected + 1) + 0.01 * n_rows)
