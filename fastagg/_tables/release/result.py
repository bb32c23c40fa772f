"""A released table together with its manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fastagg._columns.frames import to_arrow
from fastagg._columns.published import published
from fastagg._files.manifest import (
    MANIFEST_KEY,
    Manifest,
    ManifestRecord,
    encoded,
    load_manifest,
    manifest_beside,
    save_release,
)
from fastagg._files.options import ReadOptions
from fastagg._files.read import opened
from fastagg._files.source import Source
from fastagg._files.stamp import Stamp
from fastagg._files.write import typed, with_metadata
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, counted, printable
from fastagg._utils.html import Displayed
from fastagg._utils.storage import PathLike, shown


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

    @documented
    def save(self, path: PathLike, *, escape: bool = True) -> None:
        """Write the table, in the format that `path` ends in, and its manifest beside it.

        Both appear whole or not at all.

        Parameters
        ----------
        escape : bool
            In CSV, guard text that looks like a formula.
        """
        table = published(to_arrow(self.table, named_index=True))
        manifest = self.manifest | {"sha256": None, "columns": table.column_names}
        save_release(
            [with_metadata(table, {MANIFEST_KEY: encoded(manifest)})],
            lambda: manifest,
            path,
            escape,
        )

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


@contextmanager
def opened_release(
    path: PathLike, options: ReadOptions | None = None, room: float = float("inf")
) -> Iterator[tuple[Source, Manifest | None]]:
    """A release and its manifest. Text that fastagg wrote is read with no guessing."""
    stamp, beside = Stamp(path), manifest_beside(path)
    if beside is not None and beside.get("sha256"):
        kinds = beside["feature_kinds"]
        options = ReadOptions(
            delimiter=beside.get("delimiter"),
            decimal=".",
            thousands="",
            header=True,
            skip_lines=0,
            escape=beside.get("escaped", True),
            text=tuple(name for name in kinds if kinds[name] != "number"),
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
        f"guarantee: {manifest.guarantee or 'none'}{pooled}{left_out}"
    )
