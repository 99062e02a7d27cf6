import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from fastlr import LogisticRegression, prepare
from tests.reference import Reference, make_data

X, Y = make_data()
X4, Y4 = make_data("softmax", n=200, n_classes=4)
SCHEMES = ["multinomial", "ovr", "ovo"]
PEER = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)


def assert_same_model(ours, theirs):
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6, strict=True)


@pytest.mark.parametrize(("data", "loss"), [((X, Y), "logistic"), ((X4, Y4), "softmax")])
@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({"C": 0.5}, {"l2": 2}),
        ({"C": 0.5, "l1_ratio": 0.25}, {"l1": 0.5, "l2": 1.5}),
        ({"penalty": "elasticnet", "l1_ratio": 0.25}, {"l1": 0.25, "l2": 0.75}),
        ({"penalty": "l1"}, {"l1": 1, "l2": 0}),
        ({"penalty": "l2", "l1_ratio": None, "dual": True}, {}),
        ({"penalty": None}, {"l2": 0}),
        ({"C": np.inf, "l1_ratio": 1}, {"l2": 0}),
        ({"fit_intercept": False}, {"intercept": False}),
        ({"penalty_factor": np.arange(8)}, {"l2": np.arange(8)}),
        ({"positive": True}, {"positive": True}),
    ],
)
def test_parameters_state_the_objective(data, loss, parameters, problem):
    model = LogisticRegression(**parameters).fit(*data)
    assert model.converged_
    assert model.error_ == model.history_[-1] <= 1e-6
    assert abs(Reference(*data, loss, **problem).error(model.coef_, model.intercept_)) <= 1e-6


def test_standardize_equals_scaling_first():
    scales = X.toarray().std(axis=0)
    scaled = LogisticRegression().fit(X.toarray() / scales, Y)
    assert_allclose(LogisticRegression(standardize=True).fit(X, Y).coef_, scaled.coef_ / scales)


def test_unpenalised_fit_matches_statsmodels():
    data = sm.datasets.spector.load_pandas()
    expected = sm.Logit(data.endog, sm.add_constant(data.exog)).fit(disp=0).params
    model = LogisticRegression(C=np.inf).fit(data.exog, data.endog)
    assert_allclose([*model.intercept_, *model.coef_[0]], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 1: 0.5}])
@pytest.mark.parametrize("data", [(X, Y), (X4, Y4)])
def test_matches_scikit_learn(data, class_weight):
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, class_weight=class_weight)
    model = LogisticRegression(class_weight=class_weight).fit(*data)
    assert_same_model(model, peer.fit(*data))
    assert_allclose(model.predict_log_proba(data[0]), peer.predict_log_proba(data[0]), atol=1e-6)
    assert model.n_iter_.shape == peer.n_iter_.shape


def test_one_against_the_rest():
    model, peer = LogisticRegression(multi_class="ovr").fit(X4, Y4), OneVsRestClassifier(PEER)
    assert_allclose(model.predict_proba(X4), peer.fit(X4, Y4).predict_proba(X4), atol=1e-7)


@pytest.mark.parametrize("n_empty", [0, 5000])
def test_pairs_vote_and_break_ties_by_summed_scores(n_empty):
    padded = sp.hstack([sp.csr_array((200, n_empty)), X4], format="csr")
    model = LogisticRegression(multi_class="ovo").fit(padded, Y4)
    peer = OneVsOneClassifier(PEER).fit(X4, Y4)
    assert model.coef_.shape == (6, 8 + n_empty)
    assert_allclose(model.decision_function(padded), peer.decision_function(X4), atol=1e-7)
    assert_array_equal(model.predict(padded), peer.predict(X4))
    assert not hasattr(model, "predict_proba")


