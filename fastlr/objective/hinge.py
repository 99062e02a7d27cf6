"""The losses that only stochastic gradient descent takes."""

from typing import NamedTuple

from fastlr.objective.losses import LogisticLoss, evaluate
from fastlr.runtime.types import Array


class HingeLoss(NamedTuple):
    """`max(0, 1 - z)` for y = 1, and `max(0, 1 + z)` for y = 0."""

    lipschitz: float = 0.5  # it has none; this is its bend, spread between the two margins

    def width(self) -> int:
        return 1

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        sign = 2.0 * y - 1.0
        shortfall = 1.0 - sign * scores[at, 0]
        slopes[at, 0] = -sign * weight if shortfall >= 0 else 0.0
        curvatures[at, 0] = 0.0
        return weight * max(shortfall, 0.0)


class OneVsRestLoss(NamedTuple):
    """The sum, over the classes, of a binary loss for that class against the others."""

    binary: HingeLoss | LogisticLoss
    n_classes: int
    lipschitz: float

    def width(self) -> int:
        return self.n_classes

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        row, total = slice(at, at + 1), 0.0
        z, slope, bend = scores[row].T, slopes[row].T, curvatures[row].T  # each class becomes a row
        for c in range(self.n_classes):
            total += evaluate(self.binary, 1.0 if c == y else 0.0, weight, z, slope, bend, c)
        return total
