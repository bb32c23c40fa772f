"""On Windows, NumPy 1 makes integers of 32 bits unless told otherwise. These tests imitate that."""

import numpy as np

from fastagg._kernels.noise import UNIFORM, sample


def test_what_a_kernel_writes_reaches_a_narrow_array(rng):
    entropy, results = rng.integers(0, 256, 400, np.uint8), []
    for kind in np.int32, np.int64:
        cursor, values = np.zeros(1, kind), np.full(12, -1, kind)
        assert sample(UNIFORM, np.full(10, 1000, kind), entropy, cursor, values[:10]) == 10
        results.append([*cursor, *values])
    assert results[0] == results[1]
