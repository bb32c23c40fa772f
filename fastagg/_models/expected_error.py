"""The parameter error E‖θ̂ − θ‖² that bags will give, before any label is released."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags import Bags, as_bags
from fastagg._design.block_design import design_of
from fastagg._design.blocks import Features, as_features, require_finite_features, require_narrow
from fastagg._design.dense import times
from fastagg._labels.aggregation import bag_means
from fastagg._labels.calibration import noise_variances
from fastagg._labels.privacy import Privacy, as_privacy
from fastagg._models.block_passes import new_part
from fastagg._models.families import FAMILY
from fastagg._models.problem import Problem, Settings
from fastagg._models.solver import Solver
from fastagg._models.target import Target
from fastagg._utils.choices import FAMILIES, LOSSES, MODES
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, counted
from fastagg._utils.pairing import as_coefficients, shared_index
from fastagg._utils.threads import available_cores, serial_blas
from fastagg._utils.types import FeaturesLike, FloatArray, IndexArray
from fastagg._utils.validation import (
    as_choice,
    as_count,
    as_real,
    require_rows,
)


@documented
def expected_error(
    X: FeaturesLike,
    bags: Bags,
    *,
    mode: str,
    loss: str,
    sigma: float | None = None,
    coef: ArrayLike | None = None,
    privacy: Privacy | None = None,
    family: str = "gaussian",
) -> float:
    """E‖θ̂ − θ‖² of a fit without intercept: exact for a linear model, first-order for a GLM.

    Parameters
    ----------
    bags : Bags
        They must have been made without labels.
    loss : {"instance", "bag", "aggregate"}
        As in `fit`.
    sigma : float
        The standard deviation of a Gaussian label about its mean. GLMs do not read it.
    coef : array_like of shape (n_features,), optional
        The true θ. Only a linear model under LLP with the bag or aggregate loss can do without.
    privacy : Privacy, optional
        Adds that release's noise, at no cost in ε. Clipping is taken to be rare.

    Returns
    -------
    float
        The squared error of the coefficients, averaged over the labels' noise.

    Examples
    --------
    >>> bags = Bags.from_ids([0, 0, 1, 1])
    >>> round(expected_error([1, 1, 2, 2], bags, mode="llp", loss="bag", sigma=1), 9)
    0.1
    """
    with serial_blas():
        case = _Case(X, bags, mode, loss, sigma, coef, privacy, family)
        return case.squared_bias + float(case.variances @ case.sensitivity(case.inverse_hessian))


def error_bound(
    X: FeaturesLike,
    bags: Bags,
    *,
    mode: str,
    loss: str,
    sigma: float | None = None,
    coef: ArrayLike | None = None,
    privacy: Privacy | None = None,
    family: str = "gaussian",
) -> float:
    """An upper bound on `expected_error`, which takes the same arguments.

    For a linear model it depends on the bags through their sizes, their k-means cost along θ and
    their centroids' least eigenvalue, which is why the strategies aim at those.

    Returns
    -------
    float
        The bound.
    """
    with serial_blas():
        case = _Case(X, bags, mode, loss, sigma, coef, privacy, family)
        weakest = float(np.linalg.eigvalsh(case.inverse_hessian)[-1])
        if family != "gaussian":
            return case.squared_bias + weakest * float(case.variances @ case.sensitivity(case.root))
    sizes, n_coef = bags.sizes, len(case.theta)
    within = float(sizes @ case.spreads)
    drawn = within if mode == "mir" else 0.0
    if loss == "instance":
        return weakest * (within + drawn + (sizes * case.noise).max() * min(len(sizes), n_coef))
    return weakest * (case.noise.max() * n_coef + drawn / sizes.min())


def random_bags_error(
    X: FeaturesLike,
    *,
    min_size: int,
    mode: str,
    loss: str,
    sigma: float,
    coef: ArrayLike | None = None,
    privacy: Privacy | None = None,
) -> float:
    """The `expected_error` of a linear model, averaged over random bags, from X's moments alone.

    Returns
    -------
    float
        The squared error of the coefficients.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10_000, 4))
    >>> round(random_bags_error(X, min_size=10, mode="llp", loss="bag", sigma=1), 3)
    0.004
    """
    features, k = as_features(X), as_count(min_size, "min_size")
    theta = _checked_theta(X, features, mode, loss, coef, "gaussian")
    (n_rows, n_coef), n_bags = features.shape, len(features) // k
    design, ones = design_of(features, available_cores()), np.ones(n_rows)
    origin = design.scales().medians
    moments = design.gram(origin, ones / n_rows, None)
    mean, covariance = (
        origin + moments[-1, :-1],
        moments[:-1, :-1] - np.outer(*[moments[-1, :-1]] * 2),
    )
    gram = n_rows * (covariance + np.outer(mean, mean))
    scales = np.sqrt(gram.diagonal())
    if (
        n_bags <= n_coef + 1
        or np.linalg.matrix_rank(gram / (np.outer(scales, scales) + 1e-300)) < n_coef
    ):
        raise _unspanned(n_bags, n_coef)

    between = n_bags * (covariance * (n_rows - k) / (k * (n_rows - 1)) + np.outer(mean, mean))
    signal, variance = float(theta @ covariance @ theta), as_real(sigma, "sigma", least=0.0) ** 2
    variance = variance / k if mode == "llp" else variance + signal * (1 - 1 / k)
    variance += _privacy_noise(privacy, np.array([k]), mode)[0]
    if loss != "instance":
        # The mean of an inverse Wishart matrix exceeds the inverse of its mean by this factor.
        excess = n_bags / (n_bags - (n_coef + 1) * (1 - 1 / k))
        return float(variance * np.trace(np.linalg.inv(between)) * excess)
    shrinkage = np.linalg.solve(gram, k * between)
    spread = k * np.trace(np.linalg.solve(gram, shrinkage.T))
    scatter = signal * (1 - 1 / k) / k
    return float(np.sum((shrinkage @ theta - theta) ** 2) + (variance + scatter) * spread)


documented(error_bound, expected_error)
documented(random_bags_error, expected_error)


class _Case:
    """The fit to noiseless bag labels, and how each label's noise moves it."""

    def __init__(
        self,
        X: FeaturesLike,
        bags: Bags,
        mode: str,
        loss: str,
        sigma: float | None,
        coef: ArrayLike | None,
        privacy: Privacy | None,
        family: str,
    ) -> None:
        features, sizes = as_features(X), as_bags(bags).sizes
        require_rows("X", len(features), "bags", len(bags.ids))
        shared_index(bags=bags, X=X)
        if bags._depend_on_labels:
            raise InputError(
                "these bags were made from labels, and the error formulas hold only for bags that "
                "were not. Measure the error with compare instead."
            )
        self.theta = _checked_theta(X, features, mode, loss, coef, family)
        means = FAMILY[family].mean(times(features, self.theta))
        labels = bag_means(means, bags)
        self.spreads = bag_means((means - labels[bags.ids]) ** 2, bags)
        noise = bag_means(FAMILY[family].variance(means, 1 - means), bags)
        if family == "gaussian":
            noise *= as_real(sigma, "sigma", least=0.0) ** 2
        self.noise = noise / (sizes if mode == "llp" else 1) + _privacy_noise(privacy, sizes, mode)
        self.variances = self.noise + (self.spreads if mode == "mir" else 0.0)

        self.part = new_part(features, Target(bags, labels), available_cores())
        problem = Problem.of(self.part.alone, Settings(loss, family, intercept=False))
        self.objective, solution = problem.objective, Solver(problem, 0 * self.theta).solve()
        if len(solution.undetermined):
            raise _unspanned(bags.n_bags, len(self.theta))
        if not solution.converged:
            raise InputError("coef puts the means at the edge of their range. Use a smaller one.")
        unbiased = loss == "bag" or (loss == "aggregate" and family == "gaussian")
        self.squared_bias = 0.0 if unbiased else float(np.sum((solution.theta - self.theta) ** 2))
        self.root = solution.basis @ np.linalg.cholesky(solution.inverse_hessian)

    @cached_property
    def inverse_hessian(self) -> FloatArray:
        return self.root @ self.root.T

    def sensitivity(self, matrix: FloatArray) -> FloatArray:
        """The squared length, after `matrix`, of the gradient's slope in each bag's label."""
        part, objective = self.part, self.objective

        def of_tile(tile: slice) -> FloatArray:
            if objective.averages_predictions:
                slopes, loss = part.mean_loss(objective, self.theta, tile)
                slopes *= loss.fisher[:, None]
            else:
                slopes = part.centroids_of(objective.origin, tile)
            return np.sum((slopes @ matrix) ** 2, axis=1)

        lengths = np.concatenate([*map(of_tile, part.bag_tiles())])
        return lengths * part.bags.sizes**2 if objective.loss == "instance" else lengths


