"""The loss for counts and rates."""

import math

import numpy as np
from scipy.special import gammaln, xlogy

from fastlr.objective.fastmath import GREATEST_EXPONENT, exp_clamped, exp_remainder, log_positive
from fastlr.objective.losses import LEAST_SHARE, Loss, RowPair, divergence
from fastlr.runtime.types import Array

# The score, its exponential and the target's logarithm are all rounded, and count as one error.
ROUNDING_MARGIN = 4.0


class PoissonLoss(Loss):
    """Half the deviance, `mu - y - y log(mu / y)` for `mu = exp(z)`.

    Unlike the likelihood it is never negative, so its relative error has a meaning.
    """

    lipschitz = math.inf
    self_concordance = 1.0
    family = "Poisson"
    ratio = "rate"

    def evaluate(
        self, y: float, weight: float, scores: Array, slopes: Array, curvatures: Array, at: int
    ) -> float:
        z = scores[at, 0]
        mean = exp_clamped(z)
        slopes[at, 0] = weight * (mean - y)
        curvatures[at, 0] = weight * mean
        excess = z - log_positive(y)
        # Near the target the plain formula would lose as many digits as the count has.
        near = y * exp_remainder(excess)
        value = near if abs(excess) < 0.5 else (mean - y) - y * excess
        return math.inf if z > GREATEST_EXPONENT and weight > 0 else weight * value

    def fenchel_young(self, y: float, weight: float, row: RowPair, at: int) -> float:
        change = row.shrink * row.duals[at, 0] - row.slopes[at, 0]
        return divergence(row.curvatures[at, 0], change, -row.scores[at, 0])

    @classmethod
    def check_targets(cls, y: Array) -> None:
        if (low := y.min()) < 0:
            raise ValueError(
                f"Some value(s) of y are out of the valid range of the loss: y contains {low:g}, "
                "and the Poisson loss needs counts or rates of at least 0."
            )

    def max_curvatures(self, y: Array, weights: Array, curvatures: Array) -> Array:
        return ROUNDING_MARGIN * np.maximum(curvatures[:, 0], weights * y)

    def outcome_totals(self, y: Array, weights: Array) -> Array:
        return np.array([weights.sum(), weights @ y])

    def fit_intercept_only(self, totals: Array) -> Array:
        return np.log([totals[1] / totals[0] or LEAST_SHARE])

    def typical_scores(self, scores: Array, weights: Array) -> Array:
        """Return the logarithm of the mean exposure, which makes the intercept exact."""
        scores, weights = scores[weights > 0], weights[weights > 0]
        top = scores.max(axis=0)
        return top + np.log(weights @ np.exp(scores - top) / weights.sum())

    def target_sizes(self, y: Array) -> Array:
        return np.sqrt(y)

    def recession_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)[:, None]

    def log_normalizers(self, y: Array) -> Array:
        return xlogy(y, y) - y - gammaln(y + 1)
