"""What SGD remembers of a feature, and the formula that makes a coefficient of it.

A coefficient is not stored. It is read off its record, at the clock's present time t:

    w = shrink(pull, t * l1) / (stiffness + t * l2)

A step subtracts the gradient from `pull`, so the denominator is the inverse of the step size.
The penalty acts on every coefficient as the clock runs, at no cost. Since L1 meets the sum of all
gradients and not each noisy one, zeros are exact (McMahan's FTRL-Proximal, Xiao's dual averaging).
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlr.objective.losses import Loss, width
from fastlr.runtime.jit import generic, inline, kernel
from fastlr.runtime.types import Array

# Stored models depend on these layouts.
STIFFNESS, PULL = range(2)  # the fields of `live`, with a pull for each score
PIVOT, SUM, SQUARES, N_MOMENTS = range(4)  # of `moments`: weighted, about the first value seen
L1, L2, GRADIENTS, N_OWN = range(4)  # of `own`; GRADIENTS is AdaGrad's sum of squares
SETTLED, TOTAL = range(2)  # of `sums`: the time up to which they are complete, and one per score

CACHED = 2**19  # a larger table outgrows the cache, so its records are asked for ahead of use
FROZEN = 2.0**300  # the stiffness of a feature that no row has held, which no penalty can move


class Records(NamedTuple):
    """Tables with a row for each feature. The last three have no fields until they are needed."""

    live: Array
    mass: Array  # the weight of the rows that hold the feature
    moments: Array  # unless all values so far were 1
    own: Array  # unless all features share one penalty and the plain rule for steps
    sums: Array  # if the coefficients are averaged

    @property
    def need_upkeep(self) -> bool:
        """Whether their steps are set at every row."""
        return self.own.size > 0


class SharedPenalty(NamedTuple):
    l1: float
    l2: float
    barrier: float  # infinite to keep coefficients from turning negative, or else 0

    def strengths(self, j: Any) -> tuple[float, float, float]:
        return self.l1, self.l2, self.barrier


class OwnPenalty(NamedTuple):
    own: Array
    barrier: float

    def strengths(self, j: Any) -> tuple[float, float, float]:
        return self.own[j, L1], self.own[j, L2], self.barrier


AnyPenalty: TypeAlias = SharedPenalty | OwnPenalty
Strengths: TypeAlias = tuple[float, float, float]


class Average(NamedTuple):
    sums: Array
    start: float  # on the clock


@inline
def shrink(value: float, above: float, below: float) -> float:
    return value - max(min(value, above), -below)


@generic
def strengths(penalty: AnyPenalty, j: Any) -> Strengths:
    return penalty.strengths(j)


@inline
def coefficient(pull: float, stiffness: float, held_by: Strengths, clock: float) -> float:
    l1, l2, barrier = held_by
    return shrink(pull, clock * l1, clock * l1 + barrier) * (1.0 / (stiffness + clock * l2))


@inline
def settle(live: Array, j: Any, n: int, average: Average, held_by: Strengths, clock: float) -> None:
    """Bring a record's sums up to date by the midpoint rule. This must precede any change to it."""
    sums, at = average.sums, np.int64(j) * (n + 1)
    elapsed = clock - max(sums[j, SETTLED], average.start)
    if elapsed > 0:
        midway = clock - max(elapsed - 1, 0.0) / 2
        for c in range(n):
            w = coefficient(live[at + PULL + c], live[at], held_by, midway)
            sums[j, TOTAL + c] += elapsed * w
    sums[j, SETTLED] = clock


@kernel
def retune(
    live: Array,
    loss: Loss,
    scales: Array,
    level: float,
    old: AnyPenalty,
    new: AnyPenalty,
    clock: float,
) -> None:
    """Set each stiffness to `level * scale`, unless that is 0, and keep the coefficients.

    `live` is flat, and its last record is the intercept's. Without branches, the loop vectorises.
    """
    n, free = width(loss), (0.0, 0.0, 0.0)
    for j in range(len(scales)):
        at, feature = np.uint64(j * (n + 1)), j < len(scales) - 1
        before, (l1, l2, barrier) = (
            (strengths(old, j), strengths(new, j)) if feature else (free, free)
        )
        present = live[at]
        stiffness = level * scales[j] if scales[j] else present
        for c in range(n):
            pull = live[at + np.uint64(PULL + c)]
            w = coefficient(pull, present, before, clock)
            moving = w * (stiffness + clock * l2) + math.copysign(clock * l1, w)
            resting = pull - shrink(pull, clock * l1, clock * l1 + barrier)
            live[at + np.uint64(PULL + c)] = moving if w else resting
        live[at] = stiffness


@kernel
def read(live: Array, penalty: AnyPenalty, clock: float, out: Array) -> None:
    for j in range(len(out)):
        for c in range(out.shape[1]):
            w = coefficient(live[j, PULL + c], live[j, STIFFNESS], strengths(penalty, j), clock)
            out[j, c] = w


@kernel
def settle_some(
    live: Array, chosen: Array, average: Average, penalty: AnyPenalty, clock: float
) -> None:
    """Settle the records for which `chosen` is not 0. The last is the intercept's."""
    last, n = len(chosen) - 1, average.sums.shape[1] - TOTAL
    for j in range(last + 1):
        if chosen[j]:
            held_by = strengths(penalty, j) if j < last else (0.0, 0.0, 0.0)
            settle(live, j, n, average, held_by, clock)
