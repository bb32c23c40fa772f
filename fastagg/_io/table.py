"""Any input, as batches that can be read again and again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import narwhals as nw
import pyarrow as pa

from fastagg._columns.frames import Batch
from fastagg._columns.sizes import light_tables
from fastagg._io.manifest import Manifest
from fastagg._io.parts import Part
from fastagg._utils.threads import even_chunks, read_ahead
from fastagg._utils.thresholds import thresholds

_BATCH_BYTES = 2**25
_is_last_pass = ContextVar("fastagg last pass", default=False)


def _row(row: int) -> str:
    return f"in row {row + 1:,}"


@contextmanager
def last_pass() -> Iterator[None]:
    """Tables that were kept are let go of as they are read, to make room for their copies."""
    token = _is_last_pass.set(True)
    try:
        yield
    finally:
        _is_last_pass.reset(token)


class Replay:
    """Tables from `read`, kept in memory after the first pass if they take under `room` bytes."""

    def __init__(self, read: Callable[[], Iterable[pa.Table]], room: float) -> None:
        self.read, self.room = read, room
        self.kept: list[pa.Table] | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        if self.kept is not None:
            waiting = deque(self.kept)
            self.kept = None if _is_last_pass.get() else self.kept
            while waiting:
                yield waiting.popleft()
            return
        kept, room = [], -1.0 if _is_last_pass.get() else self.room
        for table in self.read():
            room -= table.nbytes
            kept.append(table)
            if room < 0:
                kept.clear()
            yield table
        self.kept = kept if room >= 0 else None


@dataclass(frozen=True)
class FrameKind:
    """The kind of table that a caller gets back. By default it is Arrow's."""

    backend: str | None = None
    index: tuple[Any, ...] = ()
    """The columns that were the levels of a pandas index."""

    def of(self, table: pa.Table) -> Any:
        if self.backend is None:
            return table
        return nw.from_arrow(table, backend=self.backend).to_native()  # type: ignore[arg-type]


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    tables: Iterable[pa.Table]
    locate: Callable[[int], str] = _row
    parts: tuple[Part, ...] | None = None
    """The files, if it is Parquet that other processes can read too."""
    name: str = "the table"
    """What messages call it."""
    stored: dict[str, Any] | None = None
    """The manifest of a release, as it was stored."""
    frame: Any = None
    """The caller's own table, if all its rows are in memory."""
    kind: FrameKind = field(default_factory=FrameKind)

    @cached_property
    def manifest(self) -> Manifest | None:
        return None if self.stored is None else Manifest.of(self.stored, self.name)

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def batches(self, rows: int = 1) -> Iterator[Batch]:
        """All rows as they are read, or about `rows` at a time; fewer of long rows."""
        first, count, size, n_excess, waiting = 0, 0, 0, 0, []
        for table in read_ahead(self.tables):
            for some in even_chunks(len(table), rows if rows > 1 else len(table) + 1):
                is_whole = rows == 1 and self.frame is not None
                for piece, more in [(table, 0)] if is_whole else light_tables(table[some]):
                    waiting.append(piece)
                    count, size, n_excess = count + len(piece), size + piece.nbytes, n_excess + more
                    is_heavy = size >= _BATCH_BYTES or n_excess >= 0.75 * thresholds().excess_bytes
                    if count >= 0.66 * rows or is_heavy:
                        yield Batch(pa.concat_tables(waiting), first, self.locate)
                        first, count, size, n_excess, waiting = first + count, 0, 0, 0, []
        if waiting:
            yield Batch(pa.concat_tables(waiting), first, self.locate)

    def head(self) -> pa.Table:
        """The first rows."""
        return next((table for table in self.tables if len(table)), self.schema.empty_table())

    def whole(self, columns: list[str] | None = None) -> Batch:
        """All rows, of these columns or else of all."""
        kept = self.schema.names if columns is None else columns
        tables = [table.select(kept) for table in self.tables]
        empty = self.schema.empty_table().select(kept)
        return Batch(pa.concat_tables(tables or [empty]), 0, self.locate)
