"""Follows a fine path with one Hessian, and one factorisation, for many points.

Between two close strengths few coefficients enter or leave, and the curvatures barely change. So
the Newton model keeps old curvatures, and is minimised exactly. The model's slope in each row then
balances the penalty, however old they are, which makes those slopes a feasible dual point. The
duality gap is about their squared distance from the loss's own, so one step is often both the
answer and its proof. The proof reads X itself, and trusts neither the Hessian nor its factor.
"""

import math
from functools import cached_property

import numpy as np

from fastlr.convergence import rounding
from fastlr.convergence.certificate import Certificate, Dual, Primal, certify
from fastlr.convergence.dual_points import certify_point
from fastlr.convergence.dual_rows import balance_rows
from fastlr.linalg.active_set import ActiveSet
from fastlr.linalg.incremental_gram import IncrementalGram
from fastlr.matrix.column_subset import exact_columns
from fastlr.multifit.safe_screening import SafeScreening
from fastlr.multifit.solution import Solution
from fastlr.objective.hessian import curve_rows
from fastlr.objective.losses import RowPair, evaluate_rows, fenchel_young_rows
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs, memory
from fastlr.runtime.types import EPSILON, Array

ROUTE = "cd/predictor-corrector"
LEAST_RATIO = 0.6  # of one strength to the last
MAX_COLUMNS = 5000
MAX_FAILURES = 3.0  # So many in quick succession leave the rest of the path to the solver.
MAX_STEPS = 10  # at one strength
MAX_HALVINGS = 10  # of one step
COPIES = 4  # floats for each entry of X, by columns and by rows
LOOK_AHEAD = 1.5  # A column is admitted so many steps down the path ahead of its time.
SOLVER_PASSES = 400  # A solver takes about so many to prove a point with thousands of coefficients.


class PredictorCorrector:
    """Takes the steps of one path that it can. `problem` has the penalty of strength 1."""

    def __init__(self, problem: Problem, tol: float, max_iter: int | None) -> None:
        self._problem, self._tol, self._failures = problem, tol, 0.0
        self._max_steps = MAX_STEPS if max_iter is None else min(max_iter, MAX_STEPS)
        self._model: _Model | None = None

    @cached_property
    def _suits(self) -> bool:
        return suits(self._problem)

    def advance(self, last: Solution, last_strength: float, strength: float) -> Solution | None:
        """Return the optimum at the next strength, or None to leave it to a solver."""
        model, self._model = self._model, None
        ratio = strength / last_strength if strength else 0.0
        if self._failures >= MAX_FAILURES or not (self._suits and pays(self._problem, last, ratio)):
            return None
        if model is None:
            start = last.point(self._problem.times(last_strength))
            model = _Model(self._problem, start, last_strength, ratio, self._tol)
        solution = model.advance(strength, self._max_steps)
        self._model = model if solution else None
        self._failures = max(self._failures + (-1 / MAX_FAILURES if solution else 1), 0.0)
        return solution


def suits(problem: Problem) -> bool:
    if problem.on_cluster or problem.loss.jump or not problem.has_l1:
        return False
    has_gram = problem.shape[1] == 1 or problem.samples.X.is_dense()
    return has_gram and memory.fits(COPIES * problem.n_entries)


def pays(problem: Problem, last: Solution, ratio: float) -> bool:
    """Whether to step from `last` to `ratio` times its strength this way, if the problem suits."""
    if not (last.status == "converged" and LEAST_RATIO <= ratio < 1 and problem.data.by_columns):
        return False
    in_use = np.count_nonzero(last.table, axis=1)
    entries = float(problem.data.by_columns.counts()[last.rows] @ in_use)
    return _affordable(int(in_use.sum() / ratio**3), entries, ratio)


def _affordable(n_columns: int, n_entries: float, ratio: float) -> bool:
    """Each change in the support costs the square of its size."""
    cost = n_columns**2 * (n_columns * (1 - ratio) + costs.CELL / 2)
    forecast = SOLVER_PASSES * (costs.pass_cost(n_entries, 0, 0) + costs.CALL)
    has_room = n_columns <= MAX_COLUMNS and memory.fits(COPIES * n_entries)
    return has_room and costs.should_factor(cost, forecast)


