"""`python -m bench trees [trees|noise|alpha]...`: the learners on real tables, on held-out rows."""

import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

import fastagg as fa
from bench.common import data_file, markdown

N_SPLITS = 3
ONE_KIND = {"num_leaves": 31, "learning_rate": 0.1, "feature_fraction": 0.5}
"""For the fits to a label a row, which have enough labels to need no choice of tree."""


class Data(NamedTuple):
    name: str
    frame: pd.DataFrame
    """With its label in "y"."""
    bounds: tuple[float, float]

    def splits(self, count: int = N_SPLITS) -> Iterator[tuple[int, pd.DataFrame, pd.DataFrame]]:
        for seed in range(count):
            held = self.frame.sample(frac=0.25, random_state=seed)
            yield seed, self.frame.drop(held.index), held

    def score(self, model: fa.Model, held: pd.DataFrame) -> float:
        measure = roc_auc_score if self.bounds == (0, 1) else r2_score
        return float(measure(held.y, model.predict(held)))

    @property
    def family(self) -> str:
        return "binomial" if self.bounds == (0, 1) else "gaussian"


def tables() -> Iterator[Data]:
    housing = pd.read_csv(data_file("housing.csv"))
    yield Data("Housing, R²", housing.rename(columns={"median_house_value": "y"}), (0, 500_001))
    hours = pd.read_csv(data_file("hour.csv")).drop(columns=["casual", "registered", "instant"])
    yield Data("Bike hours, R²", hours.rename(columns={"cnt": "y"}), (0, 1000))
    adult = pd.read_csv(data_file("adult.data.gz"), header=None, skipinitialspace=True)
    adult = adult.drop(columns=14).add_prefix("c").assign(y=1.0 * (adult[14] == ">50K"))
    yield Data("Adult, AUC", adult, (0, 1))


def learners(data: Data, epsilon: float | None) -> Iterator[list[object]]:
    noise = {"epsilon": epsilon, "bounds": data.bounds} if epsilon else {"allow": "exact-labels"}
    for k in 10, 50:
        scores = []
        for seed, training, held in data.splits():
            released = fa.release_table(training, label="y", min_size=k, seed=seed, **noise)
            trees = {"learner": "trees", "seed": seed}
            fits = {"alpha": "auto"}, trees | {"loss": "instance", "params": ONE_KIND}, trees
            models = [fa.fit_table(released, family=data.family, **options) for options in fits]
            if epsilon:  # Without noise, the guided benchmark has this figure.
                at_random = fa.release_table(
                    training, label="y", min_size=k, strategy="random", seed=seed, **noise
                )
                models.append(fa.fit_table(at_random, family=data.family, **trees))
            scores.append([data.score(model, held) for model in models])
        yield [data.name, k, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))]


def on_all_labels(data: Data) -> str:
    scores = []
    for seed, training, held in data.splits():
        singletons = training.assign(row=range(len(training)))
        model = fa.fit_table(
            singletons, bag="row", label="y", learner="trees", seed=seed, params=ONE_KIND
        )
        scores.append(data.score(model, held))
    return f"{np.mean(scores):.3f}"


def alphas(data: Data) -> list[object]:
    scores = []
    for seed, training, held in data.splits():
        released = fa.release_table(
            training, label="y", min_size=50, seed=seed, allow="exact-labels"
        )
        tried = "auto", *np.geomspace(1e-7, 0.1, 13)
        chosen, *others = (data.score(fa.fit_table(released, alpha=a), held) for a in tried)
        scores.append([chosen, max(others)])
    return [data.name, *(f"{mean:.4f}" for mean in np.mean(scores, axis=0))]


def main(parts: list[str]) -> None:
    warnings.simplefilter("ignore", fa.FastaggWarning)
    head = ["Data", "k", "Linear", "Trees on (row, bag label)", "Trees by the bag loss"]
    if "trees" in parts:
        print(markdown(head, [row for data in tables() for row in learners(data, None)]))
    if "noise" in parts:
        rows = [row for data in tables() for row in learners(data, 1.0)]
        print(markdown([*head, "The same, from random bags"], rows))
    if "alpha" in parts:
        print(markdown(["Data", '`alpha="auto"`', "Best alpha"], map(alphas, tables())))


if __name__ == "__main__":
    main(sys.argv[1:] or ["trees", "noise", "alpha"])
