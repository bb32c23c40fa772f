"""What a command tells its user: results on standard output, the rest on standard error."""

import io
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import typer

from fastagg._utils.errors import FastaggWarning, InputError, Message, MissingExtra, printable
from fastagg._utils.threads import using_threads

_FLAGS = {"rng": "seed", "privacy": "epsilon"}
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


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's warnings into notices, and bad input into one message and exit 2."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _unwinding(), _notices(), using_threads(arguments.get("threads")):
                command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_stdout()
            raise typer.Exit(141) from None
        except (InputError, MissingExtra, MemoryError, OSError) as error:
            say(f"error: {_explained(error)}")
            raise typer.Exit(2) from None

    return run


@contextmanager
def _unwinding() -> Iterator[None]:
    """Let SIGTERM unwind the stack, which removes drafts."""
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            cleanup.callback(signal.signal, signal.SIGTERM, before)
        yield


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Set a lower --memory-limit, or use fewer columns."
    if isinstance(error, OSError):
        _abandon_stdout()
        return f"{printable(str(error))}. Check that there is room for the output and in TMPDIR."
    return with_flags(error)


def _abandon_stdout() -> None:
    """Keep Python from failing again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _notices() -> Iterator[None]:
    seen: set[str] = set()

    def notice(message: object, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(f"notice: {with_flags(message)}")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            notice(record.getMessage())

    if sys.stderr.isatty():
        logging.getLogger("fastagg").setLevel(logging.INFO)
        logging.getLogger("fastagg").addHandler(Handler())
    with warnings.catch_warnings(action="always", category=FastaggWarning):
        warnings.showwarning = notice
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
