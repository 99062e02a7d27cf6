"""Consensus ADMM (after Boyd, Parikh, Chu, Peleato and Eckstein).

Each shard i fits its own copy x_i of the coefficients, held near the consensus z by a spring:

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
from fastlr.linalg.cholesky import conjugate_gradient
from fastlr.matrix.shards import LocalShards
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Line, Point
from fastlr.objective.problem import Problem, Samples
from fastlr.runtime import memory
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

RELAXATION = 1.7
FIRST_STIFFNESS = 0.1  # of the springs, as a share of the curvature
FIRST_ADAPTATION = 5  # the iteration; later ones come ever less often, so that the method settles
MAX_NEWTON_STEPS = 5
MAX_PRODUCTS = 50  # for one Newton step
FORCING = 1e-2  # a local solve shrinks its squared gradient by this factor


class _Task(NamedTuple):
    """What a shard needs for its local solve."""

    loss: Loss
    intercept: bool
    means: Array
    curvatures: Array  # the shard's own, about the means
    stiffness: float
    anchor: Array
    start: Array


def admm(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, shards = start.problem, start.problem.shards
    memory.require(10 * len(shards) * start.table.size, "ADMM's copies of the coefficients")
    means = start.moments[0]
    z = _centre(start.table, means)
    x = np.repeat(z[None], len(shards), axis=0)
    u = np.zeros_like(x)
    springs, due = _Springs(start, means), FIRST_ADAPTATION
    for n_iter in count(1):
        curvatures, stiffness = springs.curvatures, springs.stiffness
        tasks = [
            _Task(problem.loss, problem.intercept, means, own, stiffness, anchor, warm)
            for own, anchor, warm in zip(curvatures, z - u, x, strict=True)
        ]
        x = np.array(shards.each(_solve_locally, tasks))
        residual = float(stiffness * np.sum(curvatures * (x - z) ** 2))
        u += z + RELAXATION * (x - z)
        total = curvatures.sum(axis=0)
        average = _divide((curvatures * u).sum(axis=0), total)
        z = problem.penalty.proximal(average, _divide(np.ones_like(total), stiffness * total))
        u -= z

        point = Point(problem, _centre(z, -means))
        yield Iterate(point, hint=residual / max(springs.best_value, problem.rounding, 1e-300))
        if not residual:
            return
        if n_iter == due:
            due += max(2 * FIRST_ADAPTATION, n_iter // 4)
            u = springs.adapt(point, u)


class _Springs:
    """A spring's strength is `stiffness` times its shard's curvature in that coefficient."""

    def __init__(self, start: Point, means: Array) -> None:
        self.curvatures, self.stiffness = _curvatures(start, means), FIRST_STIFFNESS
        self.best_value = start.value
        self._means, self._table = means, start.table
        self._forces: Array | float = 0.0

    def adapt(self, point: Point, u: Array) -> Array:
        """Set new strengths, and return the `u` that exerts the same forces under them.

        The best strength is the change in force for each unit of movement. Unlike a ratio of
        residuals, this measure spans many iterations, over which oscillations cancel.
        """
        old, forces = self.curvatures, self.stiffness * self.curvatures * u
        moves = _centre(point.table - self._table, self._means) ** 2
        self._table, changes, self._forces = point.table, forces - self._forces, forces
        primal, dual = np.sum(old * moves), np.sum(_divide(changes**2, old))
        if primal > 0 and dual > 0:
            self.stiffness *= np.clip((dual / primal / self.stiffness**2) ** 0.25, 0.1, 10)
        if point.value < self.best_value:  # at a poor point, the curvatures would mislead
            self.best_value = point.value
            if primal > 0 and not point.problem.quadratic:
                self.curvatures = np.clip(_curvatures(point, self._means), old / 10, old * 10)
                self.stiffness *= primal / np.sum(self.curvatures * moves)
        return _divide(forces, self.stiffness * self.curvatures)


def _divide(numerators: Array, denominators: Array) -> Array:
    """A feature without curvature is empty, and stays at zero."""
    return np.divide(numerators, denominators, np.zeros_like(numerators), where=denominators > 0)


def _centre(table: Array, means: Array) -> Array:
    """Return the same model for columns that have had their means taken away."""
    table = table.copy()
    table[-1] += means @ table
    return table


def _curvatures(point: Point, means: Array) -> Array:
    """Return each shard's weights for the centred coefficients: shape (shards, size, 1)."""
    problem = point.problem
    found = problem.shards.sum(_local_moments, problem.loss, problem.intercept, point.table)
    own_means, spreads = np.array(found).transpose(1, 0, 2)
    spreads += spreads[:, -1:] * (own_means - means) ** 2
    spreads[:, -1] *= problem.intercept
    # Without the average, features that a shard lacks would be a nearly free intercept for it.
    return (spreads + spreads.mean(axis=0))[:, :, None]


def _local_point(samples: Samples, loss: Loss, intercept: bool, table: Array) -> Point:
    """Return a point of one shard's loss, with no penalty."""
    none, pool = Penalty(*np.zeros((3, len(table)))), Pool()
    return Point(Problem(loss, none, intercept, LocalShards([samples], pool), samples, pool), table)


def _local_moments(samples: Samples, *at: Any) -> list[tuple[Array, Array]]:
    return [_local_point(samples, *at).moments]


def _solve_locally(samples: Samples, task: _Task) -> Array:
    """Take Newton steps from the shard's last copy, by preconditioned conjugate gradients."""
    means, strengths = task.means, task.stiffness * task.curvatures
    inverses = _divide(np.ones_like(strengths), task.curvatures / 2 + strengths)
    x = task.start
    point = _local_point(samples, task.loss, task.intercept, _centre(x, -means))

    def centred(gradient: Array) -> Array:
        return gradient - means[:, None] * gradient[-1]

    def product(direction: Array) -> Array:
        return centred(point.hessian_product(_centre(direction, -means))) + strengths * direction

    def energy(copy: Array) -> float:
        return float(np.sum(strengths * (copy - task.anchor) ** 2)) / 2

    for _ in range(MAX_NEWTON_STEPS):
        downhill = -centred(point.loss_gradient) - strengths * (x - task.anchor)
        step, decrease = np.zeros_like(x), 0.0
        steps = conjugate_gradient(product, lambda residual: inverses * residual, downhill)
        for solution, gain, reduction in islice(steps, MAX_PRODUCTS):
            step, decrease = solution, decrease + gain
            if reduction <= FORCING:
                break
        if point.problem.quadratic:
            return x + step
        line = Line(point, _centre(step, -means))
        if line.reach <= 0.5:  # the model is then good enough to be taken on trust
            return x + step
        before, length = point.value + energy(x), min(1.0, 10 / line.reach)
        while (point := line.at(length)).value + energy(x + length * step) > before:
            if (length := length / 2) * line.reach < 0.1:
                return x + length * step
        x = x + length * step
    return x
