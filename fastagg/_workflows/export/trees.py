"""One tree of LightGBM's text, rewritten to do itself what fastagg does before and after it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise

# The bits of a split's `decision_type`.
_CATEGORICAL, _GAPS_GO_LEFT, _ZERO_IS_GAP, _NAN_IS_GAP = 1, 2, 4, 8
_ENDLESS = 1e300  # LightGBM's own stand-in for infinity.


@dataclass
class Feature:
    """One input of the trees, and what fastagg does to it first."""

    name: str
    fill: float | None = None
    """The value that a gap takes. With None it stays a gap."""
    low: float = -math.inf
    high: float = math.inf
    """Other values are clipped to these."""
    aliases: dict[int, list[int]] = field(default_factory=dict)
    """For a category's codes, the further codes that mean the same level."""


class Tree:
    def __init__(self, text: str) -> None:
        self.fields = dict(line.split("=") for line in text.strip().splitlines()[1:])

    def text(self, number: int) -> str:
        lines = "".join(f"{name}={value}\n" for name, value in self.fields.items())
        return f"Tree={number}\n{lines}\n\n"

    def rescale(self, factor: float, shift: float) -> None:
        """Multiply its output by `factor`, and then add `shift`."""
        shifts = dict.fromkeys(["leaf_value", "internal_value", "leaf_const"], shift)
        for name, added in (shifts | {"leaf_coeff": 0.0}).items():
            if name in self.fields:
                self._put(name, (value * factor + added for value in self._reals(name)))

    def rigid_features(self) -> set[int]:
        """The features that `absorb` cannot serve: in linear leaves, or where 0 means a gap."""
        splits = zip(self._wholes("split_feature"), self._wholes("decision_type"), strict=True)
        return {place for place, kind in splits if kind & _ZERO_IS_GAP}.union(
            self._wholes("leaf_features")
        )

    def level_sets(self) -> Iterator[tuple[int, int, list[int]]]:
        """For each split of a category: its set's number, the feature, the codes that go left."""
        bounds, words = [*pairwise(self._wholes("cat_boundaries"))], self._wholes("cat_threshold")
        for place, kind, threshold in self._splits():
            if kind & _CATEGORICAL:
                some = enumerate(words[slice(*bounds[int(threshold)])])
                codes = [32 * i + b for i, word in some if word for b in range(32) if word >> b & 1]
                yield int(threshold), place, codes

    def absorb(self, features: Sequence[Feature]) -> None:
        """Change its splits so that raw values go where the features' prepared values went."""
        sets: list[list[int]] = [[0] for _ in range(int(self.fields["num_cat"]))]
        for number, place, codes in self.level_sets():
            codes += [alias for code in codes for alias in features[place].aliases.get(code, ())]
            sets[number] = words = [0] * (max(codes, default=0) // 32 + 1)
            for code in codes:
                words[code // 32] |= 1 << code % 32
        if sets:
            self._put("cat_boundaries", accumulate(map(len, sets), initial=0))
            self._put("cat_threshold", chain.from_iterable(sets))
        splits = [_absorbed(features[place], kind, at) for place, kind, at in self._splits()]
        self._put("decision_type", (kind for kind, _ in splits))
        self._put("threshold", (threshold for _, threshold in splits))

    def _splits(self) -> Iterator[tuple[int, int, float]]:
        places, kinds = self._wholes("split_feature"), self._wholes("decision_type")
        return zip(places, kinds, self._reals("threshold"), strict=True)

    def _wholes(self, name: str) -> list[int]:
        return [*map(int, self.fields.get(name, "").split())]

    def _reals(self, name: str) -> list[float]:
        return [*map(float, self.fields.get(name, "").split())]

    def _put(self, name: str, values: Iterable[float]) -> None:
        self.fields[name] = " ".join(map(repr, values))


def _absorbed(feature: Feature, kind: int, threshold: float) -> tuple[int, float]:
    if kind & _CATEGORICAL:
        return kind, int(threshold)
    if feature.fill is not None:
        kind = _NAN_IS_GAP | _GAPS_GO_LEFT * (feature.fill <= threshold)
    if threshold < feature.low:
        return kind, -_ENDLESS
    return kind, _ENDLESS if threshold >= feature.high else threshold
