import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.oracles import full_r2, r2


@pytest.fixture
def files(cli, people):
    people.to_csv("in.csv", index=False)
    cli("release in.csv --label spend -k 10 -o r.csv --seed 1")
    cli("fit r.csv -o m.json")


def test_the_main_job(cli, files, people):
    cli("predict m.json - -o p.csv", stdin=Path("in.csv").read_bytes())
    predicted = pd.read_csv("p.csv", dtype=str)
    pd.testing.assert_frame_equal(predicted.iloc[:, :-1], pd.read_csv("in.csv", dtype=str))
    assert r2(people.spend, predicted.prediction.astype(float)) > 0.99
    assert "Passed" in cli("audit r.csv").stdout
    assert "outsider" in cli("audit r.csv --original in.csv").stdout
    assert cli("predict m.json in.csv -o -").stdout == Path("p.csv").read_text()


def test_a_seed_repeats_a_release_and_stays_out_of_it(cli, files):
    result = cli("release in.csv --label SPEND -k 10 -o again.csv --seed 1")
    assert Path("again.csv").read_bytes() == Path("r.csv").read_bytes()
    assert "seed" not in Path("again.csv.manifest.json").read_text()
    assert "Guarantee: none" in result.stderr
    assert "600 of 600 rows" in result.stdout


def test_notices(cli, files):
    def notices(flags=""):
        done = cli(f"release in.csv --label spend -k 5 -o r.csv --strategy labels --json {flags}")
        document = json.loads(done.stdout)
        assert all(text in done.stderr for text in document["notices"])
        return dict(zip(document["notice_codes"], document["notices"], strict=True))

    assert "labels-in-bags" in notices()
    private = notices("--epsilon 1 --bounds -1 200 --keep-order")
    assert "labels-in-bags" not in private
    assert "--keep-order" in private["order-published"]
    assert json.loads(Path("r.csv.manifest.json").read_text())["privacy"]["bounds"] == [-1, 200]


def test_a_changed_release_fails_its_audit(cli, files):
    Path("r.csv").write_text(Path("r.csv").read_text().replace("Oslo", "Rome", 1))
    assert "Violation" in cli("audit r.csv", code=1).stdout
    assert "does not match" in cli("fit r.csv -o m.json", code=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("release none.csv --label spend -k 5 -o out.csv", "no such file"),
        ("release empty.csv --label spend -k 5 -o out.csv", "is empty"),
        ("release header.csv --label y -k 5 -o out.csv", "no rows"),
        ("release in.csv --label spnd -k 5 -o out.csv", 'Did you mean "spend"'),
        ("release in.csv --label income -k 5 -o out.csv", "24 rows, first on line 2"),
        ("release in.csv --label city -k 5 --epsilon 1 -o out.csv", "--positive"),
        ("release in.csv --label spend -k 5000 -o out.csv", "Lower the minimum"),
        ("release in.csv --label spend -k 0 -o out.csv", "at least 1"),
        ("release in.csv --label spend -k 2.5 -o out.csv", "-k"),
        ("release in.csv --label spend -k 5 -o out.csv --stratgy random", "--strategy"),
        ("release in.csv --label spend -k 5 -o out.csv --strategy best", "whitened"),
        ("release in.csv --label spend -k 5 -o out.csv --seed -1", "at least 0"),
        ("release in.csv --label spend -k 5 -o out.csv --epsilon 1", "--bounds"),
        (
            "release in.csv --label spend -k 5 -o out.csv --epsilon 1 --bounds 9 0",
            "lower one first",
        ),
        ("release in.csv --label spend -k 5 -o out.csv --epsilon nan --bounds 0 9", "finite"),
        ("release in.csv --label spend -k 5 -o out.csv --memory-limit lots", "2GB"),
        ("release in.csv --label spend -k 5 -o out.xlsx", ".parquet"),
        ("release in.csv --label spend -k 5 -o in.csv", "would replace"),
        ("release in.csv --label spend -k 5 -o link.csv", "would replace"),
        ("release in.csv --label spend -k 5 -o no/out.csv", "does not exist"),
        ("release r.csv --label age -k 5 -o out.csv", "already has a column"),
        ("fit in.csv -o out.json", "no manifest"),
        ("fit r.csv -o r.csv.manifest.json", "would replace"),
        ("fit r.csv -o out.json --family gamma", "poisson"),
        ("audit in.csv", "no manifest"),
        ("predict in.csv in.csv -o out.csv", "damaged"),
        ("predict m.json header.csv -o out.csv", 'no column "age"'),
        ("predict m.json in.csv -o out.csv --column age", "--column"),
        ("join r.csv in.csv --label spend -o out.csv", "not a fastagg plan"),
        ("pick in.csv -k 5 -o out.csv --plan plan.csv", ".parquet"),
        ("compare in.csv -k 5", "--label"),
        ("compare -k ten", "10,50"),
    ],
)
def test_bad_input_gives_exit_2_and_no_file(cli, files, line, message):
    Path("empty.csv").touch()
    Path("header.csv").write_text("x,y\n")
    Path("link.csv").symlink_to("in.csv")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    assert message in cli(line, code=2).stderr
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_text_stays_text(cli):
    cells = ["=1+1", "@SUM(A1)", "-3", "[bold]x\x1b[31m"] * 5
    pd.DataFrame({"[red]a\x1b": cells, "y": np.arange(20.0)}).to_csv("in.csv", index=False)
    cli("release in.csv --label y -k 2 -o r.csv --keep-order")
    assert pd.read_csv("r.csv").iloc[:3, 0].tolist() == ["'=1+1", "'@SUM(A1)", "-3"]
    summary = cli("fit r.csv -o m.json").stdout
    assert "[red]a\\x1b = =1+1" in summary
    cli("release in.csv --label y -k 2 -o r.csv --keep-order --no-escape")
    assert pd.read_csv("r.csv").iloc[:, 0].tolist() == cells


