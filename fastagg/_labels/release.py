"""What the owner hands over: bags, and one label for each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags import Bags, as_bags
from fastagg._labels.aggregation import aggregated
from fastagg._labels.classes import (
    Classes,
    as_classes,
    class_codes,
    looks_like_classes,
)
from fastagg._labels.entropy import Entropy
from fastagg._labels.label import Label, are_flags
from fastagg._labels.mechanisms import PrivateLabels, noise_id
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy, as_privacy, for_type_of
from fastagg._utils.choices import MODES
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, listed
from fastagg._utils.html import Displayed
from fastagg._utils.pairing import shared_index
from fastagg._utils.types import FloatArray, Seed
from fastagg._utils.validation import (
    as_choice,
    as_generator,
    as_matrix,
    as_vector,
    read_only,
    require_finite,
    require_rows,
)


@documented
@dataclass(frozen=True, eq=False)
class Release(Displayed):
    """Bags and one label for each. `release` makes one; this wraps labels from elsewhere.

    Parameters
    ----------
    labels : array_like or mapping
        In the order of `bags.keys`, or a mapping or pandas Series from key to label. With
        `classes`, a bag's label is its share of each: (n_bags, n_classes) in all.
    privacy : Privacy, optional
        The guarantee that the labels were released under. No noise is added here.
    classes : list, optional
        The names of the columns of `labels`.

    Attributes
    ----------
    favoured : dict
        From `guided`: the columns that its bags follow, each with its share of their weight.
    exposure : ndarray of shape (n_rows,) or None
        From `TableRelease.arrays`: each row's exposure, if the table has one. `fit`, `BagLoss` and
        `Model.score` use it unless they are given another.

    Examples
    --------
    >>> Release(Bags.from_ids(["b", "a", "b"]), {"a": 1.0, "b": 0.5}).labels.tolist()
    [1.0, 0.5]
    """

    bags: Bags
    labels: FloatArray
    mode: str
    privacy: Privacy | None
    classes: Classes | None = None
    favoured = MappingProxyType[Any, float]({})
    exposure = cast(FloatArray | None, None)
    _noises_rows = False
    _n_labels = 1
    """How many labels share the ε and δ of `privacy`."""
    _family = ""
    """The usual one, if a manifest has settled it."""
    _of_flags = False

    def __init__(
        self,
        bags: Bags,
        labels: ArrayLike | Mapping[Any, float],
        mode: str = "llp",
        privacy: Privacy | None = None,
        classes: Iterable[Any] | None = None,
    ) -> None:
        if classes is None:
            values = as_vector(_in_bag_order(labels, as_bags(bags)), "labels")
        else:
            values = _as_shares(labels, as_bags(bags), classes := as_classes(classes))
        if len(values) != bags.n_bags:
            raise InputError(
                f"there are {len(values):,} labels for {bags.n_bags:,} bags. Give one label a bag, "
                "or call release(y, bags) to make them from the rows' labels."
            )
        self.__dict__.update(
            bags=bags,
            labels=read_only(values.copy()),
            mode=as_choice(mode, "mode", MODES),
            privacy=None if privacy is None else as_privacy(privacy),
            classes=classes,
        )

    @classmethod
    def _of(cls, label: Label, bags: Bags, labels: FloatArray, mode: str, **more: Any) -> "Release":
        """`more` are other attributes."""
        released = cls(bags, labels, mode, label.privacy, label.classes or None)
        if (noise := label.noise) is not None:
            released.__dict__.update(_noises_rows=noise.is_on_rows, _n_labels=noise.n_labels)
        released.__dict__.update(_of_flags=label.is_chance, **more)
        return released

    def _exposure_for(self, family: str | None, given: Any) -> Any:
        """The exposure that was given, or else its own if the family can take one."""
        takes_own = given is None and family in (None, "poisson", "tweedie")
        return self.exposure if takes_own else given

    @property
    def _usual_family(self) -> str:
        """The family that suits the label. For classes it is settled later."""
        if self.privacy is not None:
            is_chance = Label("y", noise=Noise(self.privacy)).is_chance
        else:
            is_chance = self._of_flags or (self.classes is None and are_flags(self.labels))
        return self._family or ("binomial" if is_chance else "gaussian")

    def __repr__(self) -> str:
        classes = "" if self.classes is None else f", classes={self.classes!r}"
        return f"Release({self.bags!r}, mode={self.mode!r}, privacy={self.privacy!r}{classes})"


def _as_shares(labels: Any, bags: Bags, classes: Classes) -> FloatArray:
    """A data frame's columns are found by name if they are the classes, and its rows by index."""
    if set(getattr(labels, "columns", ())) == set(classes):
        labels = np.column_stack([_in_bag_order(labels[each], bags) for each in classes])
    elif hasattr(labels, "iloc") and labels.ndim == 2:
        labels = np.column_stack([_in_bag_order(each, bags) for _, each in labels.items()])
    elif isinstance(labels, Mapping):
        labels = _in_bag_order(labels, bags)
    shares = np.ascontiguousarray(as_matrix(labels, "labels"), np.float64)
    if shares.shape[1] != len(classes):
        raise InputError(
            f"labels has shape {shares.shape} for {len(classes)} classes. Give each bag's share of "
            "each class, or call release(y, bags, classes=) to make them from the rows' classes."
        )
    require_finite(shares, "labels")
    return shares


