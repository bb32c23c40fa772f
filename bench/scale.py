"""`python -m bench.scale` releases and fits files above the memory limit, on 25 GB of disk."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastagg as fa
from bench.common import markdown

NAMES = [f"x{column}" for column in range(15)]


def write_rows(path: Path, millions: int) -> None:
    rng = np.random.default_rng(0)
    schema = pa.schema([(name, pa.float64()) for name in [*NAMES, "y"]])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(4 * millions):
            columns = rng.standard_normal((16, 250_000))
            columns[-1] += columns[:-1].mean(axis=0)
            writer.write_table(pa.table(list(columns), schema=schema))


def run(*arguments: object) -> list[str]:
    """A command's seconds and peak resident memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "fastagg", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return [f"{time.perf_counter() - start:.0f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}"]


def predicted_error(path: Path) -> float:
    table = pq.read_table(path)
    X, bags = np.column_stack([table[name] for name in NAMES]), fa.Bags.from_ids(table["bag"])
    return fa.expected_error(X, bags, mode="llp", loss="bag", sigma=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, out, model = (
            Path(folder, name) for name in ("in.parquet", "out.parquet", "model.json")
        )
        release = "release", source, "--label", "y", "-k", 10, "-o"
        rows, kept = [], Path(folder, "streamed.parquet")
        for millions, limit in (5, "1GB"), (16, "1GB"), (50, "2GB"):
            write_rows(source, millions)
            target = kept if millions == 5 else out
            released = run(*release, target, "--memory-limit", limit)
            rows.append(
                [
                    f"{millions}M",
                    limit,
                    *released,
                    *run("fit", target, "-o", model, "--memory-limit", limit),
                ]
            )
            print(rows[-1], file=sys.stderr)
        print(
            markdown(
                ["Rows × 16", "Limit", "`release`, s", "Peak, GB", "`fit`, s", "Peak, GB"], rows
            )
        )

        # Last, because a child's peak counts from its parent's.
        write_rows(source, 5)
        run(*release, out, "--memory-limit", "20GB")
        ratio = predicted_error(kept) / predicted_error(out)
        print(f"Predicted error at 5M rows, streamed ÷ in memory: {ratio:.3f}")


if __name__ == "__main__":
    main()
