"""`fit` against independent optima, on easy data and on the inputs that break plain SGD."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from fastlr import LogisticRegression, SGDClassifier, SGDRegressor
from fastlr.solvers.sgd import epoch
from tests.reference import Reference, make_data

LOSSES = ["logistic", "squared"]


def make(loss, **options):
    return SGDRegressor(**options) if loss == "squared" else SGDClassifier("log_loss", **options)


def excess(model, X, y, scales=1.0, **rows):
    """Return the model's relative distance from the minimum of its objective."""
    model.fit(X, y, **rows)
    ratio = {"l2": 0, "l1": 1}.get(model.penalty, model.l1_ratio)
    strength = model.alpha * np.sum(rows.get("sample_weight", np.ones(len(y))))
    strength *= 1 if model.penalty_factor is None else model.penalty_factor
    problem = {"l1": strength * ratio * scales, "l2": strength * (1 - ratio) * scales**2, **rows}
    loss = "squared" if isinstance(model, SGDRegressor) else "logistic"
    reference = Reference(
        X, y, loss, intercept=model.fit_intercept, positive=model.positive, **problem
    )
    return reference.error(model.coef_, model.intercept_)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "l1", "alpha": 0.02},
        {"penalty": "elasticnet", "alpha": 0.05, "positive": True},
        {"fit_intercept": False},
        {"alpha": 0.1, "penalty_factor": np.arange(8.0)},
        {"batch_size": 16},
        {"batch_size": 10**12, "tol": 1e-6},
        {"average": True},
        {"learning_rate": "adagrad"},
        {"learning_rate": "ftrl", "penalty": "l1", "alpha": 0.01},
        {"learning_rate": "adaptive"},
        {"learning_rate": "invscaling", "power_t": 0.5},
        {"learning_rate": "constant", "average": True},
    ],
    ids=str,
)
def test_comes_close_to_the_optimum(loss, options):
    X, y = make_data(loss, n=1000)
    model = make(loss, **options)
    assert excess(model, X, y) < 3e-3
    assert model.converged_
    assert (model.solver_, model.t_) == ("sgd", 1 + 1000 * model.n_iter_)


def test_steps_grow_where_the_classes_are_well_separated():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 1000)
    X = sp.csr_array(rng.poisson(np.where(y[:, None], *rng.gamma(0.3, 0.3, (2, 100)))) * 1.0)
    assert excess(make("logistic"), X, y) < 0.01


def test_hinge_fits_an_svm_for_each_class():
    X, y = make_data("softmax", n=300)
    model = SGDClassifier(alpha=0.01, max_iter=100, tol=None).fit(X, y)

    def objective(signs, w, b):
        return np.maximum(1 - signs * (X @ w + b), 0).mean() + 0.005 * w @ w

    for k in range(3):
        signs = 2.0 * (y == k) - 1
        svm = SVC(kernel="linear", C=1 / 3, tol=1e-4).fit(X.toarray(), signs)
        best = objective(signs, svm.coef_[0], svm.intercept_)
        assert objective(signs, model.coef_[k], model.intercept_[k]) < best * 1.002
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("rate", ["auto", "adagrad", "ftrl"])
@pytest.mark.parametrize(
    ("scales", "shifts"),
    [
        (100.0, 0.0),
        (np.array([1e5, *[1] * 7]), 0.0),
        (np.logspace(-3, 5, 8), 0.0),
        (np.array([1e6, *[1] * 7]), np.array([1.7e9, *[0] * 7])),
        (1.0, 100.0),
        (1.0, 1e9),
    ],
    ids=["x100", "one x1e5", "all scales", "Unix times", "+100", "+1e9"],
)
def test_unscaled_features_neither_diverge_nor_stall(loss, rate, scales, shifts):
    X, y = make_data(loss, n=1000)
    X = sp.csr_array(X.toarray() * scales + shifts)
    assert excess(make(loss, learning_rate=rate), X, y) < 5e-3


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_targets_units_do_not_matter(scale):
    X, y = make_data("squared")
    model = SGDRegressor(max_iter=10, tol=None)
    assert_allclose(clone(model).fit(X, (y + 50) * scale).coef_, model.fit(X, y).coef_ * scale)


