"""The steps of a fit to a released table, which every route shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns import cells
from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch, find_column, find_columns
from fastagg._columns.survey import Survey
from fastagg._files.manifest import Manifest, privacy_of
from fastagg._models.families import family_for
from fastagg._models.fit import Provenance, Settings, announced, fit_parts
from fastagg._models.model import Model
from fastagg._models.passes import Part, Parts
from fastagg._tables.bag_columns import bag_labels
from fastagg._tables.labels import LabelReader, LabelTally
from fastagg._tables.options import BAG, BAG_LABEL, ColumnOptions
from fastagg._utils.choices import MODES, PRIORBOOST, STRATEGIES
from fastagg._utils.errors import InputError, quoted, warn
from fastagg._utils.validation import as_choice, as_threads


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
                "For a file made elsewhere, name its columns with `bag=` and `label=`."
            )
        if manifest is not None and options.mode not in (None, manifest["mode"]):
            raise InputError(
                f"the manifest says that the mode is {manifest['mode']}. Leave `mode=` out."
            )
        bag = find_column(options.bag or BAG, columns, "the bag ids (`bag=`)")
        label = find_column(options.label or BAG_LABEL, columns, "the bag labels (`label=`)")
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
            raise InputError("no column is usable as a feature. Name some with `features=`.")

        binary = [0.0, 1.0] if census.labels.values == {0, 1} else []
        values = binary if manifest is None else manifest["label"]["values"]
        family, limits = family_for(values, options.family)
        if limits != (0, 1):
            warn(
                f"the label has two values, so the model predicts the chance of {limits[1]:g} as "
                f"against {limits[0]:g}. `family=gaussian` predicts the value itself."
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
