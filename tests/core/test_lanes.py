"""Fits that share their passes end where they would have alone."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import fastlr
from fastlr.matrix.layouts import dense_rows, sparse_rows
from fastlr.matrix.products import multiply, multiply_transposed
from fastlr.multifit import batch
from fastlr.runtime.lanes import run_in_lanes, together
from fastlr.runtime.simd import LANES
from fastlr.solvers.dual_cd import replicas
from tests.reference import draw_targets


def words(n_rows=4000, n_columns=3000, length=30, seed=0):
    """Return rows of counts, whose columns are as unequally frequent as words are."""
    rng = np.random.default_rng(seed)
    columns = (n_columns ** rng.random(n_rows * length)).astype(int) - 1
    rows = np.repeat(np.arange(n_rows), length)
    values = rng.random(len(rows)) / 3
    return sp.csr_matrix((values, (rows, columns)), shape=(n_rows, n_columns)), rng


def test_one_call_serves_all_who_wait_and_a_free_lane_takes_the_next_job():
    served = []

    def double(items):
        served.append(len(items))
        return [2 * item for item in items]

    def job(k):
        return sum(together(double, "key", k) for _ in range(1 + k % 3))

    assert run_in_lanes(job, 20) == [2 * k * (1 + k % 3) for k in range(20)]
    assert served[:3] == [LANES] * 3


def test_an_error_in_one_lane_unwinds_the_others():
    ended = []

    def job(k):
        try:
            together(list, "key", k)
            if k == 2:
                raise KeyboardInterrupt
            together(list, "key", k)
        finally:
            ended.append(k)

    with pytest.raises(KeyboardInterrupt):
        run_in_lanes(job, 5)
    assert sorted(ended) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [2, 5, 11])
@pytest.mark.parametrize("dense", [False, True])
def test_shared_products_match_scipy(dense, count):
    X, rng = words(200, 40, 10)
    indptr, indices = X.indptr.view(np.uint32), X.indices.view(np.uint32)
    rows = dense_rows(X.toarray()) if dense else sparse_rows(indptr, indices, X.data, 40)
    tables, factors = rng.normal(size=(count, 41, 1)), rng.normal(size=(count, 200, 1))
    with_ones = np.column_stack([X.toarray(), np.ones(200)])
    found = run_in_lanes(lambda k: multiply(rows, tables[k]), count)
    assert_allclose(found, with_ones @ tables, atol=1e-12)
    found = run_in_lanes(lambda k: multiply_transposed(rows, factors[k]), count)
    assert_allclose(found, with_ones.T @ factors, atol=1e-12)


def logistic_objective(X, y, coef, intercept, C):
    scores = X @ coef + intercept
    return np.sum(np.logaddexp(0, scores) - y * scores) + coef @ coef / (2 * C)


@pytest.mark.parametrize(
    ("dense", "C", "n_jobs"), [(False, 1, 1), (False, 300, 2), (True, 1, 1)], ids=str
)
def test_each_label_is_within_tol_of_a_tight_fit_alone(dense, C, n_jobs):
    X, rng = words()
    X = rng.normal(size=(1500, 300)) if dense else X
    Y = np.column_stack([draw_targets(X, "logistic", rng) for _ in range(11)])
    Y[:, 3] = np.arange(len(Y)) == 7  # a very rare label
    model = fastlr.LogisticRegression(C=C, n_jobs=n_jobs).fit(X, Y)
    assert model.converged_
    for k in 0, 3, 10:
        alone = fastlr.solve(X, Y[:, k], l2=1 / C, solver="newton-cg", tol=1e-10)
        best = logistic_objective(X, Y[:, k], alone.coef, alone.intercept, C)
        found = logistic_objective(X, Y[:, k], model.coef_[k], model.intercept_[k], C)
        assert found <= best * (1 + 1e-6)


def test_folds_that_take_two_strengths_at_once_are_within_tol_of_fits_alone(monkeypatch):
    X, rng = words(2000, 3000, 120)
    y, Cs, sizes = draw_targets(X, "logistic", rng), [0.003, 0.03, 0.1, 1, 10], []
    monkeypatch.setattr(
        batch, "run_in_lanes", lambda job, count: sizes.append(count) or run_in_lanes(job, count)
    )
    folds = list(KFold(2).split(X))
    model = fastlr.LogisticRegressionCV(Cs=Cs, cv=folds, n_jobs=1, store_paths=True).fit(X, y)
    assert 4 in sizes
    for (rows, _), path in zip(folds, model.coefs_paths_[:, 0, :, 0], strict=True):
        for C, table in zip(Cs, path, strict=True):
            alone = fastlr.solve(X[rows], y[rows], l2=1 / C, solver="newton-cg", tol=1e-10)
            best = logistic_objective(X[rows], y[rows], alone.coef, alone.intercept, C)
            found = logistic_objective(X[rows], y[rows], table[:-1], table[-1], C)
            assert found <= best * (1 + 1e-6)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("route", "l1"), [("newton-cg/schur", 0.0), ("cd/schur", 0.1)])
def test_eliminating_the_frequent_columns_meets_the_optimality_conditions(
    route, l1, intercept, n_jobs
):
    X, rng = words(6000, 3000, 12)
    y, l2 = draw_targets(X, "logistic", rng), 0.0 if l1 else 0.1
    fit = fastlr.solve(
        X, y, l1=l1, l2=l2, intercept=intercept, solver=route, tol=1e-10, n_jobs=n_jobs
    )
    assert fit.converged
    assert fit.route == (route,)
    gradient = X.T @ (1 / (1 + np.exp(-X @ fit.coef - fit.intercept)) - y) + l2 * fit.coef
    used = fit.coef != 0
    assert_allclose(gradient[used], -l1 * np.sign(fit.coef[used]), atol=1e-3)
    assert np.abs(gradient).max() <= l1 + 1e-3


@pytest.mark.parametrize("n_jobs", [2, 4])
def test_threads_that_share_an_epoch_reach_the_optimum_with_the_same_bits(monkeypatch, n_jobs):
    X, rng = words(60_000, 3000, 12)
    y = draw_targets(X, "logistic", rng)
    alone = fastlr.solve(X, y, l2=1.0, solver="dual-cd", n_jobs=n_jobs)
    monkeypatch.setattr(replicas, "LEAST_ENTRIES", 1000)
    first, second = (fastlr.solve(X, y, l2=1.0, solver="dual-cd", n_jobs=n_jobs) for _ in range(2))
    tight = fastlr.solve(X, y, l2=1.0, solver="newton-cg", tol=1e-10)
    assert first.converged
    assert first.route == ("dual-cd",)
    assert first.objective <= tight.objective * (1 + 1e-6)
    assert (first.coef == second.coef).all()
    assert (first.coef != alone.coef).any()
