"""What a command tells its user: results on standard output, the rest on standard error."""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from fastagg._utils.errors import FastaggWarning, Message, printable

Result: TypeAlias = dict[str, Any]
"""What a command returns, for `--json`."""

_FLAGS = {"rng": "seed", "privacy": "epsilon", "params": "param"}
"""Where a flag is not its keyword."""


def say(text: str) -> None:
    print(text, file=sys.stderr)


def with_flags(message: object) -> str:
    """An error, a warning or a text, with its options spelt as flags."""
    text = message.args[0] if isinstance(message, Exception) and message.args else message
    return printable(text.spelt(_flag) if isinstance(text, Message) else str(message))


def _flag(name: str, value: str | None) -> str:
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if value in ("True", "False"):
        return f"--{flag}" if value == "True" else f"--no-{flag}"
    shown = f'"{value}"' if value in (".", ",", ";") else re.sub(r"[()]|,(?= )", "", value or "")
    return f"--{flag} {shown}".strip()


@contextmanager
def hearing(notice: Callable[[object], None]) -> Iterator[None]:
    """Hand fastagg's warnings to `notice`. Other warnings, and its log, are only shown, once."""
    seen: set[str] = set()

    def show(message: object, *_: Any, **__: Any) -> None:
        if isinstance(message, FastaggWarning):
            notice(message)
        elif str(message) not in seen:
            seen.add(str(message))
            say(f"notice: {with_flags(message)}")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    if sys.stderr.isatty():
        logging.getLogger("fastagg").setLevel(logging.INFO)
        logging.getLogger("fastagg").addHandler(Handler())
    with warnings.catch_warnings(action="always", category=FastaggWarning):
        warnings.showwarning = show
        yield


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """A callback that moves a bar on a terminal, and does nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0)
        yield lambda share: bar.update(task, completed=share)
