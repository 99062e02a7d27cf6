"""The losses of support vector machines, and the one-vs-rest sum that SGD takes.

Each is a function of the shortfall from the margin: `1 - z` for y = 1, and `1 + z` for y = 0. A
row's multiplier is its dual with the sign that makes it positive.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlr.objective.losses import LogisticLoss, Loss, RowPair, evaluate
from fastlr.runtime.jit import inline
from fastlr.runtime.types import Array

# The share of its curvature that a smoothed hinge reports where it is a sloping line. With none,
# Newton's method could not move a coefficient that has only such rows.
LINEAR_CURVATURE = 1e-12


class MarginLoss(Loss):
    """What the hinges share."""

    margin = 1.0

    @classmethod
    def check_targets(cls, y: Array) -> None:
        if (wrong := (y != 0) & (y != 1)).any():
            raise ValueError(f"A hinge loss needs y to hold only 0 and 1, not {y[wrong][0]:g}.")

    def fit_intercept_only(self, totals: Array) -> Array:
        """Return the log odds, held between the margins. The exact answer jumps from -1 to 1."""
        return np.clip(LogisticLoss().fit_intercept_only(totals), -1, 1)

    def clip_duals(self, y: Array, weights: Array, duals: Array) -> Array:
        signs = (1 - 2 * y)[:, None]
        return signs * np.clip(signs * duals, 0, self._caps(weights))

    def dual_room(self, weights: Array, duals: Array, metric: Array) -> float:
        moving = metric > 0
        lengths = self._distances(weights, duals)[moving] / np.sqrt(metric[moving])
        return float(lengths.min(initial=math.inf))

    def _caps(self, weights: Array) -> Array | float:
        """Return the largest that each multiplier can be."""
        return weights[:, None]

    def _distances(self, weights: Array, duals: Array) -> Array:
        """Return how far each multiplier is from the nearer of its bounds."""
        return np.minimum(np.abs(duals), self._caps(weights) - np.abs(duals))


class HingeLoss(MarginLoss):
    """`max(0, shortfall)`."""

    lipschitz = 0.5  # This sizes SGD's steps, as if the jump were spread between the two margins.
    jump = 1.0

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        sign = 2.0 * y - 1.0
        shortfall = 1.0 - sign * scores[at, 0]
        slopes[at, 0] = -sign * weight if shortfall >= 0 else 0.0
        curvatures[at, 0] = 0.0
        return weight * max(shortfall, 0.0)

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        return _margin_gap(y, weight, row, at, 0.0, weight)

    def dual_metric(self, weights: Array, rows: RowPair) -> Array:
        """Move only the multipliers that are between their bounds, in rows near the margin.

        Such a row's gap is at least its distance times its shortfall, and that is at most 4. So
        under a metric below the distance, a move adds no more than its length to the gap's root.
        """
        return self._distances(weights, rows.duals) / 2 * (np.abs(rows.scores) <= 3)

    def dual_room(self, weights: Array, duals: Array, metric: Array) -> float:
        is_valid = (metric <= self._distances(weights, duals)).all()
        return super().dual_room(weights, duals, metric) if is_valid else 0.0

    def smoothed(self, width: float) -> Loss:
        return SmoothedHingeLoss(1, width)


class SquaredHingeLoss(MarginLoss):
    """`max(0, shortfall)^2`."""

    lipschitz = 2.0

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        sign = 2.0 * y - 1.0
        shortfall = max(1.0 - sign * scores[at, 0], 0.0)
        slopes[at, 0] = -2.0 * sign * weight * shortfall
        curvatures[at, 0] = 2.0 * weight if shortfall > 0 else 0.0
        return weight * shortfall * shortfall

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        return _margin_gap(y, weight, row, at, 0.5, math.inf)

    def fit_intercept_only(self, totals: Array) -> Array:
        return np.diff(totals) / totals.sum()

    def _caps(self, weights: Array) -> float:
        return math.inf


class _Smoothing(NamedTuple):
    """The fields of `Loss`, and one more."""

    n_outputs: int
    spread: float


class SmoothedHingeLoss(_Smoothing, MarginLoss):  # type: ignore[misc]
    """The hinge's Moreau envelope: a parabola for shortfalls up to `spread`, and then a line."""

    @property
    def lipschitz(self) -> float:  # type: ignore[override]
        return 1 / self.spread

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        sign = 2.0 * y - 1.0
        shortfall = max(1.0 - sign * scores[at, 0], 0.0)
        share = min(shortfall / self.spread, 1.0)
        slopes[at, 0] = -sign * weight * share
        curvature = weight / self.spread * (1.0 if share < 1 else LINEAR_CURVATURE)
        curvatures[at, 0] = curvature if shortfall > 0 else 0.0
        return weight * share * (shortfall - 0.5 * self.spread * share)

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        return _margin_gap(y, weight, row, at, self.spread, weight)


@inline
def _margin_gap(y: float, weight: float, row: RowPair, at: int, spread: float, cap: float) -> float:
    """The gap of a loss whose conjugate is `spread a^2 / (2 weight) - a`, for a from 0 to `cap`."""
    sign = 2.0 * y - 1.0
    shortfall = 1.0 - sign * row.scores[at, 0]
    multiplier, own = -sign * row.shrink * row.duals[at, 0], -sign * row.slopes[at, 0]
    if multiplier == own:
        return 0.0
    if not 0 <= multiplier <= cap:
        return math.inf
    change = multiplier - own
    beyond_parabola = max(-shortfall, shortfall - spread * (cap / weight), 0.0)
    return 0.5 * spread * change * (change / weight) + abs(change) * beyond_parabola


class _Members(NamedTuple):
    """The fields of `Loss`, and one more."""

    n_outputs: int
    binary: Loss


class OneVsRestLoss(_Members, Loss):  # type: ignore[misc]
    """The sum, over the classes, of a binary loss for that class against the others."""

    @property
    def lipschitz(self) -> float:  # type: ignore[override]
        return self.binary.lipschitz

    def width(self) -> int:
        return self.n_outputs

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        row = slice(at, at + 1)
        z, slope, curvature = scores[row].T, slopes[row].T, curvatures[row].T  # a row per class
        total = 0.0
        for c in range(self.n_outputs):
            total += evaluate(self.binary, 1.0 if c == y else 0.0, weight, z, slope, curvature, c)
        return total

    def outcome_totals(self, y: Array, weights: Array) -> Array:
        """Return a row for each class: the weight of the other classes, and its own."""
        own = np.bincount(y.astype(np.intp), weights, self.n_outputs)
        return np.column_stack([own.sum() - own, own])

    def fit_intercept_only(self, totals: Array) -> Array:
        return np.hstack([self.binary.fit_intercept_only(pair) for pair in totals])
