"""One night under a ledger: the rows that are new, their release, and the entry that records it."""

import hashlib
import hmac
import math
import os
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from fastagg._columns.coding import decoded
from fastagg._columns.frames import appended
from fastagg._columns.identities import Distinct
from fastagg._columns.published import published
from fastagg._io.ledger.index import Entry
from fastagg._io.ledger.store import LedgerFolder
from fastagg._io.releases import Stored
from fastagg._io.write import write_tables
from fastagg._labels.label import BAG
from fastagg._labels.privacy import Privacy
from fastagg._utils.choices import NEW_LABEL
from fastagg._utils.errors import BudgetError, InputError, collecting_notices, counted, quoted, warn
from fastagg._utils.names import find_columns, plain_name
from fastagg._utils.storage import shown
from fastagg._utils.stores import PathLike, resolved
from fastagg._utils.types import BoolArray, FloatArray, IndexArray, WordArray
from fastagg._workflows.census import Census
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.release.columns import labels_in
from fastagg._workflows.release.fingerprint import night_text
from fastagg._workflows.release.released import Released, described
from fastagg._workflows.release.result import NightReport
from fastagg._workflows.release.selection import Selection, only
from fastagg._workflows.release.spec import ReleaseSpec

_CONTEXT_ROWS = 1000  # Of tonight's release, which show what kind each column is.


