"""Opening a table: what kind of file it is decides who reads it."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from fastagg._files.arrow import arrow_file, columnar_source
from fastagg._files.csv.decoding import as_utf8, head_of, unpacked
from fastagg._files.csv.dialect import sniff
from fastagg._files.csv.read import text_source
from fastagg._files.options import ReadOptions
from fastagg._files.parquet import parquet_file, parquet_folder
from fastagg._files.source import Source
from fastagg._files.stamp import Stamp, Watched
from fastagg._utils.storage import PathLike, shown, unreadable


@contextmanager
def opened(
    path: PathLike, options: ReadOptions | None = None, room: float = float("inf")
) -> Iterator[Source]:
    """A CSV, Parquet or Arrow file by its content, a folder of Parquet files, or "-".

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
                source = _open(Path(path), name, options or ReadOptions(), room, scratch)
            except OSError as error:
                raise unreadable(name, error) from error
            yield replace(source, tables=Watched(source.tables, stamp))
        except Exception:
            stamp.check()  # If the input changed, that is the cause.
            raise


def _open(
    path: Path, name: str, options: ReadOptions, room: float, scratch: Callable[[], Path]
) -> Source:
    if path.is_dir():
        return columnar_source(name, room, lambda: parquet_folder(path, name, room))
    if not path.is_file():  # A pipe can be read only once.
        copy = scratch()
        with (
            sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        path = copy
    path = unpacked(path, name, scratch)
    head = head_of(path)
    if head.startswith(b"PAR1") and b"\x15" in head[:16]:
        return columnar_source(name, room, lambda: parquet_file(path, room))
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return columnar_source(name, room, lambda: arrow_file(path))
    dialect = sniff(as_utf8(path, name, options.encoding, scratch), name, options)
    return text_source(dialect, options, room, scratch)
