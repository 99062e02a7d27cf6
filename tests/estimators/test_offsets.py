"""A model that was fitted with an offset is never used without one by accident."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlr

RNG = np.random.default_rng(0)
X, OFFSET = RNG.normal(size=(200, 3)), 3 * RNG.normal(size=200)
TARGET = X[:, 0] + OFFSET + RNG.logistic(size=200) / 2
MODELS = [
    fastlr.LinearRegression(),
    fastlr.Ridge(),
    fastlr.Lasso(0.1),
    fastlr.LassoCV(alphas=5, scoring="r2"),
    fastlr.LogisticRegression(),
    fastlr.LogisticRegressionCV(Cs=3),
    fastlr.LogisticRegressionCV(Cs=3, refit=False),
]
METHODS = "predict", "decision_function", "predict_proba", "predict_log_proba"


def target_of(model):
    return TARGET > 0 if is_classifier(model) else TARGET


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_offset_is_required_and_zero_means_none(model):
    y = target_of(model)
    model = clone(model).fit(X, y, offset=OFFSET)
    for method in (getattr(model, name) for name in METHODS if hasattr(model, name)):
        with pytest.raises(ValueError, match="offset=0"):
            method(X)
        assert_array_equal(method(X, offset=0), method(X, offset=np.zeros(200)))
    with pytest.raises(ValueError, match="offset=0"):
        model.score(X, y)
    measure = metrics.accuracy_score if is_classifier(model) else metrics.r2_score
    expected = measure(y, model.predict(X, offset=OFFSET), sample_weight=X[:, 1] ** 2)
    assert model.score(X, y, X[:, 1] ** 2, offset=OFFSET) == pytest.approx(expected)
    assert_array_equal(model.fit(X, y, offset=0).predict(X), clone(model).fit(X, y).predict(X))


def test_named_score_gets_the_offset():
    model = fastlr.LogisticRegressionCV(Cs=3, scoring="roc_auc").fit(X, TARGET > 0, offset=OFFSET)
    expected = metrics.roc_auc_score(TARGET > 0, X @ model.coef_[0] + OFFSET)
    assert model.score(X, TARGET > 0, offset=OFFSET) == pytest.approx(expected)
    with pytest.raises(ValueError, match="offset=0"):
        model.score(X, TARGET > 0)


@pytest.mark.parametrize("model", [fastlr.Ridge(), fastlr.LogisticRegression()], ids=repr)
def test_scikit_learn_routes_the_offset_without_being_asked(model):
    y, pipeline = target_of(model), make_pipeline(StandardScaler(), model)
    expected = []
    for train, test in KFold(3).split(X):
        scaled = StandardScaler().fit(X[train]).transform(X)
        fitted = clone(model).fit(scaled[train], y[train], offset=OFFSET[train])
        expected.append(fitted.score(scaled[test], y[test], offset=OFFSET[test]))
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(pipeline, X, y, cv=KFold(3), params={"offset": OFFSET})
        search = GridSearchCV(model, {"alpha": [1e5, 1.0]}).fit(X, y, offset=OFFSET)
    assert_allclose(found, expected)
    assert search.best_params_ == {"alpha": 1.0}


def test_scikit_learn_without_routing_is_told_how():
    options = {"X": X, "y": TARGET, "params": {"offset": OFFSET}}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(fastlr.Ridge(), error_score="raise", **options)
    with pytest.raises(ValueError, match="offset=0"):
        cross_val_predict(fastlr.Ridge(), **options)


def test_export_drops_an_offset_only_when_told():
    model = fastlr.Ridge().fit(X, TARGET, offset=OFFSET)
    with pytest.raises(ValueError, match="offset=0"):
        fastlr.to_sklearn(make_pipeline(model))
    assert_allclose(fastlr.to_sklearn(model, offset=0).predict(X), model.predict(X, offset=0))


def test_solve_and_path_take_zero_for_none():
    assert fastlr.solve(X, TARGET > 0, offset=0).objective == fastlr.solve(X, TARGET > 0).objective
    paths = (fastlr.path(X, TARGET > 0, strengths=2, offset=offset) for offset in (0, None))
    assert_array_equal(*(path.objective for path in paths))
