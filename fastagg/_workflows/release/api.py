"""`release_table`: open the table, choose its rows, release them, and hand them to a sink."""

from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastagg._columns.published import published, rebuilt
from fastagg._io.inputs import opened, paths_among
from fastagg._io.releases import manifest_path, require_replaceable_release, save_release
from fastagg._io.table import Table
from fastagg._io.write import kind_of, require_separate
from fastagg._utils.errors import steered_by_labels
from fastagg._utils.options import takes
from fastagg._utils.stores import resolved
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.executors.memory import Memory
from fastagg._workflows.release.released import Released
from fastagg._workflows.release.result import OnDisk, TableRelease
from fastagg._workflows.release.selection import Selection
from fastagg._workflows.release.spec import ReleaseSpec

if TYPE_CHECKING:
    from fastagg._io.ledger.store import LedgerFolder


@takes(ReleaseSpec)
def release_table(table: Any, spec: ReleaseSpec) -> TableRelease:
    """Replace a table's labels by one label a bag.

    Returns
    -------
    TableRelease
        The same kind of table as came in, and its manifest. That of a path, a query or a stream
        waits on disk, and is loaded when asked for: as Polars for a LazyFrame, else as Arrow.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"age": [20, 61, 22, 60], "spend": [1.0, 7.0, 3.0, 9.0]})
    >>> released = release_table(table, label="spend", min_size=2, keep_order=True)
    >>> released.table["bag_label"].to_pylist()
    [2.0, 8.0, 2.0, 8.0]
    """
    inputs, memory = paths_among(table), Memory.of(spec.running.memory_limit)
    output, folder = spec.saving.output, spec.recurring.ledger
    outputs = [] if output is None else [output, manifest_path(output)]
    with ExitStack() as stack:
        ledger = None
        if folder:  # Most jobs have none, and need not wait for its modules.
            from fastagg._io.ledger.store import LedgerFolder

            ledger = stack.enter_context(LedgerFolder.locked(folder, spec.dry_run))
        require_separate([*outputs, *filter(None, [folder])], inputs)
        if output is not None:
            kind_of(output)
            # Whether a night's own release may be replaced is known once its keys are.
            if not (spec.saving.overwrite or (ledger and ledger.has_written(output))):
                require_replaceable_release(output)
        with steered_by_labels():  # How a text file is read is guessed from all of its cells.
            rows = stack.enter_context(opened(table, spec.read_plan, memory.cache))
        executor = LocalExecutor.of(rows, memory)
        result = _night(ledger, executor, spec) if ledger else _once(executor, spec)
    withheld = tuple(name for name in rows.columns if name not in result.manifest["columns"])
    return _completed(result, rows, withheld=withheld, _inputs=inputs)


def _once(executor: LocalExecutor, spec: ReleaseSpec) -> TableRelease:
    """A release with no ledger."""
    table, (output, overwrite) = executor.table, (spec.saving.output, spec.saving.overwrite)
    selection = None if spec.protection.person is None else Selection.of_persons(executor, spec)
    released, stored = Released(executor, spec, selection), None
    rows: Any = None
    if table.frame is not None:
        places, added = released.in_one_partition()
        if not spec.dry_run:
            carried, is_shuffled = released.job.roles.carried, not spec.keep_order
            rows = rebuilt(table.frame, places, carried, added, is_shuffled)
    elif spec.dry_run:
        deque(released.tables(), maxlen=0)
    elif output is None:
        rows = OnDisk.spooled(released.tables(), table.kind)
    else:
        stored = save_release(
            released.tables(),
            lambda: released.manifest.to_dict(),
            output,
            spec.reading.escape,
            overwrite,
        )
        rows = OnDisk(resolved(output), table.kind)
    result = TableRelease(rows, stored or released.manifest.to_dict(), released.audit)
    if table.frame is not None and output is not None and not spec.dry_run:
        result.save(output, escape=spec.reading.escape, overwrite=overwrite)
    return result


def _night(ledger: "LedgerFolder", executor: LocalExecutor, spec: ReleaseSpec) -> TableRelease:
    """The release is recorded before the caller sees any of it, and kept until it is saved."""
    from fastagg._workflows.release.night import Night

    night, table = Night(ledger, executor, spec), executor.table
    rows: Any = None
    if spec.dry_run:
        stored = night.rehearse() or night.nothing()[1]
    elif (entry := night.commit()) is None:
        empty, stored = night.nothing()
        rows = table.kind.of(empty)
    else:
        stored, output = dict(entry.waiting or {}), spec.saving.output
        if table.frame is not None:
            whole = pa.concat_tables(ledger.rows(entry), promote_options="permissive")
            rows = table.kind.of(published(whole))
        elif output is None:
            rows = OnDisk.spooled(ledger.rows(entry), table.kind)
        else:
            rows = OnDisk(resolved(output), table.kind)
        if output is not None:
            stored = ledger.deliver(entry, output, spec.reading.escape, spec.saving.overwrite)
    audit = None if night.release is None else night.release.audit
    return TableRelease(rows, stored, audit, night=night.report(), _ledger=ledger.folder)


def _completed(result: TableRelease, table: Table, **known: Any) -> TableRelease:
    """Add what else is `known`, and make the levels of a pandas index an index again."""
    rows, manifest = vars(result)["table"], result.manifest
    unused = {*manifest["columns"]} - {*manifest["features"]}
    if rows is not None and (levels := [each for each in table.kind.index if str(each) in unused]):
        rows = rows.rename(columns={str(each): each for each in levels}).set_index(levels)
        columns = [name for name in manifest["columns"] if name not in map(str, levels)]
        manifest = manifest | {"columns": columns}
    return replace(result, table=rows, manifest=manifest, **known)
