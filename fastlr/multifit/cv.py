"""Cross-validation of paths. Folds share one matrix: a held-out row is a row of weight zero.

Scores are higher if better, and their first axis runs over the folds.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlr.matrix.column_subset import exact_columns
from fastlr.matrix.columns import ByColumns, column_counts, select_rows
from fastlr.matrix.products import multiply
from fastlr.multifit.classes import fitted_outputs, without_absent
from fastlr.multifit.continuation import Trail, Walk, column_curvatures
from fastlr.multifit.solution import PackedFit, Solution
from fastlr.objective.losses import evaluate_rows
from fastlr.objective.problem import Problem
from fastlr.runtime.threads import Pool, open_pool
from fastlr.runtime.types import Array
from fastlr.validation.options import Options, Task
from fastlr.validation.problem import build_problem
from fastlr.validation.units import ABSENT

# A score is flat if it gains less than this share of itself, or of its range, in a decade.
FLAT = 1e-3
# A loss that falls to zero never flattens beside itself, so this share of its range is nothing.
NEGLIGIBLE = 1e-6
ROUNDING = 1e-10  # of a score; where it is constant, its range is only this
SLOPE_SPAN = 0.5  # decades over which a slope is measured, since a score such as accuracy has steps
# A search stops once the score is so many decades past its best, and has fallen by this share of
# itself and by so many standard errors of the folds' own falls.
PAST_BEST, LEAST_FALL, FALL_ERRORS = 0.3, 2e-3, 3
COMMON_ROWS, COMMON_SHARE = 100, 0.01  # A column stored in so many rows, or this share, is common.


class Fold(NamedTuple):
    task: Task  # with the weights of the training rows, and a penalty of strength 1
    held_out: Array  # each row's weight in the held-out loss
    proportions: Array | None = None  # the held-out targets, if they are not the task's


class HeldOutPath:
    """One fold's path, which goes on from `trail`, and its held-out rows."""

    def __init__(self, fold: Fold, options: Options, pool: Pool, n_fits: int, trail: Trail) -> None:
        task, held_out = fold.task, fold.held_out
        self.fold, self._present = fold, np.ones(1, bool)
        if task.n_outputs > 1:
            self._present = np.bincount(task.y, task.sample_weight) > 0
            # The rows of an absent class have the same endless loss at every strength.
            held_out = held_out * self._present[task.y]
        problem, self._units = build_problem(without_absent(task, self._present), options, pool)
        self._rows = _HeldOut(problem, held_out, fold.proportions)
        self.walk = Walk(problem, options, n_fits, trail)

    def measure(self, solution: Solution) -> tuple[PackedFit, float]:
        """Return a point of the path in the caller's units, and its mean held-out loss."""
        fit = PackedFit.from_solution(solution, self.walk.problem, self._units)
        if not self._present.all():
            fit = _with_absent(fit, self._present)
        return fit, self._rows.loss(solution)


class _HeldOut:
    def __init__(self, problem: Problem, weights: Array, proportions: Array | None) -> None:
        X, y, _, offset = problem.samples
        rows = np.flatnonzero(weights)
        self._problem, self._weights = problem, weights[rows] / weights.sum()
        self._X, self._y = select_rows(X, rows), (y if proportions is None else proportions)[rows]
        self._offset = offset[rows] if len(offset) else 0.0

    @cached_property
    def _columns(self) -> Any:
        return exact_columns(ByColumns(self._X), Pool())

    def loss(self, solution: Solution) -> float:
        """Return the mean over the rows."""
        if not len(self._y):
            return np.nan
        scores = np.add(self._scores(solution), self._offset, order="C")
        scratch = np.empty_like(scores), np.empty_like(scores)
        return evaluate_rows(self._problem.loss, self._y, self._weights, scores, *scratch)

    def _scores(self, solution: Solution) -> Array:
        """A sparse solution reads only its own columns."""
        if not self._problem.has_l1:
            return multiply(self._X, solution.point(self._problem).table)
        width = self._problem.shape[1]
        places, classes = np.divmod(np.flatnonzero(solution.table), width)
        in_use = self._columns.take(solution.rows[places], classes)
        return in_use.combine(solution.table[places, classes], width).T


def _with_absent(fit: PackedFit, present: Array) -> PackedFit:
    fitted, intercept = fitted_outputs(present, "multinomial")
    counts = np.zeros(len(present), int)
    counts[fitted] = fit.counts
    intercept[fitted] = fit.rest.intercept
    return fit._replace(rest=replace(fit.rest, intercept=intercept), counts=counts)


