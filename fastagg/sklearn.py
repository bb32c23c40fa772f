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

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from types import FrameType
from typing import Any, ClassVar, ParamSpec, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastagg._bags import Bags
from fastagg._design.blocks import as_features
from fastagg._labels.aggregation import bag_means, one_label_a_bag
from fastagg._labels.release import Release
from fastagg._models.bag_loss import BagLoss, as_weights
from fastagg._models.exposure import as_exposure
from fastagg._models.trees.params import by_main_names
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.pairing import column_names, shared_index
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

_Arguments = ParamSpec("_Arguments")
_FEWEST_BAG_LABELS = 20
_SEARCHES = "sklearn.model_selection._validation"


class _Refusal:
    """An error in place of a score.

    A search turns what a scorer raises into NaN, and then picks its first candidate. But it reads
    the `item` of what a scorer returns with no such guard, and refuses what is not a number.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    @property
    def item(self) -> Any:
        raise self.error

    def __str__(self) -> str:
        return str(self.error)


def _stopping_a_search(score: Callable[_Arguments, float]) -> Callable[_Arguments, Any]:
    """A call that is wrong for every candidate ends the search that made it."""

    @wraps(score)
    def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        try:
            return score(*args, **kwargs)
        except (InputError, TypeError) as error:
            if _search_frame("_score", is_direct=True) is None:
                raise
            return _Refusal(error)

    return guarded


def _search_frame(name: str, is_direct: bool = False) -> FrameType | None:
    """The nearest call of this function of scikit-learn's. If direct, with no user's in between."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == _SEARCHES and frame.f_code.co_name == name:
            return frame
        if is_direct and module != __name__ and not module.startswith("sklearn."):
            break
        frame = frame.f_back
    return None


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
            _release(y, np.arange(X.shape[0]) if bags is None else bags, self.mode),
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
        _exposed(self, exposure)
        shared_index(X=X, y=y, bags=bags, sample_weight=sample_weight, exposure=exposure)
        if bags is None and exposure is not None and not self.fitted_with_bags_:
            bags = np.arange(len(as_vector(y, "y")))
        if bags is not None:
            released = _release(y, bags, self.mode)
            return _explained(released, self._mean(X, exposure), exposure, sample_weight)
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
        _require_bags_for(labels, bags)
        if exposure is not None:
            _require_scorers_of_exposure(self)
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

    @_stopping_a_search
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
        _require_bags_for(labels, bags)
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
        self._fit(features, _shares(labels, self.classes_), bags, family, column_names(X))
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

    @_stopping_a_search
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

    It asks for `bags` and any `exposure` by metadata routing. With an exposure, 0 is what one rate
    for all rows explains. Use the instance `bag_scorer`.
    """

    @_stopping_a_search
    def __call__(
        self, estimator: Any, X: Any, y: Any, bags: Any = None, exposure: Any = None
    ) -> float:
        shared_index(X=X, y=y, bags=bags, exposure=exposure)
        if is_classifier(estimator):
            classes, predictions, exposure = estimator.classes_, estimator.predict_proba(X), None
            y, predictions = (
                _shares(y, classes),
                predictions[:, 1] if len(classes) == 2 else predictions,
            )
        else:
            predictions = estimator.predict(X, **_exposed(estimator, exposure))
        return _explained(_release(y, _as_bags(bags), "llp"), predictions, exposure)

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
    model = getattr(_last_step(estimator), "model_", None)
    if exposure is None and getattr(model, "uses_exposure", False):
        raise InputError(
            "the model gives rates, and labels are counts. Pass `exposure=`; in a search, call "
            "sklearn.set_config(enable_metadata_routing=True) first."
        )
    return {} if exposure is None else {"exposure": exposure}


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _require_scorers_of_exposure(estimator: AggregateRegressor) -> None:
    """scikit-learn's own scorers give `predict` no exposure, and a search would hide its error."""
    frame = _search_frame("_fit_and_score")
    if frame is None or type(estimator).predict is not AggregateRegressor.predict:
        return
    scorer, scored = frame.f_locals.get("scorer"), _last_step(frame.f_locals.get("estimator"))
    scorers = getattr(scorer, "_scorers", {"": scorer}).values()
    if scored is estimator and any(hasattr(each, "_score_func") for each in scorers):
        raise InputError(
            "scikit-learn's scorers predict without the exposure, which this model needs. Use "
            "scoring=bag_scorer, and call sklearn.set_config(enable_metadata_routing=True)."
        )


def _require_bags_for(labels: NDArray[Any], bags: Any) -> None:
    """A fold may hold just one row of a bag, so in a search all of `y` is looked at too."""
    if bags is not None:
        return
    frame = _search_frame("_fit_and_score")
    for each in labels, np.asarray(frame and frame.f_locals.get("y")):
        if each.dtype.kind == "f":
            values, counts = np.unique(each[np.isfinite(each)], return_counts=True)
            if np.count_nonzero(values % 1) >= _FEWEST_BAG_LABELS and counts.min() > 1:
                raise InputError(
                    f"y looks like bag labels, since each of its {len(values):,} values is "
                    "repeated, and a fit that takes them for single rows' labels is biased. Pass "
                    "`bags=`. For true labels of single rows, pass bags=np.arange(len(y))."
                )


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


def _explained(released: Release, predictions: Any, exposure: Any, weights: Any = None) -> float:
    """R² over bags, against their mean label, or with an exposure against one rate."""
    bags, labels = released.bags, released.labels
    require_rows("X", len(predictions), "y", len(bags.ids))
    if bags.n_bags < 2:
        raise InputError("one bag cannot be scored. Hold out two or more, as BagKFold does.")
    means = bag_means(predictions, bags)
    if weights is not None:
        weights = bag_means(as_weights(weights, len(bags.ids)), bags)
    if (exposures := as_exposure(exposure, len(bags.ids))) is None:
        pooling = "variance_weighted" if labels.ndim == 2 else "uniform_average"
        return float(r2_score(labels, means, sample_weight=weights, multioutput=pooling))
    exposures = bag_means(exposures, bags)
    rate = np.average(labels, weights=weights) / np.average(exposures, weights=weights)
    missed, total = (
        np.average((labels - each) ** 2, weights=weights) for each in (means, rate * exposures)
    )
    return float(1 - missed / total if total else missed == 0)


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
