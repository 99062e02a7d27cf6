"""The elastic net within a box: `l1 |w| + l2 w^2 / 2` for `lower <= w <= upper`."""

import math
from typing import NamedTuple, Self

import numpy as np

from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import EPSILON, Array


class Support(NamedTuple):
    """The coordinates that are between breakpoints, where the penalty is a plain quadratic."""

    indices: Array
    signs: Array  # of the L1 part's slope
    low: Array  # the nearest breakpoint on each side
    high: Array


class Penalty(NamedTuple):
    """One entry for each row of the coefficients. The last is the intercept's, and has none."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    @classmethod
    def unbounded(cls, l1: Array, l2: Array) -> Self:
        return cls(l1, l2, np.full(len(l1), -np.inf), np.full(len(l1), np.inf))

    @classmethod
    def elastic_net(
        cls, l1: Array | float, l2: Array | float, scales: Array, positive: bool
    ) -> Self:
        """Return the penalty on `scales * w`, with an entry for the intercept."""
        penalty = cls.unbounded(np.zeros(len(scales) + 1), np.zeros(len(scales) + 1))
        np.multiply(l1, scales, out=penalty.l1[:-1])
        np.multiply(l2, scales, out=penalty.l2[:-1])
        penalty.l2[:-1] *= scales
        if positive:
            penalty.lower[:-1] = 0
        return penalty

    def take(self, features: Array | slice) -> Penalty:
        return Penalty(*(part[features] for part in self))

    def times(self, strength: float) -> Penalty:
        return Penalty(strength * self.l1, strength * self.l2, self.lower, self.upper)

    def unpenalised(self) -> Array:
        return self.l1 + self.l2 == 0

    def within(self, lower: Array | float, upper: Array | float) -> Penalty:
        """Return the penalty with the features also held to these bounds."""
        narrowed = self._replace(lower=self.lower.copy(), upper=self.upper.copy())
        np.maximum(self.lower[:-1], lower, out=narrowed.lower[:-1])
        np.minimum(self.upper[:-1], upper, out=narrowed.upper[:-1])
        return narrowed

    def bounded(self) -> Array:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def value(self, table: Array) -> float:
        return _value(self.l1, self.l2, table)

    def along(self, table: Array, direction: Array, ahead: bool) -> tuple[float, float]:
        """Return the slope and the curvature along `direction`, just `ahead` or just behind."""
        return _along(self.l1, self.l2, table, direction, 1.0 if ahead else -1.0)

    def clip(self, table: Array) -> Array:
        return np.clip(table, self.lower[:, None], self.upper[:, None])

    def snap(self, table: Array, origin: Array) -> Array:
        """Put on its bound each coefficient that a step from `origin` took to within rounding."""
        lower, upper = self.lower[:, None], self.upper[:, None]
        rounding = 2 * EPSILON * np.abs(table - origin)
        table = np.where(table <= lower + rounding, lower, table)
        return np.where(table >= upper - rounding, upper, table)

    def max_step(self, table: Array, direction: Array) -> float:
        """Return how far along `direction` the coefficients stay within their bounds."""
        ends = np.where(direction > 0, self.upper[:, None], self.lower[:, None])
        return float(np.min((ends - table) / direction, where=direction != 0, initial=np.inf))

    def proximal(self, table: Array, steps: Array | float) -> Array:
        """Return the minimiser of `penalty(x) + sum((x - table)^2 / steps) / 2`."""
        thresholds = steps * self.l1[:, None]
        shrunk = table - np.clip(table, -thresholds, thresholds)
        return self.clip(shrunk / (1 + steps * self.l2[:, None]))

    def support(self, x: Array, diagonal: Array) -> Support:
        """Return the coordinates of x that can move. `diagonal` is the loss's curvature in each."""
        fixed = ((x == 0) & (self.l1 > 0)) | (x == self.lower) | (x == self.upper)
        indices = np.flatnonzero(~fixed & (diagonal + self.l2 > 0))
        signs = np.sign(x[indices] * self.l1[indices].astype(bool))
        lower, upper = self.lower[indices], self.upper[indices]
        low = np.where(signs > 0, np.maximum(lower, 0), lower)
        high = np.where(signs < 0, np.minimum(upper, 0), upper)
        return Support(indices, signs, low, high)

    def critical_strengths(self, gradient: Array) -> Array:
        """Return the multiple of the L1 part that would just hold each feature nearest zero."""
        out = np.empty(len(gradient))
        _critical_strengths(self, gradient, out)
        return out

    def dual_shrinks(self, gradient: Array, noise: Array) -> tuple[float, float]:
        """Return the factors that bring `gradient`, known to within `noise`, inside the L1 part.

        The first covers the features with no L2 part, as feasibility demands. The second covers
        all that have an L1 part.
        """
        return _dual_shrinks(self, gradient, noise)

    def fenchel_young(self, table: Array, gradient: Array, noise: Array, shrink: float) -> float:
        """Return the most that `g(w) + g*(-v) + v w` can be, for `v = shrink * gradient`.

        This is the penalty's part of the duality gap, over the rows that `gradient` has.
        """
        return _fenchel_young(self, table, gradient, noise, shrink)


