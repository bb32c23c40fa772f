"""The names that options take. The command line reads them without loading any numerics."""

from typing import NamedTuple


class Strategy(NamedTuple):
    function: str
    """Where to find the function from a `Request` to each row's bag, in `fastagg._strategies`."""
    reads: str
    """Which of X and y it reads."""
    options: tuple[str, ...] = ()

    @property
    def sorts_labels(self) -> bool:
        return self.reads == "y"


STRATEGIES = {
    "random": Strategy("sorted.strategies:random_bags", reads=""),
    "labels": Strategy("sorted.strategies:label_bags", reads="y"),
    "superbags": Strategy("sorted.strategies:superbags", reads="y"),
    "projection": Strategy("sorted.strategies:projection_bags", reads="X", options=("direction",)),
    "kmeans": Strategy("kmeans.strategies:kmeans_bags", reads="X"),
    "whitened": Strategy("kmeans.strategies:whitened_bags", reads="X"),
    "condition": Strategy("spectral.strategies:condition_bags", reads="X"),
    "variance": Strategy("spectral.strategies:variance_bags", reads="X"),
    "joint": Strategy("joint:joint_bags", reads="Xy", options=("label_weight",)),
}
PRIORBOOST = "priorboost"
"""Not in the table, because it makes its bags and its release by turns."""

EFFORTS = ("fast", "normal", "thorough")
MODES = ("llp", "mir")
LOSSES = ("instance", "bag", "aggregate")
FAMILIES = ("gaussian", "binomial", "poisson")
WEIGHTS = ("equal", "size")
SMALL_GROUPS = ("error", "drop", "pool")
GENERATORS = ("isotropic", "independent", "correlated")


def sorts_labels(strategy: str) -> bool:
    return strategy in STRATEGIES and STRATEGIES[strategy].sorts_labels
