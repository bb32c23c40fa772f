"""What every command offers a scheduler: exit codes, `--json` and `--strict`."""

import inspect
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import MISSING, dataclass, field
from io import TextIOWrapper
from typing import Any

import click
import msgspec

from fastagg._cli.console import Result, hearing, say
from fastagg._cli.flags import flag_for, keywords, with_flags
from fastagg._cli.help import Helpful
from fastagg._utils.errors import (
    BudgetError,
    FastaggWarning,
    InputError,
    LabelNotice,
    MissingExtra,
    printable,
)
from fastagg._utils.options import options_of
from fastagg._utils.records import builtin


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
    notice_codes: list[str] = field(default_factory=list)
    result: Result | None = None
    text: str = ""

    def notice(self, message: FastaggWarning) -> None:
        if (text := with_flags(message)) not in self.notices:
            self.notices.append(text)
            self.notice_codes.append(message.code)
            say(f"notice: {text}")
        # Whether a private release appears must not depend on its labels.
        if self.is_strict and not (self.is_private and isinstance(message, LabelNotice)):
            raise _Stopped

    def fail(self, exit_code: int, error: str) -> None:
        self.exit_code, self.error = exit_code, error
        say(f"error: {error}")

    def call(self, command: Callable[[], Result]) -> None:
        try:
            with _unwinding(), hearing(self.notice):
                self.result = command()
            sys.stdout.flush()
            self.exit_code = int(bool(self.result and self.result.get("violations")))
        except _Stopped:
            self.fail(1, "--strict makes a notice a failure, so nothing was written.")
        except BrokenPipeError:
            raise
        except (InputError, MissingExtra, MemoryError, OSError) as error:
            self.fail(3 if isinstance(error, BudgetError) else 2, _explained(error))

    def document(self, command: str | None) -> str:
        told = {
            name: vars(self)[name]
            for name in ("exit_code", "error", "notices", "notice_codes", "result", "text")
        }
        encoded = msgspec.json.encode({"command": command, **told}, enc_hook=builtin)
        return msgspec.json.format(encoded, indent=1).decode()


class Command(Helpful):
    """Runs a function that prints for people, and returns its result for `--json`.

    Its warnings become notices, and bad input one message and exit code 2. A result with
    "violations" exits 1, and a spent budget 3.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        own: Sequence[click.Parameter],
        spec: Any = None,
        required: Collection[str] = (),
        optional: Collection[str] = (),
    ) -> None:
        """The function takes its `own` parameters, and the keywords of a spec's flags."""
        self.function, self.own = function, [each.name or "" for each in own]
        found = options_of(spec) if spec else ()
        self.options = [each for each in found if each.kind.metavar is not None]
        names = {*self.own, *(each.name for each in self.options)}
        flags = [
            flag_for(
                each,
                each.name in required or (each.default is MISSING and each.name not in optional),
                names,
            )
            for each in self.options
        ]
        shared = [
            click.Option(
                ["--json", "as_json"],
                is_flag=True,
                help="Print the result and the notices as JSON.",
            ),
            click.Option(
                ["--strict"], is_flag=True, help="Stop at a notice: write nothing, and exit 1."
            ),
        ]
        super().__init__(
            function.__name__.removesuffix("_command"),
            callback=self._run,
            params=[*own, *flags, *shared],
            help=inspect.getdoc(function),
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:  # It gets its document also when the command line itself is wrong.
                print(_Run(exit_code=2, error=error.format_message()).document(self.name))
            raise

    def _run(self, as_json: bool, strict: bool, **values: Any) -> None:
        def command() -> Result:
            own = {name: values[name] for name in self.own}
            return self.function(**own, **keywords(self.options, values))

        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        this = _Run(strict, values.get("epsilon") is not None)
        prints_table = "-" in (values.get("output"), values.get("sample"))
        try:
            if as_json and prints_table:
                this.fail(2, "--json needs standard output to itself. Name a file to write to.")
            elif as_json or strict:
                _call_quietly(this, command, as_json, prints_table)
            else:
                this.call(command)
            if as_json:
                print(this.document(self.name))
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_stdout()
            this.exit_code = 141
        except OSError as error:
            _abandon_stdout()
            if this.error is None:
                this.fail(2, _explained(error))
        click.get_current_context().exit(this.exit_code)


def _call_quietly(
    this: _Run, command: Callable[[], Result], as_json: bool, prints_table: bool
) -> None:
    """Hold back what the command prints, which may be a whole table, until it has ended well."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as f:
        with redirect_stdout(f):
            this.call(command)
        f.seek(0)
        if as_json:
            this.text = f.read()
        elif this.error is None and prints_table:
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
