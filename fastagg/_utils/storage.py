"""Atomic writes, locks, and the errors of the file system."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from fastagg._utils.errors import InputError, printable
from fastagg._utils.stores import PathLike, Place, Remote, place, resolved

_changed: ContextVar[list[Place]] = ContextVar("changed")
"""The files that have been put in place, or left behind, since the outermost draft began."""


def shown(path: PathLike) -> str:
    return printable(os.fspath(path))


def reason(error: OSError) -> str:
    return os.strerror(error.errno).lower() if error.errno else printable(str(error))


def unreadable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"cannot read {shown(path)}: {reason(error)}. Check the path.")


def unwritable(path: PathLike, error: OSError, has_begun: bool = False) -> InputError:
    outcome = (
        "Some of this command's files may have been written already, so run it again."
        if has_begun
        else "Nothing was changed there."
    )
    remedy = (
        "Check the rights to list, read, write and delete under its prefix."
        if isinstance(place(path), Remote)
        else "Check that its folder exists, is writable and has room."
    )
    return InputError(f"cannot write {shown(path)}: {reason(error)}. {outcome} {remedy}")


def read_bytes(path: PathLike) -> bytes:
    try:
        return place(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error


def draft_name(name: str) -> str:
    return f".{name[:100]}.{uuid.uuid4().hex[:8]}.partial"


@contextmanager
def drafting(path: PathLike) -> Iterator[Path]:
    """A hidden name beside `path` for a file or folder in the making, and removed after.

    The draft of an object in a store is a temporary file on this machine.
    """
    target = resolved(path)
    is_local = isinstance(target, Path)
    folder = (
        target.parent if isinstance(target, Path) else Path(tempfile.mkdtemp(prefix="fastagg-"))
    )
    draft = folder / draft_name(target.name)
    outer = _changed.set(changed := _changed.get([]))
    try:
        if is_local and target.exists() and not (target.is_file() or target.is_dir()):
            raise InputError(f"{shown(path)} is a device or a pipe. Name a file to write to.")
        yield draft
    except OSError as error:
        raise unwritable(path, error, bool(changed)) from error
    finally:
        _changed.reset(outer)
        shutil.rmtree(draft if is_local else folder, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


@contextmanager
def exclusively(path: PathLike) -> Iterator[None]:
    """Take turns with any other process that is changing `path` and the files that go with it."""
    from filelock import FileLock

    target = resolved(path)
    if isinstance(target, Remote):  # A store has no locks.
        yield
        return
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
    target = resolved(path)
    if isinstance(target, Remote):
        _upload(draft, target)
    else:
        sync(draft)
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    _changed.get([]).append(target)


def _upload(draft: Path, target: Remote) -> None:
    """Under a hidden name first if it can be copied, in case reading the draft breaks off."""
    if not target.parents:
        raise OSError("it is a bucket")
    hidden, before = target.with_name(draft_name(target.name)), target.version()
    try:
        if target.can_copy(draft.stat().st_size):
            hidden.upload(draft)
            hidden.copy_to(target)
        else:
            target.upload(draft)
    except OSError:
        changed = _changed.get([])
        changed.append(target)  # A store may have done what it was asked, and its answer been lost.
        with suppress(OSError):
            hidden.unlink(missing_ok=True)
            if target.version() == before:
                changed.pop()
        raise
    finally:
        with suppress(OSError):
            hidden.unlink(missing_ok=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft that becomes the file `path` if the block ends well."""
    with drafting(path) as draft:
        yield draft
        publish(draft, path)


def is_vacant(path: PathLike) -> bool:
    """Whether writing there would lose nothing."""
    target = place(path)
    try:
        if path == "-" or not target.is_file():
            return True  # A folder or a device is refused by whoever writes.
        with target.open("rb") as file:
            return not file.read(1)
    except OSError as error:
        raise unreadable(path, error) from error


def would_be_lost(path: PathLike, what: str) -> InputError:
    return InputError(
        f"{shown(path)} exists and is {what}, so it would be lost. Choose another name, or "
        "replace it with `overwrite=True`."
    )


def require_own_kind(path: PathLike, kind: str, start: bytes) -> None:
    """Refuse to replace a file unless its first bytes match `start`, as those of a `kind` do."""
    if not is_vacant(path):
        with place(path).open("rb") as file:
            if not re.match(start, file.read(1024), re.DOTALL):
                raise would_be_lost(path, f"not {kind}")


def require_no_input(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse to write over any of `inputs`, or into a folder that is one."""
    target = resolved(path)
    if any(_overlap(target, resolved(each)) for each in inputs if each != "-"):
        raise changes_input(path)


def require_folder(path: PathLike) -> None:
    target = resolved(path)
    if isinstance(target, Remote):
        try:
            has_home = _has_bucket(target)
        except OSError as error:
            raise unwritable(path, error) from error
    else:
        has_home = target.parent.is_dir()
    if not has_home:
        raise InputError(f"the folder of {shown(path)} does not exist. Create it first.")


def _has_bucket(target: Remote) -> bool:
    """A store has no folders to create, but for its buckets. Writing needs no rights to those."""
    target.info()  # This fails if the store is out of reach, or the prefix is closed to us.
    with suppress(OSError):
        return all(bucket.is_dir() for bucket in target.parents[-1:])
    return True


def changes_input(path: PathLike) -> InputError:
    return InputError(
        f"writing {shown(path)} would replace or change an input, or another output. "
        "Choose another name."
    )


def _overlap(one: Place, other: Place) -> bool:
    if isinstance(one, Path) and isinstance(other, Path) and one.exists() and other.exists():
        return one.samefile(other) or one in other.parents or other in one.parents
    return one in (other, *other.parents) or other in one.parents
