"""Least squares for a table of targets, which share one factorisation where they can."""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from fastlr.convergence.bounds import error_above, floor_from_model
from fastlr.convergence.driver import Outcome, Status, StopTest
from fastlr.linalg.cholesky import Factor
from fastlr.matrix.layouts import (
    DenseRows,
    frozen,
    n_entries,
    slice_rows,
    split_rows,
    to_dense,
    to_scipy,
)
from fastlr.matrix.products import (
    BLAS_ADVANTAGE,
    column_moments,
    gram_cost,
    multiply,
    multiply_transposed,
)
from fastlr.multifit.classes import Starts, offset_columns, solve_each
from fastlr.objective.point import Point
from fastlr.objective.problem import EXACT_FIT, Problem
from fastlr.results import Fit
from fastlr.runtime import memory
from fastlr.runtime.jit import kernel
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.solvers import covariance
from fastlr.solvers.newton_cholesky import factor_hessian
from fastlr.validation.options import Options, Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.problem import Units, build_problem
from fastlr.validation.values import (
    check_finite,
    check_offset,
    check_weights,
)

PASSES_ALONE = 50  # about how many passes over X a target takes without a factorisation
BATCH_ENTRIES = 2**22  # residuals held at once
MAX_STEPS = 5
MAX_SPREAD = 1e3  # of the columns' sizes; a rotation costs the smallest this factor in accuracy


def solve_targets(task: Task, options: Options, starts: Starts) -> list[Fit]:
    """Fit each column of the task's `y`, with that column's entry of `l1` and `l2`."""
    A, Y, _, l1, l2, _, offset = task
    count = Y.shape[1]
    alike = count > 1 and not A.on_cluster and (l1 == l1[0]).all() and (l2 == l2[0]).all()
    if alike and not l1[0] and options.solver == "auto" and _can_rotate(task, options):
        return _solve_rotated(task, options)
    # Wide data without a penalty has a large null space, which is slow to find in a factor.
    determined = l2[0] > 0 or A.n_columns <= A.shape[0]
    if alike and (l1[0] or determined) and _pays_to_factor(A, count, options):
        check_finite(Y, "y")
        targets = Y if offset is None else Y - check_offset(offset, *Y.shape)
        fits = _solve_together(task._replace(y=targets, l1=l1[0], l2=l2[0], offset=None), options)
        if fits and all(fit.converged for fit in fits):
            return fits
    offsets = offset_columns(task, count)

    def one_target(k: int) -> Task:
        return task._replace(y=Y[:, k], l1=l1[k], l2=l2[k], offset=offsets[k])

    return solve_each(A, count, one_target, options, starts)


def _can_rotate(task: Task, options: Options) -> bool:
    """Whether X is dense and wide, and neither the penalty nor rounding tells its columns apart."""
    A, l2 = task.A, task.l2[0]
    plain = not (options.positive or options.standardize)
    wide = isinstance(A.layout, DenseRows) and A.shape[1] > A.shape[0]
    if not (plain and wide and options.penalty_factor is None):
        return False
    sizes = np.abs(to_scipy(A.layout)).max(axis=0).astype(np.float64)
    alike = sizes.max() / MAX_SPREAD < sizes.min(where=sizes > 0, initial=np.inf)
    # Dependent rows leave columns of rounding noise, which only a penalty keeps out of the fit.
    curvature = check_weights(task.sample_weight, A.shape[0]).sum() * (sizes @ sizes)
    return bool(alike and l2 > 1e-14 * curvature)


def _solve_rotated(task: Task, options: Options) -> list[Fit]:
    """The solutions are combinations of the rows, so solve in an orthonormal basis of those."""
    A = task.A
    memory.require(2 * A.shape[0] * A.shape[1], "A basis of the rows of X")
    with open_pool(1):
        basis, triangle = qr(to_dense(A.layout).T, mode="economic", check_finite=False)
        fits = solve_targets(task._replace(A=Prepared(triangle.T)), options, None)
        coefs = np.array([fit.coef for fit in fits]) @ basis.T
    return [replace(fit, coef=coef) for fit, coef in zip(fits, coefs, strict=True)]


def _pays_to_factor(A: Prepared, count: int, options: Options) -> bool:
    size = A.layout.n_columns + 1.0
    cost = gram_cost(A.layout) + size**3 / 6 / BLAS_ADVANTAGE
    cheap = cost < count * PASSES_ALONE * n_entries(A.layout)
    return (
        not options.positive
        and options.max_iter is None
        and (options.solver == "newton-cholesky" or (options.solver == "auto" and cheap))
        and memory.fits(4 * size**2 + 2 * count * A.shape[1])
    )


