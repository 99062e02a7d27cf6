"""Centres the features that lie far from zero, since such a one and the intercept stall each other.

It is done on copies of a few rows at a time, so the loop over rows knows nothing of it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import DenseRows, Layout, dense_rows, entry, span, sparse_rows
from fastlr.matrix.row_order import next_row
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.census import Census, mean_and_variance, scale_of
from fastlr.solvers.sgd.records import PULL, STIFFNESS, TOTAL, Records
from fastlr.solvers.sgd.state import Totals

FAR_FROM_ZERO = 10  # a squared mean over a variance, beyond which a column must be centred


class Centring(NamedTuple):
    columns: Array
    means: Array
    places: Array  # for every column, one more than its place among those, or 0

    def rows(self, X: Layout, order: Array, rows: Array) -> Layout:
        """Return a centred copy of these rows of X."""
        if isinstance(X, DenseRows):
            return dense_rows(X.values.take(order, axis=0) - np.append(0, self.means)[self.places])
        room = int((X.indptr[1:].take(order) - X.indptr.take(order)).sum())
        room += len(order) * len(self.means)
        indptr, indices = np.zeros(len(order) + 1, np.uint32), np.empty(room + 1, np.uint32)
        values = np.empty(room + 1)
        _copy(X, order, rows, self, indptr, indices, values)
        return sparse_rows(indptr, indices, values, X.n_columns)

    def shift_intercept(self, records: Records, totals: Totals, sign: float) -> None:
        """Change the intercept to that of the centred features, or with a `sign` of -1, back."""
        live, sums, means = records.live, records.sums, sign * self.means[:, None]
        totals.settle(records, np.append(self.places, 1.0))
        shift = (means * totals.latest(records)[self.columns]).sum(0)
        live[-1, PULL:] += shift * live[-1, STIFFNESS]
        sums[-1, TOTAL:] += (means * sums[self.columns, TOTAL:]).sum(0)


def choose_centring(
    records: Records, census: Census, length: float, by_feature: bool
) -> Centring | None:
    """Return what to centre in rows of this mean length, and give those features new scales."""
    if not census.n_common:
        return None
    common = np.flatnonzero(records.mass[:-1] > records.mass[-1] / 2)
    common = common[census.scales[common] > 0]
    mean, variance = mean_and_variance(records, common)
    off = mean**2 > variance
    far = (mean**2 > FAR_FROM_ZERO * variance) & (variance > 0)
    if not (far.any() or 2 * np.count_nonzero(off) > length):  # centring slows every row
        return None
    columns, places = common[off], np.zeros(len(records.mass) - 1, np.uint32)
    places[columns] = np.arange(1, len(columns) + 1)
    census.scales[columns] = [scale_of(each, 1.0, by_feature) for each in variance[off].tolist()]
    return Centring(columns, mean[off], places)


@kernel
def _copy(
    X: Layout,
    order: Array,
    rows: Array,
    centring: Centring,
    indptr: Array,
    indices: Array,
    values: Array,
) -> None:
    """Each row starts with all the centred features."""
    size = 0
    for position in range(len(order)):
        i: Any = next_row(X, order, position, rows)
        before = size - 1
        for at in range(len(centring.means)):
            indices[size], values[size] = centring.columns[at], -centring.means[at]
            size += 1
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            place = np.int64(centring.places[j])
            indices[size], values[size] = j, 0.0
            values[np.uint64(before + place if place else size)] += x
            size += place == 0
        indptr[position + 1] = size
