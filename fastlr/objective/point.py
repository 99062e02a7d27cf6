"""The objective and its derivatives at a point, each a sum over row shards.

This is all that a full-batch solver sees of the data.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.columns import select_columns
from fastlr.matrix.products import central_squares, column_moments, multiply, multiply_transposed
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective import hessian as curvature
from fastlr.objective.losses import Loss, evaluate_rows
from fastlr.objective.problem import Problem, Samples
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array

FEW_COLUMNS = 256  # whose whole Hessian, if sparse, costs little more than copying some of them


class Scored(NamedTuple):
    """One shard at one point."""

    samples: Samples
    scores: Array
    slopes: Array
    curvatures: Array
    loss: float
    changes: Array = np.empty((0, 0))  # of the scores, along a Line or a tangent


class Point:
    """A table of coefficients, which must not change. Nothing is computed until it is asked for."""

    # Of a `tangent`: how its value rises as the scores where it touches all move together.
    tilt: Array | float = 0.0

    def __init__(self, problem: Problem, table: Array, **known: Any) -> None:
        """`known` holds those of the lazy attributes that the caller already has."""
        self.problem = problem
        self.table = table
        vars(self).update(known)

    @lazy
    def scored(self) -> Shards:
        return self.problem.shards.apply(_score, self.problem.loss, self.table)

    @lazy
    def value(self) -> float:
        return self.scored.peek(lambda rows: rows.loss) + self.problem.penalty.value(self.table)

    @lazy
    def loss_gradient(self) -> Array:
        gradient = self.scored.sum(lambda rows: multiply_transposed(rows.samples.X, rows.slopes))
        return self._pin_intercept(gradient)

    @lazy
    def gradient(self) -> Array:
        """The gradient of the smooth part: the loss and the L2 penalty."""
        return self.loss_gradient + self.problem.penalty.l2[:, None] * self.table

    @lazy
    def moments(self) -> tuple[Array, Array]:
        """Each column's mean under the loss's curvature, and its curvature about that mean.

        Without an intercept the means are zero. Softmax gets the average over the classes.
        """
        sums, squares = self.scored.sum(_moments).T
        if not self.problem.intercept:
            return np.zeros_like(sums), squares
        means = sums / max(sums[-1], curvature.TINY)
        means[-1] = 0
        return means, central_squares(squares, means * sums, if_constant=squares)

    def hessian_product(self, direction: Array) -> Array:
        """Return the Hessian of the loss alone, times `direction`."""
        return self._pin_intercept(self.scored.sum(_hessian_product, direction))

    def hessian(self, columns: Array | None = None) -> Array:
        """Return the Hessian of the loss over increasing `columns` and then the intercept."""
        return self.scored.sum(_hessian, columns)

    def intercept_product(self, step: Array) -> Array:
        """Return `hessian_product` for a step in the intercept alone, at half the cost."""
        return self.scored.sum(_intercept_product, step)

    def intercept_hessian(self) -> Array:
        return self.scored.peek(lambda rows: curvature.intercept_hessian(rows.curvatures))

    def per_row(self, field: str) -> Array:
        """Return the scores, slopes or curvatures of all rows."""
        return np.concatenate(self.scored.peek(lambda rows: [getattr(rows, field)]))

    def stiffened(self, share: float) -> "Point":
        """Return this point with more curvature in every row: a share of the most it can have."""
        extra = share * self.problem.loss.max_curvature / self.problem.shape[1]
        known = {"value": self.value, "loss_gradient": self.loss_gradient}
        return Point(self.problem, self.table, scored=self.scored.apply(_stiffen, extra), **known)

    def under(self, problem: Problem) -> "Point":
        """Return this point under another penalty, keeping what is known of the loss."""
        kept = {"scored", "loss_gradient", "moments"} & vars(self).keys()
        return Point(problem, self.table, **{name: getattr(self, name) for name in kept})

    def tangent(self, scores: Array) -> "Point":
        """Return this point as seen by the loss's tangents at other scores, one row for each.

        Tangents lie below the loss, so a lower bound found from the result holds for the problem.
        """
        assert isinstance(self.scored, LocalShards)
        parts, pool = self.scored.parts, self.scored.pool
        pieces = np.split(scores, np.cumsum([len(rows.scores) for rows in parts[:-1]]))
        pairs = LocalShards(list(zip(parts, pieces, strict=True)), pool)
        scored = pairs.apply(_tangent, self.problem.loss)
        tilt = scored.peek(lambda rows: curvature.curve_rows(rows.curvatures, rows.changes).sum(0))
        return Point(self.problem, self.table, scored=scored, tilt=tilt)

    def _pin_intercept(self, table: Array) -> Array:
        if not self.problem.intercept:
            table[-1] = 0
        return table


class Line:
    """The points `origin + step * direction`, which cost no further pass over X."""

    def __init__(self, origin: Point, direction: Array) -> None:
        self.origin = origin
        self.direction = direction
        # A cluster rebuilds a lost block from its recipe, which must not grow with every step.
        fresh = Point(origin.problem, origin.table) if origin.problem.on_cluster else origin
        self._rays = fresh.scored.apply(_ray, direction)

    @lazy
    def reach(self) -> float:
        """The most that a unit step changes any row's log-odds."""
        return max(self._rays.peek(_reach))

    @lazy
    def first_derivatives(self) -> tuple[float, float]:
        """The objective's slope and curvature along the line, as it leaves the origin."""
        return self._derivatives(self._rays, self.origin.table, ahead=True)

    def derivatives(self, point: Point) -> tuple[float, float]:
        """Return the same as the line reaches a point that came from `at`."""
        return self._derivatives(point.scored, point.table, ahead=False)

    def _derivatives(self, rays: Shards, table: Array, ahead: bool) -> tuple[float, float]:
        penalty = self.origin.problem.penalty
        slope, bend = rays.peek(_derivatives) + penalty.along(table, self.direction, ahead)
        return float(slope), float(bend)

    def at(self, step: float) -> Point:
        problem = self.origin.problem
        scored = self._rays.apply(_advance, problem.loss, step)
        return Point(problem, self.origin.table + step * self.direction, scored=scored)


