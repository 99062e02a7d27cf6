"""`FrameEncoder`: its options against scikit-learn's transformers, and its hash."""

import pickle
import tracemalloc
from hashlib import blake2b

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastlr
from fastlr import FrameEncoder
from tests.cluster.local import local_client
from tests.frames.tables import CITIES, LIBRARIES, SORTED, columns, one_hot, records, target


def with_ids(data):
    n = len(data["age"])
    ids = np.random.default_rng(n).geometric(0.3, n).tolist()
    return data | {"id": [None, *ids[1:]], "age": [*data["age"][:-1], None]}


DATA, Y = with_ids(columns()), target()
NEW = with_ids(columns(40, seed=1, cities=[*CITIES, "Oslo"]))
FRAME = pd.DataFrame(DATA)
CROSSED = {"categorical": ["id"], "crosses": [("city", "id"), ("plan", "member", "city")]}


@pytest.mark.parametrize(
    "options", [{}, {"min_count": 3}, {"hash_bits": 4}, {"hash_bits": 30}], ids=str
)
def test_every_library_and_batch_size_gives_one_matrix(options):
    encoder = FrameEncoder(**CROSSED, bins={"member": 2}, **options)
    expected = encoder.fit(FRAME).transform(pd.DataFrame(NEW))
    for library, make in LIBRARIES.items():
        encoder.fit(make(DATA) if library in SORTED else FRAME)
        X = make(NEW)
        parts = [encoder.transform(X[:3]), encoder.transform(X[3:])]
        for found in encoder.transform(X), sp.vstack(parts):
            assert found.has_canonical_format
            assert_array_equal(found.indices, expected.indices, library)
            assert_allclose(found.data, expected.data, err_msg=library)


def test_numbers_are_standardised_filled_and_flagged():
    frame = FRAME[["age"]].assign(constant=0.1, flag=pd.array([True, None, False] * 40))
    encoder = FrameEncoder()
    X = encoder.fit_transform(frame).toarray()
    assert encoder.feature_names_.tolist() == [
        "age", "age is missing", "constant", "flag", "flag is missing"
    ]  # fmt: skip
    scaled = StandardScaler().fit_transform(frame.astype(float))
    assert_allclose(X[:, [0, 2, 3]], np.nan_to_num(scaled), atol=1e-12)
    assert_array_equal(X[:, [1, 4]], frame[["age", "flag"]].isna())


def test_crosses_equal_joined_strings():
    def joined(data):
        return [[repr(pair)] for pair in zip(data["city"], data["id"], strict=True)]

    encoder = FrameEncoder(categorical=["id"], crosses=[("city", "id")]).fit(FRAME)
    theirs = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(joined(DATA))
    crossed = [" & " in name for name in encoder.feature_names_]
    old, new = (encoder.transform(records(data))[:, crossed] for data in (DATA, NEW))
    expected = theirs.transform(joined(NEW)) @ theirs.transform(joined(DATA)).T
    assert_array_equal((new @ old.T).toarray(), expected)
    first = encoder.feature_names_[crossed][old[1].indices[0]]
    assert first == f"city={DATA['city'][1]} & id={DATA['id'][1]}"


def test_rare_and_unseen_levels_share_an_indicator():
    data, new = ({"city": list(map(str, each["id"]))} for each in (DATA, NEW))
    new["city"][0] = "unseen"
    encoder = FrameEncoder(min_count=5).fit(records(data))
    expected = one_hot(data, new, min_frequency=5, handle_unknown="infrequent_if_exist")
    assert_array_equal(encoder.transform(records(new)).toarray(), expected)
    assert encoder.feature_names_[-1] == "city is rare"


def test_rare_combinations_share_an_indicator():
    rows = [{"a": a, "b": b} for a, b in ["xp", "xp", "xq", "yq", "zq", "wq"]]
    encoder = FrameEncoder(crosses=[("a", "b")], min_count=2).fit(rows)
    assert encoder.feature_names_[-2:].tolist() == ["a=x & b=p", "a & b is rare"]
    assert encoder.transform(rows).toarray()[:, -1].tolist() == [0, 0, 1, 1, 1, 1]


def test_bins_hold_equal_shares_and_survive_ties():
    frame = pd.DataFrame({"x": [*range(100), None], "rare": [0] * 99 + [5, 5], "same": 1.0})
    encoder = FrameEncoder(bins=4)
    assert encoder.fit_transform(frame).sum(axis=0).tolist() == [[25, 25, 25, 25, 1, 99, 2, 101]]
    assert encoder.feature_names_[:2].tolist() == ["x in [-inf, 25)", "x in [25, 50)"]
    assert encoder.transform({"x": 1e9, "rare": -1, "same": 0}).indices.tolist() == [3, 5, 7]


