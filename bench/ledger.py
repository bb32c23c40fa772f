"""`python -m bench ledger [KEYS]` times a night with that many keys in a ledger, and without."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

RELEASE = "release in.parquet --label y -k 10 --memory-limit 1GB -o out.parquet"
N_FEATURES, N_NIGHTS, N_RUNS = 8, 50, 3


def build(n_keys: int, n_rows: int) -> None:
    """A ledger of the keys from 0, and a night whose first hundredth repeats some of them."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    import fastagg as fa
    from fastagg._columns.identities import Distinct, digests_of
    from fastagg._io.ledger.index import Entry
    from fastagg._io.ledger.store import LedgerFolder

    fa.create_ledger("book")
    ledger = LedgerFolder(Path("book"))
    ledger.know_rows_by(["id"])
    unused = dict.fromkeys(["person", "epsilon", "max_rows", "output", "waiting"])
    unused |= dict.fromkeys(["most_for_a_row", "most_for_a_person"])
    for keys in np.array_split(np.arange(n_keys), N_NIGHTS):
        digests = digests_of(pa.array(keys).cast(pa.large_string()), ledger.subkey("key"))
        ledger.stage_digests(name := uuid.uuid4().hex, "keys", Distinct.of(digests).digests)
        facts = {"labels": ["y"], "n_rows": len(keys), "n_persons": 0, "delta": 0.0, "escape": True}
        entry = Entry(release_id=name, made="", night=name, version=2, **facts, **unused)
        ledger.index.releases.append(entry)
    ledger.commit()

    rng, n_old = np.random.default_rng(0), n_rows // 100
    ids = np.append(rng.choice(n_keys, n_old, replace=False), n_keys + np.arange(n_rows - n_old))
    X = rng.standard_normal((N_FEATURES, n_rows))
    columns = {f"x{place}": column for place, column in enumerate(X)}
    y = X.mean(axis=0) + rng.standard_normal(n_rows)
    pq.write_table(pa.table({"id": ids, **columns, "y": y}), "in.parquet")


def run(flags: str) -> tuple[float, float]:
    """Seconds, and peak resident GB. Each run has its own copy of the ledger."""
    shutil.copytree("book", "copy")
    start = time.perf_counter()
    command = [sys.executable, "-m", "fastagg", *RELEASE.split(), *flags.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"failed: fastagg {RELEASE} {flags}")
    shutil.rmtree("copy")
    for path in Path().glob("out.parquet*"):
        path.unlink()
    return seconds, usage.ru_maxrss * 1024 / 1e9


def main(n_keys: int) -> None:
    n_rows = min(n_keys, 10**6)
    # In another process, because a child's peak memory counts from its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as builder:
        builder.submit(build, n_keys, n_rows).result()
    cases = {"no ledger": "--ignore id", f"{n_keys:,} keys": "--ledger copy --key id --ignore id"}
    run("--ignore id")  # Compiles the kernels.
    rounds = [[run(flags) for flags in cases.values()] for _ in range(N_RUNS)]
    medians = []
    for name, runs in zip(cases, zip(*rounds, strict=True), strict=True):
        seconds, peaks = zip(*runs, strict=True)
        medians.append(statistics.median(seconds))
        each = ", ".join(f"{one:.2f}" for one in seconds)
        print(f"{n_rows:,} rows, {name}: {medians[-1]:.2f} s ({each}), peak {max(peaks):.2f} GB")
    print(f"Ratio: {medians[1] / medians[0]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000_000)
