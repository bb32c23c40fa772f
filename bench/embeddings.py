"""`python -m bench embeddings`: a real table of embeddings, and k-means on wide rows."""

import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fastagg as fa
from bench import peers
from bench.common import data_file, markdown, within_share
from bench.defaults import by_turns
from bench.trees import Data

N_SPLITS = 10


def packages() -> str:
    frame = pd.read_parquet(data_file("package_embeddings.parquet"))
    frame = frame[["embedding"]].assign(y=frame.section.isin(["libs", "libdevel"]))
    rows = []
    for strategy, k in ("whitened", 50), ("random", 50), ("random", 1):
        scores = []
        for seed, training, held in Data("", frame, (0, 1)).splits(N_SPLITS):
            options = {"strategy": strategy, "allow": "exact-labels", "seed": seed}
            released = fa.release_table(training, label="y", min_size=k, **options)
            scores.append(roc_auc_score(held.y, fa.fit_table(released).predict(held)))
        rows.append(
            [
                f"`{strategy}`, k = {k}" if k > 1 else "All labels",
                f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})",
            ]
        )
    return markdown(["Package embeddings", "AUC"], rows)


def wide() -> str:
    """Rows of rank 48, whose strengths fall off as in real embeddings, plus noise."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(384, 48)))[0] * np.arange(1, 49) ** -0.5
    X = rng.standard_normal((200_000, 48), np.float32) @ axes.T.astype(np.float32)
    X += 0.04 * rng.standard_normal(X.shape, np.float32)

    def ours() -> fa.Bags:
        return fa.make_bags(X, min_size=10, strategy="kmeans", rng=0)

    def in_all_directions() -> fa.Bags:
        with patch("fastagg._bagging.kmeans.strategies._WIDE", X.shape[1] + 1):
            return ours()

    calls = {"fastagg": ours, "fastagg, in all directions": in_all_directions}
    costs = [f"{within_share(X, call().ids):.4f}" for call in calls.values()]
    calls["SuperKMeans, training alone"] = lambda: peers.superkmeans_training(X, 10)
    seconds = by_turns(*calls.values())
    rows = (
        [name, f"{each:.2f}", f"{each / seconds[0]:.1f}", cost]
        for name, each, cost in zip(calls, seconds, [*costs, ""], strict=True)
    )
    return markdown(["`kmeans`, 200,000 × 384, k = 10", "Seconds", "× first", "Cost"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fa.FastaggWarning)
    print(packages(), wide(), sep="\n")
