"""A ledger's folder, and how it changes.

New files are written first, and count only once `ledger.json`, replaced in one step, names them.
A release is among those files, and is copied to its output only after that step. So a kill leaves
either no trace of a release, or one that the next run can write out again just as it was.
"""

import hashlib
import hmac
import os
import re
import secrets
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from fastagg._files.ledger.index import RESTORE, Entry, Held, Index
from fastagg._files.ledger.sealed import seal, unsealed
from fastagg._files.ledger.segments import Finder, write_segment
from fastagg._files.manifest import MANIFEST_KEY, Manifest, encoded, manifest_beside, save_release
from fastagg._files.write import with_metadata
from fastagg._utils.errors import InputError, printable, quoted, warn
from fastagg._utils.storage import PathLike, read_bytes, reason, shown, sync
from fastagg._utils.stores import resolved
from fastagg._utils.threads import available_cores, chunks, parallel_map
from fastagg._utils.types import IndexArray, WordArray

_INDEX, _SECRET, _LOCK, _DRAFT = "ledger.json", "secret", ".lock", ".ledger.json.partial"
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.(keys|persons|release|held)\.parquet")


class Ledger:
    """Use it inside `locked`, or else only to read. Nothing is on disk before its first write."""

    def __init__(self, folder: Path, key: str | None) -> None:
        self.folder = folder
        if (folder / _INDEX).exists():
            self.index = Index.of(Index.parse(read_bytes(folder / _INDEX), folder / _INDEX))
            with self._reading(_SECRET) as path:
                self._secret = path.read_bytes()
                if self.subkey("check").hex() != self.index.secret_check:
                    raise ValueError("it is not this ledger's")
        elif key is None:
            raise InputError(f"there is no ledger in {shown(folder)}. Check the path.")
        else:
            self._secret = secrets.token_bytes(32)
            check = self.subkey("check").hex()
            self.index = Index(version=1, key=key, secret_check=check, releases=[], held=[])

    @classmethod
    @contextmanager
    def locked(
        cls, path: PathLike, key: str | None = None, is_rehearsal: bool = False
    ) -> Iterator["Ledger"]:
        """The ledger at `path`, once no other job has it. Given a `key`, it may be a new one."""
        from filelock import FileLock

        folder = _folder(path)
        if is_new := not (folder / _INDEX).exists():
            if key is None:
                raise InputError(f"there is no ledger in {shown(path)}. Check the path.")
            _announce(path)
            if is_rehearsal:
                yield cls(folder, key)
                return
        with _writing(folder):
            if is_new:
                folder.mkdir(0o700, exist_ok=True)
                folder.chmod(0o700)
            turn = FileLock(folder / _LOCK, mode=0o600).acquire()
        with turn:
            ledger = cls(folder, key)
            if key is not None and not (ledger.index.releases or ledger.index.held):
                ledger.index.key = key
                if not is_new:
                    _announce(path)
            if key is not None and not same_name(key, ledger.index.key):
                raise InputError(
                    f"this ledger knows rows by {quoted(ledger.index.key)}, and by {quoted(key)} "
                    "they would all go out again. Give that `key`, or rename the column to it."
                )
            try:
                yield ledger
            finally:
                if not is_rehearsal:
                    with suppress(OSError, InputError):
                        cls(folder, key)._sweep()

    def subkey(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), hashlib.sha256)[:16]

    def holders(self, kind: str, digests: WordArray) -> Iterator[tuple[Entry, IndexArray]]:
        """Each release, and the places of those sorted "keys" or "persons" that were in it."""
        finder = Finder(digests)
        entries = [each for each in self.index.releases if kind == "keys" or each.n_persons]

        def search(entry: Entry) -> tuple[Entry, IndexArray]:
            n_stored = entry.n_rows if kind == "keys" else entry.n_persons
            with self._reading(_name(entry.release_id, kind)) as path:
                return entry, finder.places(path, n_stored)

        for some in chunks(len(entries), 8 * available_cores()):
            yield from parallel_map(search, entries[some], available_cores())

    def held(self, labels: list[str]) -> pa.Table | None:
        for each in self.index.held:
            if each.labels == labels:
                return pa.concat_tables(self._rows(each.name, "held"))
        return None

    def rows(self, entry: Entry) -> Iterator[pa.Table]:
        """Those of a release that is waiting, with its manifest inside."""
        inside = {MANIFEST_KEY: encoded(entry.waiting or {})}
        return (with_metadata(each, inside) for each in self._rows(entry.release_id, "release"))

    def stage_rows(self, name: str, kind: str, tables: Iterable[pa.Table]) -> None:
        self._stage(_name(name, kind), partial(seal, tables, secret=self.subkey("rows")))

    def stage_digests(self, name: str, kind: str, digests: WordArray) -> None:
        self._stage(_name(name, kind), partial(write_segment, digests))

    def stage_held(self, labels: list[str], rows: pa.Table | None) -> None:
        """Let these rows replace the ones that are held, at the next `commit`."""
        self.index.held = [each for each in self.index.held if each.labels != labels]
        if rows is not None:
            self.stage_rows(name := uuid.uuid4().hex, "held", [rows])
            self.index.held.append(Held(name, labels, len(rows)))

    def commit(self) -> None:
        with _writing(self.folder):
            _write_private(self.folder / _DRAFT, lambda to: to.write_bytes(self.index.to_json()))
            _sync_folder(self.folder)
            (self.folder / _DRAFT).replace(self.folder / _INDEX)
            _sync_folder(self.folder)

    def deliver(self, entry: Entry, output: PathLike, escape: bool) -> Manifest:
        """Write out a release that is waiting."""
        self.require_vacant(output, entry.release_id)
        try:
            stored = save_release(self.rows(entry), lambda: entry.waiting or {}, output, escape)
        except InputError as error:
            raise InputError(
                f"{error.args[0].template} The release waits in the ledger: run its night again, "
                f"or run fastagg ledger {shown(self.folder)} --save OUT."
            ) from error
        self.delivered(entry, output)
        return stored

    def delivered(self, entry: Entry, output: PathLike) -> None:
        if isinstance(target := resolved(output), Path):
            _sync_folder(target.parent)
        entry.waiting, entry.output = None, os.fspath(target)
        self.commit()

    def require_vacant(self, output: PathLike, release_id: str | None = None) -> None:
        """Refuse to replace another of this ledger's releases, which cannot be made again."""
        found = None
        with suppress(InputError, OSError):
            if resolved(output).exists():
                found = (manifest_beside(output) or {}).get("release_id")
        if found != release_id and any(each.release_id == found for each in self.index.releases):
            raise InputError(
                f"{shown(output)} is an earlier release of this ledger, whose rows would be lost. "
                "Give each night its own `output`, or move that one away."
            )

    def _rows(self, name: str, kind: str) -> Iterator[pa.Table]:
        with self._reading(_name(name, kind)) as path:
            yield from unsealed(path, self.subkey("rows"))

    def _stage(self, name: str, write: Callable[[Path], object]) -> None:
        with _writing(self.folder):
            if not (self.folder / _INDEX).exists():  # So files without an index always mean damage.
                _write_private(self.folder / _SECRET, lambda to: to.write_bytes(self._secret))
                self.commit()
            _write_private(self.folder / name, write)

    def _sweep(self) -> None:
        """Remove the files that the index does not name."""
        named = {_name(each.name, "held") for each in self.index.held}
        for entry in self.index.releases:
            kinds = ["keys", "persons", *(["release"] if entry.waiting else [])]
            named.update(_name(entry.release_id, kind) for kind in kinds)
        for name in filter(_OWN_FILE.fullmatch, set(os.listdir(self.folder)) - named):
            (self.folder / name).unlink()

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"{shown(self.folder / name)} is missing or damaged "
                f"({printable(str(error))[:150]}). {RESTORE}"
            ) from error


