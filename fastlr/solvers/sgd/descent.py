"""Epochs of SGD over one batch of rows, which may be all the rows that there are."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlr.jit import Array
from fastlr.matrix.layouts import n_entries, row_lengths, slice_rows
from fastlr.model.hinge import AnyLoss
from fastlr.model.losses import SquaredLoss
from fastlr.model.problem import Samples
from fastlr.solvers.sgd.census import Census
from fastlr.solvers.sgd.rules import Profile, Schedule, choose_rule
from fastlr.solvers.sgd.state import (
    CLOCK,
    ENERGY,
    ENTRY_MASS,
    L1,
    L2,
    MASS,
    N_ROWS,
    PLACE,
    PULL,
    State,
)
from fastlr.solvers.sgd.steps import TARGET, WEIGHT, Row, run_rows
from fastlr.solvers.sgd.tuning import shift_intercept, survey, tune
from fastlr.solvers.shuffle import Shuffler

WORK_PER_CALL = 2**23  # entries times scores: a small part of a second, so Ctrl-C is heard
NEGLIGIBLE = 1e-250  # a mean square that is close to underflow
FAR_FROM_ZERO = 10  # a squared mean over a variance, beyond which a column must be centred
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
        X, y, weights, offset = self._samples = samples
        self._state, self._method = state, method
        self._quadratic = isinstance(method.loss, SquaredLoss)
        self._target = y - offset[:, 0] if self._quadratic and len(offset) else y
        self._held = census.take(self._target, weights)
        self._order = np.flatnonzero(weights > 0).astype(np.uint32)
        self._rows = np.empty((len(y), 2))
        self._rows[:, TARGET] = y
        self._rows[:, WEIGHT] = weights * (state.totals[N_ROWS] / state.records.stats[0, MASS])
        centred, shifts = self._tune()
        room = len(centred) + int(row_lengths(X).max()) + 1
        self._row = Row(np.zeros(room, np.uint32), np.zeros(room), shifts)
        self._row.numbers[: len(centred)], self._row.values[0] = centred, method.intercept

    def _tune(self) -> tuple[Array, Array]:
        """Set the rule and the records' constants. Return the records to centre, and by what."""
        method, schedule, held = self._method, self._method.schedule, self._held
        records, totals = self._state.records, self._state.totals
        table = np.empty((3, len(held)))
        survey(records.stats, held, table)
        shares, means, variances = table
        self._target_square = means[0] ** 2 + variances[0]
        about_mean = variances[0] if method.intercept else 0.0
        slope = math.sqrt(about_mean or self._target_square or 1.0) if self._quadratic else 1.0
        means[0], variances[0] = 0.0, 1.0  # from here on, the intercept's and not the target's

        length = 1 + totals[ENTRY_MASS] / records.stats[0, MASS]
        squares = (variances + means**2) / shares  # of the non-zero values
        centred = np.zeros(1, np.intp)
        if method.intercept and schedule.scale_aware:
            centred = np.append(0, _worth_centring(means, variances, length))
            shares[centred] = 1
            squares[centred] = variances[centred]
        squares[squares < NEGLIGIBLE] = 1
        roots = np.sqrt(shares)
        if not schedule.scale_aware:
            scales = np.ones(len(held))
        else:
            scales = np.sqrt(squares) if schedule.by_feature else squares * roots

        l1, l2 = np.zeros((2, len(held)))
        l1[1:], l2[1:] = method.strengths(records.columns.take(held[1:]))
        if method.standardize:
            l1 *= np.sqrt(variances)
            l2 *= variances

        spread, overlap = roots.sum(), (roots * shares).sum()
        profile = Profile(length, spread, overlap, slope, method.loss.max_curvature, l2.max())
        self._rule = choose_rule(schedule, profile, self._quadratic)
        if totals[ENERGY] == 0:  # a warm start has a clock, but no slopes on record
            totals[ENERGY] = totals[CLOCK] * slope**2 / 8
        tune(records, totals, held, self._rule, scales, l1, l2)
        records.live[held[centred], PLACE] = np.arange(len(centred))
        return held[centred], means[centred]

    def clear_absent_features(self) -> None:
        """Zero what a warm start gave to features that no row holds, and no step will reach."""
        records, size = self._state.records, len(self._state)
        records.live[:size][records.stats[:size, MASS] == 0, PULL:] = 0

    def epoch(self, shuffler: Shuffler | None, warmth: tuple[float, float] = (1.0, 1.0)) -> float:
        """Learn from each row, and return their mean loss along the way.

        Steps are multiplied by a factor that moves from `warmth[0]` to `warmth[1]`.
        """
        state, (X, _, _, offset), width = self._state, self._samples, self._method.loss.width()
        order = shuffler.shuffle(self._order) if shuffler else self._order
        batch_size = min(self._rule.batch_size, len(order))
        scratch = np.empty((3, 1, width)), np.empty((batch_size, width))
        work = batch_size * width * (n_entries(X) // len(self._rows) + 8)
        stride = batch_size * max(WORK_PER_CALL // work, 1)
        cooling = (warmth[0] - warmth[1]) / len(order)
        tables = state.numbers, state.records, state.totals, self._row

        loss, error_before = 0.0, self._probe()
        shift_intercept(state.records, state.totals, self._row, 1.0)
        for first in range(0, len(order), stride):
            rows = self._rows, offset, order[first : first + stride]
            steps = self._rule, warmth[0] - cooling * first, cooling
            loss += run_rows(X, self._method.loss, *rows, *steps, *tables, *scratch)
        shift_intercept(state.records, state.totals, self._row, -1.0)
        state.intercept = self._intercept()

        bounded = self._probe() <= max(error_before, EXPLOSION * self._target_square)
        if not (bounded and math.isfinite(loss + state.totals[ENERGY] + state.intercept.sum())):
            raise ValueError(
                "SGD has diverged: its steps are too long for this data. Use learning_rate='auto' "
                "and eta0=None, which adapt to the features' scales, or lower eta0."
            )
        return loss / self._rows[:, WEIGHT].sum()

    def penalty(self) -> float:
        """Return the penalty on the batch's features, for each unit of weight."""
        live, sizes = self._state.records.live, np.abs(self._state.coefficients(self._held))
        l1, l2 = (live[: len(self._state), field].take(self._held)[:, None] for field in (L1, L2))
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


def _worth_centring(means: Array, variances: Array, length: float) -> Array:
    """Return the features whose mean outweighs their spread, unless they hardly matter.

    They hide behind the intercept, which stalls both. But centring slows every row.
    """
    found = np.flatnonzero(means**2 > variances)
    far = means[found] ** 2 > FAR_FROM_ZERO * variances[found]
    return found if far.any() or 2 * len(found) > length else found[:0]
