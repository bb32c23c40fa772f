"""LightGBM's boosters, kept as their text."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastagg._design.blocks import Blocks, Features
from fastagg._models.trees.text import Checked, checked
from fastagg._utils.errors import InputError, needs_extra, printable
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


def gap_fills(matrix: Any, categories: Sequence[int]) -> list[float | None]:
    """`Ensemble.fills` for the trees of this `tree_matrix`."""
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.array(matrix.mean(axis=0)).ravel()
    means[list(categories)] = np.nan
    return [mean if math.isfinite(mean) else None for mean in means.tolist()]


def checksum(texts: list[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()


@dataclass(frozen=True)
class Ensemble:
    texts: list[str]
    sha256: str
    """The digest of `texts`, to find damage that leaves them well formed."""
    importances: list[float]
    """Each feature's share of the gain of all splits."""
    held_out_score: float | None
    linear_score: float | None
    fills: list[float | None] | None = None
    """The mean of each number that had no gap in training. LightGBM would take its gaps for 0."""

    def __post_init__(self) -> None:
        if not self.texts or checksum(self.texts) != self.sha256:
            raise ValueError("its trees have changed")
        widths = {each.n_features for each in self._checked} | {len(self.importances)}
        widths |= set() if self.fills is None else {len(self.fills)}
        if len(widths) > 1 or len({each.n_outputs for each in self._checked}) > 1:
            raise ValueError("its parts do not agree")

    @cached_property
    def _checked(self) -> list[Checked]:
        return [checked(text) for text in self.texts]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's raw score: (), or (n_classes,)."""
        return (count,) if (count := self._checked[0].n_outputs) > 1 else ()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def new_boosters(self) -> list[Any]:
        lightgbm = import_lightgbm()
        try:
            return [lightgbm.Booster(model_str=each.text) for each in self._checked]
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise InputError(
                f"the model's trees are damaged ({printable(str(error).strip())[:150]}). "
                "Fit and save the model again."
            ) from error

    _boosters = cached_property(new_boosters)

    def scores(self, X: Features) -> FloatArray:
        """The boosters' mean raw score. The threads are ours: OpenMP's hang after a fork."""
        boosters = self._boosters
        fills = None if self.fills is None else np.array(self.fills, np.float64)

        def of_rows(rows: slice) -> FloatArray:
            matrix = tree_matrix(X[rows])
            if fills is not None and isinstance(matrix, np.ndarray):
                matrix = np.where(np.isnan(matrix), fills, matrix)
            return np.mean(
                [b.predict(matrix, raw_score=True, num_threads=1) for b in boosters], axis=0
            )

        found = parallel_map(of_rows, chunks(len(X), 2048), available_cores())
        return np.concatenate(found or [np.empty((0, *self.shape))])
