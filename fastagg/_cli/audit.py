"""`fastagg audit`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from fastagg._cli.console import Result
from fastagg._cli.options import reads_text
from fastagg._files.options import ReadOptions


@reads_text
def audit(
    reading: ReadOptions,
    source: Annotated[str, Argument(metavar="RELEASE", help="With its manifest beside it.")],
    original: Annotated[
        str | None, Option(metavar="IN", help="The labelled input, to measure what is given away.")
    ] = None,
) -> Result:
    """Check a release against its manifest. Exit 1 on a violation."""
    from fastagg._files.manifest import MismatchError
    from fastagg._files.read import opened
    from fastagg._tables.audit import audit_file, original_options
    from fastagg._tables.memory import Budget
    from fastagg._tables.release.result import no_manifest, opened_release

    try:
        with opened_release(source, room=Budget.of(None).cache) as (released, manifest):
            if manifest is None:
                raise no_manifest(source)
            if original is None:
                result = audit_file(released, manifest, None)
            else:
                with opened(original, original_options(released, manifest, reading)) as labelled:
                    result = audit_file(released, manifest, labelled.whole())
    except MismatchError as error:
        print(f"Violation: {error}")
        return {"violations": [str(error)]}
    print(result)
    return asdict(result)
