"""Sets the step size, the centre and the penalty of each feature in a batch, from its moments."""

import math
from typing import Any

from fastlr.jit import Array, inline, kernel
from fastlr.solvers.sgd.rules import Rule, feature_level, level_at
from fastlr.solvers.sgd.state import (
    BARRIER,
    BASE,
    CLOCK,
    ENERGY,
    L1,
    L2,
    MASS,
    PIVOT,
    PLACE,
    PULL,
    SCALE,
    SQUARES,
    STIFFNESS,
    SUM,
    TOTAL,
    Records,
    coefficient,
    settle,
)
from fastlr.solvers.sgd.steps import Row

# The rows of a survey: the share of X's rows that hold a feature, and its moments over all rows.
SHARE, MEAN, VARIANCE = range(3)


@inline
def moments(stats: Array, r: Any) -> tuple[float, float, float]:
    share, per_mass = stats[r, MASS] / stats[0, MASS], 1 / stats[r, MASS]
    mean = stats[r, SUM] * per_mass
    variance = max(stats[r, SQUARES] * per_mass - mean * mean, 0.0)
    mean += stats[r, PIVOT]
    return share, share * mean, share * (variance + (1 - share) * mean * mean)


@kernel
def survey(stats: Array, held: Array, out: Array) -> None:
    for at in range(len(held)):
        out[SHARE, at], out[MEAN, at], out[VARIANCE, at] = moments(stats, held[at])


@kernel
def tune(
    records: Records,
    totals: Array,
    held: Array,
    rule: Rule,
    scales: Array,
    l1: Array,
    l2: Array,
) -> None:
    """Give records new constants, and leave their coefficients as they are."""
    live, stats, sums, clock = records.live, records.stats, records.sums, totals[CLOCK]
    level, ridge = level_at(rule, clock, totals[ENERGY], rule.batch_size, 1.0)
    for at in range(len(held)):
        r = held[at]
        if sums.shape[1]:
            settle(live, sums, totals, r, clock)
        live[r, SCALE], live[r, PLACE] = scales[at], 0.0
        if rule.by_feature:
            stats[r, BASE] = rule.smoothing * scales[at]
        new = level * (feature_level(live, stats, r) if rule.by_feature else scales[at])
        new += ridge * l2[at]
        for c in range(live.shape[1] - PULL):
            w = coefficient(live, r, c, clock, totals[BARRIER])
            threshold = clock * l1[at]
            if w:
                live[r, PULL + c] = w * (new + clock * l2[at]) + math.copysign(threshold, w)
            elif live[r, L1] > l1[at]:
                live[r, PULL + c] *= l1[at] / live[r, L1]
        live[r, STIFFNESS], live[r, L1], live[r, L2] = new, l1[at], l2[at]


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
