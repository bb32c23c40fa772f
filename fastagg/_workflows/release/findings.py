"""What the owner learns of a release from its true labels, and the refusals that follow."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.frames import take
from fastagg._evaluation.clipping import Clipping, clipping, clipping_sums
from fastagg._evaluation.disclosure import Audit
from fastagg._evaluation.disguise import (
    disguise_notice,
)
from fastagg._evaluation.readable import Readable
from fastagg._labels.label import BAG
from fastagg._utils.choices import EXACT_LABELS
from fastagg._utils.errors import InputError, listed, steered_by_labels, warn
from fastagg._utils.threads import serial_blas
from fastagg._workflows.audit.disclosure import adding_up, audited, disguises
from fastagg._workflows.release.job import Job
from fastagg._workflows.release.randomness import GROUP, truth_columns, truths_in

_GOLDEN_RATIO = 0.6180339887498949
_SAMPLED_LETTERS = 32  # Of a text that is no feature, and may be long.


@dataclass
class Findings:
    """What a release found in its rows. The findings of partitions add up."""

    samples: list[pa.Table] = field(default_factory=list)
    clipping: Any = 0.0
    """The `clipping_sums` of each label."""
    readable: list[list[Readable]] = field(default_factory=list)
    """The readable labels of each partition."""

    def see(self, job: Job, table: pa.Table) -> None:
        """Take in some released rows, with their true labels."""
        self.samples.append(_sample(job, table))
        if job.spec.protection.is_private:
            pairs = zip(truths_in(table), (each.privacy for each in job.labels.each), strict=True)
            self.clipping += np.array([clipping_sums(y, its.bounds) for y, its in pairs if its])

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.samples + other.samples,
            self.clipping + other.clipping,
            self.readable + other.readable,
        )

    @serial_blas()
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
            X = job.encoder.standardised(table)
            audit = audited(table, job.labels.each, job.spec.mode, truths_in(table), X)
        if audit.privacy is not None and job.spec.protection.max_rows is not None:
            stated = job.spec.protection.within(audit.privacy.bounds)  # A person's, not a row's.
            audit = replace(audit, privacy=replace(stated, binary=audit.privacy.binary))
        return replace(audit, revealing_columns=revealing, clipping=clipped)

    def _require_unreadable(self, job: Job) -> None:
        for place, parts in enumerate(zip(*self.readable, strict=True)):
            label, n_values = job.labels.each[place], job.n_values[place]
            if leak := sum(parts, Readable()).leak(label, job.spec.mode, n_values):
                raise InputError(
                    f"{leak}. Nothing was written. Add `epsilon=` to protect them, or "
                    "`allow=exact-labels` to release them as they are."
                )

    def _clipped(self, job: Job) -> tuple[Clipping, ...]:
        return tuple(
            clipping(label.name, privacy.bounds, self.clipping[place])
            for place, label in enumerate(job.labels.each)
            if (privacy := label.privacy) and not label.classes
        )


def _sample(job: Job, table: pa.Table) -> pa.Table:
    """Some released rows with their true labels. Bags are in or out by id, so stay whole."""
    width = 1 + max(job.encoder.row_width, len(job.roles.carried), len(job.labels.added))
    wanted = max(min(100_000, 2**22 // width), 20 * job.min_size)
    turns = table[BAG].to_numpy() * _GOLDEN_RATIO
    rows = np.flatnonzero(turns - np.floor(turns) < wanted / job.n_rows)
    readable = [
        name
        for name in job.roles.carried
        if name in job.encoder.kinds or cells.is_readable(table.field(name))
    ]
    truths = truth_columns(len(job.labels.each))
    sample = take(
        table.select([*readable, *truths, *[GROUP] * bool(job.grouping), BAG, *job.labels.added]),
        rows,
    )
    for place, column in enumerate(sample.schema):
        is_text = cells.is_text(cells.value_type(column)) and not cells.mark(column)
        if is_text and column.name not in job.encoder.kinds:
            short = pc.utf8_slice_codeunits(cells.texts(sample, column.name), 0, _SAMPLED_LETTERS)
            sample = sample.set_column(place, column.name, short)
    return job.shortened(sample)


def _require_no_disguise(job: Job, table: pa.Table) -> tuple[str, ...]:
    """The columns that each give a label away, if the owner has named them."""
    truths, carried = truths_in(table), set(job.roles.carried)
    published = table.select([name for name in table.column_names if name in carried])
    alone = disguises(published, truths)
    names = alone or adding_up(published, job.encoder.kinds, job.labels.each, truths)
    if names and job.spec.publish is None:
        raise InputError(
            f"{disguise_notice(names, not alone)} Nothing was written. To go on all the same, "
            "list the columns that may go out in `publish=`."
        )
    if names:
        warn("label-in-columns", disguise_notice(names, not alone))
    are_hidden = not carried.issuperset(job.roles.groups) and EXACT_LABELS not in job.spec.allowed
    if are_hidden and disguises(table.select([GROUP]), truths):
        raise InputError(
            f"the groups of {listed(job.roles.groups)} all but give the label away, and so would "
            "their bags. Nothing was written. Choose other columns for `within=` or `bags_from=`, "
            "or add `allow=exact-labels`."
        )
    return alone
