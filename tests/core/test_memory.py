"""Peak memory, and allocations that cannot succeed. Kernels cannot allocate, so all is traced."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

import fastlr
from fastlr.runtime import memory

N_ROWS, N_COLUMNS, ROW_LENGTH = 2000, 3000, 500
VECTORS = 8 * 60 * (N_ROWS + N_COLUMNS)  # bytes; less than the indices of X alone


@cache
def long_rows():
    rng = np.random.default_rng(0)
    band = N_COLUMNS // ROW_LENGTH
    columns = rng.integers(band, size=(N_ROWS, ROW_LENGTH)) + band * np.arange(ROW_LENGTH)
    values, indptr = rng.normal(size=columns.size) / 10, ROW_LENGTH * np.arange(N_ROWS + 1)
    X = sp.csr_array((values, columns.ravel().astype(np.int32), indptr.astype(np.int32)))
    return X, X @ rng.normal(size=N_COLUMNS) > 0


def peak_bytes(X, y, **options):
    fastlr.solve(X, y, **options)  # the compiler allocates too
    tracemalloc.start()
    try:
        fastlr.solve(X, y, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("solver", "l1"), [("saga", 0), ("saga", 0.1), ("sag", 0), ("sgd", 0.1)])
def test_row_solvers_hold_only_vectors(solver, l1):
    X, y = long_rows()
    peak = peak_bytes(X, y, solver=solver, l1=l1, l2=30.0, max_iter=20)
    assert peak < VECTORS < X.indices.nbytes


def test_dual_cd_holds_a_copy_of_half_the_size():
    X, y = long_rows()
    peak = peak_bytes(X, y, solver="dual-cd", l2=30.0, max_iter=20)
    assert peak < (X.data.nbytes + X.indices.nbytes) / 2 + VECTORS


@pytest.mark.parametrize("l1", [0.3, 1.5, 3.0])
def test_cd_holds_at_most_one_copy(l1):
    X, y = long_rows()
    peak = peak_bytes(X, y, solver="cd", l1=l1, l2=0.0)
    assert peak < X.data.nbytes + X.indices.nbytes + VECTORS


@pytest.mark.parametrize("options", [{}, {"l1": 0.1, "l2": 0.0}])
def test_hashed_features_cost_little_beyond_their_coefficients(options):
    X, y = long_rows()
    few = X[:100, :200]
    wide = sp.csr_array((few.data, few.indices * 20_000, few.indptr), shape=(100, 2**22))
    assert peak_bytes(wide, y[:100], **options) < 2 * 8 * wide.shape[1]


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.eye(2), [0, 10**9], {"loss": "softmax"}, "1,000,000,001 x 2 coefficients"),
        (np.broadcast_to(np.int8(1), (10**6, 10**6)), None, {}, "copy of X needs 7,450.6 GiB"),
        (sp.coo_array((2**31 - 1, 1)), None, {}, "this many rows needs 128.0 GiB"),
    ],
    ids=["classes", "conversion", "rows"],
)
def test_impossible_allocation_is_refused_with_its_size(monkeypatch, X, y, options, message):
    monkeypatch.setattr(memory, "installed", lambda: 2**30)
    with pytest.raises(MemoryError, match=f"{message}.* this machine has 1.0 GiB"):
        fastlr.solve(X, y, **options)


@pytest.mark.parametrize("solver", ["newton-cholesky", "bfgs"])
def test_square_matrices_are_refused_on_wide_data(monkeypatch, solver):
    monkeypatch.setattr(memory, "installed", lambda: 2**30)
    X = np.random.default_rng(0).normal(size=(2, 70_000))  # its square overflows 32 bits
    with pytest.raises(ValueError, match=r"GiB of memory .* use one of 'auto'"):
        fastlr.solve(X, [0, 1], solver=solver)
    assert fastlr.solve(X, [0, 1]).converged
