"""Slow, plain solutions that share no code with fastagg, but for the loss under `ScoreLoss`."""

from fractions import Fraction

import numpy as np

from fastagg._models.losses import MeanLoss


def partitions(items, min_size):
    """Every partition of `items` into bags of at least `min_size`."""
    if not items:
        yield []
        return
    first, rest = items[0], items[1:]
    for mask in range(2 ** len(rest)):
        bag = [first, *(item for place, item in enumerate(rest) if mask >> place & 1)]
        if len(bag) >= min_size:
            others = [item for item in rest if item not in bag]
            yield from ([bag, *tail] for tail in partitions(others, min_size))


def exact_spread(values):
    values = [Fraction(float(value)) for value in values]
    return sum(value**2 for value in values) - sum(values) ** 2 / len(values)


def exact_cost(labels, ids):
    bags = {}
    for label, bag in zip(labels, ids, strict=True):
        bags.setdefault(bag, []).append(label)
    return sum(map(exact_spread, bags.values()))


def exact_optimum(labels, min_size):
    """The least cost, by dynamic programming in exact fractions."""
    sums, squares = [0], [0]
    for value in sorted(Fraction(float(label)) for label in labels):
        sums.append(sums[-1] + value)
        squares.append(squares[-1] + value**2)
    best = {0: Fraction(0)}
    for end in range(min_size, len(sums)):
        best[end] = min(
            best[start]
            + squares[end]
            - squares[start]
            - (sums[end] - sums[start]) ** 2 / (end - start)
            for start in range(max(0, end - 2 * min_size + 1), end - min_size + 1)
            if start in best
        )
    return best[len(labels)]


def centroids(X, ids):
    sums = np.stack([np.bincount(ids, column) for column in np.asarray(X, float).T], axis=1)
    return sums / np.bincount(ids)[:, None]


def within_share(X, ids):
    X = np.asarray(X, float)
    X = X - X.mean(axis=0)
    return np.sum((X - centroids(X, ids)[ids]) ** 2) / np.sum(X**2)


def spectrum(X, ids):
    """The eigenvalues of the centroids' size-weighted covariance, least first."""
    return np.linalg.eigvalsh(np.cov(centroids(X, ids)[ids], rowvar=False, bias=True))


def least_squares(X, y):
    """Coefficients, and last the intercept."""
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]


def full_r2(X, y):
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    theta = least_squares(X, y)
    return r2(y, X @ theta[:-1] + theta[-1])


def r2(y, predictions):
    return 1 - np.mean((y - predictions) ** 2) / np.var(y)


def assert_sizes(bags, n_rows, min_size):
    sizes = np.bincount(bags.ids)
    assert sizes.sum() == n_rows
    assert sizes.tolist() == bags.sizes.tolist()
    assert min_size <= sizes.min() <= sizes.max() < 2 * min_size


class ScoreLoss:
    """The loss and its derivatives in the rows' raw scores.

    With v = g′(f) / k on a bag b of k rows, its block of Fisher's matrix is `fisher[b]` v vᵀ,
    and of the Hessian `exact[b]` v vᵀ + diag(`exact_diagonal`). `bound` holds the row sums of
    Fisher's matrix: a diagonal that bounds it, as trees need.
    """

    def __init__(self, family, bags, labels, weights, scores, offset=0.0):
        scores, ids = scores + offset, bags.ids
        sizes = bags.sizes.reshape(-1, *[1] * (scores.ndim - 1))

        def by_bag(values):
            sums = np.zeros(labels.shape)
            np.add.at(sums, ids, values)
            return sums

        means, complements = (by_bag(f(scores)) / sizes for f in (family.mean, family.complement))
        outer = MeanLoss(family, labels, weights.reshape(sizes.shape), means, complements)
        self.slopes = family.mean_slope(scores) / sizes[ids]
        self.value, self.gradient = outer.value, outer.gradient[ids] * self.slopes
        self.fisher, self.exact = outer.fisher, outer.fisher * (1 + outer.excess)
        self.exact_diagonal = (outer.gradient / sizes)[ids] * family.mean_curvature(scores)
        self.bound = (outer.fisher * by_bag(self.slopes))[ids] * self.slopes
