"""What `model.summary` returns: the coefficients, and all that follows from their covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit
lazy import pandas as pd

from fastlr.inference import table
from fastlr.inference.information import Covariance
from fastlr.inference.joint import JointTest, wald_test
from fastlr.objective.losses import Loss
from fastlr.runtime import memory
from fastlr.runtime.types import Array
from fastlr.validation.options import LOSSES


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A model's coefficients and their uncertainty.

    Each array has an entry for the intercept, if the model has one, and then one for each feature.
    A figure that would be invalid is NaN, and one that this kind of model lacks is None.

    Attributes
    ----------
    names : ndarray of str
    coef, std_err, p_value : ndarray
    statistic : ndarray
        `coef / std_err`, which follows `distribution`: `"t"` or `"z"`.
    conf_int : ndarray of shape (n_terms, 2)
        The interval that has the confidence `level`.
    cov_params : ndarray of shape (n_terms, n_terms)
        The covariance of the coefficients, of the kind that `cov` names.
    odds_ratio, odds_ratio_conf_int : ndarray
        The exponentials of `coef` and `conf_int`, for a logistic model.
    rate_ratio, rate_ratio_conf_int : ndarray
        The same, for a Poisson model.
    family, ratio : str
        The kind of regression, and what `exp(coef)` is a ratio of: "odds", "rate" or "".
    has_intercept : bool
    event : label
        The class that the odds are for.
    weight_type : {"frequency", "sampling", "precision", None}
        How the sample weights were read.
    n_obs, n_events, n_trials, n_clusters : float
        A row counts as often as its frequency weight says, and under other weights once.
    df_model, df_resid : float
        The rank of the design less the intercept, and `n_obs` less that rank.
    log_likelihood, aic, bic, deviance, null_deviance : float
    r_squared, adjusted_r_squared, residual_std : float
        For a linear model.
    lr_test, wald_test : JointTest
        Tests against the null model. Each has `statistic`, `df`, `distribution` and `p_value`.
    joint_tests : dict of JointTest
        Wald's test of each categorical column.
    reference_levels : list of str
        The level of each categorical column that its other levels are compared with.
    collinear, separated : list of str
        The terms that the data do not determine, and those whose estimate is infinite.
    notes : list of str
        Why each missing figure was withheld.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.1, 0.9, 2.2, 2.8]
    >>> fastlr.LinearRegression().fit(X, y).summary(X, y).std_err.round(3)
    array([0.169, 0.091])
    """

    loss: str
    cov: str
    weight_type: str | None
    level: float
    max_rows: int | None
    names: Array
    coef: Array
    has_intercept: bool
    event: Any
    n_obs: float
    n_events: float | None
    n_trials: float | None
    n_clusters: int | None
    log_likelihood: float
    deviance: float
    null_deviance: float
    reference_levels: list[str]
    collinear: list[str]
    separated: list[str]
    notes: list[str]
    _covariance: Covariance
    _rank: float
    _testable: bool
    _is_likelihood: bool  # Under sampling weights it only looks like one.
    _categorical: dict[str, Array]

    @property
    def _loss(self) -> type[Loss]:
        return LOSSES[self.loss]

    @property
    def family(self) -> str:
        return self._loss.family

    @property
    def ratio(self) -> str:
        return self._loss.ratio

    @cached_property
    def std_err(self) -> Array:
        return self._covariance.std_err(len(self.coef))

    @cached_property
    def cov_params(self) -> Array:
        size, (terms, matrix) = len(self.coef), self._covariance
        memory.require(size**2, f"The covariance matrix of {size:,} coefficients")
        whole = np.full((size, size), np.nan)
        whole[np.ix_(terms, terms)] = matrix
        return whole

    @property
    def _freedom(self) -> float:
        """Of Student's t, which at infinity is the normal law."""
        if self.n_clusters:
            return self.n_clusters - 1
        return self.df_resid if self._loss.has_dispersion and self.cov == "model" else np.inf

    @property
    def distribution(self) -> str:
        return "z" if self._freedom == np.inf else "t"

    @cached_property
    def statistic(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coef / (self.std_err if self._testable else np.nan)

    @cached_property
    def p_value(self) -> Array:
        return np.asarray(2 * stdtr(self._freedom, -np.abs(self.statistic)))

    @cached_property
    def conf_int(self) -> Array:
        with np.errstate(invalid="ignore"):
            margin = stdtrit(self._freedom, (1 + self.level) / 2) * self.std_err
        return np.column_stack([self.coef - margin, self.coef + margin])

    @property
    def odds_ratio(self) -> Array | None:
        return self._ratio("odds", self.coef)

    @property
    def odds_ratio_conf_int(self) -> Array | None:
        return self._ratio("odds", self.conf_int)

    @property
    def rate_ratio(self) -> Array | None:
        return self._ratio("rate", self.coef)

    @property
    def rate_ratio_conf_int(self) -> Array | None:
        return self._ratio("rate", self.conf_int)

    @np.errstate(over="ignore")
    def _ratio(self, kind: str, logarithms: Array) -> Array | None:
        return np.exp(logarithms) if self.ratio == kind else None

    @property
    def df_model(self) -> float:
        return self._rank - self.has_intercept

    @property
    def df_resid(self) -> float:
        return self.n_obs - self._rank

    @property
    def aic(self) -> float:
        return self._criterion(2)

    @property
    def bic(self) -> float:
        return self._criterion(np.log(self.n_obs))

    def _criterion(self, price: float) -> float:
        return (
            float(price * self._rank - 2 * self.log_likelihood) if self._is_likelihood else np.nan
        )

    @property
    def r_squared(self) -> float | None:
        return self._explained(1.0)

    @property
    def adjusted_r_squared(self) -> float | None:
        return self._explained((self.n_obs - self.has_intercept) / self.df_resid)

    def _explained(self, correction: float) -> float | None:
        if not self._loss.has_dispersion:
            return None
        return 1 - correction * self.deviance / (self.null_deviance or np.nan)

    @property
    def residual_std(self) -> float | None:
        return float(np.sqrt(self.deviance / self.df_resid)) if self._loss.has_dispersion else None

    @property
    def lr_test(self) -> JointTest:
        # A sandwich is asked for when the likelihood is not to be believed.
        if not (self._testable and self.cov == "model" and self.df_model > 0):
            return JointTest(np.nan, self.df_model)
        statistic = self.null_deviance - self.deviance
        if self._loss.has_dispersion:
            statistic = self.n_obs * float(np.log1p(statistic / self.deviance))
        return JointTest(max(statistic, 0.0), self.df_model)

    @cached_property
    def wald_test(self) -> JointTest:
        return self._wald(np.arange(int(self.has_intercept), len(self.coef)))

    @cached_property
    def joint_tests(self) -> dict[str, JointTest]:
        return {name: self._wald(terms) for name, terms in self._categorical.items()}

    def joint_test(self, names: Any) -> JointTest:
        """Test that several coefficients are all zero, by Wald's test.

        Parameters
        ----------
        names : list of str
            The terms.

        Returns
        -------
        JointTest
            Its `statistic`, `df`, `distribution` and `p_value`.
        """
        wanted = {names} if isinstance(names, str) else set(names)
        if unknown := wanted.difference(self.names):
            raise ValueError(f"The model has no term named {min(map(repr, unknown))}.")
        return self._wald(np.flatnonzero([name in wanted for name in self.names]))

    def _wald(self, terms: Array) -> JointTest:
        covariance = self._covariance if self._testable else Covariance()
        return wald_test(self.coef, covariance, terms, self._freedom)

    def to_frame(self) -> Any:
        """Return the whole table as a pandas data frame, with the names as its index.

        Returns
        -------
        pandas.DataFrame
            A row for each term.
        """
        return pd.DataFrame(table.columns(self), index=pd.Index(self.names, name="term"))

    def __repr__(self) -> str:
        return table.as_text(self)

    def _repr_html_(self) -> str:
        return table.as_html(self)
