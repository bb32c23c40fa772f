"""A release that a cluster makes, keeps and writes."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fastagg._evaluation.disclosure import Audit
from fastagg._io.folder import require_replaceable_folder, save_folder
from fastagg._io.manifest import Manifest
from fastagg._io.releases import Stored, manifest_path
from fastagg._io.write import require_separate
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.stores import PathLike
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.release.spec import ClusterSpec

_Release = TypeVar("_Release", bound="ClusterRelease")


@dataclass(frozen=True, eq=False, repr=False)
class ClusterRelease(Displayed):
    """A release that is kept on the cluster.

    Parameters
    ----------
    table : DataFrame
        The published columns, plus `bag` and `bag_label`. After a dry run it is None.
    manifest : dict
        How the release was made.
    audit : Audit
        Of a sample of the bags. It comes from true labels, and is never saved.
    withheld : tuple of str
        The input's columns that do not go out.
    _partitions, _inputs : optional
        Private: where its rows are kept, and the files that it was made from.
    """

    table: Any
    manifest: Stored
    audit: Audit
    withheld: tuple[str, ...] = ()
    _partitions: Any = field(default=None)
    _inputs: tuple[PathLike, ...] = ()

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder of Parquet files and its manifest, whole or not at all.

        Every machine must see `path` at the same place. It may replace a release that has no noise.
        Every call writes the same labels.
        """
        if self.table is None:
            raise InputError("a dry run keeps no rows. Leave out `dry_run`.")
        require_separate([path, manifest_path(path)], self._inputs)
        save_folder(self._partitions.map, self.manifest, path, overwrite)

    def summary(self) -> str:
        """Account for every input row.

        Returns
        -------
        str
            One line.
        """
        return Manifest.of(self.manifest).summary

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary()})"


def prepared(spec: ClusterSpec, inputs: tuple[PathLike, ...] = ()) -> Memory:
    """The specification for each task, once it is known that the output may be written."""
    if (output := spec.saving.output) is not None:
        require_separate([output, manifest_path(output)], inputs)
        require_replaceable_folder(output, spec.saving.overwrite)
    return Memory.of(spec.running.memory_limit or "2GB")


def finished(released: _Release, spec: ClusterSpec) -> _Release:
    if spec.dry_run:
        return replace(released, table=None)
    if spec.saving.output is not None:
        released.save(spec.saving.output, overwrite=spec.saving.overwrite)
    return released
