"""The errors and the warning that fastagg raises, and the wording of their messages.

A message names an option in backticks: `min_size`, or with an equals sign for one that is to be
passed, as in `drop=` or `missing_labels=drop`. Python spells that as a keyword and the command line
as a flag.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path
from types import FrameType
from typing import Self

_PACKAGE = str(Path(__file__).parents[1])
_OPTION = re.compile(r'(?<!")`([a-z_]+)(?:=([^`]*))?`(?!")')


class Message(str):
    """Text that spells options as Python's keywords, and can spell them in another way."""

    template: str
    code: str
    """The code of the notice that this message is to become, if any."""

    def __new__(cls, text: str, code: str = "") -> Self:
        template = getattr(text, "template", text)
        message = super().__new__(cls, _OPTION.sub(lambda m: keyword(*m.groups()), template))
        message.template, message.code = template, code or getattr(text, "code", "")
        return message

    def spelt(self, spell: Callable[[str, str | None], str]) -> str:
        """The message with `spell(name, value)` in place of each option."""
        return _OPTION.sub(lambda found: spell(*found.groups()), self.template)


def keyword(name: str, value: str | None) -> str:
    if value is None:
        return name
    return f"{name}={value}" if re.match(r"[A-Z0-9(]|$", value) else f'{name}="{value}"'


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy.

    Parameters
    ----------
    *args : str
        The message.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(Message(each) if isinstance(each, str) else each for each in args))


class BudgetError(InputError):
    """Nothing was released, because the new rows would take their ε past the `budget`.

    Parameters
    ----------
    *args : str
        The message.
    """


class MismatchError(InputError):
    """A manifest describes some other file."""


class FastaggWarning(UserWarning):
    """A result was returned, but there is something to know before trusting it."""

    @property
    def code(self) -> str:
        """What kind of notice it is, such as "ids-withheld". Unlike its wording, that stays."""
        return getattr(self.args[0], "code", "") if self.args else ""


class LabelNotice(FastaggWarning):
    """A notice that other labels might not have given, so it must not stop a private release."""


_category: ContextVar[type[FastaggWarning]] = ContextVar("notice", default=FastaggWarning)
_collected: ContextVar[list[FastaggWarning] | None] = ContextVar("notices", default=None)


@contextmanager
def steered_by_labels(is_steered: bool = True) -> Iterator[None]:
    """Make each notice of this block a `LabelNotice`."""
    token = _category.set(LabelNotice if is_steered else _category.get())
    try:
        yield
    finally:
        _category.reset(token)


@contextmanager
def collecting_notices() -> Iterator[list[FastaggWarning]]:
    """Keep this thread's notices, for a task whose driver is to `reissue` them."""
    notices: list[FastaggWarning] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def warn(code: str, text: str) -> None:
    """Give a notice. docs/notices.md lists every code, and none may change."""
    reissue(_category.get()(Message(text, code)))


def reissue(notice: FastaggWarning) -> None:
    """Issue a notice that points at the caller's line, however deep we are."""
    if (collected := _collected.get()) is not None:
        collected.append(notice)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(notice, stacklevel=level)


def quoted(value: object) -> str:
    """A user's name or cell as it appears in a message: short, with control characters spelt."""
    text = str(value)
    text = text if len(text) <= 60 else text[:57] + "..."
    return f'"{printable(text)}"'


def printable(text: str) -> str:
    """`text` with everything that a terminal would act on written as an escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listed(values: Iterable[object], most: int = 12) -> str:
    names = [quoted(value) for value in values]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def choose_from(value: object, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among `choices`."""
    names = list(choices)
    close = get_close_matches(str(value), names, n=1)
    guess = f"Did you mean {quoted(close[0])}? " if close else ""
    return f"{guess}Choose from {listed(names, most=20)}."


class MissingExtra(ImportError):
    """An optional dependency is not installed. The message says how to install it."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f'{feature} needs the "{extra}" extra ({error}). '
            f'In your clone of fastagg, run: pip install ".[{extra}]"'
        ) from error
