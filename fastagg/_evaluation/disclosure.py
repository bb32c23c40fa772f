"""What a release gives away, measured against the true labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features, as_features
from fastagg._design.dense import float_rows
from fastagg._design.whitening import Space
from fastagg._evaluation.clipping import Clipping
from fastagg._evaluation.disguise import disguise_notice, revealing_columns, sample_step
from fastagg._evaluation.worst_case import (
    Range,
    Seen,
    WorstCase,
    fixed_classes,
    fixed_rows,
    worst_case,
)
from fastagg._labels.aggregation import bag_means, one_label_a_bag
from fastagg._labels.classes import class_codes, one_hot
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release, as_release
from fastagg._models.block_passes import new_part
from fastagg._models.linear import fit_parts
from fastagg._models.problem import Problem, Provenance, Settings
from fastagg._models.target import Target
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, Message, quoted
from fastagg._utils.html import Displayed
from fastagg._utils.pairing import column_names, shared_index
from fastagg._utils.threads import available_cores, row_chunks
from fastagg._utils.types import FeaturesLike, FloatArray
from fastagg._utils.validation import as_vector, require_rows

_MOST_CLASSES = 20
_REVEALING_RATIO = 0.65  # Bags of 2 that tell nothing but their mean give 0.71.


@dataclass(frozen=True)
class Audit(Displayed):
    """What a release gives away. It is computed from true labels, so for the owner only.

    Parameters
    ----------
    n_rows, n_bags, smallest_bag, largest_bag : int
        Of the rows that were audited.
    mode : str
        The release's mode.
    privacy : Privacy or None
        Its guarantee.
    guess_error_ratio : float
        An outsider's root mean square error in guessing labels with the release, over that of a
        linear model on the features alone. 1 is nothing learned and 0 everything; a mean of k
        unrelated labels gives √(1 − 1/k).
    guess_accuracy, baseline_accuracy : float or None
        For two-valued labels and classes, the shares guessed right with and without the release.
    homogeneous_share : float
        The share of rows in bags whose labels are all equal.
    homogeneous_by_class : dict
        That share among the rows of each label value, if there are few values.
    clipped_share : float
        The share of labels outside the privacy bounds.
    revealing_columns : tuple of str
        The published columns that each all but give the label away.
    features_suffice : bool
        Whether a linear model of the features does, with no release at all.
    tree_guess_error_ratio : float or None
        `guess_error_ratio` for an outsider who has boosted trees, if one was tried.
    worst_case : WorstCase or None
        From `audit`: the rows whose label is fixed exactly, as `n_fixed`, and its `subgroups`.
    label : str or None
        Of several labels, the one that these figures are for: the one given away most.
    clipping : tuple
        From a private release of a table: for each label, its `n_clipped` rows and the
        `share_of_total` by which that changed it.
    """

    n_rows: int
    n_bags: int
    smallest_bag: int
    largest_bag: int
    mode: str
    privacy: Privacy | None
    guess_error_ratio: float
    guess_accuracy: float | None
    baseline_accuracy: float | None
    homogeneous_share: float
    homogeneous_by_class: dict[Any, float]
    clipped_share: float
    revealing_columns: tuple[str, ...] = ()
    features_suffice: bool = False
    tree_guess_error_ratio: float | None = None
    worst_case: WorstCase | None = None
    label: str | None = None
    clipping: tuple[Clipping, ...] = ()

    @property
    def reveals_labels(self) -> bool:
        """Whether guesses improve greatly, or most labels can be read off their bags exactly."""
        exact = self.privacy is None and self.homogeneous_share > 0.5
        ratios = self.guess_error_ratio, self.tree_guess_error_ratio
        return exact or any(ratio is not None and ratio < _REVEALING_RATIO for ratio in ratios)

    def digest(self) -> str:
        """Sum the audit up.

        Returns
        -------
        str
            Two or three lines.
        """
        together = self.features_suffice and not self.revealing_columns
        verdict = ": this release gives labels away" if self.reveals_labels else ""
        is_untold = self.privacy and not any(each.n_clipped for each in self.clipping)
        clipped = f"; {self.clipped_share:.1%} of labels were clipped" if is_untold else ""
        which = "" if self.label is None else f"Of the labels, {quoted(self.label)} shows most. "
        return (
            f"{which}Guarantee: {self.privacy or 'none'}. An outsider's error in guessing a label "
            f"is {self.guess_error_ratio:.2f} of that from features alone{verdict}.\n"
            f"{self.homogeneous_share:.1%} of rows are in bags whose labels are all equal{clipped}."
            + ("\nThe features together give the label away: drop some." if together else "")
        )

    def __str__(self) -> str:
        lines = [self.digest()]
        if self.revealing_columns:
            lines.insert(0, f"Warning: {Message(disguise_notice(self.revealing_columns))}")
        lines += [
            f"  among rows labelled {quoted(value) if isinstance(value, str) else f'{value:g}'}: "
            f"{share:.1%}"
            for value, share in self.homogeneous_by_class.items()
        ]
        if self.tree_guess_error_ratio is not None:
            lines.append(f"An outsider with boosted trees: {self.tree_guess_error_ratio:.2f}.")
        if self.guess_accuracy is not None:
            lines.append(
                f"Labels guessed right: {self.guess_accuracy:.1%} with the release, "
                f"{self.baseline_accuracy:.1%} from features alone."
            )
        lines += [] if self.worst_case is None else [str(self.worst_case)]
        return "\n".join([*lines, "Computed from true labels: for the owner only."])


@documented
def audit(
    X: FeaturesLike | None,
    y: ArrayLike,
    release: Release,
    *,
    by: ArrayLike | None = None,
    previous: Release | Sequence[Release] = (),
) -> Audit:
    """Measure what `release` tells an outsider who knows X about the true labels `y`.

    The outsider is given a linear model fitted to all true labels, and the best linear mix of its
    prediction, its bag's mean prediction and the bag's label. A cleverer one may do better: this
    is evidence of disclosure, never proof of safety.

    Parameters
    ----------
    by : array_like of shape (n_rows,), optional
        Each row's subgroup, for the worst case.
    previous : Release or list of Release, optional
        Other releases of the same rows, in the same order, for the worst case.

    Returns
    -------
    Audit
        For the owner only.

    Examples
    --------
    >>> import fastagg as fa
    >>> y = np.arange(100.0) % 2
    >>> bags = fa.make_bags(y=y, min_size=5, strategy="labels")
    >>> audit(None, y, fa.release(y, bags)).guess_accuracy
    1.0
    """
    classes = as_release(release).classes
    labels = as_vector(y if classes is None else class_codes(y, classes)[1], "y")
    require_rows("y", len(labels), "the release", len(as_release(release).bags.ids))
    features = np.zeros((len(labels), 1)) if X is None else as_features(X)
    require_rows("X", len(features), "y", len(labels))
    shared_index(bags=release.bags, X=X, y=y)
    step = sample_step(*features.shape)
    names = column_names(X) or [f"x{column}" for column in range(features.shape[1])]
    columns = ((names[place], values) for place, values in _columns_of(features[::step]))
    revealing = revealing_columns(columns, labels[::step])
    others = previous if isinstance(previous, Sequence) else [previous]
    worst = _worst_case(labels, [release, *map(as_release, others)], by)
    result = audit_bags(features, labels, release)
    return replace(result, revealing_columns=revealing, worst_case=worst)


def _worst_case(y: FloatArray, releases: list[Release], by: ArrayLike | None) -> WorstCase:
    groups = {} if by is None else {"subgroup": np.asarray(by).ravel()}
    for values in groups.values():
        require_rows("by", len(values), "y", len(y))
    for each in releases[1:]:
        require_rows("a previous release", len(each.bags.ids), "y", len(y))
    shared_index(bags=releases[0].bags, by=by)
    if any((each.classes is None) != (releases[0].classes is None) for each in releases):
        raise InputError("only some of the releases are of classes. Give `previous` of one label.")
    known, rows = Range.of(y), [np.arange(len(y))] * len(releases)
    if releases[0].classes is not None:
        return worst_case(fixed_classes([*map(Seen, releases, rows)]), rows, "a class", groups)
    return worst_case(fixed_rows([*map(Seen, releases, rows)], known), rows, str(known), groups)


def _columns_of(X: Features) -> Iterator[tuple[int, FloatArray]]:
    """Each column with its place, but for sparse ones too empty to give anything away."""
    if not isinstance(X, Blocks):
        yield from enumerate(float_rows(X, slice(None)).T)
        return
    by_column = X.to_sparse().tocsc()
    for place in np.flatnonzero(np.diff(by_column.indptr) >= max(8, len(X) / 500)).tolist():
        yield place, by_column[:, [place]].toarray().ravel()


def audit_bags(X: Features, y: FloatArray, release: Release) -> Audit:
    """`audit`, without its look at single columns. For classes, `y` holds places among them."""
    if release.classes is not None:
        return audit_against(linear_guess(X, targets(y, release.classes)), y, release)
    if release.privacy is not None:  # A label that was clipped may be too large to square.
        low, high = release.privacy.bounds
        y = np.clip(y, low - 1e3 * (high - low), high + 1e3 * (high - low))
    baseline, unit = linear_guess(X, y), float(np.ptp(y)) or 1.0
    is_exact = np.std((y - baseline) / unit) < 0.01 * np.std(y / unit) and len(y) > 4 * X.shape[1]
    return replace(audit_against(baseline, y, release), features_suffice=bool(is_exact))


def targets(y: FloatArray, classes: Sequence[Any] | None) -> FloatArray:
    """What there is to guess: the labels, or an indicator for each class."""
    return y if classes is None else one_hot(y.astype(np.int64), len(classes))


def most_revealing(labels: Sequence[str], audits: Sequence[Audit]) -> Audit:
    """The most revealing of the audits of a release's labels."""
    if len(audits) == 1:
        return audits[0]
    named = (replace(each, label=name) for name, each in zip(labels, audits, strict=True))
    return min(named, key=lambda each: (not each.reveals_labels, each.guess_error_ratio))


