"""What `compare` recommends can be released as printed, and is worth releasing."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa

QUICK = {"strategies": "whitened", "losses": "bag", "repeats": 2, "rng": 0, "effort": "fast"}


@pytest.fixture
def rows(rng):
    x = rng.normal(size=(1600, 2)).round(3)
    return pd.DataFrame({"x": x[:, 0], "it's z": x[:, 1], "y": x[:, 0] + rng.normal(size=1600)})


@pytest.mark.parametrize(
    ("label", "flags", "privacy"),
    [
        (lambda y: y, "--mode mir --effort fast", None),
        (lambda y: y, "--epsilons 4 --delta 1e-6 --bounds -4 4", fa.Privacy(4, (-4, 4), 1e-6)),
        (lambda y: y.clip(-2.04, 2.93), "--epsilons 4", fa.Privacy(4, (-2.1, 3))),
        (lambda y: (y > 0) * 1, "--epsilons 4", fa.Privacy(4, binary=True)),
        (lambda y: y > 0, "--epsilons 4", fa.Privacy(4, binary=True)),
        (lambda y: np.where(y > 0, ">50K", "$ less"), "--epsilons 4", fa.Privacy(4, binary=True)),
        (lambda y: (y > 0) * 8 - 3, "--epsilons 4 --family binomial", fa.Privacy(4, binary=True)),
        (lambda y: pd.cut(y, 3, labels=["a b", "c", "d"]), "--epsilons 4", fa.Privacy(4, (0, 1))),
        (lambda y: y.clip(0), "--epsilons 4 --family tweedie --power 1.2 --bounds 0 4", "any"),
    ],
)
def test_the_printed_command_runs(cli, rows, quiet, seeded_noise, label, flags, privacy):
    rows = rows.assign(y=label(rows.y)).rename(columns={"y": "$my label"})
    rows.to_csv("my; rows.csv", index=False, sep="|")
    Path("release.parquet").write_text("precious")
    named = "my; rows.csv", "--label", "$my label", "--drop", "it's z", "--delimiter", "|"
    line = f"compare -k 10 --strategies whitened --repeats 2 --seed 0 --json {flags}"
    told = json.loads(cli(line, *named).stdout)
    command = told["text"].splitlines()[-1]
    assert command == told["result"]["recommendation"]["command"]
    program, *words = shlex.split(command)
    assert program == "fastagg"
    cli("", *words)
    X, release = fa.TableRelease.load(words[-1]).arrays()
    assert (X.shape[1], release.bags.sizes.min()) == (1, 10)
    assert privacy in ("any", release.privacy)
    assert release.mode == ("mir" if "mir" in flags else "llp")


@pytest.mark.parametrize("strategy", ["whitened", "guided", "joint"])
def test_the_printed_python_runs(rows, quiet, seeded_noise, strategy):
    options = QUICK | {"strategies": {"mine": strategy}, "min_sizes": 10, "epsilons": [None, 4]}
    options |= {"bounds": (-3, 3), "learners": "linear"}
    names = {"fa": fa, "table": rows, "X": rows[["x"]].to_numpy(), "y": rows.y.to_numpy()}
    exec(fa.compare(names["X"], names["y"], **options).recommendation.command, names)
    released = eval(fa.compare_table(rows, label="y", **options).recommendation.command, names)
    for release in names["release"], released.arrays()[1]:
        assert (release.privacy, release.bags.strategy) == (fa.Privacy(4, (-3, 3)), strategy)


def test_a_table_that_can_be_read_only_once_is_rehearsed_too(cli, rows):
    line = "compare - --label y -k 10 --strategies random --repeats 1 --delimiter ;"
    assert "fastagg release - " in cli(line, stdin=rows.to_csv(index=False, sep=";")).stdout


def test_nothing_is_recommended_that_release_would_refuse(rows, quiet):
    flags = rows.assign(y=(rows.y > 2) * 1)
    with pytest.raises(fa.InputError, match="read their labels off"):
        fa.release_table(flags, label="y", min_size=5)
    options = QUICK | {"min_sizes": 5, "strategies": ["whitened", "labels"]}
    for result in (
        fa.compare_table(flags, label="y", **options),
        fa.compare(flags[["x"]], flags.y, **options),
    ):
        assert result.recommendation is None
        assert "read labels off" in result.advice[0]
    disguised = fa.compare_table(rows.assign(copy=2 * rows.y), label="y", ignore="copy", **QUICK)
    assert disguised.recommendation is None
    assert '"copy"' in disguised.advice[0]


@pytest.mark.parametrize("metric", [None, lambda y, predicted: -np.abs(y - predicted).mean()])
def test_nothing_is_recommended_that_a_constant_beats(rows, seeded_noise, metric):
    unrelated = fa.compare(rows[["it's z"]], rows.y, metric=metric, **QUICK)
    drowned = fa.compare(rows[["x"]], rows.y, metric=metric, epsilons=[None, 0.001], **QUICK)
    for result in unrelated, drowned:
        assert result.recommendation is None
        assert "constant" in result.advice[0]


def test_the_more_private_of_near_ties_is_recommended(rows, seeded_noise):
    options = QUICK | {"min_sizes": [20, 40], "epsilons": [None, 100, 200], "bounds": (-6, 6)}
    chosen = fa.compare(rows[["x"]], rows.y, **options).recommendation
    assert (chosen.min_size, chosen.epsilon) == (40, 100)


def test_noise_on_every_row_is_as_good_for_flags_but_not_for_numbers(rng, seeded_noise):
    X = rng.normal(size=(3000, 4))
    y = X.sum(axis=1) + rng.normal(size=3000)
    flags = fa.compare(X, y > 0, min_sizes=10, epsilons=[3], **QUICK)
    numbers = fa.compare(X, y, min_sizes=20, epsilons=[1], bounds=(-20, 20), **QUICK)
    assert [(row["strategy"], row["min_size"]) for row in flags.rows][-1] == ("no bags", 1)
    assert "about as good as bags" in flags.advice[0]
    assert "no bags" in numbers.advice[0]
    assert "So it is" not in numbers.advice[0]
    assert "bounds -20 and 20" in numbers.advice[1]


def test_bags_that_suit_only_a_linear_model_give_way(rng):
    X = rng.normal(size=(4000, 3))
    y = X[:, 0] + 1.5 * np.sin(3 * X[:, 1]) + rng.normal(0, 1.2, 4000)
    options = QUICK | {"min_sizes": [5, 100], "repeats": 3}
    assert fa.compare(X, y, learners="linear", **options).recommendation.min_size == 100
    checked = fa.compare(X, y, **options).recommendation
    assert checked.min_size == 5
    assert "trees" in checked.reason
