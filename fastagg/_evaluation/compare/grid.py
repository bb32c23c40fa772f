"""The settings that a comparison tries, worked out from its options and its labels."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastagg._evaluation.compare.scoring import Metric
from fastagg._evaluation.compare.spec import Comparing
from fastagg._labels.classes import as_classes
from fastagg._labels.label import Label, are_flags
from fastagg._labels.privacy import Privacy
from fastagg._models.exposure import implied_family
from fastagg._models.families import MULTINOMIAL
from fastagg._models.problem import Settings, require_amounts
from fastagg._utils.choices import (
    GUIDED,
    LEARNERS,
    LOSSES,
    MODES,
    RELEASE_STRATEGIES,
    own_parameters,
    sorts_labels,
)
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_choice, as_count, as_vector

NameOrFunction: TypeAlias = str | Callable[..., Any]
NO_BAGS = "no bags"
"""The strategy's name in the rows that put noise on every label and make no bags."""
OWN_LOSS = "own"
"""The loss's name in the rows of a user's learner."""
_USUAL_STRATEGIES = ("random", "labels", "kmeans", "whitened", "condition", "variance")


class Cell(NamedTuple):
    """One setting: a way to release the labels, and a way to fit them."""

    strategy: str
    mode: str
    loss: str
    min_size: int
    epsilon: float | None
    learner: str


@dataclass(frozen=True)
class Grid:
    strategies: Mapping[str, NameOrFunction]
    mir_only: Sequence[str]
    """The strategies that are not tried under LLP."""
    modes: Sequence[str]
    losses: Sequence[str]
    learners: Mapping[str, NameOrFunction]
    min_sizes: Sequence[int]
    epsilons: Sequence[float | None]
    privacy: Privacy | None
    """The bounds, δ and kind of noise that all the `epsilons` share."""
    label: Label
    """If it has classes, each row's label is a place among them."""
    settings: Settings
    metric: Metric
    effort: str
    coef: FloatArray | None

    @classmethod
    def of(cls, options: Comparing, y: FloatArray) -> "Grid":
        label, settings = _label(options, y), _settings(options, y)
        modes = [as_choice(mode, "mode", MODES) for mode in _several(options.modes, "modes")]
        losses, strategies = options.losses, options.strategies
        if losses is None:
            losses = LOSSES[:2] if settings.family == "gaussian" else LOSSES
        if strategies is None:
            for_numbers = [GUIDED, "joint"] if "mir" in modes else [GUIDED]
            strategies = [*_USUAL_STRATEGIES, *([] if label.classes else for_numbers)]
        learners = "linear" if options.learners is None else options.learners
        epsilons = [
            None if epsilon in (None, np.inf) else Privacy(epsilon, (0, 1)).epsilon
            for epsilon in _several(options.epsilons, "epsilons")
        ]
        grid = cls(
            strategies=_named(strategies, "strategies", "strategy", RELEASE_STRATEGIES),
            mir_only=["joint"] if options.strategies is None else [],
            modes=modes,
            losses=[as_choice(loss, "loss", LOSSES) for loss in _several(losses, "losses")],
            learners=_named(learners, "learners", "learner", LEARNERS),
            min_sizes=[as_count(k, "min_sizes") for k in _several(options.min_sizes, "min_sizes")],
            epsilons=list(dict.fromkeys(epsilons)),
            privacy=_privacy(options, label, y, any(epsilons)),
            label=label,
            settings=settings,
            metric=Metric.of(options.metric, settings.distribution, label.classes),
            effort=options.effort,
            coef=None if options.coef is None else as_vector(options.coef, "coef"),
        )
        for function in filter(callable, grid.strategies.values()):
            own_parameters(function)  # It refuses a function that cannot be called.
        return grid

    def privacy_at(self, epsilon: float | None) -> Privacy | None:
        if epsilon is None or self.privacy is None:
            return None
        return replace(self.privacy, epsilon=epsilon)

    def releases(self, strategy: str, min_size: int) -> list[Cell]:
        """The releases to make with these bags. They have no loss or learner yet."""
        modes = [mode for mode in self.modes if mode == "mir" or strategy not in self.mir_only]
        return [Cell(strategy, mode, "", min_size, e, "") for mode in modes for e in self.epsilons]

    def releases_without_bags(self) -> list[Cell]:
        return [Cell(NO_BAGS, "llp", "", 1, epsilon, "") for epsilon in self.epsilons if epsilon]

    def fits(self, release: Cell) -> list[Cell]:
        """The ways to fit one release."""
        suited = self.suited_loss(release)
        only_one = [suited] if suited in self.losses else self.losses[:1]
        cells = []
        for name, learner in self.learners.items():
            # Trees are too slow to try every loss, and without bags all the losses are the same.
            losses = only_one if learner == "trees" or release.strategy == NO_BAGS else self.losses
            losses = [OWN_LOSS] if callable(learner) else losses
            cells += [release._replace(loss=loss, learner=name) for loss in losses]
        return cells

    def suited_loss(self, cell: Cell) -> str:
        """The loss that `fit` would choose for these bags."""
        strategy = self.strategies.get(cell.strategy)
        return "instance" if isinstance(strategy, str) and sorts_labels(strategy) else "bag"


