"""Fine paths, on which one Hessian serves many points and proves them too."""

from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import fastlr
from fastlr.multifit import predictor_corrector
from tests.core.problems import KINDS, draw_problem
from tests.reference import Reference, make_data

ROUTE = "cd/predictor-corrector"


def n_solved(path):
    """Count the points that were left to a solver."""
    return sum(fit.route != (ROUTE,) for fit in path)


def draw_path(kind, seed):
    X, y, arguments = draw_problem(kind, seed)
    if arguments["loss"] == "softmax":
        y, arguments["loss"] = y == 0, "logistic"
    l1, l2 = (np.broadcast_to(arguments.pop(name), X.shape[1]) for name in ("l1", "l2"))
    factors = (l1 + l2) / (l1 + l2).max()
    if seed % 3 == 0 and len(y) > X.shape[1] and kind != "one_hot":  # those would separate
        factors[0] = 0
    return X, y, arguments, factors, 0.7 if l1.any() and l2.any() else 1.0


def check_path(kind, seed, tol, places, solver=ROUTE):
    X, y, arguments, factors, ratio = draw_path(kind, seed)
    options = {"strengths": 60, "l1_ratio": ratio, "penalty_factor": factors, "tol": tol}
    path = fastlr.path(X, y, **arguments, **options, solver=solver)
    assert path.converged
    for k in places:
        l1, l2 = np.multiply.outer([ratio, 1 - ratio], path.strengths[k] * factors)
        reference, fit = Reference(X, y, l1=l1, l2=l2, **arguments), path[k]
        assert reference.error(fit.coef, fit.intercept) <= fit.error + 1e-9
        assert fit.objective == pytest.approx(reference.objective(fit.coef, fit.intercept), 1e-8)
    return path


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_reported_error_bounds_the_true_one(kind, seed, tol):
    path = check_path(kind, seed, tol, places=(7, 31, 59))
    assert n_solved(path) < 30 or kind in {"outliers", "badly_scaled"}


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_from_covariances_reports_a_bound(kind):
    seeds = (seed for seed in range(100) if draw_problem(kind, seed)[2]["loss"] == "squared")
    for seed in islice(seeds, 3):
        check_path(
            kind,
            seed,
            1e-6,
            places=(7, 31, 59),
            solver="cd/normal-equations" if seed % 3 else "auto",
        )


@pytest.mark.parametrize("form", [sp.csr_array, np.asarray, np.float32, lambda X: X != 0])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_solver_is_needed_only_at_the_first_point(loss, form):
    X, y = make_data(loss, p=40)
    X = form(X.toarray())
    X = sp.csr_array(X) if X.dtype == bool else X
    path = fastlr.path(X, y, loss, strengths=50, eps=0.02, solver=ROUTE)
    assert n_solved(path) == 1
    reference = Reference(X, y, loss, l1=path.strengths[-1], l2=0)
    assert reference.error(path[-1].coef, path[-1].intercept) <= 1e-6


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
@pytest.mark.parametrize("extra", ["", "no intercept", "weights", "offset", "positive", "l2"])
def test_softmax_on_an_array_is_predicted_and_proved(extra, tol):
    X, y = make_data("softmax", p=20)
    rng, ratio = np.random.default_rng(0), 0.5 if extra == "l2" else 1.0
    options = {
        "no intercept": {"intercept": False},
        "weights": {"sample_weight": rng.integers(3, size=len(y))},
        "offset": {"offset": rng.normal(size=(len(y), int(y.max()) + 1))},
        "positive": {"positive": True},
    }.get(extra, {})
    grid = {"strengths": 40, "eps": 0.03, "l1_ratio": ratio}
    path = fastlr.path(X.toarray(), y, "softmax", tol=tol, **grid, **options)
    assert path.converged
    assert n_solved(path) < 5
    for k in 5, 39:
        l1, l2 = ratio * path.strengths[k], (1 - ratio) * path.strengths[k]
        reference = Reference(X, y, "softmax", l1=l1, l2=l2, **options)
        assert reference.error(path[k].coef, path[k].intercept) <= path[k].error + 1e-9


def test_admits_a_column_that_gave_no_warning():
    signal, noise, *others = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 8)))[0].T
    # The second column is orthogonal to y, and matters only once the first is in use.
    X = np.column_stack([signal + noise, 50 * noise, *others])
    path = fastlr.path(X, signal, "squared", strengths=[1, 0.9], intercept=False, solver=ROUTE)
    assert n_solved(path) == 1
    assert path[1].coef[1] < 0
    reference = Reference(X, signal, "squared", l1=0.9, l2=0, intercept=False)
    assert reference.error(path[1].coef, 0) <= 1e-6


def test_a_wrong_hessian_cannot_pass_the_proof(monkeypatch):
    extend = predictor_corrector.IncrementalGram.extend

    def spoil(self, features, classes):
        extend(self, features, classes)
        np.fill_diagonal(self.matrix, self.matrix.diagonal() * 1.5)

    monkeypatch.setattr(predictor_corrector.IncrementalGram, "extend", spoil)
    check_path("normal", 1, 1e-6, places=range(1, 60, 4))


def test_solver_takes_over_when_the_support_grows(monkeypatch):
    monkeypatch.setattr(predictor_corrector, "MAX_COLUMNS", 12)
    X, y = make_data(p=40)
    path = fastlr.path(X, y, strengths=30, eps=0.05)
    assert 1 < n_solved(path) < 29
    for strength, fit in zip(path.strengths, path, strict=True):
        assert Reference(X, y, l1=strength, l2=0).error(fit.coef, fit.intercept) <= 1e-6


def test_solver_sees_the_columns_that_entered_while_it_was_away():
    rng = np.random.default_rng(0)
    signal, noise, others = rng.normal(size=(3, 20_000, 5))
    # The second five have no pull at first, so screening leaves them out.
    X = np.hstack([signal + noise, noise, others, rng.normal(size=(20_000, 25))])
    y = signal.sum(axis=1) + rng.logistic(size=20_000) > 0
    grid = fastlr.path(X, y, strengths=24, eps=0.2, max_iter=0).strengths
    strengths = [*grid, grid[1], grid[-1]]  # A repeat is left to the solver.
    path = fastlr.path(X, y, strengths=strengths, n_jobs=1)
    assert path[-1].coef[5:10].any()
    assert Reference(X, y, l1=grid[-1], l2=0).error(path[-1].coef, path[-1].intercept) <= 1e-6
