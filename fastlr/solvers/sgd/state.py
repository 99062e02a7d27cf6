"""A model in training: a record for each feature that it has met, and a few totals."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, frozen, n_entries, sparse_rows
from fastlr.matrix.products import multiply
from fastlr.runtime import memory
from fastlr.runtime.jit import kernel
from fastlr.runtime.lazy import lazy
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import (
    FROZEN,
    L1,
    PULL,
    STIFFNESS,
    TOTAL,
    AnyPenalty,
    Average,
    OwnPenalty,
    Records,
    SharedPenalty,
    read,
    settle_some,
)

NARROW = 4  # up to this many columns for each entry, it is quickest to work on all of them


@dataclass
class Totals:
    average: int  # the row at which averaging starts, or 0
    positive: bool
    average_from: float  # the same on the clock
    clock: float = 0.0  # counts rows, each by its weight over the mean weight
    energy: float = 0.0  # the sum of the loss's squared slopes
    n_batches: int = 0
    n_rows: int = 0
    mass: float = 0.0  # their weight
    entry_mass: float = 0.0  # and that of their non-zeros
    target_mean: float = 0.0
    target_variance: float = 0.0
    l1: float = 0.0  # of all features, unless the records have their own
    l2: float = 0.0

    @property
    def target_square(self) -> float:
        return self.target_mean * self.target_mean + self.target_variance

    def penalty(self, records: Records) -> AnyPenalty:
        barrier = np.inf if self.positive else 0.0
        if records.need_upkeep:
            return OwnPenalty(records.own, barrier)
        return SharedPenalty(self.l1, self.l2, barrier)

    def settle(self, records: Records, chosen: Array) -> None:
        """Update the sums for averaging, where `chosen`. The last record is the intercept's."""
        if self.average:
            average = Average(records.sums, self.average_from)
            settle_some(records.live.ravel(), chosen, average, self.penalty(records), self.clock)

    def latest(self, records: Records) -> Array:
        """Return the records' coefficients. The last must be the intercept's."""
        table = np.empty_like(records.live[:, PULL:], order="C")
        read(records.live, self.penalty(records), self.clock, table)
        table[-1] = records.live[-1, PULL:] / records.live[-1, STIFFNESS]
        return table

    def coefficients(self, records: Records, sparse: bool = True) -> Array:
        """Return them as reported, which is averaged if that has begun.

        A plain average keeps every feature that L1 ever let in. A `sparse` one drops those that
        are now at zero.
        """
        latest = self.latest(records)
        if not (self.average and self.clock > self.average_from):
            return latest
        records = records._replace(sums=records.sums.copy())
        self.settle(records, np.ones(len(latest)))
        means = records.sums[:, TOTAL:] / (self.clock - self.average_from)
        if sparse and records.need_upkeep:
            means[(latest == 0) & (records.own[:, L1, None] > 0)] = 0
        return means


class Batch(NamedTuple):
    """Rows, and the records to work on: one for each column of X, and then the intercept's."""

    X: Layout
    columns: Array | slice  # of the model
    numbers: Array | slice


