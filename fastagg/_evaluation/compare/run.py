"""`compare`: strategies, modes, losses, sizes and budgets side by side, on held-out rows."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fastagg._design.blocks import Blocks, Features, require_finite_features
from fastagg._design.dense import float_rows
from fastagg._design.embedded import Embedded, as_embedded
from fastagg._evaluation.compare.advice import Adviser, Recipe
from fastagg._evaluation.compare.formats import checked_suffix
from fastagg._evaluation.compare.grid import Cell, Grid
from fastagg._evaluation.compare.result import Comparison, tidy
from fastagg._evaluation.compare.spec import CompareSpec, Comparing
from fastagg._evaluation.compare.trials import Figures, Split, Trial
from fastagg._labels.classes import class_codes, looks_like_classes
from fastagg._models.exposure import as_exposure, of_rows
from fastagg._utils.choices import traits
from fastagg._utils.errors import InputError, counted
from fastagg._utils.options import Running, Saving, takes
from fastagg._utils.pairing import as_coefficients, shared_index
from fastagg._utils.types import FeaturesLike, FloatArray, IndexArray
from fastagg._utils.validation import as_generator, as_vector, require_rows

Splitter = Callable[[IndexArray, IndexArray], tuple[Features, Features, Embedded | None]]
"""From the rows to train on and the rows held out, to the features of each. If there are
embeddings, it also gives the training features as strategies take them."""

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

    return saved(compare_splits(split, labels, options, spec.running, _recipe), spec.saving)


def require_output(saving: Saving) -> None:
    """Fail before the work if the result could not be written after it."""
    if saving.output is not None:
        checked_suffix(saving.output, saving.overwrite)


def saved(result: Comparison, saving: Saving) -> Comparison:
    if saving.output is not None:
        result.save(saving.output, overwrite=saving.overwrite)
    return result


def compare_splits(
    features: Splitter, y: FloatArray, options: Comparing, running: Running, recipe: Recipe
) -> Comparison:
    if len(y) < 8 or y.min() == y.max():
        raise InputError(
            "a comparison needs at least 8 rows, and labels that differ. Give more rows."
        )
    exposure = as_exposure(options.exposure, len(y))
    grid, repeats = Grid.of(options, y), int(options.repeats)
    steps = [grid.releases(name, size) for size in grid.min_sizes for name in grid.strategies]
    steps += filter(None, [grid.releases_without_bags()])
    runs: dict[Cell, list[Figures]] = defaultdict(list)
    for repeat, rng in enumerate(as_generator(running.any_seed).spawn(repeats)):
        held, train = np.split(rng.permutation(len(y)), [int(_HELD_OUT * len(y))])
        X, held_X, embedded = features(train, held)
        exposures = of_rows(exposure, train), of_rows(exposure, held)
        for_bags = X if embedded is None else embedded
        trial = Trial(grid, Split(X, y[train], held_X, y[held], *exposures, for_bags), rng)
        for step, releases in enumerate(steps, 1):
            for cell, figures in trial.run(releases):
                runs[cell].append(figures)
            if running.progress is not None:
                running.progress((repeat + step / len(steps)) / repeats)

    recommendation, advice = Adviser(trial, runs, recipe, options.learners is None).advise()
    rows, each_run = tidy(runs, grid.metric.name)
    family = grid.settings.family
    heading = f"{len(y):,} rows, {family} model, {counted(repeats, 'random split')}"
    return Comparison(
        rows=rows,
        runs=each_run,
        recommendation=recommendation,
        advice=[*advice, *_about_noise(grid, options.bounds is not None)],
        family=family,
        metric=grid.metric.name,
        heading=f"{options.title}: {heading}" if options.title else heading,
        bounds=None if grid.privacy is None or grid.label.classes else grid.privacy.bounds,
    )


def _about_noise(grid: Grid, has_bounds: bool) -> list[str]:
    if (privacy := grid.privacy) is None:
        return []
    said = [f"Every epsilon goes with delta = {privacy.delta:g}."] if privacy.delta else []
    if grid.label.classes:
        return said
    bounds = "The noise is for labels within the bounds {:.15g} and {:.15g}.".format(
        *privacy.bounds
    )
    if not (has_bounds or privacy.binary):
        bounds += (
            " Those were read off the labels, so for a real release choose bounds from what you "
            "know without looking."
        )
    return [*said, bounds]


def python_name(strategy: str | Callable[..., object]) -> str:
    """A strategy as it is written in a call."""
    name = getattr(strategy, "__name__", "")
    return (
        (name if name.isidentifier() else "your_function") if callable(strategy) else repr(strategy)
    )


def _recipe(grid: Grid, cell: Cell) -> str:
    """The lines of Python that release `X` and `y` with this setting."""
    strategy, privacy = grid.strategies[cell.strategy], grid.privacy_at(cell.epsilon)
    its, lines, y = traits(strategy), [], "y"
    more = "" if cell.mode == "llp" else f", mode={cell.mode!r}"
    if grid.label.classes:
        more += f", classes={list(grid.label.classes)!r}"
    if privacy is not None:
        lines.append(f"privacy = fa.{privacy!r}")
        more += ", privacy=privacy"
        if "y" in its.reads:
            lines.append("noisy = fa.privatize(y, privacy)")
            y = "noisy"
    if its.is_staged:
        lines.append(f"release = fa.{strategy}(X, y, min_size={cell.min_size}{more})")
    else:
        read = f"X, {y}" if "y" in its.reads else "X"
        how = f"min_size={cell.min_size}, strategy={python_name(strategy)}"
        lines += [f"bags = fa.make_bags({read}, {how})", f"release = fa.release({y}, bags{more})"]
    return "\n".join(lines)
