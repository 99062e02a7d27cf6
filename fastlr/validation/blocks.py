"""Tells data that comes in Dask's blocks from the rest, without importing Dask."""

from typing import Any, NoReturn


def is_dask(values: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return type(values).__module__.startswith(("dask.", "dask_expr."))


def refuse_dask() -> NoReturn:
    raise ValueError(
        "X is a Dask array, but this needs all rows in one process and cannot be distributed. "
        "Pass X.compute(), or use solve, LogisticRegression (without multi_class='ovo'), "
        "LinearRegression, Ridge, Lasso or ElasticNet."
    )
