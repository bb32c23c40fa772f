"""A fitted model: prediction, summary and its file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from fastagg._design.blocks import Blocks, Features, as_features, require_finite_features
from fastagg._design.dense import sample_rows, times
from fastagg._design.novelty import SAMPLED_ROWS, is_far, report_novelty
from fastagg._models.families import FAMILY
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, printable
from fastagg._utils.html import elements, html_table
from fastagg._utils.pairing import select_columns
from fastagg._utils.records import Record
from fastagg._utils.storage import PathLike, read_bytes, replacing
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import read_only

if TYPE_CHECKING:
    from fastagg._columns.encoder import Encoder
    from fastagg._columns.frames import Batch

_MOST_LISTED, _LARGEST_LISTED = 200, 30


class ModelRecord(Record, tag="fastagg model", kw_only=True):
    """A field with the name of one of `Model`'s is saved from it and loaded into it."""

    NEWEST = 1
    REMEDY = "Fit and save the model again."

    family: str
    loss: str
    mode: str
    alpha: float
    n_rows: int
    n_bags: int
    converged: bool
    intercept: float
    intercept_stderr: float | None
    coef: list[float]
    stderr: list[float | None]
    feature_names: tuple[str, ...] | None
    cautions: tuple[str, ...]
    doubt: str | None
    encoder: list[Any] | None
    ranges: list[float] | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A linear or generalised linear model of single rows, from `fit`, `fit_table` or `load`.

    Parameters
    ----------
    coef, intercept : ndarray, float
        In the features' own units.
    stderr, intercept_stderr : ndarray, float
        Sandwich estimates over bags, so they include any privacy noise. They measure spread and
        not bias; `summary` says when that makes them misleading. For the instance loss they come
        from a sample of at least 16,384 bags, if there are more.
    family, loss, mode, alpha : str, str, str, float
        Those of the fit and its release.
    n_rows, n_bags : int
        The size of that release.
    converged : bool
        False after separation or too many steps.
    feature_names : tuple of str or None
        A name for each of `coef`, if the features had names.
    cautions : tuple of str
        The warnings that the fit gave.
    _doubt, _encoder, _ranges : optional
        Private: why standard errors would mislead, and what is known of the features.
    """

    coef: FloatArray
    intercept: float
    stderr: FloatArray
    intercept_stderr: float
    family: str
    loss: str
    mode: str
    alpha: float
    n_rows: int
    n_bags: int
    converged: bool
    feature_names: tuple[str, ...] | None
    cautions: tuple[str, ...]
    _doubt: str | None
    _encoder: "Encoder | None" = field(default=None)
    _ranges: FloatArray | None = None
    """The least and the greatest of each column, (2, d), in a sample of the array fitted on."""

    def __post_init__(self) -> None:
        read_only(self.coef)
        read_only(self.stderr)

    def predict(self, X: Any) -> FloatArray:
        """Predict single rows.

        Parameters
        ----------
        X : array_like or DataFrame
            Named columns are found by name. A model from `fit_table` takes a table of raw rows.

        Returns
        -------
        ndarray
            The mean response of each row: a value, a probability or a rate.

        Warns
        -----
        FastaggWarning
            Once, on new categories, empty columns and values far outside the fitted range.
        """
        if self._encoder is not None:
            pairs = self._predict_batches(self._encoder.batches(X), self._encoder)
            return np.concatenate([np.empty(0), *(predictions for _, predictions in pairs)])
        features = as_features(select_columns(X, self.feature_names))
        predictions = self._respond(features)
        report_novelty(self._far_columns(features))
        return predictions

    def _predict_batches(
        self, batches: "Iterable[Batch]", encoder: "Encoder"
    ) -> "Iterator[tuple[Batch, FloatArray]]":
        """Each batch with its predictions, and at the end one notice of what was new in them."""
        n_rows, far, unseen = 0, set[str](), dict[str, set[str]]()
        for batch in batches:
            X = encoder.matrix(batch, unseen)
            if (
                self._encoder is None
                and not isinstance(X, Blocks)
                and (gaps := np.isnan(X).any(axis=1)).any()
            ):
                raise InputError(
                    f"a feature is empty {batch.where(gaps.argmax())}, and a model fitted on an "
                    "array cannot fill gaps. Give that cell a value."
                )
            yield batch, self._respond(X)
            n_rows, far = n_rows + len(X), far.union(self._far_columns(X))
        encoder.report(unseen, n_rows)
        report_novelty(sorted(far))

    @property
    def _names(self) -> Sequence[str]:
        return self.feature_names or [f"x{column}" for column in range(len(self.coef))]

    def _far_columns(self, X: Features) -> list[str]:
        if self._ranges is None or isinstance(X, Blocks):
            return []
        far = is_far(sample_rows(X, SAMPLED_ROWS), *self._ranges)
        if not far.any():
            return []
        # A sampled range misses the tails, so a few rows beyond it are to be expected.
        expected = 0.01 if self.n_rows > SAMPLED_ROWS else 0.0
        return list(compress(self._names, far.mean(axis=0) > expected))

    def _respond(self, X: Any) -> FloatArray:
        if X.shape[1] != len(self.coef):
            raise InputError(
                f"X has {X.shape[1]} columns but the model has {len(self.coef)}. "
                "Pass rows of the features that it was fitted on, as a 2-D array."
            )
        require_finite_features(X)
        predictor = times(X, self.coef)
        with np.errstate(over="ignore"):
            return FAMILY[self.family].mean(predictor + self.intercept)

    def summary(self) -> str:
        """The coefficients, with standard errors and 95% intervals where those can be trusted.

        Returns
        -------
        str
            A table, followed by any cautions.
        """
        grid, notes = self._grid(), self._notes()
        width = max(len(row[0]) for row in grid)
        lines = [row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in grid]
        return "\n\n".join("\n".join(part) for part in ([self._title()], lines, notes) if part)

    def _repr_html_(self) -> str:
        title, notes = elements("p", [self._title()]), elements("p", self._notes())
        return title + html_table(self._grid()) + notes

    def _grid(self) -> list[list[str]]:
        names = self._names
        rows = [(printable(names[j]), self.coef[j], self.stderr[j]) for j in self._listed()]
        if self.intercept or self.intercept_stderr:
            rows.insert(0, ("(intercept)", self.intercept, self.intercept_stderr))
        grid = [["", "coef", "stderr", "95% from", "to"]]
        for name, coef, stderr in rows:
            cells = coef, stderr, coef - 1.96 * stderr, coef + 1.96 * stderr
            grid.append([name, *(f"{cell:.5g}" for cell in cells)])
        return [row[:2] for row in grid] if self._doubt else grid

    def _listed(self) -> list[int]:
        """All coefficients, or if they are many, those that move predictions most."""
        if len(self.coef) <= _MOST_LISTED:
            return list(range(len(self.coef)))
        effects = np.abs(self.coef) * (1.0 if self._encoder is None else self._encoder.deviations)
        return np.argsort(-effects, kind="stable")[:_LARGEST_LISTED].tolist()

    def _notes(self) -> list[str]:
        notes = [f"No standard errors are shown: {self._doubt}."] if self._doubt else []
        if len(self.coef) > _MOST_LISTED:
            notes.append(f"These are the {_LARGEST_LISTED} largest of {len(self.coef):,} effects.")
        return notes + [f"Caution: {printable(caution)}" for caution in self.cautions]

    def _title(self) -> str:
        return (
            f"{self.family} model, {self.loss} loss, {self.mode.upper()}: "
            f"{self.n_rows:,} rows in {self.n_bags:,} bags"
        )

    def __repr__(self) -> str:
        return f"Model({self._title()})"

    @documented
    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON, whole or not at all."""
        record = ModelRecord(
            version=1,
            doubt=self._doubt,
            encoder=None if self._encoder is None else list(self._encoder.columns),
            ranges=None if self._ranges is None else self._ranges.ravel().tolist(),
            **{name: getattr(self, name) for name in _SHARED_FIELDS},
        )
        with replacing(path) as draft:
            draft.write_bytes(record.to_json())

    @classmethod
    @documented
    def load(cls, path: PathLike) -> "Model":
        """Read a model that this or any earlier version saved.

        Returns
        -------
        Model
            It predicts as it did.
        """
        record = ModelRecord.of(ModelRecord.parse(read_bytes(path), path))
        fields = {name: getattr(record, name) for name in _SHARED_FIELDS}
        fields |= {name: np.array(fields[name], np.float64) for name in ("coef", "stderr")}
        if record.intercept_stderr is None:
            fields["intercept_stderr"] = math.nan
        n_features, encoder = len(record.coef), None
        with ModelRecord.checking(path):
            if record.encoder is not None:
                from fastagg._columns.encoder import Encoder  # Array models need no PyArrow.

                encoder = Encoder.from_json(record.encoder)
            names = encoder.names if encoder else record.coef
            lengths = {len(record.stderr), len(record.feature_names or names), len(names)}
            if lengths != {n_features} or not n_features or record.family not in FAMILY:
                raise ValueError("its parts do not agree")
            ranges = None if record.ranges is None else np.reshape(record.ranges, (2, n_features))
        return cls(_doubt=record.doubt, _encoder=encoder, _ranges=ranges, **fields)


_SHARED_FIELDS = Model.__dataclass_fields__.keys() & ModelRecord.__struct_fields__
