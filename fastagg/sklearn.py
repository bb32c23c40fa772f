"""scikit-learn estimators that learn from bag labels and predict single rows.

`y` holds each row's bag label, and `bags` each row's bag. To tune them, turn on metadata routing
and use `BagKFold` and `bag_scorer`. A bag that is split across folds biases the fit, and a scorer
such as "r2" compares single rows with bag labels, which favours ruinous models.

>>> import numpy as np, sklearn
>>> from sklearn.model_selection import GridSearchCV
>>> X, bags = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) // 4
>>> y = (np.bincount(bags, X[:, 0]) / 4)[bags]
>>> grid = {"alpha": [0.001, 10]}
>>> search = GridSearchCV(AggregateRegressor(), grid, cv=BagKFold(), scoring=bag_scorer)
>>> with sklearn.config_context(enable_metadata_routing=True):
...     search.fit(X, y, bags=bags).best_params_
{'alpha': 0.001}
"""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastagg._bags import Bags
from fastagg._design.blocks import as_features
from fastagg._labels.aggregation import bag_means, one_label_a_bag
from fastagg._labels.release import Release
from fastagg._models.bag_loss import BagLoss
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.pairing import shared_index
from fastagg._utils.types import FloatArray, Seed
from fastagg._utils.validation import as_matrix, as_vector, require_rows
from fastagg._workflows.fit.arrays import fit

with needs_extra("sklearn", "fastagg.sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.model_selection import BaseCrossValidator
    from sklearn.utils.metadata_routing import MetadataRequest
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["AggregateClassifier", "AggregateRegressor", "BagKFold", "BagScorer", "bag_scorer"]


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
        exposure: ArrayLike | None = None,
    ) -> None:
        self.model_ = fit(
            X,
            _release(y, np.arange(X.shape[0]) if bags is None else bags, self.mode),
            loss=self.loss,
            family=family,
            exposure=exposure,
            alpha=self.alpha,
            intercept=self.fit_intercept,
            weights=self.weights,
            learner=self.learner,
            params=self.params,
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
        given = _exposed(self, exposure)
        shared_index(X=X, y=y, bags=bags, sample_weight=sample_weight)
        if bags is not None:
            released = _release(y, bags, self.mode)
            means = bag_means(self._mean(X, exposure), released.bags)
            if sample_weight is not None:
                sample_weight = bag_means(as_vector(sample_weight, "sample_weight"), released.bags)
            return _explained(released.labels, means, sample_weight)
        if self.fitted_with_bags_:
            raise InputError(
                "this model was fitted with bags, and scoring single rows against bag labels "
                "favours ruinous models. Pass bags to score; in a search, call "
                "sklearn.set_config(enable_metadata_routing=True) first. For true labels of "
                "single rows, pass bags=np.arange(len(y))."
            )
        return float(by_row(y, self.predict(X, **given), sample_weight=sample_weight))


@documented
class AggregateRegressor(RegressorMixin, _AggregateEstimator):
    """Linear, Poisson or boosted regression from bag labels.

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
        self.family = family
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
            Each row's bag. Without it, each row is its own bag.

        Returns
        -------
        self
            The estimator.
        """
        shared_index(X=X, y=y, bags=bags, exposure=exposure)
        features, labels = validate_data(self, X, y, y_numeric=True, **self._arrays)
        family = "poisson" if self.family == "gaussian" and exposure is not None else self.family
        self._fit(features, labels, bags, family, exposure)
        self.coef_, self.intercept_ = self.model_.coef, self.model_.intercept
        return self

    @documented
    def predict(self, X: ArrayLike, exposure: ArrayLike | None = None) -> FloatArray:
        """Predict single rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            Their means. After a fit with `exposure`, they are rates unless it is given here too.
        """
        return self._mean(X, exposure)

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
            R² over bags.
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
        if is_table:
            self.classes_ = np.array(list(getattr(y, "columns", range(labels.shape[1]))))
        elif bags is not None and labels.dtype.kind in "iuf" and _are_shares(labels):
            self.classes_ = np.array([0, 1])
        else:
            check_classification_targets(labels)
            self.classes_ = np.unique(labels)
            if len(self.classes_) == 1:
                raise InputError("y has one class. A classifier needs rows of two.")
        family = "binomial" if len(self.classes_) == 2 else "multinomial"
        self._fit(features, _shares(labels, self.classes_), bags, family)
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
        labels = y if bags is None else _shares(y, self.classes_)
        return self._score(X, labels, bags, sample_weight, accuracy_score)


documented(AggregateClassifier, AggregateRegressor)
for _estimator in AggregateRegressor, AggregateClassifier:
    documented(_estimator.fit, AggregateRegressor.fit)
    documented(_estimator.score, AggregateRegressor.fit, AggregateRegressor.score)


class BagKFold(BaseCrossValidator):
    """A splitter that keeps each bag in one fold. It asks for `bags` by metadata routing.

    Parameters
    ----------
    n_splits : int
        How many folds.
    random_state : int
        Which bags go to which fold.
    """

    __metadata_request__split: ClassVar = {"bags": True, "groups": False}

    def __init__(self, n_splits: int = 5, random_state: Seed = 0) -> None:
        self.n_splits, self.random_state = n_splits, random_state

    def split(self, X: Any, y: Any = None, groups: Any = None, bags: Any = None) -> Iterator[Any]:
        """Split the rows.

        Parameters
        ----------
        X : array_like
            Unused.
        y : array_like, optional
            Unused.
        groups : array_like of shape (n_rows,), optional
            Stands in for `bags`.
        bags : array_like of shape (n_rows,) or Bags
            Each row's bag.

        Returns
        -------
        iterator of (ndarray, ndarray)
            For each fold, the rows to train on and the rows held out.
        """
        given = _as_bags(groups if bags is None else bags)
        return iter(
            BagLoss(Release(given, np.zeros(given.n_bags))).folds(self.n_splits, self.random_state)
        )

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, bags: Any = None
    ) -> int:
        """Count the folds.

        Returns
        -------
        int
            The same as `n_splits`.
        """
        return self.n_splits


