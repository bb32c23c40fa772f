"""`python -m bench [GROUP [its arguments]]` runs one group of benchmarks, or all of them.

Each table that a group prints replaces the one with the same heading row in the docs. That is done
only if the group is given no arguments, since those choose a part or shrink the work.
"""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

GROUPS = {
    "jobs": "whole commands against SQL",
    "speed": "single functions against their peers; add -k WORD for some",
    "threads": "the gain from a second thread",
    "scale": "files above the memory limit",
    "ledger": "a night under a large ledger",
    "quality": "how good the bags and the models are",
    "defaults": "fits with no options set",
    "guided": "guided bags for trees",
    "embeddings": "bags of embeddings",
    "trees": "boosted trees, and the choice of a penalty",
    "rounds": "the cost of a boosting round",
    "categories": "tables with many levels",
    "labels_classes": "classes",
    "labels_totals": "exposures, and totals by group",
    "paper": "the paper's tables",
}
ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"^(\|.*\|)\n(?:\|.*\|\n)+", re.MULTILINE)


def write_into(pages: list[Path], printed: str) -> None:
    """Of tables with one heading row, the first that was printed replaces the first in the docs."""
    seen = Counter[str]()
    for table in TABLE.finditer(printed):
        texts = {page: page.read_text() for page in pages}
        olds = [(page, old) for page in pages for old in TABLE.finditer(texts[page])]
        olds = [(page, old) for page, old in olds if old[1] == table[1]][seen[table[1]] :]
        seen[table[1]] += 1
        for page, old in olds[:1]:
            page.write_text(texts[page][: old.start()] + table[0] + texts[page][old.end() :])
            print(f"Updated a table in {page.name}.", file=sys.stderr)


def run(group: str, arguments: list[str]) -> None:
    """In a process of its own, so that no group's memory or threads disturb the next."""
    command = [sys.executable, "-m", f"bench.{group}", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    print(done.stdout, flush=True)
    if done.returncode:
        raise SystemExit(done.returncode)
    if not arguments:
        write_into(sorted(ROOT.glob("docs/**/*.md")), done.stdout)


def main(words: list[str]) -> None:
    if words and words[0] not in GROUPS:
        lines = (f"  {name:16}{what}" for name, what in GROUPS.items())
        raise SystemExit("\n".join([str(__doc__), "The groups are:", *lines]))
    for group in words[:1] or GROUPS:
        run(group, words[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
