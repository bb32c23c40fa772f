"""`python -m bench threads` times one and two threads by turns, so that a drifting host cancels."""

from concurrent.futures import ThreadPoolExecutor
from timeit import timeit

import numpy as np

import fastagg as fa
from bench.common import gaussian, markdown


def main() -> None:
    X = gaussian(10**6, 32)

    def job(threads: int) -> None:
        fa.make_bags(X, min_size=10, rng=0, threads=threads)

    def two_jobs() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(job, [1, 1]))

    job(2)
    calls = lambda: job(1), lambda: job(2), two_jobs
    one, two, apart = np.array([[timeit(call, number=1) for call in calls] for _ in range(9)]).T
    gains = {"One job on two threads": one / two, "Two jobs on a thread each": 2 * one / apart}
    rows = [
        [name, f"{np.median(gain):.2f} ({gain.min():.2f} to {gain.max():.2f})"]
        for name, gain in gains.items()
    ]
    print(markdown(["`whitened`, 1M × 32", "Rows a second ÷ one thread's"], rows))


if __name__ == "__main__":
    main()
