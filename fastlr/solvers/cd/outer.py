"""Chooses the working set at each Newton iteration, and the way to hold its Hessian."""

from collections.abc import Iterator

import numpy as np

from fastlr import memory
from fastlr.jit import Array, kernel
from fastlr.matrix.chosen import COLUMN_OVERHEAD
from fastlr.matrix.products import BLAS_ADVANTAGE
from fastlr.model.objective import FEW_COLUMNS, Point
from fastlr.solvers.cd.columns import ColumnModel
from fastlr.solvers.cd.gram import GramModel
from fastlr.solvers.cd.inner import minimise
from fastlr.solvers.cd.model import Model
from fastlr.solvers.cd.products import ProductModel, cluster_model
from fastlr.solvers.iterate import FRUGAL_SIDE, Iterate, Settings
from fastlr.solvers.newton import Move, Step, newton
from fastlr.solvers.shuffle import Shuffler
from fastlr.solvers.stopping import gap, least_curvatures

NEWCOMERS = 30  # may join the working set at once if dense; proportionally more if sparse
CALL_COST = 50_000  # entries that could be read in the time that Python takes to start a pass
USUAL_PASSES = 20.0  # over the columns of one model
POLISHED = 1e-10  # an exact step that gains this share of the objective leaves about its square
WEAK = 0.2  # the most that a weak penalty adds, as a share of the objective
NOISE_MARGIN = 3
FIRST_DAMPING = 0.05  # as a share of the most curvature that a row can have


def cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    return newton(start, _WorkingSetNewton(start, settings).minimise)


