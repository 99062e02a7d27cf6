"""Newton's method, or IRLS, on a factored Hessian. For the squared loss it is the direct solution.

Among equally good solutions it finds the one whose coefficients have the least norm.
"""

from collections.abc import Iterator

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cholesky import HessianFactor
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.solvers.newton import Move, Step, newton

# A factor is kept until the logarithm of some row's curvature has changed by this much.
MAX_DRIFT = 0.2
CHEAP_GRAM = 4e6  # This is about two milliseconds.


def newton_cholesky(start: Point, settings: Settings) -> Iterator[Iterate]:
    model = _FactoredModel()
    return newton(start, model.minimise, model.factor_after)


class _FactoredModel:
    _factor: HessianFactor | None = None
    _drift = 0.0

    def factor_after(self, move: Move) -> HessianFactor | None:
        self._drift += move.curvature_change
        if not self._drift <= MAX_DRIFT:
            self._factor, self._drift = None, 0.0
        return self._factor

    def minimise(self, point: Point, last: Move) -> Step:
        problem = point.evaluate("value", "loss_gradient").problem
        factor = self._factor = self._factor or HessianFactor(point)
        direction = -factor.solve(point.gradient)
        decrease = max(-float(np.vdot(point.gradient, direction)) / 2, 0.0)
        if factor.null_space.size and factor.resolved and problem.has_unpenalised:
            target = factor.least_norm((point.table + direction).reshape(-1, 1))
            direction = target.reshape(problem.shape) - point.table
        if not problem.intercept:
            direction[-1] = 0
        return Step(direction, decrease, 2 * decrease * self._drift**2, _worth_polishing(problem))


def _worth_polishing(problem: Problem) -> bool:
    """Unpenalised coefficients are read digit by digit. The others only get what is nearly free."""
    cheap = problem.loss.constant_hessian or problem.data.sizes.gram_cost < CHEAP_GRAM
    return cheap or problem.has_unpenalised
