"""What a caller asks for: a `Task`, which is one fit's own, and `Options`, which fits share."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fastlr.convergence.driver import Observer, Outcome
from fastlr.convergence.iterate import Settings
from fastlr.objective.hinge import HingeLoss, SquaredHingeLoss
from fastlr.objective.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from fastlr.objective.point import Point
from fastlr.objective.poisson import PoissonLoss
from fastlr.runtime.types import members
from fastlr.solvers import registry
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import (
    check_choice,
    check_flag,
    check_integer,
    check_n_jobs,
    check_number,
    check_seed,
)

type LossName = Literal["logistic", "softmax", "squared", "poisson", "squared_hinge", "hinge"]
LOSSES: dict[str, type[Loss]] = {
    "logistic": LogisticLoss,
    "softmax": SoftmaxLoss,
    "squared": SquaredLoss,
    "poisson": PoissonLoss,
    "squared_hinge": SquaredHingeLoss,
    "hinge": HingeLoss,
}
type Selection = Literal["random", "cyclic"]
type SolverName = Literal[
    "auto",
    "cd",
    "saga",
    "sag",
    "dual-cd",
    "admm",
    "gd",
    "cg",
    "lbfgs",
    "bfgs",
    "sgd",
    "newton-cholesky",
    "newton-cg",
]
type Seed = int | np.random.RandomState | np.random.Generator | None

_SELECTIONS = members(Selection)


class Task(NamedTuple):
    """The data and the strengths of one fit. `build_problem` checks all but `A`."""

    A: Prepared
    y: Any
    loss: LossName
    l1: Any = 0.0
    l2: Any = 0.0
    sample_weight: Any = None
    offset: Any = None

    @property
    def n_outputs(self) -> int:
        """The number of scores in a row, for a `y` that has been checked."""
        return LOSSES[self.loss].for_targets(self.y.max()).n_outputs


@dataclass(frozen=True, eq=False)
class Options:
    """The checked options of `solve`. `penalty_factor` and `bounds` are checked later, with X."""

    intercept: bool = True
    penalty_factor: Any = None
    standardize: bool = False
    positive: bool = False
    bounds: Any = None
    solver: SolverName = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    selection: Selection = "random"
    n_jobs: int | None = None
    seed: int = 0
    verbose: int = 0

    @property
    def settings(self) -> Settings:
        """The options that a solver sees."""
        return Settings(self.tol, self.seed, self.selection)

    def run(self, start: Point, observe: Observer | None = None) -> Outcome:
        """Solve the problem of `start`, from there."""
        return registry.run(self.solver, start, self.settings, self.max_iter, observe)


def check_options(
    *,
    intercept: Any,
    penalty_factor: Any,
    standardize: Any,
    positive: Any,
    bounds: Any,
    solver: Any,
    tol: Any,
    max_iter: Any,
    selection: Any,
    n_jobs: Any,
    random_state: Any,
    verbose: Any,
) -> Options:
    """Check the options, and draw one seed for all the fits that share them."""
    return Options(
        intercept=check_flag(intercept, "intercept"),
        penalty_factor=penalty_factor,
        standardize=check_flag(standardize, "standardize"),
        positive=check_flag(positive, "positive"),
        bounds=bounds,
        solver=check_choice(solver, "solver", registry.SOLVERS),
        tol=check_number(tol, "tol"),
        max_iter=None if max_iter is None else check_integer(max_iter, "max_iter", 0),
        selection=check_choice(selection, "selection", _SELECTIONS),
        n_jobs=check_n_jobs(n_jobs),
        seed=check_seed(random_state),
        verbose=check_integer(verbose, "verbose", 0),
    )


def none_if_zero(offset: Any) -> Any:
    """Return None for `offset=0`, which is how a caller says that there is no offset."""
    if offset is None or (isinstance(offset, numbers.Real) and offset == 0):
        return None
    return offset
