"""`path`: the solutions for a whole grid of penalty strengths, each started from the last."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlr.api import prepare
from fastlr.convergence.iterate import Settings
from fastlr.multifit.continuation import Procedure, default_grid
from fastlr.multifit.jobs import pass_cost
from fastlr.multifit.lanes import follow_in_lanes
from fastlr.multifit.solution import PackedFit, Solution, stack
from fastlr.results import Fit
from fastlr.runtime import memory
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.solvers.registry import METHODS
from fastlr.validation.problem import build_problem
from fastlr.validation.values import (
    SMALLEST,
    as_floats,
    check_choice,
    check_integer,
    check_n_jobs,
    check_nonnegative,
    check_number,
    check_seed,
)

FLOATS_PER_POINT = 100  # what a point costs to keep, beside its coefficients


@dataclass(frozen=True, eq=False)
class Path:
    """The result of `path`. `path[k]` is the `Fit` at `strengths[k]`, with dense coefficients.

    Attributes
    ----------
    strengths : ndarray of shape (n_strengths,)
    coef : csr_array of shape (n_strengths, n_features)
        For softmax each strength has `n_classes` consecutive rows.
    intercept : ndarray of shape (n_strengths,), or (n_strengths, n_classes) for softmax
    objective, error, status, n_iter : ndarray of shape (n_strengths,)
        See `Fit`.
    feature_names : list of str, or None unless X was a data frame
    """

    strengths: Array
    coef: Any
    intercept: Array
    objective: Array
    error: Array
    status: Array
    n_iter: Array
    feature_names: list[str] | None = field(repr=False)
    _fits: list[Fit] = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether every point is within `tol` of its optimum."""
        return all(fit.converged for fit in self._fits)

    def __len__(self) -> int:
        return len(self.strengths)

    def __getitem__(self, k: int) -> Fit:
        fit = self._fits[k]
        width = np.size(fit.intercept)
        coef = self.coef[k % len(self) * width + np.arange(width)].toarray()
        return replace(fit, coef=coef if width > 1 else coef[0])

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))


def check_grid(grid: Any, name: str) -> int | Array:
    """Read either how many values to choose, or the values themselves."""
    if isinstance(grid, numbers.Integral):
        count = check_integer(grid, name, 1)
        memory.require(FLOATS_PER_POINT * count, f"A path of {count:,} points")
        return count
    values = as_floats(grid, name)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a count or a non-empty list of values, not {grid!r}.")
    return np.asarray(check_nonnegative(values, name, len(values), "values"))


def check_procedure(
    solver: Any, tol: Any, max_iter: Any, selection: Any, random_state: Any
) -> Procedure:
    order = check_choice(selection, "selection", ("random", "cyclic"))
    return Procedure(
        check_choice(solver, "solver", METHODS),
        Settings(check_number(tol, "tol"), check_seed(random_state), order),
        None if max_iter is None else check_integer(max_iter, "max_iter", 0),
    )


def path(
    X: Any,
    y: Any,
    loss: str = "logistic",
    *,
    strengths: Any = 100,
    l1_ratio: float = 1.0,
    eps: float = 1e-3,
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    penalty_factor: Any = None,
    standardize: bool = False,
    positive: bool = False,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    selection: str = "random",
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> Path:
    """Do as `solve` with `l1 = strength * l1_ratio` and `l2 = strength - l1`, for many strengths.

    Bad input raises; trouble at a point is reported in `Path.status`, with no warning.

    Parameters
    ----------
    strengths : int or array
        The strengths, in any order, or how many to space evenly in their logarithm. That grid
        falls from where the first penalised coefficient is about to leave zero. With no L1 part,
        it falls from where the coefficients have a tenth of a degree of freedom at most.
    l1_ratio : float
        From 0, for L2, to 1, for L1.
    eps : float
        The last strength of that grid over its first. With no L1 part it is `eps ** 2`.
    X, y, loss, intercept, sample_weight, offset, penalty_factor, standardize, positive
        See `solve`.
    solver, tol, max_iter, selection, n_jobs, random_state, verbose
        See `solve`. `tol` and `max_iter` hold for each point.

    Returns
    -------
    Path
    """
    procedure = check_procedure(solver, tol, max_iter, selection, random_state)
    grid, eps = check_grid(strengths, "strengths"), check_number(eps, "eps", SMALLEST, 1)
    ratio = check_number(l1_ratio, "l1_ratio", 0, 1)
    A = prepare(X)
    data: dict[str, Any] = {"loss": loss, "sample_weight": sample_weight, "offset": offset}
    model: dict[str, Any] = {
        "intercept": intercept,
        "standardize": standardize,
        "positive": positive,
    }
    penalty: dict[str, Any] = {"l1": ratio, "l2": 1 - ratio, "penalty_factor": penalty_factor}
    with open_pool(thread_count(check_n_jobs(n_jobs), pass_cost(A.layout))) as pool:
        problem, units = build_problem(A, y, pool, **data | model | penalty)
        values = default_grid(problem, grid, eps) if isinstance(grid, int) else grid
        if not ratio:
            memory.require(3 * len(values) * math.prod(problem.shape), "A path with no L1 penalty")
        found = {}
        with progress_bar(verbose, "fit", len(values)) as advance:

            def report(k: int, solution: Solution) -> None:
                found[k] = PackedFit.from_solution(solution, problem, units)
                advance(solution.error)

            follow_in_lanes(problem, values, procedure, report)

    packed = [found[k] for k in range(len(values))]
    fits = [fit.rest for fit in packed]
    columns = {
        name: np.array([getattr(fit, name) for fit in fits])
        for name in ("intercept", "objective", "error", "status", "n_iter")
    }
    names = list(map(str, X.columns)) if X is not A and hasattr(X, "columns") else None
    return Path(values, stack(packed, A.shape[1]), **columns, feature_names=names, _fits=fits)
