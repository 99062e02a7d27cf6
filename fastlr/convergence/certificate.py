"""The proof of convergence: the duality gap between a point and a feasible dual point.

For any dual point `theta` that sums to zero over the rows, with `v = X' theta`,

    F(w) - F* <= sum_i [f_i(z_i) + f_i*(theta_i) - theta_i z_i]
               + sum_j [g_j(w_j) + g_j*(-v_j) + v_j w_j]

where f is the loss at the scores z, g is the penalty, and a star marks the conjugate. Every term
is at least zero, so nothing cancels between them. `docs/solvers.md` derives the rounding terms.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from fastlr.objective.penalty import Penalty
from fastlr.runtime.types import EPSILON, Array

type Status = Literal["converged", "max_iter", "stalled", "stopped", "separated", "one_class"]

LEAST_TOL = 1e-13  # The rounding of the gap's own terms is not far below this.
TERM_ROUNDING = 8  # A slope, or a term of the gap, is off by at most this many epsilons.


class Primal(NamedTuple):
    """The point to be judged, with the bounds on its rounding."""

    penalty: Penalty
    table: Array
    value: float
    score_error: float  # the most that rounding in the scores adds to the root of the gap
    value_error: float = 0.0  # any further error in `value`
    exact_fit: float = 0.0  # an excess that counts as none


class Dual(NamedTuple):
    """A dual point, as the gap sees it."""

    gradient: Array  # `X' theta`, with no row for the intercept
    noise: Array  # the most by which it may be off, with one column or one for each score
    row_gap: Callable[[float], float]  # the sum of the rows' terms, at a multiple of `theta`
    imbalance: float = 0.0  # the share by which rows may have to shrink to sum to zero
    correction: float = 0.0  # the length of the last move onto the unpenalised constraints


class Certificate(NamedTuple):
    error: float = math.inf  # at least `(F - F*) / F*`
    lower_bound: float = 0.0  # at most `F*`
    limiting_features: tuple[int, ...] = ()  # those whose rounding stands in the way of `tol`

    def passes(self, tol: float) -> bool:
        return passes(self.error, tol)

    def status(self, tol: float, otherwise: Status = "stalled") -> Status:
        return "converged" if self.passes(tol) else otherwise


def passes(error: float, tol: float) -> bool:
    return error <= max(tol, LEAST_TOL)


def certify(primal: Primal, dual: Dual, tol: float) -> Certificate:
    """Bound the error of `primal`. A poor dual point gives a loose bound, and never a false one."""
    penalty, table, value = primal[:3]
    if not value < math.inf:
        return Certificate()
    rounding = (TERM_ROUNDING + table.shape[1]) * EPSILON
    best = Certificate()
    # Shrinking the dual point brings it within the L1 penalty, and keeps it in the loss's domain.
    for shrink in dict.fromkeys(penalty.dual_shrinks(dual.gradient, dual.noise)):
        shrink *= 1 - rounding
        gap = penalty.fenchel_young(table, dual.gradient, dual.noise, shrink)
        if gap < value:
            gap += dual.row_gap(shrink) + (dual.imbalance + rounding) * value
        root = math.sqrt(abs(gap)) + dual.correction + primal.score_error
        best = min(best, _from_gap(root * root + primal.value_error, primal))
        if best.passes(tol):
            break
    return best


def _from_gap(gap: float, primal: Primal) -> Certificate:
    # The loss is smooth and never negative, so its root moves by no more than the gap's does.
    root = math.sqrt(max(primal.value, 0.0))
    low = max(root - primal.score_error, 0.0) ** 2 - gap
    excess = min(primal.value + primal.value_error, gap)
    return Certificate(relative_error(excess, low, primal.exact_fit), max(0.0, low))


def relative_error(excess: float, lower_bound: float, exact_fit: float) -> float:
    if excess <= exact_fit:
        return 0.0
    return (excess - exact_fit) / lower_bound if lower_bound > 0 and excess < math.inf else math.inf
