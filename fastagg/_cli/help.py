"""How a command's help is laid out, and what a command line that cannot be parsed is told."""

import inspect
import textwrap

import click

from fastagg._cli.examples import EXAMPLES
from fastagg._utils.choices import RELEASE_STRATEGIES, STRATEGIES

_REQUIRED, _MAIN, _BAGS = "Required", "Main options", "How bags are made"
_HEADINGS = {
    _REQUIRED: "",
    _MAIN: "",
    "Privacy": "epsilon epsilons bounds bounds_of delta person max_rows allow",
    "Reading the label": "positive classes missing_labels",
    _BAGS: "strategy strategies mode modes effort label_weight within small_groups bags_from",
    "Which columns are used": "features ignore drop publish categorical dates exposure keep_order",
    "Repeated releases": "ledger key release.budget previous",
    "For bags made elsewhere": "bag fit.label fit.mode score.label",
    "For a table of totals": "totals on total count total_is",
    "Without a table": "generator rows",
    "Running": "overwrite dry_run seed threads memory_limit scheduler as_json strict help",
    "Reading CSV": "delimiter decimal thousands encoding header names skip_lines missing escape",
}
"""The options under each heading, for all commands or for one. Any other is a main option."""
_HEADING_OF = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}

_PHRASES = {
    "whitened": "Similar rows, whatever the columns' units. A good default.",
    "guided": "Rows alike in the columns that matter, which it learns from the labels that it has "
    "released. Good for trees.",
    "variance": "The least error for a linear model that is fitted to bag means.",
    "kmeans": "Similar rows, by distances in the columns' own units.",
    "condition": "Bags whose centres spread evenly in all directions.",
    "projection": "Neighbours along one direction of the features.",
    "random": "Rows drawn at random, as a baseline.",
    "priorboost": "Rows with similar predictions, in stages. It is for comparison.",
    "labels": "Rows with similar labels. Without noise it gives them away.",
    "superbags": "Random halves of runs of similar labels. Without noise it gives them away.",
    "joint": "Rows alike in features and label. Without noise it gives labels away.",
}
_STRATEGIES_OF = {
    "release": [*RELEASE_STRATEGIES],
    "pick": [name for name, each in STRATEGIES.items() if not each.sees_labels],
}


class Helpful(click.Command):
    """A command whose help opens with an example, and has its options under headings."""

    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first sentence, which Click would cut short."""
        return super().get_short_help_str(200)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\n{self._example()}\n")
        super().format_help_text(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                text = record[1].removesuffix("[required]").rstrip()
                listed[self._heading(each)].append((record[0], text))
        for heading, records in listed.items():
            _write_list(formatter, heading, records)
            if heading == _BAGS:
                _write_list(formatter, "Strategies", _phrases(self.name or ""))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.UsageError(self._fitting(error), ctx) from error

    def _heading(self, option: click.Option) -> str:
        if option.required:
            return _REQUIRED
        name = "help" if "--help" in option.opts else option.name or ""
        return _HEADING_OF.get(f"{self.name}.{name}") or _HEADING_OF.get(name, _MAIN)

    def _example(self) -> str:
        return "Example:\n" + textwrap.indent(
            inspect.cleandoc(EXAMPLES[self.name or ""]).strip(), "  "
        )

    def _fitting(self, error: click.UsageError) -> str:
        """Click's message, with the remedy for the slips that are common."""
        message = error.format_message()
        param, flag = getattr(error, "param", None), getattr(error, "option_name", None)
        for pair in self.params:
            if pair.nargs == 2 and (pair is param or flag in pair.opts):
                name = pair.opts[0]
                return f"{name} takes two numbers with a space between them, as in {name} 0 200."
        if message.startswith("Got unexpected extra argument"):
            return (
                f"{message}. Join a list of columns with commas, put quotes around a name with "
                "spaces, and give any other file after its own option, as the example in --help "
                "does."
            )
        return message


def _phrases(command: str) -> list[tuple[str, str]]:
    names = _STRATEGIES_OF.get(command, [])
    return [
        (name, _PHRASES.get(name, "")) for name in _PHRASES | dict.fromkeys(names) if name in names
    ]


def _write_list(
    formatter: click.HelpFormatter, heading: str, records: list[tuple[str, str]]
) -> None:
    if records:
        with formatter.section(heading):
            formatter.write_dl(records, col_max=22)
