"""The steps of every fit to a released table: a census, a shuffle by bag, and passes."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._bags.orders import inverse
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, take
from fastagg._columns.raw import category_places, raw_matrix
from fastagg._labels.label import Label, is_bag_label
from fastagg._models.block_passes import new_part
from fastagg._models.centroids import condensed, needs_only_centroids
from fastagg._models.exposure import implied_family
from fastagg._models.linear import fit_parts
from fastagg._models.passes import Part, Parts
from fastagg._models.pooling import weighed, weighed_for_trees
from fastagg._models.predictor import Predictor
from fastagg._models.problem import NeedsRows, Provenance, Settings
from fastagg._models.trees.learner import TreeInputs, fit_trees
from fastagg._utils.errors import InputError, warn
from fastagg._utils.names import find_columns
from fastagg._utils.options import Running
from fastagg._utils.threads import available_cores
from fastagg._utils.thresholds import thresholds
from fastagg._workflows.bag_columns import (
    BagSource,
    bag_parts,
    sorted_range,
)
from fastagg._workflows.census import Census, Roles
from fastagg._workflows.executors.local import Executor, Routing, Runner
from fastagg._workflows.fit.columns import ReleasedColumns
from fastagg._workflows.fit.one_pass import in_one_pass
from fastagg._workflows.fit.overlap import with_honest_errors
from fastagg._workflows.fit.releases import Stated
from fastagg._workflows.labels import LabelColumns, LabelReader
from fastagg._workflows.model import Model
from fastagg._workflows.specs import Columns, FitSpec, Fitting


def settings_of(asked: Fitting, family: str) -> Settings:
    return Settings(
        asked.loss,
        family,
        asked.alpha,
        asked.intercept,
        asked.weights,
        asked.learner,
        asked.params,
        asked.power,
    )


def fit_release(executor: Executor, stated: Stated | None, spec: FitSpec) -> Model:
    head, fitting = executor.head(), spec.fitting
    _require_known(stated, spec)
    columns = ReleasedColumns.of(head.column_names, spec.bag, spec.label, stated)
    exposure = fitting.exposure
    if stated is None or (described := columns.described) is None:
        columns = replace(columns, provenance=Provenance(spec.mode or "llp"))
    else:
        takes_exposure = not described.classes and fitting.family in (None, "poisson", "tweedie")
        if exposure is None and (takes_exposure or not stated.labels[1:]):
            exposure = stated.exposure
    provenance = columns.provenance
    columns = columns.exposed(exposure, head.column_names, spec.columns.features)
    asked = implied_family(fitting.family, exposure is not None)
    roles = _roles(spec.columns, head, columns, stated)
    census_of, features = partial(_census, roles, columns), list(roles.candidates)
    is_simple = _is_least_squares(columns, asked, provenance, fitting)
    is_simple = is_simple and set(roles.candidates.values()) == {"number"}
    with (
        in_one_pass(executor, census_of, features, columns) if is_simple else nullcontext() as read
    ):
        census = read.census if read else Census.total(executor.map(census_of))
        if stated is not None and (n_rows := census.n_rows) != stated.n_rows:
            read, columns = None, replace(columns, min_size=stated.min_size)
            warn(
                "row-count",
                f"the release has {n_rows:,} rows, but its manifest says {stated.n_rows:,}.",
            )
        encoder = census.features.encoder(roles.chosen, spec.columns.dates).required()
        label = Label(columns.label, values=(0.0, 1.0) if census.labels[0].values == {0, 1} else ())
        label = columns.described or label
        family, limits = label.family(asked)
        if limits != (0, 1):
            warn(
                "two-values",
                f"the label has two values, so the model predicts the chance of {limits[1]:g} as "
                f"against {limits[0]:g}. With no `family` it predicts the value itself.",
            )
        columns, settings = replace(columns, limits=limits), settings_of(fitting, family)
        model, has_tried = None, bool(read) and encoder.names == features
        if read and has_tried:
            with suppress(NeedsRows):
                model = _linear(read.parts, encoder, settings, provenance)
    if model is None:
        given = executor, census, encoder, columns, settings, provenance, spec.running
        model = fit_rows(*given, keeps_rows=has_tried)
    if stated is not None and model.learner == "linear" and model._doubt is None:
        model = with_honest_errors(model, executor, stated, encoder.kinds)
    if stated is not None:  # Rows to be predicted will be written as the release's input was.
        encoder = encoder.spelt_as(stated.lead.spellings)
    chosen = None if stated is None or columns.label not in label.columns else label.name
    return Model._of(model, label=chosen, _encoder=encoder)


def _is_least_squares(
    columns: ReleasedColumns, asked: str | None, provenance: Provenance, fitting: Fitting
) -> bool:
    """Whether the manifest shows, before any row is read, that centroids are all that it takes."""
    if columns.described is None or columns.exposure is not None or fitting.learner != "linear":
        return False
    return needs_only_centroids(
        settings_of(fitting, columns.described.family(asked)[0]), provenance
    )


def fit_rows(
    executor: Executor,
    census: Census,
    encoder: Encoder,
    columns: BagSource,
    settings: Settings,
    provenance: Provenance,
    running: Running,
    keeps_rows: bool = False,
) -> Predictor:
    """The shuffle and the passes, once a census has settled the features."""
    capacity = executor.memory.rows(census.row_bytes(census.column_bytes), encoder.row_width)
    fits, used = census.n_rows <= capacity, partial(_select, [*encoder.kinds, *columns.names])
    if encoder.vectors and settings.learner != "trees":
        capacity = min(capacity, 1 + thresholds().vector_part_cells // encoder.row_width)
    n_parts = -(-census.n_rows // capacity)
    routing = Routing(used, partial(bag_parts, columns.bag, n_parts), n_parts, capacity)
    if settings.learner == "trees":
        table = _gathered(executor, routing)
        X, names = raw_matrix(encoder, Batch(table), {}), encoder.raw_names
        # LightGBM reads an empty cell and an unknown level alike, so an export can match.
        for place, each in zip(category_places(encoder), encoder.categories, strict=True):
            if "" in each.levels:
                X[X[:, place] == each.levels.index(""), place] = np.nan
        linear, target = encoder.matrix(Batch(table)), columns.target(table)
        inputs = TreeInputs(X, names, category_places(encoder), linear, encoder.units)
        del table
        if provenance.pooled and settings.family == "gaussian":  # Other losses allow for noise.
            part = new_part(linear, target, available_cores())
            trust = weighed_for_trees(part, provenance.settled(settings), provenance, encoder.units)
            target = replace(target, trust=trust)
        model = fit_trees(inputs, target, settings, provenance, running.any_seed, running.progress)
    else:
        routing = routing._replace(fits=fits, sorted_by=census.bag_range and columns.bag)
        is_plain = needs_only_centroids(settings, provenance) and not keeps_rows
        try:
            with executor.shuffle(routing) as partitions:
                prepare = partial(_centroids if is_plain else _part, encoder, columns)
                if encoder.vectors and not is_plain and n_parts > 1:
                    parts = _made_anew(partitions.prepared(pa.table), prepare)
                else:
                    parts = partitions.prepared(prepare)
                model = _linear(parts, encoder, settings, provenance)
        except NeedsRows:
            return fit_rows(executor, census, encoder, columns, settings, provenance, running, True)
    return replace(model, uses_exposure=columns.exposure is not None, exposure=columns.exposure)


def _made_anew(tables: Runner[pa.Table], prepare: Callable[[pa.Table], Part]) -> Parts:
    """Parts that are encoded in each pass, so that vectors are never all held in float64."""
    return lambda task: tables(partial(_on_part, prepare, task))


def _on_part(
    prepare: Callable[[pa.Table], Part], task: Callable[[Part], Any], rows: pa.Table
) -> Any:
    return task(prepare(rows))


def _linear(
    parts: Parts, encoder: Encoder, settings: Settings, provenance: Provenance
) -> Predictor:
    parts = weighed(parts, settings, provenance, encoder.units)
    return fit_parts(parts, settings, provenance, encoder.names, encoder.units)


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


def _require_known(stated: Stated | None, spec: FitSpec) -> None:
    if stated is None and spec.fitting.loss == "auto" and not (spec.bag or spec.label):
        raise InputError(
            "there is no manifest to say how the bags were made. Keep the manifest beside the "
            'release, or name the loss: "instance" for bags sorted on labels, otherwise "bag". '
            "For a file made elsewhere, name its columns with `bag=` and `label=`."
        )
    if stated is not None and spec.mode not in (None, stated.lead.mode):
        raise InputError(
            f"the manifest says that the mode is {stated.lead.mode}. Leave `mode=` out."
        )


def _roles(
    asked: Columns, head: pa.Table, columns: ReleasedColumns, stated: Stated | None
) -> Roles:
    """The features are those that the manifest records, unless the user has chosen others."""
    if stated is not None and not asked.features:
        find_columns(stated.kinds, head.column_names, "the manifest's features")
    others = filter(is_bag_label, head.column_names) if stated is None else stated.added
    roles = Roles.of(asked, head, unused=[*columns.names, *others], shuffled=False)
    candidates, chosen = roles.candidates, roles.chosen
    if stated is not None:
        chosen = chosen or [name for name in candidates if name in stated.kinds]
        candidates = {name: candidates[name] or stated.kinds.get(name) for name in chosen}
    return Roles([*candidates, columns.bag], candidates, chosen, [])


def _census(roles: Roles, columns: ReleasedColumns, batch: Batch) -> Census:
    columns.require_filled(batch)
    columns.exposures(batch)
    census = Census.of(roles, LabelColumns((LabelReader(columns.label),)), batch)
    return replace(census, bag_range=sorted_range(batch.table, columns.bag))


def _select(columns: list[str], batch: Batch) -> pa.Table:
    return batch.table.select(columns)


def _part(encoder: Encoder, columns: BagSource, table: pa.Table) -> Part:
    target, places = columns.target(table), None
    if encoder.uses_codes:  # Its part wants the rows by bag, and would otherwise copy them.
        target, places = target.of_rows(target.bags._order), inverse(target.bags._order)
    return new_part(encoder.matrix(Batch(table), places=places), target, available_cores())


def _centroids(encoder: Encoder, columns: BagSource, table: pa.Table) -> Part:
    return condensed(_part(encoder, columns, table))
