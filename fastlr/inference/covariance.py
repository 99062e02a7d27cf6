"""The covariance of a fit of one score, wherever the theory behind it holds.

It holds at the unpenalised optimum of the data in hand. That is checked here, and not taken on
trust, since the model does not know which data it was fitted to.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlr.api import solve_alone
from fastlr.convergence.separating_features import separating_features
from fastlr.convergence.separation import LONG_STEP, SETTLED
from fastlr.inference.information import Covariance, Information
from fastlr.inference.names import listing
from fastlr.inference.sandwich import Method, sandwich
from fastlr.inference.separated_rows import approach_limit
from fastlr.objective.point import Line, Point
from fastlr.runtime.types import EPSILON, Array
from fastlr.validation.options import Options, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.units import Units

MAX_DISTANCE = 0.1  # from the optimum, in standard errors
MAX_EXCESS = 10 * SETTLED  # of a separated fit's objective over its limit, as a share
NEAR_COLLINEAR_INFLATION = 1e11  # of a variance

_COLLINEAR = (
    "Collinear or empty columns: {}. The data do not determine their coefficients, so these have "
    "no standard errors. Drop the redundant ones."
)
_ALL_SEPARATED = (
    "there is perfect or quasi-complete separation, by {}. The likelihood has no maximum, and the "
    "size of the coefficients is arbitrary. Drop or merge those columns."
)
_SOME_SEPARATED = (
    "Quasi-complete separation: {}. These terms predict {:,} of the rows with certainty, so they "
    "have no finite estimate, and the size of their coefficients is arbitrary. The other terms "
    "are shown at their limits, which the other rows decide. Merge rare levels, or drop the "
    "columns."
)
_NOT_CONVERGED = "the fit did not converge. Refit with solver='auto', or a higher max_iter."
_NO_FREEDOM = (
    "there are no residual degrees of freedom. The observations must outnumber the coefficients, "
    "and under frequency weights they are the sum of the weights."
)
_ELSEWHERE = (
    "the coefficients are not at the optimum for these data, but {:.2g} standard errors from it. "
    "Pass the X, y, sample_weight and offset of the fit; if these are they, refit with a lower tol."
)
_LOST = "So nearly collinear that rounding hides their standard errors: {}."
_LOST_IN_HC3 = "Without HC3 errors, since they rest on a single row or are nearly collinear: {}."
_NEARLY_COLLINEAR = "Nearly collinear columns, hence large standard errors: {}."
_EXACT = "No p-values: the model fits exactly, so the residuals are only rounding error."


class Findings(NamedTuple):
    notes: Sequence[str] = ()
    covariance: Covariance = Covariance()
    collinear: Sequence[str] = ()
    separated: Sequence[str] = ()
    rank: float = np.nan  # NaN where the likelihood is not at its maximum
    testable: bool = False
    limit: Point | None = None  # under separation, where the likelihood is as good as at its bound

    def withheld(self, reason: str) -> Findings:
        note = f"No standard errors, p-values or AIC: {reason}"
        return self._replace(notes=[note, *self.notes], rank=np.nan, limit=None)


class Examination:
    """Finds the covariance at `point`, which is a model's place in the unpenalised `task`."""

    def __init__(
        self, task: Task, options: Options, point: Point, units: Units, terms: Array, method: Method
    ) -> None:
        self._task, self._options, self._point, self._units = task, options, point, units
        self._terms, self._method = terms, method

    def run(self, converged: bool) -> Findings:
        point, units = self._point, self._units
        information = Information(point, units)
        # A maximum is certain if Newton's step is short. Else a fresh fit must decide.
        certain = point.problem.loss.coercive or (
            converged and Line(point, information.newton_step(point)).max_change <= LONG_STEP
        )
        if not certain:
            fit = solve_alone(self._task, self._options, None)
            if fit.status == "separated":
                table = units.to_table(fit.coef, fit.intercept, 1)
                return self._under_separation(Point(point.problem, table))
        found = self._design(information)
        if not converged:
            return found.withheld(_NOT_CONVERGED)
        return self._estimate(found, information, point, units)

    def _design(self, information: Information) -> Findings:
        collinear = self._terms[~information.determined].tolist()
        notes = [_COLLINEAR.format(listing(collinear))] if collinear else []
        return Findings(notes, collinear=collinear, rank=information.rank)

    def _under_separation(self, start: Point) -> Findings:
        problem, units, terms = start.problem, self._units, self._terms
        design = Information(Point(problem, problem.null_model()), units)
        found = self._design(design)
        limit, rows = approach_limit(start)
        causes = units.feature_numbers(np.array(separating_features(limit), int))
        causes = causes + problem.intercept
        all_separated = found._replace(separated=terms[design.determined].tolist())
        all_separated = all_separated.withheld(_ALL_SEPARATED.format(listing(terms[causes])))
        weights = self._task.sample_weight * ~rows
        if not weights.any():
            return all_separated

        task = self._task._replace(sample_weight=weights)
        rest, rest_units = build_problem(task, self._options, problem.pool)

        def on_rest(point: Point) -> Point:
            return Point(rest, rest_units.to_table(*units.to_caller(point.table), 1))

        information = Information(on_rest(limit), rest_units)
        if information.rank == design.rank or not information.determined.any():
            return all_separated
        infinite = design.determined.copy()
        infinite[causes] = True  # A column may be collinear as well.
        separated = terms[infinite & ~information.determined].tolist()
        note = _SOME_SEPARATED.format(listing(separated), np.count_nonzero(rows))
        found = found._replace(notes=[note, *found.notes], separated=separated, limit=limit)
        # A separated fit stops early, so one that has settled is taken the rest of the way.
        has_settled = self._point.value <= (1 + MAX_EXCESS) * limit.value
        point = information.point if has_settled else on_rest(self._point)
        return self._estimate(found, information, point, rest_units)

    def _estimate(
        self, found: Findings, information: Information, point: Point, units: Units
    ) -> Findings:
        """Add the covariance to what was `found`, if `point` is near enough to the optimum."""
        method, has_dispersion = self._method, point.problem.loss.has_dispersion
        freedom = method.counts.sum() * (1 - 8 * EPSILON) - found.rank
        if freedom <= 0 and (has_dispersion or method.cov != "model"):
            return found.withheld(_NO_FREEDOM)
        dispersion, rounding = 1 / units.weight_scale, 0.0
        if has_dispersion:
            dispersion, rounding = 2 * point.value / freedom, _rounding(point, units)
        # Newton's decrement bounds how many of its standard errors any coefficient has yet to move.
        decrement = -float(np.vdot(point.gradient, information.newton_step(point)))
        if decrement > MAX_DISTANCE**2 * dispersion + 2 * rounding:
            return found.withheld(_ELSEWHERE.format(np.sqrt(decrement / dispersion)))

        if method.cov == "model":
            covariance, inflation = information.covariance(None)
            covariance = covariance._replace(matrix=covariance.matrix * dispersion)
        else:
            covariance, inflation = sandwich(information, method, int(found.rank))
        notes = list(found.notes)
        lost = np.setdiff1d(np.flatnonzero(information.determined), covariance.terms)
        if len(lost):
            note = _LOST_IN_HC3 if method.cov == "HC3" else _LOST
            notes.append(note.format(listing(self._terms[lost])))
        nearly = np.sort(covariance.terms[inflation > NEAR_COLLINEAR_INFLATION])
        if len(nearly):
            notes.append(_NEARLY_COLLINEAR.format(listing(self._terms[nearly])))
        is_exact = has_dispersion and point.value <= rounding
        if is_exact:
            notes.append(_EXACT)
        return found._replace(notes=notes, covariance=covariance, testable=not is_exact)


def _rounding(point: Point, units: Units) -> float:
    """Return the squared loss of an exact fit, once its intercept is in the caller's units."""
    shifted = 0.0 if units.shifts is None else np.abs(units.shifts) @ np.abs(point.table[:-1, 0])
    error = 4 * EPSILON * (abs(units.target_shift) + shifted)
    return point.problem.rounding + float(point.problem.samples.weights.sum() * error**2)
