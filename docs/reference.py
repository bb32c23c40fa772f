"""Write the API reference from the docstrings: `python docs/reference.py [FOLDER]`."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pdoc

MODULES = ("fastagg", "fastagg.sklearn", "fastagg.dask", "fastagg.spark")
if find_spec("torch"):  # pdoc imports each module, and the `dev` extra leaves PyTorch out.
    MODULES += ("fastagg.torch",)


def write(folder: Path) -> None:
    pdoc.render.configure(docformat="numpy", show_source=False)
    pdoc.pdoc(*MODULES, output_directory=folder)


if __name__ == "__main__":
    write(Path(sys.argv[1] if sys.argv[1:] else "build/reference"))
