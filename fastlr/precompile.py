"""Fills the compile cache ahead of time, by fitting made-up data down every common route."""

from collections.abc import Collection
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from fastlr.api import prepare, solve
from fastlr.multifit.path import path
from fastlr.runtime import cache
from fastlr.runtime.docstrings import documented
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import members
from fastlr.solvers.dual_cd.replicas import Replicas
from fastlr.solvers.registry import UnsuitedSolverError
from fastlr.validation.options import LossName
from fastlr.validation.values import check_choice
lazy from fastlr.estimators.linear import Ridge
lazy from fastlr.estimators.logistic import LogisticRegression
lazy from fastlr.estimators.poisson import PoissonRegressor
lazy from fastlr.estimators.sgd import SGDClassifier, SGDRegressor
lazy from fastlr.estimators.svm import LinearSVC

type Format = Literal["csr", "ones", "dense"]
type Dtype = Literal["float64", "float32"]
type IndexDtype = Literal["int32", "int64"]

FORMATS = members(Format)
DTYPES = members(Dtype)
INDEX_DTYPES = members(IndexDtype)
LOSSES = members(LossName)

_LASSO = {"l1": 1.0, "l2": 0.0}
_WEAK_LASSO = {"l1": 0.01, "l2": 0.0, "max_iter": 8}
_BY_COLUMNS = {"solver": "cd", "max_iter": 5}  # With no L1 penalty, every column takes part.
_NAMED = [{"solver": name, "max_iter": 3} for name in ("dual-cd", "newton-cg", "saga")]
# So small a tolerance makes the certificate compute its products in twice the precision.
_TIGHT = {"l2": 0.0, "tol": 1e-30, "max_iter": 20}
_SCHUR = [{"solver": name, "max_iter": 2} for name in ("newton-cg/schur", "cd/schur")]
# Well-conditioned rows are read from X itself, and others from a compact copy.
_EPOCHS = [{"solver": "dual-cd", "l2": l2, "max_iter": 3} for l2 in (1e3, 1e-2)]
_USUAL = [_LASSO, _WEAK_LASSO, _TIGHT, *_NAMED]
# On random labels a weakly penalised SVM takes long, and its later steps compile nothing new.
_BRIEF: dict[str, Any] = {"squared_hinge": {"max_iter": 15}, "hinge": {"max_iter": 2}}
# Shapes as rows, columns and entries in a row, each with fits that reach kernels of their own.
_MODEST: dict[tuple[int, int, int], list[Any]] = {
    (200, 12, 12): _USUAL,
    (1000, 120, 3): _USUAL,
    (400, 500, 250): [_WEAK_LASSO, _BY_COLUMNS],
    (40, 4000, 5): [_WEAK_LASSO],  # mostly empty columns
}
_SPARSE_ONLY: dict[tuple[int, int, int], list[Any]] = {
    (1500, 1600, 4): [{"solver": "newton-cg", "l2": 1e-5}, {"l1": 1e-3, "l2": 0.0}],  # elimination
    # These two need wider indices: for the rows of a transpose, and for the columns of a copy.
    (2**16 + 1, 3000, 4): [_WEAK_LASSO, _BY_COLUMNS, *_SCHUR],
    (4200, 140_000, 64): [*_EPOCHS, *_SCHUR],
}


