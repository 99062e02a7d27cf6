"""Chooses the coordinates that a Newton model covers."""

import numpy as np

from fastlr.objective.penalty import Penalty, at_breakpoint, kkt_violation
from fastlr.objective.point import FEW_COLUMNS, Point
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

GROWTH = 30  # So many dense columns may join at once, and proportionally more sparse ones.
WEAK = 0.2  # A weak penalty adds at most this share of the objective.
NOISE_MARGIN = 3  # A cautious choice wants violations of this many times the typical slope.


def choose(point: Point, cautious: bool) -> Array:
    """Return the coordinates in use, and those that most violate their KKT conditions.

    A `cautious` choice leaves out those that the error in the others could explain.
    """
    problem, (size, width) = point.problem, point.problem.shape
    rows = size if problem.intercept else size - 1
    if problem.loss.constant_hessian and size <= min(FEW_COLUMNS, problem.n_rows):
        return np.arange(rows)  # One Gram matrix serves every iteration.
    positions, violations = np.empty(size * width, np.intp), np.empty(size * width)
    least = NOISE_MARGIN * _typical_slope(point) if cautious else 0.0
    table, gradient = point.table[:rows], point.loss_gradient
    found = _candidates(problem.penalty, table, gradient, least, positions, violations)
    positions, violations = positions[:found], violations[:found]
    in_use = int(np.count_nonzero(violations == np.inf))
    sparsity = problem.n_rows * size / (problem.n_entries + problem.n_rows)
    room = in_use + max(in_use, int(GROWTH * sparsity))
    if found > room:
        positions = np.sort(positions[np.argpartition(-violations, room)[:room]])
    return positions


def needs_caution(start: Point) -> bool:
    """Whether a warm start's errors dwarf a weak L1 penalty.

    They would then let in thousands of coefficients, which can only leave a few at a time.
    """
    penalty = start.problem.penalty
    weak = 0 < penalty.value(start.table) < WEAK * start.value
    return bool(weak and not start.problem.smooth and _typical_slope(start) > penalty.l1.max())


def _typical_slope(point: Point) -> float:
    """Return the root mean square of the objective's slope in the coefficients that can move."""
    table, (_, _, lower, upper) = point.table[:-1], point.problem.penalty.take(slice(-1))
    features, classes = np.nonzero(
        (table != 0) & (table > lower[:, None]) & (table < upper[:, None])
    )
    signs = np.sign(point.table[features, classes])
    slopes = point.gradient[features, classes] + point.problem.penalty.l1[features] * signs
    return float(np.sqrt(slopes @ slopes / max(len(slopes), 1)))


@kernel
def _candidates(
    penalty: Penalty,
    table: Array,
    gradient: Array,
    least: float,
    positions: Array,
    violations: Array,
) -> int:
    """A coordinate in use counts as an infinite violation."""
    found = 0
    for j in range(len(table)):
        for c in range(table.shape[1]):
            violation = np.inf
            if at_breakpoint(penalty, j, table[j, c]):
                violation = kkt_violation(penalty, j, table[j, c], gradient[j, c])
            if violation > least:
                positions[found], violations[found] = j * table.shape[1] + c, violation
                found += 1
    return found
