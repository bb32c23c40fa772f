"""The commands of whoever has the labels: release, audit, ledger, pick and join."""

from dataclasses import asdict
from typing import Any

from click import Argument, Option

import fastagg as fa
from fastagg._cli.command import Command
from fastagg._cli.console import Result, progress_bar, say
from fastagg._cli.flags import OVERWRITE_FLAG, SCHEDULER_FLAG, for_spec
from fastagg._utils.errors import counted, listed, printable
from fastagg._workflows.audit.spec import AuditSpec
from fastagg._workflows.release.spec import DaskSpec, ReleaseSpec
from fastagg._workflows.specs import JoinSpec, PickSpec


def release(table: str, scheduler: str | None, **given: Any) -> Result:
    """Group a table's rows into bags, and replace their labels by one label for each bag.

    IN is CSV, Parquet or Arrow; a folder or a glob of those; or - for standard input.
    """
    released: Any
    if scheduler is None:
        with progress_bar("Bagging") as progress:
            released = fa.release_table(table, progress=progress, **given)
    else:
        import fastagg.dask

        released = fastagg.dask.release(table, scheduler=scheduler, **for_spec(DaskSpec, given))
    output, manifest, night = printable(given["output"]), released.manifest, None
    result: Result = {"output": None, "manifest": None, "audit": None}
    if scheduler is None and (night := released.night) is not None:
        result["ledger"] = asdict(night)
        for path in night.finished:
            say(f"Finished an interrupted release: wrote {printable(path)}.")
    if night is not None and not manifest["n_rows"]:
        print(_nothing_new(night))
        return result
    print(f"{'Would write' if given.get('dry_run') else 'Wrote'} {output}: {released.summary()}.")
    _suggest_less_noise(manifest)
    audit = released.audit
    result["audit"] = audit and asdict(audit)
    if given.get("dry_run"):
        lists = manifest["columns"], manifest["features"], released.withheld
        for title, names in zip(("Published", "Features", "Withheld"), lists, strict=True):
            print(f"{title}: {listed(names, len(names)) or 'none'}.")
        return result | {"manifest": manifest | {"release_id": None}, "withheld": released.withheld}
    say(audit.digest() if audit else "That is the release which an interrupted run had drawn.")
    return result | {"output": given["output"], "manifest": manifest}


def _nothing_new(night: Any) -> str:
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in night.left_out.items())
    told = f" Left out: {reasons}." if reasons else ""
    told += f" This night's release {printable(night.earlier)}." if night.earlier else ""
    told += f" The ledger holds {counted(night.rows_held, 'row')}." if night.rows_held else ""
    return f"Nothing new to release, so no file is written.{told}"


def _suggest_less_noise(manifest: Result) -> None:
    """The hint depends only on the options. It is not a notice, so `--strict` lets it pass."""
    for label in manifest.get("labels") or [manifest["label"]]:
        privacy = label.get("privacy") or manifest["privacy"]
        if (
            privacy
            and list(privacy["bounds"]) == [0, 1]
            and not privacy.get("binary")
            and label["kind"] == "number"
        ):
            owner = printable(f"{label['name']}=") if manifest.get("labels") else ""
            print(f"If the labels are only 0 or 1, --positive {owner}1 gives less noise.")


def audit(released: str, original: str | None, **given: Any) -> Result:
    """Check a release against its manifest, and count exposed labels. Exit 1 on a violation."""
    result = fa.audit_table(released, original, **given)
    print(result)
    if "output" in given:
        say(f"Wrote {printable(given['output'])}.")
    return result.to_dict() | {"output": given.get("output")}


def ledger(
    folder: str, create: bool, budget: float | None, save: str | None, overwrite: bool
) -> Result:
    """Make a ledger, or show its releases, the rows that it holds and the epsilon spent."""
    found = fa.create_ledger(folder, budget) if create else fa.Ledger(folder)
    if budget is not None and not create:
        found.set_budget(budget)
    if save is not None:
        found.save(save, overwrite=overwrite)
    print(found)
    return found.statement()


def pick(table: str, **given: Any) -> Result:
    """Bag unlabelled rows, and draw one row a bag to be labelled."""
    with progress_bar("Bagging") as progress:
        plan = fa.pick(table, progress=progress, **given)
    n_rows, n_asked = len(plan.table), len(plan.ask)
    print(f"Wrote {printable(given['output'])}: {n_asked:,} of {n_rows:,} rows to label.")
    return {"output": given["output"], "plan": given["plan"], "n_rows": n_rows, "n_asked": n_asked}


def join(plan: str, answers: str, **given: Any) -> Result:
    """Check the answers to a pick, and write an MIR release of the answered bags."""
    released, output = fa.join(plan, answers, **given), given["output"]
    unanswered = released.manifest["unanswered_bags"]
    print(f"Wrote {printable(output)}: {released.summary()}. Unanswered bags: {unanswered:,}.")
    return {"output": output, "manifest": released.manifest}


_INPUT = Argument(["table"], metavar="IN")
COMMANDS = [
    Command(release, [_INPUT, SCHEDULER_FLAG], ReleaseSpec, required=["output"]),
    Command(
        audit,
        [
            Argument(["released"], metavar="RELEASE"),
            Option(
                ["--original"],
                metavar="IN",
                help="The labelled input, to measure what is given away.",
            ),
        ],
        AuditSpec,
    ),
    Command(
        ledger,
        [
            Argument(["folder"], metavar="DIR"),
            Option(["--create"], is_flag=True, help="Make a new ledger there."),
            Option(
                ["--budget"],
                type=float,
                metavar="EPSILON",
                help="Set the cap on a person's or a row's total.",
            ),
            Option(
                ["--save"], metavar="OUT", help="Write the oldest release that is not saved yet."
            ),
            OVERWRITE_FLAG,
        ],
    ),
    Command(pick, [_INPUT], PickSpec, required=["output", "plan"]),
    Command(join, [Argument(["plan"]), Argument(["answers"])], JoinSpec, required=["output"]),
]
