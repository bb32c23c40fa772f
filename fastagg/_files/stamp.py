"""Noticing that an input changed while it was read. Its passes would then disagree."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fastagg._utils.errors import InputError
from fastagg._utils.storage import PathLike, shown


class Stamp:
    """What the file system says of a file, or of the visible files in a folder."""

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


def _state(path: PathLike) -> dict[Path, tuple[int, ...]] | None:
    root = Path(path)
    try:
        files = [
            each
            for each in (root.rglob("*") if root.is_dir() else [root])
            if each.is_file()
            and not any(part.startswith((".", "_")) for part in each.relative_to(root).parts)
        ]
        found = zip(files, map(os.stat, files), strict=True)
        return {file: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in found}
    except OSError:
        return None
