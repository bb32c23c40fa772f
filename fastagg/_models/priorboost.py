"""PriorBoost (Javanmard, Fahrbach and Mirrokni, 2024): bags from earlier slices' releases."""

import uuid
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bagging.make import make_bags
from fastagg._bags import Bags
from fastagg._bags.orders import bounds_of, order_by
from fastagg._design.blocks import Blocks, Features, as_features, require_finite_features
from fastagg._labels.aggregation import aggregated
from fastagg._labels.entropy import Entropy
from fastagg._labels.label import Label
from fastagg._labels.mechanisms import noise_id
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy, for_type_of
from fastagg._labels.release import Release
from fastagg._models.block_passes import new_part
from fastagg._models.glm import GlmFitter
from fastagg._models.problem import Problem, Settings
from fastagg._models.target import Target
from fastagg._utils.choices import MODES, PRIORBOOST
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.pairing import remember_index, shared_index
from fastagg._utils.threads import available_cores, serial_blas, using_threads
from fastagg._utils.types import FeaturesLike, FloatArray, Seed
from fastagg._utils.validation import (
    as_choice,
    as_codes,
    as_count,
    as_generator,
    as_threads,
    as_vector,
    require_rows,
)

_ALPHA = 1e-4  # On standardised columns. It only keeps a small slice's fit finite.


@documented
def priorboost(
    X: FeaturesLike,
    y: ArrayLike,
    *,
    min_size: int,
    rounds: int = 10,
    mode: str = "llp",
    family: str = "gaussian",
    privacy: Privacy | None = None,
    rng: Seed = None,
    within: ArrayLike | None = None,
    threads: int | None = None,
) -> Release:
    """Release the rows in `rounds` random slices, each bagged on what the one before revealed.

    The first slice gets random bags. Each later one gets the exact 1-D bags of the predictions of
    a model fitted, by the instance loss, to the last slice's release. Models see only released
    labels and slices are disjoint, so under `privacy` each slice has all of ε.

    Parameters
    ----------
    rounds : int
        How many slices. There are fewer if there are fewer bags.
    within : array_like of shape (n_rows,), optional
        A group for each row. No bag mixes groups.

    Returns
    -------
    Release
        The bags of all slices, and their labels.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> priorboost(X, X[:, 0], min_size=10, rng=0).bags.strategy
    'priorboost'
    """
    if noise_id(y) is not None:
        raise InputError("priorboost adds its own noise. Pass the true labels, and privacy=.")
    features, labels = as_features(X), as_vector(y, "y")
    require_finite_features(features)
    require_rows("y", len(labels), "X", len(features))
    index = shared_index(X=X, y=y, within=within)
    privacy = None if privacy is None else for_type_of(y, privacy)
    options: dict[str, Any] = {"min_size": min_size, "rounds": rounds, "within": within}
    options |= {"mode": mode, "family": family, "privacy": privacy, "rng": as_generator(rng)}
    with using_threads(as_threads(threads)):
        released = boost(features, labels, entropy=Entropy(), **options)
    remember_index(released.bags, index)
    return released


def boost(
    X: Features,
    y: FloatArray,
    *,
    min_size: int,
    rounds: int = 10,
    mode: str,
    family: str,
    privacy: Privacy | None,
    rng: np.random.Generator,
    within: ArrayLike | None,
    entropy: Entropy,
) -> Release:
    settings, threads = Settings("instance", family, _ALPHA), available_cores()
    label, mode = (
        Label("y", noise=Noise(privacy) if privacy else None),
        as_choice(mode, "mode", MODES),
    )
    groups = None if within is None else as_codes(within, "within")[1]
    # Slices are made of whole random bags, so each has enough rows of every group that it touches.
    dealt = make_bags(y=y, min_size=min_size, strategy="random", within=within, rng=rng)
    slices = dealt.ids % as_count(rounds, "rounds")
    edges = bounds_of(np.bincount(slices))
    released: list[FloatArray] = []
    ids, coef = np.empty(len(y), np.int64), None
    for rows in np.split(order_by(slices, edges), edges[1:-1]):
        features = X[rows]
        if coef is None:
            bags = Bags.from_ids(dealt.ids[rows])
        else:
            bags = make_bags(
                features @ coef,
                min_size=min_size,
                strategy="projection",
                direction=[1.0],
                within=None if groups is None else groups[rows],
                rng=rng,
            )
        labels = aggregated([label], [y[rows]], bags, mode, rng, entropy)[0].ravel()
        ids[rows] = bags.ids + sum(map(len, released))
        released.append(labels)
        units = None if isinstance(features, Blocks) else features.std(axis=0, dtype=np.float64)
        part = new_part(features, Target(bags, labels, mode), threads)
        with serial_blas():
            coef = (
                GlmFitter(Problem.of(part.alone, settings, privacy), units)
                .solve(_ALPHA, needs_errors=False)
                .theta[:-1, 0]
            )

    noise = None if privacy is None else uuid.uuid4().hex
    bags = Bags(ids, PRIORBOOST, saw_labels=privacy is None, _noise_id=noise)
    return Release._of(label.knowing(y), bags, np.concatenate(released), mode)
