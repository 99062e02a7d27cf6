"""Follows the optimum as the penalty weakens.

A `problem` here has the penalty of strength 1, and so stands for all multiples of that penalty.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from fastlr.convergence.driver import Outcome
from fastlr.convergence.dual_points import certify_point
from fastlr.convergence.iterate import Settings
from fastlr.multifit import predictor_corrector
from fastlr.multifit.batch import LEAST_GROUP, can_share, solve_together
from fastlr.multifit.screening import StrongRule
from fastlr.multifit.solution import Solution
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime.types import Array
from fastlr.solvers import least_squares
from fastlr.solvers.dual_cd.epochs import has_short_rows
from fastlr.solvers.registry import run
from fastlr.validation.options import Options

type Trail = Sequence[tuple[float, Solution]]  # the last strengths of a path, and solutions
# The work at one strength. It yields each start that needs a solver, and is sent the outcome.
type Step = Generator[Point, Outcome, Solution]

MARGIN = 1 + 1e-10  # so that rounding lets no coefficient in at the first strength
NARROW = 1e-4  # A kink that is smoothed over this width has nearly its own slopes.
FIRST_FREEDOM = 0.1  # the most degrees of freedom at the first strength of an L2 grid
SHARING_ROUTES = "dual-cd", "lbfgs", "newton-cg"


def uses_normal_equations(problem: Problem, options: Options, n_fits: int) -> bool:
    if options.solver.endswith("/normal-equations"):
        return least_squares.suits_normal_equations(problem)
    may_choose = options.solver == "auto" and options.max_iter != 0
    return may_choose and least_squares.normal_equations_pay(problem, n_fits)


def may_predict(options: Options) -> bool:
    return options.solver in ("auto", predictor_corrector.ROUTE)


def default_grid(problem: Problem, count: int, eps: float) -> Array:
    """Return falling strengths, from one at which the penalised coefficients barely matter."""
    l1, l2 = problem.penalty[:2]
    # At a kink the slopes are not unique. Those of the smoothed loss are a choice that balances.
    smoothed = problem.loss.smoothed(NARROW if problem.has_l1 else 1.0)
    base = _unpenalised_fit(replace(problem, loss=smoothed))
    if problem.has_l1:
        first = MARGIN * problem.penalty.critical_strengths(base.loss_gradient)[l1 > 0].max()
    else:
        freedom = problem.shape[1] * np.sum(base.moments.spreads[l2 > 0] / l2[l2 > 0])
        first, eps = freedom / FIRST_FREEDOM, eps**2
    # If no coefficient ever enters, one grid is as good as another.
    return (first if first > 0 else 1.0) * np.geomspace(1, eps, count)


def column_curvatures(problem: Problem) -> Array:
    """Return the diagonal of the loss's Hessian at the null model, with the columns centred."""
    return Point(problem, problem.null_model()).moments.spreads


def _unpenalised_fit(problem: Problem) -> Point:
    """Return the optimum under an endless penalty, to rounding level."""
    penalty, null = problem.penalty, problem.null_model()
    is_guess = len(problem.samples.offset) or null[:-1].any() or problem.loss.margin
    if not (problem.has_unpenalised or is_guess):
        return Point(problem, null)
    lower, upper = (np.where(penalty.unpenalised(), bound, null[:, 0]) for bound in penalty[2:])
    fixed = problem.with_penalty(penalty._replace(lower=lower, upper=upper))
    return run("auto", Point(fixed, null), Settings(tol=0.0), None, None).point


def follow(
    problem: Problem, strengths: Array, options: Options, trail: Trail = ()
) -> Iterator[tuple[int, Solution]]:
    """Yield each place in `strengths` with its solution, from the strongest to the weakest.

    `trail` is the end of a path that this one continues.
    """
    walk = Walk(problem, options, len(strengths), trail)
    falling = np.argsort(-strengths, kind="stable")
    for k, _, solution in follow_together([walk], [strengths[falling].tolist()]):
        yield int(falling[k]), solution


def follow_together(
    walks: Sequence[Walk], strengths: Sequence[Sequence[float]]
) -> Iterator[tuple[int, int, Solution]]:
    """Take each walk through its falling strengths. Yield a place, a walk's number and a solution.

    Walks that are too few to share their passes take two strengths at a time, if that is enough.
    """
    done = 0
    while left := len(strengths[0]) - done:
        pairs = len(walks) < LEAST_GROUP <= 2 * len(walks) and left > 1
        count = 2 if pairs and all(walk.shares_passes() for walk in walks) else 1
        fits = list(product(range(done, done + count), range(len(walks))))
        steps = [walks[w].step(strengths[w][k]) for k, w in fits]
        for fit, solution in zip(fits, _advance(steps, walks[0].options), strict=True):
            yield *fit, solution
        done += count