def audit_against(baseline: FloatArray, y: FloatArray, release: Release) -> Audit:
    """`audit`, given the predictions from features alone."""
    bags, privacy = release.bags, release.privacy
    clues = [baseline, bag_means(baseline, bags)[bags.ids], release.labels[bags.ids]]
    truth = targets(y, release.classes)
    if release.classes is None:
        guess = linear_guess(np.column_stack(clues), y)
    else:
        pairs = zip(np.stack(clues).T, truth.T, strict=True)
        guess = np.column_stack([linear_guess(*pair) for pair in pairs])
    unit = float(np.ptp(truth)) or 1.0
    error, baseline_error = (np.linalg.norm((truth - each) / unit) for each in (guess, baseline))

    uniform = np.ones(bags.n_bags, np.bool_)
    uniform[bags.ids[one_label_a_bag(y, bags)[1]]] = False
    exposed = uniform[bags.ids]
    classes = np.unique(y[:1000])
    classes = np.unique(y) if len(classes) <= _MOST_CLASSES else classes
    accuracy = baseline_accuracy = None
    if release.classes is not None:
        accuracy, baseline_accuracy = (
            float(np.mean(each.argmax(axis=1) == y)) for each in (guess, baseline)
        )
    elif len(classes) == 2:
        accuracy, baseline_accuracy = (
            float(np.mean((each > classes.mean()) == (y == classes[1])))
            for each in (guess, baseline)
        )
    shown = classes.tolist() if len(classes) <= _MOST_CLASSES else []
    names = shown if release.classes is None else [release.classes[int(c)] for c in shown]
    return Audit(
        n_rows=len(y),
        n_bags=bags.n_bags,
        smallest_bag=int(bags.sizes.min()),
        largest_bag=int(bags.sizes.max()),
        mode=release.mode,
        privacy=privacy,
        guess_error_ratio=float(error / baseline_error) if baseline_error > 1e-9 else 1.0,
        guess_accuracy=accuracy,
        baseline_accuracy=baseline_accuracy,
        homogeneous_share=float(exposed.mean()),
        homogeneous_by_class={
            name: float(exposed[y == value].mean())
            for name, value in zip(names, shown, strict=True)
        },
        clipped_share=float(np.mean(truth != np.clip(truth, *privacy.bounds))) if privacy else 0.0,
    )


def linear_guess(X: Features, y: FloatArray) -> FloatArray:
    """The fitted values of least squares with an intercept, whatever X's rank."""
    if y.ndim == 2:
        return np.column_stack([linear_guess(X, np.ascontiguousarray(each)) for each in y.T])
    if isinstance(X, Blocks):  # With a penalty if levels are many, or they would fit any labels.
        unit = float(np.ptp(y)) or 1.0
        part = new_part(X, Target(Bags.from_ids(np.arange(len(y))), y / unit), available_cores())
        alpha = None if Problem.of(part.alone, Settings("bag")).is_underdetermined else 0.0
        model = fit_parts(part.alone, Settings("bag", alpha=alpha), Provenance("llp"))
        return unit * model._respond(X)
    space, tiles = Space.of(X, available_cores()), row_chunks(*X.shape)
    centred = y - y.mean()
    moments = sum(centred[rows] @ (float_rows(X, rows) - space.origin) for rows in tiles)
    coef = space.whitener @ (moments @ space.whitener) / len(y)
    fitted = np.concatenate([(float_rows(X, rows) - space.origin) @ coef for rows in tiles])
    return fitted + (y.mean() - fitted.mean())
