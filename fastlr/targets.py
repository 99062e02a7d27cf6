"""Least squares for a table of targets, which share one factorisation where they can."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import qr

from fastlr import memory
from fastlr.gate.prepared import Prepared
from fastlr.gate.problem import Units, build_problem
from fastlr.gate.values import (
    check_finite,
    read_n_jobs,
    read_number,
    read_offset,
    read_seed,
    read_weights,
)
from fastlr.jit import Array
from fastlr.matrix.layouts import DenseRows, n_entries, to_dense, to_scipy
from fastlr.matrix.products import BLAS_ADVANTAGE, gram_cost, multiply, multiply_transposed
from fastlr.model.objective import Point
from fastlr.model.problem import Problem
from fastlr.multiclass import solve_columns
from fastlr.results import Fit
from fastlr.solvers.linear import Factor
from fastlr.solvers.newton_cholesky import factor_hessian
from fastlr.threads import open_pool, thread_count

PASSES_ALONE = 50  # about how many passes over X a target takes without a factorisation
BATCH_ENTRIES = 2**22  # residuals held at once
MAX_STEPS = 5
MAX_SPREAD = 1e3  # of the columns' sizes; a rotation costs the smallest this factor in accuracy


def solve_targets(
    A: Prepared, Y: Array, l1: Array, l2: Array, offset: Any, **options: Any
) -> list[Fit]:
    """Fit the squared loss to each column of Y, with that column's entry of `l1` and `l2`."""
    count = Y.shape[1]
    alike = count > 1 and not l1.any() and (l2 == l2[0]).all()
    if alike and options["solver"] == "auto" and _can_rotate(A, l2[0], options):
        return _solve_rotated(A, Y, l1, l2, offset, **options)
    # Wide data without a penalty has a large null space, which is slow to find in a factor.
    determined = l2[0] > 0 or A.layout.n_columns <= A.shape[0]
    if alike and determined and _pays_to_factor(A, count, **options):
        check_finite(Y, "y")
        targets = Y if offset is None else Y - read_offset(offset, *Y.shape)
        fits = _solve_together(A, targets, l2[0], **options)
        if all(fit.converged for fit in fits):
            return fits

    def task(k: int) -> dict[str, Any]:
        return {"y": Y[:, k], "l1": l1[k], "l2": l2[k]}

    return solve_columns(A, count, task, offset, loss="squared", **options)


def _can_rotate(A: Prepared, l2: float, options: dict[str, Any]) -> bool:
    """Whether X is dense and wide, and neither the penalty nor rounding tells its columns apart."""
    plain = options["positive"] is False and options["standardize"] is False
    wide = isinstance(A.layout, DenseRows) and A.shape[1] > A.shape[0]
    if not (plain and wide and options.get("penalty_factor") is None):
        return False
    sizes = np.abs(to_scipy(A.layout)).max(axis=0).astype(np.float64)
    alike = sizes.max() / MAX_SPREAD < sizes.min(where=sizes > 0, initial=np.inf)
    # Dependent rows leave columns of rounding noise, which only a penalty keeps out of the fit.
    curvature = read_weights(options["sample_weight"], A.shape[0]).sum() * (sizes @ sizes)
    return bool(alike and l2 > 1e-14 * curvature)


def _solve_rotated(A: Prepared, *args: Any, **options: Any) -> list[Fit]:
    """The solutions are combinations of the rows, so solve in an orthonormal basis of those."""
    memory.require(2 * A.shape[0] * A.shape[1], "A basis of the rows of X")
    options["starts"] = None
    with open_pool(1):
        basis, triangle = qr(to_dense(A.layout).T, mode="economic", check_finite=False)
        fits = solve_targets(Prepared(triangle.T), *args, **options)
        coefs = np.array([fit.coef for fit in fits]) @ basis.T
    return [replace(fit, coef=coef) for fit, coef in zip(fits, coefs, strict=True)]


def _pays_to_factor(
    A: Prepared, count: int, solver: str, positive: Any, max_iter: int | None, **_: Any
) -> bool:
    size = A.layout.n_columns + 1.0
    cost = gram_cost(A.layout) + size**3 / 6 / BLAS_ADVANTAGE
    cheap = cost < count * PASSES_ALONE * n_entries(A.layout)
    return (
        positive is False
        and max_iter is None
        and (solver == "newton-cholesky" or (solver == "auto" and cheap))
        and memory.fits(4 * size**2 + 2 * count * A.shape[1])
    )


def _solve_together(A: Prepared, Y: Array, l2: float, **options: Any) -> list[Fit]:
    tol = read_number(options["tol"], "tol")
    read_seed(options["random_state"])
    names = "intercept", "sample_weight", "offset", "penalty_factor", "standardize", "positive"
    shared: dict[str, Any] = {name: options.get(name) for name in names}
    with open_pool(thread_count(read_n_jobs(options["n_jobs"]), n_entries(A.layout))) as pool:
        problem, units = build_problem(A, Y[:, 0], pool, loss="squared", l1=0, l2=l2, **shared)
        factor = factor_hessian(Point(problem, np.zeros(problem.shape)))

        def solve_batch(batch: Array) -> list[Fit]:
            return _solve_batch(problem, units, factor, batch, tol)

        n_rounds = -(-Y.size // BATCH_ENTRIES)
        batches = np.array_split(Y, min(n_rounds * pool.size, Y.shape[1]), axis=1)
        fits = []
        for first in range(0, len(batches), pool.size):  # in rounds, so that Ctrl-C is heard
            for solved in pool.map(solve_batch, batches[first : first + pool.size]):
                fits += solved
    return fits


def _solve_batch(problem: Problem, units: Units, factor: Factor, Y: Array, tol: float) -> list[Fit]:
    """Take Newton steps: the first solves, and the others refine and measure what was left."""
    X, weights, l2 = problem.samples.X, problem.samples.weights, problem.penalty.l2
    # One of a target's own values, so that a constant target becomes exactly zero.
    shifts = Y[weights.argmax()] * problem.intercept
    residuals = negated = np.subtract(shifts, Y, order="C")
    table = np.zeros((problem.shape[0], Y.shape[1]))
    history, rounding = [], 0.0
    for n_steps in range(MAX_STEPS):
        slopes = residuals * weights[:, None]
        values = (np.einsum("it,it->t", slopes, residuals) + l2 @ table**2) / 2
        rounding = rounding if n_steps else 1e-22 * values + 1e-300
        gradient = multiply_transposed(X, slopes) + l2[:, None] * table
        gradient[-1] *= problem.intercept
        step = factor.solve_columns(gradient)
        table -= step
        gaps = np.abs(np.einsum("jt,jt->t", gradient, step))  # twice the gain, to be safe
        errors = np.maximum(gaps - rounding, 0) / np.maximum(values - gaps, rounding)
        if n_steps:
            history.append(errors)
            if errors.max() <= min(tol, 1e-12):
                break
        residuals = multiply(X, table)
        residuals += negated
    if factor.null_space.size:  # of equally good solutions, the one of least norm
        table -= factor.null_space @ np.linalg.lstsq(factor.null_space[:-1], table[:-1])[0]

    fits = []
    for k, trace in enumerate(np.array(history).T):
        coef, intercept = units._replace(target_shift=shifts[k]).to_caller(table[:, k : k + 1])
        value, error = float(values[k]), float(trace[-1])
        status: Any = "converged" if error <= tol else "stalled"
        fits.append(
            Fit(coef, intercept, value, error, status, len(trace), "newton-cholesky", trace)
        )
    return fits
