"""Learning from aggregate labels: make bags, release one label a bag, fit, predict single rows."""

import sys
from importlib import resources

import lazy_loader

__version__ = "0.1.0"

# The public names are in __init__.pyi. Each is imported at its first use, so that
# `fastagg --help` does not wait for Numba.
with resources.as_file(resources.files(__name__) / "__init__.pyi") as _stub:  # Also from a zip.
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, str(_stub))

# `Model` lies below the table layer, and is handed the module that opens tables for it.
_TABLE_METHODS = "fastagg._tables.fit.apply"

# Pickles name the modules that their classes had when they were made. All those classes are here.
_FORMER_MODULES = (
    "_errors",
    "_studies.audit",
    "_studies.comparison",
    "_studies.describe",
    "_studies.synthetic",
    "_tables.plan",
    "_tables.released",
)
sys.modules.update({f"fastagg.{name}": sys.modules[__name__] for name in _FORMER_MODULES})
