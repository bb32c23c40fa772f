"""A model of trees as the text of one ordinary LightGBM booster."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastagg._columns.encoder import Encoder
from fastagg._columns.kinds import Category, Column, Quantity
from fastagg._columns.numerals import NUMBER
from fastagg._columns.raw import category_places
from fastagg._columns.vectors import Vector
from fastagg._models.predictor import Predictor
from fastagg._utils.errors import InputError, printable, warn
from fastagg._workflows.export.levels import (
    ABRIDGED,
    DAY,
    gap_words,
    other_texts,
    spaced_texts,
    typed_values,
)
from fastagg._workflows.export.trees import Feature, Tree

BOOSTER_START = rb"tree\nversion=\w+\nexported_by=fastagg\n"
_OBJECTIVES = {
    "gaussian": "regression",
    "binomial": "binary sigmoid:1",
    "poisson": "poisson",
    "tweedie": "tweedie",
}
_MOST_STEPS_IN_NOTICE = 5


def booster_text(model: Predictor, encoder: Encoder | None) -> tuple[str, tuple[str, ...]]:
    """The booster's file, and the instructions for using it, which the file also holds."""
    if (ensemble := model._trees) is None:
        raise InputError(
            "a linear model has no trees for LightGBM. Export it as SQL, with to_sql() or to a "
            "name that ends in .sql, or fit it again with `learner=trees`."
        )
    encoder = encoder or Encoder(())
    texts = [each.text.partition("\nend of trees\n")[0] for each in ensemble._checked]
    trees = [Tree(tree) for text in texts for tree in text.split("\nTree=")[1:]]
    features = [feature for column in encoder.columns for feature in _features(column)]
    features = features or [Feature(name) for name in model._names]
    for feature, fill in zip(features, ensemble.fills or (), strict=False):
        feature.fill = fill if feature.fill is None else feature.fill

    categories = dict(zip(category_places(encoder), encoder.categories, strict=True))
    steps = [step for column in encoder.columns for step in _column_steps(column)]
    steps += _gap_steps(trees, categories)
    for place in sorted(set().union(*(tree.rigid_features() for tree in trees)) - {*categories}):
        steps += _feature_steps(features[place])
        features[place] = Feature(features[place].name)
    if model.uses_exposure:
        own = "" if model.exposure is None else f", {_shown(model.exposure)}"
        steps.append(f"The booster predicts a rate. Multiply it by each row's exposure{own}.")
    values = [_values(category, features[place]) for place, category in categories.items()]

    # A round has a tree for each class, and the first round carries the intercepts.
    starts = np.ravel(model.intercept).tolist()
    for number, tree in enumerate(trees):
        tree.absorb(features)
        tree.rescale(1 / len(texts), starts[number] if number < len(starts) else 0.0)
    names = [feature.name for feature in features]
    instructions = (*_usage(model, names, encoder.categories), *steps)
    if steps:
        rest = " The booster's instructions have the rest." * (len(steps) > _MOST_STEPS_IN_NOTICE)
        warn(
            "prepare-columns",
            "LightGBM predicts as this model does only if you take these steps. "
            + " ".join(steps[:_MOST_STEPS_IN_NOTICE])
            + rest,
        )
    blocks = [tree.text(number) for number, tree in enumerate(trees)]
    objective = _objective(model)
    parameters = {"boosting": "gbdt", "objective": objective.split()[0], "num_class": len(starts)}
    parameters["categorical_feature"] = ",".join(map(str, categories))
    parameters |= {"tweedie_variance_power": model.power} if objective == "tweedie" else {}
    lines = [
        _heading(texts[0], objective, names),
        f"tree_sizes={' '.join(str(len(block)) for block in blocks)}\n",
        "".join(blocks) + "end of trees\n",
        *(f"# {each}" for each in instructions),  # LightGBM passes over these lines.
        "\nparameters:",
        *(f"[{name}: {value}]" for name, value in parameters.items()),
        "\nend of parameters\n",
        f"pandas_categorical:{json.dumps(values)}\n",
    ]
    return "\n".join(lines), instructions


def _objective(model: Predictor) -> str:
    if model.classes is not None:
        return f"multiclass num_class:{len(model.classes)}"
    return "gamma" if model.power == 2 else _OBJECTIVES[model.family]


def _heading(text: str, objective: str, names: Sequence[str]) -> str:
    """The heading of one of the model's boosters, with an objective and the features' names."""
    first, version, *rest = text.partition("\n\n")[0].splitlines()
    named = f"objective={objective}\nfeature_names={' '.join(_storable(names))}"
    rest = [named if line.startswith("feature_names=") else line for line in rest]
    return "\n".join([first, version, "exported_by=fastagg", *rest])


