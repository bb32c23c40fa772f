"""Writing tables as CSV, TSV, Parquet or Arrow, chosen by the file's name."""

import bz2
import gzip
import json
import lzma
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastagg._columns import cells
from fastagg._errors import InputError, quoted
from fastagg._files.formulas import escaped
from fastagg._storage import PathLike, replacing, shown
from fastagg._threads import chunks

_COMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": lambda path: gzip.open(path, "wb", compresslevel=4),  # noqa: SIM115
    ".bz2": lambda path: bz2.open(path, "wb"),  # noqa: SIM115
    ".xz": lambda path: lzma.open(path, "wb", preset=1),  # noqa: SIM115
    ".zst": lambda path: pa.output_stream(path, "zstd"),
}
_KINDS = {
    ".csv": ",",
    ".txt": ",",
    ".tsv": "\t",
    ".tab": "\t",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_KINDS |= dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow")


def kind_of(path: PathLike) -> str:
    """What to write at `path`: "parquet", "arrow", or text with this delimiter."""
    name = Path(os.fspath(path).lower())
    packed = name.suffix in _COMPRESSORS
    kind = "," if path == "-" else _KINDS.get(Path(name.stem).suffix if packed else name.suffix)
    if kind is None or (packed and len(kind) > 1):
        raise InputError(
            f"cannot tell what to write from the name {shown(path)}. End it in .csv, .tsv, "
            ".csv.gz, .parquet or .arrow."
        )
    return kind


def require_separate(outputs: Iterable[PathLike], inputs: Iterable[PathLike] = ()) -> None:
    """Fail before any work if an output has no folder, or would replace an input or another."""
    taken = [Path(os.path.realpath(path)) for path in inputs if path != "-"]
    for output in (path for path in outputs if path != "-"):
        target = Path(os.path.realpath(output))
        for other in taken:
            same = target.exists() and other.exists() and target.samefile(other)
            if same or target.is_relative_to(other) or other.is_relative_to(target):
                raise InputError(
                    f"writing {shown(output)} would replace or change an input, or another output. "
                    "Choose another name."
                )
        if not target.parent.is_dir():
            raise InputError(f"the folder of {shown(output)} does not exist. Create it first.")
        taken.append(target)


def save_tables(tables: Iterable[pa.Table], path: PathLike, escape: bool = True) -> None:
    """Write a file whole or not at all, or CSV to standard output for "-"."""
    if path == "-":
        _write_text(tables, sys.stdout.buffer, ",", escape)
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
) -> None:
    """Write at least one table to `draft`, as `name` says. Parquet ends with `footer()`."""
    kind = kind_of(name)
    if len(kind) == 1:
        compressor = _COMPRESSORS.get(Path(name).suffix.lower())
        with compressor(draft) if compressor else draft.open("wb") as file:
            _write_text(tables, file, kind, escape)
        return
    typed_tables: Iterator[pa.Table] = map(typed, tables)
    first = next(typed_tables)
    schema, typed_tables = first.schema, chain([first], typed_tables)
    if kind == "arrow":
        # Only the stream format lets each batch bring its own dictionary.
        has_dictionary = any(pa.types.is_dictionary(field.type) for field in schema)
        writer = (pa.ipc.new_stream if has_dictionary else pa.ipc.new_file)(str(draft), schema)
    else:
        repetitive = [name for name in schema.names if _is_repetitive(first[name])]
        writer = pq.ParquetWriter(draft, schema, use_dictionary=repetitive)
    del first
    with writer:
        for table in typed_tables:
            writer.write_table(table)
            del table
        if kind == "parquet":
            writer.add_key_value_metadata(footer())


def typed(table: pa.Table) -> pa.Table:
    """With a text file's numbers as numbers, and no metadata about columns that have gone."""
    for place, field in enumerate(table.schema):
        if holds := cells.mark(field):
            column = table[place]
            if holds == cells.INTEGERS:
                column = pc.utf8_ltrim(column, "+").cast(pa.int64())
            elif holds == cells.NUMBERS:
                column = column.cast(pa.float64())
            table = table.set_column(place, field.name, column)
    metadata = {
        key: value
        for key, value in (table.schema.metadata or {}).items()
        if key.startswith(b"fastagg")
    }
    if described := table.schema.pandas_metadata:
        names = table.column_names
        described["columns"] = [
            each for each in described["columns"] if each.get("field_name") in names
        ]
        described["index_columns"] = [each for each in described["index_columns"] if each in names]
        described.pop("attributes", None)
        metadata[b"pandas"] = json.dumps(described).encode()
    return table.replace_schema_metadata(metadata)


def _is_repetitive(column: pa.ChunkedArray) -> bool:
    """Whether a Parquet dictionary would pay. Trying one on distinct numbers doubles the time."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return True
    sample = column[:20_000].cast(pa.float64(), safe=False)
    return 2 * len(pc.unique(sample)) < len(sample)


def _write_text(tables: Iterable[pa.Table], file: IO[bytes], delimiter: str, escape: bool) -> None:
    for index, table in enumerate(tables):
        if index == 0:
            header = pa.table([[name] for name in table.column_names], table.column_names)
            file.write(_lines(header, delimiter, escape))
        for rows in chunks(len(table), max(1, 2**20 // table.num_columns)):
            file.write(_lines(table[rows], delimiter, escape))


def _lines(table: pa.Table, delimiter: str, escape: bool) -> pa.Buffer:
    """Rows as text, with quotes only where needed. PyArrow's writer would quote every 007."""

    def joined(*parts: Any, between: str = "") -> Any:
        text = pa.large_string()
        pieces = [
            pa.scalar(part, text) if isinstance(part, str) else part for part in (*parts, between)
        ]
        return pc.binary_join_element_wise(*pieces, null_handling="replace")

    columns = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if not cells.is_readable(field):
            raise InputError(
                f"column {quoted(field.name)} holds {field.type}, which CSV cannot. "
                "Write Parquet, or leave the column out."
            )
        kind = cells.value_type(field)
        text = column.cast(kind).cast(pa.large_string())
        if cells.is_text(kind) and cells.mark(field) not in (cells.INTEGERS, cells.NUMBERS):
            text = escaped(text) if escape else text
            special = pc.match_substring_regex(text, '[",;|\t\r\n]')
            if pc.any(special).as_py():
                text = pc.if_else(
                    special, joined('"', pc.replace_substring(text, '"', '""'), '"'), text
                )
        columns.append(text)
    lines = joined(joined(*columns, between=delimiter), "\n").combine_chunks()
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
