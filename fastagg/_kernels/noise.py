"""Exact samplers of integer noise, after Canonne, Kamath and Steinke (2020).

They use integers alone, since floating-point noise leaks through its low bits. Randomness is a
buffer of bytes, read from `cursor[0]` on. Past its end a read gives 255, at which every chance
fails and every loop stops; the unfinished draw is then replayed from its first byte on a longer
buffer. That resumes the draw, where starting it afresh would favour values that take few bytes.
"""

import numpy as np

from fastagg._kernels.compiler import inlined, kernel, signed, subkernel
from fastagg._utils.types import ByteArray, IndexArray, Out

UNIFORM, LAPLACE, GAUSSIAN = range(3)
LARGEST_SCALE = 2**48
LARGEST_NOISE = 2**61
"""Magnitudes stop here, over 8,000 of the largest scale, so that no sum overflows."""


@inlined
def _dry(entropy: ByteArray, cursor: IndexArray) -> bool:
    return cursor[0] > len(entropy)


@inlined
def _byte(entropy: ByteArray, cursor: IndexArray) -> int:
    place = cursor[0]
    cursor[0] = place + 1
    return signed(entropy[np.uint64(place)]) if place < len(entropy) else 255


@inlined
def _uniform(entropy: ByteArray, cursor: IndexArray, count: int) -> int:
    """Uniform on `range(count)`, by rejection."""
    mask = count - 1
    for shift in 1, 2, 4, 8, 16, 32:
        mask |= mask >> shift
    while not _dry(entropy, cursor):
        value, span = 0, 1
        while span < count:
            value, span = 256 * value + _byte(entropy, cursor), 256 * span
        if value & mask < count:
            return value & mask
    return 0


@inlined
def _chance(entropy: ByteArray, cursor: IndexArray, top: int, bottom: int) -> bool:
    """True with probability top / bottom: is a random fraction, read in base 256, below that one?

    After each digit, top / bottom is what the rest of the fraction must be below.
    """
    while 0 < top < bottom:
        top = 256 * top - _byte(entropy, cursor) * bottom
    return top >= bottom


@inlined
def _survives(
    entropy: ByteArray, cursor: IndexArray, top: int, bottom: int, other: int, other_bottom: int
) -> bool:
    """True with probability exp(−(top / bottom) · (other / other_bottom)), both at most 1."""
    term = 1
    while (
        _chance(entropy, cursor, top, bottom)
        and _chance(entropy, cursor, other, other_bottom)
        and _chance(entropy, cursor, signed(1), term)
    ):
        term += 1
    return term % 2 == 1


@subkernel
def _laplace(entropy: ByteArray, cursor: IndexArray, scale: int) -> int:
    """An integer x with probability in proportion to exp(−|x| / scale)."""
    one = signed(1)
    while not _dry(entropy, cursor):
        size = _uniform(entropy, cursor, scale)
        if not _survives(entropy, cursor, size, scale, one, one):
            continue
        while _survives(entropy, cursor, one, one, one, one) and not _dry(entropy, cursor):
            size = min(size + scale, LARGEST_NOISE)
        if _byte(entropy, cursor) < 128:
            return size
        if size:  # Zero has only one sign.
            return -size
    return 0


@subkernel
def _gaussian(entropy: ByteArray, cursor: IndexArray, sigma: int) -> int:
    """An integer x with probability in proportion to exp(−x² / 2σ²).

    A Laplace draw is kept with probability exp(−(|x| − σ)² / 2σ²). With ||x| − σ| = qσ + r that
    exponent is q²/2 + qr/σ + r²/2σ², so no large product is ever formed.
    """
    one = signed(1)
    while not _dry(entropy, cursor):
        value = _laplace(entropy, cursor, sigma)
        whole, rest = divmod(abs(abs(value) - sigma), sigma)
        kept = _survives(entropy, cursor, rest, sigma, rest, 2 * sigma)
        for _ in range(whole):
            kept = kept and _survives(entropy, cursor, rest, sigma, one, one)
            for _ in range(whole):
                kept = kept and _survives(entropy, cursor, one, one + one, one, one)
        if kept:
            return value
    return 0


@kernel
def sample(
    kind: int,
    scales: IndexArray,
    entropy: ByteArray,
    cursor: Out[IndexArray],
    values: Out[IndexArray],
) -> int:
    """Draw a value for each scale until `entropy` runs dry, and return how many were drawn.

    `cursor[0]` is left at the first byte that no finished draw has used.
    """
    for done in range(len(scales)):
        start = cursor[0]
        if kind == UNIFORM:
            value = _uniform(entropy, cursor, scales[done])
        elif kind == LAPLACE:
            value = _laplace(entropy, cursor, scales[done])
        else:
            value = _gaussian(entropy, cursor, scales[done])
        if _dry(entropy, cursor):
            cursor[0] = start
            return done
        values[done] = value
    return len(scales)
