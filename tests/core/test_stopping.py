"""The promise: a fit never reports an error smaller than its true one."""

import numpy as np
import pytest

import fastlr
from fastlr.solvers.registry import METHODS, SMOOTH
from tests.core.problems import KINDS, draw_problem
from tests.reference import Reference, make_data


def check(fit, reference, tol):
    error = reference.error(fit.coef, fit.intercept)
    assert error <= fit.error + 1e-9 * (
        1 + error
    )  # the reference's own rounding, on badly scaled data
    assert fit.converged == (fit.error <= tol)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_auto_reaches_the_optimum(kind, seed):
    X, y, problem = draw_problem(kind, seed)
    fit = fastlr.solve(X, y, **problem)
    check(fit, Reference(X, y, **problem), 1e-6)
    assert fit.converged


@pytest.mark.parametrize("seed", range(20, 24))
@pytest.mark.parametrize("kind", KINDS)
def test_no_solver_understates_its_error(kind, seed):
    smooth = seed % 2 == 0
    X, y, problem = draw_problem(kind, seed, smooth)
    reference = Reference(X, y, **problem)
    nearby = fastlr.solve(X, y, **problem | {"l1": 1.1 * problem["l1"], "l2": 1.1 * problem["l2"]})
    for solver, method in METHODS.items():
        if smooth or SMOOTH not in method.needs:
            for tol, start in (1e-6, None), (1e-3, nearby):
                limit = 10 if solver == "admm" else 100
                options = {"solver": solver, "tol": tol, "start": start, "max_iter": limit}
                check(fastlr.solve(X, y, **problem, **options), reference, tol)


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("solver", ["auto", "cd", "saga", "gd"])
def test_a_start_on_the_wrong_twin_is_not_taken_for_the_optimum(solver, noise):
    """Between near-duplicate columns the gradient is tiny, yet the optimum is far away."""
    X, y = make_data(n=200, p=6, density=1)
    X = np.hstack([X.toarray(), X.toarray() * (1 + noise)])
    start = fastlr.solve(X * np.repeat([1, 0], 6), y, l1=5, l2=0)
    fit = fastlr.solve(X, y, l1=5, l2=0, solver=solver, start=start, max_iter=50)
    check(fit, Reference(X, y, l1=5, l2=0), 1e-6)
    assert fit.converged or solver != "auto"


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("solver", sorted(set(METHODS) - {"dual-cd", "admm"}))
def test_signal_in_the_difference_of_unpenalised_twins_is_not_overlooked(solver, noise):
    X, y = make_data(n=200, p=4, density=1)
    X = X.toarray()
    twins = np.column_stack([X[:, :3], X[:, 0] + noise * X[:, 3]])  # spans what X spans
    fit = fastlr.solve(twins, y, l2=0, solver=solver, max_iter=60)
    plain = Reference(X, y, l2=0)
    error = fit.objective / plain.objective(*plain.optimum()) - 1
    assert error <= fit.error + 1e-8
    assert fit.converged or solver != "auto"


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 1), (1, 0)])
def test_one_huge_value_does_not_hide_what_its_column_can_gain(l1, l2):
    """The outlier's curvature makes the Newton decrement tiny long before the optimum."""
    X, y = make_data(n=200, p=3, density=1)
    X, best = X.toarray(), fastlr.solve(X[1:], y[1:], l1=l1, l2=l2)
    column = np.argmax(np.abs(best.coef))
    X[0, column] = 1e9 * np.sign(best.coef[column]) * (2 * y[0] - 1)
    fit = fastlr.solve(X, y, l1=l1, l2=l2)
    assert fit.converged
    assert fit.objective == pytest.approx(best.objective, rel=1e-6)


@pytest.mark.parametrize("tol", [1e-2, 1e-10])
@pytest.mark.parametrize("solver", ["auto", "cd", "saga", "dual-cd", "newton-cg", "lbfgs"])
def test_tol_means_the_same_at_any_size(solver, tol):
    X, y = make_data()
    fit = fastlr.solve(X, y, solver=solver, tol=tol)
    assert fit.converged
    assert Reference(X, y).error(fit.coef, fit.intercept) <= tol


def test_absent_classes_do_not_break_the_bound():
    X, y = make_data("softmax")
    fit, dense_labels = (
        fastlr.solve(X, 2 * y, "softmax", solver="lbfgs"),
        Reference(X, y, "softmax"),
    )
    assert dense_labels.error(fit.coef[::2], fit.intercept[::2]) < 1e-6


def test_a_solver_that_diverges_returns_its_start():
    X, y = make_data()
    X = X.toarray()
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    fit = fastlr.solve(X, y, intercept=False, solver="dual-cd", max_iter=30)
    assert not fit.converged
    assert fit.objective <= len(y) * np.log(2) + 1e-9


@pytest.mark.parametrize("solver", ["bfgs", "lbfgs", "cg"])
def test_separation_is_named_however_far_the_solver_ran(solver):
    X = make_data(n=400, p=20, density=0.3)[0].toarray()
    assert fastlr.solve(X, X[:, 0] + X[:, 1] > 0.1, l2=0, solver=solver).status == "separated"
