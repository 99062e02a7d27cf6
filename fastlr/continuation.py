"""Follows the optimum as the penalty weakens.

A `problem` here has the penalty of strength 1, and so stands for all multiples of that penalty.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlr.gate.values import LARGEST
from fastlr.jit import Array
from fastlr.model.objective import Point
from fastlr.model.penalty import Penalty
from fastlr.model.problem import Problem
from fastlr.solvers.driver import Outcome
from fastlr.solvers.iterate import Settings
from fastlr.solvers.registry import run

MARGIN = 1 + 1e-10  # so that rounding lets no coefficient in at the first strength
FIRST_FREEDOM = 0.1  # the most degrees of freedom at the first strength of an L2 grid


class Method(NamedTuple):
    """How each point is solved."""

    solver: str
    settings: Settings
    max_iter: int | None


def default_grid(problem: Problem, count: int, eps: float) -> Array:
    """Return falling strengths, from one at which the penalised coefficients barely matter."""
    l1, l1_negative, l2 = problem.penalty
    base = _unpenalised_fit(problem)
    if l1.any():
        gradient, kinked = base.loss_gradient[l1 > 0], l1 > 0
        pulls = np.maximum(-gradient / l1[kinked, None], gradient / l1_negative[kinked, None])
        first = MARGIN * pulls.max()
    else:
        freedom = problem.shape[1] * np.sum(base.moments[1][l2 > 0] / l2[l2 > 0])
        first, eps = freedom / FIRST_FREEDOM, eps**2
    # If no coefficient ever enters, one grid is as good as another.
    return (first if first > 0 else 1.0) * np.geomspace(1, eps, count)


def _unpenalised_fit(problem: Problem) -> Point:
    """Return the optimum under an endless penalty, to rounding level."""
    l1, l1_negative, l2 = problem.penalty
    if not (problem.has_free_features or len(problem.samples.offset)):
        return Point(problem, problem.null_model())
    wall = np.where(l1 + l2 > 0, LARGEST, 0.0)
    walled = replace(problem, penalty=Penalty(wall, np.maximum(wall, l1_negative), 0 * l2))
    start = Point(walled, problem.null_model())
    return run("auto", start, Settings(tol=1e-13), None, None).point


def follow(problem: Problem, strengths: Array, method: Method) -> Iterator[tuple[int, Outcome]]:
    """Yield each place in `strengths` with its solution, from the strongest to the weakest."""
    trail: list[tuple[float, Point]] = []
    for k in np.argsort(-strengths, kind="stable").tolist():
        strength = float(strengths[k])
        scaled = replace(problem, penalty=_scaled(problem.penalty, strength))
        start = _start(scaled, strength, trail)
        outcome = run(method.solver, start, method.settings, method.max_iter, None)
        yield k, outcome
        sound = outcome.status != "separated" and np.isfinite(outcome.point.value)
        trail = [*trail[-2:], (strength, outcome.point)] if sound else []


def _scaled(penalty: Penalty, strength: float) -> Penalty:
    l1 = strength * penalty.l1
    if penalty.l1_negative is penalty.l1:
        return Penalty(l1, l1, strength * penalty.l2)
    return Penalty(l1, np.where(np.isinf(penalty.l1_negative), np.inf, l1), strength * penalty.l2)


def _start(problem: Problem, strength: float, trail: list[tuple[float, Point]]) -> Point:
    """Return the last solution, or a better guess from the way in which it was moving."""
    if not trail:
        return Point(problem, problem.null_model())
    last_strength, last = trail[-1]
    # The loss does not depend on the penalty, so what is known of it carries over.
    start = Point(problem, last.table, last.scored)
    vars(start).update({k: v for k, v in vars(last).items() if k in ("loss_gradient", "moments")})
    if len(trail) < 2 or not trail[-2][0] > last_strength > strength > 0:
        return start
    earlier_strength, earlier = trail[-2]
    step = np.log(last_strength / strength) / np.log(earlier_strength / last_strength)
    table = last.table + step * (last.table - earlier.table)
    table[(table * last.table <= 0) & (problem.penalty.l1_negative > 0)[:, None]] = 0
    guess = Point(problem, table)
    return guess if guess.value < start.value else start
