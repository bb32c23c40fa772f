"""`compare`: strategies, modes, losses, sizes and budgets side by side, on held-out rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._datasets import generate
from fastagg._design.dense import float_rows
from fastagg._evaluation.compare.result import Comparison
from fastagg._evaluation.compare.trials import Cell, Grid, Split, Strategy, Trial, parameters
from fastagg._models.families import FAMILY
from fastagg._models.fit import Settings
from fastagg._privacy.guarantee import Privacy
from fastagg._utils.choices import EFFORTS, GENERATORS, LOSSES, MODES, PRIORBOOST, STRATEGIES
from fastagg._utils.errors import InputError
from fastagg._utils.pairing import as_coefficients, shared_index
from fastagg._utils.types import FloatArray, IndexArray, Progress, Seed
from fastagg._utils.validation import (
    as_choice,
    as_count,
    as_generator,
    as_matrix,
    as_vector,
    require_finite,
    require_rows,
)

Features = Callable[[IndexArray, IndexArray], tuple[FloatArray, FloatArray]]
"""From the rows to train on and the rows held out, to their features."""

_DEFAULTS = ("random", "labels", "kmeans", "whitened", "condition", "variance")
_HELD_OUT = 0.25


def compare(
    X: ArrayLike,
    y: ArrayLike,
    *,
    min_sizes: int | Iterable[int],
    strategies: Iterable[Strategy] | Mapping[str, Strategy] | None = None,
    modes: str | Iterable[str] = ("llp",),
    losses: str | Iterable[str] | None = None,
    epsilons: Iterable[float | None] | None = None,
    repeats: int = 5,
    rng: Seed = None,
    family: str | None = None,
    bounds: tuple[float, float] | None = None,
    coef: ArrayLike | None = None,
    alpha: float = 0.0,
    intercept: bool = True,
    effort: str = "normal",
    progress: Progress | None = None,
) -> Comparison:
    """Release and fit three quarters of the rows in every way, and score on the other quarter.

    The result comes from true labels, so it is for the owner only.

    Parameters
    ----------
    min_sizes, modes, losses : the values to try. By default the losses are "instance" and "bag",
        and for a GLM also "aggregate", which only then differs.
    strategies : names, "priorboost" among them, or functions; a mapping gives them names. A
        function takes any of `X`, `y`, `min_size` and `rng`, by name, and returns a bag id for
        each row or `Bags`. By default the main built-in ones, with "joint" under MIR.
    epsilons : privacy budgets, with None for no noise. Noise is never seeded.
    repeats : how many random splits to average over.
    family : by default "binomial" for labels of 0 and 1 and otherwise "gaussian".
    bounds : for privacy; by default the training labels' range, which a real release must not use.
    coef : the true coefficients, if they are known, for the parameter error.
    alpha, intercept, effort, progress : as in `fit` and `make_bags`.

    Examples
    --------
    >>> from fastagg import make_correlated
    >>> X, y, _ = make_correlated(2000, 4, rng=0)
    >>> result = compare(X, y, min_sizes=[10], strategies=["random", "whitened"], repeats=2, rng=0)
    >>> result.table.num_rows, result.recommendation.strategy
    (4, 'whitened')
    """
    features, labels = as_matrix(X), as_vector(y, "y")
    require_rows("y", len(labels), "X", len(features))
    require_finite(features, "X")
    shared_index(X=X, y=y)
    truth = None if coef is None else as_coefficients(coef, "coef", X, features.shape[1])
    return compare_splits(
        lambda train, held: (float_rows(features, train), float_rows(features, held)),
        labels,
        min_sizes=min_sizes,
        strategies=strategies,
        modes=modes,
        losses=losses,
        epsilons=epsilons,
        repeats=repeats,
        rng=rng,
        family=family,
        bounds=bounds,
        coef=truth,
        alpha=alpha,
        intercept=intercept,
        effort=effort,
        progress=progress,
    )


def compare_synthetic(
    kind: str, n_rows: int, n_features: int, signal: float, **options: Any
) -> Comparison:
    """`compare` on one of the generators, whose model has no intercept."""
    family, rng = options.pop("family", None) or "gaussian", as_generator(options.pop("rng", None))
    X, y, coef = generate(
        as_choice(kind, "generator", GENERATORS), n_rows, n_features, family, 0.5, signal, rng
    )
    title = f"Synthetic data, {n_features} {kind} features"
    options |= {"family": family, "rng": rng, "coef": coef, "intercept": False, "title": title}
    return compare_splits(lambda train, held: (X[train], X[held]), y, **options)


def compare_splits(
    features: Features,
    y: FloatArray,
    *,
    min_sizes: Any,
    strategies: Any = None,
    modes: Any = ("llp",),
    losses: Any = None,
    epsilons: Any = None,
    repeats: int = 5,
    rng: Seed = None,
    family: str | None = None,
    bounds: tuple[float, float] | None = None,
    coef: FloatArray | None = None,
    alpha: float = 0.0,
    intercept: bool = True,
    effort: str = "normal",
    progress: Progress | None = None,
    title: str = "",
) -> Comparison:
    if len(y) < 8 or y.min() == y.max():
        raise InputError(
            "a comparison needs at least 8 rows, and labels that differ. Give more rows."
        )
    family = family or ("binomial" if np.isin(y, (0, 1)).all() else "gaussian")
    settings = Settings(family=family, alpha=alpha, intercept=intercept)
    if (y != np.clip(y, *FAMILY[family].limits)).any():
        raise InputError(f"some labels are outside the {family} range. Use `family=gaussian`.")
    modes = [as_choice(mode, "mode", MODES) for mode in _several(modes, "modes")]
    if losses is None:
        losses = LOSSES[:2] if family == "gaussian" else LOSSES
    grid = Grid(
        strategies=_named(
            _DEFAULTS + ("joint",) * ("mir" in modes) if strategies is None else strategies
        ),
        mir_only=["joint"] if strategies is None else [],
        modes=modes,
        losses=[as_choice(loss, "loss", LOSSES) for loss in _several(losses, "losses")],
        min_sizes=[as_count(size, "a minimum size") for size in _several(min_sizes, "min_sizes")],
        epsilons=list(
            dict.fromkeys(
                None if epsilon in (None, np.inf) else Privacy(epsilon, bounds or (0, 1)).epsilon
                for epsilon in _several(epsilons, "epsilons")
            )
        ),
        bounds=bounds,
        settings=settings,
        effort=as_choice(effort, "effort", EFFORTS),
        coef=coef,
    )

    outcomes: dict[Cell, list[dict[str, Any]]] = defaultdict(list)
    steps, done = as_count(repeats, "repeats") * len(grid.min_sizes) * len(grid.strategies), 0
    for generator in as_generator(rng).spawn(repeats):
        held, train = np.split(generator.permutation(len(y)), [int(_HELD_OUT * len(y))])
        X, held_X = features(train, held)
        for results in Trial(grid, Split(X, y[train], held_X, y[held]), generator).run():
            for cell, figures in results:
                outcomes[cell].append(figures)
            done += 1
            if progress is not None:
                progress(done / steps)
    return Comparison.of(outcomes, family, len(y), repeats, title)


def _several(values: Any, name: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    distinct = list(dict.fromkeys(values))
    if not distinct:
        raise InputError(f"{name} is empty. Give at least one.")
    return distinct


def _named(strategies: Any) -> dict[str, Strategy]:
    named: dict[str, Strategy] = {}
    for key in _several(strategies, "strategies"):
        strategy = strategies[key] if isinstance(strategies, Mapping) else key
        name = key if isinstance(key, str) else getattr(key, "__name__", "function")
        if callable(strategy):
            parameters(strategy)
        else:
            as_choice(strategy, "strategy", (*STRATEGIES, PRIORBOOST))
        named[f"{name} {len(named) + 1}" if name in named else name] = strategy
    return named
