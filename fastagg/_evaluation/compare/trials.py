"""One repeat of a comparison: every release of one split of the data, measured."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features
from fastagg._evaluation.describe import describe_bags
from fastagg._evaluation.disclosure import audit_against, linear_guess
from fastagg._kernels.compiler import work_clock
from fastagg._models.expected_error import expected_error
from fastagg._models.families import FAMILY
from fastagg._models.fit import Provenance, fit_parts, whole
from fastagg._models.model import Model
from fastagg._models.problem import Settings
from fastagg._priorboost import priorboost
from fastagg._privacy.guarantee import Privacy
from fastagg._privacy.labels import noise_id, privatize
from fastagg._release import Release, release
from fastagg._strategies.make import make_bags
from fastagg._utils.choices import traits
from fastagg._utils.errors import FastaggWarning, InputError, counted
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import read_only

Strategy: TypeAlias = str | Callable[..., Any]
ARGUMENTS = ("X", "y", "min_size", "k", "rng")
"""A user's strategy is handed those of these that it names."""
_MOST_DENSE_CELLS = 2**25


class Split(NamedTuple):
    X: Features
    y: FloatArray
    held_X: Features
    held_y: FloatArray


class Cell(NamedTuple):
    strategy: str
    mode: str
    loss: str
    min_size: int
    epsilon: float | None


@dataclass(frozen=True)
class Grid:
    strategies: Mapping[str, Strategy]
    mir_only: Sequence[str]
    modes: Sequence[str]
    losses: Sequence[str]
    min_sizes: Sequence[int]
    epsilons: Sequence[float | None]
    bounds: tuple[float, float] | None
    settings: Settings
    effort: str
    coef: FloatArray | None


def score(family: str, y: FloatArray, predictions: FloatArray) -> float:
    """The share of the deviance about the mean that predictions explain: R² for a linear model."""
    fitted, null = (float(FAMILY[family].deviance(y, m).sum()) for m in (predictions, y.mean()))
    return 1 - fitted / (null or np.nan)


