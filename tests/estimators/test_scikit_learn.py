"""The estimators as scikit-learn's own tools see them."""

import dask.array as da
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import fastlr
from tests.reference import make_data

NAMES = ["LogisticRegression", "LinearRegression", "Ridge", "Lasso", "ElasticNet"]
ESTIMATORS = [getattr(fastlr, name)() for name in NAMES] + [
    fastlr.LogisticRegression(multi_class=scheme) for scheme in ("ovr", "ovo")
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_passes_every_estimator_check(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", NAMES)
def test_takes_the_parameters_of_scikit_learns_class(name):
    model = getattr(fastlr, name)(**getattr(linear_model, name)().get_params())
    assert model.fit(*make_data()).converged_


def test_grid_search_over_a_pipeline():
    X, y = make_data(n=300)
    found = [
        GridSearchCV(
            make_pipeline(
                MaxAbsScaler(), library.LogisticRegression(solver="newton-cg", tol=1e-12)
            ),
            {"logisticregression__C": [0.01, 1.0]},
            scoring="neg_log_loss",
            cv=3,
        ).fit(X, y)
        for library in (fastlr, linear_model)
    ]
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in found), rtol=1e-5)


@pytest.mark.parametrize("scheme", ["multinomial", "ovo"])
def test_calibration(scheme):
    X, y = make_data("softmax", n=300)
    model = CalibratedClassifierCV(fastlr.LogisticRegression(multi_class=scheme), cv=3).fit(X, y)
    assert_allclose(
        model.predict_proba(X).mean(axis=0), np.bincount(y.astype(int)) / 300, atol=0.03
    )


@pytest.mark.parametrize("model", [fastlr.Lasso(0.03), fastlr.LogisticRegression("l1", C=0.3)])
def test_selection_keeps_the_support(model):
    selector = SelectFromModel(model).fit(*make_data())
    support = selector.estimator_.coef_.ravel() != 0
    assert 0 < support.sum() < len(support)
    assert_array_equal(selector.get_support(), support)


def test_offset_is_routed_through_a_pipeline():
    X, y = make_data("squared")
    with sklearn.config_context(enable_metadata_routing=True):
        model = fastlr.Ridge().set_fit_request(offset=True).set_predict_request(offset=True)
        pipeline = make_pipeline(MaxAbsScaler(), model).fit(X, y, offset=y)
        assert_allclose(pipeline.predict(X, offset=y), y)


@pytest.mark.parametrize("solver", ["newton-cd", "newton-cd-gram"])
def test_takes_scikit_learns_newer_solver_names(solver):
    X, y = make_data("softmax")
    named, plain = (fastlr.LogisticRegression(l1_ratio=1, solver=s) for s in (solver, "auto"))
    assert_array_equal(named.fit(X, y).coef_, plain.fit(X, y).coef_)


@pytest.mark.parametrize("kind", [fastlr.LogisticRegression, fastlr.LogisticRegressionCV])
@pytest.mark.parametrize(("loss", "shift"), [("logistic", 100), ("softmax", [0, 100, 0])])
def test_predictions_follow_a_subclasss_decision_function(kind, loss, shift):
    class Shifted(kind):
        def decision_function(self, X):
            return super().decision_function(X) + shift

    X, y = make_data(loss)
    model = Shifted().fit(X, y)
    assert (model.predict(X) == 1).all()
    assert_allclose(model.predict_proba(X)[:, 1], 1)
    assert_allclose(model.predict_log_proba(X)[:, 1], 0, atol=1e-12)
    assert model.score(X, y) == np.mean(y == 1)
    blocks = da.from_array(X.toarray(), chunks=(60, -1))
    assert_allclose(model.decision_function(blocks).compute(), model.decision_function(X))
