"""The annotation workflow: ask for one label a bag, then make an MIR release of the answers."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bagging.make import make_bags
from fastagg._bags.orders import inverse
from fastagg._columns import cells
from fastagg._columns.frames import (
    Batch,
    as_batch,
    columns_among,
    find_column,
    find_columns,
    take,
    to_arrow,
)
from fastagg._columns.published import rebuilt, without_levels
from fastagg._columns.survey import Survey
from fastagg._io.inputs import in_memory, is_lazy, is_path, paths_among
from fastagg._io.manifest import new_manifest, unusual
from fastagg._io.reading import ReadOptions
from fastagg._io.write import typed
from fastagg._labels.classes import one_hot
from fastagg._labels.label import BAG, BAG_LABEL
from fastagg._labels.mechanisms import secret_draw
from fastagg._utils.choices import STRATEGIES
from fastagg._utils.errors import InputError, counted, listed, quoted
from fastagg._utils.options import InputOptions, takes
from fastagg._utils.types import FloatArray, IndexArray, Progress
from fastagg._utils.validation import as_choice
from fastagg._workflows.annotate.plan import ASKED, ROW_ID, Plan, PlanRecord
from fastagg._workflows.bag_columns import bags_of
from fastagg._workflows.census import NO_ROWS, report_ids
from fastagg._workflows.groups import group_keys
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.release.randomness import BAGS, Randomness
from fastagg._workflows.release.result import TableRelease
from fastagg._workflows.specs import BagOptions, require_free

_FEWEST_TO_COMPARE = 20  # Answers. Fewer could equal a column by chance.


@dataclass(frozen=True, kw_only=True)
class PickOptions(InputOptions, BagOptions):
    """
    Parameters
    ----------
    id : str, optional
        A column with a different value in each row. Without it a `row_id` is added.
    """

    id: str | None = None
    progress: Progress | None = None


@takes(PickOptions)
def pick(table: Any, options: PickOptions) -> Plan:
    """Bag unlabelled rows, and draw one row of each bag to be labelled.

    Returns
    -------
    Plan
        Its `ask` holds the rows to label. Keep it for `join`: a seed repeats the bags, but never
        the draw.

    Examples
    --------
    >>> import pyarrow as pa
    >>> plan = pick(pa.table({"x": [0.1, 0.2, 0.8, 0.9]}), min_size=2, rng=0)
    >>> answers = plan.ask.append_column("y", pa.array([5.0, 7.5]))
    >>> join(plan, answers, label="y").manifest["n_rows"]
    4
    """
    blind = [name for name, strategy in STRATEGIES.items() if not strategy.sees_labels]
    as_choice(options.strategy, "strategy for unlabelled rows", blind)
    was_lazy, inputs = is_lazy(table), paths_among(table)
    table, dropped = without_levels(in_memory(table, options), options.drop)
    batch = as_batch(table)
    if not len(batch.table):
        raise InputError(NO_ROWS)
    table, columns = batch.table if table is batch else table, batch.table.column_names
    named = [] if options.id is None else [find_column(options.id, columns, "`id`")]
    groups = find_columns(options.within, columns, "`within`")
    roles = replace(options, drop=dropped).roles(batch.table, unused=named)
    carried = [name for name in columns if name in named or name in roles.carried]
    require_free(carried, (BAG, BAG_LABEL, ASKED) if named else (BAG, BAG_LABEL, ASKED, ROW_ID))
    if named:
        _require_ids(batch, named[0])

    encoder = Survey.of(batch, roles.candidates).encoder(roles.chosen, options.dates, groups)
    # A seed repeats the bags. It has no say in the draw, and no id has a say in the rows' order.
    randomness, keys = Randomness.of(options.rng, is_private=True), None
    ignored = find_columns(options.ignore, columns, "`ignore`")
    if randomness.is_seeded:
        ids = _ids(batch.table.select(carried), named, [*roles.chosen, *ignored])
        keys = randomness.keys(batch.table, [n for n in carried if n not in ids], encoder.kinds)
    rows = randomness.shuffle(0, len(batch.table), keys)
    bags = make_bags(
        encoder.standardised(batch.table, inverse(rows)),
        min_size=options.min_size,
        strategy=options.strategy,
        within=group_keys(batch.table, groups).to_numpy(False)[rows] if groups else None,
        effort=options.effort,
        rng=randomness.generator(BAGS, 0),
        progress=options.progress,
    )
    asked = np.zeros(len(rows), np.bool_)
    asked[secret_draw(bags, randomness.secret(BAGS, 0))] = True
    added = ({} if named else {ROW_ID: rows + 1}) | {BAG: bags.ids, ASKED: asked}
    details = PlanRecord(
        version=1,
        id=named[0] if named else ROW_ID,
        strategy=options.strategy,
        min_size=int(options.min_size),
        features=list(encoder.kinds),
        feature_kinds=encoder.kinds,
        within=groups,
        spellings=unusual(encoder.spellings),
        named=[*roles.chosen, *ignored],
    ).to_dict()
    planned = rebuilt(table, rows, carried, added, True)
    return Plan(_with_numbers(planned, details["id"]) if was_lazy else planned, details, inputs)


@dataclass(frozen=True, kw_only=True)
class JoinOptions(InputOptions):
    """
    Parameters
    ----------
    classes : list or "auto", optional
        The answers' classes. Text of more than two values needs none.
    """

    label: str
    positive: Any = None
    classes: Any = None


@takes(JoinOptions)
def join(plan: Any, answers: Any, options: JoinOptions) -> TableRelease:
    """Make an MIR release of the bags whose asked row has a label in `answers`.

    Parameters
    ----------
    plan : Plan or path-like
        From `pick`, or saved.
    answers : DataFrame or path-like
        The plan's id column and `label`. Conflicting answers, and ids that were not asked about,
        are errors.

    Returns
    -------
    TableRelease
        Unanswered bags are left out, and counted in its manifest. Ids stay behind, unless `pick`
        was given them in `ignore` or `features`.
    """
    inputs = plan, answers, *getattr(plan, "_inputs", ())
    plan = Plan.load(plan) if is_path(plan) else plan
    if not isinstance(plan, Plan):
        raise InputError("plan must come from pick or Plan.load.")
    batch = as_batch(in_memory(answers, options, partial(answer_options, plan, options)))
    table, details = to_arrow(plan.table), plan.details
    given = options.label, batch.table.column_names, options.positive
    reader = LabelReader.of(*given, "drop", classes=options.classes)
    (reader, values), name = reader.read_whole(batch), reader.name
    bags = bags_of(table, BAG)
    labels = _answers_by_bag(batch, values, table, bags.ids, details["id"])

    rows = np.flatnonzero(~np.isnan(labels[bags.ids]))
    if not len(rows):
        raise InputError(f"no row of {quoted(name)} has an answer. Fill in that column first.")
    _require_blind(table, details, name, labels[bags.ids])
    candidates = table.drop_columns([BAG, ASKED, *columns_among([name], table.column_names)])
    ids = _ids(candidates, [details["id"]], details.get("named", details["features"]))
    report_ids([each for each in ids if each != ROW_ID])
    carried = [column for column in candidates.column_names if column not in ids]
    kinds = {column: kind for column, kind in details["feature_kinds"].items() if column in carried}
    require_free(carried, reader.columns)
    by_row = labels[bags.ids[rows]]
    shares = one_hot(by_row.astype(int), len(reader.classes)).T if reader.classes else [by_row]
    added = {BAG: table[BAG].to_numpy()[rows], **dict(zip(reader.columns, shares, strict=True))}
    n_bags = int(np.count_nonzero(~np.isnan(labels)))
    manifest = new_manifest(
        mode="mir",
        strategy=details["strategy"],
        saw_labels=False,
        min_size=details["min_size"],
        n_rows=len(rows),
        n_bags=n_bags,
        left_out={"unanswered bag": len(table) - len(rows)},
        columns=[*carried, *added],
        kinds=kinds,
        spellings={
            name: each for name, each in PlanRecord.of(details).spellings.items() if name in kinds
        },
        label=reader,
        within=details["within"],
    )
    manifest["unanswered_bags"] = bags.n_bags - n_bags
    frame = plan.table
    if nw.dependencies.is_pandas_dataframe(frame):
        frame = frame.reset_index(drop=True)
        report_ids([str(each) for each in plan.table.index.names if each is not None])
    return TableRelease(rebuilt(frame, rows, carried, added, True), manifest)._from(*inputs)


def _ids(table: pa.Table, known: list[str], named: list[str]) -> list[str]:
    """The columns that serve the questions, and stay out of the release."""
    unnamed = [name for name in table.column_names if name not in named]
    found = Survey.of_unused(Batch(table), unnamed).ids()
    return [name for name in unnamed if name in known or name in found]


def _require_blind(table: pa.Table, details: dict[str, Any], label: str, y: FloatArray) -> None:
    """Refuse bags that were made from the label, by its name or as a copy of its answers."""
    used = [
        name for name in (*details["features"], *details["within"]) if name in table.column_names
    ]
    rows = np.flatnonzero(cells.flags(table[ASKED]) & ~np.isnan(y))
    asked, answers = take(table.select(list(dict.fromkeys(used))), rows), y[rows]
    found = columns_among([label], [*details["features"], *details["within"]])
    for name in used if len(rows) >= _FEWEST_TO_COMPARE and np.ptp(answers) > 0 else ():
        codes = cells.keys(asked, name).dictionary_encode().indices.to_numpy()
        if details["feature_kinds"].get(name) == "number":
            is_copy = np.array_equal(cells.numbers(Batch(asked), name), answers)
        else:
            is_copy = 4 * codes.max() < len(rows) and np.array_equal(
                codes, pa.array(answers).dictionary_encode().indices
            )
        found |= {name} if is_copy else set()
    if found:
        raise InputError(
            f"the bags were made from {listed(sorted(found))}, which is the label, so each bag's "
            "answer would give away the others'. Pick again, with that column in `drop=`."
        )


def answer_options(plan: Plan, options: JoinOptions, reading: ReadOptions) -> ReadOptions:
    """For a file of answers, in which only the ids and the labels need any reading."""
    ids = () if plan.details["id"] == ROW_ID else (plan.details["id"],)
    named = () if options.classes is None else (options.label,)
    return replace(reading, text=(*ids, *named), unused=tuple(plan.details["features"]))


def _with_numbers(table: pa.Table, ids: str) -> pa.Table:
    """With a text file's numbers as numbers, but for its ids, which must come back as they went."""
    return typed(table.set_column(table.column_names.index(ids), ids, table[ids]))


