"""Writing tables as CSV, TSV, Parquet or Arrow, chosen by the file's name."""

import csv
import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastagg._columns import cells
from fastagg._columns.published import pandas_types
from fastagg._io.arrow import with_one_dictionary
from fastagg._io.csv.write import as_text, lines
from fastagg._io.listing import could_list
from fastagg._io.parquet import encodings
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.storage import (
    changes_input,
    is_vacant,
    replacing,
    require_folder,
    require_no_input,
    shown,
    sync,
    would_be_lost,
)
from fastagg._utils.stores import PathLike, place
from fastagg._utils.threads import in_background
from fastagg._utils.thresholds import thresholds

_COMPRESSION_LEVELS = {".gz": 4, ".bz2": 9, ".xz": 1, ".zst": 1}
_KINDS = {
    ".csv": ",",
    ".txt": ",",
    ".tsv": "\t",
    ".tab": "\t",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
}


def kind_of(path: PathLike) -> str:
    """What to write at `path`: "parquet", "arrow", or text with this delimiter."""
    name = Path(os.fspath(path).lower())
    packed = name.suffix in _COMPRESSION_LEVELS
    kind = "," if path == "-" else _KINDS.get(Path(name.stem).suffix if packed else name.suffix)
    if kind is None or (packed and len(kind) > 1):
        raise InputError(
            f"cannot tell what to write from the name {shown(path)}. End it in .csv, .tsv, "
            ".csv.gz, .parquet or .arrow."
        )
    return kind


def require_separate(outputs: Iterable[PathLike], inputs: Iterable[PathLike] = ()) -> None:
    """Fail before any work if an output has no folder, or would replace an input or another."""
    sources = [path for path in inputs if path != "-"]
    taken = [*sources]
    for output in (path for path in outputs if path != "-"):
        require_no_input(output, taken)
        if any(could_list(source, output) for source in sources):
            raise changes_input(output)
        require_folder(output)
        taken.append(output)


def require_predictions(path: PathLike, column: str) -> None:
    """Refuse to replace any file but a table that has this column."""
    if not is_vacant(path) and column not in _written_columns(path):
        raise would_be_lost(path, f"not a table with the column {quoted(column)}")


def _written_columns(path: PathLike) -> list[str]:
    """The columns of a table that `save_tables` wrote, and none for any other file."""
    from xopen import xopen

    kind = kind_of(path)
    with suppress(OSError, ValueError, EOFError, csv.Error), place(path).open("rb") as file:
        if kind == "parquet":
            return pq.read_schema(file).names
        if kind == "arrow":
            return pa.ipc.open_file(file).schema.names
        with xopen(io.BytesIO(file.read(2**22)), "rt", threads=0, encoding="utf-8-sig") as text:
            return next(csv.reader(text, delimiter=kind), [])
    return []


def save_tables(tables: Iterable[pa.Table], path: PathLike, escape: bool = True) -> None:
    """Write a file whole or not at all, or CSV to standard output for "-"."""
    if path == "-":
        sys.stdout.buffer.writelines(lines(text, ",") for text in as_text(tables, escape))
        sys.stdout.flush()
        return
    with replacing(path) as draft:
        write_tables(tables, draft, path, escape)


def write_tables(
    tables: Iterable[pa.Table],
    draft: Path,
    name: PathLike,
    escape: bool = True,
    footer: Callable[[], dict[bytes, bytes]] = dict,
) -> str | None:
    """Write at least one table to `draft`, as `name` says. Parquet ends with `footer()`.

    Returns the file's SHA-256, if that was found on the way.
    """
    kind = kind_of(name)
    if len(kind) == 1:
        from xopen import xopen

        suffix = Path(name).suffix.lower()
        level = _COMPRESSION_LEVELS.get(suffix)
        digest = hashlib.sha256()

        def write(text: pa.Table) -> None:
            file.write(written := lines(text, kind))
            digest.update(b"" if level else written)

        with xopen(draft, "wb", level, threads=0, format=suffix[1:] if level else None) as file:
            _drain(as_text(tables, escape), write, draft)
        return None if level else digest.hexdigest()
    typed_tables: Iterator[pa.Table] = map(typed, tables)
    if kind == "arrow":
        typed_tables = with_one_dictionary(typed_tables)
    first = next(typed_tables)
    if kind == "arrow":
        writer = pa.ipc.new_file(str(draft), first.schema)
    else:
        _require_parquet_types(first)
        writer = pq.ParquetWriter(draft, first.schema, write_page_checksum=True, **encodings(first))
    with writer:
        _drain(chain([first], typed_tables), writer.write_table, draft)
        if kind == "parquet":
            writer.add_key_value_metadata(footer())
    return None


def _require_parquet_types(table: pa.Table) -> None:
    for field in table.schema:
        if not cells.is_readable(field):
            try:
                pq.write_table(table.select([field.name])[:1], pa.BufferOutputStream())
            except pa.ArrowException:
                raise InputError(
                    f"column {quoted(field.name)} holds {field.type}, which Parquet cannot. "
                    "Write an .arrow file, or leave the column out."
                ) from None


def _drain(tables: Iterable[pa.Table], write: Callable[[pa.Table], object], draft: Path) -> None:
    """Write each table while the next is made, and while the disk takes in the one before."""
    unsynced = 0
    with in_background(sync) as start_sync, in_background(write) as start_write:
        for table in tables:
            start_write(table)
            if unsynced > thresholds().sync_bytes:
                start_sync(draft)
                unsynced = 0
            unsynced += table.nbytes


def with_metadata(table: pa.Table, ours: dict[bytes, bytes]) -> pa.Table:
    """Put `ours` in place of the table's metadata, but keep pandas' account of its columns."""
    described = (table.schema.metadata or {}).get(b"pandas")
    return table.replace_schema_metadata(ours | {b"pandas": described} if described else ours)


def typed(table: pa.Table) -> pa.Table:
    """Make a text file's numbers numbers, and drop metadata about columns that have gone."""
    for number, field in enumerate(table.schema):
        if holds := cells.mark(field):
            column = table[number]
            if holds == cells.INTEGERS:
                column = pc.utf8_ltrim(column, "+").cast(pa.int64())
            elif holds == cells.NUMBERS:
                column = column.cast(pa.float64())
            table = table.set_column(number, field.name, column)
    found = table.schema.metadata or {}
    metadata = {key: found[key] for key in found if key.startswith(b"fastagg")}
    return table.replace_schema_metadata(metadata | pandas_types(table.schema))
