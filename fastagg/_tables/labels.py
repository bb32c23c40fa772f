"""From a table's label column to numbers."""

from dataclasses import dataclass, field
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._checks import as_real
from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._errors import InputError, counted, listed, quoted, warn
from fastagg._types import FloatArray

_MOST_VALUES = 12


@dataclass
class LabelTally:
    values: set[Any] = field(default_factory=set)
    """Some of the distinct values: all of them, if there are few."""
    n_missing: int = 0
    first_missing: str = ""
    n_positive: int = 0

    def add(self, other: Self) -> None:
        if len(self.values) <= _MOST_VALUES:
            self.values |= other.values
        self.n_missing += other.n_missing
        self.first_missing = self.first_missing or other.first_missing
        self.n_positive += other.n_positive


@dataclass(frozen=True)
class LabelReader:
    """`missing` is "error", "drop" or a number. `positive` is the value that counts as 1."""

    name: str
    positive: str | None = None
    missing: str | float = "error"
    values: tuple[float, ...] = ()
    """The label's two values as released, if it is known to have two."""

    @classmethod
    def checked(cls, name: str, positive: object, missing: object, private: bool) -> "LabelReader":
        if isinstance(missing, str) and missing not in ("error", "drop"):
            try:
                missing = float(missing)
            except ValueError:
                raise InputError(
                    f"--missing-labels is {quoted(missing)}. Give error, drop or a number."
                ) from None
        if missing == "drop" and private:
            raise InputError(
                "under privacy, dropping rows without a label would show which they are. "
                "Give them a value with --missing-labels NUMBER."
            )
        policy = missing if isinstance(missing, str) else as_real(missing, "missing_labels")
        return cls(
            name, None if positive is None else normalize("NFC", str(positive).strip()), policy
        )

    def tally(self, batch: Batch) -> tuple[LabelTally, np.typing.NDArray[np.bool_]]:
        """What the batch's labels are like, and which of its rows have none."""
        column = self._column(batch)
        gaps, distinct = cells.flags(column.is_null()), pc.unique(column[:1000].drop_null())
        if len(distinct) <= _MOST_VALUES:
            distinct = pc.unique(column.drop_null())
        tally = LabelTally(set(distinct[: _MOST_VALUES + 1].to_pylist()), int(gaps.sum()))
        if tally.n_missing and self.missing == "error":
            tally.first_missing = batch.where(int(gaps.argmax()))
        if self.positive is not None:
            tally.n_positive = self._is_positive(column).true_count
        return tally, gaps

    def settled(self, tally: LabelTally, private: bool) -> "LabelReader":
        """The reader for labels like these. Under privacy only the owner's word sets the kind."""
        name, values = quoted(self.name), sorted(tally.values)
        if tally.n_missing and self.missing == "error":
            drop = "" if private else "Leave those rows out with --missing-labels drop. "
            raise InputError(
                f"label column {name} is empty or NaN in {counted(tally.n_missing, 'row')}, first "
                f"{tally.first_missing}. {drop}Give them a value with --missing-labels NUMBER."
            )
        shown = listed(f"{value:g}" if isinstance(value, float) else value for value in values)
        positive = self.positive
        if positive is not None and not tally.n_positive:
            raise InputError(
                f"--positive {quoted(positive)} matches no row of {name}. Choose from {shown}."
            )
        if positive is None and any(isinstance(value, str) for value in values):
            if private or len(values) != 2:
                raise InputError(
                    f"label column {name} holds text: {shown}. "
                    "Name the value that counts as 1 with --positive."
                )
            positive = values[1]
            warn(f"{quoted(positive)} counts as 1 in {name}. --positive overrides this.")
        if positive is not None:
            return LabelReader(self.name, positive, self.missing, (0.0, 1.0))
        pair = tuple(values) if len(values) == 2 and not private else ()
        if pair and tally.n_missing and not isinstance(self.missing, str):
            pair = pair if pair[0] <= self.missing <= pair[1] else ()
        return LabelReader(self.name, None, self.missing, pair)

    def read(self, batch: Batch) -> FloatArray:
        """The labels, with NaN in rows that are to be dropped."""
        column = self._column(batch)
        if self.positive is not None:
            column = self._is_positive(column).cast(pa.float64())
        if not isinstance(self.missing, str):
            column = column.fill_null(self.missing)
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": "binary" if self.values else "number",
            "values": list(self.values),
            "positive": self.positive,
            "missing": str(self.missing),
        }

    def _column(self, batch: Batch) -> pa.Array:
        """As float64 if it holds numbers or booleans, else as text. A gap is null."""
        field = batch.table.field(self.name)
        kind = cells.value_type(field)
        named = self.positive is not None and cells.mark(field) == cells.MOSTLY_NUMBERS
        if (cells.is_numeric(field.with_type(kind)) or pa.types.is_boolean(kind)) and not named:
            table = batch.table.select([self.name]).cast(pa.schema([field.with_type(kind)]))
            values = cells.numbers(batch._replace(table=table), self.name)
            return pa.array(values, mask=np.isnan(values))
        text = cells.categories(batch.table, self.name).dictionary_decode()
        # "none" can be a class of its own.
        return cells.without_missing(text, tuple(set(cells.MISSING) - {"none", "nil", "-"}))

    def _is_positive(self, column: pa.Array) -> pa.Array:
        positive = self.positive or ""
        is_boolean = positive.lower() in ("true", "false")
        if cells.is_text(column.type):
            return pc.equal(column, positive.lower() if is_boolean else positive)
        try:
            return pc.equal(column, float(positive.lower() == "true" if is_boolean else positive))
        except ValueError:
            return pc.equal(column, np.nan)
