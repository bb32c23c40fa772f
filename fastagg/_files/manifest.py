"""The manifest of a release, and how the two are stored so that they never mismatch.

A release and its manifest cannot be renamed in one step. So while the release is replaced there
is no manifest under the usual name: the old and the new wait under hidden ones, and a reader that
comes after a kill takes whichever fits the release.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from fastagg._columns.dates import DATE_KINDS
from fastagg._files.write import kind_of, write_tables
from fastagg._privacy.guarantee import Privacy
from fastagg._utils.choices import MODES
from fastagg._utils.errors import InputError
from fastagg._utils.storage import (
    Document,
    PathLike,
    drafting,
    exclusively,
    publish,
    read_bytes,
    shown,
)

Manifest: TypeAlias = dict[str, Any]
FORMAT, VERSION = "fastagg release", 1
MANIFEST_KEY = b"fastagg.manifest"

_FIELDS = {
    "release_id": str,
    "strategy": str,
    "saw_labels": bool,
    "min_size": int,
    "n_rows": int,
    "n_bags": int,
    "n_input_rows": int,
    "pooled_rows": int,
}


class MismatchError(InputError):
    """A manifest describes some other file."""


def new_manifest(
    *,
    release_id: str | None = None,
    mode: str,
    strategy: str,
    saw_labels: bool,
    min_size: int,
    n_rows: int,
    n_bags: int,
    left_out: dict[str, int],
    columns: list[str],
    kinds: dict[str, str],
    label: dict[str, Any],
    within: list[str],
    bags_from: str | None = None,
    pooled_rows: int = 0,
    n_partitions: int = 1,
    privacy: Privacy | None = None,
    noised: str | None = None,
) -> Manifest:
    guarantee = privacy and {
        "epsilon": privacy.epsilon,
        "delta": privacy.delta,
        "bounds": list(privacy.bounds),
        "noise": "discrete Gaussian" if privacy.delta else "discrete Laplace",
        "added_to": noised,
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "release_id": release_id or uuid.uuid4().hex,
        "mode": mode,
        "strategy": strategy,
        "saw_labels": saw_labels,
        "saw_labels_according_to": "fastagg" if bags_from is None else "the owner",
        "min_size": min_size,
        "n_rows": n_rows,
        "n_bags": n_bags,
        "n_input_rows": n_rows + sum(left_out.values()),
        "left_out": {reason: count for reason, count in left_out.items() if count},
        "n_partitions": n_partitions,
        "columns": columns,
        "features": list(kinds),
        "feature_kinds": kinds,
        "label": label,
        "within": within,
        "bags_from": bags_from,
        "pooled_rows": pooled_rows,
        "privacy": guarantee,
    }


def manifest_path(path: PathLike) -> Path:
    return Path(os.path.abspath(path) + ".manifest.json")


def privacy_of(manifest: Manifest) -> Privacy | None:
    stored = manifest["privacy"]
    return stored and Privacy(stored["epsilon"], stored["bounds"], stored["delta"])


def encoded(manifest: Manifest) -> bytes:
    return (json.dumps(manifest, indent=1) + "\n").encode()


def save_release(
    tables: Iterable[pa.Table], manifest: Callable[[], Manifest], path: PathLike, escape: bool
) -> Manifest:
    """Write a release and its manifest. `manifest` is called once `tables` has run out."""
    if path == "-":
        raise InputError(
            "a release has a manifest beside it, so it needs a file. Name one as the `output`."
        )
    if os.path.isdir(path):
        raise InputError(f"{shown(path)} is a folder. Name a file to write to.")
    with drafting(path) as draft:
        write_tables(tables, draft, path, escape, lambda: {MANIFEST_KEY: encoded(manifest())})
        stored, kind = manifest(), kind_of(path)
        if kind != "parquet":
            delimiter = kind if len(kind) == 1 else None
            stored = stored | {"sha256": _digest(draft), "delimiter": delimiter, "escaped": escape}
        publish_with_manifest(lambda: publish(draft, path), stored, path)
    return stored


def publish_with_manifest(put: Callable[[], None], manifest: Manifest, path: PathLike) -> None:
    """Call `put`, which replaces the release at `path`, and change the manifest with it."""
    with exclusively(path):
        _publish_with_manifest(put, manifest, path)


def _publish_with_manifest(put: Callable[[], None], manifest: Manifest, path: PathLike) -> None:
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


def manifest_beside(path: PathLike) -> Manifest | None:
    """The manifest beside the release at `path`, checked against its digest if it has one."""
    current, *waiting = _places(path)
    if not current.exists():
        found = next((each for each in waiting if each.exists() and _fits(each, path)), None)
        return None if found is None else _parsed(read_bytes(found), found)
    manifest = _parsed(read_bytes(current), current)
    if manifest.get("sha256") and os.path.isfile(path) and not _fits(current, path):
        raise _mismatch(path)
    return manifest


def load_manifest(path: PathLike, schema: pa.Schema, beside: Manifest | None) -> Manifest | None:
    """The release's manifest, if it has one. Parquet holds its own, which `beside` must equal."""
    if beside is not None and beside.get("sha256"):
        return beside
    inside = (schema.metadata or {}).get(MANIFEST_KEY)
    embedded = None if inside is None else _parsed(inside, path) | {"sha256": None}
    if beside is not None and embedded != beside | {"sha256": None}:
        raise _mismatch(path)
    return embedded


def _mismatch(path: PathLike) -> MismatchError:
    return MismatchError(
        f"{shown(path)} does not match its manifest: one of them was changed, or they are from "
        "different releases. Copy both again, or move the manifest away and fit with `loss=`."
    )


def _places(path: PathLike) -> tuple[Path, Path, Path]:
    current = manifest_path(path)
    return (
        current,
        current.with_name(f".{current.name}.new"),
        current.with_name(f".{current.name}.old"),
    )


def _digest(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fits(manifest: Path, path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    return _parsed(read_bytes(manifest), manifest).get("sha256") == _digest(path)


def _parsed(text: bytes, path: PathLike) -> Manifest:
    with Document.opened(text, path, FORMAT, VERSION, "Copy it again from its owner.") as document:
        for name, kind in _FIELDS.items():
            document.get(name, kind)
        for name in "columns", "features", "within":
            document.items(name, str)
        document.get("bags_from", str, nullable=True)
        if document.fields.get("sha256"):
            document.get("delimiter", str, nullable=True)
            document.get("escaped", bool)
        if not all(type(count) is int for count in document.get("left_out", dict).values()):
            raise ValueError('"left_out" has a bad value')
        check_kinds(document)
        label = Document(document.get("label", dict))
        label.get("name", str)
        label.get("kind", str)
        label.get("missing", str)
        label.get("positive", str, nullable=True)
        if (
            len(label.items("values", float)) not in (0, 2)
            or document.get("mode", str) not in MODES
        ):
            raise ValueError("its mode or its label is badly described")
        if document.get("privacy", dict, nullable=True) is not None:
            privacy = Document(document.get("privacy", dict))
            Privacy(
                privacy.get("epsilon", float),
                privacy.get("bounds", list),
                privacy.get("delta", float),
            )
        return document.fields


def check_kinds(document: Document) -> None:
    kinds = document.get("feature_kinds", dict)
    if list(kinds) != document.get("features", list) or not all(
        kind in ("number", "category", *DATE_KINDS) for kind in kinds.values()
    ):
        raise ValueError("its features are badly described")
