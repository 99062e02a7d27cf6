"""Shares one path among threads.

Tracking is sequential and quick. Much of a solver's work is sequential too, so beyond the reach of
tracking the threads take turns at the strengths.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlr.multifit import predictor_corrector as tracking
from fastlr.multifit.continuation import Procedure, follow
from fastlr.multifit.jobs import side_by_side
from fastlr.multifit.solution import Solution, Visit
from fastlr.objective.problem import Problem
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array

MIN_LANE = 6  # strengths for each thread
MIN_RATIO = 0.7  # of one strength to the last in a lane; longer steps cost more than they gain


def follow_in_lanes(
    problem: Problem,
    strengths: Array,
    procedure: Procedure,
    report: Callable[[int, Solution], None],
) -> None:
    """Call `report` with each place in `strengths` and its solution, from any thread."""
    falling = np.argsort(-strengths, kind="stable")
    trail: list[tuple[float, Solution]] = []
    n_threads = 1 if procedure.uses_covariances(problem, len(strengths)) else problem.pool.size
    for done, (k, solution) in enumerate(follow(problem, strengths, procedure), 1):
        report(k, solution)
        trail = [*trail[-1:], (float(strengths[k]), solution)]
        n_lanes = min(n_threads, (len(strengths) - done) // MIN_LANE)
        if n_lanes > 1 and solution.status == "converged" and strengths[k]:
            ratio = strengths[falling[done]] / strengths[k]
            n_lanes = sum(ratio**n >= MIN_RATIO for n in range(1, n_lanes + 1))
            tracked = procedure.solver == "auto" and tracking.pays(problem, solution, ratio)
            if n_lanes > 1 and not tracked:
                break
    else:
        return

    def job(lane: int, pool: Pool) -> None:
        own = replace(problem, shards=problem.samples.split(pool), pool=pool)
        places = falling[done + lane :: n_lanes]
        for k, solution in follow(
            own, strengths[places], procedure, [Visit(own, *at) for at in trail]
        ):
            report(int(places[k]), solution)

    side_by_side(job, n_lanes, problem.samples.X, n_threads)
