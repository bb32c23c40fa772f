"""Many releases of one label as one table, whose bags keep apart and whose columns agree."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.dates import DATE, DATE_KINDS
from fastagg._columns.frames import Batch, find_columns
from fastagg._columns.hashing import cell_words
from fastagg._io.inputs import is_path
from fastagg._io.manifest import Manifest, ManifestRecord
from fastagg._io.many import each_release, opened_any
from fastagg._io.parts import Part
from fastagg._io.reading import ReadOptions
from fastagg._io.table import Replay, Table
from fastagg._labels.label import BAG
from fastagg._models.pooling import RELEASE_SHIFT
from fastagg._utils.choices import sorts_labels
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.storage import shown
from fastagg._workflows.fit.pipeline import FitOptions, Pooled
from fastagg._workflows.specs import as_names

_TYPES = {"number": pa.float64(), "category": pa.large_string(), DATE: pa.timestamp("ms")}


class _Night(NamedTuple):
    name: str
    source: Table
    stored: Manifest
    manifest: ManifestRecord


@contextmanager
def opened_releases(
    given: Any, reading: ReadOptions, room: float, options: FitOptions
) -> Iterator[tuple[Table, Manifest | None]]:
    """One release or many, as one table with one manifest."""
    is_one = options.totals is not None and not isinstance(given, list | tuple)
    if not (releases := [given] if is_one else each_release(given)):
        raise InputError("there is no release to fit. Give at least one.")
    if len(releases) == 1:
        with opened_any(releases[0], reading, room) as found:
            yield found
        return
    if options.totals is not None or options.bag:
        raise InputError(
            "`totals=` and `bag=` are for one table. Leave them out, or name its parts with a glob."
        )
    with ExitStack() as stack:
        nights = []
        for place, each in enumerate(releases, 1):
            name = shown(each) if is_path(each) else f"release {place}"
            source, stored = stack.enter_context(opened_any(each, reading, room / len(releases)))
            if stored is None:
                raise InputError(
                    f"{name} has no manifest, so it cannot be fitted with other releases. Keep its "
                    "manifest beside it, or leave it out."
                )
            nights.append(_Night(name, source, stored, ManifestRecord.of(stored, name)))
        require_alike([(night.name, night.manifest) for night in nights], "Fit")
        _require_one_loss(nights, options)
        kinds = _kinds(nights, options)
        yield _joined(nights, kinds, options.exposure), _pooled(nights, kinds)


def require_alike(named: list[tuple[str, ManifestRecord]], verb: str) -> None:
    """That these are different releases, whose bag labels mean the same."""

    def traits(manifest: ManifestRecord) -> dict[str, Any]:
        labels = manifest.described
        return {
            "label": [label.name for label in labels],
            "positive value": [each for label in labels for each in label.folded_positive],
            "classes": [name for label in labels for name in label.classes],
            "mode": [manifest.mode],
            "exposure": [manifest.exposure or ""],
        }

    first, usual, names = named[0][0], traits(named[0][1]), dict[str, str]()
    for name, manifest in named:
        if (twin := names.get(manifest.release_id)) is not None:
            raise InputError(f"{name} is the same release as {twin}. Give it only once.")
        names[manifest.release_id] = name
        for trait, theirs in traits(manifest).items():
            if theirs != usual[trait]:
                raise InputError(
                    f"{first} and {name} differ in their {trait}: {listed(usual[trait]) or 'none'} "
                    f"and {listed(theirs) or 'none'}. {verb} them apart."
                )


def _require_one_loss(nights: list[_Night], options: FitOptions) -> None:
    first = nights[0]
    for night in nights:
        is_sorted = {sorts_labels(each.manifest.strategy) for each in (first, night)}
        if len(is_sorted) > 1 and options.loss == "auto":
            raise InputError(
                f"only one of {first.name} and {night.name} has bags sorted on labels, so no one "
                "loss suits both. Fit them apart."
            )


def _kinds(nights: list[_Night], options: FitOptions) -> dict[str, str]:
    """What each feature is in all the releases: any that one of them used, or those chosen."""
    columns = list(dict.fromkeys(name for night in nights for name in night.source.columns))
    unused = find_columns([*as_names(options.ignore), *as_names(options.drop)], columns, "`ignore`")
    forced = find_columns(options.categorical, columns, "`categorical`")
    recorded = dict.fromkeys(name for night in nights for name in night.manifest.features)
    kinds = {}
    for name in find_columns(options.features, columns, "`features`") or recorded:
        if name in unused:
            continue
        if lacking := [night.name for night in nights if name not in night.source.columns]:
            raise InputError(
                f"feature {quoted(name)} is not in {lacking[0]}. Leave it out with `ignore=`."
            )
        found = {night.manifest.feature_kinds.get(name) for night in nights} - {None}
        fields = [night.source.schema.field(name) for night in nights]
        found = {DATE if kind in DATE_KINDS else kind for kind in found} or {*map(_guess, fields)}
        if len(found) > 1 and name not in forced:
            warn(
                "types-clash",
                f"the releases differ on what {quoted(name)} holds, so it is read as categories.",
            )
        kinds[name] = str(found.pop()) if len(found) == 1 and name not in forced else "category"
    return kinds


def _guess(column: pa.Field) -> str:
    if pa.types.is_temporal(column.type):
        return DATE
    return "number" if cells.is_numeric(column) else "category"


def _pooled(nights: list[_Night], kinds: dict[str, str]) -> Pooled:
    """The manifest of the private release with the largest ε, or else the last, made to fit all."""
    model = max(
        reversed(nights), key=lambda night: (night.stored["privacy"] or {}).get("epsilon", 0)
    )
    pooled = Pooled(model.stored)
    pooled.each = [night.manifest for night in nights]
    pooled.update(
        n_rows=sum(each.n_rows for each in pooled.each),
        saw_labels=any(each.saw_labels for each in pooled.each),
        features=list(kinds),
        feature_kinds=kinds,
    )
    labels = [
        label | {"values": _two_values(nights, place)}
        for place, label in enumerate(pooled.get("labels") or [pooled["label"]])
    ]
    pooled.update(label=labels[0], labels=labels if labels[1:] else [])
    return pooled


def _two_values(nights: list[_Night], place: int) -> list[float]:
    """The label's two values, if it has the same in each release, or just one of those."""
    pairs = {night.manifest.described[place].values for night in nights} - {()}
    if len(pairs) != 1:
        return []
    pair = pairs.pop()
    for night in nights:
        if not (label := night.manifest.described[place]).values:
            guarantee, batches = night.manifest.guarantee_for(label), night.source.batches()
            is_promised = guarantee is not None and guarantee.binary and guarantee.bounds == pair
            labels = (cells.numbers(batch, label.stem) for batch in batches)
            if not is_promised and not all(np.isin(each, pair).all() for each in labels):
                return []
    return [*pair]


