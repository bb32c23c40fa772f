"""From scikit-learn's `y` and `bags` to a release, and the score of predictions against it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score

from fastagg._bags import Bags
from fastagg._labels.aggregation import bag_means, one_label_a_bag
from fastagg._labels.release import Release
from fastagg._models.bag_loss import as_weights
from fastagg._models.exposure import as_exposure
from fastagg._utils.errors import InputError
from fastagg._utils.validation import as_matrix, as_vector, require_rows


def as_bags(ids: Any) -> Bags:
    if ids is None:
        raise InputError(
            "the bags did not arrive. Call sklearn.set_config(enable_metadata_routing=True), and "
            "pass bags= to the search's fit."
        )
    return ids if isinstance(ids, Bags) else Bags.from_ids(ids)


def class_shares(y: Any, classes: NDArray[Any]) -> Any:
    """The share of the second class if there are two, and otherwise of each."""
    if set(getattr(y, "columns", ())) == set(classes.tolist()):
        y = y[classes.tolist()]
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return np.asarray(y)[:, 1] if len(classes) == 2 else y
    if len(classes) > 2:
        return np.asarray(y).reshape(-1, 1) == classes
    return y if classes.tolist() == [0, 1] else np.asarray(y) == classes[1]


def explained(released: Release, predictions: Any, exposure: Any, weights: Any = None) -> float:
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


def are_shares(labels: NDArray[Any]) -> bool:
    """Whether numbers are fractions, perhaps noisy, and not the names of two classes."""
    return bool((labels % 1).any() or np.isin(labels, (0, 1)).all())


def release_of(y: ArrayLike, ids: ArrayLike | Bags, mode: str) -> Release:
    classes = range(np.shape(y)[1]) if np.ndim(y) == 2 and np.shape(y)[1] > 1 else None
    bags, labels = as_bags(ids), as_vector(y, "y") if classes is None else as_matrix(y, "y")
    require_rows("bags", len(bags.ids), "y", len(labels))
    one, differing = one_label_a_bag(labels, bags)
    if len(differing):
        raise InputError(
            f"y differs within the bag of row {differing[0]}. Give every row its bag's label, as "
            "in release.labels[bags.ids]."
        )
    return Release(bags, one, mode, classes=classes)
