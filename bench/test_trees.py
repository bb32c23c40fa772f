import lightgbm
import numpy as np
import pytest

import fastagg as fa
from bench.common import gaussian


@pytest.mark.parametrize("entrant", ["LightGBM's own loss", "`BagLoss`"])
@pytest.mark.parametrize(("family", "own"), [("gaussian", "l2"), ("binomial", "binary")])
def test_rounds(race, family, own, entrant):
    X = gaussian(1_000_000, 16)
    y = X[:, 0] * X[:, 1] + X[:, 2] + np.random.default_rng(1).normal(size=len(X))
    y = 1.0 * (y > 0) if family == "binomial" else y
    objective = fa.BagLoss(fa.release(y, fa.make_bags(X, min_size=10, effort="fast")), family)
    params = {"objective": objective if "Bag" in entrant else own, "verbose": -1}
    rows = lightgbm.Dataset(X, y, params={"verbose": -1}).construct()
    race(
        f"30 boosting rounds, 1M × 16, {family}", entrant, lambda: lightgbm.train(params, rows, 30)
    )
