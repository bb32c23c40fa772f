"""`python -m bench speed [pytest options]` times single functions against their peers."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.common import markdown

ORDER = "label_bags", "feature_bags", "fits", "noise", "commands"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        options = [f"--benchmark-json={results}", "--benchmark-quiet", *sys.argv[1:]]
        found = Path(__file__).parent.glob("test_*.py")
        files = sorted(found, key=lambda path: ORDER.index(path.stem.removeprefix("test_")))
        command = [sys.executable, "-m", "pytest", *files, *options]
        status = subprocess.run(command, stdout=sys.stderr).returncode
        cases = json.loads(results.read_text())["benchmarks"]

    rows, firsts = [], {}
    for case in cases:
        seconds, group, facts = case["stats"]["median"], case["group"], case["extra_info"]
        title = "" if group in firsts else group
        ratio = seconds / firsts.setdefault(group, seconds)
        rows.append([title, facts["entrant"], f"{seconds:.3g}", f"{ratio:.3g}", facts["remark"]])
    print(markdown(["Case", "Entrant", "Seconds", "× first", "Remarks"], rows))
    sys.exit(status)


if __name__ == "__main__":
    main()
