"""A fitted model: prediction, summary and its file."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

import fastagg
from fastagg._design.blocks import Blocks, Features, as_features, require_finite_features
from fastagg._design.dense import float_rows, sample_rows, times
from fastagg._design.novelty import SAMPLED_ROWS, is_far, report_novelty
from fastagg._labels.classes import Classes, as_classes
from fastagg._labels.release import Release, as_release, bag_means
from fastagg._models import summary as summaries
from fastagg._models.exposure import as_exposure
from fastagg._models.families import FAMILY, MULTINOMIAL
from fastagg._models.passes import fingerprint
from fastagg._models.problem import Provenance
from fastagg._models.score import Score, ScoredBags, explained, stacked_for_score
from fastagg._models.trees.ensemble import Ensemble
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, listed, warn
from fastagg._utils.html import elements, html_table
from fastagg._utils.pairing import select_columns, shared_index
from fastagg._utils.records import Record
from fastagg._utils.storage import (
    read_bytes,
    replacing,
    require_no_input,
    require_own_kind,
)
from fastagg._utils.stores import PathLike
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import read_only, require_rows

if TYPE_CHECKING:
    from fastagg._columns.encoder import Encoder
    from fastagg._columns.frames import Batch


class ModelRecord(Record, tag="fastagg model", kw_only=True):
    """A field with the name of one of `Model`'s is saved from it and loaded into it."""

    NEWEST = 3
    REMEDY = "Fit and save the model again."

    family: str
    loss: str
    mode: str
    alpha: float
    n_rows: int
    n_bags: int
    converged: bool
    intercept: float | list[float]
    intercept_stderr: float | list[float | None] | None
    coef: list[float]
    stderr: list[float | None]
    feature_names: tuple[str, ...] | None
    cautions: tuple[str, ...]
    doubt: str | None
    encoder: list[Any] | None
    ranges: list[float] | None = None
    epsilon: float | None = None
    release_id: str | None = None
    trees: Ensemble | None = None
    """From version 2, which only a model of trees has."""
    uses_exposure: bool = False
    exposure: str | None = None
    classes: tuple[str | bool | int | float, ...] | None = None
    label: str | None = None
    """These four from version 3. With classes, `coef` and `stderr` hold row after row."""


