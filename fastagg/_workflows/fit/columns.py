"""The columns of a released table that say what it is fitted to or scored on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bags import Bags
from fastagg._columns import cells
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import row_hashes
from fastagg._io.write import typed
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import BAG, BAG_LABEL, Label
from fastagg._models.problem import Provenance
from fastagg._models.target import Target
from fastagg._utils.errors import InputError, counted, listed, quoted
from fastagg._utils.names import columns_among, find_column
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.bag_columns import (
    bag_labels,
    exposure_column,
    read_exposure,
)
from fastagg._workflows.fit.releases import Stated

_UNKNOWN = Provenance("llp")


@dataclass(frozen=True)
class ReleasedColumns:
    """The columns of bag ids and bag labels, and the two labels that count as 0 and 1."""

    bag: str
    label: str
    limits: tuple[float, float] = (0.0, 1.0)
    exposure: str | None = None
    described: Label | None = None
    """What the manifest says of the label. For classes, `label` is the first of its columns."""
    provenance: Provenance = _UNKNOWN
    min_size: int = 1
    """What the manifest promises of each bag, if rows are missing."""

    @classmethod
    def of(
        cls,
        columns: list[str],
        bag: str | None,
        label: str | None,
        stated: Stated | None = None,
    ) -> "ReleasedColumns":
        if stated is None and bag is None and not columns_among([BAG], columns):
            raise InputError(
                f"the table is not a release: it has no manifest and no column {quoted(BAG)}. Make "
                "a release first, or for bags made elsewhere name their columns with `bag=` and "
                "`label=`."
            )
        bag = find_column(bag or BAG, columns, "the bag ids (`bag=`)")
        described = None if stated is None else _chosen(stated.labels, label, columns)
        if described is None or (described.columns == [BAG_LABEL] and label in columns):
            found = [find_column(label or BAG_LABEL, columns, "the bag labels (`label=`)")]
        else:
            found = [find_column(name, columns, "the bag labels") for name in described.columns]
        if stated is None or described is None:
            return cls(bag, found[0])
        return cls(bag, found[0], described=described, provenance=stated.provenance(described))

    @property
    def labels(self) -> list[str]:
        described = self.described
        return described.columns if described is not None and described.classes else [self.label]

    @property
    def names(self) -> list[str]:
        return [self.bag, *self.labels] + ([] if self.exposure is None else [self.exposure])

    def exposed(
        self, name: str | None, columns: list[str], features: Any = ()
    ) -> "ReleasedColumns":
        return replace(self, exposure=exposure_column(name, columns, features, self.names))

    def exposures(self, batch: Batch) -> FloatArray | None:
        return None if self.exposure is None else read_exposure(batch, self.exposure)

    def require_filled(self, batch: Batch) -> None:
        ids = batch.table[self.bag]
        is_whole = pa.types.is_integer(ids.type)
        no_id = ids.is_null() if is_whole else pc.equal(cells.texts(batch.table, self.bag), "")
        for name, gaps, wanted in (
            *((n, np.isnan(cells.numbers(batch, n)), "its bag's label") for n in self.labels),
            (self.bag, cells.flags(no_id), "a bag"),
        ):
            if gaps.any():
                raise InputError(
                    f"column {quoted(name)} is empty {batch.where(gaps.argmax())}. "
                    f"Give every row {wanted}."
                )

    def read(self, table: pa.Table) -> tuple[Bags, FloatArray]:
        """The bags, under whole-number keys that are the same in any batch, and their labels."""
        place = table.column_names.index(self.bag)
        if cells.mark(table.field(place)) == cells.INTEGERS:
            table = table.set_column(place, self.bag, typed(table.select([place]))[0])
        bags, labels = bag_labels(table, self.bag, self.labels)
        if not pa.types.is_integer(table.field(place).type):
            keys = one_label_a_bag(row_hashes(table, [self.bag], {}).view(np.int64), bags)[0]
            bags = replace(bags, _keys=keys)
        return bags, (labels - self.limits[0]) / (self.limits[1] - self.limits[0])

    def target(self, table: pa.Table) -> Target:
        (bags, labels), unit = self.read(table), self.limits[1] - self.limits[0]
        self.require_whole(bags.sizes)
        return self.provenance.target(bags, labels, self.exposures(Batch(table)), unit)

    def require_whole(self, sizes: IndexArray) -> None:
        if sizes.min() < self.min_size:
            raise InputError(
                f"a bag has only {counted(int(sizes.min()), 'row')}, but the manifest says that "
                f"each has at least {self.min_size}. Its label is then not that of the rows that "
                "are left. Copy the release again, or leave out only whole bags."
            )


def _chosen(labels: list[Label], asked: str | None, columns: list[str]) -> Label:
    """The manifest's label that is asked for, by its own name or by its column's."""
    names = [label.name for label in labels]
    if asked is None and len(labels) > 1:
        raise InputError(f"the release has the labels {listed(names)}. Choose one with `label=`.")
    if asked is None or (labels[0].columns == [BAG_LABEL] and asked in columns):
        return labels[0]
    stems = [label.stem for label in labels]
    if asked not in names and asked in stems:
        return labels[stems.index(asked)]
    return labels[names.index(find_column(asked, names, "`label` among the release's labels"))]
