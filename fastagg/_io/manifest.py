"""The manifest of a release, and how the two are stored so that they never mismatch.

A release and its manifest cannot be renamed in one step. So while the release is replaced there
is no manifest under the usual name: the old and the new wait under hidden ones, and a reader that
comes after a kill takes whichever fits the release.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field

from fastagg._columns.dates import DATE_KINDS
from fastagg._columns.numerals import Spelling
from fastagg._io.write import kind_of, write_tables
from fastagg._labels.calibration import mechanism
from fastagg._labels.class_mechanisms import class_mechanism
from fastagg._labels.classes import as_classes
from fastagg._labels.label import BAG_LABEL, Label
from fastagg._labels.noise import share_of
from fastagg._labels.privacy import Privacy, for_each_row
from fastagg._utils.choices import MODES
from fastagg._utils.errors import InputError, MismatchError, counted
from fastagg._utils.records import Record
from fastagg._utils.storage import (
    drafting,
    exclusively,
    is_vacant,
    publish,
    read_bytes,
    require_own_kind,
    shown,
    would_be_lost,
)
from fastagg._utils.stores import PathLike, Place, Remote, place

Manifest: TypeAlias = dict[str, Any]
MANIFEST_KEY = b"fastagg.manifest"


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


class ManifestRecord(Record, tag="fastagg release", kw_only=True):
    """The fields are described in docs/files.md."""

    NEWEST = 3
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

    def __post_init__(self) -> None:
        check_kinds(self.features, self.feature_kinds)
        if self.mode not in MODES or any(
            bool(e.privacy) != bool(self.privacy) for e in self.labels
        ):
            raise ValueError("its mode or its labels are badly described")

    @property
    def described(self) -> list[Label]:
        """Each of its labels."""
        several = [each.described(f"{BAG_LABEL}_{each.name}") for each in self.labels]
        return several or [self.label.described()]

    @property
    def added(self) -> list[str]:
        """The columns of bag labels."""
        return [column for label in self.described for column in label.columns]

    def guarantee_for(self, label: Label) -> Privacy | None:
        """With that label's own bounds, and the ε and δ that all of them share."""
        own = next((each.privacy for each in self.labels if each.name == label.name), None)
        whole = self.guarantee
        if whole is None or own is None:
            return whole
        return Privacy(whole.epsilon, own.bounds, whole.delta, own.binary)

    @property
    def guarantee(self) -> Privacy | None:
        """That of each row, which the noise follows."""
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


def check_kinds(features: list[str], kinds: dict[str, str]) -> None:
    if list(kinds) != features or not set(kinds.values()) <= {"number", "category", *DATE_KINDS}:
        raise ValueError("its features are badly described")


def unusual(spellings: Mapping[str, Spelling | None]) -> dict[str, Spelling]:
    """Those that are worth storing."""
    return {name: each for name, each in spellings.items() if each and each != Spelling()}


def new_manifest(
    *,
    n_rows: int,
    left_out: dict[str, int],
    kinds: dict[str, str],
    label: Label,
    several: Sequence[tuple[Label, Privacy | None]] = (),
    spellings: Mapping[str, Spelling | None] | None = None,
    release_id: str | None = None,
    bags_from: str | None = None,
    privacy: Privacy | None = None,
    noised: str | None = None,
    **fields: Any,
) -> Manifest:
    """A manifest of these facts, of what follows from them, and of `ManifestRecord`'s `fields`."""
    size, mode = 1 if noised == "row" else fields["min_size"], fields["mode"]

    def recorded(label: Label, privacy: Privacy | None, n_labels: int = 1) -> PrivacyRecord | None:
        if privacy is None:
            return None
        chosen = (
            partial(class_mechanism, n_classes=len(label.classes)) if label.classes else mechanism
        )
        if n_labels == 1:
            noise = chosen(privacy, size, mode)
        elif mode == "mir":
            noise = chosen(share_of(privacy, n_labels, size), 1, "llp")
        else:
            noise = chosen(share_of(privacy, n_labels), size, mode)
        epsilon, delta = privacy.epsilon / n_labels, privacy.delta / n_labels
        return PrivacyRecord(epsilon, delta, [*privacy.bounds], noise.name, noised, privacy.binary)

    labels = [LabelRecord.of(each, recorded(each, its, len(several))) for each, its in several]
    has_positives = any(each.positive[1:] for each in (label, *(each for each, _ in several)))
    labels = labels if len(labels) > 1 else []
    version = 2 if fields.get("exposure") or labels or label.classes else 1
    return ManifestRecord(
        release_id=release_id or uuid.uuid4().hex,
        saw_labels_according_to="fastagg" if bags_from is None else "the owner",
        n_rows=n_rows,
        n_input_rows=n_rows + sum(left_out.values()),
        left_out={reason: count for reason, count in left_out.items() if count},
        features=list(kinds),
        feature_kinds=kinds,
        spellings=unusual(spellings or {}),
        label=LabelRecord.of(label),
        labels=labels,
        bags_from=bags_from,
        privacy=recorded(label, privacy),
        **{
            "version": 3 if has_positives else version,
            "pooled_rows": 0,
            "n_partitions": 1,
            **fields,
        },
    ).to_dict()


def manifest_path(path: PathLike) -> Place:
    found = place(path)
    return place(f"{found if isinstance(found, Remote) else os.path.abspath(found)}.manifest.json")


def encoded(manifest: Manifest) -> bytes:
    return (json.dumps(manifest, indent=1) + "\n").encode()


