"""PoissonRegressor against scikit-learn's, and on counts that break a plain formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import fastlr
from tests.reference import make_data

LEVELS = np.arange(60) % 3
INDICATORS = np.eye(3)[LEVELS][:, 1:]


def test_passes_every_estimator_check():
    results = check_estimator(fastlr.PoissonRegressor(), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_matches_scikit_learn_in_value_and_score(alpha, fit_intercept):
    X, y = make_data("poisson")
    weights = np.random.default_rng(0).random(len(y))
    options = {"alpha": alpha, "fit_intercept": fit_intercept, "solver": "newton-cholesky"}
    theirs = linear_model.PoissonRegressor(**options, tol=1e-12).fit(X, y, weights)
    ours = fastlr.PoissonRegressor(**theirs.get_params()).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-6)
    assert_allclose(ours.score(X, y, weights), theirs.score(X, y, weights), rtol=1e-6)


def test_an_exposure_equals_rates_weighted_by_it():
    X, y = make_data("poisson")
    exposure = np.random.default_rng(0).lognormal(size=len(y))
    exposure /= exposure.mean()
    model = fastlr.PoissonRegressor(alpha=0.02, l1_ratio=0.5, tol=1e-12)
    rates = model.fit(X, y / exposure, exposure).predict(X)
    model.fit(X, y, offset=np.log(exposure))
    assert_allclose(model.predict(X, offset=np.log(exposure)), rates * exposure, rtol=1e-5)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


@pytest.mark.parametrize("scale", [1e-60, 1, 1e15, 1e90])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_counts_of_any_size_give_each_level_its_mean(noise, scale):
    y = scale * np.array([1, 1e3, 0.02])[LEVELS] * (1 + noise * np.sin(np.arange(60)))
    model = fastlr.PoissonRegressor(alpha=0).fit(INDICATORS, y)
    assert model.converged_
    assert_allclose(model.predict(INDICATORS[:3]), np.bincount(LEVELS, y) / 20, rtol=1e-6)


def test_one_huge_count_among_small_ones():
    X, y = make_data("poisson")
    y[0] = 1e12
    assert fastlr.PoissonRegressor().fit(X, y).converged_


@pytest.mark.parametrize("level", range(3))
def test_a_level_of_zeros_has_no_optimum_unless_it_is_penalised_or_bounded(level):
    y = (1 + np.arange(60) % 4) * (level != LEVELS)
    with pytest.warns(ConvergenceWarning, match="counts that are all zero"):
        model = fastlr.PoissonRegressor(alpha=0).fit(INDICATORS, y)
    assert not model.converged_
    assert_allclose(model.predict(INDICATORS[:3]), np.bincount(LEVELS, y) / 20, atol=1e-2)
    assert fastlr.PoissonRegressor(alpha=1e-6).fit(INDICATORS, y).converged_
    assert fastlr.PoissonRegressor(alpha=0, bounds=(-9, 9)).fit(INDICATORS, y).converged_


def test_all_counts_zero():
    with pytest.warns(ConvergenceWarning, match="every count is zero"):
        model = fastlr.PoissonRegressor().fit(INDICATORS, np.zeros(60))
    assert_allclose(model.predict(INDICATORS), 0, atol=1e-15)
