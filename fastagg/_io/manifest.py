"""The manifest: what a release says of how it was made."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import Struct, field, structs

from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.numerals import Spelling
from fastagg._columns.vectors import VECTOR
from fastagg._labels.classes import as_classes
from fastagg._labels.label import BAG_LABEL, Label
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy, for_each_row
from fastagg._utils.choices import GUIDED, MODES
from fastagg._utils.errors import counted, printable
from fastagg._utils.records import Record

_KINDS = {"number", "category", VECTOR, *DATE_KINDS}


class LabelRecord(Struct, omit_defaults=True):
    name: str
    kind: str
    values: list[float]
    positive: str | list[str] | None
    """Several are from version 3."""
    missing: str
    classes: list[str] = field(default_factory=list)
    privacy: "PrivacyRecord | None" = None
    """For one of several: its bounds, its noise, and its share of ε and δ."""

    def __post_init__(self) -> None:
        if len(self.values) not in (0, 2) or (self.kind == "classes") != bool(self.classes):
            raise ValueError("its label is badly described")
        if self.classes:
            as_classes(self.classes)

    @classmethod
    def of(cls, label: Label, privacy: "PrivacyRecord | None" = None) -> "LabelRecord":
        missing, classes = label.missing, [*label.classes]
        missing = classes[int(missing)] if classes and not isinstance(missing, str) else missing
        positive = [*label.positive] if label.positive[1:] else next(iter(label.positive), None)
        return cls(
            label.name, label.kind, [*label.values], positive, str(missing), classes, privacy
        )

    def described(self, stem: str = BAG_LABEL) -> Label:
        values, classes = tuple(self.values), tuple(self.classes)
        positive = [self.positive] if isinstance(self.positive, str) else self.positive or ()
        return Label(self.name, tuple(positive), self.missing, values, classes, stem)


class PrivacyRecord(Struct, omit_defaults=True):
    epsilon: float
    delta: float
    bounds: list[float]
    noise: str
    added_to: str | None
    binary: bool = False
    unit: str = "row"
    """From version 2 it may be "person", with that column's name and the most rows of one."""
    person: str | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        Privacy(self.epsilon, self.bounds, self.delta)
        if self.unit != ("row" if self.max_rows is None else "person") or (
            self.max_rows is not None and self.max_rows < 1
        ):
            raise ValueError("the unit of its guarantee is badly described")

    @classmethod
    def of(cls, noise: Noise | None, min_size: int, mode: str) -> "PrivacyRecord | None":
        """Record a label's noise, with its share of ε and δ."""
        if noise is None:
            return None
        privacy, n = noise.privacy, noise.n_labels
        added_to = "row" if noise.is_on_rows else "bag sum" if mode == "llp" else "secret draw"
        name, bounds = noise.name(min_size, mode), [*privacy.bounds]
        return cls(privacy.epsilon / n, privacy.delta / n, bounds, name, added_to, privacy.binary)


class Person(NamedTuple):
    """A guarantee for all of a person's labels, and the column that names them."""

    epsilon: float
    delta: float
    person: str
    max_rows: int


