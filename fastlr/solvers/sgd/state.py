"""What SGD remembers: a record for each feature that it has met, and a few totals.

A coefficient is not stored. It is read off its record, at the clock's present time t:

    w = shrink(pull, t * l1) / (stiffness + t * l2)

A step subtracts the gradient from `pull`, so the denominator is the inverse of the step size.
The penalty acts on every coefficient as the clock runs, at no cost. Since L1 meets the sum of all
gradients and not each noisy one, zeros are exact (McMahan's FTRL-Proximal, Xiao's dual averaging).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlr import memory
from fastlr.jit import Array, inline, kernel
from fastlr.lazy import lazy
from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, n_entries, sparse_rows
from fastlr.matrix.products import multiply
from fastlr.model.penalty import shrink

# Stored models depend on these layouts. Record 0 is the intercept's.
# The fields of `live`, with a PULL per score. SCALE and PLACE are set anew for each batch.
STIFFNESS, L1, L2, SCALE, PLACE, PULL = range(6)
# The fields of `stats`: weighted moments of the non-zero values about the first one seen (for the
# intercept, of the target); and AdaGrad's two terms.
MASS, PIVOT, SUM, SQUARES, GRADIENTS, BASE = range(6)
# The fields of `sums`, for averaging: the time up to which they are complete, and one per score.
SETTLED, TOTAL = range(2)
# The entries of `totals`. The clock counts rows, each by its weight over the mean weight.
# The energy is the sum of the loss's squared slopes. The barrier is infinite for `positive=True`.
CLOCK, ENERGY, N_ROWS, N_BATCHES, N_RECORDS, ENTRY_MASS, AVERAGE, AVERAGE_FROM, BARRIER = range(9)


class Records(NamedTuple):
    columns: Array  # the feature of each record
    live: Array
    stats: Array
    sums: Array  # has no fields unless the coefficients are averaged


@dataclass
class State:
    records: Records  # with room to spare
    totals: Array
    intercept: Array  # as reported, so averaged if the coefficients are
    numbers: Array  # the record of each feature, or 0

    @classmethod
    def empty(cls, n_features: int, width: int, average: int, positive: bool) -> "State":
        """Averaging starts at row number `average`, or never if that is 0."""
        memory.require(n_features * width, f"A model of {width:,} x {n_features:,} coefficients")
        fields = PULL + width, BASE + 1, TOTAL + width if average else 0
        records = Records(np.zeros(1, np.uint32), *(np.zeros((1, count)) for count in fields))
        records.live[0, STIFFNESS] = 1
        totals = np.zeros(BARRIER + 1)
        totals[[N_RECORDS, AVERAGE, AVERAGE_FROM]] = 1, average, average - 1
        totals[BARRIER] = np.inf if positive else 0
        return cls(records, totals, np.zeros(width), np.zeros(n_features, np.uint32))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "State":
        records = Records(*(np.array(saved[name]) for name in Records._fields))
        numbers = np.zeros(saved["n_features"], np.uint32)
        numbers[records.columns[1:]] = np.arange(1, len(records.columns))
        return cls(records, np.array(saved["totals"]), np.array(saved["intercept"]), numbers)

    def save(self) -> dict[str, Any]:
        """Return arrays and plain values, whose size follows the features met, not the width."""
        saved = {name: table[: len(self)].copy() for name, table in self.records._asdict().items()}
        small = {"totals": self.totals.copy(), "intercept": self.intercept.copy()}
        return {**saved, **small, "n_features": len(self.numbers)}

    @lazy
    def slots(self) -> Array:
        """Space for a census to number a batch's features. It is all zeros in between."""
        return np.zeros(len(self.numbers), np.uint32)

    def __len__(self) -> int:
        return int(self.totals[N_RECORDS])

    def was_made_for(self, average: int, positive: bool) -> bool:
        return bool(self.totals[AVERAGE] == average and bool(self.totals[BARRIER]) == positive)

    def reserve(self, n_entries: int) -> None:
        """Make room for the features that this many entries can bring."""
        most, room = len(self.numbers) + 1, len(self.records.columns)
        if min(len(self) + n_entries, most) <= room:
            return
        room = min(max(len(self) + n_entries, 2 * room), most)
        memory.require(room * sum(t[0].size for t in self.records), "The state of SGD")
        larger = Records(*(np.zeros((room, *t.shape[1:]), t.dtype) for t in self.records))
        for new, old in zip(larger, self.records, strict=True):
            new[: len(self)] = old[: len(self)]
        self.records = larger

    def start_from(self, table: Array, rows: float) -> None:
        """Fill an empty state with a table of coefficients, as if learnt from this many rows."""
        columns = np.flatnonzero(table[:-1].any(axis=1))
        self.reserve(len(columns))
        new = slice(1, len(columns) + 1)
        self.numbers[columns] = np.arange(new.start, new.stop)
        self.records.columns[new] = columns
        self.records.live[new, STIFFNESS] = 1
        self.records.live[new, PULL:] = table[columns]
        self.records.live[0, PULL:] = self.intercept[:] = table[-1]
        self.totals[[N_RECORDS, CLOCK]] = new.stop, rows
        self.totals[AVERAGE_FROM] += rows

    def coefficients(self, numbers: Array, sparse: bool = True) -> Array:
        """Return a row of coefficients for each of these records.

        A plain average keeps every feature that L1 ever let in. A `sparse` one drops those that
        are now at zero.
        """
        out = np.empty((len(numbers), len(self.intercept)))
        _read(self.records.live, self.records.sums, self.totals, numbers, sparse, out)
        return out

    def table(self) -> Array:
        """Return the model as a table: a row per feature, and then the intercept."""
        table = np.zeros((len(self.numbers) + 1, len(self.intercept)))
        numbers = np.arange(1, len(self), dtype=np.uint32)
        table[self.records.columns[1 : len(self)]] = self.coefficients(numbers)
        table[-1] = self.intercept
        return table

    def scores(self, X: Layout) -> Array:
        """Return the scores of X's rows, at a cost that follows its entries and not its width."""
        if isinstance(X, DenseRows) or n_entries(X) >= X.n_columns:
            return multiply(X, self.table())
        # Each entry becomes a column of its own.
        stored = slice(X.indptr[0], X.indptr[-1])
        numbers = self.numbers[X.indices[stored]]
        table = np.vstack([self.coefficients(numbers) * (numbers > 0)[:, None], self.intercept])
        values = X.values[stored] if isinstance(X, CsrRows) else None
        indices = np.arange(len(numbers), dtype=X.indices.dtype)
        return multiply(sparse_rows(X.indptr - X.indptr[0], indices, values, len(numbers)), table)


