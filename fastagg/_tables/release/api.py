"""`release_table`: a table in memory is one partition."""

from dataclasses import fields
from typing import Any

from fastagg._columns.frames import Batch, every, to_arrow
from fastagg._columns.published import rebuilt, without_levels
from fastagg._evaluation.disguise import sample_step
from fastagg._privacy.guarantee import Privacy
from fastagg._tables.labels import with_text_label
from fastagg._tables.options import Names, ReleaseOptions, as_names, privacy_from
from fastagg._tables.release.digest import warn_of_disguises
from fastagg._tables.release.job import Census, Job, prepare
from fastagg._tables.release.randomness import ROW, TRUTH
from fastagg._tables.release.result import TableRelease
from fastagg._utils.errors import InputError
from fastagg._utils.threads import using_threads
from fastagg._utils.types import Progress, Seed
from fastagg._utils.validation import as_choice


def release_table(
    table: Any,
    *,
    label: str,
    min_size: int,
    strategy: str = "whitened",
    mode: str = "llp",
    effort: str = "normal",
    rng: Seed = None,
    keep_order: bool = False,
    features: Names = None,
    ignore: Names = None,
    drop: Names = None,
    categorical: Names = None,
    dates: str | None = None,
    positive: Any = None,
    missing_labels: str | float = "error",
    within: Names = None,
    small_groups: str = "error",
    bags_from: str | None = None,
    privacy: Privacy | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> TableRelease:
    """Replace a table's label column by `bag` and `bag_label`, as `fastagg release` does.

    Parameters
    ----------
    table : a pandas or Polars DataFrame or an Arrow table. The same kind comes back.
    label : the label column. Text must have two values, or a `positive` one.
    min_size, strategy, effort, rng, threads, progress : as in `make_bags`, or "priorboost".
    mode, privacy : as in `release`. Any strategy can be private: the right route is taken.
    keep_order : keep the input's order. By default rows are shuffled, to hide a sort by label.
    features : the columns to use; by default all but ids. `ignore` carries columns unused, and
        `drop` removes them.
    categorical : numeric columns to treat as categories.
    dates : "dmy" or "mdy", for text such as 01/02/2024.
    positive : the label value that counts as 1; all others count as 0.
    missing_labels : "error", "drop", or a number to put in their place.
    within : columns whose groups no bag may mix.
    small_groups : "error", "drop" or "pool", for groups below `min_size`.
    bags_from : a column that fixes the bags.
    **flags : `seed`, `epsilon`, `bounds` and `delta`, as on the command line, in place of `rng`
        and `privacy`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"age": [20, 61, 22, 60], "spend": [1.0, 7.0, 3.0, 9.0]})
    >>> released = release_table(table, label="spend", min_size=2, keep_order=True)
    >>> released.table["bag_label"].to_pylist()
    [2.0, 8.0, 2.0, 8.0]
    """
    table, dropped = without_levels(table, as_names(drop))
    options = release_options(
        label=label,
        min_size=min_size,
        strategy=strategy,
        mode=mode,
        effort=effort,
        rng=rng,
        keep_order=keep_order,
        features=features,
        ignore=ignore,
        drop=dropped,
        categorical=categorical,
        dates=dates,
        positive=positive,
        missing_labels=missing_labels,
        within=within,
        small_groups=small_groups,
        bags_from=bags_from,
        privacy=privacy,
        threads=threads,
        **flags,
    )
    batch = Batch(to_arrow(table if options.privacy is None else with_text_label(table, label)))
    roles, reader = prepare(options, batch.table)
    with using_threads(threads):
        job = Job.of(options, roles, reader, [Census.of(batch, roles, reader)])
        marked = job.marked(batch, list(job.encoder.kinds))
        bagged = job.bag(marked, 0, progress=progress)
        rows = marked[ROW].to_numpy()[bagged.rows]
        result = rebuilt(table, rows, roles.carried, bagged.columns, not keep_order)
        step = sample_step(len(rows), len(roles.carried))
        warn_of_disguises(every(step, result), marked[TRUTH].to_numpy()[bagged.rows[::step]])
    return TableRelease(result, job.manifest(bagged.n_bags))


def release_options(
    *,
    seed: int | None = None,
    epsilon: float | None = None,
    bounds: tuple[float, float] | None = None,
    delta: float | None = None,
    **options: Any,
) -> ReleaseOptions:
    """Options from keywords, with the command line's spellings of `rng` and `privacy`."""
    privacy = privacy_from(epsilon, bounds, delta, options.get("positive"))
    for name, flag, value in ("rng", "seed", seed), ("privacy", "epsilon", privacy):
        if value is not None and options.get(name) is not None:
            raise InputError(f"{name} and {flag} set the same thing. Pass one of them.")
        options[name] = options.get(name) if value is None else value
    for name in options:
        as_choice(name, "option", [each.name for each in fields(ReleaseOptions)])
    return ReleaseOptions(**options)
