"""The options of a comparison."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fastagg._utils.choices import EFFORTS
from fastagg._utils.options import (
    ALPHA,
    BOUNDS,
    COUNT,
    FAMILY,
    SWITCH,
    Kind,
    Running,
    Saving,
    choice,
    group,
    option,
)


def _several(described: str, metavar: str, parse: Callable[[str], Any] = str) -> Kind:
    return Kind(described, metavar, lambda text: [parse(each.strip()) for each in text.split(",")])


def _beside_no_noise(text: str) -> list[float | None]:
    return [None, *map(float, text.replace("none", "inf").split(","))]


@dataclass(frozen=True, kw_only=True)
class Comparing:
    min_sizes: int | Iterable[int] = option(
        _several("int or list of int", "10,50", int),
        "The bag sizes to try.",
        (10, 50),
        ["-k", "--min-sizes"],
    )
    strategies: Any = option(
        _several("list or dict", "A,B"),
        'By default the main built-in ones, with "joint" under MIR. "priorboost" is one too. In '
        "Python it may be a function of any of X, y, min_size and rng, by name, that returns a bag "
        "id for each row or Bags; a mapping gives each a name.",
    )
    modes: str | Iterable[str] = option(
        _several("str or list of str", "llp,mir"),
        "The modes to try.",
        ("llp",),
        ["--modes", "--mode"],
    )
    losses: str | Iterable[str] | None = option(
        _several("str or list of str", "A,B"),
        'By default "instance" and "bag", and for a GLM also "aggregate", which only then differs.',
        flags=["--losses", "--loss"],
    )
    learners: str | Iterable[str] | None = option(
        _several("str or list of str", "linear,trees"),
        'Of "linear" and "trees", each set against itself on all labels.',
    )
    epsilons: Iterable[float | None] | None = option(
        Kind("list of float", "E,E", _beside_no_noise),
        "The privacy budgets to try. None is no noise, which the command always tries too. Noise "
        "is never seeded.",
        flags=["--epsilons", "--epsilon"],
    )
    bounds: tuple[float, float] | None = option(
        BOUNDS,
        "For privacy. By default the training labels' range, which a real release must not use. "
        "Labels of 0 and 1 get the smaller noise that is made for them.",
    )
    repeats: int = option(COUNT, "How many random splits to average over.", 5)
    family: str | None = option(
        FAMILY, 'By default "binomial" for a label of two values, and otherwise "gaussian".'
    )
    classes: Any = option(
        Kind('list or "auto"'), "For labels that are classes. Text of over two values needs none."
    )
    exposure: Any = option(
        Kind("array_like or str", "COL"),
        "For counts, each row's time at risk, or for a table that column.",
    )
    coef: Any = option(
        Kind("array_like of shape (n_features,)"),
        "The true coefficients, if they are known, for the parameter error.",
    )
    alpha: float | str | None = option(ALPHA)
    intercept: bool = option(SWITCH, default=True)
    effort: str = option(choice(EFFORTS), default="normal")
    title: str = option(Kind("str"), "Heads the result.", "")


@dataclass(frozen=True, kw_only=True)
class CompareSpec:
    comparing: Comparing = group()
    saving: Saving = group()
    running: Running = group(without=["memory_limit"])
