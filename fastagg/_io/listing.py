"""Which files make up a folder or a glob, and whether they changed while they were read."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from fastagg._utils.errors import InputError, counted, warn
from fastagg._utils.storage import shown, unreadable
from fastagg._utils.stores import PathLike, Place, Remote, place, resolved

UNFINISHED = "0-unfinished.parquet"
"""Lies in a folder on an object store while its parts are put in place. No reader can parse it."""
_WILDCARD = re.compile(r"[*?[]")
_NO_PART = re.compile(
    r"\.|_(?!.*=)|.*(\.(crc|tmp|partial|inprogress|_COPYING_|manifest\.json)|_\$folder\$)$"
)
_ICEBERG = re.compile(r"(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?")
_JOB = re.compile(r"-tid-(\d+)-")
_DELTA = "a Delta table"
_LOGS = {
    "_delta_log": _DELTA,
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "_orc_acid_version": "a transactional Hive table",
    "_metadata_acid": "a transactional Hive table",
    "schema/schema-0": "a Paimon table",
}


class Listed(NamedTuple):
    file: Place
    keys: dict[str, str | None]
    """The file's partition values, from folders named `key=value`."""


def is_many(path: Place) -> bool:
    """Whether it is a folder or a glob. A file that is called like a glob is that file."""
    return path.is_dir() or (bool(_WILDCARD.search(str(path))) and not path.exists())


def is_delta(path: Place) -> bool:
    return (path / "_delta_log").is_dir()


def listed(path: Place) -> list[Listed]:
    """The visible files of a folder or a glob, in order. Only folders below its root give keys."""
    root, patterns = _root(path)
    found = {
        names: file
        for start, above in _matches(root, patterns, ())
        for file, names in _files(start, above)
    }
    return [Listed(found[names], _keys(names[:-1])) for names in sorted(found)]


def committed(files: list[Place]) -> list[Place]:
    """Without those that a Databricks job wrote and never committed, or a later one replaced.

    A file's name holds its job's id. `_started_ID` marks a job's start in that folder, and
    `_committed_ID` lists the files that it added and removed.
    """
    hidden = set()
    by_jobs = {file: found[1] for file in files if (found := _JOB.search(file.name))}
    logs = {folder: _jobs_in(folder) for folder in {file.parents[0] for file in by_jobs}}
    for file, job in by_jobs.items():
        added, removed = logs[file.parents[0]]
        if file.name in removed or (job in added and file.name not in added[job]):
            hidden.add(file)
    if hidden:
        warn(
            "files-skipped",
            f"skipped {counted(len(hidden), 'file')} that a Databricks job never committed or has "
            f"replaced, such as {min(map(shown, hidden))}.",
        )
    return [file for file in files if file not in hidden]


class _Commit(msgspec.Struct):
    added: set[str] = msgspec.field(default_factory=set)
    removed: set[str] = msgspec.field(default_factory=set)


def _jobs_in(folder: Place) -> tuple[dict[str, set[str]], set[str]]:
    """The files that each job has added, and those that any has removed."""
    added: dict[str, set[str]] = {}
    removed: set[str] = set()
    for mark in folder.iterdir():
        if mark.name.startswith("_started_"):
            added.setdefault(mark.name.removeprefix("_started_"), set())
        elif re.fullmatch(r"_committed_\d+", mark.name):
            try:
                commit = msgspec.json.decode(mark.read_bytes(), type=_Commit)
            except msgspec.MsgspecError as error:
                raise InputError(
                    f"{shown(mark)} is damaged, so it is not known which files that Databricks "
                    "job committed. Wait for the job to end, or run it again."
                ) from error
            added[mark.name.removeprefix("_committed_")] = commit.added
            removed |= commit.removed
    return added, removed


def could_list(path: PathLike, file: PathLike) -> bool:
    """Whether `path` is a glob that would take in `file`, once that is written."""
    try:
        if not is_many(place(path)):
            return False
        root, patterns = _root(place(path))
    except OSError as error:
        raise unreadable(path, error) from error
    base, target = resolved(root), resolved(file)
    line: list[Place] = [target, *target.parents]
    if base not in line:
        return False
    names = [each.name for each in line[: line.index(base)]]

    def fits(patterns: list[str], names: list[str]) -> bool:
        if not (patterns and names):
            return not patterns
        if patterns[0] == "**":
            return fits(patterns[1:], names) or fits(patterns, names[1:])
        return fnmatchcase(names[0], patterns[0]) and fits(patterns[1:], names[1:])

    return fits(patterns, names[::-1])


