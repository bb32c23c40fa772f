"""Several releases, as a caller may name them: one, a list, or a glob or folder of them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow.parquet as pq

from fastagg._columns.frames import as_batch
from fastagg._io.inputs import is_path
from fastagg._io.listing import is_delta, is_many, listed
from fastagg._io.manifest import MANIFEST_KEY, Manifest, ManifestRecord, manifest_path
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._utils.stores import Place, place
from fastagg._workflows.release.result import TableRelease, is_unread, opened_lazily


def each_release(given: Any) -> list[Any]:
    """The releases in `given`, in its order."""
    if isinstance(given, list | tuple):
        return [release for each in given for release in each_release(each)]
    if given is None:
        return []
    return (_matched(place(given)) if is_path(given) else None) or [given]


def _matched(path: Place) -> list[Place]:
    """The releases in a glob or a folder; none if it is one release, or parts with no manifests.

    A file belongs to the nearest release that holds it, which may be a folder of parts.
    """
    if not is_many(path) or is_delta(path) or manifest_path(path).exists():
        return []
    files: list[Place] = [each.file for each in listed(path)]
    owners = {}
    for folder in dict.fromkeys(file.parents[0] for file in files):
        is_whole = folder not in path.parents and manifest_path(folder).exists()
        owners[folder] = folder if is_whole else None
    found = [owners[file.parents[0]] or _if_release(file) for file in files]
    if not any(found):
        return []
    return list(dict.fromkeys(each or file for each, file in zip(found, files, strict=True)))


def _if_release(file: Place) -> Place | None:
    """The file, if it is a whole release. Parquet holds its own manifest, as each part does."""
    if manifest_path(file).exists():
        return file
    with suppress(OSError, ValueError), file.open("rb") as stream:
        footer = pq.read_metadata(stream)
        inside = (footer.metadata or {}).get(MANIFEST_KEY)
        if inside and ManifestRecord.parse(inside, file)["n_rows"] == footer.num_rows:
            return file
    return None


@contextmanager
def opened_any(
    released: Any, reading: ReadOptions, room: float
) -> Iterator[tuple[Table, Manifest | None]]:
    """A release in any form, and its manifest if it has one."""
    if is_unread(released):
        with opened_lazily(released, reading, room) as found:
            yield found
        return
    is_bare = not isinstance(released, TableRelease)
    batch = as_batch(released if is_bare else released.table)
    source = Table(batch.table.schema, [batch.table], batch.locate)
    yield source, None if is_bare else released.manifest
