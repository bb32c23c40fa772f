"""Options that are declared once, as a dataclass, and appear as the keywords of functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.threads import using_threads
from fastagg._utils.types import Seed
from fastagg._utils.validation import as_choice, as_count, as_generator, as_threads

_Keywords = ParamSpec("_Keywords")
_Options = TypeVar("_Options", bound="Options")
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Options:
    threads: int | None = None

    def __post_init__(self) -> None:
        as_threads(self.threads)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `arguments` that are options of this class."""
        return {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}

    def _resolve(self, name: str, alias: str, value: object) -> None:
        """Let `value`, which came by the option `alias`, stand for the option `name`."""
        if value is not None and getattr(self, name) is not None:
            raise InputError(f"{name} and {alias} set the same thing. Pass one of them.")
        self.__dict__.update({} if value is None else {name: value, alias: None})


@dataclass(frozen=True, kw_only=True)
class SeededOptions(Options):
    rng: Seed = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._resolve("rng", "seed", self.seed)
        as_generator(self.rng)


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """
    Parameters
    ----------
    delimiter : str, optional
        For a path to CSV, the character between cells, or "tab". By default it is guessed.
    decimal : {".", ","}, optional
        For a path to CSV, the decimal mark.
    thousands : str, optional
        For a path to CSV, the thousands mark.
    encoding : str, optional
        For a path to CSV, such as "utf-8" or "cp1250".
    header : bool, optional
        For a path to CSV, whether its first row names the columns.
    names : str or list of str, optional
        For a path to CSV with no header, the columns' names.
    skip_lines : int, optional
        For a path to CSV, the lines above the header.
    missing : str or list of str, optional
        For a path to CSV, more spellings of a gap.
    escape : bool
        For a path to CSV, drop the apostrophe that guards text from a spreadsheet.
    """

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: bool | None = None
    names: str | Sequence[str] | None = None
    skip_lines: int | None = None
    missing: str | Sequence[str] = ()
    escape: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        missing = [self.missing] if isinstance(self.missing, str) else self.missing or ()
        self.__dict__["names"] = None if names is None else tuple(map(str, names))
        self.__dict__["missing"] = tuple(map(str, missing))
        for name in "delimiter", "decimal", "thousands", "encoding":
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"`{name}` must be text. Put it in quotes.")
        if self.skip_lines not in (None, 0):
            as_count(self.skip_lines, "skip_lines")


@dataclass(frozen=True, kw_only=True)
class StreamOptions(InputOptions):
    """
    Parameters
    ----------
    memory_limit : str, optional
        For a path, a query or a stream, such as "2GB". By default half of the machine's memory.
    """

    memory_limit: str | None = None


class takes(Generic[_Keywords, _Options]):
    """Put the fields of an `Options` class, as keywords, in place of a function's last parameter.

    Type checkers, `help` and the docstring all show them. The function runs on their `threads`.
    """

    def __init__(self, options: Callable[_Keywords, _Options]) -> None:
        self.options: Any = options

    @overload
    def __call__(self, function: Callable[[_Options], _Result]) -> Callable[_Keywords, _Result]: ...
    @overload
    def __call__(
        self, function: Callable[[Any, _Options], _Result]
    ) -> Callable[Concatenate[Any, _Keywords], _Result]: ...
    @overload
    def __call__(
        self, function: Callable[[Any, Any, _Options], _Result]
    ) -> Callable[Concatenate[Any, Any, _Keywords], _Result]: ...
    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        own = inspect.signature(function)
        *inputs, _ = own.parameters.values()
        keywords = inspect.signature(self.options).parameters.values()
        required_first = sorted(keywords, key=lambda each: each.default is not each.empty)
        signature = own.replace(parameters=[*inputs, *required_first])

        @wraps(function)
        def run(*positional: Any, **named: Any) -> Any:
            for name in named:
                as_choice(name, "option", signature.parameters)
            bound = signature.bind(*positional, **named)
            given = {each.name: bound.arguments.pop(each.name, each.default) for each in inputs}
            options = self.options(**bound.arguments)
            with using_threads(options.threads):
                return function(*given.values(), options)

        run.__dict__["__signature__"] = signature
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        run.__annotations__["return"] = own.return_annotation
        return documented(run, *reversed(self.options.__mro__))
