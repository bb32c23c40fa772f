"""Atomic writes, locks, and the errors of the file system."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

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
