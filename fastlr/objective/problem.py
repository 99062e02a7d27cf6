"""The one problem that every solver minimises:

    F(w, b) = sum_i s_i loss(y_i, x_i . w + b + offset_i) + sum_j l1_j |w_j| + l2_j w_j^2 / 2

The unknowns form one table of shape (columns + 1, width), with the intercept b in its last row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastlr.matrix.columns import ByColumns
from fastlr.matrix.layouts import Layout, n_entries, n_rows, slice_rows, split_rows
from fastlr.matrix.products import gram_cost
from fastlr.matrix.shards import LocalShards, Shards
from fastlr.objective.losses import Loss, SoftmaxLoss, SquaredLoss
from fastlr.objective.penalty import Penalty
from fastlr.runtime.lazy import lazy
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

EXACT_FIT = 1e-22  # a loss below this share of the targets' squares is rounding


class Samples(NamedTuple):
    """Rows of the data: all of them, or one shard."""

    X: Layout
    y: Array
    weights: Array
    offset: Array  # (rows, width), or (0, width) for none

    def split(self, pool: Pool) -> LocalShards:
        parts = [
            Samples(slice_rows(self.X, rows), self.y[rows], self.weights[rows], self.offset[rows])
            for rows in split_rows(self.X, pool.size)
        ]
        return LocalShards(parts, pool)


class Sizes(NamedTuple):
    """What the gate has learnt of a cluster's X. Asking again would cost a round for each."""

    n_rows: int
    n_entries: int
    gram_cost: float


@dataclass(frozen=True, eq=False)
class Problem:
    loss: Loss
    penalty: Penalty
    intercept: bool
    shards: Shards  # of Samples
    local: Samples | None  # the same rows in one piece, unless they are on a cluster
    pool: Pool
    by_columns: ByColumns | None = None  # of the local rows
    sizes: Sizes | None = None

    @property
    def on_cluster(self) -> bool:
        return self.local is None

    @property
    def samples(self) -> Samples:
        """All rows, for the solvers that walk them in sequence."""
        assert self.local is not None, "the registry keeps these solvers off clusters"
        return self.local

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the table of coefficients."""
        return len(self.penalty.l2), self.loss.width()

    @property
    def quadratic(self) -> bool:
        return isinstance(self.loss, SquaredLoss)

    @lazy
    def smooth(self) -> bool:
        return not self.penalty.l1_negative.any()

    @lazy
    def has_l1(self) -> bool:
        return bool(self.penalty.l1.any())

    @lazy
    def strongly_convex(self) -> bool:
        """Whether every feature has an L2 penalty."""
        return bool(self.penalty.l2[:-1].all())

    @lazy
    def has_free_features(self) -> bool:
        """Whether some feature has no penalty at all."""
        return not self.strongly_convex and bool(self.penalty.free()[:-1].any())

    @lazy
    def n_rows(self) -> int:
        return self.sizes.n_rows if self.sizes else int(self._total(n_rows))

    @lazy
    def n_entries(self) -> int:
        return self.sizes.n_entries if self.sizes else int(self._total(n_entries))

    @lazy
    def gram_cost(self) -> float:
        return self.sizes.gram_cost if self.sizes else float(self._total(gram_cost))

    def _total(self, size: Callable[[Layout], float]) -> float:
        return self.shards.peek(lambda samples: size(samples.X))

    @lazy
    def outcome_weights(self) -> Array:
        """The total weight of each class, for the losses that have classes."""
        return self.shards.peek(_outcome_weights, self.loss)

    @lazy
    def negligible(self) -> float:
        """A loss that is nothing beside what the smaller classes stand to lose."""
        return 1e-12 * float(self.outcome_weights.sum() - self.outcome_weights.max())

    @lazy
    def rounding(self) -> float:
        """The objective of a fit that is exact, but for rounding."""
        if not self.quadratic:
            return 0.0
        return EXACT_FIT * float(self.shards.peek(lambda samples: samples.weights @ samples.y**2))

    def times(self, strength: float) -> "Problem":
        """Return this problem under a multiple of its penalty."""
        return replace(self, penalty=self.penalty.times(strength))

    def null_model(self) -> Array:
        """Return zero coefficients, and the intercept that is best if the offset is constant."""
        table = np.zeros(self.shape)
        if not self.intercept:
            return table
        if self.quadratic:
            total, weighted = self.shards.peek(_weighted_target)
            table[-1] = weighted / total
        else:
            total = self.outcome_weights.sum()
            logs = np.log(np.maximum(self.outcome_weights / total, 1e-20))
            table[-1] = logs if len(logs) == table.shape[1] else logs[1] - logs[0]
        table[-1] -= self.shards.peek(_weighted_offset) / total
        if table.shape[1] > 1:
            table[-1] -= table[-1].mean()
        return table


def _outcome_weights(samples: Samples, loss: Loss) -> Array:
    if isinstance(loss, SoftmaxLoss):
        return np.bincount(samples.y.astype(np.intp), samples.weights, loss.n_classes)
    return np.array([samples.weights @ (1 - samples.y), samples.weights @ samples.y])


def _weighted_target(samples: Samples) -> Array:
    return np.array([samples.weights.sum(), samples.weights @ samples.y])


def _weighted_offset(samples: Samples) -> Array | float:
    return samples.weights @ samples.offset if len(samples.offset) else 0.0
