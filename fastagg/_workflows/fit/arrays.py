"""`fit`, for arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._design.blocks import Blocks, as_features
from fastagg._design.dense import sample_rows
from fastagg._design.novelty import SAMPLED_ROWS
from fastagg._labels.release import Release, as_release
from fastagg._models.block_passes import new_part
from fastagg._models.exposure import as_exposure, implied_family
from fastagg._models.linear import fit_parts
from fastagg._models.pooling import weighed
from fastagg._models.problem import Provenance, Settings
from fastagg._models.trees.learner import fit_trees, tree_inputs
from fastagg._utils.docstrings import documented
from fastagg._utils.pairing import column_names, shared_index
from fastagg._utils.threads import using_threads
from fastagg._utils.types import FeaturesLike, Progress, Seed
from fastagg._utils.validation import as_threads, require_rows
from fastagg._workflows.model import Model


@documented
def fit(
    X: FeaturesLike,
    release: Release,
    *,
    loss: str = "auto",
    family: str | None = None,
    power: float | None = None,
    exposure: ArrayLike | None = None,
    alpha: float | str | None = None,
    intercept: bool = True,
    weights: str = "auto",
    learner: str = "linear",
    params: Mapping[str, Any] | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Minimise the mean deviance of the bag labels plus `alpha * ‖coef‖²`.

    A linear fit is in closed form and a GLM takes one pass a step, at O(n d²) or less a pass.
    X is read a chunk at a time and never copied whole. A sparse X stays sparse: past about 1,000
    columns it is fitted by L-BFGS.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (n_rows, n_features)
        The features of the release's rows, in the order of `release.bags.ids`. Trees take NaN as
        a gap.

    Returns
    -------
    Model
        A model of single rows.

    Warns
    -----
    FastaggWarning
        On a model that is no better than a constant, a penalty that was chosen, a loss that does
        not suit the bags, or bags that do not determine the model.

    Examples
    --------
    >>> from fastagg import Bags
    >>> model = fit([0, 2, 4, 6], Release(Bags.from_ids([0, 0, 1, 1]), [3, 11]))
    >>> model.predict([10]).round(6).tolist()
    [21.0]
    """
    release, threads, features = as_release(release), as_threads(threads), as_features(X)
    exposure = release._exposure_for(family, exposure)
    family = implied_family(family, exposure is not None) or release._usual_family
    settings = Settings(loss, family, alpha, intercept, weights, learner, params, power)
    require_rows("X", len(features), "the release", len(release.bags.ids))
    shared_index(bags=release.bags, X=X, exposure=exposure)
    exposures = as_exposure(exposure, len(features))
    names, provenance = column_names(X), Provenance.of(release)
    names = names if names and len(set(names)) == features.shape[1] else None
    target = provenance.target(release.bags, release.labels, exposures)
    with using_threads(threads):
        if learner == "trees":
            inputs = tree_inputs(features, names)
            model = fit_trees(inputs, target, settings, provenance, rng, progress)
        else:
            parts = weighed(new_part(features, target, threads).alone, settings, provenance, None)
            model = fit_parts(parts, settings, provenance, names)
    if not isinstance(features, Blocks):
        sample = sample_rows(features, SAMPLED_ROWS)
        ranges = np.nan_to_num([np.fmin.reduce(sample), np.fmax.reduce(sample)])
        model = replace(model, _ranges=ranges)
    if progress is not None:
        progress(1.0)
    return Model._of(model, uses_exposure=exposure is not None)
