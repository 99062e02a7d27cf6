"""Chooses the coordinates that a Newton model covers."""

import numpy as np

from fastlr.objective.point import FEW_COLUMNS, Point
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

NEWCOMERS = 30  # may join the working set at once if dense; proportionally more if sparse
WEAK = 0.2  # the most that a weak penalty adds, as a share of the objective
NOISE_MARGIN = 3


def choose(point: Point, wary: bool) -> Array:
    """Return the coordinates in use, and those whose gradients most exceed their penalty.

    A `wary` choice leaves out those that the error in the others could explain.
    """
    problem, (size, width) = point.problem, point.problem.shape
    rows = size if problem.intercept else size - 1
    if problem.quadratic and size <= min(FEW_COLUMNS, problem.n_rows):  # one Gram matrix serves
        return np.arange(rows)
    positions, urges = np.empty(size * width, np.intp), np.empty(size * width)
    l1, l1_negative, _ = problem.penalty
    found = _candidates(l1, l1_negative, point.table[:rows], point.loss_gradient, positions, urges)
    positions, urges = positions[:found], urges[:found]
    if wary:
        urgent = urges > NOISE_MARGIN * _noise(point)
        positions, urges = positions[urgent], urges[urgent]
    in_use = int(np.count_nonzero(urges == np.inf))
    sparsity = problem.n_rows * size / (problem.n_entries + problem.n_rows)
    room = in_use + max(in_use, int(NEWCOMERS * sparsity))
    if len(positions) > room:
        positions = np.sort(positions[np.argpartition(-urges, room)[:room]])
    return positions


def _noise(point: Point) -> float:
    """Return the typical slope of the objective along a coefficient that is in use."""
    l1, _, _ = point.problem.penalty
    features, classes = np.nonzero(point.table[:-1])
    signs = np.sign(point.table[features, classes])
    slopes = point.gradient[features, classes] + l1[features] * signs
    return float(np.sqrt(slopes @ slopes / max(len(slopes), 1)))


def is_swamped(start: Point) -> bool:
    """Whether a warm start's errors dwarf a weak L1 penalty.

    They would then let in thousands of coefficients, which can only leave a few at a time.
    """
    penalty = start.problem.penalty
    weak = 0 < penalty.value(start.table) < WEAK * start.value
    return bool(weak and not start.problem.smooth and _noise(start) > penalty.l1.max())


@kernel
def _candidates(
    l1: Array,
    l1_negative: Array,
    table: Array,
    gradient: Array,
    positions: Array,
    urges: Array,
) -> int:
    found = 0
    for j in range(len(table)):
        for c in range(table.shape[1]):
            urge = max(-gradient[j, c] - l1[j], gradient[j, c] - l1_negative[j])
            if table[j, c] != 0 or l1_negative[j] == 0:
                urge = np.inf
            if urge > 0:
                positions[found], urges[found] = j * table.shape[1] + c, urge
                found += 1
    return found
