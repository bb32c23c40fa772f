"""The annotation workflow: ask for one label a bag, then make an MIR release of the answers."""

import os
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._bagging.make import make_bags
from fastagg._columns import cells
from fastagg._columns.frames import Batch, take, to_arrow
from fastagg._columns.published import rebuilt, without_levels
from fastagg._columns.survey import Survey
from fastagg._io.inputs import opened, paths_among
from fastagg._io.manifest import Manifest, unusual
from fastagg._io.reading import ReadPlan
from fastagg._io.releases import manifest_path, remove_manifest, require_replaceable_release
from fastagg._io.table import Table
from fastagg._io.write import kind_of, require_separate, typed, write_tables
from fastagg._labels.aggregation import as_columns
from fastagg._labels.label import BAG, BAG_LABEL
from fastagg._labels.mechanisms import secret_draw
from fastagg._utils.errors import InputError, counted, listed, quoted, warn
from fastagg._utils.names import columns_among, find_column, find_columns, require_free
from fastagg._utils.options import as_names, takes
from fastagg._utils.storage import exclusively, is_vacant, replacing, would_be_lost
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.annotate.plan import ASKED, ROW_ID, Plan, PlanRecord
from fastagg._workflows.bag_columns import bags_of
from fastagg._workflows.census import NO_ROWS, Roles, report_ids
from fastagg._workflows.groups import group_keys
from fastagg._workflows.labels import LabelColumns
from fastagg._workflows.release.randomness import BAGS, Randomness
from fastagg._workflows.release.result import TableRelease
from fastagg._workflows.specs import Columns, JoinSpec, Labels, PickSpec

_FEWEST_TO_COMPARE = 20  # Answers. Fewer could equal a column by chance.


@takes(PickSpec)
def pick(table: Any, spec: PickSpec) -> Plan:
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
    inputs, output, overwrite = paths_among(table), spec.saving.output, spec.saving.overwrite
    require_separate(outputs := [each for each in (output, spec.plan) if each is not None], inputs)
    for path in outputs:
        kind_of(path)
        if not (overwrite or is_vacant(path)):
            raise would_be_lost(path, "no file that can be made again")
    table, dropped = without_levels(table, spec.columns.drop)
    asked = replace(spec.columns, drop=tuple(dropped))
    with opened(table, asked.read_plan(spec.reading, codes=as_names(spec.id)), np.inf) as rows:
        plan = replace(_planned(rows, asked, spec), _inputs=inputs)
    if output is not None and spec.plan is not None:
        with exclusively(spec.plan), replacing(output) as draft:  # The plan is safe first.
            write_tables([to_arrow(plan.ask, named_index=True)], draft, output, spec.reading.escape)
            plan.save(spec.plan, overwrite=overwrite)
        remove_manifest(output)
    if rows.frame is not None:
        return plan
    return replace(plan, table=_with_numbers(plan.table, plan.details["id"]))


