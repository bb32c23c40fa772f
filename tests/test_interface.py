"""Every released name, parameter and flag is still there. Never regenerate the snapshot."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import dask.dataframe as dd
import pytest
import typer

import fastagg as fa
import fastagg.dask
import fastagg.spark
from fastagg._cli import app

RELEASED = json.loads((Path(__file__).parent / "formats" / "interface-0.1.json").read_text())
KEYWORDS = RELEASED["keywords"]
"""What each function took through `**options`, with the defaults."""


def described(parameter):
    default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
    return parameter.kind.name + default


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_names_and_signatures(name):
    found, released = resolve_name(name), RELEASED["signatures"][name]
    if released is None:
        return
    parameters = dict(inspect.signature(found).parameters)
    parameters.pop("self", None)
    assert {key: described(parameters[key]) for key in released if key in parameters} == released
    positional = [key for key in released if released[key].startswith("POSITIONAL")]
    assert list(parameters)[: len(positional)] == positional
    for key, new in parameters.items():
        if key not in released and not key.startswith("_"):
            # `compare_table` has always needed `min_sizes`, though its signature did not show it.
            assert new.default is not new.empty or new.kind is new.VAR_KEYWORD or key == "min_sizes"


def test_every_public_name_is_listed_and_importable():
    released = {name[8:] for name in RELEASED["signatures"] if name.startswith("fastagg:")}
    results = "Audit BagReport Comparison PrivateLabels Recommendation Synthetic TableAudit"
    assert {name.split(".")[0] for name in released} | set(results.split()) <= set(fa.__all__)
    assert [getattr(fa, name).__name__ for name in fa.__all__] == fa.__all__


def test_keywords_that_were_passed_on(people):
    table, given = people[["age", "spend"]], {"label": "spend", "min_size": 5}
    X, y = table[["age"]].to_numpy(), table.spend.to_numpy()
    fa.make_bags(X, min_size=5, strategy="projection", direction=[1.0])
    fa.make_bags(X, y, min_size=5, strategy="joint", label_weight=1.0)
    fa.release_table(table, **given, **KEYWORDS["release_table"])
    quick = {"strategies": ["random"], "repeats": 2, "min_sizes": [5]}
    fa.compare_table(table, label="spend", **KEYWORDS["compare_table"] | quick)
    fastagg.spark.release_batches(**given, row_key="id", **KEYWORDS["spark.release_batches"])
    released = fastagg.dask.release(dd.from_pandas(table, 1), **given, **KEYWORDS["dask.release"])
    fastagg.dask.fit(released, **KEYWORDS["dask.fit"])


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_flags(name):
    group = typer.main.get_command(app)
    command = group.commands[name] if name else group
    flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
    assert set(RELEASED["flags"][name]) <= flags
