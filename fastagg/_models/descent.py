"""Newton's method in a trust region, for GLMs.

The region limits how far a step can move any one row's linear predictor. A plain line search
would not do: a rare column's coefficient barely shows in the loss, so a full step throws it onto
a plateau that the bag loss never leaves, and a shortened step holds back all the other columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastagg._utils.thresholds import thresholds
from fastagg._utils.types import FloatArray

FLAT = 1e-6  # Curvature that has fallen to this share of the start's means separation.
_STEPS_WHILE_FLAT, _WATCHED_STEPS = 30, 40

Watch = Callable[[FloatArray], bool]
"""From the inverse of Fisher's matrix to whether to go on. A fit that is watched also gives up at
the first sign of separation."""


class Quadratic(NamedTuple):
    """Near a point, the loss is about `value - 2 * descent @ step + step @ hessian @ step`."""

    value: float
    descent: FloatArray
    hessian: FloatArray
    fisher: FloatArray


def descend(
    evaluate: Callable[[FloatArray, bool], Quadratic],
    here: Quadratic,
    whitener: FloatArray,
    scale: float,
    convex: bool,
    is_hopeful: Watch | None,
) -> tuple[FloatArray, FloatArray, bool]:
    """From 0, where Fisher's matrix is the identity: the last point, its matrix, and convergence.

    `evaluate(point, exact)` gives the true Hessian if `exact`, and may otherwise give Fisher's.
    Steps `whitener @ u` with |u| = 1 move a predictor by about 1 at most. `scale` is the loss's.
    """
    point, radius, flat_steps = np.zeros(len(whitener)), 32.0 if convex else 4.0, 0
    # Newton's last step squares the error, but Fisher scoring's only divides it.
    tolerance = scale * (1e-13 if convex else 1e-18)
    for count in range(thresholds().most_newton_steps):
        step, gain, length = _step_within(here, whitener, radius)
        if gain <= tolerance:
            return point + step, here.fisher, radius > 1e-6
        there = evaluate(point + step, not convex and count >= thresholds().scoring_steps)
        achieved = here.value - there.value
        if gain < 1e-11 * (abs(here.value) + scale) and np.isfinite(achieved):
            # Values this close differ only by rounding, but their slopes still tell.
            achieved = float((here.descent + there.descent) @ step)
        if achieved > 0:
            point, here = point + step, there
        if achieved < 0.25 * gain:
            radius = length / 4
        elif achieved > 0.75 * gain:
            radius = max(radius, 2 * length)
        least = np.linalg.eigvalsh(here.fisher)[0]
        is_stuck = least < FLAT or count == _WATCHED_STEPS
        if is_hopeful and (is_stuck or not is_hopeful(np.linalg.inv(here.fisher).astype(float))):
            break
        if least < 1e-12:  # The loss falls for ever. Let the other directions settle, then stop.
            radius, flat_steps = min(radius, 8.0), flat_steps + 1
            if flat_steps == _STEPS_WHILE_FLAT:
                break
    return point, here.fisher, False


def _step_within(
    here: Quadratic, whitener: FloatArray, radius: float
) -> tuple[FloatArray, float, float]:
    """The best step of at most `radius`, the fall in the loss that it promises, and its length."""
    values, vectors = np.linalg.eigh(whitener.T @ here.hessian @ whitener)
    # Downward curvature is treated as upward, which still leads downhill.
    values, slopes = np.maximum(np.abs(values), 1e-150), vectors.T @ (whitener.T @ here.descent)
    too_little, damping = 0.0, 0.0
    if np.hypot.reduce(slopes / values) > radius:
        damping = float(np.hypot.reduce(slopes)) / radius
        for _ in range(40):
            middle = (too_little + damping) / 2
            too_long = np.hypot.reduce(slopes / (values + middle)) > radius
            too_little, damping = (middle, damping) if too_long else (too_little, middle)
    moves = slopes / (values + damping)
    gain = float(moves @ (2 * slopes - values * moves))
    return whitener @ (vectors @ moves), gain, float(np.linalg.norm(moves))
