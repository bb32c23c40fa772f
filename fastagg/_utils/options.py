"""Options, each declared once. Its keyword, flag, help and docstring all come from there.

A *group* is a flat dataclass of options. A *spec* is a dataclass of groups and options that holds
all that one function takes. Neither imports any numerics, so that `--help` is quick.
"""

import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from fastagg._utils.choices import FAMILIES
from fastagg._utils.docstrings import documented, shared_description
from fastagg._utils.errors import InputError
from fastagg._utils.stores import PathLike
from fastagg._utils.threads import using_threads
from fastagg._utils.types import Progress, Seed
from fastagg._utils.validation import as_choice, as_count, as_generator

_Spec = TypeVar("_Spec")
_Result = TypeVar("_Result")


class Kind(NamedTuple):
    """What sort of value an option takes."""

    described: str
    """The option's type, as a docstring gives it."""
    metavar: str | None = None
    """What stands for it in `--help`. With None it has no flag, and with "" its flag no value."""
    parse: Callable[[str], Any] = str
    """From a word of the command line."""
    check: Callable[[Any, str], Any] = lambda value, _: value
    """From a caller's value and the option's name, to the value to keep."""
    n_words: int = 1
    repeats: str = "last"
    """A flag that is repeated keeps the "last", is "refused", or makes a "list", a "mapping" or
    values "by label"."""


class Option(NamedTuple):
    name: str
    kind: Kind
    default: Any
    """`MISSING` if it must be given."""
    help: str
    flags: tuple[str, ...]


def option(kind: Kind, help: str = "", default: Any = None, flags: Iterable[str] = ()) -> Any:
    """A field that is an option. With no `help` it is described as the array functions' is."""
    return field(default=default, metadata={"kind": kind, "help": help, "flags": tuple(flags)})


def group(without: Collection[str] = ()) -> Any:
    """A field that adds a group's options to a spec, except those named in `without`."""
    return field(metadata={"without": without})


def options_of(spec: Any) -> Iterator[Option]:
    for each in fields(spec):
        if (without := each.metadata.get("without")) is not None:
            yield from (its for its in options_of(each.type) if its.name not in without)
            continue
        kind, help, flags = (each.metadata[key] for key in ("kind", "help", "flags"))
        flags = flags or (f"--{each.name.replace('_', '-')}",)
        yield Option(each.name, kind, each.default, help or shared_description(each.name), flags)


def built(spec: type[_Spec], given: Mapping[str, Any]) -> _Spec:
    """A spec or a group from keywords. This is the one place where they are checked."""
    values = {}
    for each in fields(spec):  # type: ignore[arg-type]
        if (without := each.metadata.get("without")) is not None:
            own = {name: value for name, value in given.items() if name not in without}
            values[each.name] = built(each.type, own)  # type: ignore[arg-type]
        elif each.name in given and not (given[each.name] is None and each.default is None):
            values[each.name] = each.metadata["kind"].check(given[each.name], each.name)
    return spec(**values)


def takes(spec: Any) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Put a spec's options, as keywords, in place of a function's last parameter.

    `help` and the docstring show them. The function runs on the spec's `threads`.
    """
    options = sorted(options_of(spec), key=lambda each: each.default is not MISSING)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        if default is not MISSING
        else inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        for name, _, default, *_ in options
    ]
    described = {
        name: (kind.described + ", optional" * (default in (None, ())), help)
        for name, kind, default, help, _ in options
    }

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        own = inspect.signature(function)
        *inputs, _ = own.parameters.values()
        signature = own.replace(parameters=[*inputs, *keywords])

        @wraps(function)
        def run(*positional: Any, **named: Any) -> _Result:
            for name in named:
                as_choice(name, "option", signature.parameters)
            given = signature.bind(*positional, **named).arguments
            values = [given.pop(each.name, each.default) for each in inputs]
            checked = built(spec, given)
            with using_threads(checked.running.threads):
                return function(*values, checked)

        run.__signature__ = signature  # type: ignore[attr-defined]
        del run.__wrapped__  # Tools that follow it would show the spec, and not its keywords.
        return documented(run, options=described)

    return decorate


def as_names(names: Any, _: str = "") -> tuple[Any, ...]:
    """One name or several, in a form that can be read more than once."""
    if names is None:
        return ()
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def keeping(check: Callable[[Any, str], object]) -> Callable[[Any, str], Any]:
    """Check a value but keep it as it was given, because a ledger's fingerprint is made of that."""
    return lambda value, name: (check(value, name), value)[1]


def choice(names: Collection[str], what: str = "") -> Kind:
    """`what` is the word for it in an error, if that is not the option's name."""
    described = "{" + ", ".join(f'"{each}"' for each in names) + "}"
    return Kind(described, "|".join(names), check=lambda v, n: as_choice(v, what or n, names))


def typed_value(text: str) -> Any:
    """A number, a list or a mapping if the text is JSON for one, and else the text."""
    for parse in json.loads, float:
        with suppress(ValueError):
            return parse(text)
    return text


ALPHA = Kind('float or "auto"', "A|auto", typed_value)
FAMILY = choice(FAMILIES)._replace(check=lambda family, _: family)  # Classes add one more.
SWITCH = Kind("bool", "")
COLUMN = Kind("str", "COL")
COLUMNS = Kind("str or list of str", "A,B", check=as_names, repeats="list")
COUNT = Kind("int", "N", int, keeping(as_count))
NUMBER = Kind("float", "NUMBER", float)
BOUNDS = Kind("(float, float)", "LO HI", float, n_words=2, repeats="refused")
PATH = Kind("str or path-like", "PATH")


@dataclass(frozen=True, kw_only=True)
class Running:
    """How a job is run. None of it changes what a result means."""

    rng: Seed = option(Kind("int or numpy.random.Generator"))
    seed: int | None = option(
        Kind("int", "N", int), "The same seed gives the same result. Noise is never seeded."
    )
    threads: int | None = option(COUNT)
    memory_limit: str | None = option(
        Kind("str", "SIZE"),
        "The most memory to use on a file, a query or a stream, such as 2GB. By default half of "
        "the machine's. On a cluster it is for each task, and 2GB by default.",
    )
    progress: Progress | None = option(Kind("callable"))

    def __post_init__(self) -> None:
        if self.rng is not None and self.seed is not None:
            raise InputError("rng and seed set the same thing. Pass one of them.")
        as_generator(self.any_seed)

    @property
    def any_seed(self) -> Seed:
        return self.seed if self.rng is None else self.rng


UNSEEDED = "rng", "seed", "progress"
"""The options to leave out of a short job that draws nothing at random."""


@dataclass(frozen=True, kw_only=True)
class Saving:
    output: PathLike | None = option(
        Kind("str or path-like", "OUT"),
        "Where to write the result. A table's name ends in .csv, .tsv, .csv.gz, .parquet or "
        ".arrow. If a file there may not be replaced, the job stops before it starts work.",
        flags=["-o", "--output"],
    )
    overwrite: bool = option(SWITCH, default=False)
