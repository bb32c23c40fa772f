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
    NUMBER,
    SWITCH,
    Kind,
    Running,
    Saving,
    choice,
    group,
    option,
)
from fastagg._utils.stores import PathLike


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
        'How the bags are made. By default "random", "labels", "kmeans", "whitened", "condition", '
        '"variance" and "guided", and under MIR also "joint". In Python one may be a function, as '
        "for make_bags, and a mapping gives each a name.",
    )
    modes: str | Iterable[str] = option(
        _several("str or list of str", "llp,mir"),
        "The modes to try.",
        ("llp",),
        ["--modes", "--mode"],
    )
    losses: str | Iterable[str] | None = option(
        _several("str or list of str", "A,B"),
        'By default "instance" and "bag". Any family but the Gaussian also gets "aggregate".',
        flags=["--losses", "--loss"],
    )
    learners: Any = option(
        _several("list or dict", "linear,trees"),
        '"linear" or "trees". In Python one may be a function of X and a Release that returns an '
        'object with predict(X). By default it is "linear", and the recommendation is checked '
        "with trees if LightGBM is installed.",
    )
    metric: Callable[..., float] | None = option(
        Kind("callable"),
        "A function of the true labels and the predictions, which is higher for better ones. By "
        "default the share of the deviance that is explained, which is R² for the Gaussian family.",
    )
    epsilons: Iterable[float | None] | None = option(
        Kind("list of float", "E,E", _beside_no_noise),
        "The privacy budgets to try. None is no noise, which the command always shows too. If "
        "there are budgets, the recommendation has one of them. Noise is never seeded.",
        flags=["--epsilons", "--epsilon"],
    )
    bounds: tuple[float, float] | None = option(
        BOUNDS,
        "The lowest and highest label, for the noise. By default the labels' range, rounded "
        "outwards. For a real release, choose them without looking at the labels.",
    )
    delta: float | None = option(NUMBER._replace(metavar="D"))
    repeats: int = option(COUNT, "How many random splits to average over.", 5)
    family: str | None = option(
        FAMILY, 'By default "binomial" for a label of two values, and otherwise "gaussian".'
    )
    power: float | None = option(NUMBER._replace(metavar="P"))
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
class SavingComparison(Saving):
    output: PathLike | None = option(
        Kind("str or path-like", "OUT"),
        "Where to save the comparison: as a report (.html), as data (.csv, .json) or as a table "
        "for a paper (.md, .tex).",
        flags=["-o", "--output"],
    )


@dataclass(frozen=True, kw_only=True)
class CompareSpec:
    comparing: Comparing = group()
    saving: SavingComparison = group()
    running: Running = group(without=["memory_limit"])
