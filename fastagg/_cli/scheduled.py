"""What every command offers a scheduler: exit codes, `--json` and `--strict`."""

import inspect
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import wraps
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fastagg._cli.console import Result, hearing, say, with_flags
from fastagg._utils.errors import BudgetError, InputError, LabelNotice, MissingExtra, printable


class _Stopped(BaseException):
    """Ends a strict command. Like an interrupt, it passes the handlers on its way by."""


@dataclass
class _Run:
    """One run of a command, and all that `--json` says of it."""

    is_strict: bool = False
    is_private: bool = False
    exit_code: int = 0
    error: str | None = None
    notices: list[str] = field(default_factory=list)
    result: Result | None = None
    text: str = ""

    def notice(self, message: object) -> None:
        if (text := with_flags(message)) not in self.notices:
            self.notices.append(text)
            say(f"notice: {text}")
        # Whether a private release appears must not depend on its labels.
        if self.is_strict and not (self.is_private and isinstance(message, LabelNotice)):
            raise _Stopped

    def fail(self, exit_code: int, error: str) -> None:
        self.exit_code, self.error = exit_code, error
        say(f"error: {error}")

    def call(self, command: Callable[..., Result | None], arguments: dict[str, Any]) -> None:
        from fastagg._utils.threads import using_threads

        try:
            with _unwinding(), hearing(self.notice), using_threads(arguments.get("threads")):
                self.result = command(**arguments)
            sys.stdout.flush()
            self.exit_code = int(bool(self.result and self.result.get("violations")))
        except typer.Exit as stop:
            self.exit_code = stop.exit_code
        except _Stopped:
            self.fail(1, "--strict makes a notice a failure, so nothing was written.")
        except BrokenPipeError:
            raise
        except (InputError, MissingExtra, MemoryError, OSError) as error:
            self.fail(3 if isinstance(error, BudgetError) else 2, _explained(error))

    def document(self, command: str | None) -> str:
        told = {name: vars(self)[name] for name in ("exit_code", "error", "notices", "result")}
        text = json.dumps({"command": command, **told, "text": self.text})
        return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=1)  # No NaN.


def _flags(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result and the notices as JSON.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Stop at a notice: write nothing, and exit 1.")
    ] = False,
) -> None: ...


def reporting(command: Callable[..., Result | None]) -> Callable[..., None]:
    """Turn a command's warnings into notices, and bad input into one message and exit 2.

    A command prints for people, and returns its result for `--json`. One with "violations" exits 1,
    and a spent budget 3.
    """

    @wraps(command)
    def run(as_json: bool, strict: bool, **arguments: Any) -> None:
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        this = _Run(strict, arguments.get("epsilon") is not None)
        try:
            if as_json and "-" in (arguments.get("output"), arguments.get("sample")):
                this.fail(2, "--json needs standard output to itself. Name a file to write to.")
            elif as_json or strict:
                _call_quietly(this, command, arguments, as_json)
            else:
                this.call(command, arguments)
            if as_json:
                print(this.document(command.__name__))
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_stdout()
            raise typer.Exit(141) from None
        except OSError as error:
            _abandon_stdout()
            if this.error is None:
                this.fail(2, _explained(error))
        raise typer.Exit(this.exit_code)

    shown = [each for f in (command, _flags) for each in inspect.signature(f).parameters.values()]
    run.__dict__["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


class Command(TyperCommand):
    """Gives `--json` its document also when the command line itself is wrong."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            flags = [word.partition("=")[0] for word in args]
            if flags.count("--bounds") > 1:
                ctx.fail("--bounds is for all labels. Give one its own with --bounds-of COL=LO,HI.")
            if self.name != "release" and flags.count("--label") > 1:
                ctx.fail(f"{self.name} takes one label. Run it once for each --label.")
            return super().parse_args(ctx, args)
        except Exception as error:
            if as_json and hasattr(error, "format_message"):
                print(_Run(exit_code=2, error=error.format_message()).document(self.name))
            raise


def _call_quietly(
    this: _Run, command: Callable[..., Result | None], arguments: dict[str, Any], as_json: bool
) -> None:
    """Hold back what the command prints, which may be a whole table, until it has ended well."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as f:
        with redirect_stdout(f):
            this.call(command, arguments)
        f.seek(0)
        if as_json:
            this.text = f.read()
        elif this.error is None and arguments.get("output") == "-":
            sys.stdout.buffer.writelines(line.encode() for line in f)
        elif this.error is None:
            sys.stdout.write(f.read())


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
        return f"{printable(str(error))}. Check that there is room for the output and in TMPDIR."
    return with_flags(error)


def _abandon_stdout() -> None:
    """Keep Python from failing again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
