"""Minimises a model: sweeps find which coefficients are zero, and linear solves do the rest."""

from collections.abc import Callable

import numpy as np

from fastlr.runtime.types import Array
from fastlr.solvers.cd.model import Model

MAX_ROUNDS = 8
ROUGHEST = 0.3  # the most of its slopes that a linear solve may leave
MAX_SWEEPS = 4  # in one round
LOOSEST, TIGHT, TIGHTEST = 0.1, 0.01, 1e-6  # shares of the model's decrease that may be left
# The L1 gap is linear in the slopes, so a step leaves a gap of about this many times its gain: from
# coefficients that it sets free, and from the model's own error. Solving further would be wasted.
AFTERMATH = 1e4


def minimise(model: Model, arrange: Callable[[Array], Array], goal: float) -> tuple[float, float]:
    """Return the model's decrease, and a guess at its gap. A gap of `goal` is small enough."""
    order = np.arange(len(model.x), dtype=np.uint32)
    decrease = 0.0
    for solves in range(MAX_ROUNDS):
        for count in range(1, MAX_SWEEPS + 1):
            gain = model.sweep(arrange(order))
            decrease, left = decrease + gain, count * gain
            # Solve loosely while the model is a poor guide, and ever tighter near the end.
            share = min(max(100 * decrease / model.scale, TIGHTEST), LOOSEST)
            if (solves or not model.exact) and left <= share * decrease and decrease > goal:
                return decrease, left
            if share < TIGHT:
                break
        gradient = model.gradient()
        before = model.gap(gradient)
        if before <= goal and not model.exact:
            return decrease, before
        target = goal
        if decrease <= goal and not model.exact:
            target = max(goal, min(AFTERMATH * decrease, ROUGHEST * before))
        enough = (share * max(decrease, 0.0) / left) ** 0.5 if left > 0 else 1.0
        accuracy = max(min(0.7 * enough, ROUGHEST), 0.3 * target / before if before else 0.0)
        model.descend_on_support(gradient, accuracy)
        gradient = model.gradient()
        decrease, gap = model.decrease(gradient), model.gap(gradient)
        if gap <= target or model.exhausted or (gap < 3 * accuracy * before and decrease > goal):
            break
    return decrease, gap
