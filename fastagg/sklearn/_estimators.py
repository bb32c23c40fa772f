"""The regressor and the classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastagg._bags import Bags
from fastagg._design.blocks import as_features
from fastagg._models.trees.params import by_main_names
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.pairing import column_names, shared_index
from fastagg._utils.types import FloatArray, Seed
from fastagg._utils.validation import as_vector
from fastagg._workflows.fit.arrays import fit
from fastagg.sklearn._labels import are_shares, class_shares, explained, release_of
from fastagg.sklearn._searches import (
    exposure_keywords,
    require_bags_for,
    require_scorers_of_exposure,
    stopping_a_search,
)


class _AggregateEstimator(BaseEstimator):
    __metadata_request__fit: ClassVar = {"bags": True}
    __metadata_request__score: ClassVar = {"bags": True}

    def __init__(
        self,
        *,
        loss: str = "auto",
        alpha: float | str | None = None,
        fit_intercept: bool = True,
        weights: str = "auto",
        mode: str = "llp",
        learner: str = "linear",
        params: dict[str, Any] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.loss, self.alpha, self.fit_intercept = loss, alpha, fit_intercept
        self.weights, self.mode = weights, mode
        self.learner, self.params, self.random_state = learner, params, random_state

    def _fit(
        self,
        X: NDArray[Any],
        y: ArrayLike,
        bags: ArrayLike | Bags | None,
        family: str | None,
        names: list[str] | None,
        exposure: ArrayLike | None = None,
        power: float | None = None,
    ) -> None:
        params = self.params
        if self.learner == "trees" and isinstance(params, Mapping):
            params = by_main_names(params, names)  # X has lost its names.
        self.model_ = fit(
            X,
            release_of(y, np.arange(X.shape[0]) if bags is None else bags, self.mode),
            loss=self.loss,
            family=family,
            power=power,
            exposure=exposure,
            alpha=self.alpha,
            intercept=self.fit_intercept,
            weights=self.weights,
            learner=self.learner,
            params=params,
            rng=self.random_state,
        )
        self.fitted_with_bags_ = bags is not None

    @property
    def _arrays(self) -> dict[str, Any]:
        finite = "allow-nan" if self.learner == "trees" else True
        return {
            "dtype": [np.float64, np.float32],
            "accept_sparse": "csr",
            "ensure_all_finite": finite,
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.learner == "trees"
        return tags

    def _features(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **self._arrays)

    def _mean(self, X: ArrayLike, exposure: ArrayLike | None = None) -> FloatArray:
        features = self._features(X)
        return self.model_.predict(features, exposure=exposure)

    def _score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        bags: Any,
        sample_weight: Any,
        by_row: Any,
        exposure: ArrayLike | None = None,
    ) -> float:
        check_is_fitted(self)
        exposure_keywords(self, exposure)
        shared_index(X=X, y=y, bags=bags, sample_weight=sample_weight, exposure=exposure)
        if bags is None and exposure is not None and not self.fitted_with_bags_:
            bags = np.arange(len(as_vector(y, "y")))
        if bags is not None:
            released = release_of(y, bags, self.mode)
            return explained(released, self._mean(X, exposure), exposure, sample_weight)
        if self.fitted_with_bags_:
            raise InputError(
                "this model was fitted with bags, and scoring single rows against bag labels "
                "favours ruinous models. Pass bags to score; in a search, call "
                "sklearn.set_config(enable_metadata_routing=True) first. For true labels of "
                "single rows, pass bags=np.arange(len(y))."
            )
        return float(by_row(y, self.predict(X), sample_weight=sample_weight))


@documented
class AggregateRegressor(RegressorMixin, _AggregateEstimator):
    """Linear, Poisson, Tweedie or boosted regression from bag labels.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit an intercept.
    random_state : int, optional
        Repeats a fit of trees.

    Attributes
    ----------
    coef_, intercept_ : ndarray, float
        The fitted parameters.
    model_ : fastagg.Model
        With standard errors and a summary.
    """

    __metadata_request__fit: ClassVar = {"bags": True, "exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True}
    __metadata_request__score: ClassVar = {"bags": True, "exposure": True}

    def __init__(
        self,
        *,
        loss: str = "auto",
        family: str = "gaussian",
        power: float | None = None,
        alpha: float | str | None = None,
        fit_intercept: bool = True,
        weights: str = "auto",
        mode: str = "llp",
        learner: str = "linear",
        params: dict[str, Any] | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            loss=loss, alpha=alpha, fit_intercept=fit_intercept, weights=weights, mode=mode
        )
        self.family, self.power = family, power
        self.learner, self.params, self.random_state = learner, params, random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        bags: ArrayLike | Bags | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit to `y`, which holds each row's bag label.

        Parameters
        ----------
        bags : array_like of shape (n_rows,) or Bags, optional
            Each row's bag. Without it, each row is its own bag, and a `y` that looks like bag
            labels is refused.

        Returns
        -------
        self
            The estimator.
        """
        shared_index(X=X, y=y, bags=bags, exposure=exposure)
        features, labels = validate_data(self, X, y, y_numeric=True, **self._arrays)
        require_bags_for(labels, bags)
        if exposure is not None and type(self).predict is AggregateRegressor.predict:
            require_scorers_of_exposure(self)
        family = "poisson" if self.family == "gaussian" and exposure is not None else self.family
        self._fit(features, labels, bags, family, column_names(X), exposure, self.power)
        self.coef_, self.intercept_ = self.model_.coef, self.model_.intercept
        return self

    @documented
    def predict(self, X: ArrayLike, exposure: ArrayLike | None = None) -> FloatArray:
        """Predict single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            Their means. After a fit with `exposure`, give it here too: 1 gives rates.
        """
        return self._mean(X, exposure)

    @stopping_a_search
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        bags: Any = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Compare the bags' mean predictions with their labels.

        Parameters
        ----------
        sample_weight : array_like of shape (n_rows,), optional
            A bag weighs the mean of its rows' weights.

        Returns
        -------
        float
            R² over bags. With `exposure`, 0 is what one rate for all rows explains.
        """
        return self._score(X, y, bags, sample_weight, r2_score, exposure)


class AggregateClassifier(ClassifierMixin, _AggregateEstimator):
    """Classification, logistic, softmax or boosted, from bag labels.

    With `bags`, `y` is the class drawn for each row's bag, or that bag's share of class 1, or has
    a column for its share of each class. A data frame's columns name the classes.

    Attributes
    ----------
    classes_, coef_, intercept_ : ndarray
        As in `LogisticRegression`.
    model_ : fastagg.Model
        With standard errors and a summary.
    """

    __metadata_request__score: ClassVar = {"bags": True}

    def fit(self, X: ArrayLike, y: ArrayLike, bags: ArrayLike | Bags | None = None) -> Self:
        """Fit to `y`, which holds each row's bag label.

        Returns
        -------
        self
            The estimator.
        """
        shared_index(X=X, y=y, bags=bags)
        is_table = bags is not None and np.ndim(y) == 2 and np.shape(y)[1] > 1
        features, labels = validate_data(self, X, y, multi_output=is_table, **self._arrays)
        require_bags_for(labels, bags)
        if is_table:
            self.classes_ = np.array(list(getattr(y, "columns", range(labels.shape[1]))))
        elif bags is not None and labels.dtype.kind in "iuf" and are_shares(labels):
            self.classes_ = np.array([0, 1])
        else:
            check_classification_targets(labels)
            self.classes_ = np.unique(labels)
            if len(self.classes_) == 1:
                raise InputError("y has one class. A classifier needs rows of two.")
        family = "binomial" if len(self.classes_) == 2 else "multinomial"
        self._fit(features, class_shares(labels, self.classes_), bags, family, column_names(X))
        self.coef_ = np.atleast_2d(self.model_.coef.T)
        self.intercept_ = np.atleast_1d(self.model_.intercept)
        return self

    @documented
    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Score single rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The log odds of `classes_[1]`, or with more than two classes the raw score of each.
        """
        features = as_features(self._features(X))
        return self.model_._raw_scores(features)

    @documented
    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Predict single rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The chance of each of `classes_`.
        """
        chance = self._mean(X)
        return chance if chance.ndim == 2 else np.column_stack([1 - chance, chance])

    @documented
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Classify single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The likeliest of `classes_`.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @stopping_a_search
    def score(
        self, X: ArrayLike, y: ArrayLike, bags: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compare the bags' mean probabilities with their labels.

        Returns
        -------
        float
            R² over bags; without bags, accuracy.
        """
        check_is_fitted(self)
        labels = y if bags is None else class_shares(y, self.classes_)
        return self._score(X, labels, bags, sample_weight, accuracy_score)


documented(AggregateClassifier, AggregateRegressor)
for _estimator in AggregateRegressor, AggregateClassifier:
    documented(_estimator.fit, AggregateRegressor.fit)
    documented(_estimator.score, AggregateRegressor.fit, AggregateRegressor.score)
