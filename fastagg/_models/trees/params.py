"""A user's `params`, checked, since LightGBM ends the process on some that it cannot use."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastagg._models.trees.ensemble import import_lightgbm
from fastagg._utils.errors import InputError, counted, listed, printable, quoted

_OURS = {"objective", "metric", "num_class", "num_threads", "categorical_feature"}
_FILES_AND_NETWORK = {
    *("config", "data", "valid", "input_model", "output_model", "output_result", "convert_model"),
    *("forcedsplits_filename", "forcedbins_filename", "parser_config_file", "save_binary"),
    *("machines", "machine_list_filename", "num_machines", "local_listen_port", "time_out"),
}
_FOR_TEXT_FILES = {"label_column", "weight_column", "group_column", "ignore_column"}
"""LightGBM ignores these for a matrix, but may fail to read a model that records them."""
_SIGNS, _METHOD = "monotone_constraints", "monotone_constraints_method"
_BY_FEATURE = {
    _SIGNS: int,
    "max_bin_by_feature": int,
    "feature_contri": float,
    "cegb_penalty_feature_lazy": float,
    "cegb_penalty_feature_coupled": float,
}
_MOST = 2**31 - 1
_WHOLE = {
    "num_iterations": (1, _MOST),
    "early_stopping_round": (-_MOST, _MOST),
    "num_leaves": (-_MOST, _MOST),
    "verbosity": (-_MOST, _MOST),
    "seed": (-(2**63), 2**64),
}
"""Python computes with these, so they must be numbers. LightGBM checks the others."""
_MANY_LEAVES, _HISTOGRAM_MEGABYTES = 1024, 512
_MOST_GRADIENT_BINS = 127  # A quantised curvature is one signed byte.


def by_main_names(given: Mapping[str, Any], names: Sequence[str] | None) -> dict[str, Any]:
    """Without aliases or None, as LightGBM reads them, and with signs in the order of `names`."""
    aliases = import_lightgbm().basic._ConfigAliases._get_all_param_aliases()
    mains = {alias: main for main in aliases for alias in aliases[main]}
    given = {name: value for name, value in given.items() if value is not None}
    if barred := [name for name in given if name not in mains or mains[name] in _OURS]:
        raise InputError(
            f"`params` has {listed(barred)}, which LightGBM does not know or fastagg must set. "
            "Leave that out."
        )
    if barred := [name for name in given if mains[name] in _FILES_AND_NETWORK]:
        raise InputError(
            f"`params` has {listed(barred)}, but here LightGBM uses no files and no network. "
            "Leave that out."
        )
    # Of several names for one parameter, LightGBM takes the first in its list.
    ordered = sorted(given, key=lambda name: -aliases[mains[name]].index(name))
    params = {mains[name]: given[name] for name in ordered}
    if hasattr(params.get(_SIGNS), "items"):
        params[_SIGNS] = _in_order(params[_SIGNS], names)
    return params


def own_params(
    given: Mapping[str, Any],
    names: Sequence[str] | None,
    shape: tuple[int, int],
    categories: Sequence[int],
) -> dict[str, Any]:
    """The user's parameters that LightGBM can be given for a matrix of this `shape`."""
    params = {
        name: _checked(name, value, shape[1])
        for name, value in by_main_names(given, names).items()
        if name not in _FOR_TEXT_FILES
    }
    params = {name: value for name, value in params.items() if value not in ([], "")}
    signs = [int(np.sign(sign)) for sign in params.pop(_SIGNS, ())]
    if not any(signs):
        params.pop(_METHOD, None)  # With nothing to constrain, "advanced" crashes.
    elif bound := [names[place] if names else place for place in categories if signs[place]]:
        raise InputError(
            f"{_SIGNS} in `params` has a sign for {listed(bound)}, but a category's levels have "
            "no order. Give it 0."
        )
    else:
        params[_SIGNS] = signs
    if str(params.get("device_type", "cpu")).lower() != "cpu":
        raise _refusal("device_type", params["device_type"], '"cpu", or use BagLoss yourself')
    if is_on(params, "bagging_by_query"):
        raise _refusal("bagging_by_query", True, "false, since there are no queries")
    if is_on(params, "use_quantized_grad"):
        _whole("num_grad_quant_bins", params.get("num_grad_quant_bins", 4), 2, _MOST_GRADIENT_BINS)
    if params.get("num_leaves", 0) > _MANY_LEAVES:  # Each takes its memory at once, used or not.
        params["num_leaves"] = min(params["num_leaves"], shape[0])
        params.setdefault("histogram_pool_size", _HISTOGRAM_MEGABYTES)
    return params


