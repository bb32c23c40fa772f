"""The steps of a fit to totals: a tally of the rows' groups, a join, and then as for a release."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastagg._columns.encoder import Encoder
from fastagg._columns.frames import Batch
from fastagg._models.censoring import Intervals, settle
from fastagg._models.exposure import implied_family
from fastagg._models.families import MULTINOMIAL
from fastagg._models.predictor import Predictor
from fastagg._models.problem import Provenance, Settings
from fastagg._utils.errors import (
    InputError,
    Message,
    collecting_notices,
    listed,
    reissue,
    warn,
)
from fastagg._utils.names import find_columns
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._workflows.bag_columns import exposure_column
from fastagg._workflows.census import Census, Roles
from fastagg._workflows.executors.local import Executor
from fastagg._workflows.fit.pipeline import fit_rows, settings_of
from fastagg._workflows.labels import LabelColumns, LabelReader
from fastagg._workflows.model import Model
from fastagg._workflows.predict import TablePredictor
from fastagg._workflows.specs import Columns, FitSpec
from fastagg._workflows.totals.figures import opened_totals
from fastagg._workflows.totals.groups import Groups, labelled_groups
from fastagg._workflows.totals.join import GROUP, GroupLabels, Join, JoinedExecutor
from fastagg._workflows.totals.matching import Key, RowGroups

_MOST_FITS = {"linear": 30, "trees": 3}
_OTHERS_GROUPS = (
    "these groups were chosen by others, so the model can mislead about individuals: whatever sets "
    "them apart and is no feature is put down to the features. Check it on some true labels."
)


def fit_totals(executor: Executor, is_release: bool, spec: FitSpec, is_only_file: bool) -> Model:
    if is_release or spec.bag or spec.label or spec.mode == "mir":
        raise InputError(
            "`totals` gives the rows their bags and labels, so they cannot have others. Pass plain "
            "rows, not a release, and leave out `bag=`, `label=` and `mode=`."
        )
    names = executor.head().column_names
    on = find_columns(spec.totals.on, names, "`on`, in the rows")
    exposure = exposure_column(spec.fitting.exposure, names, spec.columns.features, ())
    family = implied_family(spec.fitting.family, exposure is not None)
    with opened_totals(spec.totals.totals, spec.reading, is_only_file) as (lines, reading):
        rows = RowGroups.of(executor.map(partial(RowGroups.tally, on)))
        groups = labelled_groups(rows, lines, reading, spec.totals, family, spec.columns.dates)
    joined = JoinedExecutor(executor, Join(on, rows.joined.take(groups.places)))
    roles = _roles(
        executor, spec.columns, on, [rows.keys[each] for each in groups.places], exposure
    )
    census = Census.total(
        joined.map(partial(Census.of, roles, LabelColumns((LabelReader(GROUP),))))
    )
    encoder = census.features.encoder(roles.chosen, spec.columns.dates).required()
    model = _Fitter(joined, census, encoder, groups, spec, exposure).fit()
    cautions = (*model.cautions, Message(_OTHERS_GROUPS, "others-groups"))
    return Model._of(replace(model, cautions=cautions), _encoder=encoder)


def _roles(
    executor: Executor, asked: Columns, on: list[str], keys: list[Key], exposure: str | None
) -> Roles:
    """Leave out keys that nearly identify a group: they fit its total but say nothing of rows."""
    head = executor.head()
    columns = zip(on, zip(*keys, strict=True), strict=True)
    ids = [name for name, values in columns if len(set(values)) > len(keys) / 2]
    barred = *asked.ignore, *asked.drop
    if asked.features:
        ids = []
    elif ids := [name for name in ids if name not in barred]:
        warn(
            "unused-key",
            f"no feature is made of {listed(ids)}, which names the groups. "
            "`features=` overrides this.",
        )
    unused = ids if exposure is None else [*ids, exposure]
    roles = Roles.of(asked, head, unused=unused, shuffled=False)
    return Roles([*roles.candidates, GROUP], roles.candidates, roles.chosen, [], exposure)


class _Fitter:
    """Keeps the last of its fits, and what that had to say."""

    model: Predictor

    def __init__(
        self,
        joined: Executor,
        census: Census,
        encoder: Encoder,
        groups: Groups,
        spec: FitSpec,
        exposure: str | None,
    ) -> None:
        self.joined, self.census, self.encoder = joined, census, encoder
        self.running, self.exposure = spec.running, exposure
        self.provenance = Provenance("llp", classes=tuple(groups.classes) or None)
        family = "gaussian" if groups.totals.family == MULTINOMIAL else groups.totals.family
        self.settings: Settings = settings_of(spec.fitting, family)
        self.totals: Intervals = groups.totals._replace(power=self.settings.distribution.power)
        if self.settings.weights == "auto":
            self.settings = replace(self.settings, weights="size")
        self.cautions: list[str] = []

    def fit(self) -> Predictor:
        self._fit(self.totals.labels(self.totals.start()))
        if self.totals.is_open.any():
            self._fit_to_intervals()
        for notice in self.notices:
            reissue(notice)
        cautions = (*self.model.cautions, *self.cautions)
        return replace(self.model, cautions=cautions)

    def _fit_to_intervals(self) -> None:
        learner = self.settings.learner
        self.settings = replace(self.settings, alpha=self.model.alpha)
        self.cautions += [
            each for each in self.model.cautions if Message(each).code == "penalty-chosen"
        ]
        self.running = replace(self.running, progress=None)
        is_settled = settle(self.totals, self._means, self._fit, _MOST_FITS[learner])
        if not is_settled and learner == "linear":
            self.cautions.append(
                Message(
                    "the totals that are intervals did not settle, so they may say too little. "
                    "Raise `alpha`, or use larger groups.",
                    "not-converged",
                )
            )
            self.model = replace(self.model, converged=False)
        if learner == "linear":
            doubt = self.model._doubt or "some totals are known only as intervals"
            self.model = replace(self.model, _doubt=doubt, covariance=None)

    def _fit(self, labels: FloatArray) -> None:
        bags = GroupLabels(labels if self.provenance.classes else labels[:, 0], self.exposure)
        with collecting_notices() as self.notices:
            self.model = fit_rows(
                self.joined,
                self.census,
                self.encoder,
                bags,
                self.settings,
                self.provenance,
                self.running,
            )

    def _means(self) -> FloatArray:
        """Each group's mean prediction, in the shape of its totals."""
        sums = np.zeros((len(self.totals.counts), 1 + self.totals.low.shape[1]))
        model = TablePredictor(self.model, self.encoder)
        for groups, some in self.joined.map(partial(_group_sums, model, self.encoder), 2**20):
            sums[groups] += some
        return sums[:, 1:] / sums[:, :1]


def _group_sums(
    predictor: TablePredictor, encoder: Encoder, batch: Batch
) -> tuple[IndexArray, FloatArray]:
    """A batch's groups, and for each its number of rows and the sums of their predictions."""
    groups, places = np.unique(batch.table[GROUP].to_numpy(), return_inverse=True)
    sums = np.zeros((len(groups), 1 + np.size(predictor.model.intercept)))
    with collecting_notices():
        for some, means in predictor.each(
            encoder, encoder.batches(Batch(batch.table)), predictor.model.exposure
        ):
            rows = places[some.first : some.first + len(means)]
            np.add.at(sums, rows, np.column_stack([np.ones(len(means)), means]))
    return groups, sums
