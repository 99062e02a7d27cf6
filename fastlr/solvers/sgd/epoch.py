"""Epochs of SGD over one batch of rows, which may be all the rows that there are."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, OnesRows, slice_rows
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.data import Samples
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.runtime.jit import CHUNK_ENTRIES
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.centring import choose_centring
from fastlr.solvers.sgd.kernels import SCRATCH_ROWS, WEIGHT, run_rows
from fastlr.solvers.sgd.records import (
    L1,
    L2,
    N_MOMENTS,
    N_PER_FEATURE,
    PIVOT,
    SQUARED_GRADIENTS,
    Average,
    Records,
    Z,
    or_none,
    set_inverse_rates,
)
from fastlr.solvers.sgd.schedules import (
    WARM_SQUARE,
    Schedule,
    choose_rate,
    held_rate,
    rate_factors,
)
from fastlr.solvers.sgd.state import Batch, State
from fastlr.solvers.sgd.statistics import (
    add_features,
    add_target,
    mean_and_variance,
    typical_residual,
)

ROW_COST = 8  # A row's loss and bookkeeping take as long as this many of its entries.
CENTRED_ENTRIES = 2**17  # A centred copy of this many entries stays in the processor's cache.
MIN_CENTRED_ROWS = 3  # Fewer rows say too little about a column's mean and variance.
DIVERGENCE_ROWS = 256  # Divergence shows in almost any row, so only this many are checked.
DIVERGED = 1e6  # No working model has a squared error this many times the target's square.


class Config(NamedTuple):
    """What SGD minimises, for each unit of weight, and by what steps."""

    loss: Loss
    l1: float
    l2: float
    factors_of: Callable[[Array], tuple[Any, Any]] | None  # some columns' multiples of l1 and l2
    intercept: bool
    positive: bool
    standardize: bool = False
    average: int = 0  # the row at which averaging starts, or 0 for never
    schedule: Schedule = Schedule()

    @property
    def shares_penalty(self) -> bool:
        """Whether all features have the same strengths."""
        return self.factors_of is None and not self.standardize


class EpochRunner:
    """A state that is set up for one batch. The set-up and each epoch cost O(its entries)."""

    def __init__(self, state: State, batch: Batch, samples: Samples, config: Config) -> None:
        self._state = state
        self._batch = batch
        self._samples = samples
        self._config = config
        totals, schedule = state.totals, config.schedule
        if not totals.n_batches:
            totals.weight_unit = float(samples.weights.max())
            totals.l1, totals.l2 = config.l1, config.l2
        _add_tables(state, batch.X, config)
        self._records = state.take(batch.numbers)

        weights = samples.weights / totals.weight_unit
        earlier_weight = totals.weight
        statistics = add_features(batch.X, weights, self._records, totals, schedule.adagrad)
        self._statistics = statistics
        gradient = 1.0  # A classifier's gradients are at most this.
        if config.loss.translation_invariant:
            self._target = samples.y - samples.offset[:, 0] if len(samples.offset) else samples.y
            add_target(totals, self._target, weights, earlier_weight)
            gradient = typical_residual(totals, config.intercept)
        if totals.squared_gradients == 0:  # A warm start has a t, but no gradients on record.
            totals.squared_gradients = WARM_SQUARE * totals.t * gradient**2

        self._order = np.flatnonzero(weights > 0).astype(np.uint32)
        self._checked_rows = self._order[:DIVERGENCE_ROWS].astype(np.intp)
        weights *= totals.n_rows / totals.weight
        self._rows = np.column_stack([samples.y, weights])

        self._centring = None
        if config.intercept and schedule.scale_aware and totals.n_rows >= MIN_CENTRED_ROWS:
            self._centring = choose_centring(self._records, statistics, schedule.adagrad)
        self._scales = statistics.scales if schedule.scale_aware else np.sign(statistics.scales)
        shared_l2 = config.l2 if config.shares_penalty else None
        self._rate = choose_rate(schedule, config.loss, statistics, gradient, shared_l2)
        self._scratch = np.empty((SCRATCH_ROWS + self._rate.batch_size, config.loss.width()))
        if self._records.per_feature.size:
            self._set_per_feature()

    @classmethod
    def over_all_rows(cls, state: State, samples: Samples, config: Config) -> EpochRunner:
        """Set up for a fit to these rows alone."""
        runner = cls(state, state.make_batch(samples.X), samples, config)
        state.put(runner._batch.numbers, runner._records)
        # No step reaches a feature that no row holds, so it would keep its value from a warm start.
        for records in runner._records, state.records:
            records.ftrl[records.weight == 0, Z:] = 0
        return runner

    def _set_per_feature(self) -> None:
        """Give the batch's features their penalties and first rates, at the same coefficients."""
        records, totals, scales = self._records, self._state.totals, self._scales
        records.update_averages(totals, scales)
        new = records.per_feature
        old = new.copy()
        strengths = self._config if self._config.shares_penalty else self._penalty
        new[:, L1][self._present] = strengths.l1
        new[:, L2][self._present] = strengths.l2
        new[-1, L1] = new[-1, L2] = 0

        if self._rate.beta:
            squares = new[:, SQUARED_GRADIENTS]
            if self._config.schedule.scale_aware:  # A new feature gets its share of those so far.
                unseen = np.flatnonzero(squares == 0)
                share = records.weight[unseen] / totals.weight
                squares[unseen] = share * totals.squared_gradients * scales[unseen] ** 2
            scales = scales * (self._rate.beta * scales + np.sqrt(squares))
        scale_factor, l2_factor = rate_factors(
            self._rate, totals.t, totals.squared_gradients, self._rate.batch_size, 1.0
        )
        inverse_rates = scale_factor * scales + l2_factor * new[:, L2] * (scales > 0)
        self._set_inverse_rates(inverse_rates, 1.0, old, new)

    @cached_property
    def _present(self) -> Array:
        """The records that the batch reaches, which end with the intercept's."""
        return np.flatnonzero(self._scales > 0)

    @cached_property
    def _penalty(self) -> Penalty:
        """The penalty of the `_present` records."""
        config, columns = self._config, self._batch.columns
        features = self._present[:-1]
        l1, l2 = config.l1, config.l2
        if config.factors_of and len(features):
            chosen = features if isinstance(columns, slice) else columns[features]
            factors = config.factors_of(chosen)
            l1, l2 = l1 * factors[0], l2 * factors[1]
        deviations = np.ones(len(features))
        if config.standardize:
            deviations = np.sqrt(mean_and_variance(self._records, features)[1])
            if config.intercept:
                deviations[deviations == 0] = 1  # Any penalty keeps a constant column at zero.
        return Penalty.elastic_net(l1, l2, deviations, config.positive)

    def _set_inverse_rates(
        self, scales: Array, factor: float, old: Array | None = None, new: Array | None = None
    ) -> None:
        ftrl, totals = self._records.ftrl.ravel(), self._state.totals
        loss = self._config.loss
        set_inverse_rates(ftrl, loss, scales, factor, totals.strengths, old, new, totals.t)

    def run(self, shuffler: Shuffler | None, start: float = 1.0, end: float = 1.0) -> float:
        """Learn from each row, and return their mean loss along the way.

        The learning rate's multiplier moves from `start` to `end`.
        """
        state, records, totals = self._state, self._records, self._state.totals
        order = shuffler.shuffle(self._order) if shuffler else self._order
        decay = (start - end) / len(order)
        error_before = self._squared_error()
        if self._centring:
            self._centring.shift_intercept(records, totals, 1.0)
        loss = 0.0
        first = 0
        while first < len(order):
            size = len(order) - first
            if not records.per_feature.size:
                multiplier = start - decay * first
                size, factor = held_rate(
                    self._rate, self._statistics, totals, size, multiplier, decay
                )
                self._set_inverse_rates(self._scales, factor)
            for chunk in self._chunks(first, first + size):
                loss += self._run_rows(order[chunk], start - decay * chunk.start, decay)
            first += size
        if self._centring:
            self._centring.shift_intercept(records, totals, -1.0)
        state.put(self._batch.numbers, records)
        state.intercept = self._intercept()

        bounded = self._squared_error() <= max(error_before, DIVERGED * totals.target_square)
        if not (bounded and math.isfinite(loss + totals.squared_gradients + state.intercept.sum())):
            raise ValueError(
                "SGD has diverged: its steps are too long for this data. Use learning_rate='auto' "
                "and eta0=None, which adapt to the features' scales, or lower eta0."
            )
        return loss / len(order)

    def _chunks(self, start: int, stop: int) -> list[slice]:
        """Cut a run of rows into kernel calls: whole mini-batches, short enough for Ctrl-C."""
        row_length = self._statistics.batch_row_length
        most = CHUNK_ENTRIES / self._config.loss.width() / (row_length + ROW_COST)
        if self._centring:
            most = min(most, CENTRED_ENTRIES / row_length)
        size = self._rate.batch_size * max(int(most / self._rate.batch_size), 1)
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _run_rows(self, order: Array, multiplier: float, decay: float) -> float:
        records, totals, config = self._records, self._state.totals, self._config
        X, rows, offset = self._batch.X, self._rows, self._samples.offset
        if self._centring:
            X = self._centring.copy_rows(X, order, rows)
            rows = rows.take(order, axis=0)
            offset = offset[order] if len(offset) else offset
            order = np.arange(len(order), dtype=np.uint32)
        data = X, rows, offset, order, config.loss, float(config.intercept)
        rates = self._rate, multiplier, decay, self._scales
        average = Average(records.averages, totals.average_from)
        model = records.ftrl.ravel(), totals.strengths, or_none(records.per_feature), average
        loss, totals.t, totals.squared_gradients = run_rows(
            *data, *rates, *model, totals.t, totals.squared_gradients, self._scratch
        )
        return loss

    def measure(self) -> tuple[float, Array]:
        """Return the penalty for each unit of weight, and the coefficients of scaled features."""
        table = self._records.latest(self._state.totals)
        penalty = self._penalty.value(table.take(self._present, axis=0))
        return penalty, table * np.sqrt(self._scales[:, None])

    def _intercept(self) -> Array:
        """Return the intercept to report. It stands in for centred features that averages drop."""
        records, totals = self._records, self._state.totals
        if not totals.average:
            return records.intercept()
        columns = self._centring.columns if self._centring else np.empty(0, np.intp)
        means = self._centring.means if self._centring else np.empty(0)
        centred = Records(*[table[np.append(columns, -1)] for table in records])
        sparse = centred.coefficients(totals)
        dropped = centred.coefficients(totals, sparse=False) - sparse
        return np.asarray(sparse[-1] + means @ dropped[:-1])

    def _squared_error(self) -> float:
        """Return the mean squared error of a few rows, or 0 where it cannot grow without bound."""
        if self._config.schedule.scale_aware or not self._config.loss.translation_invariant:
            return 0.0
        rows = self._checked_rows
        X = slice_rows(self._samples.X, slice(rows[0], rows[-1] + 1))
        errors = self._state.scores(X)[rows - rows[0], 0] - self._target[rows]
        return float(np.average(errors**2, weights=self._rows[rows, WEIGHT]))


def _add_tables(state: State, X: Layout, config: Config) -> None:
    """Give all records the optional tables that this batch is the first to need."""
    records, totals = state.records, state.totals
    if not (records.moments.size or isinstance(X, OnesRows)):
        moments = state.add_table("moments", N_MOMENTS)
        moments[records.weight > 0, PIVOT] = 1
    shared_penalty = config.shares_penalty and (totals.l1, totals.l2) == (config.l1, config.l2)
    held = shared_penalty and config.schedule.can_be_held and not config.average
    if not (held or records.per_feature.size):
        per_feature = state.add_table("per_feature", N_PER_FEATURE)
        per_feature[:, L1] = totals.l1
        per_feature[:, L2] = totals.l2
