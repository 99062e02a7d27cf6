"""The kernels against the textbook's updates, written out densely."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import clone

import fastlr
from tests.reference import Reference, make_data

IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 3}


def assert_same_model(ours, theirs, atol=1e-10):
    assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)


@pytest.mark.parametrize("rate", ["constant", "invscaling", "optimal"])
@pytest.mark.parametrize(
    ("loss", "data"), [("log_loss", "logistic"), ("hinge", "softmax"), ("squared_error", "squared")]
)
@pytest.mark.parametrize("average", [False, True, 150])
def test_scikit_learns_schedules_take_its_steps(rate, loss, data, average):
    X, y = make_data(data, density=1)
    name = "SGDRegressor" if data == "squared" else "SGDClassifier"
    options = {"learning_rate": rate, "eta0": 0.02, "alpha": 0.2, "average": average, **IN_ORDER}
    ours = getattr(fastlr, name)(loss, **options).fit(X / 3, y)
    theirs = getattr(linear_model, name)(loss, **options).fit(X.toarray() / 3, y)
    assert_same_model(ours, theirs, 1e-8)
    assert (ours.t_, ours.n_iter_) == (theirs.t_, theirs.n_iter_)


def test_a_mini_batch_steps_along_its_mean_gradient():
    X, y = make_data("squared", density=1)
    model = fastlr.SGDRegressor(
        learning_rate="constant", eta0=0.1, alpha=0.05, batch_size=50, **IN_ORDER
    ).fit(X, y)
    X, w, b = X.toarray(), np.zeros(8), 0.0
    for rows in [slice(0, 50), slice(50, 100), slice(100, 120)] * 3:
        errors = X[rows] @ w + b - y[rows]
        w, b = w - 0.1 * (errors @ X[rows] / len(errors) + 0.05 * w), b - 0.1 * errors.mean()
    assert_allclose([*model.coef_, *model.intercept_], [*w, b], atol=1e-12)


def test_ftrl_is_mcmahans_with_penalties_that_grow_with_the_rows():
    X, y = make_data(p=20, density=0.2)
    model = fastlr.SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=0.03, l1_ratio=0.5, learning_rate="ftrl", eta0=0.5
    )
    model.set_params(**IN_ORDER).fit(X, y)
    rows = np.column_stack([X.toarray(), np.ones(len(y))])
    strengths, (z, n) = np.append(np.full(20, 0.015), 0), np.zeros((2, 21))

    def weights(t):
        shrunk = np.sign(z) * np.maximum(np.abs(z) - t * strengths, 0)
        return -shrunk / ((1 + np.sqrt(n)) / 0.5 + t * strengths)

    for t in range(3 * len(y)):
        x, w = rows[t % len(y)], weights(t)
        g = (expit(x @ w) - y[t % len(y)]) * x
        z += g - (np.sqrt(n + g**2) - np.sqrt(n)) / 0.5 * w
        n += g**2
    assert_allclose([*model.coef_[0], *model.intercept_], weights(3 * len(y)), atol=1e-12)
    assert 0 < np.count_nonzero(model.coef_) < 20


def test_adagrad_is_duchis():
    X, y = make_data()
    model = fastlr.SGDClassifier("log_loss", penalty=None, learning_rate="adagrad", eta0=0.3)
    model.set_params(**IN_ORDER).fit(X, y)
    rows, (w, n) = np.column_stack([X.toarray(), np.ones(len(y))]), np.zeros((2, 9))
    for t in range(3 * len(y)):
        g = (expit(rows[t % len(y)] @ w) - y[t % len(y)]) * rows[t % len(y)]
        n += g**2
        w -= 0.3 * g / (np.sqrt(n) + 1e-10)
    assert_allclose([*model.coef_[0], *model.intercept_], w, atol=1e-9)


@pytest.mark.parametrize("positive", [False, True])
def test_steps_held_still_end_near_those_set_at_every_row(positive):
    X, y = make_data(n=2000)
    model = fastlr.SGDClassifier("log_loss", penalty="elasticnet", alpha=0.01, positive=positive)
    held = clone(model).partial_fit(X, y, [0, 1])
    assert_same_model(held, model.set_params(penalty_factor=1).partial_fit(X, y, [0, 1]), 0.01)


@pytest.mark.parametrize("options", [{}, {"average": True}, {"learning_rate": "ftrl"}], ids=str)
def test_shifting_columns_only_moves_the_intercept(options):
    X, y = make_data("squared", density=1)
    model = fastlr.SGDRegressor(**options, **IN_ORDER)
    offset, near, far = np.sin(np.arange(120)), X.toarray() + 10, X.toarray() + 1e6
    expected = clone(model).fit(near, y, offset=offset).predict(near, 0)
    assert_allclose(
        model.fit(sp.csr_array(far), y, offset=offset).predict(far, 0), expected, atol=0.01
    )


@pytest.mark.parametrize("loss", ["logistic", "softmax", "squared"])
@pytest.mark.parametrize("kind", ["l2", "l1", "positive", "mixed"])
def test_solve_approaches_the_optimum(loss, kind):
    X, y = make_data(loss, n=300)
    rng = np.random.default_rng(1)
    problem = {
        "l2": {"intercept": False},
        "l1": {"l1": 5.0, "l2": 0.0},
        "positive": {"positive": True},
        "mixed": {
            "l1": np.arange(8.0),
            "l2": np.arange(8.0) % 3,
            "sample_weight": rng.integers(0, 4, 300),
            "offset": rng.normal(size=(300, 3) if loss == "softmax" else 300),
        },
    }[kind]
    fit = fastlr.solve(X, y, loss, solver="sgd", max_iter=300, **problem)
    error = Reference(X, y, loss, **problem).error(fit.coef, fit.intercept)
    assert error < 1e-4
    assert error <= 1e-6 or not fit.converged
    assert kind != "positive" or fit.coef.min() == 0
