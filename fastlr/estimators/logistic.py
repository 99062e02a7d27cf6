"""Logistic regression: binary, multiclass and multi-label."""

import warnings
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastlr.estimators.base import ProbabilisticClassifier
from fastlr.estimators.binomial import check_binomial, rows_by_outcome
from fastlr.estimators.classifier import BatchClassifier
from fastlr.estimators.solving import (
    AnySolver,
    PenaltyName,
    check_l1_ratio,
    fitted_attributes,
    unless_deprecated,
    warm_starts,
    warn_of_trouble,
)
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.classes import solve_each
from fastlr.results import Fit
from fastlr.runtime.docstrings import documented
from fastlr.validation.options import LossName, Options, Seed, Selection, Task
from fastlr.validation.values import SMALLEST, check_choice, check_flag, check_number

# "auto" and "deprecated" were the defaults of older scikit-learn releases.
_SCHEMES = {"ovr": "ovr", "ovo": "ovo"} | dict.fromkeys(
    ("multinomial", "auto", "deprecated"), "multinomial"
)
_TRIALS_NEEDED = (
    "This {} was fitted with trials, so it needs them to score. Pass the trials of these rows, or "
    "trials=1 if y holds labels. Within scikit-learn's searches and cross-validation, call "
    "sklearn.set_config(enable_metadata_routing=True) and leave `scoring` unset, or use "
    "fastlr.LogisticRegressionCV, which takes any scorer."
)


