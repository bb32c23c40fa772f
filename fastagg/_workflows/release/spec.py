"""An owner's choices for a release."""

import os
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, replace
from typing import Any, NamedTuple

from fastagg._io.reading import READING, Reading, ReadPlan
from fastagg._labels.privacy import Privacy, as_privacy
from fastagg._utils.choices import (
    CONSENTS,
    EXACT_LABELS,
    GIVEN,
    MODES,
    Strategy,
    asks_for_exact_labels,
    traits,
)
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.options import (
    BOUNDS,
    COLUMN,
    COLUMNS,
    COUNT,
    NUMBER,
    PATH,
    SWITCH,
    Kind,
    Running,
    Saving,
    as_names,
    choice,
    group,
    keeping,
    option,
)
from fastagg._utils.stores import PathLike
from fastagg._utils.validation import as_choice, as_real
from fastagg._workflows.specs import SCHEDULER, Bagging, Columns, Labels


def _named_bounds(text: str) -> tuple[str, tuple[float, float]]:
    name, _, pair = text.rpartition("=")
    low, high = map(float, pair.split(","))
    return name, (low, high)


def _as_consents(words: Any, _: str) -> tuple[str, ...]:
    found = (word.strip() for each in as_names(words) for word in str(each).split(","))
    return tuple(as_choice(word, "word for `allow`", CONSENTS) for word in found)


def as_budget(budget: object, name: str = "budget") -> float:
    if (checked := as_real(budget, name)) <= 0:
        raise InputError(f"`budget` is {budget}. Give a number above 0, such as 4.")
    return checked


@dataclass(frozen=True, kw_only=True)
class Protection:
    """The guarantee that is asked for, and what the owner lets pass without one."""

    epsilon: float | None = option(
        NUMBER._replace(metavar="E"), "Add noise for label privacy. Smaller is more private."
    )
    bounds: Any = option(BOUNDS)
    bounds_of: Mapping[str, Any] | None = option(
        Kind("dict", "COL=LO,HI", _named_bounds, repeats="mapping"),
        "One label's own bounds, in place of `bounds`.",
    )
    delta: float | None = option(NUMBER._replace(metavar="D"))
    privacy: Privacy | None = option(
        Kind("Privacy", check=lambda privacy, _: as_privacy(privacy)),
        "The whole guarantee, in place of `epsilon`, `bounds` and `delta`.",
    )
    person: str | None = option(
        COLUMN, "The column that says whose row it is. Then ε is for all of a person's labels."
    )
    max_rows: int | None = option(
        COUNT, "With `person`, the most rows of one person in this release. The rest are left out."
    )
    allow: tuple[str, ...] = option(
        Kind("str or list of str", "WORD", check=_as_consents, repeats="list"),
        'Consent to what is otherwise refused. "exact-labels": without noise, labels that a '
        'receiver can read off. "repeated-persons": noise that protects each row, though a person '
        'has several. "new-label": rows that the `ledger` has released under '
        "another label's name.",
        (),
    )

    def __post_init__(self) -> None:
        if self.epsilon is not None and self.privacy is not None:
            raise InputError("privacy and epsilon set the same thing. Pass one of them.")
        if self.max_rows is not None and self.person is None:
            raise InputError("`max_rows` counts a person's rows. Name the column with `person=`.")
        if self.is_private and self.person is not None and self.max_rows is None:
            raise InputError(
                "noise for a person grows with their rows. Set the most with `max_rows=`, "
                "without looking at the labels."
            )

    @property
    def is_private(self) -> bool:
        return self.epsilon is not None or self.privacy is not None

    def within(self, bounds: Any) -> Privacy:
        """The guarantee, for labels that are clipped to these."""
        if self.privacy is None:
            return Privacy(self.epsilon, bounds, self.delta or 0.0)  # type: ignore[arg-type]
        own = replace(self.privacy, bounds=bounds)
        return replace(own, binary=own.binary and own.bounds == self.privacy.bounds)


