"""Objects on S3 and Google Cloud Storage, with the part of `pathlib.Path` that fastagg uses."""

import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeAlias
from urllib.parse import unquote_to_bytes

from fastagg._utils.errors import InputError, printable

PathLike: TypeAlias = str | os.PathLike[str]
_ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://(.*)", re.DOTALL)
_FILE_ADDRESS = re.compile(r"file:(?://([^/]*)|(?=/))(.*)", re.DOTALL | re.IGNORECASE)
_STORES = {"s3": "s3", "s3a": "s3", "s3n": "s3", "gs": "gs", "gcs": "gs"}
_LARGEST_S3_COPY = 5 * 2**30
_LARGEST_S3_UPLOAD = 10_000 * 10 * 2**20  # S3 takes that many parts, and Arrow's have 10 MiB.


@dataclass(frozen=True)
class Remote:
    """An object, or the folder of those whose keys begin with its own."""

    store: str
    key: str
    """The object's key, which begins with the bucket."""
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
        try:
            return self.listed or self.system.get_file_info(self.key)
        except OSError as error:
            if not (self.parents and _is_denial(error)):
                raise
            return self._info_from_listings()

    def _info_from_listings(self) -> Any:
        """Rights to "team/" do not cover the key "team", and on S3 may not cover absent keys."""
        from pyarrow.fs import FileInfo, FileType

        if self._listing():
            return FileInfo(self.key, FileType.Directory)
        found = (each for each in self.parents[0]._listing() if each.path == self.key)
        return next(found, FileInfo(self.key, FileType.NotFound))

    def version(self) -> tuple[int, ...]:
        """What changes when the object is replaced. It is empty if there is none."""
        if not (info := self.info()).is_file:
            return ()
        if self.store != "s3":
            return info.size, info.mtime_ns
        with self.open() as file:  # S3's clock counts whole seconds, so ask for the content's tag.
            return file.size(), hash(file.metadata().get("ETag"))

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self.info().is_file

    def is_dir(self) -> bool:
        return self.info().type.name == "Directory"

    def iterdir(self) -> list["Remote"]:
        return [Remote(self.store, each.path.rstrip("/"), each) for each in self._listing()]

    def _listing(self) -> list[Any]:
        from pyarrow.fs import FileInfo, FileSelector, FileType

        # On Google's store, Arrow's listing of one level omits folders that have no marker object.
        is_deep = self.store == "gs"
        selector = FileSelector(self.key, allow_not_found=True, recursive=is_deep)
        found = self.system.get_file_info(selector)
        if not is_deep:
            return found
        files, folders = [], set()
        for each in found:
            name, slash, _ = each.path[len(self.key) + 1 :].partition("/")
            if each.is_file and not slash:
                files.append(each)
            else:
                folders.add(f"{self.key}/{name}")
        return files + [FileInfo(folder, FileType.Directory) for folder in sorted(folders)]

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
        """If the store refuses any part of it, the object stays as it was."""

        def send() -> None:
            with file.open("rb") as source, self.system.open_output_stream(self.key, None) as sink:
                while chunk := source.read(2**24):
                    sink.write(chunk)
                    sink.flush()  # Or the whole file would queue up in memory.

        if self.store == "s3" and file.stat().st_size > _LARGEST_S3_UPLOAD:
            raise OSError("one file on S3 can have at most 97 GiB; a cluster writes many")
        # Ctrl-C must not reach `send`, since Arrow would complete the object with what it has.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(send).result()

    def can_copy(self, size: int) -> bool:
        """Whether the store itself copies an object of that many bytes."""
        return self.store != "s3" or size <= _LARGEST_S3_COPY

    def copy_to(self, target: "Remote") -> None:
        """The target appears in one step."""
        if self.can_copy(self.info().size):
            # On Google's store Arrow first asks for the folder's key, which rights may not cover.
            with suppress(PermissionError):
                return self.system.copy_file(self.key, target.key)
        with tempfile.TemporaryDirectory(prefix="fastagg-") as folder:
            target.upload(self.download(Path(folder, "copy")))

    def replace(self, target: Any) -> Self:
        self.copy_to(target)
        self.unlink()
        return target

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self.system.delete_file(self.key)


Place: TypeAlias = Path | Remote


def place(path: PathLike) -> Place:
    """Where `path` points: into an object store, or into this machine's files."""
    if isinstance(path, Path | Remote):
        return path
    if address := _FILE_ADDRESS.fullmatch(os.fspath(path)):
        return _local(address[0], address[1] or "", address[2])
    if not (address := _ADDRESS.fullmatch(os.fspath(path))):
        return Path(path)
    scheme, key = address[1].lower(), address[2].strip("/")
    if scheme not in _STORES or not key or {"", ".", ".."} & set(key.split("/")):
        raise InputError(
            f"{printable(address[0])} is no address that fastagg opens. Give a path, "
            "s3://bucket/key or gs://bucket/key."
        )
    return Remote(_STORES[scheme], key)


def _local(address: str, host: str, escaped: str) -> Path:
    """The path in a file address. "?" and "#" are part of it, so that globs work."""
    path = os.fsdecode(unquote_to_bytes(os.fsencode(escaped)))
    is_here = host.lower() in ("", "localhost")
    if not path or "\0" in path or not (is_here or os.name == "nt"):
        raise InputError(
            f"{printable(address)} names no file on this machine. Give a path, or an address "
            "with three slashes, such as file:///data/rows.csv."
        )
    if os.name == "nt":  # There a path begins with a drive, or with the host of a share.
        path = re.sub(r"^/+(?=[a-zA-Z]:)", "", path if is_here else f"//{host}{path}")
    return Path(path)


def resolved(path: PathLike) -> Place:
    """`place`, from the root and through any links."""
    found = place(path)
    return found if isinstance(found, Remote) else Path(os.path.realpath(found))


def _is_denial(error: OSError) -> bool:
    return isinstance(error, PermissionError) or "ACCESS_DENIED" in str(error)


@lru_cache
def _amazon(bucket: str, endpoint: str | None, region: str | None, process: int) -> Any:
    """A client for each `process`, since its connections do not survive a fork."""
    from pyarrow import fs

    def client(region: str) -> Any:
        # Only with writes in the background does Arrow abandon an upload when a part fails.
        return fs.S3FileSystem(endpoint_override=endpoint, region=region, background_writes=True)

    system = client(region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)))
    try:
        system.get_file_info(bucket)
    except OSError as error:  # S3 names the bucket's region even to those without rights to it.
        if elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return client(elsewhere[1])
    return system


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
