"""Rows parked by partition, on disk or in memory."""

import os
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from io import BufferedRandom
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import take
from fastagg._columns.sizes import is_top_heavy, pruned
from fastagg._utils.errors import InputError
from fastagg._utils.storage import reason
from fastagg._utils.types import IndexArray

_Item = TypeVar("_Item")
_MOST_FILES = 16


def split(table: pa.Table, parts: IndexArray) -> Iterator[tuple[int, pa.Table]]:
    """Each part that has rows, and those rows."""
    counts = np.bincount(parts)
    narrow = parts.astype(np.min_scalar_type(len(counts)))  # NumPy sorts these by radix.
    table, ends = take(table, np.argsort(narrow, kind="stable")), counts.cumsum()
    for part in np.flatnonzero(counts).tolist():
        yield part, pruned(table[ends[part] - counts[part] : ends[part]])


def packed(table: pa.Table) -> pa.Buffer:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def unpacked(buffer: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(buffer).read_all()


def may_have_dictionary(kind: pa.DataType) -> bool:
    return kind.num_fields > 0 or isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)


class _Piece(NamedTuple):
    file: BufferedRandom
    start: int
    size: int
    schema: pa.Schema | None
    """The schema of a bare batch, which is far quicker than a stream when pieces are small."""
    levels: dict[int, tuple[pa.Field, pa.Array]]
    """For each column that was written as codes alone, its field and its dictionary."""

    def read(self) -> pa.Table:
        # Arrow's pool reuses pages, which `bytes` would not.
        buffer = pa.allocate_buffer(self.size)
        self.file.seek(self.start)
        self.file.readinto(buffer)
        if self.schema is None:
            table = unpacked(buffer)
        else:
            table = pa.Table.from_batches([pa.ipc.read_record_batch(buffer, self.schema)])
        for place, (field, values) in self.levels.items():
            codes = table[place].combine_chunks()
            column = pa.DictionaryArray.from_arrays(codes, values, ordered=True, safe=False)
            table = table.set_column(place, field, column)
        return table


class Spill:
    """Files with no names, so that the true labels in them vanish even if the process is killed.

    Neighbouring partitions share a file, which gives up its space once they have all been read.
    What comes first stays in memory, until it takes `room` bytes.
    """

    def __init__(self, n_parts: int, room: float) -> None:
        self._files: dict[int | None, BufferedRandom] = {}
        self._pieces: dict[Hashable, list[_Piece | pa.Table]] = defaultdict(list)
        self._unread: Counter[BufferedRandom] = Counter()
        self._levels: dict[int, pa.Array] = {}
        self._room = room
        self.counts = np.zeros(n_parts, np.int64)

    def add(self, pieces: list[tuple[int, pa.Table]]) -> None:
        """Append what `split` made of one table to the partitions."""
        if not pieces:
            return
        schema = pieces[0][1].schema
        is_bare = not any(map(may_have_dictionary, schema.types))  # Only a stream carries those.
        # The pieces share their buffers, so they stay or go together.
        stay = self._room > 0 and self._has_room(pieces[0][1].get_total_buffer_size())
        for part, rows in pieces:
            self.counts[part] += len(rows)
            if stay:
                self._pieces[part].append(rows)
                continue
            number = part * _MOST_FILES // len(self.counts)
            for each in rows.to_batches():
                self._write(part, number, each, schema if is_bare else None)

    def put(self, part: Hashable, table: pa.Table) -> None:
        """Append a whole table to the partition with this key, without counting its rows."""
        self._write(part, None, table, None)

    def shelve(self, item: _Item) -> Callable[[], _Item]:
        """Park any object, and return what loads a copy. No other process can reach the file."""
        if self._room > 0:
            arrays: list[pickle.PickleBuffer] = []
            frame = pickle.dumps(item, protocol=5, buffer_callback=arrays.append)
            if self._has_room(len(frame) + sum(each.raw().nbytes for each in arrays)):
                copies = [np.array(each.raw()) for each in arrays]
                return partial(pickle.loads, frame, buffers=copies)
        with self._appending(None) as (file, start):
            pickle.dump(item, file, protocol=5)

        def load() -> _Item:
            file.seek(start)
            return pickle.load(file)

        return load

    def read(self, parts: Iterable[Hashable]) -> pa.Table:
        """The rows of these partitions, of which some must have rows. Each can be read once."""
        tables = []
        for piece in (piece for part in parts for piece in self._pieces.pop(part, ())):
            if not isinstance(piece, _Piece):
                tables.append(piece)
                continue
            tables.append(piece.read())
            self._unread[piece.file] -= 1
            if not self._unread[piece.file] and piece.file is not self._files.get(None):
                piece.file.close()
        return pa.concat_tables(tables)

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # Closing repeats a failed write, and would hide its message.
                file.close()

    def _has_room(self, n_bytes: int) -> bool:
        self._room -= n_bytes
        return self._room >= 0

    def _write(
        self, part: Hashable, number: int | None, rows: Any, schema: pa.Schema | None
    ) -> None:
        rows, levels = (rows, {}) if schema or number is None else self._without_scales(rows)
        with self._appending(number) as (file, start):
            if schema is None:
                with pa.ipc.new_stream(file, rows.schema) as writer:
                    writer.write(rows)
            else:
                file.write(rows.serialize())
            self._pieces[part].append(_Piece(file, start, file.tell() - start, schema, levels))
            self._unread[file] += 1

    def _without_scales(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, Any]]:
        """An ordered dictionary cannot be `pruned`, so pieces share a heavy one, in memory."""
        levels = {}
        for place, field in enumerate(rows.schema):
            is_ordered = pa.types.is_dictionary(field.type) and field.type.ordered
            if is_ordered and is_top_heavy(cells := rows[place]):
                if place not in self._levels or not self._levels[place].equals(cells.dictionary):
                    self._levels[place] = cells.dictionary
                levels[place] = field, self._levels[place]
                rows = rows.set_column(place, field.name, cells.indices)
        return rows, levels

    @contextmanager
    def _appending(self, number: int | None) -> Iterator[tuple[BufferedRandom, int]]:
        try:
            if (file := self._files.get(number)) is None:
                file = self._files[number] = tempfile.TemporaryFile()  # noqa: SIM115
            yield file, file.seek(0, os.SEEK_END)
            file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write working data to {tempfile.gettempdir()}: {reason(error)}. "
                "Set TMPDIR to a folder with room for the table, uncompressed."
            ) from error


def spilling(n_parts: int = 0, room: float = 0.0) -> closing[Spill]:
    return closing(Spill(n_parts, room))