def _solve_together(task: Task, options: Options) -> list[Fit]:
    Y = task.y
    with open_pool(thread_count(options.n_jobs, n_entries(task.A.layout))) as pool:
        # The problem of a target of zeros has all that the targets share.
        problem, units = build_problem(task._replace(y=np.zeros(len(Y))), options, pool)
        test = StopTest(options.settings, None)
        if task.l1:
            pays = options.solver == "auto" and covariance.pays(problem, Y.shape[1])
            return _solve_lassos(problem, units, Y, test) if pays else []
        factor = factor_hessian(Point(problem, np.zeros(problem.shape)))
        batches = np.array_split(Y, min(-(-Y.size // BATCH_ENTRIES), Y.shape[1]), axis=1)
        return [fit for Y in batches for fit in _solve_batch(problem, units, factor, Y, test)]


def _solve_batch(
    problem: Problem, units: Units, factor: Factor, Y: Array, test: StopTest
) -> list[Fit]:
    """Take Newton steps: the first solves, and the others refine and measure what was left."""
    shifts, table = _shifts(problem, Y), np.zeros((problem.shape[0], Y.shape[1]))
    history = []
    for n_steps in range(1, MAX_STEPS + 1):
        values, gradient = _evaluate(problem, Y, shifts, table)
        step = factor.solve_columns(gradient)
        table -= step
        gains = np.abs(np.einsum("jt,jt->t", gradient, step)) / 2
        if n_steps == 1:
            rounding = 2 * EXACT_FIT * values
            if not problem.strongly_convex:  # the optimum may lie where the Gram matrix is blind
                continue
            doubts = _doubts(problem, table, values)  # judging the step's end may spare two passes
            values, gains = values - gains + doubts, doubts
        errors = []
        for value, gain, noise in np.column_stack([values, gains, rounding]).tolist():
            floor = floor_from_model(Point(problem, table, value=value), gain, gain, reach=0.0)
            errors.append(error_above(value, floor, noise))
        history.append(errors)
        if test.passes(worst := np.max(errors)) and worst <= covariance.POLISHED:
            break
    if factor.null_space.size:  # of equally good solutions, the one of least norm
        table -= factor.null_space @ np.linalg.lstsq(factor.null_space[:-1], table[:-1])[0]

    points = [Point(problem, table[:, k : k + 1], value=value) for k, value in enumerate(values)]
    traces = np.transpose(history).tolist()
    return [
        _fit(*each, units, test, "newton-cholesky")
        for each in zip(points, traces, shifts, strict=True)
    ]


def _solve_lassos(problem: Problem, units: Units, Y: Array, test: StopTest) -> list[Fit]:
    shifts, fits = _shifts(problem, Y), []
    sums = covariance.Covariances(problem, Y - shifts)
    for k, shift in enumerate(shifts):
        table, value, error = sums.solve(problem.penalty, k)
        fits.append(_fit(Point(problem, table, value=value), [error], shift, units, test, "cd"))
    return fits


def _shifts(problem: Problem, Y: Array) -> Array:
    """Return one of each target's own values, so that a constant target becomes exactly zero."""
    return np.asarray(Y[problem.samples.weights.argmax()] * problem.intercept)


def _fit(
    point: Point, errors: list[float], shift: float, units: Units, test: StopTest, solver: str
) -> Fit:
    status: Status = "converged" if test.passes(errors[-1]) else "stalled"
    outcome = Outcome(point, status, errors[-1], errors, solver)
    return Fit.from_outcome(outcome, units._replace(target_shift=shift))


def _doubts(problem: Problem, table: Array, null_values: Array) -> Array:
    """Return the most that rounding in the Gram matrix can have left to gain after a full step."""
    squares = problem.shards.sum(lambda rows: column_moments(rows.X, rows.weights))[:, 1]
    _, doubts = covariance.rounding_errors(np.sqrt(squares), problem.n_rows, table, 2 * null_values)
    return np.asarray(doubts)


def _evaluate(problem: Problem, Y: Array, shifts: Array, table: Array) -> tuple[Array, Array]:
    """Return each target's objective and gradient."""
    X, _, weights, _ = problem.samples

    def of_share(rows: slice) -> tuple[Array, Array]:
        share, targets, values = slice_rows(X, rows), frozen(Y[rows]), np.zeros(Y.shape[1])
        scores = multiply(share, table) if table.any() else np.zeros(targets.shape)
        _to_slopes(scores, targets, shifts, weights[rows], values)
        return values, multiply_transposed(share, scores)

    shares = problem.pool.map(of_share, split_rows(X, problem.pool.size))
    values, gradients = zip(*shares, strict=True)
    gradient = sum(gradients, problem.penalty.l2[:, None] * table)
    gradient[-1] *= problem.intercept
    return sum(values, problem.penalty.l2 @ table**2 / 2), gradient


@kernel
def _to_slopes(scores: Array, Y: Array, shifts: Array, weights: Array, values: Array) -> None:
    """Replace the scores by the loss's slopes, and add the loss of each target to `values`."""
    for i in range(len(scores)):
        weight = weights[i]
        for t in range(len(values)):
            residual = scores[i, t] - (Y[i, t] - shifts[t])
            scores[i, t] = weight * residual
            values[t] += weight * residual * residual / 2
