"""The rows of a problem, and what is known of them whatever the penalty."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastlr.matrix.columns import ByColumns
from fastlr.matrix.layouts import Layout, n_entries, n_rows, row_lengths, slice_rows, split_rows
from fastlr.matrix.products import gram_cost, largest_entry
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.matrix.square import submatrix
from fastlr.objective.losses import Loss
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import EPSILON, Array

EXACT_FIT = 1e-22  # A squared loss below this share of the targets' squares is rounding.
TYPICAL_ROWS = 64  # A sample of this size gives the typical target.


class Samples(NamedTuple):
    """Rows of the data: all of them, or one shard."""

    X: Layout
    y: Array
    weights: Array
    offset: Array  # of shape (rows, width), or (0, width) for none

    def split(self, pool: Pool) -> LocalShards:
        parts = [
            Samples(slice_rows(self.X, rows), self.y[rows], self.weights[rows], self.offset[rows])
            for rows in split_rows(self.X, pool.size)
        ]
        return LocalShards(parts, pool)


class Sizes(NamedTuple):
    n_rows: int
    n_entries: int
    gram_cost: float


class Extremes(NamedTuple):
    """What bounds the rounding of a product with X before it is computed."""

    entry: float  # the largest in `[X, 1]`
    row_length: float
    offset: float
    total_weight: float


class Origin(NamedTuple):
    """How the rows differ from the caller's."""

    precisions: Array | float = EPSILON  # of each column's own type
    shifts: Array | None = None  # subtracted from the columns
    target_shift: float = 0.0  # subtracted from y

    def take(self, columns: Array) -> Origin:
        precisions = self.precisions[columns] if np.ndim(self.precisions) else self.precisions  # type: ignore[index]
        return Origin(precisions, None if self.shifts is None else self.shifts[columns], self[2])


class KnownHessian:
    """The last Hessian of a loss whose Hessian is constant, over some columns and the intercept."""

    def __init__(self) -> None:
        self.columns = np.empty(0, np.intp)
        self.matrix: Array | None = None

    def covers(self, columns: Array) -> bool:
        return self.matrix is not None and bool(np.isin(columns, self.columns).all())

    def over(self, columns: Array) -> Array:
        assert self.matrix is not None
        places = np.append(np.searchsorted(self.columns, columns), len(self.columns))
        return (
            self.matrix.copy()
            if len(places) == len(self.matrix)
            else submatrix(self.matrix, places)
        )


@dataclass(frozen=True, eq=False)
class Data:
    shards: Shards  # of Samples
    pool: Pool
    local: Samples | None = None  # the same rows in one piece, unless they are on a cluster
    by_columns: ByColumns | None = None  # of the local rows
    origin: Origin = Origin()  # noqa: RUF009
    cluster_sizes: Sizes | None = None  # Asking for them again would cost a round.

    @classmethod
    def in_process(
        cls,
        samples: Samples,
        pool: Pool,
        origin: Origin | None = None,
        by_columns: ByColumns | None = None,
    ) -> Self:
        by_columns = by_columns or ByColumns(samples.X)
        return cls(samples.split(pool), pool, samples, by_columns, origin or Origin())

    @cached_property
    def known_hessian(self) -> KnownHessian:
        return KnownHessian()

    @cached_property
    def rounded(self) -> Data | None:
        """These rows with a dense X in float32, if it has such a copy."""
        if not (self.local and self.by_columns and self.local.X.is_dense()):
            return None
        X = self.by_columns.rounded()
        return X and Data.in_process(self.local._replace(X=X), self.pool, self.origin)

    @cached_property
    def sizes(self) -> Sizes:
        if self.local is None:
            assert self.cluster_sizes is not None
            return self.cluster_sizes
        X = self.local.X
        return Sizes(n_rows(X), n_entries(X), gram_cost(X))

    @cached_property
    def extremes(self) -> Extremes:
        known = self.by_columns and self.by_columns.largest_entry
        entries, lengths, offsets, weights = zip(*self.shards.sum(_extremes, known), strict=True)
        return Extremes(max(*entries, 1.0), max(lengths) + 1, max(offsets), sum(weights))

    @cached_property
    def _exact_fits(self) -> dict[type[Loss], float]:
        return {}

    def exact_fit(self, loss: Loss) -> float:
        """Return the loss of residuals that are nothing beside a typical target."""
        if type(loss) not in self._exact_fits:
            can_be_exact = loss.target_sizes(np.ones(1)) is not None
            found = self.shards.peek(_exact_fit, loss) if can_be_exact else 0.0
            self._exact_fits[type(loss)] = found
        return self._exact_fits[type(loss)]


def _exact_fit(rows: Samples, loss: Loss) -> float:
    sizes = loss.target_sizes(rows.y)
    return 0.0 if sizes is None else exact_fit(sizes, rows.weights)


def exact_fit(y: Array, weights: Array) -> float:
    """Judge by the median as well as the mean, so that a few huge targets excuse nothing."""
    step = len(y) // TYPICAL_ROWS + 1
    sample = np.sort(np.square(y[::step]) * (weights[::step] > 0))
    median = sample[-1 - np.count_nonzero(sample) // 2]
    squares = float(weights @ np.square(y))
    return max(EXACT_FIT * min(squares, median * weights.sum()), (8 * EPSILON) ** 2 * squares)


def _extremes(rows: Samples, largest: float | None) -> list[tuple[float, ...]]:
    length = float(row_lengths(rows.X).max(initial=0))
    offset = float(np.abs(rows.offset).max(initial=0.0))
    largest = largest_entry(rows.X) if largest is None else largest
    return [(largest, length, offset, float(rows.weights.sum()))]