class LogisticClassifier(ProbabilisticClassifier, Summarized):
    """Prediction for the models that `multi_class` describes."""

    multi_class: str
    solver: str
    dual: bool
    intercept_scaling: float
    sparse_coef: bool

    __metadata_request__fit: ClassVar = {"trials": True}
    __metadata_request__score: ClassVar = {"trials": True}

    @documented(ProbabilisticClassifier.score)
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, trials: Any = None
    ) -> float:
        """Measure the predictions for X against `y`.

        Parameters
        ----------
        trials : int or array of shape (n_samples,)
            Each row's number of trials, of which y then counts the successes. Each trial is scored
            as a row. A model fitted with trials needs them; pass 1 if y holds labels.

        Returns
        -------
        float
            The accuracy, or the score that a cross-validated model's `scoring` names. A row of a
            multi-label model is accurate only if all its labels are right.
        """
        if trials is None:
            if hasattr(self, "requires_trials_"):
                raise ValueError(_TRIALS_NEEDED.format(type(self).__name__))
            return self._score_labels(X, y, sample_weight, offset)
        if self._coef_table().shape[0] > 1:
            raise ValueError("trials are for a model of two classes.")
        X, outcomes, weights, offset = rows_by_outcome(X, y, trials, sample_weight, offset)
        return self._score_labels(X, np.take(self.classes_, outcomes), weights, offset)

    def _score_labels(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        return super().score(X, y, sample_weight, offset)

    def _check_scheme(self, n_classes: int) -> str:
        """Check the parameters that choose among the kinds of model, and return the kind."""
        check_flag(unless_deprecated(self.dual, False), "dual")
        check_number(unless_deprecated(self.intercept_scaling, 1), "intercept_scaling", SMALLEST)
        check_flag(self.sparse_coef, "sparse_coef")
        scheme = _SCHEMES[check_choice(self.multi_class, "multi_class", _SCHEMES)]
        if n_classes == 2:
            return "binary"
        if scheme == "multinomial" and self.solver == "liblinear":
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification (n_classes >= "
                "3). Use solver='auto' for softmax, or multi_class='ovr' for LIBLINEAR's scheme."
            )
        return scheme

    def _migrate(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        return super()._migrate(state, format) | {"sparse_coef": False}

    def _scheme(self) -> str:
        return getattr(self, "multi_class_", "") or _SCHEMES.get(self.multi_class, "multinomial")

    def _has_probabilities(self) -> bool:
        if self._scheme() == "ovo":
            raise AttributeError("multi_class='ovo' votes, and so gives no probabilities.")
        return True


@documented()
class LogisticRegression(LogisticClassifier, BatchClassifier):
    """Logistic regression, for two classes, many classes or many labels.

    Minimises `C * sum(loss) + l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2`.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}
        The older way to choose the penalty. By default `l1_ratio` and `C` choose it.
    C : float
        The inverse of the penalty's strength; `np.inf` for no penalty.
    alpha : float
        `1 / C`, as scikit-learn spells it. Set one or the other.
    multi_class : {"multinomial", "ovr", "ovo"}
        For three or more classes: softmax, one against the rest, or a vote among pairs.
    solver : str
        "auto" chooses by the data. "cd", "saga", "admm" and "gd" take any penalty, and "sgd"
        any but `bounds`.
        "newton-cholesky", "newton-cg", "lbfgs", "bfgs", "cg" and "sag" take neither L1,
        `positive` nor `bounds`, and "dual-cd" also needs L2 on every feature. scikit-learn's
        "liblinear", "newton-cd", "newton-cd-gram", "svd", "cholesky", "lsqr" and "sparse_cg"
        mean "auto".
    sparse_coef : bool
        Keep `coef_` as a CSR matrix from the start. Under L1, many labels then need little memory.
    dual : bool
        scikit-learn's. It has no effect, since the optimum is the same.
    intercept_scaling : float
        scikit-learn's. It has no effect, since the intercept is not penalised.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. A class whose weights are all zero is here, and is never predicted.
    coef_ : ndarray or csr_matrix of shape (n_outputs, n_features)
        One row for two classes; else one for each class, label or (with "ovo") pair.
    intercept_ : ndarray of shape (n_outputs,)
        One for each row of `coef_`.
    multi_class_ : {"binary", "multinomial", "ovr", "ovo", "multilabel"}
        The kind of model.
    converged_
    error_
    n_iter_
    solver_
    history_
    requires_offset_
    requires_trials_ : True
        Only after a fit with `trials`, which `score` then needs too.
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]
    >>> model = fastlr.LogisticRegression(C=10).fit(X, y)
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([[1.5]]).round(2)
    array([[0.5, 0.5]])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        penalty: PenaltyName | Literal["deprecated"] | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        multi_class: Literal["multinomial", "ovr", "ovo"] = "multinomial",
        class_weight: Any = None,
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
        sparse_coef: bool = False,
        dual: bool = False,
        intercept_scaling: float = 1,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.multi_class = multi_class
        self.class_weight = class_weight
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
        self.sparse_coef = sparse_coef
        self.dual = dual
        self.intercept_scaling = intercept_scaling

    @documented()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, trials: Any = None
    ) -> Self:
        """Fit the model. If this raises, the model is unchanged.

        Parameters
        ----------
        y : array of shape (n_samples,) or (n_samples, n_labels)
            Class labels, or a table of 0 and 1 with a column for each label.
        trials : int or array of shape (n_samples,)
            Each row's number of trials. y then counts its successes, and the classes are 0 and 1.

        Returns
        -------
        self
            The fitted model.
        """
        task, options, attributes = self._check_input(
            X, y, self._objective(), sample_weight, offset
        )
        if trials is None:
            fits, found = self._fit_targets(task, options)
        else:
            fits, found = self._fit_binomial(task, options, trials)
        warn_of_trouble(fits, options.tol, attributes)
        return self._commit(**attributes, **found)

    def _objective(self) -> tuple[LossName, float, float]:
        C, ratio = self._penalty()
        return "logistic", ratio / C, (1 - ratio) / C

    def _penalty(self) -> tuple[float, float]:
        """Return `C` and `l1_ratio`. As in scikit-learn, `penalty` overrules them."""
        ratio = check_l1_ratio(self.penalty, self.l1_ratio)
        C = check_number(unless_deprecated(self.C, 1.0), "C", SMALLEST, np.inf)
        if (alpha := check_number(self.alpha, "alpha")) != 1:
            if C != 1:
                raise ValueError(f"Set either alpha or C, not both: alpha={alpha:g} and C={C:g}.")
            C = 1 / alpha if alpha else np.inf
        if self.penalty is not None:
            return C, ratio
        if C not in (1, np.inf) or ratio:
            warnings.warn("penalty=None overrules C and l1_ratio.", stacklevel=4)
        return np.inf, ratio

    def _is_penalized(self) -> bool:
        return self.penalty is not None and self._penalty()[0] < np.inf

    def _fit_binomial(
        self, task: Task, options: Options, trials: Any
    ) -> tuple[list[Fit], dict[str, Any]]:
        A = task.A
        binomial = check_binomial(task.y, trials, A.shape[0])
        y, weights = binomial.proportions(task.sample_weight, self.class_weight)
        kind = {"classes_": np.arange(2), "multi_class_": self._check_scheme(2)}
        task = task._replace(y=y, sample_weight=weights)
        starts = warm_starts(self, np.ones(1, bool), A.shape[1], 1)
        fits = solve_each(A, 1, lambda _: task, options, starts, self.sparse_coef)
        return fits, fitted_attributes(fits) | kind | {"requires_trials_": True}
