"""How many rows fit under a memory limit."""

import re
from dataclasses import dataclass

import numpy as np

from fastagg._utils.container import machine_memory
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.thresholds import thresholds

_PROGRAM = 480e6  # Python, Numba's compiler, Arrow, and the batches on their way in and out.
_SQUARE_MATRICES = 12


@dataclass(frozen=True)
class Memory:
    """The bytes left for data."""

    room: float

    @classmethod
    def of(cls, limit: str | None) -> "Memory":
        """From text such as "2GB". By default the limit is half of what the machine allows."""
        total = machine_memory() / 2 if limit is None else _parsed(limit)
        if limit is not None and total < 4 / 3 * _PROGRAM:
            warn(
                "memory-limit",
                f"the program itself needs up to {_PROGRAM / 1e6:.0f} MB, so it may pass a limit "
                f"of {limit}. Its data is held to a quarter of that limit.",
            )
        return cls(max(total - _PROGRAM, total / 4))

    @property
    def cache(self) -> float:
        """An input of up to this many bytes is kept after its first pass."""
        return self.room / 8

    @property
    def spare(self) -> float:
        """What a pass that holds only batches may keep besides. If any, it takes two at once."""
        return self.room / 3 * (self.room > thresholds().least_room_for_pairs)

    @property
    def bytes(self) -> float:
        """How many bytes of long cells can be put in order at once."""
        return self.room / 5

    def rows(self, row_bytes: float, n_features: int) -> int:
        """How many rows can be worked on at once: three copies, their features, and indices.

        Whitening and fitting also hold some matrices of all pairs of features.
        """
        matrices = _SQUARE_MATRICES * 8 * n_features**2
        if matrices > max(0.75 * self.room, 50e6):
            warn(
                "memory-limit",
                f"{n_features:,} features need about {matrices / 1e6:,.0f} MB beside the rows, so "
                "the job may pass its memory limit. Raise `memory_limit`, or use fewer columns.",
            )
        room = max(self.room - matrices, self.room / 4) if n_features > 200 else self.room
        return max(1, int(0.85 * room / (3 * row_bytes + 14 * n_features + 160)))


def batch_rows(capacity: int) -> int:
    """How many rows to read at a time on the way to partitions of `capacity` rows."""
    return max(1024, min(capacity // 4, 2**17))


def reuse_freed_memory() -> None:
    """Spare a run of short tasks the page faults of getting their arrays anew from the system.

    glibc keeps freed blocks up to the size of the largest that it has unmapped: see mallopt(3).
    """
    np.empty(2**25 - 2**16, np.uint8)


def _parsed(limit: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*) *([kmgt])(i?)b?", limit.strip().lower())
    if found is None or not float(found[1]):
        raise InputError(f"the memory limit is {quoted(limit)}. Give a size such as 800MB or 2GB.")
    return float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)
