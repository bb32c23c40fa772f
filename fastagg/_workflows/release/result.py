"""A released table together with its manifest."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastagg._columns.frames import to_arrow
from fastagg._columns.published import published
from fastagg._evaluation.disclosure import Audit
from fastagg._io.inputs import ReleaseInHand, opened_release, required_manifest, spool
from fastagg._io.manifest import Manifest
from fastagg._io.releases import (
    MANIFEST_KEY,
    Stored,
    encoded,
    manifest_path,
    require_replaceable_release,
    save_release,
)
from fastagg._io.table import FrameKind
from fastagg._io.write import require_separate, typed, with_metadata
from fastagg._labels.release import Release
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.stores import PathLike

if TYPE_CHECKING:
    from fastagg._workflows.release.arrays import Layout


class OnDisk:
    """A release's rows in a file, until they are asked for."""

    def __init__(self, path: PathLike, kind: FrameKind) -> None:
        self.path, self.kind = path, kind

    @classmethod
    def spooled(cls, tables: Iterator[pa.Table], kind: FrameKind) -> "OnDisk":
        """In a temporary file, which lasts as long as the result does."""
        rows = cls(path := Path(tempfile.mkdtemp(prefix="fastagg-"), "release"), kind)
        weakref.finalize(rows, _remove, path.parent, os.getpid())
        spool(tables, path)
        return rows

    @cached_property
    def loaded(self) -> Any:
        with opened_release(self.path) as table:
            return self.kind.of(with_metadata(typed(table.whole().table), {}))

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.loaded,)


def _itself(table: Any) -> Any:
    return table


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


class _Loading:
    """A field that gives the table, also where it was handed one that is `OnDisk`."""

    def __set__(self, release: object, table: Any) -> None:
        vars(release)["table"] = table

    def __get__(self, release: object, _: type) -> Any:
        if release is None:
            raise AttributeError("table")  # So the field has no default.
        table = vars(release)["table"]
        return table.loaded if isinstance(table, OnDisk) else table


@dataclass(frozen=True)
class NightReport:
    """What a night under a ledger did with its rows, beside releasing some.

    Parameters
    ----------
    left_out : dict
        How many rows the ledger kept back, for each reason.
    rows_held : int
        How many wait in the ledger.
    finished : list of str
        The outputs of interrupted nights that were written first.
    earlier : str or None
        If this very night ran before: where its release went, or that it waits.
    """

    left_out: dict[str, int]
    rows_held: int
    finished: list[str]
    earlier: str | None


