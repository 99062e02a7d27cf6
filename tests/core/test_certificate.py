"""The promise, on dirty data and judged in 120 digits: no route understates its error."""

from functools import cache
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit, xlogy

import fastlr
from fastlr.matrix.compensated import multiply_transposed_accurately
from fastlr.objective.losses import divergence
from fastlr.solvers.registry import SOLVERS
from tests.core.dirty import KINDS, LOSSES, PENALTIES, draw_dirty
from tests.exact import DIGITS, Exact, exact, least_squares, localcontext
from tests.reference import Reference, make_data

CASES = list(product(KINDS, LOSSES, PENALTIES))
NAMED = [name for name in SOLVERS if name != "auto"]


def assert_bounded(problem, fits):
    for fit, error in zip(fits, Exact(**problem).errors(fits), strict=True):
        assert error <= fit.error + 1e-18, fit.route
        assert fit.error <= 1e-6 or not fit.converged


@cache
def default_fit(case, seed):
    return fastlr.solve(**draw_dirty(*case, seed))


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_no_route_understates_its_error(case):
    """Each case takes a fifth of the routes, so each route meets every kind and loss."""
    problem, fits = draw_dirty(*case, seed=0), [default_fit(case, 0)]
    for solver in NAMED[CASES.index(case) // len(PENALTIES) % 5 - CASES.index(case) % 5 :][::5]:
        try:
            fits.append(fastlr.solve(**problem, solver=solver, max_iter=25))
        except ValueError as refusal:
            assert "For this problem use" in str(refusal)  # noqa: PT017
    assert_bounded(problem, fits)


def test_nearly_all_default_fits_converge():
    fits = [default_fit(case, seed) for case in CASES for seed in (0, 3)]
    assert np.mean([fit.status in ("converged", "separated") for fit in fits]) > 0.93
    clean = [fit.converged for fit in fits[: 2 * len(LOSSES) * len(PENALTIES)]]
    assert all(clean)


@pytest.mark.parametrize("solver", ["auto", "cd/predictor-corrector", "cd/screening"])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_point_of_a_path_understates_its_error(kind, loss, solver):
    problem = draw_dirty(kind, loss, "l1", seed=1)
    last = problem["l1"][0]
    data = {name: value for name, value in problem.items() if name not in ("l1", "l2")}
    path = fastlr.path(**data, strengths=last * np.geomspace(4, 1, 8), solver=solver)
    assert_bounded(problem, [path[-1]])


@pytest.mark.parametrize("kind", KINDS)
def test_no_point_of_a_softmax_path_understates_its_error(kind):
    problem = draw_dirty(kind, "softmax", "l1", seed=1)
    data = {name: value for name, value in problem.items() if name not in ("l1", "l2")}
    path = fastlr.path(**data, strengths=problem["l1"][0] * np.geomspace(4, 1, 8))
    assert_bounded(problem, [path[-1]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 1), (1, 0)])
@pytest.mark.parametrize("kind", KINDS)
def test_no_target_of_many_understates_its_error(kind, l1, l2):
    problem = draw_dirty(kind, "squared", "l2", seed=2)
    X, y, weights = problem["X"], problem["y"], np.sign(problem["sample_weight"])
    model = fastlr.ElasticNet((l1 + l2) / weights.sum(), l1_ratio=l1)
    model.fit(X, np.column_stack([y, 1e6 + y[::-1]]), weights)
    for k, target in enumerate([y, 1e6 + y[::-1]]):
        fit = fastlr.Fit(model.coef_[k], model.intercept_[k], 0, model.error_, "", 0, "", None)
        exact_problem = Exact(X, target, "squared", l1=l1, l2=l2, sample_weight=weights)
        assert exact_problem.errors([fit])[0] <= model.error_ + 1e-18


@pytest.mark.parametrize("seed", range(6))
def test_softmax_with_a_rare_class_on_sparse_data(seed):
    rng = np.random.default_rng(seed)
    X = sp.random_array((2000, 200), density=0.02, format="csr", random_state=rng)
    scores = X @ rng.normal(size=(200, 6)) * 2 - np.linspace(0, 9, 6)
    y = (scores + rng.gumbel(size=(2000, 6))).argmax(axis=1)
    y[:6] = range(6)
    options = {"l2": 10.0, "offset": rng.normal(size=(2000, 6))}
    best = fastlr.solve(X, y, "softmax", solver="newton-cg", tol=1e-12, **options)
    for solver in "auto", "dual-cd", "lbfgs":
        fit = fastlr.solve(X, y, "softmax", solver=solver, **options)
        assert fit.converged
        assert fit.objective / best.objective - 1 <= fit.error + 1e-12


