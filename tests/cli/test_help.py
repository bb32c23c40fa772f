"""Each command's help opens with an example that runs, and a new user's slips get a remedy."""

import re
from pathlib import Path

import pandas as pd
import pytest

from fastagg._cli import app
from fastagg._cli.examples import EXAMPLES


def example(cli, name):
    """The command lines that the help really shows, straight after its line of usage."""
    opening = cli(f"{name} --help").stdout.split("\n\n")[1]
    assert opening.startswith("Example:")
    return re.findall(r"^  fastagg (.*)", opening.replace("\\\n", ""), re.MULTILINE)


def test_every_example_runs(cli):
    for name in sorted(app.commands, key=list(EXAMPLES).index):
        if name == "join":
            questions = pd.read_csv("questions.csv")
            questions.assign(spend=2.5 * questions.age).to_csv("answers.csv", index=False)
        lines = example(cli, name)
        assert name in [line.split()[0] for line in lines]
        for line in lines:
            cli(line)
            assert all(Path(each).stat().st_size for each in re.findall(r" -o (\S+)", line))


@pytest.mark.parametrize("name", app.commands)
def test_every_option_is_shown_and_those_for_csv_last(cli, name):
    shown = cli(f"{name} --help").stdout
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)(?=[ ,]|$)", shown, re.MULTILINE)
    assert listed.count("--help") == 1
    for each in app.commands[name].params:
        assert each.param_type_name == "argument" or set(each.opts) & set(listed)
    if "--delimiter" in listed:
        last = shown.split("\n\n")[-1]
        assert last.startswith("Reading CSV:")
        assert "--delimiter" in last


def test_every_strategy_has_a_phrase(cli):
    Path("in.csv").touch()
    refusal = cli("release in.csv --label y -k 5 -o out.csv --strategy ?", code=2).stderr
    shown = cli("release --help").stdout.partition("\nStrategies:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^  (\w+) +[A-Z]", shown, re.MULTILINE)
    assert set(described) == set(re.findall(r'"(\w+)"', refusal))
    assert "guided" in described


RELEASE = "release in.csv --label spend -k 5 -o out.csv"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{RELEASE} --bounds 0,200 --epsilon 1", "as in --bounds 0 200"),
        (f"{RELEASE} --epsilon 1 --bounds 0,200", "as in --bounds 0 200"),
        (f"{RELEASE} --epsilon 1 --bounds=0-200", "as in --bounds 0 200"),
        ("compare in.csv --bounds 0, 200 --label spend", "as in --bounds 0 200"),
        (f"{RELEASE} --epsilon 1", "--bounds LOW HIGH"),
        (f"{RELEASE} --epsilon 0,5", "a number such as 0.5"),
        (f"{RELEASE} -k 2.5", "a whole number"),
        (f"{RELEASE} --drop age city", "with commas"),
        ("fit in.csv --label spend -o m.json", "not a release"),
        ("predict in.csv m.json -o out.csv", "before any table"),
        ("audit r.csv in.csv", "its own option"),
        ("audit in.csv --original r.csv", "goes in --original"),
        ("audit r.csv --original r.csv", "the release's label"),
    ],
)
def test_a_slip_gets_its_remedy(cli, people, line, said):
    people.to_csv("in.csv", index=False)
    cli("release in.csv --label spend -k 5 -o r.csv")
    assert said in cli(line, code=2).stderr
    assert said in cli(line, "--json", code=2).stdout
    assert not Path("out.csv").exists()
