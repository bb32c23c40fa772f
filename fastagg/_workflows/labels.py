"""From a table's label column to numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import zip_longest
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.codes import Extremes
from fastagg._columns.frames import Batch
from fastagg._columns.numerals import (
    PROGRAMS,
    Notation,
    matches,
    open_ended,
    undecorated,
    with_truth_as_digits,
)
from fastagg._columns.textual import Numerals
from fastagg._labels.classes import MOST_CLASSES, is_auto
from fastagg._labels.label import BAG_LABEL, Label
from fastagg._labels.noise import Noise
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.names import find_column
from fastagg._utils.types import BoolArray, FloatArray
from fastagg._utils.validation import as_real
from fastagg._workflows.classes import (
    GAPS,
    are_words,
    class_keys,
    class_places,
    found_classes,
    listed_classes,
)
from fastagg._workflows.specs import Labels

_MOST_VALUES = MOST_CLASSES
_LARGEST = np.finfo(np.float64).max


@dataclass
class LabelTally:
    values: set[Any] = field(default_factory=set)
    """Some of the distinct values: all of them, if there are few."""
    n_missing: int = 0
    first_missing: str = ""
    positives: set[str] = field(default_factory=set)
    """The positive values that some row has."""
    extremes: Extremes = field(default_factory=Extremes)
    written_gap: str = ""
    """A word that was taken for a gap among classes, though it may be one of them."""

    def add(self, other: Self) -> None:
        if len(self.values) <= _MOST_VALUES:
            self.values |= other.values
        self.n_missing += other.n_missing
        self.first_missing = self.first_missing or other.first_missing
        self.positives |= other.positives
        self.extremes.add(other.extremes)
        self.written_gap = self.written_gap or other.written_gap


@dataclass(frozen=True)
class LabelReader(Label):
    """A label, and how to read it from a table's column."""

    finds_classes: bool = False

    @property
    def is_private(self) -> bool:
        """Then each label is read from its own cell alone, and no valid one can stop the job."""
        return self.noise is not None

    @classmethod
    def of(
        cls,
        name: str,
        columns: list[str],
        positive: object,
        missing: object,
        classes: object = None,
        noise: Noise | None = None,
    ) -> "LabelReader":
        if classes is not None and positive is not None:
            raise InputError("a label has `classes` or a `positive` value. Leave one of them out.")
        private = noise is not None
        finds = is_auto(classes, private)
        names = () if finds or classes is None else listed_classes(classes)
        if classes is not None and missing not in ("error", "drop"):
            if (key := class_keys([missing])[0]) not in class_keys(names):
                raise InputError(
                    f"`missing_labels` is {quoted(missing)}. Give error, drop or one of the "
                    "`classes`, which must then be listed."
                )
            missing = class_keys(names).index(key)
        if isinstance(missing, str) and missing not in ("error", "drop"):
            try:
                missing = float(missing)
            except ValueError:
                raise InputError(
                    f"`missing_labels` is {quoted(missing)}. Give error, drop or a number."
                ) from None
        if missing == "drop" and private:
            raise InputError(
                "under privacy, dropping rows without a label would show which they are. "
                f"Give them a value with `missing_labels={'CLASS' if names else 'NUMBER'}`."
            )
        policy = missing if isinstance(missing, str) else as_real(missing, "missing_labels")
        given = positive if isinstance(positive, list | tuple | set) else [positive]
        if not given:
            raise InputError("`positive` names no value. Give the label that counts as 1.")
        texts = (normalize("NFC", str(each).strip()) for each in given if each is not None)
        spelt = tuple(sorted(set(texts)))
        column = find_column(name, columns, "`label`")
        noise = noise and replace(noise, n_classes=len(names))
        return cls(column, spelt, policy, classes=names, noise=noise, finds_classes=finds)

    @property
    def drops(self) -> bool:
        return self.missing == "drop"

    def tally(self, batch: Batch) -> tuple[LabelTally, BoolArray]:
        """What the batch's labels are like, and which of its rows have none."""
        column = self._column(batch)
        sample = column.take(np.arange(0, len(column), len(column) // 1000 + 1))
        gaps, distinct = cells.flags(column.is_null()), pc.unique(sample.drop_null())
        if len(distinct) <= _MOST_VALUES:
            distinct = pc.unique(column.drop_null())
        tally = LabelTally(set(distinct[: _MOST_VALUES + 1].to_pylist()), int(gaps.sum()))
        if tally.n_missing and self.missing == "error":
            tally.first_missing = batch.where(int(gaps.argmax()))
            if cells.is_text(column.type):
                tally.written_gap = cells.texts(batch.table, self.name)[gaps.argmax()].as_py()
        if not (self.is_private or self.positive or self.classes or cells.is_text(column.type)):
            tally.extremes = Extremes.of(cells.floats(column))
        tally.positives = {each for each in self.positive if self._equals(column, each).true_count}
        return tally, gaps

    def settled(self, tally: LabelTally) -> "LabelReader":
        """The reader for labels like these. Under privacy only the owner's word sets the kind."""
        name, private = quoted(self.name), self.is_private
        values = sorted(tally.values, key=lambda value: (isinstance(value, str), value))
        self._require_filled(tally)
        tally.extremes.require_no_code(self.name)
        if self.classes:
            return self
        is_unnamed = not self.positive and not private and isinstance(self.missing, str)
        if self.finds_classes or (is_unnamed and len(values) > 2 and are_words(values)):
            if len(values) > MOST_CLASSES:
                raise InputError(
                    f"label column {name} has more than {MOST_CLASSES} values, which is the most "
                    "that can be classes. Check that it is the label, or merge the rare ones."
                )
            classes = found_classes(values)
            folded = [each.casefold() for each in classes]
            if twins := [each for each in classes if folded.count(each.casefold()) > 1]:
                warn(
                    "similar-values",
                    f"{listed(twins)} in {name} differ only in case, and count as different "
                    "classes. If they are one, spell them alike.",
                )
            return replace(self, classes=classes, finds_classes=False)
        shown = listed(f"{value:g}" if isinstance(value, float) else value for value in values)
        positive = self.positive
        if unmatched := [each for each in positive if each not in tally.positives]:
            problem = (
                f"`positive` {listed(unmatched)} matches no row of {name}. Choose from {shown}."
            )
            if not private:
                raise InputError(problem)
            warn(
                "positive-unmatched",
                f"{problem} The release is made all the same, since a failure would tell.",
            )
        if not positive and any(isinstance(value, str) for value in values):
            if private or len(values) != 2 or len(_folded(pa.array(map(str, values))).unique()) < 2:
                raise InputError(
                    f"label column {name} holds text: {shown}. "
                    "Name the value that counts as 1 with `positive=`, or list the `classes=`."
                )
            positive = (values[1],)
            warn(
                "positive-guessed",
                f"{listed(positive)} counts as 1 in {name}. `positive=` overrides this.",
            )
        if positive:
            return replace(self, positive=positive, values=(0.0, 1.0))
        pair = tuple(values) if len(values) == 2 and not private else ()
        if pair and tally.n_missing and not isinstance(self.missing, str):
            pair = pair if pair[0] <= self.missing <= pair[1] else ()
        return replace(self, values=pair)

    def require_readable(self, tally: LabelTally) -> None:
        """What `settled` will ask of these rows, whichever others join them."""
        self._require_filled(tally)
        has_text = any(isinstance(value, str) for value in tally.values)
        is_told = self.positive or self.finds_classes
        if has_text and not is_told and not all(are_words([each]) for each in tally.values):
            self.settled(tally)

    def _require_filled(self, tally: LabelTally) -> None:
        if tally.written_gap and not self.positive:
            raise InputError(
                f"label column {quoted(self.name)} has {quoted(tally.written_gap)} "
                f"{tally.first_missing}, which may be a class or a gap. If it is a class, list it "
                "with the others in `classes=`. If it is a gap, set `missing_labels=`."
            )
        if tally.n_missing and self.missing == "error":
            drop = "" if self.is_private else "Leave those rows out with `missing_labels=drop`. "
            filling = "CLASS" if self.classes else "NUMBER"
            raise InputError(
                f"label column {quoted(self.name)} is empty or NaN in "
                f"{counted(tally.n_missing, 'row')}, first {tally.first_missing}. {drop}Give them "
                f"a value with `missing_labels={filling}`."
            )

    def read(self, batch: Batch) -> FloatArray:
        """The labels, with NaN in rows that are to be dropped."""
        column = self._column(batch)
        if self.positive:
            column = reduce(pc.or_, (self._equals(column, each) for each in self.positive))
        if not isinstance(self.missing, str):
            column = column.cast(pa.float64()).fill_null(self.missing)
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.clip(values, -_LARGEST, _LARGEST) if self.is_private else values

    def _column(self, batch: Batch) -> pa.Array:
        """The label as float64 if it holds numbers or booleans, else as text. A gap is null."""
        if self.classes:
            return class_places(batch, self.name, self.classes)
        if self.finds_classes:
            return cells.without_missing(cells.keys(batch.table, self.name), ("", *GAPS))
        field = batch.table.field(self.name)
        kind = cells.value_type(field)
        named = self.positive and cells.mark(field) == cells.MOSTLY_NUMBERS
        if (cells.is_numeric(field.with_type(kind)) or pa.types.is_boolean(kind)) and not named:
            table = batch.table.select([self.name]).cast(pa.schema([field.with_type(kind)]))
            values = cells.numbers(batch._replace(table=table), self.name, not self.is_private)
            return pa.array(values, mask=gaps if (gaps := np.isnan(values)).any() else None)
        text = cells.spellings(batch.table, self.name).dictionary_decode()
        if self.is_private and not self.positive:
            return self._as_numbers(cells.without_missing(text), batch)
        if not self.positive and (numbers := _all_numbers(text)) is not None:
            return numbers
        return cells.without_missing(text, GAPS)

    def _as_numbers(self, text: pa.Array, batch: Batch) -> pa.Array:
        for cell in open_ended(text):
            raise cells.open_ended_error(self.name, cell)
        values = _numbers_in(undecorated(text)[0])
        if (stray := cells.flags(pc.and_(values.is_null(), text.is_valid()))).any():
            raise InputError(
                f"label column {quoted(self.name)} holds text: {quoted(text[stray.argmax()])} "
                f"{batch.where(stray.argmax())}. Correct that cell, or name the value that counts "
                "as 1 with `positive=`, or list the `classes=`."
            )
        return values

    def _equals(self, column: pa.Array, positive: str) -> pa.Array:
        wanted = _folded(pa.array([positive], pa.large_string()))
        number = _numbers_in(undecorated(wanted)[0])[0]  # A CSV reader takes $5 for 5.
        if not cells.is_text(column.type):
            return pc.equal(column, number if number.is_valid else np.nan)
        encoded = column.dictionary_encode()
        values = _folded(encoded.dictionary)
        is_equal = pc.equal(values, wanted[0])
        if self.is_private and not re.fullmatch(r"0\d+", positive):
            # Among numbers 1.0 is 1, and among codes 01 is not. Here each cell decides.
            is_same = pc.and_not(pc.equal(_numbers_in(values), number), matches(values, r"0\d+"))
            is_equal = pc.or_(is_equal, is_same.fill_null(False))
        return is_equal.take(encoded.indices)


@dataclass(frozen=True)
class LabelColumns:
    """A table's labels, be there one or several. A row that any of them drops is dropped."""

    each: tuple[LabelReader, ...]

    @classmethod
    def of(
        cls, asked: Labels, columns: list[str], noises: Sequence[Noise | None] = ()
    ) -> "LabelColumns":
        given = zip_longest(
            asked.label,
            asked.of_each(asked.positive, "positive"),
            asked.of_each(asked.missing_labels, "missing_labels", "error"),
            asked.of_each(asked.classes, "classes"),
            noises,
        )
        return cls.named([LabelReader.of(name, columns, *rest) for name, *rest in given])

    @classmethod
    def named(cls, readers: Sequence[LabelReader]) -> "LabelColumns":
        """Give each released column a name of its own, if there are several labels."""
        if len(readers) > 1:
            readers = [replace(each, stem=f"{BAG_LABEL}_{each.name}") for each in readers]
        added = [column for each in readers for column in each.columns]
        for name in (name for name in added if added.count(name) > 1):
            raise InputError(
                f"two labels would go out as {quoted(name)}. Give each `label` once, or rename one."
            )
        return cls(tuple(readers))

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.each]

    @property
    def added(self) -> list[str]:
        """The columns of bag labels."""
        return [column for each in self.each for column in each.columns]

    @property
    def drops(self) -> bool:
        return any(each.drops for each in self.each)

    def tally(self, batch: Batch) -> tuple[list[LabelTally], BoolArray]:
        """What each label is like in the batch, and which of its rows are dropped."""
        tallies, dropped = [], np.zeros(len(batch.table), np.bool_)
        for reader in self.each:
            tally, gaps = reader.tally(batch)
            tallies.append(tally)
            dropped |= gaps & reader.drops
        return tallies, dropped

    def settled(self, tallies: Sequence[LabelTally]) -> "LabelColumns":
        return self.named([each.settled(its) for each, its in zip(self.each, tallies, strict=True)])

    def read(self, batch: Batch) -> list[FloatArray]:
        """Each label's values, with NaN in rows that are to be dropped."""
        values = [each.read(batch) for each in self.each]
        return [*np.where(np.isnan(values).any(axis=0), np.nan, values)] if values[1:] else values

    def read_whole(self, batch: Batch) -> tuple["LabelColumns", list[FloatArray]]:
        """`settled` and `read`, for a table that is one batch."""
        settled = self.settled(self.tally(batch)[0])
        return settled, settled.read(batch)


def _folded(text: pa.Array) -> pa.Array:
    """In lower case, and without a final full stop."""
    return pc.replace_substring_regex(pc.utf8_lower(text), r"(.)\s*\.$", r"\1")


def _numbers_in(text: pa.Array) -> pa.Array:
    """The cells as float64, with true as 1 and false as 0, and null for other text."""
    return PROGRAMS.values(with_truth_as_digits(text))


def _all_numbers(text: pa.Array) -> pa.Array | None:
    """Labels that are numbers stored as text, as numbers; None if some are other text or codes."""
    filled = cells.without_missing(text)
    if filled.null_count > cells.without_missing(text, ("", "na", "nan", "n/a", "null")).null_count:
        return None
    found = Numerals.of_plain(filled) or Numerals.of(filled)
    if found.obstacle or not found.filled:
        return None
    values = Notation(".").values(undecorated(filled)[0])
    return None if pc.any(pc.is_inf(values)).as_py() else values
