"""One repeat of a comparison: every release of one split of the data, fitted and measured."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastagg._bagging.guided.stager import guided
from fastagg._bagging.make import make_bags
from fastagg._bagging.own import plain_features
from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features
from fastagg._design.embedded import Embedded
from fastagg._evaluation.compare.grid import NO_BAGS, Cell, Grid
from fastagg._evaluation.compare.scoring import call_users
from fastagg._evaluation.describe import describe_bags
from fastagg._evaluation.disclosure import audit_against, linear_guess, targets
from fastagg._evaluation.readable import Readable
from fastagg._kernels.compiler import work_clock
from fastagg._labels.mechanisms import privatize
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release, release
from fastagg._models.block_passes import new_part
from fastagg._models.expected_error import expected_error
from fastagg._models.linear import fit_parts
from fastagg._models.predictor import Predictor
from fastagg._models.priorboost import priorboost
from fastagg._models.problem import Provenance, Settings
from fastagg._models.trees.learner import fit_trees, tree_inputs
from fastagg._models.tuning import FEWEST_BAGS
from fastagg._utils.choices import GUIDED, traits
from fastagg._utils.errors import FastaggWarning, InputError, counted
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import read_only

Figures: TypeAlias = dict[str, Any]
"""What was measured for one cell in one repeat, or else only its "failure"."""


class Split(NamedTuple):
    X: Features
    y: FloatArray
    held_X: Features
    held_y: FloatArray
    exposure: FloatArray | None
    held_exposure: FloatArray | None
    for_bags: Features | Embedded
    """X as strategies take it, which differs if it has embeddings."""

    def held_means(self, rates: FloatArray) -> FloatArray:
        return rates if self.held_exposure is None else rates * self.held_exposure


class Fitted(NamedTuple):
    predicted: FloatArray
    """For the held-out rows."""
    model: Predictor | None
    """None for a user's learner."""


