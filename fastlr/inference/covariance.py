"""Standard errors and tests for a fit of one score, wherever the theory behind them holds.

It holds at the unpenalised optimum of the data in hand. That is checked here, and not taken on
trust, since the model does not know which data it was fitted to.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from fastlr.api import solve
from fastlr.convergence.bounds import EPSILON, MAX_REACH
from fastlr.inference.summary import Summary, printable
from fastlr.matrix.layouts import n_entries
from fastlr.matrix.products import gram, multiply
from fastlr.objective.point import Line, Point
from fastlr.runtime import memory
from fastlr.runtime.threads import open_pool, thread_count
from fastlr.runtime.types import Array
from fastlr.solvers.newton_cholesky import factor_hessian
from fastlr.validation.options import Options, Task
from fastlr.validation.prepared import Prepared
from fastlr.validation.problem import Units, build_problem
from fastlr.validation.values import check_choice, check_n_jobs, check_number

MAX_DISTANCE = 0.1  # from the optimum, in standard errors
SQUARE_MATRICES = 6  # about how many are held at once
NULL_SHARE = 1e-8  # a smaller part in the null space is rounding noise
MAX_CANCELLATION = 1e6  # the factor by which a variance may magnify a Gram matrix's rounding
NEAR_COLLINEAR_INFLATION = 1e11  # of a variance, as when a sum of columns is rounded to float32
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
        self._factor = factor_hessian(point)
        self.step = -self._factor.solve(point.gradient)

        means, spreads = point.moments
        self._diagonal = spreads + means**2 * spreads[-1]
        self._diagonal[-1] *= point.problem.intercept
        # The caller's intercept is a combination of the table's rows, if columns were shifted.
        self._terms = np.eye(size)
        if units.shifts is not None:
            self._terms[:-1, -1] = -units.shifts
        empty = self._diagonal == 0
        self.rank = int(size - empty.sum() - self._factor.null_space.shape[1])
        lost = self._terms[empty].any(axis=0)
        if self._factor.null_space.size:
            lost |= self._meets_null_space()
        self.determined = self._in_caller_order(~lost, False)

    def _meets_null_space(self) -> Array:
        scales = np.sqrt(np.where(self._diagonal > 0, self._diagonal, 1.0))[:, None]
        basis = np.linalg.qr(self._factor.null_space * scales)[0]
        terms = self._terms / scales
        return np.linalg.norm(basis.T @ terms, axis=0) > NULL_SHARE * np.linalg.norm(terms, axis=0)

    def variances(self, robust: bool) -> tuple[Array, Array]:
        """Return each term's variance, at unit dispersion unless robust, and its inflation.

        Both kinds are `sum_i spread_i (x_i . u)^2`, where u is the inverse Hessian times the term.
        """
        point, samples = self._point, self._point.problem.samples
        solved = self._factor.solve_columns(self._terms)
        variances = np.einsum("jk,jk->k", self._terms, solved)
        inflation = solved.diagonal() * self._diagonal
        inexact = np.flatnonzero(self._diagonal @ solved**2 > MAX_CANCELLATION * variances)
        spreads = point.per_row("curvatures")
        if robust:  # a row of weight k is k rows, each with a k-th of its slope
            weights = np.where(samples.weights > 0, samples.weights, 1.0)[:, None]
            spreads = np.square(point.per_row("slopes") / np.sqrt(weights))
            variances = np.einsum("jk,jk->k", solved, gram(samples.X, spreads)[:, :, 0] @ solved)
        for start in range(0, len(inexact), BLOCK_COLUMNS):  # these go back to X for their digits
            block = inexact[start : start + BLOCK_COLUMNS]
            columns = solved.take(block, axis=1)
            residual = self._terms[:, block] - point.hessian_product(columns)
            columns += self._factor.solve_columns(residual)
            variances[block] = spreads[:, 0] @ np.square(multiply(samples.X, columns))
        variances = self._in_caller_order(np.maximum(variances, 0), np.nan)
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
    A: Prepared,
    coef: Array,
    intercept: float | None,
    names: Sequence[str],
    *,
    objection: str | None,
    converged: bool,
    cov: str,
    level: float,
    n_jobs: int | None,
    **data: Any,
) -> Summary:
    """Describe a fit to `data`: the `y`, `loss`, `sample_weight` and `offset` of `solve`.

    `objection` says why the model does not maximise the likelihood, if it is known not to.
    """
    robust = check_choice(cov, "cov", ("model", "robust")) == "robust"
    level = check_number(level, "level", 0, 1)
    data |= {"intercept": intercept is not None, "l1": 0.0, "l2": 0.0}
    terms = np.array(names if intercept is None else ["intercept", *names], object)
    with open_pool(thread_count(check_n_jobs(n_jobs), n_entries(A.layout))) as pool:
        task = Task(A, **{name: data[name] for name in data.keys() - {"intercept"}})
        problem, units = build_problem(task, Options(data["intercept"]), pool)
        point = Point(problem, units.to_table(coef, intercept or 0.0, 1))
        n_obs = float(problem.samples.weights.sum())
        log_likelihood = _log_likelihood(point, n_obs)
        if objection:
            found = _withheld(terms, objection)
        else:
            information = Information(point, units)
            # A maximum is certain if Newton's step is short. Else a fresh fit must decide.
            certain = problem.quadratic or (
                converged and Line(point, information.step).reach <= MAX_REACH
            )
            if not certain and solve(A, n_jobs=1, **data).status == "separated":
                found = _withheld(terms, _SEPARATED)
            else:
                found = _examine(point, units, information, terms, robust, converged)

    coef = np.array(coef, np.float64) if intercept is None else np.append(intercept, coef)
    exact_law = problem.quadratic and not robust
    freedom = n_obs - found.rank if exact_law else np.inf  # Student's t tends to the normal law
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = coef / (found.std_err if found.testable else np.nan)
        margin = stdtrit(freedom, (1 + level) / 2) * found.std_err
    return Summary(
        loss=data["loss"],
        cov=cov,
        level=level,
        distribution="t" if exact_law else "z",
        names=terms,
        coef=coef,
        std_err=found.std_err,
        statistic=statistic,
        p_value=2 * stdtr(freedom, -np.abs(statistic)),
        conf_int=np.column_stack([coef - margin, coef + margin]),
        log_likelihood=log_likelihood,
        aic=2 * found.rank - 2 * log_likelihood,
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
    robust: bool,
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
    dispersion, rounding = 1.0, 0.0
    if problem.quadratic:
        freedom = problem.samples.weights.sum() * (1 - 8 * EPSILON) - information.rank
        if freedom <= 0:
            return withheld(_NO_FREEDOM)
        dispersion, rounding = 2 * point.value / freedom, _rounding(point, units)
    # Newton's decrement bounds how many of its standard errors any coefficient has yet to move.
    decrement = -float(np.vdot(point.gradient, information.step))
    if decrement > MAX_DISTANCE**2 * dispersion + 2 * rounding:
        return withheld(_ELSEWHERE.format(np.sqrt(decrement / dispersion)))

    variances, inflation = information.variances(robust)
    if nearly := terms[information.determined & (inflation > NEAR_COLLINEAR_INFLATION)].tolist():
        notes.append(f"Nearly collinear columns, hence large standard errors: {_listing(nearly)}.")
    exact = problem.quadratic and point.value <= rounding
    std_err = np.sqrt(variances) * (1.0 if robust else np.sqrt(dispersion))
    return Findings(std_err, notes + [_EXACT] * int(exact), collinear, information.rank, not exact)


def _withheld(terms: Array, reason: str, *notes: str) -> Findings:
    note = f"No standard errors, p-values or AIC: {reason}"
    return Findings(np.full(len(terms), np.nan), [note, *notes])


def _rounding(point: Point, units: Units) -> float:
    """Return the squared loss of an exact fit, once its intercept is in the caller's units."""
    shifted = 0.0 if units.shifts is None else np.abs(units.shifts) @ np.abs(point.table[:-1, 0])
    error = 4 * EPSILON * (abs(units.target_shift) + shifted)
    return point.problem.rounding + float(point.problem.samples.weights.sum() * error**2)


@np.errstate(divide="ignore")
def _log_likelihood(point: Point, n_obs: float) -> float:
    if not point.problem.quadratic:
        return -float(point.value)
    return float(-n_obs / 2 * (np.log(4 * np.pi * point.value / n_obs) + 1))


def _listing(names: list[str]) -> str:
    rest = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(map(printable, names[:MAX_LISTED])) + rest
