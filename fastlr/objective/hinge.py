"""The losses that only stochastic gradient descent takes."""

from typing import NamedTuple

import numpy as np

from fastlr.objective.losses import LogisticLoss, Loss, evaluate
from fastlr.runtime.types import Array


class HingeLoss(Loss):
    """`max(0, 1 - z)` for y = 1, and `max(0, 1 + z)` for y = 0."""

    lipschitz = 0.5  # Its slope jumps by 1, which counts as spread between the two margins.

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        sign = 2.0 * y - 1.0
        shortfall = 1.0 - sign * scores[at, 0]
        slopes[at, 0] = -sign * weight if shortfall >= 0 else 0.0
        curvatures[at, 0] = 0.0
        return weight * max(shortfall, 0.0)

    def fit_intercept_only(self, totals: Array) -> Array:
        """Return the log odds, held between the margins. The exact answer jumps from -1 to 1."""
        return np.clip(LogisticLoss().fit_intercept_only(totals), -1, 1)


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
