"""The releases that a fit reads, as one table whose bags keep apart and whose columns agree."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.dates import DATE, DATE_KINDS
from fastagg._columns.frames import Batch
from fastagg._columns.hashing import cell_words
from fastagg._columns.vectors import VECTOR
from fastagg._design.lists import is_list_of_numbers
from fastagg._io.inputs import each_release, opened_release
from fastagg._io.manifest import Manifest
from fastagg._io.parts import Part
from fastagg._io.reading import Reading
from fastagg._io.table import Replay, Table
from fastagg._labels.label import BAG, Label
from fastagg._models.problem import RELEASE_SHIFT, Provenance
from fastagg._utils.choices import sorts_labels, traits
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.names import find_columns
from fastagg._utils.options import as_names
from fastagg._workflows.specs import Columns, FitSpec

_TYPES = {"number": pa.float64(), "category": pa.large_string(), DATE: pa.timestamp("ms")}
_TYPES[VECTOR] = pa.large_list(pa.float32())


class _Night(NamedTuple):
    name: str
    table: Table
    manifest: Manifest


@dataclass(frozen=True)
class Stated:
    """What the manifests of one or more releases say of them all."""

    manifests: list[Manifest]
    lead: Manifest
    """The private one with the largest ε, or else the last. It stands for the rest."""
    kinds: dict[str, str]
    labels: list[Label]

    @classmethod
    def of(cls, manifest: Manifest) -> "Stated":
        return cls([manifest], manifest, manifest.feature_kinds, manifest.described)

    @property
    def n_rows(self) -> int:
        return sum(each.n_rows for each in self.manifests)

    @property
    def min_size(self) -> int:
        return min(each.min_size for each in self.manifests)

    @property
    def exposure(self) -> str | None:
        return self.lead.exposure

    @property
    def added(self) -> list[str]:
        return self.lead.added

    def provenance(self, label: Label) -> Provenance:
        """The provenance of one of the release's labels."""

        def of(manifest: Manifest) -> Provenance:
            noise = next(each.noise for each in manifest.described if each.name == label.name)
            saw_labels = any(each.saw_labels for each in self.manifests)
            return Provenance(
                manifest.mode,
                manifest.strategy,
                from_labels=saw_labels or traits(manifest.strategy).sees_labels,
                privacy=noise.privacy if noise else None,
                noises_rows=noise is not None and noise.is_on_rows,
                classes=label.classes or None,
                n_labels=len(self.labels),
            )

        each = tuple(map(of, self.manifests))
        differ = len({(night.privacy, night.noises_rows) for night in each}) > 1
        return replace(of(self.lead), pooled=each if differ else ())


@contextmanager
def opened_releases(
    given: Any, spec: FitSpec, room: float
) -> Iterator[tuple[Table, Stated | None]]:
    """One release or many, as one table."""
    has_totals, is_list = spec.totals.totals is not None, isinstance(given, list | tuple)
    if not (releases := [given] if has_totals and not is_list else each_release(given)):
        raise InputError("there is no release to fit. Give at least one.")
    reading = Reading() if reads_only_totals(given, spec) else spec.reading
    plan = spec.columns.read_plan(reading, codes=as_names(spec.bag))
    if len(releases) == 1:
        with opened_release(releases[0], plan, room) as table:
            yield table, Stated.of(table.manifest) if table.manifest else None
        return
    if has_totals or spec.bag:
        raise InputError(
            "`totals=` and `bag=` are for one table. Leave them out, or name its parts with a glob."
        )
    with ExitStack() as stack:
        nights = []
        for place, each in enumerate(releases, 1):
            opening = opened_release(each, plan, room / len(releases), f"release {place}")
            if (table := stack.enter_context(opening)).manifest is None:
                raise InputError(
                    f"{table.name} has no manifest, so it cannot be fitted with other releases. "
                    "Keep its manifest beside it, or leave it out."
                )
            nights.append(_Night(table.name, table, table.manifest))
        require_alike([(night.name, night.manifest) for night in nights], "Fit")
        _require_one_loss(nights, spec.fitting.loss)
        kinds = _kinds(nights, spec.columns)
        yield _joined(nights, kinds, spec.fitting.exposure), _stated(nights, kinds)


