"""Makes a feasible dual point of whatever a solver proposes, and certifies a point with it."""

import math

import numpy as np

from fastlr.convergence import dual_rows, rounding
from fastlr.convergence.certificate import Certificate, Primal, certify, relative_error
from fastlr.convergence.estimates import estimate_gap
from fastlr.convergence.projection import project
from fastlr.convergence.rounding import ROUNDING_SHARE, sum_rounding
from fastlr.linalg.cholesky import HessianFactor
from fastlr.matrix.shards import Shards
from fastlr.objective.point import Point
from fastlr.runtime.types import EPSILON, Array

ATTAINABLE = 1e3 * EPSILON  # A solver can bring a gradient within this share of its terms' sizes.


def certify_point(
    point: Point,
    tol: float,
    dual_scores: Array | None = None,
    factor: HessianFactor | None = None,
    last_resort: bool = False,
    duals: Array | None = None,
) -> Certificate:
    """Certify `point` with `duals`, or the slopes at `dual_scores`, or else its own slopes.

    `factor` is of a nearby point's Hessian. As a `last_resort`, one is made at any cost.
    """
    problem, known = point.problem, None
    if (exact := _if_exact_fit(point)) is not None:
        return exact
    if duals is not None:
        rows: Shards = point.zip(duals).apply(dual_rows.proposed, problem.loss)
    elif dual_scores is not None and not problem.has_unpenalised:
        rows = point.zip(dual_scores).apply(dual_rows.slopes_at, problem.loss)
    else:
        rows = point.scored.apply(dual_rows.own_slopes)
        known = None if problem.intercept or problem.has_unpenalised else point.loss_gradient
    rows, primal = _primal(point, rows, tol)
    allowance = ROUNDING_SHARE * max(tol, EPSILON) * primal.value

    rows, size = dual_rows.balance(problem, rows)
    if rounding.crude_noise_cost(point, size) <= allowance:
        sums = dual_rows.crude_sums(problem, rows, size, known)
        return certify(primal, dual_rows.as_dual(problem, rows, sums), tol)
    sums = dual_rows.accurate_sums(problem, rows)
    found = certify(primal, dual_rows.as_dual(problem, rows, sums), tol)
    if found.passes(tol):
        return found

    # A solver can neither sum a gradient exactly, nor move a coefficient by less than its last bit.
    norms = np.sqrt(point.moments.diagonal)
    last_bits = EPSILON * norms * np.abs(point.table).max(axis=1)
    limits = (ATTAINABLE * sums.magnitudes + norms * last_bits.sum())[:-1]
    # Nor can its line search see a gain below the objective's last bit.
    unseen = np.maximum(limits, norms[:-1] * math.sqrt(EPSILON * primal.value))
    for noise in (unseen, limits) if last_resort else (limits,):
        noisy = rounding.noise_costs(problem.penalty, point.table, noise, primal.value) > allowance
        if not (noisy.any() and _others_pass(point, sums.gradient, noisy, primal.value, tol)):
            return found
        at_any_cost = last_resort and noise is limits
        dual, hidden = project(point, rows, sums, noise * noisy, factor, at_any_cost)
        if dual is not None:
            found = min(found, certify(primal, dual, tol))
        if found.passes(tol):
            return found
    limiting = noisy & ~problem.penalty.unpenalised()[:-1]
    limiting |= last_bits[:-1] ** 2 > allowance / len(norms)
    limiting[hidden] = True
    return found._replace(limiting_features=tuple(np.flatnonzero(limiting).tolist()))


def certify_by_bound(point: Point, lower_bound: float, tol: float) -> Certificate:
    """Certify `point` with a lower bound that was found at another."""
    exact = _if_exact_fit(point)
    if exact is not None or not lower_bound:
        return exact or Certificate()
    # Rounding in the scores now counts to first order, and so must be smaller.
    _, primal = _primal(point, point.scored.apply(dual_rows.own_slopes), tol**2)
    high = (math.sqrt(primal.value) + primal.score_error) ** 2 + primal.value_error
    excess = high - lower_bound + value_rounding(point) * high
    return Certificate(relative_error(excess, lower_bound, primal.exact_fit), lower_bound)


def value_rounding(point: Point) -> float:
    """Return the relative error of the difference of two sums such as the point's value."""
    return 2 * sum_rounding(point.problem.n_rows + int(np.count_nonzero(point.table)))


def _if_exact_fit(point: Point) -> Certificate | None:
    """Zero is always a lower bound, and it is enough once residuals are below y's last bit."""
    problem = point.problem
    if not point.value < math.inf:
        return Certificate()
    last_bit = EPSILON * problem.data.origin.target_shift
    limit = problem.rounding + (last_bit and problem.data.extremes.total_weight * last_bit**2)
    return Certificate(0.0) if point.value <= limit else None


def _primal(point: Point, rows: Shards, tol: float) -> tuple[Shards, Primal]:
    """Return the point with a bound on its rounding, and rescored if the crude one is too large."""
    problem, value = point.problem, point.value
    intercept_error = rounding.intercept_rounding(problem, slice(None), point.table)
    each = rounding.crude_row_error(problem, point.path_length, point.n_updates, intercept_error)
    error = rounding.score_error(problem, each, point.max_curvature)
    weighted = each * problem.data.extremes.total_weight
    value_error = rounding.kink_error(problem.loss, weighted)
    if not error + math.sqrt(value_error) <= ROUNDING_SHARE * math.sqrt(tol * value):
        arguments = problem.loss, point.table, rounding.score_uncertainty(point)
        rescored = rows.apply(lambda old: (rounding.rescore(old.primal, *arguments), old))
        totals = rescored.peek(lambda pair: rounding.rescored_totals(pair[0]))
        loss, squared_error, value_error = totals
        # A dual point that will be projected can start afresh, unless slopes say too little.
        if problem.has_unpenalised and not problem.loss.jump:
            rows = rescored.apply(lambda pair: dual_rows.own_slopes(pair[0].rows))
        else:
            rows = rescored.apply(lambda pair: pair[1]._replace(primal=pair[0].rows))
        value, error = loss + problem.penalty.value(point.table), math.sqrt(squared_error)
    return rows, Primal(problem.penalty, point.table, value, error, value_error, problem.excused)


def _others_pass(point: Point, gradient: Array, noisy: Array, value: float, tol: float) -> bool:
    """Whether the other features' part of the gap is small enough to repay a projection."""
    others = np.flatnonzero(~noisy)
    penalty = point.problem.penalty.take(others)
    return estimate_gap(penalty, point.table[others], gradient[others], value) <= tol**0.5 * value
