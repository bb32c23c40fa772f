"""`fastagg audit`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from fastagg._cli.console import Result
from fastagg._cli.options import reads_text
from fastagg._io.reading import ReadOptions


@reads_text
def audit(
    reading: ReadOptions,
    source: Annotated[str, Argument(metavar="RELEASE", help="With its manifest beside it.")],
    original: Annotated[
        str | None, Option(metavar="IN", help="The labelled input, to measure what is given away.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL", help="Give the worst case for its subgroups.")
    ] = None,
    previous: Annotated[
        list[str] | None,
        Option(metavar="RELEASE", help="Another that the receiver has, or a glob."),
    ] = None,
    key: Annotated[
        list[str] | None, Option(metavar="COL", help="Recognises a row in those. By default all.")
    ] = None,
) -> Result:
    """Check a release against its manifest, and count exposed labels. Exit 1 on a violation."""
    from fastagg._io.read import opened
    from fastagg._utils.errors import MismatchError
    from fastagg._utils.storage import shown
    from fastagg._workflows.audit.api import AuditOptions, audit_file, original_options
    from fastagg._workflows.executors.memory import Memory
    from fastagg._workflows.release.result import no_manifest, opened_release

    options = AuditOptions(by=by, previous=previous, key=key)
    try:
        with opened_release(source, room=Memory.of(None).cache) as (released, manifest):
            if manifest is None:
                raise no_manifest(source)
            if original is None:
                result = audit_file(released, manifest, None, options, shown(source))
            else:
                with opened(original, original_options(released, manifest, reading)) as labelled:
                    result = audit_file(
                        released, manifest, labelled.whole(), options, shown(source)
                    )
    except MismatchError as error:
        print(f"Violation: {error}")
        return {"violations": [str(error)]}
    print(result)
    return asdict(result)