@dataclass
class State:
    """The intercept counts as one more column, after the others."""

    records: Records  # the first stays blank, and there is room to spare
    n_records: int
    numbers: Array  # the record of each column, or 0
    totals: Totals
    intercept: Array  # as reported
    in_order: bool = False  # whether each column j has the record j + 1

    @classmethod
    def empty(cls, n_features: int, width: int, average: int, positive: bool) -> "State":
        """Averaging starts at row number `average`, or never if that is 0."""
        memory.require(n_features * width, f"A model of {width:,} x {n_features:,} coefficients")
        fields = (PULL + width,), (), (0,), (0,), (TOTAL + width if average else 0,)
        records = Records(*(np.zeros((1, *shape)) for shape in fields))
        records.live[0, STIFFNESS] = FROZEN
        totals = Totals(average, positive, average - 1.0)
        return cls(records, 1, np.zeros(n_features + 1, np.uint32), totals, np.zeros(width))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "State":
        records = Records(*(np.array(saved[name]) for name in Records._fields))
        numbers = np.zeros(saved["n_features"] + 1, np.uint32)
        numbers[saved["columns"]] = np.arange(1, len(records.mass))
        totals = Totals(**saved["totals"])
        return cls(records, len(records.mass), numbers, totals, np.array(saved["intercept"]))

    def save(self) -> dict[str, Any]:
        """Return arrays and plain values, whose size follows the features met, not the width."""
        used = (self.records.mass > 0) | self.records.live[:, PULL:].any(axis=1)
        columns = np.flatnonzero(used[self.numbers])
        return {
            **self.take(np.append(0, self.numbers[columns]))._asdict(),
            "columns": columns,
            "n_features": self.n_features,
            "totals": asdict(self.totals),
            "intercept": self.intercept.copy(),
        }

    @property
    def n_features(self) -> int:
        return len(self.numbers) - 1

    def was_made_for(self, average: int, positive: bool) -> bool:
        return (self.totals.average, self.totals.positive) == (average, positive)

    def start_from(self, table: Array, rows: float) -> None:
        """Fill an empty state with a table of coefficients, as if learnt from this many rows."""
        columns = np.flatnonzero(table[:-1].any(axis=1))
        numbers = self._enrol(np.append(columns, self.n_features))
        self.records.live[numbers, PULL:] = FROZEN * table[np.append(columns, -1)]
        self.intercept = table[-1].copy()
        self.totals.clock = float(rows)
        self.totals.average_from += rows

    def admit(self, X: Layout) -> Batch:
        """Open records for X, and drop its empty columns if they are most of it."""
        if isinstance(X, DenseRows) or X.n_columns <= NARROW * n_entries(X):
            if not self.in_order:
                self._rearrange(np.append(0, self.numbers))
                self.n_records, self.in_order = len(self.numbers) + 1, True
                self.numbers = np.arange(1, self.n_records, dtype=np.uint32)
            return Batch(X, slice(None), slice(1, None))
        indices = X.indices[: X.indptr[-1]]
        places, columns = np.empty_like(indices), np.empty(len(indices) + 1, np.intp)
        size = _renumber(indices, self._slots, places, columns)
        columns, columns[size] = columns[: size + 1], self.n_features
        return Batch(
            X._replace(indices=frozen(places), n_columns=size), columns, self._enrol(columns)
        )

    @lazy
    def _slots(self) -> Array:
        return np.zeros(self.n_features, np.uint32)

    def _enrol(self, columns: Array) -> Array:
        """Return the records of some columns, and open those that are missing."""
        new = columns[self.numbers.take(columns) == 0]
        size = self.n_records + len(new)
        if size > len(self.records.mass):
            kept = np.arange(min(2 * size, len(self.numbers) + 1))
            kept[self.n_records :] = 0
            self._rearrange(kept)
        first, self.n_records = self.n_records, size
        self.numbers[new] = np.arange(first, size)
        return np.asarray(self.numbers.take(columns), np.intp)

    def _rearrange(self, numbers: Array) -> None:
        memory.require(len(numbers) * sum(t[0].size for t in self.records), "The state of SGD")
        self.records = self.take(numbers)

    def take(self, numbers: Array | slice) -> Records:
        """Return a view of a slice of the records, or a copy of others."""
        if isinstance(numbers, slice):
            return Records(*[table[numbers] for table in self.records])
        unused = np.empty((len(numbers), 0))  # which NumPy would copy row by row
        return Records(*[t.take(numbers, axis=0) if t.size else unused for t in self.records])

    def put(self, numbers: Array | slice, records: Records) -> None:
        for table, rows in zip(self.records, records, strict=True):
            if isinstance(numbers, slice) or table.ndim == 1:
                table[numbers] = rows
            elif rows.size:  # several times faster with each row as one item
                item = f"V{rows[0].nbytes}"
                table.view(item)[:, 0][numbers] = rows.view(item)[:, 0]

    @contextmanager
    def restored_on_error(self, numbers: Array | slice) -> Iterator[None]:
        """Undo what is done to these records and to the totals, if anything is raised."""
        before = self.records, replace(self.totals), self.intercept
        saved = Records(*[table.copy() for table in self.take(numbers)])
        try:
            yield
        except BaseException:
            self.records, self.totals, self.intercept = before
            self.put(numbers, saved)
            raise

    def _table_of(self, columns: Array) -> Array:
        numbers = np.append(self.numbers.take(columns), self.numbers[-1])
        table = self.totals.coefficients(self.take(numbers))
        table[-1] = self.intercept
        return table

    def table(self) -> Array:
        """Return the model as a table: a row per feature, and then the intercept."""
        if self.in_order:
            table = self.totals.coefficients(self.take(slice(1, None)))
            table[-1] = self.intercept
            return table
        met = np.flatnonzero(self.numbers[:-1] > 0)
        table = np.zeros((len(self.numbers), len(self.intercept)))
        table[np.append(met, -1)] = self._table_of(met)
        return table

    def scores(self, X: Layout) -> Array:
        """Return the scores of X's rows, at a cost that follows its entries and not its width."""
        if isinstance(X, DenseRows) or n_entries(X) >= X.n_columns:
            return multiply(X, self.table())
        # Each entry becomes a column of its own.
        stored = slice(X.indptr[0], X.indptr[-1])
        table = self._table_of(X.indices[stored])
        values = X.values[stored] if isinstance(X, CsrRows) else None
        places = np.arange(n_entries(X), dtype=X.indices.dtype)
        return multiply(sparse_rows(X.indptr - X.indptr[0], places, values, len(places)), table)


@kernel
def _renumber(indices: Array, slots: Array, places: Array, columns: Array) -> int:
    """List the distinct `columns`, and each index's place among them. `slots` stays all zeros."""
    size = 0
    for k in range(len(indices)):
        j = indices[k]
        new = slots[j] == 0
        columns[size] = j
        size += new
        slots[j] = size if new else slots[j]
        places[k] = slots[j] - 1
    for place in range(size):
        slots[columns[place]] = 0
    return size