def test_columns_that_rounding_defeats_are_named():
    X, y = make_data(n=200, p=6, density=1)
    X = X.toarray()
    X[:10, [1, 4]] = 1e20
    fit = fastlr.solve(X, y)
    assert (fit.status, fit.limiting_features) == ("stalled", (1, 4))
    with pytest.warns(UserWarning, match="columns of X numbered 1, 4"):
        fastlr.LogisticRegression().fit(X, y)


@pytest.mark.parametrize("degree", [2, 3, 4, 5])
def test_polynomial_in_years_is_as_accurate_as_qr(degree):
    rng = np.random.default_rng(degree)
    year, powers = rng.integers(1990, 2021, (150, 1)).astype(float), np.arange(1, degree + 1)
    X, y = year**powers, (((year - 2005) / 15) ** powers).sum(axis=1) + rng.normal(size=150) / 10
    A = np.column_stack([np.ones(150), X])
    q, r = np.linalg.qr(A)
    best, by_qr = least_squares(X, y)[0], np.linalg.solve(r, q.T @ y)
    fit = fastlr.solve(X, y, "squared", l2=0)
    assert fit.converged or degree == 5
    ours = np.append(fit.intercept, fit.coef)
    # One rounding of QR's is a matter of luck, so its bound stands beside it.
    luck = 1e-16 * np.linalg.cond(A / np.linalg.norm(A, axis=0))
    assert np.abs(ours / best - 1).max() <= max(np.abs(by_qr / best - 1).max(), luck)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("origin", [0, 1000])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_rank_is_judged_at_the_precision_of_the_input(container, origin, loss):
    X, y = make_data(loss, n=1000, p=3, density=1)
    X = (X.toarray() + origin).astype(np.float32)
    X[:, 2] = X[:, 0] + X[:, 1]
    fit, two = (fastlr.solve(container(part), y, loss, l2=0) for part in (X, X[:, :2]))
    assert fit.converged
    assert_allclose(fit.coef[:2] + fit.coef[2], two.coef, rtol=1e-3)
    assert_allclose(fit.coef[2], fit.coef[:2].sum(), rtol=1e-3)  # the least norm


@pytest.mark.parametrize("solver", ["auto", "dual-cd", "saga", "newton-cholesky/row-space"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("fill", [0, 1e20])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_rows_without_weight_affect_nothing(container, fill, standardize, solver):
    X, y = make_data(n=400, p=3, density=1)
    X, kept = X.toarray(), np.arange(400) % 4 == 1
    X[:, 0] = np.where(kept, 1.7e9 + X[:, 0], fill)
    options = {"standardize": standardize, "solver": solver, "tol": 1e-9}
    fit = fastlr.solve(container(X), y, sample_weight=kept, **options)
    centred = X[kept] - X[kept].mean(axis=0)
    right, _ = Reference(centred, y[kept], l2=centred.var(axis=0) if standardize else 1).optimum()
    assert fit.converged
    assert_allclose(fit.coef, right[0], atol=1e-3)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e90])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1", [0, 2])
def test_the_scale_of_the_weights_does_not_matter(scale, loss, l1):
    X, y = make_data(loss)
    weights = 1 + np.arange(len(y)) % 3
    fit = fastlr.solve(X, y, loss, l1=scale * l1, l2=0, sample_weight=scale * weights)
    reference = Reference(X, y, loss, l1=l1, l2=0, sample_weight=weights)
    assert fit.converged
    assert reference.error(fit.coef, fit.intercept) <= 1e-6
    assert fit.objective / scale == pytest.approx(reference.objective(fit.coef, fit.intercept))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_unpenalised_features_too_many_to_factor(loss, dtype):
    X, y = make_data(loss, n=12_000, p=900, density=0.006)
    X = X.astype(dtype)
    fit = fastlr.solve(X, y, loss, l2=0, solver="newton-cg")
    best = fastlr.solve(X, y, loss, l2=0, solver="newton-cholesky")
    assert fit.converged
    assert fit.objective / best.objective - 1 <= 1e-10


def test_divergence_bounds_the_true_one():
    rng = np.random.default_rng(0)
    for mass, other in expit(5 * rng.normal(size=(200, 2))):
        true = xlogy(other, other / mass) - other + mass
        assert true * (1 - 1e-9) <= divergence(mass, other - mass, 0.0) <= 1.3 * true


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_compensated_products_keep_every_digit(container):
    rng = np.random.default_rng(0)
    X, factors = 1e9 + rng.normal(size=(50, 9)), rng.normal(size=(50, 2))
    factors -= factors.mean(axis=0)
    layout = fastlr.prepare(container(X)).layout
    found = multiply_transposed_accurately(layout, factors, np.ones(50)).rounded()
    with localcontext(DIGITS):
        assert_allclose(found[:-1], (exact(X).T @ exact(factors)).astype(float), rtol=1e-15)
