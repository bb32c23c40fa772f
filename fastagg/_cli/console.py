"""What a command tells its user: results on standard output, the rest on standard error."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from fastagg._cli.flags import with_flags
from fastagg._utils.errors import FastaggWarning

Result: TypeAlias = dict[str, Any]
"""What a command returns, for `--json`."""


def say(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def hearing(notice: Callable[[FastaggWarning], None]) -> Iterator[None]:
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
