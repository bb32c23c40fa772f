"""Small jobs that together call every kernel, each with the types that real jobs give it.

A test fails when a `@kernel` is not reached from here.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from fastagg._bagging.make import make_bags
from fastagg._io.inputs import opened
from fastagg._kernels.compiler import cached_files
from fastagg._kernels.sieve import match_sorted
from fastagg._labels.release import release
from fastagg._models.bag_loss import BagLoss
from fastagg._utils.choices import FAMILIES, LOSSES, RELEASE_STRATEGIES
from fastagg._utils.errors import InputError, collecting_notices
from fastagg._utils.options import built
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.api import fit_table
from fastagg._workflows.fit.arrays import fit
from fastagg._workflows.release.api import release_table
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.partitions import partitioned
from fastagg._workflows.release.spec import ReleaseSpec


def compile_kernels() -> dict[str, Path]:
    """Compile every kernel now, as when building an image, so that no later run has to.

    Returns
    -------
    dict
        The file in which each kernel is kept.
    """
    rng = np.random.default_rng(0)
    with collecting_notices():
        _on_arrays(rng)
        _on_tables(rng)
    if not (files := cached_files()):
        raise InputError("Numba's compiler is turned off. Unset NUMBA_DISABLE_JIT.")
    if not all(files.values()):
        raise InputError(
            "the kernels could not be saved. Set NUMBA_CACHE_DIR to a writable folder, both now "
            "and when fastagg is run."
        )
    return {name: file for name, file in files.items() if file}


def _on_arrays(rng: np.random.Generator) -> None:
    X, y = rng.normal(size=(2000, 8)), rng.integers(0, 2, 2000).astype(np.float64)
    released = release(y, make_bags(X, min_size=10, effort="thorough", rng=0))
    for family in FAMILIES:
        for loss in LOSSES:
            fit(X, released, family=family, loss=loss).predict(X)
    BagLoss(released)(y)
    BagLoss(released)(y, y)  # As a booster calls it.
    wide = scipy.sparse.eye(len(X), 5000, format="csr")  # For the iterative solver.
    fit(wide, released, alpha=1.0).predict(wide)
    make_bags(rng.normal(size=(70_000, 16)), min_size=10, effort="fast", rng=0)
    many = rng.normal(size=2**21)  # Long columns are sorted and bagged in other ways.
    release(many, make_bags(y=many, min_size=10, strategy="labels", rng=0))


def _on_tables(rng: np.random.Generator) -> None:
    columns = {name: rng.normal(size=1200) for name in ("a", "b", "y")}
    kinds = np.char.add("kind ", rng.integers(0, 3, 1200).astype(str))
    table = pa.table(columns | {"kind": kinds, "group": np.arange(1200) % 2})
    usual: dict[str, Any] = {"label": "y", "min_size": 5, "rng": 0}
    for strategy in RELEASE_STRATEGIES:
        release_table(table, strategy=strategy, within="group", **usual)
    release_table(table, person="a", **usual)
    numbers = release_table(table.select(["a", "y"]), **usual)
    fit_table(replace(numbers, table=numbers.table.sort_by("bag")))
    many_levels = table.append_column("shop", pa.array([f"s{n % 300}" for n in range(1200)]))
    for each in table, many_levels:
        released = release_table(each, epsilon=1.0, bounds=(0, 1), **usual)
        for family in "gaussian", "binomial":
            fit_table(released, family=family, alpha=1.0).predict(each)
    words = np.zeros(1, np.uint64)
    match_sorted(words, words, 58, words, np.empty((2, 1), np.int64))  # A ledger's, with no folder.
    with opened(many_levels) as rows:
        executor = LocalExecutor.of(rows, Memory.of(None))
        job = Job.of(executor, built(ReleaseSpec, usual))
        with partitioned(job, executor, job.roles.carried, capacity=600):
            pass
