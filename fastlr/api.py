"""`solve` and `prepare`: the interface for embedding, which needs no scikit-learn."""

from collections.abc import Callable
from typing import Any

from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.results import Fit, Progress, fit_from_outcome
from fastlr.runtime.docstrings import documented
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.validation.blocks import is_dask
from fastlr.validation.options import (
    LossName,
    Options,
    Seed,
    Selection,
    SolverName,
    Task,
    check_options,
    none_if_zero,
)
from fastlr.validation.prepared import Prepared
from fastlr.validation.problem import build_problem
from fastlr.validation.units import Units
lazy from fastlr.dask.input import prepare_blocks

type Callback = Callable[[Progress], Any]


def prepare(X: Any) -> Prepared:
    """Check and pack X once, for any number of fits from any thread.

    Parameters
    ----------
    X : sparse matrix, array or data frame of shape (n_samples, n_features)
        The features.

    Returns
    -------
    Prepared
        It shares memory with X where it can, so do not change X while it is in use.

    Examples
    --------
    >>> A = fastlr.prepare([[0.0], [1.0], [2.0], [3.0]])
    >>> [fastlr.solve(A, [0, 1, 0, 1], l2=l2).converged for l2 in (1, 10)]
    [True, True]
    """
    return X if isinstance(X, Prepared) else Prepared(X)


def prepare_anywhere(X: Any, *vectors: Any) -> tuple[Any, ...]:
    """Return X prepared, here or on a Dask cluster, and then the vectors that go with its rows."""
    if not is_dask(X):
        return prepare(X), *vectors
    return prepare_blocks(X, *vectors)


@documented()
def solve(
    X: Any,
    y: Any,
    loss: LossName = "logistic",
    *,
    l1: Any = 0.0,
    l2: Any = 1.0,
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
    start: Any = None,
    callback: Callback | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: int = 0,
) -> Fit:
    """Minimise `sum_i s_i loss(y_i, x_i.w + b + offset_i) + sum_j l1_j |w_j| + l2_j w_j^2 / 2`.

    Bad input raises; trouble in the fit itself is reported in `Fit.status`, with no warning.

    Parameters
    ----------
    X : sparse matrix, array, data frame, Dask array, or the result of `prepare`
        The features, of shape (n_samples, n_features).
    y : array of shape (n_samples,)
        In [0, 1] for "logistic", class numbers from 0 for "softmax", any numbers for "squared",
        at least 0 for "poisson", and 0 or 1 for the hinges.
    loss : {"logistic", "softmax", "squared", "poisson", "squared_hinge", "hinge"}
        "squared" is half the squared residual, and "poisson" half the deviance.
    l1 : float or array of shape (n_features,)
        The strength of the L1 penalty, which sets coefficients to zero.
    l2 : float or array of shape (n_features,)
        The strength of the L2 penalty.
    offset : array of shape (n_samples,), or (n_samples, n_classes) for softmax
        A known term of the linear predictor.
    start : Fit
        An earlier fit, or anything with `coef` and `intercept`, to start from.
    callback : callable
        Called with a `Progress` after each iteration. A true result stops the fit.

    Returns
    -------
    Fit
        The coefficients, and how near the optimum they are.

    Examples
    --------
    >>> fit = fastlr.solve([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], "squared", l2=2.0)
    >>> fit.converged, fit.coef.round(3), round(fit.intercept, 3)
    (True, array([1.]), 2.0)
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
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function or None, not {callback!r}.")
    A, y, sample_weight, offset = prepare_anywhere(X, y, sample_weight, offset)
    task = Task(A, y, loss, l1, l2, sample_weight, none_if_zero(offset))
    return solve_alone(task, options, start, callback)


def solve_alone(task: Task, options: Options, start: Any, callback: Callback | None = None) -> Fit:
    """Solve one task, with threads and a progress bar of its own."""
    n_threads = thread_count(options.n_jobs, task.A.local_entries)
    with open_pool(n_threads) as pool, progress_bar(options.verbose, "it") as advance:
        problem, units = build_problem(task, options, pool)

        def observe(n_iter: int, point: Point, error: float) -> bool:
            advance(error)
            return callback is not None and bool(callback(Progress(n_iter, point, error, units)))

        return fit_from_outcome(options.run(starting_point(problem, units, start), observe), units)


def starting_point(problem: Problem, units: Units, start: Any) -> Point:
    """Return the caller's start, made feasible, unless the null model is better."""
    null = Point(problem, problem.null_model())
    if start is None:
        return null
    if not (hasattr(start, "coef") and hasattr(start, "intercept")):
        raise ValueError(f"start must be an earlier fit, not a {type(start).__name__}.")
    table = units.to_table(start.coef, start.intercept, problem.shape[1])
    table[-1] *= problem.intercept
    table = problem.penalty.clip(table)
    if problem.smooth and table.shape[1] > 1:
        table -= table.mean(axis=1, keepdims=True)  # as at the optimum
    warm = Point(problem, table)
    return warm if warm.value < null.value else null
