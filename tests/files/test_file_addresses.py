"""A file:// address serves wherever a path does."""

import os

import pandas as pd
import pytest

import fastagg as fa

RELEASE = "release --label y -k 4 --strategy random --publish x"
ROWS = pd.DataFrame({"id": range(80), "x": [n / 8 for n in range(80)]}).eval("y = 2 * x + 1")


@pytest.mark.parametrize("start", ["file://", "file:", "FILE://localhost"])
def test_inputs_outputs_ledgers_and_models(cli, tmp_path, start):
    (folder := tmp_path / "São #1 50%20?").mkdir()
    ROWS.to_csv(folder / "my rows.csv", index=False)
    names = ["my rows.csv", "a ledger", "out 1.csv.gz", "a model.json", "new rows.csv"]
    rows, ledger, out, model, new = (
        (folder / name).as_uri().replace("file://", start) for name in names
    )
    fa.create_ledger(ledger)
    cli(RELEASE, rows, "--key", "id", "--ledger", ledger, "-o", out)
    cli("ledger", ledger)
    cli("fit", out, "-o", model)
    cli("predict", model, rows.replace("rows.csv", "row?.*"), "-o", new)
    assert set(os.listdir(folder)) == {*names, "out 1.csv.gz.manifest.json"}
    assert os.listdir() == [folder.name]
    assert pd.read_csv(folder / "new rows.csv").prediction.tolist() == pytest.approx(list(ROWS.y))
    assert "would replace" in cli(RELEASE, folder / "my rows.csv", "-o", rows, code=2).stderr


@pytest.mark.parametrize("address", ["file://data/in.csv", "file://in.csv", "file:///a%00.csv"])
def test_an_address_of_no_file_here_is_refused(cli, address):
    assert "three slashes" in cli(RELEASE, address, "-o", "out.csv", code=2).stderr
