"""Dual points for features whose penalty is absent, or smaller than their gradient's rounding.

Such a feature leaves the dual point no room: its gradient must meet a target exactly. Newton's step
on those features brings it within rounding of the target, and their factored Hessian bounds the
length of the move that is left.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlr.convergence.certificate import Dual
from fastlr.convergence.dual_rows import ColumnSums, DualRows, accurate_sums, as_dual, move
from fastlr.linalg.cholesky import HessianFactor
from fastlr.matrix.products import column_moments, multiply
from fastlr.matrix.shards import Shards
from fastlr.objective.hessian import mean_diagonals
from fastlr.objective.losses import Loss
from fastlr.objective.point import Point, max_change
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import Array

# The most that a projection may change the logarithm of a row's curvature. The dual point then
# stays well inside the domain, and its length is within the margin that `certify` gives it.
MAX_CURVATURE_CHANGE = 0.25
# Unpenalised features too many to factor are judged by their backward error: the dual point must
# be feasible for a matrix whose entries are within this share of X's, or of their own precision.
BACKWARD_ERROR = 1e-12
FACTOR_PASSES = 200  # A factorisation is affordable if it costs no more than so many passes.


class Projection(NamedTuple):
    dual: Dual | None = None
    hidden: Array = np.empty(0, np.intp)  # the features whose curvature is lost in rounding


def can_factor(problem: Problem, chosen: Array) -> bool:
    """Whether a factorisation over the chosen features is affordable."""
    return costs.should_factor(_factor_cost(problem, chosen), FACTOR_PASSES * problem.pass_cost)


def _factor_cost(problem: Problem, chosen: Array) -> float:
    return problem.hessian_cost(problem.data.sizes.gram_cost * chosen.mean(), chosen.sum() + 1)


def backward_errors(problem: Problem) -> Array:
    return np.maximum(problem.data.origin.precisions / 4, BACKWARD_ERROR)


def project(
    point: Point,
    rows: Shards,
    sums: ColumnSums,
    limits: Array,
    factor: HessianFactor | None,
    last_resort: bool,
) -> Projection:
    """Meet the constraints of the features that have `limits` to their gradient's accuracy."""
    problem = point.problem
    active, targets = _targets(point, sums.gradient, limits)
    chosen = np.asarray(active[:-1].any(axis=1))
    if factor is None or problem.penalty.l2.any() or not active[:-1].all():
        if not chosen.any():
            return Projection()
        if not can_factor(problem, chosen):
            dual = _by_backward_error(problem, rows, sums, chosen)
            if dual is not None or not last_resort or _factor_cost(problem, chosen) == math.inf:
                return Projection(dual)
        metric = rows.apply(lambda dual: dual.primal._replace(curvatures=dual.curvatures))
        factor = HessianFactor.on_part(Point(problem, point.table, scored=metric), active, False)
    positions = np.flatnonzero(np.append(chosen, True))
    if factor.null_space.size:
        in_null_space = factor.undetermined(np.eye(len(factor.diagonal))) & (factor.diagonal > 0)
        features = positions[in_null_space.reshape(len(positions), -1).any(axis=1)]
        if not (factor.resolved and _is_flat_in_every_row(point, active, factor)):
            return Projection(hidden=features[features < len(chosen)])
        targets[features] = 0  # No other target is sure to be attainable.
    curved = factor.diagonal.reshape(len(positions), -1) > 0
    # A row on a straight piece has a dual that cannot move, yet adds to its columns' gradient.
    stuck = active[positions] & ~curved & (sums.magnitudes[positions, None] > 0)
    if problem.loss.in_pieces and stuck.any():
        return Projection()
    targets[positions] *= curved
    return Projection(_onto(problem, rows, sums, active, targets, factor))


def _is_flat_in_every_row(point: Point, active: Array, factor: HessianFactor) -> bool:
    """A loss in pieces has rows with no curvature, of which the factor knows nothing."""
    if not point.problem.loss.in_pieces:
        return True
    every_row = HessianFactor.on_part(point.damped(1.0), active, False)
    return every_row.null_space.shape == factor.null_space.shape


