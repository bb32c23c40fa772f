"""The rivals, each as the call that a user would make."""

from typing import Any

import numpy as np
import pandas as pd

from fastagg._utils.types import FloatArray, IndexArray


def microagg1d(y: FloatArray, min_size: int) -> IndexArray:
    from microagg1d import univariate_microaggregation

    return univariate_microaggregation(y, min_size)


def k_means_constrained(X: FloatArray, min_size: int) -> IndexArray:
    from k_means_constrained import KMeansConstrained

    model = KMeansConstrained(len(X) // min_size, size_min=min_size, n_init=1, random_state=0)
    return model.fit_predict(X)


def kmeans_then_hungarian(X: FloatArray, min_size: int) -> IndexArray:
    """The paper's method: plain k-means, then an optimal matching of rows to k seats a centre."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans

    distances = KMeans(len(X) // min_size, n_init=1, random_state=0).fit_transform(X) ** 2
    return linear_sum_assignment(np.repeat(distances, min_size, axis=1))[1] // min_size


def linear_regression(X: FloatArray, y: FloatArray) -> FloatArray:
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def groupby_then_regression(X: FloatArray, ids: IndexArray, labels: FloatArray) -> FloatArray:
    return linear_regression(pd.DataFrame(X, copy=False).groupby(ids).mean().to_numpy(), labels)


def statsmodels_logistic(X: FloatArray, y: FloatArray) -> FloatArray:
    import statsmodels.api as sm

    return sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-8).params[1:]


def glum_logistic(X: FloatArray, y: FloatArray) -> FloatArray:
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8).fit(X, y).coef_


def opendp_noise(kind: str, scale: float, count: int) -> list[int]:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    metric = (dp.l1_distance if kind == "laplace" else dp.l2_distance)(T="i64")
    make = getattr(dp.m, f"make_{kind}")
    return make(dp.vector_domain(dp.atom_domain(T="i64")), metric, scale=scale)([0] * count)


def superkmeans_training(X: FloatArray, min_size: int) -> FloatArray:
    """The centres alone. It assigns no row, and promises no size."""
    from superkmeans import SuperKMeans

    return SuperKMeans(len(X) // min_size, X.shape[1], hierarchical=True).train(X)


def polars_ds_logistic(frame: Any) -> FloatArray:
    """Of a Polars frame whose last column is the label."""
    import polars_ds

    *names, target = frame.columns
    fitted = frame.select(polars_ds.logistic_reg(*names, target=target, tol=1e-8))
    return fitted.item().to_numpy()[:-1]
