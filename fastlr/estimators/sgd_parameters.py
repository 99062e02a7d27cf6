"""The parameters of the SGD estimators, and their checked forms."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from fastlr.objective.losses import Loss
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.rules import SCHEDULES, Recipe, Schedule
from fastlr.solvers.sgd.training import Stopping
from fastlr.validation.values import (
    SMALLEST,
    as_floats,
    check_choice,
    check_flag,
    check_integer,
    check_nonnegative,
    check_number,
)


@dataclass(eq=False, repr=False)
class SGDParameters:
    """The fields are the regressor's signature. The classifier adds to it."""

    _default_power: ClassVar[float]

    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 0.0001
    l1_ratio: float | None = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 0.001
    shuffle: bool = True
    verbose: int = 0
    epsilon: float = 0.1
    random_state: Any = None
    learning_rate: str = "auto"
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

    def _check_recipe(self, loss: Loss, n_features: int) -> Recipe:
        check_number(self.epsilon, "epsilon")  # only for losses that fastlr lacks
        alpha = check_number(self.alpha, "alpha")
        l1, l2 = (alpha * share for share in self._check_penalty_shares())
        factors = self.penalty_factor
        factors = None if factors is None else as_floats(factors, "penalty_factor")
        if factors is not None and factors.shape not in ((), (n_features,)):
            raise ValueError(
                f"penalty_factor has shape {factors.shape}, but X has {n_features} features."
            )

        def factors_of(columns: Array) -> tuple[Any, Any]:
            # Only the factors in use are checked, so that a batch does not pay for the width.
            assert factors is not None
            used = factors[columns] if factors.ndim else factors
            checked = check_nonnegative(used, "penalty_factor", len(columns), "features")
            return checked, checked

        intercept = check_flag(self.fit_intercept, "fit_intercept")
        standardize = check_flag(self.standardize, "standardize")
        varied = None if factors is None else factors_of
        return Recipe(loss, l1, l2, varied, intercept, standardize, self._check_schedule(alpha))

    def _check_penalty_shares(self) -> tuple[float, float]:
        penalty = check_choice(self.penalty, "penalty", ("l2", "l1", "elasticnet", None))
        if self.l1_ratio is None and penalty == "elasticnet":
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'.")
        ratio = 0.0 if self.l1_ratio is None else check_number(self.l1_ratio, "l1_ratio", 0, 1)
        return {"l2": (0, 1), "l1": (1, 0), "elasticnet": (ratio, 1 - ratio), None: (0, 0)}[penalty]

    def _check_schedule(self, alpha: float) -> Schedule:
        name = check_choice(self.learning_rate, "learning_rate", SCHEDULES)
        # Zero is older scikit-learn's default, for the one schedule that has no use for `eta0`.
        unset = self.eta0 is None or (name == "optimal" and self.eta0 == 0)
        eta0 = None if unset else check_number(self.eta0, "eta0", SMALLEST)
        power = self._default_power if self.power_t is None else self.power_t
        if name == "auto" and (eta0 is not None or self.power_t is not None):
            name = "invscaling"  # the schedule that these two describe
        if name == "optimal" and alpha == 0:
            raise ValueError("alpha must be > 0 since learning_rate is 'optimal'.")
        batch_size = check_integer(self.batch_size, "batch_size", 1)
        return Schedule(name, eta0, check_number(power, "power_t"), alpha, batch_size)

    def _check_structure(self) -> tuple[int, bool]:
        """Return the row at which averaging starts, or 0; and `positive`."""
        average = bool(self.average) if isinstance(self.average, np.bool_) else self.average
        return check_integer(average, "average", 0), check_flag(self.positive, "positive")

    def _check_stopping(self) -> Stopping:
        return Stopping(
            check_integer(self.max_iter, "max_iter", 1),
            None if self.tol is None else check_number(self.tol, "tol"),
            check_integer(self.n_iter_no_change, "n_iter_no_change", 1),
        )

    def _check_validation_fraction(self) -> float:
        """Return the share of the rows to hold out, which is 0 without early stopping."""
        fraction = check_number(self.validation_fraction, "validation_fraction", 1e-9, 1 - 1e-9)
        return fraction * check_flag(self.early_stopping, "early_stopping")

    def _shuffling(self, seed: int) -> int | None:
        return seed if check_flag(self.shuffle, "shuffle") else None
