"""The options of each workflow on tables, but for those of a release."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass
from typing import Any

from fastagg._evaluation.compare.spec import Comparing, SavingComparison
from fastagg._io.reading import READING, Reading, ReadPlan
from fastagg._utils.choices import (
    DATE_ORDERS,
    EFFORTS,
    GIVEN,
    LEARNERS,
    LOSSES,
    MODES,
    OWN,
    RELEASE_STRATEGIES,
    SMALL_GROUPS,
    STRATEGIES,
    WEIGHTS,
    traits,
)
from fastagg._utils.errors import InputError
from fastagg._utils.names import find_column
from fastagg._utils.options import (
    ALPHA,
    COLUMN,
    COLUMNS,
    COUNT,
    FAMILY,
    NUMBER,
    PATH,
    SWITCH,
    UNSEEDED,
    Kind,
    Running,
    Saving,
    choice,
    group,
    keeping,
    option,
    typed_value,
)
from fastagg._utils.stores import PathLike
from fastagg._utils.validation import as_choice, as_real

DATES = choice(DATE_ORDERS, "date order"), "How to read a date such as 01/02/2024."
SCHEDULER = Kind("str", "ADDRESS"), "Run on the Dask cluster at this address, on Parquet files."
ONE_LABEL = COLUMN._replace(repeats="refused")
BAG_LABEL_HELP = (
    "Which of a release's several labels. For a table made elsewhere, the column with each row's "
    "bag label."
)


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Which part each column plays."""

    features: tuple[str, ...] = option(
        COLUMNS,
        "Use only these columns. By default all but ids, or in a fit those that "
        "the manifest names.",
        default=(),
    )
    ignore: tuple[str, ...] = option(COLUMNS, "Carry these columns without using them.", ())
    drop: tuple[str, ...] = option(COLUMNS, "Remove these columns.", ())
    categorical: tuple[str, ...] = option(COLUMNS, "Treat these columns as categories.", ())
    dates: str | None = option(*DATES)

    def read_plan(
        self,
        reading: Reading,
        codes: tuple[str, ...] = (),
        unused: tuple[str, ...] = (),
        withheld: tuple[str, ...] = (),
    ) -> ReadPlan:
        """Plan a table's first read. More columns may be `codes`, `unused` or `withheld`."""
        return ReadPlan.of(
            reading,
            text=tuple(map(str, (*self.categorical, *codes))),
            unused=tuple(map(str, (*self.ignore, *self.drop, *unused))),
            withheld=tuple(map(str, (*self.drop, *withheld))),
        )


def _by_label(described: str, metavar: str) -> Kind:
    def check(value: Any, _: str) -> Any:
        return list(value) if isinstance(value, Iterator) else value

    return Kind(described, f"[COL=]{metavar}", check=check, repeats="by label")


@dataclass(frozen=True, kw_only=True)
class Labels:
    """Which columns are labels, and how to read them."""

    label: tuple[str, ...] = option(
        COLUMNS._replace(metavar="COL"),
        "The label column. A release may have several, which share the bags and ε. Then "
        "`positive`, "
        "`classes`, `missing_labels` and `bounds` are each one for all, or given by label.",
        MISSING,
    )
    positive: Any = option(
        _by_label("object or list", "VALUE"),
        "The label value that counts as 1, or several. All others count as 0. Case, outer spaces "
        "and a final full stop do not matter.",
    )
    classes: Any = option(
        _by_label('list or "auto"', "A,B,C|auto"),
        'The label\'s classes. "auto" takes those in the column, as text of more than two values '
        "does unasked. Under privacy they must be listed.",
    )
    missing_labels: Any = option(
        _by_label('{"error", "drop"} or float', "error|drop|VALUE"),
        "What to do with rows that have no label, or the value to give them.",
        "error",
    )

    def __post_init__(self) -> None:
        if not self.label:
            raise InputError("`label` names no column. Give one.")

    def require_one(self, job: str) -> None:
        if len(self.label) > 1:
            raise InputError(f"{job} is of one `label`. Name one, and `drop=` the others.")

    def of_each(self, value: Any, name: str, default: Any = None) -> list[Any]:
        """An option's value for each label, from one for all or a mapping by their names."""
        if not isinstance(value, Mapping):
            return [value] * len(self.label)
        names = [str(label) for label in self.label]
        given = {find_column(key, names, f"`{name}` among the labels"): value[key] for key in value}
        return [given.get(each, default) for each in names]

    def having(self, name: str) -> tuple[str, ...]:
        """The labels that were given "positive" or "classes"."""
        values = self.of_each(getattr(self, name), name)
        return tuple(each for each, its in zip(self.label, values, strict=True) if its is not None)


