"""Scoring a model on released tables."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastagg._bags import Bags
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._io.inputs import ReleaseInHand, each_release, opened_release
from fastagg._io.manifest import Manifest
from fastagg._labels.aggregation import one_label_a_bag
from fastagg._labels.label import BAG
from fastagg._models.score import Score, ScoredBags
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.names import columns_among
from fastagg._utils.types import FloatArray
from fastagg._workflows.executors.local import Executor, LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.columns import ReleasedColumns
from fastagg._workflows.fit.releases import Stated, require_alike
from fastagg._workflows.predict import TablePredictor
from fastagg._workflows.specs import ScoreSpec


def scored(predictor: TablePredictor, given: Any, spec: ScoreSpec) -> Score:
    """On the bags of one release, or of many together."""
    if not (releases := each_release(given)):
        raise InputError("there is no release to score. Give at least one.")
    plan, memory = predictor.read_plan(spec.reading), Memory.of(spec.running.memory_limit)
    found, seen = [], list[tuple[str, Manifest]]()
    for place, released in enumerate(releases, 1):
        if hasattr(released, "manifest") and not isinstance(released, ReleaseInHand):
            raise InputError(
                "a release on a cluster cannot be scored there. Save it, and pass its path."
            )
        with opened_release(released, plan, memory.cache, f"release {place}") as table:
            if table.manifest is not None:
                seen.append((table.name, table.manifest))
                require_alike(seen, "Score")
            elif spec.bag is None and not columns_among([BAG], table.columns):
                raise InputError(
                    f"{table.name} is not a release: it has no manifest and no column "
                    f"{quoted(BAG)}. Give a release, or for bags made elsewhere name their columns "
                    "with `bag=` and `label=`. For single rows, use predict."
                )
            stated = Stated.of(table.manifest) if table.manifest else None
            found.append(_scored_bags(predictor, LocalExecutor(table, memory), stated, spec))
    return predictor.model._scored(found)


def _scored_bags(
    predictor: TablePredictor, executor: Executor, stated: Stated | None, spec: ScoreSpec
) -> ScoredBags:
    """One pass, in which each batch adds up its rows' predictions by bag."""
    model, names, exposure = predictor.model, executor.head().column_names, spec.exposure
    label = model.label if spec.label is None and stated and stated.labels[1:] else spec.label
    columns = ReleasedColumns.of(names, spec.bag, label, stated)
    if (described := columns.described) is not None:
        columns = replace(columns, limits=described.family(model.family)[1])
        if model.label is not None and not columns_among([model.label], [described.name]):
            warn(
                "other-label",
                f"the model predicts {quoted(model.label)}, and this release is of "
                f"{quoted(described.name)}. Unless they are one label, the score means nothing.",
            )
    model._require_use_for(exposure)
    if model.uses_exposure:
        if exposure is None:
            exposure = (stated and stated.exposure) or model.exposure
        if exposure is None:
            raise InputError("the model gives rates, and labels are counts. Pass `exposure=`.")
        columns = columns.exposed(exposure, names)
    features = [
        name for name in names if name not in [*columns.names, *(stated.added if stated else ())]
    ]
    found = list(
        executor.map(partial(_bag_sums, predictor, predictor.encoder_for(features), columns), 2**20)
    )
    found = [each for each in found if len(each[0])]
    if not found:
        raise InputError("the release has no rows. Give one with at least one bag.")
    keys, sizes, sums, exposures, labels = map(np.concatenate, zip(*found, strict=True))
    pieces = Bags.from_ids(keys)
    labels, differing = one_label_a_bag(labels, pieces)
    if len(differing):
        raise InputError(f"a bag has more than one value in {quoted(columns.label)}. Give it one.")
    sizes, sums = np.bincount(pieces.ids, sizes).astype(np.int64), _by_bag(sums, pieces)
    if stated is not None and sizes.sum() != stated.n_rows:
        replace(columns, min_size=stated.min_size).require_whole(sizes)
    labels = model._in_class_order(labels, (described.classes or None) if described else None)
    noise = np.zeros(len(sizes))
    if stated is not None and described is not None and described.noise is not None:
        noise = described.noise.variances(sizes, stated.lead.mode)
    exposures = _by_bag(exposures, pieces) / sizes
    means, from_labels = (sums.T / sizes).T, columns.provenance.from_labels
    return ScoredBags(pieces.keys, sizes, labels, means, noise, exposures, from_labels)


def _by_bag(values: FloatArray, bags: Bags) -> FloatArray:
    sums = np.zeros((bags.n_bags, *values.shape[1:]))
    np.add.at(sums, bags.ids, values)
    return sums


def _bag_sums(
    predictor: TablePredictor, encoder: Encoder, columns: ReleasedColumns, batch: Batch
) -> tuple[Any, ...]:
    """The keys of a batch's bags, their numbers of rows in it, two sums of those, and labels."""
    if not len(batch.table):
        return np.empty(0, np.int64), *np.empty((4, 0))
    columns.require_filled(batch)
    bags, labels = columns.read(batch.table)
    predictions = predictor.means(encoder, encoder.batches(batch))
    exposed: Any = bags.sizes
    if (exposures := columns.exposures(batch)) is not None:
        predictions, exposed = predictions * exposures, _by_bag(exposures, bags)
    return bags.keys, bags.sizes, _by_bag(predictions, bags), exposed, labels