def test_a_large_intercept_is_reached_on_sparse_data():
    X, y = make_data("squared", n=400)
    assert excess(SGDRegressor(max_iter=20, tol=None), X, y + 50) < 1e-3
    plain = SGDRegressor(eta0=0.01, max_iter=20, tol=None).fit(X, y + 50)
    assert plain.intercept_[0] == pytest.approx(50.3, abs=0.3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", ["counts", "all 50", "tiny", "a few of 200"])
def test_weights_count_as_copies_of_rows(loss, kind):
    X, y = make_data(loss, n=400)
    weights = {
        "counts": np.random.default_rng(0).choice([0, 1, 3], 400),
        "all 50": np.full(400, 50),
        "tiny": np.full(400, 1e-9),
        "a few of 200": np.where(np.arange(400) < 8, 200, 1),
    }[kind]
    model = make(loss, alpha=0.05, max_iter=200, tol=None)
    assert excess(model, X, y, sample_weight=weights) < 2e-3


def test_rows_without_weight_are_absent():
    X, y = make_data()
    kept = np.arange(120) % 3 > 0
    weighted = make("logistic").fit(X, y, sample_weight=kept)
    assert_array_equal(weighted.coef_, make("logistic").fit(X[kept], y[kept]).coef_)


def test_class_weights_are_row_weights():
    X, y = make_data()
    weighted = make("logistic", class_weight={0: 1, 1: 4}).fit(X, y)
    assert_array_equal(weighted.coef_, make("logistic").fit(X, y, sample_weight=1 + 3 * y).coef_)


@pytest.mark.parametrize("shift", [0, 1000])
def test_averaging_keeps_l1_sparse(shift):
    X = np.random.default_rng(0).normal(size=(1000, 40))
    y = X[:, 0] + np.random.default_rng(1).normal(size=1000)
    model = SGDRegressor(penalty="l1", alpha=0.2, average=True)
    assert excess(model, X + shift, y) < 1e-3
    assert np.flatnonzero(model.coef_).tolist() == [0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
def test_standardize_and_offset(loss, intercept):
    X, y = make_data(loss, n=1000)
    X = sp.csr_array(X.toarray() * np.logspace(-2, 2, 8))
    offset = np.random.default_rng(0).normal(size=1000)
    model = make(loss, penalty="elasticnet", alpha=0.1, standardize=True, fit_intercept=intercept)
    assert excess(model, X, y, X.toarray().std(axis=0), offset=offset) < 1e-3


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("options", [{}, {"average": True}, {"learning_rate": "ftrl"}], ids=str)
def test_sparse_equals_dense_and_fits_repeat(n, options):
    X, y = make_data("squared", n=n)
    X = X.toarray()
    X[:, 0], X[:, 1], X[:, 2], X[::9, 3] = 0, 7, X[:, 2] + 9, 0
    model = SGDRegressor(penalty="elasticnet", max_iter=4, tol=None, **options)
    first, again, sparse = (clone(model).fit(data, y) for data in (X, X, sp.csr_array(X)))
    assert_array_equal(first.coef_, again.coef_)
    assert_allclose(first.coef_, sparse.coef_, atol=1e-9)
    assert not first.coef_[:2].any()
    assert not np.array_equal(first.coef_, model.set_params(random_state=1).fit(X, y).coef_)


def test_an_empty_matrix_gives_the_mean():
    model = SGDRegressor().fit(np.zeros((200, 3)), np.arange(200.0))
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(99.5, abs=1)


@pytest.mark.parametrize("scale", [4, 100])
def test_divergence_raises(scale):
    X, y = make_data("squared", density=1)
    model = SGDRegressor(learning_rate="constant", eta0=0.02, max_iter=1, tol=None)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X * scale, y)
    assert not hasattr(model, "coef_")


def test_the_stop_rule():
    X, y = make_data()
    model = make("logistic", learning_rate="constant", eta0=0.01, tol=10.0, n_iter_no_change=3)
    assert model.fit(X, y).n_iter_ == 4
    assert model.set_params(tol=None, max_iter=9).fit(X, y).n_iter_ == 9
    assert make("logistic", tol=10.0, n_iter_no_change=3).fit(X, y).n_iter_ == 4
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not model.set_params(tol=0.0).fit(X, y).converged_


@pytest.mark.parametrize("loss", LOSSES)
def test_early_stopping_holds_rows_out(loss):
    X, y = make_data(loss, n=200)
    marked = sp.hstack([X, sp.eye(200)], "csr")  # a row's own column moves only if it is learnt
    model = make(loss, early_stopping=True, validation_fraction=0.25).fit(marked, y)
    assert np.count_nonzero(np.ravel(model.coef_)[8:]) == 150
    assert model.converged_
    assert model.n_iter_ < 100


def test_a_warm_start_begins_at_the_last_model():
    X, y = make_data("squared", n=400)
    model = SGDRegressor(learning_rate="constant", eta0=1e-9, max_iter=1, tol=None, warm_start=True)
    start = np.arange(8.0)
    model.fit(X, y, coef_init=start, intercept_init=3).fit(X, y)
    assert_allclose([*model.coef_, *model.intercept_], [*range(8), 3], atol=1e-4)
    assert model.fit(X[:, :3], y).coef_.shape == (3,)
    assert excess(SGDRegressor(warm_start=True).fit(X, -y), X, y) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "huber"},
        {"loss": "modified_huber"},
        {"learning_rate": "pa1"},
        {"learning_rate": "optimal", "alpha": 0},
        {"penalty": "elasticnet", "l1_ratio": None},
        {"alpha": -1},
        {"eta0": 0},
        {"batch_size": 0},
        {"average": -1},
        {"penalty_factor": np.ones(3)},
        {"penalty_factor": -np.ones(8)},
        {"validation_fraction": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("estimator", [SGDClassifier, SGDRegressor])
def test_bad_parameters_are_named(estimator, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        estimator(**options).fit(*make_data())


def test_summary_gives_errors_only_without_a_penalty():
    X, y = make_data(n=400)
    exact = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    model = make("logistic", penalty=None, n_iter_no_change=100).fit(X, y)
    assert_allclose(model.summary(X, y).std_err, exact.std_err, rtol=0.01)
    assert np.isnan(model.set_params(penalty="l2").fit(X, y).summary(X, y).std_err).all()


def test_a_long_fit_comes_back_to_python_often_enough_for_ctrl_c(monkeypatch):
    X, y = make_data(n=6000)
    model = make("logistic").fit(X, y)
    before, sizes = model.coef_.copy(), []

    def interrupted(self, order, *_):
        sizes.append(len(order))
        raise KeyboardInterrupt

    monkeypatch.setattr(epoch, "CHUNK_ENTRIES", 1000)
    monkeypatch.setattr(epoch.EpochRunner, "_run_rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, 1 - y)
    assert sizes[0] < 100
    assert_array_equal(model.coef_, before)
