"""Refusals and notices that follow from a release's options and its census."""

from fastagg._columns.encoder import Encoder
from fastagg._utils.errors import InputError, counted, quoted, warn
from fastagg._workflows.census import Census
from fastagg._workflows.release.spec import ReleaseSpec


def too_few_rows(n_rows: int, are_left: bool, spec: ReleaseSpec) -> InputError:
    hold = ", or keep them for later with `small_groups=hold`" if spec.recurring.ledger else ""
    return InputError(
        f"{counted(n_rows, 'row')}{' left' * are_left} cannot fill a bag of "
        f"{spec.bagging.min_size}. Lower the minimum size (`min_size`), or add rows{hold}."
    )


def require_rows_of_their_own(census: Census) -> None:
    for name in (name for name, repeats in census.persons.items() if repeats.are_persons):
        raise InputError(
            f"column {quoted(name)} names persons, some of whom have several rows. Those would "
            "share bags, which undoes the noise. Nothing was written. Protect each person with "
            "`person=` and `max_rows=`, or only each row with `allow=repeated-persons`."
        )


def advise_on_classes(spec: ReleaseSpec, label: str) -> None:
    name, strategy = spec.bagging.name, spec.traits
    if spec.exposure is not None:
        raise InputError(
            f"an exposure is for counts, and {quoted(label)} holds classes. Leave `exposure=` out."
        )
    if (strategy.sees_labels or strategy.is_staged) and not strategy.sorts_labels:
        raise InputError(
            f'strategy "{name}" measures how far apart labels are, and the classes of '
            f"{quoted(label)} have no distances. Choose a `strategy` that reads only features."
        )
    if strategy.sorts_labels and spec.protection.is_private:
        raise InputError(
            f'under privacy strategy "{name}" sorts noisy numbers, and {quoted(label)} holds '
            "classes. Choose a `strategy` that reads only features."
        )
    if strategy.sorts_labels:
        warn(
            "classes-unordered",
            f'classes have no order, so strategy "{name}" takes them as they are listed: a bag '
            "holds one class, except where two meet.",
        )


def advise(spec: ReleaseSpec, encoder: Encoder) -> None:
    name, strategy = spec.bagging.name, spec.traits
    if "X" in strategy.reads and not encoder.columns:
        raise InputError(
            f'strategy "{name}" needs features, and no column is usable as one. '
            "Name some with `features=`, or use `strategy=random`."
        )
    if "y" in strategy.reads and not spec.protection.is_private:
        how = "sorts on the labels" if strategy.sorts_labels else "puts like labels together"
        warn(
            "labels-in-bags",
            f'strategy "{name}" {how}, so the release all but reveals them. '
            "To protect them, add `epsilon=` or choose a strategy that reads only features.",
        )
    if spec.protection.is_private and spec.keep_order:
        warn(
            "order-published",
            "`keep_order=True` publishes the rows' order, which the guarantee does not cover. "
            "If the input is sorted by its label, that gives the labels away.",
        )


def require_no_total_row(census: Census, encoder: Encoder) -> None:
    """A CSV reader leaves such rows out. In a typed table only the features can show one."""
    for name in (name for name, kind in encoder.kinds.items() if kind == "number"):
        moments = census.features.tallies[name].moments.get("number")
        if moments is not None and (total := moments.total_among) is not None:
            raise InputError(
                f"one row has {total:.15g} in {quoted(name)}, which is the sum of all the others. "
                "Delete that row of totals. If it is a row like any other, name the column in "
                "`ignore=`."
            )
