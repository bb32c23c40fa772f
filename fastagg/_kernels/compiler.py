"""How kernels are compiled and cached."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime (_nrt) a kernel cannot allocate, but neither does it count references
# to every slice, which is an atomic write to memory that all threads share.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_compile_times: list[float] = []

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""A cast for kernels. On a constant it stops Numba compiling a callee again for that value."""


def kernel(function: _Function) -> _Function:
    """Compile `function` at its first call from Python, for the one signature that it declares.

    Its arrays are contiguous and read-only unless annotated `Strided` or `Out`, so a read-only
    input does not compile it again.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if dispatcher._can_compile:
            _compile(dispatcher, arguments)
        return dispatcher(*arguments)

    return cast(_Function, call)


def subkernel(function: _Function) -> _Function:
    """A function that only kernels call. Having no Python entry point, it compiles faster."""
    return cast(_Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function))


def inlined(function: _Function) -> _Function:
    """A subkernel that is copied into its callers, where passing it arrays would cost too much."""
    return cast(
        _Function, numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)
    )


def _compile(dispatcher: Any, arguments: tuple[Any, ...]) -> None:
    annotations = dispatcher.py_func.__annotations__.values()
    signature = tuple(map(_argument_type, annotations, arguments))
    with numba.core.compiler_lock.global_compiler_lock:
        if dispatcher._can_compile:
            start = time.perf_counter()
            with suppress(RuntimeError, OSError):  # No folder is writable: run without a cache.
                dispatcher._cache = _ForgivingCache(dispatcher.py_func)
            dispatcher.compile(signature)
            dispatcher.disable_compile()
            _compile_times.append(time.perf_counter() - start)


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


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class _ForgivingCache(FunctionCache):
    """A cache whose failures cost a compilation and nothing else.

    It is stamped with every kernel's source, since Numba's own stamp misses an edit to a callee
    in another file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all of Numba's library, and with it SciPy: a second
            # that only compiling needs.
            compiled = self._load_overload(signature, context)
        except Exception:  # A cut-off pickle can raise nearly anything.
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            logging.getLogger("fastagg").info("compiling kernels, which later runs will reuse")
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
