"""Builds the Problem from a caller's arguments."""

import math
from typing import Any

import numpy as np

from fastlr.matrix.columns import column_counts, select_columns
from fastlr.matrix.layouts import n_rows, to_scipy
from fastlr.matrix.products import column_moments
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.data import Data, Origin, Samples
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.objective.problem import Problem, deviations
from fastlr.runtime import memory
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.validation.bounds import check_bounds, with_columns
from fastlr.validation.frames import in_column_order
from fastlr.validation.options import LOSSES, Options, Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.units import Units
from fastlr.validation.values import (
    SMALLEST,
    check_block_weights,
    check_choice,
    check_nonnegative,
    check_offset,
    check_vector,
    require_weight,
)

WORKING_TABLES = 10  # A solver holds about so many tables of coefficients, and of scores.
ORDINARY_WEIGHTS = 2**-20, 2**20  # A mean weight outside this range is scaled to about 1.
STRONGEST = 1e250  # Beside such weights, a stronger penalty would change nothing but overflow.


def build_problem(task: Task, options: Options, pool: Pool) -> tuple[Problem, Units]:
    """Check everything but X. The rows are seen only through `blocks`, wherever those are."""
    A, intercept = task.A, options.intercept
    bounds = None if options.bounds is None else check_bounds(options.bounds, options.positive, A)
    if bounds is not None:
        A = with_columns(A, (bounds[0] > 0) | (bounds[1] < 0))
    kind = LOSSES[check_choice(task.loss, "loss", LOSSES)]
    blocks = A.blocks(task.y, task.sample_weight, task.offset).apply(_check_vectors, kind)
    largest, totals, sums = zip(*blocks.peek(_survey), strict=True)
    total_weight, loss = sum(totals), kind.for_targets(max(largest))
    require_weight(total_weight)
    _require_memory(A, loss.n_outputs)

    scales, shifts = np.ones(A.n_columns), None
    if intercept or options.standardize:
        shifted, found = A.shift(blocks)
        if options.standardize:
            scales = deviations(shifted, total_weight)
        if intercept:
            blocks, shifts = shifted, found
            scales[scales == 0] = 1  # Any penalty will do to keep a constant column at zero.
    target_shift = 0.0
    if intercept and loss.translation_invariant:
        # It is one of y's own values, so that a constant target becomes exactly zero.
        _, target_shift = min(blocks.peek(_nearest_target, sum(sums) / total_weight))
    weight_scale = _weight_scale(total_weight / A.shape[0])
    present = _present_classes(blocks, loss) if intercept else None
    units = Units(A.shape[1], A.columns, shifts, target_shift, weight_scale, present)
    blocks = blocks.apply(_to_units, units._replace(columns=slice(None), shifts=None), loss)
    if present is not None:
        loss = kind(int(present.sum()))

    origin = Origin(A.precisions, shifts, target_shift)
    if isinstance(blocks, LocalShards):
        [samples] = blocks.parts
        data = Data.in_process(samples, pool, origin, A.by_columns(samples.X))
    else:
        data = Data(blocks, pool, origin=origin, cluster_sizes=A.sizes)
    penalty = _check_penalty(task._replace(A=A), options, scales, weight_scale)
    if bounds is not None:
        penalty = penalty.within(*bounds[:, A.columns])
    problem = Problem(loss, penalty, intercept, data)
    if problem.has_unpenalised:
        _refuse_vanishing_columns(blocks, problem.penalty)
    return problem, units


def _check_penalty(task: Task, options: Options, scales: Array, weight_scale: float) -> Penalty:
    """Fill in the strengths for columns whose penalty acts on `scales * coef`."""
    A = task.A

    def per_column(values: Any, name: str) -> Array | float:
        values = in_column_order(values, name, A.column_labels)
        checked = check_nonnegative(values, name, A.shape[1], "features")
        return checked if isinstance(checked, float) else checked[A.columns]

    given = options.penalty_factor
    factors = 1.0 if given is None else per_column(given, "penalty_factor")
    l1, l2 = per_column(task.l1, "l1") * factors, per_column(task.l2, "l2") * factors
    penalty = Penalty.elastic_net(l1, l2, scales, options.positive)
    if weight_scale != 1:
        for strengths in penalty.l1, penalty.l2:
            np.minimum(strengths / weight_scale, STRONGEST, out=strengths)
    return penalty


def _require_memory(A: Prepared, width: int) -> None:
    n_samples, n_features = A.shape
    n_local = 0 if A.on_cluster else n_samples
    memory.require(
        width * (WORKING_TABLES * (A.n_columns + n_local) + n_features),
        f"A fit of {width:,} x {n_features:,} coefficients to {n_samples:,} rows",
    )


def _check_vectors(rows: Samples, kind: type[Loss]) -> Samples:
    n = n_rows(rows.X)
    y = check_vector(rows.y, "y", n)
    kind.check_targets(y)
    return Samples(rows.X, y, check_block_weights(rows.weights, n), rows.offset)


def _survey(rows: Samples) -> list[tuple[float, float, float]]:
    """Return the largest target, the total weight and the weighted sum of the targets."""
    return [(rows.y.max(), rows.weights.sum(), float(rows.weights @ rows.y))]


def _nearest_target(rows: Samples, mean: float) -> list[tuple[float, float]]:
    distances = np.where(rows.weights, np.abs(rows.y - mean), np.inf)
    nearest = distances.argmin()
    return [(distances[nearest], float(rows.y[nearest]))]


def _weight_scale(mean_weight: float) -> float:
    """Return a power of two, since dividing by one is exact."""
    if ORDINARY_WEIGHTS[0] <= mean_weight <= ORDINARY_WEIGHTS[1]:
        return 1.0
    return math.ldexp(1.0, math.frexp(mean_weight or math.ulp(0.0))[1])


def _present_classes(blocks: Shards, loss: Loss) -> Array | None:
    """An intercept lets a class without weight vanish, so the others are fitted without it."""
    if loss.n_outputs == 1:
        return None
    present = loss.scores_in_use(
        blocks.peek(lambda rows: loss.outcome_totals(rows.y, rows.weights))
    )
    return present if 1 < present.sum() < len(present) else None


def _to_units(rows: Samples, units: Units, loss: Loss) -> Samples:
    X, y, weights, offset = rows
    offset = check_offset(offset, len(y), loss.n_outputs)
    if units.target_shift:
        y = y - units.target_shift
    if units.weight_scale != 1:
        weights = weights / units.weight_scale
    if units.present is not None:
        y = np.maximum(np.cumsum(units.present) - 1.0, 0)[y.astype(np.intp)]
        offset = offset.compress(units.present, axis=1)
    return Samples(X, y, weights, offset)


def _refuse_vanishing_columns(blocks: Shards, penalty: Penalty) -> None:
    """Without a penalty, a column whose squares underflow would pass for an empty one."""
    squares = blocks.sum(lambda rows: column_moments(rows.X, np.sign(rows.weights)))[:-1, 1]
    suspects = (squares < SMALLEST**2) & penalty.unpenalised()[:-1]
    if suspects.any() and blocks.sum(_magnitude, suspects) > 0:
        raise ValueError(f"X has an unpenalised column of values below {SMALLEST}; rescale it.")


def _magnitude(rows: Samples, chosen: Array) -> float:
    columns = np.flatnonzero(chosen & (column_counts(rows.X) > 0))
    if not len(columns):
        return 0.0
    return float((np.sign(rows.weights) @ abs(to_scipy(select_columns(rows.X, columns)))).sum())
