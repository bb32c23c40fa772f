"""On Windows, NumPy 1 makes integers of 32 bits unless told otherwise. These tests imitate that."""

import importlib
import pkgutil
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd

import fastagg as fa
from fastagg._kernels.compiler import _dispatchers
from fastagg._kernels.noise import UNIFORM, sample
from fastagg._utils.choices import STRATEGIES
from fastagg._workflows.warm_up import compile_kernels

# Where each takes its dtype among its arguments, and which of them give the values.
MAKERS = {"arange": (3, 0), "array": (1, 0), "asarray": (1, 0), "full": (2, 1), "where": (3, 1)}
MAKERS |= {"cumsum": (2, 0), "repeat": (3, 0), "tile": (2, 0)}


def narrowly(name, *args, **kwargs):
    made, (dtype_place, first_value) = getattr(np, name)(*args, **kwargs), MAKERS[name]
    values = args[first_value : 3 if name == "where" else first_value + 1]
    is_told = len(args) > dtype_place or {"dtype", "out"} & set(kwargs)
    is_wide = name != "arange" and any(getattr(each, "dtype", "") == "int64" for each in values)
    if is_told or is_wide or getattr(made, "dtype", "") != "int64":
        return made
    return narrow if np.array_equal(narrow := made.astype(np.int32), made) else made


def narrow_integers(monkeypatch):
    imitation = ModuleType("numpy")
    vars(imitation).update(vars(np), **{name: partial(narrowly, name) for name in MAKERS})
    for found in pkgutil.walk_packages(fa.__path__, "fastagg."):
        if found.name.count(".") > 1:
            with suppress(ImportError):  # It needs an extra that is not installed.
                importlib.import_module(found.name)
    for name, module in [*sys.modules.items()]:
        if name.startswith("fastagg.") and "_kernels" not in name and "np" in vars(module):
            monkeypatch.setattr(module, "np", imitation)


def test_every_kernel_runs(monkeypatch):
    narrow_integers(monkeypatch)
    assert set(compile_kernels()) >= {name for name in _dispatchers if "fastagg" in name}


def test_what_a_kernel_writes_reaches_a_narrow_array(rng):
    entropy, results = rng.integers(0, 256, 400, np.uint8), []
    for kind in np.int32, np.int64:
        cursor, values = np.zeros(1, kind), np.full(12, -1, kind)
        assert sample(UNIFORM, np.full(10, 1000, kind), entropy, cursor, values[:10]) == 10
        results.append([*cursor, *values])
    assert results[0] == results[1]


def test_bags_are_the_same(monkeypatch, rng, quiet):
    rows = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "y"])
    rows["shop"] = rng.integers(0, 30, 600).astype(str)

    def bags():
        for strategy in STRATEGIES:
            X = rows[["a", "b"]].to_numpy()
            yield fa.make_bags(X, rows.y, min_size=5, strategy=strategy, effort="fast", rng=0).ids
        for strategy in "whitened", "kmeans":
            yield fa.release_table(rows, label="y", min_size=5, strategy=strategy, rng=0).table.bag

    expected = np.concatenate([*bags()])
    narrow_integers(monkeypatch)
    assert np.array_equal(np.concatenate([*bags()]), expected)