def average(fits: Sequence[PackedFit], n_features: int) -> tuple[Array, Array]:
    """Return the mean `coef` and `intercept`, each class's over the fits that have it."""
    intercepts = np.reshape([fit.rest.intercept for fit in fits], (len(fits), -1))
    present = intercepts > ABSENT
    shares = present / np.maximum(present.sum(axis=0), 1)
    coef = np.zeros((present.shape[1], n_features), order="F")
    # Softmax scores are fixed only up to a term that the classes share. If the fits differ in
    # their classes, it would not cancel, so scores are taken relative to a class that all have.
    baselines = np.flatnonzero(present.all(axis=0) & (present != present[0]).any())[:1]
    for fit, share, intercept in zip(fits, shares, intercepts, strict=True):
        outputs = np.repeat(np.arange(len(share)), fit.counts)
        coef[outputs, fit.features] += share[outputs] * fit.values
        for baseline in baselines:
            own = outputs == baseline
            coef[:, fit.features[own]] -= np.outer(share, fit.values[own])
            intercept -= intercept[baseline]
    return coef, np.where(present.any(axis=0), (shares * intercepts).sum(axis=0), ABSENT)


def mean_and_error(scores: Array) -> tuple[Array, Array]:
    """Return the mean over the folds, and its standard error.

    A fold with no score anywhere, as for the AUC of a single class, is left out.
    """
    scores = scores[~np.isnan(scores).reshape(len(scores), -1).all(axis=1)]
    if not len(scores):
        raise ValueError("No fold has a held-out score: all are NaN. Check `cv` and `scoring`.")
    with np.errstate(invalid="ignore"):
        return scores.mean(axis=0), scores.std(axis=0) / np.sqrt(max(len(scores) - 1, 1))


def choose(scores: Array, strengths: Array, rule: str) -> tuple[int, int]:
    """Return the places of an L1 ratio and a strength. A tie goes to the stronger penalty.

    `"1se"` keeps the best ratio, and takes its strongest penalty within a standard error.
    """
    means, errors = mean_and_error(scores)
    if np.isnan(means).all():
        raise ValueError("No strength has a score in every fold. Check `scoring`.")
    ties = np.where(means == np.nanmax(means), strengths, -1)
    r, k = divmod(int(ties.argmax()), ties.shape[1])
    if rule == "1se" and np.isfinite(errors[r, k]):
        k = int(np.where(means[r] >= means[r, k] - errors[r, k], strengths[r], -1).argmax())
    return r, k


@np.errstate(divide="ignore", invalid="ignore")
def is_rising(means: Array, strengths: Array, end: int) -> bool:
    """Whether the mean score is best at this end of a grid, and not yet flat there."""
    decades = np.abs(np.log10(strengths / strengths[end]))
    others = np.flatnonzero((decades > 0) & np.isfinite(means))
    if not (len(others) and means[end] >= means[others].max()):
        return False
    near = others[np.abs(decades[others] - SLOPE_SPAN).argmin()]
    slope = (means[end] - means[near]) / min(decades[near], 1)
    spread = means[end] - means[others].min()
    size = abs(means[end])
    return bool(slope > max(FLAT * min(size, spread), NEGLIGIBLE * spread, ROUNDING * size))


def has_turned(means: Array, errors: Array, end: int) -> bool:
    """Whether the mean score at this end is more than a standard error below the best."""
    best = np.nan_to_num(means, nan=-np.inf).argmax()
    return not means[end] >= means[best] - errors[best]


def has_clearly_turned(scores: Array, strengths: Array) -> bool:
    """Whether these scores, at falling strengths, have left their best behind and still fall.

    Folds differ much more in their level than in their shape, so each is compared with itself.
    """
    if len(strengths) < 2 or not np.isfinite(scores).any():
        return False
    means, _ = mean_and_error(scores)
    best = np.nan_to_num(means, nan=-np.inf).argmax()
    if not (strengths[best] >= 10**PAST_BEST * strengths[-1] and means[-1] < means[-2]):
        return False
    falls = scores[:, best] - scores[:, -1]
    if np.count_nonzero(np.isfinite(falls)) < 2:  # One fold gives no standard error.
        return False
    fall, error = mean_and_error(falls[:, None])
    return bool(fall[0] > max(FALL_ERRORS * error[0], LEAST_FALL * abs(means[best])))


def column_strengths(task: Task, options: Options, losses: Array, common: bool = False) -> Array:
    """Return, for each penalised column, about the strength below which it comes into play.

    Under L2 that is where its coefficient is halved, and under L1 where noise could select it.
    `losses` are the held-out ones along a path, of which the least measures the noise.
    `common` leaves out the columns that are stored in few rows.
    """
    weights = task.sample_weight
    least_loss = max(losses.min(), NEGLIGIBLE * losses.max())
    variance = 2 * least_loss * min(weights[weights > 0].mean(), 1)
    with open_pool(1) as pool:
        problem, units = build_problem(task, options, pool)
        variance /= units.weight_scale
        curvatures, penalty = column_curvatures(problem), problem.penalty
        found = np.minimum(curvatures / penalty.l2, np.sqrt(curvatures * variance) / penalty.l1)
    if common:
        least = min(COMMON_ROWS, COMMON_SHARE * problem.n_rows)
        found = found[:-1][column_counts(problem.samples.X) >= least]
    return found[np.isfinite(found) & (found > 0)]
