"""`python -m bench.paper` reruns the experiments of Agarwal et al. (2025).

It prints the tables of docs/paper.md, and draws its plots into docs/images.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import fastagg as fa
from bench.common import data_file, markdown, standardised

STRATEGIES = [
    "random",
    "superbags",
    "labels",
    "kmeans",
    "whitened",
    "condition",
    "variance",
    "joint",
]
GRID = {
    "strategies": STRATEGIES,
    "modes": ["llp", "mir"],
    "losses": ["instance", "bag", "aggregate"],
    "rng": 0,
}
SIZES = [10, 50, 100]
ROWS = 66_667  # Of which 50,000 are released, and the rest held out.
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def experiments() -> Iterator[tuple[str, pd.DataFrame]]:
    known = {**GRID, "repeats": 3, "intercept": False}
    for make in fa.make_isotropic, fa.make_independent, fa.make_correlated:
        X, y, coef = make(ROWS, rng=0)
        name = make.__name__.removeprefix("make_")
        result = fa.compare(
            X, y, min_sizes=SIZES, epsilons=[None, 1], bounds=(-2, 2), coef=coef, **known
        )
        if name != "isotropic":
            result.plots()["k"].savefig(IMAGES / f"paper-{name}.png", dpi=80)
        yield name, result.table.to_pandas()
    for colour in "red", "white":
        frame = pd.read_csv(data_file(f"winequality-{colour}.csv"), sep=";")
        y = frame.pop("quality")
        result = fa.compare(
            standardised(frame),
            y,
            min_sizes=SIZES,
            epsilons=[None, 1],
            bounds=(3, 9),
            repeats=10,
            **GRID,
        )
        if colour == "white":
            result.plots()["k"].savefig(IMAGES / "paper-wine.png", dpi=80)
        yield f"{colour} wine", result.table.to_pandas()
    for family in "binomial", "poisson":
        X, y, coef = fa.make_independent(ROWS, family=family, signal=16, rng=0)
        yield (
            family,
            fa.compare(X, y, min_sizes=10, family=family, coef=coef, **known).table.to_pandas(),
        )


def figure(row: pd.Series) -> str:
    """Parameter error as a multiple of that with all labels, or for wine the R² lost."""
    if pd.notna(row.failure):
        return "–"
    if pd.isna(row.parameter_error):
        return f"{row.score_lost:.3f}" if row.score_lost < 10 else f"{row.score_lost:,.0f}"
    multiple = row.parameter_error / row.full_parameter_error
    return f"{multiple:.1f}" if multiple < 100 else f"{multiple:,.0f}"


def table(results: pd.DataFrame, query: str, keys: list[str], column: str = "figure") -> str:
    chosen = results.query(query).groupby(keys, sort=False)
    return markdown(
        [*keys, *STRATEGIES],
        ([*key, *rows.set_index("strategy")[column][STRATEGIES]] for key, rows in chosen),
    )


def main() -> None:
    start = time.perf_counter()
    results = pd.concat(
        [frame.assign(data=name) for name, frame in experiments()], ignore_index=True
    )
    results = results.assign(
        figure=results.apply(figure, axis=1),
        kappa=results.condition_number.map("{:,.1f}".format),
        k=results.min_size,
        epsilon=results.epsilon.fillna(0),
        glm=results.data.isin(["binomial", "poisson"]),
    )
    plain = "epsilon == 0 and not glm"
    print(
        "Instance loss",
        table(results, f"{plain} and loss == 'instance' and k == 10", ["data", "mode"]),
        sep="\n",
    )
    print(
        "Bag loss, LLP",
        table(results, f"{plain} and loss == 'bag' and mode == 'llp'", ["data", "k"]),
        sep="\n",
    )
    print(
        "Aggregate loss, MIR",
        table(results, f"{plain} and loss == 'aggregate' and mode == 'mir' and k == 10", ["data"]),
        sep="\n",
    )
    print(
        "Condition number",
        table(
            results, f"{plain} and loss == 'bag' and mode == 'llp' and k == 10", ["data"], "kappa"
        ),
        sep="\n",
    )
    private = "epsilon == 1 and mode == 'llp' and loss != 'aggregate'"
    private += " and data in ['independent', 'white wine']"
    print(
        "ε = 1, LLP",
        table(results.sort_values(["data", "loss", "k"]), private, ["data", "loss", "k"]),
        sep="\n",
    )
    print("GLMs, k = 10", table(results, "glm", ["data", "mode", "loss"]), sep="\n")
    print(f"{len(results):,} cells in {(time.perf_counter() - start) / 60:.1f} minutes")
    if len(sys.argv) > 1:
        results.to_csv(sys.argv[1], index=False)


if __name__ == "__main__":
    main()