def _advance(steps: Sequence[Step], options: Options) -> list[Solution]:
    """Take these steps, and solve together what they need solved."""
    solutions: dict[int, Solution] = {}
    outcomes: dict[int, Any] = dict.fromkeys(range(len(steps)))
    while outcomes:
        starts = {}
        for k, outcome in outcomes.items():
            try:
                starts[k] = steps[k].send(outcome)
            except StopIteration as end:
                solutions[k] = end.value
        outcomes = dict(zip(starts, solve_together(list(starts.values()), options), strict=True))
    return [solutions[k] for k in range(len(steps))]


class Walk:
    """One path of about `n_fits` falling strengths, which goes on from `trail`."""

    def __init__(self, problem: Problem, options: Options, n_fits: int, trail: Trail = ()) -> None:
        self.problem, self.trail, self.options = problem, trail, options
        self._rule = StrongRule(problem, always=options.solver == "cd/screening")
        self._stepper = predictor_corrector.PredictorCorrector(
            problem, options.tol, options.max_iter
        )
        self._point: Point | None = None  # the last one, if a solver found it
        self._equations = None
        if uses_normal_equations(problem, options, n_fits):
            self._equations = least_squares.NormalEquations(problem, options.tol)

    def shares_passes(self) -> bool:
        """Whether two strengths are best solved at once, from the same trail.

        Under L1 a solver needs the nearest start. A factorisation has no passes to share, and on
        short rows the time goes on each row's own equation.
        """
        problem = self.problem
        iterates = not self.trail or self.trail[-1][1].route[-1] in SHARING_ROUTES
        suits = problem.smooth and can_share(problem) and not has_short_rows(problem.samples.X)
        return suits and iterates and not self._equations

    def step(self, strength: float) -> Step:
        """Predict and correct wherever that pays, and leave the other points to the solver."""
        if self._equations is not None:
            return self._from_normal_equations(self._equations, strength)
        trail, solution = self.trail, None
        if trail and may_predict(self.options):
            solution = self._stepper.advance(trail[-1][1], trail[-1][0], strength)
        if solution is None:
            outcome = yield from self._solve_at(strength)
            solution, self._point = Solution.from_outcome(outcome), outcome.point
        else:
            self._point = None
        sound = solution.status != "separated" and math.isfinite(solution.value)
        self.trail = [*trail[-1:], (strength, solution)] if sound else []
        return solution

    def _from_normal_equations(
        self, equations: least_squares.NormalEquations, strength: float
    ) -> Solution:
        problem, tol = self.problem, self.options.tol
        # This goes through the pool, which is where a fold hears that it should stop.
        [(table, value, found)] = problem.pool.map(
            equations.solve, [problem.penalty.times(strength)]
        )
        if strength and found.passes(tol):
            rows, route = np.flatnonzero(table), least_squares.normal_equations_route(problem)
            status = found.status(tol)
            return Solution(rows, table[rows], value, status, found, [found.error], (route,))
        start = table if math.isfinite(value) and strength else problem.null_model()
        finish = replace(self.options, solver="auto")
        return Solution.from_outcome(finish.run(Point(problem.times(strength), start)))

    def _solve_at(self, strength: float) -> Generator[Point, Outcome, Outcome]:
        whole, trail, tol = self.problem.times(strength), self.trail, self.options.tol
        if not trail:
            return (yield Point(whole, self.problem.null_model()))
        last = self._point or trail[-1][1].point(whole)
        trend = _trend(trail, strength, last)
        reduced = self._rule.reduce(last, trail[-1][0], strength)
        if reduced is None:
            return (yield _start(whole, last, trend))
        trend = None if trend is None else trend[reduced.rows]
        outcome = yield _start(reduced.problem.times(strength), reduced.restrict(last), trend)
        if outcome.status != "converged":
            return (yield last.under(whole))
        point = reduced.extend(outcome.point, whole)
        found = certify_point(point, tol, duals=outcome.duals)
        if not found.passes(tol):
            return (yield point)
        history, route = [*outcome.history[:-1], found.error], ("cd/screening", *outcome.route)
        return Outcome(point, found.status(tol), found, history, route)


def _trend(trail: Trail, strength: float, last: Point) -> Array | None:
    """Return how far the coefficients will move by `strength`, if they go on as they were."""
    (earlier, before), latest, problem = trail[0], trail[-1][0], last.problem
    if not earlier > latest > strength > 0:
        return None
    steps = math.log(latest / strength) / math.log(earlier / latest)
    if problem.loss.constant_hessian and not problem.penalty.l2.any():
        steps = (latest - strength) / (earlier - latest)  # A lasso's path is piecewise linear.
    return steps * (last.table - before.point(problem).table)


def _start(problem: Problem, last: Point, trend: Array | None) -> Point:
    """Return the last solution as a point of `problem`, or its extrapolation if that is better."""
    start = last.under(problem)
    if trend is None:
        return start
    table = last.table + trend
    table[(table * last.table <= 0) & (problem.penalty.l1 > 0)[:, None]] = 0
    guess = Point(problem, problem.penalty.clip(table))
    return guess if guess.value < start.value else start
