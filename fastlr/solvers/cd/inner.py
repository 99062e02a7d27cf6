"""Minimises a model: sweeps find which coefficients are zero, and linear solves do the rest."""

from collections.abc import Callable

import numpy as np

from fastlr.jit import Array
from fastlr.solvers.cd.model import Model

MAX_ROUNDS = 30
MAX_CLAMPS = 8


def minimise(
    model: Model, arrange: Callable[[Array], Array], share: float, goal: float
) -> tuple[float, float]:
    """Return the decrease and the gap, once at most `share` of the decrease seems to be left.

    Stop sooner if the gap reaches `goal`.
    """
    order = np.arange(len(model.x), dtype=np.uint32)
    decrease = 0.0
    for _ in range(MAX_ROUNDS):
        for count in range(1, int(model.sweeps_per_solve()) + 1):
            gain = model.sweep(arrange(order))
            decrease += gain
            if count * gain <= share * decrease:
                break
        gradient = model.gradient()
        gap = model.gap(gradient)
        if gap <= goal or (count * gain <= share * decrease and decrease > goal / 100):
            break
        decrease = _solve_on_support(model, gradient)
    return model.decrease(model.gradient()), gap


def _solve_on_support(model: Model, gradient: Array) -> float:
    """With the signs fixed the model is a plain quadratic: jump towards its minimum.

    Coefficients that would change sign are held at zero while the others are solved again.
    If that fails to gain, go only as far as the first zero, which always does.
    """
    x, (l1, l1_negative, l2) = model.x, model.penalty
    start, to_beat = x.copy(), model.decrease(gradient)
    signs, kinked = np.sign(x), l1_negative > 0
    cautious = start
    for attempt in range(MAX_CLAMPS):
        face = np.flatnonzero(((x != 0) | ~kinked) & (model.diagonal + l2 > 0))
        if not len(face):
            break
        step = np.zeros(len(x))
        step[face] = model.solve_face(face, (gradient + l2 * x + l1 * signs)[face], 0.03)
        crossed = kinked & ((x + step) * signs < 0)
        if attempt == 0 and crossed.any():
            distances = np.where(crossed, -x / step, np.inf)
            cautious = np.where(distances == distances.min(), 0.0, x + distances.min() * step)
            cautious[kinked & (cautious * signs < 0)] = 0
        model.move(np.where(crossed, 0.0, x + step))
        gradient = model.gradient()
        if (decrease := model.decrease(gradient)) > to_beat:
            return decrease
        if not crossed.any():
            break
    model.move(cautious)
    if not model.decrease(model.gradient()) >= to_beat:
        model.move(start)
    return model.decrease(model.gradient())
