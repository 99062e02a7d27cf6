"""Least squares: plain, ridge, lasso and elastic net."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from fastlr.api import prepare_anywhere
from fastlr.estimators.base import LinearRegressor, describe_features
from fastlr.estimators.labels import require_target
from fastlr.estimators.solving import fitted_attributes, solve_options, warm_starts, warn_of_trouble
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.targets import solve_targets
from fastlr.results import Fit
from fastlr.runtime.types import Array
from fastlr.validation.values import (
    as_floats,
    check_flag,
    check_nonnegative,
    check_number,
    check_weights,
    densified,
)


def check_targets(y: Any, n_rows: int) -> Array:
    """Return `y` as a vector, or as a table with a column for each target."""
    require_target(y)
    targets = as_floats(densified(y), "y")
    if targets.ndim not in (1, 2) or len(targets) != n_rows or not targets.size:
        raise ValueError(f"y has shape {targets.shape}, but X has {n_rows} rows.")
    return targets


class LeastSquares(LinearRegressor, Summarized):
    """One fit of the squared loss for each target. Subclasses say how it is penalised."""

    tol: float
    copy_X: bool
    fit_intercept: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to `y`, a vector or a table of targets. `offset` has the shape of `y`."""
        check_flag(self.copy_X, "copy_X")
        options = self._options()
        A = prepare_anywhere(X)
        features = describe_features(X, A.shape[1])
        if A.on_cluster:
            from fastlr.estimators import cluster

            require_target(y)
            targets, total_weight = cluster.check_targets(A, y, sample_weight)
        else:
            targets, weights = (
                check_targets(y, A.shape[0]),
                check_weights(sample_weight, A.shape[0]),
            )
            sample_weight, total_weight = None if sample_weight is None else weights, weights.sum()
        table = targets.reshape(len(targets), -1)
        count = table.shape[1]
        l1, l2 = (np.full(count, s) for s in self._strengths(count, total_weight))
        fits = (cluster.solve_targets if A.on_cluster else solve_targets)(
            A,
            table,
            l1,
            l2,
            offset,
            sample_weight=sample_weight,
            starts=warm_starts(self, count, (count, A.shape[1])),
            **options,
        )
        warn_of_trouble(fits, self.tol)
        attributes = fitted_attributes(fits) | self._own_attributes(fits, total_weight)
        if count == 1 and (targets.ndim == 1 or not isinstance(self, LinearRegression)):
            attributes["coef_"] = attributes["coef_"][0]
        if targets.ndim == 1 or not self.fit_intercept:
            attributes["intercept_"] = attributes["intercept_"][0]
        return self._commit(**features, **attributes)

    def _options(self) -> dict[str, Any]:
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


class LinearRegression(LeastSquares):
    """Minimises `sum(e^2)`. Of several equally good solutions it returns that of least norm.

    Parameters
    ----------
    fit_intercept : bool
    solver, tol, max_iter, standardize, positive, n_jobs, random_state, verbose
        See `fastlr.solve`.
    copy_X : bool
        scikit-learn's. X is never changed, whatever its value.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features) for a 2-D y
    intercept_ : float, or ndarray of shape (n_targets,)
    converged_, error_, n_iter_, solver_, history_
        See `fastlr.LogisticRegression`.
    """

    __module__ = "fastlr"

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        positive: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        copy_X: bool = True,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.positive = positive
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.copy_X = copy_X


class Ridge(LeastSquares):
    """Minimises `sum(e^2) + alpha * |w|^2`.

    Parameters
    ----------
    alpha : float, or array of shape (n_targets,)
    fit_intercept : bool
    warm_start : bool
        Start from the current coefficients, if they still have the right shape.
    solver, tol, max_iter, standardize, penalty_factor, positive, n_jobs, random_state, verbose
        See `fastlr.solve`.
    copy_X : bool
        scikit-learn's. X is never changed, whatever its value.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features) for several targets
    intercept_ : float, or ndarray of shape (n_targets,) for a 2-D y
    converged_, error_, n_iter_, solver_, history_
        See `fastlr.LogisticRegression`.
    """

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        warm_start: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.copy_X = copy_X

    def _options(self) -> dict[str, Any]:
        options = solve_options(self)
        if self.solver == "lbfgs" and self.positive:  # how scikit-learn spells a positive ridge
            options["solver"] = "auto"
        return options

    def _strengths(self, n_targets: int, total_weight: float) -> tuple[Any, Any]:
        if np.size(self.alpha) not in (1, n_targets):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"y has {n_targets}, and alpha has {np.size(self.alpha)}."
            )
        return 0.0, check_nonnegative(np.squeeze(self.alpha), "alpha", n_targets, "targets")


class ElasticNet(LeastSquares):
    """Minimises `mean(e^2) / 2 + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)`.

    Parameters
    ----------
    alpha : float
    l1_ratio : float
        From 0, for L2, to 1, for L1.
    fit_intercept : bool
    warm_start : bool
        Start from the current coefficients, if they still have the right shape.
    solver, tol, max_iter, standardize, penalty_factor, positive, selection
        See `fastlr.solve`.
    n_jobs, random_state, verbose
        See `fastlr.solve`.
    precompute, copy_X
        scikit-learn's. The solver forms a Gram matrix where that pays, and X is never changed.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_targets, n_features) for several targets
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
    intercept_ : float, or ndarray of shape (n_targets,) for a 2-D y
    dual_gap_ : float, or ndarray of shape (n_targets,)
        A bound on how far the objective is above its minimum.
    n_iter_ : int, or a list with one for each target
    converged_, error_, solver_, history_
        See `fastlr.LogisticRegression`.
    """

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        warm_start: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        selection: str = "random",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        precompute: Any = False,
        copy_X: bool = True,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.precompute = precompute
        self.copy_X = copy_X

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        check_input: bool = True,
    ) -> Self:
        """Fit to `y`, a vector or a table of targets. The input is checked in any case."""
        return super().fit(X, y, sample_weight, offset)

    @property
    def sparse_coef_(self) -> Any:
        return sp.csr_matrix(self._coef_table())

    def _options(self) -> dict[str, Any]:
        if np.ndim(self.precompute) != 2:
            check_flag(self.precompute, "precompute, unless it is a Gram matrix,")
        return solve_options(self)

    def _strengths(self, n_targets: int, total_weight: float) -> tuple[Any, Any]:
        strength = check_number(self.alpha, "alpha") * total_weight
        ratio = check_number(self.l1_ratio, "l1_ratio", 0, 1)
        return strength * ratio, strength * (1 - ratio)

    def _own_attributes(self, fits: list[Fit], total_weight: float) -> dict[str, Any]:
        gaps = np.array([fit.objective * min(fit.error, 1.0) / total_weight for fit in fits])
        if len(fits) == 1:
            return {"dual_gap_": gaps[0], "n_iter_": fits[0].n_iter}
        return {"dual_gap_": gaps, "n_iter_": [fit.n_iter for fit in fits]}


class Lasso(ElasticNet):
    """Minimises `mean(e^2) / 2 + alpha * |w|_1`: `fastlr.ElasticNet` with `l1_ratio=1`."""

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        warm_start: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        selection: str = "random",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        precompute: Any = False,
        copy_X: bool = True,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            warm_start=warm_start,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            standardize=standardize,
            penalty_factor=penalty_factor,
            positive=positive,
            selection=selection,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
            precompute=precompute,
            copy_X=copy_X,
        )
