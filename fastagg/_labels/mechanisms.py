"""The mechanisms: noise on each row's label, on each bag's sum, or on a label drawn in secret."""

import uuid
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bags import Bags
from fastagg._kernels import noise
from fastagg._labels.calibration import (
    CHANCES,
    COUNTS,
    GAUSSIAN,
    GRID_STEPS,
    RESPONSE,
    Mechanism,
    grid_step,
    mechanism,
    mechanisms,
)
from fastagg._labels.entropy import Entropy
from fastagg._labels.privacy import Privacy, for_type_of
from fastagg._utils.docstrings import documented
from fastagg._utils.html import elements
from fastagg._utils.types import FloatArray, IndexArray
from fastagg._utils.validation import as_vector, read_only


class PrivateLabels(np.ndarray[Any, np.dtype[np.float64]]):
    """The read-only result of `privatize`, which carries its guarantee as `privacy`.

    Slices, copies and arithmetic do not carry it: they count as true labels.

    Parameters
    ----------
    shape, dtype, buffer, offset, strides, order : object
        Those of `numpy.ndarray`. An array made from them carries no guarantee.
    """

    privacy: Privacy | None = None
    _noise_id: str | None = None

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if scalar else plain

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="PrivateLabels(")
        return f"PrivateLabels({values}, privacy={self.privacy!r})"

    def _repr_html_(self) -> str:
        return elements("pre", [repr(self)])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return carrying, (np.asarray(self), self.privacy, self._noise_id)


def carrying(labels: FloatArray, privacy: Privacy | None, name: str | None) -> PrivateLabels:
    """Mark `labels` as the draw of noise called `name`, made under `privacy`."""
    marked = labels.view(PrivateLabels)
    marked.privacy, marked._noise_id = privacy, name
    read_only(marked)
    return marked


def noise_id(y: object) -> str | None:
    """What names this draw of noise, if `y` came from `privatize`."""
    return y._noise_id if isinstance(y, PrivateLabels) else None


@documented
def privatize(y: ArrayLike, privacy: Privacy) -> PrivateLabels:
    """Clip each label and add noise to it, for strategies that read labels.

    Pass the result to both `make_bags` and `release`. Each call spends ε again. The noise comes
    from the operating system and cannot be seeded.

    Parameters
    ----------
    privacy : Privacy
        The guarantee.

    Returns
    -------
    PrivateLabels
        An array that carries the guarantee.

    Examples
    --------
    >>> privatize([0, 1, 1], Privacy(1.0, bounds=(0, 1))).privacy.epsilon
    1.0
    """
    return noisy_rows(as_vector(y, "y"), for_type_of(y, privacy), Entropy())


def noisy_rows(y: FloatArray, privacy: Privacy, entropy: Entropy) -> PrivateLabels:
    steps = _on_grid(y, privacy, entropy)
    chosen = mechanism(privacy, 1, "llp")
    noisy = _noised_by(chosen.name, steps, np.full(len(y), chosen.scale, np.int64), entropy)
    return carrying(_off_grid(noisy, privacy), privacy, uuid.uuid4().hex)


def noisy_bag_labels(
    y: FloatArray, bags: Bags, mode: str, privacy: Privacy, entropy: Entropy
) -> FloatArray:
    """Private labels for bags that were made without labels. They are not clipped again."""
    chosen = mechanisms(privacy, bags.sizes, mode)
    if mode == "mir":
        steps = _on_grid(y[secret_draw(bags, entropy)], privacy, entropy)
        return _off_grid(noised(steps, *chosen, entropy), privacy)
    sums = np.zeros(bags.n_bags, np.int64)
    np.add.at(sums, bags.ids, _on_grid(y, privacy, entropy))
    return _off_grid(noised(sums, *chosen, entropy) / bags.sizes, privacy)


def secret_draw(bags: Bags, entropy: Entropy) -> IndexArray:
    """One row of each bag, exactly uniform."""
    return bags._order[bags._bounds[:-1] + entropy.draw(noise.UNIFORM, bags.sizes)]


def noised(
    steps: IndexArray, chosen: list[Mechanism], places: IndexArray, entropy: Entropy
) -> FloatArray:
    """An unbiased estimate of each of `steps`, by the mechanism at its place in `chosen`."""
    noisy, scales = (
        np.empty(len(steps)),
        np.array([each.scale for each in chosen], np.int64)[places],
    )
    for name in dict.fromkeys(each.name for each in chosen):
        some = np.array([each.name == name for each in chosen])[places]
        if some.any():
            noisy[some] = _noised_by(name, steps[some], scales[some], entropy)
    return noisy


def _noised_by(
    name: str, steps: IndexArray, scales: IndexArray, entropy: Entropy
) -> FloatArray | IndexArray:
    if name == RESPONSE:
        flipped = entropy.draw(noise.UNIFORM, np.full(len(steps), CHANCES)) < scales
        answers = (steps > 0) != flipped
        return GRID_STEPS * ((CHANCES * answers - scales) / (CHANCES - 2 * scales))
    if name == COUNTS:
        return steps + GRID_STEPS * (_geometric(scales, entropy) - _geometric(scales, entropy))
    return steps + entropy.draw(noise.GAUSSIAN if name == GAUSSIAN else noise.LAPLACE, scales)


def _geometric(scales: IndexArray, entropy: Entropy) -> IndexArray:
    """Counts from 0, each exp(−GRID_STEPS / scale) times as likely as the one before.

    Folding −1 onto 0, −2 onto 1 and so on makes Laplace noise geometric, and division keeps it so.
    """
    drawn = entropy.draw(noise.LAPLACE, scales)
    return np.maximum(drawn, -1 - drawn) // GRID_STEPS


def _on_grid(y: FloatArray, privacy: Privacy, entropy: Entropy) -> IndexArray:
    """Labels in grid steps. If they were promised to be binary, each is at an end of the grid."""
    exact = (np.clip(y, *privacy.bounds) - privacy.bounds[0]) / grid_step(privacy)
    steps = np.clip(np.rint(exact), 0, GRID_STEPS).astype(np.int64)
    if privacy.binary and len(between := np.flatnonzero(steps % GRID_STEPS)):
        drawn = entropy.draw(noise.UNIFORM, np.full(len(between), GRID_STEPS))
        steps[between] = GRID_STEPS * (drawn < steps[between])
    return steps


def _off_grid(steps: FloatArray | IndexArray, privacy: Privacy) -> FloatArray:
    return privacy.bounds[0] + steps * grid_step(privacy)
