"""Secret random bytes, and exact draws from them. No seed of a user's ever reaches noise."""

import hashlib
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastagg._kernels import noise
from fastagg._utils.types import FloatArray, IndexArray

_MOST_BYTES = 2**18


class Entropy:
    """A stream of secret bytes: the operating system's, unless `source` replaces them."""

    def __init__(self, source: Callable[[int], bytes] | None = None) -> None:
        self._source = source or os.urandom

    @classmethod
    def keyed(cls, key: bytes, context: bytes) -> "Entropy":
        """The SHAKE-256 stream of a secret 32-byte key: a task that is run again repeats itself."""
        counter = itertools.count()
        prefix = key + hashlib.sha256(context).digest()
        return cls(lambda size: hashlib.shake_256(prefix + next(counter).to_bytes(8)).digest(size))

    def bound_to(self, *arrays: NDArray[Any]) -> "Entropy":
        """A stream that is repeated only for the same `arrays`.

        Noise that is used twice on different labels cancels, so a keyed stream must be bound to
        the labels that it hides. The system's own never repeats.
        """
        if self._source is os.urandom:
            return self
        digests = (hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays)
        return Entropy.keyed(self._source(32), b"".join(digests))

    def word(self) -> int:
        return int.from_bytes(self._source(8))

    def fractions(self, count: int) -> FloatArray:
        """Uniform numbers in [0, 1), for shuffling."""
        return (np.frombuffer(self._source(8 * count), np.uint64) >> np.uint64(11)) * 2.0**-53

    def draw(self, kind: int, scales: IndexArray) -> IndexArray:
        """One exact draw of `noise.UNIFORM`, `LAPLACE` or `GAUSSIAN` for each of `scales`."""
        values, cursor = np.empty(len(scales), np.int64), np.zeros(1, np.int64)
        buffer, done = b"", 0
        while done < len(scales):
            buffer += self._source(min(_MOST_BYTES, 16 * (len(scales) - done)))
            entropy = np.frombuffer(buffer, np.uint8)
            done += noise.sample(kind, scales[done:], entropy, cursor, values[done:])
            buffer, cursor[0] = buffer[cursor[0] :], 0
        return values
