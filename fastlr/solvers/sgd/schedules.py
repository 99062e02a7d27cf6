"""Everything that decides the learning rate.

A feature's inverse rate is its scale times a factor that all features share. With `eta0=None` the
rates are scale-aware: each scale follows the feature's size and frequency, as if the columns had
been standardised. With a number for `eta0` every scale is 1, as in the textbooks.
"""

import math
from collections import deque
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from fastlr.objective.losses import Loss
from fastlr.runtime.jit import inline
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.records import Totals
from fastlr.solvers.sgd.statistics import Statistics

type ScheduleName = Literal[
    "auto", "optimal", "invscaling", "constant", "adaptive", "adagrad", "ftrl"
]

# These were chosen on one-hot, text and dense data. Half or twice each does nearly as well.
PRIOR_BATCHES = 1.5  # "auto" counts these as seen, or a rare feature's first step is too long.
BETA = 0.5  # McMahan's beta, in typical gradients, restrains that step in AdaGrad and FTRL.
FIRST_STEP = 0.25  # The other schedules' first step removes this share of a typical row's error.
PRIOR_SQUARE = 1 / 4  # "auto" starts its sum of squared gradients at this many typical ones.
WARM_SQUARE = 1 / 8  # A warm start is credited with this many typical ones for each row.
TRUSTED_ROWS = 100_000  # A stream that starts from a model counts it as this many rows.
MIN_CURVATURE = 0.5  # Clipping assumes this much for each unit of gradient where a loss is flat.
ADAGRAD_EPSILON = 1e-10  # The textbook's AdaGrad adds this to its root, to avoid dividing by 0.

# The default rate changes slowly, so it is held constant over a run of rows within these limits.
RUN_GROWTH = 4  # A run is at most this many times the rows so far.
RUN_DECAY = 1 / 4  # The multiplier loses at most this share over it.
MIN_DECAY_RUN = 32  # But a call from Python takes far longer than fewer rows than this do.
RATES_PER_ENTRY = 8  # Setting this many rates costs as much as learning from one non-zero.

# `fit` multiplies the rate by a number that it adapts between epochs.
FINAL_MULTIPLIER = 0.01  # The last epochs fade to this, which removes most of the noise.
IDLE_MULTIPLIER = 0.1  # This much is left after `n_iter_no_change` epochs without improvement.
CLASSIFIER_MULTIPLIER = 2.0  # Well-separated classes need large coefficients, so they start here,
FAST_PROGRESS = 0.95  # and double after each epoch that leaves under this share of the objective.
MIN_MULTIPLIER, MAX_MULTIPLIER = 1e-6, 16.0  # These keep the steps from vanishing or running away.
BACKTRACK = 0.8  # `solve` keeps this much after an epoch that fails to lower the objective.
ADAPTIVE_DIVISOR, ADAPTIVE_ETA0, ADAPTIVE_MIN_RATE = 5, 0.01, 1e-6  # These are scikit-learn's.

# L2 can stay in the inverse rate as in FTRL, or act once a step: by its prox or by its gradient.
CUMULATIVE, PROXIMAL, EXPLICIT = range(3)


class Schedule(NamedTuple):
    """The learning rate that the caller asks for."""

    name: ScheduleName = "auto"
    eta0: float | None = None
    power: float = 0.5  # of "invscaling"
    alpha: float = 0.0  # of "optimal"
    batch_size: int = 1

    @property
    def scale_aware(self) -> bool:
        return self.eta0 is None and self.name != "optimal"

    @property
    def adagrad(self) -> bool:
        """Whether each feature's rate follows the sum of its own squared gradients."""
        return self.name in ("adagrad", "ftrl")

    @property
    def can_be_held(self) -> bool:
        """Whether the rate changes so slowly that it can be held constant over many rows."""
        return self.name == "auto" and self.scale_aware and self.batch_size == 1

    @property
    def anneals(self) -> bool:
        """Whether `fit` may adapt the rate. One that the caller spells out is left alone."""
        return self.scale_aware and (self.name == "auto" or self.adagrad)


class LearningRate(NamedTuple):
    """A schedule in numbers, for the kernels. The shared factor of the inverse rates is

        minimum + gain * (origin + progress) ** power / multiplier

    where progress is the number of steps so far, or for "auto" the sum of squared gradients.
    """

    gain: float
    batch_size: int
    power: float = 0.0
    origin: float = 1.0
    minimum: float = 0.0
    prior_rows: float = 0.0  # Only "auto" has these. They add to its sum at the mean so far.
    beta: float = 0.0  # Only AdaGrad and FTRL have this. They multiply a scale by beta + sqrt(n).
    l2_step: int = PROXIMAL
    mean_gradient: bool = False  # A mini-batch steps along its mean gradient instead of the sum.
    clipped: bool = False  # No step may pass the minimum of its own row's loss.
    min_curvature: float = 0.0