def _label(options: Comparing, y: FloatArray) -> Label:
    if options.classes is not None:
        return Label("y", classes=as_classes(options.classes))
    values = np.unique(y).tolist()
    return Label("y", values=tuple(values) if len(values) == 2 else ())


def _settings(options: Comparing, y: FloatArray) -> Settings:
    asked = implied_family(options.family, options.exposure is not None)
    has_classes = options.classes is not None
    if asked is not None and (asked == MULTINOMIAL) != has_classes:
        raise InputError(
            "`classes` go with the multinomial family, and with no exposure. Leave `family` out."
        )
    family = asked or (MULTINOMIAL if has_classes else "binomial" if are_flags(y) else "gaussian")
    # The paper's parameter errors are those of fits with no penalty.
    alpha = 0.0 if options.alpha is None and options.coef is not None else options.alpha
    settings = Settings(
        family=family, alpha=alpha, intercept=options.intercept, weights="auto", power=options.power
    )
    if not has_classes and (y != np.clip(y, *settings.distribution.limits)).any():
        raise InputError(f"some labels are outside the {family} range. Use `family=gaussian`.")
    require_amounts(float(y.min()), settings.distribution)
    return settings


def _privacy(options: Comparing, label: Label, y: FloatArray, is_asked: bool) -> Privacy | None:
    if not is_asked:
        if options.delta:
            raise InputError("`delta` does nothing without `epsilons`. Add that, or leave it out.")
        return None
    bounds = _round_range(y) if options.bounds is None else options.bounds
    privacy = Privacy(1, (0, 1) if label.classes else bounds, options.delta or 0.0)
    return replace(privacy, binary=label.is_chance and privacy.bounds == (0, 1))


def _round_range(y: FloatArray) -> tuple[float, float]:
    """The labels' range, widened to round numbers so that it does not show two true labels."""
    low, high = float(y.min()), float(y.max())
    digits = -math.floor(math.log10(high / 5 - low / 5))
    unit = 10.0**-digits
    ends = math.floor(low / unit + 1e-9), math.ceil(high / unit - 1e-9)
    return round(ends[0] * unit, digits), round(ends[1] * unit, digits)


def _several(values: Any, option: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    distinct = []
    for value in values:  # A user's function need not be hashable.
        if value not in distinct:
            distinct.append(value)
    if not distinct:
        raise InputError(f"{option} is empty. Give at least one.")
    return distinct


def _named(given: Any, option: str, noun: str, known: Iterable[str]) -> dict[str, NameOrFunction]:
    """Built-in names and users' functions, each under the name that its rows will have."""
    named: dict[str, NameOrFunction] = {}
    for key in _several(given, option):
        value = given[key] if isinstance(given, Mapping) else key
        if hasattr(value, "fit") and noun == "learner":
            raise InputError(
                "a learner is a function of X and a Release, not a model. Pass one such as "
                "lambda X, release: model.fit(X, release.labels[release.bags.ids])."
            )
        if not callable(value):
            as_choice(value, noun, list(known))
        name = getattr(key, "__name__", "function") if callable(key) else str(key)
        while name in named or name == NO_BAGS:
            name = f"{name} {len(named) + 1}"
        named[name] = value
    return named
