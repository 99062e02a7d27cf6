"""Validation: what it takes, what it shares, and how it names what it refuses."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr.matrix.layouts import to_dense
from tests.reference import make_data

X, Y = make_data(n=12, p=4, density=0.7)
DENSE = np.round(8 * X.toarray())  # exact in every dtype
CSR = sp.csr_array(DENSE)


def altered(matrix, **parts):
    """Return a copy with parts that SciPy's constructors would have refused or converted."""
    matrix = matrix.copy()
    for name, change in parts.items():
        setattr(matrix, name, change(getattr(matrix, name)))
    return matrix


def put(position, value):
    def change(array):
        array = array.copy()
        array[position] = value
        return array

    return change


def cast(dtype):
    return lambda array: array.astype(dtype)


def shuffled(matrix, copies=1):
    """Store each entry as `copies` equal parts, in a random order within its row."""
    indptr = copies * matrix.indptr
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows)) // copies
    return type(matrix)((matrix.data[order] / copies, matrix.indices[order], indptr), matrix.shape)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unsorted_read_only_csr_is_shared_not_copied(dtype, index_dtype, tmp_path):
    matrix = shuffled(CSR)
    for part, kind in {"data": dtype, "indices": index_dtype, "indptr": index_dtype}.items():
        np.save(tmp_path / part, getattr(matrix, part).astype(kind))
        setattr(matrix, part, np.load(tmp_path / f"{part}.npy", mmap_mode="r"))
    layout = fastlr.prepare(matrix).layout
    assert np.shares_memory(layout.values, matrix.data)
    assert np.shares_memory(layout.indices, matrix.indices)
    assert_array_equal(to_dense(layout), DENSE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_rows_are_shared_and_stay_writeable(dtype):
    array = DENSE.astype(dtype)
    assert np.shares_memory(fastlr.prepare(array).layout.values, array)
    assert array.flags.writeable


FORMS = {
    **{name: CSR.asformat(name) for name in ("csc", "coo", "lil", "dok", "dia")},
    "bsr": CSR.tobsr((2, 2)),
    "csr_matrix": sp.csr_matrix(DENSE),
    "csr duplicates": shuffled(CSR, 2),
    "csc duplicates": shuffled(CSR.tocsc(), 2),
    "coo duplicates": shuffled(CSR, 4).tocoo(),
    "csr int8": CSR.astype(np.int8),
    "csr mixed indices": altered(CSR, indices=cast(np.uint8), indptr=cast(np.int64)),
    "csr big-endian": altered(CSR, indices=cast(">i4"), indptr=cast(">i4"), data=cast(">f8")),
    "csr strided": altered(CSR, data=lambda data: np.repeat(data, 2)[::2]),
    "csr spare room": altered(
        CSR, data=lambda a: np.append(a, np.nan), indices=lambda a: np.append(a, np.int32(-1))
    ),
    "lists": DENSE.tolist(),
    "fortran": np.asfortranarray(DENSE),
    "strided": np.repeat(DENSE, 2, axis=1)[:, ::2],
    **{str(dtype): DENSE.astype(dtype) for dtype in ("int8", "float16", ">f4", "object")},
    "masked": np.ma.array(DENSE),
    "pandas": pd.DataFrame(DENSE).astype({0: "Int64", 1: "float32", 2: "object"}),
    "pandas sparse": pd.DataFrame(DENSE).astype(pd.SparseDtype(float, 0.0)),
    "pandas sparse ones": pd.DataFrame(DENSE).astype(pd.SparseDtype(float, 1.0)),
    "polars": pl.DataFrame(DENSE).cast({"column_0": pl.Int32}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_the_same_matrix_and_is_left_alone(name):
    describe = repr if name.startswith("pandas") else pickle.dumps  # frames pickle their caches
    before = describe(FORMS[name])
    assert_array_equal(to_dense(fastlr.prepare(FORMS[name]).layout), DENSE)
    assert describe(FORMS[name]) == before


@pytest.mark.parametrize(("value", "total"), [(np.int8(100), 200), (np.True_, 2)])
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_duplicates_add_up_without_overflow(form, value, total):
    matrix = sp.csr_array(([value, value], [0, 0], [0, 2])).asformat(form)
    assert to_dense(fastlr.prepare(matrix).layout) == total


BROKEN = [
    *(
        (altered(matrix, **{part: change}), message)
        for matrix in (CSR, CSR.tocsc())
        for part, change, message in [
            ("indices", put(-1, 12), "index 12 is out of range"),
            ("indices", put(0, -1), "index -1 is out of range"),
            ("indices", lambda a: put(3, 2**32)(a.astype(np.int64)), "4294967296 is out of range"),
            ("indices", cast(float), "integers"),
            ("indices", lambda a: a[:-1], "past the end"),
            ("data", lambda a: a[:-1], "past the end"),
            ("data", lambda a: a[:, None], "vectors"),
            ("indptr", put(0, 1), "start at 0"),
            ("indptr", put(2, 0), "never decrease"),
            ("indptr", put(-1, 10**6), "past the end"),
            ("indptr", lambda a: a[:-1], "indptr has"),
        ]
    ),
    (altered(FORMS["coo"], col=put(0, 4)), "exceeds"),
    (altered(FORMS["coo"], row=put(0, -1)), "negative"),
    (altered(FORMS["coo"], data=lambda a: a[:-1]), "same length"),
    (altered(FORMS["bsr"], indices=put(0, 2)), "column index"),
    (altered(FORMS["bsr"], indptr=put(1, 10**6)), "non-decreasing"),
    (altered(FORMS["dia"], offsets=lambda a: a[:-1]), "number of diagonals"),
    (altered(FORMS["lil"], data=put(0, [1.0] * 10**4)), "equal length"),
    (altered(FORMS["lil"], rows=put(0, [99]), data=put(0, [1.0])), "exceeds"),
]


@pytest.mark.parametrize(("matrix", "message"), BROKEN, ids=lambda x: getattr(x, "format", ""))
def test_broken_structure_is_named(matrix, message):
    with pytest.raises(ValueError, match=f"not a valid {matrix.format.upper()} matrix.*{message}"):
        fastlr.prepare(matrix)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (-1e120, "rescale")]
)
@pytest.mark.parametrize("name", ["X", "csr", "y", "sample_weight", "offset", "l1", "l2"])
def test_unusable_value_is_named(name, value, message):
    arguments = {"X": DENSE, "y": Y}
    if name == "csr":
        name, arguments["X"] = "X", altered(CSR, data=put(-1, value))
    else:
        usable = arguments.get(name, np.ones(4 if name in ("l1", "l2") else 12))
        arguments[name] = put(-1, value)(usable)
    with pytest.raises(ValueError, match=f"^{name} .*{message}"):
        fastlr.solve(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": DENSE[:, 0]}, "X must be a 2D array"),
        ({"X": None}, "X must be a 2D array"),
        ({"X": DENSE[:0]}, "0 sample"),
        ({"X": CSR[:, :0]}, "0 feature"),
        ({"X": [[1, 2], [3]]}, "X must be a rectangular"),
        ({"X": [[10**400]]}, "X must hold numbers"),
        ({"X": CSR * 1j}, "Complex"),
        ({"X": DENSE.astype(str)}, "not strings"),
        ({"X": np.ma.masked_equal(DENSE, 0)}, "masked"),
        ({"X": pd.DataFrame({"a": pd.to_datetime(range(12))})}, "dates"),
        ({"X": pd.DataFrame({"a": [None, *range(11)]}, dtype="Int64")}, "NaN"),
        ({"X": pl.DataFrame({"a": [None, *range(11)]})}, "NaN"),
        ({"X": sp.csr_array((1, 2**31))}, "2,147,483,648 features, and the limit"),
        ({"X": sp.coo_array((2**31, 1))}, "2,147,483,648 samples, and the limit"),
        ({"X": DENSE * 1e-200, "l2": 0}, "unpenalised column of values below"),
        ({"y": Y[1:]}, r"y has shape \(11,\), but X has 12 rows"),
        ({"y": sp.coo_array((10**6, 10**6))}, "y has shape"),
        ({"y": 2 * Y - 1}, r"y in \[0, 1\]"),
        ({"y": Y / 2, "loss": "softmax"}, "class numbers"),
        ({"sample_weight": Y - 1}, "sample_weight must not be negative"),
        ({"sample_weight": Y[1:]}, "sample_weight has shape"),
        ({"sample_weight": 0 * Y}, "Every sample weight is zero"),
        ({"offset": Y[1:]}, "offset has shape"),
        ({"offset": Y, "loss": "softmax"}, "offset has shape"),
        ({"l1": -1}, "l1 must be"),
        ({"l2": np.nan}, "l2 must be"),
        ({"l2": np.ones(5)}, "l2 has shape .* 4 features"),
        ({"penalty_factor": -np.ones(4)}, "penalty_factor must not be negative"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"solver": ["cd"]}, "solver must be one of"),
        ({"solver": "lbfgs", "l1": 1}, "cannot take an L1 penalty.*'cd'"),
        ({"solver": "dual-cd", "l2": 0}, "needs an L2 penalty"),
        ({"selection": "greedy"}, "selection must be one of"),
        ({"tol": "small"}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"random_state": -1}, "random_state must be"),
        ({"intercept": "no"}, "intercept must be"),
        ({"callback": 3}, "callback must be"),
        ({"start": np.zeros(4)}, "start must be an earlier fit"),
        ({"start": SimpleNamespace(coef=np.zeros(5), intercept=0)}, "features have changed"),
        ({"start": SimpleNamespace(coef=np.zeros(4), intercept=np.nan)}, "start contains NaN"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastlr.solve(**{"X": DENSE, "y": Y} | arguments)


@pytest.mark.parametrize("y", [Y.tolist(), Y > 0, Y[:, None], pd.Series(Y), pl.Series(Y)])
def test_targets_in_any_container(y):
    assert_allclose(fastlr.solve(DENSE, y).coef, fastlr.solve(DENSE, Y).coef)