@dataclass(frozen=True, kw_only=True)
class Recurring:
    """The options of a release that is made again and again."""

    ledger: PathLike | None = option(
        PATH._replace(metavar="DIR"),
        "A ledger's folder. It remembers which rows went out, so that none goes out twice.",
    )
    key: tuple[str, ...] = option(
        COLUMNS, "With `ledger`, the column that tells rows apart, or several that do together.", ()
    )
    budget: float | None = option(
        Kind("float", "EPSILON", float, keeping(as_budget)),
        "With `ledger`, a cap on the total ε of a person, or else of a row. The ledger's own holds "
        "too, and so does the last night's if none is given.",
    )

    def __post_init__(self) -> None:
        if self.ledger is None:
            if self.key or self.budget is not None:
                raise _needs_ledger("`key`" if self.key else "`budget`")
        elif not isinstance(self.ledger, str | os.PathLike) or self.ledger in ("", "-"):
            raise InputError("`ledger` is not a path. Name a folder.")
        elif not self.key:
            raise InputError("a ledger knows rows by a column. Name it with `key=`.")


def _needs_ledger(what: str) -> InputError:
    return InputError(f"{what} needs a ledger. Name its folder with `ledger=`.")


class LabelBounds(NamedTuple):
    bounds: Any
    is_own: bool
    """If not, they give way to 0 and 1 for a label that has just those values."""


@dataclass(frozen=True, kw_only=True)
class ReleaseSpec:
    labels: Labels = group()
    bagging: Bagging = group()
    saving: Saving = group()
    mode: str = option(choice(MODES), default="llp")
    columns: Columns = group()
    publish: tuple[str, ...] | None = option(
        COLUMNS,
        "The only columns that may go out, so that one which is new upstream does not. They go out "
        "even if they are ids, or give the label away.",
    )
    exposure: str | None = option(
        COLUMN, "For counts, the column of each row's time at risk. It goes out, and is no feature."
    )
    keep_order: bool = option(
        SWITCH,
        "Keep the input's order. By default rows are shuffled, to hide a sort by label.",
        False,
    )
    protection: Protection = group()
    recurring: Recurring = group()
    dry_run: bool = option(
        SWITCH,
        "Do all the work and every check, but keep no row, and write and record nothing.",
        False,
    )
    running: Running = group()
    reading: Reading = group()

    def __post_init__(self) -> None:
        protection, is_several = self.protection, len(self.labels.label) > 1
        if is_several and (self.traits.sees_labels or self.traits.is_staged):
            raise InputError(
                f'strategy "{self.bagging.name}" follows one label, and there are several. '
                "Choose a `strategy` that reads only features."
            )
        has_bounds = protection.bounds is not None or protection.bounds_of
        if protection.epsilon is None and (
            protection.delta or (has_bounds and not (protection.privacy and is_several))
        ):
            raise InputError(
                "`bounds=` and `delta=` do nothing without `epsilon=`. Add it, or leave them out."
            )
        if protection.is_private:
            self.guarantees()
        if self.recurring.budget is not None and not protection.is_private:
            raise InputError("a release without noise is past any `budget`. Add `epsilon=`.")
        if self.bagging.small_groups == "hold" and self.recurring.ledger is None:
            raise _needs_ledger("`small_groups=hold`")

    @property
    def traits(self) -> Strategy:
        return traits(GIVEN if self.bagging.name == GIVEN else self.bagging.strategy)

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that are known to tell rows apart."""
        return self.recurring.key

    @property
    def allowed(self) -> list[str]:
        """What the owner has consented to, in words or by the choice of bags."""
        is_implied = asks_for_exact_labels(self.bagging.name, self.bagging.min_size)
        implied = [EXACT_LABELS] if is_implied and not self.protection.is_private else []
        return sorted({*self.protection.allow, *implied})

    @property
    def read_plan(self) -> ReadPlan:
        labels, columns, publish = self.labels, self.columns, self.publish
        owners = *self.keys, *filter(None, [self.protection.person])
        named = {*columns.features, *columns.ignore, *(publish or ())}
        hidden = tuple(key for key in self.keys if key not in named)
        plan = columns.read_plan(self.reading, labels.having("classes"), owners, hidden)
        others = tuple(map(str, (*(plan.unused or ()), *labels.label, self.exposure)))
        return replace(
            plan,
            private_labels=labels.label if self.protection.is_private else (),
            two_valued=labels.having("positive"),
            published=None if publish is None else tuple(map(str, (*publish, *labels.label))),
            no_features=None if columns.features or publish else others,
            uncoded=tuple(map(str, (*owners, *labels.label))),
            index="kept" if self.keep_order else "cut",
        )

    def label_bounds(self) -> list[LabelBounds]:
        """Each label's. Those for all of several labels pass over any that has its own."""
        labels, asked, found = self.labels, self.protection, []
        is_for_all = not isinstance(asked.bounds, Mapping)
        is_alone = len(labels.label) == 1 and not asked.bounds_of
        for name, bounds, own in zip(
            labels.label,
            labels.of_each(asked.bounds, "bounds"),
            labels.of_each(asked.bounds_of, "bounds_of"),
            strict=True,
        ):
            own = bounds if own is None and not is_for_all else own
            usual = asked.privacy.bounds if bounds is None and asked.privacy else bounds
            if name in labels.having("classes"):
                own = 0, 1
            elif own is None and is_alone:
                own = usual
            if own is None and name in labels.having("positive"):
                own = 0, 1
            found.append(LabelBounds(usual, False) if own is None else LabelBounds(own, True))
        return found

    def guarantees(self, booleans: Collection[str] | None = None) -> list[Privacy]:
        """For each label of a private release, its bounds with the ε and δ that all of them share.

        `booleans` are the labels of that type, which need no bounds. Until they are known, any
        label may be one.
        """
        labels, found = self.labels, []
        missing = labels.of_each(labels.missing_labels, "missing_labels")
        for name, (bounds, is_own), filling in zip(
            labels.label, self.label_bounds(), missing, strict=True
        ):
            is_boolean = name in (booleans or ())
            if bounds is None and booleans is not None and not is_boolean:
                raise InputError(
                    f"privacy needs bounds for {quoted(name)}: the lowest and the highest label, "
                    "chosen without looking at the data. Give `bounds=(LOW, HIGH)`, or for text "
                    "its `positive=` value or a list of its `classes=`."
                )
            own = self.protection.within(
                (0, 1) if bounds is None or (is_boolean and not is_own) else bounds
            )
            is_two_valued = is_boolean or name in labels.having("positive")
            is_binary = is_two_valued and own.bounds == (0, 1) and not _is_between(filling)
            has_classes = name in labels.having("classes")
            found.append(replace(own, binary=not has_classes and (is_binary or own.binary)))
        return found


