"""What a loss is, and the common ones. Each holds all that the solvers need to know of it.

The methods that kernels call work on one row `at` of arrays with a column for each score.
"""

import math
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import entr

from fastlr.objective.fastmath import LEAST_EXPONENT, exp_nonpositive, log1p_unit
from fastlr.runtime.jit import generic, inline, kernel
from fastlr.runtime.types import EPSILON, Array

LEAST_SHARE = 1e-20  # stands in for the share of an outcome that never occurs


class _Outputs(NamedTuple):
    n_outputs: int = 1


class Loss(_Outputs):
    """A convex loss that is never negative. It is a tuple, so that kernels can take it.

    Attributes
    ----------
    lipschitz : float
        The largest second derivative, which may be infinite.
    jump : float
        By how much the slope jumps at a kink. If it does, the loss needs methods of its own.
    margin : float
        The size of the scores at which the loss changes from one piece to another.
    self_concordance : float
        The largest ratio of the third derivative to the second. Over a change d in the score,
        the curvature changes by a factor of `exp(self_concordance * d)` at most. It is infinite
        for a loss made of pieces.
    constant_hessian : bool
        Whether a Newton model is exact, so that one Gram matrix serves every point.
    translation_invariant : bool
        Whether only `score - y` matters, so that the intercept can absorb a shift of y.
    coercive : bool
        Whether it grows without end on both sides, so that every problem has an optimum.
    has_dispersion : bool
        Whether its likelihood has a variance to estimate.
    family : str
        The name of that likelihood in a table.
    ratio : str
        What `exp(coef)` is a ratio of, if anything.
    """

    lipschitz: ClassVar[float]
    jump: ClassVar[float] = 0.0
    margin: ClassVar[float] = 0.0
    self_concordance: ClassVar[float] = math.inf
    constant_hessian: ClassVar[bool] = False
    translation_invariant: ClassVar[bool] = False
    coercive: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = False
    family: ClassVar[str] = ""
    ratio: ClassVar[str] = ""

    @property
    def in_pieces(self) -> bool:
        """Whether the curvature jumps, so that duals can reach the edge of their domain."""
        return self.self_concordance == math.inf

    def width(self) -> int:
        """Return the number of scores in a row. Where it is 1, loops over it compile away."""
        return 1

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        """Return the weighted loss at `scores[at]`, and store its two derivatives in row `at`."""
        raise NotImplementedError

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        """Return at least `f(z) + f*(theta) - theta z`, the row's part of the duality gap."""
        raise NotImplementedError

    @classmethod
    def check_targets(cls, y: Array) -> None:
        """Raise unless the loss is defined for these targets."""

    @classmethod
    def for_targets(cls, largest: float) -> Self:
        """Return the loss for targets up to this one."""
        return cls()

    def max_curvatures(self, y: Array, weights: Array, curvatures: Array) -> Array:
        """Return the most curvature that each row has between its score and its best score."""
        return self.lipschitz * weights

    def smoothed(self, width: float) -> Loss:
        """Return the loss with any kink spread over scores of this `width`."""
        return self

    def outcome_totals(self, y: Array, weights: Array) -> Array:
        """Return the sums over rows that determine the intercept of a model with no features."""
        return np.array([weights @ (1 - y), weights @ y])

    def fit_intercept_only(self, totals: Array) -> Array:
        """Return that intercept, with an entry for each score."""
        raise NotImplementedError

    def typical_scores(self, scores: Array, weights: Array) -> Array:
        """Return the constant that best stands in for these known parts of the scores."""
        return weights @ scores / weights.sum()

    def target_sizes(self, y: Array) -> Array | None:
        """Return numbers whose squares set the scale of the loss, if targets can be met exactly."""
        return None

    def has_finite_intercept(self, totals: Array) -> bool:
        return self.coercive or bool(np.count_nonzero(totals) > 1)

    def scores_in_use(self, totals: Array) -> Array:
        """Return which scores have a finite optimum, given that some have."""
        return np.ones(self.n_outputs, bool)

    def recession_signs(self, y: Array) -> Array:
        """Return 1 or -1 where the loss keeps falling as a score goes that way, and else 0."""
        return np.where(y == 1, 1.0, np.where(y == 0, -1.0, 0.0))[:, None]

    def dual_metric(self, weights: Array, rows: RowPair) -> Array:
        """Return how freely each row's dual may move."""
        return rows.curvatures

    def clip_duals(self, y: Array, weights: Array, duals: Array) -> Array:
        """Bring duals back into the conjugate's domain, if a short move can leave it."""
        return duals

    def dual_room(self, weights: Array, duals: Array, metric: Array) -> float:
        """Return the length of the longest move of the duals that is sure to stay in the domain.

        A self-concordant loss needs no such limit, since its metric shrinks near the edge.
        """
        return math.inf

    def dual_totals(self, y: Array, duals: Array) -> Array:
        """Return the sums over rows from which `imbalance` follows."""
        return np.array([np.maximum(duals, 0).sum(), np.minimum(duals, 0).sum()])

    def imbalance(self, totals: Array, rounding: float) -> float:
        """Return by what share, at most, each row's duals must shrink for all to sum to zero.

        `rounding` bounds the relative error of the `totals`.
        """
        larger = max(totals[0], -totals[1])
        return abs(totals.sum()) / larger + 2 * rounding if larger else 0.0

    def log_likelihood(self, value: float, n_obs: float) -> float:
        return -value

    def log_normalizers(self, y: Array) -> Array:
        """Return the part of each row's log-likelihood that `log_likelihood` leaves out."""
        return np.zeros_like(y)

    def least_losses(self, y: Array) -> Array:
        """Return each row's loss at its best score, from which the deviance is measured."""
        return np.zeros_like(y)


