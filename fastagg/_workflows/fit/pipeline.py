"""The steps of every fit to a released table: a census, a shuffle by bag, and passes."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bags import Bags
from fastagg._bags.orders import inverse
from fastagg._columns import cells
from fastagg._columns.encoder import Encoder, category_places, raw_matrix
from fastagg._columns.frames import Batch, find_column, find_columns, take
from fastagg._columns.hashing import row_hashes
from fastagg._io.manifest import Manifest, ManifestRecord
from fastagg._io.write import typed
from fastagg._labels.label import BAG, BAG_LABEL, Label, is_bag_label
from fastagg._labels.release import one_label_a_bag
from fastagg._models.block_passes import new_part
from fastagg._models.centroids import condensed, needs_only_centroids
from fastagg._models.exposure import implied_family
from fastagg._models.linear import fit_parts
from fastagg._models.passes import Part
from fastagg._models.pooling import weighed, weighed_bags, with_noise
from fastagg._models.problem import Provenance, Settings
from fastagg._models.shared_budget import SharedProvenance
from fastagg._models.trees.learner import TreeInputs, fit_trees
from fastagg._utils.choices import MODES, traits
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.options import SeededOptions
from fastagg._utils.threads import available_cores
from fastagg._utils.types import FloatArray, Progress
from fastagg._utils.validation import as_choice
from fastagg._workflows.bag_columns import (
    BagSource,
    bag_labels,
    bag_parts,
    exposure_column,
    read_exposure,
    sorted_range,
)
from fastagg._workflows.census import Census, Roles
from fastagg._workflows.executors.local import Executor, Routing
from fastagg._workflows.fit.arrays import warn_about
from fastagg._workflows.fit.one_pass import in_one_pass
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.model import Model
from fastagg._workflows.specs import ColumnOptions
from fastagg._workflows.totals.options import TotalsOptions


@dataclass(frozen=True, kw_only=True)
class FitOptions(TotalsOptions, ColumnOptions, SeededOptions):
    """
    Parameters
    ----------
    features : str or list of str, optional
        The columns to use. By default the manifest's, or all but ids.
    family : {"gaussian", "binomial", "poisson"}, optional
        By default "binomial" for a two-valued label and otherwise "gaussian".
    exposure : str, optional
        For counts, the column of each row's time at risk. By default the manifest's.
    alpha : float or "auto"
        The ridge penalty, on standardised numbers. "auto" chooses it on held-out bags.
    weights : {"equal", "size"}
        Whether bags count alike, or by their rows. With `totals` the default is "size".
    bag : str, optional
        For a table made elsewhere, its column of bag ids.
    label : str, optional
        Which of a release's several labels to fit. For a table made elsewhere, the column with
        each row's bag label.
    """

    loss: str = "auto"
    family: str | None = None
    exposure: str | None = None
    alpha: float | str = 0.0
    intercept: bool = True
    weights: str | None = None
    bag: str | None = None
    label: str | None = None
    mode: str | None = None
    learner: str = "linear"
    params: Mapping[str, Any] | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settings(self.family or "gaussian")
        as_choice(self.mode or "llp", "mode", MODES)

    def settings(self, family: str) -> Settings:
        return Settings(
            self.loss,
            family,
            self.alpha,
            self.intercept,
            self.weights or "equal",
            self.learner,
            self.params,
        )


class Pooled(dict[str, Any]):
    """One manifest that stands for several releases."""

    each: list[ManifestRecord]


@dataclass(frozen=True)
class ReleasedColumns:
    """The columns of bag ids and bag labels, and the two labels that count as 0 and 1."""

    bag: str
    label: str
    limits: tuple[float, float] = (0.0, 1.0)
    exposure: str | None = None
    described: Label | None = None
    """What the manifest says of the label. For classes, `label` is the first of its columns."""
    pooled: tuple[Provenance, ...] = ()

    @classmethod
    def of(
        cls,
        columns: list[str],
        bag: str | None,
        label: str | None,
        manifest: ManifestRecord | None = None,
    ) -> "ReleasedColumns":
        bag = find_column(bag or BAG, columns, "the bag ids (`bag=`)")
        described = None if manifest is None else _chosen(manifest, label, columns)
        if described is None or (described.columns == [BAG_LABEL] and label in columns):
            found = [find_column(label or BAG_LABEL, columns, "the bag labels (`label=`)")]
        else:
            found = [find_column(name, columns, "the bag labels") for name in described.columns]
        return cls(bag, found[0], described=described)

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
        if self.pooled:
            bags = with_noise(bags, self.pooled, self.limits[1] - self.limits[0])
        return bags, (labels - self.limits[0]) / (self.limits[1] - self.limits[0])


def _chosen(manifest: ManifestRecord, asked: str | None, columns: list[str]) -> Label:
    """The manifest's label that is asked for, by its own name or by its column's."""
    labels = manifest.described
    names = [label.name for label in labels]
    if asked is None and len(labels) > 1:
        raise InputError(f"the release has the labels {listed(names)}. Choose one with `label=`.")
    if asked is None or (labels[0].columns == [BAG_LABEL] and asked in columns):
        return labels[0]
    stems = [label.stem for label in labels]
    if asked not in names and asked in stems:
        return labels[stems.index(asked)]
    return labels[names.index(find_column(asked, names, "`label` among the release's labels"))]


def fit_release(executor: Executor, stored: Manifest | None, options: FitOptions) -> Model:
    manifest = None if stored is None else ManifestRecord.of(stored, "the manifest")
    provenance, head = provenance_of(manifest, options), executor.head()
    columns = ReleasedColumns.of(head.column_names, options.bag, options.label, manifest)
    provenance = of_label(provenance, manifest, columns.described)
    if isinstance(stored, Pooled):
        each = [of_label(provenance_of(m, options), m, columns.described) for m in stored.each]
        if len({(night.privacy, night.noises_rows) for night in each}) > 1:
            provenance, columns = (
                replace(provenance, pooled=(*each,)),
                replace(columns, pooled=(*each,)),
            )
    exposure = options.exposure
    if exposure is None and manifest is not None:
        is_count = (columns.described or Label("")).kind != "classes"
        is_count = is_count and options.family in (None, "poisson")
        exposure = manifest.exposure if is_count or not manifest.labels else None
    columns = columns.exposed(exposure, head.column_names, options.features)
    asked = implied_family(options.family, exposure is not None)
    if manifest is not None and not options.features:
        find_columns(manifest.feature_kinds, head.column_names, "the manifest's features")
    others = filter(is_bag_label, head.column_names) if manifest is None else manifest.added
    roles = _roles(
        options.roles(head, unused=[*columns.names, *others], shuffled=False), manifest, columns.bag
    )
    census_of, features = partial(_census, roles, columns), list(roles.candidates)
    is_simple = _is_least_squares(columns, asked, provenance, options)
    is_simple = is_simple and set(roles.candidates.values()) == {"number"}
    with (
        in_one_pass(executor, census_of, features, columns) if is_simple else nullcontext() as read
    ):
        census = read.census if read else Census.total(executor.map(census_of))
        if manifest is not None and (n_rows := census.n_rows) != manifest.n_rows:
            warn(
                "row-count",
                f"the release has {n_rows:,} rows, but its manifest says {manifest.n_rows:,}.",
            )
        encoder = census.features.encoder(roles.chosen, options.dates).required()
        label = Label(columns.label, values=(0.0, 1.0) if census.labels.values == {0, 1} else ())
        label = columns.described or label
        family, limits = label.family(asked)
        if limits != (0, 1):
            warn(
                "two-values",
                f"the label has two values, so the model predicts the chance of {limits[1]:g} as "
                f"against {limits[0]:g}. `family=gaussian` predicts the value itself.",
            )
        columns, settings = replace(columns, limits=limits), options.settings(family)
        if read and encoder.names == features:
            model = fit_parts(read.parts, settings, provenance, encoder.names, encoder.units)
        else:
            model = fit_rows(executor, census, encoder, columns, settings, provenance, options)
    if manifest is not None:  # Rows to be predicted will be written as the release's input was.
        encoder = encoder.spelt_as(manifest.spellings or {})
    chosen = None if manifest is None or columns.label not in label.columns else label.name
    return warn_about(replace(model, label=chosen, _encoder=encoder))


def _is_least_squares(
    columns: ReleasedColumns, asked: str | None, provenance: Provenance, options: FitOptions
) -> bool:
    """Whether the manifest shows, before any row is read, that centroids are all that it takes."""
    if columns.described is None or columns.exposure is not None or options.learner != "linear":
        return False
    return needs_only_centroids(options.settings(columns.described.family(asked)[0]), provenance)


def fit_rows(
    executor: Executor,
    census: Census,
    encoder: Encoder,
    columns: BagSource,
    settings: Settings,
    provenance: Provenance,
    options: FitOptions,
) -> Model:
    """The shuffle and the passes, once a census has settled the features."""
    capacity = executor.memory.rows(census.row_bytes(census.column_bytes), encoder.row_width)
    n_parts, used = (
        -(-census.n_rows // capacity),
        partial(_select, [*encoder.kinds, *columns.names]),
    )
    routing = Routing(used, partial(bag_parts, columns.bag, n_parts), n_parts, capacity)
    if options.learner == "trees":
        table = _gathered(executor, routing)
        X, names = raw_matrix(encoder, Batch(table), {}), list(encoder.kinds)
        inputs = TreeInputs(
            X,
            names,
            category_places(encoder),
            encoder.matrix(Batch(table)),
            encoder.units,
            columns.exposures(Batch(table)),
        )
        bags, labels = columns.read(table)
        if provenance.pooled:
            part = _part(encoder, columns, table)
            bags = weighed_bags(part, bags, provenance.settled(settings), provenance, encoder.units)
        release = provenance.release(bags, labels)
        del table
        model = fit_trees(inputs, release, settings, provenance, options.rng, options.progress)
    else:
        routing = routing._replace(fits=n_parts == 1, sorted_by=census.bag_range and columns.bag)
        prepare = _centroids if needs_only_centroids(settings, provenance) else _part
        with executor.shuffle(routing) as partitions:
            parts = partitions.prepared(partial(prepare, encoder, columns))
            parts = weighed(parts, settings, provenance, encoder.units)
            model = fit_parts(parts, settings, provenance, encoder.names, encoder.units)
    return replace(model, uses_exposure=columns.exposure is not None, exposure=columns.exposure)


def _gathered(executor: Executor, routing: Routing) -> pa.Table:
    """The rows of the first part: all of them if they fit, and else a random share of the bags."""
    if routing.n_parts > 1:
        warn(
            "sampled-bags",
            f"trees need their rows in memory, so they are fitted on one in {routing.n_parts:,} of "
            "the bags. To use more, raise `memory_limit`.",
        )
    found = executor.map(partial(_first_part, routing), routing.capacity)
    return pa.concat_tables(found, promote_options="permissive")


def _first_part(routing: Routing, batch: Batch) -> pa.Table:
    table = routing.rows(batch)
    return table if routing.n_parts == 1 else take(table, np.flatnonzero(routing.parts(table) == 0))


def provenance_of(manifest: ManifestRecord | None, options: FitOptions) -> Provenance:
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
    noises_rows = manifest.privacy is not None and manifest.privacy.added_to == "row"
    return Provenance(mode, strategy, from_labels, manifest.guarantee, noises_rows)


def of_label(
    provenance: Provenance, manifest: ManifestRecord | None, label: Label | None
) -> Provenance:
    """With what depends on which of the manifest's labels is meant."""
    if manifest is None or label is None:
        return provenance
    provenance = replace(
        provenance, privacy=manifest.guarantee_for(label), classes=label.classes or None
    )
    return SharedProvenance(**vars(provenance), n_labels=len(manifest.described))


