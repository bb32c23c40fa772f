"""Noticing that an input changed while it was read. Its passes would then disagree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from fastagg._files.listing import is_delta, is_many, listed
from fastagg._utils.errors import InputError
from fastagg._utils.storage import PathLike, shown
from fastagg._utils.stores import Place, Remote, place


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
        if file.store != "s3":
            return (info := file.info()).size, info.mtime_ns
        with (
            file.open() as opened
        ):  # S3's clock counts whole seconds, so ask for the content's tag.
            return opened.size(), hash(opened.metadata().get("ETag"))
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
