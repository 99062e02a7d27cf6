"""Linear models fitted by stochastic gradient descent, all at once or batch by batch."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from fastlr.estimators.base import LinearRegressor, ProbabilisticClassifier
from fastlr.estimators.labels import (
    COLUMN_VECTOR,
    Labels,
    check_labels,
    encode,
    require_target,
    row_weights,
)
from fastlr.estimators.sgd_base import SGDModel
from fastlr.matrix.layouts import Layout, n_rows
from fastlr.objective.data import Samples
from fastlr.objective.hinge import HingeLoss, OneVsRestLoss
from fastlr.objective.losses import LogisticLoss, Loss, SquaredLoss
from fastlr.runtime.types import Array
from fastlr.validation.values import (
    as_floats,
    check_choice,
    check_n_jobs,
    check_offset,
    check_vector,
    check_weights,
)

_BINARY_LOSSES: dict[str, HingeLoss | LogisticLoss] = {
    "hinge": HingeLoss(),
    "log_loss": LogisticLoss(),
}


@dataclass(eq=False, repr=False)
class SGDClassifier(SGDModel, ProbabilisticClassifier):
    """Minimises `weighted mean of the loss + alpha * penalty` by stochastic gradient descent.

    Parameters
    ----------
    loss : {"hinge", "log_loss"}
        A linear SVM, or logistic regression. Three or more classes are fitted one against the rest.
    penalty : {"l2", "l1", "elasticnet", None}
    alpha : float
    l1_ratio : float
        The share of L1 in `"elasticnet"`.
    learning_rate : {"auto", "adagrad", "ftrl", "invscaling", "constant", "adaptive", "optimal"}
        `"auto"` gives each feature a step that suits its scale and frequency. With `eta0` or
        `power_t` it means `"invscaling"`. The last four are scikit-learn's schedules.
    eta0 : float, optional
        The first step, in the units of X. By default each feature gets its own.
    power_t : float, optional
        The exponent of `"invscaling"`: by default 0.5, and 0.25 in `SGDRegressor`.
    batch_size : int
        The number of rows in a step.
    average : bool or int
        Report the mean of the coefficients over all steps, or from this row on.
    max_iter, tol, n_iter_no_change
        `fit` stops when this many epochs in a row have improved the objective by less than `tol`.
        `tol=None` runs `max_iter` epochs.
    early_stopping, validation_fraction
        Watch the `score` of this share of the rows, held out, in place of the objective.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row of a class.
    warm_start : bool
        Start `fit` from the current coefficients, if they still have the right shape.
    fit_intercept, shuffle : bool
    standardize, penalty_factor, positive, random_state, verbose
        See `fastlr.solve`.
    epsilon, n_jobs
        scikit-learn's. Neither has any bearing on these losses.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for three or more
    intercept_ : ndarray of shape (1,) or (n_classes,)
    converged_ : bool
        Whether the stop rule was met. It is no promise about the distance from the optimum.
    n_iter_ : int
        The epochs of the last call.
    t_ : float
        One more than the number of rows passed over.
    solver_ : str
    """

    __module__ = "fastlr"
    _default_power = 0.5

    loss: str = "hinge"
    _: KW_ONLY
    class_weight: Any = None
    n_jobs: int | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fit to class labels. `offset` is added to the scores, with a column for each."""
        layout, features = self._check_rows(X)
        labels = check_labels(y, n_rows(layout), sample_weight, self.class_weight)
        task = self._task(layout, labels, offset)
        return self._fit(*task, (coef_init, intercept_init), classes_=labels.classes, **features)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Pass over a batch once, in O(its non-zeros). If this raises, the model is unchanged.

        The first call needs all the `classes`. `coef_init` and `intercept_init` start the stream
        from another model's coefficients.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since a batch cannot "
                "tell how common the classes are. Pass a dict, as from compute_class_weight."
            )
        layout, features = self._check_batch(X)
        classes = self._stream_classes(classes)
        codes = _codes_among(classes, *encode(y, n_rows(layout)))
        weights = row_weights(classes, codes, sample_weight, self.class_weight)
        task = self._task(layout, Labels(classes, codes, weights), offset)
        return self._partial_fit(*task, (coef_init, intercept_init), classes_=classes, **features)

    def _stream_classes(self, classes: Any) -> Array:
        known = getattr(self, "classes_", None)
        if classes is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return np.asarray(known)
        if known is not None and np.array_equal(classes, known):
            return np.asarray(known)
        listed = list(classes)
        given = encode(listed, len(listed))[0] if listed else np.empty(0)
        if len(given) < 2:
            raise ValueError(f"classes must hold at least 2 classes, not {given.tolist()}.")
        if known is not None and not np.array_equal(given, known):
            raise ValueError(
                f"classes={given.tolist()} is not the same as on the last call to partial_fit, "
                f"which was {list(known)}."
            )
        return given

    def _task(self, X: Layout, labels: Labels, offset: Any) -> tuple[Samples, Loss]:
        check_n_jobs(self.n_jobs)
        binary = _BINARY_LOSSES[check_choice(self.loss, "loss", _BINARY_LOSSES)]
        classes, codes, weights = labels
        n = len(classes)
        loss = binary if n == 2 else OneVsRestLoss(binary, n, binary.lipschitz)
        weights = np.ones(len(codes)) if weights is None else weights
        offsets = check_offset(offset, len(codes), loss.width())
        return Samples(X, codes.astype(np.float64), weights, offsets), loss

    def _held_out_rows(self, y: Array, fraction: float, seed: int) -> Array:
        return next(StratifiedShuffleSplit(test_size=fraction, random_state=seed).split(y, y))[1]

    def _held_out_score(self, y: Array, scores: Array, weights: Array) -> float:
        best = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        return float(np.average(best == y, weights=weights))

    def _has_probabilities(self) -> bool:
        if self.loss != "log_loss":
            raise AttributeError(f"probability estimates are not available for loss={self.loss!r}")
        return True


