"""`python -m bench quality [NAME ...]` measures how good the bags are, and prints the tables."""

import sys
import time
import warnings
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance, r2_score, roc_auc_score

import fastagg as fa
from bench.common import data_file, gaussian, markdown, standardised, within_share
from fastagg._bagging.spectral.swaps import Trades
from fastagg._utils.types import FloatArray
from tests.oracles import partitions, spectrum

SEEDS = range(5)
CASC = {  # Information loss of MDAV and of simulated annealing, at k = 3, 5 and 10.
    "census": ([5.6922, 9.0884, 14.1559], [4.963, 7.587, 11.617]),
    "tarragona": ([16.9326, 22.4619, 33.1929], [14.698, 20.186, 30.571]),
    "eia": ([0.4829, 1.6667, 3.8397], [0.408, 0.820, 2.293]),
}


def spread(values: object, spec: str = ".3g") -> str:
    """The mean, and the range."""
    array = np.asarray(values)
    return f"{array.mean():{spec}} ({array.min():{spec}} to {array.max():{spec}})"


def casc() -> str:
    fa.make_bags(gaussian(20, 2), min_size=2, effort="thorough")
    rows = []
    for name, figures in CASC.items():
        frame = pd.read_csv(data_file(f"casc_{name}.csv"))
        X = standardised(
            frame.drop(columns=["UTILNAME", "STATE", "YEAR", "MONTH"], errors="ignore")
        )
        for k, mdav, annealed in zip((3, 5, 10), *figures, strict=True):
            normal = (fa.make_bags(X, min_size=k, strategy="kmeans", rng=seed) for seed in SEEDS)
            worst = max(100 * within_share(X, bags.ids) for bags in normal)
            start = time.perf_counter()
            bags = fa.make_bags(X, min_size=k, strategy="kmeans", effort="thorough", rng=0)
            seconds, loss = time.perf_counter() - start, 100 * within_share(X, bags.ids)
            rows.append(
                [
                    name,
                    k,
                    mdav,
                    f"{worst:.3f}",
                    annealed,
                    f"{loss:.3f} ({loss / annealed - 1:+.1%})",
                    f"{seconds:.1f}",
                ]
            )
    return markdown(
        ["File", "k", "MDAV", "`normal`, worst seed", "Annealed", "`thorough`", "Seconds"], rows
    )


def spectral() -> str:
    def measured(X: FloatArray, k: int, strategy: str, seed: int) -> tuple[float, float]:
        bags = fa.make_bags(X, min_size=k, strategy=strategy, rng=seed)
        error = fa.expected_error(X, bags, mode="llp", loss="bag", sigma=1)
        return fa.describe_bags(bags, X).condition_number or 0, error / np.trace(
            np.linalg.inv(X.T @ X)
        )

    columns = []
    for make in fa.make_independent, fa.make_correlated:
        sets = [make(rng=seed).X for seed in SEEDS]

        def over_seeds(k: int, strategy: str, sets: list[FloatArray] = sets) -> FloatArray:
            return np.array([measured(X, k, strategy, seed) for seed, X in enumerate(sets)]).T

        whitened, condition = over_seeds(10, "whitened"), over_seeds(10, "condition")[0]
        with patch.object(Trades, "search"):
            unsearched = over_seeds(10, "condition")[0]
        column = {
            "κ, `whitened`": spread(whitened[0], ".4g"),
            "κ, `condition` before its swaps": spread(unsearched),
            "κ, `condition`": spread(condition),
            "κ, `condition` ÷ `whitened`": spread(condition / whitened[0]),
        }
        for k in 10, 50, 100:
            column[f"error, `whitened`, k = {k}"] = spread(
                (whitened if k == 10 else over_seeds(k, "whitened"))[1]
            )
            column[f"error, `variance`, k = {k}"] = spread(over_seeds(k, "variance")[1])
        columns.append(column)
    return markdown(
        ["", "Independent", "Correlated"],
        ([name, *(each[name] for each in columns)] for name in columns[0]),
    )


def enumerated() -> str:
    """`condition` against the best partition of 10 rows whose least eigenvalue is allowed."""
    every = []
    for bags in partitions(list(range(10)), 3):
        if len(bags) == 3:
            every.append(
                np.array([next(j for j, bag in enumerate(bags) if row in bag) for row in range(10)])
            )
    ratios = []
    for seed in range(20):
        X = np.random.default_rng(seed).normal(size=(10, 2)) * [2, 1]
        values = np.array([spectrum(X, ids) for ids in every])
        start, found = (
            spectrum(X, fa.make_bags(X, min_size=3, strategy=strategy, rng=seed).ids)
            for strategy in ("whitened", "condition")
        )
        allowed = values[values[:, 0] >= start[0] * (1 - 1e-9)]
        best = np.min(allowed[:, 1] / allowed[:, 0])
        ratios.append([start[1] / start[0] / best, found[1] / found[0] / best])
    rows = zip(("`whitened`", "`condition`"), np.transpose(ratios), strict=True)
    return markdown(
        ["Strategy", "κ ÷ optimum", "Optimal in"],
        ([name, spread(each), f"{np.sum(each < 1 + 1e-6)} of 20"] for name, each in rows),
    )


