"""Learning from aggregate labels: make bags, release one label a bag, fit, predict single rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastagg._bags import Bags as Bags
    from fastagg._errors import FastaggWarning as FastaggWarning
    from fastagg._errors import InputError as InputError
    from fastagg._models.error import error_bound as error_bound
    from fastagg._models.error import expected_error as expected_error
    from fastagg._models.error import random_bags_error as random_bags_error
    from fastagg._models.fit import fit as fit
    from fastagg._models.model import Model as Model
    from fastagg._privacy.guarantee import Privacy as Privacy
    from fastagg._privacy.labels import privatize as privatize
    from fastagg._release import Release as Release
    from fastagg._release import release as release
    from fastagg._strategies.make import make_bags as make_bags
    from fastagg._strategies.make import optimal_strategy as optimal_strategy
    from fastagg._studies.audit import audit as audit
    from fastagg._studies.compare import compare as compare
    from fastagg._studies.describe import describe_bags as describe_bags
    from fastagg._studies.priorboost import priorboost as priorboost
    from fastagg._studies.synthetic import make_correlated as make_correlated
    from fastagg._studies.synthetic import make_independent as make_independent
    from fastagg._studies.synthetic import make_isotropic as make_isotropic
    from fastagg._tables.annotation import join as join
    from fastagg._tables.annotation import pick as pick
    from fastagg._tables.audit import audit_table as audit_table
    from fastagg._tables.compare import compare_table as compare_table
    from fastagg._tables.fit import fit_table as fit_table
    from fastagg._tables.plan import Plan as Plan
    from fastagg._tables.release import release_table as release_table
    from fastagg._tables.released import TableRelease as TableRelease

__version__ = "0.1.0"

# Each name is imported at its first use, so that `fastagg --help` does not wait for Numba.
_HOMES = {
    "Bags": "_bags",
    "FastaggWarning": "_errors",
    "InputError": "_errors",
    "Model": "_models.model",
    "Plan": "_tables.plan",
    "Privacy": "_privacy.guarantee",
    "Release": "_release",
    "TableRelease": "_tables.released",
    "audit": "_studies.audit",
    "audit_table": "_tables.audit",
    "compare": "_studies.compare",
    "compare_table": "_tables.compare",
    "describe_bags": "_studies.describe",
    "error_bound": "_models.error",
    "expected_error": "_models.error",
    "fit": "_models.fit",
    "fit_table": "_tables.fit",
    "join": "_tables.annotation",
    "make_bags": "_strategies.make",
    "make_correlated": "_studies.synthetic",
    "make_independent": "_studies.synthetic",
    "make_isotropic": "_studies.synthetic",
    "optimal_strategy": "_strategies.make",
    "pick": "_tables.annotation",
    "priorboost": "_studies.priorboost",
    "privatize": "_privacy.labels",
    "random_bags_error": "_models.error",
    "release": "_release",
    "release_table": "_tables.release",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastagg' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastagg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
