"""Successes out of trials, against statsmodels and against a row for each trial."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_score

import fastlr


def clicks():
    rng = np.random.default_rng(0)
    X, views = rng.normal(size=(90, 3)), rng.integers(0, 12, 90)
    return X, rng.binomial(views, expit(X @ [1, -0.5, 0] - 1)), views


def one_row_each(successes, trials):
    rows = np.repeat(np.arange(len(trials)), trials)
    pairs = zip(successes, trials, strict=True)
    return rows, np.concatenate([np.arange(n) < k for k, n in pairs]).astype(int)


@pytest.mark.parametrize("cov", ["model", "HC0"])
def test_summary_has_the_binomial_likelihood(cov):
    X, y, views = clicks()
    model = fastlr.LogisticRegression(C=np.inf, tol=1e-12).fit(X, y, trials=views)
    ours, seen = model.summary(X, y, trials=views, cov=cov), views > 0
    counts = np.column_stack([y, views - y])[seen]
    theirs = sm.GLM(counts, sm.add_constant(X[seen]), sm.families.Binomial())
    theirs = theirs.fit(tol=1e-13, cov_type="nonrobust" if cov == "model" else cov)
    assert_allclose(ours.coef, theirs.params, rtol=1e-6)
    assert_allclose(ours.cov_params, theirs.cov_params(), rtol=1e-6)
    assert_allclose(
        [ours.log_likelihood, ours.aic, ours.bic, ours.deviance, ours.null_deviance, ours.df_resid],
        [
            theirs.llf,
            theirs.aic,
            theirs.bic_llf,
            theirs.deviance,
            theirs.null_deviance,
            seen.sum() - 4,
        ],
    )
    assert f"Odds of success: {y.sum()} events in {views.sum()} trials" in str(ours)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}])
def test_a_fit_is_that_of_a_row_for_each_trial(class_weight):
    X, y, views = clicks()
    (rows, labels), weights = one_row_each(y, views), 1 + np.arange(90) % 3
    settings = {"C": 0.1, "class_weight": class_weight, "standardize": True, "tol": 1e-12}
    ours = fastlr.LogisticRegression(**settings).fit(X, y, weights, trials=views)
    long = fastlr.LogisticRegression(**settings).fit(X[rows], labels, weights[rows])
    assert_allclose(ours.predict_proba(X), long.predict_proba(X), rtol=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("scoring", [None, "roc_auc"])
@pytest.mark.filterwarnings("ignore:The best C")
def test_a_search_is_that_of_a_row_for_each_trial(class_weight, scoring):
    X, y, views = clicks()
    (rows, labels), folds = one_row_each(y, views), np.arange(90) % 3
    settings = {
        "Cs": [1e-3, 0.5, 1e3],
        "class_weight": class_weight,
        "scoring": scoring,
        "tol": 1e-12,
    }
    ours = fastlr.LogisticRegressionCV(cv=PredefinedSplit(folds), **settings)
    long = fastlr.LogisticRegressionCV(cv=PredefinedSplit(folds[rows]), **settings)
    ours.fit(X, y, trials=views)
    long.fit(X[rows], labels)
    assert_allclose(ours.scores_, long.scores_, rtol=1e-5)
    assert_allclose(ours.coef_, long.coef_, rtol=1e-5)


@pytest.mark.parametrize("kind", [fastlr.LogisticRegression, fastlr.LogisticRegressionCV])
def test_bad_counts_are_named(kind):
    X, y, views = clicks()
    for successes, trials, message in [
        (y + 20, views, "Row 0 has"),
        (y / np.maximum(views, 1), views, "counts the successes"),
        (y, views + 0.5, "whole numbers"),
        (y, views[1:], "trials has shape"),
        (y, -views, "must not be negative"),
        (0 * y, 0, "zero trials"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind().fit(X, successes, trials=trials)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sp.coo_array, np.ndarray.tolist])
@pytest.mark.parametrize(
    "model",
    [fastlr.LogisticRegression(), fastlr.LogisticRegressionCV(Cs=[1.0], scoring="roc_auc")],
    ids=["accuracy", "auc"],
)
def test_a_score_is_that_of_a_row_for_each_trial(model, container):
    X, y, views = clicks()
    (rows, labels), weights, offset = one_row_each(y, views), 1 + np.arange(90) % 3, X[:, 2]
    model.fit(X, y, offset=offset, trials=views)
    scores = model.decision_function(X[rows], offset[rows])
    expected = np.average((scores > 0) == labels, weights=weights[rows])
    if hasattr(model, "scoring"):
        expected = roc_auc_score(labels, scores, sample_weight=weights[rows])
    assert_allclose(model.score(container(X), y, weights, offset, trials=views), expected)
    assert_allclose(model.score(X[rows], labels, weights[rows], offset[rows], trials=1), expected)
    with pytest.raises(ValueError, match="fitted with trials"):
        model.score(X, y, offset=offset)


def test_scikit_learn_routes_trials_to_the_score_or_is_refused():
    X, y, views = clicks()
    (rows, labels), folds = one_row_each(y, views), np.arange(90) % 3
    model = fastlr.LogisticRegression()
    options = {"cv": PredefinedSplit(folds), "params": {"trials": views}, "error_score": "raise"}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(model, X, y, **options)
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, X, y, **options)
    long = cross_val_score(model, X[rows], labels, cv=PredefinedSplit(folds[rows]))
    assert_allclose(scores, long)