def test_pairs_of_one_hot_rows_keep_their_own_columns():
    # Each class has columns to itself, so every pair leaves out more than the whole matrix does.
    y = np.arange(120) % 6
    columns = 50 * (20 * y + np.random.default_rng(0).integers(20, size=120))
    X = sp.csr_array((np.ones(120), (np.arange(120), columns)), shape=(120, 6000))
    model = LogisticRegression(multi_class="ovo", tol=1e-12).fit(X, y)
    for coef, pair in zip(model.coef_, np.transpose(np.triu_indices(6, 1)), strict=True):
        rows = np.isin(y, pair)
        alone = LogisticRegression(tol=1e-12).fit(X[rows], y[rows])
        assert_allclose(coef, alone.coef_[0], atol=1e-5)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.coo_matrix, pd.DataFrame])
def test_multilabel(container):
    table = np.column_stack([Y4 < 2, Y4 % 2 == 0, Y4 == 3])
    model = LogisticRegression().fit(X4, container(table))
    peer = OneVsRestClassifier(PEER).fit(X4, table)
    assert_allclose(model.predict_proba(X4), peer.predict_proba(X4), atol=1e-7)
    assert_array_equal(model.predict(X4), peer.predict(X4))


def test_label_that_never_occurs_is_never_predicted():
    with pytest.warns(ConvergenceWarning, match=r"one class.*rows 1 of coef_"):
        model = LogisticRegression(class_weight="balanced").fit(X, np.column_stack([Y, 0 * Y]))
    assert model.predict_proba(X)[:, 1].max() < 1e-15


@pytest.mark.parametrize(
    "names",
    [
        np.array([-1, 1]),
        np.array([False, True]),
        np.array(["no", "yes"]),
        np.array([-128, 0, 127], np.int8),
        np.array([-3.0, 0.0, 7.0]),
        np.array([5, 2**40, 2**63 + 1], np.uint64),
        np.array(["a", "b", "c"]),
        np.array(["a", "b", "c"], object),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.Series, pd.Categorical])
def test_labels_of_any_kind(names, container):
    if names.dtype == np.uint64 and container is np.ndarray.tolist:
        names = names // 2  # NumPy reads a list of such integers as floats
    for codes in (Y4.astype(int) % len(names), (Y4.astype(int) + 1) % len(names)):
        model = LogisticRegression().fit(X4, container(names[codes]))
        assert_array_equal(model.classes_, names)
        assert_array_equal(
            model.predict(X4), names[LogisticRegression().fit(X4, codes).predict(X4)]
        )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, np.nan, 1], "NaN"),
        ([0, 0, np.inf, 0], "infinity"),
        (["a", "b", np.nan, "a"], "missing"),
        (["a", None, None, "a"], "missing"),
        (pd.array(["a", "b", None, "a"]), "missing"),
        (pd.Series(["a", "b", None, "a"]), "missing"),
        (pd.Series([1, 2, None, 1], dtype="category"), "NaN"),
        (pl.Series(["a", "b", None, "a"]), "missing"),
        (np.ma.masked_equal([0, 1, 2, 1], 2), "masked"),
        ([0.5, 1, 0.5, 1], "continuous"),
        ([1, 1, 1, 1], "only one class: 1"),
        ([0, 1, 0], r"shape \(4,\)"),
        (2 * np.eye(4), "only 0 and 1"),
        (np.nan * np.eye(4), "multi-label y contains NaN"),
        (np.array(["2020", "NaT", "2021", "2020"], "datetime64[Y]"), "missing"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(np.eye(4), y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 0}, "C must"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "l1_ratio"),
        ({"penalty": "l0"}, "penalty"),
        ({"multi_class": "all"}, "multi_class"),
        ({"solver": "simplex"}, "solver"),
        ({"solver": "liblinear"}, "multi_class='ovr'"),
        ({"solver": "lbfgs", "l1_ratio": 1, "multi_class": "ovr"}, "cannot take an L1"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": {"0": 2}}, "not in class_weight"),
        ({"class_weight": "even"}, "class_weight"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**parameters).fit(X4, Y4)


@pytest.mark.parametrize(
    "parameters", [{"penalty": None, "C": 2}, {"penalty": "l2", "l1_ratio": 1}]
)
def test_overruled_parameter_warns(parameters):
    with pytest.warns(UserWarning, match="overrules"):
        LogisticRegression(**parameters).fit(X, Y)


@pytest.mark.parametrize(("alpha", "C"), [(4, 0.25), (0, np.inf)])
def test_alpha_is_the_inverse_of_c(alpha, C):
    expected = LogisticRegression(C=C).fit(X, Y)
    assert_same_model(LogisticRegression(alpha=alpha).fit(X, Y), expected)
    assert_same_model(LogisticRegression(alpha=alpha, C="deprecated").fit(X, Y), expected)
    with pytest.raises(ValueError, match="either alpha or C"):
        LogisticRegression(alpha=alpha, C=C).fit(X, Y)


def test_liblinear_leaves_the_intercept_unpenalised():
    rare = np.arange(len(Y)) % 20 == 0
    model = LogisticRegression(C=0.01, solver="liblinear").fit(X, rare)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(rare.mean())


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 2, 2: 0}])
def test_weights_are_copies(scheme, class_weight):
    weights = np.arange(len(Y4)) % 3
    rows = np.repeat(np.arange(len(Y4)), weights)
    models = [LogisticRegression(multi_class=scheme, class_weight=class_weight) for _ in range(2)]
    assert_same_model(models[0].fit(X4, Y4, weights), models[1].fit(X4[rows], Y4[rows]))


