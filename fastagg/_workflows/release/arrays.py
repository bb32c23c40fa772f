"""A released table as arrays, for learners that take no tables."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._columns.kinds import Unseen
from fastagg._columns.survey import Survey
from fastagg._design.blocks import Blocks
from fastagg._io.inputs import ReleaseInHand, opened, opened_release, required_manifest
from fastagg._io.manifest import Manifest
from fastagg._io.reading import ReadPlan
from fastagg._labels.release import Release
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.names import find_columns
from fastagg._utils.threads import chunks
from fastagg._utils.validation import read_only
from fastagg._workflows.fit.columns import ReleasedColumns
from fastagg._workflows.fit.releases import Stated

_MOST_DENSE_CELLS = 2**25
_BATCH_CELLS = 2**19


@dataclass(frozen=True)
class Layout:
    """How a release's columns become a matrix."""

    encoder: Encoder
    manifest: Manifest
    is_sparse: bool

    @classmethod
    def of(cls, rows: Batch, manifest: Manifest) -> Self:
        kinds: dict[str, Any] = manifest.feature_kinds
        find_columns(kinds, rows.table.column_names, "the manifest's features")
        encoder = Survey.of(rows, kinds).encoder(list(kinds), None).required()
        is_huge = len(rows.table) * encoder.width > _MOST_DENSE_CELLS
        return cls(encoder, manifest, is_huge and encoder.width > 4 * encoder.row_width)

    def of_new(self, given: Any) -> Any:
        """The matrix of rows that are written as the release's input was."""
        encoder, unseen = self.encoder.spelt_as(self.manifest.spellings), Unseen()
        with opened(given, ReadPlan().obeying(encoder.kinds, encoder.spellings)) as table:
            find_columns(encoder.kinds, table.columns, "the release's features")
            X = replace(self, encoder=encoder).matrix(table.whole(), unseen)
        for name in (each.column for each in encoder.categories if self.is_sparse):
            if new := unseen.get(name):
                warn(
                    "unfamiliar-rows",
                    f"some levels of {quoted(name)} are not in the release, so they get no flag, "
                    f"like its commonest level: {listed(sorted(new), 3)}.",
                )
                new.clear()
        encoder.report(unseen, X.shape[0])
        return X

    def matrix(self, whole: Batch, unseen: Unseen | None = None) -> Any:
        """The encoder works in float64, so it is given a few rows at a time."""
        from scipy.sparse import csr_array, vstack

        encoder, n_rows = self.encoder, len(whole.table)
        kind = np.float32 if encoder.vectors else np.float64
        X = np.empty((0 if self.is_sparse else n_rows, encoder.width), kind)
        pieces, width = [], encoder.row_width if self.is_sparse else encoder.width
        for rows in chunks(n_rows, 1 + _BATCH_CELLS // width):
            batch = Batch(whole.table[rows], whole.first + rows.start, whole.locate)
            found: Any = encoder.matrix(batch, unseen)
            if encoder.vectors:
                self._require_single(found, batch)
            if self.is_sparse:
                pieces.append(found.to_sparse().astype(kind))
            else:
                X[rows] = found.toarray() if isinstance(found, Blocks) else found
        return csr_array(vstack([csr_array(X), *pieces])) if self.is_sparse else X

    def _require_single(self, found: Any, batch: Batch) -> None:
        blocks = found if isinstance(found, Blocks) else Blocks.of_numbers(found)
        if (is_large := np.abs(blocks.numbers) > np.finfo(np.float32).max).any():
            row, column = np.argwhere(is_large)[0]
            raise InputError(
                f"feature {quoted(self.encoder.names[blocks.places[column]])} is "
                f"{blocks.numbers[row, column]:g} {batch.where(row)}, which is too large for "
                "float32, the type of features with an embedding. Rescale that column."
            )


def layout_of(released: ReleaseInHand) -> Layout:
    return Layout.of(*_read(released))


def arrays(released: ReleaseInHand, label: str | None) -> tuple[Any, Release, Layout]:
    rows, manifest = _read(released)
    release, layout = _release(rows, manifest, label), Layout.of(rows, manifest)
    return layout.matrix(rows), release, layout


def _read(released: ReleaseInHand) -> tuple[Batch, Manifest]:
    with opened_release(released) as table:
        rows, manifest = table.whole(), required_manifest(table, released)
    if not len(rows.table):
        raise InputError("the release has no rows. Give one with at least one bag.")
    return rows, manifest


def _release(rows: Batch, manifest: Manifest, label: str | None) -> Release:
    names = rows.table.column_names
    columns = ReleasedColumns.of(names, None, label, Stated.of(manifest))
    described = columns.described
    assert described is not None  # There is a manifest.
    columns = columns.exposed(None if described.classes else manifest.exposure, names)
    columns.require_filled(rows)
    (bags, labels), exposure = columns.read(rows.table), columns.exposures(rows)
    if len(rows.table) != manifest.n_rows:
        replace(columns, min_size=manifest.min_size).require_whole(bags.sizes)
    follows_noise = columns.provenance.from_labels and not manifest.saw_labels
    bags = replace(
        bags,
        strategy=manifest.strategy,
        saw_labels=manifest.saw_labels,
        _noise_id=manifest.release_id if follows_noise else None,
    )
    return Release._of(
        described,
        bags,
        labels,
        manifest.mode,
        exposure=None if exposure is None else read_only(exposure.copy()),
        favoured=dict(manifest.favoured),
        _family=described.family(None)[0],
    )
