"""Follows a fine path with one Hessian, and one factorisation, for many points.

Between two close strengths few coefficients enter or leave, and the curvatures barely change. So
the Newton model keeps old curvatures, and is minimised exactly. The model's slope in each row then
balances the penalty, however old they are, which makes those slopes a feasible dual point. The
duality gap is about their squared distance from the loss's own, so one step is often both the
answer and its proof. The proof reads X itself, and trusts neither the Hessian nor its factor.
"""

import math

import numpy as np

from fastlr.convergence.bounds import LEAST_BALANCED, error_above, gap
from fastlr.linalg.active_set import Face
from fastlr.linalg.gram_cache import FrozenHessian
from fastlr.matrix.column_subset import exact_columns
from fastlr.matrix.products import BLAS_ADVANTAGE
from fastlr.multifit.solution import Solution, Visit
from fastlr.multifit.watch import Watch
from fastlr.objective.losses import evaluate_rows
from fastlr.objective.penalty import Penalty
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.runtime.jit import CALL_COST, kernel
from fastlr.runtime.types import Array

CLOSE = 0.6  # the least ratio of one strength to the last
MAX_COLUMNS = 5000
PATIENCE = 3.0  # failures in quick succession
MAX_STEPS = 10  # at one strength
MAX_HALVINGS = 10  # of one step
COPIES = 4  # floats for each entry of X, by columns and by rows
FORESIGHT = 1.5  # how many steps down the path a column is admitted ahead of time
RIVAL_PASSES = 400  # about what a solver takes to prove a point with thousands of coefficients
STEP_COST = 2 * CALL_COST


class Tracker:
    """Takes the steps of one path that it can. `problem` has the penalty of strength 1."""

    def __init__(self, problem: Problem, tol: float, max_iter: int | None) -> None:
        self._problem, self._tol, self._credit = problem, tol, PATIENCE
        self._max_steps = MAX_STEPS if max_iter is None else min(max_iter, MAX_STEPS)
        self._model: _Model | None = None

    def advance(self, last: Visit, strength: float) -> Solution | None:
        """Return the optimum at the next strength, or None to leave it to a solver."""
        model, self._model = self._model, None
        ratio = strength / last.strength if strength else 0.0
        if self._credit <= 0 or not pays(self._problem, last.solution, ratio):
            return None
        model = model or _Model(self._problem, last, ratio)
        solution = model.advance(strength, self._tol, self._max_steps)
        self._model = model if solution else None
        self._credit = min(self._credit + (1 / 3 if solution else -1), PATIENCE)
        return solution


def pays(problem: Problem, last: Solution, ratio: float) -> bool:
    """Whether to track a step from `last` to `ratio` times its strength."""
    suits = problem.shape[1] == 1 and problem.has_l1 and last.status == "converged"
    if not (suits and CLOSE <= ratio < 1 and problem.by_columns):
        return False
    if not memory.fits(COPIES * problem.n_entries):
        return False
    entries = problem.by_columns.counts()[last.rows].sum(dtype=float)
    return _affordable(int(len(last.rows) / ratio**3), entries, ratio)  # the support will grow


def _affordable(n_columns: int, pass_cost: float, ratio: float) -> bool:
    """Each change in the support costs the square of its size."""
    work = n_columns**2 * (n_columns * (1 - ratio) + 10)
    return n_columns <= MAX_COLUMNS and work <= RIVAL_PASSES * (pass_cost + STEP_COST)


