"""Sparse coefficients, the best few labels, and labels that are fitted in groups."""

import gc
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastlr import LogisticRegression
from fastlr.estimators import sparse_coef, top_k
from fastlr.runtime import threads

RNG = np.random.default_rng(0)
X = sp.random_array((200, 30), density=0.3, format="csr", random_state=0)
SCORES = X @ RNG.normal(size=(30, 20)) + RNG.logistic(size=(200, 20)) / 2
TAGS, CLASSES = (SCORES > 1).astype(int), SCORES[:, :4].argmax(axis=1)
L1 = {"l1_ratio": 1, "C": 2}


@pytest.mark.parametrize("weights", [None, CLASSES != 1, CLASSES == 2], ids=["all", "three", "one"])
@pytest.mark.parametrize("scheme", ["multinomial", "ovr", "ovo"])
def test_sparse_coef_is_the_same_model(scheme, weights):
    dense, sparse = (
        LogisticRegression(multi_class=scheme, sparse_coef=flag, **L1).fit(X, CLASSES, weights)
        for flag in (False, True)
    )
    assert sparse.coef_.format == "csr"
    assert_array_equal(sparse.coef_.toarray(), dense.coef_)
    assert_allclose(sparse.intercept_, dense.intercept_)
    assert_array_equal(sparse.predict(X), dense.predict(X))


@pytest.mark.filterwarnings("ignore:Only one class")
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_each_label_is_its_own_fit_among_constant_and_rare_ones(monkeypatch, n_jobs):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    tags = TAGS.copy()
    tags[:, 3], tags[:, 7], tags[:, 11] = 0, 1, np.arange(200) == 5
    model = LogisticRegression(sparse_coef=True, n_jobs=n_jobs, tol=1e-10, **L1)
    proba = model.fit(X, sp.csr_array(tags)).predict_proba(X)
    for k, y in enumerate(tags.T):
        alone = LogisticRegression(tol=1e-10, **L1)
        expected = y if k in (3, 7) else alone.fit(X, y).predict_proba(X)[:, 1]
        assert_allclose(proba[:, k], expected, atol=1e-4)


def test_wide_labels_are_never_dense_even_from_a_warm_start():
    wide = sp.csr_array((X.data, X.indices * 2**15, X.indptr), shape=(200, 2**20))
    model = LogisticRegression(sparse_coef=True, warm_start=True, **L1)
    cold = model.fit(wide, TAGS).n_iter_.sum()
    tracemalloc.start()
    model.fit(wide, TAGS).predict_top_k(wide, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 8 * 2**20  # five of the twenty rows
    assert model.n_iter_.sum() < cold
    assert len(pickle.dumps(model)) < 50_000


def test_threshold_prunes_a_copy():
    model = LogisticRegression(sparse_coef=True).fit(X, TAGS)
    before = model.coef_
    expected = before.toarray() * (abs(before.toarray()) > 0.5)
    assert_array_equal(model.sparsify(threshold=0.5).coef_.toarray(), expected)
    assert model.coef_.nnz == np.count_nonzero(expected) < before.nnz
    with pytest.raises(ValueError, match="threshold"):
        model.sparsify(-1)


def test_edits_of_a_sparse_model_are_seen_and_its_index_dies_with_it():
    gc.collect()
    n_known = len(sparse_coef._known)
    model = LogisticRegression(sparse_coef=True).fit(X, TAGS)
    for edit in (lambda coef: coef.data[::2].fill(0), sp.csr_matrix.eliminate_zeros):
        model.predict(X)
        edit(model.coef_)
        assert_allclose(model.decision_function(X), X @ model.coef_.toarray().T + model.intercept_)
    del model
    gc.collect()
    assert len(sparse_coef._known) == n_known


@pytest.mark.parametrize(
    "form", [sp.csr_array, sp.coo_array, np.array, np.ndarray.tolist, pd.DataFrame]
)
@pytest.mark.parametrize("y", [TAGS, np.array(list("dcba"))[CLASSES]], ids=["labels", "classes"])
def test_top_k_is_the_head_of_a_sort(monkeypatch, y, form):
    monkeypatch.setattr(top_k, "BLOCK_SCORES", 300)
    model = LogisticRegression(sparse_coef=True, fit_intercept=False, l1_ratio=1, C=0.3).fit(X, y)
    offset = np.random.default_rng(1).integers(0, 2, (200, len(model.classes_)))  # It leaves ties.
    table = model.decision_function(X, offset)
    for k in 1, 3, 99:
        labels, scores = model.predict_top_k(form(X.toarray()), k, offset)
        order = np.argsort(-table, axis=1, kind="stable")[:, :k]
        assert_array_equal(labels, model.classes_[order])
        assert_allclose(scores, np.take_along_axis(table, order, axis=1), atol=1e-12)


def test_top_k_of_two_classes():
    model = LogisticRegression().fit(X, np.where(TAGS[:, 0], "yes", "no"))
    labels, scores = model.predict_top_k(X, 2)
    assert_array_equal(labels[:, 0], model.predict(X))
    assert_array_equal(scores, abs(model.decision_function(X))[:, None] * [1, -1])
    with pytest.raises(ValueError, match="k "):
        model.predict_top_k(X, 0)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("mean", "error"), [(0, 1e-4), (1e6, 1e-7)])
def test_a_large_float32_batch_uses_float32_only_where_that_is_accurate(order, mean, error):
    rng = np.random.default_rng(2)
    rows = np.asarray(mean + rng.normal(size=(2000, 64)), np.float32, order)
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = rng.normal(size=(40, 64)), 1.0, np.arange(40)
    expected = rows.astype(float) @ model.coef_.T + 1
    assert_allclose(model.decision_function(rows), expected, rtol=0, atol=error, strict=True)
    odds = np.exp(expected - expected.max(axis=1, keepdims=True))
    assert_allclose(model.predict_proba(rows), odds / odds.sum(axis=1, keepdims=True), atol=error)
    rows[5, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(rows)
