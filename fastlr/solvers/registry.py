"""The solvers and their routes by name, with what each one needs of a problem."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlr.convergence.certificate import Certificate
from fastlr.convergence.driver import Observer, Outcome, StopTest, drive
from fastlr.convergence.iterate import Settings, Solver
from fastlr.linalg.schur import suits_schur
from fastlr.linalg.sparse_cholesky import suits_sparse_cholesky
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.runtime import costs, memory
from fastlr.solvers.admm import admm
from fastlr.solvers.augmented_lagrangian import augmented_lagrangian, hinge_auto
from fastlr.solvers.auto import auto, cd_at_any_size, chain, second_order
from fastlr.solvers.cd.newton import SUBPROBLEMS, cd
from fastlr.solvers.dual_cd.solver import dual_cd
from fastlr.solvers.gd import gd
from fastlr.solvers.hinge_cd import hinge_cd
from fastlr.solvers.least_squares import normal_equations, suits_normal_equations
from fastlr.solvers.newton_cg import newton_cg
from fastlr.solvers.newton_cholesky import newton_cholesky
from fastlr.solvers.quasi_newton import bfgs, cg, lbfgs
from fastlr.solvers.row_space import row_space, suits_row_space
from fastlr.solvers.saga import sag, saga
from fastlr.solvers.sgd import sgd
from fastlr.solvers.small_newton import small_newton, suits_small_newton


class UnsuitedSolverError(ValueError):
    """The named solver cannot take this problem."""


class Need(NamedTuple):
    is_met: Callable[[Problem], bool]
    otherwise: str  # It may name the `{gib}` of memory that square matrices would take.


def _square_floats(problem: Problem) -> float:
    return costs.cholesky_floats(np.prod(problem.shape, dtype=float))


def _has_only_sign_bounds(problem: Problem) -> bool:
    _, _, lower, upper = problem.penalty
    return not problem.bounded or (not lower[:-1].any() and upper.min() == np.inf)


SMOOTH = Need(lambda p: p.smooth, "cannot take an L1 penalty, bounds or positive=True")
L2 = Need(lambda p: p.strongly_convex, "needs an L2 penalty on every feature")
LOCAL = Need(lambda p: not p.on_cluster, "cannot be distributed")
DIFFERENTIABLE = Need(lambda p: not p.loss.jump, "cannot take the hinge, which has a kink")
KINKED = Need(lambda p: p.loss.jump > 0, "is for the hinge loss")
SIGN_BOUNDS = Need(_has_only_sign_bounds, "takes positive=True, but no other bounds")
LIPSCHITZ = Need(lambda p: p.loss.lipschitz < np.inf, "needs a loss of bounded curvature")
SQUARE = Need(
    lambda p: memory.fits(_square_floats(p)), "needs {gib:,.1f} GiB of memory for square matrices"
)
PENALISED_SQUARES = Need(suits_normal_equations, "needs least squares with every feature penalised")
SHORT_ROWS = Need(suits_sparse_cholesky, "needs short sparse rows with one score each")
SPARSE = Need(suits_schur, "needs sparse rows with one score each")
UNIFORM = Need(suits_row_space, "needs an L2 penalty on every feature, or on none")
ONE_SCORE = Need(suits_small_newton, "needs one score, and a penalty on every feature")


class Method(NamedTuple):
    solver: Solver
    max_iter: int  # the default
    needs: tuple[Need, ...] = ()
    first_order: bool = False  # If so, its slopes may prove too little, and it gets a fallback.
    at_kinks: Method | None = None  # what the name means for a loss with a kink

    def suited_to(self, problem: Problem) -> Method:
        return self.at_kinks if self.at_kinks and problem.loss.jump else self

    def obstacle(self, problem: Problem) -> str | None:
        """Return the reason why this method cannot solve the problem, if there is one."""
        method = self.suited_to(problem)
        for need in method.needs if KINKED in method.needs else (DIFFERENTIABLE, *method.needs):
            if not need.is_met(problem):
                return need.otherwise.format(gib=8 * _square_floats(problem) / 2**30)
        return None


_HINGE_AUTO = Method(hinge_auto, 2000, (KINKED, LOCAL))
_HINGE_CD = Method(hinge_cd, 2000, (KINKED, SMOOTH, L2, LOCAL))

METHODS = {
    "auto": Method(auto, 2000, at_kinks=_HINGE_AUTO),
    "cd": Method(cd_at_any_size, 500),
    "saga": Method(saga, 2000, (LOCAL, LIPSCHITZ), first_order=True),
    "sag": Method(sag, 2000, (SMOOTH, LOCAL, LIPSCHITZ), first_order=True),
    "dual-cd": Method(dual_cd, 2000, (SMOOTH, L2, LOCAL), first_order=True, at_kinks=_HINGE_CD),
    "admm": Method(admm, 1000, first_order=True),
    "gd": Method(gd, 10_000, first_order=True),
    "cg": Method(cg, 5000, (SMOOTH,), first_order=True),
    "lbfgs": Method(lbfgs, 5000, (SMOOTH,), first_order=True),
    "bfgs": Method(bfgs, 5000, (SMOOTH, SQUARE), first_order=True),
    "sgd": Method(sgd, 100, (LOCAL, LIPSCHITZ, SIGN_BOUNDS), first_order=True),
    "newton-cholesky": Method(newton_cholesky, 200, (SMOOTH, SQUARE)),
    "newton-cg": Method(newton_cg, 200, (SMOOTH,)),
}


def _then(first: Solver, name: str, *needs: Need) -> Method:
    """Return a route that the named solver finishes, if it has to."""
    finish = cd if name == "cd" else METHODS[name].solver
    return Method(partial(chain, [("", first), (name, finish)]), 500, (LOCAL, *needs))


_CD_NEEDS = {
    "cd/schur": (SPARSE,),
    "cd/columns": (LOCAL,),
    "cd/rare-block": (LOCAL,),
    "cd/sparse-cholesky": (SHORT_ROWS,),
}

# The ways of a solver that it chooses among by cost. Each can be asked for by name.
ROUTES = {
    **{
        kind.route: Method(partial(cd, kind=kind), 500, _CD_NEEDS.get(kind.route, ()))
        for kind in SUBPROBLEMS
    },
    "cd/small": _then(small_newton, "cd", ONE_SCORE, SQUARE),
    "cd/normal-equations": _then(normal_equations, "cd", PENALISED_SQUARES, SQUARE),
    "newton-cholesky/normal-equations": _then(
        normal_equations, "newton-cholesky", SMOOTH, PENALISED_SQUARES, SQUARE
    ),
    "newton-cholesky/row-space": _then(row_space, "newton-cg", SMOOTH, UNIFORM),
    "newton-cg/sparse-cholesky": Method(
        partial(newton_cg, factor_at_once=True), 200, (SMOOTH, L2, SHORT_ROWS)
    ),
    "augmented-lagrangian": Method(augmented_lagrangian, 2000, (KINKED, LOCAL)),
    "newton-cg/schur": Method(partial(newton_cg, by_schur=True), 200, (SMOOTH, L2, SPARSE)),
    # These two need a path. Its first point, like a single fit, is left to `cd`.
    "cd/predictor-corrector": METHODS["cd"],
    "cd/screening": METHODS["cd"],
}
SOLVERS = METHODS | ROUTES


def run(
    name: str, start: Point, settings: Settings, max_iter: int | None, observe: Observer | None
) -> Outcome:
    """Solve the problem of `start` with the named method or route."""
    problem, method = start.problem, SOLVERS[name].suited_to(start.problem)
    if obstacle := method.obstacle(problem):
        able = ", ".join(repr(key) for key, other in METHODS.items() if not other.obstacle(problem))
        if not able:
            raise ValueError("The hinge loss cannot be distributed. The squared hinge can.")
        raise UnsuitedSolverError(
            f"Solver {name!r} {obstacle}. For this problem use one of {able}."
        )
    if problem.loss.lipschitz == np.inf and not start.value < np.inf:
        raise ValueError(
            "The loss overflows even at the simplest model, since the offset or the bounds force "
            "a huge score. An offset is the logarithm of the exposure, not the exposure itself."
        )
    if problem.intercept and not problem.loss.has_finite_intercept(problem.outcome_totals):
        return Outcome(
            Point(problem, problem.null_model()), "one_class", Certificate(), [], (name,)
        )
    # A solver that walks the rows forms no square matrix, so its fallback does not either.
    fallback_settings = settings._replace(low_memory=LOCAL in method.needs)
    test = StopTest(fallback_settings, second_order if method.first_order else None)
    limit = method.max_iter if max_iter is None else max_iter
    outcome = drive(method.solver(start, settings), start, test, limit, observe)
    unnamed = name.removesuffix("/sparse-cholesky").removesuffix("/schur")
    return outcome._replace(route=tuple(route or unnamed for route in outcome.route) or (name,))
