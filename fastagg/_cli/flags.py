"""The flags of a spec's options, and the keywords that their values stand for."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING
from typing import Any

import click

from fastagg._utils.docstrings import shared_description
from fastagg._utils.errors import InputError, Message, printable, quoted
from fastagg._utils.options import Option, options_of
from fastagg._workflows.specs import SCHEDULER

OVERWRITE_FLAG = click.Option(["--overwrite"], is_flag=True, help=shared_description("overwrite"))
SCHEDULER_FLAG = click.Option(["--scheduler"], metavar=SCHEDULER[0].metavar, help=SCHEDULER[1])


def for_spec(spec: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The given keywords that are options of `spec`."""
    return {each.name: given[each.name] for each in options_of(spec) if each.name in given}


def flag_for(option: Option, is_required: bool, names: Collection[str]) -> click.Option:
    """A flag that is not given stays None, so that the option's own default holds."""
    kind, default = option.kind, option.default
    help = Message(option.help).spelt(
        lambda name, value: as_flag(name, value) if name in names else name
    )
    if kind.metavar == "":
        flag = (
            option.flags[0] if default is False else f"{option.flags[0]}/--no-{option.flags[0][2:]}"
        )
        return click.Option([flag, option.name], is_flag=True, default=None, help=help)
    if default not in (None, (), MISSING):
        help += (
            f" [default: {','.join(map(str, default)) if isinstance(default, tuple) else default}]"
        )
    return click.Option(
        [*option.flags, option.name],
        type=_Parsed(kind.parse, kind.metavar or ""),
        nargs=kind.n_words,
        multiple=kind.repeats != "last",
        required=is_required,
        metavar=kind.metavar,
        help=help,
    )


class _Parsed(click.ParamType):  # type: ignore[type-arg]  # It is generic only in newer Clicks.
    def __init__(self, parse: Callable[[str], Any], form: str) -> None:
        self.parse, self.name = parse, form

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            return self.parse(value)
        except ValueError:
            usual: dict[Any, str] = {int: "a whole number", float: "a number such as 0.5"}
            wanted = usual.get(self.parse, self.name)
            self.fail(f"{quoted(value)} cannot be read as {wanted}.", param, ctx)


def keywords(options: Iterable[Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for the flags that were given."""
    given = {}
    for name, kind, *_ in options:
        if (value := values.get(name)) is None or value == ():
            continue
        if kind.repeats == "refused" and len(value) > 1:
            remedy = "Give one label its own with `bounds_of=COL=LO,HI`." * (name == "bounds")
            raise InputError(f"`{name}` is given more than once. {remedy or 'Run once for each.'}")
        if kind.repeats == "by label":
            given[name] = _by_label(name, value, values["label"])
        else:
            gather: Any = {"refused": lambda one: one[0], "list": list, "mapping": dict}.get(
                kind.repeats
            )
            given[name] = value if gather is None else gather(value)
    return given


def _by_label(name: str, given: Iterable[str], labels: tuple[str, ...]) -> Any:
    """An option's value from its flags, each of which may begin with a label, as in COL=VALUE."""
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


def with_flags(message: object) -> str:
    """An error, a warning or a text, with its options spelt as flags."""
    text = message.args[0] if isinstance(message, Exception) and message.args else message
    return printable(text.spelt(as_flag) if isinstance(text, Message) else str(message))


def as_flag(name: str, value: str | None) -> str:
    flag = {"rng": "seed", "privacy": "epsilon", "params": "param"}.get(
        name, name.replace("_", "-")
    )
    if value in ("True", "False"):
        return f"--{flag}" if value == "True" else f"--no-{flag}"
    shown = f'"{value}"' if value in (".", ",", ";") else re.sub(r"[()]|,(?= )", "", value or "")
    return f"--{flag} {shown}".strip()
