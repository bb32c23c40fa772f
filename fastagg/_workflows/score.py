"""A model's methods on tables that it cannot open itself: releases, paths, queries and streams."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from fastagg._bags import Bags
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, as_batch, columns_among
from fastagg._io.inputs import is_lazy, is_path, opened_lazy
from fastagg._io.manifest import ManifestRecord
from fastagg._io.many import each_release, opened_any
from fastagg._io.reading import ReadOptions
from fastagg._labels.release import one_label_a_bag
from fastagg._models.exposure import as_exposure
from fastagg._models.score import Score, ScoredBags
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.pairing import shared_index
from fastagg._utils.storage import shown
from fastagg._utils.types import FloatArray
from fastagg._workflows.executors.local import Executor, LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.fit.pipeline import FitOptions, ReleasedColumns, of_label, provenance_of
from fastagg._workflows.fit.releases import require_alike
from fastagg._workflows.model import Model
from fastagg._workflows.predict import encoder_for, exposure_for, predicted, reading_for
from fastagg._workflows.release.result import TableRelease


def predict_table(model: Model, table: Any, exposure: Any = None) -> FloatArray:
    if np.ndim(exposure):
        shared_index(X=table, exposure=exposure)
        rates = predict_table(model, table, 1.0)
        return np.multiply(rates, cast(FloatArray, as_exposure(exposure, len(rates))))
    if not is_lazy(table):
        names = as_batch(table).table.column_names
        exposure = exposure_for(model, names, exposure)
        encoder = encoder_for(model, names, exposure)
        return _predicted(model, encoder, encoder.batches(table), exposure)
    with opened_lazy(table, reading_for(model, ReadOptions()), 0) as source:
        exposure = exposure_for(model, source.schema.names, exposure)
        encoder = encoder_for(model, source.schema.names, exposure)
        batches = source.batches(max(2, 2**20 // encoder.row_width))
        return _predicted(model, encoder, batches, exposure)


def _predicted(
    model: Model, encoder: Encoder, batches: Iterable[Batch], exposure: str | float | None = None
) -> FloatArray:
    return np.concatenate(
        [
            np.empty((0, *np.shape(model.intercept))),
            *(each for _, each in predicted(model, encoder, batches, exposure)),
        ]
    )


def score_table(
    model: Model,
    given: Any,
    exposure: str | None = None,
    reading: ReadOptions | None = None,
    memory: Memory | None = None,
    bag: str | None = None,
    label: str | None = None,
) -> Score:
    """On the bags of one release, or of many together."""
    if not (releases := each_release(given)):
        raise InputError("there is no release to score. Give at least one.")
    reading, memory = reading_for(model, reading or ReadOptions()), memory or Memory.of(None)
    found, seen = [], dict[str, ManifestRecord]()
    for place, released in enumerate(releases, 1):
        if hasattr(released, "manifest") and not isinstance(released, TableRelease):
            raise InputError(
                "a release on a cluster cannot be scored there. Save it, and pass its path."
            )
        name = shown(released) if is_path(released) else f"release {place}"
        with opened_any(released, reading, memory.cache) as (source, stored):
            manifest = None if stored is None else ManifestRecord.of(stored, name)
            if manifest is not None:
                require_alike([*seen.items(), (name, manifest)], "Score")
                seen[name] = manifest
            executor = LocalExecutor(source, memory)
            found.append(_scored_bags(model, executor, manifest, bag, label, exposure))
    return model._scored(found)


def _scored_bags(
    model: Model,
    executor: Executor,
    manifest: ManifestRecord | None,
    bag: str | None,
    label: str | None,
    exposure: str | None,
) -> ScoredBags:
    """One pass, in which each batch adds up its rows' predictions by bag."""
    label = model.label if label is None and manifest is not None and manifest.labels else label
    columns = ReleasedColumns.of(executor.head().column_names, bag, label, manifest)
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
            exposure = (manifest.exposure if manifest else None) or model.exposure
        if exposure is None:
            raise InputError("the model gives rates, and labels are counts. Pass `exposure=`.")
        columns = columns.exposed(exposure, executor.head().column_names)
    features = [
        name
        for name in executor.head().column_names
        if name not in [*columns.names, *(manifest.added if manifest else ())]
    ]
    found = list(
        executor.map(partial(_bag_sums, model, encoder_for(model, features), columns), 2**20)
    )
    found = [each for each in found if len(each[0])]
    if not found:
        raise InputError("the release has no rows. Give one with at least one bag.")
    keys, sizes, sums, labels = map(np.concatenate, zip(*found, strict=True))
    pieces = Bags.from_ids(keys)
    labels, differing = one_label_a_bag(labels, pieces)
    if len(differing):
        raise InputError(f"a bag has more than one value in {quoted(columns.label)}. Give it one.")
    sizes, sums = np.bincount(pieces.ids, sizes).astype(np.int64), _by_bag(sums, pieces)
    source = of_label(provenance_of(manifest, FitOptions(loss="bag")), manifest, columns.described)
    labels = model._in_class_order(labels, source.classes)
    return pieces.keys, sizes, labels, (sums.T / sizes).T, source.noise(sizes)


def _by_bag(values: FloatArray, bags: Bags) -> FloatArray:
    sums = np.zeros((bags.n_bags, *values.shape[1:]))
    np.add.at(sums, bags.ids, values)
    return sums


def _bag_sums(
    model: Model, encoder: Encoder, columns: ReleasedColumns, batch: Batch
) -> tuple[Any, ...]:
    """The keys of a batch's bags, their numbers of rows in it, those rows' sums, and labels."""
    if not len(batch.table):
        return np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty(0)
    columns.require_filled(batch)
    bags, labels = columns.read(batch.table)
    predictions = _predicted(model, encoder, encoder.batches(batch))
    if (exposures := columns.exposures(batch)) is not None:
        predictions *= exposures
    return bags.keys, bags.sizes, _by_bag(predictions, bags), labels