def _evaluate(samples: Samples, loss: Loss, scores: Array) -> Scored:
    slopes, curvatures = np.empty_like(scores), np.empty_like(scores)
    value = evaluate_rows(loss, samples.y, samples.weights, scores, slopes, curvatures)
    return Scored(samples, scores, slopes, curvatures, value)


def _score(samples: Samples, loss: Loss, table: Array) -> Scored:
    if table[:-1].any():
        scores = multiply(samples.X, table)
    else:
        scores = np.repeat(table[-1:], len(samples.y), axis=0)
    if len(samples.offset):
        scores += samples.offset
    return _evaluate(samples, loss, scores)


def _stiffen(rows: Scored, extra: float) -> Scored:
    return rows._replace(curvatures=rows.curvatures + extra * rows.samples.weights[:, None])


def _tangent(pair: tuple[Scored, Array], loss: Loss) -> Scored:
    rows, scores = pair
    touching = _evaluate(rows.samples, loss, np.ascontiguousarray(scores))
    changes = rows.scores - touching.scores
    loss_here = touching.loss + float(np.vdot(touching.slopes, changes))
    return touching._replace(loss=loss_here, changes=changes)


def _moments(rows: Scored) -> Array:
    return column_moments(rows.samples.X, curvature.mean_diagonals(rows.curvatures))


def _hessian_product(rows: Scored, direction: Array) -> Array:
    return curvature.hessian_product(rows.samples.X, rows.curvatures, direction)


def _intercept_product(rows: Scored, step: Array) -> Array:
    return multiply_transposed(rows.samples.X, curvature.curve_rows(rows.curvatures, step[None]))


def _hessian(rows: Scored, columns: Array | None) -> Array:
    X, width = rows.samples.X, rows.curvatures.shape[1]
    few = X.n_columns * width <= FEW_COLUMNS and not X.is_dense()
    if columns is not None and not few and X.n_columns > 1.5 * len(columns):
        return curvature.hessian(select_columns(X, columns), rows.curvatures)
    hessian = curvature.hessian(X, rows.curvatures)
    if columns is None:
        return hessian
    kept = (np.append(columns, X.n_columns)[:, None] * width + np.arange(width)).ravel()
    return hessian.take(kept, axis=0).take(kept, axis=1)


def _ray(rows: Scored, direction: Array) -> Scored:
    return rows._replace(changes=multiply(rows.samples.X, direction))


def _reach(ray: Scored) -> list[float]:
    # Leave out rows without weight, and scores so extreme that they have no curvature at all.
    counted = ray.curvatures > 1e-190
    if counted.shape[1] == 1:
        return [float(np.abs(ray.changes * counted).max(initial=0.0))]
    changes = np.ascontiguousarray(np.where(counted, ray.changes, np.nan).T)
    return [float(np.fmax.reduce(np.fmax.reduce(changes) - np.fmin.reduce(changes), initial=0.0))]


def _derivatives(ray: Scored) -> Array:
    return np.array([np.vdot(ray.slopes, ray.changes), curvature.bend(ray.curvatures, ray.changes)])


def _advance(ray: Scored, loss: Loss, step: float) -> Scored:
    scores = step * ray.changes
    scores += ray.scores
    return _evaluate(ray.samples, loss, scores)._replace(changes=ray.changes)
