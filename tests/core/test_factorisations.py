"""The linear algebra inside the Newton models, against dense solves and through whole fits."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import fastlr
from fastlr.linalg import active_set
from fastlr.linalg.low_rank import MAX_DOMINANCE, Blocks, DiagonalPlusLowRank, DominantRows
from fastlr.linalg.sparse_block import SparseBlock
from fastlr.linalg.sparse_cholesky import SparseCholesky
from fastlr.matrix.column_subset import exact_columns, packed_columns
from fastlr.matrix.columns import ByColumns
from fastlr.objective.penalty import Penalty
from fastlr.runtime.threads import Pool
from tests.reference import Reference, draw_targets


def one_hot(seed, n=300, sizes=(120, 50, 6), valued=False):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(size)[rng.zipf(1.2, n) % size] for size in sizes])
    return sp.csr_array(X * rng.normal(size=X.shape) if valued else X), rng


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("valued", [False, True])
def test_elimination_solves_the_system(valued, intercept):
    X, rng = one_hot(0, valued=valued)
    curvatures = rng.random(X.shape[0]) * (rng.random(X.shape[0]) < 0.9)
    ridge = np.append(rng.random(X.shape[1]) + 0.01, 0)
    factor = SparseCholesky.attempt(fastlr.prepare(X).layout, curvatures, ridge, intercept)
    assert 1 < len(factor.core) < X.shape[1] / 2
    A = np.column_stack([X.toarray(), np.ones(X.shape[0])])[:, : X.shape[1] + intercept]
    right = np.append(rng.normal(size=X.shape[1]), intercept)
    matrix = A.T @ (curvatures[:, None] * A) + np.diag(ridge[: A.shape[1]])
    expected = np.linalg.solve(matrix, right[: A.shape[1]])
    assert_allclose(factor.solve(right), np.append(expected, [] if intercept else 0), atol=1e-5)


def test_elimination_gives_up_on_rare_columns_that_all_meet():
    columns = np.random.default_rng(0).integers([0, 1500], [1500, 3000], size=(15_000, 2))
    X = sp.csr_array((np.ones(columns.size), columns.ravel(), 2 * np.arange(15_001)))
    assert (
        SparseCholesky.attempt(fastlr.prepare(X).layout, X.data[::2], X.data[:3001], True) is None
    )


@pytest.mark.parametrize("chunk", [1, active_set.CHUNK_ENTRIES])
@pytest.mark.parametrize("seed", range(8))
def test_active_set_meets_the_optimality_conditions(seed, chunk, monkeypatch):
    monkeypatch.setattr(active_set, "CHUNK_ENTRIES", chunk)
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(15, 20))
    A = np.hstack([A, A[:, :5]])  # more columns than rows, and twins
    hessian, right = A.T @ A, A.T @ rng.normal(size=15)
    l1, l2 = np.append(0, np.ones(24)), np.full(25, seed % 2 / 10)
    lower = np.choose(np.arange(25) % 4, [-np.inf, 0, -0.1, 0.05])
    upper = np.where(np.arange(25) % 3 == 1, 0.2, np.inf)
    penalty = Penalty(l1, l2, lower, upper)
    x = np.clip(rng.random(25) * (rng.random(25) < 0.3), lower, upper)
    gradient, kept = hessian @ x - right, active_set.ActiveSet(hessian, penalty, x)
    for strength in (2.0, 0.3, 1.0):
        scaled = penalty._replace(l1=strength * l1)
        kept.descend(hessian, scaled, x, gradient)
        assert_allclose(gradient, hessian @ x - right, atol=1e-8)
        column = x[:, None]
        assert_allclose(scaled.proximal(column - gradient[:, None], 1.0), column, atol=1e-8)


def test_low_rank_preconditioner_inverts_the_matrix_that_it_stands_for():
    X, rng = one_hot(1, n=60, sizes=(30, 10), valued=True)
    X = X[:, np.flatnonzero(abs(X).sum(axis=0))]
    curvatures, means = rng.random((1, 60)), rng.random(X.shape[1])
    A = X.toarray() * np.sqrt(curvatures.T)
    spreads = np.square(A).sum(axis=0) / MAX_DOMINANCE + 0.1
    dominant = np.where(np.abs(A) == np.abs(A).max(axis=0), A, 0)
    matrix = dominant.T @ dominant
    np.fill_diagonal(matrix, spreads)
    chosen = exact_columns(ByColumns(fastlr.prepare(X).layout), Pool()).take(np.arange(len(means)))
    right = rng.normal(size=len(means))
    blocks = DominantRows(chosen.columns, curvatures).blocks(np.arange(len(means)), spreads)
    assert_allclose(blocks.times(right), matrix @ right)
    solution = DiagonalPlusLowRank(blocks, means, np.zeros(len(means), int)).solve(right)
    assert_allclose((matrix + np.outer(means, means)) @ solution, right)


@pytest.mark.parametrize("seed", range(10))
def test_proximal_point_of_blocks_meets_the_optimality_conditions(seed):
    rng, size, length = np.random.default_rng(seed), 40, 0.7
    labels, vector = rng.integers(6, size=size), rng.normal(size=size) * (rng.random(size) < 0.8)
    diagonal = 10 ** rng.uniform(-3, 0, size)
    matrix = np.diag(diagonal) + np.outer(vector, vector) * (labels == labels[:, None])
    lower, upper = rng.choice([-np.inf, -0.2, 0], size), rng.choice([np.inf, 0.3], size)
    penalty = Penalty(rng.random(size), rng.random(size) * (seed % 2), lower, upper)
    x, gradient = np.clip(rng.normal(size=size), lower, upper), rng.normal(size=size)
    found = Blocks.of(diagonal, vector, labels).proximal(penalty, x, gradient, length)
    slopes = gradient + matrix @ (found - x) / length + penalty.l2 * found
    shrunk = np.sign(found - slopes) * np.maximum(np.abs(found - slopes) - penalty.l1, 0)
    assert_allclose(np.clip(shrunk, lower, upper), found, atol=1e-7)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_weak_l2_on_one_hot_data_is_factored_and_optimal(loss, intercept):
    X, rng = one_hot(2)
    y, options = draw_targets(X, loss, rng), {"l2": 1e-4, "intercept": intercept}
    options["sample_weight"] = rng.lognormal(sigma=3, size=len(y))
    fit = fastlr.solve(X, y, loss, solver="newton-cg", **options)
    assert "newton-cg/sparse-cholesky" in fit.route
    assert fit.converged
    assert Reference(X, y, loss, **options).error(fit.coef, fit.intercept) <= 1e-6


@pytest.mark.parametrize(
    "route", ["cd/columns", "cd/rare-block", "cd/sparse-cholesky", "cd/matrix-free", "cd/qr"]
)
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"l2": 1e-5}, {"positive": True}])
def test_weak_l1_on_one_hot_data_is_optimal(options, route):
    X, rng = one_hot(3, n=150, sizes=(50, 20, 4))
    y = draw_targets(X, "logistic", rng)
    options = {"l1": 1e-2, "l2": 0.0, "sample_weight": rng.random(150) < 0.6} | options
    fit = fastlr.solve(X, y, solver=route, **options)
    assert fit.route == (route,)
    assert fit.converged
    assert Reference(X, y, **options).error(fit.coef, fit.intercept) <= 1e-6


@pytest.mark.parametrize("n_classes", [1, 4])
@pytest.mark.parametrize("valued", [False, True])
def test_a_sparse_block_solves_with_the_hessian(valued, n_classes):
    X, rng = one_hot(5, valued=valued)
    features, classes = rng.permutation(X.shape[1])[:60], rng.integers(n_classes, size=60)
    curvatures, ridge = rng.random((n_classes, X.shape[0])), rng.random(60) + 0.01
    subset = exact_columns(ByColumns(fastlr.prepare(X).layout), Pool()).take(features, classes)
    matrix = np.diag(ridge)
    for row, own in zip(X.toarray()[:, features], curvatures.T, strict=True):
        hessian = np.diag(own) - (n_classes > 1) * np.outer(own, own) / own.sum()
        matrix += np.outer(row, row) * hessian[np.ix_(classes, classes)]
    right = rng.normal(size=60)
    solution = SparseBlock(subset, curvatures, ridge).solve(right)
    assert_allclose(solution, np.linalg.solve(matrix, right), rtol=1e-5, atol=1e-6)


def test_a_sparse_block_takes_row_numbers_that_fill_sixteen_bits():
    X = sp.csr_array(([2.0, 3.0, 1.0], ([5, 60_000, 60_000], [0, 0, 1])), shape=(60_001, 2))
    source = ByColumns(fastlr.prepare(X).layout)
    subset = packed_columns(source, np.arange(2), np.zeros(2, int), Pool())
    block = SparseBlock(subset, np.ones((1, 60_001)), np.zeros(2))
    assert_allclose(block.solve(np.array([16.0, 4.0])), [1, 1], rtol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_weak_l1_on_counts_with_a_few_huge_rows_is_optimal(loss):
    rng = np.random.default_rng(0)
    lengths = np.where(np.arange(60) < 3, 300.0, 1.0)[:, None]
    X = sp.csr_array(rng.poisson(lengths * 3 / np.arange(1, 61)).astype(float))
    y = draw_targets(X / lengths, loss, rng)
    fit = fastlr.solve(X, y, loss, l1=0.02, l2=0.0, solver="cd/rare-block")
    assert fit.converged
    assert Reference(X, y, loss, l1=0.02, l2=0.0).error(fit.coef, fit.intercept) <= 1e-6
