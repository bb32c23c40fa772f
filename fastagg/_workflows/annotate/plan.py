"""The plan that `pick` makes and `join` reads, and its file."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import field

from fastagg._columns import cells
from fastagg._columns.frames import to_arrow
from fastagg._columns.numerals import Spelling
from fastagg._columns.published import rebuilt
from fastagg._io.inputs import opened, paths_among
from fastagg._io.manifest import check_kinds
from fastagg._io.releases import remove_manifest
from fastagg._io.write import kind_of, require_separate, save_tables, with_metadata
from fastagg._labels.label import BAG
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, counted
from fastagg._utils.html import Displayed
from fastagg._utils.records import Record
from fastagg._utils.storage import is_vacant, shown, would_be_lost
from fastagg._utils.stores import PathLike

ASKED, ROW_ID = "bag_asked", "row_id"
_KEY = b"fastagg.plan"


class PlanRecord(Record, tag="fastagg plan", kw_only=True):
    NEWEST = 2
    REMEDY = "Give the plan that pick made."

    id: str
    strategy: str
    min_size: int
    features: list[str]
    feature_kinds: dict[str, str]
    """A "vector" is from version 2."""
    within: list[str]
    spellings: dict[str, Spelling] = field(default_factory=dict)
    named: list[str] | None = None
    """The columns that the owner asked for, which go out even if they are ids."""

    def __post_init__(self) -> None:
        check_kinds(self.features, self.feature_kinds)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """Which row stands for each bag. It undoes MIR's secret, so it stays with the owner.

    Parameters
    ----------
    table : DataFrame
        Every row, with its `bag` and whether it is the one asked about, `bag_asked`.
    details : dict
        The id column, the features and how the bags were made.
    _inputs : tuple, optional
        Private: the files that it was made from.
    """

    table: Any
    details: dict[str, Any]
    _inputs: tuple[PathLike, ...] = ()

    @property
    def ask(self) -> Any:
        """The rows to be labelled, one for each bag."""
        table = to_arrow(self.table)
        rows = np.flatnonzero(cells.flags(table[ASKED]))
        return rebuilt(
            self.table, rows, [n for n in table.column_names if n not in (BAG, ASKED)], {}, False
        )

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the plan as Parquet, whole or not at all. It replaces no file."""
        require_separate([path], self._inputs)
        if not (overwrite or is_vacant(path)):
            raise would_be_lost(path, "no file that can be made again")
        if kind_of(path) != "parquet":
            raise InputError(f"a plan is a Parquet file. End {shown(path)} in .parquet.")
        table = to_arrow(self.table)
        # Ids must come back letter for letter, so a text file's stay text.
        place = table.column_names.index(self.details["id"])
        table = table.set_column(place, self.details["id"], table[place])
        save_tables([with_metadata(table, {_KEY: json.dumps(self.details).encode()})], path)
        remove_manifest(path)

    @classmethod
    @documented
    def load(cls, path: PathLike) -> "Plan":
        """Read a plan that this or any earlier version wrote.

        Returns
        -------
        Plan
            Its table is an Arrow table.
        """
        with opened(path) as rows:
            table = rows.whole().table
        details = PlanRecord.parse((table.schema.metadata or {}).get(_KEY, b"{}"), path)
        with PlanRecord.checking(path):
            if not {details["id"], BAG, ASKED} <= set(table.column_names):
                raise ValueError("a column is missing")
        return cls(table.replace_schema_metadata(), details, paths_among(path))

    def __repr__(self) -> str:
        return f"Plan({counted(len(self.table), 'row')}, {len(self.ask):,} to label)"
