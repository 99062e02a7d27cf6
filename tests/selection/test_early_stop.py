"""A search that stops early chooses as the whole grid does, for classes, targets and labels."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import KFold

from fastlr import ElasticNetCV, LassoCV, LogisticRegression, LogisticRegressionCV
from fastlr.estimators import search

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 60))
TARGET = X[:, :3].sum(axis=1) + 2 * RNG.normal(size=400)
TAGS = (2 * X[:, :4] + RNG.logistic(size=(400, 4)) > 1).astype(int)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LassoCV(), TARGET),
        (ElasticNetCV(l1_ratio=[0.5, 0.8, 0.9, 1], alphas=30), TARGET),  # too many paths to keep
        (LogisticRegressionCV(l1_ratios=[0, 1]), TARGET > 0),
        (LogisticRegressionCV(l1_ratios=[1], scoring="roc_auc", rule="1se"), TARGET > 0),
        (LogisticRegressionCV(l1_ratios=[1], cv=3), TAGS),
    ],
)
def test_it_is_the_head_of_the_whole_search(monkeypatch, model, y):
    short = dict(vars(model.fit(X, y)))
    monkeypatch.setattr(search, "LEAST_TO_STOP", np.inf)
    whole, count = model.fit(X, y), short["scores_"].shape[-1]
    assert count < whole.scores_.shape[-1]
    for name in ("alpha_", "alpha_min_", "alpha_1se_", "l1_ratio_"):
        assert short[name] == getattr(whole, name)
    shared = slice(count - 1)  # The last strength may be a short step past the grid's.
    assert_array_equal(short["alphas_"][..., shared], whole.alphas_[..., shared])
    assert_allclose(short["scores_"][..., shared], whole.scores_[..., shared], rtol=1e-3)


def test_a_list_and_stored_paths_are_computed_in_full():
    for options in {"Cs": np.logspace(-4, 4, 10)}, {"store_paths": True}, {"refit": False}:
        assert len(LogisticRegressionCV(**options).fit(X, TARGET > 0).Cs_) == 10


def test_it_goes_on_while_columns_of_a_small_scale_are_not_in_play():
    """The large columns are noise but for one, so the score turns once before its best."""
    scaled = X * np.r_[1, 1e-3, 1e-3, np.ones(57)]
    model = LassoCV(alphas=40, eps=1e-5).fit(scaled, TARGET)
    assert model.coef_[1:3].min() > 500


def test_one_fit_gives_both_choices_and_the_features_in_use():
    best, simple = (LassoCV(rule=rule).fit(X, TARGET) for rule in ("min", "1se"))
    assert best.alpha_ == simple.alpha_min_ < best.alpha_1se_ == simple.alpha_
    model = LogisticRegressionCV(l1_ratios=[1], Cs=4, store_paths=True).fit(
        X, X[:, :3].argmax(1) * TAGS[:, 3]
    )
    assert_array_equal(model.n_nonzero_, model.coefs_paths_[..., :-1].any(axis=3).sum(axis=3))


@pytest.mark.filterwarnings("ignore:The best .* edge of the grid", "ignore:Only one class")
@pytest.mark.parametrize("scoring", [None, "f1_micro"])
def test_label_folds_equal_fits_that_never_saw_the_held_out_rows(scoring):
    tags = np.column_stack([TAGS, np.zeros(400, int), np.arange(400) == 0])
    weights, offset = 1 + np.arange(400) % 3, np.random.default_rng(1).normal(size=tags.shape) / 3
    options = {"class_weight": "balanced", "tol": 1e-10, "sparse_coef": True}
    model = LogisticRegressionCV(Cs=[1, 0.02], l1_ratios=[1], cv=2, scoring=scoring, **options)
    model.fit(X, sp.csr_array(tags), weights, offset)
    for f, (train, test) in enumerate(KFold(2).split(X)):
        for k, C in enumerate(model.Cs_):
            plain = LogisticRegression(C=C, l1_ratio=1, **options)
            plain.fit(X[train], tags[train], weights[train], offset[train])
            proba, given = plain.predict_proba(X[test], offset[test]), weights[test]
            if scoring:
                expected = f1_score(tags[test], proba > 0.5, average="micro", sample_weight=given)
            else:
                expected = -np.mean(
                    [
                        log_loss(tags[test, c], proba[:, c], labels=[0, 1], sample_weight=given)
                        for c in np.flatnonzero(tags[train].any(axis=0))
                    ]
                )
            assert model.scores_[f, 0, k] == pytest.approx(expected, rel=1e-3)
    final = LogisticRegression(C=model.C_, l1_ratio=1, **options).fit(X, tags, weights, offset)
    assert_allclose(model.coef_.toarray(), final.coef_.toarray(), atol=1e-3)
    assert model.score(X, tags, offset=offset) > 0.1


def test_labels_without_a_refit_are_near_those_with_one():
    averaged, refitted = (LogisticRegressionCV(refit=flag).fit(X, TAGS) for flag in (False, True))
    assert_allclose(averaged.predict_proba(X), refitted.predict_proba(X), atol=0.1)