def test_y_of_one_class_is_refused():
    with pytest.raises(ValueError, match="only one class"):
        LogisticRegression().fit(X, 0 * Y)


@pytest.mark.parametrize("scheme", ["binary", *SCHEMES])
def test_linear_offset_only_moves_unpenalised_coefficients(scheme):
    y, scheme = (Y4 > 1, "ovr") if scheme == "binary" else (Y4, scheme)
    offset = np.squeeze(X4 @ np.random.default_rng(0).normal(size=(8, 4 if y is Y4 else 1)))
    plain = LogisticRegression(C=np.inf, multi_class=scheme).fit(X4, y)
    moved = LogisticRegression(C=np.inf, multi_class=scheme).fit(X4, y, offset=offset)
    assert not np.allclose(moved.coef_, plain.coef_)
    assert_array_equal(moved.predict(X4, offset=offset), plain.predict(X4))
    method = "decision_function" if scheme == "ovo" else "predict_proba"
    assert_allclose(getattr(moved, method)(X4, offset), getattr(plain, method)(X4), atol=1e-6)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_warm_start_resumes_and_survives_other_shapes(scheme):
    model = LogisticRegression(multi_class=scheme, warm_start=True)
    cold = model.fit(X4, Y4).n_iter_
    assert (model.sparsify().fit(X4, Y4).n_iter_ < cold).all()
    for data in [(X4, Y4 % 3), (X4[:, :5], Y4 % 3), (X, Y)]:
        assert_same_model(model.fit(*data), LogisticRegression(multi_class=scheme).fit(*data))


def test_running_out_of_iterations_says_how_far_off():
    with pytest.warns(ConvergenceWarning, match=r"relative \d.*Raise max_iter") as caught:
        model = LogisticRegression(solver="gd", max_iter=2).fit(X, Y)
    assert caught[0].filename == __file__
    assert not model.converged_
    assert model.error_ >= Reference(X, Y).error(model.coef_, model.intercept_) > 1e-6


@pytest.mark.parametrize("quasi", [False, True])
def test_separation_is_named(quasi):
    giveaway = Y * (np.arange(len(Y)) < 20) if quasi else Y
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit(np.column_stack([X.toarray(), giveaway]), Y)
    assert not model.converged_


def test_failed_fit_changes_nothing_and_a_refit_forgets_names():
    frame = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
    model = LogisticRegression().fit(frame, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="offset"):
        model.fit(X4[:, :3], Y4, offset=[1.0])
    assert pickle.dumps(model) == before
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_fit_takes_a_prepared_matrix():
    assert_same_model(LogisticRegression().fit(prepare(X), Y), LogisticRegression().fit(X, Y))
