"""Learning from aggregate labels: make bags, release one label a bag, fit, predict single rows."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastagg._bags import Bags as Bags
    from fastagg._datasets import make_correlated as make_correlated
    from fastagg._datasets import make_independent as make_independent
    from fastagg._datasets import make_isotropic as make_isotropic
    from fastagg._evaluation.compare.run import compare as compare
    from fastagg._evaluation.describe import describe_bags as describe_bags
    from fastagg._evaluation.disclosure import audit as audit
    from fastagg._models.expected_error import error_bound as error_bound
    from fastagg._models.expected_error import expected_error as expected_error
    from fastagg._models.expected_error import random_bags_error as random_bags_error
    from fastagg._models.fit import fit as fit
    from fastagg._models.model import Model as Model
    from fastagg._priorboost import priorboost as priorboost
    from fastagg._privacy.guarantee import Privacy as Privacy
    from fastagg._privacy.labels import privatize as privatize
    from fastagg._release import Release as Release
    from fastagg._release import release as release
    from fastagg._strategies.make import make_bags as make_bags
    from fastagg._strategies.make import optimal_strategy as optimal_strategy
    from fastagg._tables.annotate.api import join as join
    from fastagg._tables.annotate.api import pick as pick
    from fastagg._tables.annotate.plan import Plan as Plan
    from fastagg._tables.audit import audit_table as audit_table
    from fastagg._tables.compare import compare_table as compare_table
    from fastagg._tables.fit.api import fit_table as fit_table
    from fastagg._tables.release.api import release_table as release_table
    from fastagg._tables.release.result import TableRelease as TableRelease
    from fastagg._utils.errors import FastaggWarning as FastaggWarning
    from fastagg._utils.errors import InputError as InputError

__version__ = "0.1.0"

# Each name is imported at its first use, so that `fastagg --help` does not wait for Numba.
_HOMES = {
    "Bags": "_bags",
    "FastaggWarning": "_utils.errors",
    "InputError": "_utils.errors",
    "Model": "_models.model",
    "Plan": "_tables.annotate.plan",
    "Privacy": "_privacy.guarantee",
    "Release": "_release",
    "TableRelease": "_tables.release.result",
    "audit": "_evaluation.disclosure",
    "audit_table": "_tables.audit",
    "compare": "_evaluation.compare.run",
    "compare_table": "_tables.compare",
    "describe_bags": "_evaluation.describe",
    "error_bound": "_models.expected_error",
    "expected_error": "_models.expected_error",
    "fit": "_models.fit",
    "fit_table": "_tables.fit.api",
    "join": "_tables.annotate.api",
    "make_bags": "_strategies.make",
    "make_correlated": "_datasets",
    "make_independent": "_datasets",
    "make_isotropic": "_datasets",
    "optimal_strategy": "_strategies.make",
    "pick": "_tables.annotate.api",
    "priorboost": "_priorboost",
    "privatize": "_privacy.labels",
    "random_bags_error": "_models.expected_error",
    "release": "_release",
    "release_table": "_tables.release.api",
}
__all__ = list(_HOMES)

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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastagg' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastagg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
