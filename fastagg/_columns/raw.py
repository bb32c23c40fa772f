"""Columns as trees take them: one number each, with level codes for categories and NaN for gaps."""

import numpy as np

from fastagg._columns.encoder import Category, Encoder, Unseen
from fastagg._columns.frames import Batch, find_column
from fastagg._utils.threads import map_columns
from fastagg._utils.types import FloatArray


def raw_matrix(encoder: Encoder, batch: Batch, unseen: Unseen) -> FloatArray:
    """An unknown level is a gap. A gap in a number that had none in training takes the mean."""
    X = np.empty((len(batch.table), len(encoder.columns)))

    def fill(place: int) -> None:
        column = encoder.columns[place]
        name = find_column(column.column, batch.table.column_names, "the model")
        if isinstance(column, Category):
            codes = column.codes(batch, name, unseen)
            X[:, place] = np.where(codes < 0, np.nan, codes)
        else:
            column.encode(batch, name, features := np.empty((column.width, len(X))), unseen)
            has_flag = column.width == 2
            X[:, place] = np.where(features[1], np.nan, features[0]) if has_flag else features[0]

    map_columns(fill, range(X.shape[1]), len(X))
    return X


def category_places(encoder: Encoder) -> list[int]:
    return [place for place, each in enumerate(encoder.columns) if isinstance(each, Category)]
