"""An owner's choices for a release."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from fastagg._bags import GIVEN
from fastagg._columns.frames import find_column, find_columns
from fastagg._columns.persons import may_name_persons
from fastagg._labels.calibration import noise_scale
from fastagg._labels.label import BAG, BAG_LABEL
from fastagg._labels.privacy import Privacy, as_privacy
from fastagg._utils.choices import (
    CONSENTS,
    EXACT_LABELS,
    MODES,
    RELEASE_STRATEGIES,
    REPEATED_PERSONS,
    SMALL_GROUPS,
    asks_for_exact_labels,
    traits,
)
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.validation import as_choice, as_real
from fastagg._workflows.bag_columns import exposure_column
from fastagg._workflows.census import Roles
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.release.recurring import RecurringOptions
from fastagg._workflows.specs import BagOptions, LabelOptions, Names, as_names, require_free


class Fallback(NamedTuple):
    """The bounds, if any, for a label that was given none of its own and is not boolean."""

    bounds: Any


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(RecurringOptions, BagOptions, LabelOptions):
    """
    Parameters
    ----------
    label : str or list of str
        The label column, or several that share the bags and ε. For several, `positive`, `classes`,
        `missing_labels` and `bounds` are each one for all, or a mapping by label.
    exposure : str, optional
        For counts, the column of each row's time at risk. It goes out, and is no feature.
    strategy : str
        As in `make_bags`, or "priorboost". Any can be private: the right route is taken.
    label_weight : float, optional
        For the "joint" strategy, as in `make_bags`.
    keep_order : bool
        Keep the input's order. By default rows are shuffled, to hide a sort by label.
    small_groups : {"error", "drop", "pool", "hold"}
        What to do with groups below `min_size`. "hold" keeps them in the `ledger` for later.
    bags_from : str, optional
        A column that fixes the bags.
    publish : str or list of str, optional
        The only columns that may go out, so that one which is new upstream does not. They go out
        even if they are ids, or give the label away.
    allow : str or list of str, optional
        Consent to what is otherwise refused. "exact-labels": without noise, labels that a receiver
        can read off. "repeated-persons": noise that protects each row, though a person has
        several. "new-label": rows that the `ledger` has released under another label's name.
    """

    mode: str = "llp"
    exposure: str | None = None
    label_weight: float | None = None
    keep_order: bool = False
    small_groups: str = "error"
    bags_from: str | None = None
    publish: Names = None
    allow: Names = None
    privacy: Privacy | None = None
    epsilon: float | None = None
    bounds: Any = None
    delta: float | None = None
    _booleans: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.publish is not None:
            self.__dict__["publish"] = as_names(self.publish)
        words = (word.strip() for each in as_names(self.allow) for word in str(each).split(","))
        self.__dict__["allow"] = tuple(
            as_choice(each, "word for `allow`", CONSENTS) for each in words
        )
        as_choice(self.strategy, "strategy", RELEASE_STRATEGIES)
        as_choice(self.mode, "mode", MODES)
        as_choice(self.small_groups, "way with small groups", SMALL_GROUPS)
        if self.bags_from is not None and (self.within or self.strategy != "whitened"):
            raise InputError("`bags_from=` fixes the bags. Leave out `within=` and `strategy=`.")
        if self.label_weight is not None:
            as_real(self.label_weight, "label_weight", least=0.0)
            if "label_weight" not in traits(self.strategy).options:
                raise InputError("`label_weight` is only for `strategy=joint`. Leave it out.")
        is_several = len(self.labels) > 1
        if is_several and traits(self.bagging).sees_labels:
            raise InputError(
                f'strategy "{self.strategy}" follows one label, and there are several. Choose a '
                "`strategy` that reads only features."
            )
        if self.epsilon is not None:
            given = self._bounds()
            checked = [Privacy(self.epsilon, _pair(each), self.delta or 0.0) for each in given]
            self._resolve("privacy", "epsilon", checked[0])
            bounds = {
                name: each if isinstance(each, Fallback) else privacy.bounds
                for name, each, privacy in zip(self.labels, given, checked, strict=True)
            }
            is_open = is_several or isinstance(given[0], Fallback)
            self.__dict__.update(bounds=bounds if is_open else None, delta=None)
        elif self.delta or (
            self.bounds is not None and not (self.privacy and (is_several or self._unbounded))
        ):
            raise InputError(
                "`bounds=` and `delta=` do nothing without `epsilon=`. Add it, or leave them out."
            )
        if self.privacy is not None:
            noise_scale(as_privacy(self.privacy), self.min_size if self.mode == "mir" else 1)
            if not is_several:
                self.__dict__["privacy"] = self.guarantees[0]
        self._check_recurring(self.privacy, self.small_groups == "hold")

    def _bounds(self) -> list[Any]:
        """Each label's. Bounds for all of several labels pass over those that have their own."""
        is_several = len(self.labels) > 1
        usual = self.privacy.bounds if isinstance(self.privacy, Privacy) else None
        is_shared = is_several and not isinstance(self.bounds, Mapping)
        given = zip(*map(self.by_label, ("bounds", "positive", "classes")), strict=True)
        found = []
        for name, (bounds, positive, classes) in zip(self.labels, given, strict=True):
            if is_shared or bounds is None:
                bounds = usual if bounds is None else bounds
                bounds = Fallback(bounds) if is_several or bounds is None else bounds
            is_two_valued = positive is not None or name in self._booleans
            if classes is not None or (is_two_valued and isinstance(bounds, Fallback)):
                bounds = 0, 1
            found.append(bounds)
        return found

    @property
    def _unbounded(self) -> list[str]:
        """The labels that have no bounds, unless they turn out to be boolean."""
        return [
            name
            for name, each in zip(self.labels, self._bounds(), strict=True)
            if isinstance(each, Fallback) and each.bounds is None
        ]

    @property
    def guarantees(self) -> list[Privacy | None]:
        """For each label, its own bounds with the ε and δ that all of them share."""
        if (privacy := self.privacy) is None:
            return [None] * len(self.labels)
        given = map(self.by_label, ("positive", "missing_labels", "classes"))
        found: list[Privacy | None] = []
        for name, bounds, positive, missing, classes in zip(
            self.labels, self._bounds(), *given, strict=True
        ):
            own = replace(privacy, bounds=_pair(bounds))
            is_two_valued = positive is not None or name in self._booleans
            is_binary = is_two_valued and own.bounds == (0, 1) and not _is_between(missing)
            is_promised = privacy.binary and own.bounds == privacy.bounds
            found.append(replace(own, binary=classes is None and (is_binary or is_promised)))
        return found

    def for_types(self, schema: pa.Schema) -> Self:
        """With what the labels' types settle: a boolean needs no bounds, and takes less noise.

        Text and Python objects are never boolean here, since that would depend on their values.
        """
        if self.privacy is None:
            return self
        typed = copy(self)
        typed.__dict__["_booleans"] = tuple(
            name
            for name in self.labels
            if pa.types.is_boolean(schema.field(find_column(name, schema.names, "`label`")).type)
        )
        for name in typed._unbounded:
            raise InputError(
                f"privacy needs bounds for {quoted(name)}: the lowest and the highest label, "
                "chosen without looking at the data. Give `bounds=(LOW, HIGH)`, or for text "
                "its `positive=` value or a list of its `classes=`."
            )
        if len(self.labels) == 1:
            typed.__dict__["privacy"] = typed.guarantees[0]
        return typed

    @property
    def bagging(self) -> str:
        """The strategy, or "given" if a column fixes the bags."""
        return self.strategy if self.bags_from is None else GIVEN

    @property
    def allowed(self) -> list[str]:
        """What the owner has consented to, in words or by the choice of bags."""
        is_implied = self.privacy is None and asks_for_exact_labels(self.bagging, self.min_size)
        return sorted({*as_names(self.allow), *[EXACT_LABELS] * is_implied})

    def on(self, sample: pa.Table) -> tuple[Roles, LabelReader]:
        """The columns' roles, and the reader of the label, in a table that begins like `sample`."""
        columns = sample.column_names
        reader = self.for_types(sample.schema).reader(columns, self.privacy is not None)
        fixed = (
            [] if self.bags_from is None else [find_column(self.bags_from, columns, "`bags_from`")]
        )
        groups = fixed or find_columns(self.within, columns, "`within`")
        for name in set(reader.names).intersection(groups):
            raise InputError(
                f"bags grouped by the label column {quoted(name)} would give every label "
                "away. Choose another column for `within=` or `bags_from=`."
            )
        withheld = [*reader.names, *self._unlisted(columns, reader.names)]
        dropped = find_columns(self.drop, columns, "`drop`")
        exposure = exposure_column(self.exposure, columns, self.features, [*withheld, *dropped])
        unused = fixed if exposure is None else [*fixed, exposure]
        keys = find_columns(self.key_columns, columns, "`key`")
        person = [] if self.person is None else [find_column(self.person, columns, "`person`")]
        chosen = find_columns(self.features, columns, "`features`")
        unused = [*unused, *(name for name in (*keys, *person) if name not in chosen)]
        roles = self.roles(sample, withheld, unused, groups, not self.keep_order)
        roles = replace(roles, exposure=exposure)
        if self.publish is None:
            roles = replace(roles, unnamed=self.unnamed(columns, roles)).without_ids(keys)
        if self.privacy is not None and not person and REPEATED_PERSONS not in self.allowed:
            found = (each.name for each in sample.schema if may_name_persons(each))
            roles = replace(roles, may_be_persons=[n for n in found if n not in reader.names])
        require_free(roles.carried, (BAG, BAG_LABEL))
        return roles, reader

    def _unlisted(self, columns: list[str], labels: list[str]) -> list[str]:
        """The columns that `publish` keeps back."""
        if self.publish is None:
            return []
        allowed = find_columns(self.publish, columns, "`publish`")
        for name in [*labels, *find_columns(self.drop, columns, "`drop`")]:
            if name in allowed:
                raise InputError(
                    f"column {quoted(name)} is the label or dropped, so it cannot go out. "
                    "Take it out of `publish=`."
                )
        for name in find_columns(self.features, columns, "`features`"):
            if name not in allowed and name not in labels:
                raise InputError(
                    f"column {quoted(name)} is a feature, so it must go out. "
                    "Add it to `publish=`, or take it out of `features=`."
                )
        return [name for name in columns if name not in allowed and name not in labels]


def _pair(bounds: Any) -> Any:
    if isinstance(bounds, Fallback):
        return (0, 1) if bounds.bounds is None else bounds.bounds
    return bounds


def _is_between(missing: Any) -> bool:
    """Whether rows without a label are given one that is neither 0 nor 1."""
    try:
        return 0 < float(missing) < 1
    except (TypeError, ValueError):
        return False
