"""Tells when unpenalised features separate the classes, so that the optimum lies at infinity."""

from functools import cached_property

import numpy as np

from fastlr.matrix.layouts import to_scipy
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss
from fastlr.objective.point import Line, Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import EPSILON, Array

SETTLED = 1e-4  # A fit that is known to have no optimum may end at this relative gain.
NEGLIGIBLE = 1e-12  # A loss below this share of the smaller outcomes' weight is as good as none.
LONG_STEP = 0.5  # Newton's steps towards infinity change some score by about 1.
UNANIMOUS = 1 - 64 * EPSILON  # A sum this near that of its terms' sizes has terms of one sign.


def may_separate(problem: Problem) -> bool:
    if not problem.has_unpenalised or problem.loss.coercive:
        return False
    _, _, lower, upper = problem.penalty
    return bool((problem.penalty.unpenalised() & np.isinf(upper - lower))[:-1].any())


def is_completely_separated(point: Point) -> bool:
    """Whether the loss is as good as none, although some row's has no best score."""
    problem = point.problem
    if not (may_separate(problem) and point.value <= _negligible(problem)):
        return False
    return bool(problem.shards.peek(_receding_weight, problem.loss))


def _receding_weight(rows: Samples, loss: Loss) -> float:
    return float(rows.weights @ loss.recession_signs(rows.y).any(axis=1))


def _negligible(problem: Problem) -> float:
    return NEGLIGIBLE * float(problem.outcome_totals.sum() - problem.outcome_totals.max())


class Separation:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def shown_by(self, line: Line, after: Point) -> bool:
        """Whether a long Newton step along `line` shows it, and the objective has settled."""
        problem, before = self._problem, line.origin
        if not may_separate(problem) or after is before or line.max_change <= LONG_STEP:
            return False
        gain = before.value - after.value
        if gain <= SETTLED * before.value and self._one_feature_separates:
            return True
        # Bounds can force a loss so large that its rounding hides a real gain.
        if gain + problem.bounded * EPSILON * before.value > _negligible(problem):
            return False
        # An outlier also makes long steps that gain little, but not this little.
        _, _, lower, upper = problem.penalty
        endless = np.isinf(np.where(line.direction > 0, upper[:, None], lower[:, None]))
        direction = line.direction * (endless & problem.penalty.unpenalised()[:, None])
        return Line(before, direction).max_change > LONG_STEP

    @cached_property
    def _one_feature_separates(self) -> bool:
        return bool(lone_separators(self._problem).any())


def lone_separators(problem: Problem) -> Array:
    """Return which unpenalised features help every row that they touch, however far they go."""
    penalty = problem.penalty.take(slice(-1))
    net, gross = problem.shards.sum(_agreement, problem.loss)
    rising = (net > UNANIMOUS * gross) & np.isinf(penalty.upper)[:, None]
    falling = (-net > UNANIMOUS * gross) & np.isinf(penalty.lower)[:, None]
    return np.asarray((rising | falling).any(axis=1) & penalty.unpenalised())


def _agreement(rows: Samples, loss: Loss) -> Array:
    """Return each column's sum with the sign of the outcome, and its sum of magnitudes."""
    X, signs = to_scipy(rows.X), loss.recession_signs(rows.y)
    present = np.broadcast_to(rows.weights[:, None] > 0, signs.shape).astype(float)
    return np.array([X.T @ (signs * present), abs(X.copy()).T @ present])
