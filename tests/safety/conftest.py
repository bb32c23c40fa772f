from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(cli, quiet):
    """A test of a notice asks for it with `notice`."""


@pytest.fixture
def files():
    """The bytes of every file below the current folder, but for locks."""
    return lambda: {
        each: each.read_bytes()
        for each in Path().rglob("*")
        if each.is_file() and each.suffix != ".lock"
    }
