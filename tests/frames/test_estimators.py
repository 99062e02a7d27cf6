"""Estimators on frames of strings and categories, against scikit-learn's one-hot encoding."""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import fastlr
from tests.estimators.stored_models import ESTIMATORS
from tests.frames.tables import CITIES, LIBRARIES, PLANS, SORTED, columns, one_hot, records, target

DATA, Y = columns(), target()
NEW = columns(40, seed=1, cities=[*CITIES, "Oslo"])
FRAME = pd.DataFrame(DATA)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("library", LIBRARIES)
def test_model_equals_scikit_learns_on_every_library(library):
    theirs = linear_model.Ridge().fit(one_hot(DATA, DATA), Y)
    model = fastlr.Ridge(tol=1e-12).fit(LIBRARIES[library](DATA), Y)
    if library in SORTED:
        assert_allclose(model.coef_, theirs.coef_, atol=1e-6)
    expected = theirs.predict(one_hot(DATA, NEW))
    for make in LIBRARIES.values():
        assert_allclose(model.predict(make(NEW)), expected, atol=1e-6)
        assert_allclose(model.predict(make(NEW)[:7]), expected[:7], atol=1e-6)
    assert_allclose(model.predict(records(NEW)[0]), expected[:1], atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_equals_itself_on_the_matrix(name):
    model = getattr(fastlr, name)()
    wanted = {"Cs": [0.1, 1], "scoring": "neg_mean_squared_error", "alpha": 0.01, "cv": 3}
    model.set_params(**{key: wanted[key] for key in wanted.keys() & model.get_params().keys()})
    options = {"drop": "first"} if name == "LinearRegression" else {}
    matrix = fastlr.FrameEncoder(standardize=False).fit_transform(FRAME)
    matrix = one_hot(DATA, DATA, **options) if options else matrix
    frame = FRAME.copy()
    expected = scores(clone(model).fit(matrix, Y), matrix)
    assert_allclose(scores(model.fit(frame, Y), frame), expected, atol=1e-6)
    pd.testing.assert_frame_equal(frame, FRAME)
    assert model.feature_names_in_.tolist() == list(DATA)
    assert model.n_features_in_ == 4
    assert len(model.feature_names_) == matrix.shape[1]
    exported = fastlr.to_sklearn(model)
    assert b"fastlr" not in pickle.dumps(exported)
    assert_allclose(scores(exported, frame), expected, atol=1e-6)
    assert not hasattr(model.fit(matrix, Y), "feature_names_")


def test_values_that_look_alike_are_different_levels():
    values = [1, "1", "nan", np.nan, None, 1.0, pd.NA, "None"] * 5
    frame = pd.DataFrame({"x": pd.Series(values, dtype=object)})
    y = np.tile([1.0, 2, 3, 4, 4, 1, 4, 5], 5)
    model = fastlr.LinearRegression(fit_intercept=False).fit(frame, y)
    assert model.feature_names_.tolist() == ["x=1", "x='1'", "x='None'", "x='nan'", "x is missing"]
    assert_allclose(model.predict(frame), y, atol=1e-5)
    assert_allclose(model.predict(frame[:8]), y[:8], atol=1e-5)
    with pytest.raises(ValueError, match="column 'x', which mixes numbers and text"):
        fastlr.to_sklearn(model)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"plan": pd.Categorical(DATA["plan"], ["unused", *PLANS])}),
        pd.DataFrame({"plan": pd.Categorical(DATA["plan"], PLANS, ordered=True)}),
        pl.DataFrame({"plan": pl.Series(DATA["plan"], dtype=pl.Enum(["unused", *PLANS]))}),
        pa.table(pd.DataFrame({"plan": pd.Categorical(DATA["plan"], PLANS)})),
    ],
)
def test_first_declared_level_is_the_reference(frame):
    model = fastlr.LinearRegression().fit(frame, Y)
    means = pd.Series(Y).groupby(np.array(DATA["plan"])).mean()
    assert model.feature_names_.tolist() == ["plan=basic", "plan=free"]
    assert_allclose(model.coef_, means[PLANS[1:]] - means["pro"], atol=1e-6)
    assert "plan=basic" in str(model.summary(frame, Y))
    for n_rows in 1, 30:
        with pytest.raises(ValueError, match="column 'plan' has the level 'gold'"):
            model.predict([{"plan": "gold"}] * n_rows)


def test_penalty_factor_goes_to_every_level():
    factors = {"plan": 0, "age": 2, "member": 1, "city": 3}
    model = fastlr.Ridge(penalty_factor=factors, tol=1e-12).fit(FRAME, Y)
    matrix = np.delete(one_hot(DATA, DATA), 7, axis=1)
    plain = fastlr.Ridge(penalty_factor=[3] * 6 + [2, 0, 0, 1], tol=1e-12).fit(matrix, Y)
    assert_allclose(model.coef_, plain.coef_, atol=1e-6)


def test_integer_categories_and_labels_that_are_no_strings():
    ids = np.arange(120) % 3 + 2**60
    frame = pd.DataFrame({7: pd.Categorical(ids), 3: DATA["age"]})
    model = fastlr.Ridge().fit(frame, Y)
    assert model.feature_names_.tolist() == [*(f"7={2**60 + k}" for k in range(3)), "3"]
    assert not hasattr(model, "feature_names_in_")
    plain = pd.DataFrame({3: DATA["age"], 7: ids})
    assert_allclose(model.predict(plain), model.predict(frame))
    assert_allclose(model.predict(plain[:3]), model.predict(frame)[:3])
    assert_allclose(fastlr.to_sklearn(model).predict(frame), model.predict(frame))


