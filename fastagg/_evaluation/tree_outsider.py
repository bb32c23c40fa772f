"""What a release gives away to an outsider who has boosted trees."""

from importlib.util import find_spec

import numpy as np

from fastagg._bags import Bags
from fastagg._design.blocks import Features
from fastagg._evaluation.disclosure import linear_guess
from fastagg._labels.aggregation import bag_means
from fastagg._labels.release import Release
from fastagg._models.trees.ensemble import import_lightgbm, tree_categories, tree_matrix
from fastagg._utils.threads import available_cores, parallel_map
from fastagg._utils.types import FloatArray

_FEWEST_ROWS, _MOST_ROWS, _N_FOLDS = 200, 60_000, 3
_PARAMS = {"learning_rate": 0.15, "num_threads": 1, "deterministic": True, "verbose": -1}


def tree_guess_error_ratio(X: Features, y: FloatArray, release: Release) -> float | None:
    """The error of trees that know the release, over that of trees that know only the features.

    Both learn from the true labels of other bags. It is None without LightGBM or enough rows.
    """
    if find_spec("lightgbm") is None or len(y) < _FEWEST_ROWS or release.bags.n_bags < 12:
        return None
    rows = np.flatnonzero((release.bags._folds(len(y)) < _MOST_ROWS)[release.bags.ids])
    bags, kept = release.bags._of_rows(rows)
    if bags.n_bags < 12 or not np.ptp(y[rows]):
        return None
    y, labels = y[rows], release.labels[kept][bags.ids]
    if release.privacy is not None:
        y = np.clip(y, *release.privacy.bounds)
    baseline = _cross_fitted(tree_matrix(X[rows]), list(tree_categories(X)), y, bags)
    means = bag_means(baseline, bags)[bags.ids]
    mixed = linear_guess(np.column_stack([baseline, means, labels]), y)
    boosted = _cross_fitted(np.column_stack([baseline, labels, labels - means, mixed]), [], y, bags)
    before, *after = (float(np.std(y - guess)) for guess in (baseline, mixed, boosted))
    return min(after) / before if before else 1.0


def _cross_fitted(
    matrix: FloatArray, categories: list[int], y: FloatArray, bags: Bags
) -> FloatArray:
    lightgbm, folds, guesses = import_lightgbm(), bags.ids % _N_FOLDS, np.empty(len(y))
    centre, unit = y.mean(), y.std() or 1.0

    def fill(fold: int) -> None:
        training, held = (
            lightgbm.Dataset(
                matrix[rows],
                (y[rows] - centre) / unit,
                categorical_feature=categories,
                params=_PARAMS,
            )
            for rows in (folds != fold, folds == fold)
        )
        params = _PARAMS | {"early_stopping_round": 10, "force_col_wise": True}
        booster = lightgbm.train(params, training, 200, [held])
        guesses[folds == fold] = centre + unit * booster.predict(
            matrix[folds == fold], num_threads=1
        )

    parallel_map(fill, range(_N_FOLDS), available_cores())
    return guesses
