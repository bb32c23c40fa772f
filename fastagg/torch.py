"""The bag loss for PyTorch, and batches of whole bags. It needs the `torch` extra."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastagg._labels.release import Release, as_release
from fastagg._models import bag_loss
from fastagg._models.families import MULTINOMIAL
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, needs_extra
from fastagg._utils.types import Seed
from fastagg._utils.validation import as_choice, as_count, as_generator

with needs_extra("torch", "fastagg.torch"):
    import torch
    from torch import Tensor
    from torch.nn.functional import logsigmoid
    from torch.utils.data import Sampler

__all__ = ["BagLoss", "BagSampler"]


@documented
class BagLoss(torch.nn.Module):
    """The loss of a release, called as `loss(scores, rows)` on a batch of whole bags.

    It is the loss of `fastagg.BagLoss`, with the same allowance for privacy noise. The release is
    held in float64 buffers, which `.to(device)` moves and `state_dict` leaves out. On a device that
    has no float64, such as Apple's, use `.to(device, torch.float32)`.

    Parameters
    ----------
    family : {"gaussian", "binomial", "poisson", "tweedie"}, optional
        The labels' distribution. By default it is the one that `fit` would take for this release.
    reduction : {"mean", "sum"}
        Whether to divide the loss by the batch's number of rows. The mean is the value that
        `fastagg.BagLoss` gives, and the sum has the gradient that it gives.

    Attributes
    ----------
    family, loss : str
        Those in use.
    start : float or ndarray
        The score that predicts the mean label, or one for each class. It suits a last layer's bias.

    Examples
    --------
    >>> from fastagg import Bags
    >>> loss = BagLoss(Release(Bags.from_ids([0, 0, 1, 1]), [1.0, 3.0]))
    >>> loss(torch.tensor([1.0, 3.0]), [2, 3])
    tensor(0.5000)
    """

    def __init__(
        self,
        release: Release,
        family: str | None = None,
        loss: str = "auto",
        *,
        exposure: ArrayLike | None = None,
        power: float | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        exposure = as_release(release)._exposure_for(family, exposure)
        family = family or (release._usual_family if exposure is None else None)
        plain = bag_loss.BagLoss(release, family, loss, exposure=exposure, power=power)
        self.family, self.loss, self.power = plain.family, plain.loss, plain.power
        self.start = plain.start
        self.reduction = as_choice(reduction, "reduction", ("mean", "sum"))
        target, distribution = plain._target, plain._distribution
        shifts = distribution.shift(target.row_noise)[:, None]
        labels = target.labels.reshape(len(shifts), -1)
        buffers = {
            "ids": target.bags.ids,
            "sizes": target.bags.sizes,
            "labels": distribution.shifted(labels, shifts),
            "shifts": shifts,
            "exposure": None if target.exposure is None else target.exposure[:, None],
        }
        for name, values in buffers.items():
            tensor = None if values is None else torch.tensor(np.ascontiguousarray(values))
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, scores: Tensor, rows: Any = None) -> Tensor:
        """Work out the loss of a batch.

        Parameters
        ----------
        scores : Tensor of shape (n,) or (n, 1), or for classes (n, n_classes)
            Raw scores: before the logistic function, the exponential or the softmax, and without
            any exposure.
        rows : Tensor or list of int, optional
            The row of the release that each score is for. They must make whole bags, and may be
            in any order. By default they are all its rows.

        Returns
        -------
        Tensor
            One number.
        """
        rows, bags, terms = self._batch(rows)
        scores, sizes = self._as_scores(scores, len(rows)), self.sizes[bags]
        exposure = None if self.exposure is None else self.exposure[rows].to(scores.dtype)
        weights = sizes.to(scores.dtype)
        # A term of the loss compares one label with the mean prediction of some rows.
        if self.loss == "aggregate":
            scores = _means(scores, terms, sizes)
            exposure = None if exposure is None else _means(exposure, terms, sizes)
        elif self.loss == "instance":
            bags, weights = bags[terms], scores.new_ones(len(rows))
        if self.loss != "bag":
            terms, sizes = torch.arange(len(bags), device=bags.device), torch.ones_like(bags)
        scores = scores if exposure is None else scores + exposure.log()
        weights = weights / len(rows) if self.reduction == "mean" else weights
        return (weights[:, None] * self._losses(scores, bags, terms, sizes)).sum()

    def extra_repr(self) -> str:
        """@private"""
        power = f", power={self.power:g}" if self.power else ""
        return f"family={self.family!r}, loss={self.loss!r}{power}"

    def _losses(self, scores: Tensor, bags: Tensor, terms: Tensor, sizes: Tensor) -> Tensor:
        """Each term's loss. Means are kept as logarithms, which neither overflow nor vanish."""
        labels, shifts = (each[bags].to(scores.dtype) for each in (self.labels, self.shifts))

        def log_shifted_means(logs: Tensor) -> Tensor:
            return torch.logaddexp(_log_means(logs, terms, sizes), shifts.log())

        if self.family == "gaussian":
            return (labels - _means(scores, terms, sizes)) ** 2 / 2
        if self.family == MULTINOMIAL:
            return -labels * log_shifted_means(scores.log_softmax(1))
        if self.family == "binomial":
            ones, zeros = (log_shifted_means(logsigmoid(each)) for each in (scores, -scores))
            return -labels * ones - (1 - labels) * zeros
        logs, power = log_shifted_means(scores), self.power
        if power is None:  # Poisson
            return _exp(logs) - labels * logs
        rising = logs if power == 2 else _exp((2 - power) * logs - math.log(2 - power))
        return rising + labels.sign() * _exp(
            (labels.abs() / (power - 1)).log() + (1 - power) * logs
        )

    def _batch(self, rows: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, their bags, and each row's place among those bags."""
        n_rows, given = len(self.ids), torch.arange(len(self.ids)) if rows is None else rows
        rows = torch.as_tensor(given, device=self.ids.device)
        is_whole = not (rows.is_floating_point() or rows.dtype == torch.bool)
        if rows.ndim != 1 or not is_whole or not len(rows):
            raise InputError("rows must be a list of row numbers, such as a batch of BagSampler.")
        rows = rows.long()
        if rows.min() < 0 or rows.max() >= n_rows or len(rows.unique()) < len(rows):
            raise InputError(
                f"the batch repeats a row, or has one that is not among the release's {n_rows:,}. "
                "Take batches from a BagSampler of the same release."
            )
        bags, places, counts = self.ids[rows].unique(return_inverse=True, return_counts=True)
        if (counts != self.sizes[bags]).any():
            raise InputError(
                "the batch has only some of a bag's rows, so the bag's label is not theirs. "
                "Take batches from a BagSampler of the same release."
            )
        return rows, bags, places

    def _as_scores(self, scores: Tensor, n_rows: int) -> Tensor:
        """The scores with a column for each label, and in at least single precision."""
        width = self.labels.shape[1]
        if scores.shape != (n_rows, width) and (scores.shape != (n_rows,) or width > 1):
            wanted = f"row and class, {(n_rows, width)}" if width > 1 else f"of the {n_rows:,} rows"
            raise InputError(
                f"the scores have shape {tuple(scores.shape)}. Give one for each {wanted}, and "
                "pass the batch's row numbers: loss(scores, rows)."
            )
        return scores.reshape(n_rows, width).to(torch.promote_types(scores.dtype, torch.float32))


def _means(values: Tensor, terms: Tensor, sizes: Tensor) -> Tensor:
    sums = values.new_zeros(len(sizes), values.shape[1]).index_add(0, terms, values)
    return sums / sizes[:, None]


def _log_means(logs: Tensor, terms: Tensor, sizes: Tensor) -> Tensor:
    """log(mean(exp(logs))) for each term, measured from its largest so that nothing overflows."""
    peaks = logs.new_full((len(sizes), logs.shape[1]), -math.inf)
    peaks.scatter_reduce_(0, terms[:, None].expand_as(logs), logs.detach(), "amax")
    return peaks + _means((logs - peaks[terms]).exp(), terms, sizes).log()


def _exp(logs: Tensor) -> Tensor:
    """The exponential, which goes on along its tangent from where it would soon overflow."""
    limit = math.log(torch.finfo(logs.dtype).max) - 20
    return logs.clamp(max=limit).exp() * (1 + (logs - limit).relu())


@documented
class BagSampler(Sampler):
    """Batches of whole bags, as lists of row numbers, in a new order each epoch.

    Loop over it, or pass it to a `DataLoader` as `batch_sampler`.

    Parameters
    ----------
    bags_per_batch : int
        How many bags a batch has. An epoch's last batch may have fewer.
    rng : int or numpy.random.Generator, optional
        Repeats the epochs' orders. Without it they follow `torch.manual_seed`.

    Examples
    --------
    >>> from fastagg import Bags
    >>> sorted(BagSampler(Release(Bags.from_ids([0, 1, 0, 1]), [1.0, 3.0]), bags_per_batch=1))
    [[0, 2], [1, 3]]
    """

    def __init__(self, release: Release, bags_per_batch: int = 32, *, rng: Seed = None) -> None:
        self._bags = as_release(release).bags
        self.bags_per_batch = as_count(bags_per_batch, "bags_per_batch")
        self._rng = None if rng is None else as_generator(rng)

    def __len__(self) -> int:
        return -(-self._bags.n_bags // self.bags_per_batch)

    def __iter__(self) -> Iterator[list[int]]:
        n_bags, rows, bounds = self._bags.n_bags, self._bags._order, self._bags._bounds
        order = (torch.randperm if self._rng is None else self._rng.permutation)(n_bags)
        for first in range(0, n_bags, self.bags_per_batch):
            bags = order[first : first + self.bags_per_batch].tolist()
            yield np.concatenate([rows[bounds[bag] : bounds[bag + 1]] for bag in bags]).tolist()
