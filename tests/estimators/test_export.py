"""`to_sklearn` gives scikit-learn's own estimators, with the same predictions."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlr
from fastlr import to_sklearn
from tests.reference import make_data

X, CODES = make_data("softmax", n_classes=4)
FRAME = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
NUMBERS = make_data("squared")[1]
TARGETS = {
    "binary": np.where(CODES > 1, "yes", "no"),
    "classes": np.array(["north", "east", "south", "west"])[CODES.astype(int)],
    "labels": np.column_stack([CODES > 1, CODES % 2]).astype(int),
    "vector": NUMBERS,
    "column": NUMBERS[:, None],
    "table": np.column_stack([NUMBERS, CODES]),
}
CASES = [
    (fastlr.LogisticRegression(standardize=True), "binary", "LogisticRegression"),
    (fastlr.LogisticRegression(multi_class="ovo"), "binary", "LogisticRegression"),
    (fastlr.LogisticRegression(l1_ratio=0.5), "classes", "LogisticRegression"),
    (fastlr.LogisticRegression(multi_class="ovr"), "classes", "OneVsRestClassifier"),
    (fastlr.LogisticRegression(multi_class="ovo"), "classes", "OneVsOneClassifier"),
    (fastlr.LogisticRegression(fit_intercept=False), "labels", "OneVsRestClassifier"),
    (fastlr.LogisticRegressionCV(Cs=2, cv=2), "classes", "LogisticRegression"),
    (fastlr.SGDClassifier(), "binary", "SGDClassifier"),
    (fastlr.SGDClassifier("log_loss", average=True), "classes", "SGDClassifier"),
    (fastlr.SGDRegressor(), "vector", "SGDRegressor"),
    (fastlr.LinearRegression(), "column", "LinearRegression"),
    (fastlr.Ridge([1, 2], fit_intercept=False), "table", "Ridge"),
    (fastlr.Lasso(0.05, positive=True), "column", "Lasso"),
    (fastlr.ElasticNet(0.05), "table", "ElasticNet"),
    (fastlr.LassoCV(alphas=3, cv=2), "vector", "Lasso"),
    (fastlr.ElasticNetCV(alphas=3, cv=2), "vector", "ElasticNet"),
]
METHODS = "predict", "predict_proba", "decision_function"
WITHOUT_FASTLR = """
import pickle, sys
sys.modules.update(fastlr=None, numba=None)
models, X = pickle.load(sys.stdin.buffer)
pickle.dump([model.predict(X) for model in models], sys.stdout.buffer)
"""


def assert_same(found, expected):
    assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, atol=1e-12)
    else:
        assert_array_equal(found, expected)


@pytest.mark.parametrize("rows", [X, FRAME], ids=["sparse", "frame"])
@pytest.mark.parametrize(("model", "target", "name"), CASES, ids=str)
def test_predicts_the_same(model, target, name, rows):
    model = clone(model).fit(rows, TARGETS[target])
    exported = to_sklearn(model)
    assert type(exported).__name__ == name
    assert hasattr(exported, "feature_names_in_") == (rows is FRAME)
    for method in METHODS:
        assert hasattr(exported, method) == hasattr(model, method)
        if hasattr(model, method):
            assert_same(getattr(exported, method)(rows), getattr(model, method)(rows))
    assert_same(to_sklearn(model.sparsify()).predict(rows), model.predict(rows))


def test_predicts_where_fastlr_and_numba_cannot_be_imported():
    models = [clone(model).fit(FRAME, TARGETS[target]) for model, target, _ in CASES]
    models.append(make_pipeline(StandardScaler(), fastlr.Ridge()).fit(FRAME, NUMBERS))
    sent = pickle.dumps(([to_sklearn(model) for model in models], FRAME))
    command = [sys.executable, "-W", "error", "-c", WITHOUT_FASTLR]
    reply = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout
    for found, model in zip(pickle.loads(reply), models, strict=True):
        assert_same(found, model.predict(FRAME))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (fastlr.LogisticRegression(C=0.3, class_weight={"yes": 2}), "binary"),
        (fastlr.LogisticRegression("l1", C=0.3), "binary"),
        (fastlr.LogisticRegression(alpha=5), "binary"),
        (fastlr.LogisticRegression(None), "binary"),
        (fastlr.LogisticRegressionCV(Cs=[0.2], l1_ratios=[0.4], cv=2), "binary"),
        (fastlr.ElasticNetCV(alphas=3, l1_ratio=[0.2, 0.9], cv=2), "vector"),
    ],
    ids=str,
)
def test_refitting_the_export_solves_the_same_problem(model, target):
    model.fit(FRAME, TARGETS[target])
    again = clone(to_sklearn(model)).set_params(tol=1e-10, max_iter=10_000, random_state=0)
    assert_allclose(again.fit(FRAME, TARGETS[target]).coef_, model.coef_, atol=2e-3)


def test_the_export_is_a_copy():
    model = fastlr.SGDClassifier().partial_fit(X, CODES, classes=range(4))
    exported, before = to_sklearn(model), model.decision_function(X)
    model.partial_fit(X, CODES).intercept_[:] = 0
    assert_allclose(exported.decision_function(X), before)


def test_refuses_what_it_cannot_convert():
    with pytest.raises(NotFittedError):
        to_sklearn(fastlr.Ridge())
    with pytest.raises(TypeError, match="not a Fit"):
        to_sklearn(fastlr.solve(X, CODES > 1))
    nested = make_pipeline(SelectFromModel(fastlr.Ridge()), fastlr.Ridge()).fit(X, NUMBERS)
    with pytest.raises(TypeError, match="inside a SelectFromModel"):
        to_sklearn(nested)


@pytest.mark.parametrize(("model", "target", "name"), CASES[:10], ids=str)
def test_sparse_model_stays_sparse(model, target, name):
    model = clone(model).fit(X, TARGETS[target]).sparsify()
    exported = to_sklearn(model)
    assert all(sp.issparse(part.coef_) for part in getattr(exported, "estimators_", [exported]))
    assert_same(exported.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: CalibratedClassifierCV(FrozenEstimator(model.fit(X, TARGETS["binary"]))),
        lambda model: TunedThresholdClassifierCV(make_pipeline(model), cv=2),
        lambda model: make_pipeline(FixedThresholdClassifier(model, threshold=0.3)),
    ],
)
@pytest.mark.parametrize(
    "model", [fastlr.LogisticRegression(), fastlr.LogisticRegressionCV(Cs=[1.0], cv=2)], ids=repr
)
def test_converts_inside_calibration_and_thresholds(model, wrap):
    wrapper = wrap(clone(model)).fit(X, TARGETS["binary"])
    exported = to_sklearn(wrapper)
    assert b"fastlr" not in pickle.dumps(exported)
    assert b"fastlr" in pickle.dumps(wrapper)
    assert_same(exported.predict(X), wrapper.predict(X))
    assert_same(exported.predict_proba(X), wrapper.predict_proba(X))
