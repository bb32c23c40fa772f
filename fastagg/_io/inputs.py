"""The one way to open what a caller passes for a table: a frame, a path, a query or a stream."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._columns.frames import Batch, to_arrow
from fastagg._columns.published import index_as_columns, marked_as_index
from fastagg._io.gaps import with_gaps
from fastagg._io.listing import Stamp, is_delta, is_many, listed
from fastagg._io.manifest import Manifest
from fastagg._io.read import opened_path
from fastagg._io.reading import ReadPlan
from fastagg._io.releases import MANIFEST_KEY, Stored, load_manifest, manifest_beside, manifest_path
from fastagg._io.table import FrameKind, Table
from fastagg._utils.errors import InputError, printable
from fastagg._utils.names import find_column
from fastagg._utils.storage import shown, unreadable
from fastagg._utils.stores import PathLike, Place, place


class ReleaseInHand(ABC):
    """A release that Python holds, with its manifest."""

    manifest: Stored

    @abstractmethod
    def _rows(self) -> Any:
        """The table, or the path of a file in which it waits."""


@contextmanager
def opened(given: Any, plan: ReadPlan | None = None, room: float = 0.0) -> Iterator[Table]:
    """Any table. One that is read is kept after its first pass if it takes under `room` bytes."""
    plan = plan or ReadPlan()
    with _opened(given, plan, room) as table:
        yield with_gaps(table, [*plan.missing, *plan.known_missing])


@contextmanager
def _opened(given: Any, plan: ReadPlan, room: float) -> Iterator[Table]:
    if _is_path(given):
        with opened_path(given, plan, room) as table:
            yield table
        return
    plan.require_none()
    if not _is_stream(given):
        yield _in_memory(given, plan)
        return
    kind = FrameKind("polars" if nw.dependencies.is_polars_lazyframe(given) else None)
    with tempfile.TemporaryDirectory(prefix="fastagg-") as folder:  # It can be read only once.
        spool(_tables(given), copy := Path(folder, "input"))
        with opened_path(copy, plan, room) as table:
            yield replace(table, name="the table", kind=kind)


@contextmanager
def opened_release(
    given: Any, plan: ReadPlan | None = None, room: float = 0.0, name: str = "the release"
) -> Iterator[Table]:
    """`opened`, with any manifest. `name` is for one that has no path."""
    if isinstance(given, ReleaseInHand):
        (plan or ReadPlan()).require_none()
        rows = given._rows()
        with (opened_release if _is_path(rows) else opened)(rows, plan, room) as table:
            yield replace(table, name=name, stored=given.manifest)
    elif not _is_path(given):
        with opened(given, plan, room) as table:
            yield replace(table, name=name)
    else:
        try:
            stamp, beside = Stamp(given), manifest_beside(given)
        except OSError as error:
            raise unreadable(given, error) from error
        is_text = beside is not None and beside.get("sha256")
        with opened(given, _as_written(beside, plan) if is_text else plan, room) as table:
            stamp.check()
            table = with_gaps(table, plan.missing if plan and is_text else ())
            yield replace(table, stored=load_manifest(given, table.schema, beside))


def _as_written(stored: Any, plan: ReadPlan | None) -> ReadPlan:
    """Text that fastagg wrote is read with no guessing."""
    kinds = stored["feature_kinds"]
    return ReadPlan(
        delimiter=stored.get("delimiter"),
        decimal=".",
        thousands="",
        header=True,
        skip_lines=0,
        is_own=True,
        escape=stored.get("escaped", True),
        text=(*(plan.text if plan else ()), *(name for name in kinds if kinds[name] != "number")),
        unused=None,  # Currencies and the like are read from the text, as they were before.
    )


def required_manifest(table: Table, given: Any) -> Manifest:
    if table.manifest is not None:
        return table.manifest
    if not _is_path(given):
        raise InputError("this needs the manifest. Pass a TableRelease, or a release's path.")
    raise InputError(
        f"{shown(given)} has no manifest. Copy {shown(given)}.manifest.json beside it, or fit it "
        "as a file from elsewhere with `bag=`, `label=` and `loss=`."
    )


def paths_among(*given: Any) -> tuple[PathLike, ...]:
    """The inputs that are paths, made absolute, so that a later output can be kept off them."""
    given = (*given, *(path for each in given for path in _scanned(each)))
    paths = (place(each) for each in given if _is_path(each) and each != "-")
    return tuple(each.absolute() if isinstance(each, Path) else each for each in paths)


def _scanned(given: Any) -> list[str]:
    """The local files that a Polars query reads. Of over two in a scan, Polars names the first."""
    if not nw.dependencies.is_polars_lazyframe(given):
        return []
    scans = re.findall(r"SCAN \[(.*)\]", given.explain(optimized=False))
    return [path for each in scans for path in {each, *each.split(", ")} if os.path.isfile(path)]


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_stream(given: Any) -> bool:
    if isinstance(given, pa.RecordBatch) or nw.dependencies.is_into_dataframe(given):
        return False
    is_stream = hasattr(given, "__arrow_c_stream__") and not nw.dependencies.is_into_series(given)
    return is_stream or nw.dependencies.is_polars_lazyframe(given)


def _in_memory(frame: Any, plan: ReadPlan) -> Table:
    levels: list[Any] = []
    if plan.index != "ignored":
        frame, levels = index_as_columns(frame, shuffled=plan.index == "cut")
    rows = marked_as_index(
        to_arrow(_with_text_labels(frame, plan.private_labels)), [*map(str, levels)]
    )
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    kind = FrameKind(None if is_arrow else nw.get_native_namespace(frame).__name__, (*levels,))
    return Table(rows.schema, [rows], Batch(rows).locate, frame=frame, kind=kind)


def _with_text_labels(table: Any, labels: Iterable[str]) -> Any:
    """pandas columns of Python objects as text, since one label of another type would fail one."""
    if not nw.dependencies.is_pandas_dataframe(table):
        return table
    names = [str(name) for name in table.columns]
    for number in (names.index(find_column(label, names, "`label`")) for label in labels):
        if table.dtypes.iloc[number].name == "object":
            table = table.copy(deep=False)
            table.isetitem(number, table.iloc[:, number].map(str, na_action="ignore"))
    return table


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


def each_release(given: Any) -> list[Any]:
    """The releases that a caller names: one, a list, or a glob or folder of them."""
    if isinstance(given, list | tuple):
        return [release for each in given for release in each_release(each)]
    if given is None:
        return []
    return (_matched(place(given)) if _is_path(given) else None) or [given]


def _matched(path: Place) -> list[Place]:
    """The releases in a glob or a folder; none if it is one release, or parts with no manifests.

    A file belongs to the nearest release that holds it, which may be a folder of parts.
    """
    if not is_many(path) or is_delta(path) or manifest_path(path).exists():
        return []
    files: list[Place] = [each.file for each in listed(path)]
    owners = {}
    for folder in dict.fromkeys(file.parents[0] for file in files):
        is_whole = folder not in path.parents and manifest_path(folder).exists()
        owners[folder] = folder if is_whole else None
    found = [owners[file.parents[0]] or _if_release(file) for file in files]
    if not any(found):
        return []
    return list(dict.fromkeys(each or file for each, file in zip(found, files, strict=True)))


def _if_release(file: Place) -> Place | None:
    """The file, if it is a whole release. Parquet holds its own manifest, as each part does."""
    if manifest_path(file).exists():
        return file
    with suppress(OSError, ValueError), file.open("rb") as stream:
        footer = pq.read_metadata(stream)
        inside = (footer.metadata or {}).get(MANIFEST_KEY)
        if inside and Manifest.parse(inside, file)["n_rows"] == footer.num_rows:
            return file
    return None