def test_hash_is_the_documented_one_and_needs_no_fit():
    def column(spelled):
        return int.from_bytes(blake2b(b"s1:x" + spelled, digest_size=8).digest(), "little") >> 44

    X = FrameEncoder(hash_bits=20).transform([{"x": x} for x in ("é", "1", 1, 1.0, None)])
    assert X.shape == (5, 2**20)
    assert X.indices.tolist() == [*map(column, ["s2:é".encode(), b"s1:1", b"i1:1", b"i1:1", b"m"])]
    with pytest.raises(NotFittedError, match="one batch is enough"):
        FrameEncoder(hash_bits=20).transform(FRAME)


def test_hashed_crosses_collide_only_by_chance():
    frame = pd.DataFrame(np.indices((100, 100)).reshape(2, -1).T)
    X = FrameEncoder(categorical=[0, 1], crosses=[(0, 1)], hash_bits=16).transform(frame)
    by_chance = 2**16 * -np.expm1(-10_200 / 2**16)
    assert len(np.unique(X.indices)) == pytest.approx(by_chance, rel=0.01)


def test_dask_frames_are_fitted_through_hashing():
    table = dd.from_pandas(FRAME.assign(y=Y), npartitions=4)
    table = table[table.index.to_series() >= 30]  # The first partition is empty.
    X, frame = table.drop(columns="y"), FRAME[30:]
    encoder = FrameEncoder(**CROSSED | {"crosses": [("city", "id")]}, hash_bits=8)
    model = make_pipeline(encoder, fastlr.Ridge(tol=1e-12))
    expected = model.fit(frame, Y[30:]).predict(frame)
    with local_client(processes=False):
        assert_allclose(model.fit(X, table.y).predict(X).compute(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="needs hash_bits"):
        FrameEncoder().fit(X)
    plain = fastlr.Ridge().fit(frame[["city", "member"]], Y[30:])
    assert_allclose(plain.predict(X).compute(), plain.predict(frame))
    assert plain.score(X, table.y) == pytest.approx(plain.score(frame, Y[30:]))


def test_memory_is_within_twice_the_result():
    frame = FRAME.take(np.arange(200_000) % 120)[["city", "plan", "id"]]
    tracemalloc.start()
    X = FrameEncoder(categorical=["id"], crosses=[("city", "id")]).fit_transform(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)


@pytest.mark.parametrize("options", [{}, {"min_count": 4}, {"standardize": False}], ids=str)
def test_exported_pipeline_predicts_the_same(options):
    model = make_pipeline(FrameEncoder(categorical=["id"], **options), fastlr.LogisticRegression())
    exported = fastlr.to_sklearn(model.fit(FRAME, Y))
    assert b"fastlr" not in pickle.dumps(exported)
    for library in "pandas", "pandas categories", "pandas nullable", "pandas objects", "polars":
        X = LIBRARIES[library](NEW)
        assert_allclose(exported.predict_proba(X), model.predict_proba(X), err_msg=library)


@pytest.mark.parametrize(
    "options", [{"crosses": [("city", "plan")]}, {"bins": 3}, {"hash_bits": 5}], ids=str
)
def test_export_says_what_it_cannot_express(options):
    with pytest.raises(ValueError, match=f"cannot express.*{next(iter(options))}"):
        fastlr.to_sklearn(FrameEncoder(**options).fit(FRAME))


def test_names_inside_a_column_transformer():
    whole = make_column_transformer((FrameEncoder(), ["plan"]), verbose_feature_names_out=False)
    assert whole.fit(FRAME).get_feature_names_out()[0] == "plan=basic"
    encoder = FrameEncoder().fit(np.array([["a", 1.5]], object))
    assert encoder.get_feature_names_out(["u", "v"]).tolist() == ["u=a", "v"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": "id"}, "must be a list"),
        ({"categorical": ["ID"]}, "X lacks: 'ID'"),
        ({"crosses": ("city", "plan")}, "Each of crosses must be a list"),
        ({"crosses": [("city", "city")]}, "different columns"),
        ({"crosses": [("city", "plan"), ("plan", "city")]}, "more than once"),
        ({"crosses": [("city", "age")]}, "column 'age' holds numbers"),
        ({"bins": {"city": 3}}, "column 'city'"),
        ({"bins": 1}, "at least 2"),
        ({"hash_bits": 31}, "at most 30"),
        ({"hash_bits": 9, "min_count": 2}, "min_count needs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        FrameEncoder(**options).fit(FRAME)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_ids_too_large_for_a_float_stay_apart(make):
    ids = np.array([2**63 + 1, 2**63 + 2] * 10, np.uint64)
    X = FrameEncoder(categorical=["id"]).fit_transform(make({"id": ids}))
    assert X.indices.tolist() == [0, 1] * 10


def test_a_wide_hash_is_not_named():
    assert not hasattr(FrameEncoder(hash_bits=21).fit(FRAME), "feature_names_")
