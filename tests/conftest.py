import gc
import os
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from fastagg import FastaggWarning
from fastagg._cli import app
from fastagg._utils.thresholds import thresholds, using_thresholds

settings.register_profile(
    "seeded",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spares the collector from walking every imported library again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if "FASTAGG_DATA" not in os.environ:
        pytest.skip("FASTAGG_DATA is not set")
    return Path(os.environ["FASTAGG_DATA"])


@pytest.fixture(scope="session")
def spark():
    if "FASTAGG_SPARK" not in os.environ:
        pytest.skip("set FASTAGG_SPARK=1; needs PySpark and Java")
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.session.timeZone": "Asia/Tokyo",
        }
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture
def quiet():
    """For tests whose subject is not the notices."""
    with warnings.catch_warnings(action="ignore", category=FastaggWarning):
        yield


@pytest.fixture
def set_thresholds():
    """Changes some of the `Thresholds` for the rest of a test."""
    with ExitStack() as stack:
        yield lambda **sizes: stack.enter_context(using_thresholds(replace(thresholds(), **sizes)))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0, stdin=None):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def people(rng):
    """A table with an id, numbers, a gap, text, a boolean, a date and a linear label."""
    n = 600
    frame = pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(n)],
            "age": rng.integers(18, 80, n),
            "income": rng.normal(50_000, 9000, n).round(2),
            "city": rng.choice(["Zürich", "Oslo", "São Paulo"], n, p=[0.5, 0.3, 0.2]),
            "member": rng.random(n) < 0.4,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
        }
    )
    frame.loc[::25, "income"] = np.nan
    frame["spend"] = 2.0 * frame.age + 30 * (frame.city == "Oslo") + rng.normal(size=n).round(3)
    return frame


@pytest.fixture
def seeded_noise(monkeypatch):
    """Replaces the system's entropy beneath the public interface, so that a test repeats."""
    source = SimpleNamespace(urandom=np.random.default_rng(1).bytes)
    monkeypatch.setattr("fastagg._labels.entropy.os", source)
