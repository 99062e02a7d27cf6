"""`solve` and `prepare`: the interface for embedding, which needs no scikit-learn."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlr.convergence.iterate import Settings
from fastlr.objective.point import Point
from fastlr.objective.problem import Problem
from fastlr.results import Fit, Progress
from fastlr.runtime.progress import progress_bar
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.solvers.registry import METHODS, run
from fastlr.validation.blocks import is_dask
from fastlr.validation.prepared import Prepared
from fastlr.validation.problem import Units, build_problem
from fastlr.validation.values import (
    check_choice,
    check_integer,
    check_n_jobs,
    check_number,
    check_seed,
)


def prepare(X: Any) -> Prepared:
    """Check and pack X once, for any number of `solve` and `path` calls from any thread.

    The result shares memory with X where it can, so do not change X while it is in use.
    """
    return X if isinstance(X, Prepared) else Prepared(X)


def prepare_anywhere(X: Any) -> Prepared:
    """Do as `prepare`, for a caller that can also work on a Dask array's blocks where they are."""
    if not is_dask(X):
        return prepare(X)
    from fastlr.dask.input import PreparedBlocks

    return PreparedBlocks(X)


def solve(
    X: Any,
    y: Any,
    loss: str = "logistic",
    *,
    l1: Any = 0.0,
    l2: Any = 1.0,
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
    start: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> Fit:
    """Minimise `sum_i s_i loss(y_i, x_i.w + b + offset_i) + sum_j l1_j |w_j| + l2_j w_j^2 / 2`.

    Bad input raises; trouble in the fit itself is reported in `Fit.status`, with no warning.

    Parameters
    ----------
    X : sparse matrix, array, data frame, Dask array, or the result of `prepare`
    y : array of shape (n_samples,)
        In [0, 1] for `"logistic"`; class numbers from 0 for `"softmax"`.
    loss : {"logistic", "softmax", "squared"}
        `"squared"` is half the squared residual.
    l1, l2 : float or array of shape (n_features,)
    intercept : bool
        Whether to fit `b`, which is never penalised.
    sample_weight : array of shape (n_samples,), optional
        A weight of k equals k copies of the row.
    offset : array of shape (n_samples,), or (n_samples, n_classes) for softmax, optional
    penalty_factor : array of shape (n_features,), optional
        Multiplies `l1` and `l2`, as given. Zero leaves a feature unpenalised.
    standardize : bool
        Penalise the coefficients of standardised features. `coef` stays in the units of X.
    positive : bool
        Keep the coefficients, but not the intercept, at or above zero.
    solver : str
    tol : float
        The relative error `(F - F*) / F*` to reach.
    max_iter : int, optional
        Epochs for the row solvers and outer iterations for the others. The default suits each.
    selection : {"random", "cyclic"}
        The order of coordinate descent's sweeps.
    start : Fit, optional
        An earlier fit, or anything with `coef` and `intercept`, to start from.
    callback : callable, optional
        Called with a `Progress` after each iteration. A true result stops the fit.
    n_jobs : int, optional
        The most threads to use. The default is every core that this process may use.
    random_state : int, RandomState or Generator, optional
        Seeds the shuffling. The default is a fixed seed.
    verbose : int
        Show a progress bar.

    Returns
    -------
    Fit
    """
    check_choice(solver, "solver", METHODS)
    settings = Settings(
        check_number(tol, "tol"),
        check_seed(random_state),
        check_choice(selection, "selection", ("random", "cyclic")),
    )
    if max_iter is not None:
        max_iter = check_integer(max_iter, "max_iter", 0)
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function or None, not {callback!r}.")
    A = prepare_anywhere(X)
    n_threads = thread_count(check_n_jobs(n_jobs), A.local_entries)
    with open_pool(n_threads) as pool, progress_bar(verbose, "it") as advance:
        problem, units = build_problem(
            A,
            y,
            pool,
            loss=loss,
            l1=l1,
            l2=l2,
            intercept=intercept,
            sample_weight=sample_weight,
            offset=offset,
            penalty_factor=penalty_factor,
            standardize=standardize,
            positive=positive,
        )

        def observe(n_iter: int, point: Point, error: float) -> bool:
            advance(error)
            return callback is not None and bool(callback(Progress(n_iter, point, error, units)))

        outcome = run(solver, starting_point(problem, units, start), settings, max_iter, observe)
        return Fit.from_outcome(outcome, units)


def starting_point(problem: Problem, units: Units, start: Any) -> Point:
    """Return the caller's start, made feasible, unless the null model is better."""
    null = Point(problem, problem.null_model())
    if start is None:
        return null
    if not (hasattr(start, "coef") and hasattr(start, "intercept")):
        raise ValueError(f"start must be an earlier fit, not a {type(start).__name__}.")
    table = units.to_table(start.coef, start.intercept, problem.shape[1])
    table[-1] *= problem.intercept
    table[np.isinf(problem.penalty.l1_negative)[:, None] & (table < 0)] = 0
    if problem.smooth and table.shape[1] > 1:
        table -= table.mean(axis=1, keepdims=True)  # as at the optimum
    warm = Point(problem, table)
    return warm if warm.value < null.value else null
