"""Consensus ADMM (after Boyd, Parikh, Chu, Peleato and Eckstein).

Each shard i fits its own copy x_i of the coefficients, held near the consensus z:

    x_i = argmin loss_i(x) + |x - z + u_i|^2 / 2
    z   = argmin penalty(z) + sum_i |x_i - z + u_i|^2 / 2
    u_i = u_i + x_i - z

The norms weigh each feature by the shard's own curvature in it, so that scaling does not matter
and a shard has little say on features that it lacks. Variables are those of centred columns.
The copies live with the caller, so a shard that is lost takes none of the progress with it.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from fastlr.convergence.iterate import Iterate, Settings
from fastlr.linalg.cg import conjugate_gradient
from fastlr.objective.data import Data, Samples
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Line, Moments, Point
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import TINY, Array

RELAXATION = 1.7  # Over-relaxation speeds the method up, and is stable below 2.
FIRST_RHO = 0.1  # as a share of the curvature
FIRST_ADAPTATION = 5  # the iteration
# Later ones are at least so many iterations apart, and this share of those so far, so that the
# method settles.
LEAST_INTERVAL, INTERVAL_SHARE = 10, 0.25
MAX_RESCALING = 10  # One adaptation changes rho, or a curvature, by at most this factor.
SHARD_TABLES = 10  # About so many tables of coefficients are held for each shard.
# Changes in a score. The Newton model is trusted up to the first. A step is cut to the second, and
# then halved until it gains or falls below the third.
TRUSTED_CHANGE, MAX_CHANGE, LEAST_CHANGE = 0.5, 10.0, 0.1
MAX_NEWTON_STEPS = 5  # in one local solve
MAX_PRODUCTS = 50  # for one Newton step
FORCING = 1e-2  # a local solve shrinks its squared gradient by this factor


class _Task(NamedTuple):
    """What a shard needs for its local solve."""

    loss: Loss
    intercept: bool
    moments: Moments
    curvatures: Array  # the shard's own, about the means
    rho: float
    centre: Array
    start: Array


def admm(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, shards = start.problem, start.problem.shards
    memory.require(
        SHARD_TABLES * len(shards) * start.table.size, "ADMM's copies of the coefficients"
    )
    moments = start.moments
    z = _centred(start.table, moments)
    x = np.repeat(z[None], len(shards), axis=0)
    u = np.zeros_like(x)
    metric, due = _Metric(start, moments), FIRST_ADAPTATION
    for n_iter in count(1):
        curvatures, rho = metric.curvatures, metric.rho
        tasks = [
            _Task(problem.loss, problem.intercept, moments, own, rho, centre, warm)
            for own, centre, warm in zip(curvatures, z - u, x, strict=True)
        ]
        x = np.array(shards.each(_solve_locally, tasks))
        residual = float(rho * np.sum(curvatures * (x - z) ** 2))
        u += z + RELAXATION * (x - z)
        total = curvatures.sum(axis=0)
        average = _divide((curvatures * u).sum(axis=0), total)
        z = problem.penalty.proximal(average, _divide(np.ones_like(total), rho * total))
        u -= z

        point = Point(problem, moments.uncentre(z.copy()))
        yield Iterate(point, estimate=residual / max(metric.best_value, problem.rounding, TINY))
        if not residual:
            return
        if n_iter == due:
            due += max(LEAST_INTERVAL, int(INTERVAL_SHARE * n_iter))
            u = metric.adapt(point, u)


class _Metric:
    """The weights of the norms: `rho` times a shard's curvature in each coefficient."""

    def __init__(self, start: Point, moments: Moments) -> None:
        self.curvatures, self.rho = _curvatures(start, moments), FIRST_RHO
        self.best_value = start.value
        self._moments, self._table = moments, start.table
        self._multipliers: Array | float = 0.0

    def adapt(self, point: Point, u: Array) -> Array:
        """Set new weights, and return the `u` that gives the same Lagrange multipliers.

        The best rho is the change in the multipliers over that in z. Unlike a ratio of
        residuals, this measure spans many iterations, over which oscillations cancel.
        """
        old, multipliers = self.curvatures, self.rho * self.curvatures * u
        moves = _centred(point.table - self._table, self._moments) ** 2
        changes = multipliers - self._multipliers
        self._table, self._multipliers = point.table, multipliers
        primal, dual = np.sum(old * moves), np.sum(_divide(changes**2, old))
        if primal > 0 and dual > 0:
            halfway = (dual / primal / self.rho**2) ** 0.25  # to the best rho, in its logarithm
            self.rho *= np.clip(halfway, 1 / MAX_RESCALING, MAX_RESCALING)
        if point.value < self.best_value:  # at a poor point, the curvatures would mislead
            self.best_value = point.value
            if primal > 0 and not point.problem.loss.constant_hessian:
                new = _curvatures(point, self._moments)
                self.curvatures = np.clip(new, old / MAX_RESCALING, old * MAX_RESCALING)
                self.rho *= primal / np.sum(self.curvatures * moves)
        return _divide(multipliers, self.rho * self.curvatures)


