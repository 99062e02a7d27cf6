"""Epochs of SGD over one batch of rows, which may be all the rows that there are."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlr.jit import Array
from fastlr.lazy import lazy
from fastlr.matrix.layouts import (
    DenseRows,
    Layout,
    dense_rows,
    row_lengths,
    slice_rows,
    sparse_rows,
)
from fastlr.model.losses import AnyLoss, SquaredLoss
from fastlr.model.problem import Samples
from fastlr.solvers.sgd.census import MEAN, VARIANCE, Census
from fastlr.solvers.sgd.rules import Profile, Schedule, choose_rule, level_at
from fastlr.solvers.sgd.state import (
    CLOCK,
    ENERGY,
    ENTRY_MASS,
    L1,
    L2,
    MASS,
    N_ROWS,
    PULL,
    State,
)
from fastlr.solvers.sgd.steps import WEIGHT, Row, run_rows
from fastlr.solvers.sgd.stretches import Stretch, pack, run_stretch, unpack
from fastlr.solvers.sgd.tuning import Tuning, shift_intercept, tune
from fastlr.solvers.shuffle import Shuffler

WORK_PER_CALL = 2**23  # entries times scores: a small part of a second, so Ctrl-C is heard
FAR_FROM_ZERO = 10  # a squared mean over a variance, beyond which a column must be centred
TOO_FAR_FOR_STRETCHES = 1e10  # they centre after multiplying, which loses this much precision
STRETCH_ENTRIES = 3  # per feature: the least that repays packing the records
LEAST_STRETCH = 1000  # rows, to repay the calls
PROBE_ROWS = 256
EXPLOSION = 1e6  # a squared error this many times the target's own square has diverged


class Method(NamedTuple):
    """What is minimised, for each unit of weight, and by what steps."""

    loss: AnyLoss
    strengths: Callable[[Array], tuple[Array | float, Array | float]]  # l1 and l2 of some columns
    intercept: bool
    standardize: bool = False
    schedule: Schedule = Schedule()


class Descent:
    """A state, tuned to a batch. Setting it up and each epoch cost O(the batch's entries)."""

    def __init__(self, state: State, census: Census, samples: Samples, method: Method) -> None:
        _, y, weights, offset = self._samples = samples
        self._state, self._method = state, method
        self._quadratic = isinstance(method.loss, SquaredLoss)
        self._target = y - offset[:, 0] if self._quadratic and len(offset) else y
        self._survey = census.take(self._target, weights)
        self._order = np.flatnonzero(weights > 0).astype(np.uint32)
        mass = state.records.stats[0, MASS]
        self._rows = np.column_stack([y, weights * (state.totals[N_ROWS] / mass)])
        self._tune(length=1 + state.totals[ENTRY_MASS] / mass)

    def _tune(self, length: float) -> None:
        """Choose the rule and the features to centre, for rows of this mean length."""
        method, schedule, survey = self._method, self._method.schedule, self._survey
        records, totals = self._state.records, self._state.totals
        mean, variance = survey.moments[0, MEAN], survey.moments[0, VARIANCE]
        self._target_square = mean**2 + variance
        unexplained = variance * method.intercept or self._target_square or 1.0
        slope = math.sqrt(unexplained) if self._quadratic else 1.0
        if totals[ENERGY] == 0:  # a warm start has a clock, but no slopes on record
            totals[ENERGY] = totals[CLOCK] * slope**2 / 8

        # An off-centre feature and the intercept stall each other, but centring slows every row.
        matters = survey.farthest > FAR_FROM_ZERO or 2 * survey.n_off_centre > length
        known = totals[N_ROWS] > 2  # two rows say too little about a spread
        centre = bool(matters and known and method.intercept and schedule.scale_aware)
        n_fixed = 1 + survey.n_off_centre * centre
        room = n_fixed + int(row_lengths(self._samples.X).max()) + 1
        self._row = Row(np.zeros(room, np.uint32), np.zeros(room), np.zeros(n_fixed))
        self._row.values[0] = method.intercept

        strengths = method.strengths(records.columns.take(survey.held[1:]))
        l1, l2 = (np.array(strength, np.float64, ndmin=1) for strength in strengths)
        uniform = (
            not method.standardize and len(l1) > 0 and not ((l1 != l1[0]) | (l2 != l2[0])).any()
        )
        self._strengths = (l1[0], l2[0]) if uniform else None
        curvature, ridge = method.loss.max_curvature, l2[0] if uniform else np.inf
        shape = len(self._order), length, survey.spread, survey.overlap
        profile = Profile(*shape, slope, curvature, ridge)
        schedule = schedule._replace(batch_size=min(schedule.batch_size, len(self._order)))
        self._rule = choose_rule(schedule, profile, self._quadratic)
        tuning = Tuning(l1, l2, method.standardize, schedule.scale_aware, centre)
        tune(records, totals, survey.held, survey.moments, self._rule, tuning, self._row)

    def clear_absent_features(self) -> None:
        """Zero what a warm start gave to features that no row holds, and no step will reach."""
        records, size = self._state.records, len(self._state)
        records.live[:size][records.stats[:size, MASS] == 0, PULL:] = 0

    def epoch(self, shuffler: Shuffler | None, warmth: tuple[float, float] = (1.0, 1.0)) -> float:
        """Learn from each row, and return their mean loss along the way.

        Steps are multiplied by a factor that moves from `warmth[0]` to `warmth[1]`.
        """
        state = self._state
        order = shuffler.shuffle(self._order) if shuffler else self._order
        cooling = (warmth[0] - warmth[1]) / len(order)
        loss, first, error_before = 0.0, 0, self._probe()
        shift_intercept(state.records, state.totals, self._row, 1.0)
        while first < len(order):
            now = warmth[0] - cooling * first
            run, size = self._next_run(len(order) - first, now, cooling)
            loss += run(order[first : first + size], now, cooling)
            first += size
        shift_intercept(state.records, state.totals, self._row, -1.0)
        state.intercept = self._intercept()

        bounded = self._probe() <= max(error_before, EXPLOSION * self._target_square)
        if not (bounded and math.isfinite(loss + state.totals[ENERGY] + state.intercept.sum())):
            raise ValueError(
                "SGD has diverged: its steps are too long for this data. Use learning_rate='auto' "
                "and eta0=None, which adapt to the features' scales, or lower eta0."
            )
        return loss / self._rows[:, WEIGHT].sum()

    def _next_run(
        self, left: int, warmth: float, cooling: float
    ) -> tuple[Callable[..., float], int]:
        """Return how to take the next rows, and how many."""
        rule, length = self._rule, self._survey.n_entries / len(self._order) + 1
        work = rule.batch_size * self._method.loss.width() * (length + 8)
        most = rule.batch_size * max(int(WORK_PER_CALL / work), 1)
        least = max(int(STRETCH_ENTRIES * len(self._survey.held) / length), LEAST_STRETCH)
        if left < least or not self._may_stretch:
            return self._run_rows, most
        clock = self._state.totals[CLOCK]
        if clock < LEAST_STRETCH:  # too soon to foresee the steps
            return self._run_rows, min(LEAST_STRETCH, most)
        steady = max(min(4 * clock, warmth / cooling / 2 if cooling else np.inf), least)
        size = left if left < steady + least else int(steady)
        return self._run_stretch, min(size, 4 * most)

    def _run_rows(self, order: Array, warmth: float, cooling: float) -> float:
        state, loss, rule = self._state, self._method.loss, self._rule
        tables = state.numbers, state.records, state.totals, self._row
        scratch = np.empty((3, 1, loss.width()))
        pending = np.empty((rule.batch_size, loss.width()))
        steps = self._rows, self._samples.offset, order, rule, warmth, cooling
        return run_rows(self._samples.X, loss, *steps, *tables, scratch, pending)

    def _run_stretch(self, order: Array, warmth: float, cooling: float) -> float:
        records, totals, loss = self._state.records, self._state.totals, self._method.loss
        held, stretch, half = self._survey.held, self._stretch, len(order) / 2
        energy = totals[ENERGY] * (1 + half / totals[CLOCK])
        level, _ = level_at(self._rule, totals[CLOCK] + half, energy, 1, warmth - cooling * half)
        pack(records, totals, held, level, stretch.table)
        steps = (
            self._rows,
            self._samples.offset,
            order,
            self._rule.least_bend,
            float(self._method.intercept),
        )
        tables = records.live, totals, stretch, np.empty((3, 1, loss.width()))
        total = run_stretch(self._samples.X, loss, *steps, *tables)
        unpack(records, held, stretch.table)
        return total

    @lazy
    def _may_stretch(self) -> bool:
        return (
            self._rule.by_energy
            and self._rule.batch_size == 1
            and self._strengths is not None
            and not self._state.records.sums.size
            and self._survey.farthest < TOO_FAR_FOR_STRETCHES
            and self._samples.X.n_columns < self._survey.n_entries
        )

    @lazy
    def _stretch(self) -> Stretch:
        assert self._strengths is not None
        n_columns, means = self._samples.X.n_columns, self._row.shifts[1:]
        table = np.zeros((n_columns, 1 + self._method.loss.width()))
        table[:, 0] = 1
        centred = self._state.records.columns[self._row.numbers[1 : len(means) + 1]]
        shifts = np.zeros(n_columns if len(means) else 0)
        shifts[centred] = means
        if isinstance(self._samples.X, DenseRows):
            centring: Layout = dense_rows(-shifts[None])
        else:
            centring = sparse_rows(np.array([0, len(means)]), centred, -means, n_columns)
        return Stretch(table.ravel(), *self._strengths, centring, shifts)

    def penalty(self) -> float:
        """Return the penalty on the batch's features, for each unit of weight."""
        live, sizes = self._state.records.live, np.abs(self._state.coefficients(self._survey.held))
        l1, l2 = (
            live[: len(self._state), field].take(self._survey.held)[:, None] for field in (L1, L2)
        )
        return float(np.sum(sizes * (l1 + l2 * sizes / 2)))

    def _intercept(self) -> Array:
        """Let the intercept stand in for the centred features that a sparse average drops."""
        state, shifts = self._state, self._row.shifts
        centred = self._row.numbers[: len(shifts)]
        sparse = state.coefficients(centred)
        return sparse[0] + shifts @ (state.coefficients(centred, sparse=False) - sparse)

    def _probe(self) -> float:
        """Return the squared error of a few rows, where steps can make it grow without bound."""
        if not self._quadratic or self._method.schedule.scale_aware:
            return 0.0
        X, _, weights, _ = self._samples
        first = int(np.argmax(weights > 0))
        rows = slice(first, first + PROBE_ROWS)
        errors = self._state.scores(slice_rows(X, rows))[:, 0] - self._target[rows]
        return float(np.average(errors**2, weights=weights[rows]))