def _targets(point: Point, gradient: Array, limits: Array) -> tuple[Array, Array]:
    """Return which coefficients' gradient must balance the penalty's slope, and that gradient."""
    l1, l2, lower, upper = (part[:, None] for part in point.problem.penalty)
    table, limits = point.table, np.append(limits, point.problem.intercept)[:, None]
    pressed = ((table == lower) & (gradient > limits)) | ((table == upper) & (gradient < -limits))
    active = (limits > 0) & ~pressed & ((table != 0) | (l1 == 0))
    at_bound = (table == lower) | (table == upper)
    signs, values = np.where(active & ~at_bound, [np.sign(table), table], 0.0)
    width = table.shape[1]
    # A feature's gradient sums to zero over the classes, so all but one fix the last.
    if width > 1:
        last = ~active & (active.sum(axis=1, keepdims=True) == width - 1)
        active |= last
        for part in signs, values:
            part -= last * part.sum(axis=1, keepdims=True)
            part -= part.mean(axis=1, keepdims=True) * active.all(axis=1, keepdims=True)
        signs /= np.abs(signs).max(axis=1, keepdims=True, initial=1.0)  # to stay feasible
    return active, -l1 * signs - l2 * values


def _onto(
    problem: Problem,
    rows: Shards,
    sums: ColumnSums,
    active: Array,
    targets: Array,
    factor: HessianFactor,
) -> Dual | None:
    positions = np.flatnonzero(np.append(active[:-1].any(axis=1), True))
    loss, everything = problem.loss, active[:-1].all()
    if not (everything and loss.constant_hessian):  # Otherwise the factor says it all.
        step = np.zeros(problem.shape)
        step[positions] = factor.solve((targets - sums.gradient)[positions])
        moved = rows.apply(lambda dual: (dual, multiply(dual.primal.samples.X, step)))
        if loss.self_concordance and not loss.in_pieces:
            change = max(moved.peek(lambda pair: [max_change(pair[0].curvatures, pair[1])]))
            if not loss.self_concordance * change <= MAX_CURVATURE_CHANGE:
                return None
        rows = moved.apply(lambda pair: move(pair[0], pair[1], loss))
        sums = accurate_sums(problem, rows)
    left = (sums.gradient - targets)[positions].reshape(-1, 1)
    noise = np.repeat(sums.noise[positions], problem.shape[1])[:, None]
    [correction] = factor.decrements(left, noise).tolist()
    if loss.in_pieces and not correction < min(rows.peek(_room, loss)):
        return None
    dual = as_dual(problem, rows, sums, projected=True)
    noise = dual.noise
    if not everything:  # The last move changes the other gradients too.
        noise = noise + correction * np.sqrt(rows.sum(_squared_norms)[:-1, None])
    gradient = np.where(active, targets, sums.gradient)[:-1]
    return dual._replace(gradient=gradient, noise=noise * ~active[:-1], correction=correction)


def _room(rows: DualRows, loss: Loss) -> list[float]:
    return [loss.dual_room(rows.primal.samples.weights, rows.duals, rows.curvatures)]


def _by_backward_error(
    problem: Problem, rows: Shards, sums: ColumnSums, chosen: Array
) -> Dual | None:
    allowed = backward_errors(problem) * sums.magnitudes[:-1]
    within = np.abs(sums.gradient[:-1]).max(axis=1) <= allowed
    if not (within & problem.penalty.unpenalised()[:-1])[chosen].all():
        return None
    dual, others = as_dual(problem, rows, sums), ~chosen[:, None]
    return dual._replace(gradient=dual.gradient * others, noise=dual.noise * others)


def _squared_norms(rows: DualRows) -> Array:
    """Return at least each column's squared norm under the curvature of any one score."""
    traces = mean_diagonals(rows.curvatures) * rows.duals.shape[1]
    return column_moments(rows.primal.samples.X, traces)[:, 1]
