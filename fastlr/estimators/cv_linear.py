"""The lasso and the elastic net, with their penalty chosen by cross-validation."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from fastlr.estimators.base import LinearRegressor
from fastlr.estimators.cv_logistic import LogisticRegressionCV
from fastlr.estimators.lasso import ElasticNet
from fastlr.estimators.linear import check_targets
from fastlr.estimators.search import CrossValidated, Rule, Search, check_ratios
from fastlr.estimators.solving import AnySolver
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.continuation import default_grid
from fastlr.multifit.path import check_grid
from fastlr.runtime.docstrings import documented
from fastlr.runtime.threads import open_pool
from fastlr.runtime.types import Array
from fastlr.validation.options import Seed, Selection, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.values import SMALLEST, check_flag, check_number, check_vector


class _RegressionSearch(Search):
    plain = ElasticNet
    parameter = "alpha"
    weaker = 0.1
    loss_scoring = "neg_mean_squared_error"
    loss_scale = 2.0  # The solver's loss is half the square.

    def check_data(self, y: Any, offset: Any) -> None:
        n_rows = self.A.shape[0]
        self.y = check_vector(column_or_1d(check_targets(y, n_rows), warn=True), "y", n_rows)
        offset = None if offset is None else check_vector(offset, "offset", n_rows)
        self.task = Task(self.A, self.y, "squared", offset=offset)

    def check_grid(self) -> None:
        ratios = check_ratios(self.estimator.l1_ratio, "l1_ratio")
        self.ratios = np.array([check_number(ratio, "l1_ratio", 0, 1) for ratio in ratios])
        alphas = check_grid(self.estimator.alphas, "alphas")
        eps = check_number(self.estimator.eps, "eps", SMALLEST, 1)
        check_flag(self.estimator.copy_X, "copy_X")
        self.is_count = isinstance(alphas, int)
        if not isinstance(alphas, int):
            self.grid = np.tile(np.sort(alphas)[::-1], (len(ratios), 1))
            return
        with open_pool(1) as pool:
            tasks = (self.task_for(ratio, self.weights) for ratio in self.ratios)
            problems = (build_problem(task, self.options, pool)[0] for task in tasks)
            strengths = [default_grid(problem, alphas, eps) for problem in problems]
        self.grid = np.array(strengths) / self.weights.sum()

    def strengths(self, values: Array, weights: Array) -> Array:
        return values * weights.sum()

    def attributes(self, model: Any) -> dict[str, Any]:
        return {
            "alpha_": model.alpha,
            "alpha_min_": float(self.grid[self.choice("min")]),
            "alpha_1se_": float(self.grid[self.choice("1se")]),
            "alphas_": self.grid if self.is_count and len(self.ratios) > 1 else self.grid[0],
            "mse_path_": np.squeeze(np.moveaxis(self.trials["loss"], 0, -1)).copy(),
        }


@documented(ElasticNet, LogisticRegressionCV)
class ElasticNetCV(LinearRegressor, CrossValidated, Summarized):
    """`fastlr.ElasticNet`, with `alpha` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of floats
        The values to try, from 0, for L2, to 1, for L1.
    alphas : int or array
        The values to try, or how many to take from the default grid of `fastlr.path`. That grid
        ends once the held-out score has turned or is flat, which may be sooner or later.
    eps : float
        The last value of that grid over its first, before it is extended.
    scoring : str or callable
        As in scikit-learn. None is minus the mean squared error.

    Attributes
    ----------
    alpha_ : float
        The chosen strength.
    alpha_min_ : float
        The strength with the best mean score, whatever the `rule`.
    alpha_1se_ : float
        The strongest within a standard error of that score, whatever the `rule`.
    l1_ratio_
    alphas_ : ndarray of shape (n_alphas,), or (n_l1_ratios, n_alphas) for several default grids
        The strengths that were tried, in falling order.
    l1_ratios_
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds), without axes of length 1
        The held-out mean squared errors.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        The held-out scores.
    n_nonzero_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        The number of features in use in each fit to a fold.
    coef_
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
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = fastlr.ElasticNetCV(l1_ratio=[0.5, 0.9]).fit(X, 2 * X[:, 0] + 1)
    >>> model.predict([[1, 0, 0]]).round(1)
    array([3.])
    """

    __module__ = "fastlr"
    _search_type = _RegressionSearch

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Rule = "min",
        scoring: Any = None,
        fit_intercept: bool = True,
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
        precompute: Any = "auto",
        copy_X: bool = True,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.alphas = alphas
        self.eps = eps
        self.cv = cv
        self.rule = rule
        self.scoring = scoring
        self.fit_intercept = fit_intercept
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


@documented(ElasticNetCV)
class LassoCV(ElasticNetCV):
    """`fastlr.Lasso`, with `alpha` chosen by cross-validation.

    Attributes
    ----------
    alpha_
    alpha_min_
    alpha_1se_
    l1_ratio_
    alphas_
    l1_ratios_
    mse_path_
    scores_
    n_nonzero_
    coef_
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
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> np.flatnonzero(fastlr.LassoCV(rule="1se").fit(X, 2 * X[:, 0] + 1).coef_)
    array([0])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Rule = "min",
        scoring: Any = None,
        fit_intercept: bool = True,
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
        precompute: Any = "auto",
        copy_X: bool = True,
    ) -> None:
        super().__init__(
            l1_ratio=1.0,
            alphas=alphas,
            eps=eps,
            cv=cv,
            rule=rule,
            scoring=scoring,
            fit_intercept=fit_intercept,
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
