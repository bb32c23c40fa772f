"""`python -m bench.turns CHECKOUT`: default bags here and in another checkout, timed by turns."""

import statistics
import subprocess
import sys
from pathlib import Path

from bench.common import markdown

JOB = """
import time, numpy as np, fastagg as fa
X = np.random.default_rng(0).standard_normal((1_000_000, 32))
fa.make_bags(X[:100_000], min_size=10)
start = time.perf_counter()
bags = fa.make_bags(X, min_size=10)
print(time.perf_counter() - start, fa.describe_bags(bags, X).feature_share)
"""


def run(checkout: Path) -> list[float]:
    printed = subprocess.check_output([sys.executable, "-c", JOB], cwd=checkout)
    return [float(word) for word in printed.split()]


def main(other: Path) -> None:
    turns = [[run(Path(__file__).parents[1]), run(other)] for _ in range(9)]
    rows = [
        [name, *(f"{statistics.median(turn[side][i] for turn in turns):.4g}" for i in (0, 1))]
        for side, name in enumerate(["This checkout", "The other"])
    ]
    print(markdown(["`whitened`, 1M × 32, k = 10", "Seconds", "Cost"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
