"""Releases in stages, where each stage is bagged on what the earlier ones have released.

A stager is never handed a true label. Stages share no rows, so under privacy each has all of ε.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastagg._bagging.make import checked_request
from fastagg._bagging.request import Request
from fastagg._bags import Bags
from fastagg._bags.orders import bounds_of, order_by, shuffled
from fastagg._design.blocks import require_finite_features
from fastagg._labels.aggregation import aggregated
from fastagg._labels.entropy import Entropy
from fastagg._labels.label import Label
from fastagg._labels.mechanisms import noise_id
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy, for_type_of
from fastagg._labels.release import Release
from fastagg._utils.choices import MODES, traits
from fastagg._utils.errors import InputError
from fastagg._utils.pairing import remember_index, shared_index
from fastagg._utils.threads import serial_blas, using_threads
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_choice, as_codes, as_vector


class Stage(NamedTuple):
    """What has gone out of some rows."""

    rows: IndexArray
    bags: Bags
    labels: FloatArray


class Stager(Protocol):
    def deal(self, request: Request) -> tuple[IndexArray, IndexArray]:
        """Each row's first bag, and the stage of each of those bags.

        A stage is made of whole bags, so it has enough rows of every group that it touches.
        """

    def bag(
        self, request: Request, rows: IndexArray, dealt: IndexArray, earlier: Sequence[Stage]
    ) -> IndexArray:
        """A bag for each of a stage's `rows`. They may stay in those that they were `dealt` in."""


def in_stages(
    stager: Stager, request: Request, y: FloatArray, label: Label, mode: str, entropy: Entropy
) -> tuple[IndexArray, FloatArray]:
    """Each row's bag, and each bag's label."""
    quiet = replace(request, progress=lambda _: None)
    dealt, stage_of_bag = stager.deal(quiet)
    stages = as_codes(stage_of_bag, "stages")[1][dealt]
    edges = bounds_of(np.bincount(stages))
    ids, n_bags, done = np.empty_like(dealt), 0, list[Stage]()
    for rows in np.split(order_by(stages, edges), edges[1:-1]):
        if not request.is_shuffled:  # Ties must not go by a row's place.
            rows = rows[shuffled(len(rows), request.rng.random)]
        with serial_blas():
            bags = Bags.from_ids(stager.bag(quiet, rows, dealt[rows], done))
        (labels,) = aggregated([label], [y[rows]], bags, mode, request.rng, entropy)
        done.append(Stage(rows, bags, labels.ravel()))
        ids[rows], n_bags = n_bags + bags.ids, n_bags + bags.n_bags
        request.progress(edges[len(done)] / len(ids))
    return ids, np.concatenate([stage.labels for stage in done])


def staged_release(
    strategy: str,
    stager_for: Callable[[Label, str], Stager],
    X: Any,
    y: Any,
    mode: str,
    privacy: Privacy | None,
    **asked: Any,
) -> Release:
    """`in_stages` on a caller's arrays. `asked` are those of `checked_request`."""
    if noise_id(y) is not None:
        raise InputError(f"{strategy} adds its own noise. Pass the true labels, and privacy=.")
    values, request = as_vector(y, "y"), checked_request(X, y, traits(strategy), **asked)
    require_finite_features(request.X)
    index = shared_index(X=X, y=y, within=asked["within"])
    label = Label("y", noise=None if privacy is None else Noise(for_type_of(y, privacy)))
    stager = stager_for(label, as_choice(mode, "mode", MODES))
    with using_threads(request.threads):
        ids, labels = in_stages(stager, request, values, label, mode, Entropy())
    saw_labels = privacy is None and traits(strategy).sees_labels
    bags = Bags(ids, strategy, saw_labels, _noise_id=None if privacy is None else uuid.uuid4().hex)
    remember_index(bags, index)
    return Release._of(label.knowing(values), bags, labels, mode)
