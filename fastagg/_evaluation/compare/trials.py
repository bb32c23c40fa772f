"""One repeat of a comparison: every release of one split of the data, measured."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastagg._bagging.guided.stager import guided
from fastagg._bagging.make import make_bags
from fastagg._bagging.own import plain_features
from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features
from fastagg._design.embedded import Embedded
from fastagg._evaluation.describe import describe_bags
from fastagg._evaluation.disclosure import audit_against, linear_guess, targets
from fastagg._kernels.compiler import work_clock
from fastagg._labels.classes import Classes
from fastagg._labels.mechanisms import privatize
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release, release
from fastagg._models.block_passes import new_part
from fastagg._models.expected_error import expected_error
from fastagg._models.families import FAMILY
from fastagg._models.linear import fit_parts
from fastagg._models.predictor import Predictor
from fastagg._models.priorboost import priorboost
from fastagg._models.problem import Provenance, Settings
from fastagg._models.trees.learner import fit_trees, tree_inputs
from fastagg._models.tuning import FEWEST_BAGS
from fastagg._utils.choices import GUIDED, sorts_labels, traits
from fastagg._utils.errors import FastaggWarning, InputError, counted
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import read_only

Strategy: TypeAlias = str | Callable[..., Any]


class Split(NamedTuple):
    X: Features
    y: FloatArray
    held_X: Features
    held_y: FloatArray
    exposure: FloatArray | None = None
    held_exposure: FloatArray | None = None
    for_bags: Embedded | None = None
    """X as strategies take it, if it has embeddings."""


class Cell(NamedTuple):
    strategy: str
    mode: str
    loss: str
    min_size: int
    epsilon: float | None
    learner: str


@dataclass(frozen=True)
class Grid:
    strategies: Mapping[str, Strategy]
    mir_only: Sequence[str]
    modes: Sequence[str]
    losses: Sequence[str]
    learners: Sequence[str]
    min_sizes: Sequence[int]
    epsilons: Sequence[float | None]
    bounds: tuple[float, float] | None
    settings: Settings
    binary: bool
    effort: str
    coef: FloatArray | None
    classes: Classes | None = None
    """If there are any, labels are places among them."""


def score(
    family: str, y: FloatArray, predictions: FloatArray, exposure: FloatArray | None = None
) -> float:
    """The share of the deviance about the mean that predictions explain: R² for a linear model."""
    means = predictions, y.mean(axis=0)
    if exposure is not None:
        means = predictions * exposure, y.mean() / exposure.mean() * exposure
    fitted, null = (float(FAMILY[family].deviance(y, m).sum()) for m in means)
    return 1 - fitted / (null or np.nan)


class Trial:
    def __init__(self, grid: Grid, split: Split, rng: np.random.Generator) -> None:
        self.grid, self.split, self.rng = grid, split, rng
        X, y = split.X, read_only(split.y)
        self.plain_X = plain_features(X)
        self.baseline = linear_guess(X, truth := targets(y, grid.classes))
        singletons = Release(Bags.from_ids(np.arange(len(y))), truth, classes=grid.classes)
        self.full = {name: self._fit(singletons, "instance", name) for name in grid.learners}
        self.full_figures = {
            learner: {f"full_{name}": value for name, value in self._figures(model).items()}
            for learner, model in self.full.items()
        }

    def run(self) -> Iterator[list[tuple[Cell, dict[str, Any]]]]:
        """For each size and strategy, the figures of its cells, which share bags if they can."""
        grid = self.grid
        for min_size, name in product(grid.min_sizes, grid.strategies):
            made: dict[Any, tuple[Any, float]] = {}
            modes = [mode for mode in grid.modes if mode == "mir" or name not in grid.mir_only]
            yield [
                outcome
                for mode, epsilon in product(modes, grid.epsilons)
                for outcome in self._cells(Cell(name, mode, "", min_size, epsilon, "linear"), made)
            ]

    def _cells(self, cell: Cell, made: dict[Any, Any]) -> Iterator[tuple[Cell, dict[str, Any]]]:
        X, y = self.split[:2]
        try:
            with warnings.catch_warnings(action="ignore", category=FastaggWarning):
                released, seconds, condition = self._release(cell, made)
            audit = audit_against(self.baseline, y, released)
            shared = {
                "condition_number": condition,
                "guess_error_ratio": audit.guess_error_ratio,
                "homogeneous_share": audit.homogeneous_share,
                "reveals_labels": audit.reveals_labels,
            }
        except InputError as error:
            yield from ((each, {"failure": str(error)}) for each in self._fits_of(cell))
            return
        n_bags, n_parameters = released.bags.n_bags, X.shape[1] + self.grid.settings.intercept
        is_penalised = self.grid.settings.alpha or (isinstance(X, Blocks) and X.width > 20)
        for each in self._fits_of(cell):
            start = work_clock()
            try:
                is_plain = each.learner == "linear" and each.loss != "instance" and not is_penalised
                if is_plain and n_bags < n_parameters:
                    raise InputError(
                        f"too few bags: {counted(n_bags, 'bag')} for {n_parameters} parameters."
                    )
                model = self._fit(released, each.loss, each.learner)
            except InputError as error:
                yield each, {"failure": str(error)}
                continue
            figures: dict[str, Any] = {"seconds": seconds + work_clock() - start, **shared}
            figures |= self.full_figures[each.learner] | self._figures(model)
            figures["score_lost"] = figures["full_score"] - figures["score"]
            figures["predicted_error"] = self._predicted(released, model)
            yield each, figures | {"converged": model.converged}

    def _fits_of(self, cell: Cell) -> list[Cell]:
        """Trees are slow, so they try only the loss that suits the strategy, if it is listed."""
        strategy = self.grid.strategies[cell.strategy]
        suited = "instance" if isinstance(strategy, str) and sorts_labels(strategy) else "bag"
        listed = self.grid.losses
        losses = {"linear": listed, "trees": [suited] if suited in listed else listed}
        return [
            cell._replace(loss=loss, learner=learner)
            for learner in self.grid.learners
            for loss in losses[learner]
        ]

    def _release(self, cell: Cell, made: dict[Any, Any]) -> tuple[Release, float, float | None]:
        """The release, the seconds that its bags took, and their condition number."""
        X, y = self.split.X, self.split.y
        strategy = self.grid.strategies[cell.strategy]
        start = work_clock()
        bounds = self.grid.bounds or (y.min(), y.max())
        privacy = (
            None if cell.epsilon is None else Privacy(cell.epsilon, bounds, binary=self.grid.binary)
        )
        classes = self.grid.classes
        its = traits(strategy)
        if classes and (
            its.is_staged or (not its.is_own and its.sees_labels and not its.sorts_labels)
        ):
            raise InputError("it measures how far apart labels are, and classes have no distances.")
        if its.is_staged:
            family = self.grid.settings.family
            staged = guided if strategy == GUIDED else partial(priorboost, family=family)
            features: Any = X if self.split.for_bags is None else self.split.for_bags
            released = staged(
                features, y, min_size=cell.min_size, mode=cell.mode, privacy=privacy, rng=self.rng
            )
            seconds = work_clock() - start
            return released, seconds, describe_bags(released.bags, X).condition_number
        reads_y = "y" in its.reads
        key = privacy if reads_y else None
        if classes and key is not None:
            raise InputError("under privacy it reads noisy numbers, and these labels are classes.")
        if key not in made:
            labels = y if key is None else privatize(y, key)
            bags = self._bags(strategy, labels, cell.min_size)
            seconds = work_clock() - start
            made[key] = labels, bags, seconds, describe_bags(bags, X).condition_number
        labels, bags, seconds, condition = made[key]
        places = range(len(classes)) if classes else None
        released = release(
            labels, bags, mode=cell.mode, privacy=privacy, classes=places, rng=self.rng
        )
        return released, seconds, condition

    def _bags(self, strategy: Strategy, y: FloatArray, min_size: int) -> Bags:
        X: Any = self.split.X if self.split.for_bags is None else self.split.for_bags
        asked: dict[str, Any] = {"effort": self.grid.effort, "rng": self.rng}
        return make_bags(X, y, min_size=min_size, strategy=strategy, **asked)

    def _fit(self, released: Release, loss: str, learner: str) -> Predictor:
        X, settings, provenance = self.split.X, self.grid.settings, Provenance.of(released)
        target = provenance.target(released.bags, released.labels, self.split.exposure)
        if learner == "trees":
            settings = Settings(loss, settings.family, learner=learner)
            return fit_trees(tree_inputs(X), target, settings, provenance, self.rng)
        is_few = released.bags.n_bags < FEWEST_BAGS
        alpha = None if settings.alpha == "auto" and is_few else settings.alpha
        part = new_part(X, target, available_cores())
        return fit_parts(part.alone, replace(settings, loss=loss, alpha=alpha), provenance)

    def _figures(self, model: Predictor) -> dict[str, float | None]:
        truth = self.grid.coef if model.learner == "linear" and not model.classes else None
        split, predictions = self.split, model._respond(self.split.held_X)
        return {
            "score": score(
                model.family, targets(split.held_y, model.classes), predictions, split.held_exposure
            ),
            "parameter_error": None if truth is None else float(np.sum((model.coef - truth) ** 2)),
        }

    def _predicted(self, released: Release, model: Predictor) -> float | None:
        """Where the formulas hold. Without a known truth, the fit on all labels stands in."""
        X, settings, truth = self.plain_X, self.grid.settings, self.grid.coef
        if (
            released.bags._depend_on_labels
            or model.alpha
            or model.classes
            or self.split.exposure is not None
            or model.learner == "trees"
            or not isinstance(X, np.ndarray)
            or (isinstance(self.split.X, Blocks) and X.shape[1] > 500)
            or (settings.intercept and settings.family != "gaussian")
        ):
            return None
        full = self.full["linear"]
        try:
            return expected_error(
                X - X.mean(axis=0) if settings.intercept else X,
                released.bags,
                mode=released.mode,
                loss=model.loss,
                sigma=float(np.std(self.split.y - full._respond(self.split.X))),
                coef=full.coef if truth is None else truth,
                privacy=released.privacy,
                family=settings.family,
            )
        except InputError:
            return None
