"""The passes of dual coordinate descent, for one problem or for several that share X."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlr.matrix.layouts import Layout, n_entries, n_rows, split_rows
from fastlr.matrix.row_order import chunks, records
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.losses import Loss
from fastlr.runtime import costs
from fastlr.runtime.simd import LANES, aligned
from fastlr.runtime.threads import Pool, thread_count
from fastlr.runtime.types import Array
from fastlr.solvers.dual_cd.kernels import N_FIELDS, WEIGHT, Slots, State, count_revisits, epoch
from fastlr.solvers.dual_cd.replicas import Replicas

# Up to this mean length, rows are visited a batch at a time. With so many entries that an epoch
# waits on memory, that pays for rows of twice the length.
SHORT_ROW, MANY_ENTRIES = 20, 10_000_000
# A row's gain falls by a factor of e in this many visits per unit of its condition number.
REVISIT_RATE = 0.45
MAX_REVISITS = 1000  # of one row in one epoch
SELDOM = 100  # Batches need so many visits in all for each visit to any one row.
FEW_REVISITS, RECOUNT_EVERY = 0.01, 4  # If few rows need any, they are only counted now and then.


class Lane(NamedTuple):
    """One problem's part of the state."""

    number: int
    w: Array
    steps: Array
    records: Array


def has_short_rows(X: Layout) -> bool:
    longest = SHORT_ROW * (2 if n_entries(X) >= MANY_ENTRIES else 1)
    return n_entries(X) <= longest * n_rows(X) and not X.is_dense()


class Epochs:
    """With `uniform` steps there is one problem, of one score, and all features have one step."""

    def __init__(
        self,
        X: Layout,
        loss: Loss,
        n_problems: int,
        dtype: type,
        has_offset: bool,
        seed: int,
        uniform: bool = False,
    ) -> None:
        self.X, self._loss, self._shuffler = X, loss, Shuffler(seed)
        n, m = loss.n_outputs, n_problems
        self.batch_size = LANES if n * m == 1 and has_short_rows(X) else 1
        columns = 2 if n * m == 1 else -(-(n * m + m) // LANES) * LANES
        table = aligned(X.n_columns + 1, 1 if uniform else columns, dtype)
        self._first_step = 0 if uniform else n * m
        fields = 2 * n + N_FIELDS
        self._state = State(
            table,
            np.zeros_like(table) if uniform else table,
            records(n_rows(X), fields) if m == 1 else aligned(n_rows(X), m * fields, np.float64),
            np.zeros((n_rows(X) * has_offset, n * m)),
            np.zeros(m, bool),
            np.zeros(m),
            m,
            self.batch_size,
        )
        self.replicas: Replicas | None = None
        self._counts_to_skip = 0
        self._free = list(range(m))
        self._order: Array | None = None

    def replicate(self, counts: Array, pool: Pool, size: int) -> None:
        """Share one problem's rows among threads. `counts` are those of each column's entries."""
        self.replicas = Replicas(self._state.table, counts, pool, size)

    def join(self, offset: Array, cold: bool) -> Lane:
        """Return a lane of zeros. The caller fills in its steps and its records."""
        table, steps, every_record, offsets, are_cold, *_ = self._state
        p, n = self._free.pop(0), self._loss.n_outputs
        fields = 2 * n + N_FIELDS
        if len(offset):
            offsets[:, p * n : (p + 1) * n] = offset
        are_cold[p], self._order = cold, None
        own = every_record[:, p * fields : (p + 1) * fields]
        table[:, p * n : (p + 1) * n] = 0
        return Lane(p, table[:, p * n : (p + 1) * n], steps[:, self._first_step + p], own)

    def leave(self, lane: Lane) -> None:
        if self._state.n_problems > 1:  # An idle lane has no weight, and so does nothing.
            lane.records[:] = 0
        self._free.append(lane.number)

    def run(self, lanes: list[Lane], pool: Pool) -> Array:
        """Visit every row, then again those that gained most. Return the first visits' gains."""
        first = 2 * self._loss.n_outputs
        if self._order is None:
            weighted = np.any([lane.records[:, first + WEIGHT] for lane in lanes], axis=0)
            self._order = np.flatnonzero(weighted).astype(np.uint32)
        was_cold = self._state.cold.any()
        self._shuffler.shuffle(self._order)
        visit = partial(self._visit, self.batch_size)
        gains = self.replicas.run(visit, self._order) if self.replicas else visit(self._order)
        self._state.cold[:] = False
        if self._counts_to_skip:
            self._counts_to_skip -= 1
        elif not was_cold:
            self._revisit(gains / len(self._order), len(self._order), pool)
        return gains[[lane.number for lane in lanes]]

    def _revisit(self, mean_gains: Array, max_visits: int, pool: Pool) -> None:
        records, first = self._state.records, 2 * self._loss.n_outputs
        counts = np.empty(len(records))

        def count(rows: slice) -> None:
            count_revisits(records[rows], first, mean_gains, REVISIT_RATE, counts[rows])

        pool.map(count, split_rows(self.X, thread_count(pool.size, costs.ROW * len(records) / 2)))
        rows = np.flatnonzero(counts >= 1).astype(np.uint32)
        counts = np.minimum(counts[rows], MAX_REVISITS)
        counts *= min(max_visits / max(counts.sum(), 1), 1)
        schedule = np.repeat(rows, np.ceil(counts - 0.9).astype(np.intp))
        if len(schedule) < FEW_REVISITS * max_visits:
            self._counts_to_skip = RECOUNT_EVERY - 1
        if len(schedule):
            # A row must seldom meet itself in a batch.
            batch_size = self.batch_size if len(schedule) > SELDOM * counts.max() else 1
            self._visit(batch_size, self._shuffler.shuffle(schedule))

    def _visit(self, batch_size: int, rows: Array, replica: Array | None = None) -> Array:
        """Return each problem's gain."""
        # The gains are written for every row, so they get a cache line of their own.
        gains = records(1, self._state.n_problems)[0, : self._state.n_problems]
        state = self._state._replace(batch_size=batch_size, gains=gains)
        if replica is not None:
            state = state._replace(table=replica, steps=replica)
        slots = np.zeros((len(Slots._fields), LANES + 1, self._loss.n_outputs))
        for chunk in chunks(rows, self.X, max(state.table.shape[1] // 2, 1)):
            epoch(self.X, self._loss, chunk, state, slots)
        return gains
