"""With NUMBA_DISABLE_JIT=1 the kernels run as Python, for debuggers and coverage."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastagg as fa
from fastagg._design.dense import gram_of
from fastagg._kernels.hashing import absorb, hash_texts
from fastagg._utils.choices import FAMILIES, LOSSES, MODES, STRATEGIES
from tests.oracles import assert_sizes


def exact_results():
    """Those that no rounding of float32 can change."""
    rng = np.random.default_rng(0)
    X, y, hashes = rng.normal(size=(256, 9)), rng.integers(0, 2, 256), np.empty(2, np.uint64)
    hash_texts(np.array([0, 3, 20]), np.arange(200, 220, dtype=np.uint8), hashes)
    absorb(~hashes, hashes)
    results = [hashes % 2**20, gram_of(X).ravel()]
    for strategy in "random", "superbags", "labels":
        results.append(fa.make_bags(y=X[:, 0], min_size=11, strategy=strategy, rng=0).ids)
    released = fa.release(y[:120], fa.Bags.from_ids(np.arange(120) // 2))
    for family in FAMILIES:
        for loss in LOSSES:
            model = fa.fit(X[:120], released, family=family, loss=loss, alpha=0.01)
            results += [model.coef, model.stderr]
    return np.concatenate(results)


def run_everything(path):
    X, y = np.random.default_rng(0).normal(size=(24, 2)), np.arange(24) % 5 / 4
    for strategy in STRATEGIES:
        bags = fa.make_bags(X, y, min_size=3, strategy=strategy, effort="fast", rng=0)
        assert_sizes(bags, 24, 3)
    assert_sizes(fa.make_bags(X[:10], min_size=3, within=np.arange(10) // 7, rng=0), 10, 3)
    assert_sizes(fa.priorboost(X, y, min_size=3, rng=0).bags, 24, 3)
    for delta in 0, 1e-6:
        privacy = fa.Privacy(1e4, (0, 1), delta)
        assert fa.privatize(y, privacy) == pytest.approx(y, abs=0.2)
        for mode in MODES:
            released = fa.release(y, fa.Bags.from_ids(y), mode=mode, privacy=privacy)
            assert released.labels == pytest.approx(np.unique(y), abs=0.2)
    np.save(path, exact_results())


def test_everything_runs_and_agrees_with_compiled_code(tmp_path):
    path = tmp_path / "results.npy"
    code = f"from tests.test_without_jit import run_everything; run_everything({str(path)!r})"
    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", code],
        env={**os.environ, "NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[1],
        check=True,
    )
    assert np.load(path) == pytest.approx(exact_results(), rel=1e-6)
