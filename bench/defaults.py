"""`python -m bench defaults [tables|embeddings|classes|intervals]...`: fits with no options set."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy
from sklearn.metrics import roc_auc_score

import fastagg as fa
from bench.common import data_file, markdown

N_RUNS, FEW_ROWS = 5, 2000


class Data(NamedTuple):
    name: str
    frame: pd.DataFrame
    """With its label in "y"."""
    family: str
    bounds: tuple[float, float] = (0, 1)
    exposure: str | None = None

    def options(self, epsilon: float | None) -> dict[str, Any]:
        options: dict[str, Any] = {"allow": "exact-labels", "exposure": self.exposure}
        if self.family == "multinomial":
            return options | {"classes": sorted(set(self.frame.y)), "epsilon": epsilon}
        return options | ({"epsilon": epsilon, "bounds": self.bounds} if epsilon else {})

    def deviance(self, held: pd.DataFrame, means: Any) -> float:
        if self.family == "gaussian":
            return float(np.sum((held.y - means) ** 2))
        y = held.y.to_numpy()
        if self.family == "multinomial":
            y = y[:, None] == np.array(sorted(set(self.frame.y)))
        elif self.family == "binomial":
            y, means = np.column_stack([y, 1 - y]), np.column_stack([means, 1 - means])
        means = np.maximum(means, 1e-12)
        return float(2 * np.sum(xlogy(y, y / means) - y + means))

    def constant(self, rows: pd.DataFrame, labels: pd.DataFrame, held: pd.DataFrame) -> Any:
        """The mean of these labels, or their rate, kept inside the family's range."""
        mean = labels.mean().to_numpy()
        if self.family == "multinomial":
            return np.maximum(mean, 1e-3 / len(mean)) / np.maximum(mean, 1e-3 / len(mean)).sum()
        if self.exposure is not None:
            return max(mean[0], 1e-3) / rows[self.exposure].mean() * held[self.exposure].to_numpy()
        return np.full(len(held), mean[0] if self.family == "gaussian" else mean.clip(1e-3, 0.999))


def tables() -> Iterator[Data]:
    def labelled(frame: pd.DataFrame, label: Any, *dropped: str) -> pd.DataFrame:
        return frame.drop(columns=[*dropped]).rename(columns={label: "y"}).rename(columns=str)

    for colour in "red", "white":
        wine = pd.read_csv(data_file(f"winequality-{colour}.csv"), sep=";")
        yield Data(f"{colour.title()} wine", labelled(wine, "quality"), "gaussian", (3, 9))
    housing = labelled(pd.read_csv(data_file("housing.csv")), "median_house_value")
    yield Data("Housing", housing, "gaussian", (0, 500_001))
    hours = labelled(pd.read_csv(data_file("hour.csv")), "cnt", "casual", "registered", "instant")
    yield Data("Bike hours", hours, "gaussian", (0, 1000))
    adult = labelled(pd.read_csv(data_file("adult.data.gz"), header=None), 14)
    yield Data("Adult", adult.assign(y=adult.y == " >50K"), "binomial")
    bank = pd.read_parquet(data_file("bank_marketing.parquet"))
    yield Data("Bank marketing", bank.assign(y=bank.y == "yes"), "binomial")
    hotels = pd.read_parquet(data_file("hotel_bookings.parquet")).drop_duplicates()
    hotels = labelled(hotels, "is_canceled", "reservation_status", "reservation_status_date")
    yield Data("Hotel bookings", hotels.assign(y=hotels.y == 1), "binomial")
    claims = labelled(pd.read_parquet(data_file("freMTPL2freq.parquet")), "ClaimNb", "IDpol")
    yield Data("Motor claims", claims, "poisson", (0, 3), "Exposure")
    voters = labelled(pd.read_parquet(data_file("senc_voters.parquet")), "party", "bag")
    yield Data("Voters", voters.astype({"y": str}), "multinomial")
    letters = labelled(pd.read_csv(data_file("letter.data.gz"), header=None), 16)
    yield Data("Letters", letters, "multinomial")


def run(data: Data, n_rows: int | None, seed: int, **options: Any) -> tuple[float, fa.Model]:
    """The share of held-out deviance that the model explains, less that of the constant."""
    held = data.frame.sample(frac=0.25, random_state=seed)
    rows = data.frame.drop(held.index).sample(frac=1, random_state=seed)[:n_rows]
    released = fa.release_table(rows.reset_index(drop=True), label="y", seed=seed, **options)
    model, table = fa.fit_table(released), released.table
    truth = pd.get_dummies(held.y) if data.family == "multinomial" else held[["y"]]
    constant = data.constant(table, table.filter(like="bag_label"), held)
    gain = data.deviance(held, constant) - data.deviance(held, model.predict(held))
    return gain / data.deviance(held, data.constant(held, truth, held)), model


