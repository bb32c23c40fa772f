"""`python -m bench jobs [scale]`: whole commands against the SQL that makes random bags.

Every entrant is a process of its own, with warm caches. `scale` shrinks the tables, for a trial.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from bench.common import markdown

ROUNDS = int(os.environ.get("FASTAGG_ROUNDS", 5))
ROOT = Path(__file__).parents[1]
WRITE_TABLES = """
from bench.categories import mixed_table
from bench.scale import write_rows
write_rows({numbers})
mixed = mixed_table({mixed}).rename(columns={{"label": "y"}})
mixed.to_parquet("mixed.parquet")
mixed.assign(id=range(len(mixed))).to_parquet("keyed.parquet")
import pyarrow as pa, pyarrow.csv
pa.csv.write_csv(pa.table(mixed), "mixed.csv")
"""
RANDOM_BAGS = """
COPY (
    WITH bagged AS MATERIALIZED (
        SELECT *, (row_number() OVER () - 1) // 10 AS bag
        FROM (SELECT * FROM '{source}' ORDER BY random())
    ), means AS (SELECT bag, avg(y) AS bag_label FROM bagged GROUP BY bag)
    SELECT bagged.* EXCLUDE (y), bag_label FROM bagged JOIN means USING (bag)
) TO 'peer{suffix}'
"""
BAG_MEANS = (
    "CREATE TABLE means AS SELECT bag, avg(COLUMNS(* EXCLUDE (bag))) FROM '{source}' GROUP BY bag"
)


class Job(NamedTuple):
    title: str
    command: str
    sql: str
    has_ledger: bool = False


def jobs() -> list[Job]:
    def random_bags(source: str) -> str:
        return RANDOM_BAGS.format(source=source, suffix=Path(source).suffix)

    numbers = "release in.parquet --label y -k 10 -o out.parquet"
    return [
        Job("`release`, 10M × 16 Parquet", numbers, random_bags("in.parquet")),
        Job("the same under 2GB", f"{numbers} --memory-limit 2GB", random_bags("in.parquet")),
        Job(
            "`fit` of that under 1GB",
            "fit out.parquet -o model.json --memory-limit 1GB",
            BAG_MEANS.format(source="out.parquet"),
        ),
        Job(
            "`release`, 3M mixed rows, Parquet",
            "release mixed.parquet --label y -k 10 -o mixed_out.parquet",
            random_bags("mixed.parquet"),
        ),
        Job("`fit` of that", "fit mixed_out.parquet -o model.json", random_bags("mixed.parquet")),
        Job(
            "`release`, 3M mixed rows, CSV",
            "release mixed.csv --label y -k 10 -o mixed_out.csv",
            random_bags("mixed.csv"),
        ),
        Job(
            "`release`, 3M mixed rows, Parquet, with ε = 1 and a ledger",
            "release keyed.parquet --label y -k 10 --epsilon 1 --bounds -20 20 --ledger ledger "
            "--key id -o night.parquet",
            random_bags("keyed.parquet"),
            has_ledger=True,
        ),
    ]


def python(*arguments: str) -> tuple[float, float]:
    """A process's seconds, and its peak of resident memory in GB."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=quiet, stderr=quiet, env=environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def command(job: Job) -> tuple[float, float]:
    if job.has_ledger:  # Each round is a first night.
        shutil.rmtree("ledger", ignore_errors=True)
        Path("night.parquet").unlink(missing_ok=True)
        python("-m", "fastagg", "ledger", "ledger", "--create")
    return python("-m", "fastagg", *job.command.split())


def race(job: Job) -> list[str]:
    """The two by turns: their median seconds, and their greatest peaks."""
    peer = "-c", f"import duckdb; duckdb.sql({job.sql!r})"
    rounds = [(command(job), python(*peer)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
    peaks = (f"{max(each[side][1] for each in rounds):.2f}" for side in (0, 1))
    return [job.title, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", *peaks]


def main(scale: float) -> None:
    python("-m", "fastagg", "compile")
    python("-c", WRITE_TABLES.format(numbers=int(10**7 * scale), mixed=int(3e6 * scale)))
    head = ["Job", "fastagg, s", "DuckDB, s", "× DuckDB", "Peak, GB", "DuckDB's peak"]
    print(markdown(head, map(race, jobs())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
