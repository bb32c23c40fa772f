"""One night under a ledger: the rows that are new, their release, and the entry that records it."""

import hashlib
import hmac
import math
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from fastagg._columns.frames import find_columns
from fastagg._columns.identities import Distinct
from fastagg._io.ledger.index import Entry
from fastagg._io.ledger.store import Ledger, plain_name, same_name
from fastagg._io.manifest import Manifest
from fastagg._io.write import write_tables
from fastagg._utils.choices import NEW_LABEL
from fastagg._utils.errors import BudgetError, InputError, collecting_notices, counted, quoted, warn
from fastagg._utils.storage import shown
from fastagg._utils.stores import PathLike, resolved
from fastagg._utils.types import BoolArray, FloatArray, IndexArray, Progress, WordArray
from fastagg._workflows.census import Census
from fastagg._workflows.executors.local import LocalExecutor
from fastagg._workflows.release.fingerprint import night_text
from fastagg._workflows.release.persons import SelectedRelease
from fastagg._workflows.release.selection import Selection, only
from fastagg._workflows.release.spec import ReleaseOptions

_CONTEXT_ROWS = 1000  # Of tonight's release, which show what kind each column is.


class Night:
    """Decides what goes out and what is held. Only `commit` changes the ledger."""

    def __init__(
        self,
        ledger: Ledger,
        executor: LocalExecutor,
        options: ReleaseOptions,
        progress: Progress,
        levels: Sequence[str] = (),
    ) -> None:
        """`levels` are the columns that were a pandas index."""
        self.ledger, self.options, columns = ledger, options, executor.source.columns
        self.labels = sorted(map(plain_name, options.reader(columns).names))
        ledger.know_rows_by(find_columns(options.key_columns, columns, "`key`"))
        held, has_former = (
            ledger.held(self.labels),
            any(e.version == 1 for e in ledger.index.releases),
        )
        self.selection = selection = Selection(executor, options, ledger.subkey, has_former, held)
        self.keys, n_rows = selection.distinct["key"], len(selection.kept)
        is_stored = np.arange(n_rows) >= n_rows - (0 if held is None else len(held))
        self.was_held = self.keys.among(is_stored)
        is_tonights = self.keys.among(tonights := selection.kept & ~is_stored)
        selection.kept &= ~(is_stored & is_tonights[self.keys.ids])  # The fresher copy stands.

        told = night_text(options, levels)
        self.name = self._fingerprint(told, self.keys.digests.compress(is_tonights, 1))
        names = self.name, self._former_fingerprint(told, tonights)
        alike = (each for each in ledger.index.releases if each.night in names)
        self.earlier = next((each for each in alike if each.waiting or is_tonights.any()), None)
        """This very night's release, if it was made before."""
        self.release: SelectedRelease | None = None
        self.budget, self.beside = self._budget(), set[str]()
        self.to_hold = self._choose()
        if self.earlier is not None:
            self.to_hold = is_stored
            selection.leave_out("night already released", selection.kept)
        else:
            self._require_readable(self.to_hold & ~is_stored)
            if selection.n_kept and not self._is_spent():
                self.release = SelectedRelease(selection, progress)
        self._warn_of_unsaved()

    @property
    def n_held(self) -> int:
        return int(self.to_hold.sum())

    def commit(
        self, output: PathLike | None = None, escape: bool = True, overwrite: bool = False
    ) -> Entry | None:
        """Draw the release and record it, in one step. Return its entry, if it is yet to go out."""
        ledger = self.ledger
        if self.earlier is not None:
            return self.earlier if self.earlier.waiting else None
        if self.release is not None and output is not None:
            ledger.require_vacant(output, self.release.job.release_id, overwrite)
        entry = None if self.release is None else self._staged(self.release, output, escape)
        has_changed = (self.keys.among(self.to_hold) != self.was_held).any()
        if has_changed:
            ledger.stage_held(self.labels, self._held_rows() if self.n_held else None)
        if entry is not None:
            ledger.index.releases.append(entry)
        if has_changed or entry is not None:
            ledger.commit()
        self._require_budget()
        return entry

    def rehearse(self) -> Manifest | None:
        """The manifest of what `commit` would return, after all of its work but the writing."""
        if self.earlier is not None:
            return self.earlier.waiting
        self._require_budget()
        return None if self.release is None else self.release.rehearse()

    def _require_budget(self) -> None:
        if self.earlier is None and self._is_spent():
            whose = "persons" if self.options.person else "rows"
            raise BudgetError(
                f"the budget of {self.budget:g} is spent: "
                f"{counted(self.selection.left_out['over budget'], 'new row')} would take their "
                f"{whose} past it, and no bag can be made of the rest. Nothing was released. "
                f"Lower `epsilon`, or raise the budget: fastagg ledger {shown(self.ledger.folder)} "
                "--budget EPSILON."
            )

    def _is_spent(self) -> bool:
        selection = self.selection
        return "over budget" in selection.left_out and selection.n_kept < self.options.min_size

    def _choose(self) -> BoolArray:
        """Leave out what may not go, and return the rows to hold."""
        selection, options, keys = self.selection, self.options, self.keys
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
        if options.small_groups == "hold":
            to_hold |= selection.leave_out("held", selection.in_small_groups())
        elif options.small_groups == "drop" and selection.roles.groups:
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
            if NEW_LABEL not in self.options.allowed and not any({old, new} <= d for d in distinct):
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
        roles, reader = selection.roles, selection.reader
        batches = only(selection.executor.source, rows).batches()
        with collecting_notices():  # They are given when the rows go out.
            census = Census.total(Census.of(roles, reader, batch) for batch in batches)
            reader.require_readable(census.labels)
            census.features.encoder(roles.chosen, self.options.dates, roles.groups)

    def _totals(self, unit: str) -> FloatArray:
        """The ε of each key or person, if it is in tonight's release."""
        privacy, share = self.options.privacy, self.options.max_rows if unit == "key" else None
        return self.spent[unit] + _cost(None if privacy is None else privacy.epsilon, share)

    def _staged(self, release: SelectedRelease, output: PathLike | None, escape: bool) -> Entry:
        ledger, selection, name = self.ledger, self.selection, release.job.release_id
        tables = release.published()
        if output is not None:
            tables = _writable(tables, output)
        ledger.stage_rows(name, "release", tables)
        went, privacy = selection.kept.copy(), self.options.privacy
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
            max_rows=self.options.max_rows and int(self.options.max_rows),
            most_for_a_row=most["key"] if most["key"] < math.inf else None,
            most_for_a_person=most["person"] if most["person"] < math.inf else None,
            output=None if output is None else os.fspath(resolved(output)),
            escape=escape,
            waiting=release.manifest(),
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
            *selection.reader.names,
            *chain(*selection.names.values()),
        }
        source = only(selection.executor.source, self.to_hold)
        rows = source.whole([name for name in source.columns if name in needed]).table
        return rows.replace_schema_metadata(None)

    def _fingerprint(self, told: str, keys: WordArray) -> str:
        """The same for the same keys under the same options, whatever their order and labels."""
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
        options, index = self.options, self.ledger.index
        last = index.releases[-1].budget if index.releases else None
        self.asked_budget = last if options.budget is None else float(options.budget)
        budget = min(filter(None, [index.budget, self.asked_budget]), default=None)
        if budget is None or self.earlier is not None:
            return budget
        if options.privacy is None:
            raise InputError(
                f"this ledger has a budget of {budget:g}, and a release without noise is past any "
                "budget. Add `epsilon=`."
            )
        if options.budget is not None and options.budget > budget:
            warn(
                "budget-capped",
                f"the ledger's own budget of {budget:g} holds, and `budget` cannot raise it.",
            )
        for entry in index.releases:
            if options.person is not None and not same_name(entry.person or "", options.person):
                raise InputError(
                    f"the ledger's release of {entry.made} was not made by "
                    f"{quoted(options.person)}, so no person's total is known. Leave out `person` "
                    "to cap each row's."
                )
        if options.person is None and index.releases and all(e.person for e in index.releases):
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

    def finish_others(self) -> list[Entry]:
        """Write out what other nights committed before they were killed."""
        waiting = (each for each in self.ledger.index.releases if each.waiting and each.output)
        others = [each for each in waiting if each is not self.earlier]
        for entry in others:
            self.ledger.deliver(entry, entry.output or "", entry.escape)
        return others


def _cost(epsilon: float | None, shared_by: int | None = None) -> float:
    return math.inf if epsilon is None else epsilon / (shared_by or 1)


def _writable(tables: Iterator[pa.Table], output: PathLike) -> Iterator[pa.Table]:
    """The same tables, once it is known that the output's format takes their columns."""
    first = next(tables)
    with TemporaryDirectory(prefix="fastagg-") as folder:
        gaps = pa.table({each.name: pa.nulls(1, each.type) for each in first.schema})
        write_tables([gaps], Path(folder, "trial"), output)
    return chain([first], tables)
