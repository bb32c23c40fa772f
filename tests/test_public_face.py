"""Docstrings, options and messages, as a user meets them."""

import inspect
import pickle
from typing import Never

import numpy as np
import pytest
from numpydoc.validate import validate

import fastagg as fa
import fastagg.dask
import fastagg.sklearn
import fastagg.spark

OPTIONAL = {"ES01", "SA01", "EX01", "GL01", "GL02"}  # Sections and layouts that numpydoc allows.
MARKUP = "<script>alert(1)</script>"


def public_objects():
    for module in fa, fastagg.dask, fastagg.sklearn, fastagg.spark:
        for name in module.__all__:
            if name != "bag_scorer":  # An instance, which its class documents.
                yield f"{module.__name__}.{name}", getattr(module, name)


def public_names():
    for name, target in public_objects():
        yield name
        members = vars(target).items() if inspect.isclass(target) else ()
        for member, value in members:
            is_own = not member.startswith(("_", "set_"))
            if is_own and (inspect.isfunction(value) or isinstance(value, classmethod | property)):
                yield f"{name}.{member}"


@pytest.mark.parametrize("name", list(public_names()))
def test_docstrings_are_valid_numpydoc(name):
    assert [error for error in validate(name)["errors"] if error[0] not in OPTIONAL] == []


def test_no_option_is_hidden():
    for name, target in public_objects():
        parameters = (
            inspect.signature(target).parameters.values() if inspect.isfunction(target) else ()
        )
        assert all(p.kind != p.VAR_KEYWORD or p.annotation is Never for p in parameters), name


@pytest.mark.filterwarnings(
    "ignore:carried but not used", "ignore:not published, as ids", "ignore:strategy .joint"
)
def test_siblings_take_the_same_options(people):
    unlabelled = people.drop(columns="spend")
    seeded = [fa.pick(unlabelled, min_size=5, **{name: 3}) for name in ("seed", "rng")]
    assert seeded[0].table.bag.equals(seeded[1].table.bag)
    grid = {"label": "spend", "min_sizes": 5, "strategies": "random", "repeats": 1, "threads": 1}
    dropped, absent = (
        fa.compare_table(table, drop=drop, seed=0, **grid).rows[0]["score"]
        for table, drop in ((people, "age"), (people.drop(columns="age"), None))
    )
    assert dropped == absent < 0.5
    spreads = [
        fa.release_table(
            people, label="spend", min_size=5, strategy="joint", label_weight=weight
        ).table.bag_label.var()
        for weight in (0, 50)
    ]
    assert spreads[0] < 0.98 * spreads[1]


def test_each_front_end_spells_options_its_own_way(cli, people):
    people.loc[3, "spend"] = np.nan
    people.to_csv("in.csv", index=False)
    with pytest.raises(fa.InputError, match='out with missing_labels="drop"') as caught:
        fa.release_table(people, label="spend", min_size=5)
    assert "--" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    line = "release in.csv -k 5 -o out.csv --label"
    assert "out with --missing-labels drop" in cli(line, "spend", code=2).stderr
    assert 'no column "`drop`" for --label' in cli(line, "`drop`", code=2).stderr


@pytest.mark.filterwarnings("ignore:carried but not used", "ignore:the published column")
def test_results_are_public_and_show_users_text_as_text(people):
    table = people.assign(**{MARKUP: people.spend.round()})
    released = fa.release_table(
        table, label="spend", min_size=5, publish=list(table.drop(columns="spend"))
    )
    X, y, _ = synthetic = fa.make_isotropic(200, 2, rng=0)
    bags, privacy = fa.make_bags(X, min_size=5), fa.Privacy(1, (0, 1))
    compared = fa.compare(X, y, min_sizes=5, strategies={MARKUP: "random"}, repeats=1)
    audited = fa.audit_table(released, table)
    named = [fa.fit_table(released), compared, compared.recommendation, audited, audited.disclosure]
    plain = [synthetic, bags, privacy, fa.release(y, bags), fa.privatize(y, privacy), released]
    for result in *named, *plain, fa.describe_bags(bags, X), fa.pick(table, min_size=5):
        assert getattr(fa, type(result).__name__) is type(result)
        assert " at 0x" not in str(result)
        assert "<script" not in result._repr_html_()
    assert all("&lt;script" in result._repr_html_() for result in named)