class RowPair(NamedTuple):
    """The rows at a primal point, and at the dual point `shrink * duals`."""

    scores: Array
    slopes: Array
    curvatures: Array
    duals: Array
    shrink: float


class SquaredLoss(Loss):
    """`(z - y)^2 / 2`."""

    lipschitz = 1.0
    self_concordance = 0.0
    constant_hessian = True
    translation_invariant = True
    coercive = True
    has_dispersion = True
    family = "Linear"

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        residual = scores[at, 0] - y
        slopes[at, 0] = weight * residual
        curvatures[at, 0] = weight
        return 0.5 * slopes[at, 0] * residual

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        change = row.shrink * row.duals[at, 0] - row.slopes[at, 0]
        return 0.5 * change * change / weight if change else 0.0

    def fit_intercept_only(self, totals: Array) -> Array:
        return totals[1:] / totals[0]

    def target_sizes(self, y: Array) -> Array:
        return y

    def outcome_totals(self, y: Array, weights: Array) -> Array:
        return np.array([weights.sum(), weights @ y])

    def log_likelihood(self, value: float, n_obs: float) -> float:
        return float(-n_obs / 2 * (np.log(4 * np.pi * value / n_obs) + 1))


class LogisticLoss(Loss):
    """`log(1 + exp(z)) - y z`, for y in [0, 1]."""

    lipschitz = 0.25
    self_concordance = 1.0
    family = "Logistic"
    ratio = "odds"

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        z = scores[at, 0]
        # Seen from the likelier class, nothing cancels however large the score is.
        odds = exp_nonpositive(-abs(z))
        likely = 1.0 / (1.0 + odds)
        unlikely = odds * likely
        missed = 1.0 - y if z > 0 else y
        slopes[at, 0] = weight * (missed - unlikely if z > 0 else unlikely - missed)
        curvatures[at, 0] = weight * likely * unlikely
        return weight * (log1p_unit(odds) + missed * abs(z))

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        z = row.scores[at, 0]
        odds = exp_nonpositive(-abs(z))
        likely = weight / (1.0 + odds)
        change = row.shrink * row.duals[at, 0] - row.slopes[at, 0]
        to_likely = change if z > 0 else -change
        unlikely_part = divergence(odds * likely, -to_likely, abs(z))
        return divergence(likely, to_likely, 0.0) + unlikely_part

    @classmethod
    def check_targets(cls, y: Array) -> None:
        low, high = y.min(), y.max()
        if low < 0 or high > 1:
            raise ValueError(f"The logistic loss needs y in [0, 1], not in [{low:g}, {high:g}].")

    def fit_intercept_only(self, totals: Array) -> Array:
        return np.diff(_log_shares(totals))

    def least_losses(self, y: Array) -> Array:
        return entr(y) + entr(1 - y)


