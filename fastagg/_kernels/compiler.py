"""How kernels are compiled."""

import time
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numba
import numpy as np

from fastagg._kernels.cache import KernelCache
from fastagg._utils.types import IndexArray, Out

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Copies = list[tuple[Any, Any, IndexArray]]
"""Narrow arrays that a kernel may write to, each with its values before and its wide copy."""

# Without Numba's runtime (_nrt) a kernel cannot allocate, but neither does it count references
# to every slice, which is an atomic write to memory that all threads share.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_compile_times: list[float] = []
_dispatchers: dict[str, Any] = {}

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""A cast for kernels. On a constant it stops Numba compiling a callee again for that value."""


def kernel(function: _Function) -> _Function:
    """Compile `function` at its first call from Python, for the one signature that it declares.

    Its arrays are contiguous and read-only unless annotated `Strided` or `Out`, so a read-only
    input does not compile it again. An `IndexArray` is widened to 64 bits, since NumPy 1 on Windows
    makes integers of 32.
    """
    if numba.config.DISABLE_JIT:  # As in compiled code, integers wrap and floats overflow quietly.
        return np.errstate(all="ignore")(function)
    dispatcher = numba.njit(**_OPTIONS)(function)
    _dispatchers[f"{function.__module__}.{function.__name__}"] = dispatcher

    annotations = [*function.__annotations__.values()]
    indexes = {place: each for place, each in enumerate(annotations) if _holds_indexes(each)}

    @wraps(function)
    def call(*given: Any) -> Any:
        arguments, written = [*given], cast(_Copies, [])
        for place, annotation in indexes.items():
            arguments[place] = _widened(annotation, given[place], written)
        if dispatcher._can_compile:
            _compile(dispatcher, arguments)
        result = dispatcher(*arguments)
        for copies in written:
            _copy_back(*copies)
        return result

    return cast(_Function, call)


def subkernel(function: _Function) -> _Function:
    """A function that only kernels call. Having no Python entry point, it compiles faster."""
    return cast(_Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


def inlined(function: _Function) -> _Function:
    """A subkernel that is copied into its callers, where passing it arrays would cost too much."""
    return cast(
        _Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
    )


def _holds_indexes(annotation: Any) -> bool:
    """Whether it is an `IndexArray`, or a named tuple that has one."""
    plain = get_args(annotation)[0] if hasattr(annotation, "__metadata__") else annotation
    return plain == IndexArray or (hasattr(plain, "_fields") and bool(_index_fields(plain)))


def _widened(annotation: Any, argument: Any, written: _Copies) -> Any:
    if isinstance(argument, np.ndarray):
        if argument.dtype != np.int32:
            return argument
        wide = argument.astype(np.int64, order="C")
        wide.flags.writeable = argument.flags.writeable  # It is part of the signature.
        if wide.flags.writeable and "written" in getattr(annotation, "__metadata__", ()):
            written.append((argument, wide.astype(np.int32), wide))
        return wide
    narrow = {
        name: _widened(Out[IndexArray], getattr(argument, name), written)
        for name in _index_fields(argument.__class__)
        if getattr(argument, name).dtype == np.int32
    }
    return argument._replace(**narrow) if narrow else argument


def _copy_back(narrow: Any, before: Any, wide: IndexArray) -> None:
    """Only what the kernel changed, since other threads may be writing to the other places."""
    values = wide[is_changed := wide != before]
    if (values != values.astype(np.int32)).any():
        raise OverflowError("a kernel needs all 64 bits of this array, so make it as int64")
    if len(values):
        narrow[is_changed] = values


@cache
def _index_fields(record: Any) -> list[str]:
    return [name for name, each in record.__annotations__.items() if each == IndexArray]


def _compile(dispatcher: Any, arguments: list[Any]) -> None:
    annotations = dispatcher.py_func.__annotations__.values()
    signature = tuple(map(_argument_type, annotations, arguments))
    with numba.core.compiler_lock.global_compiler_lock:
        if dispatcher._can_compile:
            start = time.perf_counter()
            dispatcher._cache = KernelCache(dispatcher.py_func)
            dispatcher.compile(signature)
            dispatcher.disable_compile()
            _compile_times.append(time.perf_counter() - start)


def cached_files() -> dict[str, Path | None]:
    """The file of each kernel that this process has used, or None where it could not be saved."""
    return {name: each._cache.path for name, each in _dispatchers.items() if each.signatures}


def work_clock() -> float:
    """Seconds by a clock that stands still while kernels are compiled or loaded."""
    return time.perf_counter() - sum(_compile_times)


def _argument_type(annotation: Any, argument: Any) -> Any:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    found = numba.typeof(argument)
    if not isinstance(found, numba.types.Array):
        return found
    marks = getattr(annotation, "__metadata__", ())
    return found.copy(layout="A" if "strided" in marks else "C", readonly="written" not in marks)
