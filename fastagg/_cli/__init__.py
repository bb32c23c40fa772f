"""The command line. It parses, calls what Python users call, and prints."""

import gc
import sys

import click

from fastagg import __version__
from fastagg._cli import owner, receiver, trying

app = click.Group(
    "fastagg",
    [*owner.COMMANDS, *receiver.COMMANDS, *trying.COMMANDS],
    help="Learning from aggregate labels: release one label a bag, and fit models of single rows.",
    epilog="New here? Run fastagg demo. For an example of any command, run fastagg COMMAND --help.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(__version__, message="fastagg %(version)s")(app)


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
