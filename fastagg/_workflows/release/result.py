"""A released table together with its manifest."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import narwhals as nw
import pyarrow as pa

from fastagg._columns.frames import to_arrow
from fastagg._columns.published import published
from fastagg._io.arrow import arrow_file
from fastagg._io.inputs import is_lazy, is_path, opened_lazy, paths_among, spool
from fastagg._io.listing import Stamp
from fastagg._io.manifest import (
    MANIFEST_KEY,
    Manifest,
    ManifestRecord,
    encoded,
    load_manifest,
    manifest_beside,
    manifest_path,
    require_replaceable_release,
    save_release,
)
from fastagg._io.read import opened
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Table
from fastagg._io.write import require_separate, typed, with_metadata
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, counted, printable
from fastagg._utils.html import Displayed
from fastagg._utils.storage import shown, unreadable
from fastagg._utils.stores import PathLike


@dataclass(frozen=True, eq=False, repr=False)
class TableRelease(Displayed):
    """What an owner hands over.

    Parameters
    ----------
    table : DataFrame
        The input's columns without the label, plus `bag` and `bag_label`.
    manifest : dict
        How the release was made, as in `OUT.manifest.json`.
    """

    table: Any
    manifest: Manifest
    _spooled: ClassVar["Spooled | None"] = None

    def __getattr__(self, name: str) -> Any:
        """The table of a streamed release is loaded at its first use."""
        if name != "table" or self._spooled is None:
            raise AttributeError(f"'TableRelease' object has no attribute {name!r}")
        return self.__dict__.setdefault("table", self._spooled.loaded())

    def __getstate__(self) -> dict[str, Any]:
        return {"table": self.table, "manifest": self.manifest}

    @property
    def _waiting(self) -> "Spooled | None":
        """The rows on disk, unless the user holds them as a frame, which may have been edited."""
        table = self.__dict__.get("table")
        return self._spooled if table is None or isinstance(table, pa.Table) else None

    @documented
    def save(self, path: PathLike, *, escape: bool = True, overwrite: bool = False) -> None:
        """Write the table, in the format that `path` ends in, and its manifest beside it.

        Both appear whole or not at all. Under a ledger, a night with nothing new writes nothing.
        It may replace a release that has neither noise nor a ledger.

        Parameters
        ----------
        escape : bool
            In CSV, guard text that looks like a formula.
        """
        # A ledger leaves here what records the saving.
        recording = self.__dict__.get("_saving", lambda *_: nullcontext(True))
        require_separate([path, manifest_path(path)], self.__dict__.get("_inputs", ()))
        with recording(path, overwrite) as has_rows:
            if has_rows:
                self._write(path, escape, overwrite)

    def _from(self, *inputs: Any) -> "TableRelease":
        """Note the files that it was made from, which `save` then leaves alone."""
        self.__dict__["_inputs"] = paths_among(*inputs)
        return self

    def _write(self, path: PathLike, escape: bool, overwrite: bool) -> None:
        if not overwrite:
            require_replaceable_release(path, self.manifest["release_id"])
        if self._waiting is None:
            tables = iter([published(to_arrow(self.table, named_index=True))])
        else:
            tables = islice(arrow_file(self._waiting.path), 1, None)
        first = next(tables)
        manifest = self.manifest | {"sha256": None, "columns": first.column_names}
        inside = {MANIFEST_KEY: encoded(manifest)}
        described = (with_metadata(table, inside) for table in chain([first], tables))
        save_release(described, lambda: manifest, path, escape, overwrite)

    @classmethod
    @documented
    def load(cls, path: PathLike) -> "TableRelease":
        """Read a release that this or any earlier version wrote.

        Returns
        -------
        TableRelease
            Its table is an Arrow table.
        """
        with opened_release(path) as (source, manifest):
            if manifest is None:
                raise no_manifest(path)
            return cls(typed(source.whole().table), manifest)

    def __repr__(self) -> str:
        return f"TableRelease({summary(self.manifest)})"


class Spooled:
    """A release's rows in a temporary file, which lasts as long as this does."""

    def __init__(self, tables: Iterator[pa.Table], as_polars: bool) -> None:
        self.path, self.as_polars = Path(tempfile.mkdtemp(prefix="fastagg-"), "release"), as_polars
        weakref.finalize(self, _remove, self.path.parent, os.getpid())
        spool(tables, self.path)

    def released(self, manifest: Manifest) -> TableRelease:
        release = object.__new__(TableRelease)
        release.__dict__.update(manifest=manifest, _spooled=self)
        return release

    def loaded(self) -> Any:
        table = with_metadata(typed(pa.concat_tables(arrow_file(self.path))), {})
        return nw.from_arrow(table, backend="polars").to_native() if self.as_polars else table


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def opened_lazily(
    released: Any, options: ReadOptions, room: float
) -> Iterator[tuple[Table, Manifest | None]]:
    """A release that `is_unread`, and its manifest if it has one."""
    if is_path(released):
        with opened_release(released, options, room) as found:
            yield found
    elif isinstance(released, TableRelease) and released._waiting is not None:
        with opened(released._waiting.path, options, room) as source:
            yield source, released.manifest
    else:
        with opened_lazy(released, options, room) as source:
            yield source, None


def is_unread(released: Any) -> bool:
    """Whether it is a path, a query, a stream, or a release whose rows wait on disk."""
    return (
        released._waiting is not None if isinstance(released, TableRelease) else is_lazy(released)
    )


@contextmanager
def opened_release(
    path: PathLike, options: ReadOptions | None = None, room: float = float("inf")
) -> Iterator[tuple[Table, Manifest | None]]:
    """A release and its manifest. Text that fastagg wrote is read with no guessing."""
    try:
        stamp, beside = Stamp(path), manifest_beside(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if beside is not None and beside.get("sha256"):
        kinds, asked = beside["feature_kinds"], options or ReadOptions()
        options = ReadOptions(
            delimiter=beside.get("delimiter"),
            decimal=".",
            thousands="",
            header=True,
            skip_lines=0,
            escape=beside.get("escaped", True),
            text=(*asked.text, *(name for name in kinds if kinds[name] != "number")),
            unused=None,  # Currencies and the like are read from the text, as they were before.
        )
    with opened(path, options, room) as source:
        stamp.check()
        yield source, load_manifest(path, source.schema, beside)


def no_manifest(path: PathLike) -> InputError:
    return InputError(
        f"{shown(path)} has no manifest. Copy {shown(path)}.manifest.json beside it, or fit it as "
        "a file from elsewhere with `bag=`, `label=` and `loss=`."
    )


def summary(stored: Manifest) -> str:
    """One line that accounts for every input row."""
    manifest = ManifestRecord.of(stored, "the manifest")
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in manifest.left_out.items())
    left_out = f"; left out: {printable(reasons)}" if reasons else ""
    pooled = f"; {manifest.pooled_rows:,} pooled" if manifest.pooled_rows else ""
    return (
        f"{manifest.n_rows:,} of {counted(manifest.n_input_rows, 'row')} in "
        f"{counted(manifest.n_bags, 'bag')} of at least {manifest.min_size:,}, "
        f"{manifest.mode.upper()}, strategy {printable(manifest.strategy)}, "
        f"guarantee: {manifest.promise}{pooled}{left_out}"
    )
