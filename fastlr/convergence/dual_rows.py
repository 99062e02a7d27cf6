"""A dual point as it lies on the row shards: its moves, and its sums over the rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlr.convergence.certificate import Dual
from fastlr.convergence.rounding import PAIRWISE, UNIT, sum_rounding
from fastlr.matrix.compensated import multiply_transposed_accurately
from fastlr.matrix.products import multiply_transposed
from fastlr.matrix.shards import Shards, Sums
from fastlr.objective.hessian import curve_rows, intercept_hessian, mean_diagonals
from fastlr.objective.losses import Loss, RowPair, fenchel_young_rows
from fastlr.objective.point import Scored, scored_at
from fastlr.objective.problem import Problem
from fastlr.runtime.types import EPSILON, TINY, Array


class DualRows(NamedTuple):
    """One shard of a dual point."""

    primal: Scored  # the point that it is compared with
    duals: Array
    curvatures: Array  # the metric in which it moves


class ColumnSums(NamedTuple):
    """`[X, 1]' theta`, with what is known of its rounding."""

    gradient: Array
    noise: Array  # from the summation alone
    magnitudes: Array  # at least `|[X, 1]|' |theta|`
    dual_totals: Array


def own_slopes(rows: Scored) -> DualRows:
    return DualRows(rows, rows.slopes, rows.curvatures)


def slopes_at(pair: tuple[Scored, Array], loss: Loss) -> DualRows:
    other = scored_at(pair[0].samples, loss, pair[1])
    return DualRows(pair[0], other.slopes, other.curvatures)


def proposed(pair: tuple[Scored, Array], loss: Loss) -> DualRows:
    rows, duals = pair
    both = RowPair(rows.scores, rows.slopes, rows.curvatures, duals, 1.0)
    return DualRows(rows, duals, loss.dual_metric(rows.samples.weights, both))


def move(rows: DualRows, changes: Array, loss: Loss) -> DualRows:
    """Follow the slopes, to first order, as the scores change."""
    duals = curve_rows(rows.curvatures, changes)
    duals += rows.duals
    _, y, weights, _ = rows.primal.samples
    balance_rows(y, duals)
    return rows._replace(duals=loss.clip_duals(y, weights, duals))


def balance_rows(y: Array, duals: Array) -> None:
    """Make each softmax row's duals sum to zero, in place."""
    if duals.shape[1] > 1:
        own = np.arange(len(duals)), y.astype(np.intp)
        duals[own] = 0
        duals[own] = -np.einsum("ic->i", duals)


def balance(problem: Problem, rows: Shards) -> tuple[Shards, float]:
    """Take a Newton step in the intercept, so that the duals sum to zero.

    Return too a bound on the sum of their sizes.
    """
    total, hessian, size = rows.peek(_intercept_sums)
    if not problem.intercept:
        return rows, size
    diagonal = np.maximum(hessian.diagonal(), TINY)
    step = np.where(hessian.any(), -total / diagonal, 0.0)
    if len(step) > 1:  # Softmax ignores a shift of all intercepts, so the largest class stays.
        others = np.arange(len(step)) != diagonal.argmax()
        scaled = (hessian / diagonal[:, None])[others][:, others]
        scaled.flat[:: len(scaled) + 1] += len(step) * EPSILON
        step[others], step[~others] = np.linalg.solve(scaled, step[others]), 0
    rows = rows.apply(move, step[None], problem.loss)
    if problem.loss.in_pieces:  # The step may have been clipped, or had no room.
        rows = rows.apply(_shrink_heavier_side, *rows.peek(_dual_totals, problem.loss))
    return rows, size + 2 * np.abs(step).max() * diagonal.sum()


def _shrink_heavier_side(rows: DualRows, positive: float, negative: float) -> DualRows:
    """Any row's dual may shrink and stay in the domain, since zero is in it."""
    lighter = min(positive, -negative)
    above, below = lighter / (positive or 1.0), lighter / (-negative or 1.0)
    return rows._replace(duals=rows.duals * np.where(rows.duals > 0, above, below))


def crude_sums(problem: Problem, rows: Shards, size: float, known: Array | None) -> ColumnSums:
    """`size` bounds the sum of the duals' sizes. With no intercept, the gradient may be `known`."""
    if known is None:
        gradient, totals = rows.sum(_plain_sums, _if_balanced(problem))
    else:
        gradient, totals = known, np.empty(0)
    magnitudes = np.full(len(gradient), problem.data.extremes.entry * size)
    return ColumnSums(gradient, sum_rounding(problem.n_rows) * magnitudes, magnitudes, totals)


def accurate_sums(problem: Problem, rows: Shards) -> ColumnSums:
    unrounded, totals = rows.sum(_accurate_sums, _if_balanced(problem))
    gradient, magnitudes = unrounded.rounded(), unrounded.magnitudes
    shares = np.full(len(gradient), sum_rounding(problem.n_rows) ** 2)
    if (shifts := problem.data.origin.shifts) is not None:
        shares[:-1] += UNIT * (shifts != 0)
    noise = EPSILON * np.abs(gradient).max(axis=1) + shares * magnitudes
    return ColumnSums(gradient, noise, magnitudes, totals)


def as_dual(problem: Problem, rows: Shards, sums: ColumnSums, projected: bool = False) -> Dual:
    """A point that was `projected` has its intercept's constraint in its correction."""
    loss, imbalance = problem.loss, 0.0
    if problem.intercept and not projected:
        imbalance = loss.imbalance(sums.dual_totals, PAIRWISE + len(rows) * UNIT)
    # A softmax row's own class stands for minus the exact sum of the others.
    relative = imbalance + (loss.n_outputs - 1) * EPSILON
    noise = sums.noise[:-1] + relative * sums.magnitudes[:-1]
    return Dual(sums.gradient[:-1], noise[:, None], partial(rows.peek, _row_gap, loss), imbalance)


def _if_balanced(problem: Problem) -> Loss | None:
    return problem.loss if problem.intercept else None


def _intercept_sums(rows: DualRows) -> Sums:
    total = np.einsum("ic->c", rows.duals)
    return Sums([total, intercept_hessian(rows.curvatures), float(np.abs(rows.duals).sum())])


def _dual_totals(rows: DualRows, loss: Loss | None) -> Array:
    return np.empty(0) if loss is None else loss.dual_totals(rows.primal.samples.y, rows.duals)


def _plain_sums(rows: DualRows, loss: Loss | None) -> Sums:
    return Sums([multiply_transposed(rows.primal.samples.X, rows.duals), _dual_totals(rows, loss)])


def _accurate_sums(rows: DualRows, loss: Loss | None) -> Sums:
    # A dual near zero is no better known than one of a typical residual, so it counts as such.
    sizes, curvatures = np.abs(rows.duals).max(axis=1), mean_diagonals(rows.curvatures)
    sizes += curvatures * (sizes.sum() / max(curvatures.sum(), TINY))
    unrounded = multiply_transposed_accurately(rows.primal.samples.X, rows.duals, sizes)
    return Sums([unrounded, _dual_totals(rows, loss)])


def _row_gap(rows: DualRows, loss: Loss, shrink: float) -> float:
    (_, y, weights, _), scores, slopes, curvatures = rows.primal[:4]
    pair = RowPair(scores, slopes, curvatures, rows.duals, shrink)
    return fenchel_young_rows(loss, y, weights, pair)
