"""Sets the step size, the centre and the penalty of each feature in a batch, from its moments."""

import math
from typing import NamedTuple

from fastlr.jit import Array, inline, kernel
from fastlr.solvers.sgd.census import MEAN, SHARE, VARIANCE
from fastlr.solvers.sgd.rules import Rule, feature_level, level_at
from fastlr.solvers.sgd.state import (
    BARRIER,
    BASE,
    CLOCK,
    ENERGY,
    GRADIENTS,
    L1,
    L2,
    PLACE,
    PULL,
    SCALE,
    STIFFNESS,
    TOTAL,
    Records,
    coefficient,
    settle,
)
from fastlr.solvers.sgd.steps import Row

NEGLIGIBLE = 1e-250  # a mean square that is close to underflow


class Tuning(NamedTuple):
    l1: Array  # for each feature of the batch, or one for all
    l2: Array
    standardize: bool
    scale_aware: bool
    centre: bool


@inline
def _scale(rule: Rule, share: float, mean: float, variance: float) -> float:
    """Return what a feature's inverse step is proportional to."""
    square = (variance + mean * mean) / share  # of its non-zero values
    square = square if square > NEGLIGIBLE else 1.0
    return math.sqrt(square) if rule.by_feature else square * math.sqrt(share)


@kernel
def tune(
    records: Records,
    totals: Array,
    held: Array,
    moments: Array,
    rule: Rule,
    tuning: Tuning,
    row: Row,
) -> None:
    """Give records new constants but the same coefficients. List the centred ones in `row`."""
    live, stats, sums, clock = records.live, records.stats, records.sums, totals[CLOCK]
    level, ridge = level_at(rule, clock, totals[ENERGY], rule.batch_size, 1.0)
    n_centred = 0
    for at in range(len(held)):
        r, share, mean, variance = held[at], 1.0, 0.0, 1.0
        l1 = l2 = 0.0
        if r:
            share, mean, variance = moments[at, SHARE], moments[at, MEAN], moments[at, VARIANCE]
            l1, l2 = tuning.l1[min(at, len(tuning.l1)) - 1], tuning.l2[min(at, len(tuning.l2)) - 1]
        if tuning.standardize and (variance or not row.values[0]):  # a constant stays penalised
            l1, l2 = l1 * math.sqrt(variance), l2 * variance
        live[r, PLACE] = 0.0
        if tuning.centre and mean * mean > variance and n_centred + 1 < len(row.shifts):
            n_centred += 1
            live[r, PLACE], row.numbers[n_centred], row.shifts[n_centred] = n_centred, r, mean
            share, mean = 1.0, 0.0
        scale = live[r, SCALE] = _scale(rule, share, mean, variance) if tuning.scale_aware else 1.0
        if rule.by_feature:
            stats[r, BASE] = rule.smoothing * scale
            if tuning.scale_aware and stats[r, GRADIENTS] == 0:  # as after a warm start
                stats[r, GRADIENTS] = totals[ENERGY] * share * scale * scale
        new = level * (feature_level(live, stats, r) if rule.by_feature else scale) + ridge * l2
        if sums.shape[1]:
            settle(live, sums, totals, r, clock)
        for c in range(live.shape[1] - PULL):
            w = coefficient(live, r, c, clock, totals[BARRIER])
            if w:
                live[r, PULL + c] = w * (new + clock * l2) + math.copysign(clock * l1, w)
            elif live[r, L1] > l1:
                live[r, PULL + c] *= l1 / live[r, L1]
        live[r, STIFFNESS], live[r, L1], live[r, L2] = new, l1, l2


@kernel
def shift_intercept(records: Records, totals: Array, row: Row, sign: float) -> None:
    """Change the intercept to that of the centred features, or with a `sign` of -1, back."""
    live, sums, clock = records.live, records.sums, totals[CLOCK]
    for place in range(len(row.shifts)):
        r, shift = row.numbers[place], sign * row.shifts[place]
        if sums.shape[1]:
            settle(live, sums, totals, r, clock)
        for c in range(live.shape[1] - PULL):
            w = coefficient(live, r, c, clock, totals[BARRIER])
            live[0, PULL + c] += shift * w * live[0, STIFFNESS]
            if sums.shape[1]:
                sums[0, TOTAL + c] += shift * sums[r, TOTAL + c]