class BagScorer:
    """R² of the bags' mean predictions against their labels, for any estimator or pipeline.

    It asks for `bags` and any `exposure` by metadata routing. Use the instance `bag_scorer`.
    """

    def __call__(
        self, estimator: Any, X: Any, y: Any, bags: Any = None, exposure: Any = None
    ) -> float:
        if is_classifier(estimator):
            classes, predictions = estimator.classes_, estimator.predict_proba(X)
            y, predictions = (
                _shares(y, classes),
                predictions[:, 1] if len(classes) == 2 else predictions,
            )
        else:
            predictions = estimator.predict(X, **_exposed(estimator, exposure))
        released = _release(y, _as_bags(bags), "llp")
        return _explained(released.labels, bag_means(predictions, released.bags))

    def get_metadata_routing(self) -> Any:
        """Ask for `bags` and `exposure`.

        Returns
        -------
        MetadataRequest
            For scikit-learn's routing.
        """
        request = MetadataRequest(owner="bag_scorer")
        for name in "bags", "exposure":
            request.score.add_request(param=name, alias=True)
        return request


bag_scorer = BagScorer()
documented(BagKFold.get_n_splits, BagKFold.split)


def _exposed(estimator: Any, exposure: Any) -> dict[str, Any]:
    """The keywords with which `predict` gives what can be compared with labels."""
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if exposure is None and getattr(getattr(last, "model_", None), "uses_exposure", False):
        raise InputError("the model gives rates, and labels are counts. Pass `exposure=`.")
    return {} if exposure is None else {"exposure": exposure}


def _as_bags(ids: Any) -> Bags:
    if ids is None:
        raise InputError(
            "the bags did not arrive. Call sklearn.set_config(enable_metadata_routing=True), and "
            "pass bags= to the search's fit."
        )
    return ids if isinstance(ids, Bags) else Bags.from_ids(ids)


def _shares(y: Any, classes: NDArray[Any]) -> Any:
    """Of the second class if there are two, and otherwise of each."""
    if set(getattr(y, "columns", ())) == set(classes.tolist()):
        y = y[classes.tolist()]
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return np.asarray(y)[:, 1] if len(classes) == 2 else y
    if len(classes) > 2:
        return np.asarray(y).reshape(-1, 1) == classes
    return y if classes.tolist() == [0, 1] else np.asarray(y) == classes[1]


def _explained(labels: FloatArray, means: FloatArray, weights: Any = None) -> float:
    pooling = "variance_weighted" if labels.ndim == 2 else "uniform_average"
    return float(r2_score(labels, means, sample_weight=weights, multioutput=pooling))


def _are_shares(labels: NDArray[Any]) -> bool:
    """Whether numbers are fractions, perhaps noisy, and not the names of two classes."""
    return bool((labels % 1).any() or np.isin(labels, (0, 1)).all())


def _release(y: ArrayLike, ids: ArrayLike | Bags, mode: str) -> Release:
    classes = range(np.shape(y)[1]) if np.ndim(y) == 2 and np.shape(y)[1] > 1 else None
    bags, labels = _as_bags(ids), as_vector(y, "y") if classes is None else as_matrix(y, "y")
    require_rows("bags", len(bags.ids), "y", len(labels))
    one, differing = one_label_a_bag(labels, bags)
    if len(differing):
        raise InputError(
            f"y differs within the bag of row {differing[0]}. Give every row its bag's label, as "
            "in release.labels[bags.ids]."
        )
    return Release(bags, one, mode, classes=classes)
