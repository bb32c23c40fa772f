"""What every stored thing needs: writing whole or not at all, and versioned JSON."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from fastagg._utils.errors import InputError, printable

PathLike: TypeAlias = str | os.PathLike[str]


def shown(path: PathLike) -> str:
    return printable(os.fspath(path))


def reason(error: OSError) -> str:
    return os.strerror(error.errno).lower() if error.errno else printable(str(error))


def unreadable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"cannot read {shown(path)}: {reason(error)}. Check the path.")


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error


@contextmanager
def drafting(path: PathLike) -> Iterator[Path]:
    """A hidden name beside `path` for a file or folder in the making, and removed after."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise InputError(f"{shown(path)} is a device or a pipe. Name a file to write to.")
        yield draft
    except OSError as error:
        raise InputError(
            f"cannot write {shown(path)}: {reason(error)}. Nothing was changed. "
            "Check that its folder exists, is writable and has room."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


@contextmanager
def exclusively(path: PathLike) -> Iterator[None]:
    """Take turns with any other process that is changing `path` and the files that go with it."""
    from filelock import FileLock

    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name[:100]}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # Whoever waits for it sees that it is gone, and makes another.
                lock.unlink()


def sync(draft: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())


def publish(draft: Path, path: PathLike) -> None:
    """Put a finished file in place in one step, once it is safely on disk."""
    target = Path(os.path.realpath(path))
    sync(draft)
    if target.is_file():
        shutil.copymode(target, draft)
    draft.replace(target)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft that becomes the file `path` if the block ends well."""
    with drafting(path) as draft:
        yield draft
        publish(draft, path)


class Document:
    """A JSON object whose fields are checked as they are read."""

    def __init__(self, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise ValueError("an object is expected")
        self.fields = fields

    @classmethod
    @contextmanager
    def opened(
        cls, text: bytes, path: PathLike, kind: str, newest: int, remedy: str
    ) -> Iterator["Document"]:
        """Parse `text`. Any `ValueError` in the block is reported as damage to the file."""
        try:
            document = cls(json.loads(text))
            if document.fields.get("format") != kind:
                raise ValueError("it does not name that format")
            version = document.get("version", int)
            if version <= newest:
                yield document
        except (ValueError, RecursionError, OverflowError) as error:
            detail = printable(str(error))[:150].rstrip(".")
            raise InputError(
                f"{shown(path)} is damaged or is not a {kind} ({detail}). {remedy}"
            ) from error
        if version > newest:
            raise InputError(
                f"{shown(path)} is a {kind} of version {version}, and this fastagg reads up to "
                f"version {newest}. Upgrade fastagg."
            )

    def get(self, name: str, kind: type, nullable: bool = False) -> Any:
        if name not in self.fields:
            raise ValueError(f'it has no "{name}"')
        return _checked(self.fields[name], name, kind, nullable)

    def items(self, name: str, kind: type, nullable: bool = False) -> list[Any]:
        return [_checked(item, name, kind, nullable) for item in self.get(name, list)]

    def children(self, name: str) -> list["Document"]:
        return [Document(fields) for fields in self.get(name, list)]


def _checked(value: Any, name: str, kind: type, nullable: bool) -> Any:
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if (type(value) is kind and kind is not float) or (nullable and value is None):
        return value
    raise ValueError(f'"{name}" has a bad value')
