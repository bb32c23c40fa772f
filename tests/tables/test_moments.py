import statistics

import numpy as np
import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._columns.counts import Moments


@pytest.mark.parametrize("n_rows", [1, 7, 8, 9, 1003])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e12, 1), (0, 1e200), (0, 1e-200), (3, 0)])
@pytest.mark.parametrize("first", [0.5, 1e6, np.nan])
def test_moments_are_those_of_exact_arithmetic(rng, n_rows, offset, scale, first):
    values = np.append(first, rng.normal(size=n_rows)) * scale + offset
    values[2:][rng.random(n_rows - 1) < 0.2] = np.nan
    filled, found = values[~np.isnan(values)].tolist(), Moments.of(values)
    deviation = statistics.pstdev(filled)
    assert (found.count, found.low, found.high) == (len(filled), min(filled), max(filled))
    assert found.deviation == pytest.approx(deviation, rel=1e-12, abs=0)
    assert found.mean == pytest.approx(statistics.mean(filled), rel=1e-15, abs=1e-13 * deviation)


@pytest.mark.parametrize("n_rows", [0, 3, 20])
def test_gaps_alone_have_no_moments(n_rows):
    assert Moments.of(np.full(n_rows, np.nan)) == Moments()


@pytest.mark.parametrize("row", [0, 11, 20])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinite_cell_is_named(rng, row, value):
    x = rng.normal(size=21)
    x[row] = value
    with pytest.raises(fa.InputError, match=f'"x" is infinite in row {row}'):
        fa.release_table(pa.table({"x": x, "y": rng.random(21)}), label="y", min_size=2)