class _Model:
    """The Newton model over the columns that are in use or about to be, from `last` onwards."""

    _face: Face | None

    def __init__(self, problem: Problem, last: Visit, ratio: float) -> None:
        self._problem, self._everything = problem, exact_columns(problem.by_columns, problem.pool)
        self._hessian = FrozenHessian(problem.samples.X, self._everything.columns.packed)
        point, strength = last.point, last.strength
        self._strength, self._before = strength, (math.inf, point.per_row("scores"))
        self._scores, self._slopes, self._curvatures = map(
            point.per_row, ("scores", "slopes", "curvatures")
        )
        self._loss = point.value - point.problem.penalty.value(point.table)
        self._duals = self._slopes.copy()  # the model's slopes
        self._watch = Watch(problem, self._everything, self._duals, point.loss_gradient)
        features = np.flatnonzero(point.table)
        self._freeze(features, point.table[features, 0])
        self._newcomers, _ = self._watch.above(strength * ratio**FORESIGHT, self._duals)

    def advance(self, strength: float, tol: float, max_steps: int) -> Solution | None:
        ratio = strength / self._strength
        history: list[float] = []
        if not self._problem.quadratic:
            self._aim(strength)
        if self._penalty.l2.any():
            self._face = None
        self._strength = strength
        while len(history) < max_steps:
            if not _affordable(len(self._x) + len(self._newcomers), self._chosen.cost, ratio):
                break
            self._admit(self._newcomers)
            penalty = self._penalty.times(strength)
            x, scores, ceiling = self._x.copy(), self._scores, self._value(penalty) * (1 + tol)
            excess = self._step(penalty)
            for _ in range(MAX_HALVINGS):
                if (value := self._value(penalty)) <= ceiling:
                    break
                excess = self._waste = math.inf  # the old curvatures made it overshoot
                self._move_to((x + self._x) / 2, (scores + self._scores) / 2)
            else:
                return None
            if excess <= tol * value:
                excess += self._infeasibility(penalty, value, ratio)
            else:
                self._correct(penalty, ratio, len(history) + 1)
            history.append(error_above(value, value - excess, self._problem.rounding))
            if history[-1] <= tol:
                features = self._hessian.features
                in_use = np.flatnonzero(self._x)
                in_use = in_use[np.argsort(features[in_use])]
                found = features[in_use], self._x[in_use, None], value
                return Solution(*found, "converged", history[-1], history, "cd")
        return None

    def _freeze(self, features: Array, x: Array) -> None:
        """Begin a new model here, over these columns."""
        self._hessian.reset(self._curvatures[:, 0].copy())
        self._x = self._gradient = np.empty(0)
        self._admit(features)
        self._x, self._waste = x, 0.0
        self._face = None

    def _admit(self, features: Array) -> None:
        self._newcomers = features[:0]
        if len(features) or not len(self._x):
            self._hessian.extend(features)
            self._watch.ignore(features)
            self._chosen = self._everything.take(self._hessian.features)
            self._penalty = self._problem.penalty.take(self._hessian.features)
            [gradient] = self._everything.take(features).dots(self._duals.T)
            self._x = np.concatenate([self._x, np.zeros(len(features))])
            self._gradient = np.concatenate([self._gradient, gradient])

    def _aim(self, strength: float) -> None:
        """Make the model exact where the scores will be, if they go on as they were."""
        (earlier, before), self._before = self._before, (self._strength, self._scores)
        ahead = self._scores - before
        ahead *= math.log(self._strength / strength) / math.log(earlier / self._strength)
        self._evaluate(self._scores + ahead)
        ahead *= self._hessian.curvatures[:, None]
        np.subtract(self._slopes, ahead, out=self._duals)
        [self._gradient] = self._chosen.dots(self._duals.T)

    def _value(self, penalty: Penalty) -> float:
        return self._loss + penalty.value(self._x[:, None])

    def _move_to(self, x: Array, scores: Array) -> None:
        self._x, self._scores, self._loss = x, scores, self._evaluate(scores)

    def _evaluate(self, scores: Array) -> float:
        loss, (_, y, weights, _) = self._problem.loss, self._problem.samples
        return evaluate_rows(loss, y, weights, scores, self._slopes, self._curvatures)

    def _step(self, penalty: Penalty) -> float:
        """Go to the model's minimum, and return the rows' part of the duality gap."""
        hessian, offset = self._hessian, self._problem.samples.offset
        self._face = self._face or Face(hessian.matrix, penalty, self._x)
        self._face.descend(hessian.matrix, penalty, self._x, self._gradient)
        before, scores = self._scores, self._chosen.combine(self._x).T
        self._move_to(self._x, scores + offset if len(offset) else scores)
        rows = self._scores, self._slopes, self._curvatures
        return _move_duals(self._duals, hessian.curvatures, before, *rows, self._problem.quadratic)

    def _infeasibility(self, penalty: Penalty, value: float, ratio: float) -> float:
        """Return the columns' part of the duality gap, and find those about to enter."""
        [self._gradient] = self._chosen.dots(self._duals.T)
        self._newcomers, pulls = self._watch.above(self._strength * ratio**FORESIGHT, self._duals)
        if pulls.max(initial=0.0) > self._strength:
            return math.inf
        least = LEAST_BALANCED * self._hessian.matrix.diagonal()[: len(self._x)]
        return gap(penalty, self._x[:, None], self._gradient[:, None], value, least)

    def _correct(self, penalty: Penalty, ratio: float, n_steps: int) -> None:
        """Make the model exact here. Renew its Hessian once the old one has wasted as much."""
        self._duals[:] = self._slopes
        entries, size, n_rows = self._chosen.cost, len(self._x), len(self._scores)
        self._waste += n_steps * (2 * entries + 15 * n_rows + 3 * size**2 + STEP_COST)
        products = entries**2 / n_rows / (BLAS_ADVANTAGE if self._chosen.is_dense else 1)
        if self._waste < products + 15 * entries + size**3 / 3 / BLAS_ADVANTAGE + 2 * STEP_COST:
            [self._gradient] = self._chosen.dots(self._duals.T)
            return
        features = self._hessian.features
        kept = (self._x != 0) | (np.abs(self._gradient) >= ratio**FORESIGHT * penalty.l1)
        self._watch.resume(features[~kept])
        self._freeze(features[kept], self._x[kept])


@kernel
def _move_duals(
    duals: Array,
    frozen: Array,
    before: Array,
    scores: Array,
    slopes: Array,
    curvatures: Array,
    quadratic: bool,
) -> float:
    """Follow the model from the scores `before`, and bound the gap between the two slopes."""
    total = 0.0
    for i in range(len(scores)):
        duals[i, 0] += frozen[i] * (scores[i, 0] - before[i, 0])
        apart = abs(duals[i, 0] - slopes[i, 0])
        # The logistic loss's curvature changes by less than its slope does.
        least = curvatures[i, 0] if quadratic else max(curvatures[i, 0] - apart, 0.0)
        total += apart * apart / least if apart else 0.0
    return total / 2
