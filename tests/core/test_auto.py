"""The routes that only larger problems take, judged by the optimality conditions."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, softmax

import fastlr
from tests.reference import draw_targets


def zipf_rows(n, p, length, values):
    rng = np.random.default_rng(0)
    columns = (p ** rng.random(n * length)).astype(int) - 1
    X = sp.csr_array((np.ones(n * length), (np.repeat(np.arange(n), length), columns)), (n, p))
    if values == "ones":
        X.data[:] = 1
    return sp.diags_array(1 / sp.linalg.norm(X, axis=1)) @ X if values == "unit" else X


def slopes(fit, X, y, loss):
    scores = X @ fit.coef.T + fit.intercept
    if loss == "softmax":
        return softmax(scores, axis=1) - np.eye(len(fit.coef))[y.astype(int)]
    return (expit(scores) if loss == "logistic" else scores) - y


def worst_violation(fit, X, y, loss, l1, l2):
    residuals = slopes(fit, X, y, loss)
    gradient = (X.T @ residuals).T + l2 * fit.coef
    excess = np.where(fit.coef, np.abs(gradient + l1 * np.sign(fit.coef)), np.abs(gradient) - l1)
    return max(excess.max(), np.abs(residuals.sum(axis=0)).max())


@pytest.mark.parametrize(("l1", "l2", "solver"), [(0, 1, "dual-cd"), (1, 0, "cd")])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "squared"])
@pytest.mark.parametrize("values", ["unit", "counts", "ones"])
def test_wide_sparse_data(values, loss, l1, l2, solver):
    X = zipf_rows(6000, 5000, 80, values)
    y = draw_targets(X, loss, np.random.default_rng(1), n_classes=5)
    l1 = l1 if values == "unit" else 8 * l1
    tight = fastlr.solve(X, y, loss, l1=l1, l2=l2, tol=1e-12, n_jobs=1)
    assert worst_violation(tight, X, y, loss, l1, l2) < 1e-2
    fit = fastlr.solve(X, y, loss, l1=l1, l2=l2, n_jobs=3)
    assert fit.converged
    assert -1e-11 < fit.objective / tight.objective - 1 <= fit.error + 1e-11
    assert fit.solver == solver or values != "unit"


def test_a_table_too_large_for_the_cache_is_solved_as_accurately():
    X = zipf_rows(8000, 30_000, 40, "unit")
    y = draw_targets(X, "softmax", np.random.default_rng(1), n_classes=9)
    fit = fastlr.solve(X, y, "softmax", solver="dual-cd")
    other = fastlr.solve(X, y, "softmax", solver="newton-cg", tol=1e-10)
    assert fit.converged
    assert -1e-10 < fit.objective / other.objective - 1 <= fit.error


def test_a_slow_method_hands_over():
    X = zipf_rows(3000, 1500, 10, "ones")
    X = sp.hstack([X, X * 1e4]).tocsr()
    y = draw_targets(X, "logistic", np.random.default_rng(1))
    fit = fastlr.solve(X, y, l2=1e-2)
    assert fit.converged
    assert fit.solver != "dual-cd"
    assert not fastlr.solve(X, y, l2=1e-2, solver="dual-cd", max_iter=fit.n_iter).converged


@pytest.mark.parametrize("shape", [(4000, 300), (60, 3000)], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "squared"])
def test_dense_data(loss, shape):
    rng = np.random.default_rng(2)
    X = (rng.normal(size=shape) + 1).astype(np.float32)
    y = draw_targets(X, loss, rng)
    fit = fastlr.solve(X, y, loss, tol=1e-12, n_jobs=2)
    assert fit.converged
    assert worst_violation(fit, X.astype(float), y, loss, 0, 1) < 1e-2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_correlated_dense_columns_take_few_iterations(loss, intercept):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(12_000, 60)).cumsum(axis=1)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0, 1, X[:, 4], np.arange(12_000) == 1
    y = draw_targets(X / 20, loss, rng)
    problem = {"intercept": intercept, "sample_weight": rng.integers(0, 3, len(y))}
    fit = fastlr.solve(X, y, loss, solver="lbfgs", **problem)
    exact = fastlr.solve(X, y, loss, solver="newton-cholesky", tol=1e-12, **problem)
    assert (fit.converged, fit.n_iter < 30) == (True, True)
    assert -1e-11 < fit.objective / exact.objective - 1 <= fit.error + 1e-11


@pytest.mark.parametrize("mixing", [0, 0.3])
def test_a_weak_dense_lasso_is_optimal(mixing):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(4000, 270))
    X += mixing * X.cumsum(axis=1)
    y = draw_targets(X, "squared", rng)
    fit = fastlr.solve(X, y, "squared", l1=1, l2=0)
    assert fit.converged
    assert worst_violation(fit, X, y, "squared", 1, 0) < 1e-2


def test_dense_data_that_is_mostly_zeros_equals_its_sparse_form():
    X = zipf_rows(2000, 100, 8, "counts")
    y = draw_targets(X, "logistic", np.random.default_rng(1))
    np.testing.assert_allclose(
        fastlr.solve(X.toarray(), y).coef, fastlr.solve(X, y).coef, atol=1e-9
    )


@pytest.mark.parametrize("scale", [1e3, 1e5])
def test_one_large_column_does_not_lead_least_squares_from_the_least_norm(scale):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 900)) * (rng.random((300, 900)) < 0.02)
    X[:, 0], y = scale * rng.normal(size=300), rng.normal(size=300)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    for solver in "auto", "newton-cg":
        fit = fastlr.solve(sp.csr_array(X), y, "squared", l2=0, solver=solver)
        assert np.linalg.norm(fit.coef - expected) < 1e-5 * np.linalg.norm(expected)


def test_a_rare_feature_of_one_class_is_named_as_separation_without_a_long_chase():
    X = zipf_rows(4000, 3000, 5, "ones")
    y = draw_targets(X, "logistic", np.random.default_rng(1))
    fit = fastlr.solve(X, y, l2=0, max_iter=30)
    assert (fit.status, fit.n_iter < 30) == ("separated", True)


def test_a_weakly_penalised_separating_feature_is_not_blamed_on_a_free_one():
    X = np.random.default_rng(4).normal(size=(400, 5))
    y = draw_targets(X, "logistic", np.random.default_rng(5))
    X[:, 4] = 100 * np.isin(np.arange(400), np.flatnonzero(y)[:3])
    assert fastlr.solve(X, y, l2=1e-8, penalty_factor=[0, 1, 1, 1, 1]).converged
