"""LightGBM's text of a booster, checked.

LightGBM trusts every count and index in it, so a wrong one can crash or hang the process.
"""

import math
import re
from itertools import pairwise
from typing import NamedTuple

_HEAD = re.compile(
    r"(?P<kept>tree\nversion=\w+\nnum_class=(?P<outputs>\d{1,9})\n"
    r"num_tree_per_iteration=(?P=outputs)\nlabel_index=\d+\nmax_feature_idx=(?P<last>\d{1,9})\n"
    r"feature_names=(?P<names>[\w ]+)\n(monotone_constraints=[-\d ]+\n)?feature_infos=[ -<>-~]+\n)"
    r"tree_sizes=(?P<sizes>[\d ]+)\n\n",
    re.ASCII,
)
_TREE = re.compile(r"Tree=\d+\n(?:\w+=[-+.a-z\d ]*\n){1,22}", re.ASCII)  # LightGBM reads 22 lines.
_PARAMETER = re.compile(r"^\[\w+: [][\w.,+-]*\]\n", re.ASCII | re.MULTILINE)
_END = "\n\nend of trees\n"


class Checked(NamedTuple):
    text: str
    """Only what was checked. It lacks the trees' sizes, so LightGBM reads it without OpenMP."""
    n_features: int
    n_outputs: int


def checked(text: str) -> Checked:
    """Raises ValueError unless LightGBM can safely read the text and predict with it."""
    if (head := _HEAD.match(text)) is None:
        raise ValueError("its trees have no proper heading")
    n_features, n_outputs = int(head["last"]) + 1, int(head["outputs"])
    body, end, tail = text[head.end() :].partition(_END)
    trees = re.split(r"(?<=\n)\n\n", body)
    _require(bool(end) and len(trees) == len(head["sizes"].split()))
    _require(n_outputs > 0 and len(trees) % n_outputs == 0)
    _require(len(head["names"].split()) == n_features)
    for tree in trees:
        _require(_TREE.fullmatch(tree) is not None)
        _check_tree(dict(line.split("=") for line in tree.splitlines()), n_features)
    parameters = "".join(_PARAMETER.findall(tail))
    tail = f"\nparameters:\n{parameters}\nend of parameters\n\npandas_categorical:null\n"
    return Checked(f"{head['kept']}\n{body}{end}{tail}", n_features, n_outputs)


def _check_tree(fields: dict[str, str], n_features: int) -> None:
    def whole(name: str, count: int, least: int = 0, end: int = 2**31) -> list[int]:
        values = [*map(int, fields.get(name, "").split())]
        _require(len(values) == count and (not count or least <= min(values) <= max(values) < end))
        return values

    def real(name: str, count: int, is_finite: bool = True) -> list[float]:
        values = [*map(float, fields.get(name, "").split())]
        _require(len(values) == count and (not is_finite or math.isfinite(sum(values))))
        return values

    (n_leaves,), (n_sets,) = whole("num_leaves", 1, 1), whole("num_cat", 1)
    n_nodes = n_leaves - 1
    real("leaf_value", n_leaves)
    whole("split_feature", n_nodes, 0, n_features)
    left, right = (whole(side, n_nodes, -n_leaves) for side in ("left_child", "right_child"))
    # Each leaf, and each node but the root, has one parent. So no path from the root is a circle.
    _require(not n_nodes or sorted(left + right) == [*range(-n_leaves, 0), *range(1, n_nodes)])
    kinds, thresholds = whole("decision_type", n_nodes, 0, 12), real("threshold", n_nodes, False)
    # A split of a category has an odd kind, and its threshold is the number of a set of levels.
    _require(all(0 <= at < n_sets for kind, at in zip(kinds, thresholds, strict=True) if kind % 2))
    if n_sets:
        bounds = whole("cat_boundaries", n_sets + 1)
        _require(all(start <= stop for start, stop in pairwise(bounds)))
        whole("cat_threshold", bounds[-1], 0, 2**32)
    if whole("is_linear", 1, 0, 2) == [1]:
        n_terms = sum(whole("num_features", n_leaves))
        whole("leaf_features", n_terms, 0, n_features)
        real("leaf_coeff", n_terms)
        real("leaf_const", n_leaves)


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise ValueError("its trees are malformed")
