"""Tells when unpenalised features separate the classes, so that the optimum lies at infinity."""

import numpy as np

from fastlr.convergence.bounds import MAX_REACH
from fastlr.matrix.layouts import to_scipy
from fastlr.objective.point import Line, Point
from fastlr.objective.problem import Problem, Samples
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array

SETTLED = 1e-4  # a relative gain below which a fit that is known to have no optimum may end


class Separation:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def shown_by(self, line: Line, after: Point) -> bool:
        """Whether a long Newton step along `line` shows it, and the objective has settled."""
        problem, before = self._problem, line.origin
        if not problem.has_free_features or after is before:
            return False
        gain = before.value - after.value
        if gain <= SETTLED * before.value and self._one_feature_separates:
            return True
        if gain > problem.negligible:
            return False
        # An outlier also makes long steps that gain little, but not this little.
        return Line(before, line.direction * problem.penalty.free()[:, None]).reach > MAX_REACH

    @lazy
    def _one_feature_separates(self) -> bool:
        """Whether some free coefficient helps every row it touches, however far it goes."""
        problem = self._problem
        net, gross = problem.shards.sum(_agreement, problem.shape[1])
        may_fall = problem.penalty.l1_negative[:-1, None] == 0
        helps = np.where(may_fall, np.abs(net), net) > (1 - 1e-14) * gross
        return bool(helps[problem.penalty.free()[:-1]].any())


def _agreement(rows: Samples, width: int) -> Array:
    """Return each column's sum with the sign of the outcome, and its sum of magnitudes."""
    X, y = to_scipy(rows.X), rows.y[:, None]
    outcomes = y if width == 1 else y == np.arange(width)
    present = np.broadcast_to(rows.weights[:, None] > 0, outcomes.shape).astype(float)
    return np.array([X.T @ ((2 * outcomes - 1) * present), abs(X.copy()).T @ present])
