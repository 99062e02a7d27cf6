import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastlr import LogisticRegression
from fastlr.runtime import threads

RNG = np.random.default_rng(0)
DENSE = RNG.integers(-3, 4, (40, 6)) * (RNG.random((40, 6)) < 0.5) * 1.0


def assembled(coef, intercept=0.0, **parameters):
    model = LogisticRegression(**parameters)
    model.coef_, model.intercept_ = coef, intercept
    model.classes_ = np.arange(max(np.shape(coef)[0], 2))
    return model


def with_duplicates(dense):
    X = sp.csr_array(np.hstack([dense, dense]) / 2)
    return sp.csr_array((X.data, X.indices % dense.shape[1], X.indptr), shape=dense.shape)


def in_disorder(dense):
    X = with_duplicates(dense).tocoo()
    order = np.random.default_rng(2).permutation(X.nnz)
    return sp.coo_array((X.data[order], (X.row[order], X.col[order])), shape=X.shape)


def with_wide_indices(dense):
    X = sp.csr_array(dense)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMATS = {
    "csr": sp.csr_matrix,
    "csr with duplicates": with_duplicates,
    "csr of int64 indices": with_wide_indices,
    "csr of float32": lambda dense: sp.csr_array(dense, dtype=np.float32),
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "coo by columns": lambda dense: sp.csc_array(dense).tocoo(),
    "coo in disorder": in_disorder,
    "lil": sp.lil_array,
    "C": np.array,
    "Fortran": np.asfortranarray,
    "strided": lambda dense: np.repeat(dense, 2, axis=1).astype(np.float32)[:, ::2],
    "float32": lambda dense: dense.astype(np.float32),
    "Fortran float32": lambda dense: np.asfortranarray(dense, np.float32),
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "sparse pandas": lambda dense: pd.DataFrame(dense).astype(pd.SparseDtype(float, 0)),
}


@pytest.mark.parametrize("n_scores", [1, 3, 17])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_float64_scores_and_refuses_nan(name, n_scores):
    coef = np.random.default_rng(1).normal(size=(n_scores, 6)) * [0, 1, 1, 1, 1, 1]
    expected = np.squeeze(DENSE @ coef.T + 0.5)
    for model in (assembled(coef, 0.5), assembled(coef, 0.5).sparsify()):
        assert_allclose(model.decision_function(FORMATS[name](DENSE)), expected, atol=1e-14)
        for column, value, message in [(0, np.nan, "NaN"), (0, np.inf, "inf"), (3, -np.inf, "inf")]:
            spoilt = DENSE.copy()
            spoilt[7, column] = value
            with pytest.raises(ValueError, match=message):
                model.predict(FORMATS[name](spoilt))


def test_a_tall_fortran_array():
    X, coef = RNG.normal(size=(6, 1100)).T, RNG.normal(size=(3, 6))
    assert_allclose(assembled(coef).decision_function(X), X @ coef.T, atol=1e-13)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
def test_integer_features(container):
    model = assembled([[0.5, 1, 2, 3, 4, 5]])
    assert_array_equal(
        model.decision_function(container(DENSE.astype(int))), DENSE @ model.coef_[0]
    )


@pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [
        ("indices", 3, 40),
        ("indices", 3, -1),
        ("indptr", 0, 1),
        ("indptr", 2, 999),
        ("indptr", -1, 999),
    ],
)
def test_broken_structure_is_refused(container, part, position, value):
    X = container(DENSE)
    getattr(X, part)[position] = value
    with pytest.raises(ValueError, match="not a valid CS"):
        assembled(np.ones((1, 6))).predict(X)


def test_assigned_and_edited_coefficients_are_used():
    X = sp.csr_array(DENSE)
    model = LogisticRegression().fit(X, np.arange(40) % 3)
    model.predict(X)
    model.coef_[1] = 2
    assert_allclose(model.decision_function(X), DENSE @ model.coef_.T + model.intercept_)
    model.coef_, model.intercept_ = np.arange(18).reshape(3, 6), [1, 2, 3]
    assert_array_equal(model.decision_function(X[:1]), DENSE[:1] @ model.coef_.T + [1, 2, 3])


@pytest.mark.parametrize(("n_scores", "order"), [(1, "C"), (3, "C"), (3, "F")])
def test_one_row_allocates_nothing_per_feature(n_scores, order):
    model = assembled(np.ones((n_scores, 10**6), order=order))
    row = sp.csr_array(([1.0, 2.0], [999_999, 5], [0, 2]), shape=(1, 10**6))
    model.predict_proba(row)
    tracemalloc.start()
    model.predict_proba(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000


def test_threads_give_the_same_scores(monkeypatch):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    model = assembled(np.arange(18.0).reshape(3, 6), n_jobs=3)
    assert_array_equal(model.decision_function(sp.csr_array(DENSE)), DENSE @ model.coef_.T)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("n_scores", [3, 7, 33])
def test_a_large_float32_batch_is_scored_in_blocks(monkeypatch, n_scores, order, n_jobs):
    monkeypatch.setattr(threads, "ENTRIES_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    rows = np.asarray(rng.normal(size=(5003, 150)), np.float32, order)
    coef = rng.normal(size=(n_scores, 150)) * (np.arange(150) % 3 > 0)
    intercept = rng.normal(size=n_scores)
    models = [assembled(coef, intercept, n_jobs=n_jobs) for _ in range(2)]
    for model in models[0], models[1].sparsify():
        assert_allclose(model.decision_function(rows), rows @ coef.T + intercept, atol=1e-4)
    rows[-1, 0] = np.nan
    for model in models:
        with pytest.raises(ValueError, match="NaN"):
            model.decision_function(rows)


@pytest.mark.parametrize("scheme", ["ovr", "multinomial"])
def test_probabilities_when_every_score_is_very_low(scheme):
    model = assembled(np.array([[-800.0], [-900.0], [-1000.0]]), multi_class=scheme)
    assert_allclose(model.predict_proba([[1]]), [[1, np.exp(-100), np.exp(-200)]])
    assert_allclose(model.predict_log_proba([[1]]), [[0, -100, -200]], atol=1e-12)


def test_binary_probabilities_are_exact_in_both_tails():
    model, tiny = assembled(np.ones((1, 1))), np.exp(-40)
    assert_allclose(model.predict_proba([[40], [-40], [1000]]), [[tiny, 1], [1, tiny], [0, 1]])
    assert_allclose(model.predict_log_proba([[40], [-1000]]), [[-40, -tiny], [0, -1000]])


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    frame = library.DataFrame(
        {"flag": DENSE[:, 0] > 0, "n": DENSE[:, 1].astype(int), "x": DENSE[:, 2]}
    )
    plain, y = np.column_stack([DENSE[:, 0] > 0, DENSE[:, 1:3]]), np.arange(40) % 2
    model = LogisticRegression().fit(frame, y)
    assert_allclose(
        model.predict_proba(frame), LogisticRegression().fit(plain, y).predict_proba(plain)
    )
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["x", "n", "flag"]])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(plain)


def test_names_of_mixed_types_are_refused():
    with pytest.raises(TypeError, match="string names"):
        LogisticRegression().fit(pd.DataFrame(DENSE[:, :2], columns=["a", 1]), np.arange(40) % 2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
def test_a_few_entries_meet_many_classes_in_either_order(form, order):
    rng = np.random.default_rng(0)
    model = assembled(np.asarray(rng.normal(size=(9, 50)), order=order))
    rows = rng.normal(size=(3, 50)) * (rng.random((3, 50)) < 0.2)
    assert_allclose(model.decision_function(form(rows)), rows @ model.coef_.T + model.intercept_)
