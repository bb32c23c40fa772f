"""64-bit hashes of cells and rows. They spread values evenly, and are not cryptographic."""

import numpy as np

from fastagg._kernels.compiler import kernel, subkernel
from fastagg._utils.types import ByteArray, IndexArray, Out, WordArray


@subkernel
def _mixed(word: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014), a bijection."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def absorb(words: WordArray, hashes: Out[WordArray]) -> None:
    """Fold each of `words` (n,) into its row's hash (n,)."""
    for row in range(len(words)):
        hashes[row] = _mixed(hashes[row] ^ words[row])


@kernel
def hash_texts(offsets: IndexArray, data: ByteArray, hashes: Out[WordArray]) -> None:
    """Set `hashes[i]` from `data[offsets[i] : offsets[i + 1]]`, mixing eight bytes at a time."""
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        state = np.uint64(end - start)
        for first in range(start, end, 8):
            word = np.uint64(0)
            for place in range(first, min(first + 8, end)):
                word = (word << np.uint64(8)) | np.uint64(data[place])
            state = _mixed(state) ^ word
        hashes[row] = _mixed(state)
