import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.multifit import screening
from fastlr.runtime import threads
from tests.reference import Reference, make_data

LOSSES = ["logistic", "softmax", "squared"]
FACTORS = np.array([0, 1, 3, 0.5, 1, 0, 2, 1])


def awkward_options(loss, n):
    rng = np.random.default_rng(1)
    offset = rng.normal(size=(n, 3) if loss == "softmax" else n) / 2
    return {"sample_weight": rng.integers(0, 4, n), "offset": offset}


@pytest.mark.parametrize("ratio", [1, 0.5, 0])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_point_is_optimal(loss, ratio):
    X, y = make_data(loss)
    data = awkward_options(loss, len(y))
    path = fastlr.path(X, y, loss, strengths=8, l1_ratio=ratio, penalty_factor=FACTORS, **data)
    assert path.converged
    for strength, fit in zip(path.strengths, path, strict=True):
        l1, l2 = strength * ratio * FACTORS, strength * (1 - ratio) * FACTORS
        reference = Reference(X, y, loss, l1=l1, l2=l2, **data)
        assert reference.error(fit.coef, fit.intercept) <= 1e-6
        assert fit.objective == pytest.approx(reference.objective(fit.coef, fit.intercept))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"penalty_factor": FACTORS},
        {"standardize": True, "l1_ratio": 0.3},
        {"positive": True, "penalty_factor": FACTORS},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_grid_starts_where_the_first_coefficient_enters(loss, awkward, options):
    X, y = make_data(loss)
    options = options | (awkward_options(loss, len(y)) if awkward else {})
    first, second = fastlr.path(X, y, loss, strengths=2, eps=1 - 1e-4, tol=1e-12, **options)
    penalised = options.get("penalty_factor", np.ones(8)) > 0
    assert not first.coef[..., penalised].any()
    assert second.coef[..., penalised].any()


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", ["auto", "cd/screening"])
def test_screened_path_on_threads_is_optimal(solver, loss, positive, monkeypatch):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    X, y = make_data(loss, p=40)
    factors = np.append(0, np.linspace(0.5, 2, 39))
    data = awkward_options(loss, len(y)) | {"positive": positive}
    options = {"strengths": 50, "eps": 0.1, "l1_ratio": 0.9, "penalty_factor": factors, "n_jobs": 4}
    options["solver"] = solver
    path = fastlr.path(X, y, loss, **options, **data)
    assert path.converged
    assert solver == "auto" or any("cd/screening" in fit.route for fit in path)
    for k in (3, 20, 49):
        l1, l2 = np.multiply.outer([0.9, 0.1], path.strengths[k] * factors)
        reference = Reference(X, y, loss, l1=l1, l2=l2, **data)
        assert reference.error(path[k].coef, path[k].intercept) <= 1e-6
    assert_array_equal(path.coef.data, fastlr.path(X, y, loss, **options, **data).coef.data)


def test_a_screened_hinge_is_certified_by_the_solvers_own_duals(monkeypatch):
    monkeypatch.setattr(screening, "MIN_ENTRIES", 0)
    X, y = make_data("hinge", p=40)
    path = fastlr.path(X, y, "hinge", strengths=[11, 10.5, 10])
    assert path.converged
    assert "cd/screening" in path[2].route
    alone = fastlr.solve(X, y, "hinge", l1=10, l2=0, tol=1e-10)
    assert_allclose(path[2].objective, alone.objective, rtol=1e-6)


def test_screening_admits_a_column_that_the_strong_rule_misses():
    signal, noise, *others = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 8)))[0].T
    # The second column is orthogonal to y, and matters only once the first is in use.
    X = np.column_stack([signal + noise, 50 * noise, *others])
    path = fastlr.path(
        X, signal, "squared", strengths=[1, 0.9], intercept=False, solver="cd/screening"
    )
    assert path[1].coef[1] < 0
    reference = Reference(X, signal, "squared", l1=0.9, l2=0, intercept=False)
    assert reference.error(path[1].coef, 0) <= 1e-6


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_tall_least_squares_is_optimal_from_its_normal_equations(noise, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5)) * [1, 1e4, 1e-2, 0, 1] + [300, 0, 0, 0, 0]
    data = awkward_options("squared", 400) | {"intercept": intercept}
    y = X @ [1, 1e-4, 50, 0, 0] + data["offset"] + noise * rng.normal(size=400)
    path = fastlr.path(X, y, "squared", strengths=[1e3, 10, 1e-2, 1e-5], l1_ratio=0.9, **data)
    assert "cd/normal-equations" in path[0].route
    assert path.converged
    for strength, fit in zip(path.strengths, path, strict=True):
        reference = Reference(X, y, "squared", l1=0.9 * strength, l2=0.1 * strength, **data)
        assert reference.error(fit.coef, fit.intercept) <= 1e-6
        assert fit.objective == pytest.approx(reference.objective(fit.coef, fit.intercept))


