"""Tells Dask's arrays and frames from other data, without importing Dask."""

from typing import Any, NoReturn


def is_dask(values: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    # xarray follows the protocol of Dask's collections too, but has no partitions of its own.
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "npartitions")


def refuse_dask() -> NoReturn:
    raise ValueError(
        "X is a Dask array, but this needs all rows in one process and cannot be distributed. "
        "Pass X.compute(), or use solve, LogisticRegression (without multi_class='ovo'), "
        "LinearSVC (with the squared hinge), LinearRegression, Ridge, Lasso, ElasticNet or "
        "PoissonRegressor."
    )