def _roles(roles: Roles, manifest: ManifestRecord | None, bag: str) -> Roles:
    """With the features that the manifest records, unless the user has chosen others."""
    candidates, chosen = roles.candidates, roles.chosen
    if manifest is not None:
        recorded = manifest.feature_kinds
        chosen = chosen or [name for name in candidates if name in recorded]
        candidates = {name: candidates[name] or recorded.get(name) for name in chosen}
    return Roles([*candidates, bag], candidates, chosen, [])


def _census(roles: Roles, columns: ReleasedColumns, batch: Batch) -> Census:
    columns.require_filled(batch)
    columns.exposures(batch)
    census = Census.of(roles, LabelReader(columns.label), batch)
    return replace(census, bag_range=sorted_range(batch.table, columns.bag))


def _select(columns: list[str], batch: Batch) -> pa.Table:
    return batch.table.select(columns)


def _part(encoder: Encoder, columns: BagSource, table: pa.Table) -> Part:
    (bags, labels), exposure, places = columns.read(table), columns.exposures(Batch(table)), None
    if encoder.uses_codes:  # Its part wants the rows by bag, and would otherwise copy them.
        order = bags._order
        bags, places = bags._of_rows(order)[0], inverse(order)
        exposure = None if exposure is None else exposure[order]
    X = encoder.matrix(Batch(table), places=places)
    return new_part(X, bags, labels, available_cores(), exposure)


def _centroids(encoder: Encoder, columns: BagSource, table: pa.Table) -> Part:
    return condensed(_part(encoder, columns, table))
