"""Options that are declared once, as a dataclass, and appear as the keywords of functions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.threads import using_threads
from fastagg._utils.types import Seed
from fastagg._utils.validation import as_choice, as_generator, as_threads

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
            options = self.options(**bound.kwargs)
            with using_threads(options.threads):
                return function(*bound.args, options)

        run.__dict__["__signature__"] = signature
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        run.__annotations__["return"] = own.return_annotation
        return documented(run, *reversed(self.options.__mro__))
