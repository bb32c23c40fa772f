"""Which of a table's suspect rows have numbers that are the sums of other rows."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from fastagg._utils.types import BoolArray, FloatArray

MANY = 10
"""A sum of this many numbers is not met by chance."""
UNNAMED, BLANK = "unnamed", "blank"
"""Kinds of suspects. The others are named like totals, and each column's are a kind."""


class Sums(NamedTuple):
    """Arrays with the shape (suspects, decimal marks, columns), or the last two alone."""

    own: FloatArray
    above: FloatArray
    """For each suspect and then for the end, the sum of all rows above it."""
    terms: FloatArray
    """Likewise, how many of those numbers are not 0."""
    largest: FloatArray
    """The greatest size among the rows that are no suspects."""
    is_filled: BoolArray
    """Whether each suspect has a number at all."""

    def without(self, gone: BoolArray) -> "Sums":
        """The same figures as if the suspects in `gone` were no rows of the table."""

        def less(above: FloatArray, own: FloatArray) -> FloatArray:
            spent = np.insert(own * gone[:, None, None], 0, 0, axis=0).cumsum(axis=0)
            return (above - spent)[np.append(~gone, True)]

        sums, terms = less(self.above, self.own), less(self.terms, self.own != 0)
        return Sums(self.own[~gone], sums, terms, self.largest, self.is_filled[~gone])

    def reversed(self) -> "Sums":
        def below(above: FloatArray, own: FloatArray) -> FloatArray:
            return np.concatenate([(above[-1] - above[:-1] - own)[::-1], above[-1:]])

        sums, terms = below(self.above, self.own), below(self.terms, self.own != 0)
        return Sums(self.own[::-1], sums, terms, self.largest, self.is_filled[::-1])


def are_sums(sums: Sums, kinds: list[str]) -> BoolArray:
    """Find the sums in two rounds: subtotals may head their rows while the total ends them."""
    found = np.zeros(len(kinds), bool)
    for _ in range(2):
        left = [kind for kind, is_found in zip(kinds, found, strict=True) if not is_found]
        upwards = _runs(sums.reversed(), left[::-1])[::-1]
        more = max(_runs(sums, left), upwards, _margins(sums, left), key=np.count_nonzero)
        found[~found] = more
        if more.all() or not more.any():
            break
        sums = sums.without(more)
    return found


def _runs(sums: Sums, kinds: list[str]) -> BoolArray:
    """Which suspects sum up the rows above them, back to the top or to an earlier suspect.

    A short run can match by chance, so that counts only if most suspects of its kind match.
    """
    grades = _graded(sums, kinds, set(kinds))
    n_suspects, n_matched = Counter(kinds), Counter(np.array(kinds)[grades > 0])
    n_telling = Counter(np.array(kinds)[grades > 1])
    usual = {k for k in n_suspects if n_telling[k] > 1 and n_matched[k] >= 0.8 * n_suspects[k]}
    return (grades if usual >= n_matched.keys() else _graded(sums, kinds, usual)) > 0


def _graded(sums: Sums, kinds: list[str], trusted: set[str]) -> np.typing.NDArray[np.int64]:
    """The best of each suspect's `_grades`. Outside the `trusted` kinds, it is 3 or else 0."""
    grades = np.zeros(len(kinds), int)
    spent = np.zeros((2, *sums.largest.shape))  # What the sums found so far add to `above`.
    starts, previous = [spent], spent
    for place, (kind, own) in enumerate(zip(kinds, sums.own, strict=True)):
        here = np.array([sums.above[place], sums.terms[place]]) - spent
        runs = here - np.array([*starts, previous])
        by_start = _grades(own, runs[:, 0], runs[:, 1], sums.largest, kind)
        by_start[by_start < (1 if kind in trusted else 3)] = 0
        if grade := by_start.max():
            grades[place], spent = grade, spent + np.array([own, own != 0])
            kept = starts[: by_start.argmax() + 1]
            starts = [*kept[:4], *kept[4:][-4:], here]
        previous = here if grade else here + np.array([own, own != 0])
    return grades


def _grades(
    own: FloatArray, sums: FloatArray, terms: FloatArray, largest: FloatArray, kind: str
) -> np.typing.NDArray[np.int64]:
    """For each run: 1 if `own` repeats its one row, 2 if it is its sum, and 3 if surely so."""
    gap = np.abs(own - sums)
    is_exact = (gap <= 1e-9 * np.abs(own)) & (own != 0)
    may_be_rounded = (terms >= MANY) | ((own % 1 != 0) & (terms > 1))
    is_near = is_exact | ((gap < 2e-3 * np.abs(own)) & may_be_rounded)
    is_most = 2 * is_near.sum(axis=-1) >= np.count_nonzero(own, axis=-1)
    is_sum = is_near & (terms > 1)
    is_large, is_fine = np.abs(own) > largest, (own % 1 != 0) & is_exact & (terms >= MANY)
    is_all = (is_sum == (own != 0)).all(axis=-1, keepdims=True)
    is_backed = is_all | (is_sum.sum(axis=-1, keepdims=True) > 1) | (np.abs(own) > 2 * largest)
    is_sure = is_sum & ((is_large & is_backed) | is_fine)
    if kind in (UNNAMED, BLANK):  # With no name to go by, the numbers must say more.
        is_wide = (is_sure.sum(axis=-1) > 1) | (is_most & (is_sure & is_exact).any(axis=-1))
        is_sure &= (is_wide & ((terms * is_sure).sum(axis=-1) >= MANY))[..., None]
    is_telling = is_most & (is_sum & (is_large | (np.abs(own) >= MANY))).any(axis=-1)
    grades = is_near.any(axis=-1) * 1 + is_telling
    grades = np.where(is_sure.any(axis=-1), 3, grades * (kind != UNNAMED))
    return grades.max(axis=-1)


def _margins(sums: Sums, kinds: list[str]) -> BoolArray:
    """Which suspects, wherever they stand, together sum up the rest, as a sex of "Total" does."""
    places, found = defaultdict(list), np.zeros(len(kinds), bool)
    for place, kind in enumerate(kinds):
        places[kind].append(place)
    for some in (places[kind] for kind in places.keys() - {UNNAMED, BLANK}):
        total, terms = sums.own[some].sum(axis=0), np.count_nonzero(sums.own[some], axis=0)
        others = sums.terms[-1] - terms
        is_equal = np.abs(sums.above[-1] - 2 * total) < 1e-9 * np.abs(total)
        is_telling = (others >= np.maximum(MANY, 1.8 * terms)) & (np.abs(total) > 3 * sums.largest)
        found[some] = (is_equal & is_telling).any()
    return found
