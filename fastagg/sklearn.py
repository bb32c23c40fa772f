"""scikit-learn estimators that learn from bag labels and predict single rows.

`y` holds each row's bag label, and `bags` each row's bag. To tune them, turn on metadata routing
and split with `GroupKFold` on the same ids: a bag that is split across folds biases the fit.

>>> import numpy as np, sklearn
>>> from sklearn.model_selection import GridSearchCV, GroupKFold
>>> X, bags = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) // 4
>>> y = (np.bincount(bags, X[:, 0]) / 4)[bags]
>>> search = GridSearchCV(AggregateRegressor(), {"alpha": [0.001, 10]}, cv=GroupKFold())
>>> with sklearn.config_context(enable_metadata_routing=True):
...     search.fit(X, y, bags=bags, groups=bags).best_params_
{'alpha': 0.001}
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastagg._bags import Bags
from fastagg._models.fit import fit
from fastagg._release import Release, bag_means, one_label_a_bag
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.pairing import shared_index
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_vector, require_rows

with needs_extra("sklearn", "fastagg.sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["AggregateClassifier", "AggregateRegressor"]

_ARRAYS = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


class _AggregateEstimator(BaseEstimator):
    __metadata_request__fit: ClassVar = {"bags": True}
    __metadata_request__score: ClassVar = {"bags": True}

    def __init__(
        self,
        *,
        loss: str = "auto",
        alpha: float = 0.0,
        fit_intercept: bool = True,
        weights: str = "equal",
        mode: str = "llp",
    ) -> None:
        self.loss, self.alpha, self.fit_intercept = loss, alpha, fit_intercept
        self.weights, self.mode = weights, mode

    def _fit(
        self, X: NDArray[Any], y: ArrayLike, bags: ArrayLike | Bags | None, family: str
    ) -> None:
        self.model_ = fit(
            X,
            _release(y, np.arange(X.shape[0]) if bags is None else bags, self.mode),
            loss=self.loss,
            family=family,
            alpha=self.alpha,
            intercept=self.fit_intercept,
            weights=self.weights,
        )
        self.fitted_with_bags_ = bags is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _features(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_ARRAYS)

    def _mean(self, X: ArrayLike) -> FloatArray:
        features = self._features(X)
        return self.model_.predict(features)

    def _score(
        self, X: ArrayLike, y: ArrayLike, bags: Any, sample_weight: Any, by_row: Any
    ) -> float:
        check_is_fitted(self)
        shared_index(X=X, y=y, bags=bags, sample_weight=sample_weight)
        if bags is not None:
            released = _release(y, bags, self.mode)
            means = bag_means(self._mean(X), released.bags)
            if sample_weight is not None:
                sample_weight = bag_means(as_vector(sample_weight, "sample_weight"), released.bags)
            return float(r2_score(released.labels, means, sample_weight=sample_weight))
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
    """Linear or Poisson regression from bag labels.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit an intercept.

    Attributes
    ----------
    coef_, intercept_ : ndarray, float
        The fitted parameters.
    model_ : fastagg.Model
        With standard errors and a summary.
    """

    __metadata_request__score: ClassVar = {"bags": True}

    def __init__(
        self,
        *,
        loss: str = "auto",
        family: str = "gaussian",
        alpha: float = 0.0,
        fit_intercept: bool = True,
        weights: str = "equal",
        mode: str = "llp",
    ) -> None:
        super().__init__(
            loss=loss, alpha=alpha, fit_intercept=fit_intercept, weights=weights, mode=mode
        )
        self.family = family

    def fit(self, X: ArrayLike, y: ArrayLike, bags: ArrayLike | Bags | None = None) -> Self:
        """Fit to `y`, which holds each row's bag label.

        Parameters
        ----------
        bags : array_like of shape (n_rows,) or Bags, optional
            Each row's bag. Without it, each row is its own bag.

        Returns
        -------
        self
            The estimator.
        """
        shared_index(X=X, y=y, bags=bags)
        features, labels = validate_data(self, X, y, y_numeric=True, **_ARRAYS)
        self._fit(features, labels, bags, self.family)
        self.coef_, self.intercept_ = self.model_.coef, self.model_.intercept
        return self

    @documented
    def predict(self, X: ArrayLike) -> FloatArray:
        """Predict single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            Their means.
        """
        return self._mean(X)

    def score(
        self, X: ArrayLike, y: ArrayLike, bags: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compare the bags' mean predictions with their labels.

        Parameters
        ----------
        sample_weight : array_like of shape (n_rows,), optional
            A bag weighs the mean of its rows' weights.

        Returns
        -------
        float
            R² over bags.
        """
        return self._score(X, y, bags, sample_weight, r2_score)


class AggregateClassifier(ClassifierMixin, _AggregateEstimator):
    """Binary logistic regression from bag labels.

    With `bags`, a numeric `y` is the share of class 1 in each row's bag.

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
        features, labels = validate_data(self, X, y, **_ARRAYS)
        if bags is not None and labels.dtype.kind in "iuf" and _are_shares(labels):
            self.classes_ = np.array([0, 1])
        else:
            check_classification_targets(labels)
            self.classes_ = np.unique(labels)
            if len(self.classes_) == 1:
                raise InputError("y has one class. A classifier needs rows of two.")
            if len(self.classes_) > 2:
                raise InputError(
                    "Only binary classification is supported. The type of the target is "
                    f"{type_of_target(labels)}. Fit one model a class."
                )
        self._fit(features, self._shares(labels), bags, "binomial")
        self.coef_, self.intercept_ = self.model_.coef[None], np.array([self.model_.intercept])
        return self

    def _shares(self, y: ArrayLike) -> ArrayLike:
        return y if self.classes_.tolist() == [0, 1] else np.asarray(y) == self.classes_[1]

    @documented
    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Score single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log odds of `classes_[1]`.
        """
        return self._features(X) @ self.coef_[0] + self.intercept_[0]

    @documented
    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Predict single rows.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The chance of each of `classes_`.
        """
        chance = self._mean(X)
        return np.column_stack([1 - chance, chance])

    @documented
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Classify single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The likelier of `classes_`.
        """
        positive = self._mean(X) > 0.5
        return self.classes_[positive.astype(int)]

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
        labels = y if bags is None else self._shares(y)
        return self._score(X, labels, bags, sample_weight, accuracy_score)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


documented(AggregateClassifier, AggregateRegressor)
for _estimator in AggregateRegressor, AggregateClassifier:
    documented(_estimator.fit, AggregateRegressor.fit)
    documented(_estimator.score, AggregateRegressor.fit, AggregateRegressor.score)


def _are_shares(labels: NDArray[Any]) -> bool:
    """Whether numbers are fractions, perhaps noisy, and not the names of two classes."""
    return bool((labels % 1).any() or np.isin(labels, (0, 1)).all())


def _release(y: ArrayLike, ids: ArrayLike | Bags, mode: str) -> Release:
    bags, labels = ids if isinstance(ids, Bags) else Bags.from_ids(ids), as_vector(y, "y")
    require_rows("bags", len(bags.ids), "y", len(labels))
    one, differing = one_label_a_bag(labels, bags)
    if len(differing):
        raise InputError(
            f"y differs within the bag of row {differing[0]}. Give every row its bag's label, as "
            "in release.labels[bags.ids]."
        )
    return Release(bags, one, mode)
