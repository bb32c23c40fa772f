"""Boosting on the bag loss, with nothing to set.

Each fold of whole bags trains boosters that stop early on the fold's held-out bags. Those bags also
choose among three kinds of tree. Bags are scarce, so the chosen boosters then go on for a while on
all of them, and their scores are averaged.
"""

import os
import threading
from collections.abc import Sequence
from itertools import combinations
from multiprocessing import parent_process
from typing import Any, NamedTuple

import numpy as np

from fastagg._models.bag_loss import BagLoss
from fastagg._models.trees.ensemble import import_lightgbm
from fastagg._utils.errors import InputError, printable
from fastagg._utils.threads import available_cores, parallel_map
from fastagg._utils.types import FloatArray, IndexArray, Progress

_SMALL = {"num_leaves": 8, "learning_rate": 0.2, "feature_fraction": 1.0}
_LARGE = {"num_leaves": 31, "learning_rate": 0.1, "feature_fraction": 0.5}
_FOCUS = 0.3
"""The third kind is the small one, with each feature's gain weighed by this power of its share.

A bag's label cannot tell apart the features that explain it, so this gives ties to the strong ones.
"""
_ROUNDS = {"num_iterations": 1500, "early_stopping_round": 80}
_CLASSES_AT_FULL_LENGTH = 5
_FURTHER = 0.4  # Of a booster's rounds, on all bags.
_MOST_ROWS_FOR_ALL_FOLDS = 100_000  # With more rows × classes, one fold is enough to choose by.
_FIRST_PROCESS = os.getpid()


class Fold(NamedTuple):
    training: IndexArray
    held: IndexArray
    training_loss: BagLoss
    held_loss: BagLoss


class _Trained(NamedTuple):
    booster: Any
    params: dict[str, Any]
    held_scores: FloatArray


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
        fixed = {"num_threads": 1 if is_child else max(1, self.threads // len(folds))}
        fixed |= {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
        # Each round grows a tree for every class, so many classes get fewer rounds and folds.
        share = min(1.0, max(0.2, _CLASSES_AT_FULL_LENGTH / n_classes))
        self.n_folds = max(2, round(share * len(folds)))
        rounds = {name: int(share * count) for name, count in _ROUNDS.items()}
        self.params, self.own = fixed | {"verbose": -1} | rounds | params, own

    def fit(self, progress: Progress) -> tuple[list[str], FloatArray, list[FloatArray]]:
        """The boosters' texts, each feature's gain, and the judging folds' held-out scores."""
        self._progress, self._n_done, self._lock = progress, 0, threading.Lock()
        try:
            self._binned = self._dataset()
            chosen, scores = self._choose()
            boosters = parallel_map(self._continue, chosen, self.threads)
        except self.lightgbm.basic.LightGBMError as error:
            detail = printable(str(error).strip())
            raise InputError(f"LightGBM stopped ({detail}). Check `params`.") from error
        gains = np.sum([each.feature_importance("gain") for each in boosters], axis=0)
        return [each.model_to_string() for each in boosters], gains, scores

    def _tick(self) -> None:
        with self._lock:
            self._n_done += 1
            self._progress(min(self._n_done / (3 * self.n_judges + 2 * len(self.folds)), 0.99))

    def _choose(self) -> tuple[list[_Trained], list[FloatArray]]:
        """The kind, or the pair of kinds, whose scores best predict the held-out bags."""
        judges = self.folds[: self.n_judges]
        kinds = [self._train([_SMALL] * len(judges), judges)]
        if not self.own.keys() >= _SMALL.keys():
            kinds.append(self._train([_LARGE] * len(judges), judges))
            kinds.append(self._train([_focused(each.booster) for each in kinds[0]], judges))

        def scores(some: tuple[list[_Trained], ...]) -> list[FloatArray]:
            return [
                np.mean([each.held_scores for each in fold], axis=0)
                for fold in zip(*some, strict=True)
            ]

        sizes = (1, 2) if len(judges) == len(self.folds) else (1,)
        offers = [some for size in sizes for some in combinations(kinds, size)]
        best = min(offers, key=lambda some: held_out_loss(judges, scores(some)))
        rest = self.folds[self.n_judges : self.n_folds]
        trained = [each for kind in best for each in kind]
        return trained + self._train([trained[0].params] * len(rest), rest), scores(best)

    def _train(self, shapes: Sequence[dict[str, Any]], folds: Sequence[Fold]) -> list[_Trained]:
        start = self.loss.start

        def train(task: Any) -> _Trained:
            shape, fold, training, held = task
            booster = self.lightgbm.train(
                self._params(shape, fold.training_loss),
                training,
                valid_sets=[held],
                feval=lambda scores, _: fold.held_loss.metric(scores + start),
            )
            self._tick()
            scores = booster.predict(self.matrix[fold.held], raw_score=True, num_threads=1)
            return _Trained(booster, shape, scores + start)

        tasks = [
            (shape, fold, *(self._binned.subset(rows).construct() for rows in fold[:2]))
            for shape, fold in zip(shapes, folds, strict=True)
        ]
        return parallel_map(train, tasks, self.threads)

    def _continue(self, trained: _Trained) -> Any:
        """A user's number of rounds is kept to."""
        done = trained.booster.current_iteration()
        rounds = min(int(_FURTHER * done), self.own.get("num_iterations", 2 * done) - done)
        if rounds < 1:
            return trained.booster
        params = self._params(trained.params, self.loss)
        params |= {"num_iterations": rounds, "early_stopping_round": 0}
        booster = self.lightgbm.train(
            params, self._dataset(self._binned), init_model=trained.booster
        )
        self._tick()
        return booster

    def _params(self, shape: dict[str, Any], loss: BagLoss) -> dict[str, Any]:
        start = self.loss.start
        objective = {"metric": "None", "objective": lambda scores, _: loss(scores + start)}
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


def _focused(booster: Any) -> dict[str, Any]:
    gains = booster.feature_importance("gain")
    weights = (gains / (gains.max() or 1.0)) ** _FOCUS + 1e-3
    return _SMALL | {"feature_contri": weights.tolist()}
