"""The model that users hold: a predictor that also takes tables, and its file.

What reads tables is imported where it is used, so that a model of arrays needs no PyArrow.
"""

import dataclasses
import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastagg._design.blocks import as_features
from fastagg._design.novelty import report_novelty
from fastagg._labels.classes import as_classes
from fastagg._labels.release import Release, as_release
from fastagg._models.exposure import as_exposure, no_exposure
from fastagg._models.families import MULTINOMIAL, family_of
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Provenance
from fastagg._models.score import Score, ScoredBags
from fastagg._models.trees.ensemble import Ensemble, import_lightgbm
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, Message, warn
from fastagg._utils.options import built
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
from fastagg._utils.validation import require_rows
from fastagg._workflows.specs import ScoreSpec

if TYPE_CHECKING:
    from fastagg._columns.encoder import Encoder


_MOST_STORED_COVARIANCE = 1000  # Coefficients.


class ModelRecord(Record, tag="fastagg model", kw_only=True):
    """A field with the name of one of `Model`'s is saved from it and loaded into it."""

    NEWEST = 4
    REMEDY = "Give the model's file before any table. If this is the model, fit and save it again."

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
    clipped_to: tuple[float, float] | None = None
    spare_bags: int | None = None
    is_useless: bool = False
    lower_covariance: list[float | None] | None = None
    """The covariance's lower triangle, row after row."""
    power: float | None = None
    """The power of the Tweedie family, stored from version 4."""


