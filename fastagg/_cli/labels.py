"""The flags of a release's labels, each of which may be given once for each label."""

from typing import Annotated, Any

from typer import Option

from fastagg._cli.console import Result
from fastagg._utils.errors import InputError, printable, quoted

Labels = Annotated[
    list[str], Option("--label", metavar="COL", help="The label column. Repeat it for several.")
]
Positives = Annotated[
    list[str] | None,
    Option("--positive", metavar="[COL=]VALUE", help="The label that counts as 1; others are 0."),
]
Classes = Annotated[
    list[str] | None,
    Option("--classes", metavar="[COL=]A,B,C|auto", help="Its classes. Privacy needs them listed."),
]
Missing = Annotated[
    list[str] | None,
    Option("--missing-labels", metavar="[COL=]error|drop|VALUE", help="For rows with no label."),
]
BoundsOf = Annotated[
    list[str] | None,
    Option("--bounds-of", metavar="COL=LO,HI", help="One label's bounds, in place of --bounds."),
]


def label_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that these flags stand for."""
    options = {name: _by_label(flags, name) for name in ("positive", "classes", "missing_labels")}
    options["missing_labels"] = options["missing_labels"] or "error"
    return options | {"bounds": _bounds(flags)}


def suggest_less_noise(manifest: Result) -> None:
    """It goes by the options alone, and is no notice, so `--strict` passes it."""
    from fastagg._io.manifest import ManifestRecord

    record = ManifestRecord.of(manifest, "the manifest")
    for label in record.described:
        privacy = record.guarantee_for(label)
        is_told = label.classes or label.positive
        if privacy and privacy.bounds == (0, 1) and not (privacy.binary or is_told):
            owner = printable(f"{label.name}=") if record.labels else ""
            print(f"If the labels are only 0 or 1, --positive {owner}1 gives less noise.")


def _bounds(flags: dict[str, Any]) -> Any:
    from fastagg._workflows.release.spec import Fallback

    if not flags["bounds_of"]:
        return flags["bounds"]
    found: dict[str, Any] = dict.fromkeys(flags["label"], Fallback(flags["bounds"]))
    for text in flags["bounds_of"]:
        name, _, pair = text.rpartition("=")
        try:
            low, high = map(float, pair.split(","))
        except ValueError:
            raise InputError(f"`bounds_of` is {quoted(text)}. Write it as COL=LO,HI.") from None
        found[name] = low, high
    return found


def _by_label(flags: dict[str, Any], name: str) -> Any:
    labels, given = flags["label"], flags[name] or []
    if not given:
        return None
    found: dict[str | None, list[str]] = {}
    for text in given:
        owner = max((each for each in labels if text.startswith(f"{each}=")), key=len, default=None)
        value = text if owner is None else text[len(owner) + 1 :]
        found.setdefault(owner if len(labels) > 1 else None, []).append(value)
    if len(labels) > 1 and (
        stray := [t for t in found.get(None, ()) if "=" in t or len(found) > 1]
    ):
        raise InputError(
            f"`{name}` {quoted(stray[0])} is for none of the labels. Begin it with one, as in "
            f"{quoted(labels[0] + '=...')}."
        )
    if name != "positive" and any(len(set(each)) > 1 for each in found.values()):
        raise InputError(f"`{name}` is given more than once for one label. Give it once.")
    values = {owner: each if len(set(each)) > 1 else each[0] for owner, each in found.items()}
    return values.get(None, values)
