"""`release_table` under a ledger. The release is committed before the caller sees any of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from fastagg._columns.frames import appended
from fastagg._columns.published import published
from fastagg._io.ledger.store import Ledger
from fastagg._io.manifest import Manifest, new_manifest
from fastagg._labels.label import BAG
from fastagg._utils.stores import PathLike
from fastagg._utils.types import Progress
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.release.night import Night
from fastagg._workflows.release.persons import restated
from fastagg._workflows.release.result import Spooled, TableRelease
from fastagg._workflows.release.spec import ReleaseOptions


def released_night(
    executor: LocalExecutor,
    options: ReleaseOptions,
    progress: Progress,
    wrap: Callable[[Iterator[pa.Table], Manifest], TableRelease],
    levels: Sequence[str] = (),
) -> TableRelease:
    """The ledger keeps the release until it is saved, and until then a rerun gives it again."""
    with Ledger.locked(options.ledger or "") as ledger:
        night = Night(ledger, executor, options, progress, levels)
        night.finish_others()
        if (entry := night.commit()) is None:
            result = wrap(*_empty(night))
        else:
            result = wrap(ledger.rows(entry), dict(entry.waiting or {}))
    release_id = None if entry is None else entry.release_id
    result.__dict__["_saving"] = partial(_saving, ledger.folder, release_id)
    return result


def spooled(as_polars: bool, tables: Iterator[pa.Table], manifest: Manifest) -> TableRelease:
    return Spooled(tables, as_polars).released(manifest)


def like(frame: Any, tables: Iterator[pa.Table], manifest: Manifest) -> TableRelease:
    """As the same kind of table as `frame`."""
    table = published(pa.concat_tables(tables, promote_options="permissive"))
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return TableRelease(table, manifest)
    backend = nw.get_native_namespace(frame)
    return TableRelease(nw.from_arrow(table, backend=backend).to_native(), manifest)


@contextmanager
def _saving(
    folder: Path, release_id: str | None, path: PathLike, overwrite: bool
) -> Iterator[bool]:
    """Says whether there is anything to write, and records that it was."""
    if release_id is None:
        yield False
        return
    with Ledger.locked(folder) as ledger:
        ledger.require_vacant(path, release_id, overwrite)
        yield True
        for entry in ledger.index.releases:
            if entry.release_id == release_id and entry.waiting:
                ledger.delivered(entry, path)


def _empty(night: Night) -> tuple[Iterator[pa.Table], Manifest]:
    """A release of no rows, whose manifest counts those that were left out."""
    selection, schema = night.selection, night.selection.executor.source.schema
    options = night.options.for_types(schema)
    table = schema.empty_table().select(selection.roles.carried)
    added = {BAG: np.zeros(0, np.int64), **dict.fromkeys(selection.reader.added, np.zeros(0))}
    table = published(appended(table, added))
    manifest = new_manifest(
        mode=options.mode,
        strategy=options.bagging,
        saw_labels=False,
        min_size=int(options.min_size),
        n_rows=0,
        n_bags=0,
        left_out={},
        columns=table.column_names,
        kinds={},
        label=selection.reader,
        several=list(zip(selection.reader.each, options.guarantees, strict=True)),
        within=[],
        privacy=options.privacy,
    )
    return iter([table]), restated(manifest, selection)
