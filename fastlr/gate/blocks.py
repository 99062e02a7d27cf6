"""Checks for data that comes in blocks of rows. Nothing here imports Dask."""

from typing import Any, NoReturn

import numpy as np

from fastlr.gate.values import read_nonnegative, read_weights
from fastlr.jit import Array


def is_dask(values: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return type(values).__module__.startswith(("dask.", "dask_expr."))


def refuse_dask() -> NoReturn:
    raise ValueError(
        "X is a Dask array, but this needs all rows in one process and cannot be distributed. "
        "Pass X.compute(), or use solve, LogisticRegression (without multi_class='ovo'), "
        "LinearRegression, Ridge, Lasso or ElasticNet."
    )


def read_block_weights(sample_weight: Any, n_rows: int) -> Array:
    """Read the weights of one block, which may all be zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    return np.full(n_rows, read_nonnegative(sample_weight, "sample_weight", n_rows, "rows"))


def require_weight(total: float) -> None:
    """Raise the usual error if the blocks have no weight between them."""
    if not total:
        read_weights(0, 1)
