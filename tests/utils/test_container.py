import ctypes
import math
from types import SimpleNamespace

import pytest

from fastagg._utils import container, threads

V2 = "30 20 0:26 {root} {top} rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 {root} {top}/mem rw - cgroup cgroup rw,memory\n"
    "32 20 0:28 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
)
OUTER_V1 = {
    "mem/memory.limit_in_bytes": 700,
    "cpu/cpu.cfs_quota_us": 50_000,
    "cpu/cpu.cfs_period_us": 100_000,
    "cpu/job/cpu.cfs_quota_us": -1,
    "cpu/job/cpu.cfs_period_us": 100_000,
}


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "files", "limits"),
    [
        ("0::/", V2, "/", {"memory.max": 500, "cpu.max": "150000 100000"}, (500, 1.5)),
        ("0::/", V2, "/", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf, math.inf)),
        (
            "0::/pod/job",
            V2,
            "/",
            {"pod/memory.max": 300, "pod/job/memory.max": 900, "pod/job/cpu.max": "200 100"},
            (300, 2),
        ),
        ("0::/pod/a", V2, "/", {"pod/a/memory.high": 40, "pod/b/memory.max": 1}, (40, math.inf)),
        ("4:memory:/box/job\n1:cpu,cpuacct:/box/job\n0::/", V1, "/box", OUTER_V1, (700, 0.5)),
        ("4:memory:/\n1:cpu,cpuacct:/", V1, "/box", OUTER_V1, (700, 0.5)),
        ("", "", "/", {}, (math.inf, math.inf)),
    ],
)
def test_the_tightest_enclosing_limit_holds(tmp_path, groups, mounts, root, files, limits):
    files = files | {"cgroup": groups, "mountinfo": mounts.format(root=root, top=tmp_path)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert (container.memory_limit(tmp_path), container.core_limit(tmp_path)) == limits


def test_half_a_core_is_one_thread_unless_the_user_says(monkeypatch):
    monkeypatch.setattr(threads, "_core_limit", lambda: 0.5)
    assert threads.available_cores() == 1
    with threads.using_threads(3):
        assert threads.available_cores() == 3


def test_memory_on_windows_is_the_machines(monkeypatch):
    def status(pointer):
        """MEMORYSTATUSEX has 64 bytes: its length, the load, and then the physical memory."""
        words = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint64))
        words[1] = 64 * 2**30
        return words[0] == 64

    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=status))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(container, "sys", SimpleNamespace(platform="win32"))
    assert container.machine_memory() == 64 * 2**30
