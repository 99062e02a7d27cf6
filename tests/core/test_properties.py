"""What must hold for any problem. With NUMBA_BOUNDSCHECK=1 this also hunts for stray reads."""

import pickle

import numpy as np
import scipy.sparse as sp
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import fastlr
from fastlr.estimators.prediction import linear_scores
from fastlr.solvers.registry import METHODS, SMOOTH
from fastlr.validation.matrix import check_operand

seeded = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
VALUES = st.sampled_from([0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 0.25, 3.0, -20.0])


def vectors(length, values):
    return arrays(float, length, elements=st.sampled_from(values))


@st.composite
def problems(draw, losses=("logistic", "softmax", "squared")):
    """Draw the arguments of `solve`. Every column has some L2, so the optimum is unique."""
    loss = draw(st.sampled_from(losses))
    n_values = draw(st.integers(2, 6)) if loss == "softmax" else 2
    n, p = n_values + draw(st.integers(0, 15)), draw(st.integers(1, 12))
    y, weights = draw(vectors(n, range(n_values))), draw(vectors(n, [1, 1, 0, 2, 5]))
    y[:n_values], weights[:n_values] = range(n_values), 1  # every class occurs
    shape = (n, n_values) if loss == "softmax" else n
    return {
        "X": draw(arrays(float, (n, p), elements=VALUES, fill=st.nothing())),
        "y": y,
        "loss": loss,
        "sample_weight": weights,
        "offset": draw(vectors(shape, [0, 1, -2])),
        "l1": draw(vectors(p, [0, 0.1, 1])) * draw(st.booleans()),
        "l2": draw(vectors(p, [0.1, 1, 10])),
        "intercept": draw(st.booleans()),
        "positive": draw(st.sampled_from([False, False, False, True])),
    }


def optimum(problem, **changes):
    fit = fastlr.solve(**problem | changes, tol=1e-12)
    assert fit.converged
    return fit


def assert_same(fit, other, coef=lambda coef: coef):
    assert_allclose(other.objective, fit.objective, rtol=1e-10, atol=1e-20)
    assert_allclose(coef(other.coef), fit.coef, atol=1e-4)


def take_rows(problem, rows):
    return {name: problem[name][rows] for name in ("X", "y", "sample_weight", "offset")}


@seeded
@given(problems())
def test_sparse_equals_dense(problem):
    assert_same(optimum(problem), optimum(problem, X=sp.csr_array(problem["X"])))


@seeded
@given(problems())
def test_weights_equal_repeated_rows(problem):
    counts = problem["sample_weight"].astype(int)
    repeated = take_rows(problem, np.repeat(np.arange(len(counts)), counts))
    assert_same(optimum(problem), optimum(problem | repeated, sample_weight=None))


@seeded
@given(problems(), st.data())
def test_order_of_rows_and_columns_changes_nothing(problem, data):
    rows, columns = (data.draw(st.permutations(range(size))) for size in problem["X"].shape)
    moved = problem | take_rows(problem, rows)
    moved |= {name: moved[name][..., columns] for name in ("X", "l1", "l2")}
    assert_same(optimum(problem), optimum(moved), lambda coef: coef[..., np.argsort(columns)])


@seeded
@given(problems(), st.data())
def test_rescaling_a_column_and_its_penalty_rescales_its_coefficient(problem, data):
    scales = data.draw(vectors(len(problem["l1"]), [1, 1e-9, 0.3, 1e5, 1e12]))
    powers = {"X": 1, "l1": 1, "l2": 2}
    scaled = {name: problem[name] * scales**power for name, power in powers.items()}
    assert_same(optimum(problem), optimum(problem | scaled), lambda coef: coef * scales)


@seeded
@given(problems())
def test_optimality_conditions_hold(problem):
    fit, X, y, l1 = optimum(problem), problem["X"], problem["y"][:, None], problem["l1"]
    W = np.atleast_2d(fit.coef)
    scores = X @ W.T + fit.intercept + problem["offset"].reshape(len(X), -1)
    residuals = {
        "squared": scores - y,
        "logistic": expit(scores) - y,
        "softmax": softmax(scores, axis=1) - (y == np.arange(len(W))),
    }[problem["loss"]] * problem["sample_weight"][:, None]
    gradient = residuals.T @ X + problem["l2"] * W
    pulls = -gradient if problem["positive"] else np.abs(gradient)
    assert_allclose(
        np.where(W, gradient + l1 * np.sign(W), np.maximum(pulls - l1, 0)), 0, atol=1e-4
    )
    assert_allclose(residuals.sum(axis=0) if problem["intercept"] else fit.intercept, 0, atol=1e-4)
    assert not problem["positive"] or (W >= 0).all()


@settings(seeded, max_examples=150)
@given(problems(["logistic", "softmax"]), st.sampled_from(list(METHODS)))
def test_every_solver_is_honest_and_writes_to_no_input(problem, solver):
    if not SMOOTH not in METHODS[solver].needs:
        problem |= {"l1": 0.0, "positive": False}
    problem["X"] = sp.csr_array(problem["X"])
    assume((problem["X"].data != 1).any())  # all ones would compile every solver once more
    before = pickle.dumps(problem)
    fit = fastlr.solve(**problem, solver=solver, max_iter=20)
    assert pickle.dumps(problem) == before
    best = optimum(problem).objective
    assert best * (1 - 1e-10) <= fit.objective <= best * (1 + fit.error + 1e-10)


@seeded
@given(problems(), st.sampled_from([sp.csr_array, sp.csc_array, np.float32]))
def test_prediction_equals_the_plain_product(problem, container):
    fit = optimum(problem)
    W = np.atleast_2d(fit.coef)
    scores = linear_scores(check_operand(container(problem["X"])), W, fit.intercept)
    assert_allclose(scores, problem["X"] @ W.T + fit.intercept, atol=1e-12)
