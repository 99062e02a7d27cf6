"""Shares one path among threads.

Tracking is sequential and quick. Much of a solver's work is sequential too, so beyond the reach of
tracking the threads take turns at the strengths.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlr.multifit import predictor_corrector
from fastlr.multifit.continuation import follow, may_predict, uses_normal_equations
from fastlr.multifit.jobs import run_jobs
from fastlr.multifit.solution import Solution
from fastlr.objective.problem import Problem
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import Array
from fastlr.validation.options import Options

MIN_LANE = 6  # strengths for each thread
MIN_RATIO = 0.7  # of one strength to the last in a lane; longer steps cost more than they gain


def follow_in_lanes(
    problem: Problem,
    strengths: Array,
    options: Options,
    report: Callable[[int, Solution], None],
) -> None:
    """Call `report` with each place in `strengths` and its solution, from any thread."""
    falling = np.argsort(-strengths, kind="stable")
    trail: list[tuple[float, Solution]] = []
    n_threads = 1 if uses_normal_equations(problem, options, len(strengths)) else problem.pool.size
    for done, (k, solution) in enumerate(follow(problem, strengths, options), 1):
        report(k, solution)
        trail = [*trail[-1:], (float(strengths[k]), solution)]
        n_lanes = min(n_threads, (len(strengths) - done) // MIN_LANE)
        if n_lanes > 1 and solution.status == "converged" and strengths[k]:
            ratio = strengths[falling[done]] / strengths[k]
            n_lanes = sum(ratio**n >= MIN_RATIO for n in range(1, n_lanes + 1))
            tracked = may_predict(options) and predictor_corrector.pays(problem, solution, ratio)
            if n_lanes > 1 and not tracked:
                break
    else:
        return

    def job(lane: int, pool: Pool) -> None:
        data = replace(problem.data, shards=problem.samples.split(pool), pool=pool)
        own = replace(problem, data=data)
        places = falling[done + lane :: n_lanes]
        for k, solution in follow(own, strengths[places], options, trail):
            report(int(places[k]), solution)

    run_jobs(job, n_lanes, n_threads)
