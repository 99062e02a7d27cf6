"""Sandwiches, kinds of weight, measures of fit and joint tests, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastlr
from tests.estimators.test_summary import both_losses, dense_data, unpenalized

both_forms = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])


def hc3(design, y, means, variances):
    bread = np.linalg.inv(design.T * variances @ design)
    leverages = variances * np.diag(design @ bread @ design.T)
    return bread @ (design.T * ((y - means) / (1 - leverages)) ** 2 @ design) @ bread


@both_forms
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC3", "cluster"])
def test_linear_sandwiches_of_repeated_rows(cov, form):
    X, y = dense_data("squared")
    X[:, 3] += 100
    rng = np.random.default_rng(1)
    counts, groups = rng.integers(0, 4, len(y)), rng.integers(0, 40, len(y))
    counts[groups == 7] = 0
    rows, is_clustered = np.repeat(np.arange(len(y)), counts), cov == "cluster"
    model = fastlr.LinearRegression().fit(form(X), y, counts)
    ours = model.summary(form(X), y, counts, cov=cov, groups=groups if is_clustered else None)
    theirs = sm.OLS(y[rows], sm.add_constant(X)[rows]).fit(
        cov_type=cov,
        cov_kwds={"groups": groups[rows]} if is_clustered else None,
        use_t=is_clustered,
    )
    assert_allclose(ours.cov_params, theirs.cov_params(), rtol=1e-6)
    assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-6)
    assert_allclose(ours.conf_int, theirs.conf_int(), rtol=1e-6)
    joint = theirs.wald_test(np.eye(5)[[2, 4]], scalar=True)
    assert ours.joint_test(["x1", "x3"]).p_value == pytest.approx(joint.pvalue, rel=1e-6)
    assert np.isnan(ours.lr_test.p_value)


@both_forms
def test_logistic_sandwiches(form):
    X, y = dense_data("logistic")
    design, groups = sm.add_constant(X), np.arange(len(y)) % 35
    model = unpenalized("logistic", tol=1e-12).fit(form(X), y)
    theirs = sm.Logit(y, design).fit(cov_type="cluster", cov_kwds={"groups": groups}, disp=False)
    clustered = model.summary(form(X), y, groups=[f"site {g}" for g in groups])
    assert_allclose(clustered.cov_params, theirs.cov_params(), rtol=1e-6)
    assert "Cluster-robust standard errors (35 clusters)" in str(clustered)
    white = sm.Logit(y, design).fit(cov_type="HC0", disp=False).cov_params()
    assert_allclose(model.summary(form(X), y, cov="HC1").cov_params, white * 200 / 195, rtol=1e-6)
    means = theirs.predict()
    expected = hc3(design, y, means, means * (1 - means))
    assert_allclose(model.summary(form(X), y, cov="HC3").cov_params, expected, rtol=1e-6)


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_sandwiches_keep_their_digits_on_nearly_equal_columns(cov):
    X, y = dense_data("squared")
    groups = np.arange(len(y)) % 40 if cov == "cluster" else None
    mixing = np.eye(5)
    mixing[1:3, 2] = 1, 1e-6
    mixed = X @ mixing[1:, 1:]
    clean = fastlr.LinearRegression().fit(X, y).summary(X, y, cov=cov, groups=groups)
    ours = fastlr.LinearRegression().fit(mixed, y).summary(mixed, y, cov=cov, groups=groups)
    inverse = np.linalg.inv(mixing)
    assert_allclose(ours.cov_params, inverse @ clean.cov_params @ inverse.T, rtol=1e-6)


def test_hc3_leaves_out_only_the_term_of_a_single_row():
    X, y = dense_data("squared")
    wider = np.column_stack([X, np.arange(len(y)) == 0])
    ours = fastlr.LinearRegression().fit(wider, y).summary(wider, y, cov="HC3")
    theirs = sm.OLS(y[1:], sm.add_constant(X[1:])).fit(cov_type="HC3")
    assert_allclose(ours.std_err, [*theirs.bse, np.nan], rtol=1e-6)
    assert ours.notes[0].endswith(": x4.")


@pytest.mark.parametrize("cov", ["model", "HC1", "HC3"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_precision_weights_are_weighted_least_squares(cov, intercept, scale):
    X, y = dense_data("squared")
    weights = scale * np.random.default_rng(0).integers(0, 9, len(y))
    model = fastlr.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    ours = model.summary(X, y, weights, cov=cov, weight_type="precision")
    design, kept = sm.add_constant(X) if intercept else X, weights > 0
    theirs = sm.WLS(y[kept], design[kept], weights[kept])
    theirs = theirs.fit(cov_type="nonrobust" if cov == "model" else cov)
    assert_allclose(ours.cov_params, theirs.cov_params(), rtol=1e-6)
    assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-6)
    assert_allclose(
        [ours.log_likelihood, ours.bic, ours.r_squared, ours.adjusted_r_squared, ours.residual_std],
        [theirs.llf, theirs.bic, theirs.rsquared, theirs.rsquared_adj, theirs.scale**0.5],
    )
    assert "with precision weights" in str(ours)


def test_tests_of_a_linear_model():
    X, y = dense_data("squared")
    offset = X[:, 0] ** 2
    ours = fastlr.LinearRegression().fit(X, y, offset=offset).summary(X, y, offset=offset)
    theirs = sm.OLS(y - offset, sm.add_constant(X)).fit()
    null = sm.OLS(y - offset, np.ones(len(y))).fit()
    test = ours.lr_test
    assert_allclose([test.statistic, test.p_value, test.df], theirs.compare_lr_test(null), 1e-6)
    test = ours.wald_test
    assert_allclose([test.statistic, test.p_value], [theirs.fvalue, theirs.f_pvalue], 1e-6)
    assert ours.r_squared == pytest.approx(theirs.rsquared)


@pytest.mark.parametrize("with_offset", [False, True])
def test_deviances_of_a_logistic_model(with_offset):
    X, y = dense_data("logistic")
    offset = X[:, 0] ** 2 if with_offset else None
    ours = unpenalized("logistic").fit(X, y, offset=offset).summary(X, y, offset=offset)
    theirs, null = (
        sm.GLM(y, design, sm.families.Binomial(), offset=offset).fit(tol=1e-13)
        for design in (sm.add_constant(X), np.ones(len(y)))
    )
    assert_allclose(
        [ours.deviance, ours.null_deviance, ours.bic, ours.lr_test.statistic, ours.lr_test.df],
        [theirs.deviance, null.deviance, theirs.bic_llf, 2 * (theirs.llf - null.llf), 4],
    )
    assert ours.r_squared is None


@pytest.mark.parametrize("cov", ["model", "HC0"])
def test_a_poisson_model_has_rate_ratios(cov):
    X, _ = dense_data("squared")
    rng = np.random.default_rng(0)
    offset = rng.normal(size=len(X))
    y = rng.poisson(np.exp(X[:, 0] / 2 + offset))
    model = fastlr.PoissonRegressor(alpha=0, tol=1e-12).fit(X, y, offset=offset)
    ours = model.summary(X, y, offset=offset, cov=cov)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), offset=offset)
    theirs = theirs.fit(tol=1e-13, cov_type="nonrobust" if cov == "model" else cov)
    assert_allclose(ours.rate_ratio_conf_int, np.exp(theirs.conf_int()), rtol=1e-6)
    assert_allclose(
        [ours.log_likelihood, ours.aic, ours.deviance, ours.null_deviance],
        [theirs.llf, theirs.aic, theirs.deviance, theirs.null_deviance],
    )
    assert ours.odds_ratio is None
    assert "rate_ratio" in str(ours)
    assert "PoissonRegressor(alpha=0)" in fastlr.PoissonRegressor().fit(X, y).summary(X, y).notes[0]


@both_losses
def test_whole_survey_weights_are_not_counts(loss):
    X, y = dense_data(loss)
    weights = np.random.default_rng(0).integers(1000, 9000, len(y))
    ours = unpenalized(loss).fit(X, y, weights).summary(X, y, weights, weight_type="sampling")
    family = sm.families.Gaussian() if loss == "squared" else sm.families.Binomial()
    design = sm.add_constant(X)
    fit = sm.GLM(y, design, family, var_weights=weights).fit(tol=1e-13)
    bread = np.linalg.inv(design.T * (weights * family.variance(fit.mu)) @ design)
    meat = design.T * (weights * (y - fit.mu)) ** 2 @ design
    assert_allclose(ours.cov_params, bread @ meat @ bread, rtol=1e-6)
    assert "on 200 observations, with sampling weights" in str(ours)
    assert np.isnan([ours.aic, ours.bic, ours.lr_test.statistic]).all()


def simulate(design, rng, n=300):
    """Return data whose true slope is 1, and the arguments that describe it."""
    x, noise = rng.normal(size=(2, n))
    if design == "cluster":
        groups = np.arange(n) % 50
        x, noise = np.array([x, noise]) / 2 + rng.normal(size=(2, 50))[:, groups]
        return "squared", x, x + noise, None, {"groups": groups}
    if design == "precision":
        weights = rng.integers(1, 30, n)
        return "squared", x, x + noise / weights**0.5, weights, {"weight_type": design}
    if design == "frequency":
        x = rng.integers(-1, 2, n)
        cells, counts = np.unique([x, rng.random(n) < expit(x)], axis=1, return_counts=True)
        return "logistic", *cells, counts, {"weight_type": design}
    x = rng.normal(size=4 * n)
    y = rng.random(4 * n) < expit(x - 2)
    weights = np.where(y, 100, 500)  # Cases are five times as likely to be sampled.
    kept = rng.random(4 * n) < 100 / weights
    return "logistic", x[kept], y[kept], weights[kept], {"weight_type": design}


@pytest.mark.parametrize("design", ["frequency", "sampling", "precision", "cluster"])
def test_intervals_cover_as_they_claim(design):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        loss, x, y, weights, arguments = simulate(design, rng)
        data = x[:, None], y, weights
        low, high = unpenalized(loss).fit(*data).summary(*data, **arguments).conf_int[1]
        covered.append(low < 1 < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.033)  # three standard errors


@both_losses
def test_each_categorical_column_has_a_joint_test(loss):
    X, y = dense_data(loss, p=1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(list("abcd"), 200), "x": X[:, 0]})
    frame["arm"] = rng.choice(["drug", "none", "placebo"], 200)
    ours = unpenalized(loss, tol=1e-12).fit(frame, y).summary(frame, y)
    kind = sm.OLS if loss == "squared" else sm.Logit
    theirs = kind.from_formula("y ~ site + x + arm", frame.assign(y=y)).fit(disp=False)
    expected = theirs.wald_test_terms(scalar=True).table
    assert list(ours.joint_tests) == ["site", "arm"]
    for name, test in ours.joint_tests.items():
        figures = expected.loc[name, ["statistic", "pvalue", "df_constraint"]].astype(float)
        assert_allclose([test.statistic, test.p_value, test.df], figures, rtol=1e-6)
    assert str(ours).splitlines()[-3].split()[:2] == ["arm", "2"]
    assert str(ours).endswith("Reference levels: site=a, arm=drug.")


def test_a_joint_test_needs_enough_clusters():
    X, y = dense_data("squared")
    summary = fastlr.LinearRegression().fit(X, y).summary(X, y, groups=np.arange(len(y)) % 3)
    assert np.isnan(summary.wald_test.p_value)
    assert "only 3 clusters" in summary.notes[0]
    with pytest.raises(ValueError, match="no term named 'age'"):
        summary.joint_test(["x0", "age"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": "cluster"}, "needs groups"),
        ({"cov": "HC1", "groups": range(200)}, "would ignore groups"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"groups": [0] * 200}, "at least 2 clusters"),
        ({"groups": ["a", np.nan] * 100}, "missing labels"),
        ({"groups": np.array([1, 2, 3, np.nan] * 50)}, "missing labels"),
        ({"groups": pd.Series(["a", "b", "c", None] * 50, dtype="string")}, "missing labels"),
        ({"weight_type": "survey"}, "weight_type must be"),
        ({"weight_type": "sampling", "cov": "model"}, "no model-based"),
        ({"trials": 3}, "for a classifier"),
        ({"max_rows": 0}, "max_rows must be"),
    ],
)
def test_bad_input(arguments, message):
    X, y = dense_data("squared")
    with pytest.raises(ValueError, match=message):
        fastlr.LinearRegression().fit(X, y).summary(X, y, **arguments)


def test_says_which_class_the_odds_are_for():
    X, y = dense_data("logistic")
    labels = np.where(y, "case", "control")
    summary = unpenalized("logistic").fit(X, labels).summary(X, labels)
    assert (summary.event, summary.n_events) == ("control", (y == 0).sum())
    for shown in str(summary), summary._repr_html_().replace("&#x27;", "'"):
        assert f"Odds of y = 'control': {(y == 0).sum()} events in 200" in shown


@pytest.mark.parametrize("unit", [1, 1e3, 1e6, 1e14])
def test_a_ratio_shows_the_digits_that_tell_it_from_one(unit):
    X, y = dense_data("logistic", p=1)
    summary = unpenalized("logistic").fit(X * unit, y).summary(X * unit, y)
    cells = str(summary).splitlines()[-1].split()[-3:]
    excesses = [float(cell[1:]) if cell[1] in "+-" else float(cell) - 1 for cell in cells]
    assert_allclose(excesses[0], np.expm1(summary.coef[1]), rtol=0.05)
    assert_allclose(excesses[1:], np.expm1(summary.conf_int[1]), rtol=0.5)
    assert len(set(cells)) == 3


@pytest.mark.parametrize("max_rows", [10, None])
def test_rows_keep_their_order_and_distinct_names(max_rows):
    X, y = dense_data("squared", p=50)
    names = [f"household_income_bracket_{j:02}_adjusted_for_inflation" for j in range(50)]
    model = fastlr.LinearRegression(fit_intercept=False).fit(X, y)
    summary = model.summary(X, y, feature_names=names, max_rows=max_rows)
    shown = [line.split()[0] for line in str(summary).splitlines() if line.startswith("house")]
    expected = np.sort(np.argsort(-np.abs(summary.statistic))[:max_rows])
    assert_array_equal([int("".join(filter(str.isdigit, name))) for name in shown], expected)
