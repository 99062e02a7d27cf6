"""Lets threads visit different rows at once, each on its own copy of the table (CoCoA+).

A thread cannot see the others' updates until they are merged. So it multiplies each feature's step
by the number of threads that are likely to move that feature, and the merge divides by it again.
The merge has a fixed order, so the bits do not depend on the threads' timing.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fastlr.matrix.layouts import Layout, n_entries
from fastlr.runtime.jit import kernel
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

MAX_REPLICAS = 4  # With more, the extra epochs cancel the gain.
# A thread needs so many entries in all, and for each row of the table. With fewer an epoch does not
# wait on memory, and so gains less than the extra epochs and the merges cost.
LEAST_ENTRIES, MERGE_ENTRIES = 10_000_000, 8


def count_replicas(X: Layout, pool: Pool) -> int:
    affordable = n_entries(X) // max(LEAST_ENTRIES, MERGE_ENTRIES * X.n_columns)
    return max(min(pool.size, affordable, MAX_REPLICAS), 1)


class Replicas:
    """Copies of a `table` of coefficients and steps, whose columns have `counts` of entries."""

    def __init__(self, table: Array, counts: Array, pool: Pool, size: int) -> None:
        self._table, self._pool, self.size = table, pool, size
        self._copies = np.empty((size, *table.shape), table.dtype)
        self.overlaps = 1 + (size - 1) * -np.expm1(counts / -size)

    def run(self, visit: Callable[[Array, Array], Array], rows: Array) -> Array:
        """Return the sum of `visit(own rows, copy)`, and merge the copies into the table."""
        arguments = self._table, self.overlaps

        def work(share: tuple[Array, Array]) -> Array:
            own_rows, copy = share
            _copy_out(*arguments, copy)
            return visit(own_rows, copy)

        shares = zip(np.array_split(rows, self.size), self._copies, strict=True)
        results = self._pool.map(work, list(shares))
        cuts = np.linspace(0, len(self._table), self.size + 1).astype(int).tolist()
        self._pool.map(lambda cut: _merge(*arguments, self._copies, *cut), list(pairwise(cuts)))
        return np.sum(results, axis=0)


@kernel
def _copy_out(table: Array, overlaps: Array, copy: Array) -> None:
    for j in range(len(table)):
        copy[j, 0] = table[j, 0]
        copy[j, 1] = table[j, 1] * overlaps[j]


@kernel
def _merge(table: Array, overlaps: Array, copies: Array, first: int, last: int) -> None:
    for j in range(first, last):
        change = 0.0
        for thread in range(len(copies)):
            change += copies[thread, j, 0] - table[j, 0]
        table[j, 0] += change / overlaps[j]
