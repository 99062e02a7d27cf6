"""Builds the Problem from a caller's arguments, and maps its solution back to their units."""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.columns import column_counts, select_columns
from fastlr.matrix.layouts import n_rows, to_scipy
from fastlr.matrix.products import central_squares, column_moments
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from fastlr.objective.penalty import Penalty
from fastlr.objective.problem import Problem, Samples
from fastlr.runtime import memory
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.validation.frames import in_column_order
from fastlr.validation.options import Options, Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import (
    SMALLEST,
    check_block_weights,
    check_choice,
    check_finite,
    check_nonnegative,
    check_offset,
    check_vector,
    require_weight,
)

WORKING_TABLES = 10  # about how many tables of coefficients, and of scores, a solver holds


class Units(NamedTuple):
    """How a table of coefficients relates to the caller's X and y."""

    n_features: int
    columns: Array | slice = slice(None)  # the features that the table has rows for
    shifts: Array | None = None  # subtracted from those columns
    target_shift: float = 0.0  # subtracted from y

    def to_caller(self, table: Array) -> tuple[Array, Any]:
        """Return `coef` and `intercept`: a vector and a number, or a row and a number per class."""
        coef = np.zeros((table.shape[1], self.n_features))
        coef[:, self.columns] = table[:-1].T
        intercept = table[-1] + self._intercept_change(table)
        if len(coef) == 1:
            return coef[0], float(intercept[0])
        return coef, intercept - intercept.mean()

    def to_table(self, coef: Any, intercept: Any, width: int) -> Array:
        coef = np.atleast_2d(np.asarray(coef, np.float64))
        if coef.shape != (width, self.n_features):
            raise ValueError(
                f"start has coefficients of shape {coef.shape}, but this problem needs "
                f"{(width, self.n_features)}: the classes or the features have changed."
            )
        table = np.vstack([coef[:, self.columns].T, np.broadcast_to(intercept, width)])
        check_finite(table, "start")
        table[-1] -= self._intercept_change(table)
        return np.ascontiguousarray(table)

    def _intercept_change(self, table: Array) -> Any:
        return self.target_shift - (0 if self.shifts is None else self.shifts @ table[:-1])


def check_penalty(
    l1: Any, l2: Any, penalty_factor: Any, positive: Any, A: Prepared, scales: Array
) -> Penalty:
    """Fill in the strengths for columns whose penalty acts on `scales * coef`."""

    def per_column(values: Any, name: str) -> Array | float:
        values = in_column_order(values, name, A.column_labels)
        checked = check_nonnegative(values, name, A.shape[1], "features")
        return checked if isinstance(checked, float) else checked[A.columns]

    factors = 1.0 if penalty_factor is None else per_column(penalty_factor, "penalty_factor")
    lasso, ridge = np.zeros(len(scales) + 1), np.zeros(len(scales) + 1)
    np.multiply(per_column(l1, "l1") * factors, scales, out=lasso[:-1])
    np.multiply(per_column(l2, "l2") * factors, scales, out=ridge[:-1])
    ridge[:-1] *= scales
    if positive:
        return Penalty(lasso, np.append(np.full(len(scales), np.inf), 0.0), ridge)
    return Penalty(lasso, lasso, ridge)


