import os
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.common import data_file, gaussian

SLOW_CALL = """
import numpy as np, fastagg as fa
X = np.random.default_rng(0).random({shape})
fa.make_bags(X[:300_000], X[:300_000, 0], min_size=10, strategy="{strategy}", effort="fast")
print(flush=True)
try:
    while True:
        fa.make_bags(X, X[:, 0], min_size=10, strategy="{strategy}")
except KeyboardInterrupt:
    print(flush=True)
"""


def command(*arguments, **environment):
    line = [sys.executable, "-m", "fastagg", *map(str, arguments)]
    return lambda: subprocess.run(
        line, check=True, capture_output=True, env=os.environ | environment
    )


@pytest.mark.parametrize("cache", ["warm cache", "first run"])
@pytest.mark.parametrize("strategy", ["labels", "whitened"])
def test_start_up(race, tmp_path, strategy, cache):
    options = "--label", "quality", "-k", 10, "--strategy", strategy, "-o", tmp_path / "out.csv"
    cold = {"NUMBA_CACHE_DIR": str(tmp_path)} if cache == "first run" else {}
    call = command("release", data_file("winequality-white.csv"), *options, **cold)
    race(f"`fastagg release`, white wine, `{strategy}`", cache, call, 1 if cold else 5)


@pytest.mark.parametrize("entrant", ["PyArrow reads and writes", "fastagg"])
def test_parquet(race, tmp_path, entrant):
    source, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table(list(gaussian(10, 5_000_000)), list("abcdefghiy")), source)
    call = command("release", source, "--label", "y", "-k", 10, "--strategy", "random", "-o", out)
    if entrant != "fastagg":
        call = lambda: pq.write_table(pq.read_table(source), out)  # noqa: E731
    race("`fastagg release`, 5M × 10 Parquet, `random`", entrant, call, 5)


def test_compare(race):
    call = command(
        "compare", data_file("housing.csv"), "--label", "median_house_value", "-k", "10,50"
    )
    race("`fastagg compare`, housing, k = 10 and 50", "fastagg", call, 1)


@pytest.mark.parametrize(
    ("strategy", "shape"), [("labels", (50_000_000, 1)), ("whitened", (5_000_000, 32))]
)
def test_ctrl_c(race, strategy, shape):
    code = SLOW_CALL.format(strategy=strategy, shape=shape)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(2)

        def interrupt():
            process.send_signal(signal.SIGINT)
            process.stdout.readline()

        race(f"Ctrl-C in `{strategy}`, {shape[0]:,} rows", "until it returns", interrupt, 1)
