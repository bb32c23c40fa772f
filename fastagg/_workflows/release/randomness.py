"""Every random choice of a job, made so that a guessed seed reveals nothing.

Inputs are often sorted by their label, so a row's place is as secret as its label. A seeded step
therefore sees rows in the order of their *keys*, hashes of what is published of them. Twins, which
share a key, are told apart by a secret: the job's key under privacy, and otherwise a digest of the
rows and their labels, which only the owner can repeat.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._bags.orders import shuffled
from fastagg._bags.sorting import sorted_order
from fastagg._columns.hashing import as_fractions, combined, row_hashes
from fastagg._labels.entropy import Entropy
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray, IndexArray, Seed
from fastagg._utils.validation import as_generator

ROW, KEY, TRUTH, LABEL, GROUP = (
    f"__fastagg_{name}" for name in ("row", "key", "truth", "label", "group")
)
"""Working columns: a row's place, its key, its true label, the label that bags see, its group."""
EXCESS = "__fastagg_excess"
"""The bytes of the long cells that a row has left behind."""


def truth_columns(n_labels: int) -> list[str]:
    """The working columns of several labels. The first is `TRUTH`."""
    return [TRUTH, *(f"{TRUTH}_{place}" for place in range(1, n_labels))]


def truths_in(table: pa.Table) -> list[FloatArray]:
    return [table[name].to_numpy() for name in table.column_names if name.startswith(TRUTH)]


NOISE, ROUTE, SAMPLE, BAGS, ORDER, OUTPUT, PILOT = range(7)
"""The steps that draw random numbers, each from its own streams."""

_N_BUCKETS = 2**16


@dataclass(frozen=True)
class Randomness:
    is_seeded: bool
    is_private: bool
    seed: int = field(repr=False)
    key: bytes = field(repr=False)
    """What all noise and secret draws are expanded from. It is never written out."""

    @classmethod
    def of(cls, rng: Seed, is_private: bool) -> "Randomness":
        is_seeded = rng is not None
        seed = as_generator(rng).bytes(32) if is_seeded else secrets.token_bytes(32)
        key = seed if is_seeded and not is_private else secrets.token_bytes(32)
        return cls(is_seeded, is_private, int.from_bytes(seed), key)

    def generator(self, step: int, index: int) -> np.random.Generator:
        """For choices that a receiver may replay."""
        return np.random.default_rng([self.seed, step, index])

    def secret(self, step: int, index: int, *unpublished: Any) -> Entropy:
        """For those that they must not. Only a key made from a seed needs the `unpublished`."""
        entropy = Entropy.keyed(self.key, f"{step} {index}".encode())
        return entropy.bound_to(*unpublished) if self.is_seeded and not self.is_private else entropy

    def keys(self, table: pa.Table, columns: Sequence[str], kinds: Mapping[str, str]) -> FloatArray:
        """Each row's key, in [0, 1), from its published `columns`."""
        return as_fractions(row_hashes(table, columns, kinds, self.seed))

    def shuffle(
        self, index: int, n_rows: int, keys: FloatArray | None, *unpublished: Any
    ) -> IndexArray:
        """A random order of some rows, which says nothing of the order that they came in."""
        if keys is None:
            return shuffled(n_rows, self.secret(ORDER, index).fractions)
        order = sorted_order(keys, available_cores())
        is_twin = np.diff(keys[order], append=1.0) == 0
        is_twin[1:] |= is_twin[:-1].copy()
        if not is_twin.any():
            return order
        twins = order[is_twin]
        twins = twins[shuffled(len(twins), self.secret(ORDER, index, keys, *unpublished).fractions)]
        order[is_twin] = twins[sorted_order(keys[twins], available_cores())]
        return order[shuffled(n_rows, self.generator(ORDER, index).random)]


class KeyCounts(NamedTuple):
    """How many marked rows have keys in each narrow range, and a digest of their labels."""

    counts: IndexArray
    digest: int

    @classmethod
    def of(cls, table: pa.Table) -> "KeyCounts":
        hashes = combined(
            len(table), table[KEY].to_numpy(), table[ROW].to_numpy(), *truths_in(table)
        )
        return cls(np.bincount(_buckets(table), minlength=_N_BUCKETS), int(hashes.sum()))


@dataclass(frozen=True)
class RowDraws:
    """Gives each marked row a uniform number for each step, the same in whatever batch it comes.

    That follows from its key, so that a seed repeats it. But twins must be able to part, so in the
    ranges of keys that they crowd, and without keys, it follows in secret from the row's place.
    """

    salts: tuple[int, int] = field(repr=False)
    is_crowded: np.typing.NDArray[np.bool_] | None = None

    @classmethod
    def by_place(cls, secret: Entropy) -> "RowDraws":
        return cls((secret.word(), secret.word()))

    @classmethod
    def by_key(cls, randomness: Randomness, tallies: Iterable[KeyCounts]) -> "RowDraws":
        counts, digest = np.zeros(_N_BUCKETS, np.int64), 0
        for tally in tallies:
            counts, digest = counts + tally.counts, (digest + tally.digest) % 2**64
        is_crowded = counts > 2 * counts.mean() + 12
        # Counts of distinct keys have a variance equal to their mean. Twins multiply it.
        is_crowded |= counts[~is_crowded].var() > 8 * counts.mean()
        secret = randomness.secret(ROUTE, 0, np.uint64(digest))
        return cls((secret.word(), secret.word()), is_crowded)

    def draw(self, table: pa.Table, step: int) -> FloatArray:
        hashes = combined(len(table), self.salts[0], table[ROW].to_numpy(), self.salts[1] + step)
        if self.is_crowded is not None:
            by_key = combined(len(table), step, table[KEY].to_numpy())
            hashes = np.where(self.is_crowded[_buckets(table)], hashes, by_key)
        return as_fractions(hashes)


def _buckets(table: pa.Table) -> IndexArray:
    return (table[KEY].to_numpy() * _N_BUCKETS).astype(np.int64)