class Trial:
    def __init__(self, grid: Grid, split: Split, rng: np.random.Generator) -> None:
        self.grid, self.split, self.rng = grid, split, rng
        self.classes = grid.label.classes or None
        self.plain_X = plain_features(split.X)
        self.n_values = len(np.unique(split.y))
        self.singletons = Bags.from_ids(np.arange(len(split.y)))
        truth = targets(read_only(split.y), self.classes)
        self.guess_from_features = linear_guess(split.X, truth)
        self.constant_score = grid.metric.of_a_constant(split.held_y, split.held_exposure)
        self.releases: dict[Cell, Release] = {}
        self._full_models: dict[str, Predictor | None] = {}
        all_labels = Release(self.singletons, truth, classes=self.classes)
        self._full = {name: self._with_all_labels(all_labels, name) for name in grid.learners}

    def run(self, releases: Sequence[Cell]) -> Iterator[tuple[Cell, Figures]]:
        """Make and fit releases of one strategy and size. They share their bags where they can."""
        bagged: dict[Privacy | None, Any] = {}
        for each in releases:
            try:
                released, seconds = self._release(each, bagged)
                self.releases[each] = released
                shared = self._disclosure(released)
            except InputError as error:
                yield from ((cell, {"failure": str(error)}) for cell in self.grid.fits(each))
                continue
            for cell in self.grid.fits(each):
                try:
                    yield cell, shared | self._measured(released, cell, seconds)
                except InputError as error:
                    yield cell, {"failure": str(error)}

    def _release(self, cell: Cell, bagged: dict[Privacy | None, Any]) -> tuple[Release, float]:
        """The release, and the seconds that its bags took. `bagged` keeps bags to use again."""
        privacy, labels = self.grid.privacy_at(cell.epsilon), self.split.y
        bags, seconds = self.singletons, 0.0
        with warnings.catch_warnings(action="ignore", category=FastaggWarning):
            if cell.strategy != NO_BAGS:
                its = traits(self.grid.strategies[cell.strategy])
                measures_labels = its.sees_labels and not (its.is_own or its.sorts_labels)
                if self.classes and (its.is_staged or measures_labels):
                    raise InputError(
                        "it measures how far apart labels are, and classes have no distances."
                    )
                if its.is_staged:
                    return self._in_stages(cell, privacy)
                row_noise = privacy if "y" in its.reads else None
                if row_noise not in bagged:
                    bagged[row_noise] = self._bags(cell, row_noise)
                labels, bags, seconds = bagged[row_noise]
            places = range(len(self.classes)) if self.classes else None
            asked: dict[str, Any] = {"privacy": privacy, "classes": places, "rng": self.rng}
            return release(labels, bags, mode=cell.mode, **asked), seconds

    def _in_stages(self, cell: Cell, privacy: Privacy | None) -> tuple[Release, float]:
        staged: Any = partial(guided, effort=self.grid.effort)
        if self.grid.strategies[cell.strategy] != GUIDED:
            staged = partial(priorboost, family=self.grid.settings.family)
        start, X, y = work_clock(), self.split.for_bags, self.split.y
        made = staged(X, y, min_size=cell.min_size, mode=cell.mode, privacy=privacy, rng=self.rng)
        return made, work_clock() - start

    def _bags(self, cell: Cell, row_noise: Privacy | None) -> tuple[FloatArray, Bags, float]:
        """The labels that the strategy saw, its bags, and the seconds that they took."""
        if self.classes and row_noise is not None:
            raise InputError("under privacy it reads noisy numbers, and these labels are classes.")
        start, strategy = work_clock(), self.grid.strategies[cell.strategy]
        X: Any = self.split.for_bags
        y = self.split.y if row_noise is None else privatize(self.split.y, row_noise)
        bags = make_bags(
            X, y, min_size=cell.min_size, strategy=strategy, effort=self.grid.effort, rng=self.rng
        )
        return y, bags, work_clock() - start

    def _disclosure(self, released: Release) -> Figures:
        """The figures of a release that do not depend on how it is fitted."""
        label, bags, y = self.grid.label, released.bags, self.split.y
        audit = audit_against(self.guess_from_features, y, released)
        readable = Readable.of(label, bags, released.labels, y)
        leak = None if released.privacy else readable.leak(label, released.mode, self.n_values)
        return {
            "condition_number": describe_bags(bags, self.split.X).condition_number,
            "guess_error_ratio": audit.guess_error_ratio,
            "homogeneous_share": audit.homogeneous_share,
            "reveals_labels": audit.reveals_labels or leak is not None,
            "readable": leak is not None,
        }

    def _with_all_labels(self, all_labels: Release, learner: str) -> Figures:
        """The reference fit. If a user's function fails on it, the releases are still scored."""
        is_own, figures = callable(self.grid.learners[learner]), {}
        fitted = None if is_own else self._fit(all_labels, "instance", learner)
        self._full_models[learner] = fitted and fitted.model
        with suppress(InputError):
            figures = self._accuracy(fitted or self._fit(all_labels, "instance", learner))
        return {f"full_{name}": figures.get(name) for name in ("score", "parameter_error")}

    def _measured(self, released: Release, cell: Cell, seconds: float) -> Figures:
        start = work_clock()
        if self.grid.learners[cell.learner] == "linear" and cell.loss != "instance":
            self._require_enough(released.bags)
        fitted = self._fit(released, cell.loss, cell.learner)
        figures = {"seconds": seconds + work_clock() - start}
        figures |= self._full[cell.learner] | self._accuracy(fitted)
        full_score, model = figures["full_score"], fitted.model
        return figures | {
            "score_lost": None if full_score is None else full_score - figures["score"],
            "predicted_error": model and self._predicted_error(released, model, cell.learner),
            "converged": model is None or model.converged,
        }

    def _require_enough(self, bags: Bags) -> None:
        X, settings = self.split.X, self.grid.settings
        is_penalised = settings.alpha or (isinstance(X, Blocks) and X.width > 20)
        n_parameters = X.shape[1] + settings.intercept
        if bags.n_bags < n_parameters and not is_penalised:
            raise InputError(
                f"too few bags: {counted(bags.n_bags, 'bag')} for {n_parameters} parameters."
            )

    def _fit(self, released: Release, loss: str, name: str) -> Fitted:
        if callable(learner := self.grid.learners[name]):
            return Fitted(self._users_predictions(learner, released), None)
        X, settings, provenance = self.split.X, self.grid.settings, Provenance.of(released)
        target = provenance.target(released.bags, released.labels, self.split.exposure)
        if learner == "trees":
            settings = Settings(loss, settings.family, learner=learner, power=settings.power)
            model = fit_trees(tree_inputs(X), target, settings, provenance, self.rng)
        else:
            is_few = released.bags.n_bags < FEWEST_BAGS
            alpha = None if settings.alpha == "auto" and is_few else settings.alpha
            part = new_part(X, target, available_cores())
            model = fit_parts(part.alone, replace(settings, loss=loss, alpha=alpha), provenance)
        return Fitted(self.split.held_means(model._respond(self.split.held_X)), model)

    def _users_predictions(self, learner: Callable[..., Any], released: Release) -> FloatArray:
        """Run a user's learner. An exposure goes with the release, and it predicts rates."""
        given, exposure = copy(released), self.split.exposure
        exposure = None if exposure is None else read_only(exposure.view())
        vars(given).update(classes=self.classes, exposure=exposure)

        def predictions() -> FloatArray:
            model = learner(self.plain_X, given)
            rates = {"exposure": 1} if getattr(model, "uses_exposure", False) else {}
            return np.array(model.predict(plain_features(self.split.held_X), **rates), np.float64)

        predicted, n_rows = call_users("learner", predictions), len(self.split.held_y)
        shape = (n_rows, len(self.classes)) if self.classes else (n_rows,)
        if predicted.shape not in (shape, (*shape, 1)):
            what = "the chance of each class" if self.classes else "one number"
            raise InputError(
                f"the learner's predictions have shape {predicted.shape}, not {shape}. Make "
                f"predict return {what} for each row."
            )
        if not np.isfinite(predicted).all():
            raise InputError("the learner predicted NaN or infinity. Make it predict numbers.")
        return self.split.held_means(predicted.reshape(shape))

    def _accuracy(self, fitted: Fitted) -> Figures:
        metric, model, coef = self.grid.metric, fitted.model, self.grid.coef
        held = self.split.held_y, fitted.predicted, self.split.held_exposure
        score, constant, error = metric.score(*held), self.constant_score, None
        if coef is not None and model and model.learner == "linear" and not self.classes:
            error = float(np.sum((model.coef - coef) ** 2))
        # Some metrics, such as a correlation, cannot score a constant. Then deviance decides.
        gain = metric.explained(*held) if constant is None else score - constant
        return {"score": score, "gain": gain, "parameter_error": error}

    def _predicted_error(self, released: Release, model: Predictor, learner: str) -> float | None:
        """What `expected_error` says, where its formulas hold."""
        X, settings, full = self.plain_X, self.grid.settings, self._full_models[learner]
        if (
            full is None
            or released.bags._depend_on_labels
            or model.alpha
            or model.classes
            or model.learner == "trees"
            or self.split.exposure is not None
            or not isinstance(X, np.ndarray)
            or (isinstance(self.split.X, Blocks) and X.shape[1] > 500)
            or (settings.intercept and settings.family != "gaussian")
        ):
            return None
        try:
            return expected_error(
                X - X.mean(axis=0) if settings.intercept else X,
                released.bags,
                mode=released.mode,
                loss=model.loss,
                sigma=float(np.std(self.split.y - full._respond(self.split.X))),
                coef=full.coef if self.grid.coef is None else self.grid.coef,
                privacy=released.privacy,
                family=settings.family,
            )
        except InputError:
            return None
