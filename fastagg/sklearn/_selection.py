"""The splitter and the scorer, which keep bags whole."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.metadata_routing import MetadataRequest

from fastagg._labels.release import Release
from fastagg._models.bag_loss import BagLoss
from fastagg._utils.docstrings import documented
from fastagg._utils.pairing import shared_index
from fastagg._utils.types import Seed
from fastagg.sklearn._labels import as_bags, class_shares, explained, release_of
from fastagg.sklearn._searches import exposure_keywords, stopping_a_search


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
        given = as_bags(groups if bags is None else bags)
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

    @stopping_a_search
    def __call__(
        self, estimator: Any, X: Any, y: Any, bags: Any = None, exposure: Any = None
    ) -> float:
        shared_index(X=X, y=y, bags=bags, exposure=exposure)
        if is_classifier(estimator):
            classes, predictions, exposure = estimator.classes_, estimator.predict_proba(X), None
            y, predictions = (
                class_shares(y, classes),
                predictions[:, 1] if len(classes) == 2 else predictions,
            )
        else:
            predictions = estimator.predict(X, **exposure_keywords(estimator, exposure))
        return explained(release_of(y, as_bags(bags), "llp"), predictions, exposure)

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