def require_model(path: PathLike) -> None:
    """Refuse to replace any other file."""
    require_own_kind(path, "a model", rb'\s*\{\s*"format":\s*"fastagg model"')


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A model of single rows, linear or of trees, from `fit`, `fit_table` or `load`.

    Parameters
    ----------
    coef, intercept : ndarray, float
        In the features' own units. Trees have no `coef`, and their raw score is `intercept` plus
        the mean of their `boosters`' raw scores. With `classes` these and their errors have a
        last axis for them, and a linear model's are differences from the first that any bag has.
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
    epsilon, release_id : float or None, str or None
        The privacy budget of that release, and a hash of its published bags and labels.
    uses_exposure, exposure : bool, str or None
        Whether it was fitted with an exposure, and for a table that column's name.
    classes : tuple or None
        For a model of classes, the columns of its predictions.
    label : str or None
        Which label it predicts, if a manifest named it.
    _doubt, _encoder, _ranges, _trees : optional
        Private: why standard errors would mislead, what is known of the features, and any trees.
    _inputs : tuple, optional
        Private: the files that it was fitted on.
    """

    coef: FloatArray
    intercept: Any
    stderr: FloatArray
    intercept_stderr: Any
    family: str
    loss: str
    mode: str
    alpha: float
    n_rows: int
    n_bags: int
    converged: bool
    feature_names: tuple[str, ...] | None
    cautions: tuple[str, ...]
    epsilon: float | None = None
    release_id: str | None = None
    uses_exposure: bool = False
    exposure: str | None = None
    classes: Classes | None = None
    label: str | None = None
    _doubt: str | None
    _encoder: "Encoder | None" = field(default=None)
    _ranges: FloatArray | None = None
    """The least and the greatest of each column, (2, d), in a sample of the array fitted on."""
    _trees: Ensemble | None = None
    _inputs: tuple[PathLike, ...] = ()

    def __post_init__(self) -> None:
        read_only(self.coef)
        read_only(self.stderr)

    @property
    def learner(self) -> str:
        """Either "linear" or "trees"."""
        return "linear" if self._trees is None else "trees"

    @property
    def boosters(self) -> list[Any]:
        """LightGBM's boosters. They take a column for each of `feature_names`."""
        return [] if self._trees is None else self._trees.new_boosters()

    @property
    def importances(self) -> FloatArray | None:
        """For trees, each feature's share of the gain of all splits."""
        return None if self._trees is None else np.array(self._trees.importances)

    def predict(self, X: Any, *, exposure: Any = None) -> FloatArray:
        """Predict single rows.

        Parameters
        ----------
        X : array_like, sparse matrix, DataFrame or path-like
            Named columns are found by name. A model from `fit_table` takes a table of raw rows.
        exposure : array_like of shape (n_rows,), float or str, optional
            For a model fitted with one: each row's, one for all rows, or a table's column. By
            default it is the column that the model was fitted with, and else 1, which gives rates.

        Returns
        -------
        ndarray
            The mean response of each row: a value, a probability, a count or a rate. For
            `classes`, the chance of each: rows × classes.

        Warns
        -----
        FastaggWarning
            Once, on new categories, empty columns and values far outside the fitted range.
        """
        self._require_use_for(exposure)
        is_lazy = hasattr(X, "explain") or hasattr(X, "read_next_batch")  # A query or a stream.
        if self._encoder is not None or is_lazy or isinstance(X, str | os.PathLike):
            return import_module(fastagg._TABLE_METHODS).predict_table(self, X, exposure)
        features = as_features(select_columns(X, self.feature_names))
        predictions = self._respond(features)
        report_novelty(self._far_columns(features))
        shared_index(X=X, exposure=exposure)
        exposures = as_exposure(exposure, len(predictions))
        return predictions if exposures is None else predictions * exposures

    def _require_use_for(self, exposure: Any) -> None:
        if exposure is not None and not self.uses_exposure:
            raise InputError(
                "the model was fitted without an exposure, so it knows no rates. Leave "
                "`exposure=` out, or fit again with it."
            )

    def score(self, X: Any, release: Release | None = None, *, exposure: Any = None) -> Score:
        """Measure how much of a release's bag labels the model explains.

        Parameters
        ----------
        X : array_like, TableRelease, path-like or list
            The features of the release's rows, or a released table, or a list or glob of those.
        release : Release, optional
            With features, their release.
        exposure : array_like of shape (n_rows,) or str, optional
            For a model fitted with one: each row's, or a released table's column.

        Returns
        -------
        Score
            A float with an `interval`: R² of the bags' mean predictions, less the privacy noise.

        Warns
        -----
        FastaggWarning
            If the model was fitted on this release.
        """
        if release is None:
            if isinstance(X, np.ndarray):
                raise InputError("features alone cannot be scored. Pass their release too.")
            return import_module(fastagg._TABLE_METHODS).score_table(self, X, exposure)
        exposure = self.exposure if exposure is None else exposure
        if self.uses_exposure and exposure is None:
            raise InputError("the model gives rates, and labels are counts. Pass `exposure=`.")
        bags, predictions = as_release(release).bags, self.predict(X, exposure=exposure)
        labels = self._in_class_order(release.labels, release.classes)
        require_rows("X", len(predictions), "the release", len(bags.ids))
        shared_index(bags=bags, X=X)
        noise = Provenance.of(release).noise(bags.sizes)
        return self._scored([(bags.keys, bags.sizes, labels, bag_means(predictions, bags), noise)])

    def _in_class_order(self, labels: FloatArray, classes: Classes | None) -> FloatArray:
        """A release's labels, with a column for each of the model's classes if it has any."""
        if self.classes is None and classes is None:
            return labels
        ours, theirs = ([str(name) for name in each or ()] for each in (self.classes, classes))
        if not theirs or set(theirs) - set(ours):
            raise InputError(
                f"the model's classes are {listed(ours) or 'none'}, and the release's are "
                f"{listed(theirs) or 'none'}. Score it on a release of the same label."
            )
        ordered = np.zeros((len(labels), len(ours)))
        ordered[:, [ours.index(name) for name in theirs]] = labels
        return ordered

    def _scored(self, releases: list[ScoredBags]) -> Score:
        if any(self.release_id == f"{fingerprint(*each[:3]):016x}" for each in releases):
            warn(
                "scored-on-training",
                "the model was fitted on this release, which flatters it. Score it on another.",
            )
        score = explained(stacked_for_score(*each[2:]) for each in releases)
        if math.isnan(score):
            warn(
                "no-score",
                "the bag labels vary no more than their noise does, so no share can be given.",
            )
        return score

    def _predict_batches(
        self, batches: "Iterable[Batch]", encoder: "Encoder"
    ) -> "Iterator[tuple[Batch, FloatArray]]":
        """Each batch with its predictions, and at the end one notice of what was new in them."""
        from fastagg._columns.encoder import raw_matrix  # Array models need no PyArrow.

        n_rows, far, unseen = 0, set[str](), dict[str, set[str]]()
        for batch in batches:
            X = (
                encoder.matrix(batch, unseen)
                if self._trees is None
                else raw_matrix(encoder, batch, unseen)
            )
            takes_gaps = self._encoder is not None or self._trees is not None
            if not takes_gaps and (gaps := np.isnan(float_rows(X, slice(None))).any(axis=1)).any():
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
        return self.feature_names or [f"x{column}" for column in range(self._width)]

    @property
    def _width(self) -> int:
        return len(self.coef if self._trees is None else self._trees.importances)

    def _far_columns(self, X: Features) -> list[str]:
        if self._ranges is None or isinstance(X, Blocks):
            return []
        far = is_far(sample_rows(X, SAMPLED_ROWS), *self._ranges)
        if not far.any():
            return []
        # A sampled range misses the tails, so a few rows beyond it are to be expected.
        expected = 0.01 if self.n_rows > SAMPLED_ROWS else 0.0
        return list(compress(self._names, far.mean(axis=0) > expected))

    def _respond(self, X: Features) -> FloatArray:
        with np.errstate(over="ignore"):
            return FAMILY[self.family].mean(self._raw_scores(X))

    def _raw_scores(self, X: Features) -> FloatArray:
        is_coded = self._trees is not None and isinstance(X, Blocks) and X.sparse is None
        if X.shape[1] != self._width and not is_coded:
            raise InputError(
                f"X has {X.shape[1]} columns but the model has {self._width}. "
                "Pass rows of the features that it was fitted on, as a 2-D array."
            )
        if self._trees is not None:
            return self._trees.scores(X) + self.intercept
        require_finite_features(X)
        return times(X, self.coef) + self.intercept

    def summary(self) -> str:
        """The coefficients, with standard errors and 95% intervals where those can be trusted.

        For trees, the features' importance and the score on held-out bags.

        Returns
        -------
        str
            A table, followed by any cautions.
        """
        grid, notes = summaries.grid(self), summaries.notes(self)
        width = max(len(row[0]) for row in grid)
        lines = [row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in grid]
        return "\n\n".join(
            "\n".join(part) for part in ([summaries.title(self)], lines, notes) if part
        )

    def _repr_html_(self) -> str:
        title, notes = elements("p", [summaries.title(self)]), elements("p", summaries.notes(self))
        return title + html_table(summaries.grid(self)) + notes

    def __repr__(self) -> str:
        return f"Model({summaries.title(self)})"

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as versioned JSON, whole or not at all. It may replace another model."""
        require_no_input(path, self._inputs)
        if not overwrite:
            require_model(path)
        fields = {name: getattr(self, name) for name in _SHARED_FIELDS}
        fields.update(coef=self.coef.ravel(), stderr=self.stderr.ravel())
        record = ModelRecord(
            version=3 if self.uses_exposure or self.classes else 1 if self._trees is None else 2,
            trees=self._trees,
            doubt=self._doubt,
            encoder=None if self._encoder is None else list(self._encoder.columns),
            ranges=None if self._ranges is None else self._ranges.ravel().tolist(),
            **fields,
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
        trees, encoder = record.trees, None
        with ModelRecord.checking(path):
            fields |= _by_class(record, fields)
            n_features = len(fields["coef"] if trees is None else trees.importances)
            if record.encoder is not None:
                from fastagg._columns.encoder import Encoder  # Array models need no PyArrow.

                encoder = Encoder.from_json(record.encoder)
            lengths = {len(record.feature_names or range(n_features))}
            lengths |= {len(fields["stderr"])} if trees is None else set()
            if encoder is not None:
                lengths.add(encoder.width if trees is None else len(encoder.columns))
            if lengths != {n_features} or not n_features or record.family not in FAMILY:
                raise ValueError("its parts do not agree")
            ranges = None if record.ranges is None else np.reshape(record.ranges, (2, n_features))
        return cls(_doubt=record.doubt, _encoder=encoder, _ranges=ranges, _trees=trees, **fields)


def _by_class(record: ModelRecord, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that have an axis for classes, if there are any."""
    shape = () if record.classes is None else (len(as_classes(record.classes)),)
    if np.shape(record.intercept) != shape or bool(shape) != (record.family == MULTINOMIAL):
        raise ValueError("its classes are badly described")
    if not shape:
        return {}
    shaped = {name: fields[name].reshape(-1, *shape) for name in ("coef", "stderr")}
    errors = np.full(shape, np.array(record.intercept_stderr, np.float64))
    return shaped | {"intercept": np.array(record.intercept), "intercept_stderr": errors}


_SHARED_FIELDS = Model.__dataclass_fields__.keys() & ModelRecord.__struct_fields__