def test_a_file_aggregated_elsewhere(cli, people):
    people.assign(mean=people.groupby("age").spend.transform("mean")).to_csv(
        "in.csv", sep=";", decimal=",", index=False
    )
    assert (
        "city = Oslo"
        in cli("fit in.csv --bag age --label mean --mode llp --ignore spend -o m.json").stdout
    )


def test_demo(cli):
    text = cli("demo -o demo.csv").stdout
    _, rows_in, _, rows_out, results, _ = (part.splitlines() for part in text.split("\n\n"))
    assert [row[:33] for row in rows_in] == [row[:33] for row in rows_out]
    spent, means = ([float(row.split()[-1]) for row in rows[1:5]] for rows in (rows_in, rows_out))
    assert means == pytest.approx([sum(spent) / 4] * 4, abs=0.01)
    assert f"{pd.read_csv('demo.csv').score[0]:.0%} if" in results[2]
    lines = text.splitlines()
    assert max(map(len, lines)) <= 100


def test_the_sample_replaces_nothing(cli):
    cli("demo --sample people.csv")
    assert pd.read_csv("people.csv").spend.between(0, 200).all()
    assert "exists" in cli("demo --sample people.csv", code=2).stderr


ADULT = "--allow exact-labels --no-header --label column15 --positive >50K"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("winequality-red.csv", "--label quality"),
        ("winequality-white.csv", "--label quality"),
        ("housing.csv", "--label median_house_value"),
        ("hour.csv", "--label cnt --drop casual,registered"),
        ("adult.data.gz", ADULT),
        ("adult.test.gz", ADULT + "."),
    ],
)
def test_real_files_as_saved(cli, data, name, options):
    reading = ["--no-header"] * ("adult" in name)
    cli(f"release {options} -k 20 -o r.csv --seed 0", data / name)
    cli("audit r.csv --original", data / name, *reading)
    cli("fit r.csv -o m.json")
    cli("predict m.json -o p.parquet", data / name, *reading)
    predictions, released = pd.read_parquet("p.parquet").prediction, pd.read_csv("r.csv")
    assert len(predictions) == len(released)
    assert predictions.mean() == pytest.approx(released.bag_label.mean(), rel=0.05)


def lost(cli, path, label):
    """R² below least squares on all labels, for the model fitted to r.csv."""
    cli("fit r.csv -o m.json")
    cli("predict m.json -o p.parquet", path)
    frame = pd.read_parquet("p.parquet").drop(columns="id", errors="ignore")
    predictions, y = frame.pop("prediction"), frame.pop(label)
    X = pd.get_dummies(frame.fillna(frame.mean(numeric_only=True)), drop_first=True).to_numpy(float)
    return full_r2(X, y) - r2(y, predictions)


def test_wine_with_label_bags(cli, data):
    cli("release --label quality --strategy labels -k 10 -o r.csv", data / "winequality-white.csv")
    assert lost(cli, data / "winequality-white.csv", "quality") < 0.002


def test_housing_within_regions(cli, data):
    options = (
        "--label median_house_value --within ocean_proximity -k 20 --small-groups drop --seed 0"
    )
    assert "5 (small group)" in cli(f"release {options} -o r.csv", data / "housing.csv").stdout
    assert lost(cli, data / "housing.csv", "median_house_value") < 0.01


def test_housing_annotation(cli, data):
    frame = pd.read_csv(data / "housing.csv").rename_axis("id").reset_index()
    frame.drop(columns="median_house_value").to_csv("rows.csv", index=False)
    cli("pick rows.csv -k 20 --id id -o ask.csv --plan plan.parquet --seed 0")
    frame.iloc[pd.read_csv("ask.csv").id].sample(frac=0.9, random_state=0).to_csv(
        "answers.csv", index=False
    )
    assert (
        "Unanswered bags"
        in cli("join plan.parquet answers.csv --label median_house_value -o r.csv").stdout
    )
    cli("audit r.csv")
    assert lost(cli, data / "housing.csv", "median_house_value") < 0.03


@pytest.mark.parametrize(
    "line", ["pick -k 2 --seed 1 -o a.csv --plan p.parquet", "compare --label y"]
)
def test_a_header_alone_is_refused(cli, line):
    Path("in.csv").write_text("x,y\n")
    assert "has no rows" in cli(f"{line} in.csv", code=2).stderr


def test_score_names_the_line_of_a_bad_cell(cli):
    Path("r.csv").write_text(
        "x,bag,bag_label\n" + "".join(f"{n / 2},{n // 2},{n // 2}\n" for n in range(12))
    )
    cli("fit r.csv --loss bag -o m.json")
    Path("r.csv").write_text(Path("r.csv").read_text().replace("1.5,", "inf,"))
    assert "on line 5" in cli("score m.json r.csv", code=2).stderr
