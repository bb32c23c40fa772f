"""A Delta table's current files, their partition values and its schema, all from its log."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastagg._io.parts import Part
from fastagg._utils.errors import InputError, listed, needs_extra, printable
from fastagg._utils.stores import Place, Remote, place

# Whether column mapping and deletion vectors are in use is checked apart.
_READ_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


def delta_parts(path: Place, name: str, scratch: Path) -> tuple[pa.Schema, list[Part]]:
    """The newest version. Its files never change, so later commits do not disturb a reader."""
    with needs_extra("delta", f"{name} is a Delta table, and reading it"):
        from deltalake import DeltaTable

    root = _with_log(path, scratch) if isinstance(path, Remote) else path.absolute()
    try:
        table = DeltaTable(root)
        if unread := _unread_features(table):
            raise InputError(
                f"{name} is a Delta table with {unread}, which fastagg does not read. Export it to "
                "Parquet, or in Python pass deltalake.DeltaTable(path).scan()."
            )
        schema = pa.schema(each.remove_metadata() for each in pa.schema(table.schema().to_arrow()))
        added = pa.table(table.get_add_actions(flatten=False))
    except InputError:
        raise
    except Exception as error:  # Its errors have no one base.
        raise InputError(
            f"cannot read the log of the Delta table {name} ({printable(str(error))[:200]}). "
            "Copy the table again, or export it to Parquet."
        ) from error
    files = [_located(each, path, name) for each in added["path"].to_pylist()]
    keys = (
        added["partition"].to_pylist() if "partition" in added.column_names else [{}] * len(files)
    )
    parts = [Part(file, values or {}) for file, values in zip(files, keys, strict=True)]
    return schema, sorted(parts, key=lambda part: str(part.file))


def _located(address: str, table: Place, name: str) -> Place:
    """The log holds URIs. Most are relative, but those of a shallow clone lead to its source."""
    if not (scheme := re.match(r"([a-zA-Z][\w+.-]*):/+", address)):
        if isinstance(table, Path):
            return table / unquote(address)
        bucket, _, folder = table.key.partition("/")
        key = posixpath.normpath(posixpath.join("/", folder, unquote(address)))
        return Remote(table.store, bucket + key)
    try:
        # `place` takes a store's keys as they are, and decodes only a file address.
        is_file = scheme[1].lower() == "file"
        return place(address if is_file else f"{scheme[1]}://{unquote(address[scheme.end() :])}")
    except InputError:
        raise InputError(
            f"the Delta table {name} keeps rows in {printable(address)}, which fastagg cannot "
            "open. If it is a shallow clone, make a deep clone, or export it to Parquet."
        ) from None


def _unread_features(table: Any) -> str | None:
    features = set(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    if "deletionVectors" in features and _has_deletion_vectors(table):
        return "deletion vectors"
    return listed(sorted(features - _READ_FEATURES)) or None


def _has_deletion_vectors(table: Any) -> bool:
    try:
        return any(map(len, table.deletion_vectors()))
    except Exception:  # There is one, but its file is not beside a copied log.
        return True


def _with_log(table: Remote, copy: Path) -> Path:
    """A folder with the log since its last checkpoint, so that deltalake needs no store's keys."""
    log = table / "_delta_log"
    last, sidecars = log / "_last_checkpoint", log / "_sidecars"
    first = f"{json.loads(last.read_bytes())['version']:020}" if last.exists() else ""
    files = [each for each in log.iterdir() if each.is_file() and each.name >= first]
    for file in files + (sidecars.iterdir() if sidecars.exists() else []):
        target = copy / file.key[len(table.key) + 1 :]
        target.parent.mkdir(parents=True, exist_ok=True)
        file.download(target)
    return copy
