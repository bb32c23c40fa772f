"""The flags of a release's labels, each of which may be given once for each label."""

from typing import Annotated, Any

from typer import Option

from fastagg._utils.errors import InputError, quoted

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
    labels = flags["label"]
    options = {name: _by_label(flags, name) for name in ("positive", "classes", "missing_labels")}
    options["missing_labels"] = options["missing_labels"] or "error"
    for text in flags["bounds_of"] or ():
        name, _, pair = text.rpartition("=")
        try:
            low, high = map(float, pair.split(","))
        except ValueError:
            raise InputError(f"`bounds_of` is {quoted(text)}. Write it as COL=LO,HI.") from None
        options.setdefault("bounds", dict.fromkeys(labels, flags["bounds"]))[name] = low, high
    return options


def _by_label(flags: dict[str, Any], name: str) -> Any:
    labels, given = flags["label"], flags[name] or []
    if len(labels) == 1 or not given:
        return given[-1] if given else None
    found = {}
    for text in given:
        owner = max((each for each in labels if text.startswith(f"{each}=")), key=len, default=None)
        if owner is None and len(given) == 1 and "=" not in text:
            return text
        if owner is None:
            raise InputError(
                f"`{name}` {quoted(text)} is for none of the labels. Begin it with one, as in "
                f"{quoted(labels[0] + '=...')}."
            )
        found[owner] = text[len(owner) + 1 :]
    return found
