"""Objects on S3 and Google Cloud Storage, with the part of `pathlib.Path` that fastagg uses."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeAlias

from fastagg._utils.errors import InputError, printable

PathLike: TypeAlias = str | os.PathLike[str]
_ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://(.*)", re.DOTALL)
_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}


@dataclass(frozen=True)
class Remote:
    """An object, or the folder of those whose keys begin with its own."""

    store: str
    key: str
    """It begins with the bucket."""
    listed: Any = field(default=None, compare=False)
    """What the listing of its folder said of it, which saves asking again."""

    def __fspath__(self) -> str:
        return f"{self.store}://{self.key}"

    __str__ = __fspath__

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self.store, self.key)

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self.store, f"{self.key}/{name}")

    @property
    def system(self) -> Any:
        found = os.environ.get
        if self.store == "gs":
            return _google(found("STORAGE_EMULATOR_HOST"))
        return _amazon(
            self.key.partition("/")[0],
            found("AWS_ENDPOINT_URL_S3") or found("AWS_ENDPOINT_URL"),
            found("AWS_REGION") or found("AWS_DEFAULT_REGION"),
            os.getpid(),
        )

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parents(self) -> list["Remote"]:
        return [Remote(self.store, str(each)) for each in PurePosixPath(self.key).parents[:-1]]

    def with_name(self, name: str) -> "Remote":
        return self.parents[0] / name

    def info(self) -> Any:
        return self.listed or self.system.get_file_info(self.key)

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self.info().is_file

    def is_dir(self) -> bool:
        return self.info().type.name == "Directory"

    def iterdir(self) -> list["Remote"]:
        from pyarrow.fs import FileSelector

        found = self.system.get_file_info(FileSelector(self.key))
        return [Remote(self.store, each.path.rstrip("/"), each) for each in found]

    def open(self, mode: str = "rb") -> Any:
        """For reading. Objects are written whole, by `upload`."""
        return self.system.open_input_file(self.key)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def download(self, copy: Path) -> Path:
        from pyarrow import fs

        fs.copy_files(self.key, str(copy), self.system, fs.LocalFileSystem(), chunk_size=2**24)
        return copy

    def upload(self, file: Path) -> None:
        from pyarrow import fs

        fs.copy_files(str(file), self.key, fs.LocalFileSystem(), self.system, chunk_size=2**24)

    def replace(self, target: Any) -> Self:
        """The target appears in one step, and then this one goes."""
        self.system.move(self.key, target.key)
        return target

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self.system.delete_file(self.key)


Place: TypeAlias = Path | Remote


def place(path: PathLike) -> Place:
    """Where `path` points: into an object store, or into this machine's files."""
    if isinstance(path, Path | Remote):
        return path
    if not (address := _ADDRESS.fullmatch(os.fspath(path))):
        return Path(path)
    scheme, key = address[1].lower(), address[2].strip("/")
    if scheme == "file":
        return Path(address[2])
    if scheme not in _STORES or not key or {"", ".", ".."} & set(key.split("/")):
        raise InputError(
            f"{printable(address[0])} is no address that fastagg opens. Give a path, "
            "s3://bucket/key or gs://bucket/key."
        )
    return Remote(_STORES[scheme], key)


def resolved(path: PathLike) -> Place:
    """`place`, from the root and through any links."""
    found = place(path)
    return found if isinstance(found, Remote) else Path(os.path.realpath(found))


@lru_cache
def _amazon(bucket: str, endpoint: str | None, region: str | None, process: int) -> Any:
    """A client for each `process`, since its connections do not survive a fork."""
    from pyarrow import fs

    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    # Writes in the background would queue up in memory.
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, background_writes=False)


@lru_cache
def _google(emulator: str | None) -> Any:
    from datetime import timedelta

    from pyarrow import fs

    patience = timedelta(minutes=1)
    if emulator is None:
        return fs.GcsFileSystem(retry_time_limit=patience)
    scheme, _, host = emulator.rpartition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=patience
    )
