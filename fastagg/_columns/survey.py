"""Learning an encoder from batches of rows. Tallies of batches add up, in any route."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fastagg._columns import cells
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._columns.tally import Tally, is_id_name
from fastagg._design.blocks import MOST_FEATURES
from fastagg._utils.errors import InputError, collecting_notices, listed, warn
from fastagg._utils.threads import map_columns
from fastagg._utils.thresholds import thresholds


@dataclass
class Survey:
    """A tally for each candidate feature column."""

    tallies: dict[str, Tally]

    @classmethod
    def of(cls, batch: Batch, kinds: Mapping[str, str | None]) -> "Survey":
        saved = cells.saved_indexes(batch.table.schema)
        tallies = map_columns(
            lambda name: Tally.of(batch, name, kinds[name], name in saved),
            list(kinds),
            len(batch.table),
        )
        if (
            len(tallies) > thresholds().most_dense_features
        ):  # The other batches need not be read to know that.
            require_few(sum(tally.is_measurement for tally in tallies))
        return cls(dict(zip(kinds, tallies, strict=True)))

    @classmethod
    def of_unused(cls, batch: Batch, names: Sequence[str]) -> "Survey":
        """For `ids` alone."""
        saved = cells.saved_indexes(batch.table.schema) if names else set()
        tallies = map_columns(
            lambda name: Tally.of_unused(batch, name, name in saved), names, len(batch.table)
        )
        return cls(dict(zip(names, tallies, strict=True)))

    def add(self, other: Self) -> Self:
        for name, tally in other.tallies.items():
            self.tallies[name].add(tally)
        return self

    def ids(self, groups: Sequence[str] = ()) -> list[str]:
        """The saved indexes and the id-like columns."""
        with collecting_notices():  # The encoder gives them, for the columns that it uses.
            return [
                name
                for name, tally in self.tallies.items()
                if tally.is_index or tally.settled(name).is_id(name, name in groups)
            ]

    def without(self, names: Sequence[str]) -> "Survey":
        return Survey({name: each for name, each in self.tallies.items() if name not in names})

    def encoder(
        self, insisted: Sequence[str], dates: str | None, groups: Sequence[str] = ()
    ) -> Encoder:
        """Leave out constant columns and, unless `insisted` on, ids and endless `groups`."""
        free = [name for name in self.tallies if name not in insisted]
        if indexes := [name for name in free if self.tallies[name].is_index]:
            warn(
                "unused-index",
                f"carried but not used, as a saved index: {listed(indexes)}. "
                "`features=` overrides this.",
            )
        tallies = {
            name: tally.settled(name) for name, tally in self.tallies.items() if name not in indexes
        }
        ids = [
            name for name in free if name in tallies and tallies[name].is_id(name, name in groups)
        ]
        if len(ids) == len(tallies):  # A lone counter is more likely a feature than an id.
            ids = [name for name in ids if is_id_name(name) or tallies[name].levels]
        columns = [
            replace(tally.column(name, dates), spelling=tally.spelling)
            for name, tally in tallies.items()
            if name not in ids
        ]
        numbers = [each.column for each in columns if each.kind == "number" and each.width > 0]
        doubtful = [name for name in numbers if name in free and tallies[name].may_be_id(name)]
        if doubtful:
            warn(
                "doubtful-id",
                f"used as numbers, though they may be ids: {listed(doubtful)}. Leave an id out "
                "with `ignore=`, or confirm a number with `features=`.",
            )
        if ids:
            warn(
                "unused-id",
                f"carried but not used, as id-like: {listed(ids)}. `features=` overrides this.",
            )
        if unused := [column.column for column in columns if column.width < 1]:
            warn(
                "unused-column",
                f"carried but not used, as constant or of no usable type: {listed(unused)}.",
            )
        encoder = Encoder(tuple(column for column in columns if column.width > 0))
        require_few(encoder.row_width)
        require_few(encoder.width, MOST_FEATURES, "features")
        return encoder


def require_few(count: int, most: int = 0, what: str = "values a row") -> None:
    if count > (most := most or thresholds().most_dense_features):
        raise InputError(
            f"the columns encode to at least {count:,} {what}, and the limit is {most:,}. "
            "Choose fewer with `features=` or `ignore=`."
        )
