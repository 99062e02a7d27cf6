"""Logistic regression: binary, multiclass and multi-label."""

import warnings
from typing import Any, Self

import numpy as np

from fastlr.api import prepare_anywhere
from fastlr.estimators.base import ProbabilisticClassifier, describe_features
from fastlr.estimators.labels import (
    Labels,
    check_indicator,
    check_labels,
    is_indicator,
    row_weights,
)
from fastlr.estimators.solving import (
    fitted_attributes,
    solve_options,
    unless_deprecated,
    warm_starts,
    warn_of_trouble,
)
from fastlr.estimators.summarizing import Summarized
from fastlr.multifit.classes import solve_columns, solve_each, solve_pairs
from fastlr.results import Fit
from fastlr.validation.blocks import is_dask
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import SMALLEST, check_choice, check_flag, check_number

# "auto" and "deprecated" were the defaults of older scikit-learn releases.
_SCHEMES = {"ovr": "ovr", "ovo": "ovo"} | dict.fromkeys(
    ("multinomial", "auto", "deprecated"), "multinomial"
)


class LogisticClassifier(ProbabilisticClassifier, Summarized):
    """Prediction for the models that `multi_class` describes."""

    multi_class: str

    def _scheme(self) -> str:
        return getattr(self, "multi_class_", "") or _SCHEMES.get(self.multi_class, "multinomial")

    def _has_probabilities(self) -> bool:
        if self._scheme() == "ovo":
            raise AttributeError("multi_class='ovo' votes, and so gives no probabilities.")
        return True


class LogisticRegression(LogisticClassifier):
    """Minimises `C * sum(loss) + l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2`.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}, optional
        The older way to choose the penalty. By default `l1_ratio` and `C` choose it.
    C : float
        The inverse of the penalty's strength; `np.inf` for no penalty.
    alpha : float
        `1 / C`, as scikit-learn spells it from 1.10. Set one or the other.
    l1_ratio : float
        From 0, for L2, to 1, for L1.
    multi_class : {"multinomial", "ovr", "ovo"}
        For three or more classes: softmax, one against the rest, or a vote among pairs.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row of a class.
    fit_intercept : bool
        The intercept is never penalised.
    warm_start : bool
        Start from the current coefficients, if they still have the right shape.
    solver, tol, max_iter, standardize, penalty_factor, positive, selection
        See `fastlr.solve`.
    n_jobs, random_state, verbose
        See `fastlr.solve`.
    dual, intercept_scaling
        scikit-learn's. Neither has any bearing on this objective.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_scores, n_features)
        One row for two classes; else one for each class, label or (with `"ovo"`) pair.
    intercept_ : ndarray of shape (n_scores,)
    multi_class_ : {"binary", "multinomial", "ovr", "ovo", "multilabel"}
    converged_ : bool
        Whether the objective is within a relative `tol` of its minimum.
    error_ : float
        A bound on that relative error.
    n_iter_ : ndarray of shape (n_fits,)
    solver_ : str
    history_ : ndarray, or a list of them for several fits
        The error after each iteration.
    """

    __module__ = "fastlr"

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        multi_class: str = "multinomial",
        class_weight: Any = None,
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
        self.selection = selection
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.dual = dual
        self.intercept_scaling = intercept_scaling

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to class labels, or to a 2-D table of 0 and 1 with a column for each label.

        `offset` is added to the scores: a vector for two classes, else a column for each class.
        """
        check_flag(unless_deprecated(self.dual, False), "dual")
        check_number(unless_deprecated(self.intercept_scaling, 1), "intercept_scaling", SMALLEST)
        scheme = _SCHEMES[check_choice(self.multi_class, "multi_class", _SCHEMES)]
        C, ratio = self._penalty()
        options = solve_options(self) | {"l1": ratio / C, "l2": (1 - ratio) / C, "offset": offset}
        A = prepare_anywhere(X)
        features = describe_features(X, A.shape[1])
        on_workers = A.on_cluster and is_dask(y)
        if not on_workers and is_indicator(y):
            fits = self._solve_labels(A, check_indicator(y, A.shape[0]), sample_weight, options)
            classes, scheme = np.arange(len(fits)), "multilabel"
        else:
            if on_workers:
                from fastlr.estimators import cluster

                labels = cluster.check_labels(A, y, sample_weight, self.class_weight)
            else:
                labels = check_labels(y, A.shape[0], sample_weight, self.class_weight)
            classes, scheme = labels.classes, "binary" if len(labels.classes) == 2 else scheme
            fits = self._solve_classes(A, labels, scheme, options)
        warn_of_trouble(fits, self.tol)
        return self._commit(
            classes_=classes, multi_class_=scheme, **features, **fitted_attributes(fits)
        )

    def _penalty(self) -> tuple[float, float]:
        """Return `C` and `l1_ratio`. As in scikit-learn, `penalty` overrules them."""
        penalty = check_choice(
            self.penalty, "penalty", ("l1", "l2", "elasticnet", None, "deprecated")
        )
        C = check_number(unless_deprecated(self.C, 1.0), "C", SMALLEST, np.inf)
        if (alpha := check_number(self.alpha, "alpha")) != 1:
            if C != 1:
                raise ValueError(f"Set either alpha or C, not both: alpha={alpha:g} and C={C:g}.")
            C = 1 / alpha if alpha else np.inf
        if penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = 0.0 if self.l1_ratio is None else check_number(self.l1_ratio, "l1_ratio", 0, 1)
        if penalty is None:
            if C not in (1, np.inf) or ratio:
                warnings.warn("penalty=None overrules C and l1_ratio.", stacklevel=3)
            C = np.inf
        elif penalty in ("l1", "l2"):
            if ratio not in (0, penalty == "l1"):
                warnings.warn(f"penalty={penalty!r} overrules l1_ratio={ratio}.", stacklevel=3)
            ratio = float(penalty == "l1")
        return C, ratio

    def _is_penalized(self) -> bool:
        return self.penalty is not None and self._penalty()[0] < np.inf

    def _solve_classes(
        self, A: Prepared, labels: Labels, scheme: str, options: dict[str, Any]
    ) -> list[Fit]:
        classes, codes, weights = labels
        n = len(classes)
        if scheme == "multinomial" and self.solver == "liblinear":
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification (n_classes >= "
                "3). Use solver='auto' for softmax, or multi_class='ovr' for LIBLINEAR's scheme."
            )
        n_scores = {"binary": 1, "ovo": n * (n - 1) // 2}.get(scheme, n)
        n_fits = 1 if scheme == "multinomial" else n_scores
        options = options | {"starts": warm_starts(self, n_fits, (n_scores, A.shape[1]))}
        if scheme == "ovo":
            return solve_pairs(A, codes, weights, **options)
        if scheme == "ovr":
            return solve_columns(
                A, n, lambda k: {"y": codes == k}, sample_weight=weights, **options
            )
        task = {"y": codes, "loss": "logistic" if scheme == "binary" else "softmax"}
        return solve_each(A, 1, lambda _: task, sample_weight=weights, **options)

    def _solve_labels(
        self, A: Prepared, table: Any, sample_weight: Any, options: dict[str, Any]
    ) -> list[Fit]:
        def task(k: int) -> dict[str, Any]:
            codes = table[:, [k]].toarray().ravel().astype(np.intp)
            weights = row_weights(np.arange(2), codes, sample_weight, self.class_weight)
            return {"y": codes, "sample_weight": weights}

        n = table.shape[1]
        return solve_columns(A, n, task, starts=warm_starts(self, n, (n, A.shape[1])), **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
