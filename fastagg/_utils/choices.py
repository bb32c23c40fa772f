"""The names that options take. The command line reads them without loading any numerics."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from fastagg._utils.errors import InputError


class Strategy(NamedTuple):
    function: str
    """Where to find the function from a `Request` to each row's bag, in `fastagg._bagging`."""
    reads: str
    """Which of X and y it reads."""
    options: tuple[str, ...] = ()
    cut_by: str = ""
    """What parts a large table: "y", "X", "whitened" X, its "least axis", or else chance."""
    by_partition: str = ""
    """What it then does, if that is less than it does in memory."""
    is_exact: bool = False
    """Whether it is better off with the whole label column than with partitions."""
    is_staged: bool = False
    """Whether it makes bags and releases their labels by turns, which `make_bags` cannot."""
    follows_labels: bool = False
    """Whether it then sorts rows by their predicted labels."""
    has_pilot: bool = False
    """Whether it then learns from a large table's first partition how to bag the others."""
    is_own: bool = False
    """Whether it is a user's function."""

    @property
    def sees_labels(self) -> bool:
        return "y" in self.reads or self.follows_labels

    @property
    def sorts_labels(self) -> bool:
        return self.cut_by == "y"


_RANGES = "is exact within each of {} ranges of values, and not across their edges"
_ALONE = "works on each of {} random partitions alone, so its promises hold for each of them"

STRATEGIES = {
    "random": Strategy("sorted:random_bags", ""),
    "labels": Strategy("sorted:label_bags", "y", (), "y", _RANGES, is_exact=True),
    "superbags": Strategy("sorted:superbags", "y", cut_by="y"),
    "projection": Strategy("sorted:projection_bags", "X", ("direction",), "least axis", _RANGES),
    "kmeans": Strategy("kmeans.strategies:kmeans_bags", "X", cut_by="X"),
    "whitened": Strategy("kmeans.strategies:whitened_bags", "X", cut_by="whitened"),
    "condition": Strategy("spectral.strategies:condition_bags", "X", by_partition=_ALONE),
    "variance": Strategy("spectral.strategies:variance_bags", "X", by_partition=_ALONE),
    "joint": Strategy("joint:joint_bags", "Xy", ("label_weight",), by_partition=_ALONE),
}
GIVEN = "given"
"""The strategy of bags that were fixed elsewhere."""
OWN = "own"
"""The strategy's name when bags come from a user's function."""
GUIDED, PRIORBOOST = "guided", "priorboost"
RELEASE_STRATEGIES = STRATEGIES | {
    GUIDED: Strategy("", "X", cut_by="whitened", is_staged=True, has_pilot=True),
    PRIORBOOST: Strategy("", "X", (), "", _ALONE, is_staged=True, follows_labels=True),
}

EFFORTS = ("fast", "normal", "thorough")
MODES = ("llp", "mir")
LOSSES = ("instance", "bag", "aggregate")
FAMILIES = ("gaussian", "binomial", "poisson", "tweedie")
LEARNERS = ("linear", "trees")
WEIGHTS = ("auto", "equal", "size")
SMALL_GROUPS = ("error", "drop", "pool", "hold")
CONSENTS = EXACT_LABELS, REPEATED_PERSONS, NEW_LABEL = (
    "exact-labels",
    "repeated-persons",
    "new-label",
)
DATE_ORDERS = ("dmy", "mdy")
GENERATORS = ("isotropic", "independent", "correlated")


def traits(strategy: str | Callable[..., Any]) -> Strategy:
    """A user's function has the traits of what it takes. Bags made elsewhere have none."""
    if not callable(strategy):
        return RELEASE_STRATEGIES.get(strategy, Strategy("", ""))
    reads = "".join(name for name in "Xy" if name in own_parameters(strategy))
    return Strategy("", reads, by_partition=_ALONE, is_own=True)


def own_parameters(function: Callable[..., Any]) -> list[str]:
    """Which of X, y, min_size and rng a user's strategy takes. It may require no others."""
    offered, found = ("X", "y", "min_size", "rng"), inspect.signature(function).parameters
    for name, each in found.items():
        is_open = each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if each.default is each.empty and not is_open and name not in offered:
            raise InputError(
                f"a strategy function cannot be given {name!r}. Name its parameters from "
                "X, y, min_size and rng."
            )
    return [name for name in found if name in offered]


def sorts_labels(strategy: str) -> bool:
    return traits(strategy).sorts_labels


def asks_for_exact_labels(strategy: str, min_size: int) -> bool:
    """Whether choosing these bags is consent to labels that can be read off."""
    return min_size == 1 or "y" in traits(strategy).reads
