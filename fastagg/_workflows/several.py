"""Several label columns of one table: each one's options, and one reader for them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastagg._columns.frames import Batch, find_column
from fastagg._labels.label import BAG_LABEL
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import FloatArray
from fastagg._workflows.labels import LabelReader, LabelTally


def for_each_label(
    value: Any, labels: Sequence[str], option: str, default: Any = None
) -> list[Any]:
    """An option's value for each label: one for all, or a mapping by their names."""
    if not isinstance(value, Mapping):
        return [value] * len(labels)
    names = [str(label) for label in labels]
    given = {find_column(key, names, f"`{option}` among the labels"): value[key] for key in value}
    return [given.get(name, default) for name in names]


@dataclass(frozen=True)
class SeveralReader(LabelReader):
    """It reads as its first label does, but a row is dropped if any of `readers` drops it."""

    readers: tuple[LabelReader, ...] = ()

    @classmethod
    def joining(cls, readers: Sequence[LabelReader]) -> LabelReader:
        if len(readers) == 1:
            return readers[0]
        readers = tuple(replace(each, stem=f"{BAG_LABEL}_{each.name}") for each in readers)
        columns = [column for each in readers for column in each.columns]
        for name in (name for name in columns if columns.count(name) > 1):
            raise InputError(
                f"two labels would go out as {quoted(name)}. Give each `label` once, or rename one."
            )
        return cls(**vars(readers[0]), readers=readers)

    @property
    def each(self) -> tuple[LabelReader, ...]:
        return self.readers

    @property
    def drops(self) -> bool:
        return any(each.drops for each in self.readers)

    def tally(self, batch: Batch) -> tuple[LabelTally, np.typing.NDArray[np.bool_]]:
        tallies, dropped = [], np.zeros(len(batch.table), np.bool_)
        for reader in self.readers:
            tally, gaps = reader.tally(batch)
            tallies.append(tally)
            dropped |= gaps & reader.drops
        return LabelTally(n_missing=int(dropped.sum()), each=tallies), dropped

    def settled(self, tally: LabelTally) -> LabelReader:
        pairs = zip(self.readers, tally.each, strict=True)
        return self.joining([reader.settled(its) for reader, its in pairs])

    def read(self, batch: Batch) -> FloatArray:
        return self.read_each(batch)[0]

    def read_each(self, batch: Batch) -> list[FloatArray]:
        truths = [reader.read(batch) for reader in self.readers]
        return [*np.where(np.isnan(truths).any(axis=0), np.nan, truths)]