@dataclass(frozen=True, eq=False, repr=False)
class TableRelease(ReleaseInHand, Displayed):
    """What an owner hands over is its `table` and `manifest`. The rest is for the owner.

    Parameters
    ----------
    table : DataFrame
        The published columns, plus `bag` and `bag_label`. After a dry run it is None.
    manifest : dict
        How the release was made, as in `OUT.manifest.json`.
    audit : Audit or None
        Of a sample of the bags, if the release has just been drawn. It is never saved.
    withheld : tuple of str
        The input's columns that do not go out.
    night : NightReport or None
        Under a ledger, what became of the other rows.
    _inputs, _ledger : optional
        Private: the files that it was made from, and the ledger that recorded it.
    """

    table: Any = _Loading()
    manifest: Stored  # type: ignore[misc]  # mypy takes the descriptor above for a default.
    audit: Audit | None = None
    withheld: tuple[str, ...] = ()
    night: NightReport | None = None
    _inputs: tuple[PathLike, ...] = ()
    _ledger: Path | None = None

    def _rows(self) -> Any:
        if (rows := vars(self)["table"]) is None:
            raise InputError("a dry run keeps no rows. Leave out `dry_run`.")
        # A frame that the user holds may have been edited.
        is_waiting = isinstance(rows, OnDisk) and not (rows.kind.backend and "loaded" in vars(rows))
        return rows.path if is_waiting else self.table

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
        rows, release_id = self._rows(), self.manifest["release_id"]
        require_separate([path, manifest_path(path)], self._inputs)
        if self._ledger is None:
            if not overwrite:
                require_replaceable_release(path, release_id)
            _write(rows, self.manifest, path, escape, overwrite)
        elif self.manifest["n_rows"]:
            from fastagg._io.ledger.store import LedgerFolder

            with LedgerFolder.locked(self._ledger) as ledger:
                ledger.require_vacant(path, release_id, overwrite)
                _write(rows, self.manifest, path, escape, overwrite)
                for entry in ledger.index.releases:
                    if entry.release_id == release_id and entry.waiting:
                        ledger.delivered(entry, path)

    @classmethod
    @documented
    def load(cls, path: PathLike) -> "TableRelease":
        """Read a release that this or any earlier version wrote.

        Returns
        -------
        TableRelease
            Its table is an Arrow table.
        """
        with opened_release(path, room=float("inf")) as table:
            required_manifest(table, path)
            return cls(typed(table.whole().table), table.stored or {})

    def arrays(self, *, label: str | None = None) -> tuple[Any, Release]:
        """Give the features as numbers and the labels as a `Release`, for any learner.

        The features are those that `fit_table` gives a linear model, in the columns' own units.
        A date becomes days, a category a flag for each level but the commonest, and a gap the
        column's mean and a flag.

        Parameters
        ----------
        label : str, optional
            Which label to take, if the release has several.

        Returns
        -------
        X : ndarray or scipy.sparse.csr_array of shape (n_rows, n_features)
            Finite numbers, in the order of `table`'s rows. They are float32 if there is an
            embedding, and otherwise float64. X is sparse only if flags would make it huge: over
            2²⁵ cells, and over four times as many as the table's features have.
        release : Release
            It keeps the guarantee, the noise, the usual family and any `exposure`.

        Examples
        --------
        >>> import fastagg as fa
        >>> table = pa.table({"x": [1.5, 2.5, 8.5, 9.5], "y": [1, 3, 10, 20]})
        >>> X, release = fa.release_table(table, label="y", min_size=2).arrays()
        >>> X.shape, sorted(release.labels.tolist())
        ((4, 1), [2.0, 15.0])
        """
        from fastagg._workflows.release.arrays import arrays

        X, release, vars(self)["_layout"] = arrays(self, label)
        return X, release

    def features(self, rows: Any) -> Any:
        """Turn new rows into the features that `arrays` gives.

        Parameters
        ----------
        rows : DataFrame or path-like
            Any table of raw rows. Its columns are found by name, and others are ignored.

        Returns
        -------
        ndarray or scipy.sparse.csr_array of shape (n_rows, n_features)
            Of the same type as X. A level that the release lacks gets each level's share in place
            of its flags. If X is sparse it gets no flag, like the commonest level.

        Warns
        -----
        FastaggWarning
            Once, on new categories, empty columns and values far outside the release's range.
        """
        return self._layout.of_new(rows)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of the features that `arrays` and `features` give."""
        return tuple(self._layout.encoder.names)

    @cached_property
    def _layout(self) -> "Layout":
        from fastagg._workflows.release.arrays import layout_of

        return layout_of(self)

    def summary(self) -> str:
        """Account for every input row.

        Returns
        -------
        str
            One line.
        """
        return Manifest.of(self.manifest, "the manifest").summary

    def __repr__(self) -> str:
        return f"TableRelease({self.summary()})"


def _write(rows: Any, manifest: Stored, path: PathLike, escape: bool, overwrite: bool) -> None:
    """`rows` are a table, or the path of a file in which they wait."""
    with ExitStack() as stack:
        if isinstance(rows, str | os.PathLike):
            waiting = stack.enter_context(opened_release(rows))
            tables = filter(len, waiting.tables)
            first = next(tables, waiting.schema.empty_table())
        else:
            first, tables = published(to_arrow(rows, named_index=True)), filter(len, [])
        manifest = manifest | {"sha256": None, "columns": first.column_names}
        inside = {MANIFEST_KEY: encoded(manifest)}
        described = (with_metadata(table, inside) for table in chain([first], tables))
        save_release(described, lambda: manifest, path, escape, overwrite)
