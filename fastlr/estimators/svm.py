"""The linear support vector machine."""

from typing import Any, Literal

import numpy as np

from fastlr.estimators.classifier import BatchClassifier
from fastlr.estimators.logistic import LogisticRegression
from fastlr.estimators.solving import AnySolver
from fastlr.results import Fit
from fastlr.runtime.docstrings import documented
from fastlr.validation.options import LossName, Options, Seed, Task
from fastlr.validation.values import SMALLEST, check_choice, check_flag, check_number


@documented(LogisticRegression)
class LinearSVC(BatchClassifier):
    """A linear support vector machine, for two classes, many classes or many labels.

    Minimises `C * sum(loss)` plus `|w|^2 / 2` or `|w|_1`. The intercept is not penalised.

    Parameters
    ----------
    penalty : {"l2", "l1"}
        "l1" sets coefficients to zero.
    loss : {"squared_hinge", "hinge"}
        The hinge is `max(0, 1 - y z)`, for a score z and y of -1 or 1. Its square is quicker to
        fit, and only that runs on Dask or with solvers other than "auto" and "dual-cd".
    multi_class : {"ovr"}
        Each of three or more classes is fitted against the rest.
    dual : bool or "auto"
        scikit-learn's. It has no effect, since the optimum is the same.

    Attributes
    ----------
    classes_
    coef_ : ndarray of shape (n_outputs, n_features)
        One row for two classes; else one for each class or label.
    intercept_
    multi_class_ : {"binary", "ovr", "multilabel"}
        The kind of model.
    converged_
    error_
    n_iter_ : int
        The most iterations of any fit.
    solver_
    history_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["no", "no", "yes", "yes"]
    >>> model = fastlr.LinearSVC(loss="hinge", C=10).fit(X, y)
    >>> model.decision_function(X).round(2)
    array([-2., -1.,  1.,  2.])
    """

    __module__ = "fastlr"

    def __init__(
        self,
        penalty: Literal["l2", "l1"] = "l2",
        loss: Literal["squared_hinge", "hinge"] = "squared_hinge",
        *,
        C: float = 1.0,
        multi_class: Literal["ovr"] = "ovr",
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
        sparse_coef: bool = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        dual: bool | Literal["auto"] = "auto",
        intercept_scaling: float = 1,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.C = C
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
        self.sparse_coef = sparse_coef
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.dual = dual
        self.intercept_scaling = intercept_scaling

    def _objective(self) -> tuple[LossName, float, float]:
        loss = check_choice(self.loss, "loss", ("squared_hinge", "hinge"))
        strength = 1 / check_number(self.C, "C", SMALLEST, np.inf)
        is_l1 = check_choice(self.penalty, "penalty", ("l2", "l1")) == "l1"
        return (loss, strength, 0.0) if is_l1 else (loss, 0.0, strength)

    def _check_scheme(self, n_classes: int) -> str:
        if not (isinstance(self.dual, str) and self.dual == "auto"):
            check_flag(self.dual, "dual, unless it is 'auto',")
        check_number(self.intercept_scaling, "intercept_scaling", SMALLEST)
        if not (isinstance(self.multi_class, str) and self.multi_class == "ovr"):
            raise ValueError(
                f"multi_class must be 'ovr', not {self.multi_class!r}. For one joint model of all "
                "classes, as Crammer and Singer's is, use LogisticRegression."
            )
        return "binary" if n_classes == 2 else "ovr"

    def _is_penalized(self) -> bool:
        return any(self._objective()[1:])

    def _scheme(self) -> str:
        return getattr(self, "multi_class_", "ovr")

    def _fit_targets(self, task: Task, options: Options) -> tuple[list[Fit], dict[str, Any]]:
        fits, attributes = super()._fit_targets(task, options)
        return fits, attributes | {"n_iter_": int(attributes["n_iter_"].max())}
