"""`fastagg compile` leaves nothing to compile."""

import json
import re
import subprocess
import sys
from pathlib import Path

import fastagg as fa

PACKAGE = Path(fa.__file__).parent
WITHOUT_A_COMPILER = """
import sys, numba.core.compiler, fastagg._cli
numba.core.compiler.compile_extra = None
for line in sys.argv[1:]:
    assert not fastagg._cli.app(line.split(), standalone_mode=False), line
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_kernel_is_compiled_and_later_commands_compile_none(cli, people, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    declared = {
        ".".join([*path.relative_to(PACKAGE.parent).with_suffix("").parts, name])
        for path in PACKAGE.rglob("*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", path.read_text(encoding="utf-8"), re.M)
    }
    compiled = json.loads(python("-m", "fastagg", "compile", "--json"))["result"]["kernels"]
    assert declared == set(compiled), "reach each new kernel from _workflows/warm_up.py"
    people.assign(shop=[f"s{n % 150}" for n in range(600)]).to_parquet("in.parquet")
    python(
        "-c",
        WITHOUT_A_COMPILER,
        "release in.parquet --label spend -k 5 -o r.csv --memory-limit 1MB",
        "release in.parquet --label member -k 5 -o r.csv --epsilon 1 --positive true",
        "fit r.csv -o m.json",
        "predict m.json in.parquet -o p.csv",
        "audit r.csv --original in.parquet",
        "compare --rows 300 -k 5 --repeats 2",
    )