def require_plain(path: Place, files: list[Place]) -> None:
    """Refuse files that a table's log governs, since only that says which of their rows count."""
    folders = {above for file in files for above in file.parents[:1]}
    for folder in {above for each in map(resolved, folders) for above in (each, *each.parents)}:
        if kind := _table_format(folder):
            remedy = (
                f"Name {shown(folder)} itself."
                if kind == _DELTA
                else "Export it to Parquet with a tool that reads its log, or in Python pass that "
                "tool's Arrow stream."
            )
            raise InputError(
                f"{shown(path)} holds files of {kind}. Read as plain files, they would bring back "
                f"deleted and rewritten rows. {remedy}"
            )
    if any(file.name == UNFINISHED for file in files):
        raise InputError(
            f"{shown(path)} is a release that is still being written, or whose writer was "
            "stopped. Wait for it, or save it again."
        )


def _table_format(folder: Place) -> str | None:
    with suppress(OSError):  # A folder above the input need not be open to us.
        for log, kind in _LOGS.items():
            if (folder / log).exists():
                return kind
        metadata = folder / "metadata"
        if metadata.is_dir() and any(_ICEBERG.fullmatch(each.name) for each in metadata.iterdir()):
            return "an Iceberg table"
    return None


def _root(path: Place) -> tuple[Place, list[str]]:
    """The deepest folder that holds all of `path`, and the patterns for what is below it."""
    patterns: list[str] = []
    while _WILDCARD.search(str(path)) and path.parents and not path.exists():
        path, patterns = path.parents[0], [path.name, *patterns]
    return path, patterns


def _children(folder: Place) -> list[Place]:
    children: list[Place] = [*folder.iterdir()]
    drafts = {f"tmp_{each.name}" for each in children}  # DuckDB's, as it overwrites a file.
    return [each for each in children if not (_NO_PART.match(each.name) or each.name in drafts)]


def _matches(
    path: Place, patterns: list[str], names: tuple[str, ...]
) -> Iterator[tuple[Place, tuple[str, ...]]]:
    if not patterns:
        yield path, names
    elif path.is_dir():
        pattern, *rest = patterns
        if pattern == "**":
            yield from _matches(path, rest, names)
        for child in _children(path):
            if child.name == UNFINISHED:
                yield child, (*names, child.name)
            elif fnmatchcase(child.name, pattern):
                yield from _matches(
                    child, patterns if pattern == "**" else rest, (*names, child.name)
                )


def _files(path: Place, names: tuple[str, ...]) -> Iterator[tuple[Place, tuple[str, ...]]]:
    if not path.is_dir():
        yield path, names
        return
    if (
        isinstance(path, Path)
        and path.is_symlink()
        and resolved(path) in resolved(path.parent).parents
    ):
        raise InputError(f"{shown(path)} links to a folder above itself. Remove that link.")
    for child in _children(path):
        yield from _files(child, (*names, child.name))


def _keys(folders: tuple[str, ...]) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in folders if "=" in name[1:])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def size_of(file: Place) -> int:
    return file.info().size if isinstance(file, Remote) else file.stat().st_size


class Stamp:
    """What the file system says of a file, or of the visible files in a folder or glob."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._state = path, _state(path)

    def check(self) -> None:
        if _state(self.path) != self._state:
            raise InputError(
                f"{shown(self.path)} changed while it was being read, so nothing was written. "
                "Run again once its writer has finished, or on a copy."
            ) from None


@dataclass(frozen=True)
class Watched:
    """Tables whose every pass begins and ends with a check of their file."""

    tables: Iterable[pa.Table]
    stamp: Stamp

    def __iter__(self) -> Iterator[pa.Table]:
        self.stamp.check()
        yield from self.tables
        self.stamp.check()


def _state(path: PathLike) -> dict[Place, tuple[int, ...]] | None:
    root = place(path)
    try:
        if not is_many(root):
            return {root: _version(root)} if root.is_file() else {}
        if is_delta(root):  # It is read at one version, whose files never change.
            return {}
        return {each.file: _version(each.file) for each in listed(root)}
    except OSError:
        return None


def _version(file: Place) -> tuple[int, ...]:
    if isinstance(file, Remote):
        return file.version()
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