def _divide(numerators: Array, denominators: Array) -> Array:
    """A feature without curvature is empty, and stays at zero."""
    return np.divide(numerators, denominators, np.zeros_like(numerators), where=denominators > 0)


def _centred(table: Array, moments: Moments) -> Array:
    """Return the same model for columns that have had their means taken away."""
    return moments._replace(means=-moments.means).uncentre(table.copy())


def _curvatures(point: Point, moments: Moments) -> Array:
    """Return each shard's weights for the centred coefficients: shape (shards, size, 1)."""
    problem = point.problem
    found = problem.shards.sum(_local_moments, problem.loss, problem.intercept, point.table)
    own_means, spreads = np.array(found).transpose(1, 0, 2)
    spreads += spreads[:, -1:] * (own_means - moments.means) ** 2
    spreads[:, -1] *= problem.intercept
    # Without the average, features that a shard lacks would be a nearly free intercept for it.
    return (spreads + spreads.mean(axis=0))[:, :, None]


def _local_point(samples: Samples, loss: Loss, intercept: bool, table: Array) -> Point:
    """Return a point of one shard's loss, with no penalty."""
    none = Penalty.unbounded(*np.zeros((2, len(table))))
    return Point(Problem(loss, none, intercept, Data.in_process(samples, Pool())), table)


def _local_moments(samples: Samples, *at: Any) -> list[tuple[Array, Array]]:
    return [_local_point(samples, *at).moments]


def _solve_locally(samples: Samples, task: _Task) -> Array:
    """Take Newton steps from the shard's last copy, by preconditioned conjugate gradients."""
    moments, strengths = task.moments, task.rho * task.curvatures
    inverses = _divide(np.ones_like(strengths), task.curvatures / 2 + strengths)
    x = task.start
    point = _local_point(samples, task.loss, task.intercept, moments.uncentre(x.copy()))

    def product(direction: Array) -> Array:
        image = point.hessian_product(moments.uncentre(direction.copy()))
        return moments.centre(image) + strengths * direction

    def proximal_term(copy: Array) -> float:
        return float(np.sum(strengths * (copy - task.centre) ** 2)) / 2

    for _ in range(MAX_NEWTON_STEPS):
        downhill = -moments.centre(point.loss_gradient) - strengths * (x - task.centre)
        step = np.zeros_like(x)
        steps = conjugate_gradient(product, lambda residual: inverses * residual, downhill)
        for solution, _, reduction in islice(steps, MAX_PRODUCTS):
            step = solution
            if reduction <= FORCING:
                break
        if point.problem.loss.constant_hessian:
            return x + step
        line = Line(point, moments.uncentre(step.copy()))
        if line.max_change <= TRUSTED_CHANGE:
            return x + step
        before = point.value + proximal_term(x)
        length = min(1.0, MAX_CHANGE / line.max_change)
        while (point := line.at(length)).value + proximal_term(x + length * step) > before:
            length /= 2
            if length * line.max_change < LEAST_CHANGE:
                return x + length * step
        x = x + length * step
    return x
