"""Compiled kernels on disk. A failure here costs a compilation and nothing else.

Numba's own cache keeps an index apart from the code, so a failed write can pair a new index with
old code, and its stamp misses an edit to a callee in another file. Here a kernel is one file,
replaced in one step, that begins with a digest of every kernel's source and of its own bytes.
"""

import hashlib
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.removeprefix('fastagg._kernels.')}.{function.__name__}"
        self.path: Path | None = None
        """The file that holds the kernel, once one has been read or written."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[:32] == _stamp(stored[32:]):
                    self.path = path
                    return CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        logging.getLogger("fastagg").info("compiling kernels, which later runs will reuse")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # Addresses that hold only in this process.
            return
        payload = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_stamp(payload) + payload)
                self.path = draft.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        """Where the kernel may lie, best first. Each Python, CPU and signature has its own file."""
        target = repr((sys.implementation.cache_tag, codegen.magic_tuple(), signature))
        name = f"{self._name}-{hashlib.sha256(target.encode()).hexdigest()[:16]}.nbc"
        if numba.config.CACHE_DIR:
            return [Path(numba.config.CACHE_DIR, "fastagg", name)]
        folders = os.path.join(os.path.dirname(__file__), "__pycache__"), user_cache_dir("fastagg")
        return [Path(folder, name) for folder in folders]


def _stamp(payload: bytes) -> bytes:
    return hashlib.sha256(_source_digest() + payload).digest()


@cache
def _source_digest() -> bytes:
    sources = b"".join(_sources(files("fastagg._kernels")))
    return hashlib.sha256(numba.__version__.encode() + sources).digest()


def _sources(folder: Traversable) -> Iterator[bytes]:
    """The kernels' files at any depth, on disk or in a zip, which may hold only bytecode."""
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)
        elif entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
