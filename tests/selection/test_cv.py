import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, cross_val_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import fastlr
from fastlr import ElasticNetCV, LassoCV, LogisticRegressionCV
from fastlr.runtime import threads
from fastlr.validation.options import Options
from tests.reference import make_data

RNG = np.random.default_rng(0)
WEIGHTS, OFFSETS = RNG.integers(0, 4, 120).astype(float), RNG.normal(size=(120, 3)) / 2
SPLITS = list(KFold(3, shuffle=True, random_state=0).split(WEIGHTS))
CS = [0.3, 0.02, 5.0]

# Short lists keep these tests quick. test_grids.py tests the warning.
pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")


@pytest.mark.parametrize(
    "model",
    [LogisticRegressionCV(Cs=2, cv=2), LassoCV(alphas=3, cv=2), ElasticNetCV(alphas=3, cv=2)],
    ids=repr,
)
def test_passes_every_estimator_check(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize("scoring", [None, "neg_brier_score", "accuracy"])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_classifier_folds_equal_fits_that_never_saw_the_held_out_rows(loss, scoring):
    X, y = make_data(loss)
    offset = OFFSETS if loss == "softmax" else OFFSETS[:, 0]
    options = {"standardize": True, "class_weight": "balanced", "tol": 1e-12}
    search = LogisticRegressionCV(Cs=CS, l1_ratios=[0, 0.7], cv=SPLITS, scoring=scoring, **options)
    search.set_params(store_paths=True).fit(X, y, WEIGHTS, offset)
    for f, r, k in np.ndindex(search.scores_.shape):
        train, test = SPLITS[f]
        model = fastlr.LogisticRegression(C=CS[k], l1_ratio=search.l1_ratios[r], **options)
        model.fit(X[train], y[train], WEIGHTS[train], offset[train])
        found = search.coefs_paths_[f, r, k]
        assert_allclose(found, np.column_stack([model.coef_, model.intercept_]), atol=1e-6)
        proba = model.predict_proba(X[test], offset[test])
        if scoring == "accuracy":
            expected = np.average(proba.argmax(axis=1) == y[test], weights=WEIGHTS[test])
        else:
            measure = metrics.brier_score_loss if scoring else metrics.log_loss
            proba = proba[:, 1] if loss == "logistic" else proba
            expected = -measure(y[test], proba, sample_weight=WEIGHTS[test])
        assert search.scores_[f, r, k] == pytest.approx(expected, abs=1e-6)
    assert search.scores_.mean(axis=0).max() == pytest.approx(
        search.scores_[:, search.l1_ratios.index(search.l1_ratio_), CS.index(search.C_)].mean()
    )
    final = fastlr.LogisticRegression(C=search.C_, l1_ratio=search.l1_ratio_, **options)
    assert_allclose(search.coef_, final.fit(X, y, WEIGHTS, offset).coef_, atol=1e-6)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_regression_folds_equal_fits_that_never_saw_the_held_out_rows(scoring):
    X, y = make_data("squared")
    offset, options = OFFSETS[:, 0], {"standardize": True, "positive": True}
    search = ElasticNetCV(alphas=[1, 0.1, 0.01, 0.001], cv=SPLITS, scoring=scoring, **options)
    search.fit(X, y, WEIGHTS, offset)
    for f, k in np.ndindex(3, 4):
        train, test = SPLITS[f]
        model = fastlr.ElasticNet(search.alphas_[k], **options)
        model.fit(X[train], y[train], WEIGHTS[train], offset[train])
        pair = y[test], model.predict(X[test], offset[test])
        mse = metrics.mean_squared_error(*pair, sample_weight=WEIGHTS[test])
        r2 = metrics.r2_score(*pair, sample_weight=WEIGHTS[test])
        assert search.mse_path_[k, f] == pytest.approx(mse)
        assert search.scores_[f, 0, k] == pytest.approx(r2 if scoring else -mse)


@pytest.mark.parametrize(
    ("name", "options"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.2, 0.9]})]
)
def test_regression_agrees_with_scikit_learn(name, options):
    X, y = make_data("squared")
    ours = getattr(fastlr, name)(alphas=10, **options).fit(X, y, WEIGHTS)
    count = "n_alphas" if linear_model.LassoCV().alphas is None else "alphas"
    theirs = getattr(linear_model, name)(tol=1e-12, **{count: 10}, **options)
    theirs.fit(X.toarray(), y, WEIGHTS)
    for attribute in ("alphas_", "alpha_", "mse_path_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), 1e-6, strict=True)


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_classifier_agrees_with_scikit_learn(loss, refit):
    X, y = make_data(loss)
    options = {"Cs": 5, "l1_ratios": [0.0], "scoring": "neg_log_loss", "refit": refit}
    options |= {"use_legacy_attributes": False, "solver": "newton-cholesky", "tol": 1e-10}
    ours = LogisticRegressionCV(**options, store_paths=True).fit(X, y, WEIGHTS + 1)
    theirs = linear_model.LogisticRegressionCV(**options).fit(X, y, WEIGHTS + 1)
    for name in ("Cs_", "C_", "l1_ratio_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("name", ["LogisticRegressionCV", "LassoCV", "ElasticNetCV"])
def test_takes_the_parameters_of_scikit_learns_class(name):
    model = getattr(fastlr, name)(**getattr(linear_model, name)().get_params())
    assert model.fit(*make_data()).converged_


def test_one_standard_error_rule():
    X, y = make_data("squared")
    best, simple = (LassoCV(alphas=30, rule=rule).fit(X, y) for rule in ("min", "1se"))
    means = best.mse_path_.mean(axis=1)
    limit = means.min() + best.mse_path_[means.argmin()].std(ddof=1) / np.sqrt(5)
    assert simple.alpha_ == best.alphas_[means <= limit].max() > best.alpha_


def test_alphas_are_the_inverse_of_Cs():
    by_alpha = LogisticRegressionCV(alphas=[4, 0]).fit(*make_data())
    assert_array_equal(
        by_alpha.scores_, LogisticRegressionCV(Cs=[0.25, np.inf]).fit(*make_data()).scores_
    )
    assert by_alpha.alpha_ == 1 / by_alpha.C_
    with pytest.raises(ValueError, match="not both"):
        LogisticRegressionCV(alphas=3, Cs=4).fit(*make_data())


@pytest.mark.parametrize("model", [LogisticRegressionCV(Cs=2), LassoCV(alphas=3)], ids=repr)
def test_summary_and_export(model):
    X, y = make_data()
    assert_array_equal(model.fit(X, y).summary(X, y).coef[1:], model.coef_.ravel())
    assert_allclose(fastlr.to_sklearn(model).predict(X), model.predict(X))


def test_tie_goes_to_the_stronger_penalty():
    model = LogisticRegressionCV(Cs=[1, 0.1, 10], scoring=lambda model, X, y: 1.0)
    assert model.fit(*make_data()).C_ == 0.1


@pytest.mark.parametrize(
    ("kind", "splitter"),
    [(LassoCV, GroupKFold(3)), (LogisticRegressionCV, StratifiedGroupKFold(3))],
)
def test_groups_stay_together(kind, splitter):
    X, y = make_data()
    groups, grid = np.arange(120) % 7, {"alphas" if kind is LassoCV else "Cs": 3}
    expected = kind(cv=list(splitter.split(X, y, groups)), **grid).fit(X, y).scores_
    for folds in (splitter, 3):
        assert_array_equal(kind(cv=folds, **grid).fit(X, y, groups=groups).scores_, expected)


def test_rows_drawn_twice_count_twice():
    X, y = make_data("squared")
    train, test = np.arange(100) % 60, np.arange(60, 120)
    search = LassoCV(alphas=[0.05], cv=[(train, test)]).fit(X, y)
    model = fastlr.Lasso(0.05).fit(X[train], y[train])
    assert search.mse_path_ == pytest.approx(np.mean((model.predict(X[test]) - y[test]) ** 2))


@pytest.mark.parametrize("scoring", [None, "accuracy", "top_k_accuracy"])
def test_fold_that_lacks_a_class(scoring):
    X, y = make_data("softmax")
    y = np.where(np.isin(np.arange(120), SPLITS[0][1][:2]), 0, y + 1)
    search = LogisticRegressionCV(Cs=CS, cv=SPLITS, scoring=scoring, store_paths=True).fit(X, y)
    assert search.converged_
    assert np.isfinite(search.scores_).all()
    train, test = SPLITS[0]
    model = fastlr.LogisticRegression(C=CS[0]).fit(X[train], y[train])
    assert_allclose(search.coefs_paths_[0, 0, 0, 1:, :-1], model.coef_, atol=1e-8)
    if scoring is None:
        expected = -metrics.log_loss(y[test[2:]], model.predict_proba(X[test[2:]]))
        assert search.scores_[0, 0, 0] == pytest.approx(expected)


def test_fold_with_one_class_is_left_out():
    X, _ = make_data()
    y = np.isin(np.arange(120), SPLITS[1][1][:9])
    with pytest.warns(UserWarning, match="1 of 3 folds are left out"):
        search = LogisticRegressionCV(Cs=CS, cv=SPLITS, store_paths=True).fit(X, y)
    assert np.isnan(search.scores_[:, 0, 0]).tolist() == [False, True, False]
    assert np.isnan(search.coefs_paths_[:, 0, 0, 0, 0]).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="no usable fold"):
        LogisticRegressionCV(cv=SPLITS[1:2]).fit(X, y)


def test_string_labels_reach_named_and_own_scorers():
    X, y = make_data()
    words = np.where(y, "yes", "no")

    def f1(model, X, y):
        return metrics.f1_score(y, model.predict(X), pos_label="yes")

    named, own = (LogisticRegressionCV(Cs=CS, scoring=s).fit(X, words) for s in ("f1", f1))
    assert_array_equal(named.scores_, own.scores_)
    assert named.score(X, words) == own.score(X, words) == f1(named, X, words)


def test_converged_covers_the_folds():
    X = np.arange(12.0)[:, None]
    y = np.array([1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1])  # separable but for the first row
    splits = [(np.arange(2, 12), np.arange(2))]
    with pytest.warns(ConvergenceWarning, match="separation.*1 of 2 fits of the cross-validation"):
        search = LogisticRegressionCV(Cs=[1, np.inf], cv=splits).fit(X, y)
    assert (search.C_, search.converged_, search.error_) == (1, False, np.inf)


def test_wide_data_keeps_no_dense_paths():
    X, y = make_data()
    wide = sp.csr_array((X.data, X.indices * 2**21, X.indptr), shape=(120, 2**24))
    expected = LogisticRegressionCV().fit(X, y)
    tracemalloc.start()
    search = LogisticRegressionCV().fit(wide, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * search.coef_.nbytes
    assert_allclose(search.scores_, expected.scores_)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(LogisticRegressionCV, "Cs", bad) for bad in (0, [], [0], [np.nan], 1.0)]
    + [(LogisticRegressionCV, "l1_ratios", bad) for bad in ([], [2], ["a"])]
    + [(LogisticRegressionCV, "use_legacy_attributes", True), (LassoCV, "alphas", [-1])]
    + [(LassoCV, "rule", "best"), (LassoCV, "scoring", ["r2"]), (LassoCV, "scoring", "best")]
    + [(LassoCV, "cv", []), (LassoCV, "cv", [([0], [120])]), (ElasticNetCV, "l1_ratio", -1)],
)
def test_bad_parameter_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(*make_data())


