"""A table on disk or on standard input, which can be read in batches again and again."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from fastagg._columns.frames import Batch


def _row(row: int) -> str:
    return f"in row {row + 1:,}"


class Replay:
    """Tables from `read`, kept in memory after the first pass if they take under `room` bytes."""

    def __init__(self, read: Callable[[], Iterable[pa.Table]], room: float) -> None:
        self.read, self.room = read, room
        self.kept: list[pa.Table] | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        if self.kept is not None:
            yield from self.kept
            return
        kept: list[pa.Table] = []
        for table in self.read():
            self.room -= table.nbytes
            kept.append(table)
            if self.room < 0:
                kept.clear()
            yield table
        self.kept = kept if self.room >= 0 else None


@dataclass(frozen=True)
class Source:
    schema: pa.Schema
    tables: Iterable[pa.Table]
    locate: Callable[[int], str] = _row

    def batches(self, rows: int = 1) -> Iterator[Batch]:
        """All rows, in batches of `rows` to twice as many; by default as they are read."""
        first, waiting = 0, []
        pieces: Iterable[pa.Table] = self.tables
        if rows > 1:
            pieces = (
                t[start : start + rows] for t in self.tables for start in range(0, len(t), rows)
            )
        for piece in itertools.chain(pieces, [None]):
            waiting += [] if piece is None else [piece]
            count = sum(map(len, waiting))
            if count >= rows or (count and piece is None):
                yield Batch(pa.concat_tables(waiting), first, self.locate)
                first, waiting = first + count, []

    def whole(self) -> Batch:
        return Batch(
            pa.concat_tables(list(self.tables) or [self.schema.empty_table()]), 0, self.locate
        )
