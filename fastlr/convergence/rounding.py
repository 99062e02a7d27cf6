"""Bounds on the rounding in the two products with X that a duality gap rests on.

Each product has a crude bound, which is known beforehand and costs nothing. Where that would use
up the tolerance, the product is computed in twice the precision instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.compensated import multiply_accurately
from fastlr.matrix.shards import Sums
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import SATURATED, Point, Scored, largest, max_curvatures, scored_at
from fastlr.objective.problem import Problem
from fastlr.runtime.types import EPSILON, Array

UNIT = EPSILON / 2  # the most that one operation is off by
PAIRWISE = 64 * UNIT  # the same for NumPy's pairwise sum of terms of one sign, of any length
ROUNDING_SHARE = 0.1  # the part of the tolerance that each kind of rounding may use up


def sum_rounding(n_terms: float) -> float:
    """Return the error of a sum of products, as a share of their sizes, in any order (Higham).

    The extra terms stand for the products themselves, and for a shift of the column.
    """
    return (n_terms + 4) * UNIT / (1 - (n_terms + 4) * UNIT)


def intercept_rounding(problem: Problem, features: Array | slice, table: Array) -> float:
    """Return the error of the caller's intercept, for these rows of the coefficients."""
    _, shifts, target_shift = problem.data.origin
    error = UNIT * abs(target_shift)
    if shifts is not None:
        shifts = np.append(shifts, 0)[features]
        size = largest(np.abs(shifts) @ np.abs(table))
        error += sum_rounding(int(np.count_nonzero(shifts))) * size
    return error


def score_error(problem: Problem, each: float, curvature: float) -> float:
    """Return `Primal.score_error`, if no score is off by more than `each`.

    `curvature` is the point's `max_curvature`.
    """
    return each * math.sqrt(curvature * _growth(problem.loss, each) / 2 * problem.shape[1])


def crude_row_error(problem: Problem, size: float, n_updates: int, intercept_error: float) -> float:
    """Return the most by which a score is off, if coefficients and steps add up to `size`."""
    entry, length, offset, _ = problem.data.extremes
    return sum_rounding(length + 3 * n_updates) * (entry * length * size + offset) + intercept_error


def kink_error(loss: Loss, weighted_errors: float) -> float:
    """Return `Primal.value_error`. At a kink the value and the gap each move to first order."""
    return loss.jump and 2 * loss.jump * weighted_errors


def _growth(loss: Loss, errors: Any) -> Any:
    """Return the factor by which the true scores may have more curvature than `max_curvatures`."""
    if loss.lipschitz < math.inf:
        return 1.0
    with np.errstate(over="ignore"):
        return np.exp(loss.self_concordance * errors)


class Rescored(NamedTuple):
    """A shard whose scores were computed accurately."""

    rows: Scored
    squared_error: float
    value_error: float


def rescore(rows: Scored, loss: Loss, table: Array, uncertainty: Array) -> Rescored:
    """`uncertainty` times the size of an entry bounds the error that the entry adds to a score."""
    X, _, weights, offset = rows.samples
    scores, errors = multiply_accurately(X, table, offset, uncertainty)
    fresh = scored_at(rows.samples, loss, scores)
    errors += EPSILON * np.abs(scores)
    # A saturated score lies where the loss is linear, so its relative error is all that counts.
    curved = fresh.curvatures > SATURATED
    curved &= curved.sum(axis=1, keepdims=True) >= min(2, loss.n_outputs)
    centred = scores - scores.mean(axis=1, keepdims=True) * (loss.n_outputs > 1)
    curved |= errors > np.abs(centred) - loss.margin
    counted = weights > 0
    errors = np.where(curved, errors, 0.0)[counted]
    squares = (np.square(errors) * _growth(loss, errors)).sum(axis=1)
    squared_error = float(max_curvatures(fresh, loss)[counted] @ squares) / 2
    return Rescored(fresh, squared_error, kink_error(loss, float(weights[counted] @ errors[:, 0])))


def score_uncertainty(point: Point) -> Array:
    problem, shifts = point.problem, point.problem.data.origin.shifts
    shares = np.full(problem.shape[0], sum_rounding(problem.data.extremes.row_length) ** 2)
    if shifts is not None:
        shares[:-1] += UNIT * (shifts != 0)
    uncertainty = shares[:, None] * np.abs(point.table)
    uncertainty[-1] += intercept_rounding(problem, slice(None), point.table)
    uncertainty[-1] += 2 * EPSILON * largest(point.table[-1])
    return uncertainty


def rescored_totals(shard: Rescored) -> Sums:
    return Sums([shard.rows.loss, shard.squared_error, shard.value_error])


def noise_costs(penalty: Penalty, table: Array, noise: Array, value: float) -> Array:
    """Return about what each feature's noise would add to the gap, even at the optimum."""
    l1, l2 = penalty.l1[:-1], penalty.l2[:-1]
    by_shrinking = _shrinking_cost(noise / l1, penalty.value(table), value)
    by_curvature = table.shape[1] * noise**2 / l2
    return np.where(noise > 0, np.fmin(by_shrinking, by_curvature), 0.0)


def crude_noise_cost(point: Point, size: float) -> float:
    """Return about what rounding could add to the gap, for duals whose sizes add up to `size`."""
    problem, table, value = point.problem, point.table, point.value
    penalty, entry = problem.penalty, problem.data.extremes.entry
    # The gradient cannot be summed exactly, nor moved by less than a coefficient's last bit does.
    last_bit = EPSILON * entry * point.path_length * point.max_curvature
    noise = entry * (sum_rounding(problem.n_rows) * size + last_bit)
    least_l1, least_l2 = penalty.l1[:-1].min(), penalty.l2[:-1].min()
    if not (least_l1 or least_l2):
        return float(noise_costs(penalty, table, np.full(len(table) - 1, noise), value).sum())
    by_shrinking = math.inf
    if least_l1:
        by_shrinking = _shrinking_cost(noise / least_l1, penalty.value(table), value)
    return float(np.fmin(by_shrinking, table.size * noise * noise / least_l2))


def _shrinking_cost(share: Any, penalty: float, value: float) -> Any:
    """Return about what the gap gains when the dual point shrinks by this share."""
    return share * (penalty + share * value)