def _is_between(missing: Any) -> bool:
    """Whether rows without a label are given one that is neither 0 nor 1."""
    try:
        return 0 < float(missing) < 1
    except (TypeError, ValueError):
        return False


@dataclass(frozen=True, kw_only=True)
class ClusterSpec(ReleaseSpec):
    partition_rows: int | None = option(
        COUNT._replace(metavar=None),
        "About how many rows are bagged together. By default as many as fit in `memory_limit`.",
    )
    running: Running = group(without=["progress"])
    reading: Reading = group(without=[name for name in READING if name != "missing"])

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recurring.ledger is not None or self.protection.person is not None:
            raise InputError(
                "`ledger` and `person` choose rows by sorting all keys in one place, which a "
                "cluster does not. Stream the input on one machine, under `memory_limit=`."
            )
        if self.keep_order:
            raise InputError(
                "a cluster shuffles the rows. Leave `keep_order` out, and sort by an id."
            )


@dataclass(frozen=True, kw_only=True)
class DaskSpec(ClusterSpec):
    scheduler: str | None = option(*SCHEDULER)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler is not None and self.saving.output is None and not self.dry_run:
            raise InputError("a `scheduler` is left when the call ends. Give an `output` too.")


@dataclass(frozen=True, kw_only=True)
class SparkSpec(ClusterSpec):
    row_key: str = option(
        COLUMN,
        "A column that is different in every row, since Spark keeps no order of rows. Like any id "
        "it stays behind, unless `publish`, `ignore` or `features` names it.",
        MISSING,
    )

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.row_key,)