def require_model(path: PathLike) -> None:
    """Refuse to replace any other file."""
    require_own_kind(path, "a model", rb'\s*\{\s*"format":\s*"fastagg model"')


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Predictor):
    """A model of single rows, linear or of trees, from `fit`, `fit_table` or `load`.

    Parameters
    ----------
    coef, intercept : ndarray, float
        In the features' own units. Trees have no `coef`, and their raw score is `intercept` plus
        the mean of their `boosters`' raw scores. With `classes` these and their errors have a
        last axis for them, and a linear model's are differences from the first that any bag has.
    stderr, intercept_stderr : ndarray, float
        Sandwich estimates (HC3) over bags, with any privacy noise. They measure spread and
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
    covariance : ndarray or None
        Of `coef`, or with classes of `coef.ravel()`. None where `stderr` would mislead. A saved
        model keeps it for up to 1,000 coefficients.
    clipped_to : (float, float) or None
        The bounds that privacy clipped the label to. The model is of that clipped label.
    power : float or None
        That of the Tweedie family.
    _doubt, _spare_bags, _is_useless, _ranges, _trees, _encoder, _inputs : optional
        Private: why standard errors would mislead, their degrees of freedom, whether a constant
        does as well, the features' ranges, any trees, how columns become features, and the files
        that it was fitted on.
    """

    _encoder: "Encoder | None" = None
    _inputs: tuple[PathLike, ...] = ()

    @classmethod
    def _of(cls, fitted: Predictor, **more: Any) -> "Model":
        """Make the model of a fit, and give the fit's cautions as notices."""
        for caution in fitted.cautions:
            warn(Message(caution).code, caution)
        return cls(
            **{each.name: getattr(fitted, each.name) for each in dataclasses.fields(Predictor)}
            | more
        )

    @property
    def _version(self) -> int:
        """The lowest version of its file that holds it."""
        if self.power is not None or (self._encoder is not None and self._encoder.vectors):
            return 4
        return 3 if self.uses_exposure or self.classes else 1 if self._trees is None else 2

    @property
    def _deviations(self) -> FloatArray | float:
        return 1.0 if self._encoder is None else self._encoder.deviations

    def predict(self, X: Any, *, exposure: Any = None) -> FloatArray:
        """Predict single rows.

        Parameters
        ----------
        X : array_like, sparse matrix, DataFrame or path-like
            Named columns are found by name. A model from `fit_table` takes a table of raw rows.
        exposure : array_like of shape (n_rows,), float or str, optional
            For a model fitted with one: each row's, one for all rows, or a table's column. By
            default it is the column that the model was fitted with. 1 gives rates.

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
        if self.uses_exposure and exposure is None and self.exposure is None:
            raise no_exposure(None)
        is_lazy = hasattr(X, "explain") or hasattr(X, "read_next_batch")  # A query or a stream.
        if self._encoder is not None or is_lazy or isinstance(X, str | os.PathLike):
            from fastagg._workflows.predict import TablePredictor

            return TablePredictor(self, self._encoder).predict(X, exposure)
        features = as_features(select_columns(X, self.feature_names))
        predictions = self._respond(features)
        report_novelty(self._far_columns(features))
        shared_index(X=X, exposure=exposure)
        exposures = as_exposure(exposure, len(predictions))
        return predictions if exposures is None else predictions * exposures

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
            A float with an `interval` and a `calibration`: R² of the bags' mean predictions, less
            the privacy noise.

        Warns
        -----
        FastaggWarning
            If the model was fitted on this release.
        """
        if release is None:
            if isinstance(X, np.ndarray):
                raise InputError("features alone cannot be scored. Pass their release too.")
            from fastagg._workflows.predict import TablePredictor
            from fastagg._workflows.score import scored

            spec = built(ScoreSpec, {"exposure": exposure})
            return scored(TablePredictor(self, self._encoder), X, spec)
        if exposure is None and self.uses_exposure:
            exposure = as_release(release).exposure
        bags, predictions = as_release(release).bags, self.predict(X, exposure=exposure)
        labels = self._in_class_order(release.labels, release.classes)
        require_rows("X", len(predictions), "the release", len(bags.ids))
        shared_index(bags=bags, X=X)
        exposures = None
        if self.uses_exposure:  # It may be a column of X.
            rates = self.predict(X, exposure=1.0)
            exposures = np.divide(predictions, rates, out=np.ones_like(rates), where=rates > 0)
            predictions = rates
        target = Provenance.of(release).target(bags, labels, exposures)
        return self._scored([ScoredBags.of(target, predictions)])

    def to_lightgbm(self) -> Any:
        """Give a model of trees as one ordinary LightGBM booster, which needs no fastagg.

        Returns
        -------
        lightgbm.Booster
            It predicts what `predict` does, from a data frame that has the columns
            `feature_names` in that order, with categories as pandas' "category". Its attribute
            `instructions` says how to prepare the frame.

        Warns
        -----
        FastaggWarning
            If it needs more than that, such as a date given as a number of days.
        """
        from fastagg._workflows.export.booster import booster_text

        text, instructions = booster_text(self, self._encoder)
        booster = import_lightgbm().Booster(model_str=text)
        booster.instructions = instructions
        return booster

    def to_sql(
        self, table: str = "rows", dialect: str = "duckdb", *, column: str = "prediction"
    ) -> str:
        """Give a linear model as one SELECT. This needs the `sql` extra.

        Parameters
        ----------
        table : str
            The table or view to read. Dots set off its schema, as in "sales.orders".
        dialect : str
            One of bigquery, databricks, duckdb, mysql, postgres, redshift, snowflake, spark,
            sqlite, trino and tsql.
        column : str
            What to call the new column.

        Returns
        -------
        str
            A query for the table's columns, and then those that `predict_table` adds.

        Warns
        -----
        FastaggWarning
            If a column needs preparing first.
        """
        from fastagg._workflows.export.sql import query

        return query(self, self._encoder, table, dialect, column)

    def __repr__(self) -> str:
        return f"Model({self._title})"

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as versioned JSON, whole or not at all. It may replace another model."""
        require_no_input(path, self._inputs)
        if not overwrite:
            require_model(path)
        fields = {name: getattr(self, name) for name in _SHARED_FIELDS}
        fields.update(coef=self.coef.ravel(), stderr=self.stderr.ravel())
        if self.covariance is not None and self.coef.size <= _MOST_STORED_COVARIANCE:
            fields["lower_covariance"] = self.covariance[np.tril_indices(self.coef.size)]
        record = ModelRecord(
            version=self._version,
            trees=self._trees,
            doubt=self._doubt,
            spare_bags=self._spare_bags,
            is_useless=self._is_useless,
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
            family_of(record.family, record.power)
            fields |= _by_class(record, fields)
            if trees is not None and trees.shape != np.shape(record.intercept):
                raise ValueError("its classes do not agree with its trees")
            n_features = len(fields["coef"] if trees is None else trees.importances)
            if record.encoder is not None:
                from fastagg._columns.encoder import Encoder

                encoder = Encoder.from_json(record.encoder)
            lengths = {len(record.feature_names or range(n_features))}
            lengths |= {len(fields["stderr"])} if trees is None else set()
            if encoder is not None:
                lengths.add(encoder.width if trees is None else len(encoder.raw_names))
            if lengths != {n_features} or not n_features:
                raise ValueError("its parts do not agree")
            ranges = None if record.ranges is None else np.reshape(record.ranges, (2, n_features))
            if record.lower_covariance is not None:
                fields["covariance"] = _symmetric(record.lower_covariance, fields["coef"].size)
        fields.update(_spare_bags=record.spare_bags, _is_useless=record.is_useless)
        return cls(_doubt=record.doubt, _encoder=encoder, _ranges=ranges, _trees=trees, **fields)


def _symmetric(lower: list[float | None], size: int) -> FloatArray:
    matrix, (rows, columns) = np.empty((size, size)), np.tril_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = np.array(lower, np.float64)
    return matrix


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