def choose_rate(
    schedule: Schedule, loss: Loss, statistics: Statistics, gradient: float, l2: float | None
) -> LearningRate:
    """Return the rate for a batch, given a typical `gradient` and any `l2` that features share."""
    name, eta0, power, alpha, batch_size = schedule
    batch_size = min(batch_size, statistics.n_rows)
    power = power if name == "invscaling" else 0.0
    gain = math.sqrt(statistics.row_length) / gradient

    if schedule.adagrad:
        l2_step = CUMULATIVE if name == "ftrl" else PROXIMAL
        if eta0 is None:
            return LearningRate(gain, batch_size, beta=BETA * gradient, l2_step=l2_step)
        beta = 1.0 if name == "ftrl" else ADAGRAD_EPSILON
        return LearningRate(1 / eta0, batch_size, beta=beta, l2_step=l2_step)

    if not schedule.scale_aware:
        if name == "optimal" or eta0 is None:  # This is Bottou's first step, as in scikit-learn.
            rate = LearningRate(alpha, batch_size, power=1.0, origin=alpha**-0.75)
        else:
            rate = LearningRate(1 / eta0, batch_size, power)
        stable = l2 is not None and 2 * l2 < rate.gain * rate.origin**rate.power
        return rate._replace(mean_gradient=True, l2_step=EXPLICIT if stable else PROXIMAL)

    if name == "auto":
        prior_rows = PRIOR_BATCHES * statistics.n_rows
        origin = PRIOR_SQUARE * gradient**2
        rate = LearningRate(
            gain, batch_size, 0.5, origin, prior_rows=prior_rows, l2_step=CUMULATIVE
        )
    else:
        gain = loss.lipschitz * statistics.squared_norm / FIRST_STEP
        rate = LearningRate(gain, batch_size, power)
    # The rows of a mini-batch can overshoot together, along the features that they share.
    minimum = (batch_size - 1) * loss.lipschitz * statistics.overlap / 2
    min_curvature = 0.0 if loss.constant_hessian else MIN_CURVATURE
    return rate._replace(minimum=minimum, clipped=True, min_curvature=min_curvature)


@inline
def rate_factors(
    rate: LearningRate, t: float, squared_gradients: float, n_rows: int, multiplier: float
) -> tuple[float, float]:
    """Return the factors of a feature's scale and of its l2 in its inverse rate, for one step."""
    if rate.prior_rows:
        progress = (rate.origin + squared_gradients) * (1 + rate.prior_rows / (t + 1))
    else:
        progress = rate.origin + t / rate.batch_size
    # A general power takes much longer than a square root.
    progress = math.sqrt(progress) if rate.power == 0.5 else progress**rate.power
    gain = rate.gain * n_rows if rate.mean_gradient else rate.gain
    scale_factor = rate.minimum + progress * gain / multiplier
    if rate.l2_step == CUMULATIVE:
        return scale_factor, 0.0
    # This cancels the t * l2 in a coefficient's denominator.
    return scale_factor, -t - n_rows if rate.l2_step == EXPLICIT else -t


def held_rate(
    rate: LearningRate,
    statistics: Statistics,
    totals: Totals,
    rows_left: int,
    multiplier: float,
    decay: float,
) -> tuple[int, float]:
    """Return the length of the next run of rows, and the scale factor expected in its middle."""
    shortest = int(statistics.n_features / statistics.batch_row_length / RATES_PER_ENTRY) + 1
    longest = RUN_GROWTH * totals.t
    if decay:
        decayed = max(RUN_DECAY * multiplier / decay, shortest / RUN_DECAY, MIN_DECAY_RUN)
        longest = min(longest, decayed)
    longest = max(longest, shortest)
    size = rows_left if rows_left < longest + shortest else int(longest)

    half = size / 2
    squares = totals.squared_gradients
    squares += (rate.origin + squares) * half / (totals.t + 1)
    return size, rate_factors(rate, totals.t + half, squares, 1, multiplier - decay * half)[0]


class Annealing:
    """The multiplier of the rate in `fit`: large while the epochs lead somewhere, then small."""

    def __init__(self, schedule: Schedule, loss: Loss, max_iter: int) -> None:
        self._schedule = schedule
        self._max_iter = max_iter
        self._accelerates = schedule.anneals and not loss.coercive
        self._multiplier = CLASSIFIER_MULTIPLIER if self._accelerates else 1.0
        self._positions: deque[Array] = deque(maxlen=3)
        self._last_objective = 0.0

    def multipliers(self, n_iter: int, may_be_last: bool) -> tuple[float, float]:
        """Return the multiplier at the start of an epoch and at its end.

        It fades over the last third of `max_iter`, and over an epoch that may meet the stop rule.
        """
        if not self._schedule.anneals:
            return self._multiplier, self._multiplier
        left = self._max_iter - n_iter
        fading = min(max(2, self._max_iter // 3), self._max_iter)
        start, end = (min(max(n / fading, FINAL_MULTIPLIER), 1) for n in (left + 1, left))
        if may_be_last:
            end = FINAL_MULTIPLIER
        return self._multiplier * start, self._multiplier * end

    def adapt(self, objective: float, position: Array, idle_share: float) -> None:
        """Double the rate if two epochs moved the same way, and halve it if back and forth.

        `idle_share` is the share of the stop rule's patience that this epoch used up.
        """
        if not self._schedule.anneals:
            return
        self._positions.append(position)
        if len(self._positions) == 3:
            before, after = (new - old for old, new in pairwise(self._positions))
            lengths = math.sqrt(np.vdot(before, before)) * math.sqrt(np.vdot(after, after))
            if lengths:
                self._multiplier *= 2 ** float(np.vdot(before, after) / lengths)
        if self._accelerates and objective < FAST_PROGRESS * self._last_objective:
            self._multiplier *= 2
        self._last_objective = objective
        self._multiplier = min(max(self._multiplier, MIN_MULTIPLIER), MAX_MULTIPLIER)
        self._multiplier *= IDLE_MULTIPLIER**idle_share

    def try_lower_rate(self) -> bool:
        """Lower the rate of "adaptive" instead of stopping, and return whether that was done."""
        rate = self._multiplier * (self._schedule.eta0 or ADAPTIVE_ETA0)
        if self._schedule.name != "adaptive" or rate <= ADAPTIVE_MIN_RATE:
            return False
        self._multiplier /= ADAPTIVE_DIVISOR
        return True


def backtrack(multiplier: float) -> float:
    """Return the multiplier of `solve` after an epoch that failed to lower the objective."""
    return max(multiplier * BACKTRACK, MIN_MULTIPLIER)
