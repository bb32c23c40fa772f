"""SipHash-2-4 with 128 bits of output (Aumasson and Bernstein, 2012), a keyed random function."""

import numpy as np

from fastagg._kernels.compiler import inlined, kernel
from fastagg._utils.types import ByteArray, IndexArray, Out, WordArray

_State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


@inlined
def _rotated(word: np.uint64, bits: np.uint64) -> np.uint64:
    return (word << bits) | (word >> (np.uint64(64) - bits))


@inlined
def _two_rounds(a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64) -> _State:
    for _ in range(2):
        a, c = a + b, c + d
        b, d = _rotated(b, np.uint64(13)) ^ a, _rotated(d, np.uint64(16)) ^ c
        a, c = _rotated(a, np.uint64(32)) + d, c + b
        b, d = _rotated(b, np.uint64(17)) ^ c, _rotated(d, np.uint64(21)) ^ a
        c = _rotated(c, np.uint64(32))
    return a, b, c, d


@kernel
def digest_texts(
    key: WordArray, offsets: IndexArray, data: ByteArray, digests: Out[WordArray]
) -> None:
    """Set `digests[:, i]` (2, n) from `data[offsets[i] : offsets[i + 1]]`, under `key` (2,)."""
    for row in range(digests.shape[1]):
        start, end = offsets[row], offsets[row + 1]
        a, b = key[0] ^ np.uint64(0x736F6D6570736575), key[1] ^ np.uint64(0x646F72616E646F83)
        c, d = key[0] ^ np.uint64(0x6C7967656E657261), key[1] ^ np.uint64(0x7465646279746573)
        for first in range(start, end + 1, 8):
            word = np.uint64(end - start) << np.uint64(56) if first + 8 > end else np.uint64(0)
            for place in range(first, min(first + 8, end)):
                word |= np.uint64(data[place]) << np.uint64(8 * (place - first))
            a, b, c, d = _two_rounds(a, b, c, d ^ word)
            a ^= word
        c ^= np.uint64(0xEE)
        for half in range(2):
            a, b, c, d = _two_rounds(a, b, c, d)
            a, b, c, d = _two_rounds(a, b, c, d)
            digests[half, row] = a ^ b ^ c ^ d
            b ^= np.uint64(0xDD)
