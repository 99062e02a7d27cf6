"""Fills the compile cache ahead of time, by fitting made-up data down every common route."""

from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlr import cache
from fastlr.api import prepare, solve
from fastlr.gate.values import read_choice

FORMATS = ("csr", "ones", "dense")
LOSSES = ("logistic", "softmax", "squared")

# Rows, columns and entries in a row. Each shape leads `auto` to other kernels.
FULL, NARROW, WIDE, HASHED = (200, 12, 12), (1000, 120, 3), (300, 500, 250), (40, 4000, 5)
TALL = (2**16 + 1, 3000, 4)  # a transpose needs wider indices for this many rows


def precompile(
    *,
    formats: Collection[str] = FORMATS,
    dtypes: Collection[str] = ("float64", "float32"),
    index_dtypes: Collection[str] = ("int32", "int64"),
    losses: Collection[str] = LOSSES,
    sgd: bool = True,
) -> Path:
    """Compile and store the kernels of default fits and predictions, as for a container image.

    This takes a few minutes. The arguments narrow it to the data that you will have.

    Parameters
    ----------
    formats : collection of {"csr", "ones", "dense"}
        Every sparse format counts as `"csr"`, or as `"ones"` if all its stored values are 1.
    dtypes : collection of {"float64", "float32"}
        Every other type of value counts as `"float64"`.
    index_dtypes : collection of {"int32", "int64"}
    losses : collection of {"logistic", "softmax", "squared"}
    sgd : bool
        Whether to include `SGDClassifier` and `SGDRegressor`.

    Returns
    -------
    pathlib.Path
        The folder that holds the kernels.
    """
    kinds = list(
        product(
            [read_choice(each, "Each of formats", FORMATS) for each in formats],
            [read_choice(each, "Each of dtypes", ("float64", "float32")) for each in dtypes],
            [
                read_choice(each, "Each of index_dtypes", ("int32", "int64"))
                for each in index_dtypes
            ],
            [read_choice(each, "Each of losses", LOSSES) for each in losses],
        )
    )
    marker = cache.store("precompiled", b"")
    if marker is None:
        tried = " or ".join(map(str, cache.folders()))
        raise OSError(f"Cannot write to {tried}. Set NUMBA_CACHE_DIR to a writable folder.")
    for form, dtype, index_dtype, loss in kinds:
        for shape in (
            (FULL, NARROW, WIDE) if form == "dense" else (FULL, NARROW, WIDE, HASHED, TALL)
        ):
            X = _matrix(shape, form, dtype, index_dtype)
            y = np.arange(X.shape[0]) % (3 if loss == "softmax" else 2)
            A = prepare(X)
            for options in _routes(shape):
                solve(A, y, loss, n_jobs=1, **options)
            if shape != TALL:
                _fit_and_predict(X, y, loss, sgd)
    return marker.parent


def _matrix(shape: tuple[int, int, int], form: str, dtype: str, index_dtype: str) -> Any:
    """Return a matrix whose rows hold their columns unsorted, as those of text vectorisers do."""
    n_rows, n_columns, length = shape
    rng = np.random.default_rng(0)
    band = n_columns // length
    columns = rng.integers(band, size=(n_rows, length)) + band * np.arange(length)[::-1]
    values = np.ones(columns.size) if form == "ones" else rng.random(columns.size)
    indices, indptr = columns.ravel(), length * np.arange(n_rows + 1)
    X = sp.csr_array((values.astype(dtype), indices, indptr), shape=(n_rows, n_columns))
    X.indices, X.indptr = indices.astype(index_dtype), indptr.astype(index_dtype)
    return X.toarray() if form == "dense" else X


def _routes(shape: tuple[int, int, int]) -> Iterator[dict[str, Any]]:
    yield {"l1": 0.01, "l2": 0.0, "max_iter": 8}
    if shape in (WIDE, TALL):
        yield {"solver": "cd", "max_iter": 5}  # with no L1 penalty, every column takes part
    if shape in (FULL, NARROW):
        yield {"l1": 1.0, "l2": 0.0}
        yield {"l2": 0.0, "max_iter": 3}
        # On real sizes `auto` turns to these.
        yield from ({"solver": name, "max_iter": 2} for name in ("dual-cd", "newton-cg", "saga"))


def _fit_and_predict(X: Any, y: Any, loss: str, sgd: bool) -> None:
    # Imported here, so that `import fastlr` does not import scikit-learn.
    from fastlr.estimators.linear import Ridge
    from fastlr.estimators.logistic import LogisticRegression
    from fastlr.estimators.sgd import SGDClassifier, SGDRegressor

    models: list[Any] = [Ridge() if loss == "squared" else LogisticRegression()]
    if sgd:
        models.append((SGDRegressor if loss == "squared" else SGDClassifier)(max_iter=2, tol=None))
    for model in models:
        model.fit(X, y)
        for rows in X, X[:1], X.tocsc() if sp.issparse(X) else np.asfortranarray(X):
            model.predict(rows)