def is_on(params: Mapping[str, Any], name: str) -> bool:
    return str(params.get(name)).lower() in ("true", "+")


def _in_order(given: Any, names: Sequence[str] | None) -> list[Any]:
    signs = {str(name): sign for name, sign in given.items()}
    if signs and names is None:
        raise InputError(
            f"{_SIGNS} in `params` names features, but these have no names. Give a list of signs, "
            'or pass a data frame: in a pipeline, call set_output(transform="pandas").'
        )
    if unknown := set(signs) - set(names or ()):
        raise InputError(
            f"no feature is called {listed(unknown)}. Choose from {listed(names or ())}."
        )
    return [signs.get(name) or 0 for name in names or ()]


def _checked(name: str, value: Any, width: int) -> Any:
    if name in _WHOLE:
        return _whole(name, value, *_WHOLE[name])
    if name == "interaction_constraints":
        return _groups(name, value, width)
    if name in _BY_FEATURE:
        return _by_feature(name, value, width)
    is_list = isinstance(value, list | tuple | set | np.ndarray)
    text = ",".join(map(str, np.ravel(np.array(value, object)))) if is_list else str(value).strip()
    # LightGBM joins all parameters with spaces, so a space in a value would start another.
    if not re.fullmatch(r"[\w.,+-]*", text, re.ASCII) or "nan" in text.lower():
        raise _refusal(name, value, "a number or one word")
    return value if isinstance(value, bool | int | float) else _plain(text)


def _plain(text: str) -> Any:
    """The text as a number or a boolean if it is one, since LightGBM's Python code reads some."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text.lower()


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", str(value)) or not least <= int(value) <= most:
        limits = f" from {least:,} to {most:,}" * (least > 0)
        raise _refusal(name, value, f"a whole number{limits}")
    return int(value)


def _by_feature(name: str, value: Any, width: int) -> list[Any]:
    kind = _BY_FEATURE[name]
    wanted = f"a list of {counted(width, 'whole ' * (kind is int) + 'number')}, one a feature"
    try:
        parts = re.findall(r"[^][,\s]+", value) if isinstance(value, str) else value
        numbers = np.array(parts, np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise _refusal(name, value, wanted) from None
    is_usable = np.isfinite(numbers).all() and numbers.shape in ((0,), (width,))
    if not is_usable or (kind is int and ((numbers % 1).any() or (abs(numbers) > _MOST).any())):
        raise _refusal(name, value, wanted)
    return [kind(number) for number in numbers]


def _groups(name: str, value: Any, width: int) -> list[list[int]]:
    try:
        groups = value
        if isinstance(value, str):
            groups = json.loads(value if re.match(r"\s*\[\s*[][]", value) else f"[{value}]")
        return [[range(width).index(place) for place in group] for group in groups]
    except (TypeError, ValueError):
        raise _refusal(name, value, f"lists of feature numbers from 0 to {width - 1}") from None


def _refusal(name: str, value: Any, wanted: str) -> InputError:
    shown = quoted(value) if isinstance(value, str) else printable(str(value))
    return InputError(f"{name} in `params` is {shown[:60]}. Give {wanted}.")
