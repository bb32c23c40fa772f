"""A release of the rows that a `Selection` kept, with what that means for persons."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastagg._io.manifest import Manifest
from fastagg._labels.label import BAG
from fastagg._labels.privacy import for_each_row
from fastagg._utils.errors import InputError, counted, steered_by_labels, warn
from fastagg._utils.types import IndexArray, Progress
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import ROW
from fastagg._workflows.release.released import FileRelease
from fastagg._workflows.release.selection import Selection
from fastagg._workflows.release.spec import ReleaseOptions


def capped(executor: LocalExecutor, options: ReleaseOptions) -> Selection:
    """For persons without a ledger."""
    secret = secrets.token_bytes(16)
    selection = Selection(executor, options, lambda _: secret)
    selection.cap()
    return selection


def file_release(
    executor: LocalExecutor, options: ReleaseOptions, progress: Progress
) -> FileRelease:
    if options.person is None:
        return FileRelease(executor, options, progress)
    return SelectedRelease(capped(executor, options), progress)


class SelectedRelease(FileRelease):
    def __init__(self, selection: Selection, progress: Progress) -> None:
        self.selection, self.bags = selection, np.full(selection.n_kept, -1)
        """The bag of each kept row, or -1 until it has one."""
        super().__init__(selection.chosen(), row_options(selection), progress, selection.ids)

    def manifest(self) -> Manifest:
        return restated(super().manifest(), self.selection)

    def published(self) -> Iterator[pa.Table]:
        yield from super().published()
        stated = self.selection.options.for_types(self.selection.executor.source.schema)
        self.audit = replace(self.audit, privacy=stated.privacy)

    def _tables(self) -> Iterator[pa.Table]:
        for table in super()._tables():
            self.bags[table[ROW].to_numpy()] = table[BAG].to_numpy()
            yield table
        rows = np.flatnonzero(self.bags >= 0)
        warn_of_few_persons(self.selection, self.job, rows, self.bags[rows])


def row_options(selection: Selection) -> ReleaseOptions:
    """The options for the kept rows, under which each row is its own unit."""
    options, privacy = selection.options, selection.options.privacy
    if len(selection.kept) and selection.n_kept < options.min_size:
        hold = ", or keep them for later with `small_groups=hold`" if options.ledger else ""
        raise InputError(
            f"{counted(selection.n_kept, 'row')} left cannot fill a bag of {options.min_size}. "
            f"Lower the minimum size (`min_size`), or add rows{hold}."
        )
    if privacy is not None and options.max_rows is not None:
        privacy = for_each_row(privacy, options.max_rows)
    return replace(
        options,
        privacy=privacy,
        small_groups="error" if options.small_groups == "hold" else options.small_groups,
        max_rows=options.max_rows and 1,
    )


def restated(manifest: Manifest, selection: Selection) -> Manifest:
    """The manifest of the kept rows, as that of the whole input."""
    options, left_out = selection.options, dict(selection.left_out)
    for reason, count in manifest["left_out"].items():
        left_out[reason] = left_out.get(reason, 0) + count
    n_input_rows = manifest["n_rows"] + sum(left_out.values())
    manifest = manifest | {"left_out": left_out, "n_input_rows": n_input_rows}
    if options.privacy is None or options.max_rows is None:
        return manifest
    stated = {
        "epsilon": options.privacy.epsilon,
        "delta": options.privacy.delta,
        "unit": "person",
        "person": selection.names["person"][0],
        "max_rows": int(options.max_rows),
    }
    # An older reader would take this ε for a row's, and expect too little noise.
    version = max(2, manifest["version"])
    return manifest | {"version": version, "privacy": manifest["privacy"] | stated}


def warn_of_few_persons(selection: Selection, job: Job, rows: IndexArray, bags: IndexArray) -> None:
    """`rows` are places among the kept rows, and `bags` are theirs."""
    if (persons := selection.distinct.get("person")) is None:
        return
    pairs = np.sort(bags * len(persons) + persons.ids[selection.kept][rows])
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // len(persons))
    counts, k = counts[counts > 0], job.options.min_size
    if n_few := int((counts < k).sum()):
        with steered_by_labels(job.traits.sees_labels):
            warn(
                "few-persons",
                f"{n_few:,} of {counted(len(counts), 'bag')} of {k} rows or more hold fewer than "
                f"{k} persons, and one only {counts.min()}. `max_rows=1` gives every bag {k}.",
            )