@dataclass(frozen=True)
class _Conversion:
    """From one release's rows to those of the whole table."""

    name: str
    number: int
    manifest: ManifestRecord
    kinds: dict[str, str]

    def __call__(self, batch: Batch) -> pa.Table:
        batch = batch._replace(locate=lambda row: f"{batch.locate(row)} of {self.name}")
        ids = cells.numbers(batch, BAG)
        if (stray := (ids != np.clip(np.rint(ids), 0, 2**RELEASE_SHIFT - 1))).any():
            raise InputError(
                f"the bag id {batch.where(stray.argmax())} is not as fastagg wrote it. "
                "Copy that release again."
            )
        columns = {name: self._column(batch, name, kind) for name, kind in self.kinds.items()}
        return pa.table(columns | {BAG: ids.astype(np.int64) + (self.number << RELEASE_SHIFT)})

    def _column(self, batch: Batch, name: str, kind: str) -> pa.Array:
        if kind == "category":
            return cells.keys(batch.table, name).cast(_TYPES[kind])
        if kind == "number":
            values = cells.numbers(batch, name, spelling=self.manifest.spellings.get(name))
            return pa.array(values, mask=np.isnan(values))
        order = self.manifest.feature_kinds.get(name, DATE)
        if not pa.types.is_temporal(batch.table.field(name).type):
            batch = Batch(pa.table({name: cells.texts(batch.table, name)}))
        ticks = np.rint(cell_words(batch.table, name, order).view(np.float64) * 86_400e3)
        return pa.array(ticks, mask=np.isnan(ticks)).cast(pa.int64()).cast(_TYPES[kind])


@dataclass(frozen=True)
class _ConvertedPart(Part):
    """For a cluster: a file of one release, read in its own schema and then converted."""

    own: pa.Schema = field(kw_only=True)
    convert: _Conversion = field(kw_only=True)

    def tables(self, schema: pa.Schema, room: float) -> Iterator[pa.Table]:
        return (self.convert(Batch(table)) for table in super().tables(self.own, room))


def _joined(nights: Sequence[_Night], features: dict[str, str], exposure: str | None) -> Table:
    named = exposure or nights[0].manifest.exposure
    for night in nights:
        numbers = find_columns(
            [*night.manifest.added, *filter(None, [named])],
            night.source.columns,
            f"a fit of {night.name}",
        )
    kinds = features | dict.fromkeys(numbers, "number")
    schema = pa.schema({name: _TYPES[kinds[name]] for name in kinds} | {BAG: pa.int64()})
    pairs = [
        (night.source, _Conversion(night.name, number, night.manifest, kinds))
        for number, night in enumerate(nights)
    ]
    source = Table(schema, Replay(partial(_converted, pairs), 0))
    if any(night.source.parts is None for night in nights):
        return source
    parts = (
        _ConvertedPart(part.file, part.keys, own=each.schema, convert=convert)
        for each, convert in pairs
        for part in each.parts or ()
    )
    return replace(source, parts=tuple(parts))


def _converted(pairs: list[tuple[Table, _Conversion]]) -> Iterator[pa.Table]:
    return (convert(batch) for source, convert in pairs for batch in source.batches())
