"""The ways in which a release can break what its manifest says."""

from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._evaluation.readable import Readable
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.manifest import Manifest
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import BAG
from fastagg._utils.choices import EXACT_LABELS, asks_for_exact_labels
from fastagg._utils.errors import counted, listed, quoted
from fastagg._utils.types import FloatArray
from fastagg._workflows.bag_columns import bag_labels
from fastagg._workflows.groups import group_keys


def column_violations(columns: list[str], n_rows: int, manifest: Manifest) -> list[str]:
    found, promised, violations = set(columns), {*manifest.columns, BAG, *manifest.added}, []
    if found != promised:
        violations.append(
            f"the columns differ from the manifest's in {listed(sorted(found ^ promised))}"
        )
    if n_rows != manifest.n_rows:
        violations.append(f"the manifest says {counted(manifest.n_rows, 'row')}")
    if manifest.privacy and manifest.saw_labels:
        violations.append("a guarantee is claimed for bags that saw true labels")
    return violations


def bag_violations(table: pa.Table, bags: Bags, manifest: Manifest) -> list[str]:
    def among(rows: Any) -> str:
        count, example = len(np.unique(bags.ids[rows])), table[BAG][rows[0]].as_py()
        return f"{counted(count, 'bag')}, such as {quoted(example)}"

    k = manifest.min_size
    too_large = (bags.sizes >= 2 * k) & (not manifest.bags_from)
    faults = {
        f"fewer than {k} rows": np.flatnonzero((bags.sizes < k)[bags.ids]),
        f"more than {2 * k - 1} rows": np.flatnonzero(too_large[bags.ids]),
        "no single label": np.concatenate(
            [one_label_a_bag(cells.numbers(Batch(table), c), bags)[1] for c in manifest.added]
        ),
    }
    violations = []
    columns = [
        name
        for name in [*manifest.within, manifest.bags_from]
        if name and name in table.column_names
    ]
    if columns:
        groups = group_keys(table, columns).dictionary_encode().indices.to_numpy()
        pooled = np.bincount(groups)[groups] < k
        if pooled.sum() > manifest.pooled_rows:
            violations.append(
                f"more rows are in groups below {k} than the manifest says were pooled"
            )
        faults["mixed groups"] = one_label_a_bag(np.where(pooled, -1, groups), bags)[1]
        if manifest.pooled_rows and len(columns) < len(manifest.within):
            del faults["mixed groups"]  # The pool cannot be told without the dropped columns.
    if bags.n_bags != manifest.n_bags:
        violations.append(f"the manifest says {counted(manifest.n_bags, 'bag')}")
    return [f"{fault} in {among(rows)}" for fault, rows in faults.items() if len(rows)] + violations


def leaks(
    table: pa.Table, manifest: Manifest, truths: list[FloatArray] | None, worst: WorstCase
) -> tuple[str, ...]:
    """The labels that can be read off, unless the owner allowed that."""
    is_implied = asks_for_exact_labels(manifest.strategy, manifest.min_size)
    if manifest.privacy or is_implied or EXACT_LABELS in manifest.allowed:
        return ()
    found = []
    for label, y in zip_longest(manifest.described, truths or ()):
        readable = Readable.of(label, *bag_labels(table, BAG, label.columns), y)
        found.append(readable.leak(label, manifest.mode, 0 if y is None else len(np.unique(y))))
    if more := worst.n_fixed - worst.n_fixed_alone:
        found.append(f"the previous releases let a receiver work out {counted(more, 'more label')}")
    return tuple(f"{each}, and the owner did not allow that" for each in found if each)