def _planned(table: Table, asked: Columns, spec: PickSpec) -> Plan:
    batch, columns, bagging = table.whole(), table.columns, spec.bagging
    if not len(batch.table):
        raise InputError(NO_ROWS)
    named = [] if spec.id is None else [find_column(spec.id, columns, "`id`")]
    groups = find_columns(bagging.within, columns, "`within`")
    roles = Roles.of(asked, batch.table, unused=named)
    carried = [name for name in columns if name in named or name in roles.carried]
    require_free(carried, (BAG, BAG_LABEL, ASKED) if named else (BAG, BAG_LABEL, ASKED, ROW_ID))
    if named:
        _require_ids(batch, named[0])

    encoder = Survey.of(batch, roles.candidates).encoder(roles.chosen, asked.dates, groups)
    # A seed repeats the bags. It has no say in the draw, and no id has a say in the rows' order.
    randomness, keys = Randomness.of(spec.running.any_seed, is_private=True), None
    ignored = find_columns(asked.ignore, columns, "`ignore`")
    if randomness.is_seeded:
        ids = _ids(batch.table.select(carried), named, [*roles.chosen, *ignored])
        keys = randomness.keys(batch.table, [n for n in carried if n not in ids], encoder.kinds)
    rows = randomness.shuffle(0, len(batch.table), keys)
    bags = make_bags(
        encoder.for_bags(batch.table, rows),
        min_size=bagging.min_size,
        strategy=bagging.strategy,
        within=group_keys(batch.table, groups).to_numpy(False)[rows] if groups else None,
        effort=bagging.effort,
        rng=randomness.generator(BAGS, 0),
        progress=spec.running.progress,
    )
    is_asked = np.zeros(len(rows), np.bool_)
    is_asked[secret_draw(bags, randomness.secret(BAGS, 0))] = True
    added = ({} if named else {ROW_ID: rows + 1}) | {BAG: bags.ids, ASKED: is_asked}
    details = PlanRecord(
        version=2 if encoder.vectors else 1,
        id=named[0] if named else ROW_ID,
        strategy=bagging.name,
        min_size=int(bagging.min_size),
        features=list(encoder.kinds),
        feature_kinds=encoder.kinds,
        within=groups,
        spellings=unusual(encoder.spellings),
        named=[*roles.chosen, *ignored],
    ).to_dict()
    whole = batch.table if table.frame is None else table.frame
    return Plan(rebuilt(whole, rows, carried, added, True), details)


@takes(JoinSpec)
def join(plan: Any, answers: Any, spec: JoinSpec) -> TableRelease:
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
    inputs, output = paths_among(plan, answers, *getattr(plan, "_inputs", ())), spec.saving.output
    if output is not None:
        require_separate([output, manifest_path(output)], inputs)
        if not spec.saving.overwrite:
            require_replaceable_release(output)
    plan = Plan.load(plan) if isinstance(plan, str | os.PathLike) else plan
    if not isinstance(plan, Plan):
        raise InputError("plan must come from pick or Plan.load.")
    details = plan.details
    # In a file of answers only the ids and the labels need any reading.
    codes = *[details["id"]] * (details["id"] != ROW_ID), *spec.labels.having("classes")
    reading = ReadPlan.of(spec.reading, text=codes, unused=tuple(details["features"]))
    with opened(answers, reading, np.inf) as rows:
        batch = rows.whole()
    released = replace(_joined(plan, batch, spec.labels), _inputs=inputs)
    if output is not None:
        released.save(output, escape=spec.reading.escape, overwrite=spec.saving.overwrite)
    return released


def _joined(plan: Plan, batch: Batch, asked: Labels) -> TableRelease:
    table, details = to_arrow(plan.table), plan.details
    unread = LabelColumns.of(replace(asked, missing_labels="drop"), batch.table.column_names)
    read, (values,) = unread.read_whole(batch)
    reader, name = read.each[0], read.names[0]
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
    shares = as_columns(reader, labels[bags.ids[rows]]).T
    added = {BAG: table[BAG].to_numpy()[rows], **dict(zip(reader.columns, shares, strict=True))}
    n_bags, spellings = int(np.count_nonzero(~np.isnan(labels))), PlanRecord.of(details).spellings
    manifest = Manifest.made(
        [reader],
        mode="mir",
        strategy=details["strategy"],
        saw_labels=False,
        min_size=details["min_size"],
        n_rows=len(rows),
        n_bags=n_bags,
        left_out={"unanswered bag": len(table) - len(rows)},
        unanswered_bags=bags.n_bags - n_bags,
        columns=[*carried, *added],
        kinds=kinds,
        spellings={name: each for name, each in spellings.items() if name in kinds},
        within=details["within"],
    )
    frame = plan.table
    if nw.dependencies.is_pandas_dataframe(frame):
        if any(name is not None for name in frame.index.names):
            warn(
                "index-withheld",
                "the index is not published. To let it go out, pick from a column.",
            )
        frame = frame.reset_index(drop=True)
    return TableRelease(rebuilt(frame, rows, carried, added, True), manifest.to_dict())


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


def _with_numbers(table: pa.Table, ids: str) -> pa.Table:
    """Make a text file's numbers numbers, except its ids, which must come back as they went."""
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
