"""`BagLoss`: the loss of a release, for any learner that takes a gradient."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastagg._kernels.boosting import add_means, row_derivatives, settle_bags, single_derivatives
from fastagg._labels.aggregation import bag_means
from fastagg._labels.release import Release, as_release
from fastagg._models.class_loss import ClassTerms, require_shares
from fastagg._models.exposure import as_exposure, implied_family
from fastagg._models.families import MULTINOMIAL
from fastagg._models.problem import Provenance, Settings, require_amounts, require_plausible
from fastagg._models.target import Target
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.types import CodeArray, FloatArray, IndexArray, Seed
from fastagg._utils.validation import as_count, as_generator, as_vector

_LARGEST_SCORE = 300.0  # Its exponential can still be summed and squared.


@documented
class BagLoss(Displayed):
    """The loss of a release as a function of one raw score a row, with its derivatives.

    It is half the deviance less a constant, with each bag weighed by its rows. Pass it to LightGBM
    as `objective` or to XGBoost as `obj`, with `start` as every row's initial score. For
    classes, scores and derivatives are rows × classes: set the library's `num_class`. If the
    library's data set has weights, a bag also weighs the mean of its rows' weights.

    Noise can take a private label outside the family's range, where that loss has no floor. So for
    a private release the label and the mean are both moved away from the limit, by an amount that
    grows with the noise. The loss then has a floor, and its minimum in expectation is where it was.

    Examples
    --------
    >>> from fastagg import Bags, Release
    >>> objective = BagLoss(Release(Bags.from_ids([0, 0, 1, 1]), [1.0, 3.0]))
    >>> objective.start, objective.value([2, 2, 2, 2]), objective([2, 2, 2, 2])[0].tolist()
    (2.0, 0.5, [1.0, 1.0, -1.0, -1.0])
    """

    def __init__(
        self,
        release: Release,
        family: str | None = None,
        loss: str = "auto",
        *,
        exposure: ArrayLike | None = None,
        power: float | None = None,
    ) -> None:
        provenance = Provenance.of(release := as_release(release))
        exposure = release._exposure_for(family, exposure)
        exposures = as_exposure(exposure, len(release.bags.ids))
        family = implied_family(family, exposure is not None) or "gaussian"
        target = provenance.target(release.bags, release.labels, exposures)
        self._set(target, provenance.settled(Settings(loss, family, power=power)), provenance)

    @classmethod
    def _of(cls, target: Target, settings: Settings, provenance: Provenance) -> "BagLoss":
        """The `settings` must be settled."""
        loss = object.__new__(cls)
        loss._set(target, settings, provenance)
        return loss

    def _set(self, target: Target, settings: Settings, provenance: Provenance) -> None:
        self.family, self.loss, self._provenance = settings.family, settings.loss, provenance
        self._distribution = settings.distribution
        self.power = self._distribution.power
        self._mean_label: Any = np.average(target.labels, 0, target.weights(True))
        if provenance.classes is None:
            require_amounts(target.least_exact, self._distribution)
            require_plausible(float(self._mean_label), self._distribution, provenance.privacy)
        else:
            require_shares(self._mean_label, provenance.privacy is not None)
        self._aim_at(target)

    def _aim_at(self, target: Target) -> None:
        self._target, self._subsets, bags = target, dict[bytes, BagLoss](), target.bags
        if self.family == MULTINOMIAL:
            return
        labels, shifts = target.labels, self._distribution.shift(target.row_noise)
        self._terms, self._ids = (bags.sizes, labels, shifts), bags.ids.astype(np.int32)
        if self.loss == "instance":
            self._terms = np.ones_like(bags.ids), labels[bags.ids], shifts[bags.ids]
            self._ids = np.arange(len(bags.ids), dtype=np.int32)

    @property
    def start(self) -> Any:
        """The one score for all rows that predicts the mean label; for classes, one a class."""
        if self.family == MULTINOMIAL:
            least = 1e-9 if self._provenance.privacy is None else 1e-3 / len(self._mean_label)
            return np.log(np.maximum(self._mean_label, least))
        family, exposure = self._distribution, self._target.exposure
        low, high = family.limits
        is_inside = low < self._mean_label < high
        mean = self._mean_label if is_inside else np.clip(self._mean_label, low + 1e-3, high - 1e-3)
        if self.power and (noise := self._target.noise) is not None:
            # An amount has a unit, so its least mean is half of what the noise could hide.
            mean = max(self._mean_label, np.sqrt(noise.mean() / len(noise)) / 2) or mean
        return float(family.link(mean if exposure is None else mean / exposure.mean()))

    def value(self, scores: ArrayLike) -> float:
        """Work out the mean loss.

        Parameters
        ----------
        scores : array_like of shape (n_rows,)
            Raw scores: before the logistic function or the exponential, and without any exposure.

        Returns
        -------
        float
            The loss for each row.
        """
        return float(self._by_bag(scores).sum() / len(self._target.bags.ids))

    def __call__(
        self, scores: ArrayLike, dataset: Any = None, sample_weight: ArrayLike | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """The gradient of the summed loss, and a curvature that bounds Fisher's matrix.

        A library that passes its `dataset` gets them in single precision, in which it works. Its
        estimator passes labels, scores and `sample_weight`, having read this signature.
        """
        loss, scores, _ = self._meant(scores, dataset, sample_weight)
        if self.family == MULTINOMIAL:
            terms = loss._class_terms(scores)
            return terms.gradient, terms.curvature
        values, ids, _, factors = loss._passes(scores)
        out: Any = np.empty((factors.shape[1], len(ids)), "f8" if dataset is None else "f4")
        derive = row_derivatives if dataset is None else single_derivatives
        derive(values, ids, self._distribution.code, factors, out)
        curvature = np.ones(len(ids), out.dtype) if self.family == "gaussian" else out[1]
        if (trust := loss._target.trust) is None:
            return out[0], curvature
        weights = trust[loss._target.bags.ids]
        return out[0] * weights, curvature * weights

    def metric(
        self,
        scores: ArrayLike,
        dataset: Any = None,
        *more: Any,
        sample_weight: ArrayLike | None = None,
    ) -> Any:
        """Give the mean loss for early stopping: as `feval`, `custom_metric` or `eval_metric`.

        Parameters
        ----------
        scores : array_like of shape (n_rows,)
            Raw scores. The libraries' estimators pass labels here, and then the scores.
        dataset : object, optional
            What the library passes.
        *more : object
            The weights and groups that LightGBM's estimators pass.
        sample_weight : array_like of shape (n_rows,), optional
            In place of the data set's weights.

        Returns
        -------
        tuple or float
            Its name and value, and for LightGBM that lower is better. For XGBoost's estimators,
            the value alone.
        """
        # LightGBM's estimators pass as many arguments as there are parameters, and XGBoost's two.
        loss, scores, unit = self._meant(scores, dataset, more[0] if more else sample_weight)
        value = loss.value(scores) / unit
        if isinstance(dataset, np.ndarray) and not more:
            return value
        is_xgboost = any(kind.__module__.startswith("xgboost") for kind in type(dataset).__mro__)
        return ("bag_loss", value) if is_xgboost else ("bag_loss", value, False)

    @documented
    def folds(self, n_folds: int = 4, rng: Seed = None) -> list[tuple[IndexArray, IndexArray]]:
        """Split the rows at random into folds of whole bags.

        Parameters
        ----------
        n_folds : int
            How many.

        Returns
        -------
        list of (ndarray, ndarray)
            For each fold, the rows to train on and the rows held out.
        """
        bags = self._target.bags
        if not 2 <= as_count(n_folds, "n_folds") <= bags.n_bags:
            raise InputError(
                f"cannot hold out {n_folds} folds of {bags.n_bags:,} bags. It takes at least two "
                "folds, and a bag for each."
            )
        folds = (as_generator(rng).permutation(bags.n_bags) % n_folds)[bags.ids]
        return [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(n_folds)]

    def subset(self, rows: ArrayLike) -> "BagLoss":
        """Restrict the loss to some whole bags.

        Parameters
        ----------
        rows : array_like
            Row numbers, as from `folds`, or a mask.

        Returns
        -------
        BagLoss
            Of those rows, in that order.
        """
        rows, sizes, ids = np.asarray(rows), self._target.bags.sizes, self._target.bags.ids
        target = self._target.of_rows(rows)
        if (target.bags.sizes[target.bags.ids] != sizes[ids[rows]]).any():
            raise InputError("these rows split a bag, which biases a fit. Take them from folds().")
        loss = copy(self)
        loss._aim_at(target)
        return loss

    def __repr__(self) -> str:
        power = f", power={self.power:g}" if self.power else ""
        return f"BagLoss({self._target.bags!r}, family={self.family!r}, loss={self.loss!r}{power})"

    def __deepcopy__(self, _: object) -> Self:
        return self  # LightGBM copies its parameters.

    def _meant(self, scores: Any, dataset: Any, weights: Any) -> tuple["BagLoss", ArrayLike, float]:
        """From a booster's arguments: the loss of its rows, their scores and their mean weight."""
        if isinstance(dataset, np.ndarray):  # Estimators pass labels before scores.
            scores, dataset = dataset, None
        loss, rows = self, getattr(dataset, "used_indices", None)  # A fold of `lightgbm.cv`.
        if rows is not None and len(scores) != len(self._target.bags.ids):
            key = (rows := np.asarray(rows)).tobytes()
            if key not in self._subsets:
                self._subsets[key] = self.subset(rows)
            loss = self._subsets[key]
        if (weights := _weights_of(dataset) if weights is None else weights) is None:
            return loss, scores, 1.0
        loss, target = copy(loss), loss._target
        weights = as_weights(weights, len(target.bags.ids))
        loss._target = replace(
            target, trust=target.weights(False) * bag_means(weights, target.bags)
        )
        return loss, scores, float(weights.mean())

    def _passes(self, given: ArrayLike) -> tuple[FloatArray, CodeArray, FloatArray, FloatArray]:
        """The rows' values and terms as kernels take them, and the results of `settle_bags`."""
        scores, bags = np.ascontiguousarray(given, np.float64).ravel(), self._target.bags
        if len(scores) != len(bags.ids):
            raise InputError(
                f"there are {len(scores):,} scores for {len(bags.ids):,} rows. Give one each, in "
                "the release's order. For some of its bags, use subset(rows)."
            )
        if self.loss == "aggregate":
            scores = bag_means(scores, bags)[bags.ids]
        if self.family != "gaussian":
            scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
            np.exp(scores, out=scores)
        if (exposure := self._target.exposure) is not None:
            scores *= bag_means(exposure, bags)[bags.ids] if self.loss == "aggregate" else exposure
        n_terms, code = len(self._terms[0]), self._distribution.code
        sums = np.zeros((n_terms, 3 if self.family == "binomial" else 1))
        factors = np.empty((n_terms, 1 if self.family == "gaussian" else 2))
        add_means(scores, self._ids, code, sums)
        settle_bags(*self._terms, code, sums, factors)
        if self.power:  # The kernel has divided by Poisson's variance, which is the mean itself.
            factors *= sums ** (1 - self.power)
        return scores, self._ids, sums, factors

    def _class_terms(self, given: ArrayLike) -> ClassTerms:
        target, scores = self._target, np.ascontiguousarray(given, np.float64)
        ids, sizes = target.bags.ids, target.bags.sizes
        if scores.shape != (wanted := (len(ids), target.labels.shape[1])):
            raise InputError(
                f"the scores have shape {scores.shape}. Give one for each row and class, {wanted}, "
                "as LightGBM and XGBoost do when num_class is set."
            )
        weights = target.weights(True)
        return ClassTerms(self.loss, scores, ids, sizes, target.labels, target.row_noise, weights)

    def _by_bag(self, scores: ArrayLike) -> FloatArray:
        """Each bag's part of the summed loss."""
        if self.family == MULTINOMIAL:
            return self._class_terms(scores).by_bag
        (sizes, labels, shifts), settled = self._terms, self._passes(scores)[2].T
        family, complements = self._distribution, settled[1] if self.family == "binomial" else 1.0
        losses = sizes * family.loss(family.shifted(labels, shifts), settled[0], complements)
        if self.loss == "instance":
            losses = np.bincount(self._target.bags.ids, losses)
        return losses * self._target.weights(False)


def as_weights(given: ArrayLike, n_rows: int) -> FloatArray:
    weights = as_vector(given, "sample_weight")
    if len(weights) != n_rows:
        raise InputError(
            f"there are {len(weights):,} weights for {n_rows:,} rows. Give one for each row."
        )
    if weights.min() < 0 or not weights.any():
        raise InputError(
            "a weight is negative, or all are 0. Give weights of 0 or more, not all 0."
        )
    return weights


def _weights_of(dataset: Any) -> Any:
    """The weights of a data set of LightGBM's or XGBoost's, or None."""
    if getattr(dataset, "_handle", True) is None:  # LightGBM has not yet built it.
        return dataset.weight
    weights = dataset.get_weight() if hasattr(dataset, "get_weight") else None
    return weights if weights is not None and len(weights) else None