def build_problem(task: Task, options: Options, pool: Pool) -> tuple[Problem, Units]:
    """Check everything but X. The rows are seen only through `blocks`, wherever those are."""
    A, y, loss, l1, l2, sample_weight, offset = task
    check_choice(loss, "loss", ("logistic", "softmax", "squared"))
    intercept, penalty_factor, positive = (
        options.intercept,
        options.penalty_factor,
        options.positive,
    )
    blocks = A.blocks(y, sample_weight, offset).apply(_check_vectors, loss)
    lows, highs, totals, sums = zip(*blocks.peek(_survey), strict=True)
    require_weight(total_weight := sum(totals))
    loss_function = _choose_loss(loss, min(lows), max(highs))
    width, (n_samples, n_features) = loss_function.width(), A.shape
    n_local = 0 if A.on_cluster else n_samples
    memory.require(
        width * (WORKING_TABLES * (A.n_columns + n_local) + n_features),
        f"A fit of {width:,} x {n_features:,} coefficients to {n_samples:,} rows",
    )

    scales = np.ones(A.n_columns)
    if options.standardize:
        scales = _deviations(A.shift(blocks)[0], total_weight)
        if intercept:
            scales[scales == 0] = 1  # any penalty will do to keep a constant column at zero

    blocks, shifts = A.shift(blocks) if intercept else (blocks, None)
    target_shift = 0.0
    if intercept and loss == "squared":
        # One of its own values, so that a constant target becomes exactly zero.
        _, target_shift = min(blocks.peek(_nearest_target, sum(sums) / total_weight))
    units = Units(n_features, A.columns, shifts, target_shift)
    penalty = check_penalty(l1, l2, penalty_factor, positive, A, scales)

    blocks = blocks.apply(_finish, target_shift, width)
    if isinstance(blocks, LocalShards):
        [samples] = blocks.parts
        shards, by_columns = samples.split(pool), A.by_columns(samples.X)
        problem = Problem(loss_function, penalty, intercept, shards, samples, pool, by_columns)
    else:
        problem = Problem(loss_function, penalty, intercept, blocks, None, pool, sizes=A.sizes)
    if problem.has_free_features:
        _refuse_vanishing_columns(blocks, penalty)
    return problem, units


def _check_vectors(rows: Samples, loss: str) -> Samples:
    n = n_rows(rows.X)
    y = check_vector(rows.y, "y", n)
    if loss == "softmax" and (y.min() < 0 or (y != np.floor(y)).any()):
        raise ValueError("The softmax loss needs y to hold class numbers: 0, 1, 2 and so on.")
    return Samples(rows.X, y, check_block_weights(rows.weights, n), rows.offset)


def _survey(rows: Samples) -> list[tuple[Any, ...]]:
    return [(rows.y.min(), rows.y.max(), rows.weights.sum(), rows.weights @ rows.y)]


def _choose_loss(name: str, low: float, high: float) -> Loss:
    """Return the loss for targets in this range."""
    if name == "squared":
        return SquaredLoss()
    if name == "softmax":
        return SoftmaxLoss(max(int(high) + 1, 2))
    if low < 0 or high > 1:
        raise ValueError(f"The logistic loss needs y in [0, 1], not in [{low:g}, {high:g}].")
    return LogisticLoss()


def _nearest_target(rows: Samples, mean: float) -> list[tuple[float, float]]:
    distances = np.where(rows.weights, np.abs(rows.y - mean), np.inf)
    nearest = distances.argmin()
    return [(distances[nearest], float(rows.y[nearest]))]


def _finish(rows: Samples, target_shift: float, width: int) -> Samples:
    y = rows.y - target_shift if target_shift else rows.y
    return Samples(rows.X, y, rows.weights, check_offset(rows.offset, len(y), width))


def _deviations(blocks: Shards, total_weight: float) -> Array:
    """Return the weighted standard deviation of each column."""
    moments = blocks.sum(lambda rows: column_moments(rows.X, rows.weights / total_weight))
    means, squares = moments[:-1].T
    return np.sqrt(central_squares(squares, means**2, if_constant=0.0))


def _refuse_vanishing_columns(blocks: Shards, penalty: Penalty) -> None:
    """Without a penalty, a column whose squares underflow would pass for an empty one."""
    squares = blocks.sum(lambda rows: column_moments(rows.X, np.ones(len(rows.y))))[:-1, 1]
    suspects = (squares < SMALLEST**2) & penalty.free()[:-1]
    if suspects.any() and blocks.sum(_magnitude, suspects) > 0:
        raise ValueError(f"X has an unpenalised column of values below {SMALLEST}; rescale it.")


def _magnitude(rows: Samples, chosen: Array) -> float:
    columns = np.flatnonzero(chosen & (column_counts(rows.X) > 0))
    return float(abs(to_scipy(select_columns(rows.X, columns))).sum()) if len(columns) else 0.0
