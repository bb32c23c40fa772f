"""Features for trees: one column for each number or category, with its gaps left open."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._columns.kinds import Category, Unseen
from fastagg._columns.vectors import Vector
from fastagg._design.lists import list_lengths
from fastagg._utils.names import find_column
from fastagg._utils.threads import map_columns
from fastagg._utils.types import FloatArray


def raw_matrix(encoder: Encoder, batch: Batch, unseen: Unseen) -> FloatArray:
    """An unknown level is a gap. A gap in a number that had none in training takes the mean."""
    X, edges = np.empty((len(batch.table), len(encoder.raw_names))), _raw_edges(encoder)

    def fill(number: int) -> None:
        column, place = encoder.columns[number], edges[number]
        name = find_column(column.column, batch.table.column_names, "the model")
        if isinstance(column, Category):
            codes = column.codes(batch, name, unseen)
            X[:, place] = np.where(codes < 0, np.nan, codes)
        elif isinstance(column, Vector):
            block = X[:, place : edges[number + 1]].T
            replace(column, missing_share=0.0).encode(batch, name, block, unseen)
            if column.missing_share > 0:
                block[:, list_lengths(column.lists(batch, name).column) == 0] = np.nan
        else:
            column.encode(batch, name, features := np.empty((column.width, len(X))), unseen)
            has_flag = column.width == 2
            X[:, place] = np.where(features[1], np.nan, features[0]) if has_flag else features[0]

    map_columns(fill, range(len(encoder.columns)), len(X))
    return X


def category_places(encoder: Encoder) -> list[int]:
    places = zip(_raw_edges(encoder), encoder.columns, strict=False)
    return [place for place, each in places if isinstance(each, Category)]


def _raw_edges(encoder: Encoder) -> list[int]:
    widths = (len(each.means) if isinstance(each, Vector) else 1 for each in encoder.columns)
    return [0, *accumulate(widths)]
