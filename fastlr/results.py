"""What `solve` hands back: the finished fit, and the view of an unfinished one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlr.convergence.driver import Outcome, Status
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.validation.problem import Units


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `solve`.

    Attributes
    ----------
    coef : ndarray of shape (n_features,), or (n_classes, n_features) for softmax
    intercept : float, or ndarray of shape (n_classes,) for softmax
    objective : float
        F at these coefficients.
    error : float
        An upper bound on `(F - F*) / F*`; infinity if none was found.
    status : str
        `"converged"` if `error <= tol`. Otherwise `"max_iter"`, `"stalled"` (the solver could
        make no more progress), `"stopped"` (by the callback), `"separated"` (unpenalised
        features separate the classes, so there is no optimum) or `"one_class"`.
    n_iter : int
    solver : str
        The method that took the last step.
    history : ndarray of shape (n_iter,)
        The error after each iteration: a bound where one was computed, else the solver's guess.
    """

    coef: Array
    intercept: Any
    objective: float
    error: float
    status: Status
    n_iter: int
    solver: str
    history: Array = field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @classmethod
    def from_outcome(cls, outcome: Outcome, units: Units) -> "Fit":
        point, status, error, history, solver = outcome
        coef, intercept = units.to_caller(point.table)
        value = float(point.value)
        return cls(
            coef, intercept, value, float(error), status, len(history), solver, np.array(history)
        )


class Progress:
    """What a callback sees. `coef`, `intercept` and `objective` are computed when they are read.

    Attributes
    ----------
    n_iter : int
    error : float
        The current estimate of the relative error.
    """

    def __init__(self, n_iter: int, point: Point, error: float, units: Units) -> None:
        self.n_iter, self.error = n_iter, error
        self._point, self._units = point, units

    @property
    def coef(self) -> Array:
        return self._units.to_caller(self._point.table)[0]

    @property
    def intercept(self) -> Any:
        return self._units.to_caller(self._point.table)[1]

    @property
    def objective(self) -> float:
        return self._point.value
