"""A quick fit of boosted trees, to see whether bags that suit a linear model suit trees too."""

from contextlib import suppress

import numpy as np

from fastagg._evaluation.compare.grid import Cell
from fastagg._evaluation.compare.trials import Trial
from fastagg._models.bag_loss import BagLoss
from fastagg._models.problem import Provenance, Settings
from fastagg._models.trees.ensemble import import_lightgbm, tree_categories, tree_matrix
from fastagg._utils.errors import InputError

_MOST_ROWS, _MOST_CELLS = 50_000, 2_000_000
_ROUNDS = (10, 30, 60, 120)
_PARAMS = {
    "num_leaves": 15,
    "learning_rate": 0.3,
    "feature_fraction": 0.6,
    "max_bin": 63,
    "min_sum_hessian_in_leaf": 1e-6,
    "num_threads": 1,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "metric": "None",
    "verbose": -1,
}


def quick_tree_score(trial: Trial, cell: Cell) -> float | None:
    """The held-out score of one small booster that is fitted to the cell's release, if it can be.

    The booster stops at whichever of a few rounds scores best. That flatters every release alike.
    """
    with suppress(InputError, import_lightgbm().basic.LightGBMError):
        return _score(trial, cell)
    return None


def _score(trial: Trial, cell: Cell) -> float | None:
    lightgbm, grid, split = import_lightgbm(), trial.grid, trial.split
    released = trial.releases[cell._replace(loss="", learner="")]
    provenance, bags = Provenance.of(released), released.bags
    settings = Settings(grid.suited_loss(cell), grid.settings.family, power=grid.settings.power)
    target = provenance.target(bags, released.labels, split.exposure)

    # A sample of whole bags keeps the cost bounded, however long or wide the table is.
    n_classes, matrix = len(released.classes or [0]), tree_matrix(split.X)
    most_rows = min(_MOST_ROWS, _MOST_CELLS * len(split.y) / matrix.size) / n_classes
    is_kept = trial.rng.permutation(bags.n_bags) < bags.n_bags * most_rows / len(split.y)
    rows = np.flatnonzero(is_kept[bags.ids])
    loss = BagLoss._of(target, provenance.settled(settings), provenance).subset(rows)
    start = loss.start
    params = _PARAMS | {
        "objective": lambda scores, dataset: loss(scores + start, dataset),
        "num_class": n_classes,
        "min_data_in_leaf": max(20, 2 * cell.min_size),
        "max_delta_step": 0.0 if settings.family == "gaussian" else 2.0,
    }
    categories = list(tree_categories(split.X))
    dataset = lightgbm.Dataset(matrix[rows], np.zeros(len(rows)), categorical_feature=categories)
    booster = lightgbm.train(params, dataset, _ROUNDS[-1])

    held, scores = tree_matrix(split.held_X), []
    for rounds in _ROUNDS:
        raw = booster.predict(held, 0, rounds, raw_score=True, num_threads=1) + start
        with np.errstate(over="ignore", invalid="ignore"):
            means = split.held_means(settings.distribution.mean(raw))
            scores.append(grid.metric.score(split.held_y, means, split.held_exposure))
    return max(filter(np.isfinite, scores), default=None)
