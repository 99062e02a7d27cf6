"""Inputs on which other solvers are silently wrong, hang or crash."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastlr
from fastlr.solvers.registry import L2, METHODS, SMOOTH
from tests.reference import Reference, make_data

N, P = 150, 8
ROWS, NOISE = np.arange(N), np.random.default_rng(1).normal(size=N)
LOSSES = ["logistic", "softmax", "squared"]
PENALTIES = {"l2": (0.0, 1.0), "l1": (1.0, 0.0)}


@cache
def base(loss="logistic"):
    X, y = make_data(loss, N, P)
    return X.toarray(), y


def with_column(values):
    return lambda X: {"X": np.column_stack([values(X), X[:, 1:]])}


def scaled(factors):
    return lambda X: {"X": X * factors}


def given(**arguments):
    return lambda X: arguments


# Each changes the arguments of a plain problem. `strength` multiplies its penalty.
HARD = {
    "unix times": with_column(lambda X: 1.7e9 + 1e6 * X[:, 0]),
    "nanoseconds": with_column(lambda X: 1.7e18 + 1e15 * X[:, 0]),
    "unix times with gaps": with_column(lambda X: (1.7e9 + 1e6 * NOISE) * (ROWS % 10 > 0)),
    "constant column": with_column(lambda X: np.full(N, 3.0)),
    "huge constant column": with_column(lambda X: np.full(N, 1e12)),
    "repeated column": with_column(lambda X: X[:, 1]),
    "outlier": with_column(lambda X: np.where(ROWS == 3, 1e9, X[:, 0])),
    "one column": lambda X: {"X": X[:, :1]},
    "mixed scales": scaled(np.logspace(0, 5, P)),
    "wild scales": scaled(np.logspace(-40, 40, P)),
    "huge X": scaled(1e90),
    "tiny X": scaled(1e-200),
    "empty rows": scaled(ROWS[:, None] % 2),
    "weights of 50": given(sample_weight=np.full(N, 50.0)),
    "a few heavy rows": given(sample_weight=np.where(ROWS < 8, 200.0, 1.0)),
    "huge weights": given(sample_weight=np.full(N, 1e90)),
    "tiny weights": given(sample_weight=np.full(N, 1e-90)),
    "strong penalty": given(strength=1e4),
    "huge penalty": given(strength=1e90),
    "tiny penalty": given(strength=1e-90),
    "unpenalised columns": given(strength=np.arange(P) % 2),
}


@cache
def hard_problem(name, loss, penalty):
    X, y = base(loss)
    problem = {"X": X, "y": y, "loss": loss} | HARD[name](X)
    strength, (l1, l2) = problem.pop("strength", 1.0), PENALTIES[penalty]
    problem |= {"l1": l1 * strength, "l2": l2 * strength}
    return problem, Reference(**problem)


def error(reference, fit):
    with np.errstate(all="ignore"):
        return reference.error(fit.coef, fit.intercept)


def assert_solved(X, y, loss="logistic", solver="auto", **problem):
    fit = fastlr.solve(X, y, loss, solver=solver, **problem)
    assert fit.converged
    assert error(Reference(X, y, loss, **problem), fit) <= 1e-6
    return fit


# The routes by which `auto` takes tiny data, narrow data, and data too wide for a Gram matrix.
ROUTES = {"l2": ["auto", "newton-cholesky", "newton-cg"], "l1": ["auto", "cd/gram", "cd/columns"]}


@pytest.mark.parametrize("route", range(3))
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", HARD)
def test_default_routes_are_right(name, loss, penalty, route):
    problem, reference = hard_problem(name, loss, penalty)
    for X in problem["X"], sp.csr_array(problem["X"]):
        fit = fastlr.solve(**problem | {"X": X}, solver=ROUTES[penalty][route])
        assert fit.converged
        assert error(reference, fit) <= 1e-6


@pytest.mark.parametrize("solver", [name for name in METHODS if name != "auto"])
@pytest.mark.parametrize("name", HARD)
def test_named_solver_is_right_or_says_not(name, solver):
    for penalty in PENALTIES if SMOOTH not in METHODS[solver].needs else ["l2"]:
        problem, reference = hard_problem(name, "logistic", penalty)
        if np.all(problem["l2"]) or L2 not in METHODS[solver].needs:
            X = sp.csr_array(problem["X"])
            fit = fastlr.solve(**problem | {"X": X}, solver=solver, max_iter=30)
            assert np.isfinite(fit.coef).all()
            assert error(reference, fit) <= (1e-6 if fit.converged else fit.error * 1.001)


@pytest.mark.parametrize("solver", ["saga", "sag"])
@pytest.mark.parametrize("name", ["weights of 50", "a few heavy rows", "strong penalty"])
def test_row_solvers_reach_the_optimum(name, solver):
    problem, _ = hard_problem(name, "logistic", "l2")
    assert_solved(**problem | {"X": sp.csr_array(problem["X"])}, solver=solver)


@pytest.mark.parametrize("solver", ["auto", "saga"])
def test_counts_that_need_a_large_intercept(solver):
    y = np.arange(100) % 2
    X = np.random.default_rng(0).poisson(np.where(y, 0.5, 0.24)[:, None], (100, 200))
    fit = fastlr.solve(sp.csr_array(X), y, solver=solver)
    assert fit.converged or solver != "auto"
    assert error(Reference(X, y), fit) <= max(fit.error, 1e-9)
    assert fit.intercept < -5


@pytest.mark.parametrize("solver", ["auto", "cd", "saga", "gd"])
def test_rare_class_under_strong_l1_gets_its_base_rate(solver):
    X, y = sp.csr_array(base()[0]), ROWS % 30 == 0
    fit = fastlr.solve(X, y, l1=1e3, l2=0.0, solver=solver, tol=1e-10)
    assert fit.converged
    assert not fit.coef.any()
    assert_allclose(expit(fit.intercept), 1 / 30, rtol=1e-4)


@pytest.mark.parametrize("solver", METHODS)
@pytest.mark.parametrize("kept", [0, np.arange(P) % 2], ids=["all", "some"])
def test_empty_columns_get_zero(solver, kept):
    X, y = base()
    fit = fastlr.solve(sp.csr_array(X * kept + 0.0), y, solver=solver, max_iter=30)
    assert_array_equal(fit.coef == 0, kept == 0)
    assert fit.converged or np.any(kept)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_one_row(loss, penalty):
    l1, l2 = PENALTIES[penalty]
    assert_solved(np.array([[3.0, -4.0]]), [1], loss, l1=l1, l2=l2, intercept=False)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_exact_target_on_columns_of_unlike_scale(container):
    X = np.column_stack([1e7 * NOISE, NOISE[::-1]])
    fit = fastlr.solve(container(X), X @ [1e-7, 1] + 5, "squared", l2=0)
    assert fit.converged
    assert_allclose([*fit.coef, fit.intercept], [1e-7, 1, 5], rtol=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-90, 0), (1e90, 0), (1, 1e9)])
@pytest.mark.parametrize("l1", [0, 5])
def test_target_in_any_units(scale, shift, l1):
    X, y = base("squared")
    fit = fastlr.solve(X, scale * y + shift, "squared", l1=scale * l1)
    assert fit.converged
    assert_allclose(fit.coef / scale, Reference(X, y, "squared", l1=l1).optimum()[0][0], atol=1e-6)


@pytest.mark.parametrize("l1", [0, 1])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_huge_common_offset_only_moves_the_intercept(loss, l1):
    near, far = (fastlr.solve(*base(loss), loss, l1=l1, offset=NOISE + shift) for shift in (0, 800))
    assert far.converged
    assert_allclose([*far.coef, far.intercept + 800], [*near.coef, near.intercept], atol=1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 1), (1, 0)])
def test_constant_target(l1, l2):
    fit = fastlr.solve(base()[0], np.full(N, 0.1), "squared", l1=l1, l2=l2)
    assert (fit.status, fit.intercept, fit.coef.any()) == ("converged", 0.1, False)


def test_unpenalised_softmax_is_centred():
    fit = assert_solved(*base("softmax"), "softmax", l2=0.0)
    assert_allclose([*fit.coef.sum(axis=0), fit.intercept.sum()], 0, atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_one_class_is_named(loss):
    X, y = base(loss)
    assert fastlr.solve(X, np.ones(N), loss).status == "one_class"
    assert fastlr.solve(X, y, loss, sample_weight=y == 0).status == "one_class"


@pytest.mark.parametrize("solver", ["auto", "cd", "newton-cg", "saga", "lbfgs"])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("kind", ["complete", "quasi", "quasi, the rest penalised"])
def test_separation_is_named(kind, loss, solver):
    X, y = base(loss)
    telling = np.where(y == 1, 1.0, -1.0) if kind == "complete" else (y == 1) & (ROWS % 9 == 0)
    l2 = np.append(np.full(P, kind.endswith("penalised")), 0.0)
    X = sp.csr_array(np.column_stack([X, telling]))
    fit = fastlr.solve(X, y, loss, l2=l2, solver=solver, max_iter=100)
    assert (fit.status, fit.error) == ("separated", np.inf)
