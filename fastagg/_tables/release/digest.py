"""The owner's digest of a release: an audit of a sample of its bags, and of its columns."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.dates import typed_days
from fastagg._columns.frames import take
from fastagg._evaluation.disclosure import Audit, audit_bags
from fastagg._evaluation.disguise import disguise_notice, revealing_columns, sample_step
from fastagg._labels import BAG, BAG_LABEL
from fastagg._release import Release
from fastagg._tables.bag_columns import bag_labels
from fastagg._tables.release.job import Job
from fastagg._tables.release.randomness import TRUTH
from fastagg._utils.errors import warn
from fastagg._utils.types import FloatArray

_GOLDEN_RATIO = 0.6180339887498949
_SAMPLED_LETTERS = 32  # Of a text that is no feature, and may be long.


def audit_sample(job: Job, table: pa.Table) -> pa.Table:
    """Some released rows with their true labels. Bags are in or out by id, so stay whole."""
    width = 1 + max(job.encoder.row_width, len(job.roles.carried))
    wanted = max(min(100_000, 2**22 // width), 20 * job.options.min_size)
    rows = np.flatnonzero(table[BAG].to_numpy() * _GOLDEN_RATIO % 1 < wanted / job.n_rows)
    readable = [name for name in job.roles.carried if cells.is_readable(table.field(name))]
    sample = take(table.select([*readable, TRUTH, BAG, BAG_LABEL]), rows)
    for place, field in enumerate(sample.schema):
        is_text = cells.is_text(cells.value_type(field)) and not cells.mark(field)
        if is_text and field.name not in job.encoder.kinds:
            short = pc.utf8_slice_codeunits(cells.texts(sample, field.name), 0, _SAMPLED_LETTERS)
            sample = sample.set_column(place, field.name, short)
    return sample


def audit_samples(job: Job, samples: Iterable[pa.Table]) -> Audit:
    table = pa.concat_tables(samples, promote_options="permissive")
    released = Release(*bag_labels(table, BAG, BAG_LABEL), job.options.mode, job.options.privacy)
    truth = table[TRUTH].to_numpy()
    audit = audit_bags(job.encoder.standardised(table), truth, released)
    return replace(audit, revealing_columns=warn_of_disguises(table.drop_columns(TRUTH), truth))


def warn_of_disguises(released: pa.Table, truth: FloatArray) -> tuple[str, ...]:
    if names := disguises(released, truth):
        warn(disguise_notice(names))
    return names


def disguises(released: pa.Table, truth: FloatArray) -> tuple[str, ...]:
    """The columns of a released table that all but give its true labels away."""
    names = [
        field.name
        for field in released.schema
        if cells.is_readable(field) and field.name not in (BAG, BAG_LABEL)
    ]
    rows = np.arange(0, len(truth), sample_step(len(truth), len(names)))
    sample = take(released.select(names), rows)
    return revealing_columns(((name, _in_order(sample, name)) for name in names), truth[rows])


def _in_order(table: pa.Table, name: str) -> FloatArray:
    """Numbers that sort as a column's cells do."""
    field = table.field(name)
    if pa.types.is_temporal(field.type):
        return typed_days(table[name])
    if cells.is_numeric(field) and cells.mark(field) != cells.MOSTLY_NUMBERS:
        return table[name].cast(pa.float64(), safe=False).to_numpy()
    return pc.rank(cells.texts(table, name), tiebreaker="min").to_numpy().astype(np.float64)
