"""Linear models fitted by stochastic gradient descent, all at once or batch by batch."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from fastlr.estimators.base import LinearRegressor, ProbabilisticClassifier
from fastlr.estimators.labels import (
    COLUMN_VECTOR,
    Labels,
    check_labels,
    class_factors,
    encode,
    present_classes,
    require_target,
)
from fastlr.estimators.sgd_base import SGDModel, describe_run
from fastlr.estimators.sgd_parameters import ENTRIES
from fastlr.matrix.layouts import Layout, n_rows
from fastlr.multifit.classes import CERTAIN, fitted_outputs, renumber
from fastlr.objective.data import Samples
from fastlr.objective.hinge import HingeLoss, OneVsRestLoss
from fastlr.objective.losses import LogisticLoss, Loss, SquaredLoss
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.options import none_if_zero
from fastlr.validation.units import ABSENT
from fastlr.validation.values import (
    as_floats,
    check_block_weights,
    check_choice,
    check_n_jobs,
    check_offset,
    check_vector,
    require_weight,
)

_BINARY_LOSSES: dict[str, Loss] = {"hinge": HingeLoss(), "log_loss": LogisticLoss()}


@documented(ENTRIES)
@dataclass(eq=False, repr=False)
class SGDClassifier(SGDModel, ProbabilisticClassifier):
    """A linear SVM or logistic regression, fitted all at once or batch by batch.

    Minimises `weighted mean of the loss + alpha * penalty` by stochastic gradient descent. Three or
    more classes are fitted one against the rest. The features need no scaling.

    Parameters
    ----------
    loss : {"hinge", "log_loss"}
        A linear SVM, or logistic regression. Only "log_loss" gives probabilities.
    power_t : float
        The exponent of "invscaling". None means 0.5.
    n_jobs : int
        The most threads for a prediction. A fit uses one.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for three or more
        The coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept of each score.
    converged_
    n_iter_
    t_
    solver_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X, y = [[-2, 1], [-1, 0], [1, 0], [2, 1]], ["no", "no", "yes", "yes"]
    >>> fastlr.SGDClassifier().fit(X, y).predict([[3, 0]]).tolist()
    ['yes']

    A stream takes one batch at a time:

    >>> stream = fastlr.SGDClassifier("log_loss")
    >>> for _ in range(10):
    ...     stream = stream.partial_fit(X, y, classes=["no", "yes"])
    >>> stream.score(X, y)
    1.0
    """

    __module__ = "fastlr"
    __metadata_request__partial_fit: ClassVar = {"offset": True}
    _default_power = 0.5

    loss: Literal["hinge", "log_loss"] = "hinge"
    _: KW_ONLY
    class_weight: dict[Any, float] | Literal["balanced"] | None = None
    n_jobs: int | None = None

    @documented(ENTRIES)
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """Run epochs over the rows until the stop rule is met.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The labels. A class without weight stays in `classes_`, and is never predicted.

        Returns
        -------
        self
            The fitted model.
        """
        features = self._check_features(X)
        labels = check_labels(y, n_rows(features.X), sample_weight, self.class_weight)
        samples, loss = self._task(features.X, labels, offset)
        start = self._start_of_fit(coef_init, intercept_init, (loss.width(), samples.X.n_columns))
        present = present_classes(labels)
        if present.all():
            fitted = self._train(features, samples, loss, start)
            return self._commit(classes_=labels.classes, **fitted)

        # The classes with weight are fitted as if the others' rows were not there.
        table = np.zeros((samples.X.n_columns + 1, loss.width()))
        outputs, table[-1] = fitted_outputs(present, "binary" if loss.width() == 1 else "ovr")
        kept = np.flatnonzero(outputs)
        if len(kept) < 2:
            self._check_config(loss, samples.X.n_columns, features.labels)
            fitted = describe_run(features, samples, 0, True, 1.0)
        else:
            # Two classes share one score, unless offsets or bounds break the symmetry between them.
            mirrored = len(kept) == 2 and not (len(samples.offset) or self.positive)
            scores = kept[1:] if mirrored else kept
            codes = renumber(present)[labels.codes].astype(np.float64)
            samples = samples._replace(y=codes, offset=samples.offset.take(scores, axis=1))
            start = None if start is None else start.take(scores, axis=1)
            fitted = self._train(features, samples, self._loss(len(scores)), start)
            table[:, scores] = fitted.pop("_state").table()
            if mirrored:
                table[:, kept[0]] = -table[:, kept[1]]
        fitted |= {"coef_": self._as_coef(table), "intercept_": table[-1].copy()}
        self.__dict__.pop("_state", None)  # A stream would start afresh from the coefficients.
        return self._commit(classes_=labels.classes, **fitted)

    @documented(ENTRIES)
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
        """Pass over a batch once, in O(its non-zeros).

        If this raises, or the batch has no weight, the model is unchanged.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The labels.
        classes : array of shape (n_classes,)
            All the labels of the stream. The first call needs them.

        Returns
        -------
        self
            The updated model.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since a batch cannot "
                "tell how common the classes are. Pass a dict, as from compute_class_weight."
            )
        features = self._check_batch(X)
        classes = self._stream_classes(classes)
        codes = _codes_among(classes, *encode(y, n_rows(features.X)))
        weights = check_block_weights(sample_weight, len(codes))
        if self.class_weight is not None:
            totals = np.bincount(codes, weights, len(classes))
            weights = weights * class_factors(self.class_weight, classes, totals)[codes]
        task = self._task(features.X, Labels(classes, codes, weights), offset)
        return self._partial_fit(features, *task, (coef_init, intercept_init), classes_=classes)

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
        classes, codes, weights = labels
        loss = self._loss(1 if len(classes) == 2 else len(classes))
        weights = np.ones(len(codes)) if weights is None else weights
        offsets = check_offset(none_if_zero(offset), len(codes), loss.width())
        return Samples(X, codes.astype(np.float64), weights, offsets), loss

    def _loss(self, n_scores: int) -> Loss:
        binary = _BINARY_LOSSES[check_choice(self.loss, "loss", _BINARY_LOSSES)]
        return binary if n_scores == 1 else OneVsRestLoss(n_scores, binary)

    def _placeholders(self, table: Array) -> Array:
        return np.asarray(np.isin(table[-1], (ABSENT, -CERTAIN, CERTAIN)) & ~table[:-1].any(axis=0))

    def _held_out_rows(self, y: Array, fraction: float, seed: int) -> Array:
        return next(StratifiedShuffleSplit(test_size=fraction, random_state=seed).split(y, y))[1]

    def _held_out_score(self, y: Array, scores: Array, weights: Array) -> float:
        best = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        return float(np.average(best == y, weights=weights))

    def _require_likelihood(self) -> None:
        if not self._loss(1).family:
            raise ValueError(
                f"summary needs a likelihood, and the {self.loss} loss has none: use log_loss."
            )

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