def on_table(data: Data) -> list[object]:
    gains, models = {}, []
    sizes = dict.fromkeys([FEW_ROWS if 0.75 * len(data.frame) > FEW_ROWS else None, None])
    for n_rows, mode, k, epsilon in product(sizes, ("llp", "mir"), (10, 50), (None, 1.0)):
        options = {"min_size": k, "mode": mode, **data.options(epsilon)}
        runs = [run(data, n_rows, seed, **options) for seed in range(N_RUNS)]
        gains[n_rows, mode, k, epsilon] = median(gain for gain, _ in runs)
        models += [model for _, model in runs]
    figures = gains[None, "llp", 10, None], gains[None, "mir", 10, 1.0], min(gains.values())
    counts = sum(each.alpha > 0 for each in models), sum(each.converged for each in models)
    return [data.name, *(f"{x:.3f}" for x in figures), *(f"{n} of {len(models)}" for n in counts)]


def by_turns(*fits: Callable[[], object]) -> list[float]:
    """The median seconds of each."""

    def seconds(fit: Callable[[], fa.Model]) -> float:
        start = time.perf_counter()
        fit()
        return time.perf_counter() - start

    rounds = [[seconds(fit) for fit in fits] for _ in range(4)]
    return [median(each) for each in zip(*rounds[1:], strict=True)]


def embeddings() -> str:
    frame = pd.read_parquet(data_file("package_embeddings.parquet"))
    X, y = np.stack(frame.embedding), frame.section.isin(["libs", "libdevel"]).to_numpy()
    training = X[:15_000]
    release = fa.release(y[:15_000], fa.make_bags(training, min_size=10, rng=0))
    fits = (lambda: fa.fit(training, release, alpha=1e-5)), (lambda: fa.fit(training, release))
    times = by_turns(*fits)
    rows = [
        [name, f"{model.alpha:.2g}", f"{auc:.3f}", f"{seconds:.1f}", f"{seconds / times[0]:.1f}"]
        for name, fit, seconds in zip(["`alpha=1e-5`", "default"], fits, times, strict=True)
        for model in [fit()]
        for auc in [roc_auc_score(y[15_000:], model.predict(X[15_000:]))]
    ]
    return markdown(["Fit", "alpha", "AUC", "Seconds", "× first"], rows)


def two_classes() -> str:
    X, scores, _ = fa.make_isotropic(500_000, 32, rng=0)
    y = np.random.default_rng(0).random(len(X)) < 1 / (1 + np.exp(-scores / scores.std()))
    bags = fa.make_bags(X, min_size=10, effort="fast", rng=0)
    flags, classes = fa.release(y, bags), fa.release(1 * y, bags, classes=[0, 1])
    one, two = by_turns(lambda: fa.fit(X, flags), lambda: fa.fit(X, classes))
    row = [f"{one:.2f}", f"{two:.2f}", f"{two / one:.2f}"]
    return markdown(["Binomial, s", "Two classes, s", "Ratio"], [row])


def coverage(n_bags: int, mode: str, strategy: str) -> str:
    """Of the true coefficients, in 2,000 unpenalised fits to bags of 10 rows with 3 features."""
    rng, coef, covered = np.random.default_rng(0), np.array([1.0, -0.5, 0.25]), []
    for _ in range(2000):
        X = rng.normal(size=(10 * n_bags, 3))
        bags = fa.make_bags(X, min_size=10, strategy=strategy, effort="fast", rng=rng)
        release = fa.release(X @ coef + rng.normal(size=len(X)), bags, mode=mode, rng=rng)
        low, high = fa.fit(X, release, alpha=0).conf_int().T
        covered.append((low < coef) & (coef < high))
    return f"{np.mean(covered):.1%}"


def main(parts: list[str]) -> None:
    warnings.simplefilter("ignore", fa.FastaggWarning)
    if "tables" in parts:
        head = ["Data", "LLP, k = 10", "MIR, k = 10, ε = 1", "Worst case", "Penalised", "Converged"]
        print(markdown(head, map(on_table, tables())))
    if "embeddings" in parts:
        print(embeddings())
    if "classes" in parts:
        print(two_classes())
    if "intervals" in parts:
        cases = [*product(("llp", "mir"), ("whitened", "random"))]
        rows = ([n, *(coverage(n, *case) for case in cases)] for n in (10, 20))
        print(markdown(["Bags", *(f"{mode.upper()}, `{name}`" for mode, name in cases)], rows))


if __name__ == "__main__":
    main(sys.argv[1:] or ["tables", "embeddings", "classes", "intervals"])
