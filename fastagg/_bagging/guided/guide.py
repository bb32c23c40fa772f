"""The guide: whether a model of the released labels is worth following, and its distances."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastagg._bagging.guided.terms import MOST_BINS, Binning, Bins, Term, fitted_terms
from fastagg._bagging.kmeans.points import aligned
from fastagg._bagging.kmeans.strategies import cluster
from fastagg._bagging.mixed.whitened import mixed_bags
from fastagg._bagging.request import Request
from fastagg._bagging.stages import Stage
from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features, n_columns
from fastagg._design.directions import SAMPLE_ROWS, Directions
from fastagg._design.whitening import Space
from fastagg._utils.threads import parallel_map, row_chunks
from fastagg._utils.types import FloatArray, IndexArray, Matrix, SingleArray

_ALL_BINS = 600  # The columns share these, which bounds the time of a fit.
_FEWEST_BAGS, _FEWEST_BINS = 20, 3
_TO_FOLLOW, _TO_TRY = (0.2, 0.3), (0.0, 0.2)
"""Two shares that a guide must reach: of a linear fit's error on held-out bags that it removes, and
of its own variance that default bags hide. The short second stage is a trial, and needs less.
"""
_MOST_DIRECTIONS = 64
_NEGLIGIBLE = 0.005
"""A term or a direction with this share of the strongest one's variance is left out."""


class _Columns(NamedTuple):
    """The numbers and then the categories of some features, and where each begins among those."""

    numbers: Matrix
    codes: Matrix
    places: list[int]

    @classmethod
    def of(cls, X: Features) -> "_Columns":
        if isinstance(X, Blocks) and X.sparse is None:
            return cls(X.numbers, X.codes, [*X.places.tolist(), *X.firsts.tolist()])
        numbers = X.toarray() if isinstance(X, Blocks) else X
        return cls(numbers, np.empty((len(X), 0)), list(range(X.shape[1])))

    def binnings(self, most: int) -> list[Binning]:
        numbers = [Binning.of(values, False, most) for values in self.numbers.T]
        return numbers + [Binning.of(codes, True, most) for codes in self.codes.T]

    def bins(self, binnings: list[Binning], wanted: Iterable[int] | None = None) -> Bins:
        columns = [*self.numbers.T, *self.codes.T]
        wanted = range(len(columns)) if wanted is None else wanted
        return {column: binnings[column].edges.searchsorted(columns[column]) for column in wanted}


