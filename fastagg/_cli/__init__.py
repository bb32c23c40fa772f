"""The command line. Commands import what they need when they run, so `--help` is quick."""

import gc
import sys
from typing import Annotated

import typer

from fastagg import __version__
from fastagg._cli.annotate import join, pick
from fastagg._cli.audit import audit
from fastagg._cli.compare import compare
from fastagg._cli.compile import compile
from fastagg._cli.demo import demo
from fastagg._cli.fit import fit
from fastagg._cli.ledger import ledger
from fastagg._cli.predict import predict
from fastagg._cli.release import release
from fastagg._cli.scheduled import Command, reporting
from fastagg._cli.score import score

# Markup is off, because users' names and cells turn up in messages.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in demo, release, fit, predict, score, audit, ledger, compare, pick, join, compile:
    app.command(cls=Command)(reporting(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fastagg {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Learning from aggregate labels: release one label a bag, and fit models of single rows."""


class _WithoutPandas:
    """Makes this process behave as if pandas were not installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command line does without pandas", name=name)


def main() -> None:
    # Start-up is most of a small job's time. The collector would walk every imported module
    # several times, and PyArrow imports pandas if it can, though only Dask needs it here.
    gc.set_threshold(1_000_000)
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        app(prog_name="fastagg")
    finally:
        gc.freeze()
