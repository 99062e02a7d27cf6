"""The Newton model over a working set of coordinates:

    q(x) = g . (x - x0) + (x - x0)' H (x - x0) / 2 + penalty(x)

Sweeps of coordinate descent find which coefficients are zero, and linear solves do the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import ClassVar

import numpy as np

from fastlr.convergence.estimates import estimate_gap, mean_gap
from fastlr.linalg.cg import Operator, conjugate_gradient
from fastlr.linalg.low_rank import Blocks
from fastlr.objective.penalty import Penalty, Support, prox
from fastlr.objective.point import Point
from fastlr.runtime.jit import inline
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.cd.breakpoints import Crossings, Face, first_breakpoint

MAX_ROUNDS = 8  # Each is some sweeps and a linear solve.
MAX_SWEEPS = 4  # in one round
MAX_PRODUCTS = 200  # in one linear solve
# The forcing term is the share of the model's decrease that may be left. It is loose while the
# model is a poor guide, and tightens with the decrease. Below TIGHT, sweeps are too slow for it.
FORCING_RATE, LOOSEST, TIGHT, TIGHTEST = 100, 0.1, 0.01, 1e-6
ROUGHEST = 0.3  # the most of its slopes that a linear solve may leave
# The L1 gap is linear in the slopes, so a step leaves a gap of about this many times its gain: from
# coefficients that it sets free, and from the model's own error. Solving further would be wasted.
GAP_PER_GAIN = 1e4
DAMPING = 1e-12  # This share of the diagonal keeps conjugate gradients off a singular support.


@inline
def update(
    penalty: Penalty, x: Array, k: int, slope: float, curvature: float
) -> tuple[float, float]:
    """Minimise along coordinate k, where the loss's model has this slope and curvature.

    Return the change, and what the model gained by it.
    """
    old, l1 = x[k], penalty.l1[k]
    slope += penalty.l2[k] * old
    curvature += penalty.l2[k]
    scale = 1 / curvature if curvature > 0 else 0.0
    x[k] = new = prox(curvature * old - slope, l1, scale, penalty.lower[k], penalty.upper[k])
    change = new - old
    return change, -change * (slope + 0.5 * curvature * change) - l1 * (abs(new) - abs(old))


class Subproblem(ABC):
    """`working_set` holds increasing positions in the flattened table of coefficients."""

    route: ClassVar[str]
    exact: ClassVar[bool] = False  # whether `descend_on_support` goes all the way
    diagonal: Array

    def __init__(self, point: Point, working_set: Array) -> None:
        self.point, self.positions = point, working_set
        self.features, self.classes = np.divmod(working_set, point.problem.shape[1])
        self.penalty = point.problem.penalty.take(self.features)
        self.origin = point.table.ravel()[working_set]
        self.x = self.origin.copy()
        self.is_intercept = self.features == len(point.table) - 1
        self.initial_gradient = point.loss_gradient.ravel()[working_set]

    @abstractmethod
    def sweep(self, order: Array) -> float:
        """Update each of these coordinates in turn, and return what the model gained."""

    @abstractmethod
    def gradient(self) -> Array:
        """Return the gradient of the loss's model at x."""

    @abstractmethod
    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Move towards the minimum on the support, until the slopes shrink by `accuracy`."""

    def is_exhausted(self) -> bool:
        """Whether another way of holding the Hessian would by now have been cheaper."""
        return False

    def minimise(
        self,
        arrange: Callable[[Array], Array],
        goal: float,
        curvature_shares: Array,
        relaxation_factor: float,
    ) -> tuple[float, float]:
        """Return the model's decrease, and an estimate of its gap. A gap of `goal` will do.

        Relaxed duals are expected to leave `relaxation_factor` times the `mean_gap`.
        """
        order, value = np.arange(len(self.x), dtype=np.uint32), max(self.point.value, TINY)
        least = curvature_shares[self.features] * self.diagonal

        def gap_at(gradient: Array) -> float:
            at = self.penalty, self.x[:, None], gradient[:, None]
            gap = estimate_gap(*at, value, least)
            return min(gap, relaxation_factor * mean_gap(*at)) if relaxation_factor else gap

        decrease = 0.0
        for n_solves in range(MAX_ROUNDS):
            for n_sweeps in range(1, MAX_SWEEPS + 1):
                gain = self.sweep(arrange(order))
                decrease += gain
                left = n_sweeps * gain
                forcing = min(max(FORCING_RATE * decrease / value, TIGHTEST), LOOSEST)
                if (n_solves or not self.exact) and left <= forcing * decrease and decrease > goal:
                    return decrease, left
                if forcing < TIGHT:
                    break
            gradient = self.gradient()
            before, target = gap_at(gradient), goal
            if not self.exact:
                if before <= goal:
                    return decrease, before
                if decrease <= goal:
                    target = max(goal, min(GAP_PER_GAIN * decrease, ROUGHEST * before))
            # The gain is quadratic in the slopes, and the gap is linear. Both aim a little lower.
            by_gain = 0.7 * (forcing * max(decrease, 0.0) / left) ** 0.5 if left > 0 else 1.0
            accuracy = max(min(by_gain, ROUGHEST), ROUGHEST * target / before if before else 0.0)
            self.descend_on_support(gradient, accuracy)
            gradient = self.gradient()
            decrease = self.decrease(self.origin, self.initial_gradient, self.x, gradient)
            gap = gap_at(gradient)
            as_planned = ROUGHEST * gap < accuracy * before and decrease > goal
            if gap <= target or as_planned or self.is_exhausted():
                break
        return decrease, gap

    def decrease(self, old: Array, old_gradient: Array, new: Array, new_gradient: Array) -> float:
        """Return `q(old) - q(new)`, from the gradients of the loss's model at both."""
        slopes = old_gradient + new_gradient + self.penalty.l2 * (new + old)
        return -float((new - old) @ slopes / 2 + self.penalty.l1 @ (np.abs(new) - np.abs(old)))

    def support(self, gradient: Array) -> tuple[Support, Array]:
        """Return the coordinates that can move, and the model's slopes in them."""
        support = self.penalty.support(self.x, self.diagonal)
        slopes = (gradient + self.penalty.l2 * self.x)[support.indices]
        return support, slopes + self.penalty.l1[support.indices] * support.signs


