"""The solvers by name, with what each one needs of a problem."""

from typing import NamedTuple

import numpy as np

from fastlr.convergence.driver import Observer, Outcome, StopTest, drive
from fastlr.convergence.iterate import Settings, Solver
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import memory
from fastlr.solvers.admm import admm
from fastlr.solvers.auto import auto, cd_at_any_size, second_order
from fastlr.solvers.dual_cd import dual_cd
from fastlr.solvers.gd import gd
from fastlr.solvers.newton_cg import newton_cg
from fastlr.solvers.newton_cholesky import newton_cholesky
from fastlr.solvers.quasi_newton import bfgs, cg, lbfgs
from fastlr.solvers.saga import sag, saga
from fastlr.solvers.sgd import sgd


class Method(NamedTuple):
    solver: Solver
    max_iter: int  # the default
    takes_l1: bool = True
    needs_l2: bool = False
    square_matrices: int = 0  # how many it holds, each with a row per coefficient
    walks_rows: bool = False  # needs all rows in one process
    certifies: bool = False  # proves its own lower bounds, so it needs no referee

    def obstacle(self, problem: Problem) -> str | None:
        """Return the reason why this method cannot solve the problem, if there is one."""
        n_floats = self.square_matrices * float(np.prod(problem.shape, dtype=float)) ** 2
        if not self.takes_l1 and not problem.smooth:
            return "cannot take an L1 penalty or positive=True"
        if self.needs_l2 and not problem.strongly_convex:
            return "needs an L2 penalty on every feature"
        if self.walks_rows and problem.on_cluster:
            return "cannot be distributed"
        if not memory.fits(n_floats):
            return f"needs {8 * n_floats / 2**30:,.1f} GiB of memory for its square matrices"
        return None


METHODS = {
    "auto": Method(auto, 2000, certifies=True),
    "cd": Method(cd_at_any_size, 500, certifies=True),
    "saga": Method(saga, 2000, walks_rows=True),
    "sag": Method(sag, 2000, takes_l1=False, walks_rows=True),
    "dual-cd": Method(dual_cd, 2000, takes_l1=False, needs_l2=True, walks_rows=True),
    "admm": Method(admm, 1000),
    "gd": Method(gd, 10_000),
    "cg": Method(cg, 5000, takes_l1=False),
    "lbfgs": Method(lbfgs, 5000, takes_l1=False),
    "bfgs": Method(bfgs, 5000, takes_l1=False, square_matrices=1),
    "sgd": Method(sgd, 100, walks_rows=True),
    "newton-cholesky": Method(
        newton_cholesky, 200, takes_l1=False, square_matrices=4, certifies=True
    ),
    "newton-cg": Method(newton_cg, 200, takes_l1=False, certifies=True),
}


def run(
    name: str, start: Point, settings: Settings, max_iter: int | None, observe: Observer | None
) -> Outcome:
    """Solve the problem of `start` with the named method."""
    problem, method = start.problem, METHODS[name]
    if obstacle := method.obstacle(problem):
        able = ", ".join(repr(key) for key, other in METHODS.items() if not other.obstacle(problem))
        raise ValueError(f"Solver {name!r} {obstacle}. For this problem use one of {able}.")
    if (
        problem.intercept
        and not problem.quadratic
        and np.count_nonzero(problem.outcome_weights) < 2
    ):
        return Outcome(Point(problem, problem.null_model()), "one_class", np.inf, [], name)
    test = StopTest(
        settings._replace(frugal=method.walks_rows), None if method.certifies else second_order
    )
    iterates = method.solver(start, settings)
    outcome = drive(
        iterates, start, test, method.max_iter if max_iter is None else max_iter, observe
    )
    return outcome._replace(solver=outcome.solver or name)
