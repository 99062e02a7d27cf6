"""What `solve` hands back: the finished fit, and the view of an unfinished one."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from fastlr.convergence.certificate import Certificate, Status
from fastlr.convergence.driver import Outcome
from fastlr.objective.point import Point
from fastlr.runtime.types import Array
from fastlr.validation.units import Units


class Record(Protocol):
    """How a solver ended: an `Outcome`, or its sparse form on a path."""

    @property
    def status(self) -> Status: ...
    @property
    def certificate(self) -> Certificate: ...
    @property
    def history(self) -> list[float]: ...
    @property
    def route(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `solve`.

    Attributes
    ----------
    coef : ndarray of shape (n_features,), or (n_classes, n_features) for softmax
        The coefficients, in the units of X.
    intercept : float, or ndarray of shape (n_classes,) for softmax
        Zero if none was fitted.
    objective : float
        F at these coefficients.
    error : float
        An upper bound on `(F - F*) / F*`; infinity if none was found.
    status : {"converged", "max_iter", "stalled", "stopped", "separated", "one_class"}
        `"converged"` if `error <= tol`. `"stalled"` means that the solver could make no more
        progress, `"stopped"` that the callback ended it, and `"separated"` that unpenalised
        features separate the classes, so that there is no optimum.
    converged : bool
        Whether `status` is `"converged"`.
    n_iter : int
        The epochs of a row solver, or the outer iterations of another.
    solver : str
        The method that took the last step.
    history : ndarray of shape (n_iter,)
        The error after each iteration: a bound where one was computed, else an estimate.
    route : tuple of str
        The routes that took the steps, in order. Each can be asked for as `solver`.
    limiting_features : tuple of int
        The columns whose rounding stands in the way of `tol`, if the fit did not converge. If it
        is `"separated"`, those that separate the classes.

    Examples
    --------
    >>> fit = fastlr.solve([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1])
    >>> fit.status, fit.coef.round(2)
    ('converged', array([0.45]))
    """

    coef: Array
    intercept: Any
    objective: float
    error: float
    status: Status
    n_iter: int
    solver: str
    history: Array = field(repr=False)
    route: tuple[str, ...] = field(default=(), repr=False)
    limiting_features: tuple[int, ...] = field(default=(), repr=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"


def make_fit(coef: Array, intercept: Any, value: float, record: Record, units: Units) -> Fit:
    limiting = record.certificate.limiting_features if record.status != "converged" else ()
    return Fit(
        coef,
        intercept,
        float(value) * units.weight_scale,
        float(record.certificate.error),
        record.status,
        len(record.history),
        record.route[-1].partition("/")[0],
        np.array(record.history),
        record.route,
        tuple(int(units.feature_numbers(row)) for row in limiting),
    )


def fit_from_outcome(outcome: Outcome, units: Units) -> Fit:
    return make_fit(*units.to_caller(outcome.point.table), outcome.point.value, outcome, units)


class Progress:
    """What a callback sees. `coef`, `intercept` and `objective` are computed when they are read.

    Attributes
    ----------
    n_iter : int
        The iterations so far.
    error : float
        The current estimate of the relative error.
    coef, intercept, objective
        As in `Fit`, at the current point.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]
    >>> fastlr.solve(X, y, solver="gd", tol=0, callback=lambda now: now.n_iter == 1).status
    'stopped'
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
        return self._point.value * self._units.weight_scale
