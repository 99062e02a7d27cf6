"""Epochs of SGD over one batch of rows, which may be all the rows that there are."""

import math

import numpy as np

from fastlr.jit import Array
from fastlr.matrix.layouts import slice_rows
from fastlr.model.losses import SquaredLoss
from fastlr.model.problem import Samples
from fastlr.solvers.sgd.census import add_target, take_census
from fastlr.solvers.sgd.centring import choose_centring
from fastlr.solvers.sgd.records import (
    L1,
    L2,
    PULL,
    STIFFNESS,
    Average,
    Records,
    retune,
)
from fastlr.solvers.sgd.rules import Method, Profile, choose_rule, level_at
from fastlr.solvers.sgd.state import Batch, State
from fastlr.solvers.sgd.steps import WEIGHT, Upkeep, run_rows
from fastlr.solvers.sgd.tuning import tune, widen_records
from fastlr.solvers.shuffle import Shuffler

WORK_PER_CALL = 2**25  # entries times scores: a small part of a second, so Ctrl-C is heard
CENTRED_PER_CALL = 2**17  # entries, so that their copy stays in the cache
PROBE_ROWS = 256
EXPLOSION = 1e6  # a squared error this many times the target's own square has diverged


class Descent:
    """A state, tuned to a batch. Setting it up and each epoch cost O(the batch's entries)."""

    def __init__(self, state: State, batch: Batch, samples: Samples, method: Method) -> None:
        _, y, weights, offset = self._samples = samples
        self._state, self._batch, self._method = state, batch, method
        totals, schedule = state.totals, method.schedule
        widen_records(state, batch.X, method)
        records = self._records = state.take(batch.numbers)
        census = take_census(batch.X, weights, records, totals, schedule.by_feature)
        self._order = np.flatnonzero(weights > 0).astype(np.uint32)
        self._rows = np.empty((len(y), 2))
        self._rows[:, 0], self._rows[:, WEIGHT] = y, weights * (totals.n_rows / totals.mass)

        self._quadratic, slope = isinstance(method.loss, SquaredLoss), 1.0
        if self._quadratic:
            self._target = y - offset[:, 0] if len(offset) else y
            add_target(totals, self._target, weights)
            slope = math.sqrt(
                totals.target_variance * method.intercept or totals.target_square or 1.0
            )
        if totals.energy == 0:  # a warm start has a clock, but no slopes on record
            totals.energy = totals.clock * slope**2 / 8

        length, self._centring = 1 + totals.entry_mass / totals.mass, None
        if method.intercept and schedule.scale_aware and totals.n_rows > 2:  # or too few to tell
            self._centring = choose_centring(records, census, length, schedule.by_feature)
        self._scales = census.scales if schedule.scale_aware else np.sign(census.scales)
        self._length = census.n_entries / len(self._order) + 1
        self._least_stretch = int(census.n_features / self._length / 8) + 1  # repays a `retune`

        ridge = np.inf if method.factors or method.standardize else method.l2
        shape = len(self._order), length, census.spread, census.overlap
        profile = Profile(*shape, slope, method.loss.max_curvature, ridge)
        schedule = schedule._replace(batch_size=min(schedule.batch_size, len(self._order)))
        self._rule = choose_rule(schedule, profile, self._quadratic)
        self._scratch = np.empty((3 + schedule.batch_size, method.loss.width()))
        if records.own.size:
            tune(records, totals, batch.columns, self._scales, method, self._rule)

    def clear_absent_features(self) -> None:
        """Zero what a warm start gave to features that no row holds, and no step will reach."""
        self._state.put(self._batch.numbers, self._records)
        for records in self._records, self._state.records:
            records.live[records.mass == 0, PULL:] = 0

    def epoch(self, shuffler: Shuffler | None, warmth: tuple[float, float] = (1.0, 1.0)) -> float:
        """Learn from each row, and return their mean loss along the way.

        Steps are multiplied by a factor that moves from `warmth[0]` to `warmth[1]`.
        """
        state, records, centring = self._state, self._records, self._centring
        order = shuffler.shuffle(self._order) if shuffler else self._order
        cooling = (warmth[0] - warmth[1]) / len(order)
        loss, first, error_before = 0.0, 0, self._probe()
        if centring:
            centring.shift_intercept(records, state.totals, 1.0)
        while first < len(order):
            size = len(order) - first
            if not records.own.size:
                size = self._hold_steps(size, warmth[0] - cooling * first, cooling)
            for part in self._parts(first, first + size):
                loss += self._run(order[part], warmth[0] - cooling * part.start, cooling)
            first += size
        if centring:
            centring.shift_intercept(records, state.totals, -1.0)
        state.put(self._batch.numbers, records)
        state.intercept = self._intercept()

        bounded = self._probe() <= max(error_before, EXPLOSION * state.totals.target_square)
        if not (bounded and math.isfinite(loss + state.totals.energy + state.intercept.sum())):
            raise ValueError(
                "SGD has diverged: its steps are too long for this data. Use learning_rate='auto' "
                "and eta0=None, which adapt to the features' scales, or lower eta0."
            )
        return loss / len(order)

    def _hold_steps(self, left: int, warmth: float, cooling: float) -> int:
        """Set the steps for a stretch of rows over which they change little; return its size."""
        records, totals, rule = self._records, self._state.totals, self._rule
        least = self._least_stretch
        fading = max(warmth / cooling / 8, 4 * least) if cooling else np.inf
        steady = max(min(4 * totals.clock, fading), least)
        size = left if left < steady + least else int(steady)
        half = size / 2
        energy = totals.energy + (rule.origin + totals.energy) * half / (totals.clock + 1)
        level, _ = level_at(rule, totals.clock + half, energy, 1, warmth - cooling * half)
        live, penalty = records.live.ravel(), totals.penalty(records)
        retune(live, self._method.loss, self._scales, level, penalty, penalty, totals.clock)
        return size

    def _parts(self, start: int, stop: int) -> list[slice]:
        """Cut a run of rows into whole mini-batches for each call of the kernel."""
        most = WORK_PER_CALL / self._method.loss.width() / (self._length + 8)
        if self._centring:
            most = min(most, CENTRED_PER_CALL / self._length)
        size = self._rule.batch_size * max(int(most / self._rule.batch_size), 1)
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _run(self, order: Array, warmth: float, cooling: float) -> float:
        records, totals, method = self._records, self._state.totals, self._method
        X, rows, offset = self._batch.X, self._rows, self._samples.offset
        if self._centring:
            X = self._centring.rows(X, order, rows)
            rows, offset = rows.take(order, 0), offset[order] if len(offset) else offset
            order = np.arange(len(order), dtype=np.uint32)
        upkeep = None
        if records.own.size:
            average = Average(records.sums, totals.average_from)
            upkeep = Upkeep(self._scales, records.own, average, warmth, cooling)
        steps = method.loss, float(method.intercept), self._rule, upkeep
        model = records.live.ravel(), totals.penalty(records), totals.clock, totals.energy
        loss, totals.clock, totals.energy = run_rows(
            X, rows, offset, order, *steps, *model, self._scratch
        )
        return loss

    def penalty(self) -> float:
        """Return the penalty on the batch's features, for each unit of weight."""
        totals, own = self._state.totals, self._records.own[:-1]
        sizes = np.abs(totals.coefficients(self._records)[:-1])
        l1, l2 = (own[:, L1, None], own[:, L2, None]) if own.size else (totals.l1, totals.l2)
        return float(np.sum(sizes * (l1 + l2 / 2 * sizes)))

    def _intercept(self) -> Array:
        """Let the intercept stand in for the centred features that a sparse average drops."""
        records, totals, centring = self._records, self._state.totals, self._centring
        if not totals.average:
            return np.asarray(records.live[-1, PULL:] / records.live[-1, STIFFNESS])
        columns, means = centring[:2] if centring else (np.empty(0, np.intp), np.empty(0))
        few = Records(*[table[np.append(columns, -1)] for table in records])
        sparse, plain = (totals.coefficients(few, sparse) for sparse in (True, False))
        return np.asarray(sparse[-1] + means @ (plain - sparse)[:-1])

    def _probe(self) -> float:
        """Return the squared error of a few rows, where steps can make it grow without bound."""
        if not self._quadratic or self._method.schedule.scale_aware:
            return 0.0
        X, _, weights, _ = self._samples
        first = int(np.argmax(weights > 0))
        rows = slice(first, first + PROBE_ROWS)
        errors = self._state.scores(slice_rows(X, rows))[:, 0] - self._target[rows]
        return float(np.average(errors**2, weights=weights[rows]))
