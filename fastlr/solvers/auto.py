"""`solver="auto"`: chooses a method from cheap properties of the problem."""

from collections.abc import Iterator

from fastlr.model.objective import Point
from fastlr.model.problem import Problem
from fastlr.solvers.cd.outer import cd
from fastlr.solvers.iterate import Iterate, Settings, Solver
from fastlr.solvers.newton_cg import newton_cg
from fastlr.solvers.newton_cholesky import newton_cholesky


def second_order(problem: Problem) -> tuple[str, Solver]:
    """Return the method that is surest to reach the optimum."""
    if not problem.smooth:
        return "cd", cd
    if problem.shape[0] * problem.shape[1] <= 500:
        return "newton-cholesky", newton_cholesky
    return "newton-cg", newton_cg


def auto(start: Point, settings: Settings) -> Iterator[Iterate]:
    name, solver = second_order(start.problem)
    for iterate in solver(start, settings):
        yield iterate._replace(solver=name)
