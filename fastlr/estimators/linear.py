"""Least squares: the fit that all its estimators share, and the plain and ridge ones."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from fastlr.api import prepare_anywhere
from fastlr.estimators.base import LinearRegressor, describe_features
from fastlr.estimators.labels import require_target
from fastlr.estimators.logistic import LogisticRegression
from fastlr.estimators.solving import (
    AnySolver,
    fitted_attributes,
    solve_options,
    warm_starts,
    warn_of_trouble,
)
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.targets import solve_targets
from fastlr.results import Fit
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.options import Options, Seed, Task, none_if_zero
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import (
    as_floats,
    check_flag,
    check_nonnegative,
    check_weights,
    densified,
)
lazy from fastlr.dask.targets import check_block_targets

ENTRIES = """
copy_X : bool
    scikit-learn's. X is never changed, whatever its value.
precompute : bool, "auto" or array
    scikit-learn's. It has no effect: the solver forms a Gram matrix where that pays.
coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    The coefficients, with a row for each target if there are several.
intercept_ : float or ndarray of shape (n_targets,)
    One for each column of a 2-D y.
"""


def check_targets(y: Any, n_rows: int) -> Array:
    """Return `y` as a vector, or as a table with a column for each target."""
    require_target(y)
    targets = as_floats(densified(y), "y")
    if targets.ndim not in (1, 2) or len(targets) != n_rows or not targets.size:
        raise ValueError(f"y has shape {targets.shape}, but X has {n_rows} rows.")
    return targets


def check_weighted_targets(A: Prepared, y: Any, sample_weight: Any) -> tuple[Any, float]:
    """Do as `check_targets`, here or on a cluster. Return the total weight too."""
    if not A.on_cluster:
        return check_targets(y, A.shape[0]), check_weights(sample_weight, A.shape[0]).sum()
    require_target(y)
    return check_block_targets(cast(Any, A), y, sample_weight)


class LeastSquares(LinearRegressor, Summarized):
    """One fit of the squared loss for each target. Subclasses say how it is penalised."""

    tol: float
    copy_X: bool
    fit_intercept: bool

    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this raises, the model is unchanged.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_targets)
            The targets. Each column is fitted on its own.

        Returns
        -------
        self
            The fitted model.
        """
        check_flag(self.copy_X, "copy_X")
        options, offset = self._options(), none_if_zero(offset)
        X = self._encode_for_fit(X)
        A, y, sample_weight, offset = prepare_anywhere(X, y, sample_weight, offset)
        features = describe_features(X, A.shape[1])
        targets, total_weight = check_weighted_targets(A, y, sample_weight)
        table = targets.reshape(len(targets), -1)
        count = table.shape[1]
        l1, l2 = (np.full(count, s) for s in self._strengths(count, total_weight))
        starts = warm_starts(self, np.ones(count, bool), A.shape[1], count)
        task = Task(A, table, "squared", l1, l2, sample_weight, offset)
        fits = solve_targets(task, options, starts)
        warn_of_trouble(fits, options.tol, features)
        attributes = fitted_attributes(fits) | self._own_attributes(fits, total_weight)
        if count == 1 and (targets.ndim == 1 or not isinstance(self, LinearRegression)):
            attributes["coef_"] = attributes["coef_"][0]
        if targets.ndim == 1 or not self.fit_intercept:
            attributes["intercept_"] = attributes["intercept_"][0]
        return self._commit(**features, **attributes, requires_offset_=offset is not None)

    def _options(self) -> Options:
        return solve_options(self)

    def _strengths(self, n_targets: int, total_weight: float) -> tuple[Any, Any]:
        """Return `l1` and `l2` for half the sum of squares: numbers, or one for each target."""
        return 0.0, 0.0

    def _is_penalized(self) -> bool:
        return any(self._strengths(1, 1.0))

    def _own_attributes(self, fits: list[Fit], total_weight: float) -> dict[str, Any]:
        return {}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@documented(ENTRIES, LogisticRegression)
class LinearRegression(LeastSquares):
    """Ordinary least squares, which minimises `sum(e^2)` over the residuals `e`.

    Of several equally good solutions it returns that of least norm.

    Attributes
    ----------
    coef_
    intercept_
    converged_
    error_
    n_iter_
    solver_
    history_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> model = fastlr.LinearRegression().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> model.predict([[10.0]]).round(3)
    array([21.])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: AnySolver = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        copy_X: bool = True,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.positive = positive
        self.bounds = bounds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.copy_X = copy_X


@documented(ENTRIES, LogisticRegression)
class Ridge(LeastSquares):
    """Least squares with an L2 penalty: minimises `sum(e^2) + alpha * |w|^2`.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The strength of the penalty.

    Attributes
    ----------
    coef_
    intercept_
    converged_
    error_
    n_iter_
    solver_
    history_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> fastlr.Ridge(alpha=2.0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.round(3)
    array([1.])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        warm_start: bool = False,
        solver: AnySolver = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        bounds: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        copy_X: bool = True,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.bounds = bounds
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.copy_X = copy_X

    def _options(self) -> Options:
        options = solve_options(self)
        if options.solver == "lbfgs" and options.positive:  # scikit-learn's positive ridge
            return replace(options, solver="auto")
        return options

    def _is_penalized(self) -> bool:
        return bool(np.any(self.alpha))

    def _strengths(self, n_targets: int, total_weight: float) -> tuple[Any, Any]:
        if np.size(self.alpha) not in (1, n_targets):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"y has {n_targets}, and alpha has {np.size(self.alpha)}."
            )
        return 0.0, check_nonnegative(np.squeeze(self.alpha), "alpha", n_targets, "targets")
