"""Separation names its columns, and costs the other terms nothing."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import fastlr


def patients(n=400):
    """Return a design with site a as the reference, the outcomes, and each row's site."""
    rng = np.random.default_rng(0)
    sites = rng.choice(list("abcd"), n)
    X = pd.DataFrame({"age": rng.normal(60, 10, n), "dose": rng.normal(size=n)})
    X = X.assign(**{site: (sites == site) * 1.0 for site in "bcd"})
    return X, (rng.random(n) < expit(X["dose"].to_numpy() - 0.5)) * 1, sites


def fit(X, y, named):
    with pytest.warns(ConvergenceWarning, match=f"separation, by the columns {named}:"):
        return fastlr.LogisticRegression(C=np.inf).fit(X, y)


@pytest.mark.parametrize("cov", ["model", "HC0"])
@pytest.mark.parametrize("n", [400, 40_000])
def test_a_rare_level_loses_only_its_own_standard_error(cov, n):
    X, y, _ = patients(n)
    rare = np.isin(np.arange(n), np.flatnonzero(y)[:3])
    ours = fit(X.assign(rare=rare), y, "rare").summary(X.assign(rare=rare), y, cov=cov)
    theirs = sm.Logit(y[~rare], sm.add_constant(X[~rare]))
    theirs = theirs.fit(cov_type="nonrobust" if cov == "model" else cov, disp=False)
    assert_allclose(ours.std_err, [*theirs.bse, np.nan], rtol=1e-6)
    assert_allclose(ours.coef[:-1], theirs.params, rtol=1e-6)
    assert ours.log_likelihood == pytest.approx(theirs.llf, abs=1e-6)
    assert ours.separated == ["rare"]
    assert ours.collinear == []
    [row] = [line.split() for line in str(ours).splitlines() if line.startswith("rare ")]
    assert row[2:] == ["separated", *"-----"]
    assert "predict 3 of the rows" in ours.notes[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_reference_level_without_events_takes_its_contrasts_with_it(dtype):
    X, y, sites = patients()
    X, y = X.astype(dtype), y * (sites != "a")
    ours = fit(X, y, "b, c, d").summary(X, y)
    theirs = sm.Logit(y[sites != "a"], X[sites != "a"].astype(float)).fit(disp=False)
    assert ours.separated == ["intercept", "b", "c", "d"]
    assert_allclose(ours.std_err, [np.nan, *theirs.bse[:2], *[np.nan] * 3], rtol=1e-6)


def test_a_leaked_outcome_is_named():
    X, _, _ = patients()
    y = X["age"] > 65
    summary = fit(X, y, "age").summary(X, y)
    assert np.isnan(summary.std_err).all()
    assert "separation, by age." in summary.notes[0]


def test_columns_without_names_are_numbered_as_the_caller_has_them():
    X, y, _ = patients()
    wide = sp.hstack([sp.csr_array((400, 5000)), X, (y * (np.arange(400) < 9))[:, None]], "csr")
    assert fastlr.solve(wide, y, l2=0).limiting_features == (5005,)
    assert fit(wide, y, "5005").summary(wide, y).separated == ["x5005"]


def test_a_level_of_a_frame_is_named():
    X, y, sites = patients()
    frame, y = X[["dose"]].assign(site=sites), y * (sites != "c")
    assert fit(frame, y, "site=c").summary(frame, y).separated == ["site=c"]


def test_a_level_without_counts_separates_a_poisson_model():
    X, y, sites = patients()
    kept = sites != "c"
    with pytest.warns(ConvergenceWarning, match="separation"):
        ours = fastlr.PoissonRegressor(alpha=0).fit(X, 3 * y * kept).summary(X, 3 * y * kept)
    theirs = sm.Poisson(3 * y[kept], sm.add_constant(X[kept].drop(columns="c"))).fit(disp=False)
    assert ours.separated == ["c"]
    assert_allclose(ours.std_err[ours.names != "c"], theirs.bse, rtol=1e-6)


def test_rare_clicks_keep_their_errors_though_the_fit_stops_early():
    rng = np.random.default_rng(0)
    X, views = np.c_[rng.normal(size=500), np.arange(500) < 5], rng.integers(1, 10**6, 500)
    y = rng.binomial(views, 1e-5) * (X[:, 1] == 0)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = fastlr.LogisticRegression(C=np.inf).fit(X, y, trials=views)
    ours = model.summary(X, y, trials=views)
    theirs = sm.GLM(np.c_[y, views - y][5:], sm.add_constant(X[5:, 0]), sm.families.Binomial())
    assert_allclose(ours.conf_int[:2], theirs.fit(tol=1e-13).conf_int(), rtol=1e-6)
