"""LightGBM's boosters, one for each fold, kept as their text."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastagg._design.blocks import Blocks, Features
from fastagg._utils.errors import needs_extra
from fastagg._utils.threads import available_cores, chunks, parallel_map
from fastagg._utils.types import FloatArray


def import_lightgbm() -> Any:
    with needs_extra("trees", "a model of trees"):
        import lightgbm
    return lightgbm


def tree_matrix(X: Features) -> Any:
    """X as LightGBM takes it. The codes of `Blocks` come after its numbers."""
    if not isinstance(X, Blocks):
        return np.ascontiguousarray(X, np.float64)
    if X.sparse is None:
        return np.hstack([X.numbers, np.where(X.codes < 0, np.nan, X.codes)])
    from scipy.sparse import csr_matrix

    return csr_matrix(X.sparse)


def tree_categories(X: Features) -> range:
    """The columns of `tree_matrix(X)` that hold level codes."""
    return (
        range(len(X.places), len(X.places) + len(X.firsts)) if isinstance(X, Blocks) else range(0)
    )


def checksum(texts: list[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()


@dataclass(frozen=True)
class Ensemble:
    texts: list[str]
    sha256: str
    """Of `texts`, since LightGBM may crash the process on a damaged model."""
    importances: list[float]
    """Each feature's share of the gain of all splits."""
    held_out_score: float | None
    linear_score: float | None

    def __post_init__(self) -> None:
        if not self.texts or checksum(self.texts) != self.sha256:
            raise ValueError("its trees have changed")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def new_boosters(self) -> list[Any]:
        lightgbm = import_lightgbm()
        return [lightgbm.Booster(model_str=text) for text in self.texts]

    _boosters = cached_property(new_boosters)

    def scores(self, X: Features) -> FloatArray:
        """The boosters' mean raw score. The threads are ours: OpenMP's hang after a fork."""
        boosters = self._boosters
        width = boosters[0].num_model_per_iteration()

        def of_rows(rows: slice) -> FloatArray:
            matrix = tree_matrix(X[rows])
            return np.mean(
                [b.predict(matrix, raw_score=True, num_threads=1) for b in boosters], axis=0
            )

        found = parallel_map(of_rows, chunks(len(X), 2048), available_cores())
        return np.concatenate(found or [np.empty((0, width) if width > 1 else 0)])
