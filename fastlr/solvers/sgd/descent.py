"""Epochs of SGD over one batch of rows, which may be all the rows that there are."""

import math
from typing import Self

import numpy as np

from fastlr.matrix.layouts import slice_rows
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.data import Samples
from fastlr.objective.losses import SquaredLoss
from fastlr.runtime.jit import STINT_ENTRIES
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.census import Census, add_target, take_census
from fastlr.solvers.sgd.centring import choose_centring
from fastlr.solvers.sgd.records import L1, L2, PULL, STIFFNESS, Average, Records, retune
from fastlr.solvers.sgd.rules import Profile, Recipe, choose_rule, level_at
from fastlr.solvers.sgd.state import Batch, State
from fastlr.solvers.sgd.steps import Upkeep, run_rows
from fastlr.solvers.sgd.upkeep import start_upkeep, widen_records

CENTRED_PER_CALL = 2**17  # entries, so that their copy stays in the cache
SHORTEST_FADE = 32  # rows; for fewer, a call from Python takes far longer than they do
PROBE_ROWS = 256
EXPLOSION = 1e6  # a squared error this many times the target's own square has diverged


class Descent:
    """A state, tuned to a batch. Setting it up and each epoch cost O(the batch's entries)."""

    def __init__(self, state: State, batch: Batch, samples: Samples, recipe: Recipe) -> None:
        self._state, self._batch, self._samples, self._recipe = state, batch, samples, recipe
        self._quadratic = isinstance(recipe.loss, SquaredLoss)
        totals, schedule, weights = state.totals, recipe.schedule, samples.weights
        widen_records(state, batch.X, recipe)
        records = self._records = state.take(batch.numbers)
        census = take_census(batch.X, weights, records, totals, schedule.by_feature)
        self._order = np.flatnonzero(weights > 0).astype(np.uint32)
        self._rows = np.column_stack([samples.y, weights * (totals.n_rows / totals.mass)])
        self._length = census.n_entries / len(self._order) + 1
        self._least_stretch = int(census.n_features / self._length / 8) + 1  # repays a `retune`

        profile = self._profile(census)
        if totals.energy == 0:  # a warm start has a clock, but no slopes on record
            totals.energy = totals.clock * profile.slope**2 / 8
        self._centring = None
        if recipe.intercept and schedule.scale_aware and totals.n_rows > 2:  # or too few to tell
            self._centring = choose_centring(records, census, profile.length, schedule.by_feature)
        self._scales = census.scales if schedule.scale_aware else np.sign(census.scales)
        self._rule = choose_rule(recipe, profile)
        self._scratch = np.empty((3 + self._rule.batch_size, recipe.loss.width()))
        if records.need_upkeep:
            start_upkeep(records, totals, batch.columns, self._scales, recipe, self._rule)

    @classmethod
    def over_all_rows(cls, state: State, samples: Samples, recipe: Recipe) -> Self:
        """Also zero what a warm start gave to features that no row holds, so no step reaches."""
        descent = cls(state, state.admit(samples.X), samples, recipe)
        state.put(descent._batch.numbers, descent._records)
        for records in descent._records, state.records:
            records.live[records.mass == 0, PULL:] = 0
        return descent

    def _profile(self, census: Census) -> Profile:
        totals, (_, y, weights, offset), slope = self._state.totals, self._samples, 1.0
        if self._quadratic:
            self._target = y - offset[:, 0] if len(offset) else y
            add_target(totals, self._target, weights)
            variance = totals.target_variance if self._recipe.intercept else 0.0
            slope = math.sqrt(variance or totals.target_square or 1.0)
        length = 1 + totals.entry_mass / totals.mass
        return Profile(len(self._order), length, census.spread, census.overlap, slope)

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
            if not records.need_upkeep:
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
        # A stretch may be four times all rows so far, and lose a quarter of its warmth.
        least = self._least_stretch
        fading = max(warmth / cooling / 4, 4 * least, SHORTEST_FADE) if cooling else np.inf
        longest = max(min(4 * totals.clock, fading), least)
        size = left if left < longest + least else int(longest)
        half = size / 2  # the steps are those expected midway
        energy = totals.energy + (rule.origin + totals.energy) * half / (totals.clock + 1)
        level, _ = level_at(rule, totals.clock + half, energy, 1, warmth - cooling * half)
        live, penalty = records.live.ravel(), totals.penalty(records)
        retune(live, self._recipe.loss, self._scales, level, penalty, penalty, totals.clock)
        return size

    def _parts(self, start: int, stop: int) -> list[slice]:
        """Cut a run of rows into whole mini-batches for each call of the kernel."""
        most = STINT_ENTRIES / self._recipe.loss.width() / (self._length + 8)
        if self._centring:
            most = min(most, CENTRED_PER_CALL / self._length)
        size = self._rule.batch_size * max(int(most / self._rule.batch_size), 1)
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _run(self, order: Array, warmth: float, cooling: float) -> float:
        records, totals, recipe = self._records, self._state.totals, self._recipe
        X, rows, offset = self._batch.X, self._rows, self._samples.offset
        if self._centring:
            X = self._centring.rows(X, order, rows)
            rows, offset = rows.take(order, 0), offset[order] if len(offset) else offset
            order = np.arange(len(order), dtype=np.uint32)
        upkeep = None
        if records.need_upkeep:
            average = Average(records.sums, totals.average_from)
            upkeep = Upkeep(self._scales, records.own, average, warmth, cooling)
        steps = recipe.loss, float(recipe.intercept), self._rule, upkeep
        model = records.live.ravel(), totals.penalty(records), totals.clock, totals.energy
        loss, totals.clock, totals.energy = run_rows(
            X, rows, offset, order, *steps, *model, self._scratch
        )
        return loss

    def survey(self) -> tuple[float, Array]:
        """Return the penalty for each unit of weight, and the coefficients of scaled features."""
        totals, own = self._state.totals, self._records.own[:-1]
        table = totals.latest(self._records)
        sizes = np.abs(table[:-1])
        l1, l2 = (own[:, L1, None], own[:, L2, None]) if own.size else (totals.l1, totals.l2)
        return float(np.vdot(sizes, l1 + l2 / 2 * sizes)), table * np.sqrt(self._scales[:, None])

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
        if not self._quadratic or self._recipe.schedule.scale_aware:
            return 0.0
        X, _, weights, _ = self._samples
        first = int(np.argmax(weights > 0))
        rows = slice(first, first + PROBE_ROWS)
        errors = self._state.scores(slice_rows(X, rows))[:, 0] - self._target[rows]
        return float(np.average(errors**2, weights=weights[rows]))
