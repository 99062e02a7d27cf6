"""The losses, each written once for every solver.

A loss works on one row `at` of tables with a column per score: one column, or one per class.
"""

import math
from typing import NamedTuple, Protocol, TypeAlias

from fastlr.objective.fastmath import exp_nonpositive, log1p_unit
from fastlr.runtime.jit import generic, kernel
from fastlr.runtime.types import Array


class LogisticLoss(NamedTuple):
    """`log(1 + exp(z)) - y z`, for y in [0, 1]."""

    max_curvature: float = 0.25

    def width(self) -> int:
        return 1

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        z = scores[at, 0]
        # Seen from the likelier class, nothing cancels however large the score is.
        odds = exp_nonpositive(-abs(z))
        likely = 1.0 / (1.0 + odds)
        unlikely = odds * likely
        missed = 1.0 - y if z > 0 else y
        slopes[at, 0] = weight * (missed - unlikely if z > 0 else unlikely - missed)
        curvatures[at, 0] = weight * likely * unlikely
        return weight * (log1p_unit(odds) + missed * abs(z))


class SquaredLoss(NamedTuple):
    """`(z - y)^2 / 2`."""

    max_curvature: float = 1.0

    def width(self) -> int:
        return 1

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        residual = scores[at, 0] - y
        slopes[at, 0] = weight * residual
        curvatures[at, 0] = weight
        return 0.5 * weight * residual * residual


class SoftmaxLoss(NamedTuple):
    """`log(sum(exp(z))) - z[y]`.

    Its curvatures are the weighted probabilities a: the Hessian is `diag(a) - a a' / sum(a)`.
    """

    n_classes: int
    max_curvature: float = 0.5

    def width(self) -> int:
        return self.n_classes

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        label, best, top = int(y), 0, scores[at, 0]
        for c in range(self.n_classes):
            best, top = c if scores[at, c] > top else best, max(top, scores[at, c])
        others = 0.0  # apart from the best class's 1, so that a tiny loss keeps its digits
        for c in range(self.n_classes):
            odds = exp_nonpositive(scores[at, c] - top)
            curvatures[at, c] = odds
            others += odds if c != best else 0.0
        scale = weight / (1.0 + others)
        for c in range(self.n_classes):
            curvatures[at, c] *= scale
            slopes[at, c] = curvatures[at, c]
        slopes[at, label] = -scale * others if label == best else slopes[at, label] - weight
        return weight * (math.log1p(others) + (top - scores[at, label]))


Loss: TypeAlias = LogisticLoss | SquaredLoss | SoftmaxLoss


class AnyLoss(Protocol):
    """What the kernels need of a loss. SGD takes some that are not smooth."""

    @property
    def max_curvature(self) -> float: ...

    def width(self) -> int: ...

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float: ...


@generic
def width(loss: AnyLoss) -> int:
    """Return the number of scores in a row. Where it is 1, loops over it compile away."""
    return loss.width()


@generic
def evaluate(
    loss: AnyLoss, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
) -> float:
    """Return the weighted loss at `scores[at]`, and store its two derivatives in row `at`."""
    return loss.evaluate(y, weight, scores, slopes, curvatures, at)


@kernel
def evaluate_rows(
    loss: Loss, y: Array, weights: Array, scores: Array, slopes: Array, curvatures: Array
) -> float:
    total = 0.0
    for i in range(len(y)):
        total += evaluate(loss, y[i], weights[i], scores, slopes, curvatures, i)
    return total