@dataclass(frozen=True)
class Guide:
    """A row's point is the sum of the `terms` there, and of its numbers times `linear`."""

    binnings: list[Binning]
    terms: list[Term]
    origin: FloatArray
    linear: FloatArray
    favoured: dict[int, float]
    """Each column's share of the model's variance, by its place among the features."""
    keeps_levels: bool
    """Whether the categories are left to the default method, which keeps every level apart."""

    @classmethod
    def of(
        cls,
        request: Request,
        stages: Sequence[Stage],
        rows: IndexArray,
        usual: IndexArray,
        is_large: bool,
    ) -> "Guide | None":
        """From what has gone out, or None if default bags will do as well.

        `usual` are the default bags of some `rows`. A table that `is_large` has enough bags to keep
        its levels apart as well.
        """
        X, labels = request.X, np.concatenate([stage.labels for stage in stages])
        labels, most = labels / (np.abs(labels).max() or 1.0), _ALL_BINS // max(n_columns(X), 1)
        if len(labels) < _FEWEST_BAGS or labels.std() < 1e-12 or most < _FEWEST_BINS:
            return None
        sample = _Columns.of(X[request.rng.choice(len(X), min(len(X), SAMPLE_ROWS), False)])
        binnings = sample.binnings(min(most, MOST_BINS))
        firsts = np.cumsum([0, *(stage.bags.n_bags for stage in stages)])
        terms, gain = fitted_terms(
            binnings,
            _Columns.of(X[np.concatenate([stage.rows for stage in stages])]).bins(binnings),
            np.concatenate([at + its.bags.ids for at, its in zip(firsts, stages, strict=False)]),
            (labels - labels.mean()) / labels.std(),
        )
        bins = _Columns.of(X[rows]).bins(binnings)
        hidden = _hidden_share(np.ravel(sum(term.at(bins) for term in terms)), usual)
        least_gain, least_hidden = _TO_FOLLOW if stages[1:] else _TO_TRY
        # The priors' scales were fitted to the bags that are left out too, which flatters the gain.
        luck = max(len(labels) ** -0.5, 0.5 * len(binnings) / len(labels))
        if gain <= least_gain + luck or hidden < least_hidden:
            return None
        if is_large and not sample.numbers.size:
            return None
        return cls._following(
            terms, binnings, sample, request.n_embedded, is_large and sample.codes.size > 0
        )

    @classmethod
    def _following(
        cls,
        fitted: list[Term],
        binnings: list[Binning],
        sample: _Columns,
        n_embedded: int,
        keeps_levels: bool,
    ) -> "Guide":
        """Three blocks count alike: the terms, the ranks that matter, and all features whitened.

        The points are their leading directions.
        """
        bins, n_numbers = sample.bins(binnings), sample.numbers.shape[1]
        variances, shares = [term.at(bins).var() for term in fitted], np.zeros(len(binnings))
        for term, variance in zip(fitted, variances, strict=True):
            shares[[*term.columns]] += variance
        shares /= shares.sum()
        space = Space.of(sample.numbers[:, : n_numbers - n_embedded], 1).beside(n_embedded)
        whitened = (sample.numbers - space.origin) @ space.whitener
        plain = 1 / (whitened.var(axis=0).sum() + sample.codes.shape[1])

        terms = [
            Term(term.columns, term.values / sum(variances) ** 0.5)
            for term, variance in zip(fitted, variances, strict=True)
            if variance > _NEGLIGIBLE * max(variances)
        ]
        for column, binning in enumerate(binnings):
            if (weight := shares[column] + plain * (column >= n_numbers)) > _NEGLIGIBLE * max(
                shares
            ):
                terms.append(Term((column,), binning.ranks * weight**0.5))
        terms = [term for term in terms if min(term.columns) < n_numbers or not keeps_levels]
        blocks = [whitened * plain**0.5, *(term.at(bins) for term in terms)]
        found = Directions.of(np.hstack(blocks))
        count = min(
            _MOST_DIRECTIONS, int(np.sum(found.variances > _NEGLIGIBLE * found.variances[0]))
        )
        first, *axes = np.split(found.axes[:, :count], np.cumsum([b.shape[1] for b in blocks])[:-1])
        tables: dict[tuple[int, ...], Matrix] = {}
        for term, its in zip(terms, axes, strict=True):
            tables[term.columns] = tables.get(term.columns, 0) + term.values @ its
        return cls(
            binnings,
            [Term(columns, table.astype(np.float32)) for columns, table in tables.items()],
            space.origin,
            space.whitener * plain**0.5 @ first,
            dict(zip(sample.places, shares.tolist(), strict=True)),
            keeps_levels,
        )

    def bags(self, request: Request) -> IndexArray:
        points, X = self._points(request.X, request.threads), request.X
        if not (self.keeps_levels and isinstance(X, Blocks)):
            return cluster(points, request, request.progress).ids()
        X = replace(X, numbers=points)  # type: ignore[arg-type]
        return mixed_bags(replace(request, X=X, n_embedded=points.shape[1]))

    def _points(self, X: Features, threads: int) -> SingleArray:
        points = aligned(len(X), width := self.linear.shape[1])

        def fill(rows: slice) -> None:
            columns = _Columns.of(X[rows])
            tile = ((columns.numbers - self.origin) @ self.linear).astype(np.float32)
            bins = columns.bins(self.binnings, {j for term in self.terms for j in term.columns})
            for term in self.terms:
                tile += term.at(bins)
            points[rows, :width] = tile

        parallel_map(fill, row_chunks(*points.shape), threads)
        return points


def _hidden_share(values: FloatArray, bag_of_row: IndexArray) -> float:
    """The share of their variance that lies within bags."""
    bags = Bags.from_ids(bag_of_row)
    means = np.bincount(bags.ids, values) / bags.sizes
    return float(np.var(values - means[bags.ids]) / (values.var() or 1.0))