def _storable(names: Sequence[str]) -> list[str]:
    """LightGBM splits names at spaces, and does not escape them when it writes JSON."""
    found, taken = [], set(names)
    for name in names:
        stored = re.sub(r'[\s"\\\x00-\x1f]', "_", name) or "_"
        while stored != name and stored in taken:
            stored += "_"
        taken.add(stored)
        found.append(stored)
    return found


def _features(column: Column) -> list[Feature]:
    """What `raw_matrix` does to the column."""
    if isinstance(column, Category):
        return [Feature(column.column)]
    if isinstance(column, Vector):
        pairs = zip(column.raw_names, column.means, strict=True)
        return [Feature(name, None if column.missing_share else mean) for name, mean in pairs]
    if not column.scale:  # The trees were given only whether it is empty, as 1 or 0.
        return [Feature(column.column, 1.0, 0.0, 0.0)]
    feature = Feature(column.column, None if column.missing_share else column.mean)
    is_clipped = column.kind != "number" and column.low < column.high
    return [replace(feature, low=column.low, high=column.high) if is_clipped else feature]


def _values(category: Category, feature: Feature) -> list[Any]:
    """The category's levels, and then their aliases, whose codes the feature is given.

    LightGBM gives a frame's value the code of its place in this list, and matches it by type too.
    """
    others = typed_values(category) | other_texts(category) | spaced_texts(category)
    for alias, code in enumerate(others.values(), len(category.levels)):
        feature.aliases.setdefault(code, []).append(alias)
    return [*category.levels, *others]


def _usage(model: Predictor, names: list[str], categories: list[Category]) -> Iterator[str]:
    yield (
        "LightGBM reads columns by their order, not their names. Give it just these, in this "
        f"order: {_shown(names)}."
    )
    if categories:
        yield (
            'Give these columns the pandas type "category", with no spaces around their values: '
            f"{_shown([each.column for each in categories])}."
        )
    if model.classes is not None:
        yield f"It predicts the chances of these classes, in this order: {_shown(model.classes)}."


def _column_steps(column: Column) -> Iterator[str]:
    """What no tree can do to a column."""
    name, words = _shown(column.column), column.spelling.missing if column.spelling else []
    if isinstance(column, Vector):
        ends = map(_shown, (column.raw_names[0], column.raw_names[-1]))
        yield f"Spread the lists in {name} over the columns {' to '.join(ends)}."
        if column.missing_share:
            yield (
                f"Where {name} is empty, give NaN in all of them. Replace a NaN inside a list "
                f"with the number at its place in {_shown(column.means)}."
            )
    elif isinstance(column, Quantity):
        if column.kind != "number":
            yield (
                f"Give {name} as a float64 number of days, with any fraction of a day. A date "
                "counts from 1970-01-01 00:00 UTC."
            )
        elif column.spelling and column.spelling.percent:
            yield f"Give the percentages in {name} as they are written, so that 12% is 12."
        # LightGBM itself refuses text in a column of numbers.
        if codes := [word for word in words if re.fullmatch(NUMBER, word)]:
            yield f"In {name}, replace {' and '.join(codes)} with NaN."
    elif any(DAY.match(level) for level in column.levels):
        yield f"Give {name} as text, with dates as YYYY-MM-DD and any time as HH:MM:SS after it."
    elif any(ABRIDGED.fullmatch(level) for level in column.levels):
        yield (
            f"In {name}, replace a value of over 128 bytes with its first 24 characters, three "
            "dots, and the first 20 hexadecimal digits of its SHA-256."
        )


def _gap_steps(trees: Sequence[Tree], categories: dict[int, Category]) -> Iterator[str]:
    """Trees of earlier versions tell an empty cell from an unknown level. LightGBM cannot."""
    gaps = {place: each.levels.index("") for place, each in categories.items() if "" in each.levels}
    sets = (each for tree in trees for each in tree.level_sets())
    for place in sorted({place for _, place, codes in sets if gaps.get(place) in codes}):
        words = gap_words(categories[place])
        also = f" and each of {_shown(words)}" if words else ""
        yield f'In {_shown(categories[place].column)}, replace each gap{also} with the text "".'


def _feature_steps(feature: Feature) -> Iterator[str]:
    if np.isfinite(feature.low):
        yield f"Clip {_shown(feature.name)} to the range from {feature.low} to {feature.high}."
    if feature.fill is not None:
        yield f"Replace each gap in {_shown(feature.name)} with {feature.fill}."


def _shown(value: Any) -> str:
    """In full and on one line, so that it can be copied."""
    return printable(json.dumps(value, ensure_ascii=False))
