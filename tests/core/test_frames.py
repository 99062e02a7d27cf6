"""Data frames: which columns count as numbers, and what their labels and types decide."""

import datetime
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.matrix.layouts import to_dense

AGE, CODES, Y = [30.0, 40.0, 50.0], ["02139", "10001", "94110"], [0, 1, 0]
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]


def with_code(make, column):
    return make({"age": AGE, "code": column})


NOT_NUMBERS = {
    **{
        f"pandas {dtype}": with_code(pd.DataFrame, pd.Series(CODES, dtype=dtype))
        for dtype in ("object", "string", "category", pd.ArrowDtype(pa.string()))
    },
    "pandas integer categories": with_code(pd.DataFrame, pd.Categorical([2139, 10001, 94110])),
    "pandas one string": with_code(pd.DataFrame, [2139, 10001, "94110"]),
    "pandas bytes": with_code(pd.DataFrame, [code.encode() for code in CODES]),
    "pandas periods": with_code(pd.DataFrame, pd.period_range("2020", periods=3)),
    "pandas sparse": with_code(pd.DataFrame, CODES).astype({"age": pd.SparseDtype(float, 0)}),
    **{
        f"polars {dtype}": with_code(pl.DataFrame, pl.Series(CODES, dtype=dtype))
        for dtype in (pl.String, pl.Categorical, pl.Enum(CODES))
    },
    "polars dates": with_code(pl.DataFrame, DAYS),
    "arrow strings": with_code(pa.table, CODES),
    "arrow batch": with_code(pa.record_batch, CODES),
    "arrow dictionary": with_code(pa.table, pa.array([2139, 10001, 94110]).dictionary_encode()),
}


@pytest.mark.parametrize("name", NOT_NUMBERS)
def test_codes_are_not_fitted_or_predicted_as_numbers(name):
    with pytest.raises(ValueError, match="column 'code'"):
        fastlr.solve(NOT_NUMBERS[name], Y)
    model = fastlr.Ridge().fit(with_code(pd.DataFrame, [1, 5, 2]), Y)
    with pytest.raises(ValueError, match="column 'code'"):
        model.predict(NOT_NUMBERS[name])


def test_digits_in_arrays_and_vectors_are_not_numbers():
    rows = list(zip(AGE, CODES, strict=True))
    for X, column in (rows, 1), (np.array(rows, object), 1), (np.array(rows), 0):
        with pytest.raises(ValueError, match=f"column {column} is of type str"):
            fastlr.prepare(X)
    for y in np.array(CODES, object), pd.Series(CODES), pl.Series(CODES), pd.Categorical(CODES):
        with pytest.raises(ValueError, match="y must hold numbers, not strings"):
            fastlr.solve(np.eye(3), y, "squared")
    with pytest.raises(ValueError, match="y must hold numbers, not dates"):
        fastlr.solve(np.eye(3), pd.Series(pd.to_datetime(DAYS, utc=True)), "squared")


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_flags_and_decimals_are_numbers(make):
    A = fastlr.prepare(make({"flag": [True, False], "price": [Decimal("1.5"), Decimal("2.0")]}))
    assert_array_equal(to_dense(A.layout), [[1, 1.5], [0, 2]])
    assert A.column_labels.tolist() == ["flag", "price"]


def test_precision_is_that_of_the_callers_own_type():
    half, single, double = (np.finfo(dtype).eps for dtype in ("f2", "f4", "f8"))
    columns = {dtype: np.arange(1, 4).astype(dtype) for dtype in ("f2", "f4", "f8", "i1")}
    for frame in pd.DataFrame(columns), pa.table(columns):
        assert fastlr.prepare(frame).precisions.tolist() == [half, single, double, double]
    twice = sp.csr_array((np.float32([1, 2, 3]), [0, 0, 1], [0, 3]))
    for X, expected in [
        (pl.DataFrame({"a": columns["f4"], "b": columns["i1"]}), [single, double]),
        (pd.DataFrame(np.eye(2)).astype({0: "Float32", 1: pd.SparseDtype("f4", 0)}), [single] * 2),
        (np.eye(2, dtype="f2"), [half, half]),
        (np.eye(2, dtype="i1"), [double, double]),
        (list(np.eye(2, dtype="f4")), [single, single]),
        (twice, [single, single]),
    ]:
        assert fastlr.prepare(X).precisions.tolist() == expected


def test_one_dense_column_does_not_make_a_sparse_frame_dense():
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({"age": rng.normal(size=20000), "area": rng.integers(0, 300, 20000)})
    frame = pd.get_dummies(raw, columns=["area"], sparse=True)
    assert_array_equal(to_dense(fastlr.prepare(frame).layout), frame.to_numpy(float))
    tracemalloc.start()
    fastlr.prepare(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * frame.size / 10


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
TARGET = FRAME.sum(axis=1)


@pytest.mark.parametrize("name", ["penalty_factor", "l1", "l2"])
@pytest.mark.parametrize("container", [dict, pd.Series])
@pytest.mark.parametrize("labels", ["abc", (7, 2, 4)])
def test_named_strengths_follow_their_names(name, container, labels):
    frame = FRAME.set_axis(list(labels), axis=1)
    named = container({labels[1]: 9.0, labels[2]: 0.0, labels[0]: 3.0})
    expected = fastlr.solve(FRAME.to_numpy(), TARGET, "squared", **{name: [3, 9, 0]}).coef
    for X in frame, fastlr.prepare(frame):
        assert_allclose(fastlr.solve(X, TARGET, "squared", **{name: named}).coef, expected)
    unnamed = pd.Series([3, 9, 0])
    assert_allclose(fastlr.solve(frame, TARGET, "squared", **{name: unnamed}).coef, expected)


@pytest.mark.parametrize(
    ("X", "factors", "message"),
    [
        (FRAME, {"a": 1, "b": 1}, "no entry for these columns of X: 'c'"),
        (FRAME, dict.fromkeys("abcd", 1), "not columns of X: 'd'"),
        (FRAME, pd.Series(1, list("abca")), "more than one entry"),
        (FRAME.to_numpy(), pd.Series(1, list("abc")), "X has no column names"),
    ],
)
def test_names_that_do_not_match_are_refused(X, factors, message):
    with pytest.raises(ValueError, match=message):
        fastlr.solve(X, TARGET, "squared", penalty_factor=factors)
