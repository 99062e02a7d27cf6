"""The parameters of the SGD estimators, and their checked forms."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from fastlr.estimators.solving import PenaltyName, check_l1_ratio
from fastlr.objective.losses import Loss
from fastlr.runtime.types import Array, members
from fastlr.solvers.sgd.epoch import Config
from fastlr.solvers.sgd.schedules import Schedule, ScheduleName
from fastlr.solvers.sgd.training import Stopping
from fastlr.validation.frames import in_column_order
from fastlr.validation.options import Seed
from fastlr.validation.values import (
    SMALLEST,
    as_floats,
    check_choice,
    check_flag,
    check_integer,
    check_nonnegative,
    check_number,
)

# These are the docstring entries of both estimators and their methods.
ENTRIES = """
penalty : {"l2", "l1", "elasticnet"} or None
    "l1" and "elasticnet" set some coefficients to exactly zero.
alpha : float
    The strength of the penalty. `1 / n_samples` equals `C=1`.
l1_ratio : float
    The share of L1 in "elasticnet", from 0 to 1. The other penalties ignore it.
max_iter : int
    The most epochs of `fit`.
tol : float or None
    `fit` stops when `n_iter_no_change` epochs in a row have each lowered the objective by
    less than this. It is absolute, as in scikit-learn. None runs `max_iter` epochs.
shuffle : bool
    Whether each epoch, and each call of `partial_fit`, takes its rows in a new random order.
epsilon : float
    It is accepted for scikit-learn's sake, and has no bearing on these losses.
learning_rate : {"auto", "adagrad", "ftrl", "invscaling", "constant", "adaptive", "optimal"}
    "auto" gives each feature a rate that suits its scale and frequency. With `eta0` or
    `power_t` it means "invscaling". "ftrl" is FTRL-Proximal. The last four are scikit-learn's.
eta0 : float
    The first learning rate, in the units of X. None gives each feature its own.
early_stopping : bool
    Whether `fit` stops by the `score` of held-out rows, instead of by the objective.
validation_fraction : float
    The share of the rows that `early_stopping` holds out.
n_iter_no_change : int
    The number of epochs without improvement after which `fit` stops.
average : bool or int
    Report the mean of the coefficients over all steps, or over those from this row on.
batch_size : int
    The number of rows in a step.
X : sparse matrix, array or data frame of shape (n_samples, n_features)
    The features. CSR with float32 or float64 values is the fastest, and is not copied. Each
    level of a frame's strings and categories gets an indicator. A stream's first batch must hold
    or declare them all; otherwise hash them with `FrameEncoder`.
sample_weight : array of shape (n_samples,)
    The weights of the rows in the mean loss. None gives all rows the same weight.
coef_init : array, shaped like `coef_`
    The coefficients to start from, such as another model's.
intercept_init : array, shaped like `intercept_`
    The intercept to start from.
converged_ : bool
    Whether the stop rule was met, and False after `partial_fit`. It promises no distance
    from the optimum.
n_iter_ : int
    The epochs of the last call.
t_ : float
    One more than the number of rows with weight that were passed over.
solver_ : str
    Always "sgd".
"""
_LEAST_FRACTION = 1e-9  # `validation_fraction` must lie strictly between 0 and 1.


@dataclass(eq=False, repr=False)
class SGDParameters:
    """The fields that both estimators have. Each narrows the choices of `loss`."""

    _default_power: ClassVar[float]

    loss: str
    _: KW_ONLY
    penalty: PenaltyName | None = "l2"
    alpha: float = 0.0001
    l1_ratio: float | None = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 0.001
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = 0.1
    random_state: Seed = None
    learning_rate: ScheduleName = "auto"
    eta0: float | None = None
    power_t: float | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False
    batch_size: int = 1
    standardize: bool = False
    penalty_factor: Any = None
    positive: bool = False

    def _check_config(self, loss: Loss, n_features: int, labels: Array | None) -> Config:
        check_number(self.epsilon, "epsilon")
        check_choice(self.penalty, "penalty", (*members(PenaltyName), None))
        alpha = check_number(self.alpha, "alpha")
        # As in scikit-learn's SGD, "l1" and "l2" overrule `l1_ratio` without a warning.
        ratio = check_l1_ratio(self.penalty, self.l1_ratio, unset=self.l1_ratio or 0)
        strength = 0.0 if self.penalty is None else alpha
        average = bool(self.average) if isinstance(self.average, np.bool_) else self.average
        return Config(
            loss,
            l1=strength * ratio,
            l2=strength * (1 - ratio),
            factors_of=self._check_factors(n_features, labels),
            intercept=check_flag(self.fit_intercept, "fit_intercept"),
            positive=check_flag(self.positive, "positive"),
            standardize=check_flag(self.standardize, "standardize"),
            average=check_integer(average, "average", 0),
            schedule=self._check_schedule(alpha),
        )

    def _check_factors(
        self, n_features: int, labels: Array | None
    ) -> Callable[[Array], tuple[Any, Any]] | None:
        """Return a function that checks only the factors in use, so that the width is no cost."""
        if self.penalty_factor is None:
            return None
        ordered = in_column_order(self.penalty_factor, "penalty_factor", labels)
        factors = as_floats(ordered, "penalty_factor")
        if factors.shape not in ((), (n_features,)):
            raise ValueError(
                f"penalty_factor has shape {factors.shape}, but X has {n_features} features."
            )

        def factors_of(columns: Array) -> tuple[Any, Any]:
            used = factors[columns] if factors.ndim else factors
            checked = check_nonnegative(used, "penalty_factor", len(columns), "features")
            return checked, checked

        return factors_of

    def _check_schedule(self, alpha: float) -> Schedule:
        name = check_choice(self.learning_rate, "learning_rate", members(ScheduleName))
        # Zero is older scikit-learn's default, for the one schedule that has no use for `eta0`.
        unset = self.eta0 is None or (name == "optimal" and self.eta0 == 0)
        eta0 = None if unset else check_number(self.eta0, "eta0", SMALLEST)
        power = self._default_power if self.power_t is None else self.power_t
        if name == "auto" and (eta0 is not None or self.power_t is not None):
            name = "invscaling"  # It is the schedule that these two describe.
        if name == "optimal" and alpha == 0:
            raise ValueError("alpha must be > 0 since learning_rate is 'optimal'.")
        batch_size = check_integer(self.batch_size, "batch_size", 1)
        return Schedule(name, eta0, check_number(power, "power_t"), alpha, batch_size)

    def _check_stopping(self) -> Stopping:
        return Stopping(
            check_integer(self.max_iter, "max_iter", 1),
            None if self.tol is None else check_number(self.tol, "tol"),
            check_integer(self.n_iter_no_change, "n_iter_no_change", 1),
        )

    def _check_validation_fraction(self) -> float:
        """Return the share of the rows to hold out, which is 0 without early stopping."""
        limits = _LEAST_FRACTION, 1 - _LEAST_FRACTION
        fraction = check_number(self.validation_fraction, "validation_fraction", *limits)
        return fraction * check_flag(self.early_stopping, "early_stopping")

    def _shuffle_seed(self, seed: int) -> int | None:
        return seed if check_flag(self.shuffle, "shuffle") else None
