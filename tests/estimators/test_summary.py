"""`summary` against statsmodels and exact arithmetic, and the cases where it must hold back."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastlr
from tests.exact import least_squares
from tests.reference import make_data

both_losses = pytest.mark.parametrize("loss", ["logistic", "squared"])
both_covs = pytest.mark.parametrize("cov", ["model", "robust"])


def unpenalized(loss, **parameters):
    if loss == "squared":
        return fastlr.LinearRegression(**parameters)
    return fastlr.LogisticRegression(C=np.inf, **parameters)


def dense_data(loss, n=200, p=4):
    X, y = make_data(loss, n=n, p=p, density=0.7)
    return X.toarray(), y


def summary_of(loss, X, y, cov="model", **parameters):
    return unpenalized(loss, **parameters).fit(X, y).summary(X, y, cov=cov)


def statsmodels_fit(loss, design, y, offset, cov):
    cov_type = "HC0" if cov == "robust" else "nonrobust"
    if loss == "squared":
        return sm.OLS(y - offset, design).fit(cov_type=cov_type)
    return sm.Logit(y, design, offset=offset).fit(cov_type=cov_type, tol=1e-12, disp=False)


def assert_withheld(summary, reason):
    for figures in summary.std_err, summary.p_value, summary.conf_int, summary.aic:
        assert np.isnan(figures).all()
    assert np.isfinite(summary.coef).all()
    assert reason in summary.notes[0]
    assert reason in " ".join(str(summary).split())


@both_losses
@both_covs
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_statsmodels_on_repeated_rows(loss, cov, form, intercept):
    X, y = dense_data(loss)
    rng = np.random.default_rng(1)
    counts, offset = rng.integers(0, 4, len(y)), rng.normal(size=len(y))
    model = unpenalized(loss, fit_intercept=intercept).fit(form(X), y, counts, offset)
    ours = model.summary(form(X), y, counts, offset, cov, level=0.9)
    rows = np.repeat(np.arange(len(y)), counts)
    design = sm.add_constant(X) if intercept else X
    theirs = statsmodels_fit(loss, design[rows], y[rows], offset[rows], cov)
    assert_allclose(ours.coef, theirs.params, rtol=1e-7)
    assert_allclose(ours.std_err, theirs.bse, rtol=1e-7)
    assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-6)
    assert_allclose(ours.conf_int, theirs.conf_int(0.1), rtol=1e-6)
    assert_allclose([ours.log_likelihood, ours.aic], [theirs.llf, theirs.aic], rtol=1e-10)
    assert (ours.df_resid, ours.notes, ours.collinear) == (theirs.df_resid, [], [])


def test_class_weights_count_as_copies_and_labels_may_be_strings():
    X, y = dense_data("logistic")
    ours = summary_of("logistic", X, np.where(y, "yes", "no"), class_weight={"yes": 3})
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), freq_weights=1 + 2 * y).fit()
    assert_allclose(ours.std_err, theirs.bse, rtol=1e-5)
    assert_allclose(ours.odds_ratio, np.exp(theirs.params), rtol=1e-6)
    assert_allclose(ours.odds_ratio_conf_int, np.exp(theirs.conf_int()), rtol=1e-5)


@both_losses
@both_covs
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_scales_and_origins_do_not_matter(loss, cov, form):
    X, y = dense_data(loss)
    scales, origins = np.array([1e-9, 1e9, 1e3, 1]), np.array([0, 0, 1.7e9, 500])
    ours = summary_of(loss, form(X * scales + origins), y, cov)
    clean = statsmodels_fit(loss, sm.add_constant(X), y, np.zeros(len(y)), cov)
    assert_allclose(ours.std_err[1:] * scales, clean.bse[1:], rtol=1e-7)
    intercept = np.append(1, -origins / scales)
    assert_allclose(ours.std_err[0] ** 2, intercept @ clean.cov_params() @ intercept, rtol=1e-7)


@both_covs
def test_a_polynomial_keeps_its_digits(cov):
    x = np.arange(30)
    X, y = x[:, None] ** np.arange(1, 10), np.random.default_rng(0).integers(-99, 99, 30)
    design = np.vectorize(Fraction)(np.column_stack([x**0, X]).astype(object))
    rows = np.hstack([design.T @ design, design.T])
    for j in range(len(rows)):  # Gauss-Jordan elimination in rational numbers
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    inverse = rows[:, len(rows) :]
    squares = (y - design @ (inverse @ y)) ** 2
    variances = inverse**2 @ (squares if cov == "robust" else np.full(30, squares.sum() / 20))
    assert_allclose(summary_of("squared", X, y, cov).std_err ** 2, variances.astype(float), 1e-7)


@both_losses
@both_covs
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("extra", "collinear"),
    [
        (lambda X: 1e6 * (X[:, 0] - X[:, 1]), ["x0", "x1", "x4"]),
        (lambda X: 1 - X[:, 2], ["intercept", "x2", "x4"]),
        (lambda X: np.full(len(X), 1e9), ["intercept", "x4"]),
        (lambda X: np.zeros(len(X)), ["x4"]),
    ],
)
def test_names_collinear_columns_and_keeps_the_others(loss, cov, form, extra, collinear):
    X, y = dense_data(loss)
    ours = summary_of(loss, form(np.column_stack([X, extra(X)])), y, cov)
    clean = summary_of(loss, X, y, cov)
    assert ours.collinear == collinear
    assert ", ".join(collinear) in ours.notes[0]
    lost = np.isin(ours.names, collinear)
    assert_array_equal(np.isnan(ours.p_value), lost)
    assert_allclose(ours.p_value[~lost], clean.p_value[~lost[:-1]], rtol=1e-6)
    assert ours.aic == pytest.approx(clean.aic)


def test_names_columns_that_only_rounding_tells_apart():
    X, y = dense_data("squared")
    X = np.column_stack([X, X[:, 0] + X[:, 1]]).astype(np.float32)
    assert summary_of("squared", X, y).collinear == ["x0", "x1", "x4"]
    assert summary_of("squared", X.astype(float), y).notes[0].endswith("errors: x0, x1, x4.")


def test_empty_columns_of_a_wide_matrix_need_no_memory():
    X, y = make_data("squared", p=3)
    wide = sp.hstack([sp.csr_array((len(y), 200_000)), X], format="csr")
    ours, clean = summary_of("squared", wide, y), summary_of("squared", X, y)
    assert_allclose(ours.std_err[[0, -3, -2, -1]], clean.std_err)
    assert len(ours.collinear) == 200_000
    assert len(str(ours)) < 2000


def test_refuses_a_covariance_matrix_that_cannot_fit():
    n = 1_000_000
    X, y = sp.eye_array(n, format="csr"), np.zeros(n)
    model = fastlr.LinearRegression()
    model.coef_, model.intercept_ = np.zeros(n), 0.0
    with pytest.raises(MemoryError, match="covariance matrix of 1,000,001 coefficients"):
        model.summary(X, y)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (fastlr.LogisticRegression(), "penalized"),
        (fastlr.LogisticRegressionCV(Cs=2, cv=2), "penalized"),
        (fastlr.SGDClassifier("log_loss"), "penalized"),
        (fastlr.SGDRegressor(penalty=None, tol=0.1), "not at the optimum"),
        (fastlr.LassoCV(alphas=2, cv=2), "penalized"),
        (fastlr.Ridge(1e-9), "penalized"),
        (fastlr.Lasso(0.01), "penalized"),
        (fastlr.LinearRegression(positive=True), "positive=True"),
        (fastlr.LinearRegression(bounds=(-1, 1)), "bounds"),
    ],
    ids=str,
)
def test_withholds_for_models_that_do_not_maximise_the_likelihood(model, reason):
    X, y = make_data()
    summary = model.fit(X, y).summary(X, y)
    assert_withheld(summary, reason)
    assert_array_equal(summary.coef, np.append(model.intercept_, model.coef_))


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        ("logistic", fastlr.LogisticRegression(penalty=None)),
        ("logistic", fastlr.LogisticRegression(penalty_factor=np.zeros(4))),
        ("logistic", fastlr.LogisticRegression(alpha=0)),
        ("squared", fastlr.Ridge(0)),
        ("squared", fastlr.ElasticNet(0)),
    ],
    ids=str,
)
def test_every_spelling_of_no_penalty_gives_p_values(loss, model):
    X, y = dense_data(loss)
    assert_allclose(model.fit(X, y).summary(X, y).p_value, summary_of(loss, X, y).p_value, 1e-6)


@pytest.mark.parametrize("max_iter", [None, 2])
def test_withholds_under_complete_separation(max_iter):
    X, y = dense_data("logistic")
    X[:, 0] = y
    with pytest.warns(ConvergenceWarning):
        assert_withheld(summary_of("logistic", X, y, max_iter=max_iter), "separation, by x0.")


def test_withholds_for_a_separated_fit_that_was_cut_short():
    X, y = dense_data("logistic")
    X[:, 0] = y * (np.arange(len(y)) < 10)
    with pytest.warns(ConvergenceWarning):
        summary = summary_of("logistic", X, y, solver="gd", max_iter=1)
    assert_withheld(summary, "not at the optimum")
    assert summary.separated == ["x0"]


def test_withholds_when_not_converged():
    X, y = dense_data("logistic")
    with pytest.warns(ConvergenceWarning):
        assert_withheld(summary_of("logistic", X, y, solver="gd", max_iter=1), "did not converge")


@both_losses
def test_withholds_for_other_data(loss):
    X, y = dense_data(loss)
    weights, offset = 1 + np.arange(len(y)) % 5, X[:, 0] ** 2
    model = unpenalized(loss).fit(X, y, weights, offset)
    for data in (
        (X, y, weights, 0),
        (X, y, None, offset),
        (X[:99], y[:99], weights[:99], offset[:99]),
    ):
        assert_withheld(model.summary(*data), "not at the optimum")


def test_withholds_without_residual_degrees_of_freedom():
    X, y = dense_data("squared")
    assert_withheld(summary_of("squared", X[:5], y[:5]), "degrees of freedom")
    shares = np.full(len(y), 1 / len(y))
    model = fastlr.LinearRegression().fit(X, y, shares)
    assert_withheld(model.summary(X, y, shares, cov="model"), "sum of the weights")


@pytest.mark.parametrize(("origin", "slope"), [(0, 1), (1.7e9, 1), (0, 0)])
def test_an_exact_fit_has_no_error_and_no_p_values(origin, slope):
    X = np.round(100 * dense_data("squared")[0]) + origin
    summary = summary_of("squared", X, slope * X @ [3, 0, 1, 7] + 5)
    assert summary.std_err[1:].max() < 1e-7
    assert np.isnan(summary.p_value).all()
    assert "fits exactly" in summary.notes[0]


def test_frame_text_and_html():
    X, y = dense_data("logistic")
    X = pd.DataFrame(X, columns=["age", "<script>&", "two\nlines", "long" * 50])
    summary = summary_of("logistic", X, y)
    frame = summary.to_frame()
    assert frame.index.tolist() == ["intercept", *X.columns]
    assert_array_equal(frame[["ci_low", "ci_high"]], summary.conf_int)
    assert_array_equal(frame["odds_ratio"], np.exp(summary.coef))
    lines = str(summary).splitlines()
    assert [line.split()[0] for line in lines[-5:-1]] == [
        "intercept",
        "age",
        "<script>&",
        r"two\nlines",
    ]
    assert float(lines[-4].split()[1]) == pytest.approx(summary.coef[1], rel=1e-3)
    assert max(map(len, lines)) <= 100
    assert "<th>&lt;script&gt;&amp;</th>" in summary._repr_html_()
    assert "<script" not in summary._repr_html_()


def test_a_long_table_shows_its_largest_terms():
    X, y = make_data(p=300)
    model = fastlr.LogisticRegression().fit(X, y).sparsify()
    summary = model.summary(X, y, feature_names=[f"word{j}" for j in range(300)])
    assert summary.log_likelihood == pytest.approx(
        model.predict_log_proba(X)[range(120), y.astype(int)].sum()
    )
    assert len(str(summary).splitlines()) < 60
    assert summary._repr_html_().count("<tr>") == 41
    assert f"\n{summary.names[np.abs(summary.coef).argmax()]} " in str(summary)
    assert len(summary.to_frame()) == 301


def test_bad_input():
    X, y = make_data()
    with pytest.raises(NotFittedError):
        fastlr.Ridge().summary(X, y)
    model = unpenalized("logistic").fit(X, y)
    for change, message in [
        ({"cov": "HC9"}, "cov must be"),
        ({"level": 95}, "level must be"),
        ({"y": y + 1}, "y has the classes"),
        ({"X": X[:, :3]}, "X has 3 features"),
        ({"feature_names": ["a"]}, "1 names for 8 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.summary(**{"X": X, "y": y} | change)
    with pytest.raises(ValueError, match="hinge"):
        fastlr.SGDClassifier().fit(X, y).summary(X, y)
    X, y = make_data("softmax")
    with pytest.raises(ValueError, match="binary classifier"):
        fastlr.LogisticRegression().fit(X, y).summary(X, y)


@pytest.mark.parametrize("degree", [6, 10, 13, 16, 20])
def test_standard_errors_of_a_polynomial_are_right_or_withheld(degree):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (100, 1))
    X, y = x ** np.arange(1, degree + 1), np.sin(2 * x[:, 0]) + rng.normal(size=100) / 20
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = fastlr.LinearRegression().fit(X, y).summary(X, y).std_err
    shown = np.isfinite(found)
    assert shown.all() or degree > 13
    assert_allclose(found[shown], least_squares(X, y)[1][shown], rtol=1e-3)


def test_class_weights_do_not_make_noise_significant():
    rng, significant = np.random.default_rng(0), 0
    for _ in range(100):
        X = rng.normal(size=(2000, 2))
        y = X[:, 0] - 3.5 + rng.logistic(size=2000) > 0
        model = fastlr.LogisticRegression(C=np.inf, class_weight="balanced").fit(X, y)
        significant += model.summary(X, y).p_value[-1] < 0.05
    assert 1 <= significant <= 15


@both_losses
@pytest.mark.parametrize("scale", [1, 1e-170, 1e3])
def test_fractional_weights_get_the_sandwich_at_any_scale(loss, scale):
    X, y = dense_data(loss)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    ours = unpenalized(loss).fit(X, y, scale * weights).summary(X, y, scale * weights)
    A = np.column_stack([np.ones(len(y)), X])
    means = A @ ours.coef if loss == "squared" else 1 / (1 + np.exp(-A @ ours.coef))
    bread = np.linalg.inv(A.T * (weights * (1 if loss == "squared" else means * (1 - means))) @ A)
    meat = A.T * (weights * (y - means)) ** 2 @ A
    assert_allclose(ours.std_err, np.sqrt(np.diag(bread @ meat @ bread)), rtol=1e-6)
    assert "sampling weights" in " ".join(str(ours).split())
