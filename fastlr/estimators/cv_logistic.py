"""Logistic regression, with its penalty chosen by cross-validation."""

from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp

from fastlr.estimators.cv_classes import DEFAULT_COUNT, BinomialSearch, ClassifierSearch
from fastlr.estimators.cv_labels import LabelSearch
from fastlr.estimators.labels import is_indicator
from fastlr.estimators.logistic import LogisticClassifier, LogisticRegression
from fastlr.estimators.scoring import apply_scorer, check_scoring
from fastlr.estimators.search import CrossValidated, Rule
from fastlr.estimators.solving import AnySolver, PenaltyName
from fastlr.runtime import memory
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.options import Seed, Selection, none_if_zero


@documented(LogisticRegression)
class LogisticRegressionCV(LogisticClassifier, CrossValidated):
    """`fastlr.LogisticRegression`, with `C` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    Cs : int or array
        The values to try, or how many to space evenly in their logarithm from 1e-4 to 1e4. That
        grid ends once the held-out score has turned or is flat, which may be sooner or later.
    alphas : int or array
        `1 / Cs`, as scikit-learn spells it. Set one or the other.
    l1_ratios : list of floats
        The values to try, from 0, for L2, to 1, for L1.
    cv : int, splitter, or list of (train, test) pairs
        None is 5 folds. A number of folds is stratified for a classifier, and keeps groups
        together if `fit` is given any.
    rule : {"min", "1se"}
        Take the best mean score, or the strongest penalty within a standard error of it.
    scoring : str or callable
        As in scikit-learn. None is minus the log loss.
    refit : bool
        Fit the choice to all rows. Otherwise average the folds' own best models.
    store_paths : bool
        Keep the coefficients of every fit to a fold, for `coefs_paths_`.
    penalty : {"l1", "l2", "elasticnet"}
        The older way to choose the penalty. By default `l1_ratios` chooses it.
    use_legacy_attributes : False
        scikit-learn's. Only its newer shapes are offered.

    Attributes
    ----------
    C_ : float
        The chosen `C`.
    alpha_ : float
        Its inverse.
    C_min_ : float
        The `C` with the best mean score, whatever the `rule`.
    C_1se_ : float
        The least `C` within a standard error of that score, whatever the `rule`.
    alpha_min_ : float
        The inverse of `C_min_`.
    alpha_1se_ : float
        The inverse of `C_1se_`.
    l1_ratio_ : float
        The chosen share of L1.
    Cs_ : ndarray of shape (n_Cs,)
        The values that were tried.
    alphas_ : ndarray of shape (n_Cs,)
        Their inverses.
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
        The shares of L1 that were tried.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The held-out scores.
    n_nonzero_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The number of features in use in each fit to a fold.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The iterations of each fit to a fold.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_outputs, n_features + 1)
        Only with `store_paths=True`. The intercept comes last, if there is one. It is kept
        sparse, and built when it is read.
    classes_
    coef_
    intercept_
    multi_class_
    converged_
    error_
    solver_
    history_
    requires_offset_
    requires_trials_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = 2 * X[:, 0] + rng.logistic(size=200) > 0
    >>> model = fastlr.LogisticRegressionCV(l1_ratios=[1], rule="1se").fit(X, y)
    >>> model.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
    [True, False]
    """

    __module__ = "fastlr"
    multi_class = "multinomial"
    scores_: Array

    def __init__(
        self,
        *,
        Cs: Any = DEFAULT_COUNT,
        alphas: Any = DEFAULT_COUNT,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        rule: Rule = "min",
        scoring: Any = None,
        refit: bool = True,
        store_paths: bool = False,
        penalty: PenaltyName | Literal["deprecated"] = "deprecated",
        class_weight: Any = None,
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
        sparse_coef: bool = False,
        dual: bool = False,
        intercept_scaling: float = 1,
        use_legacy_attributes: Any = False,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.rule = rule
        self.scoring = scoring
        self.refit = refit
        self.store_paths = store_paths
        self.penalty = penalty
        self.class_weight = class_weight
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
        self.sparse_coef = sparse_coef
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.use_legacy_attributes = use_legacy_attributes

    @documented(LogisticRegression.fit, CrossValidated.fit)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        *,
        trials: Any = None,
    ) -> Self:
        """Choose the penalty, then fit to all rows. If this raises, the model is unchanged.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The features.

        Returns
        -------
        self
            The fitted model.
        """
        arguments = self, X, y, sample_weight, none_if_zero(offset)
        if trials is not None:
            found = BinomialSearch(trials, *arguments).run(groups)
            return self._commit(**found | {"requires_trials_": True})
        search = LabelSearch if is_indicator(y) else ClassifierSearch
        return self._commit(**search(*arguments).run(groups))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def __getattr__(self, name: str) -> Any:
        """Build `coefs_paths_`. As a property it would be built by `dir` and by a notebook."""
        if name != "coefs_paths_":
            return object.__getattribute__(self, name)
        if (paths := vars(self).get("_paths")) is None:
            raise AttributeError("coefs_paths_ exists only after a fit with store_paths=True.")
        parts, n_features, intercepts, usable = paths
        shape = *self.scores_.shape, -1, n_features + (intercepts is not None)
        n_rows = len(parts[2]) - 1
        memory.require(2 * n_rows * shape[-1], "coefs_paths_, as an array,")
        table = sp.csr_array(parts, shape=(n_rows, shape[-1])).toarray()
        if intercepts is not None:
            table[:, -1] = intercepts
        table = table.reshape(usable.sum(), *shape[1:])
        if usable.all():
            return table
        filled = np.full((len(usable), *table.shape[1:]), np.nan)
        filled[usable] = table
        return filled

    def _score_labels(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        if self.scoring in (None, "warn", "accuracy"):
            return super()._score_labels(X, y, sample_weight, offset)
        if is_dask(X):
            refuse_dask()
        self._require_fitted()
        classes = None if self._scheme() == "multilabel" else np.asarray(self.classes_)
        scorer = check_scoring(self.scoring, classes)
        return apply_scorer(scorer, self, X, y, sample_weight, offset)

    def _migrate(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        return super()._migrate(state, format) | {"store_paths": True}  # Format 1 always kept them.
