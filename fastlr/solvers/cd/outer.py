"""Chooses the working set at each Newton iteration, and the way to hold its Hessian."""

from collections.abc import Iterator

import numpy as np

from fastlr.jit import Array
from fastlr.lazy import lazy
from fastlr.matrix.columns import ColumnPacker
from fastlr.matrix.layouts import Layout
from fastlr.model.objective import Point
from fastlr.model.problem import Problem
from fastlr.solvers.cd.columns import ColumnModel
from fastlr.solvers.cd.gram import GramModel
from fastlr.solvers.cd.inner import minimise
from fastlr.solvers.cd.model import Model
from fastlr.solvers.iterate import Iterate, Settings
from fastlr.solvers.newton import Step, newton
from fastlr.solvers.shuffle import Shuffler
from fastlr.solvers.stopping import gap

FIRST_WORKING_SET = 100


def cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    return newton(start, _WorkingSetNewton(start.problem, settings).minimise)


class _WorkingSetNewton:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._tol = problem, settings.tol
        shuffle = Shuffler(settings.seed).shuffle
        self._arrange = shuffle if settings.selection == "random" else np.asarray
        self._packed: Layout | None = None
        self._slots = np.full(problem.shape[0], -1)

    @lazy
    def _packer(self) -> ColumnPacker:
        return ColumnPacker(self._problem.samples.X, self._problem.pool)

    def minimise(self, point: Point, moved: float) -> Step:
        problem = self._problem
        working_set = self._choose(point)
        model = self._model(point, working_set)
        goal = self._tol * point.value / 2
        factored = isinstance(model, GramModel)
        decrease, remaining = minimise(model, self._arrange, 1e-6 if factored else 0.05, goal)
        direction = np.zeros(problem.shape)
        direction.ravel()[working_set] = model.x - model.origin
        slack = np.inf
        if decrease <= goal:
            gradient = point.loss_gradient + point.hessian_product(direction)
            table, diagonal = point.table + direction, point.moments[1]
            slack = gap(problem.penalty, table, gradient, point.value, diagonal)
        return Step(direction, max(decrease, 0.0), slack, remaining, factored)

    def _choose(self, point: Point) -> Array:
        l1, l1_negative, _ = (strengths[:, None] for strengths in self._problem.penalty)
        gradient = point.loss_gradient
        chosen = (point.table != 0) | (l1_negative == 0)
        chosen[-1] = self._problem.intercept
        violations = np.maximum(-gradient - l1, gradient - l1_negative).ravel()
        candidates = np.flatnonzero((violations > 0) & ~chosen.ravel())
        room = max(int(np.count_nonzero(chosen)), FIRST_WORKING_SET)
        if len(candidates) > room:
            candidates = candidates[np.argpartition(-violations[candidates], room)[:room]]
        chosen.ravel()[candidates] = True
        return np.flatnonzero(chosen)

    def _model(self, point: Point, working_set: Array) -> Model:
        problem = self._problem
        size, width = problem.shape
        if size * width <= 400:
            return GramModel(point, working_set)
        features = working_set // width
        if self._packed is None or (self._slots[features] < 0).any():
            wanted = np.abs(point.loss_gradient).max(axis=1) > problem.penalty.l1 / 2
            wanted[features] = wanted[-1] = True
            columns = np.flatnonzero(wanted)
            self._slots[:] = -1
            self._slots[columns] = np.arange(len(columns))
            self._packed = None
            self._packed = self._packer.pack(columns[:-1])
        return ColumnModel(point, working_set, self._packed, self._slots)
