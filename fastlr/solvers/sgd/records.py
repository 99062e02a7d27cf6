"""What SGD stores for each feature, and the formula that turns it into a coefficient.

The form is FTRL-Proximal's (McMahan et al., 2013), with the sign of z reversed. After t rows,

    w = soft_threshold(z, t * l1) / (inverse_rate + t * l2)

A step subtracts the gradient from z. The penalty reaches every coefficient as t grows, at no cost.
L1 acts on the sum of all gradients and not on each noisy one, so zeros are exact.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlr.objective.losses import Loss, width
from fastlr.objective.penalty import prox
from fastlr.runtime.jit import inline, kernel
from fastlr.runtime.types import Array

# These are the columns of the tables in `Records`. Pickled models depend on their order.
INVERSE_RATE, Z = range(2)  # `ftrl`, which has a z for each score
PIVOT, SUM, SQUARES, N_MOMENTS = range(4)  # `moments`, which are taken about the first value seen
L1, L2, SQUARED_GRADIENTS, N_PER_FEATURE = range(4)  # `per_feature`
UPDATED_AT, RUNNING_SUM = range(2)  # `averages`, which has a sum for each score

type Strengths = tuple[float, float, float]  # one coefficient's l1, l2 and lower bound
UNPENALISED = (0.0, 0.0, -math.inf)


@dataclass
class Totals:
    """What SGD stores for the whole model."""

    average: int  # the row at which averaging starts, or 0 for never
    positive: bool
    average_from: float  # the value of t at that row
    t: float = 0.0  # the rows so far, each counted by its weight over the mean weight
    squared_gradients: float = 0.0  # of the loss, with respect to the scores
    n_batches: int = 0
    n_rows: int = 0
    weight_unit: float = 1.0  # Weights are divided by this, so their scale cannot cause underflow.
    weight: float = 0.0  # of the rows
    entry_weight: float = 0.0  # of their non-zeros
    target_mean: float = 0.0
    target_variance: float = 0.0
    l1: float = 0.0  # of every feature, unless the records have `per_feature` strengths
    l2: float = 0.0

    @property
    def target_square(self) -> float:
        return self.target_mean * self.target_mean + self.target_variance

    @property
    def strengths(self) -> Strengths:
        return self.l1, self.l2, 0.0 if self.positive else -math.inf


class Records(NamedTuple):
    """Tables with a row for each feature and a last one for the intercept.

    The last three tables have no columns until they are needed.
    """

    ftrl: Array
    weight: Array  # of the rows that hold the feature
    moments: Array  # needed once a value other than 1 has occurred
    per_feature: Array  # needed if penalties differ, or learning rates change at every row
    averages: Array

    def latest(self, totals: Totals) -> Array:
        """Return the coefficients after the last step."""
        table = np.empty_like(self.ftrl[:, Z:], order="C")
        _read(self.ftrl, totals.strengths, or_none(self.per_feature), totals.t, table)
        table[-1] = self.intercept()
        return table

    def intercept(self) -> Array:
        """Return the intercept after the last step."""
        return np.asarray(self.ftrl[-1, Z:] / self.ftrl[-1, INVERSE_RATE])

    def coefficients(self, totals: Totals, sparse: bool = True) -> Array:
        """Return the coefficients to report, which are averages once averaging has begun.

        A plain average keeps every feature that L1 ever let in. A `sparse` one drops those that
        are now at zero.
        """
        latest = self.latest(totals)
        if not (totals.average and totals.t > totals.average_from):
            return latest
        copy = self._replace(averages=self.averages.copy())
        copy.update_averages(totals, np.ones(len(latest)))
        means = copy.averages[:, RUNNING_SUM:] / (totals.t - totals.average_from)
        if sparse:
            means[(latest == 0) & (self.per_feature[:, L1, None] > 0)] = 0
        return means

    def update_averages(self, totals: Totals, chosen: Array) -> None:
        """Bring the running sums up to date wherever `chosen` is not 0."""
        if totals.average:
            average = Average(self.averages, totals.average_from)
            penalty = totals.strengths, self.per_feature
            _update_averages(self.ftrl.ravel(), chosen, average, *penalty, totals.t)


class Average(NamedTuple):
    sums: Array  # the table `averages`
    start: float  # a value of t


def or_none(table: Array) -> Array | None:
    """Return None for a table without columns, so that Numba compiles its uses away."""
    return table if table.size else None


@inline
def strengths_of(j: Any, shared: Strengths, per_feature: Array | None) -> Strengths:
    if per_feature is None:
        return shared
    return per_feature[j, L1], per_feature[j, L2], shared[2]


@inline
def numerator(z: float, strengths: Strengths, t: float) -> float:
    """Threshold and bound z. A bound of 0 or infinity is the same for z as for the coefficient."""
    l1, _, lower = strengths
    return prox(z, t * l1, 1.0, lower, math.inf)


@inline
def denominator(inverse_rate: float, strengths: Strengths, t: float) -> float:
    return inverse_rate + t * strengths[1]


@inline
def coefficient(z: float, inverse_rate: float, strengths: Strengths, t: float) -> float:
    return numerator(z, strengths, t) * (1.0 / denominator(inverse_rate, strengths, t))


@inline
def update_average(
    ftrl: Array, j: Any, n: int, average: Average, strengths: Strengths, t: float
) -> None:
    """Add the rows since feature j last changed to its running sums, by the midpoint rule."""
    sums = average.sums
    at = np.int64(j) * (n + 1)
    elapsed = t - max(sums[j, UPDATED_AT], average.start)
    if elapsed > 0:
        midway = t - max(elapsed - 1, 0.0) / 2
        for c in range(n):
            w = coefficient(ftrl[at + Z + c], ftrl[at], strengths, midway)
            sums[j, RUNNING_SUM + c] += elapsed * w
    sums[j, UPDATED_AT] = t


@kernel
def set_inverse_rates(
    ftrl: Array,
    loss: Loss,
    scales: Array,
    factor: float,
    shared: Strengths,
    old_per_feature: Array | None,
    new_per_feature: Array | None,
    t: float,
) -> None:
    """Set each inverse rate to `factor * scale`, unless that is 0, and keep the coefficients.

    `ftrl` is flat. The loop has no real branches, so it vectorises.
    """
    n = width(loss)
    for j in range(len(scales)):
        at = np.uint64(j * (n + 1))
        is_feature = j < len(scales) - 1
        old = strengths_of(j, shared, old_per_feature) if is_feature else UNPENALISED
        l1, l2, _ = strengths_of(j, shared, new_per_feature) if is_feature else UNPENALISED
        old_inverse = ftrl[at]
        new_inverse = factor * scales[j] if scales[j] else old_inverse
        for c in range(n):
            z = ftrl[at + np.uint64(Z + c)]
            w = coefficient(z, old_inverse, old, t)
            new_z = w * (new_inverse + t * l2) + math.copysign(t * l1, w)
            ftrl[at + np.uint64(Z + c)] = new_z if w else z
        ftrl[at] = new_inverse


@kernel
def _read(ftrl: Array, shared: Strengths, per_feature: Array | None, t: float, out: Array) -> None:
    for j in range(len(out)):
        strengths = strengths_of(j, shared, per_feature)
        for c in range(out.shape[1]):
            out[j, c] = coefficient(ftrl[j, Z + c], ftrl[j, INVERSE_RATE], strengths, t)


@kernel
def _update_averages(
    ftrl: Array, chosen: Array, average: Average, shared: Strengths, per_feature: Array, t: float
) -> None:
    n = average.sums.shape[1] - RUNNING_SUM
    for j in range(len(chosen)):
        if chosen[j]:
            is_feature = j < len(chosen) - 1
            strengths = strengths_of(j, shared, per_feature) if is_feature else UNPENALISED
            update_average(ftrl, j, n, average, strengths, t)
