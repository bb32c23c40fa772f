"""From the rows' labels to one label a bag."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastagg._bags import Bags
from fastagg._design.dense import float_rows
from fastagg._kernels.means import add_labels
from fastagg._labels.classes import class_counts, one_hot
from fastagg._labels.entropy import Entropy
from fastagg._labels.label import Label
from fastagg._labels.mechanisms import secret_draw
from fastagg._utils.threads import chunks
from fastagg._utils.types import FloatArray, IndexArray


def aggregated(
    labels: Sequence[Label],
    values: Sequence[FloatArray],
    bags: Bags,
    mode: str,
    rng: np.random.Generator,
    entropy: Entropy,
) -> list[FloatArray]:
    """For each label, a row for each bag and a column for each of its `columns`.

    `values` are each label's in each row, where a class is its place in the list.
    """
    noise, pairs = labels[0].noise, list(zip(labels, values, strict=True))
    noises = [label.noise for label in labels if label.noise and not label.noise.is_on_rows]
    if mode == "llp" and not noises:
        return [_means(label, y, bags) for label, y in pairs]
    if noise is None:  # A seed can be guessed, but replaying this draw takes every label too.
        entropy = Entropy.keyed(rng.bytes(32), b"")
    entropy = entropy.bound_to(*values, bags.ids)
    if noises and (mode == "llp" or len(labels) == 1):
        return [its.on_bags(y, bags, mode, entropy) for its, y in zip(noises, values, strict=True)]
    drawn = secret_draw(bags, entropy)
    if noises:
        each = zip(noises, values, strict=True)
        return [its.on_drawn(y[drawn], bags.sizes, entropy) for its, y in each]
    return [as_columns(label, y[drawn]) for label, y in pairs]


def as_columns(label: Label, y: FloatArray) -> FloatArray:
    """Rows' labels in the label's `columns`: as they are, or as a flag for each class."""
    return one_hot(y.astype(np.int64), len(label.classes)) if label.classes else y[:, None]


def _means(label: Label, y: FloatArray, bags: Bags) -> FloatArray:
    if label.classes:
        return class_counts(y.astype(np.int64), len(label.classes), bags) / bags.sizes[:, None]
    return bag_means(y, bags)[:, None]


def bag_means(values: FloatArray, bags: Bags) -> FloatArray:
    """Each bag's mean: its sum over its size, and exactly the value where all values are equal."""
    if values.ndim == 2:
        return np.column_stack([bag_means(column, bags) for column in values.T])
    tallies = np.full((bags.n_bags, 2), (0.0, np.inf))
    for rows in chunks(len(values), 2**20):
        add_labels(float_rows(values, rows), bags.ids[rows], tallies)
    sums, alike = tallies.T
    if not np.isfinite(sums).all() and np.isfinite(values).all():
        return bag_means(values * 2.0**-64, bags) * 2.0**64
    return np.where(np.isnan(alike) | np.isinf(sums), sums / bags.sizes, alike)


def one_label_a_bag(values: NDArray[Any], bags: Bags) -> tuple[NDArray[Any], IndexArray]:
    """One row's value for each bag, and the rows whose own value is another."""
    one = np.empty((bags.n_bags, *values.shape[1:]), values.dtype)
    one[bags.ids] = values
    differs = values != one[bags.ids]
    return one, np.flatnonzero(differs if values.ndim == 1 else differs.any(axis=1))
