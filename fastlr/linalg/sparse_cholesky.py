"""A sparse Cholesky factorisation of `[X, 1]' D [X, 1] + ridge`, for a sparse X with short rows.

In one-hot data most columns are rare, and share rows with few others. Those are eliminated one by
one, roughly by minimum degree, which leaves a small dense Schur complement, the core, for LAPACK.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastlr.matrix.column_subset import dot_column
from fastlr.matrix.columns import ByColumns, column_counts, select_columns
from fastlr.matrix.layouts import Layout, entry, n_rows, span, sparse_rows
from fastlr.matrix.products import gram, gram_cost
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

MAX_ROW_LENGTH = 30  # Longer rows leave hardly a column of low degree.
FIRST_LIMIT = 10  # The first round eliminates columns up to this degree, and each doubles it.
CORE_SHARE = 6  # A column adjacent to more than one in so many is cheaper as part of the core.
CORE_DEGREE = 150  # A column that shares its rows with so many entries is likely to be in the core.
SPARSE_GRAMS = 50  # The rounds cost about as much as so many Gram matrices.
MAX_OVERRUN = 4  # The core may cost this many times the estimate for the whole.
DAMPING = 1e-10  # This share of the diagonal is added, for the sake of singular matrices.

OUT, WAITING, IN_PATTERN = range(3)  # the states of a column


def suits_sparse_cholesky(problem: Problem) -> bool:
    """Whether the problem is of a kind that elimination may suit."""
    if problem.on_cluster or problem.shape[1] > 1 or problem.samples.X.is_dense():
        return False
    return problem.n_entries <= MAX_ROW_LENGTH * problem.n_rows


def sparse_cholesky_cost(counts: Array, n_rows: int) -> float:
    """Return the work for columns with these `counts` of entries, in entries of a pass."""
    entries = counts.sum(dtype=float)
    row_length = entries / max(n_rows, 1)
    core = np.count_nonzero(counts * (row_length - 1) > CORE_DEGREE)
    return SPARSE_GRAMS * costs.sparse_gram_cost(n_rows, entries) + costs.cholesky_cost(int(core))


class _Eliminated(NamedTuple):
    """Row r holds the r-th column to be eliminated, as it then stood, without its pivot."""

    order: Array
    pivots: Array
    indptr: Array
    indices: Array
    values: Array
    rows: Array  # of each entry
    links: Array  # from each entry to the one before it in the same column, or -1
    heads: Array  # the last entry of each column


class SparseCholesky(NamedTuple):
    """The factors. `ridge` and the vectors have an entry for each column of `[X, 1]`."""

    sparse: Layout
    order: Array
    pivots: Array
    core: Array
    upper: Array

    @classmethod
    def attempt(
        cls, X: Layout, curvatures: Array, ridge: Array, intercept: bool
    ) -> SparseCholesky | None:
        """Factor the matrix, unless its core turns out to cost far more than was estimated."""
        size = X.n_columns + 1
        sparse, order, pivots, core = _eliminate_rare(X, curvatures, ridge, intercept)
        estimate = sparse_cholesky_cost(column_counts(X), n_rows(X))
        if not costs.cholesky_cost(len(core)) < MAX_OVERRUN * estimate:
            return None
        matrix = gram(select_columns(X, core), curvatures[:, None])[:, :, 0]
        core = np.append(core, size - 1)
        diagonal = DAMPING * matrix.diagonal() + ridge[core]
        matrix -= gram(select_columns(sparse, core), 1 / pivots[:, None])[:-1, :-1, 0]
        matrix.flat[:: len(core) + 1] += np.where(diagonal > 0, diagonal, 1.0)
        if not intercept:
            matrix[-1], matrix[:, -1], matrix[-1, -1] = 0, 0, 1
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return None if failed else cls(sparse, order, pivots, core, upper)

    def solve(self, right: Array) -> Array:
        x = right.flatten()
        _forward(self.sparse, self.order, self.pivots, x)
        x[self.core] = blas.dtrsv(self.upper, blas.dtrsv(self.upper, x[self.core], trans=1))
        _backward(self.sparse, self.order, self.pivots, x)
        return x.reshape(right.shape)


def _eliminate_rare(
    X: Layout, curvatures: Array, ridge: Array, intercept: bool
) -> tuple[Layout, Array, Array, Array]:
    """Return the eliminated columns with their numbers and pivots, and the numbers of the rest."""
    size, room = X.n_columns + 1, min(int(gram_cost(X)) + FIRST_LIMIT, 2**31 - 1)
    done = _Eliminated(
        np.empty(size, np.uint32),
        np.empty(size),
        np.zeros(size, np.uint32),
        indices=np.empty(room, np.uint32),
        values=np.empty(room),
        rows=np.empty(room, np.uint32),
        links=np.empty(room, np.int32),
        heads=np.full(size, -1, np.int32),
    )
    states = np.append(np.full(size - 1, WAITING, np.int8), np.int8(WAITING if intercept else OUT))
    by_columns, scratch = ByColumns(X), (np.zeros(size), np.empty(size + 1, np.uint32))
    data = X, by_columns.exact(Pool()), curvatures, ridge
    rest, limit, count = np.argsort(by_columns.counts()[:-1], kind="stable"), FIRST_LIMIT, 0
    while limit * CORE_SHARE < len(rest):
        count = _eliminate(*data, rest, limit, done, count, states, *scratch)
        rest, limit = rest[states[rest] == WAITING], 2 * limit
    stored = slice(int(done.indptr[count]))
    sparse = sparse_rows(done.indptr[: count + 1], done.indices[stored], done.values[stored], size)
    return sparse, done.order[:count], done.pivots[:count], np.sort(rest)


@inline
def _scatter_row(
    X: Layout, i: int, factor: float, states: Array, sums: Array, pattern: Array, n: int
) -> int:
    """Add a multiple of row i to `sums`, and its waiting columns to the `n` in `pattern`."""
    start, stop = span(X, i)
    for k in range(start, stop):
        j, x = entry(X, i, k)
        n = _scatter(j, factor * x, states, sums, pattern, n)
    return n


@inline
def _scatter(j: int, amount: float, states: Array, sums: Array, pattern: Array, n: int) -> int:
    new = states[j] == WAITING  # with no branch, which would be mispredicted
    sums[j] += amount
    pattern[n] = j
    states[j] += new
    return n + new


@kernel
def _eliminate(
    X: Layout,
    packed: Layout,
    curvatures: Array,
    ridge: Array,
    candidates: Array,
    limit: int,
    done: _Eliminated,
    count: int,
    states: Array,
    sums: Array,
    pattern: Array,
) -> int:
    """Work out each candidate's column as it now stands, and keep it if it is short enough."""
    for j in candidates:
        first = np.int64(done.indptr[count])
        if first + limit > len(done.values):
            break
        n, sums[j], states[j] = 0, ridge[j], OUT
        k, stop = span(packed, j)
        while k < stop and n <= limit:
            i, x = entry(packed, j, k)
            n = _scatter(X.n_columns, x * curvatures[i], states, sums, pattern, n)
            n = _scatter_row(X, i, x * curvatures[i], states, sums, pattern, n)
            k += np.uint64(1)
        diagonal, link = sums[j], done.heads[j]
        while link >= 0 and n <= limit:
            r = done.rows[link]
            factor = -done.values[link] / done.pivots[r]
            for at in range(done.indptr[r], done.indptr[r + 1]):
                n = _scatter(done.indices[at], factor * done.values[at], states, sums, pattern, n)
            link = done.links[link]
        if n <= limit:
            done.order[count] = j
            done.pivots[count] = max(sums[j], 0.0) + DAMPING * diagonal if diagonal else 1.0
            for at in range(first, first + n):
                other = pattern[at - first]
                done.indices[at], done.values[at], done.rows[at] = other, sums[other], count
                done.links[at], done.heads[other] = done.heads[other], at
            count += 1
            done.indptr[count] = first + n
        else:
            states[j], sums[j] = WAITING, 0.0
        for at in range(n):
            states[pattern[at]], sums[pattern[at]] = WAITING, 0.0
    return count


@kernel
def _forward(sparse: Layout, order: Array, pivots: Array, x: Array) -> None:
    for r in range(len(order)):
        value = x[order[r]] / pivots[r]
        start, stop = span(sparse, r)
        for k in range(start, stop):
            j, weight = entry(sparse, r, k)
            x[j] -= weight * value


@kernel
def _backward(sparse: Layout, order: Array, pivots: Array, x: Array) -> None:
    for r in range(len(order) - 1, -1, -1):
        x[order[r]] = (x[order[r]] - dot_column(sparse, r, x)) / pivots[r]