@pytest.mark.parametrize("library", ["pandas", "polars", "Arrow", "dicts"])
@pytest.mark.parametrize("n_rows", [2, 120])
@pytest.mark.parametrize(
    ("name", "value", "message", "also_in_fit"),
    [
        ("age", np.nan, "contains NaN", True),
        ("age", np.inf, "contains infinity", True),
        ("age", datetime.datetime(2020, 1, 1), "is of type", True),
        ("city", datetime.date(2020, 1, 1), "is of type", True),
        ("city", [1], "is of type", True),
        ("age", "3", "has changed", False),
        ("city", 3, "has changed", False),
    ],
)
def test_errors_name_the_column(library, n_rows, name, value, message, also_in_fit):
    model = fastlr.Ridge().fit(FRAME, Y)
    column = [value] * 120 if value == value else [value, *DATA[name][1:]]
    X = LIBRARIES[library](DATA | {name: column})[:n_rows]
    with pytest.raises(ValueError, match=f"column '{name}'.*{message}"):
        model.predict(X)
    if also_in_fit:
        with pytest.raises(ValueError, match=f"column '{name}'.*{message}"):
            model.fit(X, Y[:n_rows])


def test_frames_of_numbers_name_a_nan_and_serve_dicts():
    numbers = FRAME[["member", "age"]]
    model = fastlr.Ridge().fit(numbers, Y)
    assert_allclose(model.predict(records(DATA)), model.predict(numbers))
    for call in model.predict, lambda X: model.fit(X, Y):
        with pytest.raises(ValueError, match="column 'age', X contains NaN"):
            call(numbers.assign(age=np.nan))


def test_columns_are_found_by_name():
    model = fastlr.Ridge().fit(FRAME, Y)
    shuffled = FRAME.iloc[:, ::-1].assign(when=pd.Timestamp("2020"))
    assert_array_equal(model.predict(shuffled), model.predict(FRAME))
    for X in FRAME.drop(columns="age"), [*records(DATA), {"city": "", "plan": "", "member": 1}]:
        with pytest.raises(ValueError, match=r"lacks.*'age'"):
            model.predict(X)


@pytest.mark.parametrize("library", ["pandas", "polars", "dicts"])
def test_column_of_missing_values_has_not_changed_its_kind(library):
    model, data = fastlr.Ridge().fit(FRAME, Y), DATA | {"city": [None] * 120}
    expected = one_hot(DATA, data) @ model.coef_ + model.intercept_
    assert_allclose(model.predict(LIBRARIES[library](data)), expected)


def test_stream_keeps_the_levels_of_its_first_batch():
    typed = FRAME.astype({"city": "category", "plan": "category"}).sort_values("city")
    model, plain = fastlr.SGDRegressor(), fastlr.SGDRegressor()
    matrix = np.insert(one_hot(DATA, typed.replace({np.nan: None}).to_dict("list")), 10, 0, axis=1)
    for rows in slice(20), slice(20, None):
        model.partial_fit(typed[rows], Y[rows])
        plain.partial_fit(matrix[rows], Y[rows])
    assert_allclose(model.predict(typed), plain.predict(matrix), atol=0.02)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=r"'Oslo'.*hash_bits"):
        model.partial_fit(pd.DataFrame(NEW), Y[:40])
    assert_array_equal(model.predict(pd.DataFrame(NEW)), before.predict(pd.DataFrame(NEW)))


def test_search_scores_as_if_each_fold_were_encoded_alone():
    frame = FRAME.assign(city=["once", *DATA["city"][1:]])
    search = fastlr.LogisticRegressionCV(Cs=[1.0], cv=3, scoring="neg_brier_score", tol=1e-12)
    plain = fastlr.LogisticRegression(tol=1e-12)
    expected = cross_val_score(plain, frame, Y, cv=3, scoring="neg_brier_score")
    assert_allclose(search.fit(frame, Y).scores_.ravel(), expected, atol=1e-5)


def test_path_names_the_levels():
    found = fastlr.path(FRAME, Y, strengths=[1.0], tol=1e-12)
    model = fastlr.LogisticRegression(l1_ratio=1, tol=1e-12).fit(FRAME, Y)
    assert found.feature_names == model.feature_names_.tolist()
    assert_allclose(found[0].coef[6], model.coef_[0, 6], atol=1e-5)


@pytest.mark.parametrize("y", [np.arange(120) % 3, np.column_stack([Y, Y[::-1]])])
def test_exported_svm_of_many_classes_or_labels(y):
    model = fastlr.LinearSVC().fit(FRAME, y)
    assert_array_equal(fastlr.to_sklearn(model).predict(FRAME), model.predict(FRAME))


def test_bounds_go_to_every_level():
    model = fastlr.Ridge(bounds=({"plan": 0.25}, {"plan": 0.25})).fit(FRAME, Y)
    assert np.flatnonzero(np.isclose(model.coef_, 0.25)).tolist() == [7, 8, 9]
