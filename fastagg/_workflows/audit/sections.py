"""The words of an audit's page. They are plain text, which `page.py` escapes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from fastagg._evaluation.disclosure import Audit
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.manifest import Manifest
from fastagg._labels.label import BAG, Label
from fastagg._utils.choices import (
    EXACT_LABELS,
    NEW_LABEL,
    REPEATED_PERSONS,
    asks_for_exact_labels,
)
from fastagg._utils.errors import counted
from fastagg._workflows.audit import guarantee
from fastagg._workflows.audit.facts import Facts

Block: TypeAlias = str | list[list[str]]
"""A paragraph, or a table whose first row is its headings."""

_MOST_SUBGROUPS = 20
_CONSENTS = {
    EXACT_LABELS: "Labels that a receiver can read off their bags may go out.",
    REPEATED_PERSONS: "The noise may protect each row only, though a person has several rows.",
    NEW_LABEL: "Rows that the ledger has released under another label's name may go out again.",
}


class Section(NamedTuple):
    heading: str
    blocks: Sequence[Block]
    is_secret: bool = False
    """Whether it comes from true labels."""


def summary(facts: Facts) -> Section:
    """What a reader who stops after the first lines must know."""
    points = [f"Violation: {each}." for each in facts.violations]
    manifest, worst = facts.manifest, facts.worst_case
    if manifest is None or worst is None:
        points.append(
            "The audit stopped there. Do not rely on anything that the release's manifest, "
            "which is its own record of how it was made, says of it."
        )
    else:
        points += _findings(facts, manifest, worst)
    if facts.violations:
        return Section("This release FAILED the audit", points)
    is_exposed = bool(worst and worst.n_fixed) or any(
        each.reveals_labels or each.revealing_columns or each.features_suffice
        for each in facts.audits
    )
    return Section(
        "This release passed the audit" + ", but labels are exposed" * is_exposed, points
    )


def _findings(facts: Facts, manifest: Manifest, worst: WorstCase) -> Iterator[str]:
    if not facts.violations:
        yield (
            "It agrees with its manifest, which is its own record of how it was made. That alone "
            "does not make it safe to share."
        )
    yield guarantee.in_brief(manifest)
    if facts.previous and manifest.privacy:
        yield guarantee.together([manifest, *(each for _, each in facts.previous)])
    if published := _published(facts, manifest):
        yield (
            f"Every row goes out with {counted(len(published), 'unprotected column')}, by which "
            f"{_share(facts.n_unique, worst.n_rows)} can be told from all the others."
        )
    for name, previous in facts.previous:
        if shown := [each.name for each in manifest.described if each.name in previous.columns]:
            yield f"{name} has published {_names(shown)} as an unprotected column."
    if worst.n_fixed:
        yield f"A receiver can work out the exact label of {_share(worst.n_fixed, worst.n_rows)}."
    if manifest.saw_labels:
        yield (
            "The labels had a say in which rows share a bag, so a bag's label may be very close "
            "to the label of each of its rows."
        )
    for label, audit in zip(manifest.described, facts.audits, strict=False):
        if audit.reveals_labels:
            yield f"The release gives away much of “{label.name}”, by the measures below."
        if audit.revealing_columns:
            yield f"Published columns give “{label.name}” away: {_names(audit.revealing_columns)}."
        elif audit.features_suffice:
            yield f"The published columns together give “{label.name}” away."
    if allowed := _allowed(manifest):
        yield f"The owner allowed what fastagg would otherwise refuse: {_names(allowed)}."
    if facts.notices:
        yield f"The audit gave {counted(len(facts.notices), 'notice')}. See the end of the page."


def sections(facts: Facts) -> Iterator[Section]:
    if (manifest := facts.manifest) is None:
        return
    is_secret = bool(facts.audits)
    yield Section("What this release is", [*_release(manifest)])
    yield Section("Which columns go out", [*_columns(facts, manifest)])
    yield Section("The unit of protection", [guarantee.unit(manifest)])
    yield Section("What the guarantee means", guarantee.meaning(manifest))
    if facts.previous:
        every = [(facts.name, manifest), *facts.previous]
        table = [["Release", "Guarantee"], *([name, guarantee.stated(its)] for name, its in every)]
        total = guarantee.together([each for _, each in every])
        yield Section("Together with previous releases", [table, total])
    yield Section("Who can be singled out", [*_singled_out(facts, manifest)], is_secret)
    yield Section("The bounds", [*_bounds(manifest)])
    if clipped := [each for audit in facts.audits for each in audit.clipping]:
        rows = (
            [each.label, _share(each.n_clipped, each.n_rows), _percent(each.share_of_total)]
            for each in clipped
        )
        table = [["Label", "Outside the bounds", "Change in its total"], *rows]
        yield Section("What was clipped", [table], is_secret)
    if is_secret:
        yield Section("What a best guess gains", [*_gains(facts, manifest)], is_secret)
    yield Section("What the owner allowed", [*_consents(manifest)])
    yield Section("What this audit cannot check", [*_limits(facts, manifest)])
    if facts.notices:
        yield Section("Notices", [each[:1].upper() + each[1:] for each in facts.notices], is_secret)


def _release(manifest: Manifest) -> Iterator[Block]:
    names, privacy = [each.name for each in manifest.described], manifest.privacy
    value = (
        "the average of its rows' labels"
        if manifest.mode == "llp"
        else f"the {'label' if privacy else 'true label'} of one of its rows, drawn in secret"
    )
    noise = ""
    if privacy is not None and privacy.added_to == "row":
        noise = " Random noise was added to each row's label before the bags were made."
    elif privacy is not None:
        noise = " Random noise was added to that."
    yield (
        f"A label is the sensitive value of a row: here {_names(names)}. The rows were put into "
        f"groups called bags. In place of its own label, each row shows its bag's, which is "
        f"{value}.{noise}"
    )
    left_out = [[f"Rows left out: {why}", f"{n:,}"] for why, n in manifest.left_out.items()]
    yield [
        ["The manifest's record", "Value"],
        ["Rows", f"{manifest.n_rows:,}"],
        *left_out,
        ["Bags", f"{manifest.n_bags:,}, each of at least {counted(manifest.min_size, 'row')}"],
        ["Method", f"{manifest.mode.upper()}, strategy “{manifest.strategy}”"],
        ["Release id", manifest.release_id],
    ]


def _published(facts: Facts, manifest: Manifest) -> list[str]:
    added = {BAG, *manifest.added}
    return [name for name in facts.columns if name not in added]


def _columns(facts: Facts, manifest: Manifest) -> Iterator[Block]:
    roles: dict[str | None, str] = dict.fromkeys(manifest.columns, "Carried along")
    roles |= dict.fromkeys(manifest.features, "A feature for models")
    roles |= dict.fromkeys([*manifest.within, manifest.bags_from], "Groups that bags keep to")
    roles[manifest.exposure] = "Time at risk"
    roles[manifest.privacy.person if manifest.privacy else None] = "Names the person"
    if published := _published(facts, manifest):
        yield (
            "These columns go out as they are, for every row, and are not protected. Neither "
            "bags nor noise hide them, or hide who is in the table."
        )
        rows = ([name, roles.get(name, "NOT in the manifest")] for name in published)
        yield [["Unprotected column", "Its part"], *rows]
    else:
        yield "No column of the input goes out."
    yield (
        f"The release adds “{BAG}”, which says which bag a row is in, and the bag's label in "
        f"{_names(manifest.added)}."
    )
    groups = filter(None, [*manifest.within, manifest.bags_from])
    if hidden := [name for name in groups if name not in facts.columns]:
        yield (
            f"The values of {_names(hidden)} do not go out, but the bags keep to their groups. "
            "So a receiver learns that the rows of one bag have the same value."
        )
    if facts.withheld:
        yield f"The original's columns that do not go out: {_names(facts.withheld)}."


def _singled_out(facts: Facts, manifest: Manifest) -> Iterator[Block]:
    if (worst := facts.worst_case) is None:
        yield "This was not measured, because the release differs from its manifest."
        return
    yield (
        f"By their published columns: {_share(facts.n_unique, worst.n_rows)} differ from every "
        "other row. Anyone who knows those values for a person can find that person's row."
    )
    if manifest.privacy:
        yield "By their label: none for certain from this release alone, because it has noise."
    else:
        yield (
            f"By their label: a receiver can work out the exact label of "
            f"{_share(worst.n_fixed_alone, worst.n_rows)} from this release alone. That assumes "
            f"they know that a label is {worst.labels_known_as}. One who knows more may find more."
        )
    if worst.n_previous:
        yield (
            f"Of this release's rows, {worst.n_shared:,} were found in a previous release. With "
            "all the releases together, the exact label of "
            f"{_share(worst.n_fixed, worst.n_rows)} can be worked out."
        )
    if manifest.labels:
        yield "A row counts if any one of its labels can be worked out."
    for column in dict.fromkeys(each.column for each in worst.subgroups):
        groups = [each for each in worst.subgroups if each.column == column]
        rows = ([each.value or "(empty)", _share(each.n_fixed, each.n_rows)] for each in groups)
        table = [[f"Subgroup of “{column}”", "Exact label known"], *rows]
        yield table[: 1 + _MOST_SUBGROUPS]
        if rest := groups[_MOST_SUBGROUPS:]:
            yield f"Not shown: {counted(len(rest), 'subgroup')}, none with a larger share."


def _bounds(manifest: Manifest) -> Iterator[Block]:
    if manifest.privacy is None:
        yield "There are none. Only a release with noise has bounds, so no label was clipped."
        return
    yield (
        "Noise can hide a label only within known bounds. A label outside them was clipped, "
        "which means moved to the nearer bound. The bounds are published, so they must have "
        "been chosen without looking at the labels."
    )
    noises = [(each.privacy or manifest.privacy).noise for each in manifest.labels]
    pairs = zip(manifest.described, noises or [manifest.privacy.noise], strict=True)
    rows = ([label.name, _limits_of(label), noise] for label, noise in pairs)
    yield [["Label", "Bounds", "Kind of noise"], *rows]


def _limits_of(label: Label) -> str:
    if label.classes or label.privacy is None:
        return f"One of the classes {_names(label.classes)}"
    low, high = (f"{each:,.15g}" for each in label.privacy.bounds)
    ones = f", where 1 stands for {_names(label.positive)}" * bool(label.positive)
    return f"{low} {'or' if label.privacy.binary else 'to'} {high}{ones}"


def _gains(facts: Facts, manifest: Manifest) -> Iterator[Block]:
    yield (
        "An outsider guesses each row's label twice: from its features alone, and then with "
        "the release too. The gain is what the release gives away about single rows. The "
        "outsider has a model that was fitted to true labels."
    )
    for label, audit in zip(manifest.described, facts.audits, strict=True):
        heading = [f"Guessing “{label.name}”", "Features alone", "With the release", "Gain"]
        yield [heading, *_guesses(audit)]
        if manifest.privacy is None:
            yield (
                f"{_percent(audit.homogeneous_share)} of the rows are in bags in which every row "
                f"has the same “{label.name}”."
            )
    yield (
        "An error is the root mean square error, as a share of that from features alone. A "
        "cleverer outsider may gain more, so a small gain is no proof of safety."
    )


def _guesses(audit: Audit) -> Iterator[list[str]]:
    before, after = audit.baseline_accuracy, audit.guess_accuracy
    if before is not None and after is not None:
        gain = f"{100 * (after - before):.1f} points" if after > before else "none"
        yield ["Guessed right", f"{before:.1%}", f"{after:.1%}", gain]
    ratios = {"linear model": audit.guess_error_ratio, "trees": audit.tree_guess_error_ratio}
    for model, ratio in ratios.items():
        if ratio is not None:
            gain = f"{1 - ratio:.1%} less" if ratio < 0.9995 else "none"
            yield [f"Error, {model}", "100%", f"{ratio:.1%}", gain]


def _allowed(manifest: Manifest) -> list[str]:
    """An old manifest does not list the consent that lies in the choice of bags."""
    is_implied = asks_for_exact_labels(manifest.strategy, manifest.min_size)
    return sorted({*manifest.allowed, *[EXACT_LABELS] * (is_implied and not manifest.privacy)})


def _consents(manifest: Manifest) -> Iterator[Block]:
    if allowed := _allowed(manifest):
        yield "fastagg refuses some releases unless the owner consents. The owner allowed these."
        rows = ([word, _CONSENTS.get(word, "Unknown to this fastagg.")] for word in allowed)
        yield [["Consent", "What it means"], *rows]
    else:
        yield "The manifest records no consent to anything that fastagg would otherwise refuse."
    if manifest.bags_from:
        yield (
            f"The owner made the bags elsewhere, in the column “{manifest.bags_from}”. That the "
            "labels had no say in them is the owner's word."
        )


def _limits(facts: Facts, manifest: Manifest) -> Iterator[Block]:
    if manifest.privacy:
        yield "It cannot verify that the noise was really added. For that it trusts the manifest."
    yield (
        "It cannot tell whether a published column is sensitive in itself, whether the order of "
        "the rows says something of their labels, or what else a receiver knows or has been sent."
    )
    if not facts.audits:
        yield (
            "It did not read the true labels, so it did not measure how well they can be guessed, "
            "or whether a published column gives them away. An audit with the original table does."
        )


def _names(names: Iterable[object]) -> str:
    return ", ".join(f"“{name}”" for name in names)


def _share(count: int, total: int) -> str:
    return f"{count:,} of {counted(total, 'row')} ({_percent(count / total)})"


def _percent(share: float) -> str:
    """A few rows among very many are not shown as none."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
