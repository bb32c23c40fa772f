"""`python -m bench paper` reruns Tables 1 to 3 of Agarwal et al. (2025) in its text's setting."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

import fastagg as fa
from bench.common import markdown
from fastagg._utils.types import FloatArray

N_ROWS, N_FEATURES, SIGMA, N_RUNS = 50_000, 32, 0.5, 15
SIZES, EPSILONS = (10, 50), (0.5, 1, 2)
BOUNDS = -17, 17  # Three standard deviations of a label.
STRATEGIES = "whitened", "kmeans", "random", "labels"
PAIRINGS = ("llp", "bag"), ("mir", "instance"), ("mir", "aggregate")

Key = tuple[object, ...]


def rows_of(kind: str, rng: np.random.Generator) -> FloatArray:
    X = rng.standard_normal((N_ROWS, N_FEATURES))
    if kind == "independent":
        return X * np.sqrt(rng.uniform(0.1, 10, N_FEATURES))
    return X @ rng.standard_normal((N_FEATURES, N_FEATURES)) if kind == "correlated" else X


def one_run(kind: str, k: int, rng: np.random.Generator) -> Iterator[tuple[Key, float]]:
    X, coef = rows_of(kind, rng), rng.standard_normal(N_FEATURES)
    y = rng.normal(X @ coef, SIGMA)

    def error(release: fa.Release, loss: str) -> float:
        model = fa.fit(X, release, loss=loss, alpha=0, intercept=False)
        return float(np.sum((model.coef - coef) ** 2))

    for strategy in STRATEGIES:
        bags = fa.make_bags(X, y, min_size=k, strategy=strategy, rng=rng)
        for mode, loss in PAIRINGS if kind == "isotropic" else PAIRINGS[:1]:
            yield (kind, mode, loss, strategy), error(fa.release(y, bags, mode=mode, rng=rng), loss)
        if kind == "isotropic" and strategy in ("kmeans", "labels"):
            for epsilon in EPSILONS:
                release = private(y, bags, k, fa.Privacy(epsilon, BOUNDS, 1e-5))
                yield (epsilon, strategy), error(release, "instance")
        if strategy in ("whitened", "random"):
            centroids = np.column_stack([np.bincount(bags.ids, x) / bags.sizes for x in X.T])
            condition = np.linalg.cond(centroids.T @ centroids)
            yield (kind, "theirs", strategy), SIGMA**2 * bags.n_bags / k * condition**2
            yield (
                (kind, "ours", strategy),
                fa.error_bound(X, bags, mode="llp", loss="bag", sigma=SIGMA),
            )
    if kind == "isotropic":
        release = fa.priorboost(X, y, min_size=k, rng=rng)
        yield from ((("priorboost", loss), error(release, loss)) for loss in ("instance", "bag"))


def private(y: FloatArray, bags: fa.Bags, k: int, privacy: fa.Privacy) -> fa.Release:
    if not bags.saw_labels:
        return fa.release(y, bags, mode="mir", privacy=privacy)
    noisy = fa.privatize(y, privacy)
    return fa.release(noisy, fa.make_bags(y=noisy, min_size=k, strategy="labels"), mode="mir")


def main() -> None:
    warnings.simplefilter("ignore", fa.FastaggWarning)
    found, rng = defaultdict(list), np.random.default_rng(0)
    for kind in "isotropic", "independent", "correlated":
        for k in SIZES * N_RUNS:
            for key, value in one_run(kind, k, rng):
                found[k, *key].append(value)

    def cell(*key: object) -> str:
        return " / ".join(f"{np.mean(found[k, *key]):.2g}" for k in SIZES)

    def table(title: str, head: list[str], rows: list[list[object]]) -> None:
        print(title, markdown(head, rows), sep="\n")

    kinds, plain = ("independent", "correlated"), STRATEGIES[1:]
    rows = [
        [f"{m.upper()}, {loss}", *(cell("isotropic", m, loss, s) for s in plain)]
        for m, loss in PAIRINGS
    ]
    table("Table 1", ["", *plain], rows)
    rows = [[epsilon, *(cell(epsilon, s) for s in ("kmeans", "labels"))] for epsilon in EPSILONS]
    table("Table 2", ["ε", "kmeans", "labels"], rows)
    rows = [[kind, *(cell(kind, "llp", "bag", s) for s in STRATEGIES)] for kind in kinds]
    table("Table 3", ["Rows", *STRATEGIES], rows)
    rows = [
        [kind, s, cell(kind, "llp", "bag", s), cell(kind, "ours", s), cell(kind, "theirs", s)]
        for kind in ("isotropic", *kinds)
        for s in ("whitened", "random")
    ]
    table("Theorem 2", ["Rows", "Bags", "Measured", "`error_bound`", "Theorem 2"], rows)
    table(
        "PriorBoost",
        ["Loss", "Error"],
        [[loss, cell("priorboost", loss)] for loss in ("instance", "bag")],
    )


if __name__ == "__main__":
    main()
