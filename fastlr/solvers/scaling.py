"""A change of variables that centres and scales the columns without touching X."""

import numpy as np

from fastlr.jit import Array
from fastlr.model.objective import Point


class Scaling:
    """A map S from well-conditioned variables to coefficients; `S S'` imitates the inverse Hessian.

    Centring removes the largest eigenvalue of non-negative data, and frees the intercept.
    """

    def __init__(self, point: Point) -> None:
        self.means, spreads = point.moments
        curvatures = spreads + point.problem.penalty.l2
        self.inverses = np.divide(1, curvatures, out=np.zeros_like(spreads), where=curvatures > 0)
        self.inverses[-1] *= point.problem.intercept

    def centre(self, gradient: Array) -> Array:
        """Return the gradient as it would be if the intercept followed each coefficient."""
        return gradient - self.means[:, None] * gradient[-1]

    def uncentre(self, step: Array) -> Array:
        """Make the intercept follow a step in the coefficients, in place."""
        step[-1] -= self.means @ step
        return step

    def precondition(self, gradient: Array) -> Array:
        step = self.centre(gradient)
        step *= self.inverses[:, None]
        return self.uncentre(step)