def _as_strategy(strategy: Any, name: str) -> Any:
    return strategy if callable(strategy) else as_choice(strategy, name, RELEASE_STRATEGIES)


@dataclass(frozen=True, kw_only=True)
class Bagging:
    """How bags are made."""

    min_size: int = option(COUNT._replace(metavar="K"), "", MISSING, ["-k", "--min-size"])
    strategy: str | Callable[..., Any] = option(
        Kind("str or callable", "NAME", check=_as_strategy),
        f"How the bags are made: {', '.join(RELEASE_STRATEGIES)}. In Python it may be a function, "
        "as for `make_bags`.",
        "whitened",
    )
    effort: str = option(choice(EFFORTS), default="normal")
    label_weight: float | None = option(
        Kind("float", "W", float, keeping(lambda weight, name: as_real(weight, name, least=0.0))),
        'For the "joint" strategy: how much the labels count beside the features. By default 8.',
    )
    within: tuple[str, ...] = option(COLUMNS, "No bag mixes the groups of these columns.", ())
    small_groups: str = option(
        choice(SMALL_GROUPS, "way with small groups"),
        'What to do with groups below `min_size`. "hold" keeps them in the `ledger` for later.',
        "error",
    )
    bags_from: str | None = option(COLUMN, "A column whose values are the bags.")

    def __post_init__(self) -> None:
        if self.bags_from is not None and (self.within or self.strategy != "whitened"):
            raise InputError("`bags_from=` fixes the bags. Leave out `within=` and `strategy=`.")
        if self.label_weight is not None and "label_weight" not in traits(self.strategy).options:
            raise InputError("`label_weight` is only for `strategy=joint`. Leave it out.")

    @property
    def name(self) -> str:
        """The strategy's: "own" for a user's function, and "given" if a column fixes the bags."""
        if self.bags_from is not None:
            return GIVEN
        return OWN if callable(self.strategy) else self.strategy