class Night:
    """Decides what goes out and what is held. Only `commit` changes the ledger."""

    def __init__(self, ledger: LedgerFolder, executor: LocalExecutor, spec: ReleaseSpec) -> None:
        self.ledger, self.spec, table = ledger, spec, executor.table
        self.labels = sorted(map(plain_name, labels_in(table.schema, spec).names))
        ledger.know_rows_by(find_columns(spec.keys, table.columns, "`key`"))
        held, entries = ledger.held(self.labels), ledger.index.releases
        has_former = any(each.version == 1 for each in entries)
        self.selection = selection = Selection(executor, spec, ledger.subkey, has_former, held)
        self.keys, n_rows = selection.distinct["key"], len(selection.kept)
        is_stored = np.arange(n_rows) >= n_rows - (0 if held is None else len(held))
        self.was_held = self.keys.among(is_stored)
        is_tonights = self.keys.among(tonights := selection.kept & ~is_stored)
        selection.kept &= ~(is_stored & is_tonights[self.keys.ids])  # The fresher copy stands.
        told = night_text(spec, table.kind.index)
        self.name = self._fingerprint(told, self.keys.digests.compress(is_tonights, 1))
        names = self.name, self._former_fingerprint(told, tonights)
        alike = (each for each in entries if each.night in names)
        self.earlier = next((each for each in alike if each.waiting or is_tonights.any()), None)
        """This very night's release, if it was made before."""
        self.release: Released | None = None
        self.budget, self.beside, self.finished = self._budget(), set[str](), list[str]()
        self.to_hold = self._choose()
        if self.earlier is not None:
            self.to_hold = is_stored
            selection.leave_out("night already released", selection.kept)
        else:
            self._require_readable(self.to_hold & ~is_stored)
            if selection.n_kept and not self._is_spent():
                self.release = Released(executor, spec, selection)
        self._warn_of_unsaved()

    @property
    def n_held(self) -> int:
        return int(self.to_hold.sum())

    def report(self) -> NightReport:
        where = None
        if (earlier := self.earlier) is not None:
            where = "waits in the ledger" if earlier.waiting else f"went to {earlier.output}"
        return NightReport(self.selection.left_out, self.n_held, self.finished, where)

    def commit(self) -> Entry | None:
        """Draw the release and record it, in one step. Return its entry, if it is yet to go out."""
        ledger, saving = self.ledger, self.spec.saving
        self._finish_others()
        if self.earlier is not None:
            return self.earlier if self.earlier.waiting else None
        if self.release is not None and saving.output is not None:
            ledger.require_vacant(saving.output, self.release.job.release_id, saving.overwrite)
        entry = None if self.release is None else self._staged(self.release, saving.output)
        has_changed = (self.keys.among(self.to_hold) != self.was_held).any()
        if has_changed:
            ledger.stage_held(self.labels, self._held_rows() if self.n_held else None)
        if entry is not None:
            ledger.index.releases.append(entry)
        if has_changed or entry is not None:
            ledger.commit()
        self._require_budget()
        return entry

    def rehearse(self) -> Stored | None:
        """The manifest of what `commit` would return, after all of its work but the writing."""
        if self.earlier is not None:
            return self.earlier.waiting
        self._require_budget()
        if self.release is None:
            return None
        deque(self.release.tables(), maxlen=0)
        return self.release.manifest.to_dict()

    def nothing(self) -> tuple[pa.Table, Stored]:
        """A release of no rows, whose manifest counts those that were left out."""
        selection = self.selection
        table = selection.executor.table.schema.empty_table().select(selection.roles.carried)
        added = {BAG: np.zeros(0, np.int64), **dict.fromkeys(selection.labels.added, np.zeros(0))}
        counts: dict[str, Any] = {"n_rows": 0, "n_bags": 0, "kinds": {}, "spellings": {}}
        manifest = described(self.spec, selection.roles, selection.labels, selection, {}, **counts)
        return published(appended(table, added)), manifest.to_dict()

    def _require_budget(self) -> None:
        if self.earlier is None and self._is_spent():
            whose = "persons" if self.spec.protection.person else "rows"
            raise BudgetError(
                f"the budget of {self.budget:g} is spent: "
                f"{counted(self.selection.left_out['over budget'], 'new row')} would take their "
                f"{whose} past it, and no bag can be made of the rest. Nothing was released. "
                f"Lower `epsilon`, or raise the budget: fastagg ledger {shown(self.ledger.folder)} "
                "--budget EPSILON."
            )

    def _is_spent(self) -> bool:
        selection = self.selection
        return "over budget" in selection.left_out and selection.n_kept < self.spec.bagging.min_size

    def _choose(self) -> BoolArray:
        """Leave out what may not go, and return the rows to hold."""
        selection, keys, small_groups = self.selection, self.keys, self.spec.bagging.small_groups
        is_out, self.spent = np.zeros(len(keys), np.bool_), {"key": np.zeros(len(keys))}
        as_others: dict[str, BoolArray] = {}
        for entry, places in self._holders("key"):
            is_out[places] |= not set(entry.labels).isdisjoint(self.labels)
            self.spent["key"][places] += _cost(entry.epsilon, entry.max_rows)
            for label in set(entry.labels).difference(self.labels) if len(places) else ():
                as_others.setdefault(label, np.zeros(len(keys), np.bool_))[places] = True
        selection.leave_out("already released", is_out[keys.ids])
        selection.leave_out("repeated key", selection.above("key", 1))
        if self.earlier is None:
            self._require_consent(as_others)
        if (persons := selection.distinct.get("person")) is not None:
            self.spent["person"] = np.zeros(len(persons))
            for entry, places in self._holders("person"):
                self.spent["person"][places] += _cost(entry.epsilon)
        if self.budget is not None:
            unit = "key" if persons is None else "person"
            is_over = self._totals(unit) > self.budget * (1 + 1e-12)
            selection.leave_out("over budget", is_over[selection.distinct[unit].ids])
        was_held = self.was_held[keys.ids]
        to_hold = selection.cap() & was_held  # No later input need have them.
        if small_groups == "hold":
            to_hold |= selection.leave_out("held", selection.in_small_groups())
        elif small_groups == "drop" and selection.roles.groups:
            selection.leave_out("small group", selection.in_small_groups() & ~was_held)
            to_hold |= selection.leave_out("held", selection.in_small_groups())
        if self._is_spent():
            to_hold |= selection.kept & was_held
        return to_hold

    def _holders(self, role: str) -> Iterator[tuple[Entry, IndexArray]]:
        """Each release, and the places of tonight's keys or persons that were in it."""
        found, kind, also = self.selection.distinct[role], f"{role}s", {}
        if former := self.selection.former.get(role):
            old = Distinct.of(np.hstack([each.digests for each in former]))
            owners = np.empty(len(old), np.int64)
            owners[old.ids] = found.ids[np.concatenate([each.rows for each in former])]
            holders = self.ledger.holders(kind, old.digests, version=1)
            also = {entry.release_id: owners[places] for entry, places in holders}
        for entry, places in self.ledger.holders(kind, found.digests):
            more = also.get(entry.release_id)
            yield entry, places if more is None else np.union1d(places, more)

    def _require_consent(self, as_others: dict[str, BoolArray]) -> None:
        """For rows that went out under other labels' names, which may be this label renamed."""
        going, entries = self.keys.among(self.selection.kept), self.ledger.index.releases
        self.beside = {label for label, known in as_others.items() if (known & going).any()}
        distinct = [{*each.labels, *each.beside} for each in entries]
        distinct.append({label for each in entries if each.version == 1 for label in each.labels})
        for old, new in product(sorted(self.beside), self.labels):
            if NEW_LABEL not in self.spec.allowed and not any({old, new} <= d for d in distinct):
                raise InputError(
                    f"{counted(int((as_others[old] & going).sum()), 'row')} went out before with "
                    f"the label {quoted(old)}, and would go again with {quoted(new)}. Nothing was "
                    "released. If that is the same label, give it its old name. If it is another, "
                    "add `allow=new-label`."
                )

    def _require_readable(self, to_hold: BoolArray) -> None:
        """Check rows now that are to be held, since a sealed cell cannot be corrected later."""
        if not to_hold.any():
            return
        selection, rows = self.selection, to_hold.copy()
        rows[np.flatnonzero(selection.kept)[:_CONTEXT_ROWS]] = True
        roles, labels = selection.roles, selection.labels
        batches = only(selection.executor.table, rows).batches()
        with collecting_notices():  # They are given when the rows go out.
            census = Census.total(Census.of(roles, labels, batch) for batch in batches)
            for label, tally in zip(labels.each, census.labels, strict=True):
                label.require_readable(tally)
            census.features.encoder(roles.chosen, self.spec.columns.dates, roles.groups)

    @property
    def _stated(self) -> Privacy | None:
        """The guarantee for a person if there are any, and else for a row."""
        return self.spec.guarantees()[0] if self.spec.protection.is_private else None

    def _totals(self, unit: str) -> FloatArray:
        """The ε of each key or person, if it is in tonight's release."""
        share = self.spec.protection.max_rows if unit == "key" else None
        return self.spent[unit] + _cost(
            None if self._stated is None else self._stated.epsilon, share
        )

    def _staged(self, release: Released, output: PathLike | None) -> Entry:
        ledger, selection, name = self.ledger, self.selection, release.job.release_id
        tables = release.tables()
        if output is not None:
            tables = _writable(tables, output)
        ledger.stage_rows(name, "release", tables)
        went, privacy = selection.kept.copy(), self._stated
        went[selection.kept] = release.bags >= 0
        counts, most = {"person": 0}, {"person": math.inf}
        for unit in self.spent:
            found = selection.distinct[unit].among(went)
            ledger.stage_digests(
                name, f"{unit}s", selection.distinct[unit].digests.compress(found, 1)
            )
            counts[unit], most[unit] = int(found.sum()), float(self._totals(unit)[found].max())
        return Entry(
            release_id=name,
            made=datetime.now(UTC).isoformat(timespec="seconds"),
            night=self.name,
            labels=self.labels,
            n_rows=counts["key"],
            person=selection.names.get("person", [None])[0],
            n_persons=counts["person"],
            epsilon=None if privacy is None else privacy.epsilon,
            delta=0.0 if privacy is None else privacy.delta,
            max_rows=(most_rows := self.spec.protection.max_rows) and int(most_rows),
            most_for_a_row=most["key"] if most["key"] < math.inf else None,
            most_for_a_person=most["person"] if most["person"] < math.inf else None,
            output=None if output is None else os.fspath(resolved(output)),
            escape=self.spec.reading.escape,
            waiting=release.manifest.to_dict(),
            version=2,
            budget=self.asked_budget,
            beside=sorted(self.beside),
        )

    def _held_rows(self) -> pa.Table:
        """Only the columns that their release will need."""
        selection, roles = self.selection, self.selection.roles
        needed = {
            *roles.carried,
            *roles.groups,
            *selection.labels.names,
            *chain(*selection.names.values()),
        }
        source = only(selection.executor.table, self.to_hold)
        rows = source.whole([name for name in source.columns if name in needed]).table
        return decoded(rows).replace_schema_metadata(None)

    def _fingerprint(self, told: str, keys: WordArray) -> str:
        """A digest of the keys and the options, whatever the rows' order and labels."""
        digest = hmac.new(self.ledger.subkey("night"), told.encode(), hashlib.sha256)
        digest.update(keys.astype("<u8").tobytes())
        return digest.hexdigest()

    def _former_fingerprint(self, told: str, rows: BoolArray) -> str | None:
        """Tonight's in a ledger of version 1, if that spelt some of these rows' keys otherwise."""
        if not (former := [e for e in self.selection.former.get("key", ()) if e.is_as_typed]):
            return None
        digests = self.keys.digests[:, self.keys.ids]
        for each in former:
            digests[:, each.rows] = each.digests
        return self._fingerprint(told, Distinct.of(digests[:, rows]).digests)

    def _budget(self) -> float | None:
        """The ledger's own, or a lower one that this night names or else the last one did."""
        asked, person, index = (
            self.spec.recurring.budget,
            self.spec.protection.person,
            self.ledger.index,
        )
        last = index.releases[-1].budget if index.releases else None
        self.asked_budget = last if asked is None else float(asked)
        budget = min(filter(None, [index.budget, self.asked_budget]), default=None)
        if budget is None or self.earlier is not None:
            return budget
        if self._stated is None:
            raise InputError(
                f"this ledger has a budget of {budget:g}, and a release without noise is past any "
                "budget. Add `epsilon=`."
            )
        if asked is not None and asked > budget:
            warn(
                "budget-capped",
                f"the ledger's own budget of {budget:g} holds, and `budget` cannot raise it.",
            )
        for entry in index.releases:
            if person is not None and plain_name(entry.person or "") != plain_name(person):
                raise InputError(
                    f"the ledger's release of {entry.made} was not made by "
                    f"{quoted(person)}, so no person's total is known. Leave out `person` "
                    "to cap each row's."
                )
        if person is None and index.releases and all(e.person for e in index.releases):
            raise InputError(
                f"this ledger's budget is for each person in {quoted(index.releases[0].person)}. "
                "Name that column with `person=`, and give `max_rows=`."
            )
        return budget

    def _warn_of_unsaved(self) -> None:
        waiting = (each for each in self.ledger.index.releases if each.waiting and not each.output)
        if unsaved := [each for each in waiting if each is not self.earlier]:
            warn(
                "unsaved-release",
                f"the ledger keeps {counted(len(unsaved), 'earlier release')} that was never "
                f"saved, the first of {unsaved[0].made}. Run its night again and save it, or run "
                f"fastagg ledger {shown(self.ledger.folder)} --save OUT.",
            )

    def _finish_others(self) -> None:
        """Write out what other nights committed before they were killed."""
        waiting = (each for each in self.ledger.index.releases if each.waiting and each.output)
        for entry in [each for each in waiting if each is not self.earlier]:
            self.ledger.deliver(entry, entry.output or "", entry.escape)
            self.finished.append(entry.output or "")


def _cost(epsilon: float | None, shared_by: int | None = None) -> float:
    return math.inf if epsilon is None else epsilon / (shared_by or 1)


def _writable(tables: Iterator[pa.Table], output: PathLike) -> Iterator[pa.Table]:
    """The same tables, once it is known that the output's format takes their columns."""
    first = next(tables)
    with TemporaryDirectory(prefix="fastagg-") as folder:
        gaps = pa.table({each.name: pa.nulls(1, each.type) for each in first.schema})
        write_tables([gaps], Path(folder, "trial"), output)
    return chain([first], tables)
