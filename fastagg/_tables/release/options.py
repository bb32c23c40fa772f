"""An owner's choices for a release."""

from dataclasses import dataclass, replace

import pyarrow as pa

from fastagg._bags import GIVEN
from fastagg._columns.frames import find_column, find_columns
from fastagg._labels import BAG, BAG_LABEL
from fastagg._privacy.calibration import noise_scale
from fastagg._privacy.guarantee import Privacy, as_privacy
from fastagg._tables.census import Roles
from fastagg._tables.exposure import exposure_column
from fastagg._tables.labels import LabelReader
from fastagg._tables.options import BagOptions, LabelOptions, Names, as_names, require_free
from fastagg._tables.release.recurring import RecurringOptions
from fastagg._utils.choices import MODES, RELEASE_STRATEGIES, SMALL_GROUPS, traits
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.validation import as_choice, as_real


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(RecurringOptions, BagOptions, LabelOptions):
    """
    Parameters
    ----------
    label : str
        The label column. Text must have two values, or a `positive` one.
    exposure : str, optional
        For counts, the column of each row's time at risk. It goes out, and is no feature.
    strategy : str
        As in `make_bags`, or "priorboost". Any can be private: the right route is taken.
    label_weight : float, optional
        For the "joint" strategy, as in `make_bags`.
    keep_order : bool
        Keep the input's order. By default rows are shuffled, to hide a sort by label.
    small_groups : {"error", "drop", "pool", "hold"}
        What to do with groups below `min_size`. "hold" keeps them in the `ledger` for later.
    bags_from : str, optional
        A column that fixes the bags.
    publish : str or list of str, optional
        The only columns that may go out, so that one which is new upstream does not.
    """

    mode: str = "llp"
    exposure: str | None = None
    label_weight: float | None = None
    keep_order: bool = False
    small_groups: str = "error"
    bags_from: str | None = None
    publish: Names = None
    privacy: Privacy | None = None
    epsilon: float | None = None
    bounds: tuple[float, float] | None = None
    delta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.publish is not None:
            self.__dict__["publish"] = as_names(self.publish)
        as_choice(self.strategy, "strategy", RELEASE_STRATEGIES)
        as_choice(self.mode, "mode", MODES)
        as_choice(self.small_groups, "way with small groups", SMALL_GROUPS)
        if self.bags_from is not None and (self.within or self.strategy != "whitened"):
            raise InputError("`bags_from=` fixes the bags. Leave out `within=` and `strategy=`.")
        if self.label_weight is not None:
            as_real(self.label_weight, "label_weight", least=0.0)
            if "label_weight" not in traits(self.strategy).options:
                raise InputError("`label_weight` is only for `strategy=joint`. Leave it out.")
        if self.epsilon is not None:
            bounds = (0, 1) if self.bounds is None and self.positive is not None else self.bounds
            self._resolve("privacy", "epsilon", Privacy(self.epsilon, bounds, self.delta or 0.0))
            self.__dict__.update(bounds=None, delta=None)
        elif self.bounds is not None or self.delta:
            raise InputError(
                "`bounds=` and `delta=` do nothing without `epsilon=`. Add it, or leave them out."
            )
        if self.privacy is not None:
            noise_scale(as_privacy(self.privacy), self.min_size if self.mode == "mir" else 1)
            if self._labels_are(self.privacy.bounds):
                self.__dict__["privacy"] = replace(self.privacy, binary=True)
        self._check_recurring(self.privacy, self.small_groups == "hold")

    def _labels_are(self, bounds: tuple[float, float]) -> bool:
        """Whether these options alone make each label one of the bounds."""
        try:
            filled = float(self.missing_labels)
        except (TypeError, ValueError):
            filled = 0.0
        return self.positive is not None and bounds == (0, 1) and not 0 < filled < 1

    @property
    def bagging(self) -> str:
        """The strategy, or "given" if a column fixes the bags."""
        return self.strategy if self.bags_from is None else GIVEN

    def on(self, sample: pa.Table) -> tuple[Roles, LabelReader]:
        """The columns' roles, and the reader of the label, in a table that begins like `sample`."""
        columns = sample.column_names
        reader = LabelReader.of(
            self.label, columns, self.positive, self.missing_labels, self.privacy is not None
        )
        fixed = (
            [] if self.bags_from is None else [find_column(self.bags_from, columns, "`bags_from`")]
        )
        groups = fixed or find_columns(self.within, columns, "`within`")
        if reader.name in groups:
            raise InputError(
                f"bags grouped by the label column {quoted(reader.name)} would give every label "
                "away. Choose another column for `within=` or `bags_from=`."
            )
        withheld = [reader.name, *self._unlisted(columns, [reader.name])]
        dropped = find_columns(self.drop, columns, "`drop`")
        exposure = exposure_column(self.exposure, columns, self.features, [*withheld, *dropped])
        unused = fixed if exposure is None else [*fixed, exposure]
        roles = self.roles(sample, withheld, unused, groups, not self.keep_order)
        require_free(roles.carried, (BAG, BAG_LABEL))
        return replace(roles, exposure=exposure), reader

    def _unlisted(self, columns: list[str], labels: list[str]) -> list[str]:
        """The columns that `publish` keeps back."""
        if self.publish is None:
            return []
        allowed = find_columns(self.publish, columns, "`publish`")
        for name in [*labels, *find_columns(self.drop, columns, "`drop`")]:
            if name in allowed:
                raise InputError(
                    f"column {quoted(name)} is the label or dropped, so it cannot go out. "
                    "Take it out of `publish=`."
                )
        for name in find_columns(self.features, columns, "`features`"):
            if name not in allowed and name not in labels:
                raise InputError(
                    f"column {quoted(name)} is a feature, so it must go out. "
                    "Add it to `publish=`, or take it out of `features=`."
                )
        return [name for name in columns if name not in allowed and name not in labels]
