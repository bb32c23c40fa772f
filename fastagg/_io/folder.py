"""Putting a folder of parts in place in an object store, which cannot rename one."""

from collections.abc import Callable
from contextlib import suppress

from fastagg._io.listing import UNFINISHED
from fastagg._io.manifest import Manifest, publish_with_manifest
from fastagg._utils.errors import InputError
from fastagg._utils.storage import draft_name, reason, replacing, shown
from fastagg._utils.stores import Remote


def save_in_store(write: Callable[[Remote], object], manifest: Manifest, target: Remote) -> None:
    """`write(folder)` makes the parts, out of sight.

    While they are moved, a file that is no Parquet lies among them, so that any reader fails
    rather than take some parts for all.
    """
    if not target.parents:
        raise InputError(f"{shown(target)} is a bucket. Name a folder in it.")
    draft, barrier = target.with_name(draft_name(target.name)), target / UNFINISHED

    def put() -> None:
        with replacing(barrier) as file:
            file.write_text("This release is not all here yet.\n", encoding="utf-8")
        for old in target.iterdir():
            if old != barrier:
                old.unlink()
        for part in draft.iterdir():
            if not part.name.startswith("."):  # From a worker that was killed as it wrote.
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