def _require_ids(batch: Batch, name: str) -> None:
    ids = cells.keys(batch.table, name)
    codes = ids.dictionary_encode().indices.to_numpy()
    faulty = cells.flags(pc.equal(ids, "")) | (codes != np.arange(len(codes)))
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(
            f"id column {quoted(name)} is empty or repeats a value {batch.where(row)}. "
            "Give each row its own id, or leave `id=` out."
        )


def _answers_by_bag(
    batch: Batch, values: FloatArray, table: pa.Table, ids: IndexArray, column: str
) -> FloatArray:
    """Each bag's answer, or NaN."""
    given = cells.keys(batch.table, find_column(column, batch.table.column_names, "the plan's ids"))
    asked = np.flatnonzero(cells.flags(table[ASKED]))
    places = pc.index_in(given, cells.keys(table, column).take(asked)).fill_null(-1).to_numpy()
    if (places < 0).any():
        row = int(places.argmin())
        raise InputError(
            f"the id {quoted(given[row].as_py())} {batch.where(row)} of the answers was not asked "
            f"about ({counted(int((places < 0).sum()), 'such row')} in all). "
            "Check that the plan is the right one, and that no program has rewritten the ids."
        )
    answered = np.flatnonzero(~np.isnan(values))
    labels, bags = np.full(ids.max() + 1, np.nan), ids[asked[places[answered]]]
    labels[bags] = values[answered]
    if len(conflicts := answered[labels[bags] != values[answered]]):
        raise InputError(
            f"the id {quoted(given[conflicts[0]].as_py())} has different answers, one of them "
            f"{batch.where(conflicts[0])}. Keep one."
        )
    return labels
