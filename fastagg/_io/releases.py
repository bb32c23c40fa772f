"""How a release and its manifest are stored, so that they never mismatch.

A release and its manifest cannot be renamed in one step. So while the release is replaced there
is no manifest under the usual name: the old and the new wait under hidden ones, and a reader that
comes after a kill takes whichever fits the release.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._io.manifest import Manifest
from fastagg._io.write import kind_of, write_tables
from fastagg._utils.errors import InputError, MismatchError
from fastagg._utils.storage import (
    drafting,
    exclusively,
    is_vacant,
    publish,
    read_bytes,
    require_own_kind,
    shown,
    would_be_lost,
)
from fastagg._utils.stores import PathLike, Place, Remote, place

Stored: TypeAlias = dict[str, Any]
"""A manifest as it is on disk, with any fields that this version does not know."""
MANIFEST_KEY = b"fastagg.manifest"


def manifest_path(path: PathLike) -> Place:
    found = place(path)
    return place(f"{found if isinstance(found, Remote) else os.path.abspath(found)}.manifest.json")


def encoded(manifest: Stored) -> bytes:
    return (json.dumps(manifest, indent=1) + "\n").encode()


def save_release(
    tables: Iterable[pa.Table],
    manifest: Callable[[], Stored],
    path: PathLike,
    escape: bool,
    overwrite: bool,
) -> Stored:
    """Write a release and its manifest. `manifest` is called once `tables` has run out."""
    if path == "-":
        raise InputError(
            "a release has a manifest beside it, so it needs a file. Name one as the `output`."
        )
    with drafting(path) as draft:
        if place(path).is_dir():
            raise InputError(f"{shown(path)} is a folder. Name a file to write to.")
        digest = write_tables(
            tables, draft, path, escape, lambda: {MANIFEST_KEY: encoded(manifest())}
        )
        stored, kind = manifest(), kind_of(path)
        if kind != "parquet":
            delimiter = kind if len(kind) == 1 else None
            stored = stored | {
                "sha256": digest or _sha256(draft),
                "delimiter": delimiter,
                "escaped": escape,
            }
        with exclusively(path):
            if not overwrite:  # Another job may have written there since this one began.
                _require_replaceable(path, stored["release_id"], False)
            _publish_with_manifest(lambda: publish(draft, path), stored, path)
    return stored


def require_replaceable_release(
    path: PathLike, release_id: str | None = None, is_a_night: bool = False
) -> None:
    """Refuse to replace anything but the same release, or one that can be made again."""
    try:
        _require_replaceable(path, release_id, is_a_night)
    except InputError as refusal:  # Another job may have been half way through replacing it.
        try:
            with exclusively(path):
                _require_replaceable(path, release_id, is_a_night)
        except OSError:
            raise refusal from None


def _require_replaceable(path: PathLike, release_id: str | None, is_a_night: bool) -> None:
    if place(path).is_dir():
        return
    if is_vacant(path):
        require_own_kind(
            manifest_path(path), "a manifest", rb'\s*\{\s*"format":\s*"fastagg release"'
        )
    elif (found := stored_manifest(path)) is None:
        raise would_be_lost(path, "not a release")
    else:
        require_repeatable(path, found, release_id, is_a_night)


def require_repeatable(
    path: PathLike, found: Stored, release_id: str | None, is_a_night: bool = False
) -> None:
    if found["release_id"] == release_id:
        return
    if is_a_night or found.get("has_ledger") or "already released" in found["left_out"]:
        raise would_be_lost(path, "a ledger's release, which cannot be made again")
    if found["privacy"]:
        raise would_be_lost(path, "a private release, whose noise cannot be drawn again for free")


def stored_manifest(path: PathLike) -> Stored | None:
    """The manifest of the file at `path`, if that is a whole release."""
    with suppress(OSError, ValueError):
        beside = manifest_beside(path) if place(path).is_file() else None
        if beside is not None and beside.get("sha256"):
            return beside
        with place(path).open("rb") as file:
            inside = (pq.read_metadata(file).metadata or {}).get(MANIFEST_KEY)
        return Manifest.parse(inside, path) if inside else None
    return None


def remove_manifest(path: PathLike) -> None:
    """Once a table that is no release has replaced one. Any other file of that name stays."""
    with suppress(OSError, ValueError):
        if path != "-" and _read(beside := manifest_path(path)):
            beside.unlink()


def publish_with_manifest(put: Callable[[], None], manifest: Stored, path: PathLike) -> None:
    """Call `put`, which replaces the release at `path`, and change the manifest with it."""
    with exclusively(path):
        _publish_with_manifest(put, manifest, path)


def _publish_with_manifest(put: Callable[[], None], manifest: Stored, path: PathLike) -> None:
    current, incoming, outgoing = _places(path)
    if current.is_dir():
        raise InputError(f"{shown(current)} is a folder, where the manifest must go. Move it.")
    with drafting(current) as draft:
        draft.write_bytes(encoded(manifest))
        if incoming.exists() and not current.exists() and _fits(incoming, path):
            incoming.replace(current)  # Finish what a killed writer began.
        publish(draft, incoming)
    try:
        if current.exists():
            current.replace(outgoing)
        put()
    except OSError:
        if outgoing.exists():
            outgoing.replace(current)
        incoming.unlink()
        raise
    incoming.replace(current)
    outgoing.unlink(missing_ok=True)


def manifest_beside(path: PathLike) -> Stored | None:
    """The manifest beside the release at `path`, checked against its digest if it has one."""
    current, *waiting = _places(path)
    if not current.exists():
        found = next((each for each in waiting if each.exists() and _fits(each, path)), None)
        return None if found is None else _read(found)
    manifest = _read(current)
    if manifest.get("sha256") and place(path).is_file() and not _fits(current, path):
        raise _mismatch(path)
    return manifest


def load_manifest(path: PathLike, schema: pa.Schema, beside: Stored | None) -> Stored | None:
    """The release's manifest, if it has one. Parquet holds its own, which `beside` must equal."""
    if beside is not None and beside.get("sha256"):
        return beside
    inside = (schema.metadata or {}).get(MANIFEST_KEY)
    embedded = None if inside is None else Manifest.parse(inside, path) | {"sha256": None}
    if beside is not None and embedded != beside | {"sha256": None}:
        raise _mismatch(path)
    return embedded


def _mismatch(path: PathLike) -> MismatchError:
    return MismatchError(
        f"{shown(path)} does not match its manifest: one of them was changed, or they are from "
        "different releases. Copy both again, or move the manifest away and fit with `loss=`."
    )


def _places(path: PathLike) -> tuple[Any, Any, Any]:
    current = manifest_path(path)
    return (
        current,
        current.with_name(f".{current.name}.new"),
        current.with_name(f".{current.name}.old"),
    )


def _sha256(path: PathLike) -> str:
    with place(path).open("rb") as file, io.BufferedReader(file) as reader:
        return hashlib.file_digest(reader, "sha256").hexdigest()


def _fits(manifest: Place, path: PathLike) -> bool:
    if not place(path).is_file():
        return False
    return _read(manifest).get("sha256") == _sha256(path)


def _read(path: Place) -> Stored:
    return Manifest.parse(read_bytes(path), path)
