"""A ledger's folder, and how it changes.

New files are written first, and count only once `ledger.json`, replaced in one step, names them.
A release is among those files, and is copied to its output only after that step. So a kill leaves
either no trace of a release, or one that the next run can write out again just as it was.

Each commit then leaves an empty file with its number. An older `ledger.json` that is copied in
falls behind that number, which one that a kill left never does.
"""

import hashlib
import hmac
import json
import os
import re
import secrets
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastagg._io.ledger.index import RESTORE, Entry, Held, Index
from fastagg._io.ledger.sealed import seal, unsealed
from fastagg._io.ledger.segments import Finder, write_segment
from fastagg._io.releases import (
    MANIFEST_KEY,
    Stored,
    encoded,
    manifest_path,
    require_replaceable_release,
    save_release,
    stored_manifest,
)
from fastagg._io.write import require_separate, with_metadata
from fastagg._utils.errors import InputError, listed, printable
from fastagg._utils.names import plain_name
from fastagg._utils.storage import read_bytes, reason, shown, sync
from fastagg._utils.stores import PathLike, resolved
from fastagg._utils.threads import available_cores, chunks, parallel_map
from fastagg._utils.types import IndexArray, WordArray

_INDEX, _SECRET, _LOCK, _DRAFT = "ledger.json", "secret", ".lock", ".ledger.json.partial"
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.(keys|persons|release|held)\.parquet|commit-\d+")