def test_l2_grid_runs_from_next_to_nothing_to_next_to_no_penalty():
    X, y = make_data("squared")
    path = fastlr.path(1e4 * X, y, "squared", l1_ratio=0, strengths=5)
    free = fastlr.solve(1e4 * X, y, "squared", l2=0).coef
    assert np.linalg.norm(path[0].coef) < 0.1 * np.linalg.norm(free)
    assert_allclose(path[-1].coef, free, rtol=1e-2)


@pytest.mark.parametrize("solver", ["auto", "saga"])
def test_given_strengths_keep_their_order(solver):
    X, y = make_data()
    strengths = [1.0, 0.0, 5.0, 1.0, 300.0]
    path = fastlr.path(fastlr.prepare(X), y, strengths=strengths, positive=True, solver=solver)
    assert_array_equal(path.strengths, strengths)
    for strength, fit in zip(strengths, path, strict=True):
        assert (
            Reference(X, y, l1=strength, l2=0, positive=True).error(fit.coef, fit.intercept) < 1e-6
        )


def test_softmax_has_a_row_for_each_strength_and_class():
    path = fastlr.path(*make_data("softmax"), "softmax", strengths=4)
    assert path.intercept.shape == (4, 3)
    assert_array_equal(path.coef.toarray().reshape(4, 3, 8), [fit.coef for fit in path])
    assert path.coef.nnz == np.count_nonzero(path.coef.toarray())


@pytest.mark.parametrize("ratio", [0, 1])
def test_memory_follows_the_columns_in_use(ratio):
    X, y = make_data()
    narrow = fastlr.path(X, y, strengths=20, l1_ratio=ratio)
    wide = sp.csr_array((X.data, X.indices * 2**21 + 5, X.indptr), shape=(len(y), 2**24))
    A = fastlr.prepare(wide)
    fastlr.path(A, y, strengths=2, l1_ratio=ratio)  # compiles
    tracemalloc.start()
    path = fastlr.path(A, y, strengths=20, l1_ratio=ratio)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
    assert_array_equal(path.coef.indices, narrow.coef.indices * 2**21 + 5)
    assert_allclose(path.coef.data, narrow.coef.data, atol=1e-8)


def test_trouble_is_reported_point_by_point():
    X = np.arange(8.0)[:, None]
    path = fastlr.path(X, X[:, 0] > 3, strengths=[1, 0])
    assert path.status.tolist() == ["converged", "separated"]
    assert not path.converged
    assert set(fastlr.path(X, np.ones(8), strengths=3).status) == {"one_class"}


def test_constant_target_needs_no_coefficient():
    path = fastlr.path(make_data()[0], np.full(120, 0.3), "squared", strengths=3)
    assert path.converged
    assert path.coef.nnz == 0
    assert_array_equal(path.intercept, 0.3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("strengths", bad) for bad in (0, [], [-1], [np.nan], [[1]], 0.5, "auto")]
    + [("l1_ratio", 2), ("eps", 0), ("eps", 2), ("solver", "best"), ("tol", -1)],
)
def test_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fastlr.path(*make_data(), **{name: value})


def test_impossible_grid_is_refused():
    with pytest.raises(MemoryError, match="points"):
        fastlr.path(*make_data(), strengths=10**13)


def test_verbose_counts_the_points(capsys):
    fastlr.path(*make_data(), strengths=7, verbose=1)
    shown = capsys.readouterr().err
    assert "7/7" in shown
    assert "error" in shown


def test_needs_neither_scikit_learn_nor_matplotlib():
    code = "import fastlr, sys; fastlr.path, fastlr.plot.path; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "matplotlib"} & set(modules)


def test_weak_penalties_on_one_hot_data():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(size)[rng.integers(size, size=200)] for size in (30, 12, 3)])
    y = rng.random(200) < 0.8
    path = fastlr.path(sp.csr_array(X), y, strengths=np.logspace(1, -4, 6))
    assert path.converged
    assert Reference(X, y, l1=1e-4, l2=0).error(path[-1].coef, path[-1].intercept) <= 1e-6
