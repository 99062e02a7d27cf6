import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone

import fastlr
from tests.reference import make_data

X, Y = make_data("squared")
TARGETS = np.column_stack([Y, Y**2, X @ np.arange(8) + 1e4])
WEIGHTS = np.arange(len(Y)) % 4
TIGHT = {"tol": 1e-14, "max_iter": 10_000}
PEERS = [
    linear_model.LinearRegression(),
    linear_model.LinearRegression(positive=True),
    linear_model.Ridge(7.0),
    linear_model.Lasso(0.03, **TIGHT),
    linear_model.ElasticNet(0.03, l1_ratio=0.3, positive=True, **TIGHT),
]


@pytest.mark.parametrize("peer", PEERS, ids=repr)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("y", [Y, Y[:, None], TARGETS[:, :2]], ids=["vector", "column", "table"])
def test_matches_scikit_learn_in_value_and_shape(peer, fit_intercept, y):
    peer = clone(peer).set_params(fit_intercept=fit_intercept).fit(X.toarray(), y, WEIGHTS)
    parameters = peer.get_params() | {"tol": 1e-13, "max_iter": None}
    model = getattr(fastlr, type(peer).__name__)(**parameters).fit(X, y, WEIGHTS)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6, strict=True)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-6, strict=True)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-5, strict=True)


def test_longley_to_seven_digits():
    data = sm.datasets.longley.load_pandas()
    expected = sm.OLS(data.endog, sm.add_constant(data.exog)).fit(method="qr").params
    model = fastlr.LinearRegression().fit(data.exog, data.endog)
    assert_allclose([model.intercept_, *model.coef_], expected, rtol=1e-7)
    both = fastlr.LinearRegression().fit(data.exog, np.column_stack([data.endog, -data.endog]))
    assert_allclose([both.intercept_[0], *both.coef_[0]], expected, rtol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        fastlr.LinearRegression(),
        fastlr.LinearRegression(fit_intercept=False),
        fastlr.Ridge(3.0, standardize=True),
        fastlr.Ridge(3.0, penalty_factor=np.arange(11) % 3),
        fastlr.Ridge(3.0, solver="newton-cg", tol=1e-13),
    ],
    ids=repr,
)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_targets_together_equal_targets_alone(model, container):
    dense = X.toarray()
    times = 1.7e9 + 1e5 * np.cos(np.arange(len(Y)))
    awkward = container(np.column_stack([dense, dense[:, 0], 0 * Y, times]))
    targets = np.column_stack([TARGETS, np.full(len(Y), 0.1), 0 * Y])
    offset = np.sin(TARGETS[:, [0, 1, 1]])
    offset = np.column_stack([offset, np.zeros((len(Y), 2))])
    together = clone(model).fit(awkward, targets, WEIGHTS, offset)
    assert together.converged_
    for k in range(targets.shape[1]):
        alone = clone(model).fit(awkward, targets[:, k], WEIGHTS, offset[:, k])
        assert_allclose(together.coef_[k], alone.coef_, atol=1e-5)
        predicted = together.predict(awkward, offset)[:, k]
        assert_allclose(predicted, alone.predict(awkward, offset[:, k]), atol=1e-5)


@pytest.mark.parametrize("alpha", [1e-12, 1e-4, 10])
@pytest.mark.parametrize("noise", [0, 1e-6, 1])
@pytest.mark.parametrize("likeness", [1, 1e-4, 1e-7])
def test_the_error_of_targets_together_is_a_bound(alpha, noise, likeness):
    rng = np.random.default_rng(0)
    twins = np.repeat(rng.normal(size=(60, 3)), 2, axis=1) + likeness * rng.normal(size=(60, 6))
    targets = twins @ rng.normal(size=(6, 4)) + noise * rng.normal(size=(60, 4))
    model = fastlr.Ridge(alpha, fit_intercept=False).fit(twins, targets)
    stacked = np.vstack([twins, np.sqrt(alpha) * np.eye(6)])
    padded = np.vstack([targets, np.zeros((6, 4))])
    best = np.linalg.lstsq(stacked, padded, rcond=0)[0]
    excess = np.square(stacked @ (model.coef_.T - best)).sum(axis=0)
    optimum = np.square(stacked @ best - padded).sum(axis=0)
    assert model.converged_
    rounding = 1e-16 * optimum + 1e-22 * np.square(targets).sum(axis=0)
    assert (excess <= model.error_ * optimum + rounding).all()


