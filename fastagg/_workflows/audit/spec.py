"""The options of an audit."""

from dataclasses import dataclass
from typing import Any

from fastagg._io.reading import Reading
from fastagg._utils.errors import InputError
from fastagg._utils.options import COLUMNS, UNSEEDED, Kind, Running, Saving, group, option
from fastagg._utils.stores import PathLike


@dataclass(frozen=True, kw_only=True)
class SavingPage(Saving):
    output: PathLike | None = option(
        Kind("str or path-like", "PAGE.html"),
        "Also write the audit as one web page, in words that a privacy officer can read.",
        flags=["-o", "--output"],
    )


@dataclass(frozen=True, kw_only=True)
class AuditSpec:
    by: tuple[str, ...] = option(
        COLUMNS, "Count the exposed labels in each subgroup of these columns.", ()
    )
    previous: Any = option(
        Kind("TableRelease, path-like or list of them", "RELEASE", repeats="list"),
        "Other releases that a receiver has, or a glob of them.",
    )
    key: tuple[str, ...] = option(
        COLUMNS,
        "The columns that recognise a row in `previous`. By default all that they share.",
        (),
    )
    saving: SavingPage = group()
    running: Running = group(without=[*UNSEEDED, "memory_limit"])
    reading: Reading = group()

    def __post_init__(self) -> None:
        if self.key and not self.previous:
            raise InputError("`key=` recognises rows in `previous=`. Add that, or leave it out.")
