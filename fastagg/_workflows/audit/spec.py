"""The options of an audit."""

from dataclasses import dataclass
from typing import Any

from fastagg._io.reading import Reading
from fastagg._utils.errors import InputError
from fastagg._utils.options import COLUMNS, UNSEEDED, Kind, Running, group, option


@dataclass(frozen=True, kw_only=True)
class AuditSpec:
    by: tuple[str, ...] = option(
        COLUMNS, "Give the worst case for the subgroups of each of these columns.", ()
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
    running: Running = group(without=[*UNSEEDED, "memory_limit"])
    reading: Reading = group()

    def __post_init__(self) -> None:
        if self.key and not self.previous:
            raise InputError("`key=` recognises rows in `previous=`. Add that, or leave it out.")
