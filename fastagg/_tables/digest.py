"""The owner's digest of a release: an audit of a sample of its bags."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import take
from fastagg._release import Release
from fastagg._studies.audit import Audit, audit
from fastagg._tables.bag_columns import bag_labels
from fastagg._tables.job import TRUTH, Job
from fastagg._tables.options import BAG, BAG_LABEL

_GOLDEN_RATIO = 0.6180339887498949


def audit_sample(job: Job, table: pa.Table) -> pa.Table:
    """Some released rows with their true labels. Bags are in or out by id, so stay whole."""
    wanted = max(min(100_000, 2**22 // (1 + len(job.encoder.names))), 20 * job.options.min_size)
    rows = np.flatnonzero(table[BAG].to_numpy() * _GOLDEN_RATIO % 1 < wanted / job.n_rows)
    return take(table.select([*job.encoder.kinds, TRUTH, BAG, BAG_LABEL]), rows)


def audit_samples(job: Job, samples: Iterable[pa.Table]) -> Audit:
    table = pa.concat_tables(samples, promote_options="permissive")
    released = Release(*bag_labels(table, BAG, BAG_LABEL), job.options.mode, job.options.privacy)
    return audit(job.encoder.standardised(table), table[TRUTH].to_numpy(), released)