def reads_only_totals(given: Any, spec: FitSpec) -> bool:
    """Whether the options for reading are for the totals, since the rows are in no file."""
    is_file = isinstance(given, str | os.PathLike | list | tuple)
    return isinstance(spec.totals.totals, str | os.PathLike) and not is_file


def require_alike(named: list[tuple[str, Manifest]], verb: str) -> None:
    """That these are different releases, whose bag labels mean the same."""

    def traits(manifest: Manifest) -> dict[str, Any]:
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


def _require_one_loss(nights: list[_Night], loss: str) -> None:
    first = nights[0]
    for night in nights:
        is_sorted = {sorts_labels(each.manifest.strategy) for each in (first, night)}
        if len(is_sorted) > 1 and loss == "auto":
            raise InputError(
                f"only one of {first.name} and {night.name} has bags sorted on labels, so no one "
                "loss suits both. Fit them apart."
            )


def _kinds(nights: list[_Night], asked: Columns) -> dict[str, str]:
    """What each feature is in all the releases: any that one of them used, or those chosen."""
    columns = list(dict.fromkeys(name for night in nights for name in night.table.columns))
    unused = find_columns([*asked.ignore, *asked.drop], columns, "`ignore`")
    forced = find_columns(asked.categorical, columns, "`categorical`")
    recorded = dict.fromkeys(name for night in nights for name in night.manifest.features)
    kinds = {}
    for name in find_columns(asked.features, columns, "`features`") or recorded:
        if name in unused:
            continue
        if lacking := [night.name for night in nights if name not in night.table.columns]:
            raise InputError(
                f"feature {quoted(name)} is not in {lacking[0]}. Leave it out with `ignore=`."
            )
        found = {night.manifest.feature_kinds.get(name) for night in nights} - {None}
        fields = [night.table.schema.field(name) for night in nights]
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
    if is_list_of_numbers(column.type):
        return VECTOR
    return "number" if cells.is_numeric(column) else "category"


def _stated(nights: list[_Night], kinds: dict[str, str]) -> Stated:
    manifests = [night.manifest for night in nights]
    lead = max(reversed(manifests), key=lambda each: each.privacy.epsilon if each.privacy else 0)
    labels = [
        replace(label, values=tuple(_two_values(nights, place)))
        for place, label in enumerate(lead.described)
    ]
    return Stated(manifests, lead, kinds, labels)


def _two_values(nights: list[_Night], place: int) -> list[float]:
    """The label's two values, if it has the same in each release, or just one of those."""
    pairs = {night.manifest.described[place].values for night in nights} - {()}
    if len(pairs) != 1:
        return []
    pair = pairs.pop()
    for night in nights:
        if not (label := night.manifest.described[place]).values:
            guarantee, batches = label.privacy, night.table.batches()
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
    manifest: Manifest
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
        if kind == VECTOR:
            return batch.table[name].cast(_TYPES[kind], safe=False)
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
    """A file of one release, which a cluster reads in its own schema and then converts."""

    own: pa.Schema = field(kw_only=True)
    convert: _Conversion = field(kw_only=True)

    def tables(self, schema: pa.Schema, room: float) -> Iterator[pa.Table]:
        return (self.convert(Batch(rows)) for rows in super().tables(self.own, room))


def _joined(nights: Sequence[_Night], features: dict[str, str], exposure: str | None) -> Table:
    named = exposure or nights[0].manifest.exposure
    for night in nights:
        numbers = find_columns(
            [*night.manifest.added, *filter(None, [named])],
            night.table.columns,
            f"a fit of {night.name}",
        )
    kinds = features | dict.fromkeys(numbers, "number")
    schema = pa.schema({name: _TYPES[kinds[name]] for name in kinds} | {BAG: pa.int64()})
    pairs = [
        (night.table, _Conversion(night.name, number, night.manifest, kinds))
        for number, night in enumerate(nights)
    ]
    table = Table(schema, Replay(partial(_converted, pairs), 0))
    if any(night.table.parts is None for night in nights):
        return table
    parts = (
        _ConvertedPart(part.file, part.keys, own=each.schema, convert=convert)
        for each, convert in pairs
        for part in each.parts or ()
    )
    return replace(table, parts=tuple(parts))


def _converted(pairs: list[tuple[Table, _Conversion]]) -> Iterator[pa.Table]:
    return (convert(batch) for table, convert in pairs for batch in table.batches())
