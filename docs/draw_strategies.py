"""Draws images/strategies.png: each strategy's bags on one 2-D data set."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import fastagg as fa
from fastagg._utils.choices import STRATEGIES


def main() -> None:
    rng = np.random.default_rng(3)
    X = rng.normal(size=(160, 2)) * [2.2, 1.0]
    y = X @ [0.4, 0.8] + rng.normal(0, 0.3, len(X))
    figure = Figure(figsize=(11, 6.4), layout="constrained")
    for axes, strategy in zip(figure.subplots(3, 3).flat, STRATEGIES, strict=True):
        bags = fa.make_bags(X, y, min_size=10, strategy=strategy, rng=0)
        centroids = np.array([X[bags.ids == bag].mean(axis=0) for bag in range(bags.n_bags)])
        colours = [f"C{bag % 10}" for bag in bags.ids]
        spokes = np.stack([X, centroids[bags.ids]], axis=1)
        axes.add_collection(LineCollection(list(spokes), colors=colours, linewidths=0.6, alpha=0.6))
        axes.scatter(*X.T, c=colours, s=7)
        axes.scatter(*centroids.T, c="black", s=16, zorder=3)
        condition = fa.describe_bags(bags, X).condition_number
        axes.set(title=f"{strategy} (κ = {condition:.1f})", aspect="equal", xticks=[], yticks=[])
    figure.savefig(Path(__file__).parent / "images" / "strategies.png", dpi=90)


if __name__ == "__main__":
    main()
