"""What a release's options mean for one table: the part of each column, and each label's noise."""

from dataclasses import replace

import pyarrow as pa

from fastagg._columns import cells
from fastagg._columns.persons import may_name_persons
from fastagg._labels.calibration import noise_scale
from fastagg._labels.label import BAG, BAG_LABEL
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import for_each_row
from fastagg._utils.choices import REPEATED_PERSONS
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.names import find_column, find_columns, require_free
from fastagg._workflows.bag_columns import exposure_column
from fastagg._workflows.census import Roles
from fastagg._workflows.labels import LabelColumns
from fastagg._workflows.release.spec import ReleaseSpec


def labels_in(schema: pa.Schema, spec: ReleaseSpec) -> LabelColumns:
    """Only a label's type can make it boolean, since text is so by its values."""
    if not spec.protection.is_private:
        return LabelColumns.of(spec.labels, schema.names)
    booleans = [
        name
        for name in spec.labels.label
        if pa.types.is_boolean(schema.field(find_column(name, schema.names, "`label`")).type)
    ]
    guarantees, most = spec.guarantees(booleans), spec.protection.max_rows
    guarantees = guarantees if most is None else [for_each_row(each, most) for each in guarantees]
    noise_scale(guarantees[0], spec.bagging.min_size if spec.mode == "mir" else 1)  # It may refuse.
    is_on_rows = "y" in spec.traits.reads
    noises = [Noise(each, n_labels=len(guarantees), is_on_rows=is_on_rows) for each in guarantees]
    return LabelColumns.of(spec.labels, schema.names, noises)


def roles_in(sample: pa.Table, spec: ReleaseSpec, labels: list[str]) -> Roles:
    """The roles in a table that begins like `sample`, and has these columns of labels."""
    columns, asked, bagging = sample.column_names, spec.columns, spec.bagging
    fixed, person = (
        [] if name is None else [find_column(name, columns, role)]
        for name, role in ((bagging.bags_from, "`bags_from`"), (spec.protection.person, "`person`"))
    )
    groups = fixed or find_columns(bagging.within, columns, "`within`")
    for name in set(labels).intersection(groups):
        raise InputError(
            f"bags grouped by the label column {quoted(name)} would give every label "
            "away. Choose another column for `within=` or `bags_from=`."
        )
    keys = find_columns(spec.keys, columns, "`key`")
    chosen, ignored, dropped = (
        find_columns(getattr(asked, name), columns, f"`{name}`")
        for name in ("features", "ignore", "drop")
    )
    withheld = [*labels, *_unlisted(spec, columns, labels, dropped, chosen)]
    exposure = exposure_column(spec.exposure, columns, chosen, [*withheld, *dropped])
    unused = [*fixed, *filter(None, [exposure]), *(n for n in (*keys, *person) if n not in chosen)]
    roles = Roles.of(asked, sample, withheld, unused, groups, shuffled=not spec.keep_order)
    roles = replace(roles, exposure=exposure)
    if spec.publish is None:
        named = {*chosen, *ignored, exposure}
        roles = replace(roles, unnamed=[name for name in roles.carried if name not in named])
        roles = roles.without_ids([*keys, *cells.saved_indexes(sample.schema)])
    if spec.protection.is_private and not person and REPEATED_PERSONS not in spec.allowed:
        found = (each.name for each in sample.schema if may_name_persons(each))
        roles = replace(roles, may_be_persons=[name for name in found if name not in labels])
    require_free(roles.carried, (BAG, BAG_LABEL))
    return roles


def _unlisted(
    spec: ReleaseSpec, columns: list[str], labels: list[str], dropped: list[str], chosen: list[str]
) -> list[str]:
    """The columns that `publish` keeps back."""
    if spec.publish is None:
        return []
    allowed = find_columns(spec.publish, columns, "`publish`")
    for name in (name for name in (*labels, *dropped) if name in allowed):
        raise InputError(
            f"column {quoted(name)} is the label or dropped, so it cannot go out. "
            "Take it out of `publish=`."
        )
    for name in (name for name in chosen if name not in allowed and name not in labels):
        raise InputError(
            f"column {quoted(name)} is a feature, so it must go out. "
            "Add it to `publish=`, or take it out of `features=`."
        )
    return [name for name in columns if name not in allowed and name not in labels]
