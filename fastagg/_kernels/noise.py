"""Exact samplers of integer noise, after Canonne, Kamath and Steinke (2020).

They use integers alone, since floating-point noise leaks through its low bits. Randomness is a
buffer of bytes, read a bit at a time from `cursor[0]`. Past its end a read gives 0 and every
loop stops; the unfinished draw is then replayed from its first bit on a longer buffer. That
resumes the draw, where starting it afresh would favour values that take few bits.
"""

from fastagg._kernels.compiler import kernel, signed, subkernel
from fastagg._types import ByteArray, IndexArray, Out

UNIFORM, LAPLACE, GAUSSIAN = range(3)
LARGEST_SCALE = 2**48
LARGEST_NOISE = 2**61
"""Magnitudes stop here, over 8,000 of the largest scale, so that no sum overflows."""


@subkernel
def _dry(entropy: ByteArray, cursor: IndexArray) -> bool:
    return cursor[0] > 8 * len(entropy)


@subkernel
def _bit(entropy: ByteArray, cursor: IndexArray) -> int:
    place = cursor[0]
    cursor[0] = place + 1
    return signed(entropy[place >> 3] >> (place & 7)) & 1 if place < 8 * len(entropy) else 0


@subkernel
def _uniform(entropy: ByteArray, cursor: IndexArray, count: int) -> int:
    """Uniform on `range(count)`, by rejection."""
    while True:
        value, span = 0, 1
        while span < count:
            value, span = 2 * value + _bit(entropy, cursor), 2 * span
        if value < count:
            return value


@subkernel
def _chance(entropy: ByteArray, cursor: IndexArray, top: int, bottom: int) -> bool:
    """True with probability top / bottom: is a random binary fraction below that one?"""
    while 0 < top < bottom and not _dry(entropy, cursor):
        digit = signed(2 * top >= bottom)
        if _bit(entropy, cursor) != digit:
            return digit == 1
        top = 2 * top - digit * bottom
    return top >= bottom


@subkernel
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
        if not _bit(entropy, cursor):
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

    `cursor[0]` is left at the first bit that no finished draw has used.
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