@pytest.mark.parametrize("y", [Y[:5], TARGETS[:5]])
@pytest.mark.parametrize("width", [12, 800])
def test_underdetermined_fit_has_least_norm(y, width):
    wide = np.random.default_rng(0).normal(size=(5, width)) * np.linspace(0.2, 5, width)
    expected = np.linalg.pinv(wide - wide.mean(axis=0), rcond=1e-10) @ (y - y.mean(axis=0))
    assert_allclose(fastlr.LinearRegression().fit(wide, y).coef_, expected.T, atol=1e-8)


@pytest.mark.parametrize("scale", [1, 1e12])
@pytest.mark.parametrize("model", [fastlr.LinearRegression(), fastlr.Ridge(3.0)], ids=repr)
def test_wide_targets_together_equal_targets_alone(model, scale):
    wide = np.random.default_rng(0).normal(size=(12, 30)).astype(np.float32) + 2
    wide[:, 0] *= scale
    wide[1] = wide[2]
    together = clone(model).fit(wide, TARGETS[:12], WEIGHTS[:12])
    for k in range(3):
        alone = clone(model).fit(wide, TARGETS[:12, k], WEIGHTS[:12])
        assert_allclose(together.coef_[k], alone.coef_, atol=1e-8)
        assert together.intercept_[k] == pytest.approx(alone.intercept_)


def test_ridge_with_an_alpha_for_each_target():
    alphas = np.array([0.1, 5.0, 50.0])
    expected = linear_model.Ridge(alphas).fit(X.toarray(), TARGETS).coef_
    assert_allclose(fastlr.Ridge(alphas).fit(X, TARGETS).coef_, expected, atol=1e-9)
    with pytest.raises(ValueError, match="y has 3, and alpha has 2"):
        fastlr.Ridge(alphas[:2]).fit(X, TARGETS)


@pytest.mark.parametrize("solver", ["svd", "cholesky", "lsqr", "sparse_cg", "lbfgs"])
def test_scikit_learns_ridge_solvers_mean_auto(solver):
    expected = fastlr.Ridge(positive=True).fit(X, Y).coef_
    assert_allclose(fastlr.Ridge(solver=solver, positive=True).fit(X, Y).coef_, expected)


def test_float32_is_accumulated_in_float64():
    features = np.random.default_rng(0).integers(4990, 5010, (300_000, 3)).astype(np.float32)
    y = features @ np.float32([2, -1, 4]) + 7
    model = fastlr.LinearRegression().fit(features, y)
    assert model.intercept_ == pytest.approx(7, abs=1e-6)
    assert_allclose(model.predict(features), y, rtol=1e-12)


def test_lasso_attributes():
    model = fastlr.Lasso(0.1, warm_start=True).fit(X, Y)
    assert model.sparse_coef_.nnz == np.count_nonzero(model.coef_) < 8
    assert 0 <= model.dual_gap_ <= 1e-6 * Y.var() / 2
    assert model.n_iter_ == len(model.history_)
    expected = model.predict(X)
    assert_allclose(model.sparsify().predict(X), expected, strict=True)
    assert_allclose(model.densify().predict(X), expected, strict=True)
    assert len(model.fit(X, TARGETS).n_iter_) == len(model.history_) == 3


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (fastlr.Ridge(-1), Y, "alpha"),
        (fastlr.Lasso(np.nan), Y, "alpha"),
        (fastlr.Lasso(precompute="yes"), Y, "precompute"),
        (fastlr.Ridge(), Y[1:], "120 rows"),
        (fastlr.Ridge(), TARGETS * [1, np.nan, 1], "y contains NaN"),
        (fastlr.Ridge(tol=-1), TARGETS, "tol"),
        (fastlr.Ridge(), TARGETS[:, :0], "shape"),
    ],
)
def test_bad_input_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
