"""The release that `compare_table` recommends: rehearsed on the whole table, and written out."""

import os
import shlex
import warnings
from dataclasses import dataclass
from itertools import count
from typing import Any

from fastagg._evaluation.compare.grid import Cell, Grid
from fastagg._evaluation.compare.run import python_name
from fastagg._io.reading import READING
from fastagg._utils.errors import FastaggWarning, InputError
from fastagg._utils.options import options_of
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.release.api import release_table
from fastagg._workflows.release.spec import ReleaseSpec
from fastagg._workflows.specs import TableCompareSpec

_OPTIONS = {each.name: each for each in options_of(ReleaseSpec)}


@dataclass(frozen=True)
class TableRecipe:
    given: Any
    """The table as the user gave it."""
    rows: Any
    """What to rehearse on. It is the rows that were read if `given` can be read only once."""
    spec: TableCompareSpec
    label: LabelReader
    exposure: str | None

    def __call__(self, grid: Grid, cell: Cell) -> str:
        options = self._options(grid, cell)
        is_path = isinstance(self.given, str | os.PathLike)
        as_command = is_path and not callable(options["strategy"])
        was_read = self.rows is not self.given
        rehearsed = {n: v for n, v in options.items() if not (was_read and n in READING)}
        try:
            with warnings.catch_warnings(action="ignore", category=FastaggWarning):
                release_table(self.rows, dry_run=True, **rehearsed)
        except InputError as error:
            reason = error.args[0].spelt(_as_flag) if as_command else str(error)
            raise InputError(reason.replace(" Nothing was written.", "")) from error
        if as_command:
            return _command(os.fspath(self.given), options)
        table = repr(os.fspath(self.given)) if is_path else "table"
        keywords = (
            f"{name}={python_name(value) if callable(value) else repr(value)}"
            for name, value in options.items()
        )
        return f"fa.release_table({table}, {', '.join(keywords)})"

    def _options(self, grid: Grid, cell: Cell) -> dict[str, Any]:
        """The keywords of `release_table` that differ from their defaults."""
        spec, label, privacy = self.spec, self.label, grid.privacy_at(cell.epsilon)
        options: dict[str, Any] = {"label": label.name, "min_size": cell.min_size}
        options |= {"strategy": grid.strategies[cell.strategy], "mode": cell.mode}
        if privacy is None:
            # Other bags might be refused, so the seed repeats those that were rehearsed.
            options["seed"] = spec.running.seed or 0
        else:
            options |= {"epsilon": privacy.epsilon, "delta": privacy.delta or None}
            options["bounds"] = None if privacy.binary or label.classes else privacy.bounds
        if label.classes and (privacy or spec.labels.classes is not None):
            options["classes"] = list(label.classes)
        elif label.positive:
            options["positive"] = list(label.positive)
        elif grid.label.is_chance and (privacy or label.values != (0, 1)):
            # Under privacy a release does not look at the labels, so it must be told of two values.
            options["positive"] = [_word(max(label.values))]
        (missing,) = spec.labels.of_each(spec.labels.missing_labels, "missing_labels", "error")
        options |= {"missing_labels": missing, "exposure": self.exposure, "effort": grid.effort}
        options |= vars(spec.columns) | vars(spec.reading)
        return {
            name: value
            for name, value in options.items()
            if name == "strategy" or value != _OPTIONS[name].default
        }


def _command(path: str, options: dict[str, Any]) -> str:
    words = ["fastagg", "release", f"./{path}" if path.startswith("-") and path != "-" else path]
    for name, value in options.items():
        flag, kind = _OPTIONS[name].flags[0], _OPTIONS[name].kind
        values = [*map(_word, value if isinstance(value, list | tuple) else [value])]
        if isinstance(value, bool) and not kind.metavar:
            words.append(flag if value else f"--no-{flag[2:]}")
        elif name in ("classes", "names"):
            if any("," in each for each in values):
                raise InputError(f"the command line cannot take {name} with commas. Use Python.")
            words += [flag, ",".join(values)]
        elif kind.n_words > 1:
            words += [flag, *values]
        else:
            words += [word for each in values for word in (flag, each)]
    names = (f"release{f'-{number}' * (number > 1)}.parquet" for number in count(1))
    return shlex.join([*words, "-o", next(name for name in names if not os.path.lexists(name))])


def _word(value: Any) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


def _as_flag(name: str, value: str | None) -> str:
    return f"{_OPTIONS[name].flags[-1]} {value or ''}".strip() if name in _OPTIONS else name
