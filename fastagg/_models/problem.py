"""What is to be minimised, and what one pass over the parts tells of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np

from fastagg._bags import Bags
from fastagg._design.matrix import ColumnScales
from fastagg._labels.classes import Classes
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy
from fastagg._labels.release import Release
from fastagg._models.families import MULTINOMIAL, Family, family_of
from fastagg._models.passes import Objective, Parts
from fastagg._models.target import Target
from fastagg._utils.choices import GIVEN, LEARNERS, LOSSES, WEIGHTS, sorts_labels
from fastagg._utils.errors import InputError
from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_choice, as_real

RELEASE_SHIFT = 40
"""A pooled bag's key is its release's number, shifted by so many bits, plus its own id."""


class NeedsRows(Exception):
    """The fit must look inside the bags, but its parts have kept only the centroids."""


@dataclass(frozen=True)
class Settings:
    """The choices of whoever fits."""

    loss: str = "auto"
    family: str = "gaussian"
    alpha: float | str | None = 0.0
    """None leaves it to the fit whether there is a penalty."""
    intercept: bool = True
    weights: str = "equal"
    learner: str = "linear"
    params: Mapping[str, Any] | None = None
    power: float | None = None

    def __post_init__(self) -> None:
        as_choice(self.loss, "loss", ("auto", *LOSSES))
        family_of(self.family, self.power)
        as_choice(self.weights, "weights", WEIGHTS)
        as_choice(self.learner, "learner", LEARNERS)
        is_tuned = self.alpha is None or (isinstance(self.alpha, str) and self.alpha == "auto")
        is_penalised = not is_tuned and as_real(self.alpha, "alpha", least=0.0) > 0
        if self.learner == "trees" and (is_penalised or not self.intercept):
            raise InputError(
                "trees have no `alpha`, and always have an intercept. Leave those out; LightGBM's "
                "own penalties go in `params=`."
            )
        if self.params is not None and not (
            self.learner == "trees" and isinstance(self.params, Mapping)
        ):
            raise InputError("`params` is a mapping of LightGBM's parameters, for `learner=trees`.")

    @property
    def distribution(self) -> Family:
        """The family, with any power."""
        return family_of(self.family, self.power)

    @property
    def linear(self) -> "Settings":
        """Settings for a linear fit of the same loss and family, which chooses its own penalty."""
        return Settings(self.loss, self.family, None, power=self.power)


@dataclass(frozen=True)
class Provenance:
    """What is known of how a release was made."""

    mode: str
    strategy: str = GIVEN
    from_labels: bool = False
    privacy: Privacy | None = None
    noises_rows: bool = False
    """Whether the noise was added to each row's label, before the bags' labels were made."""
    classes: Classes | None = None
    pooled: tuple["Provenance", ...] = ()
    """The provenance of each release, if several are fitted together and their noise differs."""
    n_labels: int = 1
    """How many labels share the ε and δ of `privacy`."""

    @classmethod
    def of(cls, release: Release) -> "Provenance":
        bags = release.bags
        return cls(
            release.mode,
            bags.strategy,
            bags._depend_on_labels,
            release.privacy,
            release._noises_rows,
            release.classes,
            n_labels=release._n_labels,
        )

    def target(
        self, bags: Bags, labels: FloatArray, exposure: FloatArray | None = None, unit: float = 1.0
    ) -> Target:
        """For some of its bags, whose labels have been divided by `unit`."""
        if self.pooled:
            starts = np.searchsorted(bags.keys >> RELEASE_SHIFT, np.arange(1, len(self.pooled)))
            pieces = zip(self.pooled, np.split(bags.sizes, starts), strict=True)
            noise = np.concatenate([each.noise(sizes) for each, sizes in pieces if len(sizes)])
        elif self.privacy is None:
            return Target(bags, labels, self.mode, None, exposure)
        else:
            noise = self.noise(bags.sizes)
        return Target(bags, labels, self.mode, noise / unit**2, exposure)

    @property
    def epsilon(self) -> float | None:
        privacy = self.privacy if all(each.privacy for each in self.pooled) else None
        return None if privacy is None else privacy.epsilon

    def noise(self, sizes: IndexArray) -> FloatArray:
        """The variance that privacy added to the label of a bag of each size."""
        if self.privacy is None:
            return np.zeros(len(sizes))
        noise = Noise(self.privacy, len(self.classes or ()), self.n_labels, self.noises_rows)
        return noise.variances(sizes, self.mode)

    @property
    def clipped_to(self) -> tuple[float, float] | None:
        """The bounds that a number was clipped to before it got its noise."""
        is_clipped = self.privacy is not None and not (self.privacy.binary or self.classes)
        return self.privacy.bounds if self.privacy is not None and is_clipped else None

    def settled(self, settings: Settings) -> Settings:
        """Replace "auto" by the loss that suits these bags, and give classes their family."""
        if self.classes is not None and settings.family in ("poisson", "tweedie"):
            raise InputError(
                "these labels are classes, not counts or amounts. Leave out `family` and any "
                "`exposure`."
            )
        if self.classes is not None:
            settings = replace(settings, family=MULTINOMIAL)
        elif settings.family == MULTINOMIAL:
            raise InputError("the multinomial family needs a release made with `classes=`.")
        suited = "instance" if sorts_labels(self.strategy) else "bag"
        return replace(settings, loss=suited) if settings.loss == "auto" else settings


def require_amounts(least_exact: float, family: Family) -> None:
    """Refuse labels without noise at which the Tweedie loss would fall for ever."""
    if family.power is not None and least_exact < 0:
        raise InputError(
            f"a bag's label is {least_exact:g}, but Tweedie labels cannot be negative unless the "
            "release's privacy put noise on them. Correct the labels, or use `family=gaussian`."
        )
    if family.power == 2 and least_exact == 0:
        raise InputError(
            "a bag's label is 0, which the Gamma family (`power=2`) cannot give. Use a power "
            "below 2, such as `power=1.5`."
        )


def require_plausible(mean_label: float, family: Family, privacy: Privacy | None) -> None:
    low, high = family.limits
    if privacy is None and not low - 0.5 <= mean_label <= high + 0.5:
        raise InputError(
            f"the bag labels average {mean_label:g}, but {family.name} labels lie between {low} "
            f"and {high}. Rescale them, or use `family=gaussian`."
        )


@dataclass(frozen=True)
class Problem:
    parts: Parts
    objective: Objective
    n_rows: int
    n_bags: int
    n_labelled: int
    weight: float
    """The total weight of the loss's terms."""
    mean_label: float
    columns: ColumnScales
    counts: IndexArray | None
    """How many values each column stores, or None if X is dense."""
    fingerprint: int
    mean_exposure: float
    mean_noise: float
    """The mean of `Target.row_noise`."""
    is_uneven: bool
    """Whether some labels are the means of twice as many rows as others."""
    has_rows: bool

    @classmethod
    def of(cls, parts: Parts, settings: Settings, privacy: Privacy | None = None) -> "Problem":
        """The `loss` of `settings` must not be "auto"."""
        n_rows, n_bags, digest, averaged, has_rows = 0, 0, 0, set[int](), True
        n_labelled, sums, counts, largest = 0, np.zeros((2, 4)), None, None
        family = settings.distribution
        for summary in parts(methodcaller("summary")):
            require_amounts(summary.least_exact, family)
            n_rows, n_bags = n_rows + summary.n_rows, n_bags + summary.n_bags
            n_labelled += summary.n_labelled
            sums, digest = sums + summary.sums, (digest + summary.fingerprint) % 2**64
            averaged, has_rows = averaged | {*summary.averaged}, has_rows and summary.has_rows
            if summary.counts is not None:
                counts = summary.counts if counts is None else counts + summary.counts
            largest = summary if largest is None or summary.n_rows > largest.n_rows else largest
        assert largest is not None
        is_uneven = bool(max(averaged) >= 2 * min(averaged))
        by_size = settings.weights == "size" or (settings.weights == "auto" and is_uneven)
        by_size = by_size or settings.loss == "instance"
        weight = float(sums[int(by_size), 0])
        label, exposure, noise = (sums[int(by_size), 1:] / weight).tolist()
        require_plausible(label, family, privacy)
        columns, intercept = largest.columns, bool(settings.intercept)
        origin = columns.medians if intercept else np.zeros_like(columns.medians)
        objective = Objective(settings.loss, family, by_size, intercept, origin)
        return cls(
            parts=parts,
            objective=objective,
            n_rows=n_rows,
            n_bags=n_bags,
            n_labelled=n_labelled,
            weight=weight,
            mean_label=label,
            columns=columns,
            counts=counts,
            fingerprint=digest,
            mean_exposure=exposure,
            mean_noise=noise,
            is_uneven=is_uneven,
            has_rows=has_rows,
        )

    def penalties(self, alpha: float, units: FloatArray | None) -> FloatArray:
        """For each coefficient, so that the mean deviance gains `alpha * ‖coef * units‖²`."""
        if units is None or not alpha:
            units = np.ones_like(self.objective.origin)
        return alpha * self.weight * units**2

    @property
    def is_bounded(self) -> bool:
        """Whether the intercept alone has a best value."""
        low, high = self.objective.family.limits
        return low < self.mean_label < high or not self.objective.intercept

    @property
    def margin(self) -> float:
        """The mean label that could have gone unseen: half an event, or half its noise."""
        error = (self.mean_noise / self.n_labelled) ** 0.5
        if error and self.objective.family.power:  # An amount has a unit, and 1 is no event.
            return error / 2
        return min(0.25, max(1 / self.n_labelled, error) / 2)

    @property
    def is_at_an_end(self) -> bool:
        """Whether the mean label cannot be told from one of the family's limits."""
        low, high = self.objective.family.limits
        least = self.margin if self.mean_noise else 0.0  # A rate may be as small as it likes.
        return self.objective.intercept and not low + least < self.mean_label < high - least

    @property
    def start(self) -> FloatArray:
        """The parameters that predict the mean label, or 0."""
        family, start = self.objective.family, np.zeros(self.objective.n_parameters)
        if self.objective.intercept:
            (low, high), margin = family.limits, self.margin
            inside = np.clip(self.mean_label, low + margin, high - margin)
            start[-1] = family.link(inside if self.is_at_an_end else self.mean_label)
            start[-1] -= np.log(self.mean_exposure)
        return start

    @property
    def variance(self) -> float:
        """The loss's curvature in a score at `start`. Under a canonical link, the family's V."""
        score = self.start[-1] + np.log(self.mean_exposure)
        return float(self.objective.family.information(score, self.mean_noise))

    @property
    def n_terms(self) -> int:
        return self.n_rows if self.objective.loss == "instance" else self.n_bags

    @property
    def n_sparse(self) -> int:
        """How many columns are levels, or otherwise have zeros that are not stored."""
        return 0 if self.counts is None else int(np.count_nonzero(self.counts < self.n_rows))

    @property
    def is_wide(self) -> bool:
        """Whether it has too many parameters for the direct solver."""
        is_linear, most = self.objective.is_linear, thresholds()
        return self.n_sparse > (most.most_direct_linear if is_linear else most.most_direct_glm)

    @property
    def is_underdetermined(self) -> bool:
        """Whether its levels outnumber what the bags can determine."""
        if self.counts is None or self.n_sparse < 20:
            return False
        used = self.counts[self.counts > 0]
        if len(used) >= self.n_bags / (2 if len(used) > 200 else 1):
            return True
        # A level needs the rows of a few bags, and in a GLM some of each outcome among them.
        rarer = 1.0 if self.objective.family.power else min(self.variance, 1.0)
        fewest = max(3 * self.n_rows / self.n_bags, 10 / rarer)
        return self.is_wide and bool(used.min(initial=self.n_rows) < fewest)
