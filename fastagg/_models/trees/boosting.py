"""Boosting on the bag loss, with nothing to set.

Folds of whole bags try three kinds of tree. Their held-out bags together choose one or two kinds,
and how many rounds each gets. Bags are scarce, so those are then trained afresh on all of them.
"""

import math
import os
import threading
from collections.abc import Sequence
from itertools import combinations
from multiprocessing import parent_process
from typing import Any, NamedTuple

import numpy as np

from fastagg._models.bag_loss import BagLoss
from fastagg._models.trees.ensemble import import_lightgbm
from fastagg._models.trees.params import is_on
from fastagg._utils.errors import InputError, printable
from fastagg._utils.threads import available_cores, parallel_map
from fastagg._utils.types import FloatArray, IndexArray, Progress

_LARGE = {"num_leaves": 31, "learning_rate": 0.1, "feature_fraction": 0.5}
_NARROW = {"num_leaves": 12, "learning_rate": 0.15, "feature_fraction": 0.25}
_FOCUSED = {"num_leaves": 8, "learning_rate": 0.3, "feature_fraction": 1.0}
_FOCUS = 0.4
"""The focused kind weighs each feature's gain by this power of its share in a short first run.

Several features often explain a bag's label equally well, and this favours the strong ones.
"""
_ROUNDS = {"num_iterations": 1500, "early_stopping_round": 80}
_CLASSES_AT_FULL_LENGTH = 5
_LONGER = 1.3  # The final fit has more bags than a fold, so it can take more rounds.
_MOST_ROWS_FOR_ALL_FOLDS = 100_000  # With more rows × classes, one fold is enough to choose by.
_FIRST_PROCESS = os.getpid()


class Fold(NamedTuple):
    training: IndexArray
    held: IndexArray
    training_loss: BagLoss
    held_loss: BagLoss


_Tried = tuple[Any, list[float]]
"""A fold's booster, and its held-out loss after each round."""


class _Kind(NamedTuple):
    """A kind of tree, as the folds found it."""

    shape: dict[str, Any]
    rounds: int
    held_scores: list[FloatArray]


def held_out_loss(folds: Sequence[Fold], scores: Sequence[FloatArray]) -> float:
    """Over the first folds, as many as there are `scores`."""
    pairs = zip(folds, scores, strict=False)
    return sum(fold.held_loss.value(each) * len(fold.held) for fold, each in pairs)