class LedgerFolder:
    """Use it inside `locked`, or else only to read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        stored = Index.parse(read_bytes(folder / _INDEX), folder / _INDEX)
        self.index = Index.of(stored)
        with self._reading(_SECRET) as path:
            self._secret = path.read_bytes()
            if self.subkey("check").hex() != self.index.secret_check:
                raise ValueError("it is not this ledger's")
        is_signed = self.index.version != 1 or self.index.signature or self.index.n_commits
        if is_signed and self.index.signature != self._signature(stored):
            raise InputError(
                f"{shown(folder / _INDEX)} has been edited or damaged, so rows that went out could "
                f"go out again. {RESTORE}"
            )
        self._require_newest()

    @classmethod
    def create(cls, path: PathLike, budget: float | None) -> None:
        folder = _folder(path)
        with _writing(folder):
            if set(os.listdir(folder) if folder.exists() else ()) - {_SECRET, _LOCK, _DRAFT}:
                what = "a ledger" if (folder / _INDEX).exists() else "other files"
                raise InputError(
                    f"{shown(path)} holds {what} already. Name a new folder for a new ledger."
                )
            folder.mkdir(0o700, exist_ok=True)
            folder.chmod(0o700)
        with _turn(folder), _writing(folder):
            if (folder / _INDEX).exists():
                raise InputError(f"another job has just made a ledger in {shown(path)}. Use that.")
            new = object.__new__(cls)
            new.folder, new._secret = folder, secrets.token_bytes(32)
            check = new.subkey("check").hex()
            new.index = Index(
                version=2, key=[], secret_check=check, releases=[], held=[], budget=budget
            )
            _write_private(folder / _SECRET, lambda to: to.write_bytes(new._secret))
            new.commit()

    @classmethod
    @contextmanager
    def locked(cls, path: PathLike, is_rehearsal: bool = False) -> Iterator["LedgerFolder"]:
        """The ledger at `path`, once no other job has it."""
        folder = _folder(path)
        if not (folder / _INDEX).exists():
            raise InputError(
                f"there is no ledger in {shown(path)}, so nothing was released. Check the path. "
                f"If no row has gone out yet, make one with: fastagg ledger {shown(path)} --create "
                "(in Python, fastagg.create_ledger)."
            )
        with _turn(folder):
            ledger = cls(folder)
            if is_rehearsal:
                yield ledger
                return
            ledger._count_commit()  # A kill may have come between the last one and its file.
            try:
                yield ledger
            finally:
                with suppress(OSError, InputError):
                    cls(folder)._sweep()

    def know_rows_by(self, key: list[str]) -> None:
        """The first night settles the key's columns."""
        known = self.index.key_columns
        if not (self.index.releases or self.index.held):
            self.index.key = key[0] if len(key) == 1 else key
        elif sorted(map(plain_name, key)) != sorted(map(plain_name, known)):
            raise InputError(
                f"this ledger knows rows by {listed(known)}, and by {listed(key)} they would all "
                "go out again. Give that `key`, or rename the column to it."
            )

    def set_budget(self, budget: float) -> None:
        """In place of its own, and of one that its last night named."""
        self.index.budget = budget
        for entry in self.index.releases[-1:]:
            entry.budget = None
        self.commit()

    def subkey(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), hashlib.sha256)[:16]

    def holders(
        self, kind: str, digests: WordArray, version: int | None = None
    ) -> Iterator[tuple[Entry, IndexArray]]:
        """Each release, or each of one `version`, and which of these sorted digests were in it.

        `kind` is "keys" or "persons".
        """
        finder = Finder(digests)
        entries = [
            each
            for each in self.index.releases
            if (kind == "keys" or each.n_persons) and version in (None, each.version)
        ]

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
        """The rows of a release that is waiting, with its manifest inside."""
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
        index = self.index
        index.version, index.n_commits = 2, index.n_commits + 1
        index.signature = self._signature(json.loads(index.to_json()))
        with _writing(self.folder):
            _write_private(self.folder / _DRAFT, lambda to: to.write_bytes(index.to_json()))
            _sync_folder(self.folder)
            (self.folder / _DRAFT).replace(self.folder / _INDEX)
            _sync_folder(self.folder)
        self._count_commit()

    def deliver(
        self, entry: Entry, output: PathLike, escape: bool, overwrite: bool = False
    ) -> Stored:
        """Write out a release that is waiting."""
        try:
            self.require_vacant(output, entry.release_id, overwrite)
            rows, manifest = self.rows(entry), entry.waiting or {}
            stored = save_release(rows, lambda: manifest, output, escape, overwrite)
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

    def has_written(self, output: PathLike) -> bool:
        """Whether one of its releases lies there."""
        found = (stored_manifest(output) or {}).get("release_id")
        return any(each.release_id == found for each in self.index.releases)

    def require_vacant(self, output: PathLike, release_id: str, overwrite: bool) -> None:
        """Protect the output. A release of version 1 does not say that it cannot be made again."""
        require_separate([output, manifest_path(output)], [self.folder])
        if not overwrite:
            require_replaceable_release(output, release_id, self.has_written(output))

    def _rows(self, name: str, kind: str) -> Iterator[pa.Table]:
        with self._reading(_name(name, kind)) as path:
            yield from unsealed(path, self.subkey("rows"))

    def _stage(self, name: str, write: Callable[[Path], object]) -> None:
        with _writing(self.folder):
            _write_private(self.folder / name, write)

    def _signature(self, stored: dict[str, Any]) -> str:
        signed = json.dumps(stored | {"signature": None}, sort_keys=True)
        return hmac.digest(self.subkey("index"), signed.encode(), hashlib.sha256).hex()

    def _count_commit(self) -> None:
        path = self.folder / f"commit-{self.index.n_commits}"
        with _writing(self.folder):
            if self.index.n_commits and not path.exists():
                path.touch(0o600)
                _sync_folder(self.folder)

    def _unnamed(self) -> set[str]:
        """The ledger's files that the index does not name."""
        named = {_name(each.name, "held") for each in self.index.held}
        for entry in self.index.releases:
            kinds = ["keys", "persons", *(["release"] if entry.waiting else [])]
            named.update(_name(entry.release_id, kind) for kind in kinds)
        with _writing(self.folder):
            found = set(filter(_OWN_FILE.fullmatch, os.listdir(self.folder)))
        return found - named - {f"commit-{self.index.n_commits}"}

    def _require_newest(self) -> None:
        """A night that was killed leaves its digests only beside its release, which comes first."""
        for name in sorted(unnamed := self._unnamed()):
            stem, _, number = name.partition("commit-")
            is_later = bool(number) and int(number) > self.index.n_commits
            if is_later or (".keys." in name and _name(stem[:32], "release") not in unnamed):
                raise InputError(
                    f"{shown(self.folder / _INDEX)} is older than {name} beside it, as when a "
                    "backup is copied over a newer ledger. Later nights' rows would go out again, "
                    "so nothing was changed. Put the newest backup into an empty folder: "
                    "docs/nightly.md says how to catch up from there."
                )

    def _sweep(self) -> None:
        """Remove what a kill left, and what a commit has replaced. See `_require_newest`."""
        for name in sorted(self._unnamed(), key=lambda name: ".release." in name):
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


def _name(name: str, kind: str) -> str:
    return f"{name}.{kind}.parquet"


def _folder(path: PathLike) -> Path:
    folder = resolved(path)
    if not isinstance(folder, Path):
        raise InputError(
            "an object store has no locks, so two jobs could release the same rows. "
            "Keep the `ledger` on a disk."
        )
    with _writing(folder):
        found = os.listdir(folder) if folder.exists() else []
    if _INDEX not in found and any(map(_OWN_FILE.fullmatch, found)):
        raise InputError(f"{shown(folder / _INDEX)} is missing. {RESTORE}")
    return folder


def _turn(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    with _writing(folder):
        return FileLock(folder / _LOCK, mode=0o600).acquire()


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
