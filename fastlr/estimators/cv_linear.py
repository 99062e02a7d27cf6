"""The lasso and the elastic net, with their penalty chosen by cross-validation."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import column_or_1d

from fastlr.api import prepare
from fastlr.estimators.base import LinearRegressor, describe_features
from fastlr.estimators.cv_base import (
    CrossValidated,
    check_ratios,
    final_attributes,
    training_weights,
)
from fastlr.estimators.linear import ElasticNet, check_targets
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.cv import Fold, choose
from fastlr.multifit.path import check_grid
from fastlr.runtime.types import Array
from fastlr.validation.values import SMALLEST, check_flag, check_number, check_vector, check_weights


class ElasticNetCV(LinearRegressor, CrossValidated, Summarized):
    """`fastlr.ElasticNet`, with `alpha` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of floats
        The values to try, from 0, for L2, to 1, for L1.
    alphas : int or array
        The values to try, or how many to take from the default grid of `fastlr.path`.
    eps : float
        The last value of that grid over its first.
    cv, rule
        See `fastlr.LogisticRegressionCV`. A number of folds means `KFold`, or `GroupKFold`.
    scoring : str or callable, optional
        As in scikit-learn. The default is minus the mean squared error.
    fit_intercept, solver, tol, max_iter, standardize, penalty_factor, positive, selection
        See `fastlr.ElasticNet`.
    n_jobs, random_state, verbose, precompute, copy_X
        See `fastlr.ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The choice.
    alphas_ : ndarray of shape (n_alphas,), or (n_l1_ratios, n_alphas) for several default grids
        In falling order.
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
    mse_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds), without axes of length 1
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    converged_, error_
        Over the last fit and every fit to a fold.
    coef_, intercept_, dual_gap_, n_iter_, solver_, history_
        Of the last fit, to all rows.
    """

    __module__ = "fastlr"
    _plain = ElasticNet
    _loss_scoring = "neg_mean_squared_error"

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: str = "min",
        scoring: Any = None,
        fit_intercept: bool = True,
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
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.precompute = precompute
        self.copy_X = copy_X

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty, then fit to all rows. `groups` goes to the splitter."""
        options, ratios = self._options(), check_ratios(self.l1_ratio, "l1_ratio")
        grid, eps = check_grid(self.alphas, "alphas"), check_number(self.eps, "eps", SMALLEST, 1)
        check_flag(self.copy_X, "copy_X")
        A = prepare(X)
        n_rows, features = A.shape[0], describe_features(X, A.shape[1])
        y = check_vector(column_or_1d(check_targets(y, n_rows), warn=True), "y", n_rows)
        weights = check_weights(sample_weight, n_rows)
        offset = None if offset is None else check_vector(offset, "offset", n_rows)
        study = self._study(A, y, "squared", offset, options=options)
        splits = self._splits(X, y, groups)
        if isinstance(grid, int):
            alphas = np.array([study.grid(weights, r, grid, eps) for r in ratios]) / weights.sum()
        else:
            alphas = np.tile(np.sort(grid)[::-1], (len(ratios), 1))

        def make_fold(f: int) -> Fold:
            train, test = splits[f]
            return Fold(training_weights(train, weights), weights[train].sum(), test, weights[test])

        def held_out(f: int) -> tuple[Array, Array, Array | None]:
            test = splits[f][1]
            return test, y[test], None if sample_weight is None else weights[test]

        def plain(r: int, k: int) -> Any:
            penalty = {"alpha": float(alphas[r, k]), "l1_ratio": float(ratios[r])}
            return self._plain_estimator(options, precompute=False, **penalty)

        def candidate(r: int, k: int, coef: Array, intercept: Any) -> Any:
            return plain(r, k)._commit(coef_=coef[0], intercept_=intercept)

        usable = [weights[train].any() and weights[test].any() for train, test in splits]
        scorer = self._scorer(X, offset, held_out, candidate)
        trials = self._search(study, make_fold, usable, (ratios, alphas), scorer, options)
        scores = trials.scores if scorer else 2 * trials.scores  # the loss is half the square
        model = plain(*choose(scores, alphas, self.rule)).fit(A, y, sample_weight, offset)
        return self._commit(
            **final_attributes(model, trials.fits) | features,
            alpha_=model.alpha,
            l1_ratio_=model.l1_ratio,
            alphas_=alphas if isinstance(grid, int) and len(ratios) > 1 else alphas[0],
            l1_ratios_=ratios,
            mse_path_=np.squeeze(np.moveaxis(2 * trials.losses, 0, -1)),
            scores_=scores,
        )


class LassoCV(ElasticNetCV):
    """`fastlr.Lasso`, with `alpha` chosen by cross-validation: `ElasticNetCV(l1_ratio=1)`."""

    __module__ = "fastlr"

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: str = "min",
        scoring: Any = None,
        fit_intercept: bool = True,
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
            selection=selection,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
            precompute=precompute,
            copy_X=copy_X,
        )
