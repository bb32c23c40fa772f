"""Every way to release a table, behind one call. A new route is one more method of `Route`."""

import itertools
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastagg as fa
import fastagg.dask
import fastagg.spark
from fastagg._utils.errors import Message
from tests.notices import by_code

ROUTES = "pandas polars csv parquet stream partitions command ledger dask spark"


class Saved(NamedTuple):
    table: pd.DataFrame
    manifest: dict
    notices: dict
    """Their text, by code."""


class Route:
    """Releases a pandas frame into the folder `sent`, and reads back what a receiver would get."""

    def __init__(self, name, cli, session):
        self.name, self.cli, self.session, self.book = name, cli, session, None
        self.numbers = itertools.count()
        Path("sent").mkdir()

    def __call__(self, frame, *, output=None, overwrite=False, **options):
        output = self.path(output or next(self.numbers))
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always", fa.FastaggWarning)
            options = {"label": "y", "min_size": 10} | options
            released = getattr(self, f"_{self.name}")(frame, options)
            released.save(output, overwrite=overwrite)
        loaded = fa.TableRelease.load(output)
        return Saved(loaded.table.to_pandas(), loaded.manifest, by_code(notices))

    def refusal(self, frame, **options):
        """The error's message, once it is known that nothing was written or recorded."""
        before = self.files()
        with pytest.raises(fa.InputError) as caught:
            self(frame, **options)
        assert self.files() == before
        if self.book and "output" not in options:  # In Python a night is recorded before `save`.
            facts = json.loads(self.cli(f"ledger {self.book} --json").stdout)["result"]
            assert (facts["releases"], facts["rows_held"]) == ([], 0)
        return str(caught.value)

    def path(self, output):
        suffix = {"dask": "", "spark": "", "csv": ".csv", "command": ".csv"}
        return Path("sent", f"{output}{suffix.get(self.name, '.parquet')}")

    def files(self):
        return {each: each.read_bytes() for each in Path("sent").rglob("*") if each.is_file()}

    def _pandas(self, frame, options):
        return fa.release_table(frame, **options)

    def _polars(self, frame, options):
        return fa.release_table(pl.from_pandas(frame), **options)

    def _csv(self, frame, options):
        return fa.release_table(as_csv(frame), **options)

    def _parquet(self, frame, options):
        frame.to_parquet("in.parquet")
        return fa.release_table("in.parquet", **options)

    def _stream(self, frame, options):
        return fa.release_table(pa.Table.from_pandas(frame).to_reader(70), **options)

    def _partitions(self, frame, options):
        frame.to_parquet("in.parquet", row_group_size=70)
        return fa.release_table("in.parquet", memory_limit="150KB", **options)

    def _command(self, frame, options):
        return Command(self.cli, as_csv(frame), options)

    def _ledger(self, frame, options):
        self.book = f"book{next(self.numbers)}"
        fa.create_ledger(self.book)
        return fa.release_table(keyed(frame, options), ledger=self.book, key="event", **options)

    def _dask(self, frame, options):
        parts = dd.from_pandas(frame, 2, sort=False)
        return fastagg.dask.release(parts, partition_rows=150, **options)

    def _spark(self, frame, options):
        rows = self.session.createDataFrame(pa.Table.from_pandas(keyed(frame, options)))
        return fastagg.spark.release(rows, row_key="event", partition_rows=150, **options)


class Command(NamedTuple):
    """`fastagg release`, with its errors and notices raised as Python's are."""

    cli: object
    source: str
    options: dict

    def save(self, output, overwrite):
        flags = [*flags_for(self.options), *["--overwrite"] * overwrite]
        try:
            done = self.cli(f"release {self.source} --json -o", output, *flags)
        except AssertionError:
            done = self.cli(f"release {self.source} -o", output, *flags, code=2)
            raise fa.InputError(done.stderr) from None
        document = json.loads(done.stdout)
        for text, code in zip(document["notices"], document["notice_codes"], strict=True):
            warnings.warn(fa.FastaggWarning(Message(text, code)), stacklevel=1)


def flags_for(options):
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "bounds":
            yield from (flag, *value)
        elif name == "classes":
            yield from (flag, ",".join(value))
        else:
            for each in value if isinstance(value, list) else [value]:
                yield from (flag, each)


def as_csv(frame):
    frame.to_csv("in.csv", index=not isinstance(frame.index, pd.RangeIndex))
    return "in.csv"


def keyed(frame, options):
    """With a key. A test that drops a column drops that too, and so is given no notice of it."""
    if "drop" in options:
        options["drop"] = ["event", *np.atleast_1d(options["drop"]).tolist()]
    return frame.assign(event=[f"e{row}" for row in range(len(frame))])


@pytest.fixture(params=ROUTES.split())
def route(request, cli):
    session = request.getfixturevalue("spark") if request.param == "spark" else None
    with dask.config.set(scheduler="synchronous"):
        yield Route(request.param, cli, session)
