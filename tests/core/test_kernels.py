"""Each kernel beside the plain NumPy that it stands for."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, log_expit

import fastlr
from fastlr.matrix import products
from fastlr.matrix.columns import ByColumns, select_columns
from fastlr.matrix.layouts import slice_rows, to_dense
from fastlr.matrix.shuffle import Shuffler
from fastlr.matrix.split import BLOCK, split_columns
from fastlr.objective import hessian as curvature
from fastlr.objective.losses import LogisticLoss, evaluate_rows
from fastlr.runtime.threads import Pool
from fastlr.validation.matrix import check_matrix


@pytest.fixture(params=["csr", "ones", "dense"])
def matrix(request):
    """A shard of a layout with empty, short and long rows; and the same with a column of ones."""
    rng = np.random.default_rng(0)
    stored = rng.random((50, 90)) < rng.choice([0, 0.02, 0.02, 0.02, 0.4], (50, 1))
    array = stored * (1.0 if request.param == "ones" else rng.normal(size=stored.shape))
    layout = check_matrix(array if request.param == "dense" else sp.csr_array(array))
    return slice_rows(layout, slice(5, 50)), np.column_stack([array[5:], np.ones(45)])


@pytest.mark.parametrize("width", [1, 3, 9, 17])
def test_products(matrix, width):
    X, A = matrix
    rng = np.random.default_rng(1)
    table, factors = rng.normal(size=(91, width)), rng.random((45, width))
    np.testing.assert_allclose(products.multiply(X, table), A @ table)
    np.testing.assert_allclose(products.multiply_transposed(X, factors), A.T @ factors)
    grams = np.einsum("ij,ic,ik->jkc", A, factors, A)
    np.testing.assert_allclose(products.gram(X, factors), grams, atol=1e-12)
    grams = (A.T @ A)[:, :, None] * factors[0]
    np.testing.assert_allclose(products.gram(X, factors[[0] * 45]), grams, atol=1e-12)


def test_a_split_holds_every_row_once():
    rng = np.random.default_rng(0)
    X = sp.random_array((2 * BLOCK + 5, 30), density=0.2, format="csr", rng=rng)
    columns, places = rng.permutation(30)[:25], np.zeros(30, np.uint32)
    places[columns] = np.arange(1, 26)
    head, tail, order = split_columns(check_matrix(X), places, 10, 15)
    np.testing.assert_array_equal(np.sort(order), np.arange(X.shape[0]))
    found = np.hstack([to_dense(head)[:, :10], to_dense(tail)[:, :15]])
    np.testing.assert_array_equal(found, X.toarray()[order][:, columns])


@pytest.mark.parametrize("n_rows", range(1, 10))
def test_dense_products_count_every_row_once(n_rows):
    rng = np.random.default_rng(1)
    A = np.column_stack([rng.normal(size=(n_rows, 5)), np.ones(n_rows)])
    X, table, factors = check_matrix(A[:, :-1]), rng.random((6, 2)), rng.random((n_rows, 2))
    np.testing.assert_allclose(products.multiply(X, table), A @ table)
    np.testing.assert_allclose(products.multiply_transposed(X, factors), A.T @ factors)


def test_moments_and_norms(matrix):
    X, A = matrix
    weights, scales = np.linspace(0, 1, 45), np.linspace(1, 2, 90)
    np.testing.assert_allclose(products.column_moments(X, weights).T, [weights @ A, weights @ A**2])
    np.testing.assert_allclose(products.row_norms(X, scales), A[:, :-1] ** 2 @ scales)
    inner = A[:, :-1] * scales @ A[:, :-1].T
    np.testing.assert_allclose(products.row_products(X, scales, Pool()), inner, atol=1e-12)


@pytest.mark.parametrize("width", [1, 5])
def test_hessian(matrix, width):
    X, A = matrix
    rng = np.random.default_rng(2)
    curvatures, direction = rng.random((45, width)), rng.normal(size=(91, width))
    rows = [np.diag(a) - (width > 1) * np.outer(a, a) / a.sum() for a in curvatures]
    expected = sum(np.kron(np.outer(x, x), h) for x, h in zip(A, rows, strict=True))
    np.testing.assert_allclose(curvature.hessian(X, curvatures), expected, atol=1e-12)
    product = curvature.hessian_product(X, curvatures, direction)
    np.testing.assert_allclose(product.ravel(), expected @ direction.ravel(), atol=1e-12)
    quadratic_form = curvature.quadratic_form(curvatures, A @ direction)
    assert quadratic_form == pytest.approx(direction.ravel() @ expected @ direction.ravel())
    np.testing.assert_allclose(
        curvature.mean_diagonals(curvatures), np.einsum("icc->i", rows) / width
    )


def test_columns(matrix):
    X, A = matrix
    chosen = np.array([0, 3, 40, 89])
    np.testing.assert_array_equal(to_dense(select_columns(X, chosen)), A[:, chosen])
    packed = ByColumns(X).packed(Pool(3))
    np.testing.assert_allclose(products.multiply(packed, np.eye(46, 45)), A.T, rtol=1e-7)


def test_the_logistic_loss_is_accurate_at_any_score():
    z = np.concatenate([np.linspace(-400, 400, 4001), np.linspace(-3, 3, 4001)])[:, None]
    slopes, curvatures, ones = np.empty_like(z), np.empty_like(z), np.ones(len(z))
    evaluate_rows(LogisticLoss(), ones, ones, z, slopes, curvatures)
    np.testing.assert_allclose(slopes, -expit(-z), rtol=1e-13)
    np.testing.assert_allclose(curvatures, expit(z) * expit(-z), rtol=1e-13)
    for k in range(0, len(z), 40):
        one = slice(k, k + 1)
        loss = evaluate_rows(LogisticLoss(), ones[one], ones[one], z[one], slopes, curvatures)
        assert loss == pytest.approx(-log_expit(z[k, 0]), rel=1e-13, abs=0)


def test_every_order_is_about_equally_likely():
    shuffler = Shuffler(0)
    orders = [shuffler.shuffle(np.arange(3, dtype=np.uint32)).tolist() for _ in range(3000)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert counts.min() > 420


def test_values_beyond_float32_survive_the_transpose():
    rng = np.random.default_rng(3)
    X = sp.csr_array(rng.random((900, 900)) * (rng.random((900, 900)) < 0.01))
    y = rng.random(900) < 0.5
    plain, huge = (fastlr.solve(X * s, y, l1=0.1 * s, l2=0) for s in (1.0, 1e45))
    assert huge.converged
    assert huge.objective == pytest.approx(plain.objective, rel=1e-6)
