"""Poisson regression, for counts and rates."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import kl_div
from sklearn.exceptions import DataConversionWarning

from fastlr.api import prepare_anywhere, solve_alone
from fastlr.estimators.base import LinearRegressor, describe_features
from fastlr.estimators.labels import COLUMN_VECTOR
from fastlr.estimators.linear import check_weighted_targets
from fastlr.estimators.logistic import LogisticRegression
from fastlr.estimators.solving import (
    AnySolver,
    fitted_attributes,
    solve_options,
    warm_starts,
    warn_of_trouble,
)
from fastlr.estimators.summarizing import Summarized
from fastlr.objective.poisson import PoissonLoss
from fastlr.runtime.docstrings import documented
from fastlr.runtime.types import Array
from fastlr.validation.blocks import is_dask
from fastlr.validation.options import Seed, Selection, Task, none_if_zero
from fastlr.validation.values import check_number, check_vector, check_weights, require_weight
lazy from fastlr.dask.prediction import summarize_predictions

_ENTRIES = """
y : array of shape (n_samples,)
    Counts, or rates, of at least 0.
offset : array of shape (n_samples,), or 0
    The logarithm of each row's exposure. 0 means none. A model fitted with one needs one to
    predict, and `offset=0` then gives the rate for a unit of exposure.
"""


@documented(LogisticRegression)
class PoissonRegressor(LinearRegressor, Summarized):
    """Poisson regression with a log link, for counts and rates.

    Minimises `mean(deviance) / 2 + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)`.
    The solvers "saga", "sag" and "sgd" cannot take it, since its curvature has no bound.

    Parameters
    ----------
    alpha : float
        The strength of the penalty; 0 for none.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        `exp(coef_)` is the factor by which a unit of each feature multiplies the rate.
    intercept_ : float
        Zero if none was fitted.
    converged_
    error_
    n_iter_ : int
        The iterations.
    solver_
    history_
    requires_offset_
    n_features_in_
    feature_names_in_

    Examples
    --------
    >>> X, claims, years = [[0], [0], [1], [1]], [1, 3, 2, 10], np.array([1, 3, 1, 3])
    >>> model = fastlr.PoissonRegressor(alpha=0).fit(X, claims, offset=np.log(years))
    >>> model.predict([[0], [1]], offset=0).round(3)
    array([1., 3.])
    """

    __module__ = "fastlr"
    _loss_name = "poisson"
    _unpenalized = "PoissonRegressor(alpha=0)"

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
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
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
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

    @documented(_ENTRIES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this raises, the model is unchanged.

        Returns
        -------
        self
            The fitted model.
        """
        alpha = check_number(self.alpha, "alpha")
        ratio = check_number(self.l1_ratio, "l1_ratio", 0, 1)
        options, offset = solve_options(self), none_if_zero(offset)
        X = self._encode_for_fit(X)
        A, y, sample_weight, offset = prepare_anywhere(X, y, sample_weight, offset)
        features = describe_features(X, A.shape[1])
        y, total_weight = check_weighted_targets(A, y, sample_weight)
        if y.shape[1:] == (1,):
            warnings.warn(COLUMN_VECTOR, DataConversionWarning, stacklevel=2)
            y = y[:, 0]
        strength = alpha * total_weight
        task = Task(
            A, y, "poisson", strength * ratio, strength * (1 - ratio), sample_weight, offset
        )
        [start] = warm_starts(self, np.ones(1, bool), A.shape[1], 1) or [None]
        fit = solve_alone(task, options, start)
        warn_of_trouble([fit], options.tol, features)
        own = {"coef_": fit.coef, "intercept_": fit.intercept, "n_iter_": fit.n_iter}
        attributes = fitted_attributes([fit]) | own
        return self._commit(**features, **attributes, requires_offset_=offset is not None)

    @documented(_ENTRIES)
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Predict the mean counts.

        Returns
        -------
        ndarray of shape (n_samples,)
            `exp(X @ coef_ + intercept_ + offset)`.
        """
        return np.exp(super().predict(X, offset))

    @documented(_ENTRIES)
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Measure the predictions for X against `y`.

        Returns
        -------
        float
            D^2: the share of the deviance about the mean of `y` that the model explains.
        """
        if not is_dask(X):
            means = self.predict(X) if offset is None else self.predict(X, offset)
            blocks = [_deviances(y, means, check_weights(sample_weight, len(means)))]
        else:
            X = self._encode(X)
            predictor, offset = self._for_blocks(type(self).predict, X), self._check_offset(offset)
            blocks = summarize_predictions(_deviances, predictor, X, y, sample_weight, offset)
            require_weight(len(blocks))
        weights, centres, of_model, of_centres = np.array(blocks).T
        of_mean = of_centres.sum() + weights @ kl_div(centres, np.average(centres, weights=weights))
        if not of_mean:  # As in `r2_score`, a constant target is either met or missed.
            return float(not of_model.any())
        return float(1 - of_model.sum() / of_mean)

    def _is_penalized(self) -> bool:
        return self.alpha > 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class _Deviances(NamedTuple):
    """What D^2 needs of some rows."""

    weight: float
    centre: float  # their mean target
    of_model: float
    of_centre: float


def _deviances(y: Any, means: Array, weights: Array) -> _Deviances:
    y = check_vector(y, "y", len(means))
    PoissonLoss.check_targets(y)
    y, means, weights = (each[weights > 0] for each in (y, means, weights))
    centre = y[0] + np.average(y - y[0], weights=weights)  # This is exact for a constant target.
    return _Deviances(
        weights.sum(), centre, weights @ kl_div(y, means), weights @ kl_div(y, centre)
    )
