"""The owner's digest of a release: an audit of a sample of its bags, and of its columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.dates import typed_days
from fastagg._columns.frames import take
from fastagg._evaluation.disclosure import Audit, audit_bags, most_revealing
from fastagg._evaluation.disguise import disguise_notice, revealing_columns, sample_step
from fastagg._labels import BAG
from fastagg._release import Release
from fastagg._tables.bag_columns import bag_labels
from fastagg._tables.release.job import Job
from fastagg._tables.release.randomness import truth_columns, truths_in
from fastagg._utils.errors import warn
from fastagg._utils.types import FloatArray

_GOLDEN_RATIO = 0.6180339887498949
_SAMPLED_LETTERS = 32  # Of a text that is no feature, and may be long.


def audit_sample(job: Job, table: pa.Table) -> pa.Table:
    """Some released rows with their true labels. Bags are in or out by id, so stay whole."""
    width = 1 + max(job.encoder.row_width, len(job.roles.carried), len(job.reader.added))
    wanted = max(min(100_000, 2**22 // width), 20 * job.options.min_size)
    turns = table[BAG].to_numpy() * _GOLDEN_RATIO
    rows = np.flatnonzero(turns - np.floor(turns) < wanted / job.n_rows)
    readable = [name for name in job.roles.carried if cells.is_readable(table.field(name))]
    truths = truth_columns(len(job.reader.each))
    sample = take(table.select([*readable, *truths, BAG, *job.reader.added]), rows)
    for place, field in enumerate(sample.schema):
        is_text = cells.is_text(cells.value_type(field)) and not cells.mark(field)
        if is_text and field.name not in job.encoder.kinds:
            short = pc.utf8_slice_codeunits(cells.texts(sample, field.name), 0, _SAMPLED_LETTERS)
            sample = sample.set_column(place, field.name, short)
    return sample


def audit_samples(job: Job, samples: Iterable[pa.Table]) -> Audit:
    table = pa.concat_tables(samples, promote_options="permissive")
    X, truths, audits = job.encoder.standardised(table), truths_in(table), []
    for label, y, privacy in zip(job.reader.each, truths, job.options.guarantees, strict=True):
        bags, labels = bag_labels(table, BAG, label.columns)
        released = Release(bags, labels, job.options.mode, privacy, label.classes or None)
        audits.append(audit_bags(X, y, released))
    names = warn_of_disguises(table, truths, [*job.reader.added, *truth_columns(len(truths))])
    return replace(most_revealing(job.reader.names, audits), revealing_columns=names)


def warn_of_disguises(
    released: pa.Table, truths: Sequence[FloatArray], added: Sequence[str]
) -> tuple[str, ...]:
    if names := disguises(released, truths, added):
        warn(disguise_notice(names))
    return names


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