@documented()
def precompile(
    *,
    formats: Collection[Format] = FORMATS,
    dtypes: Collection[Dtype] = DTYPES,
    index_dtypes: Collection[IndexDtype] = INDEX_DTYPES,
    losses: Collection[LossName] = LOSSES,
    sgd: bool = True,
) -> Path:
    """Compile and store the kernels of default fits and predictions, as for a container image.

    This takes a few minutes. The arguments narrow it to the data that you will have.

    Parameters
    ----------
    formats : collection of {"csr", "ones", "dense"}
        How X is stored. Every sparse format counts as "csr", or as "ones" if all its stored values
        are 1. An array that is mostly zeros needs both "dense" and "csr", with "int32".
    dtypes : collection of {"float64", "float32"}
        The types of the values of X. Every other type counts as "float64".
    index_dtypes : collection of {"int32", "int64"}
        The types of a sparse matrix's indices.
    losses : collection of {"logistic", "softmax", "squared", "poisson", "squared_hinge", "hinge"}
        "logistic" is for two classes, "softmax" for more, and "squared" for regression.
        "poisson" is for `PoissonRegressor`, and the hinges for `LinearSVC`.
    sgd : bool
        Whether to include `SGDClassifier` and `SGDRegressor`.

    Returns
    -------
    pathlib.Path
        The folder that holds the kernels.

    Raises
    ------
    OSError
        If no folder can be written to. Set `NUMBA_CACHE_DIR` to one that can.

    Examples
    --------
    For linear regression on NumPy arrays of float64:

    >>> folder = fastlr.precompile(
    ...     formats=["dense"], dtypes=["float64"], losses=["squared"], sgd=False
    ... )
    >>> any(folder.glob("*.kernel"))
    True
    """
    for chosen, name, choices in (
        (formats, "formats", FORMATS),
        (dtypes, "dtypes", DTYPES),
        (index_dtypes, "index_dtypes", INDEX_DTYPES),
        (losses, "losses", LOSSES),
    ):
        for each in chosen:
            check_choice(each, f"Each of {name}", choices)
    marker = cache.store("precompiled", b"")
    if marker is None:
        tried = " or ".join(map(str, cache.folders()))
        raise OSError(f"Cannot write to {tried}. Set NUMBA_CACHE_DIR to a writable folder.")
    for form, dtype, index_dtype, loss in product(formats, dtypes, index_dtypes, losses):
        for shape, fits in (_MODEST if form == "dense" else _MODEST | _SPARSE_ONLY).items():
            X = _matrix(shape, form, dtype, index_dtype)
            A = prepare(X)
            y = np.arange(X.shape[0]) % (3 if loss == "softmax" else 2)
            for options in fits:
                with suppress(UnsuitedSolverError):
                    solve(A, y, loss, n_jobs=1, **options | _BRIEF.get(loss, {}))
            path(A, y, loss, strengths=3, eps=0.9, n_jobs=1, **_BRIEF.get(loss, {}))
            if shape in _MODEST:
                _fit_and_predict(X, y, loss, sgd)
    _merge_replicas()
    return marker.parent


def _merge_replicas() -> None:
    """Only a fit to tens of millions of entries would reach these kernels."""
    replicas = Replicas(np.zeros((1, 2), np.float32), np.ones(1), Pool(), size=2)
    replicas.run(lambda rows, copy: copy, np.arange(2))


def _matrix(shape: tuple[int, int, int], form: str, dtype: str, index_dtype: str) -> Any:
    """Return a matrix whose rows hold their columns unsorted, as those of text vectorisers do."""
    n_rows, n_columns, length = shape
    rng = np.random.default_rng(0)
    band = n_columns // length
    columns = rng.integers(band, size=(n_rows, length)) + band * np.arange(length)[::-1]
    values = np.ones(columns.size) if form == "ones" else rng.random(columns.size)
    indices = columns.ravel()
    indptr = length * np.arange(n_rows + 1)
    X = sp.csr_array((values.astype(dtype), indices, indptr), shape=(n_rows, n_columns))
    X.indices = indices.astype(index_dtype)
    X.indptr = indptr.astype(index_dtype)
    return X.toarray() if form == "dense" else X


def _fit_and_predict(X: Any, y: Any, loss: str, sgd: bool) -> None:
    by_loss = {
        "squared": Ridge(),
        "poisson": PoissonRegressor(),
        "squared_hinge": LinearSVC(),
        "hinge": LinearSVC(loss="hinge", C=0.01),
    }
    models: list[Any] = [by_loss.get(loss, LogisticRegression())]
    if sgd and loss in ("logistic", "softmax", "squared"):
        models.append((SGDRegressor if loss == "squared" else SGDClassifier)(max_iter=2, tol=None))
    others = [X.tocsc(), X.tocoo()] if sp.issparse(X) else [np.asfortranarray(X)]
    for model in models:
        model.fit(X, y)
        for rows in X, X[:1], *others:
            model.predict(rows)
        model.sparsify().predict(X)
    if loss == "squared":
        Ridge(solver="newton-cholesky").fit(X[:, :12], np.column_stack([y, y]))
