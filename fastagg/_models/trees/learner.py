"""From a release to a model of trees, with all that should be said about the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastagg._design.blocks import Blocks, Features
from fastagg._design.dense import times
from fastagg._models.bag_loss import BagLoss
from fastagg._models.block_passes import new_part
from fastagg._models.cautions import USELESS, pairing_cautions
from fastagg._models.linear import fit_parts
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Provenance, Settings, require_amounts
from fastagg._models.score import ScoredBags, explained
from fastagg._models.target import Target
from fastagg._models.trees.boosting import Booster, Fold, held_out_loss
from fastagg._models.trees.ensemble import (
    Ensemble,
    checksum,
    gap_fills,
    tree_categories,
    tree_matrix,
)
from fastagg._models.trees.params import own_params
from fastagg._utils.errors import InputError, Message, counted
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray, Progress, Seed
from fastagg._utils.validation import as_generator, require_finite

_N_FOLDS, _FEWEST_BAGS = 4, 8
_MANY_LEVELS = 255
_FOR_MANY_LEVELS = {"max_cat_threshold": 4, "cat_l2": 100.0}
"""Among many levels some fit the noise by chance, so a split takes few and shrinks them more."""


class TreeInputs(NamedTuple):
    X: Features
    """The features, with NaN for a gap."""
    names: Sequence[str] | None
    categories: Sequence[int]
    """The columns of `tree_matrix(X)` that hold level codes."""
    linear: Features
    """The same rows for a linear model to be compared with, in these `units`."""
    units: FloatArray | None


def fit_trees(
    inputs: TreeInputs,
    target: Target,
    settings: Settings,
    provenance: Provenance,
    rng: Seed = None,
    progress: Progress | None = None,
) -> Predictor:
    settings, bags, generator = provenance.settled(settings), target.bags, as_generator(rng)
    if bags.n_bags < _FEWEST_BAGS:
        raise InputError(
            f"trees need at least {_FEWEST_BAGS} bags, to hold some out, and there are "
            f"{bags.n_bags}. Use `learner=linear`."
        )
    loss = _loss_of(target, settings, provenance)
    folds = [
        Fold(training, held, loss.subset(training), loss.subset(held))
        for training, held in loss.folds(_N_FOLDS, generator)
    ]
    params = {
        "min_data_in_leaf": max(20, 2 * int(np.median(bags.sizes))),
        "min_sum_hessian_in_leaf": 1e-6,
        "max_delta_step": 0.0 if settings.family == "gaussian" else 2.0,
        "seed": int(generator.integers(2**31 - 1)),
    }
    params |= {} if provenance.classes is None else {"num_class": len(provenance.classes)}
    matrix = tree_matrix(inputs.X)
    own = own_params(settings.params or {}, inputs.names, matrix.shape, inputs.categories)
    if any((matrix[:, place] >= _MANY_LEVELS).any() for place in inputs.categories):
        params |= _FOR_MANY_LEVELS
    booster = Booster(matrix, inputs.categories, loss, folds, params, own)
    texts, gains, trees = booster.fit(progress or (lambda _: None))

    judges = folds[: booster.n_judges]
    linear = [_linear_scores(inputs, fold, settings, provenance) for fold in judges]
    scores = [_score(judges, each) for each in (trees, linear)]
    constant = [np.broadcast_to(loss.start, each.shape) for each in trees]
    is_useless = held_out_loss(folds, trees) >= held_out_loss(folds, constant)
    gains = np.nan_to_num(gains, posinf=float(np.finfo(np.float32).max))  # LightGBM's are single.
    shares, fills = (gains / (gains.sum() or 1.0)).tolist(), gap_fills(matrix, inputs.categories)
    try:
        ensemble = Ensemble(texts, checksum(texts), shares, scores[0], scores[1], fills)
    except ValueError as error:
        raise InputError(
            "the trees' values overflowed. Lower learning_rate in `params`, or rescale the label."
        ) from error
    cautions = [USELESS] * is_useless
    if bags.n_bags < len(bags.ids):
        cautions += pairing_cautions(settings.loss, provenance.strategy)
    if held_out_loss(folds, trees) >= held_out_loss(folds, linear):
        cautions.append(
            Message(
                f"on held-out bags the trees do no better than a linear fit. There may be too few "
                f"({counted(bags.n_bags, 'bag')}) for them to find more. Use `learner=linear`.",
                "trees-no-better",
            )
        )
    return Predictor(
        coef=np.empty(0),
        intercept=loss.start,
        stderr=np.empty(0),
        intercept_stderr=np.nan,
        family=settings.family,
        power=settings.distribution.power,
        loss=settings.loss,
        mode=provenance.mode,
        alpha=0.0,
        n_rows=len(bags.ids),
        n_bags=bags.n_bags,
        converged=True,
        feature_names=None if inputs.names is None else tuple(inputs.names),
        cautions=tuple(cautions),
        epsilon=provenance.epsilon,
        release_id=f"{target.fingerprint:016x}",
        classes=provenance.classes,
        clipped_to=provenance.clipped_to,
        _is_useless=is_useless,
        _doubt=None,
        _trees=ensemble,
    )


def _loss_of(target: Target, settings: Settings, provenance: Provenance) -> BagLoss:
    """Noise that no guarantee declares is estimated from the labels outside the family's range."""
    require_amounts(target.least_exact, settings.distribution)
    if target.noise is None:
        beyond = target.labels - np.clip(target.labels, *settings.distribution.limits)
        target = target.with_noise(2 * float(np.mean(beyond**2)))
    loss = BagLoss._of(target, settings, provenance)
    if loss.power is None:
        return loss
    # LightGBM's limits are on sums of curvatures, which must not depend on the amounts' unit.
    curvature = loss(np.full(len(target.bags.ids), loss.start))[1].mean()
    trust = target.weights(False) / curvature
    return BagLoss._of(replace(target, trust=trust), settings, provenance)


def _linear_scores(
    inputs: TreeInputs, fold: Fold, settings: Settings, provenance: Provenance
) -> FloatArray:
    settings = replace(settings.linear, weights="size")
    part = new_part(inputs.linear[fold.training], fold.training_loss._target, available_cores())
    model = fit_parts(part.alone, settings, provenance, units=inputs.units)
    return times(inputs.linear[fold.held], model.coef) + model.intercept


def _score(folds: list[Fold], scores: list[FloatArray]) -> float | None:
    found = []
    for fold, each in zip(folds, scores, strict=False):
        family = fold.held_loss._distribution
        means = family.mean(np.minimum(each, 300.0) if family.code else each)
        found.append(ScoredBags.of(fold.held_loss._target, means))
    score = explained(found)
    return None if np.isnan(score) else float(score)


def tree_inputs(X: Features, names: list[str] | None = None) -> TreeInputs:
    if isinstance(X, Blocks):
        return TreeInputs(X, names, tree_categories(X), X, None)
    gaps = np.isnan(X := np.asarray(X, np.float64))
    filled = np.where(gaps, 0.0, X)
    require_finite(filled, "X")
    filled += gaps * (filled.sum(axis=0) / np.maximum(len(X) - gaps.sum(axis=0), 1))
    spreads = filled.std(axis=0)
    return TreeInputs(X, names, [], filled, np.where(spreads > 0, spreads, 1.0))