def _named_value(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, typed_value(value)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """Which model is fitted, and by which loss."""

    loss: str = option(choice(("auto", *LOSSES)), default="auto")
    family: str | None = option(
        FAMILY, 'By default "binomial" for a label of 0 and 1, and otherwise "gaussian".'
    )
    power: float | None = option(NUMBER)
    exposure: str | None = option(
        COLUMN,
        "For counts or amounts, the column of each row's time at risk. By default the manifest's.",
    )
    alpha: float | str | None = option(ALPHA)
    intercept: bool = option(SWITCH, default=True)
    weights: str = option(choice(WEIGHTS), default="auto")
    learner: str = option(choice(LEARNERS), default="linear")
    params: Mapping[str, Any] | None = option(
        Kind("dict", "NAME=VALUE", _named_value, repeats="mapping"), flags=["--param"]
    )


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What a user says about a table of totals."""

    totals: Any = option(
        Kind("DataFrame or path-like", "FILE"),
        "A line for each group, made elsewhere. The table fitted then holds rows with no labels.",
    )
    on: tuple[str, ...] = option(COLUMNS, "The columns that name a group, in both tables.", ())
    total: tuple[str, ...] = option(
        COLUMNS, "The column with each group's total, or one column for each class.", ()
    )
    count: str | None = option(
        COLUMN, "The column with each group's true size. By default that is its number of rows."
    )
    total_is: str = option(
        choice(("auto", "sum", "mean", "share", "percent")),
        'What `total` holds. A notice says how "auto" read it.',
        "auto",
    )

    def __post_init__(self) -> None:
        if self.totals is not None and not (self.on and self.total):
            raise InputError(
                "`totals` needs the columns that name a group and the column of totals. "
                "Name them with `on=` and `total=`."
            )
        is_described = self.on or self.total or self.count is not None or self.total_is != "auto"
        if self.totals is None and is_described:
            raise InputError(
                "`on`, `total`, `count` and `total_is` describe a table of totals. "
                "Give it with `totals=`, or leave them out."
            )


@dataclass(frozen=True, kw_only=True)
class FitSpec:
    fitting: Fitting = group()
    bag: str | None = option(COLUMN, "For a table made elsewhere, its column of bag ids.")
    label: str | None = option(ONE_LABEL, BAG_LABEL_HELP)
    mode: str | None = option(choice(MODES), "For a table made elsewhere, what its bag labels are.")
    totals: Totals = group()
    columns: Columns = group()
    saving: Saving = group()
    running: Running = group()
    reading: Reading = group()


@dataclass(frozen=True, kw_only=True)
class DaskFitSpec(FitSpec):
    scheduler: str | None = option(*SCHEDULER)
    running: Running = group(without=["memory_limit"])
    reading: Reading = group(without=READING)


@dataclass(frozen=True, kw_only=True)
class PredictSpec:
    column: str = option(Kind("str", "NAME"), "What to call the new column.", "prediction")
    exposure: str | float | None = option(
        Kind("str or float", "COL|NUMBER"),
        "For a model fitted with one: a column, or one number for all rows, of which 1 gives "
        "rates. By default the model's own column.",
    )
    dates: str | None = option(*DATES)
    saving: Saving = group()
    running: Running = group(without=UNSEEDED)
    reading: Reading = group()


@dataclass(frozen=True, kw_only=True)
class ScoreSpec:
    bag: str | None = option(COLUMN, "For a table made elsewhere, its column of bag ids.")
    label: str | None = option(ONE_LABEL, BAG_LABEL_HELP)
    exposure: str | None = option(
        COLUMN, "For a model fitted with one, its column. By default the manifest's or the model's."
    )
    running: Running = group(without=UNSEEDED)
    reading: Reading = group()


@dataclass(frozen=True, kw_only=True)
class PickSpec:
    bagging: Bagging = group(without=["label_weight", "small_groups", "bags_from"])
    id: str | None = option(
        COLUMN, "A column with a different value in each row. Without it a row_id is added."
    )
    plan: PathLike | None = option(
        PATH, "Where to save the plan, as Parquet. The rows to label then go to `output`."
    )
    columns: Columns = group()
    saving: Saving = group()
    running: Running = group(without=["memory_limit"])
    reading: Reading = group()

    def __post_init__(self) -> None:
        blind = [name for name, each in STRATEGIES.items() if not each.sees_labels]
        if self.bagging.name != OWN or traits(self.bagging.strategy).sees_labels:
            as_choice(self.bagging.name, "strategy for unlabelled rows", blind)
        if (self.plan is None) != (self.saving.output is None):
            raise InputError(
                "questions are of no use without their plan. Give `output` and `plan`."
            )


@dataclass(frozen=True, kw_only=True)
class JoinSpec:
    labels: Labels = group(without=["missing_labels"])
    saving: Saving = group()
    running: Running = group(without=[*UNSEEDED, "memory_limit"])
    reading: Reading = group()

    def __post_init__(self) -> None:
        self.labels.require_one("a join")


@dataclass(frozen=True, kw_only=True)
class TableCompareSpec:
    labels: Labels = group()
    comparing: Comparing = group(without=["classes"])
    columns: Columns = group()
    saving: SavingComparison = group()
    running: Running = group(without=["memory_limit"])
    reading: Reading = group()

    def __post_init__(self) -> None:
        self.labels.require_one("a comparison")


@dataclass(frozen=True, kw_only=True)
class SampleSpec:
    saving: Saving = group()
    running: Running = group(without=[*UNSEEDED, "memory_limit", "threads"])
