"""Imports run one way: from a layer to those before it, or within it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import fastagg

PACKAGE = Path(fastagg.__file__).parent
LAYERS = [
    "__init__",  # It imports nothing until a name is asked of it.
    "_utils",
    "_kernels",
    "_bags",
    "_design",
    "_labels",
    "_bagging",
    "_columns",
    "_models",
    "_evaluation",
    "_io",
    "_workflows",
    "sklearn dask spark torch",
    "_cli",
    "__main__",
]
LAYER_OF = {name: layer for layer, names in enumerate(LAYERS) for name in names.split()}
MODULES = {path: path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}


def imported_names(path):
    """The dotted name of everything that a module imports, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_module_has_a_layer():
    assert {parts[0] for parts in MODULES.values()} <= set(LAYER_OF)


def test_no_module_imports_from_a_later_layer():
    upward = [
        f"{'.'.join(parts)} imports {name}"
        for path, parts in MODULES.items()
        for name in imported_names(path)
        if name.startswith("fastagg.") and name != "fastagg.__version__"
        # A public name could be from any layer, so it counts as the last.
        if LAYER_OF.get(name.split(".")[1], len(LAYERS)) > LAYER_OF[parts[0]]
    ]
    assert not upward, "\n".join(upward)


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(["fastagg", *parts]).removesuffix(".__init__"): path
        for path, parts in MODULES.items()
    }
    needs = {
        module: {
            name if name in paths else name.rpartition(".")[0] for name in imported_names(path)
        }
        for module, path in paths.items()
    }
    assert set(TopologicalSorter(needs).static_order()) >= set(paths)


def test_only_the_table_of_strategies_imports_by_name():
    hidden = ("import_module", "resolve_name", "__import__")
    users = [p.name for p in MODULES if any(word in p.read_text("utf-8") for word in hidden)]
    assert users == ["make.py"]


def test_the_command_line_takes_only_specs_from_behind_the_public_names():
    names = {
        name
        for path, parts in MODULES.items()
        if parts[0] == "_cli"
        for name in imported_names(path)
    }
    inner = {name for name in names if name.startswith("fastagg._")}
    allowed = ("fastagg._cli", "fastagg._utils", "fastagg.__version__")
    assert [n for n in inner if not (n.startswith(allowed) or ".spec" in n)] == []
