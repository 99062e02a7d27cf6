"""The elastic net, with a strength for each coefficient."""

import math
from typing import NamedTuple

import numpy as np

from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import Array


class Penalty(NamedTuple):
    """One entry per row of the table of coefficients; the last, the intercept's, is zero.

    The L1 part has a slope on each side of zero. `positive=True` is an infinite left slope,
    so no solver needs a case for it.
    """

    l1: Array
    l1_negative: Array
    l2: Array

    def value(self, table: Array) -> float:
        return _value(self.l1, self.l2, table)

    def along(self, table: Array, direction: Array, ahead: bool) -> tuple[float, float]:
        """Return the slope and the curvature along `direction`, just `ahead` or just behind."""
        return _along(self.l1, self.l2, table, direction, 1.0 if ahead else -1.0)

    def room(self, table: Array, direction: Array) -> float:
        """Return how far along `direction` the coefficients that must not be negative stay so."""
        bounded = np.isinf(self.l1_negative)
        table, direction = table[bounded], direction[bounded]
        lengths = -table[direction < 0] / direction[direction < 0]
        return (1 - 1e-12) * float(lengths.min(initial=np.inf))

    def pulls(self, gradient: Array) -> Array:
        """Return the multiple of the L1 part that would just hold each coefficient at zero."""
        l1, l1_negative = self.l1[:, None], self.l1_negative[:, None]
        return np.where(l1 > 0, np.maximum(-gradient / l1, gradient / l1_negative), np.inf)

    def support(self, x: Array, diagonal: Array) -> tuple[Array, Array]:
        """Return the coordinates that are free to move, and their signs: 0 if they may cross zero.

        `diagonal` is the loss's curvature in each.
        """
        face = np.flatnonzero(((x != 0) | (self.l1_negative == 0)) & (diagonal + self.l2 > 0))
        return face, np.sign(x[face]) * (self.l1_negative[face] > 0)

    def free(self) -> Array:
        """Return which rows of the table have no penalty; the intercept's is one of them."""
        return self.l1 + self.l2 == 0

    def take(self, features: Array) -> "Penalty":
        return Penalty(self.l1[features], self.l1_negative[features], self.l2[features])

    def times(self, strength: float) -> "Penalty":
        l1 = strength * self.l1
        return Penalty(l1, np.where(np.isinf(self.l1_negative), np.inf, l1), strength * self.l2)

    def proximal(self, table: Array, steps: Array | float) -> Array:
        """Return the minimiser of `penalty(x) + sum((x - table)^2 / steps) / 2`."""
        l1, l1_negative, l2 = (steps * strengths[:, None] for strengths in self)
        # Unlike clip, fmax ignores the NaN of a zero step times an infinite slope.
        return (table - np.fmax(np.minimum(table, l1), -l1_negative)) / (1 + l2)


@inline
def shrink(value: float, threshold: float, threshold_negative: float) -> float:
    """Move `value` towards zero by the threshold on its side, without a branch."""
    clipped = value if value < threshold else threshold
    return value - (clipped if clipped > -threshold_negative else -threshold_negative)


@kernel
def _value(l1: Array, l2: Array, table: Array) -> float:
    total = 0.0
    if table.shape[1] == 1:  # apart, so that the long loop is the one that vectorises
        for j in range(len(table)):
            total += abs(table[j, 0]) * (l1[j] + 0.5 * l2[j] * abs(table[j, 0]))
        return total
    for j in range(len(table)):
        for c in range(table.shape[1]):
            total += abs(table[j, c]) * (l1[j] + 0.5 * l2[j] * abs(table[j, c]))
    return total


@kernel
def _along(
    l1: Array, l2: Array, table: Array, direction: Array, side: float
) -> tuple[float, float]:
    slope = bend = 0.0
    if table.shape[1] == 1:
        for j in range(len(table)):
            slope += _slope(l1[j], l2[j], table[j, 0], direction[j, 0], side)
            bend += l2[j] * direction[j, 0] ** 2
        return slope, bend
    for j in range(len(table)):
        for c in range(table.shape[1]):
            slope += _slope(l1[j], l2[j], table[j, c], direction[j, c], side)
            bend += l2[j] * direction[j, c] ** 2
    return slope, bend


@inline
def _slope(l1: float, l2: float, w: float, change: float, side: float) -> float:
    return change * (math.copysign(l1, w if w else side * change) + l2 * w)
