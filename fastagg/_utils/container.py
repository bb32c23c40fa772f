"""The machine's memory, and the limits that Linux's control groups set on this process."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_USUAL_MEMORY = 8e9


class _MemoryStatus(ctypes.Structure):
    """Windows' MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 6),
    )


def machine_memory() -> float:
    """The bytes that this process may use: all of the machine's, or its container's limit."""
    if sys.platform == "win32":
        status = _MemoryStatus(ctypes.sizeof(_MemoryStatus))
        is_known = ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status))
        return status.physical if is_known else _USUAL_MEMORY
    with suppress(ValueError, OSError):
        return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_limit())
    return min(_USUAL_MEMORY, memory_limit())


def memory_limit(process: Path = _PROCESS) -> float:
    """In bytes, or infinity."""
    limits = [math.inf]
    for group in _groups(process, "memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += _numbers(group / name)
    return min(limits)


def core_limit(process: Path = _PROCESS) -> float:
    """How many cores' worth of time the process may use, or infinity."""
    limits = [math.inf]
    for group in _groups(process, "cpu"):
        found = _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(found) == 2:
            limits.append(found[0] / found[1])
    return min(limits)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those around it, whose limits all bind it."""
    own = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(process / "mountinfo").splitlines():
        fields = line.split(" ")
        (root, mount), kind, options = fields[3:5], fields[-3], fields[-1].split(",")
        if kind in own and (kind == "cgroup2" or controller in options):
            # A container's mount may show only its own branch of the tree.
            inside = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (Path(mount, each) for each in (inside, *inside.parents))


def _numbers(*files: Path) -> list[int]:
    """The positive ones in these files. Where there is no limit, a file says max or -1."""
    return [int(word) for file in files for word in _text(file).split() if _is_positive(word)]


def _is_positive(word: str) -> bool:
    return word.isdecimal() and int(word) > 0


def _text(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
