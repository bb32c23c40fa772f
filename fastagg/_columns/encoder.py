"""The one map from columns to features, which is saved with a model."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from fastagg._bags.orders import inverse
from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.frames import Batch
from fastagg._columns.kinds import Category, Column, Quantity, Unseen
from fastagg._columns.numerals import Spelling
from fastagg._columns.vectors import VECTOR, Vector
from fastagg._design.blocks import Blocks, Features
from fastagg._design.embedded import Embedded
from fastagg._design.novelty import report_novelty
from fastagg._kernels.columns import scatter
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import find_column
from fastagg._utils.threads import available_cores, chunks, map_columns, parallel_map, row_chunks
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray

_MOST_SPARE_FLAGS = 8
_BAND_COLUMNS = 24
_MOST_THREADS = 4  # Each holds a task's cells, and they all share Python's lock.


@dataclass(frozen=True)
class Encoder:
    """Features are in the columns' own units. Dividing by `units` standardises the numbers."""

    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def units(self) -> FloatArray:
        return np.concatenate([np.empty(0), *(column.units for column in self.columns)])

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def deviations(self) -> FloatArray:
        """About each feature's standard deviation in training."""
        found = (
            np.sqrt(each.shares[1:]) if isinstance(each, Category) else each.units
            for each in self.columns
        )
        return np.concatenate([np.empty(0), *found])

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @property
    def vectors(self) -> list[Vector]:
        return [column for column in self.columns if isinstance(column, Vector)]

    @property
    def without_vectors(self) -> "Encoder":
        return Encoder(tuple(each for each in self.columns if not isinstance(each, Vector)))

    @property
    def sources(self) -> list[str]:
        """The column of each feature of `for_bags`, with all vectors as one at the end."""
        plain = self.without_vectors.columns
        names = [each.column for each in plain for _ in range(each.width)]
        return names + [", ".join(each.column for each in self.vectors)] * bool(self.vectors)

    @property
    def raw_names(self) -> list[str]:
        """The names of the columns of `raw_matrix`."""
        names = (
            each.raw_names if isinstance(each, Vector) else [each.column] for each in self.columns
        )
        return [name for some in names for name in some]

    @property
    def uses_codes(self) -> bool:
        """Whether its features are `Blocks`. A few flags are quicker as plain numbers."""
        return sum(category.width - 2 for category in self.categories) > _MOST_SPARE_FLAGS

    @property
    def row_width(self) -> int:
        """How many values are stored for each row."""
        flags = sum(category.width - 1 for category in self.categories)
        return self.width - flags if self.uses_codes else self.width

    @property
    def kinds(self) -> dict[str, str]:
        return {column.column: column.kind for column in self.columns}

    @property
    def spellings(self) -> dict[str, Spelling | None]:
        return {column.column: column.spelling for column in self.columns}

    def spelt_as(self, spellings: Mapping[str, Spelling]) -> "Encoder":
        """For rows that are written as the input of a release was."""
        return Encoder(
            tuple(
                replace(each, spelling=spellings.get(each.column, each.spelling))
                for each in self.columns
            )
        )

    def required(self) -> "Encoder":
        if not self.columns:
            raise InputError("no column is usable as a feature. Name some with `features=`.")
        return self

    def reading_dates(self, order: str) -> "Encoder":
        return Encoder(
            tuple(
                replace(each, kind=order) if each.kind in DATE_KINDS else each
                for each in self.columns
            )
        )

    def matrix(
        self,
        batch: Batch,
        unseen: Unseen | None = None,
        places: IndexArray | None = None,
        scaled: bool = False,
    ) -> Features:
        """The features, with row i at `places[i]`, and divided by their units if `scaled`."""
        if self.uses_codes:
            return self._blocks(batch, unseen, places, scaled)
        X = np.empty((len(batch.table), self.width))
        units = self.units if scaled else np.ones(self.width)

        def put(rows: slice, band: slice, features: FloatArray) -> None:
            if places is None and not scaled:  # A prediction need not wait for Numba to start.
                for tile in row_chunks(*features.T.shape):
                    X[rows, band][tile] = features[:, tile].T
            else:
                to = np.arange(rows.start, rows.stop) if places is None else places[rows]
                scatter(features, units[band], to, band.start, X)

        self._encode(batch, unseen, put)
        return X

    def standardised(self, table: pa.Table, places: IndexArray | None = None) -> Features:
        """Features for distances, with row i at `places[i]`. No features make one constant."""
        if not self.columns:
            return np.zeros((len(table), 1))
        return Encoder(tuple(map(_rounded, self.columns))).matrix(Batch(table), None, places, True)

    def for_bags(self, table: pa.Table, order: IndexArray | None = None) -> Embedded:
        """`standardised` for the rows in this order, but with vectors left where they are."""
        rest, places = self.without_vectors, None if order is None else inverse(order)
        lists = [each.lists(Batch(table), each.column) for each in self.vectors]
        if lists and not rest.columns:
            return Embedded(np.empty((len(table), 0), np.float32), lists, order)
        return Embedded(rest.standardised(table, places), lists, order)

    def _blocks(
        self, batch: Batch, unseen: Unseen | None, rows: IndexArray | None, scaled: bool
    ) -> Blocks:
        categories, given = self.categories, batch.table.column_names
        quantities = Encoder(tuple(each for each in self.columns if not isinstance(each, Category)))
        numbers: Any = quantities.matrix(batch, unseen, rows, scaled)
        codes = np.empty((len(numbers), len(categories)), np.int32)

        def encode(place: int) -> None:
            name = find_column(categories[place].column, given, "the model")
            codes[slice(None) if rows is None else rows, place] = categories[place].codes(
                batch, name, unseen
            )

        map_columns(encode, range(len(categories)), len(codes))
        return replace(self._layout, numbers=numbers, codes=codes)

    @cached_property
    def _layout(self) -> Blocks:
        """`Blocks` of no rows."""
        widths = np.array([column.width for column in self.columns])
        is_category = np.array([isinstance(column, Category) for column in self.columns])
        is_flag, shares = np.repeat(is_category, widths), np.zeros(self.width)
        shares[is_flag] = np.concatenate([category.shares[1:] for category in self.categories])
        places, firsts = np.flatnonzero(~is_flag), (widths.cumsum() - widths)[is_category]
        numbers, codes = np.empty((0, len(places))), np.empty((0, len(firsts)), np.int32)
        return Blocks(self.width, numbers, codes, places, firsts, widths[is_category] + 1, shares)

    def _encode(
        self, batch: Batch, unseen: Unseen | None, put: Callable[[slice, slice, FloatArray], None]
    ) -> None:
        """Hand `put` the features a block at a time, transposed, with their rows and columns.

        A task takes a band of the columns, so that it has many rows however wide the table is.
        """
        given = batch.table.column_names
        names = [find_column(name, given, "the model") for name in self.kinds]
        edges = np.cumsum([0, *(column.width for column in self.columns)]).tolist()

        def encode(columns: slice, rows: slice) -> None:
            band = slice(edges[columns.start], edges[columns.stop])
            table = batch.table.select(names[columns])[rows]
            part = Batch(table, batch.first + rows.start, batch.locate)
            features = np.empty((band.stop - band.start, len(table)))
            for column in range(columns.start, columns.stop):
                block = features[edges[column] - band.start : edges[column + 1] - band.start]
                self.columns[column].encode(part, names[column], block, unseen)
            put(rows, band, features)

        tasks = []
        for columns in chunks(len(names), _BAND_COLUMNS):
            width = edges[columns.stop] - edges[columns.start]
            # Rows of a round length would all fall on the same few sets of the cache.
            step = max(1024, thresholds().encoder_task_cells // (1 + width)) | 8
            tasks += [(columns, rows) for rows in chunks(len(batch.table), step)]
        parallel_map(lambda task: encode(*task), tasks, min(available_cores(), _MOST_THREADS))

    def batches(self, whole: Batch) -> Iterator[Batch]:
        """The same rows, in batches whose features take little memory."""
        for rows in chunks(len(whole.table), max(1, 2**22 // self.row_width)):
            yield Batch(whole.table[rows], whole.first + rows.start, whole.locate)

    def report(self, unseen: Unseen, n_rows: int) -> None:
        """Give the notice for `n_rows` encoded rows. A few may all be empty by chance."""
        absent = [each for each in self.columns if each.column not in unseen]
        new = {name: unseen[name] for name in self.kinds if unseen.get(name)}
        categories = {each.column for each in self.columns if isinstance(each, Category)}
        report_novelty(
            far=[name for name in new if name not in categories],
            empty=[each.column for each in absent if each.missing_share**n_rows < 0.01],
            unseen={name: new[name] for name in new if name in categories},
        )

    @classmethod
    def from_json(cls, columns: list[Any]) -> "Encoder":
        return cls(tuple(map(_column_from_json, msgspec.convert(columns, list[dict[str, Any]]))))


def _rounded(column: Column) -> Column:
    """Without the last digits of its moments, in which the order of the rows shows."""
    if isinstance(column, Category) or not 1e-290 < column.scale < 1e290:
        return column
    step = 2.0 ** (math.frexp(column.scale)[1] - 20)
    if isinstance(column, Vector):
        means = np.round(np.array(column.means) / step) * step
        return replace(column, means=means.tolist(), scale=round(column.scale / step) * step)
    mean, scale = (value - math.remainder(value, step) for value in (column.mean, column.scale))
    return replace(column, mean=mean, scale=scale)


def _column_from_json(fields: dict[str, Any]) -> Column:
    if fields.get("kind") == VECTOR:
        return msgspec.convert(fields, Vector)
    if fields.get("kind") in ("number", *DATE_KINDS):
        return msgspec.convert(fields, Quantity)
    category = msgspec.convert(fields, Category)
    if category.kind != "category" or len(category.levels) != len(category.shares):
        raise ValueError(f"column {quoted(category.column)} is badly described")
    return category
