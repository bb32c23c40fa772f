"""`fastagg ledger`, and the part of `fastagg release` that keeps one."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fastagg._cli.console import Result, say
from fastagg._cli.labels import suggest_less_noise
from fastagg._cli.options import Overwrite
from fastagg._utils.errors import InputError, counted, printable

if TYPE_CHECKING:
    from fastagg._workflows.release.night import Night


def ledger(
    folder: Annotated[str, Argument(metavar="DIR", help="As given to release --ledger.")],
    save: Annotated[
        str | None, Option(metavar="OUT", help="Write the oldest release that is not saved yet.")
    ] = None,
    create: Annotated[bool, Option("--create", help="Make a new ledger there.")] = False,
    budget: Annotated[
        float | None, Option(metavar="EPSILON", help="Set the cap on a person's or a row's total.")
    ] = None,
    overwrite: Overwrite = False,
) -> Result:
    """Make a ledger, or show its releases, the rows that it holds and the epsilon spent."""
    from fastagg._io.ledger.index import statement, statement_text
    from fastagg._io.ledger.store import Ledger
    from fastagg._io.write import kind_of
    from fastagg._workflows.ledger import create_ledger
    from fastagg._workflows.release.recurring import as_budget

    if create:
        create_ledger(folder, budget)
    with Ledger.locked(folder, is_rehearsal=save is None and budget is None) as found:
        if budget is not None and not create:
            found.set_budget(as_budget(budget))
        if save is not None:
            kind_of(save)
            if not (waiting := [each for each in found.index.releases if each.waiting]):
                raise InputError("every release of this ledger is saved. Leave out `save`.")
            found.deliver(waiting[0], save, waiting[0].escape, overwrite)
    print(statement_text(found.index))
    return statement(found.index)


def released_night(night: "Night", output: str, escape: bool, overwrite: bool) -> Result:
    from fastagg._utils.storage import shown
    from fastagg._workflows.release.result import summary

    finished = night.finish_others()
    for each in finished:
        say(f"Finished an interrupted release: wrote {printable(each.output or '')}.")
    entry = night.commit(output, escape, overwrite)
    facts = counts(night) | {"finished": [each.output for each in finished]}
    if entry is None:
        return nothing_new(night) | {"ledger": facts}
    manifest = night.ledger.deliver(entry, output, escape, overwrite)
    print(f"Wrote {shown(output)}: {summary(manifest)}.")
    suggest_less_noise(manifest)
    audit = night.release and night.release.audit
    say(audit.digest() if audit else "That is the release which an interrupted run had drawn.")
    return {
        "output": output,
        "manifest": manifest,
        "audit": audit and asdict(audit),
        "ledger": facts,
    }


def nothing_new(night: "Night") -> Result:
    facts = counts(night)
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in facts["left_out"].items())
    told = f" Left out: {reasons}." if reasons else ""
    if (earlier := night.earlier) is not None:
        where = "waits in the ledger" if earlier.waiting else f"went to {earlier.output}"
        told += f" This night's release {printable(where)}."
    if night.n_held:
        told += f" The ledger holds {counted(night.n_held, 'row')}."
    print(f"Nothing new to release, so no file is written.{told}")
    return {"output": None, "manifest": None, "audit": None, "ledger": facts}


def counts(night: "Night") -> Result:
    return {"left_out": night.selection.left_out, "rows_held": night.n_held}
