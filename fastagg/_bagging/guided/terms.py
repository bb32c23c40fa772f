"""A model of released bag labels that is a sum of terms, each of one column or of two.

Columns are cut into bins, and a term is a value for each bin. A bag's label is modelled as the mean
over its rows, so the fit is least squares on the bags' shares of the bins.
"""

from typing import NamedTuple

import numpy as np

from fastagg._utils.types import FloatArray, IndexArray, Matrix

MOST_BINS = 24
_SMOOTHNESS = 0.4  # Two bins' values are alike over this share of the rows.
_UPDATES = 12
_MOST_PAIRS, _STRONG_SHAPES, _PARTNER_SHAPES = 15, 12, 3

Bins = dict[int, IndexArray]
"""For some columns, the bin of each row."""


class Binning(NamedTuple):
    """One column's bins. A category's rare levels share its last one."""

    edges: Matrix
    shares: FloatArray
    ranks: FloatArray
    """(bins, any): a number's ranks, or a category's flags."""
    smooth: FloatArray
    """(bins, any): a root of the prior covariance of the bins' values, broad shapes first."""
    linear: FloatArray
    """The same for a linear model."""

    @classmethod
    def of(cls, values: Matrix, is_category: bool, most: int) -> "Binning":
        """A column with only a few more values than `most` has a bin for each."""
        distinct, counts = np.unique(values, return_counts=True)
        if is_category or len(distinct) <= most * 4 // 3:
            edges = distinct[: most * 4 // 3][:-1]
        else:
            steps = np.arange(1, most) / most * len(values)
            edges = np.unique(distinct[np.searchsorted(counts.cumsum()[:-2], steps)])
        bins = np.searchsorted(edges, values)
        shares = np.bincount(bins) / len(bins)
        if is_category:
            flags = _standardised(np.eye(len(shares)), shares)
            return cls(edges, shares, flags, flags, flags)
        places = (shares.cumsum() - shares / 2)[:, None]
        root = np.linalg.cholesky(np.exp(-np.abs(places - places.T) / _SMOOTHNESS))
        shapes, sizes, _ = np.linalg.svd(_standardised(root, shares))
        means = np.bincount(bins, values / (np.abs(values).max() or 1.0)) / np.bincount(bins)
        ranks, linear = (_standardised(each, shares) for each in (places, means[:, None]))
        return cls(edges, shares, ranks, shapes * sizes, linear)


def _standardised(basis: FloatArray, shares: FloatArray) -> FloatArray:
    """Centred, and with a total variance of 1 over the rows."""
    basis = basis - shares @ basis
    return basis / (np.sqrt(shares @ (basis**2).sum(axis=1)) or 1.0)


class Term(NamedTuple):
    columns: tuple[int, ...]
    values: Matrix
    """An axis for the bins of each of its columns, and then one for its values there."""

    def at(self, bins: Bins) -> Matrix:
        """The term's values in rows that have these bins of each column."""
        return self.values.reshape(-1, self.values.shape[-1]).take(self._cells(bins), axis=0)

    def bag_means(self, bins: Bins, ids: IndexArray) -> FloatArray:
        flat, sizes = self.values.reshape(-1, self.values.shape[-1]), np.bincount(ids)
        counts = np.bincount(ids * len(flat) + self._cells(bins), minlength=len(sizes) * len(flat))
        return counts.reshape(len(sizes), -1) @ flat / sizes[:, None]

    def _cells(self, bins: Bins) -> IndexArray:
        first, *second = (bins[column] for column in self.columns)
        return first * self.values.shape[1] + second[0] if second else first


def fitted_terms(
    binnings: list[Binning], bins: Bins, ids: IndexArray, y: FloatArray
) -> tuple[list[Term], float]:
    """The terms for standardised `y`, and the share of a linear fit's error that they remove.

    The strongest column is also paired with others, as the hour acts differently on working days.
    """

    def fit(bases: list[Term]) -> tuple[list[Term], float]:
        coefs, error = _evidence_fit([basis.bag_means(bins, ids) for basis in bases], y)
        pairs = zip(bases, coefs, strict=True)
        return [Term(each.columns, each.values @ coef[:, None]) for each, coef in pairs], error

    linear_error = fit([Term((j,), each.linear) for j, each in enumerate(binnings)])[1]
    singles = [Term((j,), each.smooth) for j, each in enumerate(binnings)]
    alone = fit(singles)
    strongest, *others = np.argsort([-term.at(bins).var() for term in alone[0]]).tolist()
    pairs = [_pair(binnings, strongest, other) for other in others[:_MOST_PAIRS]]
    terms, error = min(alone, fit(singles + pairs), key=lambda found: found[1])
    return terms, 1 - error / (linear_error or 1.0)


def _pair(binnings: list[Binning], strong: int, partner: int) -> Term:
    first, second = binnings[strong], binnings[partner]
    basis: Matrix = np.kron(first.smooth[:, :_STRONG_SHAPES], second.smooth[:, :_PARTNER_SHAPES])
    shares = np.outer(first.shares, second.shares)
    return Term((strong, partner), _standardised(basis, shares.ravel()).reshape(*shares.shape, -1))


def _evidence_fit(bases: list[FloatArray], y: FloatArray) -> tuple[list[FloatArray], float]:
    """Ridge with a prior scale for each basis, by MacKay's updates of the evidence.

    Returns each basis's coefficients, and the mean squared error of a bag that is left out.
    """
    Z, widths = np.hstack(bases), [each.shape[1] for each in bases]
    Z, owner = Z - Z.mean(axis=0), np.repeat(np.arange(len(bases)), widths)
    gram, moments = Z.T @ Z, Z.T @ y
    priors, noise = np.full(len(bases), 0.5 / len(bases)), 0.5
    for _ in range(_UPDATES):
        roots = np.sqrt(priors[owner] / noise)
        inverse = np.linalg.inv(gram * np.outer(roots, roots) + np.eye(len(owner)))
        coef, used = roots * (inverse @ (roots * moments)), 1 - inverse.diagonal()
        residuals = y - Z @ coef
        priors = np.bincount(owner, coef**2) / np.maximum(np.bincount(owner, used), 1e-9)
        priors = np.clip(priors, 1e-8, 1e4)
        noise = max(residuals @ residuals / max(len(y) - 1 - used.sum(), 1), 1e-4)
    leverages = np.sum((Z * roots @ inverse) * (Z * roots), axis=1) + 1 / len(y)
    error = np.mean((residuals / np.maximum(1 - leverages, 1e-6)) ** 2)
    return np.split(coef, np.cumsum(widths)[:-1]), float(error)
