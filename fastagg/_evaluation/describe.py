"""How good some bags are, by the measures that the strategies aim at."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bagging.spectral.eigenvalues import Spectrum
from fastagg._bags import Bags, as_bags
from fastagg._design.block_design import Squares
from fastagg._design.blocks import Blocks, as_features
from fastagg._design.dense import float_rows
from fastagg._design.matrix import Dense
from fastagg._design.whitening import Space
from fastagg._labels.aggregation import bag_means
from fastagg._utils.docstrings import documented
from fastagg._utils.html import Displayed
from fastagg._utils.pairing import shared_index
from fastagg._utils.threads import available_cores, row_chunks
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FeaturesLike, FloatArray, IndexArray
from fastagg._utils.validation import as_vector, require_rows


@dataclass(frozen=True, eq=False)
class BagReport(Displayed):
    """The result of `describe_bags`. Figures for X or y are None if that was not given.

    Parameters
    ----------
    sizes : ndarray
        Each bag's number of rows.
    feature_cost, feature_share : float or None
        The features' sum of squares within bags, and its share of their total.
    eigenvalues : ndarray or None
        Of the size-weighted covariance of the centroids in X's span, largest first. A sparse X of
        over 500 columns has none.
    condition_number : float or None
        The largest over the least. It is infinite if the bags do not span X.
    label_cost, label_share : float or None
        The labels' sum of squares within bags, and its share of their total.
    """

    sizes: IndexArray
    feature_cost: float | None = None
    feature_share: float | None = None
    eigenvalues: FloatArray | None = None
    condition_number: float | None = None
    label_cost: float | None = None
    label_share: float | None = None

    def __str__(self) -> str:
        lines = [f"{len(self.sizes):,} bags of {self.sizes.min():,} to {self.sizes.max():,} rows"]
        if self.feature_cost is not None:
            lines.append(
                f"features within bags: {self.feature_cost:.6g} ({self.feature_share:.2%})"
            )
        if self.condition_number is not None:
            lines.append(f"condition number of the centroids: {self.condition_number:.4g}")
        if self.label_cost is not None:
            lines.append(f"labels within bags: {self.label_cost:.6g} ({self.label_share:.2%})")
        return "\n".join(lines)


@documented
def describe_bags(
    bags: Bags, X: FeaturesLike | None = None, y: ArrayLike | None = None
) -> BagReport:
    """Measure any bags by what the strategies aim at.

    Returns
    -------
    BagReport
        Sizes, costs within bags, and the spectrum of the centroids.

    Examples
    --------
    >>> describe_bags(Bags.from_ids([0, 0, 1, 1]), y=[1, 3, 7, 7]).label_cost
    2.0
    """
    report = BagReport(as_bags(bags).sizes)
    shared_index(bags=bags, X=X, y=y)
    if X is not None:
        report = _with_features(bags, X)
    if y is None:
        return report
    labels = as_vector(y, "y")
    require_rows("y", len(labels), "bags", len(bags.ids))
    cost = float(np.sum((labels - bag_means(labels, bags)[bags.ids]) ** 2))
    share = cost / (float(labels.var()) * len(labels) or 1.0)
    return replace(report, label_cost=cost, label_share=share)


def _with_features(bags: Bags, X: FeaturesLike) -> BagReport:
    features, threads = as_features(X), available_cores()
    require_rows("X", len(features), "bags", len(bags.ids))
    if isinstance(features, Blocks) and features.width > thresholds().most_eigenvalues:
        return _without_spectrum(bags, features)
    space = Space.of(features, threads)
    centroids = Dense(features, threads).bag_sums(space.origin, 1 / bags.sizes, bags)
    cost = sum(
        float(np.sum((float_rows(features, rows) - space.origin - centroids[bags.ids[rows]]) ** 2))
        for rows in row_chunks(*features.shape)
    )
    if not space.rank:
        return BagReport(bags.sizes, cost, 0.0, np.empty(0), 1.0)
    shares = bags.sizes / len(features)
    whitened = (centroids - shares @ centroids) @ space.whitener
    covariance = (whitened.T * shares) @ whitened
    values = Spectrum.of(covariance, space.spreads).values
    values[len(values) - np.count_nonzero(np.linalg.eigvalsh(covariance) < 1e-12) :] = 0.0
    condition = float(values[0] / values[-1]) if values[-1] else np.inf
    total = len(features) * float(space.spreads @ space.spreads)
    return BagReport(bags.sizes, cost, cost / total, values, condition)


def _without_spectrum(bags: Bags, X: Blocks) -> BagReport:
    X, ones = X[bags._order], np.ones(len(X))
    origin = np.zeros(X.width)
    origin[X.places] = X.numbers.mean(axis=0)

    def sum_of_squares(bounds: IndexArray) -> float:
        """The rows' sum of squares, once each is moved to the mean of its run."""
        squares = Squares(X.centred(origin), diagonal=True)
        squares.add(bounds, ones, 1 / np.diff(bounds))
        return float(squares.total[0, : X.width].sum())

    runs = np.arange(len(X) + 1), bags._bounds, np.array([0, len(X)])
    of_rows, of_bags, of_mean = map(sum_of_squares, runs)
    return BagReport(
        bags.sizes, of_rows - of_bags, (of_rows - of_bags) / (of_rows - of_mean or 1.0)
    )