class IterativeSubproblem(Subproblem):
    """Solves on the support by conjugate gradients."""

    n_blocked = 0  # the solves that breakpoints cut short

    @abstractmethod
    def operators(self, indices: Array, ridge: Array) -> tuple[Operator, Operator]:
        """Return the product with the loss's Hessian on these coordinates, and a preconditioner."""

    @abstractmethod
    def try_move(self, indices: Array, target: Array, slopes: Array) -> bool:
        """Take these coordinates to `target`, if the model is lower there."""

    def metric(self, indices: Array, ridge: Array) -> Blocks:
        """Return a stand-in for the Hessian on these coordinates."""
        return Blocks.of(self.diagonal[indices] + ridge, 0 * ridge, 0 * indices)

    def hidden_crossings(self, indices: Array, step: Array) -> Crossings:
        """Return where a step in these coordinates would take others past their breakpoints."""
        return Crossings()

    def descend_on_support(self, gradient: Array, accuracy: float) -> None:
        """Stop early once the coefficients that pass a breakpoint would spoil the gain."""
        support, slopes = self.support(gradient)
        indices = support.indices
        x, ridge = self.x[indices], (self.penalty.l2 + DAMPING * self.diagonal)[indices]
        face = Face(x, support, self.diagonal[indices] + ridge, lambda: self.metric(indices, ridge))
        product, precondition = self.operators(indices, ridge)
        steps = conjugate_gradient(lambda d: product(d) + ridge * d, precondition, -slopes)
        step, gain = np.zeros(len(x)), 0.0
        for step, gained, reduction in islice(steps, MAX_PRODUCTS):
            gain += gained
            if reduction <= accuracy**2 or self.is_exhausted():
                break
            if face.loses(step, gain / 3):
                self.n_blocked += 1
                break
        target = face.search(step, gain, self.hidden_crossings(indices, step))
        if not self.try_move(indices, target, slopes):
            self.try_move(indices, first_breakpoint(x, step, support)[0], slopes)