def same_name(one: str, other: str) -> bool:
    return plain_name(one) == plain_name(other)


def plain_name(column: str) -> str:
    """As columns are found: without regard to case or outer spaces."""
    return column.strip().casefold()


def _name(name: str, kind: str) -> str:
    return f"{name}.{kind}.parquet"


def _folder(path: PathLike) -> Path:
    """A place that holds a ledger or nothing."""
    folder = resolved(path)
    if not isinstance(folder, Path):
        raise InputError(
            "an object store has no locks, so two jobs could release the same rows. "
            "Keep the `ledger` on a disk."
        )
    with _writing(folder):
        found = set(os.listdir(folder)) if folder.exists() else set()
        if found - {_SECRET, _LOCK, _DRAFT} and not (folder / _INDEX).exists():
            if any(map(_OWN_FILE.fullmatch, found)):
                raise InputError(f"{shown(folder / _INDEX)} is missing. {RESTORE}")
            raise InputError(
                f"{shown(path)} holds other files and no ledger. Check the path, or name a new "
                "folder as the `ledger`."
            )
    return folder


def _announce(path: PathLike) -> None:
    warn(
        f"starting a new ledger in {shown(path)}, so every row counts as never released. "
        "If there have been earlier nights, check the path."
    )


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot use the ledger {shown(folder)}: {reason(error)}. Check that it is a folder "
            "of your own with room in it, and run the same command again."
        ) from error


def _write_private(path: Path, write: Callable[[Path], object]) -> None:
    path.unlink(missing_ok=True)
    path.touch(0o600)
    write(path)
    sync(path)


def _sync_folder(folder: Path) -> None:
    """Make its renames outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
