"""The names that options take. The command line reads them without loading any numerics."""

from typing import NamedTuple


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
    is_adaptive: bool = False
    """Whether it makes bags and releases their labels by turns, which `make_bags` cannot."""

    @property
    def sees_labels(self) -> bool:
        return "y" in self.reads or self.is_adaptive

    @property
    def sorts_labels(self) -> bool:
        return self.reads == "y"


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
PRIORBOOST = "priorboost"
RELEASE_STRATEGIES = STRATEGIES | {
    PRIORBOOST: Strategy("", "X", by_partition=_ALONE, is_adaptive=True)
}

EFFORTS = ("fast", "normal", "thorough")
MODES = ("llp", "mir")
LOSSES = ("instance", "bag", "aggregate")
FAMILIES = ("gaussian", "binomial", "poisson")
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


def traits(strategy: str) -> Strategy:
    """Bags that were made elsewhere have none."""
    return RELEASE_STRATEGIES.get(strategy, Strategy("", ""))


def sorts_labels(strategy: str) -> bool:
    return traits(strategy).sorts_labels


def asks_for_exact_labels(strategy: str, min_size: int) -> bool:
    """Whether choosing these bags is consent to labels that can be read off."""
    return min_size == 1 or "y" in traits(strategy).reads
