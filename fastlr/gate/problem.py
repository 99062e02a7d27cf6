"""Builds the Problem from a caller's arguments, and maps its solution back to their units."""

from typing import Any, NamedTuple

import numpy as np

from fastlr import memory
from fastlr.gate.prepared import Prepared
from fastlr.gate.values import (
    SMALLEST,
    check_finite,
    read_choice,
    read_flag,
    read_nonnegative,
    read_offset,
    read_vector,
    read_weights,
)
from fastlr.jit import Array
from fastlr.matrix.columns import column_counts, select_columns
from fastlr.matrix.layouts import Layout, n_rows, to_scipy
from fastlr.matrix.products import column_moments
from fastlr.model.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from fastlr.model.penalty import Penalty
from fastlr.model.problem import Problem, Samples
from fastlr.threads import Pool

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


def read_target(y: Any, loss: str, n_samples: int) -> tuple[Array, Loss]:
    read_choice(loss, "loss", ("logistic", "softmax", "squared"))
    target = read_vector(y, "y", n_samples)
    if loss == "squared":
        return target, SquaredLoss()
    low, high = target.min(), target.max()
    if loss == "logistic":
        if low < 0 or high > 1:
            raise ValueError(f"The logistic loss needs y in [0, 1], not in [{low:g}, {high:g}].")
        return target, LogisticLoss()
    if low < 0 or (target != np.floor(target)).any():
        raise ValueError("The softmax loss needs y to hold class numbers: 0, 1, 2 and so on.")
    return target, SoftmaxLoss(max(int(high) + 1, 2))


def read_penalty(
    l1: Any, l2: Any, penalty_factor: Any, positive: Any, units: Units, scales: Array
) -> Penalty:
    """Fill in the strengths for columns whose penalty acts on `scales * coef`."""

    def per_column(values: Any, name: str) -> Array | float:
        checked = read_nonnegative(values, name, units.n_features, "features")
        return checked if isinstance(checked, float) else checked[units.columns]

    factors = 1.0 if penalty_factor is None else per_column(penalty_factor, "penalty_factor")
    lasso, ridge = np.zeros(len(scales) + 1), np.zeros(len(scales) + 1)
    np.multiply(per_column(l1, "l1") * factors, scales, out=lasso[:-1])
    np.multiply(per_column(l2, "l2") * factors, scales, out=ridge[:-1])
    ridge[:-1] *= scales
    if read_flag(positive, "positive"):
        return Penalty(lasso, np.append(np.full(len(scales), np.inf), 0.0), ridge)
    return Penalty(lasso, lasso, ridge)


def build_problem(
    A: Prepared,
    y: Any,
    pool: Pool,
    *,
    loss: str,
    l1: Any,
    l2: Any,
    intercept: bool,
    sample_weight: Any,
    offset: Any,
    penalty_factor: Any,
    standardize: bool,
    positive: bool,
) -> tuple[Problem, Units]:
    n_samples, n_features = A.shape
    target, loss_function = read_target(y, loss, n_samples)
    width = loss_function.width()
    memory.require(
        width * (WORKING_TABLES * (A.layout.n_columns + n_samples) + n_features),
        f"A fit of {width:,} x {n_features:,} coefficients to {n_samples:,} rows",
    )
    weights = read_weights(sample_weight, n_samples)
    intercept = read_flag(intercept, "intercept")

    X, shifts = A.shifted if intercept else (A.layout, None)
    target_shift = 0.0
    if intercept and loss == "squared":
        # One of its own values, so that a constant target becomes exactly zero.
        mean = weights @ target / weights.sum()
        target_shift = float(target[np.argmin(np.where(weights, np.abs(target - mean), np.inf))])
        target -= target_shift
    units = Units(n_features, A.columns, shifts, target_shift)

    scales: Array = np.broadcast_to(1.0, X.n_columns)
    if read_flag(standardize, "standardize"):
        scales = A.deviations(weights)
        if intercept:
            scales[scales == 0] = 1  # any penalty will do to keep a constant column at zero
    penalty = read_penalty(l1, l2, penalty_factor, positive, units, scales)

    samples = Samples(X, target, weights, read_offset(offset, n_samples, width))
    shards = samples.split(pool)
    problem = Problem(loss_function, penalty, intercept, shards, samples, pool, A.by_columns(X))
    if problem.has_free_features:
        _refuse_vanishing_columns(X, penalty)
    return problem, units


def _refuse_vanishing_columns(X: Layout, penalty: Penalty) -> None:
    """Without a penalty, a column whose squares underflow would pass for an empty one."""
    squares = column_moments(X, np.ones(n_rows(X)))[:-1, 1]
    suspects = (squares < SMALLEST**2) & (penalty.l1 + penalty.l2 == 0)[:-1]
    if suspects.any():
        columns = np.flatnonzero(suspects & (column_counts(X) > 0))
        if len(columns) and abs(to_scipy(select_columns(X, columns))).sum() > 0:
            raise ValueError(f"X has an unpenalised column of values below {SMALLEST}; rescale it.")