def test_threads_change_no_bit(monkeypatch, capsys):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    one, three = (
        LogisticRegressionCV(
            Cs=CS, l1_ratios=[0, 1], n_jobs=n_jobs, verbose=1, store_paths=True
        ).fit(*make_data())
        for n_jobs in (1, 3)
    )
    assert_array_equal(one.coefs_paths_, three.coefs_paths_)
    assert_array_equal(one.scores_, three.scores_)
    assert "30/30" in capsys.readouterr().err


def test_interrupt_stops_every_fold_within_a_pass_and_leaves_the_model(monkeypatch):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    model = LassoCV(solver="cd", alphas=2, n_jobs=2).fit(*make_data())
    before, n_threads = pickle.dumps(model), threading.active_count()
    both_running, pause, finished = threading.Barrier(2), threading.Event(), []

    def endless_iteration(options, start, *_):
        both_running.wait(10)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        for _ in range(1000):
            start.hessian_product(start.table)
            pause.wait(0.01)
        finished.append(True)

    monkeypatch.setattr(Options, "run", endless_iteration)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*make_data())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not finished
    assert threading.active_count() == n_threads
    assert pickle.dumps(model) == before


def test_prepared_matrix_is_refused():
    X, y = make_data()
    with pytest.raises(TypeError, match="X itself"):
        LassoCV().fit(fastlr.prepare(X), y)


