"""What Python callers may pass for a table that is not in memory: a path, a query or a stream."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa

from fastagg._io.read import opened
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._utils.errors import InputError, printable
from fastagg._utils.options import InputOptions
from fastagg._utils.stores import PathLike, place


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def paths_among(*inputs: Any) -> tuple[PathLike, ...]:
    """Those that are paths, from the root, so that a later output can be kept off them."""
    paths = (place(each) for each in inputs if is_path(each) and each != "-")
    return tuple(each.absolute() if isinstance(each, Path) else each for each in paths)


def is_lazy(table: Any) -> bool:
    """Whether its rows are yet to be read."""
    if isinstance(table, pa.RecordBatch) or nw.dependencies.is_into_dataframe(table):
        return False
    is_stream = hasattr(table, "__arrow_c_stream__") and not nw.dependencies.is_into_series(table)
    return is_stream or is_path(table) or nw.dependencies.is_polars_lazyframe(table)


def read_options(options: InputOptions, table: Any) -> ReadOptions:
    """The options for reading text, which only a path has a use for."""
    given = {
        each.name: getattr(options, each.name)
        for each in fields(InputOptions)
        if hasattr(ReadOptions, each.name) and getattr(options, each.name) != each.default
    }
    if given and not is_path(table):
        raise InputError(
            f"`{min(given)}=` is for reading a CSV file, but the table is no path. Leave it out."
        )
    reading = replace(ReadOptions(), **given)
    return reading.choosing(options) if hasattr(options, "categorical") else reading


@contextmanager
def opened_lazy(table: Any, reading: ReadOptions, room: float) -> Iterator[Table]:
    """A lazy table, for many passes. A query or a stream is read once, into a temporary file."""
    if is_path(table):
        with opened(table, reading, room) as source:
            yield source
        return
    with tempfile.TemporaryDirectory(prefix="fastagg-") as folder:
        copy = Path(folder, "input")
        spool(_tables(table), copy)
        with opened(copy, reading, room) as source:
            yield source


def in_memory(
    table: Any, options: InputOptions, adjust: Callable[[ReadOptions], ReadOptions] = replace
) -> Any:
    """All of a lazy table as a batch, and any other table as it is."""
    reading = adjust(read_options(options, table))
    if not is_lazy(table):
        return table
    with opened_lazy(table, reading, float("inf") if is_path(table) else 0) as source:
        return source.whole()


def spool(tables: Iterator[pa.Table], path: Path) -> None:
    """Keep at least one table exactly as it is, in a file that `opened` reads."""
    first = next(tables)
    try:
        with pa.ipc.new_stream(str(path), first.schema) as writer:
            writer.write_table(first, 2**16)
            del first
            for table in tables:
                writer.write_table(table, 2**16)
    except OSError as error:
        raise InputError(
            f"cannot write a temporary file ({printable(str(error))[:200]}). Set TMPDIR to a "
            "folder with room for the table."
        ) from error


def _tables(table: Any) -> Iterator[pa.Table]:
    """The schema's empty table, and then the rows."""
    try:
        if nw.dependencies.is_polars_lazyframe(table):
            yield table.clear().collect().to_arrow()
            yield from (frame.to_arrow() for frame in table.collect_batches())
        else:
            reader = pa.RecordBatchReader.from_stream(table)
            yield pa.Table.from_batches([], reader.schema)
            yield from (pa.Table.from_batches([batch]) for batch in reader)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"the {type(table).__name__} failed as it was read ({printable(str(error))[:200]}). "
            "Pass a table of named columns, and a stream that has not been read before."
        ) from error
