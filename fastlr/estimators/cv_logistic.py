"""Logistic regression, with its penalty chosen by cross-validation."""

from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from fastlr.estimators.labels import check_labels, present_classes, row_weights
from fastlr.estimators.logistic import LogisticClassifier, LogisticRegression
from fastlr.estimators.scoring import apply_scorer, check_scoring
from fastlr.estimators.search import CrossValidated, Rule, Search, check_ratios
from fastlr.estimators.solving import (
    AnySolver,
    PenaltyName,
    check_l1_ratio,
    fitted_attributes,
    unless_deprecated,
)
from fastlr.multifit.cv import choose
from fastlr.multifit.path import check_grid
from fastlr.multifit.solution import stack
from fastlr.runtime import memory
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask, refuse_dask
from fastlr.validation.options import Seed, Selection, Task
from fastlr.validation.values import SMALLEST, as_floats, check_flag, check_number, check_offset

DEFAULT_COUNT = 10  # of `Cs` and `alphas`
DECADES = 4  # A grid given as a count starts as scikit-learn's: so far to each side of C=1.


class _ClassifierSearch(Search):
    plain = LogisticRegression
    parameter = "C"
    weaker = 10.0
    loss_scoring = "neg_log_loss"
    classes: Array

    def check_data(self, y: Any, offset: Any) -> None:
        n_rows = self.A.shape[0]
        labels = check_labels(y, n_rows, self.sample_weight, self.estimator.class_weight)
        self.classes, self.y = labels.classes, labels.classes[labels.codes]
        self.weights = self.weights * present_classes(labels)[labels.codes]
        self.scheme = self.estimator._check_scheme(len(self.classes))
        is_binary = self.scheme == "binary"
        if offset is not None:
            offset = check_offset(offset, n_rows, 1 if is_binary else len(self.classes))
        self.task = Task(
            self.A, labels.codes, "logistic" if is_binary else "softmax", offset=offset
        )

    def check_grid(self) -> None:
        estimator = self.estimator
        self.refit = check_flag(estimator.refit, "refit")
        self.keeps_fits = check_flag(estimator.store_paths, "store_paths") or not self.refit
        if estimator.use_legacy_attributes not in (False, "warn", "deprecated"):
            raise ValueError("use_legacy_attributes must be False: only the newer shapes exist.")
        if estimator.penalty is None:
            raise ValueError("penalty=None leaves nothing to choose. Use LogisticRegression.")
        given = check_ratios(estimator.l1_ratios, "l1_ratios")
        given = [None] if given == ["warn"] else given
        ratios = [check_l1_ratio(estimator.penalty, ratio, "l1_ratios") for ratio in given]
        self.ratios = np.array(ratios[:1] if estimator.penalty in ("l1", "l2") else ratios)
        Cs = _check_Cs(unless_deprecated(estimator.Cs, DEFAULT_COUNT), estimator.alphas)
        self.is_count = isinstance(Cs, int)
        values = np.logspace(-DECADES, DECADES, Cs) if isinstance(Cs, int) else Cs
        self.grid = np.tile(values, (len(self.ratios), 1))

    def strengths(self, values: Array, weights: Array) -> Array:
        return 1 / values

    def can_train(self, rows: Array) -> bool:
        return bool(np.count_nonzero(np.bincount(self.task.y[rows], self.weights[rows])) > 1)

    def usable_folds(self) -> list[int]:
        """If only one class has weight, every penalty gives the same model, and none is tried."""
        return super().usable_folds() if self.can_train(np.arange(len(self.y))) else []

    def task_for(self, ratio: float, weights: Array) -> Task:
        weighted = row_weights(self.classes, self.task.y, weights, self.estimator.class_weight)
        return super().task_for(ratio, np.asarray(weighted))

    def final_model(self) -> Any:
        """Without a refit, average each fold's best model, or with "1se" those at the choice."""
        if self.refit or not self.folds:
            return super().final_model()
        choice, scores = self.choice(), self.trials["score"]
        places = [
            (f, *(choice if self.rule == "1se" else choose(scores[[f]], 1 / self.grid, "min")))
            for f in self.folds
            if not np.isnan(scores[f]).all()
        ]
        folds, rs, ks = np.transpose(places)
        fits = list(self.trials["fit"][folds, rs, ks])
        model = self.model_at(self.grid[rs, ks].mean(), self.ratios[rs].mean(), fits)
        record = fitted_attributes([fit.rest for fit in fits])
        return model._commit(**record | vars(model), multi_class_=self.scheme)

    def attributes(self, model: Any) -> dict[str, Any]:
        return {
            "C_": model.C,
            "alpha_": 1 / model.C,
            "Cs_": self.grid[0],
            "alphas_": 1 / self.grid[0],
            "n_iter_": self.trials["n_iter"].copy(),
            "_paths": self._pack_paths() if self.estimator.store_paths and self.folds else None,
        }

    def _pack_paths(self) -> tuple[Any, ...]:
        """Return what `coefs_paths_` is built from, as arrays and plain values that pickle."""
        fits, n_features = list(self.trials["fit"][self.folds].ravel()), self.A.shape[1]
        coef = stack(fits, n_features)
        intercepts = np.ravel([fit.rest.intercept for fit in fits])
        usable = np.isin(np.arange(len(self.splits)), self.folds)
        parts = coef.data, coef.indices, coef.indptr
        return parts, n_features, intercepts if self.options.intercept else None, usable


def _check_Cs(Cs: Any, alphas: Any) -> int | Array:
    if not np.array_equal(alphas, DEFAULT_COUNT):
        if not np.array_equal(Cs, DEFAULT_COUNT):
            raise ValueError("Set either alphas or Cs, not both.")
        alphas = check_grid(alphas, "alphas")
        with np.errstate(divide="ignore"):
            Cs = alphas if isinstance(alphas, int) else 1 / alphas
    if np.ndim(Cs) == 1 and len(Cs):  # Unlike a strength, a C may be infinite.
        return np.array([check_number(C, "Cs", SMALLEST, np.inf) for C in as_floats(Cs, "Cs")])
    return check_grid(Cs, "Cs")


@documented(LogisticRegression)
class LogisticRegressionCV(LogisticClassifier, CrossValidated):
    """`fastlr.LogisticRegression`, with `C` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    Cs : int or array
        The values to try, or how many to space evenly in their logarithm from 1e-4 to 1e4. That
        grid goes on, at either end, until the held-out score has turned or is flat.
    alphas : int or array
        `1 / Cs`, as scikit-learn spells it from 1.10. Set one or the other.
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
    _search_type = _ClassifierSearch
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
        penalty: Literal[PenaltyName, "deprecated"] = "deprecated",
        class_weight: Any = None,
        fit_intercept: bool = True,
        solver: AnySolver = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        positive: bool = False,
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
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.sparse_coef = sparse_coef
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.use_legacy_attributes = use_legacy_attributes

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

    @documented(LogisticClassifier.score)
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Measure the predictions for X against `y`.

        Returns
        -------
        float
            The score that `scoring` names, or the accuracy if it names none.
        """
        if self.scoring in (None, "warn", "accuracy"):
            return super().score(X, y, sample_weight, offset)
        if is_dask(X):
            refuse_dask()
        self._require_fitted()
        scorer = check_scoring(self.scoring, np.asarray(self.classes_))
        return apply_scorer(scorer, self, X, y, sample_weight, offset)

    def _migrate(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        return super()._migrate(state, format) | {"store_paths": True}  # Format 1 always kept them.