@inline
def soft_threshold(value: float, threshold: float) -> float:
    """Move `value` towards zero by `threshold`, without a branch."""
    clipped = value if value < threshold else threshold
    return value - (clipped if clipped > -threshold else -threshold)


@inline
def prox(value: float, threshold: float, scale: float, lower: float, upper: float) -> float:
    """Return the minimiser of `x^2 / (2 scale) - value x + threshold |x|` within the bounds."""
    x = scale * soft_threshold(value, threshold)
    x = x if x > lower else lower
    return x if x < upper else upper


@inline
def at_breakpoint(penalty: Penalty, j: int, x: float) -> bool:
    return (x == 0 and penalty.l1[j] > 0) or x == penalty.lower[j] or x == penalty.upper[j]


@inline
def kkt_violation(penalty: Penalty, j: int, x: float, gradient: float) -> float:
    """Return how steeply the objective falls as x moves, where the loss has this `gradient`."""
    slope, l1 = gradient + penalty.l2[j] * x, penalty.l1[j]
    upwards = -slope - (l1 if x >= 0 else -l1) if x < penalty.upper[j] else 0.0
    downwards = slope + (l1 if x > 0 else -l1) if x > penalty.lower[j] else 0.0
    return max(upwards, downwards, 0.0)


@kernel
def _value(l1: Array, l2: Array, table: Array) -> float:
    total = 0.0
    if table.shape[1] == 1:  # This case is apart, so that the long loop is the one that vectorises.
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
    slope = curvature = 0.0
    if table.shape[1] == 1:
        for j in range(len(table)):
            slope += _slope(l1[j], l2[j], table[j, 0], direction[j, 0], side)
            curvature += l2[j] * direction[j, 0] ** 2
        return slope, curvature
    for j in range(len(table)):
        for c in range(table.shape[1]):
            slope += _slope(l1[j], l2[j], table[j, c], direction[j, c], side)
            curvature += l2[j] * direction[j, c] ** 2
    return slope, curvature


@inline
def _slope(l1: float, l2: float, w: float, change: float, side: float) -> float:
    return change * (math.copysign(l1, w if w else side * change) + l2 * w)


@kernel
def _critical_strengths(penalty: Penalty, gradient: Array, out: Array) -> None:
    for j in range(len(out)):
        steepest = 0.0
        may_rise = penalty.upper[j] > max(penalty.lower[j], 0.0)
        may_fall = penalty.lower[j] < min(penalty.upper[j], 0.0)
        for c in range(gradient.shape[1]):
            steepest = max(steepest, -gradient[j, c] if may_rise else 0.0)
            steepest = max(steepest, gradient[j, c] if may_fall else 0.0)
        out[j] = steepest / penalty.l1[j] if penalty.l1[j] else math.inf


@kernel
def _dual_shrinks(penalty: Penalty, gradient: Array, noise: Array) -> tuple[float, float]:
    needed = possible = 1.0
    for j in range(len(gradient)):
        l1 = penalty.l1[j]
        for c in range(gradient.shape[1] if l1 else 0):
            margin = noise[j, min(c, noise.shape[1] - 1)]
            if abs(gradient[j, c]) + margin <= l1:
                continue
            side = -gradient[j, c] if penalty.upper[j] == math.inf else -math.inf
            side = max(side, gradient[j, c] if penalty.lower[j] == -math.inf else -math.inf)
            factor = l1 / max(side + margin, l1)
            possible = min(possible, factor)
            needed = min(needed, 1.0 if penalty.l2[j] else factor)
    return needed, possible


@inline
def _coordinate_gap(penalty: Penalty, j: int, w: float, v: float) -> float:
    """Return how far `g(x) + v x` falls, from `x = w` to its minimum."""
    l1, l2 = penalty.l1[j], penalty.l2[j]
    scale = 1 / l2 if l2 else math.inf if abs(v) > l1 else 0.0
    x = prox(-v, l1, scale, penalty.lower[j], penalty.upper[j])
    if math.isinf(x):
        return math.inf
    if w * x > 0:  # With equal signs, the terms that cancel can be added first.
        return (w - x) * (v + math.copysign(l1, w) + 0.5 * l2 * (w + x))
    return (w - x) * (v + 0.5 * l2 * (w + x)) + l1 * (abs(w) - abs(x))


@kernel
def _fenchel_young(
    penalty: Penalty, table: Array, gradient: Array, noise: Array, shrink: float
) -> float:
    total = 0.0
    for j in range(len(gradient)):
        l1, l2 = penalty.l1[j], penalty.l2[j]
        ridge = l1 == 0 and l2 > 0 and penalty.upper[j] == -penalty.lower[j] == math.inf
        for c in range(gradient.shape[1]):
            w, v = table[j, c], shrink * gradient[j, c]
            margin = shrink * noise[j, min(c, noise.shape[1] - 1)]
            if ridge:
                total += (abs(v + l2 * w) + margin) ** 2 / (2 * l2)
            elif w or not abs(v) + margin <= l1:
                # The gap is convex in v, so it is largest at one end of v's interval.
                below = _coordinate_gap(penalty, j, w, v - margin)
                total += max(below, _coordinate_gap(penalty, j, w, v + margin))
    return total
