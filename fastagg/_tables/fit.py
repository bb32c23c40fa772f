"""Fitting released tables: in memory, from disk or on a cluster, by the same steps."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bags import Bags
from fastagg._checks import as_choice, as_threads
from fastagg._columns import cells
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, find_column, find_columns, to_arrow
from fastagg._columns.survey import Survey
from fastagg._errors import InputError, quoted, warn
from fastagg._files.manifest import Manifest, privacy_of
from fastagg._files.source import Source
from fastagg._files.spill import spilling
from fastagg._models.fit import Provenance, Settings, announced, fit_parts
from fastagg._models.model import Model
from fastagg._models.passes import Part, Parts
from fastagg._names import MODES, PRIORBOOST, STRATEGIES
from fastagg._release import one_label_a_bag
from fastagg._tables.labels import LabelReader, LabelTally
from fastagg._tables.memory import Budget
from fastagg._tables.options import BAG, BAG_LABEL, ColumnOptions, Names
from fastagg._tables.released import TableRelease
from fastagg._types import FloatArray, IndexArray

_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class FitOptions(ColumnOptions):
    """See `fit_table`."""

    loss: str = "auto"
    family: str | None = None
    alpha: float = 0.0
    intercept: bool = True
    weights: str = "equal"
    bag: str | None = None
    label: str | None = None
    mode: str | None = None
    threads: int | None = None


def fit_table(
    released: Any,
    *,
    loss: str = "auto",
    family: str | None = None,
    alpha: float = 0.0,
    intercept: bool = True,
    weights: str = "equal",
    bag: str | None = None,
    label: str | None = None,
    mode: str | None = None,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    dates: str | None = None,
    threads: int | None = None,
) -> Model:
    """Fit a model to a released table. It predicts on tables of raw rows, by column name.

    Parameters
    ----------
    released : a `TableRelease`, or a bare table with its `loss` or its columns named.
    loss, alpha, intercept, weights, threads : as in `fit`. `alpha` acts on standardised numbers,
        and coefficients are reported in the columns' own units.
    family : by default "binomial" for a two-valued label and otherwise "gaussian".
    bag, label, mode : for a table made elsewhere: its bag id column, the column with each row's
        bag label, and "llp" or "mir".
    features, ignore, categorical, dates : as in `release_table`. The default is the manifest's.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"x": [0.5, 1.5, 4.5, 5.5], "shop": list("aabb"), "mean": [2, 2, 10, 10]})
    >>> model = fit_table(table, bag="shop", label="mean", loss="bag")
    >>> model.predict(pa.table({"x": [3]})).round(6).tolist()
    [6.0]
    """
    options = FitOptions(
        loss=loss,
        family=family,
        alpha=alpha,
        intercept=intercept,
        weights=weights,
        bag=bag,
        label=label,
        mode=mode,
        features=features,
        ignore=ignore,
        categorical=categorical,
        dates=dates,
        threads=threads,
    )
    has_manifest = isinstance(released, TableRelease)
    batch = Batch(to_arrow(released.table if has_manifest else released))
    layout = Layout.of(
        options, batch.table.column_names, released.manifest if has_manifest else None
    )
    fitting = Fitting.of(layout, [layout.census(batch)])
    return fitting.model(fitting.part(batch.table).alone)


def fit_file(
    source: Source, manifest: Manifest | None, options: FitOptions, budget: Budget
) -> Model:
    layout = Layout.of(options, source.schema.names, manifest)
    censuses = [layout.census(batch) for batch in source.batches()]
    n_rows, n_bytes = sum(each.n_rows for each in censuses), sum(each.n_bytes for each in censuses)
    fitting = Fitting.of(layout, censuses)
    capacity = budget.rows(n_bytes / n_rows, len(fitting.encoder.names))
    if n_rows <= capacity:
        return fitting.model(fitting.part(source.whole().table).alone)

    with spilling(-(-n_rows // capacity)) as spill:
        for batch in source.batches(max(1024, min(capacity // 4, 2**18))):
            table = batch.table.select(fitting.columns)
            spill.add(table, _hashed(table, layout.bag) % len(spill.counts))

        def parts(task: Callable[[Part], _Result], /) -> Iterator[_Result]:
            for part in np.flatnonzero(spill.counts).tolist():
                yield task(fitting.part(spill.read([part])))

        return fitting.model(parts)


@dataclass
class FitCensus:
    n_rows: int
    n_bytes: int
    features: Survey
    labels: LabelTally

    def add(self, other: Self) -> None:
        self.n_rows += other.n_rows
        self.features.add(other.features)
        self.labels.add(other.labels)


@dataclass(frozen=True)
class Layout:
    """The part that each column plays in a fit."""

    options: FitOptions
    manifest: Manifest | None
    bag: str
    label: str
    candidates: dict[str, str | None]
    chosen: list[str]

    @classmethod
    def of(cls, options: FitOptions, columns: Sequence[str], manifest: Manifest | None) -> "Layout":
        Settings(options.loss, options.family or "gaussian", options.alpha, True, options.weights)
        as_choice(options.mode or "llp", "mode", MODES)
        if manifest is None and options.loss == "auto" and not (options.bag or options.label):
            raise InputError(
                "there is no manifest to say how the bags were made. Keep the manifest beside the "
                'release, or name the loss: "instance" for bags sorted on labels, otherwise "bag". '
                "For a file made elsewhere, name its columns with --bag and --label."
            )
        if manifest is not None and options.mode not in (None, manifest["mode"]):
            raise InputError(
                f"the manifest says that the mode is {manifest['mode']}. Leave --mode out."
            )
        bag = find_column(options.bag or BAG, columns, "the bag ids (--bag)")
        label = find_column(options.label or BAG_LABEL, columns, "the bag labels (--label)")
        candidates, chosen = options.candidates(columns, [bag, label]), options.chosen(columns)
        if manifest is not None:
            recorded = manifest["feature_kinds"]
            find_columns([] if chosen else recorded, columns, "the manifest's features")
            chosen = chosen or [name for name in candidates if name in recorded]
            candidates = {name: candidates[name] or recorded.get(name) for name in chosen}
        return cls(options, manifest, bag, label, candidates, chosen)

    def census(self, batch: Batch) -> FitCensus:
        table = batch.table
        labels = LabelReader(self.label).tally(batch)[0]
        if labels.n_missing:
            raise InputError(
                f"column {quoted(self.label)} is empty {labels.first_missing}. "
                "Give every row its bag's label."
            )
        cells.numbers(batch, self.label)
        ids = table[self.bag]
        whole = pa.types.is_integer(ids.type)
        gaps = cells.flags(ids.is_null() if whole else pc.equal(cells.texts(table, self.bag), ""))
        if gaps.any():
            raise InputError(
                f"column {quoted(self.bag)} is empty {batch.where(int(gaps.argmax()))}. "
                "Give every row a bag."
            )
        return FitCensus(len(table), table.nbytes, Survey.of(batch, self.candidates), labels)


@dataclass(frozen=True)
class Fitting:
    """A fit that is ready to run on parts of the release, each of whole bags."""

    layout: Layout
    encoder: Encoder
    settings: Settings
    limits: tuple[float, float]
    """The label values that count as 0 and 1."""

    @classmethod
    def of(cls, layout: Layout, censuses: Sequence[FitCensus]) -> "Fitting":
        options, manifest = layout.options, layout.manifest
        if not sum(census.n_rows for census in censuses):
            raise InputError("the release has no rows. Give one with at least one bag.")
        census = censuses[0]
        for other in censuses[1:]:
            census.add(other)
        if manifest is not None and census.n_rows != manifest["n_rows"]:
            warn(
                f"the release has {census.n_rows:,} rows, "
                f"but its manifest says {manifest['n_rows']:,}."
            )
        encoder = census.features.encoder(layout.chosen, options.dates)
        if not encoder.columns:
            raise InputError("no column is usable as a feature. Name some with --features.")

        binary = [0.0, 1.0] if census.labels.values == {0, 1} else []
        values = binary if manifest is None else manifest["label"]["values"]
        family = options.family or ("binomial" if values else "gaussian")
        limits = (values[0], values[1]) if values and family == "binomial" else (0.0, 1.0)
        if limits != (0, 1):
            warn(
                f"the label has two values, so the model predicts the chance of {limits[1]:g} as "
                f"against {limits[0]:g}. --family gaussian predicts the value itself."
            )
        settings = Settings(options.loss, family, options.alpha, options.intercept, options.weights)
        return cls(layout, encoder, settings, limits)

    @property
    def columns(self) -> list[str]:
        return [*self.encoder.kinds, self.layout.bag, self.layout.label]

    def part(self, table: pa.Table) -> Part:
        bags, labels = bag_labels(table, self.layout.bag, self.layout.label)
        labels = (labels - self.limits[0]) / (self.limits[1] - self.limits[0])
        threads = as_threads(self.layout.options.threads)
        return Part(self.encoder.matrix(Batch(table)), bags, labels, threads)

    def model(self, parts: Parts) -> Model:
        manifest, source = self.layout.manifest, Provenance(self.layout.options.mode or "llp")
        if manifest is not None:
            strategy = manifest["strategy"]
            reads_labels = strategy == PRIORBOOST or (
                strategy in STRATEGIES and "y" in STRATEGIES[strategy].reads
            )
            source = Provenance(
                manifest["mode"],
                strategy,
                reads_labels or manifest["saw_labels"],
                privacy_of(manifest),
            )
        model = fit_parts(parts, self.settings, source, self.encoder.names, self.encoder.units)
        return announced(replace(model, _encoder=self.encoder))


def bags_of(table: pa.Table, column: str) -> Bags:
    if pa.types.is_integer(table.field(column).type) and not table[column].null_count:
        return Bags.from_ids(table[column].to_numpy())
    return Bags.from_ids(cells.texts(table, column).dictionary_encode().indices.to_numpy())


def bag_labels(table: pa.Table, bag: str, label: str) -> tuple[Bags, FloatArray]:
    bags = bags_of(table, bag)
    labels, differing = one_label_a_bag(cells.numbers(Batch(table), label), bags)
    if len(differing):
        raise InputError(
            f"bag {quoted(table[bag][differing[0]].as_py())} has more than one value in "
            f"{quoted(label)}. Every row must carry its bag's label: check --bag and --label."
        )
    return bags, labels


def _hashed(table: pa.Table, column: str) -> IndexArray:
    """A number for each row's value that is the same in every batch."""
    if pa.types.is_integer(table.field(column).type):
        words = table[column].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return (words >> np.uint64(32)).astype(np.int64)
    encoded = cells.texts(table, column).dictionary_encode()
    hashes = [zlib.crc32(key) for key in encoded.dictionary.cast(pa.large_binary()).to_pylist()]
    return np.array(hashes, np.int64)[encoded.indices.to_numpy()]
