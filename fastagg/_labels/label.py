"""What a label is: the one description that releases, manifests, fits and audits share."""

from dataclasses import dataclass, replace

from fastagg._labels.classes import Classes
from fastagg._labels.noise import Noise
from fastagg._labels.privacy import Privacy
from fastagg._utils.types import FloatArray

BAG, BAG_LABEL = "bag", "bag_label"
"""The columns that a release adds."""


def is_bag_label(column: str) -> bool:
    """Whether a release would call one of its labels, or one class of it, by this name."""
    return column == BAG_LABEL or column.startswith(f"{BAG_LABEL}_")


def are_flags(values: FloatArray) -> bool:
    """Whether they are 0 and 1, and both of those. Most others show it at a glance."""
    if not set(values[:64].tolist()) <= {0, 1}:
        return False
    return bool(((values == 0) | (values == 1)).all() and values.min() < values.max())


@dataclass(frozen=True)
class Label:
    name: str
    positive: tuple[str, ...] = ()
    """The values that count as 1, where all others count as 0."""
    missing: str | float = "error"
    """What to do with a row that has no label: "error", "drop", or the number to give it."""
    values: tuple[float, ...] = ()
    """The label's two values as released, if it is known to have just two."""
    classes: Classes = ()
    """If it has any, a row's label is its place among them, and a bag's is its share of each."""
    stem: str = BAG_LABEL
    """What the names of its released columns begin with."""
    noise: Noise | None = None

    @property
    def privacy(self) -> Privacy | None:
        return None if self.noise is None else self.noise.privacy

    @property
    def folded_positive(self) -> list[str]:
        """A form of `positive` that is equal for two labels that count the same cells as 1."""
        found = {each.lower().removesuffix(".").rstrip() for each in self.positive or ["1"]}
        return sorted({"1" if each == "true" else each for each in found})

    @property
    def ends(self) -> tuple[float, ...]:
        """The label's least and greatest value, if a receiver is told them."""
        filled = [] if self.missing in ("error", "drop") or not self.values else [self.missing]
        values = [*self.values, *map(float, filled)]
        return (min(values), max(values)) if values else ()

    @property
    def kind(self) -> str:
        return "classes" if self.classes else "binary" if self.values else "number"

    @property
    def columns(self) -> list[str]:
        return [f"{self.stem}_{name}" for name in self.classes] or [self.stem]

    @property
    def is_chance(self) -> bool:
        """Whether a receiver is told that it is 0 or 1. Any other two values are amounts."""
        privacy = self.privacy
        return self.values == (0, 1) or bool(
            privacy and privacy.binary and privacy.bounds == (0, 1)
        )

    def knowing(self, y: FloatArray) -> "Label":
        """Note the two values, if `y` is all 0 and 1 and no privacy forbids a look."""
        is_plain = self.noise is None and not self.classes
        return replace(self, values=(0.0, 1.0)) if is_plain and are_flags(y) else self

    def family(self, asked: str | None) -> tuple[str, tuple[float, float]]:
        """The family to fit, and the values that count as 0 and 1 in it."""
        usual = "multinomial" if self.classes else "binomial" if self.is_chance else "gaussian"
        family = asked or usual
        zero, one = self.values if self.values and family == "binomial" else (0.0, 1.0)
        return family, (zero, one)