class Manifest(Record, tag="fastagg release", kw_only=True):
    """The fields are described in docs/reference/formats.md."""

    NEWEST = 4
    REMEDY = "Copy it again from its owner."

    release_id: str
    mode: str
    strategy: str
    saw_labels: bool
    saw_labels_according_to: str
    min_size: int
    n_rows: int
    n_bags: int
    n_input_rows: int
    left_out: dict[str, int]
    n_partitions: int
    columns: list[str]
    features: list[str]
    feature_kinds: dict[str, str]
    label: LabelRecord
    within: list[str]
    bags_from: str | None
    pooled_rows: int
    privacy: PrivacyRecord | None
    unanswered_bags: int | None = None
    sha256: str | None = None
    delimiter: str | None = None
    escaped: bool = True
    spellings: dict[str, Spelling] = field(default_factory=dict)
    exposure: str | None = None
    labels: list[LabelRecord] = field(default_factory=list)
    """If there are several. These two, and classes, are from version 2."""
    allowed: list[str] = field(default_factory=list)
    has_ledger: bool = False
    favoured: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_kinds(self.features, self.feature_kinds)
        if self.mode not in MODES or any(
            bool(e.privacy) != bool(self.privacy) for e in self.labels
        ):
            raise ValueError("its mode or its labels are badly described")

    @classmethod
    def made(
        cls,
        labels: Sequence[Label],
        *,
        n_rows: int,
        left_out: Mapping[str, int],
        kinds: dict[str, str],
        spellings: Mapping[str, Spelling | None],
        person: Person | None = None,
        **facts: Any,
    ) -> "Manifest":
        """From its labels, these facts and what follows from them. `facts` are other fields."""
        size, mode = facts["min_size"], facts["mode"]
        privacy = PrivacyRecord.of(
            labels[0].noise and replace(labels[0].noise, n_labels=1), size, mode
        )
        if privacy is not None and person is not None:
            privacy = structs.replace(privacy, unit="person", **person._asdict())
        several = [
            LabelRecord.of(each, PrivacyRecord.of(each.noise, size, mode)) for each in labels
        ]
        # An older reader would misread each of these: a person's ε as a row's, for one.
        is_second = facts.get("exposure") or labels[1:] or labels[0].classes or (privacy and person)
        is_third = any(each.positive[1:] for each in labels)
        usual: dict[str, Any] = {
            "release_id": uuid.uuid4().hex,
            "bags_from": None,
            "pooled_rows": 0,
            "n_partitions": 1,
        }
        return cls(
            version=4 if VECTOR in kinds.values() else 3 if is_third else 2 if is_second else 1,
            saw_labels_according_to="the owner" if facts.get("bags_from") else "fastagg",
            n_rows=n_rows,
            n_input_rows=n_rows + sum(left_out.values()),
            left_out={reason: count for reason, count in left_out.items() if count},
            features=list(kinds),
            feature_kinds=kinds,
            spellings=unusual(spellings),
            label=LabelRecord.of(labels[0]),
            labels=several if labels[1:] else [],
            privacy=privacy,
            **usual | facts,
        )

    @property
    def described(self) -> list[Label]:
        """Each of its labels, with its noise."""
        records, whole, found = self.labels or [self.label], self.guarantee, []
        for record in records:
            label = record.described(f"{BAG_LABEL}_{record.name}" if self.labels else BAG_LABEL)
            if whole is not None and (own := record.privacy or self.privacy) is not None:
                privacy = Privacy(whole.epsilon, own.bounds, whole.delta, own.binary)
                noise = Noise(privacy, len(label.classes), len(records), own.added_to == "row")
                label = replace(label, noise=noise)
            found.append(label)
        return found

    @property
    def added(self) -> list[str]:
        """The columns of bag labels."""
        return [column for label in self.described for column in label.columns]

    @property
    def guarantee(self) -> Privacy | None:
        """The guarantee for each row, which the noise follows."""
        stated, max_rows = self.stated, self.privacy and self.privacy.max_rows
        return for_each_row(stated, max_rows) if stated and max_rows else stated

    @property
    def promise(self) -> str:
        most = self.privacy and self.privacy.max_rows
        unit = f", for a person of up to {counted(most, 'row')}" if most else ""
        stated = str(self.stated or "none")
        if self.privacy and (self.labels or self.label.classes):
            what = counted(len(self.labels), "label") if self.labels else "the classes"
            stated = f"{stated.partition(', labels')[0]} for {what}"
        return stated + unit

    @property
    def stated(self) -> Privacy | None:
        """The guarantee for its unit, a row or a person."""
        stored = self.privacy
        if stored is None:
            return None
        return Privacy(stored.epsilon, stored.bounds, stored.delta, stored.binary)

    @property
    def _guidance(self) -> str:
        if self.strategy != GUIDED:
            return ""
        shares = [f"{printable(name)} {share:.0%}" for name, share in self.favoured.items()]
        return f" (favouring {', '.join(shares[:5]) or 'no column'})"

    @property
    def summary(self) -> str:
        """One line that accounts for every input row."""
        reasons = ", ".join(f"{count:,} ({reason})" for reason, count in self.left_out.items())
        left_out = f"; left out: {printable(reasons)}" if reasons else ""
        pooled = f"; {self.pooled_rows:,} pooled" if self.pooled_rows else ""
        return (
            f"{self.n_rows:,} of {counted(self.n_input_rows, 'row')} in "
            f"{counted(self.n_bags, 'bag')} of at least {self.min_size:,}, "
            f"{self.mode.upper()}, strategy {printable(self.strategy)}{self._guidance}, "
            f"guarantee: {self.promise}{pooled}{left_out}"
        )


def check_kinds(features: list[str], kinds: dict[str, str]) -> None:
    if list(kinds) != features or not set(kinds.values()) <= _KINDS:
        raise ValueError("its features are badly described")


def unusual(spellings: Mapping[str, Spelling | None]) -> dict[str, Spelling]:
    """The spellings that are worth storing."""
    return {name: each for name, each in spellings.items() if each and each != Spelling()}
