"""A model in training: a record for each feature that it has met, and a few totals."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import CsrRows, DenseRows, Layout, frozen, n_entries, sparse_rows
from fastlr.matrix.products import multiply
from fastlr.runtime import memory
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import INVERSE_RATE, RUNNING_SUM, Records, Totals, Z

NARROW = 4  # Up to this many columns for each entry, it is quickest to work on all of them.
UNSEEN = 2.0**300  # A feature has this inverse rate until it occurs, so no penalty can move it.

# These are the keys of a saved state and of its totals that had other names in pickle format 1.
_FORMAT_1_NAMES = {
    "live": "ftrl",
    "mass": "weight",
    "own": "per_feature",
    "sums": "averages",
    "clock": "t",
    "energy": "squared_gradients",
    "entry_mass": "entry_weight",
}


class Batch(NamedTuple):
    """Rows, and the records to work on: one for each column of X, and then the intercept's."""

    X: Layout
    columns: Array | slice  # of the model
    numbers: Array | slice  # of their records


@dataclass
class State:
    """The intercept counts as one more column, after the others."""

    records: Records  # The first stays blank, and there is room to spare after `n_records`.
    n_records: int
    numbers: Array  # the record of each column, or 0
    totals: Totals
    intercept: Array  # as reported
    in_order: bool = False  # whether each column j has the record j + 1

    @classmethod
    def empty(cls, n_features: int, width: int, average: int, positive: bool) -> State:
        """Return a model of zeros. Averaging starts at row `average`, or never if that is 0."""
        memory.require(n_features * width, f"A model of {width:,} x {n_features:,} coefficients")
        records = Records(
            ftrl=np.zeros((1, Z + width)),
            weight=np.zeros(1),
            moments=np.zeros((1, 0)),
            per_feature=np.zeros((1, 0)),
            averages=np.zeros((1, RUNNING_SUM + width if average else 0)),
        )
        records.ftrl[0, INVERSE_RATE] = UNSEEN
        totals = Totals(average, positive, average_from=average - 1.0)
        return cls(records, 1, np.zeros(n_features + 1, np.uint32), totals, np.zeros(width))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> State:
        records = Records(*(np.array(saved[name]) for name in Records._fields))
        n_records = len(records.weight)
        numbers = np.zeros(saved["n_features"] + 1, np.uint32)
        numbers[saved["columns"]] = np.arange(1, n_records)
        totals = Totals(**saved["totals"])
        return cls(records, n_records, numbers, totals, np.array(saved["intercept"]))

    def save(self) -> dict[str, Any]:
        """Return arrays and plain values, whose size follows the features met, not the width."""
        used = (self.records.weight > 0) | self.records.ftrl[:, Z:].any(axis=1)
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

    def start_from(self, table: Array, n_rows: float) -> None:
        """Fill an empty state with a table of coefficients, as if learnt from this many rows."""
        columns = np.flatnonzero(table[:-1].any(axis=1))
        numbers = self._allocate(np.append(columns, self.n_features))
        self.records.ftrl[numbers, Z:] = UNSEEN * table[np.append(columns, -1)]
        self.intercept = table[-1].copy()
        self.totals.t = float(n_rows)
        self.totals.average_from += n_rows

    def make_batch(self, X: Layout) -> Batch:
        """Allocate records for X, and drop its empty columns if they are most of it."""
        if isinstance(X, DenseRows) or X.n_columns <= NARROW * n_entries(X):
            if not self.in_order:
                self._rearrange(np.append(0, self.numbers))
                self.n_records = len(self.numbers) + 1
                self.numbers = np.arange(1, self.n_records, dtype=np.uint32)
                self.in_order = True
            return Batch(X, slice(None), slice(1, None))
        indices = X.indices[: X.indptr[-1]]
        places = np.empty_like(indices)
        columns = np.empty(len(indices) + 1, np.intp)
        size = _renumber(indices, self._scratch, places, columns)
        columns[size] = self.n_features
        columns = columns[: size + 1]
        compact = X._replace(indices=frozen(places), n_columns=size)
        return Batch(compact, columns, self._allocate(columns))

    @cached_property
    def _scratch(self) -> Array:
        return np.zeros(self.n_features, np.uint32)

    def _allocate(self, columns: Array) -> Array:
        """Return the numbers of some columns' records, after allocating any that are missing."""
        new = columns[self.numbers.take(columns) == 0]
        first = self.n_records
        size = first + len(new)
        if size > len(self.records.weight):
            kept = np.arange(min(2 * size, len(self.numbers) + 1))
            kept[first:] = 0
            self._rearrange(kept)
        self.n_records = size
        self.numbers[new] = np.arange(first, size)
        return np.asarray(self.numbers.take(columns), np.intp)

    def _rearrange(self, numbers: Array) -> None:
        memory.require(len(numbers) * sum(t[0].size for t in self.records), "The state of SGD")
        self.records = self.take(numbers)

    def add_table(self, name: str, n_columns: int) -> Array:
        """Give one of the records' optional tables its columns, and return it."""
        memory.require(n_columns * len(self.records.weight), "The state of SGD")
        table = np.zeros((len(self.records.weight), n_columns))
        self.records = self.records._replace(**{name: table})
        return table

    def take(self, numbers: Array | slice) -> Records:
        """Return a view of a slice of the records, or a copy of others."""
        if isinstance(numbers, slice):
            return Records(*[table[numbers] for table in self.records])
        unused = np.empty((len(numbers), 0))  # NumPy would copy even this row by row.
        return Records(*[t.take(numbers, axis=0) if t.size else unused for t in self.records])

    def put(self, numbers: Array | slice, records: Records) -> None:
        for table, rows in zip(self.records, records, strict=True):
            if isinstance(numbers, slice) or table.ndim == 1:
                table[numbers] = rows
            elif rows.size:  # NumPy is several times faster with each row as one item.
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

    def table(self) -> Array:
        """Return the model as a table: a row per feature, and then the intercept."""
        if self.in_order:
            return self._table_of(slice(1, None))
        met = np.append(np.flatnonzero(self.numbers[:-1] > 0), -1)
        table = np.zeros((len(self.numbers), len(self.intercept)))
        table[met] = self._table_of(self.numbers.take(met))
        return table

    def _table_of(self, numbers: Array | slice) -> Array:
        table = self.take(numbers).coefficients(self.totals)
        table[-1] = self.intercept
        return table

    def scores(self, X: Layout) -> Array:
        """Return the scores of X's rows, at a cost that follows its entries and not its width."""
        if isinstance(X, DenseRows) or n_entries(X) >= X.n_columns:
            return multiply(X, self.table())
        # Each entry becomes a column of its own.
        stored = slice(X.indptr[0], X.indptr[-1])
        table = self._table_of(np.append(self.numbers.take(X.indices[stored]), self.numbers[-1]))
        values = X.values[stored] if isinstance(X, CsrRows) else None
        places = np.arange(n_entries(X), dtype=X.indices.dtype)
        return multiply(sparse_rows(X.indptr - X.indptr[0], places, values, len(places)), table)


def upgrade_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a state that was saved in pickle format 1, as `State.restore` takes it."""
    return {
        _FORMAT_1_NAMES.get(name, name): upgrade_format_1(value) if name == "totals" else value
        for name, value in saved.items()
    }


@kernel
def _renumber(indices: Array, scratch: Array, places: Array, columns: Array) -> int:
    """List the distinct `columns`, and each index's place among them. `scratch` stays all zeros."""
    size = 0
    for k in range(len(indices)):
        j = indices[k]
        is_new = scratch[j] == 0
        columns[size] = j
        size += is_new
        scratch[j] = size if is_new else scratch[j]
        places[k] = scratch[j] - 1
    for place in range(size):
        scratch[columns[place]] = 0
    return size
