"""The model's Hessian as packed columns of X and the rows' curvatures: for large working sets."""

from itertools import islice

import numpy as np

from fastlr.jit import Array, inline, kernel
from fastlr.matrix.layouts import Layout, entry, row_lengths, span
from fastlr.matrix.rows import prefetch_row
from fastlr.model.curvature import TINY, row_diagonals
from fastlr.model.objective import Point
from fastlr.solvers.cd.model import Coordinates, Model, update
from fastlr.solvers.linear import conjugate_gradient
from fastlr.threads import thread_count

RELAXATION = 1.0
MAX_PRODUCTS = 200


class ColumnModel(Model):
    """Row `slots[k]` of `packed` is the column of coordinate k.

    Tables here have a row per class and a column per sample. `_curved` is the change in the
    scores times the curvatures; softmax couples the classes through its column sums, `_coupling`.
    """

    def __init__(self, point: Point, working_set: Array, packed: Layout, slots: Array) -> None:
        super().__init__(point, working_set)
        self._packed = packed
        self._slots = slots[self.features]
        self._lengths = row_lengths(packed)[self._slots].astype(np.int64) + 8
        curvatures = point.per_row("curvatures")
        self._curvatures = np.ascontiguousarray(curvatures.T)
        self._shares = self._curvatures
        if len(self._curvatures) > 1:
            self._shares = self._curvatures / (self._curvatures.sum(axis=0) + TINY)
        self._curved = np.zeros_like(self._curvatures)
        self._coupling = np.zeros(len(curvatures))
        self._all = self._split(np.arange(len(self.x), dtype=np.uint32))
        diagonals = np.ascontiguousarray(row_diagonals(curvatures).T)
        self.diagonal[:] = self._dots(self._all, diagonals, squared=True)

    def sweep(self, order: Array) -> float:
        rows = self._curvatures, self._shares, self._curved, self._coupling
        where = self._packed, self._slots, self.classes
        return _sweep(self.coordinates, order, *where, *rows, RELAXATION)

    def gradient(self) -> Array:
        return self.coordinates.initial_gradient + self._dots(self._all, self._couple(self._curved))

    def move(self, x: Array) -> None:
        changed = np.flatnonzero(x != self.x).astype(np.uint32)
        self._curved += self._curvatures * self._combine(self._split(changed), x - self.x)
        self._coupling = self._curved.sum(axis=0)
        self.x[:] = x

    def solve_face(self, face: Array, slopes: Array, accuracy: float) -> Array:
        shares = self._split(face.astype(np.uint32))
        inverses = 1 / (self.diagonal + self.penalty.l2)[face]
        ridge, amounts = (self.penalty.l2 + 1e-12 * self.diagonal)[face], np.zeros(len(self.x))

        def product(direction: Array) -> Array:
            amounts[face] = direction
            curved = self._couple(self._curvatures * self._combine(shares, amounts))
            return self._dots(shares, curved)[face] + ridge * direction

        step = np.zeros(len(face))
        steps = conjugate_gradient(product, lambda residual: inverses * residual, -slopes)
        for step, _, reduction in islice(steps, MAX_PRODUCTS):  # noqa: B007
            if reduction <= accuracy**2:
                break
        return step

    def sweeps_per_solve(self) -> float:
        return 8

    def _split(self, coordinates: Array) -> list[Array]:
        """Share coordinates among the threads, by the entries in their columns."""
        work = np.cumsum(self._lengths[coordinates])
        total = work[-1] if len(work) else 0
        parts = thread_count(self.point.problem.pool.size, total)
        return np.split(coordinates, np.searchsorted(work, np.arange(1, parts) * total // parts))

    def _couple(self, curved: Array) -> Array:
        return curved if len(curved) == 1 else curved - self._shares * curved.sum(axis=0)

    def _combine(self, shares: list[Array], amounts: Array) -> Array:
        """Return the change in the scores when these coordinates change by their `amounts`."""

        def combine(share: Array) -> Array:
            out = np.zeros_like(self._curved)
            _combine(self._packed, self._slots, self.classes, share, amounts, out)
            return out

        first, *others = self.point.problem.pool.map(combine, shares)
        return sum(others, first)

    def _dots(self, shares: list[Array], table: Array, squared: bool = False) -> Array:
        """Return each of these coordinates' column, or its square, times its row of `table`."""
        out = np.empty(len(self.x))
        where = self._packed, self._slots, self.classes
        self.point.problem.pool.map(lambda share: _dots(*where, share, table, squared, out), shares)
        return out


@inline
def _dot(packed: Layout, slot: int, table: Array, c: np.uint64) -> float:
    total = 0.0
    start, stop = span(packed, slot)
    for k in range(start, stop):
        i, x = entry(packed, slot, k)
        total += x * table[c, i]
    return total


@kernel
def _dots(
    packed: Layout,
    slots: Array,
    classes: Array,
    share: Array,
    table: Array,
    squared: bool,
    out: Array,
) -> None:
    for position in range(len(share)):
        coordinate = share[position]
        slot, c = slots[coordinate], np.uint64(classes[coordinate])
        total = 0.0
        start, stop = span(packed, slot)
        for k in range(start, stop):
            i, x = entry(packed, slot, k)
            total += (x * x if squared else x) * table[c, i]
        out[coordinate] = total


@kernel
def _combine(
    packed: Layout, slots: Array, classes: Array, share: Array, amounts: Array, out: Array
) -> None:
    for position in range(len(share)):
        coordinate = share[position]
        slot, c, amount = slots[coordinate], np.uint64(classes[coordinate]), amounts[coordinate]
        start, stop = span(packed, slot)
        for k in range(start, stop):
            i, x = entry(packed, slot, k)
            out[c, i] += amount * x


@kernel
def _sweep(
    at: Coordinates,
    order: Array,
    packed: Layout,
    slots: Array,
    classes: Array,
    curvatures: Array,
    shares: Array,
    curved: Array,
    coupling: Array,
    relaxation: float,
) -> float:
    coupled = len(curved) > 1
    total = 0.0
    for position in range(len(order)):
        prefetch_row(packed, slots[order[min(position + 2, len(order) - 1)]])
        coordinate = order[position]
        slot, c = slots[coordinate], np.uint64(classes[coordinate])
        start, stop = span(packed, slot)
        slope = 0.0
        if coupled:
            for k in range(start, stop):
                i, x = entry(packed, slot, k)
                slope += x * (curved[c, i] - shares[c, i] * coupling[i])
        else:
            slope = _dot(packed, slot, curved, c)
        change, gain = update(at, coordinate, at.initial_gradient[coordinate] + slope, relaxation)
        total += gain
        if change and coupled:
            for k in range(start, stop):
                i, x = entry(packed, slot, k)
                amount = change * x * curvatures[c, i]
                curved[c, i] += amount
                coupling[i] += amount
        elif change:
            for k in range(start, stop):
                i, x = entry(packed, slot, k)
                curved[c, i] += change * x * curvatures[c, i]
    return total
