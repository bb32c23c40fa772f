"""Opening a table: what kind of file it is decides who reads it."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastagg._io.arrow import arrow_file, columnar_source
from fastagg._io.csv.decoding import as_utf8, head_of, unpacked
from fastagg._io.csv.dialect import sniff
from fastagg._io.csv.parts import text_parts
from fastagg._io.csv.read import text_source
from fastagg._io.delta import delta_parts
from fastagg._io.listing import (
    Stamp,
    Watched,
    committed,
    is_delta,
    is_many,
    listed,
    require_plain,
    size_of,
)
from fastagg._io.parquet import parquet_file
from fastagg._io.parts import Part, conformed, typed_keys, unified
from fastagg._io.reading import ReadPlan
from fastagg._io.table import Table
from fastagg._utils.errors import InputError, counted, warn
from fastagg._utils.storage import shown, unreadable
from fastagg._utils.stores import PathLike, Place, Remote, place, resolved


@contextmanager
def opened_path(
    path: PathLike, options: ReadPlan | None = None, room: float = float("inf")
) -> Iterator[Table]:
    """A CSV, Parquet or Arrow file by its content, a folder or glob of them, Delta, or "-".

    Its rows are kept after the first pass if they take under `room` bytes.
    """
    name = "standard input" if path == "-" else shown(path)
    with ExitStack() as cleanup:

        def scratch() -> Path:
            return Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fastagg-")), "input"
            )

        stamp = Stamp(path)
        try:
            try:
                source = _open(place(path), name, options or ReadPlan(), room, scratch)
            except OSError as error:
                raise unreadable(name, error) from error
            yield replace(source, tables=Watched(source.tables, stamp), name=name)
        except Exception:
            stamp.check()  # If the input changed, that is the cause.
            raise


def _open(
    path: Place, name: str, options: ReadPlan, room: float, scratch: Callable[[], Path]
) -> Table:
    if is_many(path):
        if is_delta(path):
            return _parquet(name, room, *delta_parts(path, name, scratch()))
        return _open_parts(path, name, options, room, scratch)
    is_pipe = isinstance(path, Path) and not path.is_file()
    kind, file = _recognised(_copy_of_pipe(path, scratch()) if is_pipe else path, name, scratch)
    if not committed([path]):
        raise InputError(f"{name} is no part of its table. Name its folder instead.")
    if kind == "Parquet":
        require_plain(path, [] if is_pipe else [path])
        source = columnar_source(
            name, room, lambda: parquet_file(file, room, None, options.uncoded)
        )
        return replace(source, parts=(Part(resolved(file)),) if file is path else None)
    if kind == "Arrow":
        return columnar_source(name, room, lambda: arrow_file(file))
    dialect = sniff(as_utf8(file, name, options.encoding, scratch), name, options)
    return text_source(dialect, options, room, scratch)


def _open_parts(
    path: Place, name: str, options: ReadPlan, room: float, scratch: Callable[[], Path]
) -> Table:
    found = listed(path)
    require_plain(path, [each.file for each in found])
    visible = set(committed([each.file for each in found]))
    found = [each for each in found if each.file in visible]
    if empty := {each.file for each in found if not size_of(each.file)}:
        warn(
            "files-skipped",
            f"skipped {counted(len(empty), 'empty file')}, such as {min(map(shown, empty))}.",
        )
    if not (found := [each for each in found if each.file not in empty]):
        raise InputError(f"there are no files of rows in {name}. Check the path.")
    names, keys = [shown(each.file) for each in found], typed_keys(found)
    kinds, files = zip(
        *(_recognised(each.file, shown(each.file), scratch) for each in found), strict=True
    )
    if len(examples := dict(zip(kinds, names, strict=True))) > 1:
        mixed = " and ".join(f"{kind} ({example})" for kind, example in examples.items())
        raise InputError(
            f"{name} mixes {mixed}. If none of those is damaged, name the table's own files with "
            "a glob, such as folder/**/*.parquet."
        )
    if kinds[0] == "other files":
        texts = {
            part: as_utf8(file, part, options.encoding, scratch)
            for part, file in zip(names, files, strict=True)
        }
        return text_parts(texts, keys, name, options, room, scratch)
    read = arrow_file if kinds[0] == "Arrow" else partial(parquet_file, room=room)
    schemas = [
        columnar_source(part, 0, partial(read, file)).schema
        for part, file in zip(names, files, strict=True)
    ]
    if any(b"iceberg.schema" in (each.metadata or {}) for each in schemas):
        raise InputError(
            f"{name} holds files of an Iceberg table, and only its log says which rows count. "
            "Export it to Parquet with a tool that reads that."
        )
    schema = unified(name, schemas, keys)
    if kinds[0] == "Parquet" and list(files) == [each.file for each in found]:
        return _parquet(name, room, schema, [*map(Part, files, keys)])

    def tables() -> Iterator[pa.Table]:
        yield schema.empty_table()
        for file, values, each in zip(files, keys, found, strict=True):
            yield from (conformed(table, values, schema, each.file) for table in read(file))

    return columnar_source(name, room, tables)


def _parquet(name: str, room: float, schema: pa.Schema, parts: list[Part]) -> Table:
    def tables() -> Iterator[pa.Table]:
        yield schema.empty_table()
        for part in parts:
            yield from checked_part(part, schema, room)

    absolute = tuple(replace(part, file=resolved(part.file)) for part in parts)
    return replace(columnar_source(name, room, tables), parts=absolute)


def parquet_parts(source: Table) -> tuple[Part, ...]:
    """The files for a cluster to read."""
    if source.parts is None:
        raise InputError(
            "a cluster reads Parquet. Convert the input, or stream it on one machine under "
            "`memory_limit=`."
        )
    return source.parts


def checked_part(part: Part, schema: pa.Schema, room: float) -> Iterable[pa.Table]:
    """A part's rows. If it is damaged, the error names it."""
    return columnar_source(shown(part.file), 0, partial(part.tables, schema, room)).tables


def _recognised(file: Place, name: str, scratch: Callable[[], Path]) -> tuple[str, Any]:
    """A file's kind by its content, and where to read it. Only Parquet is read within a store."""
    if isinstance(file, Remote):
        with file.open() as remote:
            if _is_parquet(remote.read(16)):
                return "Parquet", file
        file = file.download(scratch())
    head = head_of(file := unpacked(file, name, scratch))
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "Arrow", file
    return "Parquet" if _is_parquet(head) else "other files", file


def _is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1") and b"\x15" in head[:16]


def _copy_of_pipe(path: Place, copy: Path) -> Path:
    """A pipe can be read only once."""
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy
