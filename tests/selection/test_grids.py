"""A grid given as a count holds the best strength, and a caller's own list warns if it may not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score

import fastlr
from fastlr import ElasticNetCV, LassoCV, LogisticRegressionCV
from tests.reference import make_data

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(300, 10))
TARGET = Z.sum(axis=1) + RNG.normal(size=300) / 3
LABELS = Z.sum(axis=1) + RNG.logistic(size=300) > 0


@pytest.mark.parametrize("scale", [1e4, 1e8])
@pytest.mark.parametrize(
    "search",
    [LassoCV(alphas=20), LassoCV(alphas=1), ElasticNetCV(alphas=20, l1_ratio=[0, 0.5])],
    ids=repr,
)
def test_regression_crosses_the_plateau_below_one_large_column(search, scale):
    X = Z * np.r_[scale, np.ones(9)]
    assert search.fit(X, TARGET).score(X, TARGET) > 0.98
    assert (np.diff(search.alphas_) < 0).all()
    assert search.scores_.shape[-1] == search.alphas_.shape[-1] == search.mse_path_.shape[-2]


@pytest.mark.parametrize("ratio", [0, 1])
@pytest.mark.parametrize("steps", [-10, -6, 6, 10])
def test_classifier_scores_as_well_in_any_units(steps, ratio):
    scale = 10 ** (steps * 8 / 9)  # so that the two grids hold the same models
    noisy = np.column_stack([Z, np.random.default_rng(1).normal(size=(300, 60))])
    usual, scaled = (
        LogisticRegressionCV(l1_ratios=[ratio], cv=3).fit(noisy * s, LABELS) for s in (1, scale)
    )
    best = usual.scores_.mean(axis=0).max()
    assert scaled.scores_.mean(axis=0).max() == pytest.approx(best, rel=1e-3)
    assert scaled.Cs_[0] < scaled.C_ < scaled.Cs_[-1]
    assert_allclose(np.diff(np.log10(scaled.Cs_)), 8 / 9)


def test_added_points_have_the_scores_of_plain_fits():
    X = Z * np.r_[1e4, np.ones(9)]
    search = LassoCV(alphas=4, solver="cd", tol=1e-9).fit(X, TARGET)
    assert len(search.alphas_) > 4
    for alpha, found in zip(search.alphas_, search.scores_[:, 0].T, strict=True):
        model, name = fastlr.Lasso(alpha, tol=1e-9), "neg_mean_squared_error"
        assert_allclose(found, cross_val_score(model, X, TARGET, cv=KFold(5), scoring=name), 1e-5)


def test_grid_that_holds_its_best_value_is_not_extended():
    assert len(LogisticRegressionCV().fit(*make_data()).Cs_) == 10
    assert len(LassoCV().fit(*make_data("squared")).alphas_) == 100


@pytest.mark.parametrize("y", [np.ones(300), Z[:, 0], RNG.normal(size=300)])
def test_search_ends_on_a_constant_an_exact_fit_and_noise(y):
    assert len(LassoCV(alphas=10).fit(Z, y).alphas_) < 30


def test_constant_score_extends_nothing():
    assert len(LassoCV().fit(0 * Z, TARGET).alphas_) == 100


@pytest.mark.parametrize("ratio", [0, 1])
def test_search_ends_on_separable_classes(ratio):
    X, y = np.repeat([[1, 3], [2, 1], [3, 3], [4, 1]], 4, axis=0), np.repeat([1, 2, 1, 2], 4)
    search = LogisticRegressionCV(l1_ratios=[ratio], cv=2).fit(X, y)
    assert search.converged_
    assert search.C_ > 1e4


def test_search_that_runs_out_of_extensions_warns():
    with pytest.warns(UserWarning, match="at the edge"):
        LassoCV(alphas=2, eps=0.999).fit(Z, TARGET)


@pytest.mark.parametrize("Cs", [[1e-3, 1e-5, 1e-4], [1e-4, 1e-3]])
def test_own_list_is_kept_with_a_warning_at_its_edge(Cs):
    with pytest.warns(UserWarning, match="best C, 0.001, is at the edge") as caught:
        search = LogisticRegressionCV(Cs=Cs).fit(Z, LABELS)
    assert_array_equal(search.Cs_, Cs)
    assert caught[0].filename == __file__


def test_own_list_warns_at_its_strong_edge():
    y = np.random.default_rng(2).normal(size=20)
    with pytest.warns(UserWarning, match="best alpha, 0.01, is at the edge"):
        LassoCV(alphas=[1e-2, 1e-3, 1e-4]).fit(Z[:20], y)


@pytest.mark.parametrize("alphas", [[1.0], [10, 1, 0], [1e3, 1e4]])
def test_no_warning_where_nothing_lies_beyond(alphas):
    assert len(LassoCV(alphas=alphas).fit(Z, TARGET).alphas_) == len(alphas)