@documented(ENTRIES)
@dataclass(eq=False, repr=False)
class SGDRegressor(SGDModel, LinearRegressor):
    """Least squares on one target, fitted all at once or batch by batch.

    Minimises `weighted mean of (y - prediction)^2 / 2 + alpha * penalty` by stochastic gradient
    descent. Neither the features nor the target need scaling.

    Parameters
    ----------
    loss : {"squared_error"}
        Half the squared residual.
    power_t : float
        The exponent of "invscaling". None means 0.25.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients.
    intercept_ : ndarray of shape (1,)
        The intercept.
    converged_
    n_iter_
    t_
    solver_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> y = 3 * X[:, 0] - X[:, 1]
    >>> fastlr.SGDRegressor().fit(X, y).coef_.round(1)
    array([ 3., -1.])
    """

    __module__ = "fastlr"
    __metadata_request__partial_fit: ClassVar = {"offset": True}
    _default_power = 0.25

    loss: Literal["squared_error"] = "squared_error"

    @documented(ENTRIES)
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """Run epochs over the rows until the stop rule is met.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The target.

        Returns
        -------
        self
            The fitted model.
        """
        features = self._check_features(X)
        samples, loss = self._task(features.X, y, sample_weight, offset)
        require_weight(samples.weights.sum())
        start = self._start_of_fit(coef_init, intercept_init, (1, samples.X.n_columns))
        return self._commit(**self._train(features, samples, loss, start))

    @documented(ENTRIES)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Pass over a batch once, in O(its non-zeros).

        If this raises, or the batch has no weight, the model is unchanged.

        Parameters
        ----------
        y : array of shape (n_samples,)
            The target.

        Returns
        -------
        self
            The updated model.
        """
        features = self._check_batch(X)
        task = self._task(features.X, y, sample_weight, offset)
        return self._partial_fit(features, *task, (coef_init, intercept_init))

    def _task(self, X: Layout, y: Any, sample_weight: Any, offset: Any) -> tuple[Samples, Loss]:
        check_choice(self.loss, "loss", ("squared_error",))
        require_target(y)
        n = n_rows(X)
        y = as_floats(y, "y")
        if y.shape == (n, 1):
            warnings.warn(COLUMN_VECTOR, DataConversionWarning, stacklevel=3)
        target = check_vector(y, "y", n)
        weights = check_block_weights(sample_weight, n)
        return Samples(X, target, weights, check_offset(none_if_zero(offset), n, 1)), SquaredLoss()

    def _as_coef(self, table: Array) -> Array:
        return table[:-1, 0]

    def _held_out_rows(self, y: Array, fraction: float, seed: int) -> Array:
        return next(ShuffleSplit(test_size=fraction, random_state=seed).split(y))[1]

    def _held_out_score(self, y: Array, scores: Array, weights: Array) -> float:
        return float(r2_score(y, scores[:, 0], sample_weight=weights))