class _WorkingSetNewton:
    def __init__(self, start: Point, settings: Settings) -> None:
        self._problem, self._tol = start.problem, settings.tol
        self._wary = _is_swamped(start)
        self._gram: GramModel | None = None  # the last one, if the Hessian never changes
        shuffle = Shuffler(settings.seed).shuffle
        self._arrange = shuffle if settings.selection == "random" else np.asarray
        self._frugal = settings.frugal
        self._damping, self._last_damping, self._relief = 0.0, FIRST_DAMPING, 1.0
        self._passes = USUAL_PASSES  # what progress on a column model is expected to take
        self._spent = self._last_passes = 0

    def minimise(self, point: Point, last: Move) -> Step:
        problem = self._problem
        self._adapt_damping(cut=last.length < 1 and not problem.quadratic)
        working_set = self._choose(point)
        model = self._model(point.stiffened(self._damping) if self._damping else point, working_set)
        if problem.quadratic and isinstance(model, GramModel):
            self._gram = model
        goal = self._tol * point.value / 2
        decrease, remaining = minimise(model, self._arrange, goal)
        if isinstance(model, ColumnModel):
            self._spent += model.passes
            self._last_passes = model.passes
            # Far from the optimum, a slow model is followed by tighter and so slower ones.
            growing = model.passes > USUAL_PASSES and decrease > 200 * goal
            coming = model.passes * (2.5 if growing else 0.5)
            self._passes = max(self._passes, coming, self._spent / 4)
        direction = np.zeros(problem.shape)
        direction.ravel()[working_set] = model.x - model.origin

        # The driver's test is cheaper, but cannot vouch for free features or see below rounding.
        settled = decrease <= (goal if problem.has_free_features else 1e-8 * goal)
        slack = _slack(point, direction) if settled and not self._damping else np.inf
        cheap = isinstance(model, GramModel) and self._passes == USUAL_PASSES
        cheap &= problem.has_free_features or decrease > POLISHED * point.value
        if remaining <= goal:
            remaining = 0.0
        if not problem.quadratic and not problem.smooth:
            remaining = max(remaining, decrease)  # the L1 gap is linear in the model's own error
        return Step(direction, max(decrease, 0.0), slack, remaining, factored=cheap)

    def _adapt_damping(self, cut: bool) -> None:
        """A cut step loses the model's zeros, so the next few models are more cautious."""
        if cut:
            self._damping, self._relief = min(4 * self._damping, 1.0) or self._last_damping, 1.0
        elif self._damping:
            self._last_damping, self._relief = self._damping, 4 * self._relief
            self._damping = self._damping / self._relief if self._relief < 100 else 0.0

    def _choose(self, point: Point) -> Array:
        """Return the coordinates in use, and those whose gradients most exceed their penalty."""
        problem, (size, width) = self._problem, self._problem.shape
        rows = size if problem.intercept else size - 1
        if problem.quadratic and size <= min(FEW_COLUMNS, problem.n_rows):  # one Gram matrix serves
            return np.arange(rows)
        positions, urges = np.empty(size * width, np.intp), np.empty(size * width)
        l1, l1_negative, _ = problem.penalty
        found = _candidates(
            l1, l1_negative, point.table[:rows], point.loss_gradient, positions, urges
        )
        positions, urges = positions[:found], urges[:found]
        if self._wary:
            urgent = urges > NOISE_MARGIN * _noise(point)
            positions, urges = positions[urgent], urges[urgent]
        in_use = int(np.count_nonzero(urges == np.inf))
        sparsity = problem.n_rows * size / (problem.n_entries + problem.n_rows)
        room = in_use + max(in_use, int(NEWCOMERS * sparsity))
        if len(positions) > room:
            positions = np.sort(positions[np.argpartition(-urges, room)[:room]])
        return positions

    def _model(self, point: Point, working_set: Array) -> Model:
        """Use a Gram matrix if it costs less than the passes that columns have been needing."""
        problem, columns = self._problem, self._problem.by_columns
        if self._gram is not None and self._gram.covers(working_set):
            return GramModel(point, working_set, self._gram)
        if self._frugal:
            return (GramModel if point.table.size <= FRUGAL_SIDE else ProductModel)(
                point, working_set
            )
        if columns is None:
            return cluster_model(point, working_set)
        counts, width = columns.counts(), problem.shape[1]
        features = working_set // width
        distinct = np.unique(features) if width > 1 else features
        pass_cost = counts[features].sum(dtype=float) + COLUMN_OVERHEAD * len(features) + CALL_COST
        row_length = counts[distinct].sum(dtype=float) / problem.n_rows
        products = min(2 * row_length**2, len(distinct) ** 2 / BLAS_ADVANTAGE) * problem.n_rows / 2
        cells = float(len(distinct) * width) ** 2
        factoring = float(len(features)) ** 3 / 3 / BLAS_ADVANTAGE
        gram_cost = products * max(width * (width - 1) / 2, 1) + 30 * cells + factoring
        budget = gram_cost / pass_cost if memory.fits(8 * cells) else np.inf
        if budget <= self._passes:
            return GramModel(point, working_set)
        return ColumnModel(
            point, working_set, columns.packed(problem.pool), counts, 2 * budget, self._last_passes
        )


def _noise(point: Point) -> float:
    """Return the typical slope of the objective along a coefficient that is in use."""
    l1, _, _ = point.problem.penalty
    features, classes = np.nonzero(point.table[:-1])
    signs = np.sign(point.table[features, classes])
    slopes = point.gradient[features, classes] + l1[features] * signs
    return float(np.sqrt(slopes @ slopes / max(len(slopes), 1)))


def _is_swamped(start: Point) -> bool:
    """Whether a warm start's errors dwarf a weak L1 penalty.

    They would then let in thousands of coefficients, which can only leave a few at a time.
    """
    penalty = start.problem.penalty
    weak = 0 < penalty.value(start.table) < WEAK * start.value
    return bool(weak and not start.problem.smooth and _noise(start) > penalty.l1.max())


def _slack(point: Point, direction: Array) -> float:
    """Return the gap of the whole model after this step, from the exact Hessian."""
    gradient = point.loss_gradient + point.hessian_product(direction)
    gradient -= point.moments[0][:, None] * gradient[-1]
    table, least = point.table + direction, least_curvatures(point)
    return gap(point.problem.penalty, table, gradient, point.value, least)


@kernel
def _candidates(
    l1: Array, l1_negative: Array, table: Array, gradient: Array, positions: Array, urges: Array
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
