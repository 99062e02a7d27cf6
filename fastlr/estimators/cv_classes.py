"""The search of `LogisticRegressionCV`, for classes and for successes out of trials."""

from typing import Any

import numpy as np

from fastlr.estimators.binomial import check_binomial
from fastlr.estimators.labels import check_labels, present_classes, row_weights
from fastlr.estimators.logistic import LogisticRegression
from fastlr.estimators.search import Search, check_ratios
from fastlr.estimators.solving import check_l1_ratio, fitted_attributes, unless_deprecated
from fastlr.multifit.cv import Fold, choose
from fastlr.multifit.path import check_grid
from fastlr.multifit.solution import stack
from fastlr.runtime.types import Array
from fastlr.validation.options import Task
from fastlr.validation.values import SMALLEST, as_floats, check_flag, check_number, check_offset

DEFAULT_COUNT = 10  # of `Cs` and `alphas`
DECADES = 4  # A grid given as a count starts as scikit-learn's: so far to each side of C=1.


class ClassifierSearch(Search):
    plain = LogisticRegression
    parameter = "C"
    weaker = 10.0
    loss_scoring = "neg_log_loss"
    is_stratified = True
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
        return super().usable_folds() if self.can_train(np.arange(self.A.shape[0])) else []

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
        model = model.sparsify() if model.sparse_coef else model.densify()
        record = fitted_attributes([fit.rest for fit in fits])
        return model._commit(**record | vars(model) | {"multi_class_": self.scheme})

    def attributes(self, model: Any) -> dict[str, Any]:
        best, simplest = (float(self.grid[self.choice(rule)]) for rule in ("min", "1se"))
        return {
            "C_min_": best,
            "C_1se_": simplest,
            "alpha_min_": 1 / best,
            "alpha_1se_": 1 / simplest,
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


class BinomialSearch(ClassifierSearch):
    """Each row counts successes out of trials, and stays whole in one fold."""

    def __init__(self, n_trials: Any, *arguments: Any) -> None:
        self.n_trials = n_trials
        super().__init__(*arguments)

    def check_data(self, y: Any, offset: Any) -> None:
        n_rows = self.A.shape[0]
        self.binomial = check_binomial(y, self.n_trials, n_rows)
        self.classes, self.scheme = np.arange(2), self.estimator._check_scheme(2)
        self.y = (self.binomial.successes > 0).astype(int)  # Splitters stratify by this.
        self.row_weights = self.weights
        self.weights = self.weights * self.binomial.trials  # The held-out loss is per trial.
        shares = self.binomial.successes / np.maximum(self.binomial.trials, 1)
        offset = None if offset is None else check_offset(offset, n_rows, 1)
        self.task = Task(self.A, shares, "logistic", offset=offset)

    def can_train(self, rows: Array) -> bool:
        return all(self.row_weights[rows] @ counts[rows] > 0 for counts in self.binomial)

    def task_for(self, ratio: float, weights: Array) -> Task:
        per_trial = weights / np.maximum(self.binomial.trials, 1)
        y, weighted = self.binomial.proportions(per_trial, self.estimator.class_weight)
        return Search.task_for(self, ratio, weighted)._replace(y=y)

    def fold(self, f: int, ratio: float) -> Fold:
        return super().fold(f, ratio)._replace(proportions=self.task.y)

    def held_out(self, rows: Array) -> tuple[Any, ...]:
        rows, labels, weights = self.binomial.as_labels(rows, self.row_weights)
        offset = self.task.offset
        return self.matrix[rows], labels, weights, None if offset is None else offset[rows]

    def refit_model(self, model: Any) -> Any:
        y, offset = self.binomial.successes, self.task.offset
        return model.fit(self.A, y, self.sample_weight, offset, trials=self.n_trials)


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
