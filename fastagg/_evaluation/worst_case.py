"""The worst case of an audit: the rows whose label a receiver can work out exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastagg._labels.release import Release
from fastagg._utils.errors import counted, printable, quoted, warn
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_MOST_VALUES, _MOST_SHOWN = 100, 10


class Range(NamedTuple):
    """What a receiver is taken to know of every label."""

    low: float = -np.inf
    high: float = np.inf
    is_binary: bool = False

    @classmethod
    def of(cls, y: FloatArray) -> "Range":
        low, high = float(y.min()), float(y.max())
        return cls(low, high, bool(np.isin(y, (low, high)).all())) if low < high else cls(low)

    def __str__(self) -> str:
        if self.is_binary:
            return f"{self.low:g} or {self.high:g}"
        if self.high < np.inf:
            return f"from {self.low:g} to {self.high:g}"
        return f"at least {self.low:g}" if self.low > -np.inf else "any number"


class Seen(NamedTuple):
    """A release, and its rows' numbers among those of all releases."""

    release: Release
    rows: IndexArray


@dataclass(frozen=True)
class Subgroup:
    column: str
    value: str
    n_rows: int
    n_fixed: int


@dataclass(frozen=True)
class WorstCase:
    """Counts of the audited release's rows. Each is a floor: a receiver may know more."""

    n_rows: int
    n_fixed: int
    """By all the releases together."""
    n_fixed_alone: int
    n_previous: int
    n_shared: int
    """Found in a previous release too."""
    labels_known_as: str
    subgroups: tuple[Subgroup, ...]
    """Column by column, with the largest share of fixed labels first."""

    def __str__(self) -> str:
        lines = [
            f"Labels fixed exactly: {_share(self.n_fixed_alone, self.n_rows)}, for a receiver who "
            f"knows that a label is {self.labels_known_as}."
        ]
        if self.n_previous:
            lines.append(
                f"With {counted(self.n_previous, 'previous release')}, in which "
                f"{self.n_shared:,} of these rows match: {_share(self.n_fixed, self.n_rows)}."
            )
        for column in dict.fromkeys(each.column for each in self.subgroups):
            groups = [each for each in self.subgroups if each.column == column]
            lines += [
                f"  {printable(column)} {quoted(each.value)}: {_share(each.n_fixed, each.n_rows)}"
                for each in groups[:_MOST_SHOWN]
            ]
            if rest := groups[_MOST_SHOWN:]:
                lines.append(f"  and {counted(len(rest), 'subgroup')} with no larger a share")
        return "\n".join(lines)


def _share(count: int, total: int) -> str:
    return f"{count:,} of {counted(total, 'row')} ({count / total:.1%})"


def worst_case(
    is_fixed: NDArray[np.bool_],
    rows: Sequence[IndexArray],
    known: str,
    by: Mapping[str, NDArray[Any]],
) -> WorstCase:
    """From the rows fixed alone and together, and each release's `rows`, the audited one first."""
    alone, together = is_fixed
    return WorstCase(
        n_rows=len(alone),
        n_fixed=int(together.sum()),
        n_fixed_alone=int(alone.sum()),
        n_previous=len(rows) - 1,
        n_shared=int(np.isin(rows[0], np.concatenate(rows[1:])).sum()) if rows[1:] else 0,
        labels_known_as=known,
        subgroups=tuple(each for name in by for each in _subgroups(name, by[name], together)),
    )


def fixed_rows(seen: Sequence[Seen], known: Range) -> NDArray[np.bool_]:
    """Which rows of the first release have a label that it fixes, and that all fix: (2, n)."""
    release, rows = seen[0]
    alone = _fixed([Seen(release, np.arange(len(rows)))], known)
    return np.stack([alone, alone | _fixed(seen, known)[rows] if seen[1:] else alone])


def fixed_classes(seen: Sequence[Seen]) -> NDArray[np.bool_]:
    """`fixed_rows` for classes: a row's is fixed where it is known, of each, whether it has it."""

    def of_class(release: Release, name: object) -> Release:
        shares = release.labels[:, [each == name for each in release.classes or ()]].sum(axis=1)
        return Release(release.bags, shares, release.mode, release.privacy)

    by_class = (
        [Seen(of_class(release, name), rows) for release, rows in seen]
        for name in seen[0].release.classes or ()
    )
    return np.all([fixed_rows(each, Range(0.0, 1.0, True)) for each in by_class], axis=0)


