"""Matching two sorted lists of random words that share few."""

import numpy as np

from fastagg._kernels.compiler import kernel
from fastagg._utils.types import IndexArray, Out, WordArray


@kernel
def match_sorted(
    ours: WordArray, sieve: WordArray, shift: int, theirs: WordArray, found: Out[IndexArray]
) -> int:
    """Count the words of `theirs` (m,) that are in `ours`, and list them in `found` (2, m).

    Each is listed by its place in `theirs` and its first place in `ours`. Bit `word >> shift` of
    `sieve` is set for each of `ours`. A plain merge would mispredict a branch at every other word.
    """
    count, place = 0, 0
    for row in range(len(theirs)):
        word = theirs[row]
        bit = word >> np.uint64(shift)
        if (sieve[bit >> np.uint64(6)] >> (bit & np.uint64(63))) & np.uint64(1):
            while place + 64 < len(ours) and ours[place + 64] < word:
                place += 64
            while place < len(ours) and ours[place] < word:
                place += 1
            if place < len(ours) and ours[place] == word:
                found[0, count], found[1, count] = row, place
                count += 1
    return count
