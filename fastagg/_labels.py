"""What a table's label is: the one description that releases, manifests, fits and audits share."""

from dataclasses import dataclass

BAG, BAG_LABEL = "bag", "bag_label"
"""The columns that a release adds."""


@dataclass(frozen=True)
class Label:
    name: str
    positive: str | None = None
    """The value that counts as 1, where all others count as 0."""
    missing: str | float = "error"
    """For a row with no label: "error", "drop", or the number to give it."""
    values: tuple[float, ...] = ()
    """Its two values as released, if it is known to have just two."""

    def family(self, asked: str | None) -> tuple[str, tuple[float, float]]:
        """The family to fit, and the values that count as 0 and 1 in it."""
        family = asked or ("binomial" if self.values else "gaussian")
        zero, one = self.values if self.values and family == "binomial" else (0.0, 1.0)
        return family, (zero, one)