def _checked_theta(
    X: FeaturesLike, features: Features, mode: str, loss: str, coef: ArrayLike | None, family: str
) -> FloatArray:
    as_choice(mode, "mode", MODES)
    as_choice(loss, "loss", LOSSES)
    if not FAMILY[as_choice(family, "family", FAMILIES)].is_canonical:
        raise InputError(
            "the error of a Tweedie fit depends on how widely the labels vary, so it cannot be "
            "predicted. Measure it with compare instead."
        )
    require_finite_features(features)
    require_narrow(features, "the predicted error", "Measure the error with compare instead.")
    if coef is None:
        if mode == "mir" or loss == "instance" or family != "gaussian":
            raise InputError("this error depends on the true coefficients. Pass a guess as coef.")
        return np.zeros(features.shape[1])
    return as_coefficients(coef, "coef", X, features.shape[1])


def _privacy_noise(privacy: Privacy | None, sizes: IndexArray, mode: str) -> FloatArray:
    if privacy is None:
        return np.zeros(len(sizes))
    return noise_variances(as_privacy(privacy), sizes, mode)


def _unspanned(n_bags: int, n_coef: int) -> InputError:
    return InputError(
        f"the error is undefined: {counted(n_bags, 'bag')} do not span the {n_coef} columns of X. "
        "Use more bags, or drop constant and collinear columns."
    )