def simulated() -> str:
    def error(n: int, d: int, release: object, loss: str = "bag", repeats: int = 10) -> float:
        errors = []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            X, theta = rng.normal(size=(n, d)), np.full(d, d**-0.5)
            released = release(X, rng.normal(X @ theta, 0.5))  # type: ignore[operator]
            errors.append(np.sum((fa.fit(X, released, loss=loss, alpha=0).coef - theta) ** 2))
        return float(np.mean(errors))

    def by(strategy: str, k: int = 10, **options: object) -> object:
        return lambda X, y: fa.release(
            y, fa.make_bags(X, y, min_size=k, strategy=strategy, rng=0), rng=0, **options
        )

    private = {"privacy": fa.Privacy(1, (-4, 4))}
    rows = [
        [
            "MIR, aggregate loss, 20,000 × 8",
            f"`{name}`",
            error(20_000, 8, by(name, mode="mir"), "aggregate"),
        ]
        for name in ("labels", "whitened", "joint")
    ]
    for name, k in ("noise on each row", 1), ("`whitened`, k = 10", 10), ("`whitened`, k = 50", 50):
        rows.append(
            [
                "ε = 1, bounds ±4, 50,000 × 32",
                name,
                error(50_000, 32, by("whitened", k, **private), repeats=30),
            ]
        )
    for name, release in (
        ("`random`", by("random")),
        ("`priorboost`", lambda X, y: fa.priorboost(X, y, min_size=10, rng=0)),
    ):
        rows.append(
            ["LLP, instance loss, 50,000 × 16", name, error(50_000, 16, release, "instance")]
        )
    return markdown(
        ["Setting", "Release", "Squared parameter error"],
        ([*row[:2], f"{row[2]:.2g}"] for row in rows),
    )


def _models(
    frame: pd.DataFrame, label: str, fit: dict[str, str], **options: object
) -> Iterator[fa.Model]:
    """The fit on all labels, and then a fit to a release for each seed."""
    alone = {key: value for key, value in options.items() if key in ("categorical", "drop")}
    yield fa.fit_table(
        fa.release_table(frame, label=label, min_size=1, strategy="random", **alone), **fit
    )
    for seed in SEEDS:
        yield fa.fit_table(fa.release_table(frame, label=label, rng=seed, **options), **fit)


def real() -> str:
    wine = pd.read_csv(data_file("winequality-white.csv"), sep=";")
    housing = pd.read_csv(data_file("housing.csv"))
    regions = {"min_size": 20, "within": "ocean_proximity", "small_groups": "drop"}
    rows = []
    for name, frame, label in (
        ("White wine", wine, "quality"),
        ("Housing", housing, "median_house_value"),
    ):
        cases = {
            f"`{each}`, k = 10": {"min_size": 10, "strategy": each}
            for each in ("labels", "whitened", "random")
        }
        for case, options in (
            cases | ({"`whitened` within regions, k = 20": regions} if frame is housing else {})
        ).items():
            full, *scores = (
                r2_score(frame[label], model.predict(frame))
                for model in _models(frame, label, {}, **options)
            )
            rows.append([name, case, f"R² {full:.4f}", spread(full - np.array(scores), ".4f")])

    train, test = (
        pd.read_csv(data_file(f"adult.{part}.gz"), header=None, comment="|")
        for part in ("data", "test")
    )
    models = _models(train, "14", {}, min_size=20, allow="exact-labels")
    full, *scores = (
        roc_auc_score(test[14].str.contains(">"), model.predict(test)) for model in models
    )
    rows.append(
        [
            "Adult, held out",
            "`whitened`, k = 20",
            f"AUC {full:.4f}",
            spread(full - np.array(scores), ".4f"),
        ]
    )

    hours = pd.read_csv(data_file("hour.csv"))
    test = hours.sample(frac=0.25, random_state=0)
    for name, categorical in ("as saved", None), ("hour as a category", "hr"):
        options = {"min_size": 20, "drop": "casual,registered,instant", "categorical": categorical}
        models = _models(hours.drop(test.index), "cnt", {"family": "poisson"}, **options)
        full, *scores = (mean_poisson_deviance(test.cnt, model.predict(test)) for model in models)
        lost = spread(np.array(scores) / full - 1, ".1%")
        rows.append(
            [f"Bike hours, held out, {name}", "`whitened`, k = 20", f"deviance {full:.2f}", lost]
        )
    return markdown(["Data", "Bags", "All labels", "Lost"], rows)


def annotation() -> str:
    frame, label = pd.read_csv(data_file("housing.csv")), "median_house_value"
    rows, lost = frame.drop(columns=label), []
    full = r2_score(frame[label], next(_models(frame, label, {})).predict(frame))
    for seed in range(20):
        plan = fa.pick(rows, min_size=20, rng=seed)
        answers = plan.ask.sample(frac=0.9, random_state=seed)
        answers[label] = frame[label].to_numpy()[answers.row_id - 1]
        picked = fa.fit_table(fa.join(plan, answers, label=label))
        random = next(_models(frame.sample(len(answers), random_state=seed), label, {}))
        lost.append(
            [full - r2_score(frame[label], model.predict(frame)) for model in (picked, random)]
        )
    names = "`pick -k 20`, 90% answered", "as many random rows"
    return markdown(
        ["Labels", "R² lost"],
        ([name, spread(each, ".4f")] for name, each in zip(names, np.transpose(lost), strict=True)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", fa.FastaggWarning)
    for table in casc, spectral, enumerated, simulated, real, annotation:
        if table.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"{table.__name__}\n\n{table()}", flush=True)
