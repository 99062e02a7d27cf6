"""What the cross-validated estimators share: splitting, scoring, warnings and the last fit."""

import numbers
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from fastlr.estimators.base import LinearModel
from fastlr.estimators.solving import solve_options
from fastlr.multifit.cv import Fold, Scorer, Study, Trial, cross_validate
from fastlr.multifit.solution import PackedFit, stack
from fastlr.runtime.types import Array
from fastlr.validation.matrix import check_operand
from fastlr.validation.prepared import Prepared
from fastlr.validation.values import check_choice, check_number

Split = tuple[Array, Array]  # the rows to train on, and those to hold out

_MODEL_OPTIONS = "intercept", "penalty_factor", "standardize", "positive"


class Trials(NamedTuple):
    """The outcome of a search. Tables have the shape (n_folds, n_l1_ratios, n_strengths)."""

    fits: list[PackedFit]  # in the order of a flattened table
    losses: Array
    scores: Array
    n_iter: Array


class CrossValidated(LinearModel):
    """A model whose penalty is chosen among the fits of a `_plain` estimator."""

    cv: Any
    rule: str
    scoring: Any
    tol: float
    _plain: type[LinearModel]
    _loss_scoring: str  # the name of the default score

    def _options(self) -> Any:
        """Check the parameters, and draw one seed for all fits."""
        check_choice(self.rule, "rule", ("min", "1se"))
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be a name, a function or None, not {self.scoring!r}.")
        return solve_options(self)

    def _study(self, *data: Any, options: Any) -> Study:
        A, y, loss, offset = data
        return Study(A, y, loss, offset, options)

    def _splits(self, X: Any, y: Array, groups: Any) -> list[Split]:
        if isinstance(X, Prepared):
            raise TypeError("Splitters and scorers need X itself, not the result of `prepare`.")
        cv = self.cv
        if groups is not None and (cv is None or isinstance(cv, numbers.Integral)):
            kind = StratifiedGroupKFold if is_classifier(self) else GroupKFold
            cv = kind(5 if cv is None else cv)
        splitter = check_cv(cv, y, classifier=is_classifier(self))
        found = splitter.split(X, y) if groups is None else splitter.split(X, y, groups=groups)
        rows = np.arange(len(y))
        try:
            return [(rows[train], rows[test]) for train, test in found]
        except IndexError as error:
            raise ValueError(f"cv must give pairs of arrays of row numbers: {error}") from None

    def _search(
        self,
        study: Study,
        make_fold: Callable[[int], Fold],
        usable: list[Any],
        grid: tuple[Array, Array],
        scorer: Scorer | None,
        options: Any,
    ) -> Trials:
        """Fit the usable folds at each L1 ratio and strength of `grid`. The others score NaN."""
        folds = np.flatnonzero(usable)
        reason = "no weight on one side of the split" + ", or a single class to train on" * (
            is_classifier(self)
        )
        if not len(folds):
            raise ValueError(f"cv gives no usable fold: each of its {len(usable)} has {reason}.")
        if not all(usable):
            message = (
                f"{len(usable) - len(folds)} of {len(usable)} folds are left out, for {reason}."
            )
            warnings.warn(message, stacklevel=3)
        trials = cross_validate(
            study,
            make_fold,
            folds.tolist(),
            *grid,
            options,
            scorer=scorer,
            keep_coef=is_classifier(self),
            n_jobs=options.n_jobs,
            verbose=options.verbose,
        )
        _warn_of_trouble(trials, self.tol)

        def table(values: list[Any], blank: float) -> Array:
            filled = np.full((len(usable), *grid[1].shape), blank)
            filled[folds] = np.reshape(values, (len(folds), *grid[1].shape))
            return filled

        return Trials(
            [trial.fit for trial in trials],
            table([trial.loss for trial in trials], np.nan),
            table([trial.score for trial in trials], np.nan),
            table([trial.fit.rest.n_iter for trial in trials], 0),
        )

    def _scorer(
        self,
        X: Any,
        offset: Array | None,
        held_out: Callable[[int], tuple[Array, Array, Array | None]],
        candidate: Callable[[int, int, Array, Any], LinearModel],
    ) -> Scorer | None:
        """Adapt `scoring`. `held_out(fold)` gives rows, their targets and their weights."""
        if self.scoring in (None, "warn", self._loss_scoring):
            return None
        scoring, matrix = get_scorer(self.scoring), check_operand(X)

        def for_fold(f: int) -> Callable[[int, int, PackedFit], float]:
            rows, y, weights = held_out(f)
            X_test = matrix[rows]

            def score(r: int, k: int, fit: PackedFit) -> float:
                model = candidate(r, k, stack([fit], matrix.shape[1]).toarray(), fit.rest.intercept)
                shift = None if offset is None else offset[rows]
                return apply_scoring(scoring, model, X_test, y, weights, shift)

            return score

        return for_fold

    def _plain_estimator(self, options: Any, **penalty: Any) -> Any:
        """Return the estimator that has this penalty, and all other parameters of this one."""
        taken = vars(self._plain())
        shared = {k: v for k, v in vars(self).items() if k in taken}
        quiet = {"verbose": 0, "random_state": options.seed}
        return self._plain(**shared | quiet | penalty)


def apply_scoring(
    scoring: Any, model: LinearModel, X: Any, y: Any, weights: Any, offset: Any
) -> float:
    """Call a scorer. It knows nothing of offsets, so it gets a model that adds them itself."""
    if offset is not None:
        model = model._with_offset(offset)
    return float(scoring(model, X, y, **{} if weights is None else {"sample_weight": weights}))


def final_attributes(model: Any, fits: list[PackedFit]) -> dict[str, Any]:
    """Return a fitted model's attributes, with `converged_` and `error_` covering these fits."""
    return {name: value for name, value in vars(model).items() if name.endswith("_")} | {
        "converged_": model.converged_ and all(fit.rest.converged for fit in fits),
        "error_": max(model.error_, *(fit.rest.error for fit in fits)),
    }


def check_ratios(ratios: Any, name: str) -> Array:
    values = np.atleast_1d(np.asarray(ratios, object))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a number or a non-empty list of them, not {ratios!r}.")
    return np.array([check_number(value, name, 0, 1) for value in values])


def training_weights(train: Array, weights: Array) -> Array:
    """A row that a splitter gives twice counts twice."""
    return weights * np.bincount(train, minlength=len(weights))


def _warn_of_trouble(trials: list[Trial], tol: float) -> None:
    failed = [trial.fit.rest for trial in trials if not trial.fit.rest.converged]
    if failed:
        counts = Counter(fit.status for fit in failed)
        causes = ", ".join(f"{count} {status!r}" for status, count in counts.items())
        warnings.warn(
            f"{len(failed)} of the {len(trials)} fits of the cross-validation did not converge to "
            f"tol={tol:g} ({causes}), so their scores may mislead. The largest relative error may "
            f"be {max(fit.error for fit in failed):.1e}. Raise max_iter, use solver='auto' if you "
            "named another, or leave out the weakest penalties.",
            ConvergenceWarning,
            stacklevel=4,
        )
