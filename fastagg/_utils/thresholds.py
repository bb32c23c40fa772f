"""The sizes at which fastagg changes its method. Tests pass small ones, to reach each method."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    chunk_bytes: int = 2**29
    """A chunk of a column, well inside the 32-bit offsets of text."""
    piece_bytes: int = 2**25
    """A piece of a partition, on its way out."""
    excess_bytes: int = 2**23
    """The most bytes of long cells in a batch or a piece. Work on text copies them often."""
    encoder_task_cells: int = 2**19
    vector_part_cells: int = 2**22
    """The most cells of a table with vectors that a fit holds as float64 at once."""
    most_levels: int = 1_000_000
    """In one column."""
    most_dense_features: int = 4000
    """The widest X for which a d × d matrix is made."""
    parquet_batch_bytes: int = 2**24
    parquet_reader_bytes: float = 100e6
    """Arrow's reader may always take this much."""
    sync_bytes: int = 2**26
    """What is written between two waits for the disk."""
    digest_group_rows: int = 2**18
    least_room_for_pairs: float = 400e6
    """With fewer bytes than this, two batches at once could pass the memory limit."""
    dask_part_bytes: int = 2**27
    quickest_partition_rows: int = 2**20
    fewest_partition_bags: int = 10_000
    pilot_bags: int = 2000
    """The most bags that a guide is fitted to."""
    sort_bucket_rows: int = 20_000
    run_step_rows: int = 2**18
    """Between two chances for Ctrl-C."""
    fewest_rows_to_fan: int = 50_000
    """Fewer rows get so many rounds that their start hardly matters."""
    dense_kmeans_values: int = 2**24
    """Up to here sparse features are clustered as dense ones."""
    second_search_values: int = 2**21
    """Up to here a table with categories is also searched as plain numbers."""
    covariance_bags: int = 2**14
    leverage_cells: int = 2**20
    """Bags × parameters, up to which standard errors go by each bag's own leverage."""
    search_cells: int = 2**23
    """Stored values, beyond which a penalty is chosen on a sample of the bags."""
    most_closed_form_work: float = 2e9
    """Bags × parameters², up to which least squares leaves each bag out in closed form."""
    most_newton_steps: int = 200
    scoring_steps: int = 8
    """Fisher scoring's passes are cheap, and mostly it needs no more than these."""
    most_direct_linear: int = 1000
    most_direct_glm: int = 500
    """Sparse columns for the direct solver. A GLM factorises at every step."""
    most_direct_softmax: int = 600
    """Parameters, for Newton's method."""
    dense_tile_cells: int = 2**23
    """Up to here a fit that needs QR can afford dense tiles."""
    most_solved_bags: int = 5000
    """In one of the audit's linear systems, which takes a matrix of their pairs."""
    most_eigenvalues: int = 500


_USUAL = Thresholds()
_current = ContextVar("fastagg thresholds", default=_USUAL)


def thresholds() -> Thresholds:
    return _current.get()


@contextmanager
def using_thresholds(chosen: Thresholds) -> Iterator[None]:
    """For this block, and for the threads that it starts."""
    token = _current.set(chosen)
    try:
        yield
    finally:
        _current.reset(token)
