"""The worst case of released tables, whose rows are recognised by their published cells."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastagg._columns import cells
from fastagg._columns.hashing import row_hashes
from fastagg._evaluation.worst_case import (
    Range,
    Seen,
    WorstCase,
    fixed_classes,
    fixed_rows,
    worst_case,
)
from fastagg._io.manifest import Manifest
from fastagg._io.table import Table
from fastagg._labels.label import BAG, Label
from fastagg._labels.release import Release
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._utils.names import find_columns
from fastagg._utils.types import FloatArray, IndexArray, WordArray
from fastagg._workflows.bag_columns import bag_labels, bags_of


class Opened(NamedTuple):
    name: str
    table: Table
    manifest: Manifest


def given_away(
    releases: Sequence[Opened],
    key: Sequence[str],
    by: Mapping[str, NDArray[Any]],
    truths: Sequence[FloatArray] | None,
) -> WorstCase:
    """What the first of `releases` gives away. Its rows have these subgroups and known labels.

    Of several labels, a row counts if any is fixed.
    """
    _require_comparable(releases)
    tables = [each.table.whole([BAG, *each.manifest.added]).table for each in releases]
    rows = [np.arange(len(tables[0]))]
    if releases[1:]:
        rows = _recognised(_hashes(releases, key), [bags_of(table, BAG).ids for table in tables])
    fixed, known = [], []
    for place, wanted in enumerate(releases[0].manifest.described):
        seen, labels = [], []
        for table, its_rows, (_, _, manifest) in zip(tables, rows, releases, strict=True):
            for label in (each for each in manifest.described if _are_alike(each, wanted)):
                bags, values = bag_labels(table, BAG, label.columns)
                release = Release(
                    bags, values, manifest.mode, manifest.guarantee, label.classes or None
                )
                seen.append(Seen(release, its_rows))
                labels.append(label)
        if wanted.classes:
            fixed.append(fixed_classes(seen))
            known.append("a class")
        else:
            limits = _known(
                labels, [each.release for each in seen], truths[place] if truths else None
            )
            fixed.append(fixed_rows(seen, limits))
            known.append(str(limits))
    is_fixed = np.any(fixed, axis=0)
    for other, its_rows in zip(releases[1:], rows[1:], strict=True):
        # A release of one label may have published another as an ordinary column.
        if any(label.name in other.table.columns for label in releases[0].manifest.described):
            is_fixed[1] |= np.isin(rows[0], its_rows)
    return worst_case(is_fixed, rows, " or else ".join(dict.fromkeys(known)), by)


def count_unique(table: Table, manifest: Manifest) -> int:
    """How many rows have published cells that no other row shares."""
    added, kinds = {BAG, *manifest.added}, manifest.feature_kinds
    columns = [name for name in table.columns if name not in added]
    hashes = np.concatenate([row_hashes(each, columns, kinds) for each in table.tables])
    return int((np.unique(hashes, return_counts=True)[1] == 1).sum())


def _are_alike(one: Label, other: Label) -> bool:
    is_same = (one.name, one.folded_positive) == (other.name, other.folded_positive)
    return is_same and bool(one.classes) == bool(other.classes)


def subgroup_values(table: pa.Table, name: str) -> NDArray[Any]:
    field = table.field(name)
    if cells.is_numeric(field) and cells.mark(field) != cells.MOSTLY_NUMBERS:
        return cells.floats(table[name])
    return cells.keys(table, name).to_numpy(zero_copy_only=False)


def _require_comparable(releases: Sequence[Opened]) -> None:
    first, names = releases[0], dict[str, str]()
    for name, table, manifest in releases:
        if manifest.release_id in names:
            raise InputError(
                f"{name} is the same release as {names[manifest.release_id]}. Give it only once."
            )
        names[manifest.release_id] = name
        ours, pairs = first.manifest.label, product(first.manifest.described, manifest.described)
        if not any(_are_alike(*pair) for pair in pairs):
            raise InputError(
                f"{name} releases another label than {first.name}, which has {quoted(ours.name)}. "
                "Take it out of `previous`."
            )
        find_columns([BAG, *manifest.added], table.columns, name)


def _known(labels: list[Label], read: list[Release], truth: FloatArray | None) -> Range:
    """Two values if the manifests say so. Or else the true range, or a floor that fits."""
    labels = [label for label, each in zip(labels, read, strict=True) if not each.privacy] or labels
    values = {value for label in labels for value in label.values}
    if all(label.values for label in labels):
        values |= {float(each.missing) for each in labels if each.missing not in ("error", "drop")}
        return Range.of(np.array([*values]))
    means = np.concatenate([[], *(each.labels for each in read if each.privacy is None)])
    if truth is not None and not read[1:]:
        return Range.of(truth)
    return Range(0.0) if (means >= 0).all() and (truth is None or truth.min() >= 0) else Range()


def _hashes(releases: Sequence[Opened], key: Sequence[str]) -> list[WordArray]:
    """A hash of each row's `key`, or else of the columns that all releases have."""
    columns = [
        name
        for name in releases[0].table.columns
        if name not in (BAG, *releases[0].manifest.added)
        and all(name in each.table.columns for each in releases)
    ]
    columns = find_columns(key, columns, "`key`, among the columns of all releases") or columns
    if not columns:
        raise InputError("the releases share no column to recognise rows by. Leave out `previous`.")
    kinds = releases[0].manifest.feature_kinds.items()
    agreed = {
        name: kind
        for name, kind in kinds
        if all(each.manifest.feature_kinds.get(name) == kind for each in releases)
    }
    return [
        np.concatenate([row_hashes(table, columns, agreed) for table in each.table.tables])
        for each in releases
    ]


def _recognised(hashes: list[WordArray], ids: list[IndexArray]) -> list[IndexArray]:
    """A number for each row of each release, which is the same for the same row.

    Rows that look alike are paired only if any pairing would do: each release that has them has as
    many, and at most one puts them in different bags.
    """
    distinct, looks = np.unique(np.concatenate(hashes), return_inverse=True)
    cuts = np.cumsum([len(each) for each in hashes])[:-1]
    most, fewest = np.zeros(len(distinct), np.int64), np.full(len(distinct), len(looks))
    n_splits, n_seen, ranks = np.zeros_like(most), np.zeros_like(most), []
    for some, bags in zip(np.split(looks, cuts), ids, strict=True):
        counts, order = np.bincount(some, minlength=len(most)), np.argsort(some, kind="stable")
        most, fewest = (
            np.maximum(most, counts),
            np.minimum(fewest, np.where(counts, counts, fewest)),
        )
        firsts = (np.cumsum(counts) - counts)[some]
        n_splits[some[bags != bags[order[firsts]]]] += 1
        n_seen += counts > 0
        ranks.append(np.argsort(order) - firsts)
    is_unsure = ((most != fewest) | (n_splits > 1))[looks]
    numbers = (np.cumsum(most) - most)[looks] + np.concatenate(ranks)
    numbers[is_unsure] = most.sum() + np.arange(is_unsure.sum())
    if n_unsure := int(is_unsure[: cuts[0]].sum()):
        warn(
            "look-alikes",
            f"{counted(n_unsure, 'row')} could not be told from others that look alike, and count "
            "as new. A receiver who can tell them apart may fix more labels.",
        )
    elif (n_seen[looks[: cuts[0]]] == 1).all():
        warn(
            "no-shared-rows",
            "no row is in a previous release. If some cells have changed, name an id with `key=`.",
        )
    return np.split(numbers, cuts)
