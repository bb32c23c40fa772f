"""What only a process of its own can show."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import fastagg as fa

SMALL_JOB = (
    "import fastagg as fa; print(fa.make_bags(y=range(9), min_size=3, strategy='random').n_bags)"
)


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def job(seed):
    X, y, _ = fa.make_isotropic(20_000, 4, rng=seed)
    bags = fa.make_bags(X, min_size=10, rng=seed, effort="fast")
    return fa.fit(X, fa.release(y, bags)).coef.tolist()


def test_after_fork_and_from_threads():
    blas, expected = threadpool_info(), [job(seed) for seed in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(job, range(4)) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(4))) == expected
    assert threadpool_info() == blas


def test_help_imports_no_numba():
    code = "import sys, fastagg._cli as c; c.app(['release', '--help'], standalone_mode=False)"
    assert python(f"{code}; print('numba' in sys.modules)").endswith("False")


def test_no_writable_folder(tmp_path):
    """A file in a folder's place stops even root from writing there."""
    shutil.copytree(
        Path(fa.__file__).parent, tmp_path / "fastagg", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = tmp_path / "fastagg" / "_kernels" / "__pycache__"
    blocked.touch()
    environment = os.environ | dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked)
    )
    assert python(SMALL_JOB, cwd=tmp_path, env=environment) == "3"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_damaged_cache_is_rebuilt(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(SMALL_JOB, env=environment) == "3"
    sizes = {path: path.stat().st_size for path in tmp_path.rglob("*.nbc")}
    for path in sizes:
        path.write_bytes(path.read_bytes()[:999])
    assert python(SMALL_JOB, env=environment) == "3"
    assert min(path.stat().st_size for path in sizes) > 999


@pytest.mark.parametrize("zipped", [False, True])
def test_an_edited_callee_never_runs_stale(tmp_path, zipped):
    """Not even after a run that could not write its cache."""
    package = tmp_path / "source" / "fastagg"
    shutil.copytree(Path(fa.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_kernels" / "probe.py").write_text(
        "from fastagg._kernels.compiler import kernel\n"
        "from fastagg._kernels.deep.callee import value\n"
        "@kernel\ndef probe() -> int: return value()"
    )
    (package / "_kernels" / "deep").mkdir()
    (package / "_kernels" / "deep" / "__init__.py").touch()
    full_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (999, 999)); "
    for value, prelude in (1, ""), (2, full_disk), (2, ""):
        (package / "_kernels" / "deep" / "callee.py").write_text(
            f"from fastagg._kernels.compiler import subkernel\nvalue = subkernel(lambda: {value})"
        )
        place = package.parent
        if zipped:
            place = shutil.make_archive(tmp_path / "installed", "zip", place)
        environment = os.environ | {
            "PYTHONPATH": str(place),
            "PYTHONDONTWRITEBYTECODE": "1",
            "XDG_CACHE_HOME": str(tmp_path),
        }
        code = prelude + "from fastagg._kernels.probe import probe; print(probe())"
        assert python(code, cwd=tmp_path, env=environment) == str(value)
        assert list(tmp_path.rglob("probe.*.nbc"))


def test_ctrl_c_ends_a_long_call(request):
    # A background job starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def interrupt(share):
        shares.append(share)
        signal.raise_signal(signal.SIGINT)

    shares = []
    with pytest.raises(KeyboardInterrupt):
        fa.make_bags(
            np.random.default_rng(0).normal(size=(9999, 4)), min_size=5, progress=interrupt
        )
    assert shares[-1] < 0.5


def test_a_closed_pipe_is_quiet(cli, people):
    people.sample(50_000, replace=True, random_state=0).drop(columns="id").to_csv(
        "in.csv", index=False
    )
    cli("release in.csv --label spend -k 10 --strategy random -o r.csv")
    cli("fit r.csv -o m.json")
    command = [sys.executable, "-m", "fastagg", "predict", "m.json", "in.csv", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().endswith(b"prediction\n")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['sklearn'] = None\n"
    code += "try: import fastagg.sklearn\nexcept ImportError as e: print(e)"
    assert 'pip install ".[sklearn]"' in python(code)


def test_a_ragged_row_ends_in_an_error_and_not_an_abort(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n" + "1,2\n" * 999 + "1,2,3\n" + "1,2\n" * 3_000_000)
    line = "-m fastagg release in.csv --label y -k 5 -o out.csv"
    done = subprocess.run([sys.executable, *line.split()], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"line 1,001" in done.stderr
