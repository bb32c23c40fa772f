"""The steps of every fit to a released table: a census, a shuffle by bag, and passes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, find_column, find_columns
from fastagg._files.manifest import Manifest, ManifestRecord
from fastagg._labels import BAG, BAG_LABEL, Label
from fastagg._models.block_passes import new_part
from fastagg._models.fit import Provenance, fit_parts, warn_about
from fastagg._models.model import Model
from fastagg._models.passes import Part
from fastagg._models.problem import Settings
from fastagg._tables.bag_columns import bag_labels, bag_parts
from fastagg._tables.census import Census, Roles
from fastagg._tables.executor import Executor, Routing
from fastagg._tables.labels import LabelReader
from fastagg._tables.options import ColumnOptions
from fastagg._utils.choices import MODES, traits
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.threads import available_cores
from fastagg._utils.validation import as_choice


@dataclass(frozen=True, kw_only=True)
class FitOptions(ColumnOptions):
    """
    Parameters
    ----------
    features : str or list of str, optional
        The columns to use. By default the manifest's, or all but ids.
    family : {"gaussian", "binomial", "poisson"}, optional
        By default "binomial" for a two-valued label and otherwise "gaussian".
    alpha : float
        The ridge penalty, on standardised numbers. Coefficients are in the columns' own units.
    bag : str, optional
        For a table made elsewhere, its column of bag ids.
    label : str, optional
        For a table made elsewhere, the column with each row's bag label.
    """

    loss: str = "auto"
    family: str | None = None
    alpha: float = 0.0
    intercept: bool = True
    weights: str = "equal"
    bag: str | None = None
    label: str | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settings(self.family or "gaussian")
        as_choice(self.mode or "llp", "mode", MODES)

    def settings(self, family: str) -> Settings:
        return Settings(self.loss, family, self.alpha, self.intercept, self.weights)


def fit_release(executor: Executor, stored: Manifest | None, options: FitOptions) -> Model:
    manifest = None if stored is None else ManifestRecord.of(stored, "the manifest")
    source, head = _provenance(manifest, options), executor.head()
    bag = find_column(options.bag or BAG, head.column_names, "the bag ids (`bag=`)")
    column = find_column(options.label or BAG_LABEL, head.column_names, "the bag labels (`label=`)")
    if manifest is not None and not options.features:
        find_columns(manifest.feature_kinds, head.column_names, "the manifest's features")
    roles = _roles(options.roles(head, unused=[bag, column], shuffled=False), manifest, bag)
    census = Census.total(executor.map(partial(_census, roles, bag, column)))
    if manifest is not None and census.n_rows != manifest.n_rows:
        warn(f"the release has {census.n_rows:,} rows, but its manifest says {manifest.n_rows:,}.")
    encoder = census.features.encoder(roles.chosen, options.dates).required()

    label = Label(column, values=(0.0, 1.0) if census.labels.values == {0, 1} else ())
    label = label if manifest is None else manifest.label.described()
    family, limits = label.family(options.family)
    if limits != (0, 1):
        warn(
            f"the label has two values, so the model predicts the chance of {limits[1]:g} as "
            f"against {limits[0]:g}. `family=gaussian` predicts the value itself."
        )

    capacity = executor.budget.rows(census.n_bytes / census.n_rows, encoder.row_width)
    n_parts, columns = -(-census.n_rows // capacity), [*encoder.kinds, bag, column]
    routing = Routing(
        partial(_select, columns), partial(bag_parts, bag, n_parts), n_parts, capacity
    )
    with executor.shuffle(routing) as partitions:
        parts = partitions.prepared(partial(_part, encoder, bag, column, limits))
        model = fit_parts(parts, options.settings(family), source, encoder.names, encoder.units)
    return warn_about(replace(model, _encoder=encoder))


def _provenance(manifest: ManifestRecord | None, options: FitOptions) -> Provenance:
    if manifest is None:
        if options.loss == "auto" and not (options.bag or options.label):
            raise InputError(
                "there is no manifest to say how the bags were made. Keep the manifest beside the "
                'release, or name the loss: "instance" for bags sorted on labels, otherwise "bag". '
                "For a file made elsewhere, name its columns with `bag=` and `label=`."
            )
        return Provenance(options.mode or "llp")
    mode, strategy = manifest.mode, manifest.strategy
    if options.mode not in (None, mode):
        raise InputError(f"the manifest says that the mode is {mode}. Leave `mode=` out.")
    from_labels = traits(strategy).sees_labels or manifest.saw_labels
    return Provenance(mode, strategy, from_labels, manifest.guarantee)


def _roles(roles: Roles, manifest: ManifestRecord | None, bag: str) -> Roles:
    """With the features that the manifest records, unless the user has chosen others."""
    candidates, chosen = roles.candidates, roles.chosen
    if manifest is not None:
        recorded = manifest.feature_kinds
        chosen = chosen or [name for name in candidates if name in recorded]
        candidates = {name: candidates[name] or recorded.get(name) for name in chosen}
    return Roles([*candidates, bag], candidates, chosen, [])


def _census(roles: Roles, bag: str, label: str, batch: Batch) -> Census:
    ids = batch.table[bag]
    no_id = (
        ids.is_null()
        if pa.types.is_integer(ids.type)
        else pc.equal(cells.texts(batch.table, bag), "")
    )
    for name, gaps, wanted in (
        (label, np.isnan(cells.numbers(batch, label)), "its bag's label"),
        (bag, cells.flags(no_id), "a bag"),
    ):
        if gaps.any():
            raise InputError(
                f"column {quoted(name)} is empty {batch.where(gaps.argmax())}. "
                f"Give every row {wanted}."
            )
    return Census.of(roles, LabelReader(label), batch)


def _select(columns: list[str], batch: Batch) -> pa.Table:
    return batch.table.select(columns)


def _part(
    encoder: Encoder, bag: str, label: str, limits: tuple[float, float], table: pa.Table
) -> Part:
    bags, labels = bag_labels(table, bag, label)
    labels = (labels - limits[0]) / (limits[1] - limits[0])
    return new_part(encoder.matrix(Batch(table)), bags, labels, available_cores())
