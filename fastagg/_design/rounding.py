"""The precision that columns came in, which is what their rank must be judged by.

It is read from the values, because a dtype is lost on the way through a frame or a text file.
"""

import numpy as np

from fastagg._design.blocks import Features
from fastagg._design.dense import sample_rows
from fastagg._utils.types import FloatArray

_POWERS = 10.0 ** np.arange(16)[:, None, None]
_FEWEST_DECIMALS = 4  # Shorter numbers, such as prices, are more often exact than rounded.


@np.errstate(all="ignore")
def rounding_errors(X: Features) -> FloatArray:
    """For each column, a generous bound on the root mean square of its rounding errors."""
    values = np.sort(np.abs(sample_rows(X, 64)), axis=0)
    middle = (np.count_nonzero(values == 0, axis=0) + len(values) - 1) // 2
    size = values[middle, np.arange(X.shape[1])]  # The median of those that are not 0.
    # Small values are left out because text may give them more decimals.
    rounded = (np.rint(values * _POWERS) / _POWERS == values) | (values < 0.9 * size)
    decimals = np.logical_and.accumulate(~rounded.all(axis=1)).sum(axis=0)
    step, long = 10.0**-decimals, decimals >= _FEWEST_DECIMALS

    single = values.astype(np.float32)
    is_single = long & (single == values).all(axis=0)
    spelt = np.flatnonzero(long & (1e-10 * size < step) & (step < 1e-6 * size))
    is_single[spelt] |= (single[:, spelt].astype(str).astype(float) == values[:, spelt]).all(axis=0)
    is_single |= (X.dtype == np.float32) & ((decimals > 0) | (size > 2**24))
    errors = size * np.where(is_single, 2.0**-22, 2.0**-48)

    is_whole = (decimals == 0) & (size < 2**53) & ~is_single
    is_text = long & (decimals < len(_POWERS)) & (step < 2e-3 * size)
    # What is left when equal numbers cancel is tiny, and has only a few bits.
    is_residue = (size > 1e-25) & (size < 1e-6) & (np.frexp(values)[0] * 2**16 % 1 == 0).all(axis=0)
    return np.select(
        [is_residue, is_whole, is_text],
        [16 * values[-1], np.minimum(errors, 0.01), np.maximum(errors, step)],
        errors,
    )


def is_constant(low: float, high: float, deviation: float) -> bool:
    """Whether a column with this range and standard deviation varies by rounding at most."""
    may_be_residue = any(0 < abs(end) < 1e-6 for end in (low, high))
    if high - low > 0.1 * max(-low, high) and not may_be_residue:
        return False  # No other rounding comes near that, and this is asked of every column.
    error = rounding_errors(np.array([[low], [high]]))[0]
    return bool(deviation <= error and high - low <= 16 * error)
