"""Rows parked by partition, on disk or in memory."""

import os
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedRandom
from typing import TypeVar

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import take
from fastagg._utils.errors import InputError
from fastagg._utils.storage import reason
from fastagg._utils.types import IndexArray

_Item = TypeVar("_Item")
_SLOW_TO_FREE = 2**28  # Bytes. The disk takes a good part of a second over a file this long.


def split(table: pa.Table, parts: IndexArray) -> Iterator[tuple[int, pa.Table]]:
    """Each part that has rows, and those rows."""
    counts = np.bincount(parts)
    narrow = parts.astype(np.min_scalar_type(len(counts)))  # NumPy sorts these by radix.
    table, ends = take(table, np.argsort(narrow, kind="stable")), counts.cumsum()
    for part in np.flatnonzero(counts).tolist():
        yield part, table[ends[part] - counts[part] : ends[part]]


def packed(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def unpacked(buffer: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(buffer).read_all()


def _may_have_dictionary(kind: pa.DataType) -> bool:
    return kind.num_fields > 0 or isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)


class Kept:
    """`Spill`, for a table that has room in memory."""

    def __init__(self, n_parts: int) -> None:
        self._pieces: dict[int, list[pa.Table]] = defaultdict(list)
        self.counts = np.zeros(n_parts, np.int64)

    def add(self, table: pa.Table, parts: IndexArray) -> None:
        for part, rows in split(table, parts):
            self.counts[part] += len(rows)
            self._pieces[part].append(rows)

    def read(self, parts: Iterable[int]) -> pa.Table:
        return pa.concat_tables(piece for part in parts for piece in self._pieces[part])


class Spill:
    def __init__(self, file: BufferedRandom, n_parts: int) -> None:
        self._file, self._held = file, 0
        self._pieces: dict[Hashable, list[tuple[int, int, pa.Schema | None]]] = defaultdict(list)
        self.counts = np.zeros(n_parts, np.int64)

    def add(self, table: pa.Table, parts: IndexArray) -> None:
        """Append each row to its partition."""
        schema = table.schema
        is_plain = not any(map(_may_have_dictionary, schema.types))  # Only a stream carries those.
        for part, rows in split(table, parts):
            self.counts[part] += len(rows)
            if not is_plain:
                self.put(part, rows)
                continue
            for batch in rows.to_batches():  # Far quicker, for many small pieces.
                with self._appending() as start:
                    self._pieces[part].append((start, self._file.write(batch.serialize()), schema))

    def put(self, part: Hashable, table: pa.Table) -> None:
        """Append a whole table to the partition with this key, without counting its rows."""
        with self._appending() as start:
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._pieces[part].append((start, self._file.tell() - start, None))

    def shelve(self, item: _Item, room: float) -> Callable[[], _Item]:
        """Park any object, and return what loads a copy. No other process can reach the file.

        Objects stay in memory until together they take `room` bytes.
        """
        if self._held < room:
            arrays: list[pickle.PickleBuffer] = []
            frame = pickle.dumps(item, protocol=5, buffer_callback=arrays.append)
            self._held += len(frame) + sum(each.raw().nbytes for each in arrays)
            if self._held < room:
                return partial(
                    pickle.loads, frame, buffers=[np.array(each.raw()) for each in arrays]
                )
        with self._appending() as start:
            pickle.dump(item, self._file, protocol=5)

        def load() -> _Item:
            self._file.seek(start)
            return pickle.load(self._file)

        return load

    @contextmanager
    def _appending(self) -> Iterator[int]:
        try:
            yield self._file.seek(0, os.SEEK_END)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot write working data to {tempfile.gettempdir()}: {reason(error)}. "
                "Set TMPDIR to a folder with room for the table, uncompressed."
            ) from error

    def read(self, parts: Iterable[Hashable]) -> pa.Table:
        """The rows of these partitions, of which some must have rows."""
        tables = []
        for start, size, schema in (piece for part in parts for piece in self._pieces[part]):
            buffer = pa.allocate_buffer(size)  # Arrow's pool reuses pages, which `bytes` would not.
            self._file.seek(start)
            self._file.readinto(buffer)
            tables.append(
                unpacked(buffer)
                if schema is None
                else pa.Table.from_batches([pa.ipc.read_record_batch(buffer, schema)])
            )
        return pa.concat_tables(tables)


@contextmanager
def spilling(n_parts: int = 0) -> Iterator[Spill]:
    """The file has no name, so the true labels in it vanish even if the process is killed."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield Spill(file, n_parts)
    finally:
        if os.fstat(file.fileno()).st_size > _SLOW_TO_FREE:
            threading.Thread(target=_close, args=[file]).start()
        else:
            _close(file)


def _close(file: BufferedRandom) -> None:
    with suppress(OSError):  # Closing repeats a failed write, and would hide its message.
        file.close()
