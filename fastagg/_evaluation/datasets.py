"""The three synthetic data sets of Agarwal et al. (2025), with labels of any family."""

from typing import NamedTuple

import numpy as np

from fastagg._models.families import FAMILY
from fastagg._utils.choices import FAMILIES
from fastagg._utils.docstrings import documented
from fastagg._utils.html import elements
from fastagg._utils.types import FloatArray, Seed
from fastagg._utils.validation import as_choice, as_count, as_generator, as_real


class Synthetic(NamedTuple):
    """Generated data, which unpacks as `X, y, coef`.

    Parameters
    ----------
    X, y, coef : ndarray
        The features, the labels and the true coefficients.
    """

    X: FloatArray
    y: FloatArray
    coef: FloatArray

    def __repr__(self) -> str:
        return f"Synthetic(X: {self.X.shape}, y: {self.y.shape}, coef: {self.coef.shape})"

    def _repr_html_(self) -> str:
        return elements("pre", [repr(self)])


@documented
def make_isotropic(
    n_rows: int = 50_000,
    n_features: int = 32,
    *,
    family: str = "gaussian",
    sigma: float = 0.5,
    signal: float = 1.0,
    rng: Seed = None,
) -> Synthetic:
    """Standard normal rows, scaled to unit length, with labels and the true coefficients.

    Parameters
    ----------
    n_rows : int
        The number of rows.
    n_features : int
        The number of columns.
    sigma : float
        The standard deviation of Gaussian labels. Other labels are drawn about their means.
    signal : float
        The coefficients are uniform on (0, 1), and then scaled to have this sum.
    rng : int or numpy.random.Generator, optional
        Repeats the result.

    Returns
    -------
    Synthetic
        X, y and the true coefficients.

    Examples
    --------
    >>> X, y, coef = make_isotropic(1000, 4, family="binomial", rng=0)
    >>> X.shape, sorted(set(y.tolist())), round(float(coef.sum()), 9)
    ((1000, 4), [0.0, 1.0], 1.0)
    """
    return generate("isotropic", n_rows, n_features, family, sigma, signal, rng)


def make_independent(
    n_rows: int = 50_000,
    n_features: int = 32,
    *,
    family: str = "gaussian",
    sigma: float = 0.5,
    signal: float = 1.0,
    rng: Seed = None,
) -> Synthetic:
    """Like `make_isotropic`, with columns drawn at variances uniform on (1, 10).

    Returns
    -------
    Synthetic
        X, y and the true coefficients.
    """
    return generate("independent", n_rows, n_features, family, sigma, signal, rng)


def make_correlated(
    n_rows: int = 50_000,
    n_features: int = 32,
    *,
    family: str = "gaussian",
    sigma: float = 0.5,
    signal: float = 1.0,
    rng: Seed = None,
) -> Synthetic:
    """Like `make_isotropic`, with rows multiplied by one standard normal square matrix.

    Returns
    -------
    Synthetic
        X, y and the true coefficients.
    """
    return generate("correlated", n_rows, n_features, family, sigma, signal, rng)


documented(make_independent, make_isotropic)
documented(make_correlated, make_isotropic)


def generate(
    kind: str, n_rows: int, n_features: int, family: str, sigma: float, signal: float, rng: Seed
) -> Synthetic:
    generator, width = as_generator(rng), as_count(n_features, "n_features")
    X = generator.standard_normal((as_count(n_rows, "n_rows"), width))
    if kind == "independent":
        X *= np.sqrt(generator.uniform(1, 10, width))
    elif kind == "correlated":
        X = X @ generator.standard_normal((width, width))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    coef = generator.uniform(size=width)
    coef *= as_real(signal, "signal") / coef.sum()

    means = FAMILY[as_choice(family, "family", FAMILIES)].mean(X @ coef)
    if family == "gaussian":
        noise = generator.normal(0.0, as_real(sigma, "sigma", least=0.0), len(X))
        return Synthetic(X, means + noise, coef)
    if family == "tweedie":  # A Poisson number of exponential amounts, of variance mean ** 1.5.
        amounts = generator.gamma(generator.poisson(2 * np.sqrt(means)), np.sqrt(means) / 2)
        return Synthetic(X, amounts, coef)
    draws = generator.binomial(1, means) if family == "binomial" else generator.poisson(means)
    return Synthetic(X, np.asarray(draws, np.float64), coef)
