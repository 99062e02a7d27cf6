"""Centres the features that lie far from zero, since such a one and the intercept stall each other.

It is done on copies of a few rows at a time, so the loop over rows knows nothing of it.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.layouts import DenseRows, Layout, dense_rows, entry, span, sparse_rows
from fastlr.matrix.row_order import next_row
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import INVERSE_RATE, RUNNING_SUM, Records, Totals, Z
from fastlr.solvers.sgd.statistics import Statistics, mean_and_variance, scale_of

STALLING_MEAN = 10  # One column whose squared mean is this many variances slows the whole fit.


class Centring(NamedTuple):
    columns: Array
    means: Array
    places: Array  # for every column, one more than its place in `columns`, or 0

    def copy_rows(self, X: Layout, order: Array, rows: Array) -> Layout:
        """Return a centred copy of the rows in `order`, and prefetch their part of `rows`."""
        if isinstance(X, DenseRows):
            return dense_rows(X.values.take(order, axis=0) - np.append(0, self.means)[self.places])
        stored = int((X.indptr[1:].take(order) - X.indptr.take(order)).sum())
        room = stored + len(order) * len(self.means) + 1
        indptr = np.zeros(len(order) + 1, np.uint32)
        indices = np.empty(room, np.uint32)
        values = np.empty(room)
        _copy_rows(X, order, rows, self, indptr, indices, values)
        return sparse_rows(indptr, indices, values, X.n_columns)

    def shift_intercept(self, records: Records, totals: Totals, sign: float) -> None:
        """Change the intercept to that of the centred features, or with a `sign` of -1, back."""
        records.update_averages(totals, np.append(self.places, 1.0))
        means = sign * self.means[:, None]
        shift = (means * records.latest(totals)[self.columns]).sum(0)
        records.ftrl[-1, Z:] += shift * records.ftrl[-1, INVERSE_RATE]
        sums = records.averages[:, RUNNING_SUM:]
        sums[-1] += (means * sums[self.columns]).sum(0)


def choose_centring(records: Records, statistics: Statistics, adagrad: bool) -> Centring | None:
    """Return what to centre, if anything, and give those features the scales of centred ones."""
    common = np.flatnonzero(records.weight[:-1] > records.weight[-1] / 2)
    common = common[statistics.scales[common] > 0]
    if not len(common):
        return None
    mean, variance = mean_and_variance(records, common)
    off_centre = mean**2 > variance
    stalling = (mean**2 > STALLING_MEAN * variance) & (variance > 0)
    # Centring slows every row, so it takes one stalling column, or half a row of milder ones.
    if not (stalling.any() or 2 * np.count_nonzero(off_centre) > statistics.row_length):
        return None
    columns = common[off_centre]
    places = np.zeros(len(records.weight) - 1, np.uint32)
    places[columns] = np.arange(1, len(columns) + 1)
    statistics.scales[columns] = [scale_of(v, 1.0, adagrad) for v in variance[off_centre].tolist()]
    return Centring(columns, mean[off_centre], places)


@kernel
def _copy_rows(
    X: Layout,
    order: Array,
    rows: Array,
    centring: Centring,
    indptr: Array,
    indices: Array,
    values: Array,
) -> None:
    """Write each row as all the centred features, followed by its other entries."""
    size = 0
    for position in range(len(order)):
        i: Any = next_row(X, order, position, rows)
        row_start = size
        for at in range(len(centring.means)):
            indices[size] = centring.columns[at]
            values[size] = -centring.means[at]
            size += 1
        start, stop = span(X, i)
        for k in range(start, stop):
            j, x = entry(X, i, k)
            place = np.int64(centring.places[j])
            # To avoid a branch, a new entry is always written, and is kept only if it is needed.
            indices[size] = j
            values[size] = 0.0
            values[np.uint64(row_start + place - 1 if place else size)] += x
            size += place == 0
        indptr[position + 1] = size
