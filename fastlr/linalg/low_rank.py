"""Stand-ins for the Hessian over columns: its diagonal, and what spoils that for sparse data.

Rare columns that get most of their curvature from the same dominant row are nearly parallel. And
columns of positive values all lean on their means, which gives one huge eigenvalue for each class.
Each is a term of rank one, so the Sherman-Morrison formula inverts the sum.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlr.matrix.column_subset import Columns
from fastlr.matrix.layouts import entry, span
from fastlr.objective.penalty import Penalty, at_breakpoint, prox
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import TINY, Array

RARE = 200  # A column with more entries has no dominant row to speak of.
MAX_DOMINANCE = 0.999  # One row may stand for this share of a column's curvature at most.
MAX_NEWTON_STEPS, SOLVED = 50, 1e-12  # for the one unknown of a block's proximal point


class Blocks(NamedTuple):
    """The matrix `diag(diagonal) + sum(v v')`, where each v is one block's part of `vector`."""

    diagonal: Array
    vector: Array
    members: Array  # The coordinates of block b are `members[starts[b] : starts[b + 1]]`.
    starts: Array

    @classmethod
    def of(cls, diagonal: Array, vector: Array, labels: Array) -> Blocks:
        """Make a block of the coordinates with each label. Those with no `vector` need none."""
        members = np.flatnonzero(vector)
        members = members[np.argsort(labels[members], kind="stable")]
        starts = np.flatnonzero(np.diff(labels[members], prepend=-1, append=-1))
        return cls(diagonal, vector, members.astype(np.uint32), starts.astype(np.uint32))

    def times(self, direction: Array) -> Array:
        out = self.diagonal * direction
        _add_blocks(self, self.vector, direction, np.ones(len(self.starts)), out)
        return out

    def proximal(self, penalty: Penalty, x: Array, gradient: Array, length: float = 1.0) -> Array:
        """Return the minimiser of `penalty(x + d) + gradient @ d + d @ M @ d / (2 length)`."""
        out = np.empty(len(x))
        _proximal(self, penalty, x, gradient, length, out)
        return out


class DominantRows:
    """The row that gives each column the most curvature, and the root of that curvature."""

    def __init__(self, columns: Columns, curvatures: Array) -> None:
        rows, self._roots = (
            np.zeros(len(columns.features), np.intp),
            np.zeros(len(columns.features)),
        )
        _find_dominant_rows(columns, curvatures, rows, self._roots)
        self._labels = np.unique(rows, return_inverse=True)[1]

    def blocks(self, indices: Array, diagonal: Array) -> Blocks:
        """Return the Hessian over these columns with this `diagonal`, as those rows couple it."""
        labels = self._labels[indices]
        most = np.sqrt(MAX_DOMINANCE * diagonal) * (np.bincount(labels)[labels] > 1)
        roots = np.clip(self._roots[indices], -most, most)
        return Blocks.of(diagonal - roots**2, roots, labels)


class DiagonalPlusLowRank:
    """Inverts `blocks`, plus a term of rank one for each class: its part of `means`, if given."""

    def __init__(self, blocks: Blocks, means: Array | None = None, classes: Array | None = None):
        self._inverses = 1 / (blocks.diagonal + TINY)
        self._terms: list[tuple[Blocks, Array, Array]] = []
        self._add(blocks)
        if means is not None and classes is not None:
            self._add(Blocks.of(blocks.diagonal, means, classes))

    def solve(self, residual: Array) -> Array:
        solution = self._inverses * residual
        for blocks, solved, factors in self._terms:
            _add_blocks(blocks, solved, solution, factors, solution)
        return solution

    def _add(self, blocks: Blocks) -> None:
        solved = self.solve(blocks.vector)
        sums = np.add.reduceat((blocks.vector * solved)[blocks.members], blocks.starts[:-1])
        self._terms.append((blocks, solved, -1 / (1 + sums)))


@kernel
def _find_dominant_rows(columns: Columns, curvatures: Array, rows: Array, dominant: Array) -> None:
    for place in range(len(rows)):
        j, c, most = columns.features[place], columns.classes[place], 0.0
        start, stop = span(columns.packed, j)
        for k in range(start, stop if stop - start < RARE else start):
            i, x = entry(columns.packed, j, k)
            if x * x * curvatures[c, i] > most:
                most = x * x * curvatures[c, i]
                rows[place] = c * curvatures.shape[1] + np.int64(i)
                dominant[place] = x * np.sqrt(curvatures[c, i])


@kernel
def _add_blocks(blocks: Blocks, left: Array, right: Array, factors: Array, out: Array) -> None:
    """Add `factor * left * (vector @ right)` to `out`, within each block."""
    for b in range(len(blocks.starts) - 1):
        total = 0.0
        for m in range(blocks.starts[b], blocks.starts[b + 1]):
            total += blocks.vector[blocks.members[m]] * right[blocks.members[m]]
        for m in range(blocks.starts[b], blocks.starts[b + 1]):
            out[blocks.members[m]] += factors[b] * total * left[blocks.members[m]]


@kernel
def _proximal(
    blocks: Blocks, penalty: Penalty, x: Array, gradient: Array, length: float, out: Array
) -> None:
    """Given `shared = vector @ d`, a block's coordinates are apart. Newton's method finds it."""
    for k in range(len(x)):
        out[k] = _coordinate(blocks, penalty, k, x[k], length * gradient[k], length)[0]
    for b in range(len(blocks.starts) - 1):
        low, high, shared = -math.inf, math.inf, 0.0
        for _ in range(MAX_NEWTON_STEPS):
            excess, slope, size = -shared, 1.0, 0.0
            for m in range(blocks.starts[b], blocks.starts[b + 1]):
                k = blocks.members[m]
                v = blocks.vector[k]
                pull = length * gradient[k] + v * shared
                out[k], scale = _coordinate(blocks, penalty, k, x[k], pull, length)
                excess += v * (out[k] - x[k])
                slope += v * v * scale * (not at_breakpoint(penalty, k, out[k]))
                size += abs(v * out[k]) + abs(v * x[k])
            if not abs(excess) > SOLVED * size:
                break
            low, high = (shared, high) if excess > 0 else (low, shared)
            following = shared + excess / slope
            if following == shared:
                break
            shared = following if low < following < high else (low + high) / 2


@inline
def _coordinate(
    blocks: Blocks, penalty: Penalty, k: int, x: float, slope: float, length: float
) -> tuple[float, float]:
    """Return the proximal point of one coordinate, and the inverse of its curvature."""
    curvature = blocks.diagonal[k] + length * penalty.l2[k]
    scale = 1 / curvature if curvature > 0 else 0.0
    pull, threshold = blocks.diagonal[k] * x - slope, length * penalty.l1[k]
    return prox(pull, threshold, scale, penalty.lower[k], penalty.upper[k]), scale
