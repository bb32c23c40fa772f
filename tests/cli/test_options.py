"""Each option of reading and releasing does what its help says."""

import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from tests.notices import notice

RELEASE = "release in.csv --label y -k 2 --keep-order -o out.parquet"


def released(cli, text, flags, encoding="utf-8"):
    Path("in.csv").write_bytes(text.encode(encoding))
    cli(RELEASE, *flags)
    return fa.TableRelease.load("out.parquet")


@pytest.mark.parametrize(
    ("text", "flags", "cells"),
    [
        ("x:y\n1:1\n2:2\n", ["--delimiter", ":"], [1, 2]),
        ("x\ty\n1,5;1\t1\n2,5;1\t2\n", ["--delimiter", "tab"], ["1,5;1", "2,5;1"]),
        ("x;y\n1.234;1\n2.345;2\n", ["--decimal", ","], [1234, 2345]),
        ("x;y\n1.234;1\n2.345;2\n", ["--decimal", "."], [1.234, 2.345]),
        ("x,y\n-999,1\n3,2\n4,3\n", ["--missing", "-999"], [None, 3, 4]),
        ("5,1\n6,2\n", ["--names", "x,y"], [5, 6]),
        ("a,b\n5,1\n6,2\n", ["--names", "x,y", "--header"], [5, 6]),
    ],
)
def test_reading_flags(cli, text, flags, cells):
    assert released(cli, text, flags).table["x"].to_pylist() == cells


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "mac-latin2"])
def test_encoding(cli, encoding):
    table = released(cli, "x,y\nŁódź,1\nBrno,2\n", ["--encoding", encoding], encoding).table
    assert table["x"].to_pylist() == ["Łódź", "Brno"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoding hex", "unknown encoding"),
        ("--delimiter ab", "one ASCII character"),
        ("--decimal x", 'Give "." or ","'),
        ("--names x", "1 names for 2 columns"),
        ("--dates ymd", "dmy"),
        ("--threads 0", "at least 1"),
        ("--delta 1e-6", "without --epsilon"),
    ],
)
def test_bad_values(cli, flags, message):
    Path("in.csv").write_text("x,y\n1,1\n2,2\n")
    assert message in cli(f"{RELEASE} {flags}", code=2).stderr


@pytest.mark.parametrize(("order", "days"), [("dmy", [31, 60, 91]), ("mdy", [1, 2, 3])])
def test_dates(cli, order, days):
    rows = [f"01/0{2 + row % 3}/2024,{days[row % 3]}\n" for row in range(12)]
    released(cli, "x,y\n" + "".join(rows), ["--dates", order, "--allow", "exact-labels"])
    cli("fit out.parquet -o model.json")
    assert fa.Model.load("model.json").coef == pytest.approx([1])


def test_categorical(cli):
    frame = pd.DataFrame({"x": np.arange(90) % 3, "y": np.arange(90) % 3 % 2 * 5.0 + 1 / 3})
    frame.loc[frame.x == 2, "y"] = 9
    options = {"label": "y", "min_size": 2, "categorical": "x", "allow": "exact-labels"}
    with pytest.raises(fa.InputError, match="gives the label away"):
        fa.release_table(frame, **options)
    with notice("label-in-columns", '"x"'):
        in_python = fa.fit_table(fa.release_table(frame, **options, publish="x"))
    released(
        cli,
        frame.to_csv(index=False),
        ["--categorical", "x", "--publish", "x", "--allow", "exact-labels"],
    )
    cli("fit out.parquet -o model.json")
    for model in in_python, fa.Model.load("model.json"):
        assert model.feature_names == ("x = 1", "x = 2")
        assert model.predict(frame) == pytest.approx(frame.y)


def test_delta_gives_gaussian_noise(cli):
    text = "x,y\n" + "".join(f"{row % 7},0\n" for row in range(20_000))
    release = released(
        cli,
        text,
        ["--epsilon", "1", "--bounds", "0", "1", "--delta", "1e-5", "--strategy", "random"],
    )
    noise = 2 * release.table["bag_label"].to_numpy()
    assert release.manifest["privacy"]["delta"] == 1e-5
    assert noise.std() == pytest.approx(3.7306, rel=0.05)  # By the formula of Balle and Wang.
    assert np.mean(noise**4) / noise.var() ** 2 == pytest.approx(3, abs=0.4)


def test_threads_change_nothing_but_their_number(cli, rng, monkeypatch):
    pd.DataFrame(rng.normal(size=(40_000, 3)), columns=list("xzy")).to_parquet("in.parquet")
    run, peaks, tables = threading.Thread.run, {}, []

    def counted(thread):
        peaks[threads] = peaks.get(threads, 0) + ("(work)" in thread.name)
        run(thread)

    monkeypatch.setattr(threading.Thread, "run", counted)
    for threads in 1, 3:
        cli(f"release in.parquet --label y -k 5 --seed 0 --threads {threads} -o out.parquet")
        tables.append(pd.read_parquet("out.parquet"))
    assert tables[0].equals(tables[1])
    assert not peaks.get(1)
    assert peaks[3]
