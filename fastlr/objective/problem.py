"""The one problem that every solver minimises:

    F(w, b) = sum_i s_i loss(y_i, x_i . w + b + offset_i) + penalty(w)

The unknowns form one table of shape (columns + 1, width), with the intercept b in its last row.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastlr.matrix.products import central_squares, column_moments, multiply
from fastlr.matrix.shards import Shards
from fastlr.objective.data import Data, Samples
from fastlr.objective.losses import Loss
from fastlr.objective.penalty import Penalty
from fastlr.runtime import costs
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array


@dataclass(frozen=True, eq=False)
class Problem:
    loss: Loss
    penalty: Penalty
    intercept: bool
    data: Data

    @property
    def shards(self) -> Shards:
        return self.data.shards

    @property
    def pool(self) -> Pool:
        return self.data.pool

    @property
    def on_cluster(self) -> bool:
        return self.data.local is None

    @property
    def samples(self) -> Samples:
        """All rows, for the solvers that walk them in sequence."""
        assert self.data.local is not None, "the registry keeps these solvers off clusters"
        return self.data.local

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the table of coefficients."""
        return len(self.penalty.l2), self.loss.n_outputs

    @property
    def n_rows(self) -> int:
        return self.data.sizes.n_rows

    @property
    def n_entries(self) -> int:
        return self.data.sizes.n_entries

    @property
    def dense(self) -> bool:
        """Whether most entries are stored, whatever the layout."""
        return self.n_entries > self.n_rows * self.shape[0] / 2

    @cached_property
    def pass_cost(self) -> float:
        size, width = self.shape
        one_score = costs.pass_cost(self.n_entries, self.n_rows, size, self.dense)
        # The scores share the reading of X.
        return one_score * max(width / 2, 1) + costs.ROUND * self.on_cluster

    def hessian_cost(self, gram_cost: float, n_features: float, side: float = 0) -> float:
        """Return the cost of forming a Hessian, and of factoring it or a part of this `side`."""
        width = self.shape[1]
        pairs = max(width * (width - 1) / 2 / (1 if self.dense else costs.DENSE_SPEED), 1)
        whole = n_features * width
        if costs.cholesky_cost(whole) == np.inf:
            return np.inf
        return pairs * gram_cost + costs.cholesky_cost(side or whole) + costs.CELL * whole**2 / 2

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.penalty.l1.any())

    @cached_property
    def bounded(self) -> bool:
        return bool(self.penalty.lower.max() > -np.inf or self.penalty.upper.min() < np.inf)

    @property
    def smooth(self) -> bool:
        return not (self.has_l1 or self.bounded)

    @cached_property
    def strongly_convex(self) -> bool:
        """Whether every feature has an L2 penalty."""
        return bool(self.penalty.l2[:-1].all())

    @cached_property
    def has_unpenalised(self) -> bool:
        """Whether some feature has no penalty at all."""
        return not self.strongly_convex and bool(self.penalty.unpenalised()[:-1].any())

    @cached_property
    def outcome_totals(self) -> Array:
        loss = self.loss
        return self.shards.peek(lambda rows: loss.outcome_totals(rows.y, rows.weights))

    @property
    def rounding(self) -> float:
        """An objective that is as good as zero, so that exact fits converge."""
        return self.data.exact_fit(self.loss)

    @property
    def excused(self) -> float:
        """An excess that counts as none. Targets that cannot be centred would excuse too much."""
        return self.rounding if self.loss.translation_invariant else 0.0

    def with_penalty(self, penalty: Penalty) -> Problem:
        return replace(self, penalty=penalty)

    def times(self, strength: float) -> Problem:
        """Return this problem under a multiple of its penalty."""
        return self.with_penalty(self.penalty.times(strength))

    def null_model(self) -> Array:
        """Return the allowed coefficients nearest zero, and about the best intercept for them."""
        table = np.zeros(self.shape)
        if self.bounded:
            table = self.penalty.clip(table)
        if not self.intercept:
            return table
        intercept = self.loss.fit_intercept_only(self.outcome_totals)
        forced = table if self.bounded and table.any() else None
        if known := self.shards.peek(_known_scores, self.loss, forced):
            scores, weights = map(np.array, zip(*known, strict=True))
            intercept = intercept - self.loss.typical_scores(scores, weights)
        table[-1] = intercept - intercept.mean() if len(intercept) > 1 else intercept
        return table


def deviations(blocks: Shards, total_weight: float) -> Array:
    """Return the weighted standard deviation of each column."""
    moments = blocks.sum(lambda rows: column_moments(rows.X, rows.weights / total_weight))
    means, squares = moments[:-1].T
    return np.sqrt(central_squares(squares, means**2, if_constant=0.0))


def _known_scores(rows: Samples, loss: Loss, table: Array | None) -> list[tuple[Array, float]]:
    """Return the typical score that the offset and these coefficients give, and its weight."""
    scores = rows.offset
    if table is not None:
        scores = multiply(rows.X, table) + (scores if len(scores) else 0.0)
    if not (len(scores) and rows.weights.any()):
        return []
    return [(loss.typical_scores(scores, rows.weights), float(rows.weights.sum()))]