class Trial:
    def __init__(self, grid: Grid, split: Split, rng: np.random.Generator) -> None:
        self.grid, self.split, self.rng = grid, split, rng
        X, y = split.X, read_only(split.y)
        self.plain_X: Any = X
        """As users' strategies get it: an array, or a sparse one if it came so or is large."""
        if isinstance(X, Blocks):
            is_small = X.sparse is None and len(X) * X.width <= _MOST_DENSE_CELLS
            self.plain_X = read_only(X.toarray()) if is_small else X.to_sparse()
        else:
            read_only(X)
        self.baseline = linear_guess(X, y)
        self.full = self._fit(Release(Bags.from_ids(np.arange(len(y))), y), "instance")
        self.full_figures = {
            f"full_{name}": value for name, value in self._figures(self.full).items()
        }
        self.sigma = float(np.std(y - self.full.predict(X)))

    def run(self) -> Iterator[list[tuple[Cell, dict[str, Any]]]]:
        """For each size and strategy, the figures of its cells, which share bags if they can."""
        grid = self.grid
        for min_size, name in product(grid.min_sizes, grid.strategies):
            made: dict[Any, tuple[Any, float]] = {}
            modes = [mode for mode in grid.modes if mode == "mir" or name not in grid.mir_only]
            yield [
                outcome
                for mode, epsilon in product(modes, grid.epsilons)
                for outcome in self._cells(Cell(name, mode, "", min_size, epsilon), made)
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
                **self.full_figures,
            }
        except InputError as error:
            yield from (
                (cell._replace(loss=loss), {"failure": str(error)}) for loss in self.grid.losses
            )
            return
        n_bags, n_parameters = released.bags.n_bags, X.shape[1] + self.grid.settings.intercept
        is_penalised = self.grid.settings.alpha or (isinstance(X, Blocks) and X.width > 20)
        for loss in self.grid.losses:
            if loss != "instance" and n_bags < n_parameters and not is_penalised:
                reason = f"too few bags: {counted(n_bags, 'bag')} for {n_parameters} parameters."
                yield cell._replace(loss=loss), {"failure": reason}
                continue
            start = work_clock()
            model = self._fit(released, loss)
            figures: dict[str, Any] = {
                "seconds": seconds + work_clock() - start,
                **shared,
                **self._figures(model),
            }
            figures["score_lost"] = figures["full_score"] - figures["score"]
            figures["predicted_error"] = self._predicted(released, loss)
            figures["converged"] = model.converged
            yield cell._replace(loss=loss), figures

    def _release(self, cell: Cell, made: dict[Any, Any]) -> tuple[Release, float, float | None]:
        """The release, the seconds that its bags took, and their condition number."""
        X, y = self.split.X, self.split.y
        strategy = self.grid.strategies[cell.strategy]
        start = work_clock()
        bounds = self.grid.bounds or (y.min(), y.max())
        privacy = None if cell.epsilon is None else Privacy(cell.epsilon, bounds)
        if isinstance(strategy, str) and traits(strategy).is_adaptive:
            shared: dict[str, Any] = {"family": self.grid.settings.family, "rng": self.rng}
            released = priorboost(
                X, y, min_size=cell.min_size, mode=cell.mode, privacy=privacy, **shared
            )
            seconds = work_clock() - start
            return released, seconds, describe_bags(released.bags, X).condition_number
        reads_y = "y" in (
            traits(strategy).reads if isinstance(strategy, str) else parameters(strategy)
        )
        key = privacy if reads_y else None
        if key not in made:
            labels = y if key is None else privatize(y, key)
            bags = self._bags(strategy, labels, cell.min_size)
            seconds = work_clock() - start
            made[key] = labels, bags, seconds, describe_bags(bags, X).condition_number
        labels, bags, seconds, condition = made[key]
        released = release(labels, bags, mode=cell.mode, privacy=privacy, rng=self.rng)
        return released, seconds, condition

    def _bags(self, strategy: Strategy, y: FloatArray, min_size: int) -> Bags:
        X = self.split.X
        if isinstance(strategy, str):
            return make_bags(
                X, y, min_size=min_size, strategy=strategy, effort=self.grid.effort, rng=self.rng
            )
        offered = dict(zip(ARGUMENTS, (self.plain_X, y, min_size, min_size, self.rng), strict=True))
        wanted = parameters(strategy)
        try:
            result = strategy(**{name: offered[name] for name in wanted})
        except Exception as error:
            raise InputError(f"the strategy raised {type(error).__name__}: {error}") from error
        bags = result if isinstance(result, Bags) else Bags.from_ids(result)
        if len(bags.ids) != len(X) or bags.sizes.min() < min_size:
            raise InputError(f"the strategy did not put each row in a bag of at least {min_size}.")
        if "y" in wanted and not isinstance(result, Bags):
            return replace(bags, saw_labels=noise_id(y) is None, _noise_id=noise_id(y))
        return bags

    def _fit(self, released: Release, loss: str) -> Model:
        part = whole(self.split.X, released, available_cores())
        return fit_parts(
            part.alone, replace(self.grid.settings, loss=loss), Provenance.of(released)
        )

    def _figures(self, model: Model) -> dict[str, float | None]:
        truth = self.grid.coef
        return {
            "score": score(model.family, self.split.held_y, model.predict(self.split.held_X)),
            "parameter_error": None if truth is None else float(np.sum((model.coef - truth) ** 2)),
        }

    def _predicted(self, released: Release, loss: str) -> float | None:
        """Where the formulas hold. Without a known truth, the fit on all labels stands in."""
        X, settings, truth = self.plain_X, self.grid.settings, self.grid.coef
        if (
            released.bags._depend_on_labels
            or settings.alpha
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
                loss=loss,
                sigma=self.sigma,
                coef=self.full.coef if truth is None else truth,
                privacy=released.privacy,
                family=settings.family,
            )
        except InputError:
            return None


def parameters(strategy: Callable[..., Any]) -> list[str]:
    """Which of `ARGUMENTS` a user's strategy takes. It may require no others."""
    found = inspect.signature(strategy).parameters.values()
    for each in found:
        required = each.default is each.empty and each.kind not in (
            each.VAR_KEYWORD,
            each.VAR_POSITIONAL,
        )
        if required and each.name not in ARGUMENTS:
            raise InputError(
                f"a strategy function cannot be given {each.name!r}. Name its parameters from "
                "X, y, min_size and rng."
            )
    return [each.name for each in found if each.name in ARGUMENTS]
