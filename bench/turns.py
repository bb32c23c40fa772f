"""`python -m bench.turns CHECKOUT`: the main jobs here and in another checkout, timed by turns.

Each checkout has one process, which does a job whenever it is asked, so that the two runs of a
turn are moments apart and the host disturbs both alike.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.common import markdown

TURNS = 15
WORKER = """
import subprocess, sys, time, numpy as np, fastagg as fa
rng = np.random.default_rng(0)
X, y = rng.standard_normal((1_000_000, 32)), rng.standard_normal(10_000_000)
ids, binary = rng.permutation(len(y)) // 10, 1.0 * (y[: len(X)] < X[:, 0])
released = fa.release(binary, fa.make_bags(X, min_size=10, strategy="random", rng=0))
def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
for job in sys.stdin:
    start = time.perf_counter()
    result = eval(job)
    seconds = time.perf_counter() - start
    print(result if isinstance(result, float) else seconds, flush=True)
"""
DEFAULT_BAGS = "fa.make_bags(X, min_size=10, rng=0)"
JOBS = {
    "`whitened`, 1M × 32": DEFAULT_BAGS,
    "`variance`, 100,000 × 32": "fa.make_bags(X[:100_000], min_size=10, strategy='variance')",
    "`labels`, 10M rows": "fa.make_bags(y=y, min_size=10, strategy='labels')",
    "bag means, 10M rows": "fa.release(y, fa.Bags.from_ids(ids))",
    "Laplace noise, 1M rows": "fa.privatize(y[: len(X)], fa.Privacy(1.0, bounds=(-4, 4)))",
    "linear fit, 1M × 32": "fa.fit(X, released)",
    "logistic fit, 1M × 32": "fa.fit(X, released, family='binomial')",
    "`import fastagg`": "python('-c', 'import fastagg')",
    "`fastagg --help`": "python('-m', 'fastagg', '--help')",
}


def ask(worker: subprocess.Popen, job: str) -> float:
    print(job, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def race(workers: list[subprocess.Popen], job: str) -> list[str]:
    """Median seconds, and the median and quartiles of the turns' ratios. The first turn warms."""
    turns = np.array(
        [
            [ask(each, job) for each in workers[::way]][::way]
            for way in np.resize([1, -1], TURNS + 1)
        ]
    )[1:]
    low, middle, high = np.quantile(turns[:, 0] / turns[:, 1], [0.25, 0.5, 0.75])
    seconds = (f"{each:.3g}" for each in np.median(turns, axis=0))
    return [*seconds, f"{middle:.2f} ({low:.2f} to {high:.2f})"]


def main(*checkouts: Path) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER], cwd=at, **pipes) for at in checkouts
    ]
    rows = [[title, *race(workers, job)] for title, job in JOBS.items()]
    costs = [ask(each, f"fa.describe_bags({DEFAULT_BAGS}, X).feature_share") for each in workers]
    rows.append(["Cost of the `whitened` bags", *(f"{cost:.4f}" for cost in costs), ""])
    print(markdown(["Job, k = 10", "This checkout, s", "The other, s", "Ratio"], rows))
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(Path(__file__).parents[1], Path(sys.argv[1]))