class SoftmaxLoss(Loss):
    """`log(sum(exp(z))) - z[y]`.

    Its curvatures are the weighted probabilities a: the Hessian is `diag(a) - a a' / sum(a)`.
    """

    lipschitz = 0.5
    self_concordance = 1.0

    def width(self) -> int:
        return self.n_outputs

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        label, best, top = int(y), 0, scores[at, 0]
        for c in range(self.n_outputs):
            best = c if scores[at, c] > top else best
            top = max(top, scores[at, c])
        others = 0.0  # The best class's 1 is left out, so that a tiny loss keeps its digits.
        for c in range(self.n_outputs):
            odds = exp_nonpositive(scores[at, c] - top)
            curvatures[at, c] = odds
            others += odds if c != best else 0.0
        scale = weight / (1.0 + others)
        for c in range(self.n_outputs):
            curvatures[at, c] *= scale
            slopes[at, c] = curvatures[at, c]
        slopes[at, label] = -scale * others if label == best else slopes[at, label] - weight
        return weight * (math.log1p(others) + (top - scores[at, label]))

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        top, total = row.scores[at, 0], 0.0
        for c in range(self.n_outputs):
            top = max(top, row.scores[at, c])
        for c in range(self.n_outputs):
            change = row.shrink * row.duals[at, c] - row.slopes[at, c]
            total += divergence(row.curvatures[at, c], change, top - row.scores[at, c])
        return total

    @classmethod
    def check_targets(cls, y: Array) -> None:
        if y.min() < 0 or (y != np.floor(y)).any():
            raise ValueError("The softmax loss needs y to hold class numbers: 0, 1, 2 and so on.")

    @classmethod
    def for_targets(cls, largest: float) -> Self:
        return cls(max(int(largest) + 1, 2))

    def outcome_totals(self, y: Array, weights: Array) -> Array:
        return np.bincount(y.astype(np.intp), weights, self.n_outputs)

    def fit_intercept_only(self, totals: Array) -> Array:
        return _log_shares(totals)

    def scores_in_use(self, totals: Array) -> Array:
        return totals > 0

    def recession_signs(self, y: Array) -> Array:
        return np.where(y[:, None] == np.arange(self.n_outputs), 1.0, -1.0)

    def dual_totals(self, y: Array, duals: Array) -> Array:
        """Return the probability mass that the rows of each class give to each other class."""
        order = np.argsort(y.astype(np.min_scalar_type(self.n_outputs)), kind="stable")
        ends = np.searchsorted(y[order], np.arange(1, self.n_outputs))
        by_class = np.split(np.ascontiguousarray(duals[order].T), ends, axis=1)
        flows = np.array([part.sum(axis=1) for part in by_class])
        np.fill_diagonal(flows, 0)
        return flows

    def imbalance(self, totals: Array, rounding: float) -> float:
        """Scale each class's rows by the stationary law of the Markov chain of these flows."""
        outflows, inflows = totals.sum(axis=1), totals.sum(axis=0)
        rounding += self.n_outputs * EPSILON
        net = np.abs(inflows - outflows) + rounding * (inflows + outflows)
        if not outflows.all():
            return 1.0 if net.any() else 0.0
        # With one class held fixed this is an M-matrix, whose inverse has no negative entry.
        matrix = (np.diag(outflows) - totals.T) / outflows[:, None]
        others = np.arange(self.n_outputs) != outflows.argmax()
        damped = matrix[others][:, others] - rounding * np.eye(self.n_outputs - 1)
        changes = np.linalg.solve(damped, (net / outflows)[others])
        return min(2 * float(changes.max()), 1.0) if changes.min() >= 0 else 1.0


def _log_shares(totals: Array) -> Array:
    return np.log(np.maximum(totals / totals.sum(), LEAST_SHARE))


@inline
def divergence(mass: float, change: float, depth: float) -> float:
    """Return at least `p log(p / mass) - p + mass`, for `p = mass + change`.

    Summed over outcomes it is Kullback and Leibler's. A `mass` of order `exp(-depth)` may have
    been rounded up to the least exponential.
    """
    if change == 0:
        return 0.0
    if change < -mass:
        return math.inf
    if change <= mass:  # This bound is exact to second order, and nothing in it cancels.
        return change * (change / (2 * mass + min(change, 0.0)))
    log_ratio = math.log1p(change / mass) + max(depth + LEAST_EXPONENT, 0.0)
    return (mass + change) * log_ratio - change


@generic
def width(loss: Loss) -> int:
    return loss.width()


@generic
def evaluate(
    loss: Loss, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
) -> float:
    return loss.evaluate(y, weight, scores, slopes, curvatures, at)


@generic
def fenchel_young(loss: Loss, y: float, weight: float, row: RowPair, at: int) -> float:
    return loss.fenchel_young(y, weight, row, at)


@kernel
def evaluate_rows(
    loss: Loss, y: Array, weights: Array, scores: Array, slopes: Array, curvatures: Array
) -> float:
    total = 0.0
    for i in range(len(y)):
        total += evaluate(loss, y[i], weights[i], scores, slopes, curvatures, i)
    return total


@kernel
def fenchel_young_rows(loss: Loss, y: Array, weights: Array, rows: RowPair) -> float:
    total = 0.0
    for i in range(len(y)):
        total += fenchel_young(loss, y[i], weights[i], rows, i)
    return total
