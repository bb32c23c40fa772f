"""A linear model as one SELECT.

The query is joined from text, since a tree of sqlglot's would be slow for thousands of levels.
Every name and value in it is quoted by a `Dialect`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from fastagg._columns.cells import MISSING
from fastagg._columns.encoder import Encoder
from fastagg._columns.kinds import Category, Quantity
from fastagg._columns.vectors import Vector
from fastagg._models.predictor import Predictor
from fastagg._utils.choices import DATE_ORDERS
from fastagg._utils.errors import InputError, listed, quoted, warn
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_choice
from fastagg._workflows.export.dialects import Dialect
from fastagg._workflows.export.levels import ABRIDGED, engine_texts, gap_words, other_texts
from fastagg._workflows.export.spec import DIALECTS

QUERY_START = rb"SELECT /\* fastagg \*/"
_NANS = ("nan", "-nan")
_MOST_SCORE = 700.0  # Some engines raise an error if EXP overflows or underflows.
_MOST_ADDED = 24  # Engines limit an expression's depth, so longer sums are grouped.
_MOST_INLINE_CHARACTERS = 50_000_000


def query(model: Predictor, encoder: Encoder | None, table: str, dialect: str, column: str) -> str:
    if model.learner == "trees":
        raise InputError(
            "only a linear model can be written as SQL. Export trees for LightGBM, with "
            "to_lightgbm() or to a name that ends in .txt, or fit again with `learner=linear`."
        )
    for option, name in ("table", table), ("column", column):
        if not isinstance(name, str) or not all(name.split(".") if option == "table" else [name]):
            raise InputError(f"`{option}` is {quoted(name)}, which is no name. Give one as text.")
    if model.uses_exposure and model.exposure is None:
        warn(
            "prepare-columns",
            "the query predicts a rate, since the model's exposure was no column. Multiply it by "
            "each row's exposure.",
        )
    # A model of an array cannot fill gaps, which a mean of NaN stands for.
    encoder = encoder or Encoder(tuple(Quantity(n, "number", np.nan, 1, 0) for n in model._names))
    select = _Select(Dialect(as_choice(dialect, "dialect", DIALECTS)))
    outputs = _outputs(select, model, _scores(select, model, encoder), column)
    if taken := {name.lower() for name in outputs} & {name.lower() for name in encoder.kinds}:
        raise InputError(
            f"the table already has a column {listed(taken)}. Name the new one with `column=`."
        )
    if spelt := [each.column for each in encoder.columns if each.kind in DATE_ORDERS]:
        warn(
            "prepare-columns",
            f"the model read the dates in {listed(spelt)} from text that has the day or the month "
            "first. The query needs them in a column of dates or timestamps.",
        )
    return select.text(table, outputs)


@dataclass
class _Select:
    """A SELECT over a table `t`, with values that are worked out once, in layers."""

    sql: Dialect
    layers: list[dict[str, str]] = field(default_factory=list)

    def column(self, name: str) -> str:
        # SQLite would take an unknown name for a string if it had no table before it.
        return f"t.{self.sql.identifier(name)}"

    def named(self, kind: str, values: Sequence[str]) -> list[str]:
        """Names that later layers can use for `values`. SQLite must repeat the values instead."""
        if not values or not (self.sql.has("lateral") or self.sql.has("without")):
            return [f"({value})" for value in values]
        self.layers.append({f"fastagg_{kind}_{n}": value for n, value in enumerate(values)})
        return list(self.layers[-1])

    def text(self, table: str, outputs: dict[str, str]) -> str:
        sql, star = self.sql, "t.*"
        source = ".".join(map(sql.identifier, table.split("."))) + " AS t"
        for number, layer in enumerate(self.layers):
            if sql.has("lateral"):
                source += f"\n{sql('lateral')} (SELECT\n{_items(layer)}\n) AS fastagg_{number}"
            else:
                source = f"(SELECT t.*,\n{_items(layer)}\nFROM {source}) AS t"
        if self.layers and not sql.has("lateral"):
            star = sql("without", ", ".join(name for layer in self.layers for name in layer))
        added = _items({sql.identifier(name): value for name, value in outputs.items()})
        return f"SELECT /* fastagg */ {star},\n{added}\nFROM {source}"


def _scores(select: _Select, model: Predictor, encoder: Encoder) -> list[str]:
    """The raw score, or one for each class. It is NULL for a row that `predict` would refuse."""
    sql, names = select.sql, [each.column for each in encoder.categories]
    keys = select.named("level", [_key(select, each) for each in encoder.categories])
    key_of = dict(zip(names, keys, strict=True))
    starts = [*accumulate((each.width for each in encoder.columns), initial=0)]
    coefs, scores = model.coef.reshape(len(model.coef), -1).T, []
    for intercept, coef in zip(np.ravel(model.intercept), coefs, strict=True):
        terms = [_real(intercept)]
        for each, start in zip(encoder.columns, starts, strict=False):
            own = coef[start : start + each.width]
            if isinstance(each, Category):
                terms.append(_category(sql, each, key_of[each.column], own))
            elif isinstance(each, Vector):
                terms.append(_vector(sql, each, select.column(each.column), own))
            else:
                terms.append(_quantity(sql, each, select.column(each.column), own))
        if model.exposure is not None:
            exposure = _number(sql, select.column(model.exposure), MISSING, np.nan)
            terms.append(sql("log", f"CASE WHEN {exposure} > 0 THEN {exposure} END"))
        scores.append(sql("real", _sum(terms)))
    return scores


def _outputs(select: _Select, model: Predictor, scores: list[str], column: str) -> dict[str, str]:
    """The columns that `predict_table` adds."""
    sql = select.sql

    def exp(score: str) -> str:
        return f"EXP({sql('clip', score, _real(-_MOST_SCORE), _real(_MOST_SCORE))})"

    if model.family == "gaussian":
        return {column: scores[0]}
    scores = select.named("score", scores)
    if model.classes is None:
        is_chance = model.family == "binomial"
        return {column: f"1 / (1 + {exp('-' + scores[0])})" if is_chance else exp(scores[0])}
    if 3 * len(scores) * sum(map(len, scores)) > _MOST_INLINE_CHARACTERS:
        raise InputError(
            f"a query for {sql.name} repeats each class's score for every other class, and this "
            "model is too large for that. Choose another `dialect`, such as duckdb."
        )
    outputs, likeliest = {}, []
    for place, (name, ours) in enumerate(zip(map(str, model.classes), scores, strict=True)):
        odds = [exp(f"{theirs} - {ours}") for theirs in scores[:place] + scores[place + 1 :]]
        outputs[f"{column}_{name}"] = f"1 / ({_sum(['1', *odds])})"
        # The first class that no later one beats is the first of the likeliest.
        wins = [f"{ours} >= {theirs}" for theirs in scores[place + 1 :]] or [f"{ours} IS NOT NULL"]
        likeliest.append(f"WHEN {_sum(wins, 'AND')} THEN {sql.literal(name)}")
    return outputs | {column: _case(likeliest)}


def _quantity(sql: Dialect, column: Quantity, cell: str, coef: FloatArray) -> str:
    slope, flag = coef[0] * (column.scale > 0), coef[-1] * (column.missing_share > 0)
    if column.kind == "number":
        value = sql("number", cell)
    else:
        value = f"({sql('seconds', cell)}) / 864e2"
        if column.low < column.high:
            value = sql("clip", value, _real(column.low), _real(column.high))
    gap = _is_gap(sql, cell, (*MISSING, *gap_words(column)))
    filled = _real(slope * column.mean + flag)
    return f"CASE WHEN {gap} THEN {filled} ELSE {_real(slope)} * {value} END"


def _vector(sql: Dialect, column: Vector, cell: str, coef: FloatArray) -> str:
    width, length = len(column.means), sql("length", cell)
    empty = coef[:width] @ column.means + coef[width:].sum()
    terms = [
        f"{_real(slope)} * {_number(sql, sql('item', cell, place, place + 1), (), mean)}"
        for place, (slope, mean) in enumerate(zip(coef, column.means, strict=False))
    ]
    whens = [f"WHEN 0 THEN {_real(empty)}", f"WHEN {width} THEN {_sum(terms)}"]
    return _case(whens, f"COALESCE({length}, 0)")


def _key(select: _Select, column: Category) -> str:
    """The cell as text that can be compared with the levels, with '' for a gap."""
    sql = select.sql
    text = sql("text", select.column(column.column))
    text = f"REPLACE({text}, {sql.literal(chr(0xA0))}, ' ')"
    text = sql("trim", f"COALESCE({text}, '')")
    if words := gap_words(column):
        text = f"CASE WHEN {_is_among(sql, text, words)} THEN '' ELSE {text} END"
    return text


def _category(sql: Dialect, column: Category, key: str, coef: FloatArray) -> str:
    effects = [0.0, *coef]
    codes = {level: code for code, level in enumerate(column.levels)}
    codes = codes | other_texts(column) | engine_texts(column)
    whens = [f"WHEN {sql.literal(text)} THEN {_real(effects[n])}" for text, n in codes.items()]
    otherwise = _real(np.dot(effects, column.shares))
    if long := [(text[-20:], n) for text, n in codes.items() if ABRIDGED.fullmatch(text)]:
        if not sql.has("digest"):
            raise InputError(
                f"column {quoted(column.column)} has values of over 128 bytes, which the model "
                f"knows by a hash that {sql.name} cannot work out. Choose another `dialect`, or "
                "fit again with shorter values."
            )
        hashes = [f"WHEN '{digits}' THEN {_real(effects[n])}" for digits, n in long]
        otherwise = _case([*hashes, f"ELSE {otherwise}"], f"SUBSTR({sql('digest', key)}, 1, 20)")
    return _case([*whens, f"ELSE {otherwise}"], sql("exact", key))


def _number(sql: Dialect, cell: str, words: Sequence[str], fill: float) -> str:
    return (
        f"CASE WHEN {_is_gap(sql, cell, words)} THEN {_real(fill)} ELSE {sql('number', cell)} END"
    )


def _is_gap(sql: Dialect, cell: str, words: Sequence[str]) -> str:
    """Test for a gap as text: engines differ on NaN, and a column may hold words."""
    text = f"TRIM({sql('text', cell)})"
    return f"{cell} IS NULL OR {_is_among(sql, text, [*words, *_NANS])}"


def _is_among(sql: Dialect, text: str, words: Sequence[str]) -> str:
    words = list(dict.fromkeys(words))
    pattern = sql.literal("|".join(map(re.escape, words)))
    return sql("among", f"LOWER({text})", ", ".join(map(sql.literal, words)), pattern)


def _real(value: float) -> str:
    """A number with an exponent, without which engines take it for a decimal and round it."""
    text = repr(float(value))
    return "NULL" if text == "nan" else text if "e" in text else f"{text}e0"


def _case(whens: Sequence[str], subject: str = "") -> str:
    return "\n      ".join([f"CASE {subject}".rstrip(), *whens]) + " END"


def _sum(terms: list[str], operator: str = "+") -> str:
    joint = f"\n    {operator} "
    while len(terms) > _MOST_ADDED:
        starts = range(0, len(terms), _MOST_ADDED)
        terms = [f"({joint.join(terms[start : start + _MOST_ADDED])})" for start in starts]
    return joint.join(terms)


def _items(values: dict[str, str]) -> str:
    return ",\n".join(f"  {value} AS {name}" for name, value in values.items())
