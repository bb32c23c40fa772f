"""What several benchmarks need."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import fastagg as fa
from fastagg._utils.types import FloatArray, IndexArray


def data_file(name: str) -> Path:
    if "FASTAGG_DATA" not in os.environ:
        raise SystemExit(
            "Set FASTAGG_DATA to the folder of real data sets: see docs/benchmarks.md."
        )
    return Path(os.environ["FASTAGG_DATA"], name)


def standardised(frame: pd.DataFrame) -> FloatArray:
    X = frame.to_numpy(float)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def within_share(X: FloatArray, ids: IndexArray) -> float:
    """The k-means cost, as a share of the total sum of squares."""
    return fa.describe_bags(fa.Bags.from_ids(ids), X).feature_share or 0.0


def gaussian(n_rows: int, n_columns: int) -> FloatArray:
    return np.random.default_rng(0).standard_normal((n_rows, n_columns))


def markdown(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