class Booster:
    """`own` parameters are the user's, and override all others."""

    def __init__(
        self,
        matrix: Any,
        categories: Sequence[int],
        loss: BagLoss,
        folds: list[Fold],
        params: dict[str, Any],
        own: dict[str, Any],
    ) -> None:
        self.lightgbm, self.threads = import_lightgbm(), available_cores()
        self.matrix, self.categories, self.loss, self.folds = matrix, [*categories], loss, folds
        n_classes = params.get("num_class", 1)
        is_small = matrix.shape[0] * n_classes <= _MOST_ROWS_FOR_ALL_FOLDS
        self.n_judges = len(folds) if is_small else 1
        # Folds run on our own threads. OpenMP's hang after a fork, so a child does without them.
        is_child = os.getpid() != _FIRST_PROCESS or parent_process() is not None
        fixed = {"num_threads": 1 if is_child else max(1, self.threads // max(2, self.n_judges))}
        fixed |= {"deterministic": True, "feature_pre_filter": False}
        fixed["force_col_wise"] = not is_on(own, "force_row_wise")
        # Each round grows a tree for every class, so many classes get fewer rounds.
        share = min(1.0, max(0.2, _CLASSES_AT_FULL_LENGTH / n_classes))
        rounds = {name: int(share * count) for name, count in _ROUNDS.items()}
        self.params, self.own = fixed | {"verbose": -1} | rounds | params, own

    def fit(self, progress: Progress) -> tuple[list[str], FloatArray, list[FloatArray]]:
        """The boosters' texts, each feature's gain, and the judging folds' held-out scores."""
        self._progress, self._n_done, self._lock = progress, 0, threading.Lock()
        try:
            self._binned = self._dataset()
            chosen, scores = self._choose()
            finals = [
                (kind, twin, self._dataset(self._binned).construct())
                for kind in chosen
                for twin in (0, 1)
            ]
            boosters = parallel_map(lambda final: self._final(*final), finals, self.threads)
        except self.lightgbm.basic.LightGBMError as error:
            detail = printable(str(error).strip())
            raise InputError(f"LightGBM stopped ({detail}). Check `params`.") from error
        gains = np.sum([each.feature_importance("gain") for each in boosters], axis=0)
        return [each.model_to_string() for each in boosters], gains, scores

    def _tick(self) -> None:
        with self._lock:
            self._n_done += 1
            self._progress(min(self._n_done / (3 * self.n_judges + 4), 0.99))

    def _choose(self) -> tuple[tuple[_Kind, ...], list[FloatArray]]:
        """The kind, or the pair of kinds, whose scores best predict the held-out bags."""
        judges, shapes = self.folds[: self.n_judges], [_LARGE]
        if not self.own.keys() >= _LARGE.keys():
            shapes += [_NARROW, self._focused(judges[0])]
        tasks = [
            (shape, fold, self._some(fold.training), self._some(fold.held))
            for shape in shapes
            for fold in judges
        ]
        tried = parallel_map(lambda task: self._try(*task), tasks, self.threads)
        kinds = [
            self._judged(shape, tried[place * len(judges) :][: len(judges)])
            for place, shape in enumerate(shapes)
        ]

        def scores(some: tuple[_Kind, ...]) -> list[FloatArray]:
            by_fold = zip(*(kind.held_scores for kind in some), strict=True)
            return [np.mean(each, axis=0) for each in by_fold]

        sizes = (1, 2) if len(judges) == len(self.folds) else (1,)
        offers = [some for size in sizes for some in combinations(kinds, size)]
        best = min(offers, key=lambda some: held_out_loss(judges, scores(some)))
        return best, scores(best)

    def _focused(self, fold: Fold) -> dict[str, Any]:
        params = self._params(_FOCUSED, fold.training_loss)
        params |= {"num_iterations": self.params["num_iterations"] // 15, "early_stopping_round": 0}
        gains = self.lightgbm.train(params, self._some(fold.training)).feature_importance("gain")
        weights = (gains / (gains.max() or 1.0)) ** _FOCUS + 1e-3
        return _FOCUSED | {"feature_contri": weights.tolist()}

    def _try(self, shape: dict[str, Any], fold: Fold, training: Any, held: Any) -> _Tried:
        losses = []

        def metric(scores: FloatArray, _: Any) -> tuple[Any, ...]:
            found = fold.held_loss.metric(scores + self.loss.start)
            losses.append(found[1] * len(fold.held))
            return found

        params = self._params(shape, fold.training_loss)
        booster = self.lightgbm.train(
            params, training, valid_sets=[held], feval=metric, keep_training_booster=True
        )
        self._tick()
        return booster.free_dataset(), losses

    def _judged(self, shape: dict[str, Any], tried: list[_Tried]) -> _Kind:
        """One fold's best round is mostly noise, so the folds' losses are added up first."""
        longest = max(len(losses) for _, losses in tried)
        total = sum(np.pad(losses, (0, longest - len(losses)), "edge") for _, losses in tried)
        rounds, start = 1 + int(np.argmin(total)), self.loss.start
        scores = [
            booster.predict(self.matrix[fold.held], 0, rounds, raw_score=True, num_threads=1)
            + start
            for (booster, _), fold in zip(tried, self.folds, strict=False)
        ]
        return _Kind(shape, rounds, scores)

    def _final(self, kind: _Kind, twin: int, rows: Any) -> Any:
        """Train one of two boosters on all bags. The second has another seed, and if it uses every
        feature its splits are randomised, so that the two differ."""
        shape = kind.shape | {"extra_trees": bool(twin) and kind.shape["feature_fraction"] == 1}
        rounds = math.ceil(_LONGER * kind.rounds)
        params = self._params(shape, self.loss)
        params["num_iterations"] = min(rounds, self.own.get("num_iterations", rounds))
        params |= {"early_stopping_round": 0, "seed": (params["seed"] + twin) % (2**31 - 1)}
        booster = self.lightgbm.train(params, rows)
        self._tick()
        return booster

    def _some(self, rows: IndexArray) -> Any:
        return self._binned.subset(rows).construct()

    def _params(self, shape: dict[str, Any], loss: BagLoss) -> dict[str, Any]:
        start = self.loss.start
        objective = {"metric": "None", "objective": lambda scores, rows: loss(scores + start, rows)}
        return self.params | shape | self.own | objective

    def _dataset(self, bins: Any = None) -> Any:
        labels, params = (
            np.zeros(self.matrix.shape[0]),
            self.params | self.own | {"objective": "none"},
        )
        return self.lightgbm.Dataset(
            self.matrix,
            labels,
            bins,
            categorical_feature=self.categories,
            params=params,
            free_raw_data=False,
        )
