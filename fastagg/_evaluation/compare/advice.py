"""Which setting to recommend, and why."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np

from fastagg._evaluation.compare.grid import NO_BAGS, Cell, Grid
from fastagg._evaluation.compare.result import Recommendation, described
from fastagg._evaluation.compare.tree_check import quick_tree_score
from fastagg._evaluation.compare.trials import Figures, Trial
from fastagg._utils.choices import GUIDED
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray

Recipe: TypeAlias = Callable[[Grid, Cell], str]
"""Gives the command that releases with a setting, or raises what that command would raise."""

# These are differences in R² or D². For a user's metric they are shares of the best gain.
_NEGLIGIBLE = 0.002
_CLEAR = 0.02
_MOST_REHEARSALS, _MOST_TREE_FITS = 4, 4
_BEST_FOR_TREES = (GUIDED, "whitened", "kmeans")


@dataclass
class Adviser:
    trial: Trial
    """The last repeat, on which trees are tried."""
    runs: Mapping[Cell, Sequence[Figures]]
    recipe: Recipe
    checks_trees: bool
    _tree_scores: dict[Cell, float | None] = field(default_factory=dict)

    def advise(self) -> tuple[Recommendation | None, list[str]]:
        """The recommendation, and other sentences: why there is none, and how no bags compare."""
        is_private = self.trial.grid.privacy is not None
        fitted = [
            cell
            for cell, runs in self.runs.items()
            if all(run.get("converged") for run in runs)
            and (cell.epsilon is not None) == is_private
            and np.isfinite(self._all(cell, "score")).all()
        ]
        bagged = [cell for cell in fitted if cell.strategy != NO_BAGS]
        try:
            recommendation, said = self._recommendation(bagged), []
        except InputError as error:
            recommendation, said = None, [f"Nothing is recommended: {error}"]
        return recommendation, said + self._without_bags(fitted)

    def _recommendation(self, fitted: list[Cell]) -> Recommendation:
        """Raises an `InputError` that says why there is none."""
        candidates, hides_labels = self._candidates(fitted)
        for _ in range(_MOST_REHEARSALS):
            chosen, of_trees = self._checked_with_trees(self._best(candidates), candidates)
            try:
                command = self.recipe(self.trial.grid, chosen)
                break
            except InputError as error:
                refusal = f"release would refuse {described(chosen)}, because {error}"
            # The same strategy's smaller bags would be refused even more often.
            candidates = [
                cell
                for cell in candidates
                if (cell.strategy, cell.mode) != (chosen.strategy, chosen.mode)
                or cell.min_size > chosen.min_size
            ]
            if not candidates:
                raise InputError(refusal)
        else:
            raise InputError(refusal)
        full = self._all(chosen, "full_score").mean()
        against = "" if np.isnan(full) else f", against {full:.4g} with all labels"
        reason = f"It scores {self._score(chosen):.4g}{against}. {of_trees}".strip()
        if chosen.epsilon is None:
            reason += " Without an epsilon it carries no guarantee."
        warning = "this release gives labels away. Try larger bags, or more noise."
        return Recommendation(
            **chosen._asdict(),
            reason=reason,
            warning=None if hides_labels else warning,
            command=command,
        )

    def _candidates(self, fitted: list[Cell]) -> tuple[list[Cell], bool]:
        """The settings that may be recommended, and whether they keep the labels hidden."""
        if not fitted:
            raise InputError("no fit succeeded and converged. Try smaller bags, or more rows.")
        accepted = [cell for cell in fitted if not self._all(cell, "readable").any()]
        if not accepted:
            raise InputError(
                "a receiver could read labels off every release that was tried, and release "
                "refuses that. Try larger bags, or an epsilon."
            )
        hiding = [cell for cell in accepted if not self._all(cell, "reveals_labels").any()]
        useful = [cell for cell in hiding or accepted if self._beats_a_constant(cell)]
        if not useful:
            raise InputError(
                "no release that keeps the labels hidden gives a model that clearly beats a "
                "constant. Try smaller bags, a larger epsilon or more rows."
            )
        return useful, bool(hiding)

    def _best(self, cells: list[Cell]) -> Cell:
        """The most protective of those that score as well as the highest."""
        top = max(cells, key=self._score)
        enough = min(self._score(cell) for cell in cells if self._keeps_up(cell, top))
        return max((cell for cell in cells if self._score(cell) >= enough), key=self._protection)

    def _protection(self, cell: Cell) -> tuple[float, int, float]:
        return -(cell.epsilon or math.inf), cell.min_size, self._score(cell)

    def _keeps_up(self, cell: Cell, top: Cell) -> bool:
        """Whether it trails by next to nothing, or by what chance gives on the same splits."""
        gaps, unit = self._all(top, "score") - self._all(cell, "score"), self._unit(top)
        return bool(gaps.mean() <= max(_NEGLIGIBLE * unit, min(_chance(gaps), _CLEAR * unit)))

    def _beats_a_constant(self, cell: Cell) -> bool:
        """By two standard errors, or by one if the gain is large."""
        gains = self._all(cell, "gain")
        is_large = self.trial.grid.metric.function is None and gains.mean() > _CLEAR
        return bool(gains.mean() > _chance(gains) / (2 if is_large else 1))

    def _checked_with_trees(self, chosen: Cell, candidates: list[Cell]) -> tuple[Cell, str]:
        """The choice, or a setting that is clearly better for trees, and a sentence about it."""
        if not self.checks_trees:
            return chosen, ""
        if find_spec("lightgbm") is None:
            return chosen, "It was not checked with trees, because LightGBM is not installed."
        finalists = [chosen, *self._rivals(chosen, candidates)][:_MOST_TREE_FITS]
        for cell in finalists:
            if cell not in self._tree_scores:
                self._tree_scores[cell] = quick_tree_score(self.trial, cell)
        trees = {cell: s for cell in finalists if (s := self._tree_scores[cell]) is not None}
        if chosen not in trees:
            return chosen, "Trees could not be fitted to it."
        # A receiver uses whichever learner does better, so trees count only where they win.
        reach = {cell: max(trees[cell], self.runs[cell][-1]["score"]) for cell in trees}
        enough = max(reach.values()) - _CLEAR * self._unit(chosen)
        if reach[chosen] >= enough or max(trees.values()) < max(reach.values()):
            return chosen, f"A quick fit of trees scores {trees[chosen]:.3g} on it."
        better = max((cell for cell in reach if reach[cell] >= enough), key=self._protection)
        return better, (
            f"A linear model does as well with {described(chosen)}, but a quick fit of trees "
            f"scores {trees[chosen]:.3g} on those and {trees[better]:.3g} on these."
        )

    def _rivals(self, chosen: Cell, candidates: list[Cell]) -> list[Cell]:
        """For each bag size and ε, the setting most likely to suit trees. Small bags come first."""
        strategies = self.trial.grid.strategies

        def promise(cell: Cell) -> tuple[list[bool], bool, float]:
            ranks = [strategies[cell.strategy] == name for name in _BEST_FOR_TREES]
            return ranks, cell.mode == "llp", self._score(cell)

        rivals = {(cell.min_size, cell.epsilon): cell for cell in sorted(candidates, key=promise)}
        others = (cell for cell in rivals.values() if cell != chosen)
        return sorted(others, key=lambda cell: (cell.epsilon != chosen.epsilon, cell.min_size))

    def _without_bags(self, fitted: list[Cell]) -> list[str]:
        """For each ε, how noise on every row compares with the best bags."""
        said = []
        for epsilon in filter(None, self.trial.grid.epsilons):
            cells = sorted((cell for cell in fitted if cell.epsilon == epsilon), key=self._score)
            alone = [cell for cell in cells if cell.strategy == NO_BAGS]
            bagged = [cell for cell in cells if cell.strategy != NO_BAGS]
            if not alone or not bagged:
                continue
            its, best = self._score(alone[-1]), self._score(bagged[-1])
            gains = (self._all(cell, "gain").mean() for cell in (alone[-1], bagged[-1]))
            # With a small score, a small difference is a large share of all there is to gain.
            margin = min(_CLEAR * self._unit(bagged[-1]), 0.1 * max(gains))
            scores = (
                f"noise on every row with no bags scores {its:.3g}, and the best bags {best:.3g}"
            )
            verdict = ""
            if its >= best - margin and self._beats_a_constant(alone[-1]):
                how = "better than" if its > best + margin else "about as good as"
                verdict = f" So it is {how} bags here"
                if self._all(alone[-1], "reveals_labels").any():
                    verdict += ", but at this epsilon an outsider can guess labels from it"
                verdict += ". To release that way, set the bag size to 1."
            said.append(f"At epsilon = {epsilon:g}, {scores}.{verdict}")
        return said

    def _all(self, cell: Cell, figure: str) -> FloatArray:
        return np.array([run[figure] for run in self.runs[cell]], np.float64)

    def _score(self, cell: Cell) -> float:
        return float(self._all(cell, "score").mean())

    def _unit(self, cell: Cell) -> float:
        """The scale of the metric. A user's may have any, so its gain over a constant is used."""
        if self.trial.grid.metric.function is None:
            return 1.0
        figure = "score" if self.trial.constant_score is None else "gain"
        return abs(float(self._all(cell, figure).mean()))


def _chance(values: FloatArray) -> float:
    """Two standard errors of their mean."""
    return 2 * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.0
