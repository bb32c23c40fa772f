"""Connecting a command to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastagg._utils.errors import InputError, needs_extra, quoted


@contextmanager
def connected(address: str, source: str) -> Iterator[None]:
    from fastagg._io.read import opened, parquet_parts

    with opened(source, room=0) as table:  # Bad input is named before any connection is tried.
        parquet_parts(table)
    with needs_extra("dask", "--scheduler"):
        from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {quoted(address)}. Start one with: dask scheduler"
        ) from error
    with client:
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                "a task kept killing its workers, and nothing was written. Give them more memory, "
                "or set a lower --memory-limit."
            ) from error
