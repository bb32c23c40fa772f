"""One description of each argument that several public functions share."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from typing import Any, TypeVar

_Documented = TypeVar("_Documented")

_SHARED = """
X : array_like of shape (n_rows, n_features)
    Features, one row for each record.
y : array_like of shape (n_rows,)
    Labels.
bags : Bags
    From `make_bags` or `Bags.from_ids`.
release : Release
    From `release`, `priorboost` or `Release`.
table : DataFrame or path-like
    A pandas, Polars or Arrow table; a file, folder, glob or address; or a Polars LazyFrame, a
    DuckDB relation or any Arrow stream.
path : str or path-like
    The file, or its address in S3 or Google Cloud Storage.
overwrite : bool
    Replace a file even if it is of another kind, or cannot be made again. No input is replaced.
min_size : int
    The fewest rows that a bag may have.
strategy : str
    What the bags minimise; see `make_bags`.
effort : {"fast", "normal", "thorough"}
    How long to search for good bags.
mode : {"llp", "mir"}
    Whether a bag's label is its mean, or the label of one undisclosed row.
privacy : Privacy, optional
    The guarantee of label differential privacy. Without it there is none.
bounds : (float, float), optional
    Labels are clipped to these, so choose them without looking at the labels.
delta : float, optional
    0 for pure ε by Laplace noise, which is usually the more accurate. Above 0, noise is Gaussian.
loss : {"auto", "instance", "bag", "aggregate"}
    What a bag's label is compared with: each of its rows' predictions, the mean of those, or the
    prediction at its centroid. "auto" is "instance" for bags sorted on labels, and else "bag".
family : {"gaussian", "binomial", "poisson", "tweedie"}, optional
    The labels' distribution: "poisson" is for counts, and "tweedie" for amounts of 0 or more. A fit
    takes "binomial" for labels that are known to be 0 or 1, and otherwise "gaussian".
power : float, optional
    For the Tweedie family, the power of the mean that a label's variance grows with: above 1 and at
    most 2, which is the Gamma family. By default 1.5.
exposure : array_like of shape (n_rows,), optional
    For counts or amounts, each row's time at risk or the like, above 0. The family is then Poisson
    unless it is set to Tweedie.
alpha : float or "auto", optional
    The ridge penalty, which spares the intercept. "auto" chooses it on held-out bags, and 0 forces
    none. By default there is none if the bags determine the fit well, and else it is chosen.
learner : {"linear", "trees"}
    A linear model, or boosted trees, which need the `trees` extra and no settings.
params : dict, optional
    For trees, LightGBM's own parameters. `monotone_constraints` may map names to signs.
intercept : bool
    Whether to fit an intercept.
weights : {"auto", "equal", "size"}
    Whether bags count alike, or by their rows. "auto" goes by their rows and their noise, if some
    labels are the means of twice as many rows as others. The instance loss ignores it.
rng : int or numpy.random.Generator, optional
    Repeats the result, with any number of threads. It never seeds noise.
threads : int, optional
    How many threads to use. By default one for each core.
progress : callable, optional
    Called now and then with the share of the work that is done, ending with 1.
"""
_PARAMETERS = re.compile(r"(?:\A|\n\n)Parameters\n-+\n(.*?)(?=\n\n|\Z)", re.DOTALL)
_FIRST_SECTION = re.compile(r"(?=\n\n[A-Z][A-Za-z ]+\n-{3,}\n)|\Z")


def documented(
    target: _Documented, *sources: Any, options: Mapping[str, tuple[str, str]] | None = None
) -> _Documented:
    """Complete a docstring's Parameters, in the signature's order.

    An argument that it does not describe itself is looked up in `sources`, then among the types
    and descriptions of `options`, and then above.
    """
    function: Any = target
    text, entries = inspect.cleandoc(function.__doc__ or ""), _entries(_SHARED)
    for name, (kind, description) in (options or {}).items():
        entries[name] = f"{name} : {kind}\n" + textwrap.indent(
            textwrap.fill(description, 92), "    "
        )
    for source in *sources, function:
        if section := _PARAMETERS.search(inspect.cleandoc(source.__doc__ or "")):
            entries |= _entries(section[1])
    names = [name for name in inspect.signature(function).parameters if name in entries]
    section_text = "\n\nParameters\n----------\n" + "\n".join(entries[name] for name in names)
    text = _FIRST_SECTION.sub(lambda _: section_text, _PARAMETERS.sub("", text), count=1)
    function.__doc__ = textwrap.indent(text, "    ").lstrip() + "\n    "
    return target


def shared_description(name: str) -> str:
    return " ".join(_entries(_SHARED)[name].partition("\n")[2].split())


def _entries(section: str) -> dict[str, str]:
    return {entry.split()[0].lstrip("*"): entry for entry in re.split(r"\n(?=\S)", section.strip())}
