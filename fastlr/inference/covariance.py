"""Standard errors and tests for a fit of one score, wherever the theory behind them holds.

It holds at the unpenalised optimum of the data in hand. That is checked here, and not taken on
trust, since the model does not know which data it was fitted to.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from fastlr.api import solve_alone
from fastlr.convergence.separation import LONG_STEP
from fastlr.inference.summary import Summary, printable
from fastlr.linalg.cholesky import HessianFactor
from fastlr.matrix.products import gram, multiply
from fastlr.objective.point import Line, Point
from fastlr.runtime import memory
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import EPSILON, Array
from fastlr.validation.options import Options, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.units import Units
from fastlr.validation.values import check_choice, check_n_jobs, check_number, check_weights

MAX_DISTANCE = 0.1  # from the optimum, in standard errors
SQUARE_MATRICES = 6  # About so many are held at once.
# A variance magnifies the rounding of a Gram matrix by some factor, and that of X by its root.
# Above the first it is computed again from X. Above the second, that leaves under three digits.
MAX_CANCELLATION, HOPELESS_CANCELLATION = 1e6, 1e23
NEAR_COLLINEAR_INFLATION = 1e11  # of a variance
BLOCK_COLUMNS = 16
MAX_LISTED = 20

_SEPARATED = (
    "there is perfect or quasi-complete separation. Some features separate the classes, so the "
    "likelihood has no maximum and the size of their coefficients is arbitrary. Drop or merge them."
)
_NOT_CONVERGED = "the fit did not converge. Refit with solver='auto', or a higher max_iter."
_NO_FREEDOM = (
    "there are no residual degrees of freedom. The observations, which are the sum of the "
    "weights, must outnumber the coefficients."
)
_ELSEWHERE = (
    "the coefficients are not at the optimum for these data, but {:.2g} standard errors from it. "
    "Pass the X, y, sample_weight and offset of the fit; if these are they, refit with a lower tol."
)
_SAMPLING = (
    "Class weights and fractional weights are not counts, so they are taken as sampling weights: "
    "the standard errors are the sandwich's, and there is no AIC."
)
_EXACT = "No p-values: the model fits exactly, so the residuals are only rounding error."


class Information:
    """The Hessian at a point, and what it says of each term: the intercept, then the features.

    Attributes
    ----------
    rank : int
    determined : ndarray of bool
        The terms that no change within the null space moves.
    """

    def __init__(self, point: Point, units: Units) -> None:
        size = len(point.table)
        memory.require(
            SQUARE_MATRICES * size**2,
            f"The covariance matrix of {size:,} coefficients",
            "Standard errors need a model with fewer features.",
        )
        self._point, self._units = point, units
        self._factor = HessianFactor(point)
        self.step = -self._factor.solve(point.gradient)
        # The caller's intercept is a combination of the table's rows, if columns were shifted.
        self._terms = np.eye(size)
        if units.shifts is not None:
            self._terms[:-1, -1] = -units.shifts
        self.rank = int(np.count_nonzero(self._factor.diagonal) - self._factor.null_space.shape[1])
        self.determined = self._in_caller_order(~self._factor.undetermined(self._terms), False)

    def variances(self, counts: Array | None) -> tuple[Array, Array]:
        """Return each term's variance, and its inflation.

        It is the sandwich if the rows' `counts` are given, and else at unit dispersion.

        Both kinds are `sum_i spread_i (x_i . u)^2`, where u is the inverse Hessian times the term.
        """
        point, samples = self._point, self._point.problem.samples
        solved = self._factor.solve_columns(self._terms)
        variances = np.einsum("jk,jk->k", self._terms, solved)
        inflation = solved.diagonal() * self._factor.diagonal
        inexact = np.flatnonzero(self._factor.diagonal @ solved**2 > MAX_CANCELLATION * variances)
        hopeless = self._factor.diagonal @ solved**2 > HOPELESS_CANCELLATION * variances
        spreads = point.per_row("curvatures")
        if (
            counts is not None
        ):  # A row that counts k times is k rows, with a k-th of its slope each.
            spreads = np.square(point.per_row("slopes")) / np.maximum(counts, 1)[:, None]
            variances = np.einsum("jk,jk->k", solved, gram(samples.X, spreads)[:, :, 0] @ solved)
        for start in range(0, len(inexact), BLOCK_COLUMNS):  # these go back to X for their digits
            block = inexact[start : start + BLOCK_COLUMNS]
            columns = solved.take(block, axis=1)
            residual = self._terms[:, block] - point.hessian_product(columns)
            columns += self._factor.solve_columns(residual)
            variances[block] = spreads[:, 0] @ np.square(multiply(samples.X, columns))
        variances = self._in_caller_order(np.where(hopeless, np.nan, variances.clip(0)), np.nan)
        return np.where(self.determined, variances, np.nan), self._in_caller_order(inflation, 0.0)

    def _in_caller_order(self, values: Array, blank: Any) -> Array:
        ordered = np.full(self._units.n_features + 1, blank)
        ordered[1:][self._units.columns], ordered[0] = values[:-1], values[-1]
        return ordered if self._point.problem.intercept else ordered[1:]


class Findings(NamedTuple):
    std_err: Array
    notes: list[str]
    collinear: Sequence[str] = ()
    rank: float = np.nan  # NaN where the AIC would be invalid
    testable: bool = False


def summarize(
    task: Task,
    coef: Array,
    intercept: float | None,
    names: Sequence[str],
    *,
    class_factors: Array | None,
    objection: str | None,
    converged: bool,
    cov: str,
    level: float,
    n_jobs: int | None,
) -> Summary:
    """Describe a fit to the unpenalised `task`, whose weights the `class_factors` multiplied.

    `objection` says why the model does not maximise the likelihood, if it is known not to.
    """
    check_choice(cov, "cov", ("auto", "model", "robust"))
    level = check_number(level, "level", 0, 1)
    given = check_weights(task.sample_weight, task.A.shape[0])
    weights = given if class_factors is None else given * class_factors
    counts = np.where(weights > 0, given if (given == np.rint(given)).all() else 1.0, 0.0)
    sampling = cov != "model" and not np.array_equal(counts, weights)
    robust = sampling or cov == "robust"
    if sampling:  # Their scale means nothing.
        weights = weights / weights.sum() * counts.sum()
    task = task._replace(sample_weight=weights)
    options = Options(intercept is not None, n_jobs=check_n_jobs(n_jobs))
    terms = np.array(names if intercept is None else ["intercept", *names], object)
    n_obs = float(counts.sum() if sampling else weights.sum())
    with open_pool(thread_count(options.n_jobs, task.A.local_entries)) as pool:
        problem, units = build_problem(task, options, pool)
        point, loss = Point(problem, units.to_table(coef, intercept or 0.0, 1)), problem.loss
        log_likelihood = loss.log_likelihood(point.value * units.weight_scale, n_obs)
        if objection:
            found = _withheld(terms, objection)
        else:
            information = Information(point, units)
            # A maximum is certain if Newton's step is short. Else a fresh fit must decide.
            certain = loss.coercive or (
                converged and Line(point, information.step).max_change <= LONG_STEP
            )
            if not certain and solve_alone(task, options, None).status == "separated":
                found = _withheld(terms, _SEPARATED)
            else:
                meat = counts if robust else None
                found = _examine(point, units, information, terms, meat, converged)
    if sampling and not np.isnan(found.std_err).all():
        found.notes.append(_SAMPLING)

    coef = np.array(coef, np.float64) if intercept is None else np.append(intercept, coef)
    exact_law = loss.has_dispersion and not robust
    freedom = n_obs - found.rank if exact_law else np.inf  # Student's t tends to the normal law
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = coef / (found.std_err if found.testable else np.nan)
        margin = stdtrit(freedom, (1 + level) / 2) * found.std_err
    return Summary(
        loss=task.loss,
        cov="robust" if robust else "model",
        level=level,
        distribution="t" if exact_law else "z",
        names=terms,
        coef=coef,
        std_err=found.std_err,
        statistic=statistic,
        p_value=2 * stdtr(freedom, -np.abs(statistic)),
        conf_int=np.column_stack([coef - margin, coef + margin]),
        log_likelihood=log_likelihood,
        aic=np.nan if sampling else 2 * found.rank - 2 * log_likelihood,
        n_obs=n_obs,
        df_resid=n_obs - found.rank,
        collinear=list(found.collinear),
        notes=found.notes,
    )


def _examine(
    point: Point,
    units: Units,
    information: Information,
    terms: Array,
    counts: Array | None,
    converged: bool,
) -> Findings:
    problem = point.problem
    collinear = terms[~information.determined].tolist()
    notes = []
    if collinear:
        notes.append(
            f"Collinear or empty columns: {_listing(collinear)}. The data do not determine their "
            "coefficients, so these have no standard errors. Drop the redundant ones."
        )

    def withheld(reason: str) -> Findings:
        return _withheld(terms, reason, *notes)._replace(collinear=collinear)

    if not converged:
        return withheld(_NOT_CONVERGED)
    dispersion, rounding = 1 / units.weight_scale, 0.0
    if problem.loss.has_dispersion:
        freedom = (
            problem.samples.weights.sum() * units.weight_scale * (1 - 8 * EPSILON)
            - information.rank
        )
        if freedom <= 0:
            return withheld(_NO_FREEDOM)
        dispersion, rounding = 2 * point.value / freedom, _rounding(point, units)
    # Newton's decrement bounds how many of its standard errors any coefficient has yet to move.
    decrement = -float(np.vdot(point.gradient, information.step))
    if decrement > MAX_DISTANCE**2 * dispersion + 2 * rounding:
        return withheld(_ELSEWHERE.format(np.sqrt(decrement / dispersion)))

    variances, inflation = information.variances(counts)
    if lost := terms[information.determined & np.isnan(variances)].tolist():
        notes.append(
            f"So nearly collinear that rounding hides their standard errors: {_listing(lost)}."
        )
    if nearly := terms[np.isfinite(variances) & (inflation > NEAR_COLLINEAR_INFLATION)].tolist():
        notes.append(f"Nearly collinear columns, hence large standard errors: {_listing(nearly)}.")
    exact = problem.loss.has_dispersion and point.value <= rounding
    std_err = np.sqrt(variances) * (1.0 if counts is not None else np.sqrt(dispersion))
    return Findings(std_err, notes + [_EXACT] * int(exact), collinear, information.rank, not exact)


def _withheld(terms: Array, reason: str, *notes: str) -> Findings:
    note = f"No standard errors, p-values or AIC: {reason}"
    return Findings(np.full(len(terms), np.nan), [note, *notes])


def _rounding(point: Point, units: Units) -> float:
    """Return the squared loss of an exact fit, once its intercept is in the caller's units."""
    shifted = 0.0 if units.shifts is None else np.abs(units.shifts) @ np.abs(point.table[:-1, 0])
    error = 4 * EPSILON * (abs(units.target_shift) + shifted)
    return point.problem.rounding + float(point.problem.samples.weights.sum() * error**2)


def _listing(names: list[str]) -> str:
    rest = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(map(printable, names[:MAX_LISTED])) + rest