def _fixed(seen: Sequence[Seen], known: Range) -> NDArray[np.bool_]:
    from fastagg._evaluation.deduction import Sums, deduce  # SciPy is slow to import.

    n_rows = max(int(each.rows.max()) for each in seen) + 1
    if not (seen := [each for each in seen if each.release.privacy is None]):
        return np.zeros(n_rows, np.bool_)
    origin = known.low if known.low > -np.inf else 0.0
    gaps = np.abs(seen[0].release.labels - origin)
    unit = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    unit = known.high - known.low if known.is_binary else unit
    low, high = (known.low - origin) / unit, (known.high - origin) / unit
    told = []
    for release, rows in seen:
        labels, sizes = (release.labels - origin) / unit, release.bags.sizes
        least = most = np.rint(labels * sizes) if known.is_binary else labels * sizes
        if release.mode == "mir":  # One row has the bag's label, and the others may have any.
            least, most = (
                labels + (sizes - 1) * np.where(sizes > 1, end, 0) for end in (low, high)
            )
        told.append(Sums(rows, release.bags.ids, least, most))
    deduced = deduce(n_rows, told, low, high, known.is_binary)
    if deduced.hit_limit:
        warn(
            "audit-limit",
            "the releases tie more bags together than are solved at once "
            f"({thresholds().most_solved_bags:,}), so more labels may be fixed than were found. "
            "Audit with fewer previous releases, too.",
        )
    if not deduced.is_consistent:
        warn(
            "releases-disagree",
            "the releases contradict each other: labels have changed, or different rows look "
            "alike. Some of the labels that a receiver would work out are wrong.",
        )
    drawn = [each for each in seen if each.release.mode == "mir" and not known.is_binary]
    return deduced.is_fixed | _drawn_twice(drawn, n_rows)


def _drawn_twice(seen: list[Seen], n_rows: int) -> NDArray[np.bool_]:
    """Where labels seldom repeat, the one row in all bags with some label has that label."""
    found, is_fixed = [], np.zeros(n_rows, np.bool_)
    for release, rows in seen:
        _, places, counts = np.unique(release.labels, return_inverse=True, return_counts=True)
        if len(counts) >= 100 and (counts == 1).mean() > 0.99:
            is_rare = (counts[places] == 1)[release.bags.ids]
            labels = release.labels[release.bags.ids][is_rare]
            found.append((labels, rows[is_rare], release.labels[counts[places] == 1]))
    if len(found) > 1:
        labels, rows, of_bags = map(np.concatenate, zip(*found, strict=True))
        values, n_bags = np.unique(of_bags, return_counts=True)
        pairs, counts = np.unique(values.searchsorted(labels) * n_rows + rows, return_counts=True)
        places, rows = np.divmod(pairs[counts == n_bags[pairs // n_rows]], n_rows)
        is_fixed[rows[np.bincount(places)[places] == 1]] = True
    return is_fixed


def _subgroups(column: str, values: NDArray[Any], is_fixed: NDArray[np.bool_]) -> list[Subgroup]:
    """One for each value, or for each tenth of a column of many numbers."""
    is_number = values.dtype.kind in "iuf"
    distinct, places = np.unique(values if is_number else values.astype(str), return_inverse=True)
    form = ".15g" if len(distinct) <= _MOST_VALUES else ".6g"
    names = [("" if np.isnan(v) else format(v, form)) if is_number else str(v) for v in distinct]
    if is_number and len(distinct) > _MOST_VALUES:
        counts = np.bincount(places)
        tenths = np.where(np.isnan(distinct), 10, 10 * (counts.cumsum() - counts) // len(values))
        _, firsts, tenths = np.unique(tenths, return_index=True, return_inverse=True)
        spans = zip(firsts, [*firsts[1:] - 1, -1], strict=True)
        names = [" to ".join(dict.fromkeys((names[a], names[b]))) for a, b in spans]
        places = tenths[places]
    sizes, fixed = np.bincount(places), np.bincount(places, is_fixed)
    return [
        Subgroup(column, names[place], int(sizes[place]), int(fixed[place]))
        for place in np.lexsort((-sizes, -fixed / sizes))
    ]
