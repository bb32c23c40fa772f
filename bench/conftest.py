import tracemalloc

import numpy as np
import pytest

import fastagg as fa


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Compile or load the kernels before any clock starts."""
    X, y, _ = fa.make_correlated(2000, 4, rng=0)
    for strategy in "condition", "joint", "random":
        fa.fit(X, fa.release(y, fa.make_bags(X, y, min_size=10, strategy=strategy)))
    fa.make_bags(y=np.arange(300_000), min_size=10, strategy="labels")


@pytest.fixture
def race(benchmark):
    """Times `call` as one entrant of a group. The rest are set against its first."""

    def run(group, entrant, call, rounds=3, remark=None, peak_per=None):
        benchmark.group, benchmark.extra_info["entrant"] = group, entrant
        result = benchmark.pedantic(call, rounds=rounds)
        remarks = [remark(result)] if remark else []
        if peak_per:  # Kernels allocate nothing, so tracemalloc sees all of it.
            del result
            tracemalloc.start()
            call()
            remarks.append(f"peak {tracemalloc.get_traced_memory()[1] / peak_per:.0f} B a row")
            tracemalloc.stop()
        benchmark.extra_info["remark"] = ", ".join(remarks)

    return run
