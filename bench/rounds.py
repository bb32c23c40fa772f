"""`python -m bench rounds`: a boosting round under `BagLoss` and under LightGBM's own loss.

The two boosters grow a tree each by turns, so that the host disturbs both alike. LightGBM builds
its histograms by row or by column, and left alone chooses by a timed trial, so both are measured.
"""

import time

import lightgbm
import numpy as np

import fastagg as fa
from bench.common import gaussian, markdown

OWN_LOSS = {"gaussian": "l2", "binomial": "binary", "poisson": "poisson"}


def milliseconds(rows: lightgbm.Dataset, objective: fa.BagLoss, layout: str) -> np.ndarray:
    """The mean of 30 rounds under the library's loss and under ours."""
    params = {f"force_{layout}_wise": True, "verbose": -1}
    own = lightgbm.Booster(params | {"objective": OWN_LOSS[objective.family]}, rows)
    ours = lightgbm.Booster(params | {"objective": "none"}, rows)
    clock = [time.perf_counter()]
    for _ in range(30):
        for booster, given in (own, None), (ours, objective):
            booster.update(fobj=given)
            clock.append(time.perf_counter())
    return 1000 * np.diff(clock).reshape(-1, 2).mean(axis=0)


def main() -> None:
    X, rng = gaussian(1_000_000, 16), np.random.default_rng(1)
    bags = fa.make_bags(X, min_size=10)
    signal = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=len(X))
    labels = signal, 1.0 * (signal > 0), 1.0 * rng.poisson(np.exp(signal / 4))
    table = []
    for family, y in zip(OWN_LOSS, labels, strict=True):
        objective = fa.BagLoss(fa.release(y, bags), family)
        objective(np.zeros(len(y)))  # Loads the kernels.
        rows = lightgbm.Dataset(X, y, params={"verbose": -1}).construct()
        for layout, name in ("row", "by row"), ("col", "by column"):
            runs = np.array([milliseconds(rows, objective, layout) for _ in range(5)])
            low, middle, high = np.quantile(runs[:, 1] / runs[:, 0], [0, 0.5, 1])
            times = [f"{each:.0f}" for each in np.median(runs, axis=0)]
            table.append([family, name, *times, f"{middle:.2f} ({low:.2f} to {high:.2f})"])
    print(markdown(["Family", "Histograms", "Own loss, ms", "`BagLoss`, ms", "Ratio"], table))


if __name__ == "__main__":
    main()