def save_release(
    tables: Iterable[pa.Table],
    manifest: Callable[[], Manifest],
    path: PathLike,
    escape: bool,
    overwrite: bool,
) -> Manifest:
    """Write a release and its manifest. `manifest` is called once `tables` has run out."""
    if path == "-":
        raise InputError(
            "a release has a manifest beside it, so it needs a file. Name one as the `output`."
        )
    with drafting(path) as draft:
        if place(path).is_dir():
            raise InputError(f"{shown(path)} is a folder. Name a file to write to.")
        write_tables(tables, draft, path, escape, lambda: {MANIFEST_KEY: encoded(manifest())})
        stored, kind = manifest(), kind_of(path)
        if kind != "parquet":
            delimiter = kind if len(kind) == 1 else None
            stored = stored | {"sha256": _digest(draft), "delimiter": delimiter, "escaped": escape}
        with exclusively(path):
            if not overwrite:  # Another job may have written there since this one began.
                require_replaceable_release(path, stored["release_id"])
            _publish_with_manifest(lambda: publish(draft, path), stored, path)
    return stored


def require_replaceable_release(
    path: PathLike, release_id: str | None = None, is_a_night: bool = False
) -> None:
    """Refuse to replace anything but the same release, or one that can be made again."""
    if place(path).is_dir():
        return
    if is_vacant(path):
        require_own_kind(
            manifest_path(path), "a manifest", rb'\s*\{\s*"format":\s*"fastagg release"'
        )
    elif (found := stored_manifest(path)) is None:
        raise would_be_lost(path, "not a release")
    else:
        require_repeatable(path, found, release_id, is_a_night)


def require_repeatable(
    path: PathLike, found: Manifest, release_id: str | None, is_a_night: bool = False
) -> None:
    if found["release_id"] == release_id:
        return
    if is_a_night or found.get("has_ledger") or "already released" in found["left_out"]:
        raise would_be_lost(path, "a ledger's release, which cannot be made again")
    if found["privacy"]:
        raise would_be_lost(path, "a private release, whose noise cannot be drawn again for free")


def stored_manifest(path: PathLike) -> Manifest | None:
    """That of the file at `path`, if that is a whole release."""
    with suppress(OSError, ValueError):
        beside = manifest_beside(path) if place(path).is_file() else None
        if beside is not None and beside.get("sha256"):
            return beside
        with place(path).open("rb") as file:
            inside = (pq.read_metadata(file).metadata or {}).get(MANIFEST_KEY)
        return inside and ManifestRecord.parse(inside, path)
    return None


def publish_with_manifest(put: Callable[[], None], manifest: Manifest, path: PathLike) -> None:
    """Call `put`, which replaces the release at `path`, and change the manifest with it."""
    with exclusively(path):
        _publish_with_manifest(put, manifest, path)


def _publish_with_manifest(put: Callable[[], None], manifest: Manifest, path: PathLike) -> None:
    current, incoming, outgoing = _places(path)
    if current.is_dir():
        raise InputError(f"{shown(current)} is a folder, where the manifest must go. Move it.")
    with drafting(current) as draft:
        draft.write_bytes(encoded(manifest))
        if incoming.exists() and not current.exists() and _fits(incoming, path):
            incoming.replace(current)  # Finish what a killed writer began.
        publish(draft, incoming)
    try:
        if current.exists():
            current.replace(outgoing)
        put()
    except OSError:
        if outgoing.exists():
            outgoing.replace(current)
        incoming.unlink()
        raise
    incoming.replace(current)
    outgoing.unlink(missing_ok=True)


def manifest_beside(path: PathLike) -> Manifest | None:
    """The manifest beside the release at `path`, checked against its digest if it has one."""
    current, *waiting = _places(path)
    if not current.exists():
        found = next((each for each in waiting if each.exists() and _fits(each, path)), None)
        return None if found is None else _read(found)
    manifest = _read(current)
    if manifest.get("sha256") and place(path).is_file() and not _fits(current, path):
        raise _mismatch(path)
    return manifest


def load_manifest(path: PathLike, schema: pa.Schema, beside: Manifest | None) -> Manifest | None:
    """The release's manifest, if it has one. Parquet holds its own, which `beside` must equal."""
    if beside is not None and beside.get("sha256"):
        return beside
    inside = (schema.metadata or {}).get(MANIFEST_KEY)
    embedded = None if inside is None else ManifestRecord.parse(inside, path) | {"sha256": None}
    if beside is not None and embedded != beside | {"sha256": None}:
        raise _mismatch(path)
    return embedded


def _mismatch(path: PathLike) -> MismatchError:
    return MismatchError(
        f"{shown(path)} does not match its manifest: one of them was changed, or they are from "
        "different releases. Copy both again, or move the manifest away and fit with `loss=`."
    )


def _places(path: PathLike) -> tuple[Any, Any, Any]:
    current = manifest_path(path)
    return (
        current,
        current.with_name(f".{current.name}.new"),
        current.with_name(f".{current.name}.old"),
    )


def _digest(path: PathLike) -> str:
    digest = hashlib.sha256()
    with place(path).open("rb") as file:
        while block := file.read(2**23):
            digest.update(block)
    return digest.hexdigest()


def _fits(manifest: Place, path: PathLike) -> bool:
    if not place(path).is_file():
        return False
    return _read(manifest).get("sha256") == _digest(path)


def _read(path: Place) -> Manifest:
    return ManifestRecord.parse(read_bytes(path), path)