@inline
def step_size(live: Array, r: Any, clock: float) -> float:
    return 1.0 / (live[r, STIFFNESS] + clock * live[r, L2])


@inline
def net_pull(live: Array, r: Any, c: int, clock: float, barrier: float) -> float:
    """Return a coefficient over its step size. An infinite `barrier` keeps it non-negative."""
    threshold = clock * live[r, L1]
    return shrink(live[r, np.uint64(PULL + c)], threshold, threshold + barrier)


@inline
def coefficient(live: Array, r: Any, c: int, clock: float, barrier: float) -> float:
    return net_pull(live, r, c, clock, barrier if r else 0.0) * step_size(live, r, clock)


@inline
def unsettled(live: Array, sums: Array, totals: Array, r: Any, c: int, clock: float) -> float:
    """Return the sum of a coefficient over the rows since it was settled, by the midpoint rule."""
    elapsed = clock - max(sums[r, SETTLED], totals[AVERAGE_FROM])
    if elapsed <= 0:
        return 0.0
    return elapsed * coefficient(live, r, c, clock - max(elapsed - 1, 0.0) / 2, totals[BARRIER])


@inline
def settle(live: Array, sums: Array, totals: Array, r: Any, clock: float) -> None:
    """Bring a record's sums up to date. This must precede any change to the record."""
    for c in range(sums.shape[1] - TOTAL):
        sums[r, TOTAL + c] += unsettled(live, sums, totals, r, c, clock)
    sums[r, SETTLED] = clock


@kernel
def _read(
    live: Array, sums: Array, totals: Array, numbers: Array, sparse: bool, out: Array
) -> None:
    clock = totals[CLOCK]
    elapsed = clock - totals[AVERAGE_FROM] if sums.shape[1] else 0.0
    for at in range(len(numbers)):
        r = np.uint64(numbers[at])
        for c in range(out.shape[1]):
            w = coefficient(live, r, c, clock, totals[BARRIER])
            if elapsed > 0 and not (sparse and w == 0 and live[r, L1] > 0):
                w = (sums[r, TOTAL + c] + unsettled(live, sums, totals, r, c, clock)) / elapsed
            out[at, c] = w
