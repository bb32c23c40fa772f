"""The options of an export."""

from dataclasses import MISSING, dataclass

from fastagg._utils.options import SWITCH, UNSEEDED, Kind, Running, choice, group, option
from fastagg._utils.stores import PathLike

DIALECTS = (
    *("bigquery", "databricks", "duckdb", "mysql", "postgres", "redshift"),
    *("snowflake", "spark", "sqlite", "trino", "tsql"),
)


@dataclass(frozen=True, kw_only=True)
class ExportSpec:
    output: PathLike = option(
        Kind("str or path-like", "OUT"),
        "Where to write it: a name that ends in .txt for trees, or in .sql for a linear model.",
        default=MISSING,
        flags=["-o", "--output"],
    )
    table: str = option(
        Kind("str", "NAME"), "For SQL, the table to read. Dots set off its schema.", "rows"
    )
    dialect: str = option(
        choice(DIALECTS)._replace(metavar="NAME"),
        f"For SQL, the engine that will run it: {', '.join(DIALECTS)}.",
        "duckdb",
    )
    column: str = option(Kind("str", "NAME"), "For SQL, what to call the new column.", "prediction")
    overwrite: bool = option(SWITCH, default=False)
    running: Running = group(without=(*UNSEEDED, "threads", "memory_limit"))
