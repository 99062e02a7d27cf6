"""Every solver, on every kind of problem that it takes, against an independent optimum."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastlr
from fastlr.solvers.registry import METHODS
from tests.core.problems import draw_problem
from tests.reference import Reference, make_data

LOSSES = ["logistic", "softmax", "squared"]
PENALTIES = {"none": (0, 0), "l2": (0, 1), "l1": (1, 0), "elastic": (0.5, 0.5)}
SMOOTH_ONLY = {"sag", "dual-cd", "newton-cholesky", "newton-cg", "lbfgs", "bfgs", "cg"}
EXACT = sorted(set(METHODS) - {"sgd", "admm"})


def takes(solver, penalty):
    if solver == "dual-cd":
        return penalty == "l2"
    return solver not in SMOOTH_ONLY or penalty in ("none", "l2")


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("dense", [False, True], ids=["sparse", "dense"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("solver", "penalty"), [(s, p) for s in METHODS for p in PENALTIES if takes(s, p)]
)
def test_reaches_the_optimum(solver, penalty, loss, dense, weighted):
    X, y = make_data(loss)
    l1, l2 = PENALTIES[penalty]
    weights = np.random.default_rng(1).integers(0, 4, len(y)) if weighted else None
    problem = {"l1": l1, "l2": l2, "sample_weight": weights}
    fit = fastlr.solve(X.toarray() if dense else X, y, loss, solver=solver, **problem)
    reference = Reference(X, y, loss, **problem)
    error = reference.error(fit.coef, fit.intercept)
    assert fit.objective == pytest.approx(reference.objective(fit.coef, fit.intercept), rel=1e-12)
    assert -1e-12 < error <= fit.error + 1e-12
    if solver == "sgd":
        assert error < 0.02
    else:
        assert fit.converged
        assert error <= 1e-6


@pytest.mark.parametrize(
    ("solver", "penalty"), [(s, p) for s in METHODS for p in PENALTIES if not takes(s, p)]
)
def test_a_solver_that_cannot_take_the_penalty_names_those_that_can(solver, penalty):
    l1, l2 = PENALTIES[penalty]
    with pytest.raises(ValueError, match=f"'{solver}' .* penalty.*'auto', 'cd'"):
        fastlr.solve(*make_data(), l1=l1, l2=l2, solver=solver)


@pytest.mark.parametrize("solver", ["newton-cholesky", "bfgs"])
def test_a_square_matrix_that_cannot_fit_is_refused(solver):
    with pytest.raises(ValueError, match=r"GiB.*'newton-cg'"):
        fastlr.solve(np.ones((2, 2_000_000)), [0, 1], solver=solver)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", EXACT)
def test_offsets_and_a_penalty_for_each_feature(solver, loss):
    X, y = make_data(loss, seed=2)
    rng = np.random.default_rng(2)
    problem = {
        "l1": rng.random(8) * (solver not in SMOOTH_ONLY),
        "l2": rng.random(8) + 0.1,
        "offset": rng.normal(size=(len(y), 3) if loss == "softmax" else len(y)),
        "intercept": loss != "logistic",
        "positive": solver not in SMOOTH_ONLY and loss != "softmax",
    }
    fit = fastlr.solve(X, y, loss, solver=solver, **problem)
    assert fit.converged
    assert -1e-12 < Reference(X, y, loss, **problem).error(fit.coef, fit.intercept) <= 1e-6


@pytest.mark.parametrize("selection", ["cyclic", "random"])
def test_either_order_of_sweeps_gives_the_same_support(selection):
    X, y = make_data(n=150, p=400, density=0.03, seed=3)
    fit = fastlr.solve(X, y, l1=0.3, l2=0.1, solver="cd", selection=selection, tol=1e-10)
    coef, _ = Reference(X, y, l1=0.3, l2=0.1).optimum()
    np.testing.assert_array_equal(fit.coef != 0, coef[0] != 0)
    np.testing.assert_allclose(fit.coef, coef[0], atol=1e-4)


def test_fractional_targets_equal_repeated_rows():
    X, _ = make_data()
    rng = np.random.default_rng(4)
    views = rng.integers(1, 5, X.shape[0])
    clicks = rng.binomial(views, 0.3)
    rates = fastlr.solve(X, clicks / views, sample_weight=views)
    y = np.concatenate([np.arange(n) < k for n, k in zip(views, clicks, strict=True)])
    repeated = fastlr.solve(X[np.repeat(np.arange(len(views)), views)], y)
    np.testing.assert_allclose(rates.coef, repeated.coef, atol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_auto_polishes_small_problems_to_rounding_level(loss):
    X, y = make_data(loss)
    coef, intercept = Reference(X, y, loss).optimum()
    fit = fastlr.solve(X, y, loss)
    np.testing.assert_allclose(np.atleast_2d(fit.coef), coef, atol=1e-8)
    if loss != "softmax":
        np.testing.assert_allclose(fit.intercept, intercept[0], atol=1e-8)


@pytest.mark.parametrize(
    ("shape", "solver"), [((60, 12), "auto"), ((20, 300), "auto"), ((60, 12), "newton-cg")]
)
def test_least_squares_has_the_least_norm_when_columns_are_dependent(shape, solver):
    rng = np.random.default_rng(5)
    X = rng.normal(size=shape) * rng.uniform(0.3, 3, shape[1])
    X = np.column_stack([X, 3 * X[:, 0] + X[:, 1], np.ones(len(X))])
    y = rng.normal(size=len(X))
    fit = fastlr.solve(X, y, "squared", l2=0, solver=solver)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert fit.converged
    np.testing.assert_allclose(fit.coef, expected, atol=1e-8 if solver == "auto" else 1e-4)


def test_least_squares_keeps_the_digits_that_a_gram_matrix_loses():
    x = np.linspace(1, 2, 50)
    X = np.vander(x, 7, increasing=True)[:, 1:]
    assert np.linalg.cond(X) > 1e5
    fit = fastlr.solve(X, 1 + X.sum(axis=1), "squared", l2=0)
    np.testing.assert_allclose(fit.coef, 1, rtol=1e-7)


def test_softmax_without_a_penalty_is_centred():
    fit = fastlr.solve(*make_data("softmax"), "softmax", l2=0)
    np.testing.assert_allclose(fit.coef.sum(axis=0), 0, atol=1e-10)
    assert fit.intercept.sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("solver", EXACT)
def test_a_warm_start_at_the_optimum_saves_work(solver):
    X, y = make_data()
    cold = fastlr.solve(X, y, solver=solver)
    warm = fastlr.solve(X, y, solver=solver, start=fastlr.solve(X, y))
    assert warm.converged
    assert warm.n_iter < cold.n_iter


def test_one_iteration_is_reported_as_not_enough():
    X, y = make_data()
    fit = fastlr.solve(X, y, solver="gd", max_iter=1)
    assert (fit.status, fit.n_iter, len(fit.history)) == ("max_iter", 1, 1)
    assert 1e-6 < Reference(X, y).error(fit.coef, fit.intercept) <= fit.error


def test_empty_columns_change_nothing():
    X, y = make_data()
    columns = np.arange(8) * 100_000 + 7
    wide = sp.csr_array((X.data, columns[X.indices], X.indptr), shape=(len(y), 2**20))
    fit = fastlr.solve(wide, y)
    np.testing.assert_array_equal(np.flatnonzero(fit.coef), columns)
    np.testing.assert_allclose(fit.coef[columns], fastlr.solve(X, y).coef, atol=1e-9)


@pytest.mark.parametrize(("kind", "seed"), [("near_duplicates", 15), ("badly_scaled", 391)])
def test_a_lengthened_step_keeps_coefficients_positive(kind, seed):
    X, y, arguments = draw_problem(kind, seed)
    lows = []
    fit = fastlr.solve(X, y, **arguments, callback=lambda seen: lows.append(seen.coef.min()))
    assert min(lows) == 0
    assert fit.converged
    assert Reference(X, y, **arguments).error(fit.coef, fit.intercept) <= 1e-6