def test_a_named_score_is_the_same_after_sparsify():
    X, y = make_data()
    model = fastlr.LogisticRegressionCV(Cs=[1.0], cv=2, scoring="roc_auc").fit(X, y)
    before = model.score(X, y)
    assert model.sparsify().score(X, y) == pytest.approx(before)


def years_with_a_rare_class():
    """Under L1 all of a row's scores can be far below zero, since the years are not centred."""
    rng = np.random.default_rng(1)
    year, z = rng.integers(0, 20, 300), rng.normal(size=300)
    y = (np.column_stack([(10 - year) / 2, z, -z]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
    y[0] = 3
    return np.column_stack([2000.0 + year, z]), y


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_class_that_a_fold_lacks_wins_no_row():
    X, y = years_with_a_rare_class()
    options = {"Cs": [1.0], "l1_ratios": [1]}
    assert LogisticRegressionCV(scoring="accuracy", **options).fit(X, y).scores_.min() > 0.6
    averaged = LogisticRegressionCV(refit=False, **options).fit(X, y)
    refitted = LogisticRegressionCV(**options).fit(X, y)
    assert_allclose(averaged.predict_proba(X), refitted.predict_proba(X), atol=0.05)
    assert averaged.predict_proba(X)[0, 3] > 1e-4


@pytest.mark.parametrize(
    ("labels", "scoring"),
    [
        ([10, 20, 50], "neg_mean_absolute_error"),
        ([10, 20, 50], "roc_auc_ovr_weighted"),
        (["b", "c", "a"], "f1_macro"),
        ([1, 2], "f1"),
        ([1, 2], "neg_brier_score"),
        ([-1, 1], "average_precision"),
    ],
)
def test_scorers_see_the_real_labels(labels, scoring):
    X, y = make_data("softmax" if len(labels) > 2 else "logistic")
    y = np.array(labels)[y.astype(int)]
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    search = LogisticRegressionCV(Cs=[1.0], cv=SPLITS, scoring=scoring, tol=1e-12).fit(X, y)
    expected = cross_val_score(theirs, X, y, cv=SPLITS, scoring=scoring)
    assert_allclose(search.scores_.ravel(), expected, atol=1e-6)
    assert search.score(X, y) == pytest.approx(metrics.get_scorer(scoring)(theirs.fit(X, y), X, y))


@pytest.mark.parametrize(
    "scoring", ["roc_auc_ovo", "roc_auc_ovr", "top_k_accuracy", metrics.get_scorer("neg_log_loss")]
)
def test_held_out_rows_lack_a_class(scoring):
    X, y = make_data("softmax")
    train, test = SPLITS[0]
    y[train[:4]] = 3
    search = LogisticRegressionCV(Cs=[1.0], cv=SPLITS[:1], scoring=scoring).fit(X, y)
    proba = fastlr.LogisticRegression().fit(X[train], y[train]).predict_proba(X[test])
    codes = y[test].astype(int)

    def auc(c, rivals):
        rows = np.isin(codes, [c, *rivals])
        return metrics.roc_auc_score(codes[rows] == c, proba[rows, c])

    expected = {
        "roc_auc_ovo": np.mean([auc(c, [d]) for c in range(3) for d in range(3) if c != d]),
        "roc_auc_ovr": np.mean([auc(c, range(3)) for c in range(3)]),
        "top_k_accuracy": (proba.argsort()[:, -2:] == codes[:, None]).any(axis=1).mean(),
    }.get(scoring, np.log(proba[np.arange(len(codes)), codes]).mean())
    assert search.scores_.item() == pytest.approx(expected, abs=1e-5)
    assert np.isfinite(search.score(X[test], y[test]))


def test_search_stores_and_shows_little_beyond_its_model():
    X = sp.random_array((60, 5000), density=0.1, format="csr", random_state=0)
    search = LogisticRegressionCV(Cs=CS).fit(X, np.arange(60) % 3)
    assert len(pickle.dumps(search)) < 1.5 * search.coef_.nbytes
    with pytest.raises(AttributeError, match="store_paths=True"):
        _ = search.coefs_paths_
    search.set_params(store_paths=True).fit(X, np.arange(60) % 3)._repr_mimebundle_()
    tracemalloc.start()
    search._repr_mimebundle_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < search.coefs_paths_.nbytes / 2


def test_last_fit_starts_from_the_folds():
    X, y = make_data("squared", n=600)
    search = LassoCV(alphas=[0.01], solver="gd").fit(X, y)
    assert search.n_iter_ < fastlr.Lasso(0.01, solver="gd").fit(X, y).n_iter_
