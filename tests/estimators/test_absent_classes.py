"""A class whose weights are all zero stays in `classes_`, and is never predicted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, VotingClassifier
from sklearn.metrics import roc_auc_score

import fastlr
from fastlr import LogisticRegression, LogisticRegressionCV
from tests.reference import make_data

X, CODES = make_data("softmax", n=200, n_classes=4)
X, Y = X.toarray(), np.array(list("abcd"))[CODES.astype(int)]
OFFSETS = np.random.default_rng(0).normal(size=(200, 4))
FAR = np.vstack([X, 1e6 * X])
MODELS = [LogisticRegression(multi_class=name) for name in ("multinomial", "ovr", "ovo")] + [
    LogisticRegression(l1_ratio=1, fit_intercept=False),
    LogisticRegression(class_weight="balanced", warm_start=True),
    LogisticRegressionCV(Cs=[1.0]),
]


@pytest.mark.parametrize("kept", ["acd", "bd"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_model_is_that_of_the_other_rows(model, kept):
    rows, columns = np.isin(Y, list(kept)), np.isin(list("abcd"), list(kept))
    model = clone(model).set_params(tol=1e-12)
    expected = clone(model).fit(X[rows], Y[rows])
    model.fit(X, Y, rows).fit(X, Y, rows)
    assert model.converged_
    assert model.classes_.tolist() == list("abcd")
    assert_array_equal(model.predict(X), expected.predict(X))
    assert set(model.predict(FAR)) == set(kept)
    assert_array_equal(fastlr.to_sklearn(model).predict(X), expected.predict(X))
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(X)[:, columns], expected.predict_proba(X), atol=1e-6)
        assert not model.predict_proba(FAR)[:, ~columns].any()
        assert np.isfinite(model.predict_log_proba(X)).all()


@pytest.mark.parametrize("kept", [[0, 2, 3], [1, 3]])
@pytest.mark.parametrize("scheme", ["multinomial", "ovo"])
def test_offsets_follow_their_classes(scheme, kept):
    rows, model = np.isin(CODES, kept), LogisticRegression(multi_class=scheme, tol=1e-12)
    own = OFFSETS[:, kept] if len(kept) > 2 else OFFSETS[:, kept[1]] - OFFSETS[:, kept[0]]
    expected = clone(model).fit(X[rows], Y[rows], offset=own[rows]).predict(X, own)
    assert_array_equal(model.fit(X, Y, rows, OFFSETS).predict(X, OFFSETS), expected)


@pytest.mark.parametrize("y", [Y, np.where(Y == "a", "a", "b"), np.where(Y == "b", "b", "c")])
@pytest.mark.parametrize("model", [*MODELS, LogisticRegressionCV(refit=False)], ids=repr)
def test_one_class_with_weight_is_always_predicted(model, y):
    model = clone(model).fit(X, y, y == "b")
    assert_array_equal(model.classes_, np.unique(y))
    assert set(model.predict(FAR)) == {"b"}
    if hasattr(model, "predict_proba"):
        assert (model.predict_proba(FAR) == (model.classes_ == "b")).all()


@pytest.mark.parametrize("refit", [True, False])
def test_search_with_a_class_weight_of_zero(refit):
    search = LogisticRegressionCV(Cs=3, class_weight={"b": 0}, scoring="roc_auc_ovr", refit=refit)
    assert np.isfinite(search.fit(X, Y).scores_).all()
    assert set(search.predict(FAR)) == set("acd")


def test_bagging_with_a_rare_class():
    y = X[:, 0] >= np.sort(X[:, 0])[-2]
    bag = BaggingClassifier(LogisticRegression(), 30, random_state=0).fit(X, y)
    assert any(not member.coef_.any() for member in bag.estimators_)
    assert bag.predict_proba(X)[:, 1].mean() < 0.05
    assert roc_auc_score(y, bag.decision_function(X)) > 0.9


@pytest.mark.parametrize(
    "ensemble",
    [
        VotingClassifier([("a", MODELS[0]), ("b", MODELS[1])], voting="soft"),
        AdaBoostClassifier(LogisticRegression(C=100), n_estimators=3),
    ],
    ids=["voting", "boosting"],
)
@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")
def test_ensembles_keep_their_classes_in_step(ensemble):
    ensemble.fit(X, Y, sample_weight=1.0 * (Y != "a"))
    assert set(ensemble.predict(X)) == set("bcd")
