"""Lower bounds on the optimum. A fit has converged when its objective is within `tol` of one.

Small steps and a flat objective prove nothing, so the bounds here come from duality: the
loss's slopes at any point are a dual point, and the duality gap is a sum over the coefficients.
Terms of higher order are covered by margins rather than computed.
"""

import numpy as np

from fastlr.linalg.preconditioners import Scaling
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Point
from fastlr.runtime.jit import kernel
from fastlr.runtime.types import Array

EPSILON = float(np.finfo(np.float64).eps)
# The curvature, over its diagonal, that an unpenalised coefficient may be taken to have after an
# exact solve. It is far below EPSILON, since that diagonal is not about the column's mean.
LEAST_BALANCED = 1e-20
# A Newton step gives a feasible dual point if it moves no row's log-odds by 1 or more.
MAX_REACH = 0.5


def gap(
    penalty: Penalty, table: Array, gradient: Array, value: float, least: Array | None = None
) -> float:
    """Return the duality gap at `table`, where the loss has this gradient.

    Each coefficient is accounted for by whichever penalty says more. Under L2 it costs
    `slope^2 / (2 l2)`. Under L1 the dual point is shrunk until the worst one is feasible.
    An unpenalised coefficient has no finite gap, unless the `least` curvature that each one may
    be taken to have is given. So leave out the intercept's row, or give that.
    """
    return _gap(*penalty, np.empty(0) if least is None else least, table, gradient, abs(value))


def guess_error(point: Point, scaling: Scaling, recent_gain: float) -> float:
    """Return about what the stop test would find, at no cost. Free features have no gap."""
    problem, left = point.problem, recent_gain
    if not problem.has_free_features:
        gradient = scaling.centre(point.loss_gradient)
        left = gap(problem.penalty, point.table[:-1], gradient, point.value)
    return left / max(point.value, 1e-300)


def least_curvatures(point: Point) -> Array:
    """Return the curvature that each centred coefficient may be taken to have, penalty aside.

    It is the rounding error of the Hessian's diagonal: nothing smaller can be told from none.
    """
    spreads = point.moments[1]
    return np.append(EPSILON * spreads[:-1], spreads[-1] / 2)


def floor_from_model(point: Point, decrease: float, slack: float, reach: float) -> float:
    """Return a lower bound from a step that gains `decrease` on the Newton model at `point`.

    The model's own minimum is at most `slack` lower still. The step changes no row's log-odds by
    more than `reach`, which bounds the error of the model.
    """
    if not reach <= MAX_REACH:
        return 0.0
    floor = point.value - decrease * (1.01 + 2 * reach) - slack
    return floor if floor > 0 else 0.0


def floor_from_gradient(point: Point) -> float:
    """Return a lower bound from the gradient, after a Newton step on the intercept alone."""
    problem, gradient = point.problem, point.loss_gradient
    decrease = reach = rise = 0.0
    if gradient[-1].any():
        hessian = point.intercept_hessian()
        if len(hessian) == 1:
            step = -gradient[-1] / hessian[0]
        else:  # singular: softmax ignores a shift of all intercepts
            step = -np.linalg.lstsq(hessian, gradient[-1], rcond=1e-13)[0]
        decrease = -float(step @ gradient[-1]) / 2
        rise = float(np.sum(step * point.tilt))
        reach = 0.0 if problem.quadratic else 2 * float(np.abs(step).max())
        gradient = gradient + point.intercept_product(step)
    slack = gap(problem.penalty, point.table[:-1], gradient, point.value)
    return floor_from_model(point, decrease, slack - rise, reach)


def relative_error(point: Point, floor: float) -> float:
    """Return the most that `(F - F*) / F*` can be, when `F* >= floor`."""
    return error_above(point.value, floor, point.problem.rounding)


def error_above(value: float, floor: float, rounding: float) -> float:
    excess = value - floor - rounding
    if excess <= 0:
        return 0.0
    return excess / floor if floor > 0 and excess < np.inf else np.inf


@kernel
def _gap(
    l1: Array,
    l1_negative: Array,
    l2: Array,
    least: Array,
    table: Array,
    gradient: Array,
    value: float,
) -> float:
    lasso, in_use = 0.0, 0
    for j in range(len(table)):
        if l1[j]:
            for c in range(table.shape[1]):
                lasso += l1[j] * abs(table[j, c])
                in_use += table[j, c] != 0
    typical = lasso / in_use if in_use else 0.0

    total = worst = 0.0
    for j in range(len(table)):
        curvature = max(l2[j], least[j]) if len(least) else l2[j]
        for c in range(table.shape[1]):
            w = table[j, c]
            g = gradient[j, c] + l2[j] * w
            violation = max(-g - l1[j], g - l1_negative[j], 0.0)
            slope = g + np.copysign(l1[j], w) if w else violation
            if slope == 0:
                continue
            by_curvature = slope * slope / (2 * curvature) if curvature else np.inf
            excess = violation / l1[j] if violation else 0.0
            own = slope * w
            if excess == np.inf or by_curvature <= abs(own) + excess * (typical + excess * value):
                total += by_curvature
            else:
                total += own
                worst = max(worst, excess)
    # To first order the shrinking costs `worst * lasso`; the rest covers the loss's curvature.
    return total + worst * (1.5 * lasso + min(np.sqrt(worst), 1.0) * value)
