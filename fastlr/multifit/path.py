"""`path`: the solutions for a whole grid of penalty strengths, each started from the last."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlr.api import prepare, solve
from fastlr.frames.prepared import PreparedFrame, table_to_encode
from fastlr.multifit.continuation import default_grid
from fastlr.multifit.jobs import pass_cost
from fastlr.multifit.segments import follow_in_segments
from fastlr.multifit.solution import PackedFit, Solution, stack
from fastlr.objective.problem import deviations
from fastlr.results import Fit
from fastlr.runtime import memory
from fastlr.runtime.docstrings import documented
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.validation.options import (
    LossName,
    Seed,
    Selection,
    SolverName,
    Task,
    check_options,
    none_if_zero,
)
from fastlr.validation.problem import build_problem
from fastlr.validation.values import (
    SMALLEST,
    as_floats,
    check_integer,
    check_nonnegative,
    check_number,
)

FLOATS_PER_POINT = 100  # what a point costs to keep, beside its coefficients


@dataclass(frozen=True, eq=False)
class Path:
    """The result of `path`. `path[k]` is the `Fit` at `strengths[k]`, with dense coefficients.

    Attributes
    ----------
    strengths : ndarray of shape (n_strengths,)
        In the order given. The default grid falls.
    coef : csr_array of shape (n_strengths, n_features)
        For softmax each strength has `n_classes` consecutive rows.
    intercept : ndarray of shape (n_strengths,), or (n_strengths, n_classes) for softmax
        Zero if none was fitted.
    objective : ndarray of shape (n_strengths,)
        The objective at each point.
    error : ndarray of shape (n_strengths,)
        An upper bound on its relative error.
    status : ndarray of shape (n_strengths,)
        "converged", or why not, as in a `Fit`.
    n_iter : ndarray of shape (n_strengths,)
        The iterations that each point took.
    feature_names : list of str
        None unless X was a data frame.
    feature_scales : ndarray of shape (n_features,)
        Each feature's weighted standard deviation.

    Examples
    --------
    >>> found = fastlr.path([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], strengths=5)
    >>> len(found), found.converged, found[0].coef
    (5, True, array([0.]))
    """

    strengths: Array
    coef: Any
    intercept: Array
    objective: Array
    error: Array
    status: Array
    n_iter: Array
    feature_names: list[str] | None = field(repr=False)
    _scales: tuple[Array | slice, Array] = field(repr=False)  # the columns in use, and theirs
    _fits: list[Fit] = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether every point is within `tol` of its optimum."""
        return all(fit.converged for fit in self._fits)

    @property
    def feature_scales(self) -> Array:
        """Each feature's weighted standard deviation."""
        columns, values = self._scales
        scales = np.zeros(self.coef.shape[1])
        scales[columns] = values
        return scales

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


@documented(solve)
def path(
    X: Any,
    y: Any,
    loss: LossName = "logistic",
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
    bounds: Any = None,
    solver: SolverName = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    selection: Selection = "random",
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: int = 0,
) -> Path:
    """Do as `solve` with `l1 = strength * l1_ratio` and `l2 = strength - l1`, for many strengths.

    Bad input raises; trouble at a point is reported in `Path.status`, with no warning. `tol` and
    `max_iter` hold for each point.

    Parameters
    ----------
    X : sparse matrix, array, data frame, or the result of `prepare`
        The features, of shape (n_samples, n_features).
    strengths : int or array
        The strengths, in any order, or how many to space evenly in their logarithm. That grid
        falls from where the first penalised coefficient is about to leave zero. With no L1 part,
        it falls from where the coefficients have a tenth of a degree of freedom at most.
    eps : float
        The last strength of that grid over its first. With no L1 part it is `eps ** 2`.

    Returns
    -------
    Path
        The coefficients at each strength, as one sparse matrix.

    Examples
    --------
    >>> X = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    >>> found = fastlr.path(X, [3, -3, 1, -1], "squared", strengths=[4, 1])
    >>> found.coef.toarray().round(3)
    array([[1. , 0. ],
           [2.5, 0.5]])
    """
    options = check_options(
        intercept=intercept,
        penalty_factor=penalty_factor,
        standardize=standardize,
        positive=positive,
        bounds=bounds,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        selection=selection,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )
    grid = check_grid(strengths, "strengths")
    eps = check_number(eps, "eps", SMALLEST, 1)
    ratio = check_number(l1_ratio, "l1_ratio", 0, 1)
    table = table_to_encode(X)
    A = prepare(X) if table is None else PreparedFrame(table, penalty_factor, intercept)
    task = Task(A, y, loss, ratio, 1 - ratio, sample_weight, none_if_zero(offset))
    with open_pool(thread_count(options.n_jobs, pass_cost(A.layout))) as pool:
        problem, units = build_problem(task, options, pool)
        values = default_grid(problem, grid, eps) if isinstance(grid, int) else grid
        if not ratio:
            memory.require(3 * len(values) * math.prod(problem.shape), "A path with no L1 penalty")
        scales = units.columns, deviations(problem.shards, problem.data.extremes.total_weight)
        found = {}
        with progress_bar(options.verbose, "fit", len(values)) as advance:

            def report(k: int, solution: Solution) -> None:
                found[k] = PackedFit.from_solution(solution, problem, units)
                advance(solution.error)

            follow_in_segments(problem, values, options, report)

    packed = [found[k] for k in range(len(values))]
    fits = [fit.rest for fit in packed]
    columns = {
        name: np.array([getattr(fit, name) for fit in fits])
        for name in ("intercept", "objective", "error", "status", "n_iter")
    }
    names = A.feature_names
    coef = stack(packed, A.shape[1])
    return Path(values, coef, **columns, feature_names=names, _scales=scales, _fits=fits)
