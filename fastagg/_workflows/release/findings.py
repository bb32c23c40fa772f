"""What the owner learns of a release from its true labels, and the refusals that follow."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.dates import DATE_KINDS, typed_days
from fastagg._columns.frames import Batch, take
from fastagg._columns.hashing import cell_words
from fastagg._evaluation.clipping import Clipping, clipping, clipping_sums
from fastagg._evaluation.disclosure import Audit, audit_bags, most_revealing, targets
from fastagg._evaluation.disguise import (
    disguise_notice,
    revealing_columns,
    revealing_together,
    sample_step,
)
from fastagg._evaluation.readable import Readable
from fastagg._labels.label import BAG
from fastagg._labels.release import Release
from fastagg._utils.errors import InputError, steered_by_labels, warn
from fastagg._utils.types import FloatArray
from fastagg._workflows.bag_columns import bag_labels
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import truth_columns, truths_in

_GOLDEN_RATIO = 0.6180339887498949
_MOST_ROWS = 30_000
_SAMPLED_LETTERS = 32  # Of a text that is no feature, and may be long.


@dataclass
class Findings:
    """Those of partitions add up."""

    samples: list[pa.Table] = field(default_factory=list)
    clipping: Any = 0.0
    """The `clipping_sums` of each label."""
    readable: list[list[Readable]] = field(default_factory=list)
    """Of each partition."""

    def see(self, job: Job, table: pa.Table) -> None:
        """Take in some released rows, with their true labels."""
        self.samples.append(_sample(job, table))
        if job.options.privacy is not None:
            pairs = zip(truths_in(table), job.options.guarantees, strict=True)
            self.clipping += np.array([clipping_sums(y, its.bounds) for y, its in pairs if its])

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.samples + other.samples,
            self.clipping + other.clipping,
            self.readable + other.readable,
        )

    def checked(self, job: Job) -> Audit:
        """The audit of the whole release, unless that may not go out."""
        table = pa.concat_tables(self.samples, promote_options="permissive")
        with steered_by_labels():
            revealing = _require_no_disguise(job, table)
            self._require_unreadable(job)
            clipped = self._clipped(job)
            for each in clipped:
                if each.n_clipped:
                    warn(
                        "clipped",
                        f"{each} If that biases the model too much, widen its `bounds` next time.",
                    )
            return replace(_audit(job, table), revealing_columns=revealing, clipping=clipped)

    def _require_unreadable(self, job: Job) -> None:
        for place, parts in enumerate(zip(*self.readable, strict=True)):
            label, n_values = job.reader.each[place], job.n_values[place]
            if leak := sum(parts, Readable()).leak(label, job.options.mode, n_values):
                raise InputError(
                    f"{leak}. Nothing was written. Add `epsilon=` to protect them, or "
                    "`allow=exact-labels` to release them as they are."
                )

    def _clipped(self, job: Job) -> tuple[Clipping, ...]:
        return tuple(
            clipping(label.name, privacy.bounds, self.clipping[place])
            for place, label in enumerate(job.reader.each)
            if (privacy := job.options.guarantees[place]) and not label.classes
        )


def _sample(job: Job, table: pa.Table) -> pa.Table:
    """Some released rows with their true labels. Bags are in or out by id, so stay whole."""
    width = 1 + max(job.encoder.row_width, len(job.roles.carried), len(job.reader.added))
    wanted = max(min(100_000, 2**22 // width), 20 * job.options.min_size)
    turns = table[BAG].to_numpy() * _GOLDEN_RATIO
    rows = np.flatnonzero(turns - np.floor(turns) < wanted / job.n_rows)
    readable = [name for name in job.roles.carried if cells.is_readable(table.field(name))]
    truths = truth_columns(len(job.reader.each))
    sample = take(table.select([*readable, *truths, BAG, *job.reader.added]), rows)
    for place, column in enumerate(sample.schema):
        is_text = cells.is_text(cells.value_type(column)) and not cells.mark(column)
        if is_text and column.name not in job.encoder.kinds:
            short = pc.utf8_slice_codeunits(cells.texts(sample, column.name), 0, _SAMPLED_LETTERS)
            sample = sample.set_column(place, column.name, short)
    return sample


def _audit(job: Job, table: pa.Table) -> Audit:
    X, truths, audits = job.encoder.standardised(table), truths_in(table), []
    for label, y, privacy in zip(job.reader.each, truths, job.options.guarantees, strict=True):
        bags, labels = bag_labels(table, BAG, label.columns)
        released = Release(bags, labels, job.options.mode, privacy, label.classes or None)
        audits.append(audit_bags(X, y, released))
    return most_revealing(job.reader.names, audits)


def _require_no_disguise(job: Job, table: pa.Table) -> tuple[str, ...]:
    """The columns that each give a label away, if the owner has named them."""
    truths = truths_in(table)
    published = table.drop_columns([BAG, *job.reader.added, *truth_columns(len(truths))])
    names = alone = disguises(published, truths, ())
    if not alone:
        each = zip(truths, job.reader.each, strict=True)
        wanted = np.column_stack([targets(y, label.classes or None) for y, label in each])
        names = _adding_up(published, job.encoder.kinds, wanted)
    if names and job.options.publish is None:
        raise InputError(
            f"{disguise_notice(names, not alone)} Nothing was written. To go on all the same, "
            "list the columns that may go out in `publish=`."
        )
    if names:
        warn("label-in-columns", disguise_notice(names, not alone))
    return alone


def _adding_up(table: pa.Table, kinds: Mapping[str, str], wanted: FloatArray) -> tuple[str, ...]:
    rows = np.arange(0, len(table), 1 + len(table) // _MOST_ROWS)
    table, numbers, codes = take(table, rows), {}, {}
    for name in table.column_names:
        if pa.types.is_temporal(table.field(name).type) or kinds.get(name) in DATE_KINDS:
            numbers[name] = cell_words(table, name, kinds.get(name)).view(np.float64)
            continue
        with suppress(InputError):
            if kinds.get(name) != "category":
                numbers[name] = cells.numbers(Batch(table), name, finite=False)
                continue
        codes[name] = cells.keys(table, name).dictionary_encode().indices.to_numpy()
    return revealing_together(numbers, codes, wanted[rows])


def disguises(
    released: pa.Table, truths: Sequence[FloatArray], added: Sequence[str]
) -> tuple[str, ...]:
    """The columns of a released table that all but give its true labels away."""
    names = [
        field.name
        for field in released.schema
        if cells.is_readable(field) and field.name not in (BAG, *added)
    ]
    rows = np.arange(0, len(released), sample_step(len(released), len(names)))
    sample = take(released.select(names), rows)
    columns = [(name, _in_order(sample, name)) for name in names]
    return tuple(
        dict.fromkeys(name for y in truths for name in revealing_columns(columns, y[rows]))
    )


def _in_order(table: pa.Table, name: str) -> FloatArray:
    """Numbers that sort as a column's cells do."""
    field = table.field(name)
    if pa.types.is_temporal(field.type):
        return typed_days(table[name])
    if cells.is_numeric(field) and cells.mark(field) != cells.MOSTLY_NUMBERS:
        return table[name].cast(pa.float64(), safe=False).to_numpy()
    return pc.rank(cells.texts(table, name), tiebreaker="min").to_numpy().astype(np.float64)
