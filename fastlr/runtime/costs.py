"""The cost model, and the one rule for choosing between iterating and factoring.

The unit is the time that a sparse pass spends on one entry: about a nanosecond. Nothing reads a
clock, so the same input always takes the same route.
"""

import math
from typing import Any

from fastlr.runtime import memory

CALL = 50_000  # Python's share of a pass.
ROW = 10  # Evaluating the loss, and starting on a row.
COLUMN = 10  # The vector operations on one coefficient.
ROUND = 5e7  # Asking a cluster for anything.
DENSE_SPEED = 3  # Dense entries that a pass reads in one unit.
BLAS_SPEED = 12  # Multiply-adds that a matrix product does in one unit.
CELL = 20  # Copying, scaling and mirroring one cell of a square matrix.
SQUARE_MATRICES = 5  # How many are held at once while a Hessian is formed and factored.


def pass_cost(n_entries: float, n_rows: float, n_columns: float, dense: bool = False) -> float:
    """Return the cost of one product with a matrix. A Hessian product is two of these."""
    return n_entries / (DENSE_SPEED if dense else 1) + ROW * n_rows + COLUMN * n_columns + CALL


def dense_gram_cost(n_rows: float, side: float) -> float:
    return n_rows * side * (side / 2 / BLAS_SPEED + 1)


def sparse_gram_cost(n_rows: float, n_entries: Any) -> Any:
    """Return the cost for rows of equal length."""
    return n_entries * (n_entries / max(n_rows, 1) / 2 + 2)


def gram_cost(n_rows: float, n_entries: float, side: float) -> float:
    return min(sparse_gram_cost(n_rows, n_entries), dense_gram_cost(n_rows, side))


def cholesky_floats(side: float) -> float:
    return SQUARE_MATRICES * float(side) ** 2


def cholesky_work(side: Any) -> Any:
    return side**3 / 6 / BLAS_SPEED + CELL * side**2


def cholesky_cost(side: float) -> float:
    """Return infinity if the matrices do not fit in memory."""
    if not memory.fits(cholesky_floats(side)):
        return math.inf
    return cholesky_work(float(side))


def should_factor(cost: float, iterating: float) -> bool:
    """Factor once iterating has cost, or is forecast to cost, as much as that would.

    This is the ski rental rule: without a forecast, it costs at most twice the better choice.
    """
    return cost <= iterating and cost < math.inf