class _Model:
    """The Newton model over the coordinates that are in use or about to be, from `start` onwards.

    Coordinates are numbered by their score, and then by their feature.
    """

    _active: ActiveSet | None

    def __init__(
        self, problem: Problem, start: Point, strength: float, ratio: float, tol: float
    ) -> None:
        self._problem, self._tol, self._strength = problem, tol, strength
        size, width = problem.shape
        classes, features = np.divmod(np.arange(size * width), size)
        self._all = exact_columns(problem.data.by_columns, problem.pool).take(features, classes)
        self._all_penalty, x = problem.penalty.take(features), start.table.T.ravel()
        if width > 1:  # Softmax ignores a shift of all intercepts, so one of them stays.
            self._all_penalty.lower[-1] = self._all_penalty.upper[-1] = x[-1]
        self._hessian = IncrementalGram(problem.samples.X, self._all.columns.packed)
        self._scores, self._slopes = start.per_row("scores"), start.per_row("slopes")
        self._curvatures = start.per_row("curvatures")
        self._before = math.inf, self._scores
        self._loss = start.value - start.problem.penalty.value(start.table)
        self._duals = self._slopes.copy()  # the model's slopes
        gradient = start.loss_gradient.T.reshape(-1, 1)
        self._screening = SafeScreening(self._all, self._all_penalty, self._by_score(), gradient)
        if not problem.intercept:
            self._screening.ignore(np.flatnonzero(features == size - 1))
        self._renew(np.flatnonzero(x), x[x != 0])
        self._entering, _ = self._screening.above(strength * ratio**LOOK_AHEAD, self._by_score())

    def advance(self, strength: float, max_steps: int) -> Solution | None:
        ratio = strength / self._strength
        history: list[float] = []
        if not self._problem.loss.constant_hessian:
            self._predict(strength)
        if self._penalty.l2.any():
            self._active = None
        self._strength = strength
        while len(history) < max_steps:
            if not _affordable(len(self._x) + len(self._entering), self._columns.cost, ratio):
                break
            self._admit(self._entering)
            penalty = self._penalty.times(strength)
            length = self._step(penalty)
            if not length:
                break
            value, found = self._value(penalty), Certificate()
            if length == 1 and self._row_gap(1.0) <= self._tol * value:
                found = self._certify(value, ratio)
            else:
                self._correct(penalty, ratio, len(history) + 1 if length == 1 else math.inf)
            history.append(found.error)
            if found.passes(self._tol):
                return self._solution(value, found, history)
        return None

    def _solution(self, value: float, found: Certificate, history: list[float]) -> Solution:
        in_use = np.flatnonzero(self._x)
        rows, places = np.unique(self._hessian.features[in_use], return_inverse=True)
        table = np.zeros((len(rows), self._problem.shape[1]))
        table[places, self._hessian.classes[in_use]] = self._x[in_use]
        return Solution(rows, table, value, found.status(self._tol), found, history, (ROUTE,))

    def _by_score(self) -> Array:
        """Return the duals with a row for each score."""
        return np.ascontiguousarray(self._duals.T)

    def _renew(self, places: Array, x: Array) -> None:
        """Begin a new model here, over these coordinates."""
        self._hessian.reset(self._curvatures.copy())
        self._places, self._x, self._gradient = places[:0], np.empty(0), np.empty(0)
        self._admit(places)
        self._x, self._active, self._spent = x, None, 0.0

    def _admit(self, places: Array) -> None:
        self._entering = places[:0]
        if len(places) or not len(self._x):
            added = self._all.take(places)
            self._hessian.extend(added.columns.features, added.columns.classes)
            self._screening.ignore(places)
            self._places = np.concatenate([self._places, places])
            self._columns = self._all.take(self._places)
            self._penalty = self._all_penalty.take(self._places)
            self._x = np.concatenate([self._x, np.zeros(len(places))])
            self._gradient = np.concatenate([self._gradient, added.dots(self._by_score())[0]])

    def _predict(self, strength: float) -> None:
        """Make the model exact where the scores will be, if they go on as they were."""
        earlier, before = self._before
        self._before = self._strength, self._scores
        ahead = self._scores - before
        ahead *= math.log(self._strength / strength) / math.log(earlier / self._strength)
        self._evaluate(self._scores + ahead)
        np.subtract(self._slopes, curve_rows(self._hessian.curvatures, ahead), out=self._duals)
        [self._gradient] = self._columns.dots(self._by_score())

    def _step(self, penalty: Penalty) -> float:
        """Go towards the model's minimum. Return the share of the way, or 0 if it only rises."""
        matrix, offset = self._hessian.matrix, self._problem.samples.offset
        x, scores, ceiling = self._x.copy(), self._scores, self._value(penalty) * (1 + self._tol)
        self._active = self._active or ActiveSet(matrix, penalty, self._x)
        self._active.descend(matrix, penalty, self._x, self._gradient)
        self._scores = np.ascontiguousarray(self._columns.combine(self._x, scores.shape[1]).T)
        if len(offset):
            self._scores += offset
        self._duals += curve_rows(self._hessian.curvatures, self._scores - scores)
        balance_rows(self._problem.samples.y, self._duals)
        for n_halvings in range(MAX_HALVINGS):
            self._loss = self._evaluate(self._scores)
            if self._value(penalty) <= ceiling:
                return 0.5**n_halvings
            self._x, self._scores = (x + self._x) / 2, (scores + self._scores) / 2
        return 0.0

    def _correct(self, penalty: Penalty, ratio: float, n_steps: float) -> None:
        """Make the model exact here. Renew its Hessian once the old one has wasted as much."""
        self._duals[:] = self._slopes
        entries, size, n_rows = self._columns.cost, len(self._x), len(self._scores)
        self._spent += n_steps * (2 * costs.pass_cost(entries, n_rows, 0) + 3 * size**2)
        # A column is added to each of its rows in turn, which costs a row's start for each entry.
        gram = 2 * costs.gram_cost(n_rows, entries, size) + costs.ROW * entries
        if not costs.should_factor(gram + costs.cholesky_cost(size) + 4 * costs.CALL, self._spent):
            [self._gradient] = self._columns.dots(self._by_score())
            return
        kept = (self._x != 0) | (np.abs(self._gradient) >= ratio**LOOK_AHEAD * penalty.l1)
        self._screening.resume(self._places[~kept])
        self._renew(self._places[kept], self._x[kept])

    def _certify(self, value: float, ratio: float) -> Certificate:
        """Certify the point, and find the columns that are about to enter."""
        problem, strength, duals = self._problem, self._strength, self._duals
        by_score, threshold = self._by_score(), strength * ratio**LOOK_AHEAD
        [self._gradient] = self._columns.dots(by_score)
        self._entering, entering_gradient = self._screening.above(threshold, by_score)
        places = np.concatenate([self._places, self._entering])
        classes, features = np.divmod(places, problem.shape[0])
        table = np.concatenate([self._x, np.zeros(len(self._entering))])[:, None]
        gradient = np.concatenate([self._gradient, entering_gradient])[:, None]
        penalty = problem.penalty.take(features).times(strength)

        imbalance = 0.0
        if problem.intercept:
            totals = problem.loss.dual_totals(problem.samples.y, duals)
            imbalance = problem.loss.imbalance(totals, rounding.PAIRWISE)
        # The certificate sees one column of coordinates, so it misses the rounding of each score.
        by_scores = (problem.shape[1] - 1) * EPSILON
        share = rounding.sum_rounding(len(duals)) + imbalance + by_scores
        distance = share * float(np.linalg.norm(duals))
        is_feature = features < problem.shape[0] - 1
        noise = distance * self._screening.norms[places] * is_feature
        dual = Dual(gradient * is_feature[:, None], noise[:, None], self._row_gap, imbalance)
        entry, _, offset, _ = problem.data.extremes
        size = np.minimum(self._screening.norms[places], entry) @ np.abs(table[:, 0]) + offset
        row_error = rounding.sum_rounding(len(table)) * float(size)
        row_error += rounding.intercept_rounding(problem, features, table)
        _, y, weights, _ = problem.samples
        curvature = float(problem.loss.max_curvatures(y, weights, self._curvatures).sum())
        score_error = rounding.score_error(problem, row_error, curvature)
        primal = Primal(penalty, table, value, score_error, by_scores * value, problem.excused)
        # The columns that were not read are below the threshold, so this keeps them feasible.
        if threshold + 2 * distance * self._screening.rates.max() <= strength:
            found = certify(primal, dual, self._tol)
            if found.passes(self._tol):
                return found
        if (penalty.critical_strengths(gradient)[len(self._x) :] > 1).any():
            return Certificate()
        whole = np.zeros(problem.shape)
        whole[features, classes] = table[:, 0]
        return certify_point(Point(problem.times(strength), whole), self._tol, duals=duals)

    def _value(self, penalty: Penalty) -> float:
        return self._loss + penalty.value(self._x[:, None])

    def _evaluate(self, scores: Array) -> float:
        loss, (_, y, weights, _) = self._problem.loss, self._problem.samples
        return evaluate_rows(loss, y, weights, scores, self._slopes, self._curvatures)

    def _row_gap(self, shrink: float) -> float:
        loss, (_, y, weights, _) = self._problem.loss, self._problem.samples
        rows = RowPair(self._scores, self._slopes, self._curvatures, self._duals, shrink)
        return fenchel_young_rows(loss, y, weights, rows)
