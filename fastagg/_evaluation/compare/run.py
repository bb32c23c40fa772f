"""`compare`: strategies, modes, losses, sizes and budgets side by side, on held-out rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._design.blocks import Blocks, Features, require_finite_features
from fastagg._design.dense import float_rows
from fastagg._design.embedded import Embedded, as_embedded
from fastagg._evaluation.compare.report import require_report
from fastagg._evaluation.compare.result import Comparison
from fastagg._evaluation.compare.spec import CompareSpec, Comparing
from fastagg._evaluation.compare.trials import Cell, Grid, Split, Strategy, Trial
from fastagg._labels.classes import as_classes, class_codes, looks_like_classes
from fastagg._labels.privacy import Privacy
from fastagg._models.exposure import as_exposure, implied_family, of_rows
from fastagg._models.families import FAMILY, MULTINOMIAL
from fastagg._models.problem import Settings
from fastagg._utils.choices import (
    LEARNERS,
    LOSSES,
    MODES,
    RELEASE_STRATEGIES,
    own_parameters,
)
from fastagg._utils.errors import InputError
from fastagg._utils.options import Running, Saving, takes
from fastagg._utils.pairing import as_coefficients, shared_index
from fastagg._utils.storage import require_folder
from fastagg._utils.types import FeaturesLike, FloatArray, IndexArray
from fastagg._utils.validation import (
    as_choice,
    as_count,
    as_generator,
    as_vector,
    require_rows,
)

Splitter = Callable[[IndexArray, IndexArray], tuple[Features, Features, Embedded | None]]
"""From the rows to train on and the rows held out, to their features and `Split.for_bags`."""

_DEFAULTS = ("random", "labels", "kmeans", "whitened", "condition", "variance")
_HELD_OUT = 0.25


@takes(CompareSpec)
def compare(X: FeaturesLike, y: ArrayLike, spec: CompareSpec) -> Comparison:
    """Release and fit three quarters of the rows in every way, and score on the other quarter.

    Returns
    -------
    Comparison
        It comes from true labels, so it is for the owner only.

    Examples
    --------
    >>> from fastagg import make_correlated
    >>> X, y, _ = make_correlated(2000, 4, rng=0)
    >>> result = compare(X, y, min_sizes=[10], strategies=["random", "whitened"], repeats=2, rng=0)
    >>> result.table.num_rows, result.recommendation.strategy
    (4, 'whitened')
    """
    require_output(spec.saving)
    options, embedded, codes = spec.comparing, as_embedded(X), None
    features = embedded.whole()
    if options.classes is not None or looks_like_classes(y):
        classes, codes = class_codes(y, "auto" if options.classes is None else options.classes)
        options = replace(options, classes=classes)
    labels = as_vector(y if codes is None else codes, "y")
    require_rows("y", len(labels), "X", len(features))
    require_finite_features(features)
    shared_index(X=X, y=y, exposure=options.exposure)
    if options.coef is not None:
        options = replace(options, coef=as_coefficients(options.coef, "coef", X, features.shape[1]))

    def rows(some: IndexArray) -> Features:
        return features[some] if isinstance(features, Blocks) else float_rows(features, some)

    def split(train: IndexArray, held: IndexArray) -> tuple[Features, Features, Embedded | None]:
        return rows(train), rows(held), embedded[train] if embedded.embeddings else None

    return saved(compare_splits(split, labels, options, spec.running), spec.saving)


def require_output(saving: Saving) -> None:
    """Fail before the work if the report could not be written after it."""
    if saving.output is not None:
        import fastagg._evaluation.compare.plots  # noqa: F401  # It needs Matplotlib.

        require_folder(saving.output)
        if not saving.overwrite:
            require_report(saving.output)


def saved(result: Comparison, saving: Saving) -> Comparison:
    if saving.output is not None:
        result.save(saving.output, overwrite=saving.overwrite)
    return result


def compare_splits(
    features: Splitter, y: FloatArray, options: Comparing, running: Running
) -> Comparison:
    if len(y) < 8 or y.min() == y.max():
        raise InputError(
            "a comparison needs at least 8 rows, and labels that differ. Give more rows."
        )
    is_binary = bool(np.isin(y, (0, 1)).all())
    exposure = as_exposure(options.exposure, len(y))
    asked = implied_family(options.family, exposure is not None)
    family = asked or ("binomial" if is_binary else "gaussian")
    if (asked == MULTINOMIAL) != (options.classes is not None) and asked is not None:
        raise InputError(
            "`classes` go with the multinomial family, and with no exposure. Leave `family` out."
        )
    family = family if options.classes is None else MULTINOMIAL
    grid, repeats = _grid(options, family, is_binary), int(options.repeats)
    if options.classes is None and (y != np.clip(y, *FAMILY[family].limits)).any():
        raise InputError(f"some labels are outside the {family} range. Use `family=gaussian`.")

    outcomes: dict[Cell, list[dict[str, Any]]] = defaultdict(list)
    steps, done = repeats * len(grid.min_sizes) * len(grid.strategies), 0
    for generator in as_generator(running.any_seed).spawn(repeats):
        held, train = np.split(generator.permutation(len(y)), [int(_HELD_OUT * len(y))])
        X, held_X, for_bags = features(train, held)
        exposures = of_rows(exposure, train), of_rows(exposure, held)
        split = Split(X, y[train], held_X, y[held], *exposures)._replace(for_bags=for_bags)
        for results in Trial(grid, split, generator).run():
            for cell, figures in results:
                outcomes[cell].append(figures)
            done += 1
            if running.progress is not None:
                running.progress(done / steps)
    return Comparison._of(outcomes, family, len(y), repeats, options.title)


def _grid(options: Comparing, family: str, is_binary: bool) -> Grid:
    modes = [as_choice(mode, "mode", MODES) for mode in _several(options.modes, "modes")]
    losses, strategies = options.losses, options.strategies
    if losses is None:
        losses = LOSSES[:2] if family == "gaussian" else LOSSES
    if strategies is None:
        strategies = (
            (*_DEFAULTS, "joint") if "mir" in modes and options.classes is None else _DEFAULTS
        )
    epsilons = (
        None if epsilon in (None, np.inf) else Privacy(epsilon, options.bounds or (0, 1)).epsilon
        for epsilon in _several(options.epsilons, "epsilons")
    )
    learners = _several("linear" if options.learners is None else options.learners, "learners")
    # A parameter error is that of the closed forms, which the paper is about.
    alpha = 0.0 if options.alpha is None and options.coef is not None else options.alpha
    return Grid(
        settings=Settings(family=family, alpha=alpha, intercept=options.intercept, weights="auto"),
        learners=[as_choice(name, "learner", LEARNERS) for name in learners],
        strategies=_named(strategies),
        mir_only=["joint"] if options.strategies is None else [],
        modes=modes,
        losses=[as_choice(loss, "loss", LOSSES) for loss in _several(losses, "losses")],
        min_sizes=[as_count(k, "min_sizes") for k in _several(options.min_sizes, "min_sizes")],
        epsilons=list(dict.fromkeys(epsilons)),
        bounds=options.bounds,
        binary=is_binary and (options.bounds is None or np.array_equal(options.bounds, (0, 1))),
        classes=None if options.classes is None else as_classes(options.classes),
        effort=options.effort,
        coef=None if options.coef is None else as_vector(options.coef, "coef"),
    )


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
            own_parameters(strategy)
        else:
            as_choice(strategy, "strategy", RELEASE_STRATEGIES)
        named[f"{name} {len(named) + 1}" if name in named else name] = strategy
    return named
