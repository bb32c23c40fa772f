"""`python -m bench scale` releases and fits files above the memory limit, on 25 GB of disk."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastagg as fa
from bench.common import markdown

NAMES = [f"x{column}" for column in range(15)]
RELEASE = "release in.parquet --label y -k 10"


def write_rows(n_rows: int) -> None:
    rng = np.random.default_rng(0)
    schema = pa.schema([(name, pa.float64()) for name in [*NAMES, "y"]])
    with pq.ParquetWriter("in.parquet", schema, use_dictionary=False) as writer:
        for _ in range(n_rows // 250_000):
            columns = rng.standard_normal((16, 250_000))
            columns[-1] += columns[:-1].mean(axis=0)
            writer.write_table(pa.table(list(columns), schema=schema))


def run(line: str) -> list[str]:
    """A command's seconds and peak resident memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "fastagg", *line.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: fastagg {line}")
    return [f"{time.perf_counter() - start:.0f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}"]


def streamed(millions: int, limit: str) -> list[str]:
    write_rows(millions * 10**6)
    released = run(f"{RELEASE} -o streamed.parquet --memory-limit {limit}")
    fitted = run(f"fit streamed.parquet -o streamed.json --memory-limit {limit}")
    return [f"{millions}M", limit, *released, *fitted]


def on_a_cluster() -> list[str]:
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        there = f"--scheduler {cluster.scheduler_address}"
        run(f"{RELEASE} -o by_label --strategy labels --memory-limit 700MB {there}")
        released = run(f"{RELEASE} -o cluster {there}")
        fitted = run(f"fit cluster -o cluster.json {there}")
    return ["5M", "two Dask workers", released[0], "", fitted[0], ""]


def predicted_error(path: str) -> float:
    table = pq.read_table(path)
    X, bags = np.column_stack([table[name] for name in NAMES]), fa.Bags.from_ids(table["bag"])
    return fa.expected_error(X, bags, mode="llp", loss="bag", sigma=1)


def gap_to_the_fit_in_memory(path: str, model: str) -> float:
    whole = fa.fit_table(fa.TableRelease.load(path))
    return np.abs(fa.Model.load(model).coef - whole.coef).max()


def cost_over_the_optimum(path: str) -> float:
    """Of label bags. The first feature is different in every row, so it finds their labels."""
    source = pq.read_table("in.parquet", columns=["x0", "y"]).sort_by("x0")
    y, table = source["y"].to_numpy(), pq.read_table(path, columns=["x0", "bag"]).sort_by("x0")
    found, best = fa.Bags.from_ids(table["bag"]), fa.make_bags(y=y, min_size=10, strategy="labels")
    return fa.describe_bags(found, y=y).label_cost / fa.describe_bags(best, y=y).label_cost


def main() -> None:
    streamed(1, "640MB")  # Compiles the kernels.
    rows = [streamed(50, "2GB"), streamed(16, "1GB"), streamed(5, "1GB")][::-1]
    # The rest comes last, because a child's peak counts from its parent's.
    rows.append(on_a_cluster())
    print(
        markdown(["Rows × 16", "Limit", "`release`, s", "Peak, GB", "`fit`, s", "Peak, GB"], rows)
    )

    run(f"{RELEASE} -o whole.parquet --memory-limit 20GB --keep-order")
    best = predicted_error("whole.parquet")
    figures = [
        ["Predicted error ÷ that of bags made in one partition"]
        + [f"{predicted_error(path) / best:.3f}" for path in ("streamed.parquet", "cluster")],
        [
            "Largest difference from the coefficients fitted in memory",
            f"{gap_to_the_fit_in_memory('streamed.parquet', 'streamed.json'):.0e}",
            f"{gap_to_the_fit_in_memory('cluster', 'cluster.json'):.0e}",
        ],
        ["Cost of `labels` bags ÷ the optimum", "", f"{cost_over_the_optimum('by_label'):.6f}"],
    ]
    print(markdown(["At 5M rows", "Streamed", "Dask"], figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