def _codes_among(classes: Array, present: Array, codes: Array) -> Array:
    """Turn places among the classes that a batch holds into places among all the classes."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in places]:
        raise ValueError(f"y has labels that are not in classes: {unknown[:10]}.")
    return np.array([places[label] for label in present.tolist()]).take(codes)


class SGDRegressor(SGDModel, LinearRegressor):
    """Minimises `weighted mean of (y - prediction)^2 / 2 + alpha * penalty` by SGD.

    `loss` must be `"squared_error"`. The other parameters and the attributes are those of
    `SGDClassifier`, without the ones about classes; `coef_` has shape (n_features,).
    """

    __module__ = "fastlr"
    _default_power = 0.25

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fit to one target. `offset` is added to the predictions."""
        layout, features = self._check_rows(X)
        task = self._task(layout, y, sample_weight, offset)
        return self._fit(*task, (coef_init, intercept_init), **features)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Pass over a batch once. See `SGDClassifier.partial_fit`."""
        layout, features = self._check_batch(X)
        task = self._task(layout, y, sample_weight, offset)
        return self._partial_fit(*task, (coef_init, intercept_init), **features)

    def _task(self, X: Layout, y: Any, sample_weight: Any, offset: Any) -> tuple[Samples, Loss]:
        check_choice(self.loss, "loss", ("squared_error",))
        require_target(y)
        n, y = n_rows(X), as_floats(y, "y")
        if y.shape == (n, 1):
            warnings.warn(COLUMN_VECTOR, DataConversionWarning, stacklevel=3)
        rows = check_vector(y, "y", n), check_weights(sample_weight, n), check_offset(offset, n, 1)
        return Samples(X, *rows), SquaredLoss()

    def _as_coef(self, table: Array) -> Array:
        return table[:-1, 0]

    def _held_out_rows(self, y: Array, fraction: float, seed: int) -> Array:
        return next(ShuffleSplit(test_size=fraction, random_state=seed).split(y))[1]

    def _held_out_score(self, y: Array, scores: Array, weights: Array) -> float:
        return float(r2_score(y, scores[:, 0], sample_weight=weights))
