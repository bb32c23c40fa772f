"""A release as a folder of Parquet files, each written where it lies: whole or not at all."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._columns.frames import to_arrow
from fastagg._columns.published import pandas_types, published
from fastagg._io.listing import UNFINISHED
from fastagg._io.releases import (
    MANIFEST_KEY,
    Stored,
    encoded,
    publish_with_manifest,
    require_repeatable,
    stored_manifest,
)
from fastagg._io.write import save_tables, with_metadata
from fastagg._utils.errors import InputError
from fastagg._utils.storage import draft_name, drafting, reason, shown
from fastagg._utils.stores import PathLike, Place, Remote, place, resolved


def save_folder(
    for_each_part: Callable[[Callable[[Any, int], None]], object],
    manifest: Stored,
    path: PathLike,
    overwrite: bool,
) -> None:
    """Write the parts, each where it lies, and the manifest: whole or not at all."""
    require_replaceable_folder(path, overwrite, manifest["release_id"])
    target = resolved(path)
    if isinstance(target, Remote):
        _save_in_store(
            lambda to: for_each_part(partial(_write_part, to, manifest)), manifest, target
        )
        return
    with drafting(path) as draft, drafting(path) as old:
        draft.mkdir()
        for_each_part(partial(_write_part, draft, manifest))
        for leftover in draft.glob(".*"):  # From a worker that was killed as it wrote.
            leftover.unlink()

        def put() -> None:
            if target.exists():
                target.replace(old)
            try:
                draft.replace(target)
            except OSError:
                old.replace(target)
                raise

        publish_with_manifest(put, manifest, path)


def _write_part(folder: Place, manifest: Stored, part: Any, index: int) -> None:
    path = folder / f"part-{index:05}.parquet"
    table = published(to_arrow(part))
    # pandas narrows its codes to each part's own categories, but readers want one schema.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    # pandas cannot read back its own notes on a nested Arrow type.
    flat = [field for field in fields if not pa.types.is_nested(field.type)]
    table = table.cast(pa.schema(fields, pandas_types(pa.schema(flat, table.schema.metadata))))
    save_tables([with_metadata(table, {MANIFEST_KEY: encoded(manifest)})], path)


def require_replaceable_folder(
    path: PathLike, overwrite: bool, release_id: str | None = None
) -> None:
    """An earlier release is known by its parts, since a kill can leave it with no manifest.

    No other folder is ever replaced: one wrong word would delete a whole tree.
    """

    def is_ours(part: Any) -> bool:
        if part.name == UNFINISHED or fnmatchcase(part.name, ".*.partial"):
            return True
        with suppress(OSError, ValueError), part.open("rb") as file:
            is_marked = MANIFEST_KEY in (pq.read_schema(file).metadata or {})
            return is_marked and fnmatchcase(part.name, "part-*.parquet")
        return False

    target = place(path)
    if target.exists() and not (target.is_dir() and all(map(is_ours, target.iterdir()))):
        raise InputError(
            f"{shown(path)} exists and is not a folder that fastagg released. Choose another name."
        )
    parts = {each.name: each for each in target.iterdir()} if target.exists() else {}
    if not overwrite and UNFINISHED not in parts:
        whole = (stored_manifest(part) for name, part in parts.items() if not name.startswith("."))
        if found := next(whole, None):
            require_repeatable(path, found, release_id)


def _save_in_store(write: Callable[[Remote], object], manifest: Stored, target: Remote) -> None:
    """A store cannot rename a folder. `write(folder)` makes the parts, out of sight.

    While they are moved, a file that is no Parquet lies among them, so that any reader fails
    rather than take some parts for all.
    """
    if not target.parents:
        raise InputError(f"{shown(target)} is a bucket. Name a folder in it.")
    draft, barrier = target.with_name(draft_name(target.name)), target / UNFINISHED

    def put() -> None:
        # A hidden one is from a worker that was killed as it wrote.
        if not (parts := [each for each in draft.iterdir() if not each.name.startswith(".")]):
            raise OSError("the workers' parts are not in this store")
        with tempfile.TemporaryDirectory(prefix="fastagg-") as folder:
            (note := Path(folder, "note")).write_bytes(b"This release is not all here yet.\n")
            barrier.upload(note)
        for old in target.iterdir():
            if old != barrier:
                old.unlink()
        for part in parts:
            part.replace(target / part.name)
        barrier.unlink()

    try:
        write(draft)
        publish_with_manifest(put, manifest, target)
    except OSError as error:
        raise InputError(
            f"cannot write {shown(target)}: {reason(error)}. Save it again."
        ) from error
    finally:
        with suppress(OSError):
            draft.system.delete_dir(draft.key)
