"""Weak L1 penalties, whose support is all but singular."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import fastlr
from fastlr.solvers.cd import newton
from tests.reference import Reference, draw_targets


def clicks(n_rows, sizes, seed=0):
    """Return one-hot fields with many rare levels, and rare clicks."""
    rng = np.random.default_rng(seed)
    levels = (np.array(sizes) ** rng.random((n_rows, len(sizes)))).astype(int) - 1
    columns = (levels + np.cumsum(sizes) - sizes).ravel()
    indptr = len(sizes) * np.arange(n_rows + 1)
    X = sp.csr_array((np.ones(columns.size), columns, indptr), shape=(n_rows, sum(sizes)))
    y = rng.random(n_rows) < expit(X @ (0.3 * rng.normal(size=X.shape[1])) - 2)
    return X, y.astype(float), rng


@pytest.mark.parametrize("route", ["cd/schur", "cd/columns"])
def test_tiny_coefficients_do_not_jam_the_linear_solves(route):
    X, y, _ = clicks(20_000, np.geomspace(10, 50_000, 12).astype(int))
    fit = fastlr.solve(X, y, l1=0.1, l2=0, solver=route, max_iter=60)
    assert fit.converged
    gradient = X.T @ (expit(X @ fit.coef + fit.intercept) - y)
    assert np.abs(gradient).max() <= 0.1 * 1.05
    assert abs(fit.coef @ gradient + 0.1 * np.abs(fit.coef).sum()) <= 1e-4 * fit.objective


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"positive": True}], ids=str)
@pytest.mark.parametrize("loss", ["logistic", "squared", "softmax"])
def test_relaxed_duals_never_understate_the_error(monkeypatch, loss, options):
    X, _, rng = clicks(200, [4, 15, 40, 60])
    y = draw_targets(X, loss, rng)
    options = {"l1": 0.1, "l2": 0.0, "sample_weight": rng.choice([0, 1, 1, 5], 200)} | options
    proposals, relax = [], newton.relaxed_duals

    def at_every_iteration(solver, iterate):
        proposals.append(relax(iterate.point, tol, 400, np.asarray)[0])
        return iterate._replace(duals=proposals[-1], estimate=0.0)

    monkeypatch.setattr(newton._ProximalNewton, "with_duals", at_every_iteration)
    reference = Reference(X, y, loss, **options)
    for tol in 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6:
        fit = fastlr.solve(X, y, loss, solver="cd/columns", tol=tol, **options)
        assert fit.converged
        assert reference.error(fit.coef, fit.intercept) <= fit.error + 1e-12
    assert any(duals is not None for duals in proposals)


@pytest.mark.parametrize("seed", range(5, 10))
def test_a_coefficient_without_curvature_still_shrinks(seed):
    X = sp.random(200, 400, density=0.01, random_state=seed, format="csr")
    y = np.random.default_rng(seed).random(200) > 0.5
    fit = fastlr.solve(X, y, "squared_hinge", l1=0.1, l2=0, solver="cd/matrix-free")
    assert fit.converged
    signs = 2 * y - 1
    gradient = X.T @ (-2 * signs * np.maximum(1 - signs * (X @ fit.coef + fit.intercept), 0))
    used = fit.coef != 0
    np.testing.assert_allclose(gradient[used], -0.1 * np.sign(fit.coef[used]), atol=1e-3)


@pytest.mark.parametrize("seed", [2, 9, 11, 13])
def test_rows_of_little_curvature_return_to_the_model_when_they_matter(seed):
    rng = np.random.default_rng(seed)
    X = sp.random_array((40, 400), density=0.015, format="csr", rng=rng).sign()
    y = rng.poisson(np.exp(rng.choice([-2, 2], 40)))
    options = {"l1": 1e-4, "l2": 0, "sample_weight": rng.random(40) * (rng.random(40) < 0.6)}
    fit = fastlr.solve(X, y, "poisson", solver="cd/sparse-cholesky", **options)
    exact = fastlr.solve(X, y, "poisson", solver="cd/qr", **options)
    assert fit.converged
    assert fit.objective <= exact.objective * (1 + 1e-6)
