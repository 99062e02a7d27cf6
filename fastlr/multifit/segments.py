"""Shares one path among threads.

Predictor-corrector steps are sequential and quick. Much of a solver's work is sequential too, so
once those steps no longer pay, each thread takes a segment of the rest: every n-th strength.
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

MIN_SEGMENT = 6  # strengths for each thread
MIN_RATIO = 0.7  # of one strength to the last in a segment; longer steps cost more than they gain


def follow_in_segments(
    problem: Problem,
    strengths: Array,
    options: Options,
    report: Callable[[int, Solution], None],
) -> None:
    """Call `report` with each place in `strengths` and its solution, from any thread."""
    falling = np.argsort(-strengths, kind="stable")
    trail: list[tuple[float, Solution]] = []
    n_threads = 1 if uses_normal_equations(problem, options, len(strengths)) else problem.pool.size
    can_predict = may_predict(options) and predictor_corrector.suits(problem)
    for done, (k, solution) in enumerate(follow(problem, strengths, options), 1):
        report(k, solution)
        trail = [*trail[-1:], (float(strengths[k]), solution)]
        n_segments = min(n_threads, (len(strengths) - done) // MIN_SEGMENT)
        if n_segments > 1 and solution.status == "converged" and strengths[k]:
            ratio = strengths[falling[done]] / strengths[k]
            n_segments = sum(ratio**n >= MIN_RATIO for n in range(1, n_segments + 1))
            predicts = can_predict and predictor_corrector.pays(problem, solution, ratio)
            if n_segments > 1 and not predicts:
                break
    else:
        return

    def job(segment: int, pool: Pool) -> None:
        data = replace(problem.data, shards=problem.samples.split(pool), pool=pool)
        own = replace(problem, data=data)
        places = falling[done + segment :: n_segments]
        for k, solution in follow(own, strengths[places], options, trail):
            report(int(places[k]), solution)

    run_jobs(job, n_segments, n_threads)
