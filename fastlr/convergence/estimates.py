"""Cheap estimates of the duality gap. Solvers steer by them, but they prove nothing."""

import math

import numpy as np

from fastlr.convergence.projection import backward_errors, can_factor
from fastlr.objective.penalty import Penalty
from fastlr.objective.point import Moments, Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import EPSILON, TINY, Array

AIM = 0.1  # A solver aims at this share of the backward error that the certificate accepts.
INTERCEPT_SHARE = 0.25  # The certificate solves for the intercept, so it counts with its curvature.


def estimate_gap(
    penalty: Penalty, table: Array, gradient: Array, value: float, least: Array | None = None
) -> float:
    """Return the gap if `gradient` were exact and the intercept optimal.

    Coefficients with no penalty have no finite gap. They are left out if they are beyond the
    rows of `gradient`, and else they are taken to have the `least` curvature.
    """
    if least is not None:
        # This L2 part is centred on the table, so that it has no slope there.
        extra = np.where(penalty.l1 > 0, 0.0, np.maximum(least - penalty.l2, 0))
        gradient = gradient - extra[:, None] * table
        penalty = penalty._replace(l2=penalty.l2 + extra)
    noise = np.zeros((len(gradient), 1))
    return min(
        penalty.fenchel_young(table, gradient, noise, shrink) + (1 - shrink) ** 2 * abs(value)
        for shrink in set(penalty.dual_shrinks(gradient, noise))
    )


def mean_gap(penalty: Penalty, table: Array, gradient: Array) -> float:
    """Return the gap of a pure L1 penalty, if each column's error were mended on its own."""
    l1, _, lower, upper = (part[:, None] for part in penalty)
    errors = np.abs(table * gradient + l1 * np.abs(table))
    return float(errors.sum(where=(table > lower) & (table < upper) & (l1 > 0)))


def curvature_shares(problem: Problem, tol: float) -> Array:
    """Return the share of its diagonal that stands in for each unpenalised coefficient's L2 part.

    Where the certificate will not factor them, a gap of `tol` must mean that their gradient is
    within the backward error that it accepts.
    """
    shares = np.zeros(problem.shape[0])
    if problem.has_unpenalised:
        unpenalised = problem.penalty.unpenalised()[:-1]
        accepted = backward_errors(problem)
        strict = np.minimum((AIM * accepted) ** 2 / max(tol, EPSILON), math.sqrt(EPSILON))
        shares[:-1] = unpenalised * (EPSILON if can_factor(problem, unpenalised) else strict)
    shares[-1] = INTERCEPT_SHARE
    return shares


def estimate_error(point: Point, moments: Moments, recent_gain: float) -> float:
    """Return about what the certificate would find, at no cost."""
    problem, gap = point.problem, recent_gain
    if not problem.has_unpenalised:
        gradient = moments.centre(point.loss_gradient)[:-1]
        gap = estimate_gap(problem.penalty, point.table, gradient, point.value)
    return gap / max(point.value, TINY)