def _in_bag_order(labels: Any, bags: Bags) -> Any:
    if not hasattr(labels, "items"):
        return labels
    by_key, keys = dict(labels.items()), bags.keys.tolist()
    if len(by_key) < len(labels) or len(keys) < len(labels) == len(bags.ids):
        raise InputError(
            f"there are {len(labels):,} labels for {len(keys):,} bags, which looks like one a row. "
            "Give one label a bag, or call release(y, bags) to make them from the rows' labels."
        )
    lacking = [key for key in keys if key not in by_key]
    if lacking and not isinstance(labels, Mapping) and list(by_key) == list(range(len(keys))):
        return labels  # A Series that was never given an index.
    if lacking:
        raise InputError(f"labels has no entry for bag {listed(lacking, 3)}. Give each bag one.")
    return [by_key[key] for key in keys]


def as_release(released: object) -> Release:
    if not isinstance(released, Release):
        raise InputError(
            f"release is a {type(released).__name__}. Pass release(y, bags), or "
            "Release(bags, labels) for bag labels from elsewhere."
        )
    return released


@documented
def release(
    y: ArrayLike,
    bags: Bags,
    *,
    mode: str = "llp",
    privacy: Privacy | None = None,
    classes: Iterable[Any] | str | None = None,
    rng: Seed = None,
) -> Release:
    """Replace the rows' labels by one label a bag. The result keeps no row's label.

    Parameters
    ----------
    y : array_like of shape (n_rows,)
        True labels, or those from `privatize`, whose guarantee the release then carries.
    classes : list or "auto", optional
        For labels that are classes: a bag's label is then its share of each, or under MIR 1 for
        the class drawn. "auto" takes those in `y`, sorted, as text of more than two values does
        unasked. Under privacy they must be listed, and the guarantee's bounds play no part.
    rng : int or numpy.random.Generator, optional
        Seeds the MIR draw together with the labels, so that a guessed seed does not reveal it.
        Under privacy the system's entropy is used instead.

    Returns
    -------
    Release
        The bags and their labels.

    Examples
    --------
    >>> release([1, 3, 10, 20], Bags.from_ids([0, 0, 1, 1])).labels.tolist()
    [2.0, 15.0]
    """
    shared_index(bags=bags, y=y)
    as_choice(mode, "mode", MODES)
    if classes is None and not looks_like_classes(y):
        label, values = _numbers(y, privacy), as_vector(y, "y")
    else:
        label, values = _classes(y, "auto" if classes is None else classes, privacy)
    require_rows("y", len(values), "bags", len(as_bags(bags).ids))
    if label.noise is not None:
        _require_blind(bags, label, noise_id(y))
    (labels,) = aggregated([label], [values], bags, mode, as_generator(rng), Entropy())
    return Release._of(label.knowing(values), bags, labels, mode)


def _numbers(y: ArrayLike, privacy: Privacy | None) -> Label:
    carried = y.privacy if isinstance(y, PrivateLabels) else None
    privacy = None if privacy is None else for_type_of(y, privacy)
    if privacy is not None and carried not in (None, privacy, replace(privacy, binary=True)):
        raise InputError(f"y was privatized with {carried}. Leave privacy out: y carries it.")
    privacy = carried or privacy
    return Label("y", noise=Noise(privacy, is_on_rows=carried is not None) if privacy else None)


def _classes(y: ArrayLike, classes: Any, privacy: Privacy | None) -> tuple[Label, FloatArray]:
    if getattr(y, "privacy", None) is not None:
        raise InputError("privatize is for numbers. Pass the true classes, and `privacy=` here.")
    classes, codes = class_codes(y, classes, privacy is not None)
    noise = None
    if privacy is not None:
        noise = Noise(Privacy(as_privacy(privacy).epsilon, (0, 1), privacy.delta), len(classes))
    return Label("y", classes=classes, noise=noise), codes.astype(np.float64)


def _require_blind(bags: Bags, label: Label, noise: str | None) -> None:
    if label.classes and bags._depend_on_labels:
        raise InputError(
            "these bags were made from labels, so noise on their shares of the classes would "
            "not keep the guarantee. Use a strategy that reads only X."
        )
    if bags.saw_labels:
        raise InputError(
            "these bags were made from true labels, so they give the labels away whatever noise "
            "follows. Use a strategy that reads only X, or take noisy = privatize(y, privacy) and "
            "pass noisy to both make_bags and release."
        )
    if bags._noise_id not in (None, noise):
        raise InputError(
            "these bags were made from privatized labels, and new noise would spend epsilon twice. "
            "Pass release the same result of privatize that make_bags was given."
        )
