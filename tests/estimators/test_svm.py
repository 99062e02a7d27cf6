"""LinearSVC against LIBLINEAR and LIBSVM."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.utils.estimator_checks import check_estimator

import fastlr
from tests.reference import make_data

KINDS = [{}, {"penalty": "l1"}, {"loss": "hinge"}]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_passes_every_estimator_check(kind):
    results = check_estimator(fastlr.LinearSVC(**kind), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("targets", ["logistic", "softmax"])
def test_matches_liblinear_without_an_intercept(targets, kind):
    X, y = make_data(targets)
    theirs = svm.LinearSVC(**kind, C=0.7, fit_intercept=False, tol=1e-9, max_iter=10**5)
    ours = fastlr.LinearSVC(**theirs.get_params()).set_params(tol=1e-11).fit(X, y)
    assert_allclose(ours.coef_, theirs.fit(X.toarray(), y).coef_, atol=1e-4)
    assert ours.converged_
    assert isinstance(ours.n_iter_, int)
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize("C", [0.1, 10, 1000])
def test_the_hinge_matches_libsvm_whose_intercept_is_free(C):
    X, y = make_data(n=80, p=4, density=1)
    X, weights = X.toarray() + 3, np.random.default_rng(0).integers(1, 4, 80)
    options = {"C": C, "class_weight": {0: 2.0, 1: 1.0}}
    theirs = svm.SVC(kernel="linear", tol=1e-7, **options).fit(X, y, weights)
    ours = fastlr.LinearSVC(loss="hinge", **options).fit(X, y, weights)

    def objective(model):
        shortfalls = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0)
        return C * (weights * (2 - y)) @ shortfalls + np.sum(model.coef_**2) / 2

    assert ours.converged_
    assert 1 - 1e-2 < objective(ours) / objective(theirs) < 1 + 1e-6


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_labels_and_classes_are_fitted_one_against_the_rest(loss):
    X, y = make_data("softmax")
    table = np.eye(3, dtype=int)[y.astype(int)]
    model = fastlr.LinearSVC(loss=loss, tol=1e-11)
    apart = np.vstack([model.fit(X, column).coef_ for column in table.T])
    assert_allclose(model.fit(X, y).coef_, apart, atol=1e-4)
    assert_allclose(model.fit(X, sp.csr_array(table)).coef_, apart, atol=1e-4)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)


def test_near_duplicates_do_not_hold_up_coordinate_descent():
    X, y = make_data(n=600, p=2000, density=0.02)
    twins = X[:10].toarray() * (1 + 0.02 * np.random.default_rng(0).random((10, 2000)))
    X, y = sp.vstack([X, sp.csr_array(twins)], format="csr"), np.append(y, y[:10])
    model = fastlr.LinearSVC(loss="hinge", solver="dual-cd").fit(X, y)
    assert model.converged_
    assert model.n_iter_ <= 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multi_class": "crammer_singer"}, "use LogisticRegression"),
        ({"loss": "l3"}, "loss must be one of 'squared_hinge', 'hinge'"),
        ({"penalty": "elasticnet"}, "penalty must be one of"),
        ({"C": 0}, "C must be a number"),
        ({"dual": "yes"}, "dual, unless it is 'auto', must be True or False"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fastlr.LinearSVC(**options).fit(*make_data())
