"""Runs a solver: the stop test, the history and the callback, the same for every method."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from fastlr.convergence.certificate import Certificate, Status, passes
from fastlr.convergence.dual_points import certify_by_bound, certify_point, value_rounding
from fastlr.convergence.iterate import Iterate, Settings, Solver
from fastlr.convergence.separating_features import separating_features
from fastlr.convergence.separation import is_completely_separated
from fastlr.objective.point import Point
from fastlr.runtime.types import TINY, Array

type Observer = Callable[[int, Point, float], bool]  # iteration, point, error; True stops

FALLBACK_ITERATIONS = 100
TIGHTER = 10  # A lower bound that serves other points must be this many times within `tol`.
SETTLED = 100.0  # An objective that fell by less than this times `tol` may be near its optimum.
# The iteration by which to certify whatever the estimate, and the most by which an estimate may be
# scaled to match the certificates. First-order methods, which have a fallback, estimate poorly.
FIRST_CHECK, FIRST_CHECK_WITH_FALLBACK = 32, 8
MAX_CALIBRATION, MAX_CALIBRATION_WITH_FALLBACK = 10.0, 1e3


class Outcome(NamedTuple):
    point: Point
    status: Status
    certificate: Certificate
    history: list[float]
    route: tuple[str, ...]
    duals: Array | None = None  # the solver's last proposal, if it was not the slopes


class StopTest:
    """Decides when a certificate is worth its pass over X.

    Where a first-order method's slopes prove too little, a `fallback` solver runs once from its
    point. That gives a lower bound, and the coefficients remain those of the first method.
    """

    def __init__(self, settings: Settings, fallback: Solver | None = None) -> None:
        self.tol = settings.tol
        self.separated = False
        self._settings, self._fallback = settings, fallback
        self._lower_bound = 0.0
        self._bound_is_tight = False
        self._calibration = 1.0  # the last certified error over the solver's estimate
        self._max_calibration = MAX_CALIBRATION_WITH_FALLBACK if fallback else MAX_CALIBRATION
        self._next_check = FIRST_CHECK_WITH_FALLBACK if fallback else FIRST_CHECK
        self._last_value = self._last_error = math.inf

    def estimate(self, iterate: Iterate) -> float:
        return iterate.estimate * self._calibration

    def assess(self, iterate: Iterate, n_iter: int) -> Certificate | None:
        """Return a certificate, if one is due."""
        self.separated |= iterate.separated
        if iterate.certificate or iterate.can_polish:
            return iterate.certificate
        promising = passes(self.estimate(iterate), self.tol)
        if not (promising or n_iter >= self._next_check):
            # A solver that thinks it is done works no harder, so it is soon believed again.
            if passes(iterate.estimate, self.tol) and self._max_calibration == MAX_CALIBRATION:
                self._calibration = math.sqrt(self._calibration)
            return None
        self._next_check = max(self._next_check, n_iter * 3 // 2)
        found = self.certify(iterate)
        if self._is_stuck(iterate.point.value, found.error, promising):
            found = self.fall_back(iterate.point, found)
        if (promising or self._bound_is_tight) and iterate.estimate > 0 and found.error < math.inf:
            self._calibration = min(found.error / iterate.estimate, self._max_calibration)
        return found

    def certify(self, iterate: Iterate, last_resort: bool = False) -> Certificate:
        point = iterate.point
        self.separated |= is_completely_separated(point)
        if self._bound_is_tight and passes(TIGHTER * value_rounding(point), self.tol):
            return certify_by_bound(point, self._lower_bound, self.tol)
        found = certify_point(
            point, self.tol, iterate.dual_scores, iterate.factor, last_resort, iterate.duals
        )
        if self._lower_bound > found.lower_bound and not found.passes(self.tol):
            return self._with_bound(point, found)
        self._lower_bound = found.lower_bound
        return found

    def fall_back(self, point: Point, found: Certificate) -> Certificate:
        fallback, self._fallback = self._fallback, None
        if fallback is None or found.passes(self.tol) or not math.isfinite(point.value):
            return found
        tighter = self._settings._replace(tol=self.tol / TIGHTER)
        outcome = drive(fallback(point, tighter), point, StopTest(tighter), FALLBACK_ITERATIONS)
        self._bound_is_tight = outcome.status == "converged"
        self._lower_bound = max(self._lower_bound, outcome.certificate.lower_bound)
        self.separated |= outcome.status == "separated"
        return self._with_bound(point, found)

    def _with_bound(self, point: Point, found: Certificate) -> Certificate:
        other = certify_by_bound(point, self._lower_bound, self.tol)
        return found._replace(error=min(found.error, other.error), lower_bound=self._lower_bound)

    def _is_stuck(self, value: float, error: float, promising: bool) -> bool:
        """Whether the objective has settled, and twice the latest progress would not be enough."""
        last_value, self._last_value = self._last_value, value
        last_error, self._last_error = self._last_error, error
        settled = passes(abs(last_value - value) / max(value, TINY) / SETTLED, self.tol)
        if error == math.inf:
            return settled or promising
        progress = min(error / (last_error or math.inf), 1.0)
        return settled and not passes(error * progress**2, self.tol)


def drive(
    iterates: Iterator[Iterate],
    start: Point,
    test: StopTest,
    max_iter: int,
    observe: Observer | None = None,
) -> Outcome:
    iterate, found = Iterate(start), None
    history: list[float] = []
    route: list[str] = []
    ending: Status = "stalled" if max_iter else "max_iter"
    for n_iter, iterate in enumerate(islice(iterates, max_iter), 1):
        found = test.assess(iterate, n_iter)
        history.append(found.error if found else test.estimate(iterate))
        if route[-1:] != [iterate.route]:
            route.append(iterate.route)
        stop = observe is not None and observe(n_iter, iterate.point, history[-1])
        if test.separated:
            break
        if found and (found.passes(test.tol) or not math.isfinite(iterate.point.value)):
            break
        if stop or n_iter == max_iter:
            ending = "stopped" if stop else "max_iter"
            break

    if found is None or not found.passes(test.tol):
        if not iterate.point.value <= start.value:
            iterate = Iterate(start)
        found = _last_certificate(iterate, test, ending)
    if history:
        history[-1] = found.error
    status = "separated" if test.separated else found.status(test.tol, ending)
    if test.separated:
        found = found._replace(limiting_features=separating_features(iterate.point))
    return Outcome(iterate.point, status, found, history, tuple(route), iterate.duals)


def _last_certificate(iterate: Iterate, test: StopTest, ending: Status) -> Certificate:
    if test.separated:
        return Certificate()
    found = test.certify(iterate, last_resort=ending == "stalled")
    unjudged = ending == "max_iter" and iterate.point.problem.has_unpenalised
    if ending == "stalled" or unjudged:
        found = test.fall_back(iterate.point, found)
    return Certificate() if test.separated else found
