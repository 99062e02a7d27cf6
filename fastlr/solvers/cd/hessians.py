"""Chooses how each Newton model holds its Hessian.

Columns cost little to set up, and an unknown number of passes. A factorisation has a known cost.
So columns come first, until the passes that they have been taking would have paid for one.
"""

import numpy as np

from fastlr.convergence.iterate import FRUGAL_SIDE
from fastlr.linalg.sparse_cholesky import elimination_cost, has_short_rows
from fastlr.matrix.column_subset import COLUMN_OVERHEAD
from fastlr.matrix.products import BLAS_ADVANTAGE
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.runtime.jit import CALL_COST
from fastlr.runtime.types import Array
from fastlr.solvers.cd.columns import ColumnModel
from fastlr.solvers.cd.eliminated import EliminatedModel
from fastlr.solvers.cd.gram import GramModel
from fastlr.solvers.cd.model import Model
from fastlr.solvers.cd.products import ProductModel, cluster_model

USUAL_PASSES = 20.0  # over the columns of one model
ELIMINATIONS = 2  # in one model
NEGLIGIBLE = 1e-4  # see `ColumnModel`


class Hessians:
    def __init__(self, problem: Problem, frugal: bool) -> None:
        self._problem, self._frugal = problem, frugal
        self._gram: GramModel | None = None  # the last one, if the Hessian never changes
        self._eliminates = has_short_rows(problem)
        self._passes = USUAL_PASSES  # what progress on a column model is expected to take
        self._spent = self._last_passes = 0
        self._negligible, self._last_gain = NEGLIGIBLE, np.inf

    @property
    def easy(self) -> bool:
        """Whether no column model has been slow."""
        return self._passes == USUAL_PASSES

    def model(self, point: Point, working_set: Array) -> Model:
        problem, columns = self._problem, self._problem.by_columns
        if self._gram is not None and self._gram.covers(working_set):
            return GramModel(point, working_set, self._gram)
        if self._frugal:
            kind = GramModel if point.table.size <= FRUGAL_SIDE else ProductModel
            return kind(point, working_set)
        if columns is None:
            return cluster_model(point, working_set)
        counts = columns.counts()[working_set // problem.shape[1]]
        pass_cost = counts.sum(dtype=float) + COLUMN_OVERHEAD * len(counts) + CALL_COST
        dense = _gram_cost(problem, working_set, columns.counts()) / pass_cost
        sparse = np.inf
        if self._eliminates:
            sparse = ELIMINATIONS * elimination_cost(counts, problem.n_rows) / pass_cost
        if dense <= min(sparse, self._passes):
            return GramModel(point, working_set)
        if sparse <= self._passes:
            return EliminatedModel(point, working_set, 2 * sparse, self._passes, self._negligible)
        budget = 2 * min(dense, sparse)
        return ColumnModel(point, working_set, budget, self._last_passes, self._negligible)

    def learn(self, model: Model, gain: float) -> None:
        """Note what a model took to minimise, and its `gain` as a multiple of the goal."""
        if self._last_gain / 4 < gain < 0.1:  # the dropped entries may be all that bends the way
            self._negligible /= 100
        self._last_gain = gain
        if isinstance(model, GramModel) and self._problem.quadratic:
            self._gram = model
        if isinstance(model, EliminatedModel):
            self._eliminates = not model.failed
        elif isinstance(model, ColumnModel):
            self._spent, self._last_passes = self._spent + model.passes, model.passes
            # Far from the optimum, a slow model is followed by tighter and so slower ones.
            coming = model.passes * (2.5 if gain > 200 and model.passes > USUAL_PASSES else 0.5)
            self._passes = max(self._passes, coming, self._spent / 4)


def _gram_cost(problem: Problem, working_set: Array, counts: Array) -> float:
    """Return the work of forming and factoring a dense Hessian, in entries of a pass."""
    width = problem.shape[1]
    distinct = np.unique(working_set // width) if width > 1 else working_set
    row_length = counts[distinct].sum(dtype=float) / problem.n_rows
    products = min(2 * row_length**2, len(distinct) ** 2 / BLAS_ADVANTAGE) * problem.n_rows / 2
    cells = float(len(distinct) * width) ** 2
    factoring = float(len(working_set)) ** 3 / 3 / BLAS_ADVANTAGE
    cost = products * max(width * (width - 1) / 2, 1) + 30 * cells + factoring
    return cost if memory.fits(8 * cells) else np.inf
