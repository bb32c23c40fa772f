"""The flags of a release's labels, each of which may be given once for each label."""

from typing import Annotated, Any

from typer import Option

from fastagg._cli.console import Result
from fastagg._utils.errors import InputError, counted, printable, quoted, warn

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
Bounds = Annotated[
    list[str] | None,
    Option(
        "--bounds",
        metavar="LO HI",
        help="Under privacy, labels are clipped to these. Once, or for each label in turn.",
    ),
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
    from fastagg._files.manifest import ManifestRecord

    record = ManifestRecord.of(manifest, "the manifest")
    for label in record.described:
        privacy = record.guarantee_for(label)
        is_told = label.classes or label.positive is not None
        if privacy and privacy.bounds == (0, 1) and not (privacy.binary or is_told):
            owner = printable(f"{label.name}=") if record.labels else ""
            print(f"If the labels are only 0 or 1, --positive {owner}1 gives less noise.")


def _bounds(flags: dict[str, Any]) -> Any:
    from fastagg._tables.release.options import Fallback

    labels, pairs = (
        flags["label"],
        [_pair(text.split(), "bounds", text) for text in flags["bounds"] or ()],
    )
    if len(pairs) == len(labels) > 1:
        found: dict[str, Any] = dict(zip(labels, pairs, strict=True))
    elif len(set(pairs)) > 1:
        raise InputError(
            f"`bounds` is given {len(pairs)} times for {counted(len(labels), 'label')}. Give it "
            "once, or once for each `label` in turn, or name the label with `bounds_of=COL=LO,HI`."
        )
    elif flags["bounds_of"]:
        found = dict.fromkeys(labels, Fallback(pairs[0] if pairs else None))
    else:
        return pairs[0] if pairs else None
    for text in flags["bounds_of"] or ():
        name, _, pair = text.rpartition("=")
        found[name] = _pair(pair.split(","), "bounds_of", text)
    return found


def _pair(ends: list[str], option: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except ValueError:
        form = "LO HI" if option == "bounds" else "COL=LO,HI"
        raise InputError(f"`{option}` is {quoted(text)}. Write it as {form}.") from None
    return low, high


def with_whole_bounds(words: list[str]) -> list[str]:
    """With the two ends after each --bounds as one word, since Typer takes no list of pairs."""
    found, rest = [], iter(words)
    for word in rest:
        if word == "--bounds":
            word = f"--bounds={next(rest, '')}"
        found.append(f"{word} {next(rest, '')}" if word.startswith("--bounds=") else word)
    return found


def _by_label(flags: dict[str, Any], name: str) -> Any:
    labels, given = flags["label"], flags[name] or []
    if not given:
        return None
    if len(labels) == 1:
        if len(set(given)) > 1:
            warn(f"`{name}` is given more than once for one label, and only the last counts.")
        return given[-1].removeprefix(f"{labels[0]}=")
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
