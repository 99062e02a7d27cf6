"""Least squares with an L1 penalty: the lasso and the elastic net."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from fastlr.estimators.linear import ENTRIES, LeastSquares
from fastlr.estimators.logistic import LogisticRegression
from fastlr.estimators.solving import (
    AnySolver,
    solve_options,
)
from fastlr.results import Fit
from fastlr.runtime.docstrings import documented
from fastlr.validation.options import Options, Seed, Selection
from fastlr.validation.values import (
    check_flag,
    check_number,
)


@documented(ENTRIES, LogisticRegression)
class ElasticNet(LeastSquares):
    """Least squares with L1 and L2 penalties.

    Minimises `mean(e^2) / 2 + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)`.

    Parameters
    ----------
    alpha : float
        The strength of the penalty.

    Attributes
    ----------
    coef_
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
        `coef_` without its zeros.
    intercept_
    dual_gap_ : float or ndarray of shape (n_targets,)
        A bound on how far the objective is above its minimum.
    converged_
    error_
    n_iter_ : int, or a list with one for each target
        The iterations.
    solver_
    history_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X, y = [[1, 0], [-1, 0], [0, 1], [0, -1]], [3, -3, 1, -1]
    >>> fastlr.ElasticNet(alpha=1.5, l1_ratio=0.5).fit(X, y).coef_.round(3)
    array([0.6, 0. ])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        warm_start: bool = False,
        solver: AnySolver = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
        bounds: Any = None,
        selection: Selection = "random",
        n_jobs: int | None = None,
        random_state: Seed = None,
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
        self.bounds = bounds
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.precompute = precompute
        self.copy_X = copy_X

    @documented(LeastSquares.fit)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        check_input: bool = True,
    ) -> Self:
        """Fit the model. If this raises, the model is unchanged.

        Parameters
        ----------
        check_input : bool
            scikit-learn's. The input is checked in any case.

        Returns
        -------
        self
            The fitted model.
        """
        return super().fit(X, y, sample_weight, offset)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix."""
        return sp.csr_matrix(self._coef_table())

    def _options(self) -> Options:
        if np.ndim(self.precompute) != 2 and self.precompute != "auto":
            check_flag(self.precompute, "precompute, unless it is 'auto' or a Gram matrix,")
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


@documented(ElasticNet)
class Lasso(ElasticNet):
    """Least squares with an L1 penalty: minimises `mean(e^2) / 2 + alpha * |w|_1`.

    Attributes
    ----------
    coef_
    sparse_coef_
    intercept_
    dual_gap_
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
    >>> X, y = [[1, 0], [-1, 0], [0, 1], [0, -1]], [3, -3, 1, -1]
    >>> fastlr.Lasso(alpha=1.0).fit(X, y).coef_.round(3)
    array([1., 0.])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        alpha: float = 1.0,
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
        selection: Selection = "random",
        n_jobs: int | None = None,
        random_state: Seed = None,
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
            bounds=bounds,
            selection=selection,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
            precompute=precompute,
            copy_X=copy_X,
        )
